"""Each literal graph is recognised, and must then compute the same, at other sizes too."""

import math
import zlib
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import convplan
from convplan.geometry import Shape
from convplan.graph.builder import Weight
from convplan.graph.stored import Stored
from convplan.passes.recognise import recognise
from convplan.planner.count import make_plan
from convplan.readers.translator import Translator
from convplan.spec.describe import describe
from tests.frameworks.weights import run_weights


class Model(Translator):
    """Writes operators down as a reader does. `x` is an input without letters."""

    def __init__(self, dims=(2, 3, 8, 6), layout=""):
        super().__init__("net")
        self.x = self.input("input", Shape(dims, layout))

    def __getattr__(self, type):
        return lambda *inputs, **keys: self.layer(type, inputs, **keys)

    def plus(self, *inputs):
        return self.layer("add", inputs)

    def stored(self, *dims):
        name = self._unique("", "w")
        return Stored(name, name, dims, "float32", learned=True)

    def learned(self, *dims):
        return self.tensor(self.stored(*dims))

    def numbers(self, values, *dims):
        return self.layer("constant", [], shape=dims, values=values)

    def conv(self, x, filters=4, kernel=3, **keys):
        x, channels = self.as_map(x, channels_first=True), x.shape.dims[1]
        weights = {"kernel": Weight(self.stored(filters, channels, kernel, kernel))}
        keys |= {"filters": filters, "kernel": kernel, "in_channels": channels, "bias": False}
        return self.layer("conv", [x], weights=weights, **keys)

    def linear(self, x, units, features=None):
        kernel = self.stored(units, features or x.shape.dims[-1])
        return self.dense(x, kernel, None, units_first=True)

    def sizes(self, x):
        return [self.size(x, axis) for axis in range(len(x.shape.dims))]


def drawn(name, dims):
    return np.random.default_rng(zlib.crc32(name.encode())).normal(size=dims).astype("float32")


def computes(graph, dims):
    """The outputs at an input size, or None where the graph does not take it."""
    spec = describe(graph)
    with suppress(convplan.SpecError):
        plan = convplan.plan(spec, input=list(dims))
        claims = [claim for node in graph.nodes for claim in node.claims.values()]
        arrays = {stored.key: drawn(stored.key, stored.dims) for stored, _ in claims}
        weights = run_weights(graph, arrays) or None
        outputs = convplan.run(spec, input=list(dims), data=drawn("x", dims), weights=weights)
        return plan.totals.params, plan.totals.macs, list(outputs.outputs.values())
    return None


def recognised(model, *outputs, other_sizes=((3, 3, 11, 9), (1, 3, 4, 4), (2, 5, 8, 6))):
    literal = model.finish(outputs)
    plain = recognise(literal)
    assert literal.errors == plain.errors == []
    for dims in (model.x.shape.dims, *other_sizes):
        before, after = computes(literal, dims), computes(plain, dims)
        assert (before is None) == (after is None), dims
        if before:
            assert before[:2] == after[:2]
            for a, b in zip(before[2], after[2], strict=True):
                np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-3, strict=True)
    return plain


def types(graph):
    return " ".join(node.type for node in graph.nodes)


def test_a_classic_network_loses_its_views():
    m = Model()
    x = m.relu(m.conv(m.rescale(m.x, scale=2.0)))
    x = m.adaptive_avg_pool(m.clip(m.conv(x), min=0, max=6), size=(1, 1))
    x = m.linear(m.relu(m.linear(m.view(x, shape=(m.size(x, 0), -1)), 5)), 2)
    plain = recognised(m, m.softmax(x, axis=1))
    assert types(plain) == "rescale conv conv global_avg_pool dense dense"
    assert plain.inputs[0].shape.layout == "NCHW"
    assert [node.layer.in_channels for node in plain.nodes[1:3]] == [3, None]
    assert [node.layer.activation for node in plain.nodes[1:3]] == ["relu", "relu6"]
    assert plain.nodes[-1].layer.activation == "softmax"


def test_the_batch_axis_is_dropped_only_where_every_layer_allows_it():
    m = Model((1, 3, 8, 6), "NCHW")
    x = m.conv(m.x)
    x = m.upsample(x, size=(m.size(x, 2) + 1, 3))
    graph = recognise(m.finish([m.view(x, shape=(0, -1))]), drop_batch_axis=True)
    assert graph.nodes[-1].shape == Shape((4 * 7 * 3,), "C")
    assert convplan.plan(describe(graph), batch=2, input=[10, 6]).layers[-1].shape == (2, 4 * 9 * 3)
    m = Model((1, 3, 8, 6), "NCHW")
    graph = recognise(m.finish([m.reduce_sum(m.x, axis=0)]), drop_batch_axis=True)
    assert graph.inputs[0].shape.layout == "NCHW"


