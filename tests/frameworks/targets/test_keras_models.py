"""Keras models as people write them, against what their converted files really need."""

import re

import pytest

import convplan

keras = pytest.importorskip("keras")
MODELS = pytest.importorskip("benchmarks.tiny_models").MODELS

ON_DEVICE = {"target": "tflite-micro", "dtype": "int8"}
# The flash and the RAM, from `python -m benchmarks.devices.tiny` with TensorFlow 2.22.
MEASURED = {
    "activity_conv": (29384, 9840),
    "anomaly_transposed_1d": (10656, 7504),
    "image_excited": (10816, 53280),
    "mobilenet_v2_trunk": (57648, 74720),
    "person_padded": (9664, 13776),
    "sound_dilated": (10784, 16624),
    "tcn_gated": (15560, 12240),
    "tcn_residual": (15368, 12688),
    "unet_transposed": (10112, 56512),
    "wake_raw_audio": (9296, 16368),
    "wake_separable": (16624, 7664),
}
RAW_AUDIO_AT_A_FIXED_BATCH = 10672


@pytest.mark.parametrize("name", MEASURED)
def test_the_figures_are_close_and_never_too_low(name):
    flash, ram = MEASURED[name]
    totals = convplan.plan(MODELS[name](), **ON_DEVICE).totals
    assert flash <= totals.flash_bytes
    assert ram <= totals.ram_bytes <= 1.1 * ram + 1024


@pytest.mark.parametrize(
    ("name", "operator", "help"),
    [
        ("autoencoder_nearest", "TILE", "layers.Resizing("),
        ("anomaly_upsampled_1d", "TILE", "layers.Resizing("),
        ("image_pointwise_dense", "REDUCE_PROD", "batch_size=1"),
    ],
)
def test_what_the_runtime_does_not_load_is_refused_with_the_fix(name, operator, help):
    found = convplan.check(MODELS[name](), **ON_DEVICE).diagnostics[0]
    assert (found.rule, operator in found.message, help in found.help) == ("no-kernel", True, True)


def test_the_help_says_what_a_fixed_batch_saves():
    checked = convplan.check(MODELS["wake_raw_audio"](), limits={"ram": 12000}, **ON_DEVICE)
    saved = re.search(r"batch_size=1\), which saves ([\d,]+) bytes", checked.diagnostics[0].help)
    really = MEASURED["wake_raw_audio"][1] - RAW_AUDIO_AT_A_FIXED_BATCH
    assert int(saved[1].replace(",", "")) == pytest.approx(really, rel=0.05)


def test_a_search_holds_the_model_itself_to_the_limit(tmp_path):
    layers = [keras.layers.Conv1D(8, 3), keras.layers.MaxPooling1D(), keras.layers.Conv1D(8, 3)]
    path = tmp_path / "model.keras"
    keras.Sequential([keras.Input((None, 1)), *layers]).save(path)
    options = {"limits": {"ram": 6000}, **ON_DEVICE}
    largest = convplan.solve_input(path, input="1x100x1", **options).axes[0].sizes[-1]
    assert convplan.check(path, input=f"1x{largest}x1", **options)
    assert not convplan.check(path, input=f"1x{largest + 8}x1", **options)
