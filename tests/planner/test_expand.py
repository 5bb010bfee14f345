"""What a spec can say beyond a chain: several outputs, gathers, weights and sizes as values."""

import pytest

import convplan
from tests.helpers import chain, error, rules, shapes, toml

HEAD = 'input = { shape = [4, 10], layout = "CT" }\n'
FORK = """
[blocks.fork]
outputs = ["main", "side"]
layers = [
  { type = "conv", name = "main", filters = 4, kernel = 3 },
  { type = "global_avg_pool", name = "side", from = "input" },
]
"""


def spec(*layers, head="", tail=""):
    return f"{HEAD}{head}\nlayers = [{', '.join(layers)}]\n{tail}"


def test_a_blocks_first_output_goes_on_and_the_others_need_no_reader():
    text = spec('{ type = "fork", name = "f" }', '{ type = "relu" }', tail=FORK)
    assert shapes(text)["relu1"] == (4, 8)
    assert rules(text) == []


@pytest.mark.parametrize("copies", [1, 2, 4])
def test_a_layer_gathers_one_output_from_every_copy(copies):
    repeat = f'{{ type = "fork", name = "f", repeat = {copies} }}'
    plan = convplan.plan(toml(spec(repeat, '{ type = "concat", from = ["f.*.side"] }', tail=FORK)))
    assert plan.layers[-1].from_ == tuple(f"f.{index}.side" for index in range(copies))
    assert plan.layers[-1].shape == (4 * copies,)


def test_a_repeats_named_output_is_that_of_its_last_copy():
    layers = '{ type = "fork", name = "f", repeat = 3 }', '{ type = "relu", from = "f.side" }'
    assert convplan.plan(toml(spec(*layers, tail=FORK))).layers[-1].from_ == ("f.2.side",)


def test_a_gather_that_matches_nothing_is_an_unknown_name():
    layers = '{ type = "fork", name = "f", repeat = 2 }', '{ type = "add", from = ["f.*.skip"] }'
    assert error(spec(*layers, tail=FORK)).rule == "unknown-name"


def test_a_failed_copy_silences_the_gather():
    layers = '{ type = "fork", name = "f", repeat = 6 }', '{ type = "add", from = ["f.*"] }'
    assert error(spec(*layers, tail=FORK)).layer == "f.4.main"


def test_the_parts_of_a_split_are_outputs():
    text = spec('{ type = "split", name = "s", sizes = [1, -1] }', head='outputs = ["s.*"]')
    assert convplan.plan(toml(text)).outputs == {"s.0": (1, 10), "s.1": (3, 10)}


@pytest.mark.parametrize(("repeats", "blocks"), [(3, 24), (2, 16)])
def test_conv_tasnet_follows_its_repeats(repeats, blocks):
    block = (128 + 1) * 512 + (3 + 1) * 512 + 2 * (512 + 1) * 128 + 2 * 2 * 512 + 2
    rest = 2 * 16 * 512 + 2 * 512 + (512 + 1) * 128 + 1 + (128 + 1) * 1024
    plan = convplan.plan("zoo:conv_tasnet", vars={"R": repeats})
    assert plan.totals.params == blocks * block + rest
    assert plan.outputs == {"voices": (2, 32000)}


def test_a_block_hides_the_kind_of_its_name():
    tail = '[blocks.attention]\nlayers = [{ type = "sigmoid" }]'
    assert list(shapes(spec('{ type = "attention" }', tail=tail))) == ["attention1.sigmoid1"]


def test_a_computed_kernel_is_counted_where_it_comes_from():
    text = spec(
        '{ type = "parameter", name = "direction", shape = [6, 4, 3] }',
        '{ type = "normalize", name = "unit", axis = [1, 2] }',
        '{ type = "conv", from = "input", filters = 6, kernel = 3, '
        'weights_from = { kernel = "unit" } }',
    )
    plan = convplan.plan(toml(text))
    assert [layer.params for layer in plan.layers] == [72, 0, 6]
    assert plan.totals.macs == 6 * 8 * 4 * 3
    assert error(text.replace("[6, 4, 3]", "[6, 4, 2]")).rule == "weights-mismatch"


def test_a_layers_weight_can_be_read():
    text = spec(
        '{ type = "conv", name = "c", filters = 6, kernel = 3 }',
        '{ type = "reduce_sum", from = "c.kernel", axis = 0 }',
        head='outputs = ["c", "reduce_sum1"]',
    )
    plan = convplan.plan(toml(text))
    assert (plan.outputs["reduce_sum1"], plan.totals.params) == ((4, 3), 78)


def test_a_setting_follows_the_shape_of_a_tensor():
    text = spec("""{ type = "slice", axis = "T", stop = "${shape('input')[-1] // 2}" }""")
    assert [shapes(text, input=n)["slice1"] for n in (10, 31)] == [(4, 5), (4, 15)]
    assert convplan.solve_input(toml(text)).axes[0].rule == "at least 2"


def test_a_branch_on_a_size_is_searched_and_not_proved():
    pool = """{ type = "max_pool", kernel = 20, when = "${shape('input')[-1] > 12}" }"""
    found = convplan.solve_input(toml(spec(pool, '{ type = "relu" }')), range=(1, 21))
    assert not found.proved
    assert found.axes[0].sizes == (*range(1, 13), 20, 21)


def test_a_size_that_breaks_a_condition_is_refused():
    text = spec('{ type = "relu" }', head="""conditions = ["${shape('input')[1] % 5 == 0}"]""")
    assert shapes(text, input=15) == {"relu1": (4, 15)}
    assert error(text, input=16).rule == "other-size"


OPAQUE = '{ type = "opaque", operator = "fft", shapes = [[4, 6]], params = 7 }'


@pytest.mark.parametrize(
    "text", [spec('{ type = "relu" }', head="fixed_input = true"), spec(OPAQUE)]
)
@pytest.mark.parametrize("options", [{"input": 11}, {"batch": 2}])
def test_a_fixed_spec_takes_no_other_input(text, options):
    assert rules(text) == rules(text, input=10) == []
    assert error(text, **options).rule == "other-size"


def test_an_incomplete_total_passes_no_limit():
    totals = convplan.plan(toml(spec(OPAQUE))).totals
    assert (totals.params, totals.at_least) == (7, ("flops", "macs"))
    assert rules(spec(OPAQUE), limits={"params": 7}) == []
    assert rules(spec(OPAQUE), limits={"macs": "1G"}) == ["over-limit"]


def test_a_batch_axis_is_not_put_in_front_of_numbered_axes():
    assert shapes(chain("4x10:CT reduce_sum:axis=-1"), batch=2) == {"reduce_sum1": (2, 4)}
    with pytest.raises(convplan.CallError, match="from the front"):
        convplan.plan(chain("4x10:CT reduce_sum:axis=1"), batch=2)


def test_unused_parameters_count_and_take_memory():
    totals = convplan.plan(toml(spec('{ type = "relu" }', head="unused_params = 5"))).totals
    assert (totals.params, totals.unused_params, totals.weight_bytes) == (5, 5, 20)
