"""The first fix is the one that answers the cause, and no fix spoils the network."""

import pytest
from hypothesis import given, settings

from convplan.diagnostics import LayerError
from convplan.geometry import Shape
from convplan.graph.graph import Graph
from convplan.graph.nodes import Node
from convplan.layers import KINDS
from convplan.lint.changes import Cause, SetInput
from convplan.lint.diagnosis import Diagnoser
from convplan.lint.fixes.mend import with_causes
from convplan.spec.write import to_toml
from tests.frameworks.networks import chains
from tests.helpers import ROOT, applied, chain, error, errors, mended, shapes, toml

VIT = (ROOT / "specs" / "vit_b_16.toml").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("words", "index", "keys"),
    [
        ("8x4:LC conv:8,k=3,p=1 conv:6,k=1,from=input add:from=conv1+conv2", 0, {"filters": 6}),
        ("8x4:LC conv:4,k=3 add:from=conv1+input", 0, {"padding": "same"}),
        ("8x4:LC reshape:5x4", 0, {"shape": [8, 4]}),
        ("8:L max_pool:2,p=2", 0, {"padding": 1}),
        ("8:L conv_transpose:1,k=2,s=2,output_padding=2", 0, {"output_padding": 1}),
        ("8:L conv:1,k=3,p=1x2", 0, {"padding": [[1, 2]]}),
        ("8:L conv2d:1,k=3", 0, {"type": "conv"}),
        ("8:L conv:4,k=3,expect=7x4", 0, {"expect": [6, 4]}),
        ("8:L conv:4,k=3,expect=8x4", 0, {"padding": "same"}),
        ("8x3:LC batch_norm:num_features=4", 0, {"num_features": 3}),
        ("8x6:LC conv:6,k=1 pixel_shuffle:4", 0, {"filters": 8}),
        # The size 32 is a coincidence: a convolution has just made these channels.
        ("3x32x32:CHW conv:16,k=3,p=1 conv:8,k=3,in_channels=32", 1, {"in_channels": 16}),
        (
            "3x8x8:CHW conv:4,k=1 batch_norm:num_features=6 conv:2,k=1,in_channels=6",
            0,
            {"filters": 6},
        ),
        ("8x8:CL conv:4,k=3,s=2,p=1 conv:4,k=1,from=input add:from=conv1+conv2", 1, {"stride": 2}),
        ("8x8:CL conv:4,k=1,s=2 conv:4,k=1,from=input concat:from=conv2+conv1", 1, {"stride": 2}),
        (
            "8x8:CL conv:8,k=3,p=1,s=2 conv:8,k=1,from=input,s=2 add:from=conv1+input",
            2,
            {"from": ["conv1", "conv2"]},
        ),
        (
            "8x32:CL conv:8,k=1 max_pool:2 conv:8,k=1 max_pool:2 upsample:2 "
            "concat:from=upsample1+conv1",
            5,
            {"from": ["upsample1", "conv2"]},
        ),
        ("8x4x4:CHW global_avg_pool add:from=input+global_avg_pool1", 1, {"broadcast": True}),
        ("8x32:CL conv:8,k=5 concat:from=conv1+input", 0, {"padding": "same"}),
        (
            "8x9:CL max_pool:3,p=1 conv:8,k=1,from=input concat:from=conv1+max_pool1",
            0,
            {"stride": 1},
        ),
        ("9x8:LC parameter:shape=1x8,layout=LC concat:from=parameter1+input", 1, {"axis": "L"}),
        ("8x4x4:CHW global_avg_pool conv:2,k=1", 0, {"keep_dims": True}),
        ("8x9:CL lstm:units=4 dense:2", 1, {"axis": "C"}),
        ("48:C reshape:3x4x4", 0, {"layout": "CHW"}),
        ("4x8:CL conv:8,k=3,p=1,s=2 conv:8,k=1,s=2 add:from=conv1+conv2", 1, {"from": "input"}),
        ("4x8:CL conv:4,k=3,p=1 conv:5,k=3,p=1 add:from=conv2+input", 1, {"filters": 4}),
        ("10x96:LC attention:heads=7", 0, {"heads": 8}),
        ("10x97:LC dense:97 attention:heads=8", 0, {"units": 96}),
        ("2x12x8x8:NCHW view:shape=[-1,1000]", 0, {"shape": [-1, 768]}),
        ("2x12x8x8:NCHW view:shape=[2,12,7,7]", 0, {"shape": [2, 12, 8, 8]}),
        ("100:C dense:6000 reshape:128x7x7,layout=CHW", 0, {"units": 128 * 7 * 7}),
        ("12x8x8:CHW split:sizes=[4,4]", 0, {"sizes": [6, 6]}),
        ("12x8x8:CHW split:sizes=[5,6]", 0, {"sizes": [5, 7]}),
        ("2x12x8x8:NCHW view:shape=[2,12,4,16] conv:4,k=3", 0, {"layout": "NCHW"}),
        ("2x12x8x8:NCHW transpose:order=[0,2,3,1] view conv:4,k=3", 1, {"layout": "NHWC"}),
        ("2x16x48:NCL layer_norm:axis=L,sizes=[16]", 0, {"axis": "C"}),
    ],
)
def test_the_first_fix_sets_keys(words, index, keys):
    spec = chain(words)
    wanted = [dict(layer) for layer in spec["layers"]]
    wanted[index] |= keys
    assert mended(spec)["layers"] == toml(to_toml(spec | {"layers": wanted})).data["layers"]


