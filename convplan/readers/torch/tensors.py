"""The tensors that a model handles while it is read, and the Operand behind each.

What depends on an input or a parameter is Traced, and holds no values. All else is a constant: it
is computed for real, so that the model may branch on it, and joins the graph when a layer needs
it.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from convplan.geometry import Dims
from convplan.graph.nodes import Value
from convplan.readers.torch.builder import TorchBuilder
from convplan.readers.torch.calls import Call, tensors_in
from convplan.readers.torch.operands import Array, Operand, dtype_name
from convplan.readers.torch.operators.table import ResultLayout
from convplan.readers.torch.private import (
    disabled_torch_function,
    make_wrapper_subclass,
    share_values,
)
from convplan.text import dims as spelled_dims

Dispatch = Callable[[Any, Any, Any], Any]
_CPU = torch.device("cpu")


class Traced(Tensor):
    """A tensor without values. To the model it is an ordinary one, on the CPU."""

    operand: Operand
    dispatch: Dispatch

    __torch_function__ = disabled_torch_function  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """Reached by what goes around Python's functions, such as a TorchScript function."""
        tensors = tensors_in([args, list((kwargs or {}).values())])
        return next(x for x in tensors if isinstance(x, Traced)).dispatch(func, args, kwargs)

    def __repr__(self, **options: Any) -> str:  # type: ignore[override]
        sizes = spelled_dims(self.operand.dims) or "one"
        return f"tensor(<{sizes} {dtype_name(self.operand.dtype)}>)"

    def __format__(self, spec: str) -> str:
        return repr(self)

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.clone()


