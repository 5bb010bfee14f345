"""Receptive fields beside the extent of real gradients.

A plan gives the widest span that any interior position sees, so the inputs here are much longer
than the fields, and the gradient is taken of every position.
"""

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

torch = pytest.importorskip("torch")

import convplan  # noqa: E402
from tests.frameworks.torch_general import General  # noqa: E402
from tests.frameworks.torch_reference import Reference, to_torch  # noqa: E402


class Positive(Reference):
    """With positive weights and no activations, no gradient can cancel or vanish."""

    def draw(self, shape, low, high):
        return super().draw(shape, 0.5, 1)


def gradient_extent(spec, axis):
    """The widest span of input under any output along `axis`, with the other axes summed."""
    # A maximum passes its gradient to one value only, so a convolution stands in for it.
    stand_in = {"type": "depthwise_conv"}
    layers = [one | stand_in if one["type"] == "max_pool" else one for one in spec["layers"]]
    reference = Positive(spec | {"layers": layers})
    x = reference.data["input"].requires_grad_()
    y = to_torch(reference.run().tensors[layers[-1]["name"]])
    sums = y.movedim(axis + 2, 0).flatten(1).sum(1)
    (gradients,) = torch.autograd.grad(sums, x, torch.eye(len(sums)), is_grads_batched=True)
    seen = gradients.movedim(axis + 2, 1).flatten(2).sum(2) > 1e-9 * gradients.max()
    return max(
        (int(rows[-1] - rows[0]) + 1 for rows in map(torch.nonzero, seen) if len(rows)), default=0
    )


def single(random):
    pick = random.choice
    window = {"kernel": random.randint(1, 4), "stride": pick([1, 1, 2, 3])}
    padded = window | {"padding": pick(["valid", "same", "half", "causal", "full"])}
    dilated = padded | {"dilation": pick([1, 1, 2, 3])}
    mode = pick(["nearest", "nearest_exact", "linear"])
    return pick([
        [{"type": "conv", "filters": 1} | dilated],
        [{"type": "max_pool"} | dilated],
        [{"type": "avg_pool", "ceil_mode": pick([True, False])} | padded],
        [{"type": "conv_transpose", "filters": 1} | dilated],
        [{"type": "conv_transpose", "filters": 1} | dilated],
        [{"type": "upsample", "scale": pick([2, 2, 3, 0.5, 1.5]), "mode": mode}],
        [{"type": "conv", "filters": 2, "kernel": 2}, {"type": "pixel_shuffle", "scale": 2}],
        [{"type": "pad", "padding": [[1, 2]]}],
        [{"type": "crop", "margin": [[3, 0]]}],
        [{"type": "slice", "axis": "L", "start": 1, "step": pick([1, 2])}],
    ])  # fmt: skip


def branch(random):
    """Layers that keep the size, or go down and come up again."""
    pick, factor = random.choice, random.choice([2, 3])
    conv = {"type": "conv", "filters": 1, "kernel": random.randint(1, 4)}
    conv |= {"padding": pick(["same", "causal"]), "dilation": pick([1, 2])}
    upsample = {"type": "upsample", "scale": factor, "mode": pick(["nearest", "linear"])}
    transposed = {"type": "conv_transpose", "filters": 1, "kernel": random.randint(2, 5)}
    up = pick([upsample, transposed | {"stride": factor, "padding": "same"}])
    return pick([[conv], [conv | {"stride": factor}, up]])


def network(random):
    layers = []

    def extend(source, more):
        for layer in more:
            layers.append(layer | {"name": f"n{len(layers)}", "from": source})
            source = layers[-1]["name"]
        return source

    last = "input"
    for _ in range(random.randint(1, 4)):
        if random.random() < 0.7:
            last = extend(last, single(random))
            continue
        crop = {"type": "crop", "like": last}
        ends = [extend(last, [*branch(random), crop]) for _ in range(random.randint(1, 2))]
        ends += [last] * (len(ends) == 1)
        mix = {"type": "conv", "filters": 1, "kernel": 1}
        last = extend(ends, [{"type": random.choice(["add", "concat", "multiply"])}, mix])
    return {"input": {"shape": [1, random.randint(200, 240)], "layout": "CL"}, "layers": layers}


