"""Rows of text as a table in any of tabulate's formats or CSV. A cell always stays text."""

import re
from collections.abc import Callable, Iterable, Sequence
from html import escape
from unicodedata import east_asian_width

from click import style
from tabulate import DataRow, Line, TableFormat, tabulate, tabulate_formats

from convplan.text import printable

TABLE_FORMATS = ("markdown", *tabulate_formats)

_ROW = DataRow("", "  ", "")
_TERMINAL = TableFormat(
    lineabove=None,
    linebelowheader=Line("", "─", "──", ""),
    linebetweenrows=None,
    linebelow=None,
    headerrow=_ROW,
    datarow=_ROW,
    padding=0,
    with_header_hide=None,
)
_IN_TABULATE: dict[str, str | TableFormat] = {"markdown": "pipe", "text": _TERMINAL}
# An underscore inside a word is plain text in every markup, and most layer names have one.
_MARKUP = re.compile(r"""[\\`*|<>\[\]{}&~^$!#'"+=@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)""")
_FILLER = "\N{ZERO WIDTH SPACE}"
"""Follows each letter that takes two columns while tabulate, which counts letters, aligns them."""
_LATEX = {"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\textasciitilde{}"}


def _backslashed(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text)


def _entities(text: str) -> str:
    return _MARKUP.sub(lambda match: f"&#{ord(match[0])};", text)


def _no_formula(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula."""
    if text.lstrip().startswith(tuple("=+-@")):
        return f"'{text}"
    return text


_ESCAPES: dict[str, Callable[[str], str]] = {
    **dict.fromkeys(("markdown", "github", "pipe", "jira", "youtrack", "rst"), _backslashed),
    **dict.fromkeys(("mediawiki", "moinmoin", "asciidoc"), _entities),
    "unsafehtml": escape,
    "latex_raw": lambda text: re.sub(
        r"[\\^~&%$#_{}]", lambda m: _LATEX.get(m[0], "\\" + m[0]), text
    ),
    "textile": lambda text: text.replace("|", "¦"),  # tabulate escapes the rest
    "orgtbl": lambda text: text.replace("|", r"\vert{}"),
    "tsv": _no_formula,
}


def as_text(text: str, table_format: str) -> str:
    """Escape what tabulate does not escape for this format."""
    return _ESCAPES.get(table_format, str)(printable(text))


def _with_fillers(text: str) -> str:
    if text.isascii():
        return text
    return "".join(c + _FILLER if east_asian_width(c) in "WF" else c for c in text)


def grid(
    headers: Sequence[str],
    rows: Iterable[Sequence[str]],
    aligns: Sequence[str],
    table_format: str = "text",
) -> str:
    """A table; the format "text" is the one for terminals."""
    cells = [[_with_fillers(as_text(text, table_format)) for text in row] for row in rows]
    table = tabulate(
        cells,
        list(map(_with_fillers, headers)),
        _IN_TABULATE.get(table_format, table_format),
        colalign=aligns if cells else None,
        disable_numparse=True,
        preserve_whitespace=True,
    ).replace(_FILLER, "")
    if table_format != "text":
        return table
    header, rule, *lines = table.split("\n")
    return "\n".join([style(header, bold=True), style(rule, dim=True), *lines])


def to_csv(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    import csv
    import io

    stream = io.StringIO()
    cells = ([_no_formula(printable(c)) if isinstance(c, str) else c for c in row] for row in rows)
    csv.writer(stream, lineterminator="\n").writerows([headers, *cells])
    return stream.getvalue().removesuffix("\n")
