"""From an order to a model: running the code, finding the model, and saying what is in doubt."""

import pickle
import sys
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from convplan.diagnostics import CallError
from convplan.readers.python_source import framework_of, is_expression, is_python_file
from convplan.readers.uses import Followed, ModelUse
from convplan.readers.watcher import MOST_REAL_BYTES, NEEDS_VALUES, TRAINS, too_many_weights
from convplan.runner import expressions, failures, steps
from convplan.runner.choosing import likeliest, models_made
from convplan.runner.effects import Effects
from convplan.runner.failures import NoModel
from convplan.runner.left_out import DoubtCause
from convplan.runner.makers import Maker
from convplan.runner.messages import Broken, Built, Doubt, NeedsWeights, Offer, Order
from convplan.runner.model_names import model_names
from convplan.runner.reading import Question, answer, use_of
from convplan.runner.script import Script, Wanted
from convplan.runner.stage import Stop
from convplan.runner.surroundings import Surroundings


class _Found(NamedTuple):
    model: Any
    name: str
    doubt: DoubtCause | None  # why it may not be the one that Python would give


class ModelMaker:
    def __init__(self, order: Order, surroundings: Surroundings) -> None:
        self._order = order
        self._around = surroundings
        self._script = Script(surroundings)
        self._names = [order.name]
        """What the model may be called. Without a name in the order, the file's text tells."""
        self._maker_names = [order.name]
        """The same, with classes and functions in the place of their instances."""
        self._uses: list[ModelUse] = []

    def build(self) -> Built | Broken | NeedsWeights:
        try:
            self._run()
            if followed := self._followed():
                needed = None if followed.is_final else self._weights_needed()
                return needed or self._offer_calls(followed)
            if self._around.following and (needed := self._weights_needed()):
                return needed
            found = self._find()
        except NoModel as failure:
            if needed := self._weights_needed():
                return needed
            self._tell_of_stop(unless=failure.stop)
            return failures.broken(failure, self._order.place, self._around)
        doubt = None
        if cause := found.doubt:
            if needed := self._weights_needed():
                return needed
            doubt = Doubt(cause.stop.doing, cause.stop.stack, cause.line, cause.file)
        self._tell_of_stop()
        if doubt:
            place = self._around.shown(doubt.file, doubt.line)
            self._around.note(f"{place} may have given another model, had everything run")
        self._around.end_building()
        real_inputs = self._order.real_inputs and pickle.loads(self._order.real_inputs)
        use = use_of(found.model, found.name, real_inputs or None)
        self._uses = [use]
        offer = Offer(found.name, use.is_torch, use.sizes if use.example else None)
        return Built([offer], doubt, steps.without_a_call(self._order, self._script))

    def answer(self, question: Question) -> object:
        use = self._uses[question.use]
        outcome = self._around.stage.attempt(partial(answer, use, self._around.workshop, question))
        if isinstance(outcome, Stop):
            if isinstance(outcome.error, Exception):
                raise outcome.error  # the readers catch the model's own, so it is convplan's
            raise failures.refusal(outcome, self._around)
        return outcome

    # A script's own calls

    def _followed(self) -> Followed | None:
        for stop in self._script.stops[:1]:
            if steps.spoils_any_call(stop, self._around):
                raise self._no_model(stop)
        return steps.followed(self._script)

    def _offer_calls(self, followed: Followed) -> Built:
        for name in {one.name for one in followed.step.optimizers} - {"SGD", "Adam", "AdamW"}:
            self._around.note(f"the memory of {name} is counted as that of Adam")
        self._around.end_building()
        self._uses = [one.use for one in followed.uses]
        offers = [Offer(one.use.name or "", one.use.is_torch, *one[1:]) for one in followed.uses]
        return Built(offers, step=followed.step)

    # Running

    def _run(self) -> None:
        order, script = self._order, self._script
        if not is_python_file(order.place):
            sys.path.insert(0, str(order.folder))
            script.attempt(partial(import_module, order.place))
            if order.place not in sys.modules:
                raise self._no_model(script.stops[0])
            script.module = sys.modules[order.place]
            return
        file = Path(order.place).resolve()
        if not order.name:
            text, self._names, self._maker_names = self._around.texts.text(str(file)), [], []
            with suppress(SyntaxError):  # running the file reports that at its line
                self._names = model_names(text)
                self._maker_names = model_names(text, takes_arguments=True)
        try:
            script.run_file(file, expressions.names_in(order.name), self._wanted)
        except SyntaxError as error:
            raise self._no_model(Stop.of_error(error)) from None

    @property
    def _name(self) -> str:
        return self._names[0] if len(self._names) == 1 else ""

    def _wanted(self) -> Wanted | None:
        """None where the rest of the file may yet bring the model."""
        script = self._script
        thing = script.lookup(self._name)
        if not framework_of(thing):
            # In `model = train()`, the model exists and trains, but has no name yet.
            is_to_be_named = not self._name or script.doubt_on_names([self._name])
            is_training = script.stops[-1].doing == TRAINS
            if thing is not None or (is_training and is_to_be_named):
                made = likeliest(self._made_by_the_script(), self._around.watcher, [])
                thing = (made or [thing])[-1]
        if thing is None:
            return None
        return Wanted(thing, bool(framework_of(thing)), script.needs_of(thing))

    def _made_by_the_script(self) -> list[Any]:
        """Where the order has no name, the models that the script has made by itself."""
        makers = [one for one in map(self._script.lookup, self._maker_names) if one is not None]
        if self._order.name or (self._maker_names and not makers):
            return []
        variables = list(self._script.namespace.values())
        return models_made(self._around.workshop, self._around.watcher, variables, makers)

    # Finding the model

    def _find(self) -> _Found:
        script, name = self._script, self._name
        if is_expression(name):
            return self._evaluated(name)
        thing = script.attempt(partial(script.lookup, name))  # a package may import it only now
        if isinstance(thing, Stop):
            raise self._no_model(thing)
        if self._is_called_with_inputs(thing, name):
            if self._order.arguments:
                raise CallError(f"{name} is a model already, so it takes no arguments")
            return _Found(thing, name, self._doubt_on(thing))
        # A script that can't construct its model is not judged by the defaults of the class.
        for stop in [] if self._order.name else script.stops[:1]:
            if stop.is_a_fault and stop.comes_from("__init__"):
                raise self._no_model(stop)
        candidates = self._made_by_the_script()
        made = likeliest(candidates, self._around.watcher, script.namespace.values())
        is_training = any(stop.doing == TRAINS for stop in script.stops)
        # A file may hold several classes, and train only one of them.
        trains_one = is_training and len(candidates) == 1 and self._names == self._maker_names
        if len(self._names) > 1 and not trains_one:
            self._tell_of_stop()
            raise failures.several_models(self._order.place, self._names)
        if len(made) > 1:
            places = [self._around.workshop.made(model) for model in made]
            raise failures.different_models(self._order.place, places, self._maker_names)
        if made and (thing is not None or not name or is_training):
            if len(candidates) > 1:
                for at in self._around.workshop.made(made[0]).users[:1]:
                    self._around.note(f"of several models, that of line {at.line} is checked")
            doubt = self._doubt_on(made[0]) or self._later_model(made[0])
            return _Found(made[0], name or type(made[0]).__name__, doubt)
        return self._made_by_convplan(name, thing)

    def _is_called_with_inputs(self, thing: Any, name: str) -> bool:
        """True for a model, and for a method or a function that is no maker of one."""
        if framework_of(thing):
            return True
        if not callable(thing) or isinstance(thing, type) or self._order.arguments:
            return False
        maker = Maker(thing, name, self._order, self._script)
        return bool(self._order.name) and maker.takes_the_inputs()

    def _evaluated(self, expression: str) -> _Found:
        thing, doubt = expressions.evaluate(expression, self._script)
        if self._is_called_with_inputs(thing, expression):
            name = type(getattr(thing, "__self__", thing)).__name__
            return _Found(thing, name, doubt or self._doubt_on(thing))
        if not callable(thing):
            raise CallError(f"{expression} gives {type(thing).__name__}, and no model")
        model, cause = Maker(thing, expression, self._order, self._script).make()
        return _Found(model, type(model).__name__, doubt or cause)

    def _doubt_on(self, model: object) -> DoubtCause | None:
        """Raises NoModel where the very statement that was to change the model has a fault."""
        script = self._script
        if not script.doubts:
            return None
        cause = script.doubts.cause_among(script.needs_of(model))
        if cause and cause.stop.is_a_fault and not cause.stop.comes_from("forward"):
            pieces = [piece for stop, piece in script.doubts.left_out if stop is cause.stop]
            effects = Effects(self._around.texts)
            if pieces and not pieces[0].begins_with_loop:
                pieces[0]._replace(statements=pieces[0].statements[:1]).add_to(effects)
            if not {id(model), *script.names_of(model)}.isdisjoint(effects.changes):
                raise self._no_model(cause.stop)
        return cause

    def _later_model(self, model: object) -> DoubtCause | None:
        """Another one of its class that the script would make, as in a sweep over widths."""
        if type(model).__module__.startswith(("torch.nn", "keras")):
            return None
        own_calls = list(map(self._around.texts.call_at, self._around.workshop.made(model).users))
        for stop, piece, effects in self._script.doubts.with_calls_of(type(model), None):
            for call in effects.makes:
                # In `train(Net(n))`, the call that is left has been made already.
                if piece.begins_with_loop or call not in own_calls:
                    return DoubtCause(stop, piece.file, call.lineno)
        return None

    def _made_by_convplan(self, name: str, thing: Any) -> _Found:
        """Call the class or function, since the script has not."""
        script, order = self._script, self._order
        lost = script.doubt_on_names(self._names)
        if thing is None and lost and len(self._maker_names) == 1:
            # The line that makes the instance has not run, but its class may be there.
            name = self._maker_names[0]
            thing = script.lookup(name)
            if thing is not None and not Maker(thing, name, order, script).can_be_called():
                thing = None
        if thing is None and script.stops:
            raise self._no_model(lost.stop if lost else script.stops[0])
        if thing is None:
            raise failures.no_such_name(order.place, name, dir(script.module))
        model, doubt = Maker(thing, name, order, script).make()
        return _Found(model, name, doubt)

    def _no_model(self, stop: Stop) -> NoModel:
        verb = "importing" if self._order.name else "running"
        return NoModel(stop, f"{verb} {self._order.place}")

    # What the user is told

    def _tell_of_stop(self, unless: Stop | None = None) -> None:
        for stop in self._script.stops[:1]:
            if stop is not unless:
                where = self._around.where(stop)
                self._around.note(f"the run stops at {where}, which {stop.doing}")

    def _weights_needed(self) -> NeedsWeights | None:
        watcher = self._around.watcher
        for stop in self._script.stops:
            speaks_of_meta = stop.error and "meta" in str(stop.error).lower()
            if stop.doing == NEEDS_VALUES or (speaks_of_meta and watcher.has_left_out_values):
                why = f"{self._around.where(stop)} reads their values"
                if watcher.weight_bytes > MOST_REAL_BYTES:
                    raise CallError(f"the model {too_many_weights(why)}")
                return NeedsWeights(why, tuple(self._around.overlay.made))
        return None
