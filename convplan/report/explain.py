"""Each layer's arithmetic, worked as a textbook would."""

import re
from collections.abc import Iterable, Iterator
from typing import cast

from click import style

from convplan.dtypes import BYTES_PER_VALUE
from convplan.graph.nodes import Value
from convplan.layers.dense import Dense
from convplan.layers.sliding import Sliding, explain_axes
from convplan.planner.plan import Plan, PlannedLayer
from convplan.report.fold import describe_layer, with_class
from convplan.report.grid import as_text
from convplan.text import count, listed, printable

FORMATS = ("text", "markdown", "latex")
_LEGEND = (
    "n: input size, f: kernel size, s: stride, p: padding, c: input channels,\n"
    "r: receptive field so far, j: product of the strides so far"
)
_LATEX_SIGNS = str.maketrans(
    {
        "×": r"$\times$", "−": "$-$", "→": r"$\to$", "⌊": r"$\lfloor$", "⌋": r"$\rfloor$",
        "⌈": r"$\lceil$", "⌉": r"$\rceil$", "<": "$<$", ">": "$>$", "|": "$|$",
    }
)  # fmt: skip
_LABELS = {"macs": "MACs", "flops": "FLOPs", "params": "parameters"}


def joined_shapes(values: Iterable[Value]) -> str:
    return " and ".join(str(value.shape) for value in values)


def _title(layer: PlannedLayer) -> tuple[str, str]:
    node = layer.node
    shapes = joined_shapes(node.outputs)
    if node.inputs:
        shapes = f"{joined_shapes(node.inputs)} → {shapes}"
    name = printable(with_class(node.name, node.class_name, node.type))
    what = printable(describe_layer(layer.settings, layer.input_shapes))
    return name, f" ({what}): {shapes}"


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


def _field_working(layer: PlannedLayer, before: PlannedLayer | None) -> list[str]:
    """The textbook's rule, where it holds. `before` is None behind the network's input."""
    settings, after = layer.settings, layer.receptive_field
    if not (isinstance(settings, Sliding) and settings.slides_over_input and after):
        return []
    x = layer.input_shapes[0]
    fields, jumps = (1,) * len(after), cast(tuple[float | None, ...], (1,) * len(after))
    if before:
        fields, jumps = before.receptive_field or (), before.cumulative_stride or ()
    rules = []
    for window, r, j, result in zip(settings.windows(x), fields, jumps, after, strict=False):
        if j is None or r + (window.span - 1) * j != result:
            return []
        step = "(f − 1)" if window.dilation == 1 else "d × (f − 1)"
        numbers = step.replace("f", str(window.kernel)).replace("d", str(window.dilation))
        rules.append(
            f"receptive field r + {step} × j = {r} + {numbers} × {j:g} = {result}, "
            f"and j becomes {j:g} × {window.stride} = {j * window.stride:g}"
        )
    return explain_axes(x, rules.__getitem__) if len(rules) == x.spatial_rank else []


def _memory_working(layer: PlannedLayer) -> list[str]:
    y = layer.node.output
    if (
        len(layer.node.outputs) > 1
        or layer.settings.storage == "view"
        or not layer.activation_bytes
    ):
        return []
    size = f"{layer.activation_bytes:,} bytes"
    return [
        f"memory of its output: values × bytes = {y.shape} × {BYTES_PER_VALUE[y.dtype]} = {size}"
    ]


def _totals_working(plan: Plan) -> list[str]:
    totals, width = plan.totals, BYTES_PER_VALUE[plan.dtype]
    values, lines = totals.params + totals.buffers, []
    if values and values * width == totals.weight_bytes and not totals.at_least:
        counted = "(parameters + buffers)" if totals.buffers else "parameters"
        lines.append(
            f"weights: {counted} × bytes = {values:,} × {width} = {values * width:,} bytes"
        )
    for layer in plan.layers:
        if layer.name == totals.peak_layer and layer.live_bytes > layer.activation_bytes:
            others = layer.live_bytes - layer.activation_bytes
            lines.append(
                f"peak, at {printable(layer.name)}: what it reads or keeps + its output = "
                f"{others:,} + {layer.activation_bytes:,} = {layer.live_bytes:,} bytes"
            )
    return lines


def _paragraphs(plan: Plan) -> Iterator[tuple[str, str, list[str]]]:
    """Each has a name, the rest of its title, and its lines."""
    planned = {layer.node: layer for layer in plan.layers}
    for layer in plan.layers:
        before = planned.get(layer.node.inputs[0].producer) if layer.node.inputs else None
        lines = [*working(layer), *_field_working(layer, before), *_memory_working(layer)]
        yield *_title(layer), lines
    if unused := plan.totals.unused_params:
        yield "", f"The total also has {count(unused, 'parameter')} that no layer reads.", []
    if plan.complete and (lines := _totals_working(plan)):
        yield "Memory", "", lines


def render_explanation(plan: Plan, form: str = "text") -> str:
    """`form` is one of FORMATS."""
    if form == "text":
        paragraphs = [
            "\n  ".join([style(name, bold=True) + title, *lines])
            for name, title, lines in _paragraphs(plan)
        ]
        return "\n".join([style(_LEGEND, dim=True), "", *paragraphs])
    if form == "markdown":
        return _in_markdown(plan)
    return _in_latex(plan)


def _in_markdown(plan: Plan) -> str:
    parts = [" ".join(_LEGEND.split())]
    for name, title, lines in _paragraphs(plan):
        bold = f"**{as_text(name, 'markdown')}**" if name else ""
        # In running text, these signs mark nothing.
        items = [re.sub(r"\\([+=])", r"\1", as_text(line, "markdown")) for line in lines]
        parts += [bold + as_text(title, "markdown"), "\n".join(f"- {item}" for item in items)]
    return "\n\n".join(filter(None, parts))


def _in_latex(plan: Plan) -> str:
    def latex(text: str) -> str:
        return as_text(text, "latex_raw").translate(_LATEX_SIGNS)

    parts = [latex(" ".join(_LEGEND.split())), ""]
    for name, title, lines in _paragraphs(plan):
        parts.append(rf"\noindent\textbf{{{latex(name)}}}{latex(title)}")
        if lines:
            items = [rf"  \item{{}} {latex(line)}" for line in lines]
            parts += [r"\begin{itemize}", *items, r"\end{itemize}"]
        parts.append("")
    return "\n".join(parts).rstrip()


def both_readings(plan: Plan) -> Iterator[str]:
    """A dense layer on a picture means one thing to Keras, and another in most courses."""
    for layer in plan.layers:
        dense, x = layer.settings, next(iter(layer.input_shapes), None)
        if isinstance(dense, Dense) and dense.axis is None and x and x.spatial_rank > 1:
            flattened = (x.sample.size + dense.bias) * dense.units
            yield f"{layer.name} gets a picture of {x.sample}, which can be meant in two ways:"
            yield f"  at each position, as worked out below: {count(layer.params, 'parameter')}"
            yield f"  flattened first, for which write fc:{dense.units}: {flattened:,} parameters"
