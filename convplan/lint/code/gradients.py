"""What is said of a script's backward pass: why it fails, and which weights it does not train."""

from collections.abc import Iterable, Iterator

from convplan.diagnostics import Diagnostic, Related
from convplan.graph.code import NO_CALLS, CallStack, CodeOrigin
from convplan.graph.steps import MadeAnArray, ScriptStep, StepOptimizer, WeightsUpdated
from convplan.graph.tape import TapedCall
from convplan.lint.code.model import CodeModel, Explanation, Suggestion, Warned
from convplan.lint.code.sources import Sources
from convplan.text import some_of
from convplan.training.scripts import AlreadyFreed, BackwardFault, Overwritten, ScriptReplay

BACKWARD_FAILS = "backward-fails"
_BY_REQUEST = ("detach", "data")


def _stack(call: TapedCall) -> CallStack:
    return call.origin.stack if isinstance(call.origin, CodeOrigin) else NO_CALLS


def _operator(call: TapedCall) -> str:
    return (isinstance(call.origin, CodeOrigin) and call.origin.operator) or call.operator


def _related(sources: Sources, stack: CallStack, message: str) -> list[Related]:
    snippet = sources.innermost(stack)
    return [snippet.related(message)] if snippet else []


def backward_error(fault: BackwardFault, sources: Sources) -> Diagnostic:
    if isinstance(fault, MadeAnArray):
        message = "a tensor that needs a gradient can't become a NumPy array"
        help = "write .detach().cpu().numpy(), or run the model under torch.no_grad()"
        return sources.placed(Diagnostic("model-error", message, help=help), fault.stack)
    related = _related(sources, fault.backward.stack, "the backward pass starts")
    at = fault.backward.stack
    if isinstance(fault, Overwritten):
        keeper = _operator(fault.keeper)
        related[:0] = _related(sources, _stack(fault.keeper), f"{keeper} keeps it")
        if isinstance(fault.writer, WeightsUpdated):
            message = f"this step changes weights in place that {keeper} needs for a later backward"
            help = (
                "run every backward before the step, or the forward pass again after it; "
                "detach() a state that is carried over, and leave out retain_graph=True"
            )
            at = fault.writer.stack
        else:
            message = (
                f"{_operator(fault.writer)} writes in place over a tensor "
                f"that {keeper} keeps for the backward pass"
            )
            help, at = _out_of_place(fault.writer, sources), _stack(fault.writer)
    elif isinstance(fault, AlreadyFreed):
        message = "backward goes a second time through calls whose tensors the first pass has freed"
        help = (
            "detach() what is carried over, such as a hidden state or a generator's output; "
            "for two losses of one forward pass, add them up, or pass retain_graph=True"
        )
        related = _related(sources, _stack(fault.keeper), "it reaches the earlier call")
        related += _related(sources, fault.earlier.stack, "the first pass starts")
    else:
        message = "backward fails, since nothing that the loss comes from needs a gradient"
        help, related = _why_nothing_learns(fault.cuts, fault.backward.values_taken, sources)
    found = Diagnostic(BACKWARD_FAILS, message, help=help, related=tuple(related))
    return sources.placed(found, at if at.users else fault.backward.stack)


def _out_of_place(writer: TapedCall, sources: Sources) -> str:
    snippet = sources.innermost(_stack(writer))
    if snippet and (rewritten := snippet.without_assigning_operator):
        return f"make a new tensor: write {rewritten}"
    if writer.operator == "setitem":
        return "write into a clone() of it, or build the result with torch.cat or torch.where"
    return "make a new tensor: leave out inplace=True, or the underscore of the method's name"


def _why_nothing_learns(
    cuts: Iterable[TapedCall], values_taken: CallStack | None, sources: Sources
) -> tuple[str, list[Related]]:
    for cut in cuts:
        return _mending(cut), _related(sources, _stack(cut), "the gradient is stopped")
    if values_taken:
        help = "compute the loss from the model's own tensors: item() and numpy() end the gradient"
        return help, _related(sources, values_taken, "the values leave PyTorch")
    return "all weights are frozen: set requires_grad = True on those that are to learn", []


