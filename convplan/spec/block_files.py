"""Checking a file of blocks by itself, as far as that goes without an input."""

from collections.abc import Iterator

from convplan.diagnostics import Diagnostic, SpecError
from convplan.spec.aliases import find_kind, unknown_type_help
from convplan.spec.entry import Entry, read_entries
from convplan.spec.model import BlockFile, Spec
from convplan.spec.source import Source
from convplan.text import quoted
from convplan.values import validate


def block_file_faults(source: Source) -> list[Diagnostic]:
    """The faults of its structure, and of each layer that has no expression."""
    try:
        validate(BlockFile, source.main.data, (), "a file of blocks")
        spec = Spec(source.data | {"layers": [{"type": "identity"}]})
    except SpecError as error:
        return list(error.diagnostics)
    return [
        found
        for name in source.main.data.get("blocks", {})
        for entry in read_entries(spec.blocks[name].layers, ("blocks", name))
        for found in _layer_faults(entry, spec)
    ]


def _layer_faults(entry: Entry, spec: Spec) -> Iterator[Diagnostic]:
    spelling = entry.wiring.get("type")
    if not isinstance(spelling, str):
        help = 'add one, such as type = "conv"'
        yield Diagnostic("missing-key", "a layer needs a type", entry.location, help)
        return
    if "type" in entry.formulas or spec.block_named(spelling):
        return
    kind = find_kind(spelling)
    if kind is None:
        message = f"there is no kind of layer or block called {quoted(spelling)}"
        help = unknown_type_help(spelling, spec.blocks)
        yield Diagnostic("unknown-type", message, entry.locate("type"), help)
    elif entry.formulas.keys().isdisjoint(entry.settings):
        try:
            entry.build(kind, entry.settings, spelling)
        except SpecError as error:
            yield from error.diagnostics