@pytest.mark.parametrize(
    ("words", "layer", "arriving"),
    [
        ("3x8x8:CHW dense:10", "flatten1", (192,)),
        ("3x8x8:CHW dense:10,in_features=3", "global_avg_pool1", (3,)),
        ("4x4x2:HWC dense:10,in_features=32", "flatten1", (32,)),
        ("64x4:LC conv:8,k=3,s=2,p=1 add:from=conv1+input", "input_conv", (32, 8)),
        (
            "8x32:CL conv:8,k=1 max_pool:2 concat:from=max_pool1+conv1",
            "max_pool1_upsample",
            (8, 32),
        ),
        ("8x32:CL conv:8,k=5,s=2 upsample:2 concat:from=upsample1+input", "input_crop", (8, 28)),
        ("8x4:CL permute:layout=LC add:from=input+permute1", "permute1_permute", (8, 4)),
        ("64x5x25:CHW lstm:units=8", "permute1", (25, 320)),
        ("5x25x64:HWC gru:units=8,in_channels=64", "reshape1", (125, 64)),
        ("800:C reshape:80x10,layout=LC lstm:units=8,in_channels=80", "permute1", (10, 80)),
        ("10x8:LC relu matmul:from=input+relu1", "relu1_transpose", (8, 10)),
    ],
)
def test_the_first_fix_adds_a_layer(words, layer, arriving):
    assert shapes(mended(chain(words)))[layer] == arriving


@pytest.mark.parametrize(
    ("words", "shape", "layout"),
    [
        ("40x40x3:CHW conv:8,k=3,in_channels=3", [40, 40, 3], "HWC"),
        ("80x200:LC lstm:units=8,in_channels=80", [80, 200], "CL"),
        ("28x28:CL conv2d:8,k=3", [1, 28, 28], "CHW"),
        ("1x3x32x32:CDHW conv2d:8,k=3", [1, 3, 32, 32], "NCHW"),
    ],
)
def test_misread_axes_have_one_fix_which_changes_the_input(words, shape, layout):
    assert len(error(to_toml(chain(words))).fixes) == 1
    assert mended(chain(words))["input"] == {"shape": shape, "layout": layout}


@pytest.mark.parametrize("join", ["add", "concat"])
@pytest.mark.parametrize("size", [5, 8, 33])
def test_a_forgotten_stride_is_never_cropped_or_shrunk_away(join, size):
    text = to_toml(chain(f"4x{size}x{size}:CHW conv:4,k=3,s=2,p=1 {join}:from=conv1+input"))
    (fix,) = error(text).fixes
    assert "crop" not in applied(text, fix)
    assert f"[4, {size}, {size}]" in applied(text, fix)


def test_a_table_of_positions_follows_the_input():
    assert mended(VIT, input=384) == VIT.replace("resolution = 224", "resolution = 384")
    formula = '"${(resolution // patch) ** 2 + 1}"'
    assert mended(VIT.replace(formula, "145")) == VIT.replace(formula, "197")


def test_wrong_declarations_hide_no_later_fault():
    words = "3x8x8:CHW conv:8,k=3,expect=9x6x6 batch_norm:num_features=4 max_pool:7"
    assert [found.layer for found in errors(chain(words))] == ["conv1", "batch_norm1", "max_pool1"]


@pytest.mark.parametrize(
    "words",
    [
        "40x40x3:CHW conv:8,k=3,in_channels=3 flatten dense:2,in_features=11552",
        "3x8x8:CHW conv:2,k=3,expect=2x8x8 relu:expect=2x8x8 flatten dense:2,in_features=128",
    ],
)
def test_what_follows_from_a_fault_is_not_a_further_error(words):
    assert error(chain(words)).layer == "conv1"


def test_a_new_input_size_updates_the_expect_that_it_breaks():
    text = to_toml(chain("8:L conv:4,k=3,expect=6x4 flatten dense:2,in_features=32"))
    after = toml(applied(text, error(text).fixes[1])).data
    assert (after["input"]["shape"], after["layers"][0]["expect"]) == ([10], [8, 4])


def test_a_graph_without_a_spec_gets_causes_and_help_but_no_edits():
    graph = Graph()
    picture = graph.add_input("x", Shape((40, 40, 3), "CHW"))
    layer = KINDS["conv"](type="conv", filters=8, kernel=3, in_channels=3)
    node = Node("stem", "conv", layer, (picture,))
    with pytest.raises(LayerError) as raised:
        graph.add(node)
    graph.errors.append(graph.explain(node, raised.value, node.input_shapes))
    (tried,) = Diagnoser(graph).diagnose(graph.failures[graph.errors[0]]).remedies
    assert tried.remedy.cause is Cause.SWAPPED_AXES
    assert tried.remedy.changes == (SetInput(picture, Shape((40, 40, 3), "HWC")),)
    (found,) = with_causes(graph.errors, graph)
    assert (found.help != raised.value.help, found.fixes) == (True, ())


@settings(max_examples=150)
@given(chains())
def test_every_error_has_help_and_every_fix_mends_it(spec):
    text = to_toml(spec)
    for found in errors(text):
        assert found.help
        assert not any("fault in convplan" in note for note in found.notes)
        for fix in found.fixes:
            left = [(other.layer, other.message) for other in errors(applied(text, fix))]
            assert (found.layer, found.message) not in left
