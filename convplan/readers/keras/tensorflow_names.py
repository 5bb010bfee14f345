"""The TensorFlow functions that Keras 2 wraps in layers, by the names of Keras 3."""

from typing import Any

from convplan.readers.keras.read_operations import camel_case

_TENSORFLOW_SAME = (
    "add", "subtract", "multiply", "divide", "maximum", "minimum", "equal", "not_equal", "less",
    "less_equal", "greater", "greater_equal", "logical_and", "logical_or", "logical_not", "exp",
    "log", "sqrt", "rsqrt", "square", "reciprocal", "negative", "sign", "sin", "cos", "erf",
    "floor", "ceil", "round", "abs", "relu", "relu6", "sigmoid", "tanh", "silu", "selu", "elu",
    "gelu", "softplus", "softsign", "leaky_relu", "softmax", "log_softmax", "stop_gradient", "cast",
    "where", "matmul", "stack", "unstack", "reshape", "expand_dims", "squeeze", "transpose", "roll",
    "tile", "repeat", "broadcast_to", "pad", "split", "resize", "depth_to_space", "space_to_depth",
    "zeros_like", "ones_like", "convert_to_tensor",
)  # fmt: skip
TENSORFLOW = {name: camel_case(name) for name in _TENSORFLOW_SAME} | {
    "truediv": "Divide", "pow": "Power", "floormod": "Mod", "floordiv": "FloorDivide",
    "swish": "Silu", "identity": "Copy", "clip_by_value": "Clip", "concat": "Concatenate",
    "reverse": "Flip", "getitem": "GetItem", "reduce_sum": "Sum", "reduce_mean": "Mean",
    "reduce_max": "Max", "reduce_min": "Min", "reduce_prod": "Prod", "reduce_any": "Any",
    "reduce_all": "All", "reduce_variance": "Var", "reduce_std": "Std",
}  # fmt: skip
"""From the last part of a function's name to the operation that does the same."""
_TENSORFLOW_KEYS = {
    "x": "x1", "y": "x2", "b": "x2", "perm": "axes", "paddings": "pad_width", "slice_spec": "key",
    "clip_value_min": "x_min", "clip_value_max": "x_max", "method": "interpolation",
    "multiples": "repeats",
}  # fmt: skip


def tensorflow_keys(name: str, kwargs: dict[str, Any]) -> dict[str, Any]:
    """A TensorFlow function's arguments by Keras's names. One that is None has its default."""
    names = dict(_TENSORFLOW_KEYS)
    if name == "Reshape":
        names["shape"] = "newshape"
    given = {names.get(key, key): value for key, value in kwargs.items() if value is not None}
    return {key: value for key, value in given.items() if (key, value) != ("conjugate", False)}
