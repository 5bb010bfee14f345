import pytest

import convplan
from tests.helpers import chain


@pytest.mark.parametrize(
    ("dtype", "vocabulary", "ids", "width"),
    [
        ("int8", 128, "int8", 1),
        ("int8", 256, "uint8", 1),
        ("int8", 20_000, "int16", 2),
        ("float16", 50_000, "int32", 4),
        ("float32", 10, "int32", 4),
    ],
)
def test_token_ids_get_a_type_that_holds_them(dtype, vocabulary, ids, width):
    plan = convplan.plan(chain(f"200:L dropout embedding:{vocabulary},dim=1"), dtype=dtype)
    dropout, embedding = plan.layers
    assert (dropout.dtype, embedding.dtype) == (ids, dtype)
    assert dropout.live_bytes == 200 * width


def test_each_tensor_takes_the_bytes_of_its_own_type():
    spec = chain("10x4:LC cast:to=float16 greater:value=0 cast argmax")
    layers = convplan.plan(spec).layers
    assert [layer.dtype for layer in layers] == ["float16", "bool", "float32", "int64"]
    assert [layer.activation_bytes for layer in layers] == [80, 40, 160, 80]
    # A result of another width can't be written over its input.
    assert layers[0].live_bytes == 160 + 80


def test_an_input_of_bytes_gives_real_numbers_after_a_convolution():
    spec = chain("10x4:LC max_pool:2 conv:2,k=1")
    spec["input"] |= {"dtype": "uint8"}
    assert [layer.dtype for layer in convplan.plan(spec).layers] == ["uint8", "float32"]


def test_weights_and_biases_may_have_types_of_their_own():
    spec = chain("10x4:LC conv:6,k=3,bias_dtype=int32", dtype="int8")
    assert convplan.plan(spec).totals.weight_bytes == 3 * 4 * 6 + 4 * 6


def test_the_callers_dtype_replaces_the_specs():
    assert convplan.plan("zoo:cat_classifier", dtype="int16").totals.weight_bytes == 2 * 27_301
    with pytest.raises(convplan.CallError, match="dtype must be"):
        convplan.plan("zoo:cat_classifier", dtype="int7")
