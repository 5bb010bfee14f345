"""Reading a PyTorch module by running its `forward` on tensors that hold no values.

No operator on those tensors is executed. Each becomes a layer, whose own rule gives the shape
that goes on, so a model that PyTorch would stop in the middle of is still read to its end.
"""

import copy
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from inspect import signature
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as hooks
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from convplan.diagnostics import CallError
from convplan.geometry import layout_for
from convplan.interop.draft import Draft, Tensor
from convplan.interop.torch.operators import OPERATORS
from convplan.interop.tracing.operands import MAX_VALUES, Array, Unsupported
from convplan.interop.tracing.view import View
from convplan.spec.arguments import Sized
from convplan.spec.source import Document

_COPIES = {
    "to", "type", "type_as", "float", "double", "half", "bfloat16", "long", "int", "cpu", "cuda",
    "contiguous", "clone", "detach", "data",
}  # fmt: skip
_IN_PLACE = {"__iadd__", "__isub__", "__imul__", "__itruediv__", "__idiv__", "__ipow__"}
_MOOT_KEYWORDS = {"inplace", "dtype", "_stacklevel"}
_NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}


def read_torch(module: nn.Module, sizes: Mapping[str | None, Sized], name: str | None) -> Document:
    if not isinstance(module, nn.Module):
        raise CallError(f"expected a torch.nn.Module, but got {type(module).__name__}")
    if any(base.__module__.startswith("keras.") for base in type(module).__mro__):
        raise CallError('this is a Keras model; import the file that model.save("m.keras") writes')
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        raise CallError("TorchScript can't be traced; import the module that it was made from")
    module = _with_own_lazies(module)
    draft = Draft(name or type(module).__name__, sizes)
    tracer = _Tracer(draft, module)
    views = {key or "input": _input(draft, key or "input", sized) for key, sized in sizes.items()}
    by_name = views.keys() <= signature(module.forward).parameters.keys() and len(views) > 1
    try:
        inputs = {key: tracer.tensor(view) for key, view in views.items()}
        with _evaluating(module), tracer.naming(), torch.no_grad(), tracer:
            result = module(**inputs) if by_name else module(*inputs.values())
    except Exception as error:
        # A refusal is the likelier cause: what went on from it was only a stand-in.
        if tracer.refusals:
            draft.document(tracer.refusals)
        fault = next((x for x in draft.tensors if not x.sound), None)
        cause = f", after {fault.name or fault.type} could not take its input" if fault else ""
        raise CallError(f"the model's forward raised {described(error)}{cause}") from error
    outputs = [tracer.views.get(x) for x in _tensors(result)]
    if not outputs or None in outputs:
        raise CallError("the model's forward must return tensors that are computed from its input")
    return draft.document([view.output() for view in outputs if view])


def _input(draft: Draft, name: str, given: Sized) -> View:
    sizes, layout = given
    if layout is None:
        batched = len(sizes) > 3
        likely = "N" * batched + layout_for(len(sizes) - batched, first=True)
        raise CallError(f"the input needs a layout, as in {'x'.join(map(str, sizes))}:{likely}")
    x = draft.input(name, sizes, layout)
    return View.of_input(draft, x, sizes[0] if x.shape.batched else 1)


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}".rstrip(": ")


def _with_own_lazies(module: nn.Module) -> nn.Module:
    """Running a lazy module fixes its sizes, so a copy runs, whose lazy arrays hold no values."""
    arrays: list[Any] = [*module.parameters(), *module.buffers()]
    if not any(map(is_lazy, arrays)):
        return module
    memo = {id(x): x for x in arrays}
    memo |= {id(x): type(x)(device="meta") for x in arrays if bool(is_lazy(x))}
    return copy.deepcopy(module, memo)


@contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for part, mode in modes.items():
            part.training = mode


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _on_meta(tree: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda x: x.to("meta"), tree)


