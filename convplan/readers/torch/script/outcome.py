"""What has been learned of a script, once its run has ended."""

import math
import re
from collections.abc import Iterator, Sequence

import torch
from torch import nn

from convplan.graph.code import CallStack, Raised, is_users_file
from convplan.graph.steps import ScriptStep, StepFault, StepOptimizer, StepWeights
from convplan.graph.tape import Training
from convplan.readers.targets import LOSS_MISMATCH
from convplan.readers.torch.script.following import Following
from convplan.readers.torch.script.models import ModelCall
from convplan.readers.torch.script.optimizers import NoScalarLoss, held_by
from convplan.readers.torch.script.progress import Progress
from convplan.readers.torch.signals import MODEL_ERROR, Interruption, NeedsValues, Refusal
from convplan.readers.uses import Followed, ScriptUse, counted_as

_SLIPS = (NameError, AttributeError, TypeError, IndexError)
"""These tell of the code. Other exceptions may tell of data that is missing here."""


def outcome_of(following: Following, error: BaseException | None) -> Followed | None:
    """`error` is what has ended the run. None where the script has called no model."""
    trace, progress = following.models.trace, following.progress
    calls = _chosen_calls(following, error)
    if trace is None or not calls:
        return None
    uses = [_use(following, call) for call in calls]
    models = list(dict.fromkeys(call.model for call in calls))
    own = set(map(id, [*models[0].parameters(), *models[0].buffers()]))
    arrays = {id(x): x for model in models for x in (*model.parameters(), *model.buffers())}
    step = ScriptStep(
        nodes=trace.build.graph.nodes,
        events=trace.events.copy(),
        dtype=trace.build.graph.dtype,
        training=Training(_optimizer_of(following), any(c.autocast for c in calls)),
        weights=dict(_weights(following, models)),
        optimizers=list(_optimizers(following)),
        losses=trace.build.losses,
        fault=_fault(following, calls, error),
        knows_gradients=not trace.has_own_gradients,
        main_model=uses[0].use.name or "",
        other_bytes=sum(x.nbytes for key, x in arrays.items() if key not in own),
    )
    if progress.trained_last_batch:
        step.checked.append(f"the last batch, of {progress.trained_last_batch}")
    if following.loaders.has_left_out_last:
        step.left_out.append("the last batch, since the loaders differ in length")
    return Followed(uses, step, has_trained=progress.steps + progress.updates > 0)


def why_interrupted(error: BaseException | None) -> str | None:
    """For the reader's own signals. It reads on from "the script"."""
    if isinstance(error, NeedsValues):
        return f"needs the true values of a tensor, for {error.operator}"
    if isinstance(error, Interruption):
        return f"makes a call that convplan fails to read ({error})"
    return None


def _chosen_calls(following: Following, error: BaseException | None) -> list[ModelCall]:
    """One for each model, that which trains the most first; and one that has failed."""
    calls, held = following.models.calls, following.progress.watcher.optimised

    def likeness(call: ModelCall) -> tuple[int, ...]:
        """How much it is like the call of a training step."""
        trains = call.has_gradient and call.is_training and not call.last_batch
        size = max((math.prod(slot.dims) for slot in call.example.slots.values()), default=0)
        return call.error in (None, error), trains, call.has_gradient, trains * size

    best: dict[nn.Module, ModelCall] = {}
    for call in calls:
        best[call.model] = max(best.get(call.model, call), call, key=likeness)
    parts = {part for model in best for part in model.modules() if part is not model}
    whole = [call for model, call in best.items() if model not in parts]

    def importance(call: ModelCall) -> tuple[int, int]:
        weights = list(call.model.parameters())
        return sum(x.numel() for x in weights if id(x) in held), sum(x.numel() for x in weights)

    whole.sort(key=importance, reverse=True)
    failed = [call for call in calls if call.error is error and error and call not in whole]
    return whole + failed


def _use(following: Following, call: ModelCall) -> ScriptUse:
    name = following.models.names[call.model]
    use = call.use(name, _has_samples_first(following, call))
    return ScriptUse(use, use.sizes, None, call.is_training, call.last_batch)


