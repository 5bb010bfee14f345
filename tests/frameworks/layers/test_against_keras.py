"""Keras is the reference for "same" and "causal", which PyTorch has only in part."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

keras = pytest.importorskip("keras")

import convplan  # noqa: E402

CLASSES = {
    "conv": "Conv{}D",
    "depthwise_conv": "DepthwiseConv{}D",
    "conv_transpose": "Conv{}DTranspose",
    "max_pool": "MaxPooling{}D",
    "avg_pool": "AveragePooling{}D",
}
KEYWORDS = {"stride": "strides", "dilation": "dilation_rate", "multiplier": "depth_multiplier"}


@st.composite
def layers(draw, kind, padding):
    """An input's shape, and a layer that Keras can build."""
    rank = draw(st.integers(1, 1 if padding == "causal" else 2 if "depthwise" in kind else 3))

    def sizes(most):
        return draw(st.lists(st.integers(1, most), min_size=rank, max_size=rank))

    layer = {"type": kind, "kernel": sizes(5), "stride": sizes(3), "padding": padding}
    if "conv" in kind:
        layer["multiplier" if "depthwise" in kind else "filters"] = draw(st.integers(1, 3))
        if draw(st.integers(0, 2)) == 2:  # Keras refuses a stride together with a dilation
            layer |= {"stride": 1, "dilation": sizes(3)}
    spatial = sizes(10)
    if kind == "avg_pool" and rank == 3:  # its PyTorch backend refuses an input below the kernel
        spatial = list(map(max, spatial, layer["kernel"]))
    return (2, *spatial, draw(st.integers(1, 3))), layer


def keras_layer(layer, rank):
    names = KEYWORDS | {"kernel": "pool_size" if "pool" in layer["type"] else "kernel_size"}
    keys = {names.get(key, key): value for key, value in layer.items() if key != "type"}
    return getattr(keras.layers, CLASSES[layer["type"]].format(rank))(**keys)


def as_kernel(kind, array):
    """A Keras kernel in a spec's order: [*kernel, in/groups, filters]."""
    if kind == "depthwise_conv":
        return array.reshape(*array.shape[:-2], 1, -1)
    return array.swapaxes(-1, -2) if kind == "conv_transpose" else array


@pytest.mark.parametrize(
    ("kind", "padding"), [*((kind, "same") for kind in CLASSES), ("conv", "causal")]
)
@settings(max_examples=80)
@given(st.data())
def test_shapes_parameters_and_values_agree(kind, padding, data):
    shape, layer = data.draw(layers(kind, padding))
    rank, random = len(shape) - 2, np.random.default_rng(0)
    real = keras_layer(layer, rank)
    real.build(shape)
    arrays = [random.normal(size=weight.shape).astype("float32") for weight in real.weights]
    real.set_weights(arrays)
    x = random.normal(size=shape).astype("float32")
    weights = {"it.kernel": as_kernel(kind, arrays[0]), "it.bias": arrays[1]} if arrays else {}
    layout = f"N{'DHW'[-rank:]}C"
    spec = {"input": {"shape": shape, "layout": layout}, "layers": [layer | {"name": "it"}]}
    run = convplan.run(spec, data=x, weights=weights)
    assert run.plan.outputs["it"] == tuple(real.compute_output_shape(shape))
    assert run.plan.totals.params == real.count_params()
    np.testing.assert_allclose(run.output, keras.ops.convert_to_numpy(real(x)), 1e-4, 1e-4)
