"""The result of a comparison."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from click import unstyle

from convplan.differences.render import render_markdown, render_text
from convplan.geometry import Shape
from convplan.planner.plan import Plan
from convplan.text import count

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
    """What changed between two networks. It prints as `convplan diff` does."""

    old: Plan
    new: Plan
    changes: tuple[Change, ...]  # in the network's order
    network: Values  # of outputs, dtype, batch and unused_params, where they differ
    notes: tuple[str, ...]

    @property
    def same(self) -> bool:
        """Whether both are the same network, spelling apart."""
        return not self.changes and not self.network

    def __str__(self) -> str:
        return unstyle(render_text(self))

    def to_markdown(self) -> str:
        return render_markdown(self)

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
        totals = _sides({k: (old.get(k), new.get(k)) for k in old | new if k != "peak_layer"})
        for sides in totals.values():
            if isinstance(sides["old"], int) and isinstance(sides["new"], int):
                sides["change"] = sides["new"] - sides["old"]
        names = {"old": self.old.name, "new": self.new.name, "same": self.same}
        rest = {"network": _sides(self.network), "totals": totals, "notes": list(self.notes)}
        return names | lists | rest