@settings(max_examples=200)
@given(st.randoms(use_true_random=True).map(network))
def test_random_networks(spec):
    checked = convplan.check(spec)
    assume(checked.ok and checked.plan.layers[-1].shape[-1] <= 1000)
    (field,) = checked.plan.totals.receptive_field
    assume(field <= 70)
    assert field == gradient_extent(spec, 0)


@pytest.mark.parametrize(
    "layers",
    [
        [
            {"type": "conv", "filters": 2, "kernel": [3, 2], "stride": [2, 1], "dilation": [1, 3]},
            {"type": "conv_transpose", "filters": 1, "kernel": [4, 3], "stride": [2, 3]},
        ],
        [
            {"type": "adaptive_avg_pool", "size": [12, 7]},
            {"type": "conv", "filters": 1, "kernel": [3, 1]},
        ],
        [
            {"type": "upsample", "size": [64, 71], "mode": "linear", "align_corners": True},
            {"type": "avg_pool", "kernel": [3, 4], "stride": 1},
        ],
        [
            {"type": "global_avg_pool", "keep_dims": True},
            {"type": "multiply", "from": ["input", "n0"]},
        ],
        [
            {"type": "conv", "filters": 1, "kernel": 3},
            {"type": "dense", "units": 3, "axis": "W"},
        ],
    ],
    ids=["uneven windows", "adaptive pool", "aligned corners", "gate", "dense on an axis"],
)
def test_each_axis_has_its_own_field(layers):
    named = [layer | {"name": f"n{position}"} for position, layer in enumerate(layers)]
    spec = {"input": {"shape": [1, 32, 30], "layout": "CHW"}, "layers": named}
    field = convplan.plan(spec).totals.receptive_field
    assert field == (gradient_extent(spec, 0), gradient_extent(spec, 1))


LENGTH = 48
CONV = {"type": "conv", "filters": 4, "kernel": 3, "padding": "same"}
ATTENTION = {"type": "attention", "heads": 2}
ADD = {"type": "add", "from": ["SOURCE", "LAST"]}
AS_SEQUENCE = {"type": "view", "shape": [1, -1, 4], "layout": "NLC"}
IN_WINDOWS = {"type": "view", "shape": [-1, 3, 4], "layout": "NLC"}
HALVES = {"type": "split", "axis": "L", "parts": 2}
STAGES = {
    "conv": [CONV],
    "attention": [ATTENTION, ADD],
    "attention in windows": [IN_WINDOWS, ATTENTION, AS_SEQUENCE, ADD],
    "attention on a half": [HALVES, ATTENTION],
    "attention on a slice": [{"type": "slice", "axis": "L", "stop": 6}, ATTENTION],
    "cross-attention": [CONV, ATTENTION | {"from": ["SOURCE", "LAST"]}],
    "bare attention": [{"type": "dot_product_attention", "from": ["SOURCE"] * 3}, AS_SEQUENCE],
    "lstm": [{"type": "lstm", "units": 2, "bidirectional": True}],
    "gru": [{"type": "gru", "units": 4}],
    "rnn in windows": [IN_WINDOWS, {"type": "rnn", "units": 4}, AS_SEQUENCE],
    "gru on a half": [HALVES, {"type": "gru", "units": 4}],
    "gate": [{"type": "reduce_mean", "axis": "L", "keep_dims": True}, ADD | {"broadcast": True}],
    "gate of channels": [{"type": "reduce_sum", "axis": -1, "keep_dims": True}, CONV],
    "flat gate": [
        {"type": "reduce_mean", "axis": 1},
        {"type": "view", "shape": [1, 1, 4]},
        ADD,
    ],
    "norm over positions": [{"type": "layer_norm", "axis": ["L", "C"]}],
    "norm of channels": [{"type": "rms_norm"}, {"type": "normalize"}, {"type": "sin"}],
    "shifted shortcut": [{"type": "roll", "axis": "L", "shift": [5]}, ADD],
    "mirrored shortcut": [{"type": "flip", "axis": "L"}, ADD],
    "shifted channels": [
        {"type": "roll", "axis": "L", "shift": [2]},
        {"type": "concat", "from": ["SOURCE", "LAST"]},
        {"type": "split", "parts": 2},
        {"type": "roll", "axis": "C", "shift": [1]},
    ],
    "split channels": [{"type": "split", "parts": 2}, {"type": "tile", "times": [2]}],
    "running sum": [{"type": "cumsum", "axis": "L"}],
    "unshuffle": [{"type": "pixel_unshuffle", "scale": 2}, CONV],
    "unfold": [{"type": "unfold", "kernel": 3, "dilation": 2, "padding": "same"}, CONV],
    "transposed": [
        {"type": "transpose", "order": [0, 2, 1]},
        CONV,
        {"type": "transpose", "order": [0, 2, 1]},
    ],
    "product": [
        {"type": "einsum", "equation": "nlc,nmc->nlc", "from": ["SOURCE"] * 2},
        AS_SEQUENCE,
    ],
}  # fmt: skip
"""Each reads and gives a sequence of 4 channels. SOURCE is its input, and LAST the layer before."""


