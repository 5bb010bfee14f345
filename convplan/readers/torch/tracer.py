"""Catching each call that a model makes of PyTorch, and choosing how to read it.

In order of preference: a call on constants is computed; one with an entry in the table is
translated; any other is followed into the operators that it calls; and an operator of ATen that
has no entry becomes an opaque layer.
"""

import math
import re
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from convplan.diagnostics import CallError
from convplan.graph.formulas import has_sizes
from convplan.graph.nodes import Value
from convplan.readers.errors import NoRule
from convplan.readers.torch import oracle
from convplan.readers.torch.aliases import bring_up_to_date
from convplan.readers.torch.builder import TorchBuilder
from convplan.readers.torch.calls import Call, body_of, identify, mapped, tensors_in
from convplan.readers.torch.losses import LOSSES, check_loss
from convplan.readers.torch.opaque import opaque
from convplan.readers.torch.operands import Array, Operand
from convplan.readers.torch.operators import OPERATORS
from convplan.readers.torch.operators.table import OperatorEntry, ResultLayout
from convplan.readers.torch.private import InAten, OpOverload, tree_leaves
from convplan.readers.torch.signals import CannotGoOn, NeedsValues, OwnFault, Refusal, Rejected
from convplan.readers.torch.symbols import SYMBOLS, as_number, as_size, pinned
from convplan.readers.torch.taping import Taping
from convplan.readers.torch.tensors import Tensors, Traced
from convplan.readers.torch.translate import Translation
from convplan.text import described

_SAME_AT_EVERY_SIZE = {
    "dim", "ndim", "ndimension", "dtype", "is_floating_point", "is_complex", "is_cuda", "is_cpu",
    "is_meta", "is_mps", "is_xpu", "is_nested", "is_sparse", "is_quantized", "is_leaf", "layout",
    "requires_grad", "grad", "grad_fn", "element_size", "itemsize", "get_device", "version",
    "set requires_grad", "register_hook", "is_contiguous", "hash", "result_type", "names",
    "set_grad_enabled", "sym_int", "sym_float", "sym_max", "sym_min", "repr", "format",
}  # fmt: skip
"""Questions that the tensor, or the number, answers itself."""
_ASK_FOR_SIZES = {"shape", "size", "numel", "nelement", "len"}
_READ_ONLY_THE_TYPE = {"new", "new_tensor", "new_empty_strided", "randint_like"}
_PLACEMENT = ("device", "requires_grad", "layout", "pin_memory", "memory_format", "generator")
_MOST_COMPUTED_VALUES = 2**26
"""A larger constant is made without values."""
_MATRIX_PRODUCTS = {"mm", "matmul", "spmm", "sparse_mm"}
_HALVES = {torch.float16, torch.bfloat16}
_CPU = torch.device("cpu")


