"""Pairing the layers of two networks in order, with the fewest and smallest changes.

difflib has no notion of a changed item, and takes quadratic time on lists that repeat themselves.
"""

from collections.abc import Sequence
from operator import ne
from typing import NamedTuple

from convplan.diagnostics import CallError
from convplan.differences.meaning import extent
from convplan.differences.side import Side, given_path
from convplan.graph.nodes import Node

MAX_CELLS = 10_000_000
"""The most pairs of layers that are weighed."""
_EXACT_CELLS = 500_000
_LEAST_SLACK = 4
# What it costs to leave a layer unpaired, and to pair two that differ in each way.
_GAP, _KIND, _FIRST_SETTING, _SETTING, _NAME, _SHAPE = 100, 150, 35, 10, 20, 1
_PAIRED, _REMOVED, _ADDED = range(3)

Pair = tuple[Node | None, Node | None]


class _Key(NamedTuple):
    effect: tuple[object, ...]
    name: str
    kind: str
    shape: object


def _common_start(old: Sequence[object], new: Sequence[object]) -> int:
    differing = (n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differing, min(len(old), len(new)))


def _common_ends(old: Sequence[_Key], new: Sequence[_Key]) -> tuple[int, int]:
    """How many layers at the start and at the end are paired without a search."""
    a, b = ([(key.effect, key.name) for key in keys] for keys in (old, new))
    head, shorter = _common_start(a, b), min(len(a), len(b))
    # Where one insertion or removal explains everything, the names after it do not matter.
    tail = _common_start([key.effect for key in old[::-1]], [key.effect for key in new[::-1]])
    if head + tail >= shorter:
        return head, shorter - head
    return head, _common_start(a[head:][::-1], b[head:][::-1])


def _cost_of_changes(old: _Key, new: _Key) -> int:
    """What it costs to pair two layers of one kind."""
    cost = 0
    if old.name != new.name:
        cost += _NAME
    if old.shape != new.shape:
        cost += _SHAPE
    if old.effect != new.effect:
        changed_settings = sum(map(ne, old.effect, new.effect))
        cost += _FIRST_SETTING + _SETTING * changed_settings
    return cost


def _moves(old: Sequence[_Key], new: Sequence[_Key]) -> list[int]:
    """The cheapest edit. In a long network it is sought in a band around the diagonal."""
    n, m = len(old), len(new)
    if not n or not m:
        return [_REMOVED] * n + [_ADDED] * m
    slack = max(_EXACT_CELLS // n, _LEAST_SLACK)
    below, above = max(n - m, 0) + slack, max(m - n, 0) + slack
    if min(n, m) * (below + above) > MAX_CELLS and n * m > MAX_CELLS:
        raise CallError(
            f"the networks are too far apart to pair their layers ({n:,} against {m:,}); "
            "give both to report, which compares their totals"
        )
    never = _GAP * (n + m + 1)
    costs = [_GAP * j if j <= above else never for j in range(m + 1)]
    table = []
    for i, key in enumerate(old, 1):
        first, last = max(i - below, 1), min(i + above, m)
        diagonal = costs[first - 1]
        left = _GAP * i if i <= below else never
        costs[first - 1] = left
        moves = bytearray()
        for j, other in enumerate(new[first - 1 : last], first):
            if key.kind == other.kind:
                cost = diagonal + _cost_of_changes(key, other)
            elif key.name and key.name == other.name:
                cost = diagonal + _KIND
            else:
                cost = never
            diagonal, move = costs[j], _PAIRED
            if diagonal + _GAP <= cost:
                cost, move = diagonal + _GAP, _REMOVED
            if left + _GAP <= cost:
                cost, move = left + _GAP, _ADDED
            left = costs[j] = cost
            moves.append(move)
        table.append((first, moves))
    return _trace_back(table, n, m)


def _trace_back(table: Sequence[tuple[int, bytearray]], n: int, m: int) -> list[int]:
    """The moves that lead to the last cell. Each row has its first column, and its moves."""
    path = []
    while n and m:
        first, moves = table[n - 1]
        move = moves[m - first]
        path.append(move)
        if move != _ADDED:
            n -= 1
        if move != _REMOVED:
            m -= 1
    return [_REMOVED] * n + [_ADDED] * m + path[::-1]


def _keys(side: Side, names: Sequence[str], shared: set[str]) -> list[_Key]:
    keys = []
    for node, name in zip(side.layers, names, strict=True):
        assert node.shape, "only complete plans are compared"
        meaning = side.meanings[node]
        known_name = name if name in shared else ""
        shape = extent(node.shape)
        keys.append(_Key(effect=meaning.effect, name=known_name, kind=meaning.kind, shape=shape))
    return keys


def align(old: Side, new: Side) -> list[Pair]:
    """Each layer once, in order: beside its counterpart, or beside None."""
    old_names, new_names = (list(map(given_path, side.layers)) for side in (old, new))
    # A name that only one side has says nothing about which layer is which.
    shared = set(old_names) & set(new_names)
    a, b = _keys(old, old_names, shared), _keys(new, new_names, shared)
    head, tail = _common_ends(a, b)
    middle = _moves(a[head : len(a) - tail], b[head : len(b) - tail])
    olds, news = iter(old.layers), iter(new.layers)
    pairs: list[Pair] = []
    for move in [_PAIRED] * head + middle + [_PAIRED] * tail:
        if move == _ADDED:
            pairs.append((None, next(news)))
        elif move == _REMOVED:
            pairs.append((next(olds), None))
        else:
            pairs.append((next(olds), next(news)))
    return pairs
