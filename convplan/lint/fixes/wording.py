"""Remedies in the words of a spec."""

from collections.abc import Iterable, Sequence

from convplan.geometry import Shape
from convplan.graph.nodes import Node
from convplan.lint.changes import (
    Cause,
    Change,
    Insert,
    Remedy,
    Remove,
    Rewire,
    SetInput,
    SetKeys,
)
from convplan.spec.entry import Entry
from convplan.spec.write import toml_pairs, toml_value
from convplan.text import compact, listed

_OPENINGS = {
    Cause.SWAPPED_AXES: "the axes look swapped",
    Cause.WRONG_AXIS: "it acts along the wrong axis",
    Cause.MISSING_STRIDE: "a stride is missing",
    Cause.EXCESS_STRIDE: "the stride is taken twice",
    Cause.MISSING_UPSAMPLING: "an upsampling is missing",
    Cause.MISSING_PROJECTION: "project the shortcut",
    Cause.MISSING_LETTERS: "name the axes",
    Cause.WRONG_TENSOR: "the wrong tensor is read",
}


def word_remedy(remedy: Remedy, at: Node, steps: str | None = None) -> str:
    """A remedy for a finding at a layer. `steps` replaces the words for its changes."""
    first = remedy.changes[0]
    if remedy.cause is Cause.INPUT_SIZE:
        if any(isinstance(change, SetKeys) for change in remedy.changes):
            return f"use an input of {remedy.sizes} and update expect"
        return f"use an input of {remedy.sizes}"
    if isinstance(first, SetInput):
        return _word_input(remedy.cause, first)
    steps = steps or " and ".join(_word_changes(remedy.changes, at))
    if remedy.cause is Cause.MISSING_CROP and isinstance(first, Insert):
        return f"{_word_crop(first)}: {steps}"
    if remedy.cause in _OPENINGS:
        return f"{_OPENINGS[remedy.cause]}: {steps}"
    return steps


def word_layers(layers: Iterable[object]) -> str:
    return listed(map(toml_value, layers))


def _word_changes(changes: Sequence[Change], at: Node) -> list[str]:
    steps = []
    settings: dict[str, list[Node]] = {}  # layers that get the same keys are named together
    for change in changes:
        if isinstance(change, SetKeys):
            settings.setdefault(_word_keys(change), []).append(change.node)
        elif isinstance(change, Insert):
            steps.append(_word_insertion(change))
        elif isinstance(change, Rewire):
            old = change.node.inputs[change.position]
            reader = "" if change.node is at else f"let {change.node.name} "
            steps.append(f"{reader}take {change.source.name} in place of {old.name}")
        elif isinstance(change, Remove):
            steps.append(f"remove {change.node.name}")
    for keys, nodes in settings.items():
        if nodes == [at]:
            steps.append(f"set {keys}")
        else:
            # A block's line is named once, by its last use.
            names = {_line_of(node): node.name for node in nodes}
            steps.append(f"set {keys} on {listed(names.values())}")
    return steps


def _line_of(node: Node) -> Entry | Node:
    """Its entry in the spec. A layer of a model file has none, and stands for itself."""
    return node.origin if isinstance(node.origin, Entry) else node


def _word_keys(change: SetKeys) -> str:
    """Keys keep the spelling that the spec has for them."""
    origin, values = change.node.origin, change.values
    if isinstance(origin, Entry):
        values = {origin.written(key): value for key, value in values.items()}
    return toml_pairs(values, " and ")


def _word_insertion(change: Insert) -> str:
    inputs = change.node.inputs
    layers = [dict(layer) for layer in change.layers]
    if change.like is not None:
        layers[0]["like"] = inputs[change.like].name
    if len(inputs) == 1:
        return f"put {word_layers(layers)} before it"
    return f"pass {inputs[change.position].name} through {word_layers(layers)}"


def _word_crop(change: Insert) -> str:
    big, small = (change.node.inputs[position] for position in (change.position, change.like or 0))
    assert big.shape, "a join fails only on inputs that have shapes"
    assert small.shape, "a join fails only on inputs that have shapes"
    extra = [m - n for m, n in zip(big.shape.spatial, small.shape.spatial, strict=True)]
    if any(rows % 2 for rows in extra):
        return f"crop {big.name} by {compact(extra)}"
    return f"crop {big.name} by {compact(rows // 2 for rows in extra)} on each side"


def _word_input(cause: Cause, change: SetInput) -> str:
    old, new = change.tensor.shape, change.shape
    assert old, "only an input that has a shape is changed"
    if cause is Cause.SWAPPED_AXES:
        reordered = list(old.resized(new.spatial, new.channels).dims)
        return f'the layout looks swapped: write layout = "{new.layout}" (or shape = {reordered})'
    if old.layout == new.layout:
        return f"give the input {new.channels} channels"
    opening = "an axis is missing" if cause is Cause.MISSING_AXIS else "name the axes"
    return f"{opening}: give the input {_word_shape(old, new)}"


def _word_shape(old: Shape, new: Shape) -> str:
    layout = f'layout = "{new.layout}"'
    if old.dims == new.dims:
        return layout
    return f"shape = {list(new.dims)} and {layout}"
