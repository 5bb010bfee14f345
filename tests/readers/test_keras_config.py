"""Reading Keras files without Keras: the forms of Keras 2, and wrong files."""

import json
import zipfile

import numpy as np
import pytest

import convplan as api
from convplan.readers.keras.config import MAX_BYTES


def layer(kind, name, *calls, **config):
    return {
        "class_name": kind,
        "name": name,
        "config": {"name": name, **config},
        "inbound_nodes": list(calls),
    }


def reads(*names, node=0, **kwargs):
    return [[name, node, 0, kwargs] for name in names]


def source(name, *shape):
    return layer("InputLayer", name, batch_input_shape=[None, *shape])


def functional(*layers, calls=(), name="net"):
    ends = {
        "input_layers": [[layers[0]["name"], 0, 0]],
        "output_layers": [[layers[-1]["name"], 0, 0]],
    }
    return layer("Functional", name, *calls, layers=list(layers), **ends)


DENSE = layer("Dense", "d", reads("x"), units=3)
SMALL = functional(source("x", 4), DENSE)


@pytest.fixture
def imported(tmp_path):
    def read(config, *args):
        (tmp_path / "net.json").write_text(json.dumps(config))
        return api.import_model(tmp_path / "net.json", *args)

    return read


def test_keras_2_sequential(imported):
    window = {"filters": 8, "kernel_size": [3, 3], "strides": [2, 2], "padding": "same"}
    layers = [
        layer("Conv2D", "c", batch_input_shape=[None, 9, 9, 2], activation="relu", **window),
        layer("BatchNormalization", "n", axis=[3], epsilon=1e-5),
        layer("Activation", "a", activation="hard_sigmoid"),
    ]
    spec = imported(layer("Sequential", "net", layers=layers))
    *_, norm, activation = api.plan(spec).layers
    assert (norm.settings.epsilon, activation.settings.slope) == (1e-5, 0.2)
    assert api.plan(spec).outputs == {"a": (1, 5, 5, 8)}


def test_keras_2_counts_a_nested_models_calls_from_1(imported):
    inner = functional(
        source("x", 3), DENSE, name="inner", calls=[reads("x"), reads("inner", node=1)]
    )
    total = layer("TFOpLambda", "sum", ["inner", 1, 0, {"y": ["inner", 2, 0]}], function="math.add")
    plan = api.plan(imported(functional(source("x", 3), inner, total)))
    assert [(one.type, one.weights_from) for one in plan.layers] == [
        ("dense", None),
        ("dense", "inner.d"),
        ("add", None),
    ]
    assert (plan.totals.params, plan.totals.macs) == (3 * 3 + 3, 2 * 3 * 3)


def test_keras_2_is_known_without_an_input(imported):
    config = layer(
        "Sequential", "net", layers=[layer("Activation", "a", activation="hard_sigmoid")]
    )
    for version, slope in (
        ({}, 0.2),
        ({"keras_version": "2.9"}, 0.2),
        ({"keras_version": "3.1"}, 1 / 6),
    ):
        assert api.plan(imported(config | version, "1x4")).layers[-1].settings.slope == slope


def test_keras_2_writes_a_flag_as_a_number(imported):
    norm = layer("BatchNormalization", "n", reads("x"), scale=1, center=0)
    assert api.plan(imported(functional(source("x", 4), norm))).totals.params == 4


def tensorflow(function, **kwargs):
    return layer("TFOpLambda", "y", ["x", 0, 0, kwargs], function=function)


def test_tensorflow_resize_keeps_the_aspect_ratio(imported):
    resize = tensorflow("image.resize", size=[10, 10], preserve_aspect_ratio=True, method="nearest")
    spec = imported(functional(source("x", None, None, 3), resize), "8x20x3")
    assert api.plan(spec).outputs == {"y": (1, 4, 10, 3)}
    assert api.plan(spec, input="50x30x3").outputs == {"y": (1, 10, 6, 3)}


@pytest.mark.parametrize("part", [slice(None, None, -1), slice(6, 1, -2), slice(-2, -20, -3)])
def test_tensorflow_slices_backwards(imported, part):
    ends = {"start": part.start, "stop": part.stop, "step": part.step}
    cut = tensorflow("__operators__.getitem", slice_spec=[{"class_name": "__ellipsis__"}, ends])
    data = np.arange(8, dtype="float32")[None]
    (result,) = api.run(imported(functional(source("x", 8), cut)), data=data).outputs.values()
    assert result.tolist() == data[..., part].tolist()