def test_a_view_to_fixed_features_is_a_flatten_that_the_dense_layer_checks():
    m = Model()
    y = m.linear(m.view(m.conv(m.x), shape=(-1, 96)), 2)
    assert types(recognised(m, y, other_sizes=[(1, 3, 6, 8), (1, 3, 7, 7)])) == "conv flatten dense"


def test_a_graph_of_one_size_is_recognised_by_its_numbers():
    m = Model((1, 3, 8, 6), "NCHW")
    m.graph.conditions.fixed = True
    x = m.transpose(m.view(m.conv(m.x), shape=(1, 2, 2, 6, 4)), order=(0, 2, 1, 3, 4))
    y = m.view(
        m.linear(m.view(m.view(x, shape=(1, 4, 6, 4), layout="NCHW"), shape=(1, 96)), 1), shape=(1,)
    )
    graph = recognise(m.finish([y]), drop_batch_axis=True)
    assert types(graph) == "conv channel_shuffle flatten dense"
    assert graph.inputs[0].shape.layout == "CHW"


def test_sizes_that_conditions_pin_count_as_constant():
    m = Model()
    assert (int(m.size(m.x, 2)), int(m.size(m.x, -1))) == (8, 6)
    x = m.transpose(m.view(m.conv(m.x), shape=(0, 2, 2, 6, 4)), order=(0, 2, 1, 3, 4))
    y = m.view(x, shape=(0, 4, 6, 4))
    assert (
        types(recognised(m, y, other_sizes=[(5, 3, 8, 6), (2, 3, 6, 8)])) == "conv channel_shuffle"
    )


def test_a_pool_by_one_side_is_global_on_square_maps():
    m = Model((1, 3, 8, 8), "NCHW")
    graph = recognise(m.finish([m.avg_pool(m.x, kernel=m.size(m.x, 3))]))
    assert types(graph) == "global_avg_pool"
    assert computes(graph, (1, 3, 5, 5))
    assert not computes(graph, (1, 3, 10, 5))


def test_a_models_own_pad_layer_stays():
    m = Model()
    x = m.pad(m.conv(m.x), padding=1, class_name="ZeroPadding2D")
    assert types(recognised(m, m.conv(x))) == "conv pad conv"


def test_a_broken_model_keeps_its_error():
    m = Model((1, 3, 8, 6), "NCHW")
    y = m.relu(m.linear(m.view(m.conv(m.x), shape=(0, -1)), 2, features=50))
    graph = recognise(m.finish([y]), drop_batch_axis=True)
    assert types(graph) == "conv flatten dense"
    (failure,) = graph.failures.values()
    assert (failure.error.rule, failure.shapes) == ("features-mismatch", (Shape((96,), "C"),))
    assert failure.node is graph.nodes[-1]


