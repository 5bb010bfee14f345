"""Functions of each value: activations, arithmetic, comparisons and casts."""

from functools import reduce
from typing import Any

import torch

from convplan.geometry import MAX_SIZE
from convplan.graph.builder import Weight
from convplan.graph.formulas import Size, present_value
from convplan.graph.nodes import Value
from convplan.readers.errors import NoRule
from convplan.readers.torch.builder import TorchBuilder, is_plain
from convplan.readers.torch.operands import Array, Operand, dtype_name
from convplan.readers.torch.operators.table import (
    ResultLayout,
    axis_of,
    need_floats,
    number,
    operator,
    variant,
)
from convplan.readers.torch.signals import Rejected

Term = Operand | float
"""A tensor, or a number that stands in a tensor's place."""

_SAME_NAME = (
    "relu", "relu6", "silu", "hardswish", "hardsigmoid", "sigmoid", "tanh", "selu", "mish", "abs",
    "exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "square", "reciprocal", "negative", "sign",
    "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "erf", "floor", "ceil", "round",
    "trunc", "logical_not", "isnan", "isinf",
)  # fmt: skip
_UNARY = {name: name for name in _SAME_NAME} | {
    "F.relu": "relu", "F.relu6": "relu6", "F.silu": "silu", "F.softsign": "softsign",
    "neg": "negative", "absolute": "abs", "sgn": "sign", "fix": "trunc", "arcsin": "asin",
    "arccos": "acos", "arctan": "atan", "special_expit": "sigmoid", "special_erf": "erf",
}  # fmt: skip
_KEEP_INTEGERS = (
    "relu", "relu6", "abs", "square", "negative", "sign", "floor", "ceil", "round", "trunc",
)  # fmt: skip
_TESTS = ("logical_not", "isnan", "isinf")
_COMPARISONS = {
    "eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater",
    "ge": "greater_equal",
}  # fmt: skip


def _unary(type: str, build: TorchBuilder, input: Operand) -> Value:
    if input.is_float or type in _TESTS:
        return build.layer(type, [input.value])
    if input.dtype.is_complex:
        raise NoRule
    if type == "square" and input.dtype is torch.bool:
        return build.cast(input.value, torch.int64)
    if type in _KEEP_INTEGERS:
        return build.layer(type, [input.value])
    return build.layer(type, [build.cast(input.value, torch.get_default_dtype())])


def _example(term: Term) -> Any:
    """A term as PyTorch takes it, to be asked about types."""
    if isinstance(term, Operand):
        return term.meta
    return present_value(term)


def common_dtype(first: Term, second: Term) -> torch.dtype:
    """The type in which PyTorch combines two terms."""
    tensors = [term for term in (first, second) if isinstance(term, Operand)]
    if not tensors:
        raise NoRule
    if tensors[0].is_float and tensors[0].dtype is tensors[-1].dtype:
        dtype = tensors[0].dtype
    else:
        dtype = torch.result_type(_example(first), _example(second))
    if dtype.is_complex or isinstance(first, complex) or isinstance(second, complex):
        raise NoRule
    return dtype


def as_value(build: TorchBuilder, term: Term, dtype: torch.dtype) -> Value:
    if isinstance(term, Operand):
        return build.cast(term.value, dtype)
    return build.constant(term, (), dtype)


def as_filling(build: TorchBuilder, term: Term, dtype: torch.dtype) -> Value:
    """What is written into a tensor of this type. A number must fit into it."""
    if isinstance(term, Operand | Size):
        return as_value(build, term, dtype)
    try:
        held = torch.empty(2, dtype=dtype, device="cpu").fill_(term)[0].item()
    except (RuntimeError, OverflowError):
        message = f"fills in {term}, which {dtype_name(dtype)} can't hold"
        raise Rejected(message, "take the limit from torch.finfo or torch.iinfo") from None
    if dtype.is_floating_point:
        return build.constant(term, (), dtype)
    return build.constant(held, (), dtype)


