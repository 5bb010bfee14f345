"""Flash and RAM for specs. The real figures are from TensorFlow 2.22 and TFLite Micro."""

import json
import tomllib

import pytest

import convplan as cp
from convplan.diagnostics import CallError
from convplan.targets import least_ram

TARGET = "tflite-micro"
HEAD = [
    {"type": "max_pool", "kernel": 2},
    {"type": "global_avg_pool"},
    {"type": "dense", "units": 2},
]


def network(*layers, shape=(96, 96, 1), layout="HWC", **keys):
    return {"dtype": "int8", "input": {"shape": shape, "layout": layout}, "layers": layers, **keys}


def conv(**keys):
    return {"type": "conv", "filters": 16, "kernel": 3, "padding": "same", **keys}


def draft(style, width):
    spec = tomllib.loads(cp.new("96x96x3:HWC", 2, style=style, dtype="int8"))
    return spec | {"vars": {"width": width}}


@pytest.mark.parametrize(
    ("spec", "flash", "ram"),
    [
        (network(conv(activation="relu"), *HEAD), 3272, 186_048),
        (network(conv(activation="hardswish"), *HEAD), 3600, 296_768),
        (network(conv(activation="silu"), *HEAD), 3600, 444_352),
        (draft("plain", 218), 1_080_600, 146_768),
        (draft("residual", 214), 1_099_328, 173_152),
        (draft("separable", 644), 1_194_800, 436_176),
    ],
)
def test_never_below_the_truth_and_close_to_it(spec, flash, ram):
    totals = cp.plan(spec, target=TARGET).totals
    assert flash <= totals.flash_bytes <= 1.1 * flash + 4096
    assert ram <= totals.ram_bytes <= 1.1 * ram + 1024


@pytest.mark.parametrize(
    ("layer", "flash", "ram"),
    [
        ({"type": "upsample", "scale": 2}, 3672, 52_704),
        ({"type": "max_pool", "kernel": 3, "stride": 2, "padding": 1}, 3896, 23_952),
        (conv(padding=1, padding_mode="reflect"), 6928, 24_160),
        ({"type": "pixel_shuffle", "scale": 2}, 3760, 22_272),
        ({"type": "pixel_unshuffle", "scale": 2}, 5928, 22_272),
    ],
)
def test_layers_that_are_exported_otherwise_for_a_device(layer, flash, ram):
    spec = network(conv(), layer, conv(filters=4), shape=(32, 20, 3))
    totals = cp.plan(spec, target=TARGET).totals
    assert flash <= totals.flash_bytes <= 1.1 * flash + 4096
    assert ram <= totals.ram_bytes <= ram + 64


def test_a_split():
    gated = [
        {"type": "split", "name": "halves", "parts": 2},
        {"type": "sigmoid", "name": "gate", "from": "halves.1"},
        {"type": "multiply", "from": ["halves.0", "gate"]},
    ]
    spec = network(conv(), *gated, conv(filters=4), shape=(32, 20, 3))
    assert 22_256 <= cp.plan(spec, target=TARGET).totals.ram_bytes <= 22_256 + 64


def test_the_converter_orders_branches_by_the_names_of_their_weights():
    """The search starts at b's kernel, and reaches the pool only from a's, so the pool is first."""
    layers = [
        conv(name="a", activation="relu"),
        conv(name="b"),
        {"type": "concat", "name": "c", "from": ["a", "b"]},
        conv(name="d", stride=2),
        {"type": "max_pool", "name": "p", "from": "a", "kernel": 2},
        {"type": "concat", "name": "e", "from": ["p", "d"]},
        {"type": "global_avg_pool"},
    ]
    ram = cp.plan(network(*layers, shape=(32, 20, 3)), target=TARGET).totals.ram_bytes
    assert 46_192 <= ram <= 46_192 + 64


def test_a_note_says_what_a_model_by_hand_may_need():
    spec = network(conv(), conv(filters=1, padding=1), shape=(1000, 1), layout="LC", target=TARGET)
    (note,) = cp.check(spec).diagnostics
    assert note.rule == "device-note"
    assert cp.plan(spec).totals.ram_bytes < 2 * 16_000 + 4000
    assert "written by hand" in note.message