def _is_under_no_grad(cut: TapedCall) -> bool:
    return not cut.has_gradient and cut.operator not in _BY_REQUEST


def _mending(cut: TapedCall) -> str:
    if _is_under_no_grad(cut):
        return "run the model and the loss outside torch.no_grad()"
    if cut.operator in _BY_REQUEST:
        return f"leave out .{cut.operator}, or the torch.tensor() around the result"
    return f"{_operator(cut)} has no gradient, so give the loss the values from before it"


def untrained(model: CodeModel) -> Iterator[Warned]:
    script, replay = model.step, model.replay
    if not (script and replay and model.knows_gradients) or replay.fault:
        return
    is_alone = len(script.optimizers) == 1
    judged = [one for one in script.optimizers if one.has_stepped or is_alone]
    waiting = {name for one in judged for name in one.weights} - replay.reached
    for cut, weights in replay.cut_off.values():
        if not _is_under_no_grad(cut) and (lost := waiting & weights):
            waiting -= lost
            message = f"{_operator(cut)} keeps the gradient from {_layers(script, lost)}"
            words = f"{_mending(cut)}; or freeze those weights, if they are not to learn"
            yield _warned(model, message, words, _stack(cut))
    for optimizer in judged:
        is_explained = not optimizer.weights <= waiting | replay.reached
        is_idle = optimizer.has_stepped and optimizer.weights.isdisjoint(replay.updated)
        if is_idle and not (is_explained or optimizer.has_others or _is_by_hand(optimizer, replay)):
            message = f"none of the weights that this {optimizer.name} holds gets a gradient"
            words = _why_idle(optimizer.weights, script, replay)
            yield _warned(model, message, words, optimizer.made)
            return
    yield from _not_held(model, script, replay)


def _is_by_hand(optimizer: StepOptimizer, replay: ScriptReplay) -> bool:
    """True where its weights reach the loss only through the script's own sums of them."""
    reached = optimizer.weights & replay.reached
    return bool(reached) and reached.isdisjoint(replay.walk.named.values())


def _why_idle(weights: frozenset[str], script: ScriptStep, replay: ScriptReplay) -> str:
    if not script.has_backward:
        return "call loss.backward() before the step"
    if not weights.isdisjoint(replay.reached):
        return "the gradients are cleared before the step: call zero_grad() before backward()"
    if not weights:
        return "give it the parameters of the very model that the script calls"
    if weights <= replay.walk.frozen:
        return "they are all frozen: set requires_grad = True on those that are to learn"
    return (
        "compute the loss from their model's own result, outside torch.no_grad(), "
        "and with no item(), numpy() or new tensor in between"
    )


def _not_held(model: CodeModel, script: ScriptStep, replay: ScriptReplay) -> Iterator[Warned]:
    """A script without any optimiser may update its weights by hand."""
    held = {name for optimizer in script.optimizers for name in optimizer.weights}
    loose = {
        name: weights
        for name, weights in script.weights.items()
        if name in replay.reached and name not in held and weights.is_meant_to_learn
    }
    if not loose or not held:
        return
    message = f"no optimiser holds the weights of {_layers(script, loose)}, so they never change"
    words = "pass them to the optimiser, or set requires_grad = False if they are not to learn"
    first = next(iter(loose.values()))
    if first.is_newer_than_optimizers:
        words = "make the optimiser after this layer"
    related = _related(model.sources, script.optimizers[0].made, "the optimiser is made")
    yield _warned(model, message, words, first.made, related)


def _layers(script: ScriptStep, weights: Iterable[str]) -> str:
    wanted = set(weights)
    layers = [one.layer for name, one in script.weights.items() if name in wanted]
    return some_of(list(dict.fromkeys(layers)))


def _warned(
    model: CodeModel, message: str, words: str, at: CallStack, related: Iterable[Related] = ()
) -> Warned:
    explanation = Explanation([Suggestion(words)], model.sources.innermost(at), related=[*related])
    return Warned(Diagnostic("", message), None, explanation)
