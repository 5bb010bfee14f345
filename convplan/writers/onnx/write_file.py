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
from convplan.readers.onnx.survey import BUFFER
from convplan.writers.onnx.write_graph import Initializer, element_type

_MOST_BYTES = 2**31 - 1  # protobuf's limit on a message
_VALUES_AT_ONCE = 2**20


def _need_room(size: int) -> None:
    if size > _MOST_BYTES:
        raise CallError(
            f"the model would take {size / 2**30:,.2f} GiB, but an ONNX file holds under 2 GiB; "
            "make the network smaller, or export it to torch or keras"
        )


def serialise(model: ModelProto, graph: GraphProto, weights: Sequence[Initializer]) -> bytes:
    """`model` has no graph yet, and `graph` no initializers."""
    heads = [_head(weight) for weight in weights]
    nodes = graph.SerializeToString()
    rest = sum(map(len, heads)) + sum(map(_bytes_of, weights))
    start = model.SerializeToString() + _opening(ModelProto.GRAPH_FIELD_NUMBER, len(nodes) + rest)
    _need_room(len(start) + len(nodes) + rest)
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


def _head(weight: Initializer) -> bytes:
    """An initializer, up to its values."""
    size = _bytes_of(weight)
    tensor = TensorProto(name=weight.name, data_type=element_type(weight.dtype), dims=weight.shape)
    if not weight.is_learned:
        tensor.doc_string = BUFFER
    head: bytes = tensor.SerializeToString() + _opening(TensorProto.RAW_DATA_FIELD_NUMBER, size)
    return _opening(GraphProto.INITIALIZER_FIELD_NUMBER, len(head) + size) + head


def _numpy_type(weight: Initializer) -> np.dtype[np.generic]:
    return np.dtype(weight.dtype).newbyteorder("<")


def _bytes_of(weight: Initializer) -> int:
    return math.prod(weight.shape) * _numpy_type(weight).itemsize


def _values(weight: Initializer, random: np.random.Generator) -> Iterator[bytes]:
    for left in range(math.prod(weight.shape), 0, -_VALUES_AT_ONCE):
        size = min(left, _VALUES_AT_ONCE)
        if weight.first.deviation:
            values = random.random(size, np.float32) - 0.5
            values *= math.sqrt(12) * weight.first.deviation
            yield values.astype(_numpy_type(weight), copy=False).tobytes()
        else:
            yield np.full(size, weight.first.constant, _numpy_type(weight)).tobytes()