def staged(*stages):
    layers, last = [], "x"
    for stage in stages:
        source = last
        for layer in STAGES[stage]:
            sources = [{"SOURCE": source, "LAST": last}[n] for n in layer.get("from", ["LAST"])]
            last = f"n{len(layers)}"
            layers.append(layer | {"name": last, "from": sources})
    return {"inputs": {"x": {"shape": [1, LENGTH, 4], "layout": "NLC"}}, "layers": layers}


def sequence_extent(x, y):
    """The widest span of `x` under any position of `y`."""
    positions = to_torch(y).movedim(2, 0).flatten(1)
    sums = positions @ torch.linspace(1, 2, positions.shape[1], dtype=x.dtype) ** 2
    (gradients,) = torch.autograd.grad(
        sums, x, torch.eye(len(sums)), retain_graph=True, is_grads_batched=True
    )
    seen = gradients[:, 0].abs().sum(2) > 0
    return max(int(rows[-1] - rows[0]) + 1 for rows in map(torch.nonzero, seen) if len(rows))


@pytest.mark.parametrize("stage", STAGES)
@settings(max_examples=6)
@given(st.sampled_from(list(STAGES)))
def test_a_general_layers_field_is_right_or_null(stage, other):
    for stages in ("conv", stage), ("conv", other, stage):
        spec = staged(*stages)
        reference = General(spec)
        x = reference.data["x"].requires_grad_()
        tensors, plan = reference.run().tensors, convplan.plan(spec)
        fields = {layer.name: layer.receptive_field for layer in plan.layers}
        last = plan.layers[-1].name
        for name, field in [*fields.items(), (last, plan.totals.receptive_field)]:
            if field is not None:
                assert field == (sequence_extent(x, tensors[name]),), name


@pytest.mark.parametrize(
    ("stage", "field"),
    [
        ("attention", (LENGTH,)),
        ("lstm", (LENGTH,)),
        ("gate", (LENGTH,)),
        ("unshuffle", (8,)),
        ("unfold", (9,)),
        ("split channels", (3,)),
        ("transposed", (5,)),
        ("attention in windows", None),
    ],
)
def test_the_fields_that_are_followed(stage, field):
    assert convplan.plan(staged("conv", stage)).totals.receptive_field == field