def _has_samples_first(following: Following, call: ModelCall) -> bool:
    """Whether the loader or a target shows that the first input's first axis is the batch."""
    assert following.models.trace, "a model has been called"
    x = next((slot.dims for slot in call.example.slots.values()), ())
    if len(x) < 2 or x[0] == x[1]:
        return False
    if not set(following.loaders.batch_sizes).isdisjoint(x[:2]):
        return x[0] in following.loaders.batch_sizes
    targets = [loss.target_dims for loss in following.models.trace.build.losses]
    return any(y[:1] == x[:1] and y[1:2] != x[1:2] for y in targets)


def _optimizer_of(following: Following) -> str:
    optimizers = following.optimizers.made
    if not optimizers and following.reads_gradients:
        return "sgd"  # written by hand
    has_momentum = any(g.get("momentum") for one in optimizers for g in one.param_groups)
    return counted_as([type(one).__name__ for one in optimizers], has_momentum)


def _optimizers(following: Following) -> Iterator[StepOptimizer]:
    for optimizer, made in following.optimizers.made.items():
        held = held_by(optimizer)
        names = following.optimizers.names_of(held)
        has_others = any(not isinstance(x, nn.Parameter) for x in held) or _has_loose(
            held, following
        )
        yield StepOptimizer(
            type(optimizer).__name__, names, has_others, made.made, made.has_stepped
        )


def _has_loose(held: Sequence[torch.Tensor], following: Following) -> bool:
    """True where one of these belongs to no module."""
    modules = [part for part in following.workshop.all_made() if isinstance(part, nn.Module)]
    owned = {id(x) for part in modules for x in vars(part).get("_parameters", {}).values()}
    names = following.models.trace.names if following.models.trace else {}
    return any(id(x) not in owned and id(x) not in names for x in held)


def _weights(
    following: Following, models: Sequence[nn.Module]
) -> Iterator[tuple[str, StepWeights]]:
    assert following.models.trace, "a model has been called"
    names, workshop = following.models.trace.names, following.workshop
    order = {id(part): number for number, part in enumerate(workshop.all_made())}
    before = max(
        (one.modules_before for one in following.optimizers.made.values()), default=math.inf
    )
    for part in (part for model in models for part in model.modules()):
        made = workshop.made(part)
        is_users = bool(made.places) and is_users_file(made.places[0].file)
        for x in part.parameters(recurse=False):
            if name := names.get(id(x)):
                is_new = id(x) not in following.progress.watcher.loaded
                yield name, StepWeights(
                    layer=name.rpartition(".")[0],
                    made=made,
                    is_meant_to_learn=is_users and part.training and is_new,
                    is_newer_than_optimizers=order.get(id(part), 0) >= before,
                )  # fmt: skip


def _fault(
    following: Following, calls: list[ModelCall], error: BaseException | None
) -> StepFault | None:
    """None where the exception may come from the machine, or from a value that was made up."""
    trace, progress = following.models.trace, following.progress
    assert trace, "a model has been called"
    if not isinstance(error, Exception) or trace.has_guessed_sizes or progress.has_cut_data:
        return None
    fault = StepFault(
        rule=MODEL_ERROR,
        message="the script",
        help=None,
        stack=CallStack.of_error(error),
        raised=Raised.of(error),
        use=next((n for n, call in enumerate(calls) if call.error is error), None),
        last_batch=progress.last_batch,
    )
    if isinstance(error, NoScalarLoss):
        help = "reduce the loss first, as in loss.mean().backward()"
        return fault._replace(rule="backward-fails", message=str(error), help=help, raised=None)
    refused, operator, is_traced = following.refused or (None, "", False)
    if refused is not error:
        return fault if _is_the_codes(error, fault, progress) else None
    fault = fault._replace(message=operator)
    if operator.endswith("_loss"):
        fault = fault._replace(rule=LOSS_MISMATCH)
    if isinstance(error, Refusal):
        found = error.found
        raised = found.facts if isinstance(found.facts, Raised) else None
        message = operator if raised else found.naming(operator).message
        rule = fault.rule if found.rule == MODEL_ERROR else found.rule
        return fault._replace(rule=rule, message=message, help=found.help, raised=raised)
    may_lack_gradients = progress.steps and re.search("empty|NoneType|[Mm]eta", str(error))
    return fault if is_traced or not may_lack_gradients else None


def _is_the_codes(error: Exception, fault: StepFault, progress: Progress) -> bool:
    """For an exception that is not PyTorch's."""
    if progress.marks == (0, 0):
        return fault.use is not None or type(error) in _SLIPS
    if fault.use is not None and progress.last_batch:
        return True
    return type(error) in (NameError, AttributeError) and "NoneType" not in str(error)
