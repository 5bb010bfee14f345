"""The bytes of an ONNX model, with its weights drawn straight into them.

Serialising a whole ModelProto would hold the weights three times. A protobuf message is only its
fields in a row, so the few that enclose the weights are opened by hand, and the weights held once.
"""

import io
import math
from collections.abc import Iterator, Sequence

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto

from convplan.diagnostics import CallError
from convplan.interop.onnx.write_graph import Weight

_MOST_BYTES = 2**31 - 1  # protobuf's limit on a message
_VALUES_AT_ONCE = 2**20
_FIRST_VALUES = {"scale": 1.0, "variance": 1.0, "slope": 0.25}


def need_room(size: int) -> None:
    if size > _MOST_BYTES:
        raise CallError(
            f"the model would take {size / 2**30:,.2f} GiB, but an ONNX file holds under 2 GiB; "
            "make the network smaller, or export it to torch or keras"
        )


def serialise(model: ModelProto, graph: GraphProto, weights: Sequence[Weight]) -> bytes:
    """`model` has no graph yet, and `graph` no initializers."""
    heads, nodes = list(map(_head, weights)), graph.SerializeToString()
    rest = sum(map(len, heads)) + sum(4 * math.prod(weight.shape) for weight in weights)
    start = model.SerializeToString() + _opening(ModelProto.GRAPH_FIELD_NUMBER, len(nodes) + rest)
    need_room(len(start) + len(nodes) + rest)
    stream, random = io.BytesIO(), np.random.default_rng(0)
    stream.writelines([start, nodes])
    for head, weight in zip(heads, weights, strict=True):
        stream.write(head)
        stream.writelines(_values(weight, random))
    return stream.getvalue()


def _opening(field: int, size: int) -> bytes:
    """What stands before a field of so many bytes: its tag, then its size, 7 bits to a byte."""
    spelled = [field << 3 | 2]
    while size > 0x7F:
        spelled.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*spelled, size])


def _head(weight: Weight) -> bytes:
    """An initializer, up to its values."""
    size = 4 * math.prod(weight.shape)
    tensor = TensorProto(name=weight.name, data_type=TensorProto.FLOAT, dims=weight.shape)
    head: bytes = tensor.SerializeToString() + _opening(TensorProto.RAW_DATA_FIELD_NUMBER, size)
    return _opening(GraphProto.INITIALIZER_FIELD_NUMBER, len(head) + size) + head


def _values(weight: Weight, random: np.random.Generator) -> Iterator[bytes]:
    """Random ones are scaled so that a layer keeps the variance of its input."""
    for left in range(math.prod(weight.shape), 0, -_VALUES_AT_ONCE):
        size = min(left, _VALUES_AT_ONCE)
        if weight.fan_in:
            values = (random.random(size, np.float32) - 0.5) * math.sqrt(12 / weight.fan_in)
        else:
            values = np.full(size, _FIRST_VALUES.get(weight.key, 0), np.float32)
        yield values.astype("<f4", copy=False).tobytes()