class _Tracer(TorchFunctionMode):
    def __init__(self, draft: Draft, module: nn.Module) -> None:
        super().__init__()
        self.draft = draft
        self.paths: dict[int, str] = {id(part): path for path, part in module.named_modules()}
        self.running = [module]
        self.refusals: list[Tensor] = []
        # Tensors hash by identity.
        self.views: dict[torch.Tensor, View] = {}
        self.derived: dict[torch.Tensor, dict[Hashable, int]] = {}  # computed from parameters

    def tensor(self, view: View) -> torch.Tensor:
        x = torch.empty(view.dims, device="meta")
        self.views[x] = view
        return x

    @contextmanager
    def naming(self) -> Iterator[None]:
        def enter(part: nn.Module, inputs: object) -> None:
            self.running.append(part if id(part) in self.paths else self.running[-1])

        def leave(part: nn.Module, inputs: object, output: object) -> None:
            self.running.pop()

        with (
            hooks.register_module_forward_pre_hook(enter),
            hooks.register_module_forward_hook(leave, always_call=True),
        ):
            yield

    def where(self, operator: str, operands: Sequence[torch.Tensor]) -> str:
        """The running module's path, where this operator is what that module is for."""
        part = self.running[-1]
        path = self.paths[id(part)]
        own = set(part.parameters(recurse=False))
        if path and any(True for _ in part.children()) and own.isdisjoint(operands):
            return f"{path}.{operator}"
        return path

    def __torch_function__(
        self,
        func: Any,
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        operands = _tensors([args, kwargs])
        views = [self.views[x] for x in operands if x in self.views]
        if not views:
            return self.constant(func, args, kwargs, operands)
        spelled = (func.__self__ if func.__name__ == "__get__" else func).__name__
        operator = spelled.strip("_")[spelled in _IN_PLACE :]
        if operator in ("shape", "size"):
            sizes = torch.Size(views[0].dims)
            axes = [*args[1:], *kwargs.values()]
            return sizes[axes[0]] if axes else sizes
        if operator == "device":  # constants that the model makes must hold their values
            return torch.device("cpu")
        if operator == "new_tensor":
            return torch.tensor(args[1])
        if operator in _COPIES and (operator != "type" or len(args) > 1):
            return self.tensor(views[0]) if args[0] in self.views else args[0]

        name = self.where(operator, operands)
        try:
            if operator not in OPERATORS:
                raise Unsupported
            result = self.translated(operator, name, args, kwargs)
        except Unsupported as error:
            return self.refused(func, args, kwargs, operator, name, views, str(error))
        if _in_place(spelled, kwargs) and args[0] in self.views:
            self.overwrite(args[0], result, operator, name)
            return args[0]
        if isinstance(result, View):
            return self.tensor(result)
        parts: Any = tuple(
            self.tensor(view or result[0].refused(f"the indices of {operator}", name))
            for view in result
        )
        return torch.return_types.max(parts) if operator == "max" else parts

    def translated(
        self, operator: str, name: str, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        keys = {_NUMPY_KEYWORDS.get(k, k): v for k, v in kwargs.items() if k not in _MOOT_KEYWORDS}
        args = [keys.pop("input"), *args] if "input" in keys else args
        args, keys = tree_map_only(torch.Tensor, self.operand, [args, keys])
        try:
            return OPERATORS[operator](name, *args, **keys)
        except (TypeError, AttributeError, LookupError, ValueError, ArithmeticError) as error:
            raise Unsupported("no layer takes these arguments") from error

    def operand(self, x: torch.Tensor) -> View | Array:
        def values() -> list[float]:
            if x.is_meta or x.numel() > MAX_VALUES:
                raise Unsupported("it needs the values of a tensor that is empty or too large")
            # Single precision spells 0.229 as 0.2290000021457672.
            return [float(f"{value:.7g}") for value in x.flatten().tolist()]

        return self.views.get(x) or Array(tuple(x.shape), self.learned(x), values, id(x))

    def learned(self, x: torch.Tensor) -> dict[Hashable, int]:
        if isinstance(x, nn.Parameter) and not is_lazy(x):
            return {id(x): x.numel()}
        return self.derived.get(x, {})

    def constant(
        self, func: Any, args: Sequence[Any], kwargs: dict[str, Any], operands: list[torch.Tensor]
    ) -> Any:
        """Run an operator that does not touch the input, and note the parameters that it used."""
        if len({x.is_meta for x in operands}) > 1:
            args, kwargs = _on_meta([args, kwargs])
        result = func(*args, **kwargs)
        if learned := {key: n for x in operands for key, n in self.learned(x).items()}:
            self.derived.update(dict.fromkeys(_tensors(result), learned))
        return result

    def refused(
        self,
        func: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        operator: str,
        name: str,
        views: list[View],
        reason: str,
    ) -> Any:
        """Let PyTorch find the shape of what we can't express, so that the rest is read too."""

        def refusal(reason: str) -> Tensor:
            y = self.draft.refuse(operator, name, [view.base for view in views], reason)
            self.refusals.append(y)
            return y

        try:
            result = func(*_on_meta(args), **_on_meta(kwargs))
        except Exception as error:
            needs_values = operator in ("bool", "item", "tolist", "numpy", "array")
            refusal(
                "the model needs a tensor's values" if needs_values else reason or described(error)
            )
            raise
        if not operator.startswith("new_"):  # such a tensor takes only its type from ours
            for x in _tensors(args[:1] if operator == "setitem" else result):
                self.views[x] = views[0].stand_in(refusal(reason), tuple(x.shape))
        return result

    def overwrite(self, x: torch.Tensor, result: View, operator: str, name: str) -> None:
        old, self.views[x] = self.views[x], result
        if old.origin[0] == "cut":  # what it was cut from has changed too
            whole = old.origin[1].base
            for other, view in self.views.items():
                if view.base is whole:
                    reason = "it changes a part of a tensor in place"
                    self.views[other] = view.refused(operator, name, reason=reason)


def _in_place(spelled: str, kwargs: Mapping[str, Any]) -> bool:
    suffixed = spelled.endswith("_") and not spelled.endswith("__")
    return suffixed or spelled in _IN_PLACE or bool(kwargs.get("inplace"))
