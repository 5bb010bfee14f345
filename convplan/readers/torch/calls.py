"""A call of one of PyTorch's functions: what the function is, and its arguments."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from convplan.readers.torch.operators import FALLBACKS, OPERATORS
from convplan.readers.torch.operators.table import OperatorEntry
from convplan.readers.torch.private import OpOverload, OpOverloadPacket

_ASSIGNING = {
    "__iadd__", "__isub__", "__imul__", "__itruediv__", "__idiv__", "__ipow__", "__imod__",
    "__ifloordiv__", "__iand__", "__ior__", "__ixor__", "__ilshift__", "__irshift__",
}  # fmt: skip
_GIVE_VALUES = {
    "item", "tolist", "numpy", "__array__", "__bool__", "__int__", "__float__", "__complex__",
    "__index__", "__contains__", "__dlpack__", "is_nonzero", "_local_scalar_dense", "data_ptr",
    "backward",
}  # fmt: skip
_PRODUCTS = {
    "matmul", "rmatmul", "mm", "bmm", "addmm", "baddbmm", "linear", "einsum", "tensordot", "inner",
    "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d",
    "convolution", "linalg_matmul", "linalg_multi_dot", "scaled_dot_product_attention",
}  # fmt: skip
_DRAWS = re.compile(
    "rand|normal$|uniform|bernoulli|nomial|poisson|exponential|geometric|cauchy|dirichlet"
    "|standard_gamma|orthogonal|dropout|rrelu|gumbel|fractional"
)
_NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}


class KnownFunction(NamedTuple):
    """What the tracer knows of a function before it looks at the arguments."""

    run: Any  # a function, a method or an operator of ATen
    name: str  # as the table spells it
    entry: OperatorEntry | None
    fallback: OperatorEntry | None
    in_place: bool
    gives_values: bool  # to Python, as `item` does
    is_product: bool  # its MACs count even between constants
    is_python: bool

    @property
    def joins(self) -> bool:
        """Whether it lays tensors end to end, and so passes over the empty ones."""
        return self.name in ("cat", "concat", "concatenate")


def _module_and_name(run: Any) -> tuple[str, str]:
    """Where a function belongs, and how it is spelled. Reading an attribute goes by its name."""
    spelled = getattr(run, "__name__", "")
    module = getattr(run, "__module__", None) or "torch"
    if isinstance(run, OpOverload):
        module = "torch" if run.namespace == "aten" else run.namespace
        return module, spelled.partition(".")[0]
    if isinstance(run, OpOverloadPacket):
        return "", spelled  # it arrives again, with its overload chosen
    if spelled == "__get__":
        return module, getattr(run.__self__, "__name__", "")
    if spelled == "__set__":
        return module, "set " + getattr(run.__self__, "__name__", "")
    return module, spelled


@lru_cache(4096)
def identify(run: Any) -> KnownFunction:
    is_python = isinstance(run, FunctionType)
    module, spelled = _module_and_name(run)
    is_special = spelled.startswith("__")
    name = spelled.strip("_")
    if spelled in _ASSIGNING:
        name = name.removeprefix("i")  # __iadd__ is add, in place
    if is_python and module == "torch.nn.functional":
        keys = [f"F.{name}"]
    elif module.partition(".")[0] != "torch" or module == "torch.nn.init":
        keys = []
    elif "Tensor" in getattr(run, "__qualname__", "") and not is_special:
        keys = [f"Tensor.{name}", name]
    else:
        keys = [name]
    in_place = spelled.endswith("_") and not is_special and name != "requires_grad"
    return KnownFunction(
        run=run,
        name=name,
        entry=next((OPERATORS[key] for key in keys if key in OPERATORS), None),
        fallback=next((FALLBACKS[key] for key in keys if key in FALLBACKS), None),
        in_place=in_place or spelled in _ASSIGNING or name == "setitem",
        gives_values=spelled in _GIVE_VALUES,
        is_product=name in _PRODUCTS,
        is_python=is_python,
    )


class Call(NamedTuple):
    function: KnownFunction
    args: Sequence[Any]
    kwargs: dict[str, Any]

    def run(self) -> Any:
        return self.function.run(*self.args, **self.kwargs)

    def run_aside(self) -> Any:
        """The same, but the random numbers that the caller's code draws next stay what they were.

        Setting the generator back after a whole pass would repeat the draws of other threads.
        """
        if not self.draws:
            return self.run()
        state = torch.get_rng_state()
        try:
            return self.run()
        finally:
            torch.set_rng_state(state)

    def mapped(self, change: Callable[[Any], Any]) -> "Call":
        """The call with each argument changed, however deep in lists and slices it stands."""
        args = [mapped(argument, change) for argument in self.args]
        kwargs = {key: mapped(argument, change) for key, argument in self.kwargs.items()}
        return Call(self.function, args, kwargs)

    def leaves(self) -> list[Any]:
        found: list[Any] = []
        _collect(self.args, found)
        if self.kwargs:
            _collect(list(self.kwargs.values()), found)
        return found

    @property
    def writes(self) -> bool:
        """Whether it changes its first tensor."""
        return self.function.in_place or bool(self.kwargs.get("inplace"))

    @property
    def draws(self) -> bool:
        """Whether it draws random numbers."""
        return _DRAWS.search(self.function.name) is not None

    def for_entry(self) -> tuple[list[Any], dict[str, Any]]:
        """The arguments as the table's entries take them."""
        if not self.kwargs:
            return list(self.args), {}
        keys = {_NUMPY_KEYWORDS.get(key, key): value for key, value in self.kwargs.items()}
        keys.pop("inplace", None)
        if keys.get("out") is None:
            keys.pop("out", None)
        return list(self.args), keys


def mapped(argument: Any, change: Callable[[Any], Any]) -> Any:
    kind = type(argument)
    if kind is int or argument is None or kind is bool or kind is float:
        return argument
    if isinstance(argument, list):
        return [mapped(item, change) for item in argument]
    if isinstance(argument, tuple):
        return tuple([mapped(item, change) for item in argument])
    if kind is slice:
        return slice(*mapped((argument.start, argument.stop, argument.step), change))
    return change(argument)


def _collect(arguments: Sequence[Any], found: list[Any]) -> None:
    for argument in arguments:
        kind = type(argument)
        if kind is int or argument is None:
            continue
        if isinstance(argument, (list, tuple)):
            _collect(argument, found)
        elif kind is slice:
            _collect((argument.start, argument.stop, argument.step), found)
        else:
            found.append(argument)


def tensors_in(result: Any) -> list[Tensor]:
    found: list[Any] = []
    _collect([result], found)
    return [leaf for leaf in found if isinstance(leaf, Tensor)]


def with_results(result: Any, change: Callable[[Tensor], Any]) -> Any:
    """An operator's result with each tensor changed. A named tuple keeps its names."""
    if isinstance(result, Tensor):
        return change(result)
    if isinstance(result, list | tuple) and not hasattr(result, "_fields"):
        return type(result)([with_results(part, change) for part in result])
    return result


@lru_cache(1024)
def body_of(function: FunctionType) -> FunctionType:
    """A Python function of PyTorch that does its own work, and does not hand it to the tracer."""
    checks = ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic")
    names = function.__globals__ | dict.fromkeys(checks, lambda *arguments: False)
    body = FunctionType(
        function.__code__, names, function.__name__, function.__defaults__, function.__closure__
    )
    body.__kwdefaults__ = function.__kwdefaults__
    return body
