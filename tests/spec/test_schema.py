"""The JSON Schema agrees with the product on what a spec may say."""

import jsonschema
import pytest

from convplan.layers import KINDS
from convplan.spec.aliases import TYPES
from convplan.spec.model import Block, Input, Network, Wiring
from convplan.spec.schema import schema

VALIDATOR = jsonschema.Draft7Validator(schema())


def is_valid(layer, **top):
    spec = {"input": {"shape": [3, 8, 8], "layout": "CHW"}, "layers": [layer], **top}
    return VALIDATOR.is_valid(spec)


@pytest.mark.parametrize("model", dict.fromkeys([*KINDS.values(), Block, Input, Network, Wiring]))
def test_pydantic_makes_the_schema_of_every_model(model):
    assert len(model.model_json_schema()["properties"]) == len(model.model_fields)


def test_an_unknown_type_is_flagged_unless_it_may_be_a_block():
    assert not is_valid({"type": "cnov"})
    assert not is_valid({"type": "cnov"}, blocks={})
    assert is_valid({"type": "cnov"}, blocks={"cnov": {"layers": [{"type": "relu"}]}})


@pytest.mark.parametrize("spelling", [*KINDS, *TYPES])
def test_every_spelling_of_a_kind_has_its_keys_checked(spelling):
    blocks = {"other": {"layers": [{"type": "relu"}]}}
    assert not is_valid({"type": spelling.upper(), "no_such_key": 1}, blocks=blocks)


@pytest.mark.parametrize(
    "layer",
    [
        {"type": "Conv2d", "out_channels": 8, "kernel_size": [3, "${k}"], "padding": "SAME"},
        {"type": "CONV", "Filters": 8, "KERNEL": 3, "Name": "a", "activation": "Hard-Swish"},
        {"type": "Conv2DTranspose", "filters": 8, "kernel": 3},
        {"type": "conv", "filters": 8.0, "kernel": 3, "padding": [[0, 1], 2], "from": "input"},
        {"type": "MaxPooling2D", "pool_size": 2},
        {"type": "UpSampling2D", "size": 1.5},
        {"type": "${kind}"},
    ],
)
def test_what_the_product_reads_is_accepted(layer):
    assert is_valid(layer)


@pytest.mark.parametrize(
    "keys",
    [
        {"filters": 0},
        {"filters": True},
        {"kernel": [3, 3, 3, 3]},
        {"padding": "sme"},
        {"padding": [[1, 2, 3]]},
        {"padding": [[1, -2]]},
        {"Stride": "two"},
        {"repeat": -1},
    ],
)
def test_a_wrong_value_is_flagged(keys):
    assert not is_valid({"type": "conv", "filters": 8, "kernel": 3} | keys)


def test_a_missing_key_is_flagged():
    assert not is_valid({"type": "Conv2d", "kernel": 3})
    assert not is_valid({"filters": 3})


def test_a_key_with_a_default_in_keras_is_optional_under_that_spelling_alone():
    assert is_valid({"type": "MaxPooling2D"})
    assert is_valid({"type": "GroupNormalization"})
    assert not is_valid({"type": "max_pool"})


def test_a_block_hides_only_the_kind_of_its_own_name():
    blocks = {"split": {"vars": {"width": 1}, "layers": [{"type": "relu"}]}}
    assert is_valid({"type": "split", "width": 2}, blocks=blocks)
    assert not is_valid({"type": "split", "width": 2})
    assert not is_valid({"type": "relu", "width": 2}, blocks=blocks)
    assert not is_valid({"type": "b"}, blocks={"b": {"layers": [{"type": "relu", "width": 2}]}})


def test_the_keys_of_an_imported_spec_are_known():
    layer = {"type": "dense", "units": "${shape('input')[0]}", "weights_from": {"kernel": "w"}}
    top = {
        "input": {"shape": [3], "layout": "none", "dtype": "int64"},
        "conditions": ["${shape('input')[0] > 1}"],
        "fixed_input": True,
        "unused_params": 5,
        "blocks": {"b": {"outputs": ["relu1"], "layers": [{"type": "relu"}]}},
    }
    assert is_valid(layer, **top)
    assert not is_valid(layer, **top | {"fixed_input": "yes"})
