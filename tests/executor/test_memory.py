"""A run holds what the plan predicts, and is refused where that is too much."""

import tracemalloc

import pytest
from hypothesis import assume, given, settings

import convplan
from convplan.executor.memory import estimate
from convplan.layers import KINDS
from tests.frameworks.general_networks import FUNCTIONS, RECURRENT, REDUCTIONS, general_graphs
from tests.frameworks.networks import graphs

KEYS = {
    "conv": {"filters": 8, "kernel": 3, "padding": "same", "padding_mode": "reflect"},
    "depthwise_conv": {"kernel": 5, "padding": "same"},
    "conv_transpose": {"filters": 4, "kernel": 4, "stride": 2, "groups": 2},
    "max_pool": {"kernel": 3, "stride": 1, "padding": 1},
    "avg_pool": {"kernel": 3, "stride": 1, "padding": "same"},
    "adaptive_avg_pool": {"size": 450},
    "adaptive_max_pool": {"size": [90, 1500]},
    "dense": {"units": 8, "axis": "C"},
    "embedding": {"vocabulary": 100, "dim": 2},
    "group_norm": {"groups": 2},
    "clip": {"min": 0},
    "log_softmax": {"axis": "H"},
    "reshape": {"shape": [16, 250, -1]},
    "permute": {"order": "WHC"},
    "slice": {"start": 1},
    "channel_shuffle": {"groups": 2},
    "pixel_shuffle": {"scale": 2},
    "pad": {"padding": 300, "mode": "reflect"},
    "crop": {"margin": 1},
    "upsample": {"scale": 1.1, "mode": "cubic"},
    "layer_norm": {"axis": ["C", "H"]},
    "pixel_unshuffle": {"scale": 2},
    "attention": {"heads": 2},
    "parameter": {"shape": [8, 500, 500], "layout": "CHW"},
    "constant": {"shape": [8, 500, 500], "layout": "CHW", "values": 1},
    "einsum": {"equation": "abc,dbc->adc", "from": ["input", "input"]},
    "cast": {"to": "int64"},
    "top_k": {"k": 400, "axis": "H"},
    "view": {"shape": [-1, 250]},
    "transpose": {"order": [1, 0, 2]},
    "expand": {"shape": [2, -1, -1, -1]},
    "tile": {"times": [2, 2]},
    "split": {"parts": 2},
    "stack": {"axis": 1},
    "gather": {"axis": "H", "index": list(range(400))},
    "overwrite": {"axis": "H", "start": 0, "stop": 500},
    "roll": {"axis": "H", "shift": 1},
    "unfold": {"kernel": 2},
    "fold": {"kernel": 2, "size": [201, 101]},
    "frames": {"axis": "W", "size": 2},
    **{kind: {"axis": "C"} for kind in (*REDUCTIONS, "cumsum", "flip")},
    **{kind: {"units": 100, "bidirectional": True} for kind in RECURRENT},
    **{kind: {"value": 2} for kind in FUNCTIONS if "value" in KINDS[kind].model_fields},
}
SHAPES = {"embedding": [1, 1400, 1400], "attention": [64, 50, 50], "fold": [64, 20_000]}
SHAPES |= {kind: [500, 2000] for kind in RECURRENT}


def allocated(function):
    """The most bytes that `function` had allocated at once. NumPy reports to tracemalloc."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module", autouse=True)
def _imported():
    convplan.run("zoo:lenet5")


@settings(max_examples=300)
@given(graphs())
def test_the_bytes_held_are_the_planned_peak(spec):
    run = convplan.run(spec)
    # Arrays are held channels last, so reshaping from or to channels first has to copy them.
    reshapes = [layer for layer in run.plan.layers if layer.type in ("flatten", "reshape")]
    assume(not any(x.channels_first for one in reshapes for x in (one.output, *one.input_shapes)))
    assert run.peak_activation_bytes == run.plan.totals.peak_activation_bytes


@settings(max_examples=300)
@given(general_graphs())
def test_general_tensors_of_one_type_hold_the_planned_peak(spec):
    run = convplan.run(spec)
    values = list(run.plan.graph.values())
    assume(not any(x.shape.channels_first or x.dtype != "float32" for x in values))
    assert run.peak_activation_bytes == run.plan.totals.peak_activation_bytes


def test_a_join_overwrites_an_input_whose_axes_have_other_letters():
    inputs = {"a": {"shape": [8, 2], "layout": "LC"}, "b": {"shape": [8, 2], "layout": "TC"}}
    layers = [{"type": "add", "from": ["a", "b"]}, {"type": "add", "from": ["add1", "a"]}]
    run = convplan.run({"inputs": inputs, "layers": layers})
    assert run.peak_activation_bytes == run.plan.totals.peak_activation_bytes == 2 * 16 * 4


@pytest.mark.parametrize(
    ("name", "options"),
    [("unet", {"input": "316x316x1"}), ("unet3d", {"input": "1x32x96x96"})],
)
def test_a_unet_needs_little_more_than_its_peak_and_its_largest_weight(name, options):
    plan = convplan.plan(f"zoo:{name}", **options)
    bound = plan.totals.peak_activation_bytes + 4 * max(layer.params for layer in plan.layers)
    assert allocated(lambda: convplan.run(f"zoo:{name}", **options)) < 1.15 * bound


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"opaque"}))
def test_the_estimate_covers_what_each_kind_allocates(kind):
    layer = {"type": kind} | KEYS.get(kind, {})
    if KINDS[kind].arity[0] > 1:
        layer["from"] = ["input"] * min(KINDS[kind].arity[1], 3)
    shape = SHAPES.get(kind, [8, 500, 500])
    spec = {"input": {"shape": shape, "layout": "CHW"[: len(shape)]}, "layers": [layer]}
    need = estimate(
        convplan.plan(spec).graph, has_data=False, has_weights=False, keeps_weights=False
    )
    assert allocated(lambda: convplan.run(spec)) <= need.total


@pytest.mark.parametrize(
    "layer",
    [
        {"type": "upsample", "scale": 2**20},
        {"type": "dense", "units": 2**36},
        {"type": "max_pool", "kernel": 2**20, "padding": "same"},
    ],
)
def test_too_large_a_run_is_refused_before_it_allocates(layer):
    spec = {"input": {"shape": [64, 64, 1], "layout": "HWC"}, "layers": [layer]}

    def refused():
        with pytest.raises(convplan.SpecError, match=r"needs about .*iB at .*raise --max-memory"):
            convplan.run(spec)

    assert allocated(refused) < 2**21


def test_repeats_keep_every_weight_and_so_need_more():
    assert convplan.run("zoo:resnet18", input="3x32x32", max_memory="30MiB").ok
    with pytest.raises(convplan.SpecError, match="leave out --repeat"):
        convplan.run("zoo:resnet18", input="3x32x32", max_memory="30MiB", repeat=2)
