"""Turning one call into layers by its entry in the table, and giving the model its result."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from convplan.geometry import Dims
from convplan.graph.code import Raised, RefusalReason
from convplan.graph.formulas import Size, has_sizes
from convplan.graph.nodes import Lost, Value
from convplan.readers.errors import NoRule
from convplan.readers.torch import oracle
from convplan.readers.torch.aliases import share_memory, write
from convplan.readers.torch.builder import Checkpoint
from convplan.readers.torch.calls import Call, tensors_in, with_results
from convplan.readers.torch.operands import Array, Operand, dtype_name, dtype_of
from convplan.readers.torch.operators.sequences import UnreadResult
from convplan.readers.torch.operators.table import OperatorEntry, ResultLayout
from convplan.readers.torch.private import share_values
from convplan.readers.torch.signals import Refusal, Rejected
from convplan.readers.torch.stand_ins import stand_ins, values_in
from convplan.readers.torch.tensors import Tensors
from convplan.text import described
from convplan.text import dims as spelled_dims

_UNEXPECTED_ARGUMENTS = (TypeError, AttributeError, LookupError, ValueError, ArithmeticError)


class Translation:
    """One call, whose tensors have become Operands and whose symbolic numbers Sizes."""

    def __init__(
        self, tensors: Tensors, entry: OperatorEntry, call: Call, given: Sequence[Tensor]
    ) -> None:
        self.tensors = tensors
        self.build = tensors.build
        self.entry = entry
        self.call = call
        self.given = given
        self.operands = [tensors.operand(x) for x in given]
        self.start: Checkpoint = self.build.checkpoint()
        self.example: Any = None
        """PyTorch's own result, without values or in miniature, where it was asked for."""

    def result(self) -> Any:
        """What the model gets. Raises NoRule, with nothing built, if the entry can't say."""
        try:
            return self._result()
        except NoRule:
            self.build.roll_back(self.start)
            raise

    def _result(self) -> Any:
        refusal = self._ask_for_example()
        if self.entry.result is ResultLayout.VIEW and refusal is None and self._gives_nothing():
            return self._empty_result()
        try:
            built = self._build()
            if refusal is not None and not self._has_failed():
                raise _as_rejection(refusal)
            if self.call.writes:
                self._need_fit(built)
        except NoRule:
            if refusal is None:
                raise
            built = self._reject(_as_rejection(refusal))
        except Rejected as why:
            built = self._reject(why)
        except Lost:
            built = self._lost()
        if refusal is None and self._has_failed() and self._runs_after_all():
            raise NoRule
        if self.build.stops_at_error and self._has_failed():
            self._raise(refusal)
        if self.call.writes:
            return self._write(built)
        if self.build.graph.errors and _any_lost(values_in(built)):
            return stand_ins(self.tensors, self.call, built)
        return self._as_tensors(built)

    def _empty_result(self) -> Any:
        if self.build.varying and not self._always_gives_nothing():
            self.build.graph.conditions.fixed = True
        return with_results(self.example, self.tensors.empty_like)

    def _ask_for_example(self) -> Exception | None:
        kind, operands = self.entry.result, self.operands
        try:
            if kind is ResultLayout.VIEW:
                self.example = self._view_on_meta()
            elif kind is ResultLayout.PROBED or (
                kind is ResultLayout.POINTWISE and not self._is_usual()
            ):
                self.example = oracle.in_miniature(self.call, operands)
        except Exception as error:
            if kind is not ResultLayout.PROBED:
                return error
        return None

    def _view_on_meta(self) -> Any:
        call = self.call
        if not call.function.name.endswith("dropout"):
            return oracle.on_meta(call)
        meta = self.operands[0].meta
        is_training = call.kwargs["train"] if "train" in call.kwargs else call.args[2]
        rate = call.kwargs["p"] if "p" in call.kwargs else call.args[1]
        if is_training and rate:
            return torch.empty_like(meta)
        return meta  # where it drops nothing, it gives its input back

    def _is_usual(self) -> bool:
        dtype = self.operands[0].dtype
        return (
            dtype.is_floating_point
            and all(x.dtype is dtype and x.is_contiguous for x in self.operands)
            and "memory_format" not in self.call.kwargs
        )

    def _gives_nothing(self) -> bool:
        return all(x.numel() == 0 for x in tensors_in(self.example))

    def _always_gives_nothing(self) -> bool:
        """A slice with plain bounds that is empty at both extremes is empty in between."""
        if self.call.function.name != "getitem" or has_sizes(self.call.leaves()):
            return False
        x = self.operands[0]
        for extreme in (1, 2**20):
            sizes = [extreme if isinstance(size, Size) else size for size in x.sizes]
            try:
                if torch.empty((), device="meta").expand(sizes)[self.call.args[1]].numel():
                    return False
            except (IndexError, RuntimeError):
                return False
        return True

    def _build(self) -> Any:
        args, keywords = self.call.for_entry()
        try:
            built = self.entry.translate(self.build, *args, **keywords)
        except _UNEXPECTED_ARGUMENTS as error:
            raise NoRule from error
        if isinstance(built, Value):
            return self.build.value_of(built)  # an entry may hand on a result that was not read
        return built

    # Errors

    def _has_failed(self) -> bool:
        return len(self.build.graph.errors) > self.start.errors

    def _runs_after_all(self) -> bool:
        """Whether PyTorch takes what our rules refuse, such as a result that is empty."""
        if self.build.graph.errors[-1].rule == "too-large":
            return False
        if self.entry.result is ResultLayout.RECURRENT:
            return False  # its kernels leave the checking of sizes to the module
        if self.entry.result is ResultLayout.VIEW:
            return True
        return oracle.is_small(self.operands) and oracle.refusal(self.call) is None

    def _raise(self, refusal: Exception | None) -> None:
        """Let the model see an exception, as PyTorch would. It may catch it, and go another way."""
        found = self.build.graph.errors[self.start.errors]
        self.build.roll_back(self.start)
        raise Refusal(found) from refusal

    def _inputs(self) -> list[Value]:
        return [x.source for x in self.operands if isinstance(x.source, Value)]

    def _reject(self, why: Rejected) -> Value:
        self.build.roll_back(self.start)
        inputs = self._inputs()
        if _any_lost(inputs):
            return self._lost()  # a stand-in's sizes are a guess, and prove no fault
        return self.build.fail(self.call.function.name.split()[0], inputs, why)

    def _lost(self) -> Value:
        built = [node.output for node in self.build.graph.nodes[self.start.nodes :]]
        lost = [value for value in self._inputs() + built if value.shape is None]
        if not lost:
            raise NoRule
        return lost[-1]

    # Writes in place

    def _need_fit(self, built: Value | Array | Operand) -> None:
        target = self.operands[0]
        if not isinstance(built, Value) or built.shape is None or self._moves_axes():
            return
        sizes = self.build.sizes(built)
        if len(sizes) != target.rank or (sizes is not target.sizes and sizes != target.sizes):
            raise Rejected(
                f"writes {built.shape} in place over {spelled_dims(target.dims) or 'a scalar'}",
                "write it as x = x + y, which may give a larger tensor",
                "join-mismatch",
            )
        if target.is_contiguous or self.call.function.name in ("fill", "zero", "setitem"):
            return
        axes = zip(target.dims, target.meta.stride(), strict=True)
        if any(size > 1 and stride == 0 for size, stride in axes):
            raise Rejected("writes in place into an expanded tensor", "clone() it first")

    def _moves_axes(self) -> bool:
        return self.entry.result is ResultLayout.VIEW and not self.call.function.name.endswith(
            "dropout"
        )

    def _write(self, built: Value | Array | Operand) -> Tensor | None:
        x, target = self.given[0], self.operands[0]
        if self._moves_axes() and self.example is not None:  # as unsqueeze_ does
            self.tensors.replace(x, self._as_tensors(built))
            return x
        if isinstance(built, Operand):
            built = built.source
        if isinstance(built, Value):
            built = self.build.cast(built, target.dtype)
        write(target, built)
        if self.call.function.name == "setitem":
            return None
        return x

    # Results

    def _as_tensors(self, built: Any) -> Any:
        if not isinstance(built, tuple) or isinstance(built, UnreadResult):
            return self._as_tensor(built, self.example)
        examples = self.example or [None] * len(built)
        parts = [self._as_tensor(*pair) for pair in zip(built, examples, strict=True)]
        return type(self.example or built)(parts)

    def _as_tensor(self, part: Value | Array | Operand | UnreadResult | None, example: Any) -> Any:
        if isinstance(part, Operand):
            return self.given[0]
        if isinstance(part, UnreadResult):
            return self.tensors.traced(self.build.attention_weights, part.dims, part.dtype)
        if part is None:
            if example is None:
                return None
            return self.tensors.empty_like(example)
        if self.entry.result is ResultLayout.VIEW:
            return self._as_view(part, example)
        if isinstance(part, Array):
            dims, dtype = tuple(part.tensor.shape), part.tensor.dtype
        else:
            assert part.shape, "a result that is lost gets a stand-in"
            dims = part.shape.dims
            dtype = self._dtype(part) if example is None else example.dtype
            part = self.build.cast(part, dtype)
            if self.build.varying and self.entry.result is ResultLayout.POINTWISE:
                self.build.varying.lay_out_like(part, self.operands)
        return self.tensors.traced(part, dims, dtype, self._layout(dims, dtype, example))

    def _as_view(self, part: Value | Array, example: Tensor) -> Tensor:
        base = self.operands[0]
        if self.build.varying and self.call.function.name in ("view", "view_as"):
            self.build.varying.keep_in_order(base)
        if example is base.meta and part is base.source:
            return self.given[0]
        if isinstance(part, Value) and part.shape and part.shape.dims != example.shape:
            raise NoRule
        view = self.tensors.traced(part, tuple(example.shape), example.dtype, example)
        if share_values(example, base.meta):
            share_memory(view.operand, base)
        return view

    def _dtype(self, value: Value) -> torch.dtype:
        first = self.operands[0].dtype
        if dtype_name(first) == value.dtype:
            return first  # a rare type can't be found by its name
        return dtype_of(value.dtype)

    def _layout(self, dims: Dims, dtype: torch.dtype, example: Tensor | None) -> Tensor | None:
        """The result's strides. None is contiguous."""
        kind, rank = self.entry.result, len(dims)
        if example is not None:
            return oracle.laid_out_like(example, dims)
        if kind is ResultLayout.MAP and rank in (4, 5):
            decide = all if self.call.function.joins else any
            if decide(map(oracle.has_channels_last, self.operands)):
                return oracle.in_order(dims, (0, *range(2, rank), 1), dtype)
        is_batch_first = kind is ResultLayout.RECURRENT and rank == 3 and self.call.args[-1]
        if is_batch_first and dims[:2] == self.operands[0].dims[:2]:
            return oracle.in_order(dims, (1, 0, 2), dtype)
        return None


def _any_lost(values: Sequence[Value]) -> bool:
    return any(value.shape is None for value in values)


def _as_rejection(error: Exception) -> Rejected:
    if "view size is not compatible" in str(error):
        help = "use reshape in place of view, or call contiguous() first"
        message = "views values that do not lie in that order, as after a permute or a slice"
        return Rejected(message, help, facts=RefusalReason.STRIDED_VIEW)
    return Rejected(
        f"raises {described(error)}", facts=Raised(type(error).__name__, str(error).strip())
    )