def test_keras_2_lists_states_behind_the_sequence(imported):
    first = layer("LSTM", "a", reads("x"), units=3, return_state=True, time_major=False)
    second = layer("LSTM", "b", [["x", 0, 0, {}], ["a", 0, 1, {}], ["a", 0, 2, {}]], units=3)
    plan = api.plan(imported(functional(source("x", 5, 2), first, second)))
    assert [x.name for x in plan.graph.nodes[-1].inputs] == ["x", "a.hidden", "a.cell"]
    assert plan.totals.params == 2 * 4 * 3 * (2 + 3 + 1)


def test_keras_2_tells_an_opaque_layers_shape_in_the_next_layer(imported):
    cut = layer("Lambda", "f", reads("x"), function=["4wE="])
    dense = layer("Dense", "d", reads("f"), units=3) | {"build_config": {"input_shape": [None, 2]}}
    plan = api.plan(imported(functional(source("x", 4), cut, dense)))
    assert (plan.layers[0].type, plan.layers[0].shape, plan.totals.params) == ("opaque", (1, 2), 9)


def test_no_key_is_ignored(imported):
    for key, value in ("lora_rank", 2), ("time_major", True), ("not_yet_invented", False):
        with pytest.raises(api.SpecError, match=f"can't express Dense at d: it sets {key}"):
            imported(
                functional(source("x", 4), layer("Dense", "d", reads("x"), units=3, **{key: value}))
            )


def test_layout_of_the_caller_must_be_the_models(imported):
    with pytest.raises(api.CallError, match="has the layout HWC, not CHW"):
        imported(functional(source("x", None, None, 3), DENSE), "3x8x8:CHW")


def test_lambda_is_refused_unread(imported):
    with pytest.raises(api.SpecError, match="can't express Lambda at f"):
        imported(functional(source("x", 4), layer("Lambda", "f", reads("x"), function=["4wE="])))


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ([1, 2], "no model's config"),
        ({"compilerOptions": {}}, "no model's config"),
        (functional(source("x", 4), layer("Dense", "d", reads("x"))), 'layer "d" lacks "units"'),
        (functional(source("x", 4), layer("Add", "d", reads("x", "d"))), "reads its own result"),
        (functional(source("x", 4), layer("Add", "d", reads("x", "y"))), 'the layer "y"'),
        (functional(source("x", "wide"), DENSE), "not a shape"),
        (functional(source("x", 4), layer("Permute", "d", reads("x"), dims=7)), "would not write"),
    ],
)
def test_wrong_config(imported, config, words):
    with pytest.raises(api.CallError, match=words):
        imported(config)


def archive(path, text, member="config.json", method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as file:
        file.writestr(member, text)
    return path


def test_commands_take_an_archive(convplan, tmp_path):
    result = convplan("report", archive(tmp_path / "a.keras", json.dumps(SMALL)), "--format=json")
    assert json.loads(result.stdout)["totals"]["params"] == 4 * 3 + 3


def test_wrong_archives(convplan, tmp_path):
    whole = archive(tmp_path / "cut.keras", json.dumps(SMALL))
    whole.write_bytes(whole.read_bytes()[:-30])
    (tmp_path / "old.keras").write_bytes(b"\x89HDF\r\n\x1a\n")
    archive(tmp_path / "other.keras", "", member="readme.txt")
    archive(tmp_path / "text.keras", "{")
    archive(tmp_path / "deep.keras", "[" * 100_000)
    archive(tmp_path / "huge.keras", bytes(MAX_BYTES + 1))
    archive(tmp_path / "packed.keras", "{}", method=zipfile.ZIP_BZIP2)
    causes = {
        "cut": "cut short", "old": "HDF5", "other": "no config.json", "text": "not valid JSON",
        "deep": "not valid JSON", "huge": "over 64 MiB", "packed": "method",
        "absent": "no such file",
    }  # fmt: skip
    for name, words in causes.items():
        result = convplan("import", f"{name}.keras")
        assert (result.exit_code, words in result.stderr) == (2, True), result.stderr


def test_the_description_says_what_the_spec_lacks(imported):
    flip, norm = layer("RandomFlip", "flip", reads("x")), layer("Normalization", "n", reads("flip"))
    description = imported(functional(source("x", 8, 8, 3), flip, norm))["description"]
    assert "RandomFlip acts only in training" in description
    assert "n lacks its adapted constants" in description