def _combined(
    build: TorchBuilder, type: str, first: Term, second: Term, dtype: torch.dtype
) -> Value:
    return build.elementwise(type, [as_value(build, term, dtype) for term in (first, second)])


def _fits_setting(term: Term) -> bool:
    """Whether it is a number that the keys of `rescale` and `clip` take."""
    return not isinstance(term, Operand) and abs(present_value(term)) <= MAX_SIZE


def _fraction(value: Any) -> Any:
    return value if isinstance(value, Size) else float(value)


def _scaled(build: TorchBuilder, term: Term, factor: float, dtype: torch.dtype) -> Value:
    x = as_value(build, term, dtype)
    if is_plain(factor, 1):
        return x
    if dtype.is_floating_point and _fits_setting(factor):
        return build.layer("rescale", [x], scale=_fraction(factor))
    return build.elementwise("multiply", [x, build.constant(factor, (), dtype)])


def _sum(build: TorchBuilder, type: str, first: Term, second: Term, alpha: float) -> Value:
    dtype, alpha = common_dtype(first, second), number(alpha)
    if dtype is torch.bool:
        if not alpha:
            raise NoRule
        return _combined(build, "logical_or", first, second, dtype)
    factor = alpha if type == "add" else -alpha
    if dtype.is_floating_point and not isinstance(second, Operand):
        if _fits_setting(offset := second * factor):
            return build.layer("rescale", [as_value(build, first, dtype)], offset=_fraction(offset))
    elif dtype.is_floating_point and _fits_setting(first):
        x = as_value(build, second, dtype)
        return build.layer("rescale", [x], scale=_fraction(factor), offset=_fraction(first))
    terms = [as_value(build, first, dtype), _scaled(build, second, alpha, dtype)]
    return build.elementwise(type, terms)


@operator("add", "radd", result=ResultLayout.POINTWISE)
def _add(build: TorchBuilder, input: Term, other: Term, *, alpha: float = 1) -> Value:
    return _sum(build, "add", input, other, alpha)


@operator("sub", "subtract", result=ResultLayout.POINTWISE)
def _subtract(build: TorchBuilder, input: Term, other: Term, *, alpha: float = 1) -> Value:
    return _sum(build, "subtract", input, other, alpha)


@operator("rsub", result=ResultLayout.POINTWISE)
def _subtract_from(build: TorchBuilder, input: Term, other: Term, alpha: float = 1) -> Value:
    return _sum(build, "subtract", other, input, alpha)


@operator("mul", "multiply", "rmul", result=ResultLayout.POINTWISE)
def _multiply(build: TorchBuilder, input: Term, other: Term) -> Value:
    dtype = common_dtype(input, other)
    if dtype is torch.bool:
        return _combined(build, "logical_and", input, other, dtype)
    if not isinstance(other, Operand):
        return _scaled(build, input, other, dtype)
    if not isinstance(input, Operand):
        return _scaled(build, other, input, dtype)
    return _combined(build, "multiply", input, other, dtype)


def _function(
    build: TorchBuilder, type: str, first: Term, second: Term, dtype: torch.dtype
) -> Value:
    """One of the kinds that take their second term as an input or as `value`."""
    if isinstance(second, Operand):
        return _combined(build, type, first, second, dtype)
    return build.layer(type, [as_value(build, first, dtype)], value=_fraction(second))


def _binary(type: str, build: TorchBuilder, input: Term, other: Term) -> Value:
    dtype = common_dtype(input, other)
    if type in ("divide", "atan2") and not dtype.is_floating_point:
        dtype = torch.get_default_dtype()
    return _function(build, type, input, other, dtype)


def _reversed(type: str, build: TorchBuilder, input: Term, other: Term) -> Value:
    return _binary(type, build, other, input)


@operator("div", "divide", "true_divide", "truediv", result=ResultLayout.POINTWISE)
def _divide(
    build: TorchBuilder, input: Term, other: Term, *, rounding_mode: str | None = None
) -> Value:
    if rounding_mode == "floor":
        return _binary("floor_divide", build, input, other)
    quotient = _binary("divide", build, input, other)
    if rounding_mode is None:
        return quotient
    if rounding_mode != "trunc":
        raise NoRule
    return build.cast(build.layer("trunc", [quotient]), common_dtype(input, other))


