"""Refusing a spec that would expand without end or past the limits, before expanding it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from convplan.diagnostics import Diagnostic, Location, SpecError
from convplan.layers import KINDS
from convplan.spec.model import Spec
from convplan.spec.source import MAX_NESTING

MAX_LAYERS = 200_000
MAX_STEPS = 2_000_000
"""Entries visited. Layers whose `when` is false, and blocks, take time but make no layer."""


def too_many_layers(at: Location) -> SpecError:
    message = f"the network expands to more than {MAX_LAYERS:,} layers"
    help = "look for a repeat that is too large, or blocks that multiply"
    return SpecError([Diagnostic("too-large", message, at, help)])


def too_deep(at: Location) -> SpecError:
    message = f"blocks are nested more than {MAX_NESTING} deep"
    return SpecError([Diagnostic("too-large", message, at, "flatten some of them")])


def uses_itself(chain: Sequence[str], at: Location) -> SpecError:
    cycle = dict.fromkeys(chain[chain.index(chain[-1]) :])
    message = f'the block "{chain[-1]}" uses itself: {" → ".join([*cycle, chain[-1]])}'
    help = "a block can't contain itself; use repeat for several copies"
    if chain[-1].lower() in KINDS:
        help = "rename the block, which hides the kind of layer that has its name"
    return SpecError([Diagnostic("recursive-block", message, at, help)])


class _Work(NamedTuple):
    layers: int
    steps: int


def check_bounds(spec: Spec) -> None:
    """Count the layers and steps that are certain: those with no expression in the way."""
    counted: dict[str, _Work] = {}

    def count(entries: Sequence[Any], owner: Location, chain: tuple[str, ...]) -> _Work:
        layers = steps = 0
        for index, raw in enumerate(entries):
            if not isinstance(raw, dict):
                continue
            kind, repeat = raw.get("type"), raw.get("repeat", 1)
            inner = _Work(layers=1, steps=0)
            if isinstance(kind, str) and (kind := spec.block_named(kind)):
                at = (*owner, "layers", index, "type")
                if kind in chain:
                    raise uses_itself((*chain, kind), at)
                if len(chain) >= MAX_NESTING:
                    raise too_deep(at)
                if kind not in counted:
                    counted[kind] = count(
                        spec.blocks[kind].layers, ("blocks", kind), (*chain, kind)
                    )
                inner = counted[kind]
            copies = max(repeat, 0) if type(repeat) is int else 0
            steps += copies
            if raw.get("when", True) is True:
                layers += copies * inner.layers
                steps += copies * inner.steps
            if not chain and (layers > MAX_LAYERS or steps > MAX_STEPS):
                key = "repeat" if "repeat" in raw else "type"
                raise too_many_layers(("layers", index, key))
        return _Work(layers=layers, steps=steps)

    count(spec.network.layers, (), ())