class Tensors:
    """Tells for each tensor what it is to the graph."""

    def __init__(self, build: TorchBuilder, names: Mapping[int, str], dispatch: Dispatch) -> None:
        self.build = build
        self.names = names  # of the registered parameters and buffers, by id
        self.dispatch = dispatch
        # Each of these also keeps its tensor alive, so that no other one gets its id.
        self._operands: dict[int, tuple[Tensor, Operand]] = {}
        self._views: dict[int, tuple[Tensor, Call]] = {}
        self._before_writes: dict[int, tuple[Tensor, Tensor]] = {}
        self._in_graph: dict[int, list[int]] = {}  # a constant, and its views that have Operands
        self._written: set[int] = set()  # the constants that layers have written into
        self._noise: dict[int, Tensor] = {}  # the constants that random numbers have a part in
        self.parameters: dict[int, Array] = {}
        self.cut_to_nothing: dict[int, Tensor] = {}  # empty ones, whose other sizes may vary
        self.lazy: set[int] = set()  # the arrays that get their sizes in this pass

    def traced(
        self, source: Value | Array, dims: Dims, dtype: torch.dtype, meta: Tensor | None = None
    ) -> Traced:
        strides = None if meta is None else meta.stride()
        x: Traced = make_wrapper_subclass(Traced, dims, strides, dtype=dtype, device=_CPU)
        x.operand = Operand(self.build, source, dims, dtype, meta)
        x.dispatch = self.dispatch
        return x

    def empty_like(self, example: Tensor) -> Tensor:
        """No tensor of a graph is empty. One that is has nothing to keep, and is a constant."""
        x = torch.empty(example.shape, dtype=example.dtype, device="cpu")
        if self.build.varying:
            self.cut_to_nothing[id(x)] = x
        return x

    def is_constant(self, x: Tensor) -> bool:
        if isinstance(x, Traced):
            return False
        if isinstance(x, nn.Parameter):
            return id(x) not in self.lazy and x.numel() == 0
        return not self._written or id(self._whole(x)) not in self._written

    def stands_in(self, x: Tensor) -> bool:
        """True for a tensor that lacks its true values, since layers have a part in them."""
        if isinstance(x, Traced):
            return True
        return not isinstance(x, nn.Parameter) and not self.is_constant(x)

    def is_being_made(self, x: Tensor) -> bool:
        """True for a parameter that `forward` has only just made, and may still initialise."""
        is_new = id(x) not in self.names or id(x) in self.lazy
        return isinstance(x, nn.Parameter) and is_new and id(x) not in self._operands

    def has_traced_views(self, x: Tensor) -> bool:
        entry = self._operands.get(id(self._whole(x)))
        return entry is not None and entry[1].memory is not None

    def operand(self, x: Tensor) -> Operand:
        if isinstance(x, Traced):
            return x.operand
        if (entry := self._operands.get(id(x))) is not None:
            return entry[1]
        array = Array(x, self.names.get(id(x)))
        array.is_noise = self._is_noise(x) and not array.is_registered and not array.is_learned
        meta = None
        if x.layout is torch.strided and not x.is_contiguous():
            meta = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")
        operand = Operand(self.build, array, tuple(x.shape), x.dtype, meta)
        if array.is_learned:
            self.parameters[id(x)] = array
        else:
            operand.known = x
            self._in_graph.setdefault(id(self._whole(x)), []).append(id(x))
        self._operands[id(x)] = x, operand
        return operand

    def replace(self, x: Tensor, new: Tensor) -> None:
        """Let a tensor stand for another one from now on. An array of the model stays as it is."""
        operand = self.operand(new)
        if isinstance(x, Traced):
            x.data = self.traced(operand.source, operand.dims, operand.dtype, operand.meta)
            x.operand = operand
            return
        self._operands[id(x)] = x, operand
        self._views.pop(id(x), None)
        self._written.add(id(x))

    # Constants

    def compute(self, call: Call, tensors: list[Tensor]) -> Any:
        """Run an operator on constants, on the CPU or else without values."""
        if "out" in call.kwargs:
            if isinstance(call.kwargs["out"], Tensor):
                self._before_write(call.kwargs["out"])
        elif call.writes and tensors:
            self._before_write(tensors[0])
        result = _on_one_device(call, tensors).run_aside()
        is_given_back = not call.writes and any(result is x for x in tensors)  # as by dropout
        if (call.draws and not is_given_back) or any(map(self._is_noise, tensors)):
            changed = [self._whole(x) for x in tensors[:1] if call.writes]
            self._noise.update({id(x): x for x in [*changed, *tensors_in(result)]})
        entry = call.function.entry
        if entry and entry.result is ResultLayout.VIEW and not call.writes:
            for view in tensors_in(result):
                if view is not tensors[0] and share_values(view, tensors[0]):
                    self._views[id(view)] = view, call
        return result

    def _is_noise(self, x: Tensor) -> bool:
        return id(x) in self._noise or id(self._whole(x)) in self._noise

    def _whole(self, x: Tensor) -> Tensor:
        while id(x) in self._views:
            x = tensors_in(self._views[id(x)][1].leaves())[0]
        return x

    def _before_write(self, x: Tensor) -> None:
        whole = self._whole(x)
        if id(whole) not in self._before_writes and not isinstance(whole, nn.Parameter):
            self._before_writes[id(whole)] = whole, whole.clone()
        if id(whole) not in self._written:
            for stale in self._in_graph.pop(id(whole), []):
                self._operands.pop(stale, None)

    def will_be_written(self, x: Tensor) -> None:
        """From now on, this constant and all that shares its memory go through the graph."""
        if not isinstance(x, Traced | nn.Parameter):
            self._written.add(id(self._whole(x)))

    def untraced_view(self, x: Tensor) -> Call | None:
        """The call that made this view of a constant, if it is yet to be repeated in the graph."""
        if id(x) not in self._views or self.is_constant(x):
            return None
        entry = self._operands.get(id(x))
        if entry and entry[1].memory:
            return None
        return self._views[id(x)][1]

    def link_view(self, call: Call, repeated: Any) -> None:
        """Give a constant's views from this call the Operands of the same views in the graph."""
        siblings = [view for view, origin in self._views.values() if origin is call]
        for view, traced in zip(siblings, tensors_in(repeated), strict=False):
            self._operands[id(view)] = view, self.operand(traced)

    def undo_writes(self) -> None:
        with torch.inference_mode():
            for tensor, before in reversed(self._before_writes.values()):
                if tensor.shape == before.shape and 0 not in tensor.stride():
                    tensor.copy_(before)


def _on_one_device(call: Call, tensors: list[Tensor]) -> Call:
    """A plan is the same on every device, and this machine may lack the one that is asked for."""
    device = _CPU
    if any(x.is_meta for x in tensors):
        device = torch.device("meta")
    if any(x.device != device for x in tensors):
        call = call.mapped(lambda x: x.to(device) if isinstance(x, Tensor) else x)
    if call.kwargs.get("device") is not None:
        call = call._replace(kwargs=call.kwargs | {"device": device})
    if call.function.name == "to" and len(call.args) > 1:
        x, target, *others = call.args
        if isinstance(target, str | int | torch.device):
            call = call._replace(args=(x, device, *others))
    return call
