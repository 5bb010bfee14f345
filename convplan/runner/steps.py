"""What a run has shown of a script's training step, and what it has left out."""

import re

from convplan.graph.code import MISFIT
from convplan.graph.steps import EarlyEnd, ScriptStep
from convplan.readers.uses import Followed
from convplan.readers.watcher import TRAINS
from convplan.runner.messages import Order
from convplan.runner.script import Script
from convplan.runner.stage import Stop
from convplan.runner.surroundings import Surroundings

_TRAINS_SOMEWHERE = re.compile(rb"\.(backward|fit)\(")


def spoils_any_call(stop: Stop, around: Surroundings) -> bool:
    """True for an exception that is the script's fault, whether it has called a model or not."""
    if hasattr(stop.error, MISFIT):
        return True
    following = around.following
    if stop.error and around.follows and around.workshop.layer_behind(stop.error).users:
        return stop.is_a_fault  # Keras calls a layer as the model is built
    if following is None or following.models.calls or not around.workshop.standing_alone:
        return False
    is_pytorchs = following.refused is not None and following.refused[0] is stop.error
    return is_pytorchs or "optimizer got an empty parameter list" in stop.doing


def followed(script: Script) -> Followed | None:
    """None where the script was not followed, or has called no model."""
    around, stop = script.around, next(iter(script.stops), None)
    has_ended = stop is None or stop.is_the_end
    if around.keras_call:
        return around.keras_call if around.keras_call.is_final or has_ended else None
    if around.following is None:
        return None
    from convplan.readers.torch.script.outcome import outcome_of, why_interrupted

    outcome = outcome_of(around.following, stop.error if stop else None)
    if outcome is None or outcome.step.fault or stop is None or has_ended:
        return outcome
    doing = why_interrupted(stop.error) or stop.doing
    if isinstance(stop.error, Exception | SystemExit) and around.is_muted:
        doing = f"raises {type(stop.error).__name__}, perhaps on values that are made up"
    means_to_train = around.following.optimizers.made or _TRAINS_SOMEWHERE.search(script.text)
    if means_to_train and not outcome.has_trained:
        outcome.step.early_end = EarlyEnd(doing, stop.stack)
        outcome.step.left_out.append("the training step")
    elif doing != TRAINS or not outcome.has_trained:
        outcome.step.left_out.append(f"what follows {around.where(stop)}, which {doing}")
    return outcome


def without_a_call(order: Order, script: Script) -> ScriptStep | None:
    """For a model that declares its inputs, and whose script was stopped before it gave any."""
    was_training = any(stop.doing == TRAINS for stop in script.stops)
    if order.follows and script.stops and (was_training or _TRAINS_SOMEWHERE.search(script.text)):
        return ScriptStep(left_out=["the training step"])
    return None
