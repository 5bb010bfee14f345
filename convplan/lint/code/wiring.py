"""Advice where the layers' sizes are right, and `forward` connects them wrongly.

Making the numbers agree would hide these faults, and leave a network that nobody meant.
"""

import ast
from collections.abc import Iterator

from convplan.graph.code import UnusedWeights
from convplan.graph.nodes import Node, Value
from convplan.layers.base import axis_position
from convplan.lint import causes
from convplan.lint.code.model import Explanation, Fault, Suggestion
from convplan.lint.code.sources import Snippet
from convplan.lint.code.wording import on_operand, opened, set_keys
from convplan.lint.code.written import label_of


def arriving_width(fault: Fault) -> int:
    x = fault.x
    assert x, "a layer that gets the wrong width has an input"
    return x.dims[-1] if fault.node.type == "dense" else x.channels


def _idle_layers(fault: Fault) -> Iterator[UnusedWeights]:
    """The kernels of the layers beside this one that never run, and that take what arrives."""
    module = fault.written.module
    for weights in fault.model.trace.unused:
        is_sibling = module is not None and weights.part.parent is module.parent
        is_kernel = weights.part.is_stock and weights.path.endswith(".weight")
        if is_sibling and is_kernel and weights.dims[:2][-1] == arriving_width(fault):
            yield weights


def _is_made_for(node: Node, width: int) -> bool:
    x = causes.first_input_shape(node)
    return x is not None and bool(x.dims) and width in (x.channels, x.dims[-1])


def wrong_layer(fault: Fault) -> Explanation | None:
    """A layer is called in the place of another, or one is left out before it."""
    written = fault.written
    if fault.declared is None or written.module is None or not written.is_called_by_user:
        return None
    earlier = fault.model.graph.nodes[: fault.model.graph.nodes.index(fault.node)]
    # Attention is several layers of one call, and only the first of them reads the input.
    has_run = any(
        fault.model.written(node).module is written.module and _is_made_for(node, fault.declared)
        for node in earlier
    )
    for idle in _idle_layers(fault):
        name = label_of(idle.part)
        if has_run and idle.part.class_name == written.module.class_name:
            words = f"{written.label} has run already, and {name} never does: call {name} here"
            return Explanation([Suggestion(words)], written.called)
        if idle.dims[0] == fault.declared:
            words = f"{name} never runs, and would give {fault.declared}: call it first"
            return Explanation([Suggestion(words)], written.called)
    if not has_run:
        return None
    words = (
        f"{written.label} has run already, on {fault.declared}: make a second "
        f"{written.module.class_name} for the {arriving_width(fault)} that arrive here"
    )
    return Explanation([Suggestion(words)], written.called)


def wrong_variable(fault: Fault) -> Explanation | None:
    """The tensor that the layer is made for has been computed, and nothing reads it."""
    model, x = fault.model, fault.x
    if fault.declared is None or x is None or not fault.written.is_called_by_user:
        return None
    graph = model.trace.graph
    readers = graph.readers()
    reads = (tensor for given in model.given_to(fault.node) for tensor in _same(given))
    if all(len(readers[tensor]) < 2 for tensor in reads):
        return None  # a slip of this kind reads a tensor that another layer has read too
    before = graph.nodes[: graph.nodes.index(model.traced(fault.node))]
    for node in reversed(before):
        y = node.shape
        is_unread = not any(
            readers[tensor] or tensor in graph.outputs.values() for tensor in node.outputs
        )
        if y and is_unread and len(y.dims) == len(x.dims) and y.channels == fault.declared:
            name = model.source_label(node.output)
            words = (
                f"the wrong tensor is read: pass it the {y} result of {name}, which nothing uses"
            )
            return Explanation([Suggestion(words)], fault.written.called)
    return None


def dropped_result(fault: Fault) -> Explanation | None:
    """A statement such as `x.view(…)` or `self.pool(x)` changes a shape, but binds no name."""
    model, graph = fault.model, fault.model.trace.graph
    given = model.given_to(fault.node)
    if not given:
        return None
    path = {*causes.nearby(given[0]), *causes.lineage(causes.last_map(given[0]))}
    readers = graph.readers()
    for node in graph.nodes[: graph.nodes.index(model.traced(fault.node))]:
        if not node.inputs or any(readers[tensor] for tensor in node.outputs):
            continue
        written, x, y = model.written(node), node.inputs[0].shape, node.shape
        call = written.direct_call
        if call is None or not isinstance(next(call.around(), None), ast.Expr):
            continue
        name = _receiver(call)
        changes_shape = x and y and x.dims != y.dims
        if name and changes_shape and not path.isdisjoint(_same(node.inputs[0])):
            words = f"the result is dropped: write {name} = {call.text}"
            return Explanation([Suggestion(words, [call.before(f"{name} = ")])], call)
    return None


