"""Keras models, imported and then compared with Keras itself."""

import math

import numpy as np
import pytest

import convplan
from convplan.network.opening import open_network
from convplan.network.options import Choices
from tests.frameworks.weights import run_weights

keras = pytest.importorskip("keras")
layers, ops = keras.layers, keras.ops
FIRST = {"data_format": "channels_first"}

APPLICATIONS = [
    "ConvNeXtTiny", "DenseNet121", "EfficientNetB0", "EfficientNetV2B0", "InceptionResNetV2",
    "InceptionV3", "MobileNet", "MobileNetV2", "MobileNetV3Small", "NASNetMobile", "ResNet50",
    "ResNet50V2", "VGG16", "Xception",
]  # fmt: skip


def trainable(model):
    return sum(math.prod(weight.shape) for weight in model.trainable_weights)


def variable_of(model, name):
    """The variable that the reader calls `block.dense.kernel`."""
    *path, own = name.split(".")

    def below(layer):
        return [inner for inner in layer._flatten_layers() if inner is not layer]

    layer = model
    for part in path:
        named = {inner.name: inner for inner in reversed(below(layer))}
        while part not in named:  # a wrapped layer has a role behind its wrapper's name
            wrapper = max((known for known in named if part.startswith(f"{known}_")), key=len)
            layer, part = named[wrapper], part.removeprefix(f"{wrapper}_")
            named = {inner.name: inner for inner in below(layer)}
            for role in ("forward", "backward"):
                named[role] = getattr(layer, f"{role}_layer", None)
            named["act"] = getattr(layer, "activation", None)
        layer = named[part]
    layer = getattr(layer, "forward_layer", layer)
    wanted = "bias" if own == "recurrent_bias" else own
    return next(weight for weight in layer.weights if weight.name == wanted)


def stored_array(model, stored, kind):
    array = ops.convert_to_numpy(variable_of(model, stored.name))
    if kind == "gru":
        if array.size == 2 * math.prod(stored.dims):
            array = array[1] if stored.name.endswith("recurrent_bias") else array[0]
        update, reset, candidate = np.split(array, 3, axis=-1)
        array = np.concatenate([reset, update, candidate], axis=-1)
    return array.reshape(stored.dims)


def arrays_of(graph, model):
    claims = [(node, claim.stored) for node in graph.nodes for claim in node.claims.values()]
    return {stored.key: stored_array(model, stored, node.type) for node, stored in claims}


def errors(source, **options):
    found = convplan.check(source, **options).diagnostics
    return [one for one in found if one.severity == "error"]


def sample(x, shape, random):
    if "int" in x.dtype:
        ids = random.integers(1, 9, shape)
        ids[0, ..., -2:] = 0  # padding, for the masks
        return ids.astype(x.dtype)
    if x.dtype == "bool":
        return random.random(shape) < 0.7
    return random.standard_normal(shape, np.float32)


def assert_same(source, model):
    """The source has the model's parameters, and computes its values for a batch of two."""
    random = np.random.default_rng(1)
    data = [sample(x, (2, *x.shape[1:]), random) for x in model.inputs]
    model(data if data[1:] else data[0])  # a layer that is an activation is built only now
    for variable in model.weights:
        if "float" in variable.dtype:
            lowest = 0.5 if "variance" in variable.name else -0.5
            variable.assign(random.random(tuple(variable.shape)) + lowest)
    network = open_network(source, Choices(batch=2))
    plan = convplan.plan(network)
    assert plan.totals.params == trainable(model)
    assert convplan.plan(network.as_spec().written.data).totals == plan.totals
    given = dict(zip(plan.inputs, data, strict=True))
    weights = run_weights(network.graph, arrays_of(network.graph, model))
    outputs = convplan.run(network, data=given, weights=weights).outputs
    results = keras.tree.flatten(model(data if data[1:] else data[0], training=False))
    for output, result in zip(outputs.values(), results, strict=True):
        assert output.shape == tuple(result.shape)
        np.testing.assert_allclose(output, ops.convert_to_numpy(result), rtol=1e-3, atol=1e-4)


def chain(shape, *steps):
    x = inputs = keras.Input(shape, dtype="int32" if shape in (IDS, (3, 2)) else None)
    for step in steps:
        x = step(x)
    return keras.Model(inputs, x)


