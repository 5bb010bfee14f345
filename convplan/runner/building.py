"""From an order to a model: running the code, finding the model, and saying what is in doubt."""

import ast
import pickle
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial, reduce
from importlib import import_module
from inspect import signature
from pathlib import Path
from traceback import walk_tb
from typing import Any

from convplan.diagnostics import CallError
from convplan.graph.code import Place, Raised, Stack, Trace
from convplan.interop.extras import require
from convplan.interop.making import owner_of
from convplan.interop.python_source import framework_of, is_python_file
from convplan.interop.watcher import MOST_REAL_BYTES, NEEDS_VALUES, TRAINS, too_many_weights
from convplan.runner.choosing import models_made
from convplan.runner.effects import Effects, Key
from convplan.runner.left_out import Cause
from convplan.runner.messages import Broken, Built, Doubt, NeedsWeights, Order
from convplan.runner.model_names import model_names, no_model, several_models
from convplan.runner.reading import Question, read
from convplan.runner.script import Script, Wanted
from convplan.runner.script_arguments import arguments_in_script, needs_arguments
from convplan.runner.stage import Stop
from convplan.runner.surroundings import Surroundings
from convplan.text import described, listed, nearest

_FROM_OUTSIDE = (OSError, ImportError, EOFError, SystemExit)
"""These tell of the machine or of the command line, and not of a fault in the code."""
_MISSING = object()


class _NoModel(Exception):
    """A stop has kept the model from being built."""

    def __init__(self, stop: Stop, doing: str) -> None:
        self.stop = stop
        self.doing = doing


