"""What changed in many networks since a commit, as one report."""

from collections import Counter
from dataclasses import dataclass
from html import escape
from typing import Any, Literal, NamedTuple

from click import style, unstyle

from convplan.diagnostics import Diagnostic
from convplan.differences.render import render_text
from convplan.differences.result import Diff
from convplan.planner.plan import Plan
from convplan.report.compare import growth, total_cell
from convplan.report.grid import as_text, grid
from convplan.text import printable

Status = Literal["added", "removed", "changed", "renamed", "not compared", "unchanged"]
_STATUSES: tuple[Status, ...] = (
    "changed",
    "added",
    "removed",
    "renamed",
    "not compared",
    "unchanged",
)
_COLUMNS = {
    "params": "Parameters",
    "macs": "MACs",
    "peak_activation_bytes": "Peak activation bytes",
}
_LONGEST_COMMENT = 60_000
"""GitHub takes 65,536 characters."""
_MOST_ROWS = 150


class NetworkChange(NamedTuple):
    """What became of one spec, one variant or one model file."""

    path: str
    status: Status
    variant: str | None = None
    old_path: str | None = None  # where it was renamed
    old: Plan | None = None
    new: Plan | None = None
    diff: Diff | None = None
    note: str = ""  # why it was not compared
    errors: tuple[Diagnostic, ...] = ()  # today's, and growth over a limit
    left_out: tuple[str, ...] = ()  # the parts of it that were not read

    @property
    def title(self) -> str:
        title = self.path
        if self.old_path:
            title = f"{self.old_path} → {title}"
        if self.variant is not None:
            title += f" (variant {self.variant})"
        return title

    def to_json(self) -> dict[str, Any]:
        return {
            "path": self.path,
            "old_path": self.old_path,
            "variant": self.variant,
            "status": self.status,
            "old": self.old.totals.to_json() if self.old else None,
            "new": self.new.totals.to_json() if self.new else None,
            "diff": self.diff.to_json() if self.diff else None,
            "note": self.note,
            "errors": [found.to_json() for found in self.errors],
        }


@dataclass(frozen=True, repr=False)
class ProjectDiff:
    """What changed since a commit. It prints as `convplan diff --base` does."""

    base: str
    commit: str
    networks: tuple[NetworkChange, ...]
    files_left_out: tuple[str, ...] = ()  # in words

    @property
    def left_out(self) -> list[str]:
        """In words, all that the comparison has not looked at."""
        parts = [f"{one.title}: left out {part}" for one in self.networks for part in one.left_out]
        return [*self.files_left_out, *parts]

    @property
    def errors(self) -> tuple[Diagnostic, ...]:
        return tuple(dict.fromkeys(found for one in self.networks for found in one.errors))

    @property
    def ok(self) -> bool:
        """Whether no network has an error today, and none grew over a limit."""
        return not self.errors

    def __bool__(self) -> bool:
        return self.ok

    @property
    def same(self) -> bool:
        """Whether all are the networks that they were, whatever their files are called."""
        return all(one.status in ("unchanged", "renamed") for one in self.networks)

    @property
    def summary(self) -> str:
        counts = Counter(one.status for one in self.networks)
        return ", ".join(f"{counts[status]:,} {status}" for status in _STATUSES if status in counts)

    def __repr__(self) -> str:
        return f"<ProjectDiff since {self.base!r}: {'; '.join([self.summary, *self.left_out])}>"

    def __str__(self) -> str:
        return unstyle(self.to_text())

    def to_json(self) -> dict[str, Any]:
        networks = [one.to_json() for one in self.networks]
        head = {"base": self.base, "commit": self.commit, "same": self.same, "ok": self.ok}
        return head | {"networks": networks, "left_out": self.left_out}

    def to_text(self) -> str:
        """With colour codes."""
        listed = self._listed()
        parts = [style(printable(f"Since {self.base}: {self.summary}"), bold=True)]
        if listed:
            parts.append(_table(listed, "text"))
        parts += [printable(f"note: {one.title}: {one.note}") for one in listed if one.note]
        parts += map(printable, self.left_out)
        for one in listed:
            if one.diff and not one.diff.same:
                parts.append(f"{style(printable(one.title), bold=True)}\n{render_text(one.diff)}")
        return "\n\n".join(parts)

    def to_markdown(self) -> str:
        """One comment for a pull request. What it has no room for is left out from the end."""
        listed = self._listed()
        parts = [f"### Networks since {as_text(self.base, 'markdown')}", f"**{self.summary}**"]
        if listed:
            parts.append(_table(listed[:_MOST_ROWS], "markdown"))
        if len(listed) > _MOST_ROWS:
            parts.append(f"The table leaves out {len(listed) - _MOST_ROWS:,} more.")
        more = [
            f"- **Error** in {as_text(f'{d.place}: {d.message}', 'markdown')}" for d in self.errors
        ]
        more += [
            f"- {as_text(f'{one.title}: {one.note}', 'markdown')}" for one in listed if one.note
        ]
        more += [f"- {as_text(words, 'markdown')}" for words in self.left_out]
        more += [_details(one.title, one.diff) for one in listed if one.diff and not one.diff.same]
        room, left_out = _LONGEST_COMMENT - sum(map(len, parts)), 0
        for part in more:
            if len(part) < room:
                parts.append(part)
                room -= len(part) + 2
            else:
                left_out += 1
        if left_out:
            parts.append(f"Details left out: {left_out:,}. The text format has them all.")
        return "\n\n".join(parts)

    def _listed(self) -> list[NetworkChange]:
        return [one for one in self.networks if one.status != "unchanged"]


def _table(networks: list[NetworkChange], table_format: str) -> str:
    rows = [[one.title, one.status, *(_cell(one, key) for key in _COLUMNS)] for one in networks]
    aligns = ["left", "left", *["right"] * len(_COLUMNS)]
    table = grid(["Network", "Change", *_COLUMNS.values()], rows, aligns, table_format)
    return table.replace("(\\+", "(+")  # a sign needs no escape


def _cell(network: NetworkChange, key: str) -> str:
    """Today's total and its growth; for a removed network, the total that it had."""
    old, new = network.old, network.new
    if new is None:
        if old and network.status == "removed":
            return total_cell(old, key)
        return "?"
    if old is None or key in (*old.totals.at_least, *new.totals.at_least):
        return total_cell(new, key)
    before, after = getattr(old.totals, key), getattr(new.totals, key)
    if before != after and (change := growth(before, after)):
        return f"{after:,} ({change})"
    return f"{after:,}"


def _details(title: str, diff: Diff) -> str:
    summary = escape(printable(f"{title}: {diff.summary}"))
    return (
        f"<details><summary><code>{summary}</code></summary>\n\n{diff.to_markdown()}\n\n</details>"
    )
