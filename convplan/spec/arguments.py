"""The short forms of the command line: shapes, values and limits."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import tomli

from convplan.diagnostics import CallError
from convplan.dtypes import BYTES_PER_VALUE
from convplan.geometry import Dims
from convplan.spec.model import FIGURES, limit_amount
from convplan.text import listed, quoted, suggest
from convplan.values import Dimensions, Layout, WrongValue, parse

_SIZES = re.compile(r"\d{1,20}(?:\s*[x×X,*]\s*\d{1,20})*")
_TYPES_IN_WORDS = {"long": "int64", "int": "int32", "float": "float32", "double": "float64"}
_ITEM = re.compile(r"(?:\[(?:[^\[\]]|\[[^\[\]]*\])*+\]|[^,])++")


class Sized(NamedTuple):
    """A shape as the caller gave it; the layout may be left to the spec."""

    dims: Dims
    layout: str | None = None
    dtype: str | None = None


def parse_shape(shape: str | int | Sequence[int]) -> Sized:
    """Read `39x39x3`, `39x39x3:HWC`, `8x512:int64`, `8x512:NL:int64` or a sequence of sizes."""
    layout, dtype = "", None
    sizes: Any = []
    if isinstance(shape, int):
        sizes = [shape]
    elif isinstance(shape, str):
        spelled, _, layout = shape.partition(":")
        spelled = spelled.strip(" ()[]")
        if _SIZES.fullmatch(spelled):
            layout, dtype = _without_dtype(layout)
            sizes = list(map(int, re.findall(r"\d+", spelled)))
    else:
        sizes = shape
    try:
        dims = parse(Dimensions, sizes)
    except WrongValue:
        raise CallError(
            f"{quoted(shape)} is not a shape; write up to five sizes from 1 to 2^40, as in 39x39x3"
        ) from None
    try:
        layout = layout and parse(Layout, layout)
    except WrongValue as error:
        raise CallError(f"{quoted(layout)} is not {error.expected}") from None
    if layout and len(layout) != len(dims):
        raise CallError(f"{shape} has {len(dims)} sizes but {len(layout)} letters in its layout")
    return Sized(dims, layout or None, dtype)


def _without_dtype(words: str) -> tuple[str, str | None]:
    """The layout and the type among what follows a shape. No layout has a digit."""
    layout, _, last = words.rpartition(":")
    dtype = last.strip().lower()
    if dtype in BYTES_PER_VALUE:
        return layout, dtype
    if layout or dtype in _TYPES_IN_WORDS or re.search(r"\d", dtype):
        advice = suggest(_TYPES_IN_WORDS.get(dtype, dtype), BYTES_PER_VALUE, "types")
        raise CallError(f"there is no type {quoted(last)}; {advice}")
    return words, None


def parse_value(text: str) -> Any:
    """A value as TOML spells it, or `3x3` for a list; any other word stands for itself."""
    text = text.strip()
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(r"-?\d{1,20}(?:[x×]-?\d{1,20})+", text):
        return [int(size) for size in re.split("[x×]", text)]
    as_toml = "0" + text if text.startswith(".") else text
    try:
        return tomli.loads(f"value = {as_toml}")["value"]
    except (ValueError, RecursionError):
        return text


def split_items(text: str) -> list[str]:
    """Split at the commas that stand outside brackets."""
    return _ITEM.findall(text)


def parse_figure(figure: str) -> str:
    name = figure.strip().lower().replace("-", "_")
    if name not in FIGURES:
        raise CallError(f'there is no figure "{figure}"; the figures are {listed(FIGURES)}')
    return name


def parse_limit(figure: str, amount: object) -> tuple[str, int]:
    figure = parse_figure(figure)
    try:
        return figure, limit_amount(figure, amount)
    except ValueError as error:
        raise CallError(f"the limit on {figure} must be {error}, not {quoted(amount)}") from None
