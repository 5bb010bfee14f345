"""Read whole families of real models, and compare with each framework's own figures.

    python -m benchmarks.sweep SUITE [--only PATTERN] [--other-sizes] [--count N] [--seed N]

SUITE is torchvision, timm, transformers, keras, or a JSON file with a list of models. Each has an
`id`, a Python expression `build`, a `device` to build it on, an `input`, and the expected `params`,
`macs` and `outputs`; `other_sizes` holds further inputs with their figures, or with `fails`.
The expressions are run, so give only a file that you trust.

It needs the models' libraries, downloads nothing, and fails if any figure is wrong.
"""

import argparse
import contextlib
import importlib
import io
import json
import math
import os
import random
import re
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import convplan

Case = dict[str, Any]
_MOST_REAL_PARAMETERS = 150_000_000


class Verdict(NamedTuple):
    word: str
    detail: str = ""


def built(case: Case) -> Any:
    import torch

    module = ".".join(takewhile(str.islower, case["build"].partition("(")[0].split(".")[:-1]))
    package = module.partition(".")[0]
    importlib.import_module(module)
    with torch.device(case["device"]), contextlib.redirect_stdout(io.StringIO()):
        return eval(case["build"], {package: sys.modules[package]}).eval()


@contextlib.contextmanager
def counting() -> Iterator[Any]:
    """PyTorch's counter, with the fused kernels turned off in which it sees no products."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with (
            torch.no_grad(),
            torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
            sdpa_kernel(SDPBackend.MATH),
            FlopCounterMode(display=False) as counter,
        ):
            yield counter
    finally:
        torch.backends.mha.set_fastpath_enabled(True)


def torch_figures(model: Any, input: str, device: str, dtype: Any = None) -> Case:
    """PyTorch's own shapes and counts."""
    import torch
    from torch.utils._pytree import tree_leaves

    sizes = [int(size) for size in input.partition(":")[0].split("x")]
    with torch.device(device), counting() as counter:
        result = model(torch.ones(sizes, dtype=dtype))
    return {
        "outputs": [list(y.shape) for y in tree_leaves(result) if isinstance(y, torch.Tensor)],
        "params": sum(p.numel() for p in model.parameters()),
        "macs": counter.get_total_flops() // 2,
    }


def torchvision_cases() -> Iterator[Case]:
    from torchvision import models

    for family in (models, models.segmentation, models.video):
        for name in models.list_models(family):
            side = 299 if name == "inception_v3" else 224
            input = "1x3x16x224x224:NCDHW" if family is models.video else f"1x3x{side}x{side}:NCHW"
            arguments = "weights_backbone=None" if family is models.segmentation else ""
            device = "cpu" if name.startswith("regnet") else "meta"
            build = f"{family.__name__}.{name}({arguments})"
            yield {"id": name, "build": build, "device": device, "input": input}


def timm_cases() -> Iterator[Case]:
    """One model of each module."""
    import timm

    for module in timm.list_modules():
        if names := timm.list_models(module=module):
            name = random.choice(names)
            yield {"id": name, "build": f"timm.create_model({name!r})", "device": "meta"}


def transformers_cases() -> Iterator[Case]:
    """The base model of each family that classifies pictures, sound or words, as it comes."""
    from transformers.models.auto import modeling_auto as auto

    inputs = dict.fromkeys(auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES, "1x64:NL")
    inputs |= dict.fromkeys(auto.MODEL_FOR_AUDIO_FRAME_CLASSIFICATION_MAPPING_NAMES, "1x16000:NL")
    inputs |= dict.fromkeys(auto.MODEL_FOR_IMAGE_MAPPING_NAMES, "")
    inputs["imagegpt"] = "1x64:NL"  # it takes its pixels as token ids
    for name, input in inputs.items():
        config = f"transformers.AutoConfig.for_model({name!r})"
        build = f"transformers.AutoModel.from_config({config})"
        yield {"id": name, "build": build, "device": "meta", "input": input}


def usual_input(model: Any) -> str:
    if hasattr(model, "pretrained_cfg"):
        sizes = model.pretrained_cfg["input_size"]
    else:
        side = getattr(model.config, "image_size", 224)
        sizes = (3, *side) if isinstance(side, list | tuple) else (3, side, side)
    return f"1x{'x'.join(map(str, sizes))}:NCHW"


