"""The private names of PyTorch that this reader uses.

Any release may change them, so this is the one place to check after an upgrade of PyTorch.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

# Operators and tensors. These are aliases, since a function would add a call to each operator.

OpOverload = torch._ops.OpOverload
OpOverloadPacket = torch._ops.OpOverloadPacket
tree_leaves = _pytree.tree_leaves
make_wrapper_subclass = Tensor._make_wrapper_subclass
without_modes = torch._C.DisableTorchFunction
disabled_torch_function = torch._C._disabled_torch_function_impl


def share_values(first: Tensor, second: Tensor) -> bool:
    """Whether one is a view of the other, or both are of a third."""
    return bool(torch._C._is_alias_of(first, second))  # type: ignore[attr-defined]


def stored_values(sparse: Tensor) -> int:
    return sparse._nnz()


def written_parameters(operator: Any) -> Iterator[tuple[int, str]]:
    """The position and the name of each parameter that an operator of ATen writes into."""
    for position, parameter in enumerate(operator._schema.arguments):
        if parameter.alias_info and parameter.alias_info.is_write:
            yield position, parameter.name


class InAten(TorchDispatchMode):
    """Hands `dispatch` the operators that a function of PyTorch's C++ library calls."""

    def __init__(self, dispatch: Callable[[Any, Any, Any], Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.dispatch = dispatch

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or else PyTorch takes a second to import its compiler

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.dispatch(func, args, kwargs)


def is_in_own_function() -> bool:
    """Whether the `forward` of an autograd Function is running. `no_grad` leaves this flag on."""
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


def leaves_behind(x: Tensor) -> Iterator[Tensor]:
    """The tensors that get a gradient from a real one, by autograd's own records."""
    waiting, seen = [x.grad_fn], set()
    while waiting:
        step = waiting.pop()
        if step is not None and step not in seen:
            seen.add(step)
            waiting += [earlier for earlier, _ in step.next_functions]
            if hasattr(step, "variable"):
                yield step.variable


# Modules

PARAMETERS_ATTRIBUTE = "_parameters"
BUFFERS_ATTRIBUTE = "_buffers"
CHILDREN_ATTRIBUTE = "_modules"


def class_name(module: nn.Module) -> str:
    """The name of a module's class, as it was before any parametrization."""
    name = type(module).__name__
    if "parametrizations" in module._modules:
        return name.removeprefix("Parametrized")
    return name


# The compiler


def is_compiler_imported() -> bool:
    return "torch._dynamo" in sys.modules


def is_compiled(module: object) -> bool:
    """Whether this is the wrapper that `torch.compile` puts around a module."""
    return type(module).__name__ == "OptimizedModule"


def original_of(compiled: nn.Module) -> nn.Module:
    return compiled.get_submodule("_orig_mod")


def plain_path(path: str) -> str:
    """A path without the steps that wrappers add."""
    return path.replace("._orig_mod", "").removeprefix("_orig_mod.")


# Distributions

SAMPLE_CHECK_METHOD = "_validate_sample"
