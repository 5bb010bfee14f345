"""What is said where a run gives no model."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from convplan.diagnostics import CallError
from convplan.graph.code import CallStack, Place, Raised
from convplan.readers.extras import require
from convplan.runner.messages import Broken
from convplan.runner.stage import Stop
from convplan.text import described, listed, nearest

if TYPE_CHECKING:
    from convplan.runner.surroundings import Surroundings


class NoModel(Exception):
    """A stop has kept the model from being built."""

    def __init__(self, stop: Stop, doing: str) -> None:
        self.stop = stop
        self.doing = doing  # as "importing model.py" or "Net()"


def broken(failure: NoModel, place: str, around: "Surroundings") -> Broken:
    """Raises CallError where it is no fault in a line of the user's."""
    error, doing = failure.stop.error, failure.doing
    if error is None:
        raise refusal(failure.stop, around)
    if isinstance(error, ModuleNotFoundError):
        if error.name in ("torch", "keras"):
            require(error.name)
        raise CallError(f"can't import {place}: {described(error)}")
    raised, stack = Raised.of(error), CallStack.of_error(error)
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        at = Place(error.filename, error.lineno, error.lineno)
        return Broken(doing, raised._replace(text=error.msg), CallStack([], (at,)))
    if not stack.users:
        advice = ""
        if type(error) is TypeError and doing.endswith("()"):
            advice = (
                "; give its arguments with --arg NAME=VALUE, "
                f"or write the call, as in '{place}:{doing[:-1]}…)'"
            )
        raise CallError(f"{doing} raised {described(error)}{advice}")
    layer = around.workshop.layer_behind(error).users[:1]
    if layer and stack.users[0].line < layer[0].line <= stack.users[0].end_line:
        stack = CallStack([], layer)  # one of the layers in a Sequential's list
    return Broken(doing, raised, stack)


def refusal(stop: Stop, around: "Surroundings") -> CallError:
    advice = "; --unguarded allows that" if stop.is_for_the_guard else ""
    where = around.where(stop)
    return CallError(f"the model needs {where}, which is stopped as it {stop.doing}{advice}")


def no_such_name(place: str, name: str, known: Iterable[str]) -> CallError:
    if not name:
        return CallError(f"no model is found in {place}; name it, as in {place}:NAME")
    match = nearest(name, known)
    advice = f'; did you mean "{match}"?' if match else ""
    return CallError(f'{place} has no "{name}"{advice}')


def several_models(place: str, names: list[str]) -> CallError:
    return CallError(f"{place} has the models {listed(names)}; name one, as in {place}:{names[-1]}")


def different_models(place: str, made: list[CallStack], makers: list[str]) -> CallError:
    lines = dict.fromkeys(f"line {at.line}" for stack in made for at in stack.users[:1])
    return CallError(
        f"{place} makes {len(made)} different models, at {listed(lines or ['its lines'])}; "
        f"name a class or function that builds one, as in {place}:{(makers or ['NAME'])[0]}, "
        "and give its arguments with --arg NAME=VALUE"
    )