@operator("pow", result=ResultLayout.POINTWISE)
def _power(build: TorchBuilder, input: Term, exponent: Term) -> Value:
    return _binary("power", build, input, exponent)


@operator("maximum", result=ResultLayout.POINTWISE)
def maximum(build: TorchBuilder, input: Term, other: Term) -> Value:
    return _combined(build, "maximum", input, other, common_dtype(input, other))


@operator("minimum", result=ResultLayout.POINTWISE)
def minimum(build: TorchBuilder, input: Term, other: Term) -> Value:
    return _binary("minimum", build, input, other)


def _bitwise(type: str, build: TorchBuilder, input: Term, other: Term) -> Value:
    if common_dtype(input, other) is not torch.bool:
        raise NoRule
    return _binary(type, build, input, other)


@operator("bitwise_not", "invert", result=ResultLayout.POINTWISE)
def _invert(build: TorchBuilder, input: Operand) -> Value:
    if input.dtype is not torch.bool:
        raise NoRule
    return build.layer("logical_not", [input.value])


for _name, _type in _UNARY.items():
    variant(_name, _unary, _type, result=ResultLayout.POINTWISE)
for _name, _type in _COMPARISONS.items():
    variant(_name, _binary, _type, result=ResultLayout.POINTWISE)
    if _type != "equal":  # torch.equal compares whole tensors
        variant(_type, _binary, _type, result=ResultLayout.POINTWISE)
for _name in ("and", "or", "xor"):
    variant(f"logical_{_name}", _binary, f"logical_{_name}", result=ResultLayout.POINTWISE)
    for _spelling in (_name, f"r{_name}", f"bitwise_{_name}"):
        variant(_spelling, _bitwise, f"logical_{_name}", result=ResultLayout.POINTWISE)
for _name, _type in {
    "remainder": "remainder", "mod": "remainder", "floor_divide": "floor_divide",
    "floordiv": "floor_divide", "atan2": "atan2", "arctan2": "atan2",
}.items():  # fmt: skip
    variant(_name, _binary, _type, result=ResultLayout.POINTWISE)
for _name, _type in {
    "rdiv": "divide", "rtruediv": "divide", "rpow": "power", "rmod": "remainder",
    "rfloordiv": "floor_divide",
}.items():  # fmt: skip
    variant(_name, _reversed, _type, result=ResultLayout.POINTWISE)


@operator("where", result=ResultLayout.POINTWISE)
def where(build: TorchBuilder, condition: Operand, input: Term, other: Term) -> Value:
    if condition.is_float:
        raise NoRule
    if isinstance(input, Operand) or isinstance(other, Operand):
        dtype = common_dtype(input, other)
    else:
        dtype = torch.result_type(present_value(input), present_value(other))
    choices = [as_value(build, term, dtype) for term in (input, other)]
    return build.elementwise("where", [build.cast(condition.value, torch.bool), *choices])


@operator("Tensor.where", result=ResultLayout.POINTWISE)
def _where_method(build: TorchBuilder, input: Operand, condition: Operand, other: Term) -> Value:
    return where(build, condition, input, other)


@operator("masked_fill")
def masked_fill(build: TorchBuilder, input: Operand, mask: Operand, value: Term) -> Value:
    if mask.dtype is not torch.bool or (isinstance(value, Operand) and value.rank):
        raise NoRule
    fill = as_filling(build, value, input.dtype)
    return build.elementwise("where", [mask.value, fill, input.value])


