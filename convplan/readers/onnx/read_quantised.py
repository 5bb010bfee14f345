"""Quantised models: the pairs of QuantizeLinear and DequantizeLinear, and the QLinear operators.

A runtime fuses each pair into the operators around it, and works on whole numbers throughout. So
the pairs become no layers: they decide each tensor's type. Scales and zero points are left out.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from onnx import NodeProto, TensorProto

from convplan.dtypes import NETWORK_DTYPES
from convplan.readers.errors import NoRule
from convplan.readers.onnx.constants import Invalid, KnownTensor, dtype_of, type_name
from convplan.readers.onnx.operation import TRANSLATIONS, Operation, Results, Tensor, reads
from convplan.readers.onnx.signatures import signature_of
from convplan.readers.onnx.survey import Survey
from convplan.text import count

_FUSED_ACTIVATIONS = ("Relu", "Clip")


class Plain(NamedTuple):
    """The operator that a quantised one stands for."""

    operator: str
    inputs: slice | tuple[int, ...]  # which inputs are not scales or zero points
    zero_point: int  # the position of the output's, whose type the output has


_ON_WHOLE_NUMBERS = {
    "QLinearConv": Plain("Conv", (0, 3, 8), zero_point=7),
    "QLinearMatMul": Plain("MatMul", (0, 3), zero_point=7),
    "com.microsoft.QGemm": Plain("Gemm", (0, 3, 6), zero_point=8),
    "com.microsoft.QLinearAdd": Plain("Add", (0, 3), zero_point=7),
    "com.microsoft.QLinearMul": Plain("Mul", (0, 3), zero_point=7),
    "com.microsoft.QLinearConcat": Plain("Concat", slice(2, None, 3), zero_point=1),
    "com.microsoft.QLinearSigmoid": Plain("Sigmoid", (0,), zero_point=4),
    "com.microsoft.QLinearLeakyRelu": Plain("LeakyRelu", (0,), zero_point=4),
    "com.microsoft.QLinearSoftmax": Plain("Softmax", (0,), zero_point=4),
    "com.microsoft.QLinearAveragePool": Plain("AveragePool", (0,), zero_point=4),
    "com.microsoft.QLinearGlobalAveragePool": Plain("GlobalAveragePool", (0,), zero_point=4),
}


def quantised_dtype(survey: Survey, constants: Mapping[str, KnownTensor]) -> str | None:
    """The type that most activations of a quantised model have. None for any other model."""
    types: Counter[str] = Counter()
    for node in survey.nodes:
        if node.op_type != "QuantizeLinear" or not survey.makes_activation(node):
            continue
        if not survey.uses[node.output[0]]:
            continue
        element_type: int = TensorProto.UINT8
        if len(node.input) > 2 and (zero_point := constants.get(node.input[2])):
            element_type = zero_point.element_type
        types[type_name(element_type)] += 1
    return next((dtype for dtype, _ in types.most_common() if dtype in NETWORK_DTYPES), None)


def _need_quantised(op: Operation) -> None:
    if not op.builder.is_quantised:
        raise NoRule("it works on quantised values in a network of floats")


def _check_scales(op: Operation) -> None:
    scales = op.dims(1)
    is_per_channel = len(scales) == 1 and scales != (1,) and not op.get("block_size")
    if is_per_channel and (op.opset < 13 or scales[0] != op.dims()[op.axis()]):
        raise Invalid(f"it has {count(scales[0], 'scale')}, and not one for each channel")


# The attributes say how the scales apply, and how values are rounded.
_SCALING = "axis block_size output_dtype precision saturate"


@reads("QuantizeLinear", attributes=_SCALING)
def _quantize(op: Operation) -> Tensor:
    _check_scales(op)
    x, dtype = op.tensor(0), dtype_of(op.output_types[0])
    if isinstance(x, KnownTensor) and x.stored and x.is_learned:
        stored = x.stored._replace(dtype=dtype)
        return replace(x, element_type=op.output_types[0], load=None, stored=stored)
    _need_quantised(op)
    return op.builder.cast(op.value(), dtype)


@reads("DequantizeLinear", attributes=_SCALING)
def _dequantize(op: Operation) -> Tensor:
    _check_scales(op)
    x = op.tensor(0)
    if isinstance(x, KnownTensor) and x.stored:
        return replace(x, element_type=op.output_types[0], load=None)
    _need_quantised(op)
    survey, name = op.builder.survey, op.node.output[0]
    if name not in survey.outputs and all(_is_fused(survey, use.node) for use in survey.uses[name]):
        return x
    return op.builder.cast(op.value(), dtype_of(op.output_types[0]))


def _is_fused(survey: Survey, node: NodeProto, depth: int = 1) -> bool:
    """True for an operator whose results are quantised again at once, or after an activation."""
    if node.op_type in ("QuantizeLinear", "Shape"):
        return True
    if not survey.outputs.isdisjoint(node.output):
        return False
    for reader, _ in (use for name in filter(None, node.output) for use in survey.uses[name]):
        if reader.op_type in _FUSED_ACTIVATIONS and depth:
            if not _is_fused(survey, reader, depth - 1):
                return False
        elif reader.op_type != "QuantizeLinear":
            return False
    return True


@reads(
    *_ON_WHOLE_NUMBERS,
    attributes="alpha auto_pad axis ceil_mode channels_last count_include_pad dilations group "
    "kernel_shape opset pads strides transA transB",
)
def _on_whole_numbers(op: Operation) -> Results:
    _need_quantised(op)
    if op.get("channels_last"):
        raise NoRule("it has its channels last")
    plain = _ON_WHOLE_NUMBERS[op.full_name]
    everything = range(len(op.inputs))
    if isinstance(plain.inputs, slice):
        positions = list(everything[plain.inputs])
    else:
        positions = [position for position in plain.inputs if position in everything]
    if op.has(plain.zero_point):
        op.output_types[0] = op.input_types[plain.zero_point]
    elif plain.operator == "Gemm":
        op.output_types[0] = TensorProto.FLOAT
    else:
        op.output_types[0] = op.input_types[0]
    opset = op.get("opset", op.opset)
    inner = replace(
        op,
        operator=plain.operator,
        opset=opset,
        inputs=[_unscaled(op, position) for position in positions],
        input_types=[op.input_types[position] for position in positions],
        attributes={**signature_of(plain.operator, opset).defaults, **op.attributes},
    )
    return TRANSLATIONS[plain.operator].translate(inner)


def _unscaled(op: Operation, position: int) -> Tensor | None:
    """An input whose values are not to be used, since they mean nothing without their scale."""
    if not op.has(position):
        return None
    tensor = op.tensor(position)
    if isinstance(tensor, KnownTensor) and tensor.stored:
        return replace(tensor, load=None)
    return tensor
