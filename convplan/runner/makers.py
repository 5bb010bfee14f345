"""Calling the class or function that makes a model, where the script has not called it."""

import inspect
import pickle
from collections.abc import Callable
from typing import Any

from convplan.diagnostics import CallError
from convplan.readers.python_source import framework_of
from convplan.runner.effects import Effects
from convplan.runner.failures import NoModel
from convplan.runner.left_out import DoubtCause
from convplan.runner.messages import Order
from convplan.runner.script import Script
from convplan.runner.script_arguments import arguments_in_script, needs_arguments
from convplan.runner.stage import Stop
from convplan.signatures import signature


class Maker:
    def __init__(self, make: Callable[..., Any], name: str, order: Order, script: Script) -> None:
        self._make = make
        self._name = name
        self._order = order
        self._script = script

    def can_be_called(self) -> bool:
        return not needs_arguments(self._make) or bool(self._constants())

    def takes_the_inputs(self) -> bool:
        """True where it needs arguments, and the inputs that the caller gives are just those."""
        if self.can_be_called():
            return False
        parameters = signature(self._make).parameters
        given = self._order.input_names
        if self._order.real_inputs or framework_of(getattr(self._make, "__self__", None)):
            return True
        needed = [one for one in parameters.values() if one.default is one.empty]
        return self._calls_modules() and len(needed) <= len(given) <= len(parameters)

    def _calls_modules(self) -> bool:
        """Whether it names a module that exists already."""
        if not inspect.isfunction(self._make):
            return False
        variables = inspect.getclosurevars(self._make)
        return any(map(framework_of, [*variables.globals.values(), *variables.nonlocals.values()]))

    def make(self) -> tuple[Any, DoubtCause | None]:
        """The model, and why it may not be the one that the script would have made."""
        script, doubts = self._script, self._script.doubts
        other_arguments = self._left_out_call()
        constants = {}
        if not self._order.arguments and (other_arguments or needs_arguments(self._make)):
            constants = self._constants()
        if constants:
            given = ", ".join(f"{key}={value!r}" for key, value in constants.items())
            script.around.note(f"{self._name} is made as the file makes it, with {given}")
            other_arguments = None
        elif other_arguments:
            script.around.note(f"{self._name} is made with its defaults")
        cause = doubts.cause_among(script.needs_of(self._make)) if doubts else None
        model = script.attempt(lambda: self._call(constants))
        if isinstance(model, Stop):
            if self._order.arguments and "'str' object has no attribute" in model.doing:
                example = f"'{self._order.place}:{self._name}(Config(…))'"
                raise CallError(
                    f"{self._name}() {model.doing}; --arg gives only text and numbers, "
                    f"so write the call to pass an object, as in {example}"
                )
            lacks_a_name = cause and isinstance(model.error, NameError)
            raise NoModel(cause.stop if cause and lacks_a_name else model, f"{self._name}()")
        if not framework_of(model):
            raise CallError(
                f"{self._name} returned {type(model).__name__}, "
                "not a torch.nn.Module or a Keras model"
            )
        cause = other_arguments or cause or doubts.cause_among([id(model)])
        return model, cause or self._left_out_change(model)

    def _call(self, constants: dict[str, object]) -> object:
        """The order's arguments are unpickled here, as they may import the user's modules."""
        arguments = pickle.loads(self._order.arguments) if self._order.arguments else constants
        # By default, torchvision's segmentation models download their backbone's weights.
        if "weights_backbone" in signature(self._make).parameters:
            arguments = {"weights_backbone": None, **arguments}
        return self._make(**arguments)

    def _constants(self) -> dict[str, object]:
        return arguments_in_script(self._script.text, self._name, self._make)

    # A class that the user has named is meant as it stands, whatever the script does with it.

    def _left_out_call(self) -> DoubtCause | None:
        """One that would have given it arguments, be it after a stop or after an early return."""
        script = self._script
        if self._order.name or script.whole is None:
            return None
        stop = script.stops[0] if script.stops else Stop("ends before it makes one", [])
        effects = Effects(script.around.texts, self._make)
        script.whole.add_to(effects)
        calls = [call for call in effects.makes if call.args or call.keywords]
        return DoubtCause(stop, script.whole.file, calls[0].lineno) if calls else None

    def _left_out_change(self, model: object) -> DoubtCause | None:
        """As by `model = Net()` and then `model.fc = …`, in a function that was stopped."""
        if not self._order.name:
            for stop, piece, effects in self._script.doubts.with_calls_of(self._make, model):
                if id(model) in effects.changes:
                    return DoubtCause(stop, piece.file, effects.changes[id(model)].lineno)
        return None
