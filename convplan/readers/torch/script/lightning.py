"""Letting Lightning's trainer run in this one process, on a machine without a GPU."""

import sys
from collections.abc import Callable
from typing import Any

from convplan.patches import Patches

_ON_ONE_CPU = {"accelerator": "cpu", "devices": 1, "strategy": "auto", "num_nodes": 1}


def watch_lightning(patches: Patches, package: str) -> None:
    lightning = sys.modules[package]
    if package.endswith("fabric"):
        patches.wrap(lightning.Fabric, "__init__", _on_one_cpu)
        return
    patches.wrap(lightning.Trainer, "__init__", _on_one_cpu)
    # Its logs would get made-up values, and need a trainer that is at work.
    for name in ("log", "log_dict"):
        patches.wrap(lightning.LightningModule, name, lambda *args, **kwargs: None)


def _on_one_cpu(init: Callable[..., None], trainer: Any, /, **options: Any) -> None:
    init(trainer, **options | _ON_ONE_CPU)