@pytest.mark.parametrize("name", APPLICATIONS)
def test_applications(name):
    with keras.device("meta"):
        model = getattr(keras.applications, name)(weights=None)
    size = "224x224x3" if None in model.input_shape[1:] else None
    plan = convplan.plan(convplan.from_keras(model, size))
    assert plan.totals.params == trainable(model)
    assert list(plan.outputs.values()) == [(1, *model.output_shape[1:])]


MAP, LINE, VOLUME, IDS = (7, 8, 4), (9, 4), (4, 5, 6, 2), (6,)
KERNEL = np.random.default_rng(0).random((2, 3, 5, 4), np.float32)
SEQUENCES = {"return_sequences": True}
CASES = {
    "conv": (MAP, lambda x: layers.Conv2D(6, (2, 3), 2, "same", groups=2, activation="swish")(x)),
    "causal": (LINE, lambda x: layers.Conv1D(3, 3, padding="causal", dilation_rate=2)(x)),
    "conv first": (VOLUME, lambda x: layers.Conv3D(3, (2, 2, 1), activation="softmax", **FIRST)(x)),
    "depthwise": (MAP, lambda x: layers.DepthwiseConv2D(3, depth_multiplier=2)(x)),
    "separable": (LINE, lambda x: layers.SeparableConv1D(5, 3, 2, depth_multiplier=2)(x)),
    "transposed same": (MAP, lambda x: layers.Conv2DTranspose(3, (3, 1), 2, "same")(x)),
    "transposed valid": (MAP, lambda x: layers.Conv2DTranspose(3, (2, 4), 3)(x)),
    "transposed extra": (LINE, lambda x: layers.Conv1DTranspose(3, 2, 3, output_padding=0)(x)),
    "transposed both": (
        VOLUME,
        lambda x: layers.Conv3DTranspose(2, (1, 3, 4), 3, "same", output_padding=(2, 1, 1))(x),
    ),
    "max pool": (MAP, lambda x: layers.MaxPooling2D(3, 2, "same")(x)),
    "avg pool": (MAP, lambda x: layers.AveragePooling2D(3, 2, "same")(x)),
    "global pool": (LINE, lambda x: layers.GlobalMaxPooling1D(keepdims=True, **FIRST)(x)),
    "pad": (LINE, lambda x: layers.ZeroPadding1D((1, 2))(x)),
    "crop": (MAP, lambda x: layers.Cropping2D(((1, 0), (2, 1)))(x)),
    "centre crop": (MAP, lambda x: layers.CenterCrop(4, 5)(x)),
    "upsample": (VOLUME, lambda x: layers.UpSampling3D((1, 2, 3))(x)),
    "bilinear": (MAP, lambda x: layers.UpSampling2D(2, interpolation="bilinear")(x)),
    "resize": (MAP, lambda x: layers.Resizing(5, 11, "nearest")(x)),
    "dense on a map": (MAP, lambda x: layers.Dense(3, "leaky_relu")(x)),
    "dense across": (LINE, lambda x: layers.Dense(3)(layers.Conv1D(2, 2, **FIRST)(x))),
    "layer as activation": (LINE, lambda x: layers.Dense(3, layers.LeakyReLU(0.4))(x)),
    "embedding": ((6,), lambda x: layers.Conv1D(2, 3)(layers.Embedding(9, 4)(x))),
    "late embedding": ((3, 2), lambda x: layers.Embedding(9, 4)(layers.Flatten()(x))),
    "batch norm": (MAP, lambda x: layers.BatchNormalization(axis=1, scale=False)(x)),
    "layer norm": (LINE, lambda x: layers.LayerNormalization(center=False)(x)),
    "group norm": (MAP, lambda x: layers.GroupNormalization(2)(x)),
    "instance norm": (MAP, lambda x: layers.GroupNormalization(-1)(x)),
    "constants": (LINE, lambda x: layers.Normalization(mean=[1, 2, 3, 4], variance=[4] * 4)(x)),
    "rescaling": (MAP, lambda x: layers.Rescaling(0.5, -1)(x)),
    "relu": (MAP, lambda x: layers.ReLU(0.5, 0.1)(layers.ReLU(6)(layers.ReLU(1)(x)) - 0.3)),
    "leaky": (MAP, lambda x: layers.ELU(0.5)(layers.LeakyReLU()(x))),
    "prelu": (MAP, lambda x: layers.PReLU()(layers.PReLU(shared_axes=[1, 2])(x))),
    "hard sigmoid": (MAP, lambda x: layers.Activation("hard_sigmoid")(x)),
    "softmax": (MAP, lambda x: layers.Softmax(axis=2)(x)),
    "flatten first": (MAP, lambda x: layers.Flatten(**FIRST)(x)),
    "shuffle": (MAP, lambda x: layers.Permute((1, 2, 4, 3))(layers.Reshape((7, -1, 2, 2))(x))),
    "gate": (MAP, lambda x: layers.Multiply()([x, layers.GlobalAveragePooling2D()(x)])),
    "merge": (MAP, lambda x: layers.Average()([x, layers.Maximum()([x, -x]), x])),
    "concat": (MAP, lambda x: layers.Concatenate(axis=1)([x, x * 2])),
    "training only": (MAP, lambda x: layers.SpatialDropout2D(0.5)(layers.GaussianNoise(1)(x))),
    "arithmetic": (LINE, lambda x: (2 - x / 3) * np.float32([1, 2, 3, 4]) + x - 1),
    "index": (MAP, lambda x: x[:, 1:, ..., ::2][:, 2, None]),
    "split": (MAP, lambda x: ops.concatenate(ops.split(x, 2, -1)[::-1], -1)),
    "mean": (MAP, lambda x: ops.mean(x, (1, 2), keepdims=True) * ops.clip(x, 0, 1)),
    "max": (LINE, lambda x: ops.max(ops.abs(x), 1)),
    "moves": (MAP, lambda x: ops.reshape(ops.transpose(x, (0, 3, 1, 2)), (-1, 4, 56))),
    "axes": (LINE, lambda x: ops.squeeze(ops.expand_dims(x, 1), 1)),
    "reflect": (MAP, lambda x: ops.pad(x, ((0, 0), (1, 2), (0, 1), (0, 0)), "reflect")),
    "gelu": (LINE, lambda x: ops.gelu(layers.Activation("gelu")(4 * x))),
    "image": (MAP, lambda x: ops.image.resize(x, (9, 5))),
    "transposed first": (MAP, lambda x: layers.Conv2DTranspose(3, (2, 3), 2, **FIRST)(x)),
    "depthwise first": (
        MAP,
        lambda x: layers.SeparableConv2D(3, 2, depth_multiplier=2, **FIRST)(x),
    ),
    "fixed kernel": (MAP, lambda x: ops.conv(x, KERNEL.swapaxes(2, 3), 2, "same")),
    "fixed transposed": (MAP, lambda x: ops.conv_transpose(x, KERNEL, 3)),
    "large centre crop": (MAP, lambda x: layers.CenterCrop(9, 5)(layers.CenterCrop(3, 9)(x))),
    "random crop": (MAP, lambda x: layers.RandomCrop(4, 5)(x)),
    "cropped resize": (MAP, lambda x: layers.Resizing(3, 9, crop_to_aspect_ratio=True)(x)),
    "padded resize": (
        MAP,
        lambda x: layers.Resizing(3, 9, pad_to_aspect_ratio=True, fill_value=2)(x),
    ),
    "cubic": (MAP, lambda x: layers.Resizing(4, 11, "bicubic", antialias=True)(x)),
    "pool operations": (MAP, lambda x: ops.average_pool(ops.max_pool(x, 2, 1), 3, 2, "same")),
    "depth to space": (
        MAP,
        lambda x: ops.nn.depth_to_space(ops.concatenate([x, -x, x * x], -1), 2),
    ),
    "space to depth": ((4, 6, 3), lambda x: ops.nn.space_to_depth(x, 2)),
    "batch norm between": (MAP, lambda x: layers.BatchNormalization(axis=2)(x)),
    "batch statistics": (MAP, lambda x: layers.BatchNormalization(axis=1)(x, training=True)),
    "norm of several axes": (MAP, lambda x: layers.LayerNormalization(axis=(1, 3))(x)),
    "rms scaling": (MAP, lambda x: layers.LayerNormalization(axis=2, rms_scaling=True)(x)),
    "rms norm": (MAP, lambda x: layers.RMSNormalization()(layers.RMSNormalization((2, 3))(x))),
    "unit norm": (MAP, lambda x: layers.UnitNormalization((1, 2))(ops.normalize(x, order=1))),
    "group norm between": (MAP, lambda x: layers.GroupNormalization(2, axis=2)(x)),
    "constants between": (
        MAP,
        lambda x: layers.Normalization(2, np.arange(8.0), np.ones(8) * 3)(x),
    ),
    "rescaling by channel": (MAP, lambda x: layers.Rescaling([1.0, 2, 3, 4], [0.0, 1, 0, 1])(x)),
    "threshold": (MAP, lambda x: layers.ReLU(1.5, 0.2, 0.5)(x)),
    "prelu by column": (MAP, lambda x: layers.PReLU(shared_axes=[1])(x)),
    "prelu as activation": (LINE, lambda x: layers.Dense(3, layers.PReLU())(x)),
    "softmax of all": (MAP, lambda x: layers.Softmax(axis=None)(x) + layers.Softmax((1, 2))(x)),
    "softmax mask": (LINE, lambda x: layers.Softmax()(x, mask=x > -0.5)),
    "minimum": (MAP, lambda x: layers.Minimum()([x, -x, layers.GlobalMaxPooling2D()(x)])),
    "merge of ranks": (MAP, lambda x: layers.Subtract()([x, ops.mean(x, 1)])),
    "six axes": (
        MAP,
        lambda x: layers.Flatten()(layers.Dense(3)(layers.Reshape((7, 2, 2, 2, 4))(x))),
    ),
    "dot": (LINE, lambda x: layers.Dot((1, 2))([x, layers.Permute((2, 1))(x * x)])),
    "cosine": ((5,), lambda x: layers.Dot(-1, normalize=True)([x, x + 1])),
    "dot with a vector": (LINE, lambda x: layers.Dot(-1)([ops.sum(x, 1), x])),
    "einsum dense": (
        LINE,
        lambda x: layers.EinsumDense("abc,cde->abde", (None, 2, 3), "relu", "d")(x),
    ),
    "einsum dots": (MAP, lambda x: layers.EinsumDense("...x,xy->...y", 5, bias_axes="y")(x)),
    "einsum late dots": (MAP, lambda x: layers.EinsumDense("ab...,bc->ac...", 5, bias_axes="c")(x)),
    "repeat vector": ((5,), lambda x: layers.GRU(2)(layers.RepeatVector(3)(x))),
    "steps of dense": (LINE, lambda x: layers.TimeDistributed(layers.Dense(3, "tanh"))(x)),
    "steps of conv": (VOLUME, lambda x: layers.TimeDistributed(layers.Conv2D(3, 2))(x)),
    "steps of a model": (
        VOLUME,
        lambda x: layers.TimeDistributed(keras.Sequential([layers.Flatten(), layers.Dense(3)]))(x),
    ),
    "lstm": (LINE, lambda x: layers.LSTM(3, return_state=True, go_backwards=True, **SEQUENCES)(x)),
    "gru": (LINE, lambda x: layers.GRU(3)(layers.GRU(5, reset_after=False, **SEQUENCES)(x))),
    "rnn": (LINE, lambda x: layers.SimpleRNN(3, "relu", use_bias=False)(x)),
    "states": (
        LINE,
        lambda x: layers.LSTM(3)(x, initial_state=layers.LSTM(3, return_state=True)(x)[1:]),
    ),
    "cell": (LINE, lambda x: layers.RNN(layers.GRUCell(3), **SEQUENCES)(x)),
    "cells": (LINE, lambda x: layers.RNN([layers.LSTMCell(5), layers.SimpleRNNCell(3)])(x)),
    "both ways": (LINE, lambda x: layers.Bidirectional(layers.GRU(3, **SEQUENCES))(x)),
    "both ends": (LINE, lambda x: layers.Bidirectional(layers.LSTM(3))(x)),
    "both summed": (LINE, lambda x: layers.Bidirectional(layers.LSTM(3, **SEQUENCES), "sum")(x)),
    "both with states": (
        LINE,
        lambda x: layers.Bidirectional(layers.GRU(4, return_state=True), None)(
            x, initial_state=[x[:, 0], x[:, 1]]
        ),
    ),
    "self-attention": (MAP, lambda x: layers.MultiHeadAttention(2, 2)(x, x)),
    "cross-attention": (LINE, lambda x: layers.MultiHeadAttention(2, 2)(x, x[:, :5, :3])),
    "wide heads": (
        LINE,
        lambda x: layers.MultiHeadAttention(3, 4, 4, output_shape=(2, 3))(x, -x, x * x),
    ),
    "causal heads": (LINE, lambda x: layers.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True)),
    "scores": (
        LINE,
        lambda x: layers.MultiHeadAttention(2, 3, 5, use_bias=False)(
            x, x[:, :6], use_causal_mask=True, return_attention_scores=True
        ),
    ),
    "scores of a map": (
        MAP,
        lambda x: layers.MultiHeadAttention(2, 3)(x, x[:, :3], return_attention_scores=True),
    ),
    "along one axis": (MAP, lambda x: layers.MultiHeadAttention(2, 2, attention_axes=1)(x, x)),
    "attention mask": (
        LINE,
        lambda x: layers.MultiHeadAttention(2, 2)(
            x, x[:, :4], attention_mask=x > ops.min(x, -1, True)
        ),
    ),
    "grouped queries": (LINE, lambda x: layers.GroupQueryAttention(3, 4, 2)(x, x[:, 2:])),
    "luong": (LINE, lambda x: layers.Attention(use_scale=True)([x, x[:, 2:], -x[:, 2:]])),
    "luong concat": (
        LINE,
        lambda x: layers.Attention(True, "concat")([x, x], use_causal_mask=True),
    ),
    "bahdanau": (
        LINE,
        lambda x: layers.AdditiveAttention()([x, x[:, 3:]], return_attention_scores=True),
    ),
    "masked mean": (IDS, lambda x: layers.GlobalAveragePooling1D()(layers.Dense(3)(padded(x)))),
    "masked heads": (IDS, lambda x: layers.MultiHeadAttention(2, 2, dropout=0.1)(*[padded(x)] * 2)),
    "masked luong": (IDS, lambda x: layers.Attention()([layers.Add()([padded(x), padded(x)])] * 2)),
    "dropped mask": (IDS, lambda x: layers.LSTM(2)(layers.Conv1D(2, 2)(padded(x)))),
    "masking": (
        LINE,
        lambda x: layers.GlobalAveragePooling1D()(layers.Masking(1)(ops.minimum(x + 2, 1))),
    ),
    "constant map": (MAP, lambda x: x * np.arange(8.0, dtype="float32")[:, None] + 1 / (x * x + 1)),
    "whole numbers": (IDS, lambda x: layers.Embedding(9, 2)((x + 3) // 2 % 4)),
    "logic": (LINE, lambda x: ops.where(ops.logical_and(x > 0, x <= 1), x**2, -1.0)),
    "cast": (LINE, lambda x: ops.cast(ops.cast(3 * x, "int32"), "float32") + ops.ones_like(x)),
    "statistics": (MAP, lambda x: ops.std(x, (1, 3)) + ops.var(x) + ops.logsumexp(x, (1, 3))),
    "running sum": (LINE, lambda x: [ops.cumsum(x, 1), ops.argmax(x, 1), *ops.top_k(x, 2)]),
    "products": (LINE, lambda x: ops.einsum("...ij,...jk->...ki", x @ ops.swapaxes(x, 1, 2), x)),
    "parts": (MAP, lambda x: [*ops.split(x, [2, 3], 1), ops.stack(ops.unstack(x, axis=-1)[:2], 1)]),
    "copies": (LINE, lambda x: ops.repeat(ops.tile(x, (1, 1, 2)), 3, 1)),
    "shifts": (MAP, lambda x: ops.moveaxis(ops.roll(ops.flip(x, 2), (1, -2), (1, 3)), -1, 1)),
    "take": (
        MAP,
        lambda x: ops.take(ops.take(x, [3, 0], axis=2), np.eye(2, dtype="int32"), axis=1),
    ),
    "padded channels": (LINE, lambda x: ops.pad(x, ((0, 0), (0, 0), (1, 2)), constant_values=3)),
}
ACTIVATIONS = [
    "celu", "elu", "exponential", "gelu", "glu", "hard_shrink", "hard_sigmoid", "hard_silu",
    "hard_tanh", "leaky_relu", "linear", "log_sigmoid", "log_softmax", "mish", "relu", "relu6",
    "selu", "sigmoid", "silu", "soft_shrink", "softmax", "softplus", "softsign", "sparse_plus",
    "sparse_sigmoid", "squareplus", "tanh", "tanh_shrink",
]  # fmt: skip
FUNCTIONS = [
    "abs", "arccos", "arcsin", "arctan", "ceil", "cos", "cosh", "erf", "exp", "expm1", "floor",
    "log", "log1p", "negative", "reciprocal", "round", "rsqrt", "sign", "sin", "sinh", "sqrt",
    "square", "stop_gradient", "tan", "trunc",
]  # fmt: skip
CASES |= {
    "activations": (LINE, lambda x: [layers.Activation(name)(2 * x) for name in ACTIVATIONS]),
    "called activations": (
        LINE,
        lambda x: [getattr(ops, n)(2 * x) for n in ACTIVATIONS if hasattr(ops, n)],
    ),
    "functions": (LINE, lambda x: [getattr(ops, name)(ops.sigmoid(x)) for name in FUNCTIONS]),
}


def padded(ids):
    return layers.Embedding(9, 4, mask_zero=True)(ids)


@pytest.mark.parametrize("case", CASES)
def test_layers_compute_the_same(case):
    model = chain(*CASES[case])
    assert_same(model, model)


def towers():
    """Nested models of both sorts, each used twice, with a layer that one shares with outside."""
    stem = layers.Conv2D(4, 3, padding="same")
    inner = keras.Input(MAP)
    tower = keras.Model(inner, [stem(inner), layers.BatchNormalization()(inner)])
    head = keras.Sequential([keras.Input(MAP), layers.Flatten(), layers.Dense(3)])
    left, right = keras.Input(MAP, name="left"), keras.Input(MAP, name="right")
    (a, b), (c, d) = tower(left), tower(stem(right))
    return keras.Model([left, right], [head(layers.Add()([a, b, c])), d, head(b)])


def test_nested_and_shared(tmp_path):
    model = towers()
    assert_same(model, model)
    model.save(tmp_path / "towers.keras")
    assert_same(tmp_path / "towers.keras", model)


def test_sequential_files(tmp_path):
    base = chain(MAP, layers.Conv2D(3, 3, name="stem"))
    base.name = "base"
    model = keras.Sequential([base, layers.GlobalMaxPooling2D(), layers.Dense(2, name="scores")])
    model(np.zeros((1, *MAP), np.float32))
    model.save(tmp_path / "model.keras")
    model.save(tmp_path / "model.h5")
    (tmp_path / "model.json").write_text(model.to_json())
    for name in ("model.keras", "model.json", "model.h5"):
        stem, _, scores = convplan.plan(tmp_path / name).graph.nodes
        assert (stem.name, stem.class_name, scores.name) == ("base.stem", "Conv2D", "scores")
        assert [group[:2] for group in stem.scope.groups] == [("base", "Functional")]
        assert_same(tmp_path / name, model)


def test_sizes_that_the_model_leaves_open():
    unbuilt = keras.Sequential([layers.Conv2D(3, 3)])
    for model in (unbuilt, chain((None, None, 4), layers.Conv2D(3, 3))):
        with pytest.raises(convplan.CallError, match="--input"):
            convplan.from_keras(model)
        plan = convplan.plan(convplan.from_keras(model, "7x8x4"))
        assert plan.layers[-1].shape == (1, 5, 6, 3)


def test_sizes_of_weights_stay_those_of_the_model():
    model = chain(MAP, layers.Conv2D(3, 3), layers.Flatten(), layers.Dense(2))
    assert convplan.plan(model, batch=5).totals.params == trainable(model)
    for size, rule in (("9x9x4", "features-mismatch"), ("7x8x5", "channels-mismatch")):
        assert [found.rule for found in errors(model, input=size)] == [rule]


def test_an_imported_spec_follows_open_sizes():
    def body(x):
        x = layers.TimeDistributed(layers.GlobalMaxPooling1D())(layers.Conv2D(4, 2)(x))
        x, scores = layers.Attention()([x, x], use_causal_mask=True, return_attention_scores=True)
        return [layers.GroupQueryAttention(2, 4, 2)(x, x), scores]

    model = chain((None, None, 3), body)
    spec = convplan.from_keras(model, "5x6x3")
    results = model(np.zeros((3, 9, 4, 3), np.float32))
    plan = convplan.plan(spec, input="9x4x3", batch=3)
    assert list(plan.outputs.values()) == [tuple(result.shape) for result in results]


def test_a_nested_model_takes_only_the_input_that_it_declares():
    judge = keras.Sequential([keras.Input((6, 6, 3)), layers.GlobalMaxPooling2D()], name="judge")
    model = keras.Sequential([layers.UpSampling2D(2), judge])
    (error,) = errors(model, input="1x4x4x3")
    assert error.message == "judge declares an input of 6×6×3, but gets 8×8×3"
    spec = convplan.from_keras(model, "1x3x3x3")
    assert [found.rule for found in errors(spec, input="4x4x3")] == ["other-size"]
    with pytest.raises(ValueError, match="expected shape"):
        model(np.zeros((1, 4, 4, 3), np.float32))


@pytest.mark.parametrize("policy", ["float16", "mixed_float16", "float64"])
def test_dtype_policies(policy):
    dense = layers.Dense(3, dtype=policy, name="dense")
    model = chain(LINE, dense, layers.Softmax(dtype="float32", name="shares"))
    plan = convplan.plan(convplan.from_keras(model))
    assert plan.totals.weight_bytes == sum(weight.numpy().nbytes for weight in model.weights)
    dtypes = {node.name: node.output.dtype for node in plan.graph.nodes}
    assert (dtypes["dense"], dtypes["shares"]) == (dense.output.dtype, model.output.dtype)


class Gain(layers.Layer):
    def build(self, shape):
        self.gain = self.add_weight(shape[-1:])

    def call(self, x):
        return (x * self.gain)[:, 1:]


class Block(layers.Layer):
    def __init__(self, **keys):
        super().__init__(**keys)
        self.attend, self.norm = layers.MultiHeadAttention(2, 3), layers.LayerNormalization()
        self.mlp = keras.Sequential([layers.Dense(5, "gelu"), layers.Dropout(0.1), layers.Dense(4)])

    def call(self, x, training=False):
        x = self.norm(x + self.attend(x, x))
        return x + self.mlp(x, training=training)


def test_custom_layers_in_memory_are_read_through_their_calls():
    halve = layers.Lambda(lambda x: x[:, ::2] / 2)
    model = chain(LINE, Block(), halve, keras.Sequential([Block()]))
    assert_same(model, model)
    assert not convplan.check(convplan.from_keras(model), input="11x4")


@pytest.mark.parametrize("uses", [2, 3])
@pytest.mark.parametrize("wrap", [lambda layer: keras.Sequential([layer]), layers.TimeDistributed])
def test_a_file_counts_a_layer_once_that_several_parts_share(tmp_path, wrap, uses):
    shared = layers.Dense(4, name="mix")
    namesake = layers.Dense(4, name="mix")
    model = chain((5, 4), wrap(namesake), *(wrap(shared) for _ in range(uses)))
    model.save(tmp_path / "model.keras")
    assert convplan.plan(tmp_path / "model.keras").totals.params == trainable(model) == 40


def test_a_layer_that_two_wrappers_share():
    conv = layers.Conv1D(4, 2)
    model = chain(MAP, layers.TimeDistributed(conv), layers.TimeDistributed(conv))
    assert_same(model, model)


def test_a_custom_layer_is_opaque(tmp_path):
    model = chain(
        LINE, Gain(name="gain"), layers.Lambda(lambda x: ops.sort(x[:, ::2])), layers.Dense(2)
    )
    live = convplan.plan(model)
    opaque = [layer.settings.operator for layer in live.layers if layer.type == "opaque"]
    assert opaque == ["Gain", "Sort"]
    assert (live.totals.params, live.totals.at_least) == (trainable(model), ("flops", "macs"))
    model.save(tmp_path / "model.keras")
    saved = convplan.plan(tmp_path / "model.keras")
    assert list(saved.outputs.values()) == [(1, *model.output_shape[1:])]
    assert "params" in saved.totals.at_least
    (error,) = errors(model, input="11x4")
    assert error.message.startswith("can't express Gain at gain: it is a custom layer")


@pytest.mark.parametrize(
    ("shape", "step", "macs"),
    [
        (IDS, lambda x: layers.Bidirectional(layers.GRU(3))(padded(x)), 2 * 6 * 3 * 3 * (4 + 3)),
        (LINE, lambda x: layers.LSTM(3, "relu", return_state=True)(x), 9 * 4 * 3 * (4 + 3)),
        (MAP, lambda x: layers.ConvLSTM1D(2, 3, **SEQUENCES)(x), 7 * 6 * 3 * (4 + 2) * 4 * 2),
        (LINE, lambda x: layers.Dropout(0.5)(x, training=True), 0),
    ],
)
def test_opaque_layers_whose_counts_are_known(shape, step, macs):
    model = chain(shape, step)
    plan = convplan.plan(model)
    assert (plan.totals.params, plan.totals.macs) == (trainable(model), macs)
    assert plan.totals.at_least == ("flops",)
    assert list(plan.outputs.values()) == [(1, *y.shape[1:]) for y in model.outputs]


def test_an_opaque_layer_follows_the_batch_or_is_refused():
    x = keras.Input(LINE, batch_size=2)
    plan = convplan.plan(keras.Model(x, ops.sort(x)), batch=3)
    assert list(plan.outputs.values()) == [(3, *LINE)]
    (error,) = errors(chain(LINE, lambda x: ops.cumprod(x) + 1))
    assert error.rule == "unsupported-operator"


def test_rescaling_where_keras_is_set_to_channels_first():
    keras.config.set_image_data_format("channels_first")
    try:
        model = chain((3, 3, 3), layers.Rescaling([1.0, 2.0, 3.0], 0.5))
        assert_same(model, model)
    finally:
        keras.config.set_image_data_format("channels_last")


def test_subclassed_model(tmp_path):
    class Mine(keras.Model):
        def __init__(self):
            super().__init__()
            self.conv, self.pool = layers.Conv2D(4, 3, padding="same"), layers.MaxPooling2D()

        def call(self, x):
            return self.pool(x + self.conv(x))

    model = Mine()
    with pytest.raises(convplan.CallError, match="needs its input"):
        convplan.from_keras(model)
    plan = convplan.plan(model, input="2x7x8x4")
    result = model(np.zeros((2, *MAP), np.float32))
    assert (plan.totals.params, *plan.outputs.values()) == (trainable(model), tuple(result.shape))
    (tmp_path / "mine.json").write_text(model.to_json())
    with pytest.raises(convplan.CallError, match='code of the class "Mine"'):
        convplan.plan(tmp_path / "mine.json")


def test_a_single_layer():
    block = Block()
    plan = convplan.plan(block, input="2x9x4")
    assert (plan.totals.params, plan.totals.at_least) == (trainable(block), ())


def test_hdf5_files_without_a_model(tmp_path):
    h5py = pytest.importorskip("h5py")
    model = chain(LINE, layers.Dense(2))
    model.save_weights(tmp_path / "only.weights.h5")
    model.save(tmp_path / "whole.h5")
    (tmp_path / "cut.h5").write_bytes((tmp_path / "whole.h5").read_bytes()[:900])
    with h5py.File(tmp_path / "linked.hdf5", "w") as file:
        file["model_config"] = h5py.ExternalLink(str(tmp_path / "whole.h5"), "/")
    causes = {"only.weights.h5": "only weights", "cut.h5": "cut short", "linked.hdf5": "no Keras"}
    for name, words in causes.items():
        with pytest.raises(convplan.CallError, match=words):
            convplan.plan(tmp_path / name)