def test_the_export_for_a_device():
    layers = conv(activation="relu"), {"type": "max_pool", "kernel": 3, "stride": 2, "padding": 1}
    source = cp.export(network(*layers, {"type": "upsample", "scale": 2}), "keras", target=TARGET)
    for text in ("batch_size=1", "ZeroPadding2D(1", 'Resizing(96, 96, interpolation="nearest"'):
        assert text in source
    with pytest.raises(cp.SpecError, match="upsample1 has settings that Keras's own layers lack"):
        cp.export(network({"type": "upsample", "scale": 1.5}), "keras", target=TARGET)


def test_channels_first_needs_the_same():
    last = cp.plan(network(conv(), *HEAD), target=TARGET).totals
    first = cp.plan(network(conv(), *HEAD, shape=(1, 96, 96), layout="CHW"), target=TARGET).totals
    assert (first.flash_bytes, first.ram_bytes) == (last.flash_bytes, last.ram_bytes)


def test_the_json_has_the_figures_only_with_a_target():
    assert "ram_bytes" not in cp.plan(network(conv())).to_json()["totals"]
    report = json.loads(json.dumps(cp.plan(network(conv(), target=TARGET)).to_json()))
    shares = report["target"]["ram"]
    assert shares[:2] == [
        {"name": "conv1", "bytes": 96 * 96 * 16},
        {"name": "input", "bytes": 9216},
    ]
    assert sum(share["bytes"] for share in shares) == report["totals"]["ram_bytes"]


@pytest.mark.parametrize(
    ("layer", "rule"),
    [
        ({"type": "gelu"}, "no-kernel"),
        (conv(activation="gelu"), "no-kernel"),
        ({"type": "layer_norm"}, "no-device-figure"),
        (conv(padding=1, padding_mode="circular"), "no-device-figure"),
        ({"type": "erf"}, "no-kernel"),
        ({"type": "max_pool", "kernel": 2, "padding": 1}, "no-kernel"),  # only −∞ would do
    ],
)
def test_a_layer_is_refused_by_name(layer, rule):
    checked = cp.check(network(conv(), layer | {"name": "odd"}), target=TARGET, limits={"ram": 9})
    (found,) = checked.diagnostics
    assert (found.rule, found.severity) == (rule, "error")
    assert found.message.startswith("odd")
    assert checked.plan.totals.ram_bytes is None


def test_a_relu_keeps_a_hardswish_in_pieces():
    layers = conv(filters=8, activation="hardswish"), {"type": "relu"}, conv(filters=2)
    ram = cp.plan(network(*layers, shape=(32, 32, 1)), target=TARGET).totals.ram_bytes
    assert ram > 3 * 32 * 32 * 8  # the input of the hardswish, its gate and their product


def test_help_names_a_padded_copy():
    spec = network(conv(), conv(stride=2, padding=1), limits={"ram": "200KiB"}, target=TARGET)
    (found,) = cp.check(spec, ignore=["all"]).diagnostics
    assert found.help.startswith('conv2/pad is a padded copy; use padding = "same"')


def test_a_limit_needs_a_target():
    spec = network(conv(filters="${width}"), vars={"width": 8})
    (found,) = cp.check(spec, limits={"flash": "1MiB"}).diagnostics
    assert found.message == "a limit on flash needs a target"
    with pytest.raises(CallError, match="ram needs a target"):
        cp.solve_fit(spec, {"width": [8]}, minimize="ram")
    with pytest.raises(CallError, match="ram needs a target"):
        cp.solve_input(spec, limits={"ram": 1})
    with pytest.raises(CallError, match="ram needs a target"):
        cp.new("8x8x1:HWC", 2, limits={"ram": 1})


def test_ideal_figures_are_called_that_under_int8():
    spec = network(conv(), limits={"weight_memory": "1MiB"})
    assert [found.rule for found in cp.check(spec).diagnostics] == ["ideal-figure"]
    assert not cp.check(spec, target=TARGET).diagnostics
    assert not cp.check(spec, dtype="float32").diagnostics


