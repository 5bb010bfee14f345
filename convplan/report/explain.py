"""Each layer's arithmetic, worked as a textbook would."""

from click import style

from convplan.planner.plan import Plan
from convplan.report.fold import Row, describe
from convplan.text import printable

_LEGEND = "n: input size, f: kernel size, s: stride, p: padding, c: input channels"


def render_explanation(plan: Plan) -> str:
    paragraphs = []
    for layer in plan.layers:
        what = describe(Row(layer.name, 0, [layer], layer, layer.output))
        inputs = " and ".join(map(str, layer.input_shapes[: len(layer.from_)]))
        lines = layer.settings.explain(layer.input_shapes, layer.output)
        if layer.weights_from:
            lines.append(
                printable(f"its weights are those of {layer.weights_from}, and count there")
            )
        title = f"{style(printable(layer.name), bold=True)} ({what}): {inputs} → {layer.output}"
        paragraphs.append("\n  ".join([title, *lines]))
    return "\n".join([style(_LEGEND, dim=True), "", *paragraphs])
