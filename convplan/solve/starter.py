"""Drafting a network in the classic pattern: sizes shrink, channels grow, a small head decides."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from convplan.diagnostics import Diagnostic, SpecError
from convplan.geometry import Dims, Shape, one_or_all
from convplan.lint.context import Policy
from convplan.lint.limits import check_limits
from convplan.planner.count import make_plan
from convplan.planner.expand import expand
from convplan.planner.expansion import Request
from convplan.planner.plan import Plan
from convplan.spec.model import Spec
from convplan.spec.source import Document, parse
from convplan.spec.write import toml_pairs, toml_value

DEFAULT_WIDTH = 128
MAX_WIDTH = 65_536

_UNIT = """
# A convolution, its batch norm and an activation. The norm makes a bias needless.
[blocks.unit]
vars = { filters = 16, kernel = 3, stride = 1, act = "relu" }
layers = [
  { type = "conv", filters = "${filters}", kernel = "${kernel}", stride = "${stride}", padding = "half", bias = false },
  { type = "batch_norm", activation = "${act}" },
]
"""  # noqa: E501
STYLES = {
    "plain": """
# Two convolutions, of which the first shrinks the map.
[blocks.stage]
vars = { filters = 16, stride = 2 }
layers = [
  { type = "unit", filters = "${filters}", stride = "${stride}" },
  { type = "unit", filters = "${filters}" },
]
""",
    "residual": """
# Two convolutions and a shortcut around them, projected where the shape changes.
[blocks.stage]
vars = { filters = 16, stride = 2 }
layers = [
  { type = "unit", filters = "${filters}", stride = "${stride}" },
  { type = "unit", name = "main", filters = "${filters}", act = "identity" },
  { type = "unit", name = "skip", from = "input", filters = "${filters}", kernel = 1, stride = "${stride}", act = "identity", when = "${stride != 1 or block_channels != filters}" },
  { type = "add", from = ["main", "skip"], activation = "relu" },
]
""",  # noqa: E501
    "separable": """
# Two separable convolutions, of which the first shrinks the map.
[blocks.stage]
vars = { filters = 16, stride = 2 }
layers = [
  { type = "separable", filters = "${filters}", stride = "${stride}" },
  { type = "separable", filters = "${filters}" },
]

# Filter each channel alone, then mix the channels.
[blocks.separable]
vars = { filters = 16, stride = 1 }
layers = [
  { type = "depthwise_conv", kernel = 3, stride = "${stride}", padding = "half", bias = false },
  { type = "batch_norm", activation = "relu" },
  { type = "unit", filters = "${filters}", kernel = 1 },
]
""",
}


class Brief(NamedTuple):
    """What the draft is asked to be."""

    input: Document
    classes: int
    style: str
    dtype: str
    limits: Mapping[str, int | str]
    target: str | None = None

    def text(self, strides: Sequence[Dims], width: int) -> str:
        """The spec with a stem, then a stage for each further stride, or one unit for none."""
        lines = [
            f"# A {self.style} starting point: sizes shrink, channels grow, and",
            "# the last stage sees the whole input. Only training can tell how accurate it is.",
            f"input = {toml_value(self.input)}",
        ]
        if self.dtype != "float32":
            lines.append(f'dtype = "{self.dtype}"')
        if self.target:
            lines.append(f'target = "{self.target}"')
        lines += [f"vars = {{ width = {width} }} # the channels of the last stage", ""]
        lines += ["layers = [", *(f"  {toml_value(one)}," for one in self._layers(strides)), "]"]
        if self.limits:
            lines += ["", "[limits]", toml_pairs(self.limits, "\n")]
        blocks = _UNIT
        if any(max(stride) > 1 for stride in strides[1:]):
            blocks = STYLES[self.style] + blocks
        if self.target:  # a device copies a tensor to pad it in any other way
            blocks = blocks.replace('padding = "half"', 'padding = "same"')
        return "\n".join([*lines, blocks])

    def _layers(self, strides: Sequence[Dims]) -> Iterator[Document]:
        stages = len(strides) - 1
        for number, stride in enumerate(strides):
            # The channels grow evenly from an eighth of the width to all of it.
            part = round(min(8, 2**stages) ** (1 - number / stages), 1)
            filters = "${width}"
            if part != 1:
                filters = f"${{ceil(width / {part:g})}}"
            type, name = "unit", f"stage{number}"
            if number == 0:
                name = "stem"
            elif max(stride) > 1:
                type = "stage"
            yield {"type": type, "name": name, "filters": filters, "stride": one_or_all(stride)}
        yield {"type": "global_avg_pool"}
        head = "sigmoid" if self.classes == 1 else "softmax"
        yield {"type": "dense", "name": "head", "units": self.classes, "activation": head}

    def plan(self, strides: Sequence[Dims], width: int) -> tuple[Plan, list[Diagnostic]]:
        """The plan, and the limits that it breaks."""
        request = Request(Spec(parse("", self.text(strides, width)).data))
        graph = expand(request)
        if graph.errors:
            raise SpecError(graph.errors)
        plan = make_plan(graph, "")
        if plan.refusals:
            raise SpecError(found._replace(location=(), related=()) for found in plan.refusals)
        return plan, list(check_limits(plan, Policy(own_limits=request.spec.limits)))

    def broken_limits(self, strides: Sequence[Dims], width: int) -> list[Diagnostic]:
        _, broken = self.plan(strides, width)
        return broken


def _halving(sizes: Dims, bounds: Sequence[int]) -> Dims:
    """A stride of 2 for each axis that is larger than its bound, and of 1 for the others."""
    return tuple(2 if size > bound else 1 for size, bound in zip(sizes, bounds, strict=True))


def _strides(brief: Brief) -> list[Dims]:
    """Halve each axis, stage by stage, until the receptive field covers it."""
    sizes = Shape.of(brief.input["shape"], brief.input["layout"]).spatial
    ones = (1,) * len(sizes)
    stem = _halving(sizes, (32,) * len(sizes))
    first_stage = _halving(sizes, ones)
    strides = [stem, first_stage]
    while True:
        plan, _ = brief.plan(strides, 1)
        stride = _halving(sizes, plan.totals.receptive_field or ())
        if max(stride) == 1:
            return strides
        # A stage doubles the field. Near a limit on that, single units creep up instead.
        broken = brief.broken_limits([*strides, stride], 1)
        overshoots = any(found.location[-1] == "receptive_field" for found in broken)
        if overshoots and len(strides) < 64:
            stride = ones
        strides.append(stride)


def draft(brief: Brief) -> str:
    """The widest draft within the limits. Raises SpecError if even the narrowest is over one."""
    strides = _strides(brief)
    if broken := brief.broken_limits(strides, 1):
        help = "raise the limit, or use a smaller input"
        raise SpecError(
            Diagnostic(found.rule, f"even at its narrowest, the draft's {found.message}", help=help)
            for found in broken
        )
    if brief.limits.keys() <= {"receptive_field"}:
        return brief.text(strides, DEFAULT_WIDTH)
    widths = range(1, MAX_WIDTH + 1)
    widest = bisect_left(widths, True, key=lambda w: bool(brief.broken_limits(strides, w)))
    return brief.text(strides, widest)
