"""A network's totals by kind of layer."""

from collections.abc import Callable

from convplan.planner.plan import Plan, PlannedLayer
from convplan.report.grid import grid, to_csv
from convplan.report.incomplete import at_least
from convplan.text import count
from convplan.units import rounded

_FIGURES = {"params": "Params", "macs": "MACs", "flops": "FLOPs"}
_MOST_NAMED = 4


def _by_kind(plan: Plan) -> dict[str, list[PlannedLayer]]:
    """The kinds with the most work come first."""
    kinds: dict[str, list[PlannedLayer]] = {}
    for layer in plan.layers:
        kinds.setdefault(layer.type, []).append(layer)
    return dict(
        sorted(kinds.items(), key=lambda kind: [-_sum(kind[1], f) for f in ("macs", "params")])
    )


def _sum(layers: list[PlannedLayer], figure: str) -> int:
    return sum(int(getattr(layer, figure)) for layer in layers)


def _text(layers: list[PlannedLayer], figure: str, show: Callable[[int], str]) -> str:
    if any(figure in layer.at_least for layer in layers):
        return at_least(_sum(layers, figure), show)
    return show(_sum(layers, figure))


def render_kinds(plan: Plan, form: str, show: Callable[[int], str]) -> str:
    rows = [
        [kind, str(len(layers)), *(_text(layers, figure, show) for figure in _FIGURES)]
        for kind, layers in _by_kind(plan).items()
    ]
    if unused := plan.totals.unused_params:
        rows.append(["(unused)", "", show(unused), "0", "0"])
    if form == "csv":
        return to_csv(["type", "layers", *_FIGURES], rows)
    return grid(["Kind", "Layers", *_FIGURES.values()], rows, ["left", *["right"] * 4], form)


def kinds_in_words(plan: Plan) -> str:
    """Those that have weights or do products. Empty where there is only one."""
    phrases = []
    for kind, layers in _by_kind(plan).items():
        figures = [
            f"{_text(layers, figure, rounded)} {noun}"
            for figure, noun in (("params", "parameters"), ("macs", "MACs"))
            if _sum(layers, figure)
        ]
        if figures:
            phrases.append(f"{kind} {' and '.join(figures)}")
    if len(phrases) > _MOST_NAMED:
        phrases[_MOST_NAMED:] = [count(len(phrases) - _MOST_NAMED, "more kind")]
    return ", ".join(phrases) if len(phrases) > 1 else ""
