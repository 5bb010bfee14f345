"""Finding the layers that mix the samples of a batch, in a model that runs."""

from collections.abc import Callable, Iterator

from convplan.graph.code import Trace
from convplan.graph.nodes import Node, Role, Value
from convplan.layers.activation import Softmax
from convplan.layers.base import axis_position
from convplan.lint import causes
from convplan.lint.code import batches
from convplan.lint.code.model import CodeModel
from convplan.lint.code.samples import Samples, follow_samples, keeps_features

Finder = Callable[[Trace, dict[Value, Samples]], Iterator[Node]]


def confirmed(model: CodeModel, find: Finder, is_shown: Callable[[Node], bool]) -> list[Node]:
    """An axis of size 1 can't be told from another, so a batch of one is read again as two."""
    nodes = [node for node in find(model.trace, model.samples) if is_shown(node)]
    if not nodes or model.inputs[0][0] > 1:
        return nodes
    trace = model.sound_at(model.with_batch(2))
    if trace is None:
        return []
    places = {
        model.written(n).origin.stack.places for n in find(trace, follow_samples(trace.graph))
    }
    return [node for node in nodes if model.written(node).origin.stack.places in places]


def _over_batch(trace: Trace, samples: dict[Value, Samples]) -> list[Node]:
    """The sequence layers whose steps are the input's first axis."""
    return [
        node
        for node in trace.graph.nodes
        if batches.reads_sequence(node)
        and (own := samples.get(node.inputs[0]))
        and own.axis == 1
        and own.are_apart
    ]


def _is_given(state: Value) -> bool:
    return any(tensor.role is Role.INPUT for tensor in causes.nearby(state))


def _has_steps_first(trace: Trace, samples: dict[Value, Samples]) -> bool:
    """True where the input's first axis is meant as the steps, as PyTorch's default has it.

    A convolution says for sure which axis the batch is, and so does a state that the caller gives.
    Otherwise it is the shorter one.
    """
    layers = _over_batch(trace, samples)
    if not layers:
        return False
    if trace.has_samples_first is not None:
        return not trace.has_samples_first
    tensor = layers[0].inputs[0]
    x = tensor.shape
    states = layers[0].inputs[1:] if layers[0].kind.is_recurrent else ()
    if any(_is_given(state) for state in states):
        return True
    if x is None or any(node.type == "conv" for node in causes.nearby_layers(tensor)):
        return False
    takes_last_of_batch = any(
        node.type == "gather" and node.kind.named_axes == 1
        and node.inputs[0].producer.inputs[:1] == (layers[-1].output,)
        for node in trace.graph.nodes
    )  # fmt: skip
    return x.dims[1] >= x.dims[0] and not takes_last_of_batch


def batch_axis(trace: Trace) -> int:
    """That of the first input."""
    if not any(map(batches.reads_sequence, trace.graph.nodes)):
        return 0
    return int(_has_steps_first(trace, follow_samples(trace.graph)))


def changed_batches(trace: Trace, samples: dict[Value, Samples]) -> Iterator[Node]:
    for position, output in enumerate(trace.graph.outputs.values()):
        own, y = samples.get(output), output.shape
        if own is None or own.since is None or y is None or not y.dims:
            continue
        is_summary = own.since.type not in ("view", "concat") and (position > 0 or y.size == 1)
        if y.dims[0] == own.batch or is_summary or keeps_features(own.since):
            continue
        if not _has_steps_first(trace, samples):
            yield own.since


def softmaxes_over_batch(trace: Trace, samples: dict[Value, Samples]) -> Iterator[Node]:
    for node in trace.graph.nodes:
        if isinstance(node.layer, Softmax) and node.shape and node.shape.dims:
            own = samples.get(node.inputs[0])
            axis = axis_position(node.layer.axis, node.shape)
            if own and own.are_apart and own.axis == axis and not _has_steps_first(trace, samples):
                yield node


def sequences_over_batch(trace: Trace, samples: dict[Value, Samples]) -> Iterator[Node]:
    layers = _over_batch(trace, samples)
    if not layers or _has_steps_first(trace, samples):
        return
    if set(layers).isdisjoint(changed_batches(trace, samples)):
        yield from layers