@operator("clamp", "clip", result=ResultLayout.POINTWISE)
def _clamp(
    build: TorchBuilder, input: Operand, min: Term | None = None, max: Term | None = None
) -> Value:
    bounds = {key: bound for key, bound in (("min", min), ("max", max)) if bound is not None}
    if not bounds:
        raise NoRule
    dtype = reduce(torch.promote_types, [common_dtype(input, bound) for bound in bounds.values()])
    x = build.cast(input.value, dtype)
    are_numbers = all(map(_fits_setting, bounds.values()))
    if are_numbers and (len(bounds) == 1 or bounds["min"] <= bounds["max"]):  # type: ignore[operator]
        return build.layer("clip", [x], **{key: _fraction(b) for key, b in bounds.items()})
    for key, bound in bounds.items():
        type = "maximum" if key == "min" else "minimum"
        x = build.elementwise(type, [x, as_value(build, bound, dtype)])
    return x


@operator("clamp_min", result=ResultLayout.POINTWISE)
def _clamp_min(build: TorchBuilder, input: Operand, min: Term) -> Value:
    return _clamp(build, input, min=min)


@operator("clamp_max", result=ResultLayout.POINTWISE)
def _clamp_max(build: TorchBuilder, input: Operand, max: Term) -> Value:
    return _clamp(build, input, max=max)


@operator("hardtanh", result=ResultLayout.POINTWISE)
def _hardtanh(
    build: TorchBuilder, input: Operand, min_val: float = -1.0, max_val: float = 1.0
) -> Value:
    need_floats(input)
    if is_plain(min_val, 0) and is_plain(max_val, 6):  # nn.ReLU6 calls it so
        return build.layer("relu6", [input.value])
    return _clamp(build, input, min_val, max_val)


@operator("leaky_relu", result=ResultLayout.POINTWISE)
def _leaky_relu(build: TorchBuilder, input: Operand, negative_slope: float = 0.01) -> Value:
    return build.layer("leaky_relu", [input.value], slope=negative_slope)


@operator("elu", result=ResultLayout.POINTWISE)
def _elu(build: TorchBuilder, input: Operand, alpha: float = 1.0) -> Value:
    return build.layer("elu", [input.value], alpha=alpha)


@operator("celu", result=ResultLayout.POINTWISE)
def _celu(build: TorchBuilder, input: Operand, alpha: float = 1.0) -> Value:
    if alpha <= 0:
        raise NoRule
    return build.celu(input.value, alpha)


@operator("gelu", result=ResultLayout.POINTWISE)
def _gelu(build: TorchBuilder, input: Operand, *, approximate: str = "none") -> Value:
    if approximate not in ("none", "tanh"):
        raise NoRule
    return build.layer("gelu", [input.value], approximate=approximate == "tanh")


@operator("softplus", result=ResultLayout.POINTWISE)
def _softplus(build: TorchBuilder, input: Operand, beta: float = 1, threshold: float = 20) -> Value:
    scaled = _scaled(build, input, beta, input.dtype)
    y = build.layer("softplus", [scaled])
    if beta != 1:
        y = build.layer("divide", [y], value=beta)
    if threshold == 20:  # the kind's own
        return y
    if threshold > 20:
        raise NoRule
    is_linear = build.layer("greater", [scaled], value=threshold)
    return build.elementwise("where", [is_linear, input.value, y])


@operator("prelu", result=ResultLayout.MAP)
def _prelu(build: TorchBuilder, input: Operand, weight: Operand) -> Value:
    need_floats(input, weight)
    if weight.rank > 1 or (weight.numel > 1 and not 2 <= input.rank <= 5):
        raise NoRule
    weights = {"slope": Weight(weight.weight)}
    if weight.numel == 1:
        return build.layer("prelu", [input.value], weights=weights)
    x = build.as_map(input.value, channels_first=True)
    if input.sizes[1] != weight.numel:
        raise Rejected(
            f"expects {weight.numel} channels, but gets {input.dims[1]}",
            f"give it num_parameters={input.dims[1]}",
            "channels-mismatch",
        )
    return build.layer("prelu", [x], weights=weights, slopes="channel")


def _softmax(
    type: str, build: TorchBuilder, input: Operand, dim: int, dtype: torch.dtype | None = None
) -> Value:
    if isinstance(dtype, bool):  # ATen's half_to_float
        dtype = torch.float32 if dtype else None
    if dtype is None:
        need_floats(input)
    elif not dtype.is_floating_point:
        raise NoRule
    axis_of(dim, input.rank)
    return build.layer(type, [build.cast(input.value, dtype or input.dtype)], axis=dim)


