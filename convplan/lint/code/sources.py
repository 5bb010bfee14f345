"""The user's Python files as text and as syntax: the expression at a place, and edits to it."""

import ast
import linecache
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from convplan.diagnostics import Diagnostic, Edit, Related
from convplan.graph.code import CallStack, Place
from convplan.lines import Lines
from convplan.readers.python_source import decoded

_IGNORE = re.compile(r"#\s*convplan:\s*ignore\b([\w\s,-]*)")
Function = ast.FunctionDef | ast.AsyncFunctionDef


class SourceFile:
    def __init__(self, path: str, text: str) -> None:
        self.path = path  # as findings show it
        self.lines = Lines(text)

    @cached_property
    def tree(self) -> ast.Module:
        text = self.lines.text.encode(errors="replace").decode()
        with suppress(SyntaxError, ValueError):
            return ast.parse(text)
        return ast.Module([], [])

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        return {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    @cached_property
    def _by_end(self) -> dict[tuple[int | None, int | None], list[ast.expr | ast.stmt]]:
        """Outer ones come first."""
        nodes: dict[tuple[int | None, int | None], list[ast.expr | ast.stmt]] = {}
        for node in ast.walk(self.tree):
            if isinstance(node, ast.expr | ast.stmt):
                nodes.setdefault((node.end_lineno, node.end_col_offset), []).append(node)
        return nodes

    def line(self, number: int) -> str:
        """Empty where the file has no such line, as when it has changed since it was imported."""
        with suppress(IndexError):
            return self.lines.line(number)
        return ""

    def column(self, line: int, offset: int) -> int:
        """Python counts bytes from 0, and findings count characters from 1."""
        return len(self.line(line).encode(errors="replace")[:offset].decode(errors="ignore")) + 1

    def at(self, place: Place) -> "Snippet":
        candidates = self._by_end.get((place.end_line, place.end_offset), [])
        start = place.line, place.offset
        exact = [node for node in candidates if (node.lineno, node.col_offset) == start]
        # A method call that spans lines is said to start at the method's name.
        calls = [node for node in candidates if isinstance(node, ast.Call | ast.Attribute)]
        if found := exact or calls:
            return Snippet(self, found[-1])
        line = self.line(place.line).encode(errors="replace")
        whole_line = ast.Pass(
            lineno=place.line,
            col_offset=len(line) - len(line.lstrip()),
            end_lineno=place.line,
            end_col_offset=len(line.rstrip()),
        )
        return Snippet(self, whole_line)

    def silences(self, line: int, rule: str) -> bool:
        """Whether the line ends in `# convplan: ignore`, with that rule or with none."""
        match = _IGNORE.search(self.line(line))
        if match is None:
            return False
        names = match[1].lower().replace(",", " ").split()
        return not names or rule in names or "all" in names


class Snippet(NamedTuple):
    """An expression or a statement in a file."""

    file: SourceFile
    node: ast.expr | ast.stmt

    @property
    def span(self) -> Edit:
        return self.replaced("")

    @property
    def text(self) -> str:
        """As it is written, or on one line if it has several."""
        span = self.span
        if span.line != span.end_line:
            return ast.unparse(self.node)
        return self.file.line(span.line)[span.column - 1 : span.end_column - 1]

    def replaced(self, text: str) -> Edit:
        file, node = self.file, self.node
        end_line = node.end_lineno or node.lineno
        return Edit(
            path=file.path,
            line=node.lineno,
            column=file.column(node.lineno, node.col_offset),
            end_line=end_line,
            end_column=file.column(end_line, node.end_col_offset or 0),
            text=text,
        )

    def before(self, text: str) -> Edit:
        span = self.replaced(text)
        return span._replace(end_line=span.line, end_column=span.column)

    def after(self, text: str) -> Edit:
        span = self.replaced(text)
        return span._replace(line=span.end_line, column=span.end_column)

    def of(self, node: ast.expr | ast.stmt) -> "Snippet":
        return Snippet(self.file, node)

    def around(self) -> Iterator[ast.AST]:
        """What it is part of, from the inside out."""
        node: ast.AST = self.node
        while node in self.file.parents:
            node = self.file.parents[node]
            yield node

    @property
    def function(self) -> Function | None:
        return next((node for node in self.around() if isinstance(node, Function)), None)

    @property
    def callee(self) -> str:
        """The last name of what it calls, such as `Conv2d` or `view`."""
        if not isinstance(self.node, ast.Call):
            return ""
        return str(getattr(self.node.func, "attr", None) or getattr(self.node.func, "id", ""))

    def argument(self, position: int | None, keyword: str = "") -> "Snippet | None":
        """An argument of the call, if it is plainly given."""
        if not isinstance(self.node, ast.Call):
            return None
        for given in self.node.keywords:
            if given.arg == keyword:
                return self.of(given.value)
        if position is None or position >= len(self.node.args):
            return None
        if any(isinstance(item, ast.Starred) for item in self.node.args[: position + 1]):
            return None
        return self.of(self.node.args[position])

    def with_keyword(self, keyword: str, value: str) -> Edit | None:
        """The edit that gives the call one more argument."""
        call = self.node
        if not isinstance(call, ast.Call):
            return None
        if any(isinstance(item, ast.Starred) for item in call.args):
            return None  # it may be among those
        given = [*call.args, *(item.value for item in call.keywords)]
        if not given:
            end = self.after(f"{keyword}={value}")
            return end._replace(column=end.column - 1, end_column=end.column - 1)
        return self.of(given[-1]).after(f", {keyword}={value}")

    @property
    def is_literal(self) -> bool:
        """True for a number, a word, or a tuple or product of those: nothing in it has a name."""
        named = (ast.Name, ast.Call, ast.Attribute)
        return not any(isinstance(part, named) for part in ast.walk(self.node))

    @property
    def without_assigning_operator(self) -> str | None:
        """`x = x + y` for `x += y`."""
        if not isinstance(self.node, ast.AugAssign):
            return None
        target = ast.unparse(self.node.target)
        left = ast.parse(target, mode="eval").body
        return f"{target} = {ast.unparse(ast.BinOp(left, self.node.op, self.node.value))}"

    def with_edits(self, edits: list[Edit]) -> str:
        """Its text as it would read after edits inside it."""
        lines, span = self.file.lines, self.span
        start = lines.offset(span.line, span.column)
        rest = len(lines.text) - lines.offset(span.end_line, span.end_column)
        edited = lines.edited(edits)
        text = edited[start : len(edited) - rest]
        if span.line != span.end_line:
            with suppress(SyntaxError):
                return ast.unparse(ast.parse(f"({text})"))
        return text

    def holding(self, found: Diagnostic) -> Diagnostic:
        """The finding, at this site."""
        span = self.span
        return found._replace(
            path=span.path,
            line=span.line,
            column=span.column,
            end_line=span.end_line,
            end_column=span.end_column,
            source_line=self.file.line(span.line) or None,
        )

    def related(self, message: str) -> Related:
        span = self.span
        return Related(message, span.path, span.line, span.column)


class Sources:
    """The files of one check. `named` is the one that the user named, spelled as they did."""

    def __init__(self, named: str, texts: Mapping[str, str] | Mapping[Path, str]) -> None:
        self.named = named
        self._texts = {Path(path).resolve(): text for path, text in texts.items()}
        self._files: dict[str, SourceFile] = {}

    def at(self, place: Place) -> Snippet:
        return self.file(place.file).at(place)

    def innermost(self, stack: CallStack) -> Snippet | None:
        """The nearest of these calls that is in the user's own code."""
        return self.at(stack.users[0]) if stack.users else None

    def placed(self, found: Diagnostic, stack: CallStack) -> Diagnostic:
        snippet = self.innermost(stack)
        return snippet.holding(found) if snippet else found._replace(path=self.named)

    def file(self, name: str) -> SourceFile:
        if name not in self._files:
            real = Path(name).resolve()
            self._files[name] = SourceFile(self._shown(name, real), self._text(name, real))
        return self._files[name]

    def _text(self, name: str, real: Path) -> str:
        if real in self._texts:
            return self._texts[real]
        try:
            return decoded(name, real.read_bytes())
        except OSError:
            return "".join(linecache.getlines(name))  # a notebook keeps its cells there

    def _shown(self, name: str, real: Path) -> str:
        if self.named and real == Path(self.named).resolve():
            return self.named
        if real.is_file() and real.is_relative_to(Path.cwd()):
            return str(real.relative_to(Path.cwd()))
        return name
