"""Advice for the slips that people make where they create layers and tensors."""

import ast

from convplan.graph.nodes import Node
from convplan.lint import causes
from convplan.lint.code.model import Explanation, Fault, Suggestion
from convplan.lint.code.wiring import arriving_width
from convplan.lint.code.wording import on_operand, opened, set_keys
from convplan.lint.remedies.joins import table_behind

_DECLARING_KEYS = {"dense": "in_features", "conv": "in_channels"}


def swapped_widths(fault: Fault) -> Explanation | None:
    """A Linear or a convolution is made with its two widths the wrong way round."""
    node, declared, written = fault.node, fault.declared, fault.written
    if node.type not in _DECLARING_KEYS or declared is None or not written.constructor:
        return None
    arriving = arriving_width(fault)
    in_key, out_key = _DECLARING_KEYS[node.type], node.kind.width_key
    if out_key is None or causes.setting_of(node, out_key) != arriving:
        return None
    readers = _layers_that_read(fault, node)
    next_agrees = any(
        causes.setting_of(reader, _DECLARING_KEYS[reader.type]) == declared for reader in readers
    )
    is_narrowing_head = node.type == "dense" and not readers and declared < arriving
    if not (next_agrees or is_narrowing_head):
        return None
    swapped = set_keys(written, {in_key: str(arriving), out_key: str(declared)})
    if not swapped.edits:
        return None  # a block's `Conv2d(cin, cout)` more likely has the wrong name in it
    suggestions = [opened("its sizes look swapped: ", swapped)]
    if is_narrowing_head:
        suggestions.append(set_keys(written, {in_key: str(arriving)}))
    return Explanation(suggestions, explains=readers)


def _layers_that_read(fault: Fault, node: Node) -> list[Node]:
    """The layers that are made for the width which this one gives."""
    return [
        other
        for other in fault.model.graph.nodes
        if other.type in _DECLARING_KEYS and causes.channel_source(other.inputs[0]).producer is node
    ]


def width_not_carried_on(fault: Fault) -> Explanation | None:
    """A loop makes each layer for the width that only the first one gets."""
    written = fault.written
    if fault.declared is None or fault.node.type not in _DECLARING_KEYS or not written.constructor:
        return None
    source = causes.channel_source(fault.node.inputs[0]).producer
    before = fault.model.written(source)
    key = _DECLARING_KEYS[fault.node.type]
    if before.made != written.made or causes.setting_of(source, key) != fault.declared:
        return None
    given, width = written.argument(key), written.argument(source.kind.width_key or "")
    if given is None or width is None or not isinstance(given.node, ast.Name):
        return None
    if not any(isinstance(outer, ast.For) for outer in given.around()):
        return None
    words = f"{given.text} stays {fault.declared}: end the loop with {given.text} = {width.text}"
    return Explanation([Suggestion(words)], given)


def forgotten_pool(fault: Fault) -> Explanation | None:
    """A Linear is made for a smaller map, and its class makes a pool that it never uses."""
    made = fault.written.made
    if fault.node.type != "dense" or fault.declared is None or made is None:
        return None
    x = causes.last_map(fault.node.inputs[0]).shape
    is_for_smaller_map = x and x.spatial_rank and fault.declared % x.channels == 0
    if not is_for_smaller_map or fault.declared >= arriving_width(fault):
        return None
    owner = next((node for node in made.around() if isinstance(node, ast.ClassDef)), None)
    if owner is None:
        return None
    attributes = (node for node in ast.walk(made.file.tree) if isinstance(node, ast.Attribute))
    used = {node.attr for node in attributes if isinstance(node.ctx, ast.Load)}
    for node in ast.walk(owner):
        match node:
            case ast.Assign(targets=[ast.Attribute(attr=name)], value=value) if name not in used:
                pool = made.of(value)
                if "Pool" in pool.callee:
                    wider = set_keys(fault.written, {"in_features": str(arriving_width(fault))})
                    return Explanation(
                        [
                            Suggestion(f"{name} never runs: call it in forward"),
                            Suggestion(wider.words),
                        ],
                        related=[pool.related(f"{name} is made")],
                    )
    return None