for _name in ("softmax", "log_softmax"):
    variant(_name, _softmax, _name)
    variant(f"special_{_name}", _softmax, _name)


# Casts and copies


def _cast(dtype: torch.dtype, build: TorchBuilder, input: Operand) -> Value | Operand:
    if dtype is input.dtype:
        return input
    if input.dtype.is_complex or dtype.is_complex:
        raise NoRule
    return build.cast(input.value, dtype)


for _name, _dtype in {
    "float": torch.float32, "double": torch.float64, "half": torch.float16,
    "bfloat16": torch.bfloat16, "long": torch.int64, "int": torch.int32, "short": torch.int16,
    "char": torch.int8, "byte": torch.uint8, "bool": torch.bool,
}.items():  # fmt: skip
    variant(f"Tensor.{_name}", _cast, _dtype, result=ResultLayout.SAME)


@operator("to", result=ResultLayout.SAME)
def _to(
    build: TorchBuilder, input: Operand, *targets: object, device: object = None,
    dtype: torch.dtype | None = None, non_blocking: bool = False, copy: bool = False,
    memory_format: torch.memory_format | None = None,
) -> Value | Operand:  # fmt: skip
    """A plan is the same on every device, so only the type counts."""
    flags = [target for target in targets if isinstance(target, bool)]
    if copy or any(flags[1:]) or memory_format not in (None, torch.preserve_format):
        raise NoRule
    for target in targets:
        if isinstance(target, Operand):
            dtype = target.dtype
        elif isinstance(target, torch.dtype):
            dtype = target
    return _cast(dtype or input.dtype, build, input)


@operator("type_as", result=ResultLayout.SAME)
def _type_as(build: TorchBuilder, input: Operand, other: Operand) -> Value | Operand:
    return _cast(other.dtype, build, input)


@operator("type", result=ResultLayout.SAME)
def _type_method(
    build: TorchBuilder, input: Operand, dtype: object, non_blocking: bool = False
) -> Value | Operand:
    if isinstance(dtype, str):  # as in "torch.cuda.FloatTensor"
        dtype = getattr(torch, dtype.rpartition(".")[2], None)
    dtype = getattr(dtype, "dtype", dtype)
    if not isinstance(dtype, torch.dtype):
        raise NoRule
    return _cast(dtype, build, input)


@operator("cpu", "cuda", "positive", "pos", "pin_memory", "requires_grad", result=ResultLayout.SAME)
def _unchanged(
    build: TorchBuilder, input: Operand, device: object = None, non_blocking: bool = False,
    requires_grad: bool = True,
) -> Operand:  # fmt: skip
    return input


@operator("to_copy", result=ResultLayout.POINTWISE)
def _copy_as(
    build: TorchBuilder, input: Operand, *, dtype: torch.dtype | None = None,
    layout: torch.layout | None = None, device: object = None, pin_memory: object = None,
    non_blocking: bool = False, memory_format: torch.memory_format | None = None,
) -> Value | Array:  # fmt: skip
    if layout not in (None, torch.strided):
        raise NoRule
    result = _cast(dtype or input.dtype, build, input)
    return result.source if isinstance(result, Operand) else result


@operator("copy")
def copy_into(build: TorchBuilder, input: Operand, src: Term, non_blocking: bool = False) -> Value:
    if input.dtype.is_complex or (isinstance(src, Operand) and src.dtype.is_complex):
        raise NoRule
    if isinstance(src, Operand) and src.rank > input.rank:
        raise NoRule
    return build.expanded(as_filling(build, src, input.dtype), input.sizes)


@operator("fill")
def _fill(build: TorchBuilder, input: Operand, value: Term) -> Value:
    if isinstance(value, Operand) and value.rank:
        raise NoRule
    return copy_into(build, input, value)


@operator("zero")
def _zero(build: TorchBuilder, input: Operand) -> Value:
    return copy_into(build, input, 0)
