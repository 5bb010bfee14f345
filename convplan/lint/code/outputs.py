"""Advice where a tensor is not what is expected of it: by `--expect`, or by a nested model."""

from collections.abc import Iterator

from convplan.diagnostics import Related
from convplan.geometry import Dims, Shape, one_or_all
from convplan.graph.code import RefusalReason
from convplan.graph.nodes import Value
from convplan.layers.conv import ConvTranspose
from convplan.lint import causes
from convplan.lint.changes import Cause, Remedy, setting
from convplan.lint.code.batches import mend_mixing
from convplan.lint.code.model import CodeModel, Explanation, Fault, Suggestion, first_output
from convplan.lint.code.wording import word_remedy
from convplan.lint.remedies.windows import padded_convolutions
from convplan.lint.trial import Trials
from convplan.text import dims

_MOST_NEARBY_SIZES = 16


def unmet_expect(fault: Fault, expected: Dims) -> Explanation:
    model, y = fault.model, fault.node.shape
    assert y, "only an output that has a shape is compared"
    message = f"the model gives {y}, but {dims(expected)} is expected"
    traced = first_output(model.trace)
    samples = model.samples.get(traced)
    if samples and samples.since and expected[0] == samples.batch:
        return mend_mixing(model, samples.since)._replace(message=message)
    if len(expected) != len(y.dims):
        return Explanation([_other_rank(y, expected)], message=message)
    wanted, output = Shape(expected, y.layout), fault.node.output
    axes = [axis for axis in range(y.spatial_rank) if y.spatial[axis] != wanted.spatial[axis]]
    notes = list(causes.trails(output, axes))
    suggestions, at = [], None
    for remedy in _that_give(model, output, wanted):
        changed = getattr(remedy.changes[0], "node", fault.node)
        if suggestion := word_remedy(model, remedy, fault.node):
            suggestions, at = [suggestion], model.written(changed).made
            break
    if axes:
        suggestions += _size_that_comes_back(model, y, expected)
    general = Suggestion("correct the layers that lead to it, or the expected shape")
    return Explanation(suggestions or [general], at, notes, message=message)


def _other_rank(y: Shape, expected: Dims) -> Suggestion:
    if [n for n in y.dims if n != 1] == [n for n in expected if n != 1]:
        if y.dims[: len(expected)] == expected:
            method = ".squeeze(-1)" if len(y.dims) == len(expected) + 1 else ".flatten(1)"
            return Suggestion(f"drop the axes of size 1: return x{method}")
        return Suggestion("reshape the result: only axes of size 1 differ")
    if len(y.dims) == 3 and expected == (y.dims[0], y.dims[2]):
        return Suggestion("it gives a result for each step: take the last one with x[:, -1]")
    return Suggestion("flatten or pool the map before the last layer")


def _that_give(model: CodeModel, output: Value, wanted: Shape) -> Iterator[Remedy]:
    """The changes of one layer, or of all padding, after which a tensor has the wanted shape."""
    trials = Trials(model.graph)
    for remedy in _candidates(output, wanted):
        outcome = trials.run(remedy.changes)
        if outcome is None or outcome.failures:
            continue
        result = outcome.shapes.get(output)
        if result and result.dims == wanted.dims:
            yield remedy


def _candidates(output: Value, wanted: Shape) -> Iterator[Remedy]:
    y, source = output.shape, causes.channel_source(output).producer
    assert y, "only a tensor that has a shape is compared"
    if key := source.kind.width_key:
        yield setting(Cause.WRONG_SETTING, source, **{key: wanted.channels})
    nodes = [tensor.producer for tensor in causes.lineage(output)]
    if not y.spatial_rank:
        return
    yield from padded_convolutions([node for node in nodes if node.type != "conv_transpose"])
    strided = [
        n for n in nodes if n.type == "conv_transpose" and causes.setting_of(n, "stride") == 2
    ]
    if len(strided) > 1:  # each should double the size, so this comes before a change to one
        changes = [setting(Cause.ROUNDING, n, output_padding=1).changes[0] for n in strided]
        yield Remedy(Cause.ROUNDING, tuple(changes))
    missing = [want - size for size, want in zip(y.spatial, wanted.spatial, strict=True)]
    for node in reversed(nodes):
        x = causes.first_input_shape(node)
        if isinstance(node.layer, ConvTranspose) and x:
            windows = node.layer.windows(x)
            yield setting(Cause.ROUNDING, node, output_padding=one_or_all(missing))
            kernel = [window.kernel + rows for window, rows in zip(windows, missing, strict=True)]
            yield setting(Cause.WRONG_SETTING, node, kernel=one_or_all(kernel))


def _size_that_comes_back(model: CodeModel, y: Shape, expected: Dims) -> list[Suggestion]:
    """Where the output should be as large as the input: a size at which it is."""
    rank = y.spatial_rank
    if len(model.inputs) != 1 or not y.channels_first:
        return []
    if model.inputs[0][-rank:] != expected[-rank:]:
        return []
    trace = model.at([model.inputs[0][:-rank] + y.spatial])
    if trace and (again := first_output(trace).shape) and again.dims == y.dims:
        return [Suggestion(f"use an input of {dims(y.spatial)}, which the strides divide")]
    return [Suggestion("resize the result with F.interpolate(y, size=x.shape[2:])")]


def declared_input(fault: Fault) -> Explanation | None:
    """A nested Keras model gets another shape than its Input says."""
    x = fault.x
    if fault.found.facts is not RefusalReason.DECLARED_INPUT or x is None:
        return None
    related: list[Related] = []
    for tensor in causes.lineage(fault.node.inputs[0]):
        node, written = tensor.producer, fault.model.written(tensor.producer)
        before = causes.first_input_shape(node)
        if before and tensor.shape and before.spatial != tensor.shape.spatial and written.made:
            related.append(
                written.made.related(f"{dims(tensor.shape.spatial)} comes from the layer")
            )
    suggestions = [
        Suggestion("change the layers before it, so that they give the declared shape"),
        Suggestion(f"declare Input({x.dims[1:]})"),
    ]
    notes = list(causes.trails(fault.node.inputs[0], range(x.spatial_rank)))
    return Explanation(suggestions, notes=notes, related=related)
