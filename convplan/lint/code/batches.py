"""Advice where samples are mixed: by a view, a `cat`, a reduction or a sequence layer."""

import math

from convplan.geometry import Dims, Shape, one_or_all
from convplan.graph.nodes import Node
from convplan.layers.conv import Convolution
from convplan.lint import causes
from convplan.lint.code.inputs import size_that_works
from convplan.lint.code.model import CodeModel, Explanation, Fault, Suggestion
from convplan.lint.code.samples import is_last_state, keeps_features
from convplan.lint.code.sources import Snippet
from convplan.lint.code.wording import as_product, both, opened, rewritten, set_keys, size_arguments
from convplan.text import dims


def reads_sequence(node: Node) -> bool:
    return node.kind.is_recurrent or node.type == "attention"


def view_sizes(node: Node) -> Dims:
    return node.kind.new_shape or ()


def mixed_earlier(fault: Fault) -> Explanation | None:
    """An error that only shows what an earlier call has done to the batch axis."""
    model = fault.model
    for tensor in model.given_to(fault.node):
        samples = model.samples.get(tensor)
        if samples is None or samples.since is None:
            continue
        culprit = samples.since
        if keeps_features(culprit) or not model.written(culprit).is_editable:
            continue
        if fault.found.rule == "expect-mismatch" or _explains(culprit, fault):
            explanation = mend_mixing(model, culprit)
            x, y = culprit.inputs[0].shape, culprit.shape
            note = f"{model.written(culprit).label} turns {x} into {y}, and so loses the batch axis"
            return explanation._replace(notes=(note, *explanation.notes))
    return None


def _explains(culprit: Node, fault: Fault) -> bool:
    """Whether the layer would get what it is made for, if the samples had been kept apart."""
    x = culprit.inputs[0].shape
    if x is None or fault.found.rule == "model-error":
        return False
    if culprit.type == "concat":
        widths = [y.dims[1] for y in culprit.input_shapes if len(y.dims) > 1]
        return fault.declared == sum(widths)
    if culprit.type == "view":
        is_flat = culprit.shape is not None and len(culprit.shape.dims) <= 2
        return (is_flat and fault.node.type == "dense") or _dense_before(culprit) is not None
    return fault.declared in x.dims[1:]


def failed_view(fault: Fault) -> Explanation | None:
    """A view into features, or from features into a map, whose sizes are not those of a sample."""
    if fault.found.rule != "reshape-mismatch":
        return None
    model, view = fault.model, fault.model.traced(fault.node)
    sizes, x = view_sizes(view), view.inputs[0].shape
    if len(sizes) < 2 or x is None or not x.dims or (x.layout and not x.batched):
        return None
    if -1 in sizes[1:] or sizes[0] not in (-1, 0, x.dims[0]):
        return _fixed_batch(model, view, x)
    is_flatten = len(sizes) == 2 and len(x.dims) > 2 and (x.channels_first or sizes[1] > x.dims[-1])
    if not is_flatten and _dense_before(view) is None:
        return None
    wanted = dims(sizes[1:])
    message = f"view asks for {wanted} values a sample, but gets {dims(x.dims[1:])}"
    return mend_mixing(model, view)._replace(message=message)


def _fixed_batch(model: CodeModel, view: Node, x: Shape) -> Explanation | None:
    """A batch size that is written into a view."""
    call = model.written(view).own_call
    arguments = size_arguments(call)
    if not arguments or view_sizes(view)[0] in (-1, 0, x.dims[0]):
        return None
    if call is None or model.sound_at(model.with_batch(view_sizes(view)[0])) is None:
        return None
    receiver = call.text.partition(f".{call.callee}(")[0]
    batch = "-1"
    if receiver.isidentifier() and receiver != "torch":
        batch = f"{receiver}.size(0)"
    edits = [arguments[0].replaced(batch)]
    words = f"it works only for a batch of {view_sizes(view)[0]}: write {call.with_edits(edits)}"
    if not arguments[0].is_literal:
        return Explanation([Suggestion(words)], arguments[0])
    return Explanation([Suggestion(words, edits)], arguments[0])


def _dense_before(view: Node) -> Node | None:
    """The dense layer that is there to fill a view into a map."""
    x = view.inputs[0].shape
    if x is None or len(x.dims) != 2 or len(view_sizes(view)) < 3:
        return None
    sources = causes.nearby_layers(view.inputs[0])
    return next((node for node in sources if node.type == "dense"), None)


def mend_mixing(model: CodeModel, culprit: Node) -> Explanation:
    """For the layer since which a tensor has no entry for each sample."""
    written = model.written(culprit)
    snippet = written.own_call or written.made
    if reads_sequence(culprit):
        return batch_first(model, culprit)
    if culprit.type == "view":
        explanation = _mend_view(model, culprit)
        return explanation._replace(at=explanation.at or snippet)
    if culprit.type == "gather":
        words = "an index picks one sample; keep the batch axis, as in x[:, -1]"
        return Explanation([Suggestion(words)], snippet)
    if culprit.type != "concat" and written.argument("axis") is None:
        return Explanation(
            [Suggestion("give it a dim, so that it leaves the batch axis alone")], snippet
        )
    opening = "dim 0 holds the samples: "
    return Explanation([opened(opening, set_keys(written, {"axis": "1"}))], snippet)


