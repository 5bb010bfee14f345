"""The solvers' answers for a terminal."""

from collections.abc import Iterator, Sequence

from click import style

from convplan.report.grid import grid
from convplan.report.incomplete import field_text, total_text
from convplan.report.training import assumptions, parts
from convplan.sizes.answer import InputSizes
from convplan.solve.fit import Fit
from convplan.solve.layer import Choice
from convplan.spec.write import toml_value
from convplan.text import compact, count, dims, listed, printable
from convplan.training.batches import LargestBatch
from convplan.units import rounded_bytes

_MOST_SHOWN = 12


def render_input_sizes(found: InputSizes, list_sizes: bool) -> str:
    """The rule for each axis, and how far it is proved. `list_sizes` adds the sizes themselves."""
    if found.nearest is None:
        return printable(_no_solution(found))
    lines = [_rule_table(found), "", *map(printable, _output_formulas(found))]
    if list_sizes:
        low, high = found.range
        for axis in found.axes:
            sizes = ", ".join(map(str, axis.sizes)) or "none"
            lines.append(printable(f"{axis.axis} from {low} to {high}: {sizes}"))
    return "\n".join([*lines, *_scope_of_rules(found, found.nearest)])


def render_unmet_demands(found: InputSizes, exact: bool, same_size: bool) -> str:
    """Why no size meets the demands, and the sizes that work without them."""
    assert found.without_demands, "some size works"
    options = {"--exact": exact, "--same-size": same_size}
    demands = listed(option for option, is_given in options.items() if is_given)
    return (
        f"No input size gives {demands}; it fails at {printable(found.conflicts[-1])}. "
        f"Without that:\n\n{render_input_sizes(found.without_demands, list_sizes=False)}"
    )


def _no_solution(found: InputSizes) -> str:
    verdict = "No input size works"
    if not found.proved:
        low, high = found.range
        verdict = f"No size was found from {low} to {high}, changing one axis or all"
        if len(found.axes) > 1:
            verdict += "; other combinations may work"
    if len(found.conflicts) == 1:
        return f"{verdict}. No size gets past {found.conflicts[0]}."
    return f"{verdict}. These layers conflict: {listed(found.conflicts)}."


def _rule_table(found: InputSizes) -> str:
    rows = []
    for axis in found.axes:
        outcome = "works" if axis.works else "fails"
        now = f"{axis.present} {outcome}"
        rows.append([axis.axis, axis.rule, now, ", ".join(map(str, axis.nearest))])
    return grid(["Axis", "Sizes that work", "Now", "Nearest"], rows, ["left"] * 4)


def _output_formulas(found: InputSizes) -> Iterator[str]:
    formulas: dict[str, list[str]] = {}
    for axis in found.axes:
        if axis.output:
            formulas.setdefault(axis.output, []).append(axis.axis)
    for formula, axes in formulas.items():
        yield f"Along {listed(axes)}, a size n comes out of {found.output} as {formula}."


def _scope_of_rules(found: InputSizes, nearest: Sequence[int]) -> Iterator[str]:
    """For which sizes the rules hold, and how the axes depend on each other."""
    start = printable(listed(f"{a.axis} = {n}" for a, n in zip(found.axes, nearest, strict=True)))
    if found.largest and not found.independent:
        yield (
            f"In the present proportions, the limits allow up to {dims(found.largest)}. "
            f"Each rule is for one axis alone, from {start}."
        )
    if not found.proved:
        low, high = found.range
        caveat = f"This is not proved for all sizes: only {low} to {high} was searched."
        if not found.independent:
            caveat += f" Each axis was varied alone, from {start}."
        yield caveat
    elif found.combinations:
        total = count(len(found.combinations), "combination")
        yield f"A fixed number of features ties the axes together. Nearest first, the {total}:\n"
        headers = list(map(printable, found.combinations[0]))
        ways = [list(way.values()) for way in found.combinations[:_MOST_SHOWN]]
        yield grid(headers, ways, ["left"] * len(found.axes))
        if len(found.combinations) > _MOST_SHOWN:
            yield "… --format json lists them all."
    else:
        yield "These rules are proved for all sizes."


def render_choices(choices: Sequence[Choice], filters: int, most: int) -> str:
    entries = [f"{toml_value(choice.layer(filters))}," for choice in choices[:most]]
    width = max(map(len, entries))
    lines = []
    for entry, choice in zip(entries, choices, strict=False):
        if choice.flaws:
            entry = entry.ljust(width) + style(f"  # {listed(choice.flaws)}", fg="yellow")
        lines.append(entry)
    if len(choices) > most:
        lines.append(
            style(f"# and {len(choices) - most:,} less usual ones: --all prints them", dim=True)
        )
    return "\n".join(lines)


def render_fit(found: Fit, with_training: bool) -> str:
    headers = [*found.best[0].vars, "Params", "MACs", "FLOPs", "Weights", "Activations", "Field"]
    rows = [
        [
            *map(toml_value, values.values()),
            *(total_text(totals, figure) for figure in ("params", "macs", "flops")),
            total_text(totals, "weight_bytes", rounded_bytes),
            total_text(totals, "peak_activation_bytes", rounded_bytes),
            field_text(totals, compact),
        ]
        for values, totals in found.best
    ]
    if with_training:
        headers.append("Training")
        for row, (_, totals) in zip(rows, found.best, strict=True):
            row.append(total_text(totals, "training_bytes", rounded_bytes))
    if any(totals.flash_bytes for _, totals in found.best):
        headers += ["Flash", "RAM"]
        for row, (_, totals) in zip(rows, found.best, strict=True):
            sizes = (totals.flash_bytes, totals.ram_bytes)
            row.extend(rounded_bytes(size) if size else "" for size in sizes)
    return grid(headers, rows, ["right"] * len(headers)) + "\n\n"


def fit_summary(found: Fit, objectives: int) -> str:
    fitting = found.tried - found.over_limits - found.invalid
    verb = "fits" if fitting == 1 else "fit"
    lines = [f"{fitting:,} of {count(found.tried, 'candidate')} {verb}."]
    if fitting and objectives == 2:
        lines[0] += " These are the Pareto front."
    elif fitting:
        lines[0] += " The best comes first."
    if found.over_limits:
        lines.append(f"{found.over_limits:,} over a limit, most often {found.tightest}.")
    if found.invalid:
        lines.append(printable(f"{found.invalid:,} invalid, most often like this: {found.reason}."))
    return "\n".join(lines)


def render_batch(found: LargestBatch) -> str:
    training, card = found.training, rounded_bytes(found.gpu_bytes)
    how = assumptions(training)
    title = f"The largest batch that trains in {card} is {found.batch:,}, with {how}."
    if not found:
        needed = rounded_bytes(found.needed_bytes)
        title = f"No batch trains in {card} with {how}: the smallest needs {needed}."
    figures = found.to_json()
    rows = {
        "The step's peak": rounded_bytes(training.peak),
        "CUDA context": rounded_bytes(figures["context_bytes"]),
        "Workspaces": rounded_bytes(figures["workspace_bytes"]),
        "Fragmentation": rounded_bytes(found.fragmentation_bytes),
    }
    lines = [f"{label:17}{text}" for label, text in rows.items()]
    return "\n".join([title, "", *lines, "", f"At the peak: {parts(training)}."])
