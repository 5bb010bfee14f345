"""A whole line of `calc`: the spec that it stands for, and findings that point back at it."""

import re
from typing import NamedTuple

from convplan.calculator.clues import layer_clues
from convplan.calculator.pasted import (
    Framework,
    Pasted,
    choose_framework,
    find_constructors,
    is_pasted,
    read_pasted,
    split_lines,
)
from convplan.calculator.short_form import read_short_form
from convplan.calculator.typed import TypedLayer
from convplan.diagnostics import Diagnostic, SpecError
from convplan.geometry import Shape
from convplan.planner.expand import expand
from convplan.planner.expansion import Request
from convplan.spec.aliases import find_kind
from convplan.spec.layouts import Clues, Reading, read_input
from convplan.spec.model import Spec
from convplan.spec.positions import Span
from convplan.spec.source import Document, Source

_PATH = "<calc>"
_REFERENCES = {"from", "like", "weights_from"}


class _Item(NamedTuple):
    """A short form or a constructor, and the column where its word starts."""

    typed: TypedLayer | Pasted
    start: int
    framework: Framework | None = None


class Chain:
    """The input and the layers that `calc` was given."""

    def __init__(self, shape: str, words: tuple[str, ...]) -> None:
        lines = [line for word in words for line in split_lines(word)]
        self.line = " ".join([shape, *lines])
        self._shape_span = (0, len(shape))
        items = _read_items(lines, start=len(shape) + 1)
        self.input = read_input(shape, _clues(items))
        self.layers: list[Document] = []
        self.remarks: list[str] = []
        """What has been taken for granted."""
        self._spans: list[dict[str, Span]] = []
        self._names = {"input"}
        self._known: tuple[int, Shape | None] = (0, self.input.shape)  # after so many layers
        for item in items:
            self._add(item)

    @property
    def source(self) -> Source:
        return Source(_PATH, {"input": self.input.table, "layers": self.layers})

    def _add(self, item: _Item) -> None:
        if isinstance(item.typed, TypedLayer):
            layers = self._as_a_course_means(item.typed)
        else:
            layers = read_pasted(item.typed, item.framework, self._current_shape)
            name = item.typed.layer_name
            if name and name not in self._names:  # a model may call one pool twice
                self._names.add(name)
                layers[-1].table["name"] = name
        for table, spans in layers:
            self.layers.append(table)
            self._spans.append({k: (item.start + a, item.start + b) for k, (a, b) in spans.items()})

    def _as_a_course_means(self, typed: TypedLayer) -> list[TypedLayer]:
        """A fully connected layer reads all values, and a question on sizes needs no filters."""
        spelling, kind = typed.table["type"], find_kind(typed.table["type"])
        keys = {kind.keys.get(key.lower()) for key in typed.table} if kind else set()
        if kind and "filters" in kind.keys and "filters" not in keys and "kernel" in keys:
            self.remarks.append(f"No number of filters is given, so {spelling} has one.")
            return [typed._replace(table={"type": spelling, "filters": 1} | typed.table)]
        is_fully_connected = re.sub("[-_ ]", "", spelling.lower()) in ("fc", "fullyconnected")
        if is_fully_connected and "axis" not in keys and _REFERENCES.isdisjoint(typed.table):
            x = self._current_shape()
            if x and x.spatial_rank:
                return [TypedLayer({"type": "flatten"}, {"type": typed.spans["type"]}), typed]
        return [typed]

    def _current_shape(self) -> Shape | None:
        """The shape after the layers so far. It goes on from the last answer where it can."""
        done, shape = self._known
        layers = self.layers[done:]
        if any(key.lower() in _REFERENCES for layer in layers for key in layer):
            shape = _output(self.input.shape, self.layers)
        elif shape and layers:
            shape = _output(shape, layers)
        self._known = (len(self.layers), shape)
        return shape

    def point_at_words(self, found: Diagnostic) -> Diagnostic:
        """A finding about the spec, as one about what was typed."""
        match found.location:
            case ("layers", int(index), str(key), *_) if key in self._spans[index]:
                start, end = self._spans[index][key]
            case ("layers", int(index), *_):
                start, end = self._spans[index]["type"]
            case _:
                start, end = self._shape_span
        return found._replace(
            path=_PATH,
            line=1,
            column=start + 1,
            end_line=1,
            end_column=end + 1,
            source_line=self.line,
            help=self._reworded(found.help),
        )

    def _reworded(self, help: str | None) -> str | None:
        """Help in the words of the command line, which has no vars and no quoted values."""
        if help is None or "${" in help:
            return None
        if swap := re.search(r'write layout = "(\w+)"', help):
            return help.replace(swap[0], f"write {self.input._replace(layout=swap[1])}")
        help = re.sub(r'\{ type = "(\w+)"(?:, ([^{}]*))? \}', _short_form, help)
        help = re.sub(r'type = "(\w+)"', r"\1", help)
        return re.sub(r'\b([a-z_]+) = (?:"(\w+)"|(?=[\w\[]))', r"\1=\2", help)


def _short_form(table: re.Match[str]) -> str:
    """`permute:layout=WC`, for the type and the other keys of a layer in a spec's spelling."""
    kind, settings = table.groups()
    return kind + ":" + re.sub('[ "]', "", settings) if settings else kind


def _read_items(words: list[str], start: int) -> list[_Item]:
    items = []
    for word in words:
        if is_pasted(word):
            items += [_Item(pasted, start) for pasted in find_constructors(word)]
        else:
            items.append(_Item(read_short_form(word), start))
        start += len(word) + 1
    chain = [item.typed for item in items if isinstance(item.typed, Pasted)]
    for index, item in enumerate(items):
        if isinstance(item.typed, Pasted):
            items[index] = item._replace(framework=choose_framework(item.typed, chain))
    return items


def _clues(items: list[_Item]) -> Clues:
    for item in items:
        if isinstance(item.typed, TypedLayer):
            clues = layer_clues(item.typed.table, channels_first=None)
        else:
            first = read_pasted(item.typed, item.framework, find_input=lambda: None)[0]
            clues = layer_clues(first.table, _channels_first(item.typed, item.framework))
        if clues is not None:
            return clues
    return Clues()


def _channels_first(pasted: Pasted, framework: Framework | None) -> bool | None:
    if "channels_first" in pasted.word:  # Keras's data_format
        return True
    return framework.channels_first if framework else None


def _output(x: Shape, layers: list[Document]) -> Shape | None:
    spec = {"input": Reading(x.dims, x.layout).table, "layers": layers}
    try:
        graph = expand(Request(Spec(spec)))
    except SpecError:
        return None
    (last,) = graph.outputs.values()
    return last.shape
