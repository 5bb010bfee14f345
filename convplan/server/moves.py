"""Keeping shapes beside their layers while the text around them is edited."""

from collections.abc import Sequence
from difflib import SequenceMatcher

from convplan.lines import Lines
from convplan.server.shapes import Shown

_OUTDATED = "These figures are from before your latest edits."
_MOST_COMPARED = 2000  # lines; comparing more would hold up the editor
_MOST_REWRITTEN = 12  # lines in one stretch, among which an edited line is looked for
_LONGEST = 150  # characters of a line that are compared
_ALIKE = 0.6


def moved(shown: Sequence[Shown], old: Lines, new: Lines) -> list[Shown]:
    """Shapes from an old text, at their places in a new one. Those of deleted lines are gone."""
    if old.text == new.text:
        return list(shown)
    new_lines = _matched(_all_lines(old), _all_lines(new))

    def follow(offset: int) -> int | None:
        line, column = old.position(offset)
        if line - 1 not in new_lines:
            return None
        new_line = new_lines[line - 1] + 1
        index = _moved_in_line(column - 1, old.line(line), new.line(new_line))
        return new.offset(new_line, 1) + index

    results = []
    for one in shown:
        anchor, start, end = follow(one.anchor), follow(one.start), follow(one.end)
        if anchor is None:
            continue
        if start is None or start >= anchor:
            start = new.offset(new.position(anchor)[0], 1)
        details = f"{one.details}\n\n{_OUTDATED}"
        results.append(one._replace(start=start, end=end or anchor, anchor=anchor, details=details))
    return results


def _all_lines(lines: Lines) -> list[str]:
    last, _ = lines.position(len(lines.text))
    return [lines.line(number) for number in range(1, last + 1)]


def _moved_in_line(index: int, before: str, after: str) -> int:
    """A place keeps to the text that follows it, or else to that before it."""
    if after.endswith(before[index:]):
        return len(after) - len(before) + index
    if after.startswith(before[:index]):
        return index
    return len(after)


def _equal_lines(old: list[str], new: list[str]) -> int:
    """With how many equal lines both begin."""
    differing = (index for index, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differing, min(len(old), len(new)))


def _matched(old: list[str], new: list[str]) -> dict[int, int]:
    """For each old line that is still there, edited or not, its index among the new ones."""
    head = _equal_lines(old, new)
    tail = _equal_lines(old[head:][::-1], new[head:][::-1])
    matched = {index: index for index in range(head)}
    matched |= {len(old) - back: len(new) - back for back in range(1, tail + 1)}
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if max(len(old), len(new)) > _MOST_COMPARED:
        return matched
    for tag, old_start, old_end, new_start, new_end in SequenceMatcher(a=old, b=new).get_opcodes():
        if tag == "equal":
            pairs = {index: index for index in range(old_end - old_start)}
        else:
            pairs = _edited(old[old_start:old_end], new[new_start:new_end])
        matched |= {head + old_start + a: head + new_start + b for a, b in pairs.items()}
    return matched


def _edited(old: list[str], new: list[str]) -> dict[int, int]:
    """Pairs of lines that are much alike, in a stretch that has been rewritten."""
    if len(old) == len(new) == 1 and new[0].strip():
        return {0: 0}
    if max(len(old), len(new)) > _MOST_REWRITTEN:
        return {}
    candidates = [
        (SequenceMatcher(a=before[:_LONGEST], b=after[:_LONGEST]).ratio(), old_index, new_index)
        for old_index, before in enumerate(old)
        for new_index, after in enumerate(new)
    ]
    pairs: dict[int, int] = {}
    for likeness, old_index, new_index in sorted(candidates, reverse=True):
        if likeness >= _ALIKE and old_index not in pairs and new_index not in pairs.values():
            pairs[old_index] = new_index
    return pairs