def fixed_batch(fault: Fault) -> Explanation | None:
    """The code makes a tensor, such as noise, for another number of samples than it gets."""
    shapes, model = fault.node.input_shapes, fault.model
    if fault.found.rule != "join-mismatch" or len(shapes) != 2 or not model.inputs:
        return None
    for position in (0, 1):
        made, x = shapes[position].dims, shapes[1 - position].dims
        table = table_behind(fault.node.inputs[position])
        if table is None or table.type != "constant" or len(made) != len(x) or len(x) < 2:
            continue
        is_other_batch = x[0] == model.inputs[0][0] and made[0] not in (1, x[0])
        if is_other_batch and (fault.node.type == "concat" or made[1:] == x[1:]):
            words = (
                f"the {shapes[position]} tensor suits only a batch of {made[0]}: "
                f"make it with x.size(0) in place of {made[0]}"
            )
            return Explanation([Suggestion(words)], fault.written.called)
    return None


def overwritten_layer(fault: Fault) -> Explanation | None:
    """Two layers in a row are assigned to one attribute, so that the first is lost."""
    made = fault.written.constructor
    if fault.declared is None or made is None or made.function is None:
        return None
    statement, *_ = made.around()
    if not isinstance(statement, ast.Assign) or statement not in made.function.body:
        return None
    name, body = ast.unparse(statement.targets[0]), made.function.body
    for earlier in body[: body.index(statement)]:
        if isinstance(earlier, ast.Assign) and ast.unparse(earlier.targets[0]) == name:
            lost = made.of(earlier.value)
            if name.startswith("self.") and lost.callee == made.callee:
                words = f"{name} is assigned twice: give this layer its own name, and call both"
                related = [lost.related("it replaces the layer that is made")]
                return Explanation([Suggestion(words)], made, related=related)
    return None


def transposed_weight(fault: Fault) -> Explanation | None:
    """`x @ weight` with a weight of the wrong sizes, which is planned as a dense layer."""
    written = fault.written
    if fault.node.type != "dense" or fault.declared is None or written.module:
        return None
    arriving, units = arriving_width(fault), causes.setting_of(fault.node, "units")
    if written.origin.operator == "linear":
        notes = [f"the weight is {units}×{fault.declared}"]
    else:
        notes = [f"the weight is {fault.declared}×{units}"]
    call = written.own_call
    if units != arriving or call is None:
        words = f"give the weight a size of {arriving} in place of {fault.declared}"
        return Explanation([Suggestion(words)], notes=notes)
    weight = call.argument(1)
    if isinstance(call.node, ast.BinOp):
        weight = call.of(call.node.right)
    suggestion = Suggestion("transpose the weight")
    if weight and isinstance(weight.node, ast.Name | ast.Attribute):
        suggestion = Suggestion(f"write {weight.text}.T", [weight.after(".T")])
    return Explanation([opened("the axes look swapped: ", suggestion)], notes=notes)


def longer_table(fault: Fault) -> Explanation | None:
    """A table of positions is made for the longest sequence, and is added whole."""
    shapes = fault.node.input_shapes
    if fault.found.rule != "join-mismatch" or fault.node.type != "add" or len(shapes) != 2:
        return None
    for position in (0, 1):
        table, x = shapes[position].dims, shapes[1 - position].dims
        if table_behind(fault.node.inputs[position]) is None or len(x) != 3:
            continue
        # A ViT's table has a square of patches, and perhaps a class token. A slice would spoil it.
        is_for_patches = any(node.type == "conv" for node in fault.model.graph.nodes)
        if len(table) == 3 and table[0] == 1 and table[1] > x[1] and table[2] == x[2]:
            if is_for_patches:
                return None
            sliced = on_operand(fault.written, position, "[:, : x.size(1)]")
            opening = f"the table has {table[1]} positions, and {x[1]} are needed: "
            return Explanation([opened(opening, sliced)], fault.written.called)
    return None
