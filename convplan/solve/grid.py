"""The values that `--vary` gives a var: `16..64:8`, `0.5..1.5:0.25` or `3,5,7`."""

import re
import sys
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from convplan.diagnostics import CallError
from convplan.spec.arguments import parse_value, split_items

_NUMBER = r"\s*(-?(?:\d{1,12}(?:\.\d{1,9})?|\.\d{1,9}))\s*"
_RANGE = re.compile(rf"{_NUMBER}\.\.{_NUMBER}(?::{_NUMBER})?")


class _Decimals(Sequence[float]):
    """A range of decimals, counted in whole units so that 0.1 + 0.2 is 0.3."""

    def __init__(self, units: range, scale: int) -> None:
        self.units, self.scale = units, scale

    def __len__(self) -> int:
        return len(self.units)

    def __getitem__(self, index: Any) -> Any:
        return self.units[index] / self.scale


def parse_values(name: str, text: str) -> Sequence[Any]:
    if ".." not in text and not re.fullmatch(r"[\d.]+\s*([-:]|to)\s*[\d.:]+", text):
        return [parse_value(item) for item in split_items(text)]
    match = _RANGE.fullmatch(text)
    if not match:
        raise CallError(
            f"{name}={text} is not a range; write LO..HI or LO..HI:STEP, as in 16..64:8"
        )
    places = max(len(number.partition(".")[2]) for number in match.groups("1"))
    if places and not match[3]:
        raise CallError(f"{name}={text} needs a step, as in {text}:0.25")
    low, high, step = (int(Decimal(number).scaleb(places)) for number in match.groups("1"))
    if step < 1 or low > high:
        raise CallError(f"{name}={text} holds no value; it must rise from LO to HI")
    units = range(low, high + 1, step)[: sys.maxsize]
    if places:
        return _Decimals(units, 10**places)
    return units
