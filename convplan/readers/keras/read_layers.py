"""Keras's dense layers, merges and rearrangements."""

import re
from collections.abc import Sequence
from functools import partial, reduce
from string import ascii_letters

from convplan.diagnostics import LayerError
from convplan.geometry import is_layout
from convplan.graph.nodes import Value, rank_of, shape_of
from convplan.layers.base import axis_position
from convplan.readers.einsum import written_out
from convplan.readers.errors import NoRule
from convplan.readers.keras.call import LayerCall, axis_name, listed, need_rank, spread
from convplan.readers.keras.read_activations import Activation, activate
from convplan.readers.keras.read_moves import concatenate
from convplan.readers.keras.read_norms import KERAS_EPSILON
from convplan.readers.keras.read_operations import einsum
from convplan.readers.keras.table import LAYERS, layer
from convplan.readers.keras.wiring import leaves

TRAINING_ONLY = re.compile(
    "GaussianNoise|StochasticDepth|AugMix|CutMix|MixUp|Mosaic|RandAugment|Solarization"
    "|Random(Brightness|ColorDegeneration|ColorJitter|Contrast|ElasticTransform|Erasing|Flip"
    "|GaussianBlur|Grayscale|Height|Hue|Invert|Perspective|Posterization|Rotation|Saturation"
    "|Sharpness|Shear|Translation|Width|Zoom)"
)
"""Whatever their settings, these pass their input on at inference."""


def left_out(call: LayerCall) -> Value:
    """A layer of TRAINING_ONLY."""
    if call.training:
        if call.class_name in ("RandomHeight", "RandomWidth"):
            raise NoRule("its size is random, as it is called with training=True")
        return call.random(call.inputs[0])
    call.state.remarks.append(f"{call.class_name} acts only in training, and is left out.")
    return call.add("identity", call.inputs[0])


@layer("Identity", "Layer")
def _identity(call: LayerCall, x: Value | list[Value]) -> list[Value]:
    return [call.add("identity", part) for part in leaves(x, Value)]


@layer("ActivityRegularization")
def _activity_regularization(call: LayerCall, x: Value, *, l1: float = 0, l2: float = 0) -> Value:
    return left_out(call)


@layer("Dropout", "AlphaDropout", "GaussianDropout", "SpatialDropout{}D")
def _dropout(call: LayerCall, x: Value, *, rate: float, data_format: str | None = None) -> Value:
    """`data_format` says only which values training drops together."""
    if call.training and rate:
        return call.random(x)
    return call.add("dropout", x, rate=rate)


# Dense layers


def project(
    call: LayerCall,
    x: Value,
    units: int,
    use_bias: bool,
    role: str = "",
    features: int | None = None,
) -> Value:
    """A dense layer on the last axis. `features` is by default what the layer was built for."""
    features = features or call.built_size(x, -1)
    if features is None:
        return call.add("dense", x, role=role, units=units, bias=bool(use_bias))
    prefix = f"{role}." if role else ""
    kernel = call.array(f"{prefix}kernel", (features, units))
    bias = None
    if use_bias:
        bias = call.array(f"{prefix}bias", (units,))
    return call.builder.dense(x, kernel, bias, units_first=False, **call.naming("dense", role))


@layer("Dense")
def _dense(
    call: LayerCall, x: Value, *, units: int, activation: Activation = None, use_bias: bool = True
) -> Value:
    if x.shape is not None and rank_of(x) < 2:
        need_rank(x, 2)
    return activate(call, project(call, x, units, use_bias), activation)


@layer("EinsumDense")
def _einsum_dense(
    call: LayerCall,
    x: Value,
    *,
    equation: str,
    output_shape: int | list[int | None],
    activation: Activation = None,
    bias_axes: str | None = None,
) -> Value:
    read, own, result = re.split(",|->", equation.replace(" ", ""))
    wanted = listed(output_shape)
    # The shape leaves out the batch axis and whatever the dots stand for.
    sizes = dict(zip(reversed(result.replace("...", "")), reversed(wanted), strict=False))
    (read, own), result = written_out(f"{read},{own}->{result}", [rank_of(x), len(own)])
    need_rank(x, len(read))
    for axis, letter in enumerate(read):
        sizes[letter] = sizes.get(letter) or call.needed_size(x, axis)
    kernel = call.parameter("kernel", [sizes[letter] or 0 for letter in own])
    y = einsum(call, x, kernel, subscripts=f"{read},{own}->{result}")
    if bias_axes:
        letters = result[min(map(result.index, bias_axes)) :]
        varying = {letter: sizes[letter] or 0 for letter in letters if letter in bias_axes}
        bias = [varying.get(letter, 1) for letter in letters]
        y = call.combine("add", y, call.parameter("bias", bias), role="bias")
    return activate(call, call.with_letters(y), activation)


@layer("Embedding")
def _embedding(
    call: LayerCall, x: Value, *, input_dim: int, output_dim: int, mask_zero: bool = False
) -> Value:
    ids = call.builder.without_letters(x)
    weights = {"table": call.weight("embeddings", input_dim, output_dim)}
    vectors = call.add("embedding", ids, vocabulary=input_dim, dim=output_dim, weights=weights)
    y = call.as_map(vectors, channels_first=False)
    if mask_zero:
        call.set_mask(y, lambda: call.add("not_equal", ids, role="mask", value=0))
    return y


@layer("Masking")
def _masking(call: LayerCall, x: Value, *, mask_value: float = 0.0) -> Value:
    def counted_steps(keep_dims: bool) -> Value:
        differs = call.step("not_equal", x, value=mask_value)
        return call.add("reduce_any", differs, role="mask", axis=-1, keep_dims=keep_dims)

    if mask_value == 0:
        y = call.add("identity", x)  # the steps that it clears hold only zeros
    else:
        y = call.combine("where", counted_steps(keep_dims=True), x, call.tensor(0.0))
    call.set_mask(y, partial(counted_steps, keep_dims=False))
    return y