class Builder:
    def __init__(self, order: Order, surroundings: Surroundings) -> None:
        self._order = order
        self._around = surroundings
        self._script = Script(surroundings)
        self._file = Path(order.place).resolve() if is_python_file(order.place) else None
        self._names = [order.name]
        """What the model may be called. Without a name in the order, the file's text tells."""
        self._maker_names = [order.name]
        self._model: Any = None
        self._name = order.name

    def build(self) -> Built | Broken | NeedsWeights:
        try:
            self._run()
            self._model, cause = self._find()
        except SyntaxError as error:
            return self._broken(Stop.of_error(error), f"importing {self._order.place}")
        except _NoModel as failure:
            return self._weights_needed() or self._broken(failure.stop, failure.doing)
        if cause and (needed := self._weights_needed()):
            return needed
        self._tell_of_stop(cause)
        self._around.end_building()
        doubt = cause and Doubt(cause.stop.doing, _stack(cause.stop), cause.line, cause.file)
        return Built(self._name, framework_of(self._model) == "torch", doubt)

    def read(self, question: Question) -> Trace:
        def reading() -> Trace | Exception:
            try:
                return read(self._model, self._name, self._around.workshop, question)
            except Exception as error:  # the readers catch those of the model's own code
                return error

        outcome = self._around.stage.attempt(reading)
        if isinstance(outcome, Stop):
            raise self._refusal(outcome, "the model's forward")
        if isinstance(outcome, Exception):
            raise outcome
        trace: Trace = outcome
        return trace

    # Running

    def _run(self) -> None:
        order, script = self._order, self._script
        if self._file is None:
            sys.path.insert(0, str(order.folder))
            script.attempt(partial(import_module, order.place))
            if order.place not in sys.modules:
                raise _NoModel(script.stops[0], f"importing {order.place}")
            script.namespace = vars(sys.modules[order.place])
            return
        if not order.name:
            text = self._around.texts.text(str(self._file))
            with suppress(SyntaxError):  # running the file reports that at its line
                self._names, self._maker_names = model_names(text), model_names(text, True)
        script.run_file(self._file, as_main=not order.name, wanted=self._wanted)

    def _lookup(self, name: str) -> Any:
        first, *steps = name.split(".")
        module = sys.modules.get(self._script.namespace.get("__name__", ""))
        try:
            start = self._script.namespace.get(first, _MISSING)
            if start is _MISSING and self._file is None:
                start = getattr(module, first)  # a package may import it only now
            return reduce(getattr, steps, start)
        except AttributeError:
            return _MISSING

    def _made_by_the_script(self) -> list[Any]:
        if self._order.name:
            return []
        makers = [one for one in map(self._lookup, self._maker_names) if one is not _MISSING]
        if self._maker_names and not makers:
            return []
        variables = list(self._script.namespace.values())
        return models_made(self._around.workshop, self._around.watcher, variables, makers)

    def _wanted(self) -> Wanted | None:
        """None where the rest of the file may yet bring the model."""
        name = self._names[0] if len(self._names) == 1 else ""
        thing = self._lookup(name) if name else _MISSING
        if not framework_of(thing):
            made = self._made_by_the_script()
            is_training = bool(self._script.stops) and self._script.stops[-1].doing == TRAINS
            is_the_one = thing is not _MISSING or (is_training and not self._waits_for(name))
            if made and is_the_one:
                thing, name = made[-1], ""
        if thing is _MISSING:
            return None
        return Wanted(thing, bool(framework_of(thing)), self._needs(thing, name))

    def _waits_for(self, name: str) -> bool:
        """Whether a later statement is to give this name its model, and not the stopped one."""
        return bool(name) and not self._script.doubts.cause_among([self._key(name)])

    def _key(self, name: str) -> Key:
        return id(self._script.namespace), name.partition(".")[0]

    def _needs(self, thing: object, name: str) -> set[Key]:
        effects = Effects(self._around.texts)
        if self._script.stops or self._script.doubts:
            effects.depend_on(thing)
        return effects.reads | {self._key(name)}

    # Finding the model

    def _find(self) -> tuple[Any, Cause | None]:
        """The model, and why it may not be the one that Python would give."""
        self._refuse_faulty_layers()
        name = self._names[0] if len(self._names) == 1 else ""
        thing = self._script.attempt(partial(self._lookup, name)) if name else _MISSING
        if framework_of(thing):
            if self._order.arguments:
                raise CallError(f"{name} is a model already, so it takes no arguments")
            self._name = name
            return thing, self._doubt(thing, name)
        made = self._made_by_the_script()
        is_training = any(stop.doing == TRAINS for stop in self._script.stops)
        if len(self._names) > 1 and not (is_training and len(made) == 1):
            raise several_models(self._order.place, self._names)
        if len(made) > 1:
            raise self._made_in_several_ways(made)
        if made and (thing is not _MISSING or not name or is_training):
            self._name = name if callable(thing) else type(made[0]).__name__
            return made[0], self._doubt(made[0], "")
        return self._from_maker(name, thing)

    def _doubt(self, model: object, name: str) -> Cause | None:
        cause = self._script.doubts.cause_among(self._needs(model, name))
        error = cause.stop.error if cause else None
        if (
            cause
            and error
            and not isinstance(error, _FROM_OUTSIDE)
            and self._fails_at(cause, model)
        ):
            raise _NoModel(cause.stop, f"importing {self._order.place}")
        return cause

    def _fails_at(self, cause: Cause, model: object) -> bool:
        """Whether the very statement that was to change the model has raised."""
        pieces = [piece for stop, piece in self._script.doubts.left_out if stop is cause.stop]
        effects = Effects(self._around.texts)
        for piece in pieces[:1]:
            if not isinstance(piece.statements[0], ast.For | ast.While):
                piece._replace(statements=piece.statements[:1]).add_to(effects)
        keys = {id(model), *map(self._key, self._names)}
        return not keys.isdisjoint(effects.changes) and not _is_in(cause.stop, "forward")

    def _refuse_faulty_layers(self) -> None:
        """A script that can't construct its model is not judged by the defaults of the class."""
        if self._order.name or any(framework_of(self._lookup(name)) for name in self._names):
            return
        for stop in self._script.stops[:1]:
            is_at_fault = stop.error and not isinstance(stop.error, _FROM_OUTSIDE)
            if is_at_fault and _is_in(stop, "__init__"):
                raise _NoModel(stop, f"running {self._order.place}")

    def _from_maker(self, name: str, thing: Any) -> tuple[Any, Cause | None]:
        """Call the class or function, since the script has not."""
        script, place = self._script, self._order.place
        lost = script.doubts.cause_among(map(self._key, self._names))
        if thing is _MISSING and lost and len(self._maker_names) == 1:
            name = self._maker_names[0]
            thing = self._lookup(name)
            if (
                thing is not _MISSING
                and needs_arguments(thing)
                and not self._constants(name, thing)
            ):
                thing = _MISSING
        if thing is _MISSING:
            if lost or script.stops:
                raise _NoModel(lost.stop if lost else script.stops[0], f"importing {place}")
            raise self._missing(name)
        arguments, cause = self._arguments(name, thing)
        stops = len(script.stops)
        model = script.attempt(partial(_made, thing, arguments))
        cause = cause or script.doubts.cause_among(self._needs(thing, name))
        if len(script.stops) > stops:
            follows = cause and isinstance(model.error, NameError)
            raise _NoModel(cause.stop if cause and follows else model, f"{name}()")
        if not framework_of(model):
            kind = type(model).__name__
            raise CallError(f"{name} returned {kind}, not a torch.nn.Module or a Keras model")
        self._name = name
        cause = cause or script.doubts.cause_among([id(model)])
        return model, cause or self._changed_after_making(thing, model)

    def _arguments(self, name: str, maker: Any) -> tuple[Callable[[], Any], Cause | None]:
        """Those of the order, or else those that the file would have given."""
        if self._order.arguments:
            return partial(pickle.loads, self._order.arguments), None
        cause = None
        if not self._order.name:
            for stop, piece, effects in self._script.doubts.with_calls_of(maker, None):
                for call in effects.makes:
                    if call.args or call.keywords:
                        cause = cause or Cause(stop, piece.file, call.lineno)
        constants = self._constants(name, maker) if cause or needs_arguments(maker) else {}
        if not constants:
            return dict, cause
        given = ", ".join(f"{key}={value!r}" for key, value in constants.items())
        self._around.note(f"{name} is made as the file makes it, with {given}")
        return constants.copy, None

    def _constants(self, name: str, maker: Any) -> dict[str, object]:
        if self._file is None:
            return {}
        return arguments_in_script(self._around.texts.text(str(self._file)), name, maker)

    def _changed_after_making(self, maker: object, model: object) -> Cause | None:
        """As by `model = Net()` and then `model.fc = …`, in a function that was stopped."""
        if self._order.name:
            return None
        for stop, piece, effects in self._script.doubts.with_calls_of(maker, model):
            if id(model) in effects.changes:
                return Cause(stop, piece.file, effects.changes[id(model)].lineno)
        return None

    # What the user is told

    def _where(self, stop: Stop) -> str:
        if not stop.calls:
            return self._order.place
        place = stop.calls[0].place
        return f"{self._around.shown(place.file)}:{place.line}"

    def _tell_of_stop(self, cause: Cause | None) -> None:
        if self._script.stops:
            stop = self._script.stops[0]
            self._around.note(f"the run stops at {self._where(stop)}, which {stop.doing}")
        if cause:
            place = f"{self._around.shown(cause.file)}:{cause.line}"
            self._around.note(f"{place} was left out, and could have changed the model")

    def _weights_needed(self) -> NeedsWeights | None:
        for stop in self._script.stops:
            if stop.doing == NEEDS_VALUES:
                why = f"{self._where(stop)} needs their values"
                if self._around.watcher.weight_bytes > MOST_REAL_BYTES:
                    raise CallError(f"building the model {too_many_weights(why)}")
                return NeedsWeights(why, tuple(self._around.overlay.made))
        return None

    def _broken(self, stop: Stop, doing: str) -> Broken:
        error, place = stop.error, self._order.place
        if error is None:
            raise self._refusal(stop, "the code")
        if isinstance(error, ModuleNotFoundError):
            if error.name in ("torch", "keras"):
                require(error.name)
            raise CallError(f"can't import {place}: {described(error)}")
        raised, stack = Raised.of(error), Stack.of_error(error)
        if isinstance(error, SyntaxError) and error.filename and error.lineno:
            at = Place(error.filename, error.lineno, error.lineno)
            return Broken(doing, raised._replace(text=error.msg), Stack([], (at,)))
        if not stack.users:
            advice = (
                "; give its arguments with --arg NAME=VALUE" if type(error) is TypeError else ""
            )
            doing = f"calling {doing.removesuffix('()')}" if doing.endswith("()") else doing
            raise CallError(f"{doing} raised {described(error)}{advice}")
        layer = self._around.workshop.layer_behind(error).users[:1]
        if layer and stack.users[0].line < layer[0].line <= stack.users[0].end_line:
            stack = Stack([], layer)  # one of the layers in a Sequential's list
        return Broken(doing, raised, stack)

    def _refusal(self, stop: Stop, subject: str) -> CallError:
        advice = (
            "; --unguarded allows that" if stop.doing.startswith(("would ch", "would st")) else ""
        )
        return CallError(f"{subject} is stopped at {self._where(stop)}, which {stop.doing}{advice}")

    def _missing(self, name: str) -> CallError:
        place = self._order.place
        if not name:
            return no_model(place)
        match = nearest(name, self._script.namespace)
        advice = f'; did you mean "{match}"?' if match else ""
        return CallError(f'{place} has no "{name}"{advice}')

    def _made_in_several_ways(self, models: list[Any]) -> CallError:
        place, workshop = self._order.place, self._around.workshop
        lines = {one.line: None for model in models for one in workshop.made(model).users[-1:]}
        name = self._maker_names[0] if self._maker_names else "NAME"
        return CallError(
            f"{place} makes {len(models)} different models, at line {listed(lines)}; "
            f"name one, as in {place}:{name}, and give its arguments with --arg NAME=VALUE"
        )


def _stack(stop: Stop) -> Stack:
    return Stack([], tuple(running.place for running in stop.calls))


def _is_in(stop: Stop, method: str) -> bool:
    """Whether an exception has come through this method of a module or a layer."""
    frames = [frame for frame, _ in walk_tb(stop.error.__traceback__ if stop.error else None)]
    return any(one.f_code.co_name == method and framework_of(owner_of(one)) for one in frames)


def _made(maker: Callable[..., object], get_arguments: Callable[[], Mapping[str, Any]]) -> object:
    arguments = get_arguments()
    # By default, torchvision's segmentation models download their backbone's weights.
    if "weights_backbone" in signature(maker).parameters:
        arguments = {"weights_backbone": None, **arguments}
    return maker(**arguments)