def channel_shuffle(m, x):
    n, c, h, w = m.sizes(x)
    x = m.transpose(m.view(x, shape=(n, 2, c // 2, h, w)), order=(0, 2, 1, 3, 4))
    return m.view(x, shape=(n, -1, h, w))


def pixel_shuffle(m, x):
    n, _, h, w = m.sizes(x)
    x = m.transpose(m.view(x, shape=(n, 1, 2, 2, h, w)), order=(0, 1, 4, 2, 5, 3))
    return m.view(x, shape=(n, 1, h * 2, w * 2))


def tokens(m, x):
    x = m.transpose(m.view(x, shape=(0, 0, -1)), order=(0, 2, 1))
    return m.global_avg_pool(m.as_map(m.linear(x, 3), channels_first=False))


def class_token(m, x):
    x = m.transpose(m.view(x, shape=(0, 0, -1)), order=(0, 2, 1))
    token = m.expand(m.learned(1, 1, 4), shape=(m.size(x, 0), -1, -1))
    return m.plus(m.concat([token, x], axis=1), m.learned(1, 25, 4))


def there_and_back(m, x):
    x = m.linear(m.layer_norm(m.transpose(x, order=(0, 2, 3, 1)), axis=-1, **UNLEARNED), 5)
    return m.transpose(m.gelu(x), order=(0, 3, 1, 2))


def squeeze_and_excite(m, x):
    n, c, h, w = m.sizes(x)
    gate = m.sigmoid(m.linear(m.reduce_mean(x, axis=(2, 3)), 4))
    return m.multiply(x, m.expand(m.view(gate, shape=(n, c, 1, 1)), shape=(n, c, h, w)))


def spelled_layer_norm(m, x):
    centred = m.subtract(x, m.reduce_mean(x, axis=1, keep_dims=True), broadcast=True)
    variance = m.reduce_mean(m.power(centred, value=2), axis=1, keep_dims=True)
    x = m.divide(centred, m.sqrt(m.plus(variance, m.numbers(1e-6))))
    return m.plus(m.multiply(m.view(m.learned(4), shape=(4, 1, 1)), x), m.learned(4, 1, 1))


def gelu(m, x):
    erf = m.erf(m.divide(x, m.numbers(math.sqrt(2))))
    return m.multiply(m.multiply(x, m.plus(erf, m.numbers(1))), m.numbers(0.5))


def hardswish(m, x):
    return m.multiply(x, m.divide(m.clip(m.plus(x, m.numbers(3)), min=0, max=6), value=6))


def centre_pad(m, x):
    small = m.max_pool(x, kernel=2)
    rows, columns = (m.size(x, axis) - m.size(small, axis) for axis in (2, 3))
    return m.pad(small, padding=[(n // 2, n - n // 2) for n in (rows, columns)])


def centre_crop(m, x):
    small = m.max_pool(x, kernel=2)
    for axis in (2, 3):
        start = (m.size(x, axis) - m.size(small, axis)) // 2
        x = m.slice(x, axis=axis, start=start, stop=start + m.size(small, axis))
    return x


def same_padding(m, x):
    missing = [(math.ceil(n / 2) - 1) * 2 + 3 - n for n in m.sizes(x)[2:]]
    return m.conv(m.pad(x, padding=[(n // 2, n - n // 2) for n in missing]), stride=2)


def depthwise(m):
    return {"kernel": Weight(m.stored(8, 1, 1, 1)), "bias": Weight(m.stored(8))}


UNLEARNED = {"scale": False, "center": False}
AFTER_A_CONV = [
    (channel_shuffle, "channel_shuffle"),
    (pixel_shuffle, "pixel_shuffle"),
    (tokens, "reshape permute dense global_avg_pool"),
    (class_token, "reshape permute parameter concat parameter add"),
    (there_and_back, "layer_norm dense"),
    (squeeze_and_excite, "global_avg_pool dense multiply"),
    (spelled_layer_norm, "layer_norm"),
    (gelu, ""),
    (hardswish, ""),
    (
        lambda m, x: m.layer("conv", [x], filters=8, kernel=1, groups=4, weights=depthwise(m)),
        "depthwise_conv",
    ),
    (same_padding, "conv"),
    (centre_pad, "max_pool pad"),
    (centre_crop, "max_pool crop"),
    (lambda m, x: m.multiply(x, m.sigmoid(x)), ""),
    (lambda m, x: m.multiply(x, m.tanh(m.softplus(x))), ""),
    (lambda m, x: m.multiply(x, m.sigmoid(m.rescale(x, scale=1.1))), "rescale multiply"),
    (lambda m, x: m.plus(x, m.learned(1, 4, 1, 1)), ""),
    (lambda m, x: m.plus(m.relu(x), m.learned(1, 4, 1, 1)), "parameter add"),
    (lambda m, x: m.multiply(m.learned(4, 1, 1), x), "scale"),
    (lambda m, x: m.multiply(m.learned(4), x), "parameter multiply"),
    (lambda m, x: m.divide(m.subtract(x, m.numbers([1, 2, 3, 4], 4, 1, 1)), value=2), "rescale"),
    (lambda m, x: m.subtract(m.numbers(1), x), "rescale"),
    (lambda m, x: m.minimum(m.maximum(x, m.numbers(0)), value=6), ""),
    (lambda m, x: m.conv(m.pad(x, padding=[1, 2], axis=[2, 3]), padding=1), "conv"),
    (lambda m, x: m.conv(m.pad(x, padding=1, mode="reflect")), "conv"),
    (lambda m, x: m.conv(m.pad(x, padding=1, mode="reflect"), padding=1), "pad conv"),
    (lambda m, x: m.max_pool(m.pad(x, padding=1, value=-math.inf), kernel=2), "max_pool"),
    (lambda m, x: m.max_pool(m.pad(x, padding=1), kernel=2), "pad max_pool"),
    (lambda m, x: m.max_pool(x, kernel=m.sizes(x)[2:]), "global_max_pool"),
    (lambda m, x: m.avg_pool(x, kernel=(6, 4)), "avg_pool"),
    (lambda m, x: m.reduce_mean(m.reduce_mean(x, axis=3), axis=2), "global_avg_pool"),
    (lambda m, x: m.slice(m.slice(x, axis=2, start=1, stop=-1), axis=3, start=1), "crop"),
    (lambda m, x: m.view(m.view(x, shape=(0, 0, -1)), shape=m.sizes(x)), ""),
    (lambda m, x: m.view(x, shape=(0, 4, 6, 4)), "reshape"),
    (lambda m, x: m.matmul(m.view(x, shape=(0, -1)), m.learned(96, 2)), "flatten dense"),
    (
        lambda m, x: m.plus(
            m.matmul(m.view(x, shape=(0, -1)), m.transpose(m.learned(2, 96), order=(1, 0))),
            m.learned(2),
        ),
        "flatten dense",
    ),
]


@pytest.mark.parametrize(("build", "expected"), AFTER_A_CONV)
def test_patterns(build, expected):
    m = Model()
    assert types(recognised(m, build(m, m.conv(m.x)))) == f"conv {expected}".strip()


def test_a_size_of_another_map_is_like_and_a_multiple_is_scale():
    m = Model()
    x = m.conv(m.x)
    large = m.upsample(x, size=[size * 2 for size in m.sizes(x)[2:]])
    graph = recognised(m, m.upsample(large, size=m.sizes(m.x)[2:]))
    assert (graph.nodes[1].layer.scale, graph.nodes[2].like) == ((2, 2), graph.inputs[0])


def test_only_conditions_that_can_fail_stay():
    m = Model()
    x = m.conv(m.x)
    assert m.size(x, 1) == 4
    assert m.size(x, 0) == m.size(m.x, 0)
    assert m.size(x, 2) > 2
    (condition,) = recognised(m, m.relu(x)).conditions.assumed
    assert condition.text(lambda value: value.name) == "shape('conv1')[2] > 2"


def test_unread_layers_stay_only_if_they_cost_something():
    m = Model()
    x = m.conv(m.x)
    m.tanh(m.conv(m.sigmoid(m.x)))
    assert types(recognised(m, x)) == "conv sigmoid conv"


STEPS = [
    lambda m, x: m.relu(x),
    lambda m, x: m.softmax(x),
    lambda m, x: m.softmax(x, axis=1),
    lambda m, x: m.linear(x, 4),
    lambda m, x: m.view(x),
    lambda m, x: m.view(x, shape=(0, -1)),
    lambda m, x: m.view(x, shape=(*m.sizes(x), 1)),
    lambda m, x: m.view(x, shape=(m.size(x, 0), 2, -1)),
    lambda m, x: m.view(x, shape=(0, *x.shape.dims[1:])),
    lambda m, x: m.view(x, shape=(-1, *m.sizes(x)[2:], m.size(x, 1))),
    lambda m, x: m.transpose(x, order=(0, *range(2, len(x.shape.dims)), 1)),
    lambda m, x: m.transpose(x, order=(0, -1, *range(1, len(x.shape.dims) - 1))),
    lambda m, x: m.as_map(x, channels_first=True),
    lambda m, x: m.as_map(x, channels_first=False),
    lambda m, x: m.elementwise("add", [x, m.tanh(x)]),
    lambda m, x: m.elementwise("subtract", [x, m.reduce_mean(x, axis=-1, keep_dims=True)]),
    lambda m, x: m.concat([x, m.sigmoid(x)], axis=-1),
    lambda m, x: m.layer_norm(x, axis=-1, **UNLEARNED),
    lambda m, x: m.slice(x, axis=-1, start=1),
]


@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=7))
def test_any_chain_of_views_and_layers_computes_the_same(steps):
    m = Model()
    x = m.conv(m.x)
    for step in steps:
        if (x := step(m, x)).shape is None:
            return
    plain = recognised(m, x, other_sizes=[(3, 3, 11, 9)])
    assert make_plan(plain, "net").complete