def _receiver(call: Snippet) -> str | None:
    """The `x` of `x.view(…)`, `self.pool(x)` or `torch.flatten(x, 1)`."""
    function = call.function
    if function is None or not isinstance(call.node, ast.Call) or call.callee.endswith("_"):
        return None
    variables = set(_variables(function))
    for node in [getattr(call.node.func, "value", None), *call.node.args[:1]]:
        if isinstance(node, ast.Name) and node.id in variables - {"self"}:
            return node.id
    return None


def _variables(function: ast.AST) -> Iterator[str]:
    """Its parameters, and the names that it assigns to."""
    for node in ast.walk(function):
        match node:
            case ast.arg(arg=name) | ast.Name(id=name, ctx=ast.Store()):
                yield name


def _same(tensor: Value) -> list[Value]:
    """A tensor, with the one that it only gives letters to."""
    node = tensor.producer
    only_names_axes = node.type == "view" and node.kind.new_shape is None
    return [tensor, *node.inputs] if only_names_axes else [tensor]


def joined_along_a_side(fault: Fault) -> Explanation | None:
    """A `cat` would give the channels that the layer is made for, if it joined those."""
    if fault.declared is None:
        return None
    sources = causes.nearby_layers(fault.node.inputs[0])
    join = next((n for n in sources if n.type == "concat" or n.kind.width_key), None)
    if join is None or join.type != "concat" or join.shape is None:
        return None
    axis = len(join.shape.dims) - 1
    if fault.x and fault.x.channels_first:
        axis = 1
    if axis_position(getattr(join.layer, "axis", "C"), join.shape) in (0, axis):
        return None
    if sum(x.dims[axis] for x in join.input_shapes) != fault.declared:
        return None
    written = fault.model.written(join)
    suggestion = opened("join the channels: ", set_keys(written, {"axis": str(axis)}))
    return Explanation([suggestion], written.argument("axis") or written.called)


def wrong_features(fault: Fault) -> Explanation | None:
    """A Linear gets a backbone's class scores, or all steps of a sequence."""
    if fault.node.type != "dense" or fault.declared is None:
        return None
    model, tensor = fault.model, fault.node.inputs[0]
    as_they_come = set_keys(fault.written, {"in_features": str(arriving_width(fault))})
    source = causes.channel_source(causes.last_map(tensor)).producer
    written = model.written(source)
    if source.kind.is_recurrent and source.shape and source.shape.channels == fault.declared:
        words = "it is made for one step: pass it the last one, out[:, -1]"
        return Explanation([Suggestion(words), as_they_come], fault.written.called)
    is_classifier = source.type == "dense" and not written.is_editable and fault.written.is_editable
    if is_classifier and source.input_shapes[0].dims[-1] == fault.declared:
        words = (
            f"the backbone still ends in its own classifier: set {written.label} to nn.Identity()"
        )
        return Explanation([Suggestion(words), as_they_come])
    return None


def unlike_operands(fault: Fault) -> Explanation | None:
    """One side of a join lacks the batch, is not flat, or has its steps first."""
    shapes, written = fault.node.input_shapes, fault.written
    if fault.found.rule != "join-mismatch" or len(shapes) != 2:
        return None
    is_cat = fault.node.type == "concat"
    for position in (0, 1):
        x, other = shapes[position].dims, shapes[1 - position].dims
        opening, method = "", ""
        if is_cat and len(x) > len(other) == 2:
            opening, method = "flatten the map first", ".flatten(1)"
        elif is_cat and len(x) == len(other) > 1 and x[0] == 1 < other[0]:
            opening = "cat does not stretch an axis of 1"
            method = f".expand(x.size(0){', -1' * (len(x) - 1)})"
        elif not is_cat and len(other) == 3 and x == (other[1], 1, other[2]) and x[0] > 1:
            opening, method = "one side has its steps first", ".transpose(0, 1)"
        if method:
            suggestion = opened(f"{opening}: ", on_operand(written, position, method))
            return Explanation([suggestion], written.called)
    return None
