"""Graphs, blocks, repeats and the keys of every layer."""

import pickle

import pytest

import convplan
from tests.helpers import chain, error, errors, findings, rules, shapes, toml

INPUT = 'input = { shape = [4, 16], layout = "CL" }\n'
BLOCK = """
[blocks.unit]
vars = { filters = 4, stride = 1 }
layers = [
  { type = "conv", name = "main", filters = "${filters}", kernel = 3, stride = "${stride}", padding = 1 },
  { type = "conv", name = "skip", from = "input", filters = "${filters}", kernel = 1, stride = "${stride}", when = "${stride != 1 or block_channels != filters}" },
  { type = "add", from = ["main", "skip"] },
]
"""  # noqa: E501


def net(layers, head="", tail=BLOCK):
    return f"{INPUT}{head}\nlayers = [{layers}]\n{tail}"


def test_blocks_repeat_and_name_by_path():
    use = '{ type = "unit", name = "s", repeat = 2, filters = 8, stride = "${2 - index}" }'
    plan = convplan.plan(toml(net(use + ', { type = "relu", from = "s" }')))
    assert [(layer.name, layer.from_) for layer in plan.layers] == [
        ("s.0.main", ("input",)),
        ("s.0.skip", ("input",)),
        ("s.0.add1", ("s.0.main", "s.0.skip")),
        ("s.1.main", ("s.0.add1",)),
        ("s.1.add1", ("s.1.main", "s.0.add1")),
        ("relu1", ("s.1.add1",)),
    ]
    assert plan.outputs == {"relu1": (8, 8)}


def test_automatic_names_count_by_kind_and_avoid_given_ones():
    spec = chain("8:L relu ReLU:name=relu1 Conv1d:2,k=1 relu:when=false relu")
    assert list(shapes(spec)) == ["relu2", "relu1", "conv1", "relu5"]


def test_in_channels_is_read_per_copy():
    spec = net('{ type = "conv", repeat = 3, kernel = 1, filters = "${2 * in_channels}" }', tail="")
    assert shapes(spec) == {"conv1.0": (8, 16), "conv1.1": (16, 16), "conv1.2": (32, 16)}


def test_repeat_zero_and_false_when_pass_through():
    spec = net(
        '{ type = "relu", name = "a", repeat = 0 },'
        '{ type = "${nothing}", name = "b", from = ["a", "nowhere"], when = false,'
        ' kernel = "${1 / 0}" },'
        '{ type = "add", from = ["a", "b"] }',
        tail="",
    )
    assert convplan.plan(toml(spec)).layers[0].from_ == ("input", "input")


def test_when_is_judged_for_each_copy():
    spec = net('{ type = "relu", repeat = 4, when = "${index % 2}" }', tail="")
    assert list(shapes(spec)) == ["relu1.1", "relu1.3"]


def test_arguments_are_evaluated_in_the_callers_scope():
    spec = net('{ type = "unit", filters = "${filters * 3}" }', "vars = { filters = 2 }")
    assert shapes(spec)["unit1.add1"] == (6, 16)
    assert shapes(spec, vars={"filters": 5})["unit1.add1"] == (15, 16)


def test_vars_may_build_on_earlier_ones():
    spec = net(
        '{ type = "conv", kernel = 1, filters = "${b}" }', 'vars = { a = 2, b = "${a + 1}" }', ""
    )
    assert shapes(spec, vars={"a": 6}) == {"conv1": (7, 16)}


def test_type_may_be_an_expression():
    spec = net(
        """{ type = "${'max_pool' if down else 'relu'}" , kernel = 2 }""",
        "vars = { down = true }",
        "",
    )
    assert shapes(spec) == {"max_pool1": (4, 8)}


def test_several_inputs_and_outputs():
    plan = convplan.plan(
        {
            "inputs": {"a": {"shape": [3], "layout": "C"}, "b": {"shape": [5], "layout": "C"}},
            "outputs": ["both", "dense1"],
            "blocks": {
                "join": {"inputs": ["x", "y"], "layers": [{"type": "concat", "from": ["y", "x"]}]}
            },
            "layers": [
                {"type": "dense", "units": 2},
                {"type": "join", "name": "both", "from": ["a", "b"]},
            ],
        },
        input={"b": [7]},
    )
    assert plan.outputs == {"both": (10,), "dense1": (2,)}
    assert plan.layers[1].from_ == ("b", "a")


def test_shared_weights_count_once_and_work_twice():
    first = '{ type = "unit", name = "a", repeat = 2 }'
    alone = convplan.plan(toml(net(first))).totals
    both = convplan.plan(toml(net(first + ', { type = "unit", repeat = 2, weights_from = "a" }')))
    assert (both.totals.params, both.totals.macs) == (alone.params, 2 * alone.macs)
    assert [layer.weights_from for layer in both.layers[4:]] == ["a.0.main", None, "a.1.main", None]


@pytest.mark.parametrize(
    "second", ['"unit", filters = 5', '"unit", stride = 2', '"conv", filters = 4, kernel = 1']
)
def test_shared_weights_must_match(second):
    spec = net(f'{{ type = "unit", name = "a" }}, {{ type = {second}, weights_from = "a" }}')
    assert error(spec).rule == "weights-mismatch"


