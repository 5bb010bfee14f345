"""The models of bug_reports.txt and sound_models.txt."""

import re
from pathlib import Path
from typing import NamedTuple

TORCH = "import torch\nimport torch.nn.functional as F\nfrom torch import nn\n"
KERAS = "import keras\nfrom keras import layers\n"


class Report(NamedTuple):
    name: str
    words: str
    options: dict
    rule: str
    help: str
    code: str

    @property
    def line(self):
        return next(n for n, line in enumerate(self.code.splitlines(), 1) if "# <-" in line)


def _report(text):
    heading, _, code = text.partition("\n")
    name, words, rule, help = (part.strip() for part in re.split(r" \|(?: |$)|(?<= )\| ", heading))
    options = {"train": "--train" in words, "input": words.split()[1] if words else None}
    return Report(name, words, options, rule, help, (KERAS if "keras" in name else TORCH) + code)


def _reports(name):
    text = Path(__file__).with_name(name).read_text(encoding="utf-8")
    return [_report(one) for one in text.split("\n=== ")[1:]]


REPORTS = _reports("bug_reports.txt") + _reports("sound_models.txt")
