"""FLOPs, memory and receptive fields, against arithmetic done by hand."""

import pytest

import convplan
from tests.helpers import chain


def plan(words, **keys):
    return convplan.plan(chain(words, **keys))


@pytest.mark.parametrize(
    ("words", "flops"),
    [
        ("8x2:LC conv:4,k=3", 2 * (6 * 4 * 2 * 3) + 24),
        ("8x2:LC conv:4,k=3,bias=false,activation=relu6", 2 * 144 + 2 * 24),
        ("10:C dense:3,activation=softmax", 2 * 30 + 3 + 5 * 3),
        ("6x6x2:HWC max_pool:3", 8 * (9 - 1)),
        ("6x6x2:HWC avg_pool:3", 8 * 9),
        ("6x6x2:HWC global_avg_pool", 72),
        ("6x6x2:HWC global_max_pool", 72 - 2),
        ("5:L adaptive_avg_pool:3", 2 + 3 + 2),
        ("5:L adaptive_max_pool:3", 1 + 2 + 1),
        ("8x2:LC batch_norm", 2 * 16),
        ("8x2:LC layer_norm", 7 * 16),
        ("8x2:LC group_norm:2,center=false", 6 * 16),
        ("8x2:LC instance_norm", 5 * 16),
        ("8x2:LC lrn:3", 7 * 16),
        ("8x2:LC scale", 16),
        ("8x2:LC scale:bias=true", 32),
        ("8x2:LC rescale:0.5,offset=1", 32),
        ("8x2:LC add:from=input+input+input", 32),
        ("8x2:LC average:from=input+input", 32),
        ("8x2:LC concat:from=input+input,activation=relu", 32),
        ("4x4x1:HWC upsample:2,mode=linear", 7 * 64),
        ("4x4x1:HWC upsample:2 flatten dropout", 0),
        ("2x2x2x1:DHWC upsample:2,mode=linear", 15 * 64),
        ("8x2:LC sigmoid", 4 * 16),
    ],
)
def test_flops(words, flops):
    assert plan(words).totals.flops == flops


@pytest.mark.parametrize(
    ("words", "weights"),
    [
        ("6x8x8:CHW conv:4,k=3x5,g=2", {"kernel": (4, 3, 3, 5), "bias": (4,)}),
        ("8x8x6:HWC conv:4,k=3x5,g=2,bias=false", {"kernel": (3, 5, 3, 4)}),
        ("8x6:LC depthwise_conv:3,multiplier=2", {"kernel": (3, 1, 12), "bias": (12,)}),
        ("6x8:CL conv_transpose:4,k=2", {"kernel": (4, 6, 2), "bias": (4,)}),
        ("6:C dense:4,activation=prelu", {"kernel": (6, 4), "bias": (4,), "slope": (1,)}),
        ("8:L embedding:100,16", {"table": (100, 16)}),
        ("8x6:LC batch_norm:scale=false", {"bias": (6,)}),
        ("8x6:LC prelu:slopes=channel", {"slope": (6,)}),
    ],
)
def test_weight_shapes(words, weights):
    assert plan(words).layers[0].weights == weights


@pytest.mark.parametrize(
    ("words", "values", "at"),
    [
        ("10:C dense:30 dense:5", 40, "dense1"),
        ("10:C relu batch_norm dropout scale", 10, "relu1"),
        ("10:C relu add:from=input+relu1", 20, "relu1"),
        ("10:C dense:10 add:from=input+dense1 dense:1", 20, "dense1"),
        # The input is still read through its view, so relu1 may not overwrite it.
        ("10:C identity relu:from=input add:from=identity1+relu1", 20, "relu1"),
        ("10:C dense:2 dense:30 concat:from=input+dense2", 10 + 30 + 40, "concat1"),
        ("5x2:LC flatten dense:20 reshape:4x5,layout=LC", 30, "dense1"),
        # The gate is smaller than the output, and the map is read again: nothing is overwritten.
        (
            "8x2:LC global_max_pool multiply:from=input+global_max_pool1 add:from=input+multiply1",
            34,
            "multiply1",
        ),
        # `like` reads a size, not the tensor.
        ("9:L conv:1,k=3 conv:1,k=3 upsample:like=input", 16, "conv1"),
    ],
)
def test_peak_memory(words, values, at):
    totals = plan(words).totals
    assert (totals.peak_activation_bytes, totals.peak_layer) == (4 * values, at)


