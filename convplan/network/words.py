"""The words of options, as the command line and the marks in Python files share them."""

import copy
from collections.abc import Iterable
from typing import Any

import click

from convplan.diagnostics import CallError
from convplan.text import quoted


def given_twice(what: str, first: str, second: str) -> CallError:
    return CallError(f"{what} is given twice, as {quoted(first)} and {quoted(second)}; keep one")


def assignments(option: str, form: str, words: Iterable[str]) -> dict[str, str]:
    """Read the `NAME=VALUE` words of a repeatable option."""
    pairs: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not (name.strip() and equals and value.strip()):
            raise CallError(f'{option} takes {form}, not "{word}"')
        earlier = pairs.setdefault(name.strip(), value)
        if earlier != value:
            raise given_twice(f"{option} {name.strip()}", earlier, value)
    return pairs


def input_shapes(words: tuple[str, ...]) -> str | dict[str, str] | None:
    if len(words) == 1 and "=" not in words[0]:
        return words[0]
    return assignments("--input", "NAME=SHAPE when given more than once", words) or None


def rule_names(words: Iterable[str]) -> list[str]:
    """Read the `RULE,…` words of --select or --ignore."""
    return [name.strip() for word in words for name in word.split(",")]


def model_arguments(words: Iterable[str]) -> dict[str, Any]:
    from convplan.spec.arguments import parse_value

    given = assignments("--arg", "NAME=VALUE", words)
    return {name: None if word == "None" else parse_value(word) for name, word in given.items()}


def refuse_repeats(command: click.Command, args: list[str]) -> None:
    """Of two values for one option, click would keep only the last."""
    # The arguments are parsed as if every option could be repeated.
    params = [copy.copy(param) for param in command.params]
    singles = [p for p in params if isinstance(p, click.Option) and not (p.multiple or p.is_flag)]
    for option in singles:
        option.multiple = True
    lenient = click.Command(command.name, params=params)
    try:
        given, _, _ = lenient.make_parser(click.Context(lenient)).parse_args(list(args))
    except click.UsageError:
        return  # the command's own parser reports it
    for option in singles:
        values = list(dict.fromkeys(given.get(option.name or "", ())))
        if len(values) > 1:
            raise given_twice(option.opts[-1], values[0], values[1])