def with_figures(case: Case) -> tuple[Any, Case]:
    """The model, and the case with PyTorch's figures if it has none of its own."""
    import torch

    model = built(case)
    if "macs" in case:
        return model, case
    input = case.get("input") or usual_input(model)
    dtype = torch.int64 if getattr(model, "main_input_name", "") == "input_ids" else None
    try:
        return model, case | torch_figures(model, input, case["device"], dtype) | {"input": input}
    except RuntimeError:
        is_large = sum(p.numel() for p in model.parameters()) > _MOST_REAL_PARAMETERS
        if case["device"] == "cpu" or is_large:
            raise
    return with_figures(case | {"device": "cpu"})  # it needs the values of its constants


def compared(checked: convplan.Checked, expected: Case) -> Verdict:
    errors = [found for found in checked.diagnostics if found.severity == "error"]
    if errors or checked.plan is None:
        return Verdict("error", errors[0].message)
    plan = checked.plan
    ours = {"outputs": [list(sizes) for sizes in plan.outputs.values()], **plan.totals._asdict()}
    opaque = sorted({vars(x.settings)["operator"] for x in plan.layers if x.type == "opaque"})
    wrong = [
        f"{key}: {ours[key]}, not {expected[key]}"
        for key in ("params", "macs", "outputs")
        if key in expected and ours[key] != expected[key]
    ]
    if wrong:
        word = "incomplete" if "macs" in plan.totals.at_least else "wrong"
        return Verdict(word, "; ".join([*wrong, *opaque]))
    return Verdict("exact but opaque", ", ".join(opaque)) if opaque else Verdict("exact")


def at_other_size(spec: dict[str, Any], expected: Case) -> Verdict:
    checked = convplan.check(spec, input=expected["input"])
    if expected.get("fails"):
        return Verdict("wrong", "the model fails here") if checked.ok else Verdict("fails too")
    verdict = compared(checked, expected)
    if verdict.word == "error":
        return Verdict("refused", verdict.detail)
    return Verdict("followed") if verdict.word == "exact" else verdict


def torch_verdicts(case: Case, other_sizes: bool) -> Iterator[tuple[str, Verdict]]:
    try:
        model, case = with_figures(case)
    except Exception as error:
        yield "models", Verdict("left out", f"PyTorch gives no figures: {error!r:.80}")
        return
    yield "models", compared(convplan.check(model, input=case["input"]), case)
    if other_sizes:
        spec = convplan.from_torch(model, case["input"])
        yield "their specs", compared(convplan.check(spec), case)
        for other in case.get("other_sizes", []):
            yield "other sizes", at_other_size(spec, other)


def keras_cases() -> Iterator[Case]:
    from keras import applications

    return ({"id": name} for name in dir(applications) if name[0].isupper())


def keras_verdicts(case: Case) -> Iterator[tuple[str, Verdict]]:
    from keras import applications

    model = getattr(applications, case["id"])(weights=None)
    sizes = [1, *(size or 224 for size in model.input_shape[1:])]
    expected = {
        "outputs": [list(model.compute_output_shape(tuple(sizes)))],
        "params": sum(math.prod(weight.shape) for weight in model.trainable_weights),
    }
    yield "models", compared(convplan.check(model, input=sizes), expected)


SUITES = {
    "torchvision": torchvision_cases,
    "timm": timm_cases,
    "transformers": transformers_cases,
    "keras": keras_cases,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("suite")
    parser.add_argument("--only", default="", help="a regular expression for the ids")
    parser.add_argument("--other-sizes", action="store_true", help="also import each model")
    parser.add_argument("--count", type=int, help="take a sample of so many models")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    random.seed(options.seed)
    os.environ.setdefault("KERAS_BACKEND", "torch")
    os.environ.update(HF_HUB_OFFLINE="1", YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false")
    os.environ.update(YOLO_VERBOSE="false", YOLO_CONFIG_DIR=tempfile.gettempdir())
    if options.suite in SUITES:
        cases = list(SUITES[options.suite]())
    else:
        cases = json.loads(Path(options.suite).read_text(encoding="utf-8"))
    cases = [case for case in cases if re.search(options.only, case["id"])]
    if options.count:
        cases = random.sample(cases, min(options.count, len(cases)))
    tallies: dict[str, Counter[str]] = {}
    for case in cases:
        is_keras = options.suite == "keras"
        verdicts = keras_verdicts(case) if is_keras else torch_verdicts(case, options.other_sizes)
        for subject, (word, detail) in verdicts:
            tallies.setdefault(subject, Counter())[word] += 1
            print(f"{case['id']:40}{subject:13}{word:18}{detail}".rstrip(), flush=True)
    for subject, tally in tallies.items():
        print(f"{subject}: {', '.join(f'{count} {word}' for word, count in tally.most_common())}")
    return 1 if any(tally["wrong"] or tally["error"] for tally in tallies.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