def test_outputs_stay_alive():
    assert plan("1:C dense:20 dense:1 dense:30", outputs=["dense1", "dense3"]).totals[5] == 4 * 51


@pytest.mark.parametrize(("dtype", "width"), [("float64", 8), ("bfloat16", 2), ("INT8", 1)])
def test_memory_follows_dtype_and_batch(dtype, width):
    totals = convplan.plan(chain("10:C dense:4 batch_norm flatten", dtype=dtype), batch=3).totals
    params, buffers = 44 + 8, 8
    assert totals.weight_bytes == (params + buffers) * width
    assert totals.peak_activation_bytes == 3 * 14 * width
    assert totals.macs == 3 * 40


@pytest.mark.parametrize(
    ("words", "field", "stride"),
    [
        ("99x99x1:HWC conv:1,k=3x5,s=2x1 conv:1,k=3", (7, 7), (2, 1)),
        ("99:L max_pool:2 upsample:2 conv:1,k=3", (4,), (1,)),
        ("99:L conv_transpose:1,k=4,s=2", (2,), (0.5,)),
        # Corners meet, so 8 steps of the output span 2 of the input.
        ("3:L upsample:size=9,mode=linear,align_corners=true", (2,), (0.25,)),
        ("3:L upsample:size=1,mode=linear,align_corners=true", (1,), (3,)),
        ("9x1:LC conv:2,k=3 reshape:7x2", (3,), (1,)),
        ("9:L conv:1,k=3 conv:1,k=5,from=input concat:from=conv1+conv2,axis=L", (5,), (1,)),
        (
            "99:L conv:1,k=3,p=causal conv:1,k=3,p=[[0,2]],from=input add:from=conv1+conv2",
            (5,),
            (1,),
        ),
        ("9x20x1:HWC conv:1,k=3x5 permute:order=WHC", (5, 3), (1, 1)),
    ],
)
def test_receptive_field_and_stride(words, field, stride):
    layer = plan(words).layers[-1]
    assert (layer.receptive_field, layer.cumulative_stride) == (field, stride)
    assert not layer.sees_whole_input


def test_a_gate_sees_the_whole_input():
    layers = plan(
        "30x20x4:HWC conv:4,k=3 global_avg_pool multiply:from=conv1+global_avg_pool1"
    ).layers
    assert [layer.receptive_field for layer in layers] == [(3, 3), None, (30, 20)]
    assert layers[-1].sees_whole_input


def test_a_field_that_cannot_be_told_is_null():
    result = plan("8x8x4:HWC conv:4,k=3 reshape:36x4,layout=LC conv:4,k=3")
    assert result.layers[-1].receptive_field is result.totals.receptive_field is None


@pytest.mark.parametrize(
    ("words", "stride"),
    [
        ("101:L upsample:size=199 upsample:size=404", 0.25),
        ("100:L upsample:size=199 pad:1 upsample:size=404", 0.25),  # 100/199 × 201/404
        ("9:L max_pool:2 upsample:like=input add:from=input+upsample1", 1),
    ],
)
def test_the_stride_after_uneven_resampling(words, stride):
    assert plan(words).layers[-1].cumulative_stride == (stride,)


@pytest.mark.parametrize(
    "words", ["7:L upsample:size=20001", "7:L upsample:size=16001 conv:1,k=1,repeat=32"]
)
def test_a_pattern_too_long_to_follow_gives_null(words):
    assert plan(words).totals.receptive_field is None


def test_a_reshape_leaves_the_total_to_the_last_field():
    assert plan("8x8x4:HWC conv:4,k=3 reshape:36x4,layout=LC dense:3").totals.receptive_field == (
        3,
        3,
    )


def test_each_input_is_seen_in_its_own_positions():
    spec = chain("1:L max_pool:4,from=b add:from=a+max_pool1 conv:1,k=3")
    del spec["input"]
    spec["inputs"] = {"a": {"shape": [64], "layout": "L"}, "b": {"shape": [256], "layout": "L"}}
    assert [layer.receptive_field for layer in convplan.plan(spec).layers] == [(4,), (4,), (12,)]


def test_published_receptive_fields():
    # 212 for VGG-16's last pool, and 1 + 2 × 2 × (2^8 − 1) for the TCN.
    assert convplan.plan("zoo:vgg16").totals.receptive_field == (212, 212)
    assert convplan.plan("zoo:tcn").totals.receptive_field == (1021,)
