"""Finding the members of a call that can be written as one entry with `repeat`."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from convplan.folding.calls import ModuleCall, Part
from convplan.graph.nodes import Value

_NUMBERED = re.compile(r"(.*?)([._]?)(\d{1,9})")
_FEWEST_LAYERS = 3
_FEWEST_RENAMED_CALLS, _FEWEST_RENAMED_LAYERS = 5, 12
"""A repeat names its copies `NAME.0` and so on. Only a long run is worth losing other names."""


class Member(NamedTuple):
    """A layer or a call, as the call around it sees it."""

    name: str
    part: Part
    kind: Hashable  # equal where one entry can stand for both; None where it can't be repeated
    values: Hashable  # equal where all the settings inside are
    inputs: Sequence[Value]
    result: Value


class MemberRun(NamedTuple):
    """The members that one entry stands for."""

    name: str
    members: Sequence[Member]
    is_repeat: bool


class _Numbering(NamedTuple):
    stem: str
    separator: str


def _numbering(name: str) -> _Numbering | None:
    if match := _NUMBERED.fullmatch(name):
        return _Numbering(match[1], match[2])
    return None


def _paths_above(name: str) -> Iterator[str]:
    return accumulate(name.split(".")[:-1], lambda path, word: f"{path}.{word}")


def _follows(before: Member, after: Member) -> bool:
    """Whether two are copies in a row: the second takes the first's result, and all else alike."""
    if before.kind is None or before.kind != after.kind or not after.inputs:
        return False
    return list(after.inputs) == [before.result, *before.inputs[1:]]


def alone(members: Sequence[Member]) -> Iterator[MemberRun]:
    return (MemberRun(member.name, [member], is_repeat=False) for member in members)


def _is_whole_list(numbering: _Numbering, members: Sequence[Member]) -> bool:
    """Whether the members count from 0, as the copies of a repeat do, and can be one."""
    prefix = numbering.stem + numbering.separator
    if any(member.name != f"{prefix}{index}" for index, member in enumerate(members)):
        return False
    if not all(_follows(before, after) for before, after in pairwise(members)):
        return False
    if numbering.separator != "." and not _is_worth_renaming(members):
        return False
    if isinstance(members[0].part, ModuleCall):
        # A list of one is a repeat too, since other calls of the same class may have more.
        return members[0].kind is not None
    return len(members) >= _FEWEST_LAYERS and len({member.values for member in members}) == 1


def _equal_stretches(members: Sequence[Member]) -> Iterator[Sequence[Member]]:
    start = 0
    for stop, (before, after) in enumerate(pairwise(members), 1):
        if not _follows(before, after) or before.values != after.values:
            yield members[start:stop]
            start = stop
    yield members[start:]


def _is_worth_renaming(stretch: Sequence[Member]) -> bool:
    if isinstance(stretch[0].part, ModuleCall):
        return len(stretch) >= _FEWEST_RENAMED_CALLS
    return len(stretch) >= _FEWEST_RENAMED_LAYERS


def runs(members: Sequence[Member]) -> Iterator[MemberRun]:
    """The members in order, with each repeat among them as one."""
    names = {member.name for member in members}
    sizes = Counter(_numbering(member.name) for member in members)
    # A member that was inlined has left its contents behind, under its own number.
    inlined = {_numbering(path) for member in members for path in _paths_above(member.name)}
    for numbering, group in groupby(members, lambda member: _numbering(member.name)):
        numbered = list(group)
        if numbering is None:
            yield from alone(numbered)
            continue
        stem = numbering.stem
        has_own_name = stem != "" and stem not in names and len(numbered) == sizes[numbering]
        if has_own_name and _is_whole_list(numbering, numbered):
            names.add(stem)
            yield MemberRun(stem, numbered, is_repeat=True)
            continue
        for stretch in _equal_stretches(numbered):
            if not _is_worth_renaming(stretch):
                yield from alone(stretch)
            elif has_own_name and numbering not in inlined and len(stretch) == len(numbered):
                names.add(stem)
                yield MemberRun(stem, stretch, is_repeat=True)
            else:
                last = stretch[-1].name.removeprefix(stem + numbering.separator)
                yield MemberRun(f"{stretch[0].name}_to_{last}", stretch, is_repeat=True)
