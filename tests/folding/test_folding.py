"""A folded spec is short, keeps the model's names, and is the same network."""

import tomllib
from contextlib import contextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st

import convplan as api
from convplan.checks.networks import check_network
from convplan.diagnostics import SpecError
from convplan.folding import fold as folding
from convplan.folding.equality import are_equal
from convplan.folding.fold import fold
from convplan.geometry import Shape
from convplan.graph.builder import Builder
from convplan.network.models import ModelNetwork
from convplan.network.options import Choices
from convplan.spec.describe import describe
from convplan.spec.write import to_toml
from tests.helpers import ROOT

ZOO = sorted((ROOT / "specs").glob("*.toml"))


class Model(Builder):
    """Builds a graph as a reader would, with each name relative to the module that is running."""

    def __init__(self, size=16):
        super().__init__("Net")
        self.x = self.input("input", Shape((4, size, size), "CHW"))

    def path(self, name):
        return f"{self.scope.groups[-1].name}.{name}" if self.scope.groups else name

    @contextmanager
    def module(self, name, type):
        with self.group(self.path(name), type):
            yield

    def op(self, type, name, *inputs, **keys):
        self.x = self.layer(type, inputs or [self.x], self.path(name), **keys)
        return self.x

    def conv(self, name, *inputs, filters=4, kernel=1, **keys):
        return self.op("conv", name, *inputs, filters=filters, kernel=kernel, **keys)

    def residual(self, name, filters=4, stride=1, type="Residual", **keys):
        with self.module(name, type):
            skip = self.x
            self.conv("conv1", filters=filters, stride=stride, **keys)
            self.op("batch_norm", "bn1")
            self.conv("conv2", filters=2 * filters)
            main = self.conv("conv3", filters=filters)
            if main.shape != skip.shape:
                skip = self.conv("project", skip, filters=filters, stride=stride)
            self.op("add", "add1", main, skip)

    def done(self):
        return self.finish([self.x])


@pytest.fixture(autouse=True)
def first_attempt_only(monkeypatch):
    """The fallback would hide a fault in folding."""
    monkeypatch.setattr(folding, "_ATTEMPTS", folding._ATTEMPTS[:1])


def figures(plan):
    layers = [(x.type, x.shape, x.params, x.macs, x.live_bytes) for x in plan.layers]
    return layers, list(plan.outputs.values()), plan.totals._replace(peak_layer=None)


def folded(graph, keeps_names=True):
    """The spec as it is read back from its text, which must be the same network."""
    spec = tomllib.loads(to_toml(fold(graph)))
    plan, flat = api.plan(spec), api.plan(describe(graph))
    assert figures(plan) == figures(flat)
    if keeps_names:
        assert [layer.name for layer in plan.layers] == [node.name for node in graph.nodes]
    return spec


@pytest.mark.parametrize("path", ZOO, ids=lambda path: path.stem)
def test_the_zoo_folds_again(path):
    graph = api.plan(path).graph
    lines = to_toml(folded(graph)).count("\n")
    if len(graph.nodes) > 100:
        assert lines < 0.6 * len(graph.nodes)


def test_stages_become_repeats_of_one_block():
    model = Model()
    for stage, (filters, stride, copies) in enumerate([(4, 1, 2), (8, 2, 3)]):
        with model.module(f"layer{stage}", "Sequential"):
            for index in range(copies):
                model.residual(str(index), filters, stride if index == 0 else 1)
    spec = folded(model.done())
    assert spec["layers"][1] == {
        "type": "Residual",
        "name": "layer1",
        "repeat": 3,
        "stride": "${2 if index == 0 else 1}",
        "has_project": "${index == 0}",
    }
    assert spec["blocks"]["Residual"]["layers"][2]["filters"] == "${2 * filters}"


