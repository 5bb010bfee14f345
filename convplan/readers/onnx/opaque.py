"""An operator that no layer expresses, as an `opaque` layer with the shapes that ONNX gives it."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, checker, defs, helper, numpy_helper, shape_inference

from convplan.geometry import Dims
from convplan.graph.nodes import Value
from convplan.readers.errors import NoRule
from convplan.readers.onnx.constants import Invalid, KnownTensor, dtype_of, is_float, present
from convplan.readers.onnx.operation import Operation, Tensor, sizes_of
from convplan.readers.onnx.read_resize import scaled_dims
from convplan.readers.onnx.survey import WEIGHT_POSITIONS, subgraphs

_WITH_PRODUCTS = ("Conv", "MatMul", "Gemm", "Einsum", "Attention", "LSTM", "GRU", "RNN", "Affine")
"""An operator of the standard domain has MACs only if its name holds one of these."""


class TensorType(NamedTuple):
    element_type: int
    dims: Dims | None  # None where any size is not known


def opaque(op: Operation, declared: Mapping[str, TensorType], reason: str) -> list[Tensor | None]:
    """Raises NoRule, with the `reason`, where not even the outputs' shapes are known."""
    if subgraphs(op.node) or any(isinstance(operand, list) for operand in op.inputs):
        raise NoRule(reason)
    inferred = _inferred(op)
    shapes, dtypes = [], []
    positions = [at for at in range(len(op.node.output)) if op.gives(at)] or [0]
    for position in positions:
        name = op.node.output[position]
        found = [types[name] for types in (inferred, declared) if name in types]
        dims = next((each.dims for each in found if each.dims is not None), None)
        if dims is None:
            raise NoRule(f"{reason}, and the file does not tell the shape of its result")
        op.output_types[position] = found[0].element_type
        shapes.append(dims)
        dtypes.append(dtype_of(found[0].element_type))
    builder = op.builder
    tensors = [op.tensor(at) for at in range(len(op.inputs)) if op.has(at)]
    node = builder.add(
        "opaque",
        [builder.placed(tensor) for tensor in tensors if 0 not in sizes_of(tensor)],
        op.name,
        class_name=op.place.class_name,
        operator=op.full_name,
        shapes=shapes,
        dtypes=None if set(dtypes) == {builder.graph.dtype} else dtypes,
        more_params=not op.is_standard and any(map(_may_pack_weights, tensors)),
        known_macs=_macs(op, shapes[0]),
    )
    builder.graph.conditions.fixed = True
    outputs: dict[int, Value] = dict(zip(positions, node.outputs, strict=False))
    return [outputs.get(position) for position in range(len(op.node.output))]


def _may_pack_weights(tensor: Tensor) -> bool:
    """True for a matrix of whole numbers, each of which may hold several quantised weights."""
    if not isinstance(tensor, KnownTensor) or tensor.is_learned:
        return False
    return len(tensor.dims) > 1 and not is_float(tensor.element_type)


def _macs(op: Operation, result: Dims) -> int | None:
    if not op.is_standard:
        return None
    if op.operator in ("MatMulInteger", "QLinearMatMul"):
        return math.prod(result) * op.dims()[-1]
    if op.operator in ("ConvInteger", "QLinearConv"):
        kernel = op.dims(WEIGHT_POSITIONS[op.operator][0])
        return math.prod(result) * math.prod(kernel[1:])
    if any(word in op.operator for word in _WITH_PRODUCTS):
        return None
    return 0


def _inferred(op: Operation) -> dict[str, TensorType]:
    if not op.is_standard:
        return {}
    types, values = {}, {}
    for position, name in enumerate(op.node.input):
        if not name:
            continue
        tensor = op.tensor(position)
        types[name] = helper.make_tensor_type_proto(op.input_types[position], sizes_of(tensor))
        if isinstance(tensor, KnownTensor) and tensor.is_known:
            values[name] = _as_tensor(tensor, name)
    schema = defs.get_schema(op.operator, op.opset)
    opsets = [helper.make_opsetid("", op.opset)]
    try:
        results = shape_inference.infer_node_outputs(schema, op.node, types, values, None, opsets)
    except (shape_inference.InferenceError, checker.ValidationError) as error:
        raise Invalid(str(error).splitlines()[0].rpartition("] ")[2].rstrip(". ")) from None
    found = {}
    for name, result in results.items():
        tensor_type = result.tensor_type
        dims = tuple(axis.dim_value for axis in tensor_type.shape.dim)
        is_known = tensor_type.HasField("shape") and all(size > 0 for size in dims)
        if tensor_type.elem_type:
            found[name] = TensorType(tensor_type.elem_type, dims if is_known else None)
    if scaled := scaled_dims(op):
        found[op.node.output[0]] = TensorType(op.input_types[0], scaled)
    return found


def _as_tensor(constant: KnownTensor, name: str) -> TensorProto:
    array = constant.array
    if constant.has_sizes:
        dtype = helper.tensor_dtype_to_np_dtype(constant.element_type)
        array = np.array(list(map(present, constant.numbers)), dtype).reshape(constant.dims)
    return numpy_helper.from_array(array, name)
