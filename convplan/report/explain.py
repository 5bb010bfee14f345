"""Each layer's arithmetic, worked as a textbook would."""

from collections.abc import Iterable

from click import style

from convplan.graph.nodes import Value
from convplan.planner.plan import Plan, PlannedLayer
from convplan.report.fold import describe_layer, with_class
from convplan.text import count, listed, printable

_LEGEND = "n: input size, f: kernel size, s: stride, p: padding, c: input channels"
_LABELS = {"macs": "MACs", "flops": "FLOPs", "params": "parameters"}


def joined_shapes(values: Iterable[Value]) -> str:
    return " and ".join(str(value.shape) for value in values)


def _title(layer: PlannedLayer) -> str:
    node = layer.node
    shapes = joined_shapes(node.outputs)
    if node.inputs:
        shapes = f"{joined_shapes(node.inputs)} → {shapes}"
    name = printable(with_class(node.name, node.class_name, node.type))
    what = printable(describe_layer(layer.settings, layer.input_shapes))
    return f"{style(name, bold=True)} ({what}): {shapes}"


def working(layer: PlannedLayer) -> list[str]:
    """The lines of one layer's arithmetic."""
    lines = layer.settings.explain(layer.input_shapes, layer.output)
    if layer.weights_from:
        lines.append(f"its weights are those of {layer.weights_from}, and count there")
    else:
        for name, lender in layer.node.borrowed.items():
            lines.append(f"its {name} is {lender.name}, and does not count here")
    if layer.at_least:
        figures = listed(_LABELS[figure] for figure in layer.at_least if figure in _LABELS)
        lines.append(f"its {figures} are unknown, so the totals say at least how many there are")
    return list(map(printable, lines))


def render_explanation(plan: Plan) -> str:
    paragraphs = ["\n  ".join([_title(layer), *working(layer)]) for layer in plan.layers]
    if unused := plan.totals.unused_params:
        paragraphs.append(f"The total also has {count(unused, 'parameter')} that no layer reads.")
    return "\n".join([style(_LEGEND, dim=True), "", *paragraphs])
