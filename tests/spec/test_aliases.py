import pytest

import convplan
from tests.helpers import error


def spec(*layers):
    return {"input": {"shape": [8, 8, 4], "layout": "HWC"}, "layers": list(layers)}


@pytest.mark.parametrize(
    ("spelling", "size"), [("Conv2DTranspose", 16), ("ConvTranspose2d", 15), ("conv_transpose", 15)]
)
def test_each_spelling_of_a_transposed_convolution_has_its_own_size(spelling, size):
    plan = convplan.plan(spec({"type": spelling, "filters": 4, "kernel_size": 1, "strides": 2}))
    assert plan.layers[0].shape == (size, size, 4)


@pytest.mark.parametrize(
    ("others", "slopes", "slope"),
    [
        (["Conv2D"], 8 * 8 * 4, 0.3),
        (["Conv2d"], 1, 0.01),
        (["conv"], 1, 0.01),
        (["Conv2D", "Conv2d"], 1, 0.01),
    ],
)
def test_a_name_that_both_frameworks_have_follows_the_other_layers(others, slopes, slope):
    convs = [{"type": spelling, "filters": 4, "kernel": 1} for spelling in others]
    names = ["PReLU", "LeakyReLU", "prelu"]
    *_, shared, leaky, own = convplan.plan(spec(*convs, *({"type": n} for n in names))).layers
    assert (shared.params, leaky.settings.slope, own.params) == (slopes, slope, 1)


def test_two_spellings_in_one_spec_keep_their_own_defaults():
    layers = convplan.plan(spec({"type": "BatchNormalization"}, {"type": "batch_norm"})).layers
    assert [layer.settings.epsilon for layer in layers] == [1e-3, 1e-5]


@pytest.mark.parametrize(
    ("spelling", "wanted"),
    [("pool", ["max_pool", "avg_pool"]), ("Conv2x", ["conv"]), ("linar", ["dense"])],
)
def test_an_unknown_type_suggests_the_nearest_few(spelling, wanted):
    suggested = error(spec({"type": spelling})).help.split('"')[1::2]
    assert set(wanted) <= set(suggested)
    assert len(suggested) <= 4
