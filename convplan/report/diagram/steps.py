"""What a picture shows: a step for each input, layer and folded block, and what feeds it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from convplan.geometry import Shape
from convplan.graph.nodes import Group, Value
from convplan.planner.plan import Plan, PlannedLayer
from convplan.report.fold import (
    Gap,
    Row,
    describe_group,
    describe_results,
    is_repeat,
    levels_to_open,
    name_within,
    open_rows,
    outline,
    with_class,
)
from convplan.report.marks import Pointer, Pointers

SPELLED_OUT = 3
"""A folded chain of up to so many layers lists them in its label."""
MAX_INSETS = 4
_SHORT_LINE = 13

_FAMILIES = {
    "conv": "convolution",
    "pool": "pool or resize",
    "resize": "pool or resize",
    "dense": "dense or embedding",
    "merge": "merge",
    "attention": "attention or product",
    "products": "attention or product",
    "recurrent": "recurrent",
    "tensors": "stored tensor",
}
"""By the module of `convplan.layers` that has the kind."""


class DiagramStep(NamedTuple):
    """An operation and the tensor that it gives. Other steps are named by their positions."""

    name: str
    caption: str  # the name, within the block where that is drawn alone
    words: tuple[str, ...]  # the operation, in short lines
    family: str
    shape: Shape | None  # None where the layer failed
    sources: tuple[int, ...] = ()
    like: int | None = None
    row: Row | None = None
    mark: Pointer | None = None  # its gravest finding

    @property
    def failed(self) -> bool:
        return self.family == "error"

    @property
    def gives(self) -> str:
        """The shapes of all its tensors, although its box shows only the first."""
        if self.row:
            return describe_results(self.row)
        return str(self.shape or "")


def family_of(layer: PlannedLayer) -> str:
    if layer.type == "opaque":
        return "opaque"
    return _FAMILIES.get(type(layer.settings).__module__.rpartition(".")[2], "other")


class _Words(NamedTuple):
    """What a layer does, in the parts that a label may put on lines of their own."""

    kind: str
    settings: str
    activation: str

    def in_two_lines(self) -> list[str]:
        return [f"{self.kind} {self.settings}".strip(), self.activation]


def _words(layer: PlannedLayer) -> _Words:
    activation: str = layer.settings.ends_in
    summary = layer.settings.summary(layer.input_shapes)
    return _Words(kind=layer.type, settings=summary, activation=activation.removeprefix("identity"))


def _label(row: Row) -> tuple[list[str], str]:
    """The lines that say what a row does, and its family."""
    first = row.layers[0]
    if row.group is None:
        own = _words(first)
        if len(own.kind + own.settings) < _SHORT_LINE:
            return own.in_two_lines(), family_of(first)
        return list(own), family_of(first)
    copies = row.group.copies or 1
    title, period = describe_group(row.group), len(row.layers) // copies
    has_branches = any(b.node.inputs != a.node.outputs for a, b in pairwise(row.layers))
    if period > SPELLED_OUT or has_branches:
        return [title], "block"
    words = list(map(_words, row.layers))
    are_copies_alike = words == words[:period] * copies
    if is_repeat(row) and len(first.parents) == row.level + 1:  # of a layer, not of a block
        if are_copies_alike:
            return [title, words[0].settings, words[0].activation], family_of(first)
        return [title], family_of(first)
    if not are_copies_alike:
        return [title], "block"
    lines = [line for one in words[:period] for line in one.in_two_lines()]
    return [title, *lines], family_of(max(row.layers[:period], key=lambda layer: layer.macs))


def _marked(step: DiagramStep, marks: Sequence[Pointer]) -> DiagramStep:
    if not marks:
        return step
    if marks[0].severity == "error":
        return step._replace(mark=marks[0], family="error")
    return step._replace(mark=marks[0])


def _is_weight(value: Value) -> bool:
    """True for one of a layer's own weights. It has no box: the layer's box is its output."""
    return value.producer.weights_in_use.get(value.port) is value


def _reads(row: Row) -> list[Value]:
    """The tensors from outside a row that its layers need."""
    inside = {layer.node for layer in row.layers}
    reads = (value for layer in row.layers for value in layer.node.reads)
    return [value for value in dict.fromkeys(reads) if value.producer not in inside]


def _step(row: Row, positions: Mapping[str, int], within: Group | None) -> DiagramStep:
    lines, family = _label(row)
    reads = _reads(row)
    if any(map(_is_weight, reads)) or any(layer.weights_from for layer in row.layers):
        lines.append("(shared)")
    name = name_within(row.name, within) if within else row.name
    like = None
    if not row.group and (other := row.layers[0].node.like):
        like = positions.get(other.name)
    return DiagramStep(
        name=row.name,
        caption=with_class(name, row.class_name, row.type),
        words=tuple(filter(None, lines)),
        family=family,
        shape=row.output,
        sources=tuple(dict.fromkeys(positions[x.name] for x in reads if x.name in positions)),
        like=like,
        row=row,
    )


def _connect(
    inputs: Sequence[Value], rows: Sequence[Row], marks: Pointers, within: Group | None = None
) -> tuple[list[DiagramStep], dict[str, int]]:
    """The steps of the rows that are not open, and which step gives each tensor."""
    steps = []
    for x in inputs:
        step = DiagramStep(name=x.name, caption=x.name, words=(), family="input", shape=x.shape)
        if not within:
            step = _marked(step, marks.within(x.name))
        elif len(inputs) == 1:
            step = step._replace(caption="")
        steps.append(step)
    positions = {x.name: position for position, x in enumerate(inputs)}
    for row in rows:
        if row.is_open:
            continue
        step = _step(row, positions, within)
        positions.update((y.name, len(steps)) for layer in row.layers for y in layer.node.outputs)
        steps.append(_marked(step, marks.within(row.name)))
    return steps, positions


def _failed_steps(
    plan: Plan, marks: Pointers, positions: Mapping[str, int]
) -> Iterator[DiagramStep]:
    """A step for each layer without a shape, and each use of a block, that is itself at fault."""
    for gap in outline(plan, lambda row: isinstance(row, Gap)):
        if not isinstance(gap, Gap):
            continue
        if marks.has_error(gap.name) or (gap.is_reached and gap.group is None):
            reads = (name for name in gap.layers[0].from_ if name in positions)
            sources = tuple(dict.fromkeys(positions[name] for name in reads))
            caption = with_class(gap.name, gap.class_name, gap.type)
            step = DiagramStep(
                name=gap.name,
                caption=caption,
                words=(gap.type,),
                family="error",
                shape=None,
                sources=sources,
            )
            yield _marked(step, marks.own(gap.name))


def network_steps(plan: Plan, depth: int | None) -> list[DiagramStep]:
    """The whole network. By default it is folded as the table is, but repeats stay closed."""
    levels = levels_to_open(plan, depth)
    marks = Pointers(plan)

    def opens(group: Group, level: int) -> bool:
        if marks.has_error_inside(group.name):
            return True
        return level < levels and (depth is not None or (group.copies or 1) == 1)

    rows = open_rows(plan, opens)
    steps, positions = _connect([x for x in plan.graph.inputs if x.shape], rows, marks)
    # An open block has no box of its own, so the box of its output takes its findings.
    for row in rows:
        if row.is_open and row.last and (own := marks.own(row.name)):
            output = positions[row.last.node.output.name]
            if not steps[output].failed:
                steps[output] = _marked(steps[output]._replace(caption=row.name), own)
    steps += _failed_steps(plan, marks, positions)
    if len(plan.outputs) > 1:
        names: dict[int, list[str]] = {}
        for name, value in plan.graph.outputs.items():
            if value.name in positions:
                names.setdefault(positions[value.name], []).append(name)
        for position, own_names in names.items():
            steps[position] = steps[position]._replace(caption=f"output: {', '.join(own_names)}")
    return steps


def _fullest_use(rows: Sequence[Row]) -> tuple[Group, ...]:
    """The path to the use of a block that has the most layers, and so skips the fewest."""
    sizes: dict[tuple[Group, ...], int] = {}
    for row in rows:
        level = row.level
        if is_repeat(row):
            level += 1
        for layer in row.layers:
            if len(layer.parents) > level:
                path = layer.parents[: level + 1]
                sizes[path] = sizes.get(path, 0) + 1
    return max(sizes, key=sizes.__getitem__, default=())


def _inside(plan: Plan, path: tuple[Group, ...]) -> list[DiagramStep]:
    rows = open_rows(plan, lambda group, level: group in path)
    rows = [row for row in rows if not row.is_open and row.layers[0].parents[: len(path)] == path]
    inside = {layer.node for row in rows for layer in row.layers}
    reads = dict.fromkeys(x for row in rows for x in _reads(row))
    inputs = [x for x in reads if x.producer not in inside and not _is_weight(x)]
    return _connect(inputs, rows, Pointers(plan), path[-1])[0]


def insets(plan: Plan, steps: Sequence[DiagramStep]) -> dict[Group, list[DiagramStep]]:
    """One use of each kind of block whose label does not tell what is inside it."""
    shown: dict[Group, list[DiagramStep]] = {}
    waiting = list(steps)
    while len(shown) < MAX_INSETS:
        done = {group.type for group in shown}
        folded: dict[str, list[Row]] = {}
        for step in waiting:
            if step.family == "block" and step.row and step.row.group:
                folded.setdefault(step.row.group.type, []).append(step.row)
        paths = (_fullest_use(rows) for kind, rows in folded.items() if kind not in done)
        path = next((path for path in paths if path and path[-1].type not in done), None)
        if path is None:
            break
        shown[path[-1]] = _inside(plan, path)
        waiting += shown[path[-1]]
    return shown