def test_the_solvers_keep_to_the_limit():
    spec = network(conv(filters="${width}"), vars={"width": 8}, target=TARGET)
    # Each channel takes 96 × 96 = 9,216 bytes, and the runtime about 1,000 more in all.
    found = cp.solve_fit(spec, {"width": range(1, 20)}, maximize="width", limits={"ram": 100_000})
    assert found.best[0].vars == {"width": 9}
    line = network(conv(filters=99), shape=(50, 1, 1), target=TARGET)
    sizes = cp.solve_input(line, limits={"ram": 8000}, range=(1, 90)).axes[0].sizes
    assert cp.check(line, input=(sizes[-1], 1, 1), limits={"ram": 8000}).ok
    assert not cp.check(line, input=(sizes[-1] + 1, 1, 1), limits={"ram": 8000}).ok


def test_a_search_under_a_limit_on_ram_stays_near_that_limit():
    spec, limits = network(conv(), shape=(400, 200, 1), target=TARGET), {"ram": 20_000}
    found = cp.solve_input(spec, limits=limits)
    height, width = found.nearest
    assert width == height // 2
    assert cp.check(spec, input=(height, width, 1), limits=limits).ok
    assert not cp.check(spec, input=(height + 2, width + 1, 1), limits=limits).ok
    assert found.range == (1, 2 * height)


def test_a_search_skips_no_size_that_fits():
    spec = network(conv(), conv(stride=2, padding=1), *HEAD, shape=(30, 30, 1), target=TARGET)
    limits = {"ram": 20_000}
    found = cp.solve_input(spec, limits=limits, range=(1, 70))
    width = found.nearest[1]
    fitting = [n for n in range(1, 71) if cp.check(spec, input=(n, width, 1), limits=limits).ok]
    assert list(found.axes[0].sizes) == fitting
    assert 10 < len(fitting) < 60


def test_workers_find_the_same_sizes(monkeypatch):
    monkeypatch.setattr("convplan.workers._SERIAL_SECONDS", 0)
    spec = network(conv(), conv(stride=2, padding=1), *HEAD, shape=(30, 30, 1), target=TARGET)
    alone, together = (
        cp.solve_input(spec, limits={"ram": 20_000}, range=(1, 70), workers=n) for n in (1, 2)
    )
    assert alone
    assert alone == together


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize(
    "spec",
    [
        "zoo:mobilenet_v2",
        "zoo:resnet18",
        "zoo:conv1d_words",
        network(conv(filters=4096, kernel=1), shape=(1, 1, 1)),
        network(
            conv(name="a", filters=999),
            conv(name="b", filters=999, weights_from="a") | {"from": "input"},
            {"type": "add", "from": ["a", "b"]},
            shape=(1, 1, 1),
        ),
    ],
)
def test_the_quick_bound_is_below_the_ram(spec, dtype):
    plan = cp.plan(spec, target=TARGET, dtype=dtype)
    assert 0 < least_ram(plan.graph) <= plan.totals.ram_bytes


def test_a_draft_uses_its_budget():
    limits = {"flash": 64 * 1024, "ram": 16 * 1024}
    spec = tomllib.loads(cp.new("49x10x1:HWC", 12, limits=limits, dtype="int8", target=TARGET))
    assert 0.95 * limits["flash"] < cp.plan(spec).totals.flash_bytes <= limits["flash"]


def test_a_diff_has_the_figures():
    old, new = network(conv(), target=TARGET), network(conv(filters=32), target=TARGET)
    assert cp.diff(old, new).to_json()["totals"]["ram_bytes"]["change"] == 96 * 96 * 16 + 2 * 64
    assert "RAM bytes" in str(cp.diff(network(conv()), new))


def test_an_export_for_a_target_is_the_network_that_was_measured():
    spec = network(conv(), {"type": "upsample", "scale": 2}, shape=(8, 8, 1))
    code = " ".join(cp.export(spec | {"target": TARGET}, "keras").split())
    assert "batch_size=1" in code
    assert 'Resizing(16, 16, interpolation="nearest"' in code.replace("( ", "(")
    assert "batch_size" not in cp.export(spec, "keras")