def test_a_fault_in_a_block_is_reported_once_with_its_use():
    block = BLOCK.replace("kernel = 3", "kernel = 2.5")
    found = error(net('{ type = "unit", name = "s", repeat = 5 }, { type = "unit" }', tail=block))
    assert (found.layer, found.line) == ("s.0.main", 8)
    assert found.all_notes == ('in block "unit", used as s.0 on line 3',)


def test_independent_faults_are_all_reported_in_order_without_cascade():
    spec = chain(
        "4x8:CL conv:4,k=9,name=a conv:4,k=99 conv:4,k=1,g=3,from=input,name=b add:from=a+b "
        "conv:4,kernal=3 flatten dense:2,in_features=1"
    )
    assert [(found.layer, found.rule) for found in errors(spec)] == [
        ("a", "empty-output"),
        ("b", "not-divisible"),
        ("conv4", "unknown-key"),
    ]


def test_checking_goes_on_after_wrong_in_features():
    spec = chain("8:C dense:4,in_features=9 dense:2,in_features=5")
    assert [found.layer for found in errors(spec)] == ["dense1", "dense2"]


def test_an_expression_after_a_failure_adds_no_error():
    spec = net('{ type = "max_pool", kernel = 99 }, { type = "unit", filters = "${in_channels}" }')
    assert error(spec).layer == "max_pool1"


@pytest.mark.parametrize(
    ("spec", "rule", "hint"),
    [
        (net('{ type = "unit", filter = 3 }'), "unknown-key", '"filters"'),
        (net('{ type = "unti" }'), "unknown-type", '"unit"'),
        (net('{ type = "unit", from = ["input", "input"] }'), "input-count", "inputs"),
        (net('{ type = "unit" }', "vars = { repeat = 2 }"), "bad-name", "rename"),
        (net('{ type = "unit", filters = "${index}" }'), "bad-expression", "repeat"),
        (
            net('{ type = "relu", from = "b" }, { type = "relu", name = "b" }'),
            "unknown-name",
            "before",
        ),
        (net('{ type = "relu" }, { type = "relu", from = "rellu1" }'), "unknown-name", '"relu1"'),
        (net('{ type = "relu" }', 'outputs = ["relu2"]'), "unknown-name", '"relu1"'),
        (
            net(
                '{ type = "relu" }, { type = "b" }',
                tail='[blocks.b]\nlayers = [{ type = "relu", from = "relu1" }]',
            ),
            "unknown-name",
            "local",
        ),
        (
            net('{ type = "unit", name = "a" }, { type = "relu", name = "a" }'),
            "duplicate-name",
            "own",
        ),
    ],
)
def test_wiring_faults(spec, rule, hint):
    found = error(spec)
    assert found.rule == rule
    assert hint in found.help


@pytest.mark.parametrize("expect", ["[2,4,6]", "[4,6]", "[-1,6]", "[-1,-1,-1]"])
def test_expect_may_leave_out_the_batch_and_any_size(expect):
    spec = chain(f"2x1x8:NCL conv:4,k=3,expect={expect}")
    assert rules(spec) == rules(spec, batch=5) == []


@pytest.mark.parametrize("expect", ["[3,4,6]", "[6,4]", "[6]"])
def test_expect_is_checked(expect):
    assert rules(chain(f"2x1x8:NCL conv:4,k=3,expect={expect}")) == ["expect-mismatch"]


def test_another_input_skips_expect_and_says_so():
    (found,) = findings(chain("8:L conv:4,k=3,expect=6x4"), input=[20])
    assert (found.rule, found.severity) == ("expect-skipped", "note")


def test_expect_on_a_repeat_means_its_last_copy():
    assert rules(chain("16:L max_pool:2,repeat=3,expect=2x1")) == []


@pytest.mark.parametrize(
    ("given", "shape"),
    [
        ("5x3x9x9", (5, 3, 9, 9)),
        ("1x9x9", (2, 1, 9, 9)),
        ("9x7", (2, 3, 9, 7)),
        (9, (2, 3, 9, 9)),
        ("9x9x3:HWC", (9, 9, 3)),
    ],
)
def test_input_overrides(given, shape):
    assert shapes(chain("2x3x8x8:NCHW relu"), input=given) == {"relu1": shape}


@pytest.mark.parametrize(
    "options",
    [
        {"input": "9x9x9x9x9"},
        {"input": {"x": "8x8"}},
        {"vars": {"a": 1}},
        {"batch": 0},
        {"batch": True},
    ],
)
def test_wrong_calls(options):
    with pytest.raises(convplan.CallError):
        convplan.plan(chain("2x3x8x8:NCHW relu"), **options)


def test_plans_are_immutable_and_use_the_names_of_the_json():
    plan = convplan.plan("zoo:cat_classifier")
    report = plan.to_json()
    assert all(hasattr(plan, key) for key in report)
    assert all(hasattr(plan.layers[0], key) for key in report["layers"][0])
    assert {pickle.loads(pickle.dumps(plan))} == {plan}
    with pytest.raises(AttributeError):
        plan.name = "other"
    with pytest.raises(TypeError):
        plan.layers[0].weights["kernel"] = ()


def test_errors_are_raised_with_their_diagnostics():
    with pytest.raises(convplan.SpecError, match="conv1 has a 9 window") as raised:
        convplan.calc("8:L", "conv:4,k=9")
    assert [found.rule for found in raised.value.diagnostics] == ["empty-output"]