class Tracer(TorchFunctionMode):
    def __init__(self, build: TorchBuilder, names: Mapping[int, str]) -> None:
        super().__init__()
        self.build = build
        self.tensors = Tensors(build, names, self.dispatch)
        self.taping = Taping(build)
        self.before_layers: Callable[[str], None] | None = None
        """Called with an operator's name before its layers are added, to set `build.origin`."""
        self.autocast = False
        """Under autocast, a call may get tensors of 16 bits beside those of 32."""
        self._is_busy = False  # its own calls of PyTorch are not the model's
        self._followed: set[object] = set()

    def __torch_function__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        function = identify(func)
        if self._is_busy or function.name in _SAME_AT_EVERY_SIZE:
            return func(*args, **kwargs or {})
        self._is_busy = True
        call = Call(function, args, kwargs or {})
        try:
            return self._read(call, is_aten=False)
        except Exception as error:
            if self._is_own_fault(error, call):
                raise OwnFault(described(error)) from error
            raise
        finally:
            self._is_busy = False

    def _is_own_fault(self, error: Exception, call: Call) -> bool:
        """True for an error that arose in our code, on a call that PyTorch itself takes."""
        if isinstance(error, Refusal | CallError) or self.build.graph.errors:
            return False
        *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
        is_ours = innermost.f_globals.get("__name__", "").startswith("convplan.")
        if not is_ours or innermost.f_code is Call.run.__code__:
            return False
        try:
            oracle.on_meta(call.mapped(self._as_argument))
        except Exception:
            return False
        return True

    def dispatch(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any] | None) -> Any:
        """Read an operator of ATen. What called it has seen the sizes as plain numbers."""
        call, was_busy = Call(identify(func), args, kwargs or {}), self._is_busy
        self._is_busy = True
        try:
            tensors = tensors_in(call.leaves())
            if call.function.name not in ("detach", "alias") and self._follow_the_input(tensors):
                self.build.graph.conditions.fixed = True
            return self._read(call, is_aten=True)
        finally:
            self._is_busy = was_busy

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Read the calls that PyTorch code makes, as if it were the model's own."""
        self._is_busy = False
        try:
            with self:
                yield
        finally:
            self._is_busy = True

    def _read(self, call: Call, is_aten: bool) -> Any:
        name = call.function.name
        if name == "device":
            return _CPU
        if (empties := self.tensors.cut_to_nothing) and not call.function.joins:
            self.build.graph.conditions.fixed |= any(id(x) in empties for x in call.leaves())
        if name == "empty" and self.tensors.lazy:  # a lazy layer is making its weights
            call = call.mapped(pinned)
        if name in _ASK_FOR_SIZES:
            return self._sizes(call)
        call = _simplified(call)
        entry, leaves = call.function.entry, call.leaves()
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        has_symbols = self.build.varying is not None and any(type(x) in SYMBOLS for x in leaves)
        if (entry and entry.result is ResultLayout.CREATED) or name in _READ_ONLY_THE_TYPE:
            return self._create(call, has_symbols)
        if self._is_on_constants(call, tensors):
            if not has_symbols:
                return self.tensors.compute(call, tensors)
            if entry is None and not call.function.is_python:
                return self.tensors.compute(call.mapped(pinned), tensors)
        if call.function.gives_values:
            return self._values(call, tensors[0])
        if name == "set data":
            return self.tensors.replace(*tensors)
        return self._read_as_layers(call, name, tensors, is_aten)

    def _read_as_layers(self, call: Call, name: str, tensors: list[Tensor], is_aten: bool) -> Any:
        if self.before_layers and not self._followed:
            self.before_layers(name)
        if isinstance(call.kwargs.get("out"), Tensor):
            return self._into_out(call)
        if self.autocast and not call.writes and _mixes_precisions(tensors):
            call = call.mapped(self._in_single_precision)
            tensors = tensors_in(call.leaves())
        if name in LOSSES and call.function.is_python and not self.build.graph.errors:
            self._check_loss(self._prepare(call, tensors))
        return self._add_layers(call, tensors, is_aten)

    def _in_single_precision(self, argument: object) -> object:
        if not isinstance(argument, Tensor) or argument.dtype not in _HALVES:
            return argument
        with self._reading():
            return argument.float()

    def _check_loss(self, call: Call) -> None:
        build, start = self.build, self.build.checkpoint()
        try:
            check_loss(build, call, self.taping.has_gradient)
        except Rejected as why:
            sources = [x.source for x in call.args[:2]]
            build.fail(call.function.name, [x for x in sources if isinstance(x, Value)], why)
            if not build.stops_at_error:
                raise CannotGoOn from None
            found = build.graph.errors[-1]
            build.roll_back(start)
            raise Refusal(found) from None

    def _add_layers(self, call: Call, tensors: list[Tensor], is_aten: bool) -> Any:
        entry = _entry_for(call, tensors)
        if entry is not None and tensors:
            with suppress(NoRule):
                if entry.result is ResultLayout.COMPOSITE:
                    return self._compose(entry, call)
                return self._translate(entry, call, tensors)
        function = call.function
        if function.fallback and function.fallback not in self._followed:
            with suppress(NoRule), self._following(function.fallback):
                return self._compose(function.fallback, call)
        if function.is_python and function.run not in self._followed:
            return self._follow_python(call)
        if not is_aten:
            return self._follow_into_aten(call)
        with InAten(self.dispatch):
            result = function.run.decompose(*call.args, **call.kwargs)
        if result is not NotImplemented:
            return result
        return self._without_rule(call, tensors)

    # Calls that need no layer

    def _follow_the_input(self, tensors: Sequence[Tensor]) -> bool:
        """Whether any of these has a size that is kept as a formula."""
        if self.build.varying is None:
            return False
        return any(has_sizes(x.operand.sizes) for x in tensors if isinstance(x, Traced))

    def _sizes(self, call: Call) -> Any:
        x, name = call.args[0], call.function.name
        if self.build.varying is None or not isinstance(x, Traced):
            return call.run()
        sizes = x.operand.sizes
        if name in ("numel", "nelement"):
            return as_number(math.prod(sizes))
        if name == "len":
            return as_number(sizes[0])
        axes = [*call.args[1:], *call.kwargs.values()]
        if axes and axes[0] is not None:
            return as_number(sizes[axes[0]])
        return torch.Size([as_number(size) for size in sizes])

    def _is_on_constants(self, call: Call, tensors: Sequence[Tensor]) -> bool:
        if call.function.is_product and all(x.numel() for x in tensors):
            return False
        if tensors and (call.writes or call.function.name in ("data", "set data")):
            if self.tensors.is_being_made(tensors[0]):
                return all(map(self.tensors.is_constant, tensors[1:]))
            if call.writes and self.tensors.has_traced_views(tensors[0]):
                return False
        return all(map(self.tensors.is_constant, tensors))

    def _values(self, call: Call, x: Tensor) -> Any:
        if not self._has_values(x):
            raise NeedsValues(call.function.name)
        return call.function.run(self.tensors.operand(x).values(), *call.args[1:], **call.kwargs)

    def _create(self, call: Call, has_symbols: bool) -> Tensor:
        """A tensor that is made from sizes."""
        name = call.function.name
        is_like = name.endswith("_like")
        template = None  # the tensor whose type it takes, and perhaps whose sizes
        if is_like or name.startswith("new"):
            template = tensors_in(call.leaves())[0]
        if name in ("new", "new_tensor"):
            data = call.args[-1]
            is_copy = isinstance(data, Tensor) and data is not template
            if is_copy and not self.tensors.is_constant(data):
                return self._copy_of(data, call.kwargs.get("dtype") or call.args[0].dtype)
        real = self._real_creation(call, template, is_like)
        has_formulas = is_like and self._follow_the_input(tensors_in(template))
        if not has_symbols and not has_formulas:
            return real
        entry, start = call.function.entry, self.build.checkpoint()
        args, keywords = call.mapped(self._as_argument).for_entry()
        keywords = {key: value for key, value in keywords.items() if key not in _PLACEMENT}
        with suppress(NoRule, TypeError):
            if entry is not None and real.numel():
                value = entry.translate(self.build, *args, **keywords | {"dtype": real.dtype})
                if value.shape and value.shape.dims == real.shape:
                    made = self.tensors.traced(value, value.shape.dims, real.dtype)
                    made.operand.known = real
                    return made
        self.build.roll_back(start)
        call.mapped(pinned)  # which records the present sizes as conditions
        if is_like:
            self.build.graph.conditions.fixed = True
        return real

    def _copy_of(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        with self._reading():
            return x.to(dtype).clone()

    def _real_creation(self, call: Call, template: Tensor | None, is_like: bool) -> Tensor:
        def plain(argument: Any) -> Any:
            if template is not None and argument is template:
                sizes = template.shape if is_like else (0,)
                device = "cpu" if math.prod(sizes) <= _MOST_COMPUTED_VALUES else "meta"
                return torch.empty(sizes, dtype=template.dtype, device=device)
            if isinstance(argument, Traced):
                return argument.operand.values()
            if type(argument) in SYMBOLS:
                return argument.formula.now()
            return argument

        real = call.mapped(plain)
        sizes = tree_leaves(real.args)
        takes_sizes = call.function.name.removeprefix("new_") in ("zeros", "ones", "empty", "randn")
        if takes_sizes and math.prod(n for n in sizes if type(n) is int) > _MOST_COMPUTED_VALUES:
            return real._replace(kwargs=real.kwargs | {"device": "meta"}).run()  # type: ignore[no-any-return]
        made: Tensor = self.tensors.compute(real, tensors_in(real.leaves()))
        if "empty" in call.function.name:
            made.detach().zero_()  # what lay in that memory must not reach the graph
        return made

    # Calls that become layers

    def _as_argument(self, argument: object) -> object:
        if isinstance(argument, Tensor):
            return self.tensors.operand(argument)
        return as_size(argument)

    def _prepare(self, call: Call, tensors: Sequence[Tensor]) -> Call:
        """The call with Operands for its tensors, each holding all that was written into it."""
        if call.writes:
            self.tensors.will_be_written(tensors[0])
        for x in tensors:
            self.up_to_date(x)
        return call.mapped(self._as_argument)

    def up_to_date(self, x: Tensor) -> Operand:
        if not isinstance(x, Traced) and (origin := self.tensors.untraced_view(x)):
            repeated = self._add_layers(origin, tensors_in(origin.leaves()), is_aten=False)
            self.tensors.link_view(origin, repeated)
        operand = self.tensors.operand(x)
        bring_up_to_date(operand)
        return operand

    def _translate(self, entry: OperatorEntry, call: Call, tensors: list[Tensor]) -> Any:
        prepared = self._prepare(call, tensors)
        translation = Translation(self.tensors, entry, prepared, tensors)
        if not call.function.joins and any(0 in x.dims for x in translation.operands):
            raise NoRule
        before = [(x, x.source) for x in translation.operands]
        try:
            result = translation.result()
        except NoRule:
            # The meta kernels, which come next, take much that the real ones refuse.
            is_last_step = isinstance(call.function.run, OpOverload)
            can_ask = is_last_step and oracle.is_small(translation.operands)
            if can_ask and (refusal := oracle.refusal(prepared)):
                raise refusal from None
            raise
        self._tape(call, translation.start.nodes, before, result)
        self._keep_known_values(prepared, tensors, result)
        return result

    def _without_rule(self, call: Call, tensors: list[Tensor]) -> Any:
        prepared = self._prepare(call, tensors)
        before = [(x, x.source) for x in map(self.tensors.operand, tensors)]
        start = len(self.build.graph.nodes)
        result = opaque(self.tensors, prepared, tensors)
        self._tape(call, start, before, result)
        self._keep_known_values(prepared, tensors, result)
        return result

    def _tape(
        self, call: Call, start: int, before: list[tuple[Operand, Value | Array]], result: Any
    ) -> None:
        """`start` is how many layers there were before the call."""
        results = [x.operand for x in tensors_in(result) if isinstance(x, Traced)]
        if call.writes and before:
            results = [before[0][0]]
        if before:
            self.taping.record(call, self.build.graph.nodes[start:], before, results)

    def _keep_known_values(self, call: Call, tensors: Sequence[Tensor], result: Any) -> None:
        """What is computed from constants alone has values, even where it needed layers."""
        if all(map(self._has_values, tensors)) and self._can_compute(result):
            real = oracle.with_known_values(call)
            reals = tensors_in(self.tensors.compute(real, tensors_in(real.leaves())))
            for traced, known in zip(tensors_in(result), reals, strict=False):
                if isinstance(traced, Traced):
                    traced.operand.known = known
        elif call.writes:
            target = self.tensors.operand(tensors[0])
            target.known = None
            if target.memory:
                target.memory.has_values = False

    def _can_compute(self, result: Any) -> bool:
        is_small = all(x.numel() <= _MOST_COMPUTED_VALUES for x in tensors_in(result))
        return is_small and not self.build.graph.errors

    def _has_values(self, x: Tensor) -> bool:
        known = self.tensors.operand(x).known
        return known is not None and not known.is_meta

    def _compose(self, entry: OperatorEntry, call: Call) -> Any:
        args, keywords = call.for_entry()
        with self._reading():
            self.taping.composites.append(call.function.name)
            try:
                result = entry.translate(*args, **keywords)
            except TypeError as error:
                if error.__traceback__ and error.__traceback__.tb_next:
                    raise
                raise NoRule from None  # the entry has no such parameters
            finally:
                self.taping.composites.pop()
            if call.writes:
                return args[0].copy_(result)
            return result

    def _into_out(self, call: Call) -> Tensor:
        keywords = dict(call.kwargs)
        out: Tensor = keywords.pop("out")
        prepared = call.mapped(self._as_argument)
        operands = [x for x in prepared.leaves() if isinstance(x, Operand)]
        if oracle.is_small(operands):
            oracle.on_cpu(prepared)  # which raises on a wrong type
        result = self._read(call._replace(kwargs=keywords), is_aten=False)
        if out.shape != result.shape:  # PyTorch resizes it
            self.tensors.replace(out, result)
            return result  # type: ignore[no-any-return]
        with self._reading():
            return out.copy_(result)

    @contextmanager
    def _following(self, code: object) -> Iterator[None]:
        """Code that calls the very function which it stands for must not be followed again."""
        self._followed.add(code)
        try:
            yield
        finally:
            self._followed.discard(code)

    def _follow_python(self, call: Call) -> Any:
        with self._following(call.function.run), self._reading():
            return body_of(call.function.run)(*call.args, **call.kwargs)

    def _on_the_cpu(self, argument: object) -> object:
        """An array without values, as a tensor that seems to be where the traced ones are."""
        if not isinstance(argument, Tensor) or not argument.is_meta:
            return argument
        operand = self.up_to_date(argument)
        twin = self.tensors.traced(operand.source, operand.dims, operand.dtype, operand.meta)
        twin.operand = operand
        return twin

    def _follow_into_aten(self, call: Call) -> Any:
        if not call.writes and any(isinstance(x, Traced) for x in call.leaves()):
            call = call.mapped(self._on_the_cpu)  # some functions compare their tensors' devices
        try:
            with InAten(self.dispatch):
                result = call.mapped(pinned).run()
        except RuntimeError as error:
            if re.search("data is not allocated|data pointer", str(error)):
                raise NeedsValues(call.function.name) from None  # it read them without an operator
            raise
        # An answer that is no tensor, such as a stride, may have come from the sizes.
        is_answer = result is not None and not isinstance(result, str) and not tensors_in(result)
        if is_answer and self._follow_the_input(tensors_in(call.leaves())):
            self.build.graph.conditions.fixed = True
        return result


def _simplified(call: Call) -> Call:
    """The same call, without a tensor of which it takes only the type, and without a GPU."""
    name = call.function.name
    if name in ("to", "type_as") and len(call.args) == 2 and isinstance(call.args[1], Tensor):
        return Call(identify(Tensor.to), (call.args[0], call.args[1].dtype), call.kwargs)
    if name in ("cuda", "cpu"):
        return Call(identify(Tensor.to), (call.args[0], _CPU), {})
    if name in ("getitem", "setitem"):
        x, index, *value = call.args
        return call._replace(args=(x, _plain_index(index), *value))
    return call


def _mixes_precisions(tensors: Sequence[Tensor]) -> bool:
    dtypes = {x.dtype for x in tensors} & {*_HALVES, torch.float32}
    return len(dtypes) > 1


def _entry_for(call: Call, tensors: Sequence[Tensor]) -> OperatorEntry | None:
    if call.function.name == "getitem" and len(tensors) > 1:
        return OPERATORS["getitem by tensors"]
    if call.function.name in _MATRIX_PRODUCTS and tensors[0].layout is not torch.strided:
        return OPERATORS["sparse product"]
    return call.function.entry


def _plain_index(index: object) -> object:
    """What stands in square brackets, with tensors for its lists and numbers for its scalars."""
    if isinstance(index, list) and any(item is None or type(item) is slice for item in index):
        index = tuple(index)  # PyTorch still takes such a list for a tuple
    items = index if isinstance(index, tuple) else (index,)
    return tuple(map(_plain_item, items))


def _plain_item(item: Any) -> object:
    if isinstance(item, Tensor):
        is_number = type(item) is Tensor and item.dim() == 0 and item.dtype is torch.int64
        if is_number and not item.is_meta:
            return int(item)
        return item
    is_sequence = isinstance(item, list | tuple | range) or getattr(item, "ndim", 0) > 0
    if is_sequence and len(item) and not tensors_in(item):
        return torch.as_tensor(mapped(item, pinned), device="cpu")
    return item
