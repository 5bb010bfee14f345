"""Fixes for findings about a spec's words, which need no look at its graph."""

from collections.abc import Iterator

from convplan.diagnostics import Diagnostic, Location
from convplan.lint.proposals import Proposal
from convplan.spec.edits import Delete, Operation, RenameKey, SetValue, value_at
from convplan.spec.expressions import is_expression
from convplan.spec.source import Document
from convplan.spelling import is_slip
from convplan.text import quoted, suggested


def proposals_for_words(found: Diagnostic, data: Document) -> Iterator[Proposal]:
    location = found.location
    if found.rule == "unused-var":
        yield Proposal(found, f'remove the var "{location[-1]}"', False, (Delete(location),))
    elif found.rule == "text-as-flag":
        yield Proposal(found, "write false, without quotes", False, (SetValue(location, False),))
    elif meant := suggested(found.help or ""):
        yield from _respellings(found, data, meant)


def _respellings(found: Diagnostic, data: Document, meant: list[str]) -> Iterator[Proposal]:
    location = found.location if found.on_key else _misspelt_value(found, data)
    word = location[-1] if found.on_key else value_at(data, location)
    if not isinstance(word, str) or is_expression(word):
        return
    slips = [choice for choice in meant if is_slip(word, choice, found.on_key)]
    for choice in meant:
        operation: Operation = SetValue(location, choice)
        if found.on_key:
            operation = RenameKey(location, choice)
        # Names differ by a digit, so the nearest one is only a guess.
        is_safe = slips == [choice] and found.rule != "unknown-name"
        yield Proposal(found, f'write "{choice}"', is_safe, (operation,))


def _misspelt_value(found: Diagnostic, data: Document) -> Location:
    """A finding points at a whole list, and its message quotes the item."""
    value = value_at(data, found.location)
    for index, item in enumerate(value if isinstance(value, list) else ()):
        if quoted(item) in found.message:
            return (*found.location, index)
    return found.location