def batch_first(model: CodeModel, node: Node) -> Explanation:
    written = model.written(node)
    suggestion = set_keys(written, {"batch_first": "True"})
    return Explanation(
        [opened("it takes the first axis for the steps: ", suggestion)], written.made
    )


def _mend_view(model: CodeModel, view: Node) -> Explanation:
    written, x = model.written(view), view.inputs[0].shape
    assert x, "samples are followed only where there are shapes"
    sizes = view_sizes(view)
    notes = list(causes.trails(view.inputs[0], range(x.spatial_rank)))
    if written.origin.operator == "flatten":
        return Explanation([_flatten_each_sample(written.own_call)])
    per_sample = math.prod(x.dims[1:])
    if is_last_state(view.inputs[0]):
        return Explanation(
            [Suggestion("the state has a row for each layer: take the last with h[-1]")]
        )
    if explanation := _fixed_batch(model, view, x):
        return explanation
    if (dense := _dense_before(view)) and min(sizes[1:]) > 0:
        filling = model.written(dense)
        units = as_product(sizes[1:], filling.argument("units"))
        return Explanation(
            [set_keys(filling, {"units": units}, named=True)], filling.argument("units")
        )
    if math.prod(sizes[1:]) == 1 and x.spatial_rank and x.channels == 1:
        return Explanation(_one_score(model, view, x), notes=notes)
    if len(sizes) == 2 and sizes[1] > 1 and sizes[1] != per_sample:
        suggestions = [_flatten_to(model, view, x), *size_that_works(model)]
        if x.channels_first and sizes[1] == x.channels:
            axes = tuple(range(2, len(x.dims)))
            suggestions.insert(0, Suggestion(f"pool the map: write x.mean({axes}) for the view"))
        related = [
            made.related(f"{model.written(dense).label} is made")
            for dense in _dense_after(model, view)
            if (made := model.written(dense).made)
        ]
        return Explanation(suggestions, notes=notes, related=related)
    if len(sizes) <= 2:
        return Explanation([Suggestion("keep the batch axis: write x.view(x.size(0), -1)")])
    words = f"each sample has {per_sample} values ({dims(x.dims[1:])}): "
    return Explanation(
        [Suggestion(words + "begin the sizes with x.size(0), and let the rest hold those")]
    )


def _flatten_each_sample(call: Snippet | None) -> Suggestion:
    if call and call.callee == "flatten" and "start_dim" not in call.text:
        edit = call.with_keyword("start_dim", "1")
        if edit:
            return Suggestion(f"keep the batch axis: write {call.with_edits([edit])}", [edit])
    return Suggestion("keep the batch axis: flatten from start_dim=1")


def _dense_after(model: CodeModel, view: Node) -> list[Node]:
    """The dense layers that read a view, be it through a dropout."""
    reached, found = {view.output}, []
    for node in model.trace.graph.nodes:
        if node.inputs and node.inputs[0] in reached:
            if node.type == "dense":
                found.append(node)
            elif node.type in ("dropout", "identity", "relu", "view"):
                reached.add(node.output)
    return found


def _flatten_to(model: CodeModel, view: Node, x: Shape) -> Suggestion:
    sample, call = x.dims[1:], model.written(view).own_call
    features = math.prod(sample)
    arguments = size_arguments(call)
    suggestion = Suggestion("write x.flatten(1)")
    if call and len(arguments) == 2 and arguments[1].is_literal:
        edits = [arguments[1].replaced(as_product(sample, arguments[1]))]
        suggestion = rewritten(call, edits)
    readers = _dense_after(model, view)
    for dense in readers:
        if dense.kind.declared_width != features:
            written = model.written(dense)
            value = as_product(sample, written.argument("in_features"))
            suggestion = both(suggestion, set_keys(written, {"in_features": value}))
    if not readers:
        suggestion = suggestion._replace(
            words=f"{suggestion.words}, and make the next layer for {features} features"
        )
    return opened(f"each sample has {features} values ({dims(sample)}): ", suggestion)


def _one_score(model: CodeModel, view: Node, x: Shape) -> list[Suggestion]:
    """A map of scores is flattened where one score for each sample was meant."""
    opening = f"each sample has {dims(x.spatial)} scores: "
    sources = causes.nearby_layers(view.inputs[0])
    last = next((node for node in sources if isinstance(node.layer, Convolution)), None)
    axes = tuple(range(1, len(x.dims)))
    pooled = Suggestion(f"average them with x.mean({axes})")
    before = last.inputs[0].shape if last else None
    if last is None or before is None or causes.setting_of(last, "padding") not in (0, "valid"):
        return [opened(opening, pooled), *size_that_works(model)]
    kernel = {"kernel": str(one_or_all(before.spatial))}
    wider = set_keys(model.written(last), kernel, named=True)
    return [opened(opening, wider), *(size_that_works(model) or [pooled])]
