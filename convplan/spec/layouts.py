"""The ways to read a shape that was given without its layout."""

import re
from typing import NamedTuple

from convplan.diagnostics import CallError
from convplan.dtypes import BYTES_PER_VALUE
from convplan.geometry import Dims, Shape
from convplan.spec.arguments import parse_shape
from convplan.text import count, dims, listed

SPATIAL_RANKS = (1, 2, 3)
_OPEN_BATCH = re.compile(r"[(\[]?\s*(None|-1)\s*,")
_LAYOUTS = {
    1: ("C", "L"),
    2: ("HW", "LC", "CL", "NC"),
    3: ("HWC", "CHW", "DHW", "NLC", "NCL"),
    4: ("NHWC", "NCHW", "DHWC", "CDHW"),
    5: ("NDHWC", "NCDHW"),
}
_TOKEN_LAYOUTS = {1: ("L",), 2: ("NL",)}
_FEATURE_LAYOUTS = {1: ("C",), 2: ("NC", "LC")}
_GREY_OR_COLOUR = (1, 3)
_SMALLEST_PICTURE = 8


class Reading(NamedTuple):
    """A shape under one layout."""

    dims: Dims
    layout: str
    dtype: str | None = None  # the input's own, where one follows the shape

    def __str__(self) -> str:
        text = f"{'x'.join(map(str, self.dims))}:{self.layout}"
        return f"{text}:{self.dtype}" if self.dtype else text

    @property
    def shape(self) -> Shape:
        return Shape.of(self.dims, self.layout)

    @property
    def table(self) -> dict[str, object]:
        """The reading as a spec's `input`."""
        table: dict[str, object] = {"shape": list(self.dims), "layout": self.layout}
        if self.dtype:
            table["dtype"] = self.dtype
        return table

    @property
    def in_words(self) -> str:
        shape = self.shape
        channels = count(shape.channels, "channel")
        if shape.spatial_rank == 0:
            sample = count(shape.channels, "feature")
        elif shape.spatial_rank == 1:
            sample = f"a sequence of length {shape.spatial[0]} with {channels}"
        elif shape.spatial_rank == 2:
            sample = f"a map of {dims(shape.spatial)} with {channels}"
        else:
            sample = f"a volume of {dims(shape.spatial)} with {channels}"
        if shape.spatial_rank and "C" in self.layout:
            sample += " (channels first)" if shape.channels_first else " (channels last)"
        if shape.batched:
            return f"a batch of {shape.dims[0]}, each {sample}"
        return sample


class Clues(NamedTuple):
    """What is known of an input apart from its sizes, mostly from the layer that reads it."""

    ranks: tuple[int, ...] | None = None  # the numbers of spatial axes that it may have
    channels: int | None = None
    channels_first: bool | None = None
    unbatched: bool = False
    token_ids: bool = False
    features: bool = False  # a dense layer reads it


class AmbiguousShape(CallError):
    """A shape without a layout has several sensible readings."""

    def __init__(self, readings: list[Reading]) -> None:
        self.readings = readings
        self.problem = f"{dims(readings[0].dims)} can be read in {len(readings)} ways"
        choices = [f"{reading} for {reading.in_words}" for reading in readings]
        super().__init__(f"{self.problem}; write {listed(choices, 'or')}")


def has_layout(shape: str) -> bool:
    """Whether more than a type follows the sizes of a typed shape."""
    suffix = shape.partition(":")[2].strip().lower()
    return suffix not in ("", *BYTES_PER_VALUE)


def read_input(shape: str, clues: Clues) -> Reading:
    """A typed shape under its own layout, or else under its one sensible reading.

    Raises AmbiguousShape where there are more.
    """
    shape = re.sub(r",\s*\)", ")", shape.strip().removeprefix("torch.Size"))  # as in (784,)
    if not has_layout(shape) and (batch := _OPEN_BATCH.match(shape)):
        shape = shape[batch.end() :]
        clues = clues._replace(unbatched=True)
    sizes, layout, dtype = parse_shape(shape)
    if layout:
        return Reading(sizes, layout, dtype)
    readings = [reading._replace(dtype=dtype) for reading in sensible_readings(sizes, clues)]
    if len(readings) > 1:
        raise AmbiguousShape(readings)
    return readings[0]


def sensible_readings(sizes: Dims, clues: Clues) -> list[Reading]:
    """The readings that the sizes and the clues leave. Where those two disagree, both count."""
    possible = _possible(sizes, clues)
    by_sizes = _usual(possible)
    by_layer = _expected(possible, clues)
    agreed = [reading for reading in by_sizes if reading in by_layer]
    if agreed:
        return agreed
    return (by_sizes + by_layer) or possible


def _possible(sizes: Dims, clues: Clues) -> list[Reading]:
    """A clue that no reading meets is passed over: planning the layer will report it."""
    layouts: tuple[str, ...] = _LAYOUTS[len(sizes)]
    if clues.token_ids:
        layouts = _TOKEN_LAYOUTS.get(len(sizes), layouts)
    if clues.features:
        layouts = _FEATURE_LAYOUTS.get(len(sizes), layouts)
    readings = [Reading(sizes, layout) for layout in layouts]
    if clues.unbatched:
        readings = [reading for reading in readings if not reading.shape.batched] or readings
    if clues.ranks:
        readings = [
            reading for reading in readings if reading.shape.spatial_rank in clues.ranks
        ] or readings
    return readings


def _usual(readings: list[Reading]) -> list[Reading]:
    """The readings that look like real data: square maps, or else grey or colour pictures."""
    square = [reading for reading in readings if _is_square(reading)]
    return square or [reading for reading in readings if _is_picture(reading)]


def _is_square(reading: Reading) -> bool:
    spatial = reading.shape.spatial
    if len(spatial) < 2 or spatial[-1] != spatial[-2]:
        return False
    if reading.layout == "DHW":  # 512×4×4 has channels; only a cube may well have none
        return spatial[0] == spatial[1]
    if len(spatial) == 3:  # the 3 in 8×3×32×32 is no depth
        return spatial[0] > max(_GREY_OR_COLOUR)
    return True


def _is_picture(reading: Reading) -> bool:
    shape = reading.shape
    if "C" not in reading.layout or shape.spatial_rank < 2:
        return False
    return shape.channels in _GREY_OR_COLOUR and min(shape.spatial) >= _SMALLEST_PICTURE


def _expected(readings: list[Reading], clues: Clues) -> list[Reading]:
    """The readings that the first layer speaks for; none where it says nothing."""
    if clues.channels is None and clues.channels_first is None:
        return []
    if clues.channels is not None:
        readings = [reading for reading in readings if reading.shape.channels == clues.channels]
    if clues.channels_first is None:
        return readings
    ordered = [
        reading
        for reading in readings
        if reading.shape.channels_first == clues.channels_first or not reading.shape.spatial_rank
    ]
    return ordered or readings


def layout_help(sizes: Dims) -> str:
    """What to write in a spec whose input has these sizes and no layout that fits them."""
    if len(sizes) not in _LAYOUTS:
        return 'write layout = "none" for a tensor whose axes have no letters'
    readings = sensible_readings(sizes, Clues())
    choices = [f'layout = "{reading.layout}" for {reading.in_words}' for reading in readings]
    return f"write {listed(choices, 'or')}"