@pytest.mark.parametrize(
    ("dilations", "expression"),
    [
        ([1, 2, 4, 8], "${2 ** index}"),
        ([2, 5, 8, 11], "${2 + 3 * index}"),
        ([1, 3, 1, 3], "${[1, 3][index % 2]}"),
        ([1, 5, 2, 3], "${[1, 5, 2, 3][index]}"),
    ],
)
def test_what_changes_along_a_repeat_follows_its_index(dilations, expression):
    model = Model()
    for index, dilation in enumerate(dilations):
        model.residual(f"blocks.{index}", dilation=dilation)
    [entry] = folded(model.done())["layers"]
    assert entry["dilation"] == expression


def test_a_short_repeat_in_which_much_changes_has_a_line_for_each_copy():
    model, results = Model(), []
    for n in range(1, 4):
        keys = {"kernel": 3, "dilation": n, "padding": n, "bias": n == 2}
        model.residual(f"stages.{n - 1}", filters=4 + n, **keys)
        results.append(model.x)
    model.op("concat", "all", *(model.op("flatten", "flat", x) for x in results))
    names = [entry["name"] for entry in folded(model.done())["layers"]]
    assert names[:3] == ["stages.0", "stages.1", "stages.2"]


def test_a_shortcut_is_optional_whichever_way_round_it_is_added():
    model = Model()
    for index in range(4):
        with model.module(f"m.{index}", "Unit"):
            x = model.x
            for number in range(3):
                model.conv(f"conv{number}")
            if index > 0:
                model.op("add", "add1", x, model.x)
    [entry] = folded(model.done())["layers"]
    assert entry["has_add1"] == "${index > 0}"


def test_a_layer_of_an_outer_module_does_not_tell_two_calls_apart():
    model = Model()
    for index in range(4):
        with model.module(f"m.{index}", "Outer"):
            with model.module("inner", "Inner"):
                model.x = model.layer("relu", [model.x], f"m.{index}.act")
                model.conv("conv")
            model.conv("conv1")
            model.conv("conv2")
    assert len(folded(model.done(), keeps_names=False)["layers"]) == 1


def test_a_repeat_does_not_take_the_number_of_an_inlined_module():
    model = Model()
    with model.module("m.0", "Other"):
        model.conv("conv1")
        model.conv("conv2")
    for index in range(1, 7):
        model.residual(f"m.{index}")
    names = [entry["name"] for entry in folded(model.done(), keeps_names=False)["layers"]]
    assert names == ["m.0.conv1", "m.0.conv2", "m.1_to_6"]


def test_a_small_model_stays_flat():
    model = Model()
    model.residual("first")
    model.residual("second")
    graph = model.done()
    assert fold(graph) == describe(graph)


def test_only_a_long_run_gives_up_its_names():
    def names(copies):
        model = Model()
        for index in range(copies):
            model.residual(f"layer_{index}")
        return [entry["name"] for entry in folded(model.done(), keeps_names=False)["layers"]]

    assert names(3) == ["layer_0", "layer_1", "layer_2"]
    assert names(12) == ["layer"]


def test_a_class_does_not_hide_the_kind_of_its_name():
    model = Model()
    for index in range(4):
        model.residual(f"m.{index}", type="Conv")
    assert list(folded(model.done())["blocks"]) == ["ConvBlock"]


