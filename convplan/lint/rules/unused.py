"""Rules for things that are written but have no effect."""

from collections.abc import Iterable, Iterator
from typing import Any

from convplan.diagnostics import Diagnostic, Location
from convplan.lint.context import Context
from convplan.lint.rules.registry import Hit, hit, rule
from convplan.planner.expansion import Expansion
from convplan.spec.expressions import is_expression, names_in


@rule("unused-layer", "warning", "8:L conv:4,k=3 conv:4,k=3,from=input")
def unused_layer(context: Context) -> Iterator[Hit]:
    """Nothing reads a layer or an input, and it is not an output.

    It still counts in the totals. Most often a `from` names the wrong layer.
    """
    graph = context.graph
    if graph.errors:
        return
    used = context.outputs | {node.like for node in graph.nodes if node.like}
    used.update(tensor for tensor, readers in context.readers.items() if readers)
    for node in graph.nodes:
        if node.computed:
            used.update(node.computed.tensors())
    if isinstance(graph, Expansion):
        used |= graph.offered
    for node in [*(tensor.producer for tensor in graph.inputs), *graph.nodes]:
        if used.isdisjoint([*node.outputs, *node.weights_in_use.values()]):
            help = "name it in a later from, list it in outputs, or remove it"
            yield hit(node, "is never used", "name" if node.layer else None, help)


def _mentioned(tables: Iterable[Any]) -> set[str]:
    values = (value for table in tables for value in table.values() if type(value) is not int)
    return {name for value in values for name in names_in(value)}


@rule("unused-var", "warning")
def unused_var(context: Context) -> Iterator[Hit]:
    """No expression mentions a var.

    Setting it changes nothing, whether by `--set` or as a block's argument.
    """
    if not isinstance(context.graph, Expansion):
        return
    spec = context.graph.request.spec
    network = spec.network
    if context.graph.errors or not (network.vars or spec.blocks):
        return
    used = _mentioned(
        [network.vars, network.input or {}, *network.inputs.values(), *network.layers]
    )
    used.update(names_in(network.conditions))
    for variant in network.variants.values():
        tables = variant.values() if isinstance(variant, dict) else ()
        used |= _mentioned(table for table in tables if isinstance(table, dict))
    unused: list[Location] = []
    for name, block in spec.blocks.items():
        inside = _mentioned([block.vars, *(raw for raw in block.layers if isinstance(raw, dict))])
        unused += [("blocks", name, "vars", var) for var in block.vars if var not in inside]
        # A block's default may be an expression of the network's var of the same name.
        used |= (inside - block.vars.keys()) | _mentioned([block.vars])
    unused += [("vars", var) for var in network.vars if var not in used]
    for at in unused:
        help = f'use it as "${{{at[-1]}}}", or remove it'
        yield None, Diagnostic("", f'the var "{at[-1]}" is never used', at, help, on_key=True)


@rule("unused-block", "warning")
def unused_block(context: Context) -> Iterator[Hit]:
    """No layer has a block as its type.

    The layers of such a block are never checked.
    """
    graph = context.graph
    if not isinstance(graph, Expansion):
        return
    spec = graph.request.spec
    idle = [name for name in spec.blocks if name not in graph.used_blocks]
    if graph.errors or not idle:
        return
    # A block counts as used where other vars would switch it on.
    lists = [spec.network.layers, *(block.layers for block in spec.blocks.values())]
    types = [str(raw.get("type")) for raws in lists for raw in raws if isinstance(raw, dict)]
    named = {spelling.lower() for spelling in types}
    if any(map(is_expression, types)):
        return
    for name in idle:
        if name.lower() not in named:
            message, help = f'the block "{name}" is never used', "use it as a type, or remove it"
            yield None, Diagnostic("", message, ("blocks", name), help, on_key=True)


@rule("partly-read", "warning")
def partly_read(context: Context) -> Iterator[Hit]:
    """A model is read only up to the point where it needs the values of a tensor.

    That is so at a non-maximum suppression, or at an `if` on a tensor. What follows is neither
    checked nor counted, apart from its parameters, so the totals are lower bounds.
    """
    for node in context.graph.nodes:
        if reason := node.kind.why_cut_short:
            help = "to check all of it, give the part before that point, such as the backbone"
            yield hit(node, f"stands for what was not read: {reason}", "cut_short", help)
