"""Marks: the comments that say how a model in a Python file is checked. Reading them runs nothing.

# convplan: --input 8x3x32x32 --arg classes=10 --limit params=1M
class Net(nn.Module): ...
"""

import io
import re
import shlex
import tokenize
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click

from convplan.diagnostics import CallError
from convplan.network.options import Choices
from convplan.network.words import (
    assignments,
    input_shapes,
    model_arguments,
    refuse_repeats,
    rule_names,
)

_MARK = re.compile(r"[ \t]*#\s*convplan:\s*(?!\s|ignore\b)(.*)")
_MARKED = re.compile(r"(?:class|def)\s+(\w+)|(\w+)\s*(?::[^=]+)?=")
_OPTIONS = click.Command(
    "a mark",
    add_help_option=False,
    params=[
        *(
            click.Option([name], multiple=True)
            for name in ("--input", "--arg", "--limit", "--select", "--ignore", "--freeze")
        ),
        click.Option(["--batch"], type=int),
        click.Option(["--expect"]),
        click.Option(["--dtype"]),
        click.Option(["--target"]),
        click.Option(["--train"], is_flag=True),
        click.Option(["--optimizer"]),
        click.Option(["--amp"], is_flag=True),
    ],
)


class Mark(NamedTuple):
    name: str  # of the class, function or instance below it
    line: int
    choices: Choices


def has_marks(file: Path) -> bool:
    try:
        return is_marked(file.read_bytes())
    except OSError:
        return False


def is_marked(code: bytes) -> bool:
    if b"convplan:" not in code:
        return False
    return next(_marked_lines(code.decode("utf-8-sig", errors="replace")), None) is not None


def read_marks(path: str, text: str) -> list[Mark]:
    """The marks in a file's text. Raises CallError where one of them can't be read."""
    lines, marks = io.StringIO(text, newline=None).readlines(), []
    for number, words in _marked_lines(text):
        try:
            marks.append(Mark(_name_below(lines[number:]), number, _choices(words)))
        except CallError as error:
            raise CallError(f"{path}:{number}: {error}") from None
    return marks


def _marked_lines(text: str) -> Iterator[tuple[int, str]]:
    """The number and the options of each. What stands in a string is no mark."""
    try:
        for token in tokenize.generate_tokens(io.StringIO(text, newline=None).readline):
            if token.type == tokenize.COMMENT and (match := _MARK.match(token.line)):
                yield token.start[0], match[1]
    except (tokenize.TokenError, SyntaxError):
        return  # running the file will say what is wrong with it


def _name_below(lines: list[str]) -> str:
    is_decorated = False
    for line in lines:
        is_decorated |= line.startswith("@")
        if match := _MARKED.match(line):
            return match[1] or match[2]
        if line.strip() and not line.startswith("#") and not is_decorated:
            break
    raise CallError("a mark must stand directly above a class or function at the top of the file")


def _choices(text: str) -> Choices:
    try:
        words = shlex.split(text, comments=True)
        given = _OPTIONS.make_context("a mark", words[:]).params
    except click.ClickException as error:
        raise CallError(f"this mark can't be read: {error.format_message()}") from None
    except ValueError as error:
        raise CallError(f"this mark can't be read: {error}") from None
    refuse_repeats(_OPTIONS, words)
    return Choices.of(
        {
            "input": input_shapes(given["input"]),
            "arguments": model_arguments(given["arg"]),
            "limits": assignments("--limit", "FIGURE=VALUE", given["limit"]),
            "select": rule_names(given["select"]),
            "ignore": rule_names(given["ignore"]),
            "expect": given["expect"],
            "batch": given["batch"],
            "dtype": given["dtype"],
            "target": given["target"],
            "train": given["train"],
            "optimizer": given["optimizer"],
            "amp": given["amp"] or None,
            "freeze": given["freeze"],
        }
    )
