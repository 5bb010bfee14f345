"""The changes from one plan to another."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from convplan.geometry import Shape
from convplan.planner.plan import Plan
from convplan.report.diff.align import Pair, align
from convplan.report.diff.meaning import extent
from convplan.report.diff.normal import fold_norms, foldable_norms, normalised
from convplan.report.diff.outline import Operation, Outline, as_written
from convplan.text import count, dims

Values = Mapping[str, tuple[Any, Any]]
"""The old and the new value, by key."""
Verb = Literal["added", "removed", "changed", "reshaped"]


class Change(NamedTuple):
    """A layer or input that differs. "reshaped" is only a result of changes before it."""

    change: Verb
    name: str  # the new name, unless it was removed
    old_name: str | None
    type: str
    description: str
    old_shape: Shape | None
    new_shape: Shape | None
    settings: Values

    def to_json(self) -> dict[str, Any]:
        shapes = {"old_shape": self.old_shape, "new_shape": self.new_shape}
        return {
            **{key: getattr(self, key) for key in ("name", "old_name", "type", "description")},
            **{key: x and list(x.dims) for key, x in shapes.items()},
            "settings": _sides(self.settings),
        }


def _sides(values: Values) -> dict[str, dict[str, Any]]:
    return {key: {"old": old, "new": new} for key, (old, new) in values.items()}


@dataclass(frozen=True, repr=False)
class Diff:
    old: Plan
    new: Plan
    changes: tuple[Change, ...]  # in the network's order
    network: Values  # of outputs, dtype and batch, where they differ
    notes: tuple[str, ...]

    @property
    def same(self) -> bool:
        """Whether both are the same network, spelling apart."""
        return not self.changes and not self.network

    def __repr__(self) -> str:
        return f"<Diff {self.old.name!r} to {self.new.name!r}: {self.summary}>"

    @property
    def summary(self) -> str:
        counts = Counter[str](change.change for change in self.changes)
        words = [f"{counts[v]:,} {v}" for v in ("added", "removed", "changed") if v in counts]
        if "reshaped" in counts:
            words.append(f"{count(counts['reshaped'], 'new shape')} downstream")
        words += [f"other {key}" for key in self.network]
        return ", ".join(words) or "the same network"

    def to_json(self) -> dict[str, Any]:
        lists: dict[str, list[Any]] = {"added": [], "removed": [], "changed": [], "reshaped": []}
        for change in self.changes:
            lists[change.change].append(change.to_json())
        old, new = self.old.totals.to_json(), self.new.totals.to_json()
        totals = _sides({key: (old[key], new[key]) for key in old if key != "peak_layer"})
        for sides in totals.values():
            if isinstance(sides["old"], int):
                sides["change"] = sides["new"] - sides["old"]
        names = {"old": self.old.name, "new": self.new.name, "same": self.same}
        rest = {"network": _sides(self.network), "totals": totals, "notes": list(self.notes)}
        return names | lists | rest


class _Wiring:
    """Whether old and new layers read the same tensors, looking through added and removed ones."""

    def __init__(self, pairs: Iterable[Pair]) -> None:
        self.place: dict[Operation, int] = {}
        for position, (old, new) in enumerate(pairs):
            for op in filter(None, (old, new)):
                passed_on = op.sources and not (old and new)
                self.place[op] = (
                    max(map(self.place.__getitem__, op.sources)) if passed_on else position
                )

    def differs(self, old: Sequence[Operation], new: Sequence[Operation], commutes: bool) -> bool:
        a, b = ([self.place[op] for op in ops] for ops in (old, new))
        return sorted(a) != sorted(b) if commutes else a != b


def _names(ops: Iterable[Operation]) -> list[str]:
    return [op.name for op in ops]


def _settings(old: Operation, new: Operation, wiring: _Wiring) -> Values:
    values: dict[str, tuple[Any, Any]] = {}
    if old.kind != new.kind:
        values["type"] = old.kind, new.kind
    if old.settings is not new.settings:
        for key, a in old.settings.items():
            if (b := new.settings.get(key)) and not a.agrees(b):
                values[key] = a.written, b.written
    if wiring.differs(old.sources, new.sources, new.commutes):
        values["from"] = _names(old.sources), _names(new.sources)
    owners = [[op.shares] if op.shares in wiring.place else [] for op in (old, new)]
    if wiring.differs(owners[0], owners[1], False):
        values["weights_from"] = old.shares and old.shares.name, new.shares and new.shares.name
    return values


def _changes(pairs: Iterable[Pair], wiring: _Wiring) -> Iterator[Change]:
    for old, new in pairs:
        verb: Verb = "added" if new else "removed"
        settings: Values = {}
        if old and new:
            settings = _settings(old, new, wiring)
            if not settings and (old.shape == new.shape or extent(old.shape) == extent(new.shape)):
                continue
            verb = "changed" if settings or not new.sources else "reshaped"
        op = new or old
        assert op
        kind = op.row.layers[0].type if op.row else "input"
        shapes = (old.shape if old else None, new.shape if new else None)
        yield Change(
            verb, op.name, old.name if old else None, kind, op.description, *shapes, settings
        )


def _pair_inputs(old: Sequence[Operation], new: Sequence[Operation]) -> list[Pair]:
    """By name, and the rest by position."""
    by_name, old_names = {op.name: op for op in new}, {op.name for op in old}
    renamed = (op for op in new if op.name not in old_names)
    pairs: list[Pair] = [(op, by_name.get(op.name) or next(renamed, None)) for op in old]
    return pairs + [(None, op) for op in renamed]


class _Reading(NamedTuple):
    """One way to see what changed."""

    changes: tuple[Change, ...]
    outputs: Values

    @classmethod
    def of(cls, old: Outline, new: Outline) -> "_Reading":
        pairs = _pair_inputs(old.inputs, new.inputs) + align(old.layers, new.layers)
        wiring = _Wiring(pairs)
        moved = wiring.differs(old.outputs, new.outputs, False)
        outputs = {"outputs": (_names(old.outputs), _names(new.outputs))} if moved else {}
        return cls(tuple(_changes(pairs, wiring)), outputs)

    @property
    def edits(self) -> int:
        return len(self.outputs) + sum(change.change != "reshaped" for change in self.changes)


def _batch(x: Shape) -> int:
    return x.dims[0] if x.batched else 1


def compare(old: Plan, new: Plan, exported: tuple[bool, bool] = (False, False)) -> Diff:
    """`exported` tells which of the two is a graph made for inference, as an ONNX file is."""
    notes = []
    inference = any(exported)
    if inference and any(layer.type == "dropout" for layer in (*old.layers, *new.layers)):
        notes.append("dropout is left out, as it does nothing in an exported model")
    outlines = [as_written(plan, inference) for plan in (old, new)]
    has_norms = [any(foldable_norms(outline)) for outline in outlines]
    for side, other in ((0, 1), (1, 0)):
        if exported[other] and has_norms[side] and not has_norms[other]:
            outlines[side] = fold_norms(outlines[side])
            notes.append(
                "batch norms are taken as folded into the layers before them, as exporters do; "
                "that changes the totals"
            )
    # The written form gives the plainer account of an edit, and the normal form of a rewrite.
    reading = _Reading.of(*outlines)
    if reading.edits:
        reading = min(reading, _Reading.of(*map(normalised, outlines)), key=lambda one: one.edits)
    network: dict[str, tuple[Any, Any]] = dict(reading.outputs)
    if old.dtype != new.dtype:
        network["dtype"] = old.dtype, new.dtype
    a, b = (next(iter(plan.inputs.values())) for plan in (old, new))
    if a.channels_first != b.channels_first and a.spatial_rank and b.spatial_rank:
        notes.append(f"shapes are {dims(a.layout)} in the old and {dims(b.layout)} in the new")
    if (batches := (_batch(a), _batch(b)))[0] != batches[1]:
        if inference:
            notes.append("the totals are for batches of {} and {}".format(*batches))
        else:
            network["batch"] = batches
    return Diff(old, new, reading.changes, network, tuple(notes))
