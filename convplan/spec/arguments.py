"""The short forms of the command line: shapes, vars, limits and `calc`'s layers."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import tomli

from convplan.diagnostics import CallError
from convplan.geometry import Dims
from convplan.spec.aliases import find_kind
from convplan.spec.model import FIGURES, limit_amount
from convplan.spec.source import Document
from convplan.text import listed, quoted
from convplan.values import Dimensions, Layout, WrongValue, parse

_SIZES = re.compile(r"\d{1,20}(?:\s*[x×X,*]\s*\d{1,20})*")
_SHORT_KEYS = {"k": "kernel", "s": "stride", "p": "padding", "d": "dilation", "g": "groups"}
_FIRST_KEYS = {"dropout": "rate", "pad": "padding", "upsample": "scale", "crop": "size"}
_FIRST_KEYS |= {"leaky_relu": "slope", "permute": "layout", "softmax": "axis", "lrn": "size"}
_FIRST_KEYS |= {"rescale": "scale", "slice": "start", "elu": "alpha"}
_ITEM = re.compile(r"(?:\[(?:[^\[\]]|\[[^\[\]]*\])*+\]|[^,])++")


class Sized(NamedTuple):
    """A shape as the caller gave it; the layout may be left to the spec."""

    dims: Dims
    layout: str | None = None


def parse_shape(shape: str | int | Sequence[int]) -> Sized:
    """Read `39x39x3`, `39x39x3:HWC` or a sequence of sizes."""
    layout = ""
    sizes: Any = [shape] if isinstance(shape, int) else shape
    if isinstance(shape, str):
        spelled, _, layout = shape.partition(":")
        spelled = spelled.strip(" ()[]")
        sizes = list(map(int, re.findall(r"\d+", spelled))) if _SIZES.fullmatch(spelled) else []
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
    return Sized(dims, layout or None)


def parse_input(shape: str) -> Document:
    """Read `SHAPE:LAYOUT` as a spec's `input`."""
    dims, layout = parse_shape(shape)
    if layout is None:
        raise CallError(
            f"{shape} needs a layout, to say which axis holds the channels: "
            f"write {shape}:{likely_layouts(dims)[0]}"
        )
    return {"shape": list(dims), "layout": layout}


def likely_layouts(dims: Sequence[int]) -> list[str]:
    """Layouts to offer for a shape that has none, the likeliest first. Never used as a default."""
    last, first = {
        1: ("L", "C"),
        2: ("LC", "CL"),
        3: ("HWC", "CHW"),
        4: ("NHWC", "NCHW"),
        5: ("NDHWC", "NCDHW"),
    }[len(dims)]
    return [first, last] if dims[first.index("C")] < dims[-1] else [last, first]


def parse_value(text: str) -> Any:
    """A value as TOML spells it, or `3x3` for a list; any other word stands for itself."""
    text = text.strip()
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(r"-?\d{1,20}(?:[x×]-?\d{1,20})+", text):
        return [int(size) for size in re.split("[x×]", text)]
    try:
        return tomli.loads(f"value = {'0' * text.startswith('.')}{text}")["value"]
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


def parse_layer(word: str) -> Document:
    """Read `conv:20,k=5,s=2` as a spec's layer."""
    spelling, _, rest = word.partition(":")
    layer: Document = {"type": spelling}
    kind = find_kind(spelling)
    fields = kind.model.model_fields if kind else {}
    required = [key for key, field in fields.items() if field.is_required() and key != "type"]
    # A bare value is the kind's first key; a convolution's filters come before its kernel.
    bare = sorted(required, key=lambda key: key == "kernel")
    if kind and kind.name in _FIRST_KEYS:
        bare = [_FIRST_KEYS[kind.name]]
    for item in split_items(rest):
        key, equals, value = item.partition("=")
        key = key.strip()
        if not equals:
            if kind is None:
                continue  # the planner names the unknown kind
            if not bare:
                raise CallError(f"in {word}, {quoted(item)} needs a key, as in key={item}")
            key, value = bare.pop(0), item
        elif key not in fields and not (key == "p" and "rate" in fields):
            key = _SHORT_KEYS.get(key, key)
        if key in layer:
            raise CallError(f"in {word}, {key} is given twice")
        layer[key] = parse_value(value)
        if key in ("shape", "expect") and isinstance(layer[key], int):
            layer[key] = [layer[key]]
        elif key == "from" and isinstance(layer[key], str):
            layer[key] = re.split(r"\s*[+,]\s*", value.strip("[] "))
    return layer
