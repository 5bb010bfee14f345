"""Fixes for findings about a spec's words, which need no look at its graph."""

from collections.abc import Iterator

from convplan.diagnostics import Diagnostic
from convplan.lint.fixes.proposals import Proposal
from convplan.spec.edits import Delete, Operation, RenameKey, SetValue, value_at
from convplan.spec.expressions import is_expression
from convplan.spec.source import Document
from convplan.spelling import is_slip
from convplan.text import DidYouMean


def proposals_for_words(found: Diagnostic, data: Document) -> Iterator[Proposal]:
    location = found.location
    if found.rule == "unused-var":
        yield Proposal(found, f'remove the var "{location[-1]}"', False, (Delete(location),))
    elif found.rule == "text-as-flag":
        yield Proposal(found, "write false, without quotes", False, (SetValue(location, False),))
    elif isinstance(found.help, DidYouMean):
        yield from _respellings(found, data, found.help)


def _respellings(found: Diagnostic, data: Document, guess: DidYouMean) -> Iterator[Proposal]:
    location, meant = found.location, guess.meant
    word: object
    if found.on_key:
        word = location[-1]
    else:
        word = value_at(data, location)
    if isinstance(word, list) and guess.typed in word:  # the finding points at the whole list
        location, word = (*location, word.index(guess.typed)), guess.typed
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
