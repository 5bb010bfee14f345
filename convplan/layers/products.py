"""Products of two tensors: `matmul` and `einsum`."""

import math
import re
from collections.abc import Sequence
from typing import Annotated, ClassVar, NamedTuple

from pydantic import Field

from convplan.diagnostics import LayerError
from convplan.geometry import Shape
from convplan.layers.backward import Autocast, Backward, How, Keeps, Needs
from convplan.layers.base import Layer, kind
from convplan.layers.merge import broadcast
from convplan.text import count
from convplan.values import Takes


@kind("matmul")
class Matmul(Layer):
    """The matrix product over the last two axes of its inputs, as `@` in NumPy and PyTorch.

    Axes in front of those stretch. The result has no letters.
    """

    grows: ClassVar[bool] = True
    goes_by_position: ClassVar[bool] = True
    arity: ClassVar[tuple[int, float]] = (2, 2)
    keeps_integers: ClassVar[bool] = True

    def output(self, inputs: Sequence[Shape]) -> Shape:
        a, b = inputs
        if not a.dims or not b.dims:
            help = "use multiply for a product with a single number"
            raise LayerError("rank-mismatch", f"multiplies {a} by {b}", "from", help)
        if len(b.dims) > 1:
            inner, columns = b.dims[-2], b.dims[-1:]
        else:
            inner, columns = b.dims[0], ()
        if a.dims[-1] != inner:
            raise LayerError(
                "product-mismatch",
                f"multiplies {a} by {b}, but {a.dims[-1]} columns meet {inner} rows",
                "from",
                "the last axis of the first input must be as long as the second's last but one",
            )
        front = broadcast(a.dims[:-2], b.dims[:-2])
        if front is None:
            message = f"multiplies {a} by {b}, whose axes in front of the matrices differ"
            help = "those sizes pair up from the end, and only a size of 1 stretches"
            raise LayerError("product-mismatch", message, "from", help)
        return Shape((*front, *a.dims[-2:-1], *columns), "")

    def macs(self, inputs: Sequence[Shape], y: Shape) -> int:
        a, b = inputs
        if len(b.dims) > 1:
            return y.size * a.dims[-1]
        return 0  # PyTorch's counter, which defines the figure, leaves out a product with a vector

    def other_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        a, b = inputs
        if len(b.dims) > 1:
            return 0
        return 2 * y.size * a.dims[-1]

    def explain(self, inputs: Sequence[Shape], y: Shape) -> list[str]:
        if macs := self.macs(inputs, y):
            terms = f"{y.size:,} × {inputs[0].dims[-1]}"
            return [f"output values × columns = {terms} = {count(macs, 'MAC')}"]
        return []

    @property
    def autocast(self) -> Autocast:
        return Autocast.HALF

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        return Backward(Keeps.FACTORS, needs=Needs.MATRICES)


class Equation(NamedTuple):
    """The letters of each input's axes, and of the result's."""

    inputs: list[str]
    output: str

    def __str__(self) -> str:
        return f"{','.join(self.inputs)}->{self.output}"


@kind("einsum")
class Einsum(Layer):
    """Sums of products of one or two inputs, by an `equation` such as `"bic,bjc->bij"`.

    A letter that the result lacks is summed over. An axis of size 1 stretches.
    """

    goes_by_position: ClassVar[bool] = True
    arity: ClassVar[tuple[int, float]] = (1, 2)
    keeps_integers: ClassVar[bool] = True

    equation: Annotated[
        str,
        Field(pattern=r"^[a-zA-Z ]*(,[a-zA-Z ]*)?->[a-zA-Z ]*$"),
        Takes('an equation with a letter for every axis, such as "bic,bjc->bij"'),
    ]

    def parsed(self) -> Equation:
        *inputs, output = re.split(",|->", self.equation.replace(" ", ""))
        return Equation(inputs, output)

    def sizes(self, inputs: Sequence[Shape]) -> dict[str, int]:
        """The size that each letter stands for."""
        terms = self.parsed().inputs
        if len(terms) != len(inputs):
            message = f"gets {count(len(inputs), 'input')}, but its equation has {len(terms)}"
            raise LayerError("input-count", message, "from", "name one input for each term")
        sizes: dict[str, int] = {}
        for term, x in zip(terms, inputs, strict=True):
            for letter, size in _own_sizes(term, x).items():
                both = broadcast((sizes.get(letter, 1),), (size,))
                if both is None:
                    raise _two_sizes(letter, sizes[letter], size)
                sizes[letter] = both[0]
        return sizes

    def output(self, inputs: Sequence[Shape]) -> Shape:
        sizes, letters = self.sizes(inputs), self.parsed().output
        if len(set(letters)) < len(letters) or not sizes.keys() >= set(letters):
            message = f'has the result "{letters}", with a letter that is repeated or new'
            raise LayerError("unknown-axis", message, "equation", "use the inputs' letters, once")
        return Shape(tuple(sizes[letter] for letter in letters), "")

    def macs(self, inputs: Sequence[Shape], y: Shape) -> int:
        if len(inputs) == 1:
            return 0
        equation = self.parsed()
        first, second = map(_own_sizes, equation.inputs, inputs)
        # An axis that only one input really has is summed before the product is taken.
        summed = [
            size
            for letter, size in first.items()
            if letter not in equation.output and size > 1 and second.get(letter, 1) > 1
        ]
        return y.size * math.prod(summed) if summed else 0

    def other_flops(self, inputs: Sequence[Shape], y: Shape) -> int:
        if self.macs(inputs, y):
            return 0
        flops = sum(x.size for x in inputs if x.size > y.size)
        if len(inputs) == 2:
            flops += y.size  # a product for each value
        return flops

    def summary(self, inputs: Sequence[Shape]) -> str:
        return self.equation.replace(" ", "")

    @property
    def autocast(self) -> Autocast:
        return Autocast.HALF

    def backward(self, inputs: Sequence[Shape], y: Shape, how: How) -> Backward:
        return Backward(Keeps.FACTORS, needs=Needs.MATRICES)


def _own_sizes(term: str, x: Shape) -> dict[str, int]:
    if len(term) != len(x.dims):
        message = f'has {count(len(term), "letter")} ("{term}") for an input of {x}'
        raise LayerError("rank-mismatch", message, "equation", "give a letter for each axis")
    sizes: dict[str, int] = {}
    for letter, size in zip(term, x.dims, strict=True):
        if sizes.setdefault(letter, size) != size:
            raise _two_sizes(letter, sizes[letter], size)
    return sizes


def _two_sizes(letter: str, first: int, second: int) -> LayerError:
    message = f'has the sizes {first} and {second} for the letter "{letter}"'
    return LayerError("product-mismatch", message, "equation", "axes of one letter need one size")