def test_formulas_and_conditions_still_follow_the_input():
    model = Model()
    for index, part in enumerate([2, 4, 8, 2]):
        with model.module(f"pools.{index}", "Pyramid"):
            whole = model.x
            small = model.op("adaptive_avg_pool", "pool", size=model.size(whole, 1) // part)
            model.conv("conv")
            model.op("upsample", "up", like=whole)
            model.op("add", "add1", whole, model.x)
    assert model.size(small, 1) > 5
    spec = folded(model.done())
    assert "blocks" in spec
    pooled = [x.shape[1] for x in api.plan(spec, input=48).layers if x.name.endswith(".pool")]
    assert pooled == [24, 12, 6, 24]
    with pytest.raises(SpecError, match="other-size"):
        api.plan(spec, input=8)


def test_a_module_that_is_called_again_shares_its_weights():
    model, first_call = Model(), {}
    for _ in range(3):
        with model.group("tower", "Tower"):
            for number in range(6):
                owner = first_call.get(number)
                borrowed = owner and {name: owner.weight(name) for name in owner.arrays()}
                name = f"tower.conv{number}"
                model.x = model.layer(
                    "conv", [model.x], name, filters=4, kernel=1, borrowed=borrowed
                )
                first_call.setdefault(number, model.x.producer)
    spec = folded(model.done(), keeps_names=False)
    assert [entry.get("weights_from") for entry in spec["layers"]] == [None, "tower", "tower"]
    assert api.plan(spec).totals.params == 6 * (4 * 4 + 4)


def test_blocks_take_several_inputs_and_give_several_outputs():
    model, sides = Model(), []
    memory = model.conv("memory")
    model.conv("stem")
    for index in range(5):
        with model.module(f"steps.{index}", "Step"):
            model.op("multiply", "gate", model.x, memory)
            hidden = model.conv("hidden")
            sides.append(model.conv("side"))
            model.conv("out", hidden)
    model.op("add", "total", *sides, model.x)
    spec = folded(model.done())
    block = spec["blocks"]["Step"]
    assert (block["inputs"], block["outputs"]) == (["input", "input2"], ["out", "side"])
    assert spec["layers"][-1]["from"] == ["steps.*.side", "steps"]


def test_layers_that_join_all_earlier_ones_share_a_block():
    model = Model()
    features = [model.x, model.conv("stem")]
    for index in range(8):
        with model.module(f"layer{index}", "DenseLayer"):
            model.op("concat", "concat1", *features)
            for number in range(4):
                model.conv(f"conv{number}")
        features.append(model.x)
    assert list(folded(model.done())["blocks"]) == ["DenseLayer"]


def test_a_fixed_spec_says_so():
    model = Model()
    model.op("opaque", "fft", operator="fft", shapes=[[3]])
    assert "fixed_input = true  # This spec holds for" in to_toml(fold(model.done()))


def test_a_folding_that_changes_the_network_is_not_used(monkeypatch):
    graph = api.plan("zoo:resnet18").graph
    wrong = tomllib.loads(to_toml(fold(graph)).replace('"relu"', '"tanh"', 1))
    assert not are_equal(api.plan(wrong).graph, graph)
    monkeypatch.setattr(folding, "write", lambda _: wrong)
    assert fold(graph) == describe(graph)


def test_a_model_with_an_error_stays_flat():
    model = Model()
    for index in range(4):
        model.residual(f"m.{index}")
    model.conv("last", kernel=99)
    graph = model.done()
    assert not check_network(ModelNetwork("net", graph, Choices())).ok
    assert "blocks" not in fold(graph)


def _random_module(model, choices, outer, name, level):
    """Modules of one class are alike but for optional parts, settings and the length of lists."""
    with model.module(name, f"Level{level}"):
        start = model.x
        model.conv("conv", activation=choices.choice(["relu", "identity"]))
        if choices.random() < 0.5:
            model.conv("input", dilation=choices.randint(1, 3))
        for index in range(choices.randint(0, 3) if level else 0):
            _random_module(model, choices, outer, f"m.{index}", level - 1)
        if choices.random() < 0.2:
            model.op("multiply", "gate", model.x, choices.choice(outer))
        outer.append(model.op("batch_norm", "bn"))
        model.conv("out", bias=choices.random() < 0.5)
        if choices.random() < 0.5:
            model.op("add", "add1", model.x, start)


@given(st.randoms(use_true_random=False))
def test_any_tree_of_modules_folds_to_the_same_network(choices):
    model = Model(size=2)
    outer = [model.x]
    for index in range(3):
        _random_module(model, choices, outer, f"stages.{index}", level=2)
    graph = model.done()
    verdicts = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(folding, "are_equal", lambda a, b: verdicts.append(are_equal(a, b)) or True)
        spec = folded(graph, keeps_names=False)
    assert verdicts == ([True] if spec != describe(graph) else [])
