"""The size of the file that holds a program, from the tables of the format's schema.

Each size is the most that a table takes, with its entry in its list and its alignment.
"""

from convplan.targets import Share
from convplan.targets.tflite_micro.emitter import Draft
from convplan.targets.tflite_micro.kernels import INT, WEIGHTED
from convplan.targets.tflite_micro.program import Program, Tensor, aligned

_FILE = 800  # the header, the converter's metadata, the signature, and the layouts of the tables
_END = 160  # the names of an input or an output, there and in the signature
_OPERATOR_CODE = 48  # with the layout of its options
_OPERATOR = 64  # with its options
_TENSOR = 48  # with its empty buffer, and the lengths of its shape and its name
_DATA = 8 + 12  # a buffer's pointer and length, and padding to 16 bytes
_QUANTISATION = 28
_SCALE = 4 + 8  # with its zero point
_SETTINGS_NAME = 64


def _tensor_bytes(x: Tensor, name_bytes: int) -> int:
    size = _TENSOR + INT * len(x.dims) + aligned(name_bytes, INT)
    size += _QUANTISATION if x.scales else INT
    if x.is_constant:
        size += _DATA
    return size


def _name_bytes(program: Program) -> dict[Tensor, int]:
    """A bias has the name of its operator's output, and a kernel about half of that."""
    names = dict.fromkeys(program.tensors, _SETTINGS_NAME)
    for operator in program.operators:
        assert isinstance(operator, Draft)
        names.update(dict.fromkeys(operator.outputs, operator.name_bytes))
        for x in operator.inputs:
            if x.is_constant and (x.dtype != "int32" or x.scales):
                names[x] = operator.name_bytes
                if operator.code in WEIGHTED and x is operator.inputs[1]:
                    names[x] //= 2
    return names


def flash_shares(program: Program) -> tuple[Share, ...]:
    names = _name_bytes(program)
    structure = _FILE + _END * (len(program.inputs) + len(program.outputs))
    structure += _OPERATOR_CODE * len({operator.code for operator in program.operators})
    for operator in program.operators:
        structure += _OPERATOR + INT * (len(operator.inputs) + len(operator.outputs))
    structure += sum(_tensor_bytes(x, names[x]) for x in program.tensors)
    return shares(program, structure)


def shares(program: Program, structure: int) -> tuple[Share, ...]:
    arrays = {tuple(x.made_of): x.bytes for x in program.tensors if x.is_constant}
    return (
        Share("weights", sum(arrays.values())),
        Share("quantisation tables", _SCALE * sum(x.scales for x in program.tensors)),
        Share("names and structure", structure),
    )


def file_shares(program: Program, file_bytes: int) -> tuple[Share, ...]:
    """Of a real file. Where its tensors share their data, the parts can't be told apart."""
    structure = file_bytes - sum(share.bytes for share in shares(program, 0))
    if structure <= 0:
        return (Share("the file", file_bytes),)
    return shares(program, structure)
