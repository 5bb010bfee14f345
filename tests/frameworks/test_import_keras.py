"""Keras models, imported and then compared with Keras itself."""

import math

import numpy as np
import pytest

import convplan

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


def all_layers(model):
    for layer in model.layers:
        yield from all_layers(layer) if hasattr(layer, "layers") else [layer]


def spec_weights(plan, model):
    """Give the model random weights, and return them as `convplan.run` takes them."""
    random, by_name, arrays = np.random.default_rng(0), {}, {}
    for layer in all_layers(model):
        by_name[layer.name] = by_name[f"{layer.name}_depthwise"] = iter(layer.weights)
    for layer in plan.layers:
        x = layer.input_shapes[0]
        shapes = {} if layer.weights_from else {**layer.weights, **layer.settings.buffers([x])}
        for key, shape in shapes.items():
            variable = next(by_name[layer.name])
            array = random.random(tuple(variable.shape), np.float32) - 0.5 + (key == "variance")
            variable.assign(array)
            if key == "kernel":
                if layer.type == "conv_transpose":
                    array = array.swapaxes(-1, -2)
                elif layer.type == "depthwise_conv":
                    array = array.reshape(*array.shape[:-2], 1, -1)
                array = np.moveaxis(array, (-1, -2), (0, 1)) if x.channels_first else array
            arrays[f"{layer.name}.{key}"] = array.reshape(shape)
    return arrays


def assert_same(spec, model):
    plan, random = convplan.plan(spec), np.random.default_rng(1)
    assert plan.totals.params == trainable(model)
    has_ids = any(layer.type == "embedding" for layer in plan.layers)
    data = [random.standard_normal((1, *x.shape[1:]), np.float32) for x in model.inputs]
    data = [np.abs(array).round() for array in data] if has_ids else data
    weights = spec_weights(plan, model)
    given = dict(zip(plan.inputs, data, strict=True))
    outputs = convplan.run(spec, data=given, weights=weights).outputs
    results = model(data if data[1:] else data[0])
    results = results if isinstance(results, list) else [results]
    for output, result in zip(outputs.values(), results, strict=True):
        assert output.shape == tuple(result.shape)
        np.testing.assert_allclose(output, ops.convert_to_numpy(result), rtol=1e-4, atol=1e-4)


def chain(shape, *steps):
    x = inputs = keras.Input(shape)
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


MAP, LINE, VOLUME = (7, 8, 4), (9, 4), (4, 5, 6, 2)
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
}


@pytest.mark.parametrize("case", CASES)
def test_layers_compute_the_same(case):
    model = chain(*CASES[case])
    assert_same(convplan.from_keras(model), model)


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
    assert_same(convplan.from_keras(model), model)
    model.save(tmp_path / "towers.keras")
    assert_same(convplan.import_model(tmp_path / "towers.keras"), model)


def test_sequential_files(tmp_path):
    base = chain(MAP, layers.Conv2D(3, 3, name="stem"))
    model = keras.Sequential([base, layers.GlobalMaxPooling2D(), layers.Dense(2, name="scores")])
    model(np.zeros((1, *MAP), np.float32))
    model.save(tmp_path / "model.keras")
    (tmp_path / "model.json").write_text(model.to_json())
    for name in ("model.keras", "model.json"):
        spec = convplan.import_model(tmp_path / name)
        assert [layer["name"] for layer in spec["layers"]][::2] == ["stem", "scores"]
        assert_same(spec, model)


def test_sizes_that_the_model_leaves_open():
    unbuilt = keras.Sequential([layers.Conv2D(3, 3)])
    for model in (unbuilt, chain((None, None, 4), layers.Conv2D(3, 3))):
        with pytest.raises(convplan.CallError, match="--input"):
            convplan.from_keras(model)
        plan = convplan.plan(convplan.from_keras(model, "7x8x4"))
        assert plan.layers[-1].shape == (1, 5, 6, 3)


def test_every_unsupported_layer_is_listed():
    class Dense(layers.Layer):
        def call(self, x):
            return x

    steps = layers.LSTM(2, return_sequences=True, name="memory"), layers.Conv1D(2, 1)
    model = chain(LINE, *steps, Dense(name="mine"), layers.Activation("exponential", name="grow"))
    with pytest.raises(convplan.SpecError) as error:
        convplan.from_keras(model)
    places = [found.message.split(":")[0] for found in error.value.diagnostics]
    wanted = ["LSTM at memory", "Dense at mine", "Activation at grow"]
    assert places == [f"can't express {place}" for place in wanted]


def test_subclassed_model():
    class Mine(keras.Model):
        def call(self, x):
            return x

    with pytest.raises(convplan.CallError, match='code of the class "Mine"'):
        convplan.from_keras(Mine())
