"""What a picture shows: a step for each input, layer and folded block, and what feeds it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from convplan.geometry import Shape
from convplan.graph.nodes import Group
from convplan.layers import KINDS, conv, dense, merge, pool, resize
from convplan.planner.plan import Plan, PlannedLayer
from convplan.report.fold import Gap, Row, describe_group, fitting_depth, open_rows, outline
from convplan.report.marks import Mark, Marks

SPELLED_OUT = 3
"""A folded chain of up to so many layers lists them in its label."""
MAX_INSETS = 4
_SHORT_LINE = 13

_FAMILIES = {
    conv.__name__: "convolution",
    pool.__name__: "pool or resize",
    resize.__name__: "pool or resize",
    dense.__name__: "dense or embedding",
    merge.__name__: "merge",
}


class Step(NamedTuple):
    """An operation and the tensor that it gives. Other steps are named by their positions."""

    name: str
    caption: str  # the name, within the block where that is drawn alone
    words: tuple[str, ...]  # the operation, in short lines
    family: str
    shape: Shape | None  # None where the layer failed
    sources: tuple[int, ...] = ()
    like: int | None = None
    row: Row | None = None
    mark: Mark | None = None  # its gravest finding

    @property
    def failed(self) -> bool:
        return self.family == "error"


def family_of(layer: PlannedLayer) -> str:
    return _FAMILIES.get(KINDS[layer.type].__module__, "other")


def _words(layer: PlannedLayer) -> tuple[str, str, str]:
    activation: str = getattr(layer.settings, "activation", "identity")
    summary = layer.settings.summary(layer.input_shapes)
    return layer.type, summary, activation.removeprefix("identity")


def _label(row: Row) -> tuple[list[str], str]:
    """The lines that say what a row does, and its family."""
    first = row.layers[0]
    if row.group is None:
        kind, how, then = _words(first)
        short = len(kind + how) < _SHORT_LINE
        return [f"{kind} {how}".strip(), then] if short else [kind, how, then], family_of(first)
    copies = row.group.copies or 1
    title, period = describe_group(row.group), len(row.layers) // copies
    if period > SPELLED_OUT or any(b.from_ != (a.name,) for a, b in pairwise(row.layers)):
        return [title], "block"
    words = list(map(_words, row.layers))
    is_plain = row.group.copies is not None and len(first.parents) == row.level + 1
    if words != words[:period] * copies:
        return [title], family_of(first) if is_plain else "block"
    if is_plain:
        return [title, *words[0][1:]], family_of(first)
    lines = [line for kind, how, then in words[:period] for line in (f"{kind} {how}".strip(), then)]
    return [title, *lines], family_of(max(row.layers[:period], key=lambda layer: layer.macs))


def _marked(step: Step, marks: Sequence[Mark]) -> Step:
    if not marks:
        return step
    if marks[0].severity == "error":
        return step._replace(mark=marks[0], family="error")
    return step._replace(mark=marks[0])


def _connect(
    inputs: Mapping[str, Shape], rows: Sequence[Row], marks: Marks, within: str = ""
) -> tuple[list[Step], dict[str, int]]:
    """The steps of the rows that are not open, and which step stands for each name."""
    named = not within or len(inputs) > 1
    steps = [Step(name, name * named, (), "input", x) for name, x in inputs.items()]
    positions = {name: position for position, name in enumerate(inputs)}
    for row in rows:
        if row.is_open:
            continue
        here = positions[row.name] = len(steps)
        positions.update((layer.name, here) for layer in row.layers)
        reads = (positions[name] for layer in row.layers for name in layer.from_)
        sources = tuple(source for source in dict.fromkeys(reads) if source != here)
        first, (lines, family) = row.layers[0], _label(row)
        caption = row.name.removeprefix(f"{within}.") if within else row.name
        like = None if row.group else positions.get(first.like or "")
        shared = any(layer.weights_from for layer in row.layers)
        words = tuple(filter(None, [*lines, "(shared)" * shared]))
        step = Step(row.name, caption, words, family, row.output, sources, like, row=row)
        steps.append(_marked(step, marks.within(row.name)))
    for position, name in enumerate(inputs if not within else ()):
        steps[position] = _marked(steps[position], marks.within(name))
    return steps, positions


def _failed_steps(plan: Plan, marks: Marks, positions: Mapping[str, int]) -> Iterator[Step]:
    """A step for each layer without a shape, and each use of a block, that is itself at fault."""
    for gap in outline(plan, lambda row: isinstance(row, Gap)):
        if not isinstance(gap, Gap):
            continue
        if marks.has_error(gap.name) or (gap.is_reached and gap.group is None):
            reads = (name for name in gap.layers[0].from_ if name in positions)
            sources = tuple(dict.fromkeys(positions[name] for name in reads))
            step = Step(gap.name, gap.name, (gap.type,), "error", None, sources)
            yield _marked(step, marks.own(gap.name))


def network_steps(plan: Plan, depth: int | None) -> list[Step]:
    """The whole network. By default it is folded as the table is, but repeats stay closed."""
    levels = fitting_depth(plan) if depth is None else depth
    marks = Marks(plan)

    def opens(group: Group, level: int) -> bool:
        if marks.has_error_inside(group.name):
            return True
        return level < levels and (depth is not None or (group.copies or 1) == 1)

    rows = open_rows(plan, opens)
    steps, positions = _connect(plan.inputs, rows, marks)
    # An open block has no box of its own, so the box of its output takes its findings.
    for row in rows:
        if row.is_open and row.last and (own := marks.own(row.name)):
            output = positions[row.last.name]
            if not steps[output].failed:
                steps[output] = _marked(steps[output]._replace(caption=row.name), own)
    steps += _failed_steps(plan, marks, positions)
    if len(plan.outputs) > 1:
        for name in plan.outputs:
            if (position := positions.get(plan.tensors[name])) is not None:
                steps[position] = steps[position]._replace(caption=f"output: {name}")
    return steps


def _fullest_use(rows: Sequence[Row]) -> tuple[Group, ...]:
    """The path to the use of a block that has the most layers, and so skips the fewest."""
    sizes: dict[tuple[Group, ...], int] = {}
    for row in rows:
        level = row.level + (row.group is not None and row.group.copies is not None)
        for layer in row.layers:
            if len(layer.parents) > level:
                path = layer.parents[: level + 1]
                sizes[path] = sizes.get(path, 0) + 1
    return max(sizes, key=sizes.__getitem__, default=())


def _inside(plan: Plan, path: tuple[Group, ...]) -> list[Step]:
    rows = open_rows(plan, lambda group, level: group in path)
    rows = [row for row in rows if not row.is_open and row.layers[0].parents[: len(path)] == path]
    layers = [layer for row in rows for layer in row.layers]
    own = {layer.name for layer in layers}
    reads = (pair for one in layers for pair in zip(one.from_, one.input_shapes, strict=False))
    inputs = {name: x for name, x in reads if name not in own}
    return _connect(inputs, rows, Marks(plan), path[-1].name)[0]


def insets(plan: Plan, steps: Sequence[Step]) -> dict[Group, list[Step]]:
    """One use of each kind of block whose label does not tell what is inside it."""
    shown: dict[Group, list[Step]] = {}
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
