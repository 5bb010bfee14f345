"""The solvers' answers for a terminal."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from click import style

from convplan.design.fit import Fit
from convplan.design.layer import Choice
from convplan.report.grid import grid
from convplan.report.incomplete import total_text
from convplan.spec.write import toml_value
from convplan.text import compact, count, dims, listed, printable
from convplan.units import rounded_bytes

if TYPE_CHECKING:
    from convplan.api.solving import InputSizes

_MOST_SHOWN = 12


def render_input_sizes(found: "InputSizes", list_sizes: bool) -> str:
    low, high = found.range
    if found.nearest is None:
        blame = "No size gets past" if len(found.conflicts) == 1 else "These layers conflict:"
        verdict = "No input size works."
        if not found.proved:
            others = "; other combinations may work" * (len(found.axes) > 1)
            verdict = f"No size was found from {low} to {high}, changing one axis or all{others}."
        return printable(f"{verdict} {blame} {listed(found.conflicts)}.")
    rows = [
        [
            a.axis,
            a.rule,
            f"{a.present} {'works' if a.works else 'fails'}",
            ", ".join(map(str, a.nearest)),
        ]
        for a in found.axes
    ]
    lines = [grid(["Axis", "Sizes that work", "Now", "Nearest"], rows, ["left"] * 4), ""]
    formulas: dict[str, list[str]] = {}
    for axis in found.axes:
        if axis.output:
            formulas.setdefault(axis.output, []).append(axis.axis)
    for formula, axes in formulas.items():
        lines.append(
            printable(f"Along {listed(axes)}, a size n comes out of {found.output} as {formula}.")
        )
    for axis in found.axes if list_sizes else ():
        sizes = ", ".join(map(str, axis.sizes)) or "none"
        lines.append(printable(f"{axis.axis} from {low} to {high}: {sizes}"))
    at = listed(f"{a.axis} = {n}" for a, n in zip(found.axes, found.nearest, strict=True))
    if found.largest and not found.independent:
        lines.append(
            f"In the present proportions, the limits allow up to {dims(found.largest)}. "
            + printable(f"Each rule is for one axis alone, from {at}.")
        )
    if not found.proved:
        held = "" if found.independent else printable(f" Each axis was varied alone, from {at}.")
        lines.append(f"This is not proved for all sizes: only {low} to {high} was searched.{held}")
    elif found.combinations:
        total = count(len(found.combinations), "combination")
        lines.append(
            f"A fixed number of features ties the axes together. Nearest first, the {total}:\n"
        )
        ways = [list(way.values()) for way in found.combinations[:_MOST_SHOWN]]
        lines.append(
            grid(list(map(printable, found.combinations[0])), ways, ["left"] * len(found.axes))
        )
        lines += ["… --format json lists them all."] * (len(found.combinations) > _MOST_SHOWN)
    else:
        lines.append("These rules are proved for all sizes.")
    return "\n".join(lines)


def render_choices(choices: Sequence[Choice], filters: int, most: int) -> str:
    entries = [f"{toml_value(choice.layer(filters))}," for choice in choices[:most]]
    width = max(map(len, entries))
    lines = [
        entry.ljust(width) + style(f"  # {listed(choice.flaws)}", fg="yellow")
        if choice.flaws
        else entry
        for entry, choice in zip(entries, choices, strict=False)
    ]
    if len(choices) > most:
        lines.append(
            style(f"# and {len(choices) - most:,} less usual ones: --all prints them", dim=True)
        )
    return "\n".join(lines)


def render_fit(found: Fit) -> str:
    headers = [*found.best[0].vars, "Params", "MACs", "FLOPs", "Weights", "Activations", "Field"]
    rows = [
        [
            *map(toml_value, values.values()),
            *(total_text(totals, figure) for figure in ("params", "macs", "flops")),
            total_text(totals, "weight_bytes", rounded_bytes),
            rounded_bytes(totals.peak_activation_bytes),
            compact(totals.receptive_field) if totals.receptive_field else "",
        ]
        for values, totals in found.best
    ]
    return grid(headers, rows, ["right"] * len(headers)) + "\n\n"


def fit_summary(found: Fit, objectives: int) -> str:
    fitting = found.tried - found.over_limits - found.invalid
    lines = [
        f"{fitting:,} of {count(found.tried, 'candidate')} {'fits' if fitting == 1 else 'fit'}."
    ]
    if fitting:
        lines[0] += " These are the Pareto front." if objectives == 2 else " The best comes first."
    if found.over_limits:
        lines.append(f"{found.over_limits:,} over a limit, most often {found.tightest}.")
    if found.invalid:
        lines.append(printable(f"{found.invalid:,} invalid, most often like this: {found.reason}."))
    return "\n".join(lines)
