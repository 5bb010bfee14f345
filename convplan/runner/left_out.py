"""The code that a stop has kept from running, and what is in doubt because of it."""

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from convplan.graph.code import Place
from convplan.readers.making import Workshop
from convplan.readers.python_source import framework_of
from convplan.runner.effects import Bindings, Effects, Key, Values
from convplan.runner.imports import Texts, first_line
from convplan.runner.stage import Running, Stop

_LOOPS = (ast.For, ast.AsyncFor, ast.While)


class Piece(NamedTuple):
    """What is left of one function or module."""

    statements: Sequence[ast.stmt]
    file: str
    scope: Bindings
    running: Mapping[ast.AST, Values] = {}
    """The function in which its first statement was stopped, and the models that it has."""

    @property
    def begins_with_loop(self) -> bool:
        return any(isinstance(one, _LOOPS) for one in self.statements[:1])

    def add_to(self, effects: Effects) -> None:
        scope = self.scope._replace(assumed=dict(self.scope.assumed))
        effects.passed_over = dict(self.running)
        effects.add(self.statements[:1], scope)
        effects.passed_over = {}
        effects.add(self.statements[1:], scope)


class DoubtCause(NamedTuple):
    """Why something is in doubt."""

    stop: Stop
    file: str  # and line: of the statement that could have changed it
    line: int


def pieces_of(
    stop: Stop, statement: ast.stmt | None, namespace: object, texts: Texts
) -> list[Piece]:
    """What is left of each running function, and of the script's own running `statement`."""
    pieces: list[Piece] = []
    callee: dict[ast.AST, Values] = {}
    models: Values = []
    for running in stop.calls:
        frame = running.frame
        function = texts.function(frame.f_code)
        tree = texts.tree(running.place.file)
        if function:
            body, scope = function.body, _scope_of(running, function)
        elif tree and frame.f_code.co_name == "<module>":
            is_script = statement is not None and frame.f_globals is namespace
            body = [statement] if statement and is_script else tree.body
            scope = Bindings(frame.f_globals, {})
        else:
            continue  # a lambda or a comprehension, which is part of its caller's statement
        left = _left_of(body, running.place)
        piece = Piece(left, running.place.file, scope)
        # A loop would call the running function again, from its start.
        pieces.append(piece if piece.begins_with_loop else piece._replace(running=callee))
        models = [*models, *filter(framework_of, scope.running.values())]
        callee = {function: models} if function else {}
    return pieces


def _scope_of(running: Running, function: ast.AST) -> Bindings:
    variables = {name: [value] for name, value in running.frame.f_locals.items()}
    scope = Bindings.of_function(function, running.frame.f_globals, variables)
    return scope._replace(running=dict(running.frame.f_locals))


def _left_of(block: list[ast.stmt], place: Place) -> list[ast.stmt]:
    """From the statement at a place to the end of the block. A loop is left whole."""
    for index, statement in enumerate(block):
        if _holds(statement, place):
            return [*_left_within(statement, place), *block[index + 1 :]]
    return block


def _left_within(statement: ast.stmt, place: Place) -> list[ast.stmt]:
    if isinstance(statement, ast.If | ast.With | ast.Try):
        for block in (statement.body, getattr(statement, "orelse", [])):
            if any(_holds(one, place) for one in block):
                left = _left_of(block, place)
                if isinstance(statement, ast.Try):
                    left += [*statement.orelse, *statement.finalbody]
                return left
    return [statement]


def _holds(statement: ast.stmt, place: Place) -> bool:
    end = (statement.end_lineno or 0, statement.end_col_offset or 0)
    return first_line(statement) <= place.line and (place.end_line, place.end_offset or 0) <= end


class Doubts:
    """What may not be as it would be, had everything run."""

    def __init__(self, texts: Texts, workshop: Workshop) -> None:
        self._workshop = workshop
        self.left_out: list[tuple[Stop, Piece]] = []
        self._texts = texts
        self._causes: dict[Key, DoubtCause] = {}

    def __bool__(self) -> bool:
        return bool(self._causes)

    def leave_out(
        self, stop: Stop, pieces: Iterable[Piece], earlier: DoubtCause | None = None
    ) -> None:
        """`earlier` is what the stop itself follows from."""
        if earlier:
            stop = earlier.stop
        for piece in pieces:
            self.left_out.append((stop, piece))
            effects = self._effects()
            piece.add_to(effects)
            for key, statement in effects.changes.items():
                self._causes.setdefault(key, DoubtCause(stop, piece.file, statement.lineno))

    def take_back(self, stop: Stop) -> None:
        self.left_out = [(one, piece) for one, piece in self.left_out if one is not stop]
        self._causes = {key: one for key, one in self._causes.items() if one.stop is not stop}

    def add(self, keys: Iterable[Key], cause: DoubtCause) -> None:
        for key in keys:
            self._causes.setdefault(key, cause)

    def cause_among(self, keys: Iterable[Key]) -> DoubtCause | None:
        """The first that has put any of these in doubt."""
        wanted = set(keys)
        return next((cause for key, cause in self._causes.items() if key in wanted), None)

    def with_calls_of(self, maker: object, product: Any) -> Iterator[tuple[Stop, Piece, Effects]]:
        """The effects of all that was left out, where a call of `maker` gives `product`."""
        for stop, piece in self.left_out:
            effects = self._effects(maker, product)
            piece.add_to(effects)
            yield stop, piece, effects

    def _effects(self, maker: object = None, product: object = None) -> Effects:
        effects = Effects(self._texts, maker, product)
        effects.made_by = {
            ast.unparse(call): model
            for model in self._workshop.standing_alone
            for place in self._workshop.made(model).users[:1]
            if (call := self._texts.call_at(place)) and _calls_class_of(call, model)
        }
        return effects


def _calls_class_of(call: ast.Call, model: object) -> bool:
    return ast.unparse(call.func).rpartition(".")[2] == type(model).__name__
