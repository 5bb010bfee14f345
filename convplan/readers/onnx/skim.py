"""Parsing an ONNX file without its large arrays, so that the cost does not grow with them."""

import mmap
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import ModelProto, TensorProto

from convplan.diagnostics import CallError
from convplan.layers.tensors import MAX_VALUES
from convplan.spec.source import unreadable

_LARGE = 10 * MAX_VALUES  # no value takes more bytes, so no constant that is read is left out
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def skim(path: str) -> ModelProto:
    model = ModelProto()
    try:
        with (
            Path(path).open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            _merge(model, content, 0, len(content))
    except OSError as error:
        raise unreadable(path, error) from None
    except (DecodeError, LookupError, RecursionError, ValueError):
        model.Clear()
    if not (model.graph.output and model.opset_import):
        raise CallError(f"can't read {path}: it is not an ONNX model, or it is cut short")
    return model


def _merge(message: Any, content: mmap.mmap, start: int, stop: int) -> None:
    """Protobuf parses each run of small fields. A large one is entered, or else is an array."""
    at = run = start
    while at < stop:
        field = at
        tag, at = _varint(content, at)
        number, encoding = divmod(tag, 8)
        if encoding not in (_VARINT, _DELIMITED):
            at += _FIXED_BYTES[encoding]
            continue
        length, at = _varint(content, at)
        if encoding == _DELIMITED:
            at += length
        if at > stop or not number:
            raise ValueError
        if encoding == _DELIMITED and length > _LARGE:
            message.MergeFromString(content[run:field])
            run, known = at, message.DESCRIPTOR.fields_by_number.get(number)
            if known and known.message_type:
                inner = getattr(message, known.name)
                if hasattr(inner, "add"):  # a repeated field
                    inner = inner.add()
                _merge(inner, content, at - length, at)
            elif known and known.name == "raw_data":
                # From here on it is like an array in another file, of which the length is known.
                message.data_location = TensorProto.EXTERNAL
                message.external_data.add(key="length", value=str(length))
    message.MergeFromString(content[run:stop])


def _varint(content: mmap.mmap, start: int) -> tuple[int, int]:
    """A number in groups of seven bits, and where it ends."""
    value = 0
    for count in range(10):
        value |= (content[start + count] & 0x7F) << 7 * count
        if content[start + count] < 0x80:
            return value, start + count + 1
    raise ValueError