# Merges


@layer("CustomScaleLayer")
def _scaled_sum(call: LayerCall, inputs: list[Value], *, scale: float) -> Value:
    """InceptionResNetV2's residual connection, in keras.applications."""
    x, branch = inputs
    return call.combine("add", x, call.add("rescale", branch, role="scale", scale=scale))


def _merge(kind: str, call: LayerCall, inputs: Value | list[Value]) -> Value:
    operands = list(leaves(inputs, Value))
    is_masked = any(map(call.has_mask, operands))
    if kind == "multiply" and is_masked and not call.state.is_keras_2:
        raise NoRule("it leaves masked steps out of its product")
    if len(operands) == 1:
        return call.add("identity", *operands)
    if all(x.shape for x in operands):
        if kind != "minimum" and _are_map_and_features(operands):
            return call.add(kind, *operands, broadcast=True)
        rank = max(map(rank_of, operands))
        operands = [_with_rank(call, x, rank) for x in operands]
    if kind == "minimum":
        return reduce(partial(call.combine, kind), operands)
    return call.combine(kind, *operands)


def _are_map_and_features(operands: Sequence[Value]) -> bool:
    """True for flat features and maps of one channels-last layout, which stretch as they are."""
    layouts = {shape_of(x).layout for x in operands}
    return len(layouts) == 2 and "NC" in layouts and all(one.endswith("C") for one in layouts)


def _with_rank(call: LayerCall, x: Value, rank: int) -> Value:
    """Unlike NumPy, a merge layer adds the missing axes behind the batch axis."""
    if rank_of(x) == rank:
        return x
    return call.view(x, 1, *[1] * (rank - rank_of(x)), *call.sizes_from(x, 1))


MERGES = ("Add", "Subtract", "Multiply", "Maximum", "Minimum", "Average")
LAYERS.update({name: partial(_merge, name.lower()) for name in MERGES})
LAYERS["Concatenate"] = partial(concatenate, axis=-1)


@layer("Dot")
def _dot(
    call: LayerCall, inputs: list[Value], *, axes: int | list[int], normalize: bool = False
) -> Value:
    a, b = inputs
    first, second = spread(axes, 2)
    first, second = axis_position(first, shape_of(a)), axis_position(second, shape_of(b))
    if 0 in (first, second) or shape_of(a).dims[first] != shape_of(b).dims[second]:
        message = f"multiplies axis {first} of {a.shape} by axis {second} of {b.shape}"
        help = "choose two axes of one size, beside the batch axis"
        raise LayerError("product-mismatch", message, None, help)
    if normalize:
        a = call.step("normalize", a, axis=axis_name(a, first), epsilon=KERAS_EPSILON)
        b = call.step("normalize", b, axis=axis_name(b, second), epsilon=KERAS_EPSILON)
    left = ascii_letters[: rank_of(a)]
    right = list("a" + ascii_letters[len(left) : len(left) + rank_of(b) - 1])
    right[second] = left[first]
    result = (left + "".join(right[1:])).replace(left[first], "")
    y = einsum(call, a, b, subscripts=f"{left},{''.join(right)}->{result}")
    if len(result) == 1:
        y = call.view(y, 1, 1)
    return call.with_letters(y)


# Rearrangements


def _has_letters(x: Value) -> bool:
    """True also where an earlier error has left the shape open."""
    return x.shape is None or x.shape.batched


@layer("Flatten")
def _flatten(call: LayerCall, x: Value, *, data_format: str | None = None) -> Value:
    """Keras flattens with the channels last, wherever they are."""
    if data_format == "channels_first" and rank_of(x) > 2:
        if call.letters_for(rank_of(x)):
            x = call.as_map(x, channels_first=True)
            x = call.add("permute", x, role="order", layout=shape_of(x).axes + "C")
        else:
            x = call.step("transpose", x, order=[0, *range(2, rank_of(x)), 1])
    if _has_letters(x):
        return call.add("flatten", x)
    return call.add("view", x, shape=[0, -1], layout="NC")


@layer("Reshape")
def _reshape(call: LayerCall, x: Value, *, target_shape: list[int]) -> Value:
    layout = call.letters_for(len(target_shape) + 1)
    if 0 in target_shape:
        raise NoRule("its shape has a size of 0")
    if not (layout and _has_letters(x)):
        return call.add("view", x, shape=[0, *target_shape], layout=layout)
    if target_shape == [-1]:
        return call.add("flatten", x)
    if len(target_shape) == 1:
        return call.add("reshape", x, shape=target_shape)
    return call.add("reshape", x, shape=target_shape, layout=layout[1:])


@layer("Permute")
def _permute(call: LayerCall, x: Value, *, dims: list[int]) -> Value:
    need_rank(x, len(dims) + 1)
    layout = call.letters_for(len(dims) + 1)
    if x.shape is None or not x.shape.batched:
        return call.add("transpose", x, order=[0, *dims], layout=layout)
    letters = "".join(x.shape.layout[axis] for axis in dims)
    if is_layout(letters):
        return call.add("permute", x, order=letters)
    return call.add("permute", x, order=[axis - 1 for axis in dims], layout=layout[1:])


@layer("RepeatVector")
def _repeat_vector(call: LayerCall, x: Value, *, n: int) -> Value:
    need_rank(x, 2)
    step = call.step("view", x, shape=[0, 1, -1], layout="NLC")
    return call.add("tile", step, times=[n, 1])
