"""From a framework's operators to the layers that a person would have written."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from convplan.geometry import Shape
from convplan.graph.formulas import Size
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node, Value
from convplan.passes import simplify
from convplan.passes.axis_sizes import Product
from convplan.passes.recognise import (
    activations,
    arithmetic,
    learned,
    letters,
    margins,
    spatial,
    views,
)
from convplan.passes.recognise.batch_axis import without_batch_axis
from convplan.passes.rewriter import Rewrite, Rewriter, has_cost

RULES = (
    *simplify.RULES,
    *letters.RULES,
    *views.RULES,
    *spatial.RULES,
    *margins.RULES,
    *arithmetic.RULES,
    *learned.RULES,
    *activations.RULES,
)


def recognise(graph: Graph, drop_batch_axis: bool = False) -> Graph:
    """The same network in its plainest form, with the same figures, outputs and errors."""
    plain = Recogniser(graph).run()
    if not drop_batch_axis:
        return plain
    if (unbatched := without_batch_axis(plain)) is not plain or plain.errors:
        return unbatched
    # Letters that mean little are worth having only if they let the batch axis go.
    lettered = Recogniser(
        plain, [views.RESHAPE_BY_FORMULAS], wanted=letters.letters_for_samples(plain)
    ).run()
    unbatched = without_batch_axis(lettered)
    return plain if unbatched is lettered else unbatched


class Recogniser(Rewriter):
    """The pass behind `recognise`. Further rules are tried after its own."""

    def __init__(
        self,
        source: Graph,
        further_rules: Sequence[Rewrite] = (),
        keeps_unread: Callable[[Node], bool] = has_cost,
        wanted: Mapping[str, str] | None = None,
    ) -> None:
        self._wanted = {**(wanted or {}), **letters.wanted_letters(source)}
        name_axes = Rewrite(("view", "transpose"), partial(letters.name_axes, self._wanted))
        super().__init__(source, (*RULES, name_axes, *further_rules), keeps_unread)

    def take_input(self, value: Value) -> Value:
        copy = super().take_input(value)
        if copy.shape is None or value.name not in self._wanted:
            return copy
        copy.shape = Shape(copy.shape.dims, self._wanted[value.name])
        return letters.relabelled(self, copy, "")

    def conditions(self) -> list[Size]:
        assumed = self.source.conditions.assumed
        return [condition for condition in assumed if not simplify.always_holds(self, condition)]

    def final_condition(self, condition: Size) -> Size | None:
        if condition.operation == ">=":
            formula, bound = map(self.sizes.of_formula, condition.operands)
            if bound == Product(0) and formula in self.never_negative:
                return None
        plain = simplify.simplified(self, condition)
        if isinstance(plain, Size):
            return plain
        return condition.moved(letters.before_relabelling, condition.conditions)  # it pins an input

    def outputs(self) -> dict[str, Value]:
        """Each keeps the letters that were found for it, and is called after its layer."""
        outputs: dict[str, Value] = {}
        for old in super().outputs().values():
            value = letters.with_its_letters(old)
            if value.name in outputs or value in self.graph.inputs:
                value = self.layer("identity", [value])  # a spec lists its outputs by layer
            self.hold(value)
            self.release(old)
            outputs[value.name] = value
        return outputs
