"""`solve layer`, `solve fit` and `new`."""

import json
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convplan
from convplan.solve.layer import TYPES
from tests.helpers import findings, toml


@pytest.mark.parametrize(
    ("source", "target", "kind", "first"),
    [
        (37, 17, "conv", (5, 2, 0, 1, 0)),
        (32, 32, "conv", (3, 1, 1, 1, 0)),
        (56, 28, "conv", (3, 2, 1, 1, 0)),
        (224, 14, "conv", (16, 16, 0, 1, 0)),
        (100, 70, "conv", (3, 1, 0, 15, 0)),
        (28, 14, "max_pool", (2, 2, 0, 1, 0)),
        (7, 14, "conv_transpose", (2, 2, 0, 1, 0)),
        ("16x112x112", "16x56x56", "max_pool", ((1, 2, 2), (1, 2, 2), 0, 1, 0)),
    ],
)
def test_the_conventional_layer_comes_first(source, target, kind, first):
    assert convplan.solve_layer(source, target, type=kind)[0][1:6] == first


def test_a_type_that_names_its_rank_refuses_sizes_of_another():
    with pytest.raises(convplan.CallError, match="conv1d is a 1D layer, but the sizes are 2D"):
        convplan.solve_layer("8x8", "4x4", type="conv1d")
    assert convplan.solve_layer("8x8", 4, type="conv2d") == convplan.solve_layer("8x8", 4)
    assert convplan.solve_layer(8, 4, type="conv2d") == convplan.solve_layer(8, 4)


def test_layer_choices_are_complete_and_marked():
    found = {choice[1:4]: choice.flaws for choice in convplan.solve_layer(39, 17)}
    for k, s, p in product(range(1, 12), range(1, 9), range(11)):
        if p < k and (39 + 2 * p - k) // s + 1 == 17:
            drops = (39 + 2 * p - k) % s > p or s > k
            assert found[k, s, p] == ("drops rows",) * drops
    transposed = {c[1:4]: c.flaws for c in convplan.solve_layer(7, 14, type="conv_transpose")}
    assert (transposed[3, 2, 1], transposed[4, 2, 1]) == (("makes checkerboards",), ())


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(1, 12), st.integers(1, 12)), min_size=1, max_size=3),
    st.sampled_from(TYPES),
)
def test_every_layer_choice_checks_and_runs(axes, kind):
    sizes, targets = zip(*axes, strict=True)
    choices = convplan.solve_layer(sizes, targets, type=kind)
    layers = [{"from": "input", **choice.layer(1)} for choice in choices]
    spec = {"input": {"shape": list(sizes), "layout": "DHW"[: len(sizes)]}, "layers": layers}
    if choices:
        assert {layer.shape for layer in convplan.plan(spec).layers} == {(*targets, 1)}
        assert convplan.run(spec).ok


NET = """# A comment to keep.
input = { shape = ["${size}", 2], layout = "LC" }
vars = { size = 16, width = 4, kernel = 3 } # and another
layers = [
  { type = "conv", filters = "${width}", kernel = "${kernel}", expect = [14, 4] },
  { type = "conv", filters = 2, kernel = "${kernel}", groups = 2 },
]
"""
GRID = {"width": range(1, 9), "kernel": [1, 3, 5, 9], "size": range(8, 25, 8)}


def by_hand(limit):
    """Each valid candidate's vars, parameters and MACs, in the grid's order."""
    for width, kernel, size in product(*GRID.values()):
        first, second = size - kernel + 1, size - 2 * kernel + 2
        params = (2 * kernel + 1) * width + (width // 2 * kernel + 1) * 2
        macs = first * width * 2 * kernel + second * width * kernel
        if width % 2 == 0 and second > 0 and params <= limit:
            yield {"width": width, "kernel": kernel, "size": size}, params, macs


@settings(max_examples=10)
@given(st.integers(10, 250))
def test_fit_equals_brute_force(limit):
    valid = list(by_hand(limit))
    found = convplan.solve_fit(toml(NET), GRID, maximize="macs", limits={"params": limit}, top=99)
    assert [c.vars for c in found.best] == [v for v, _, _ in sorted(valid, key=lambda c: -c[2])]
    assert found.invalid == 96 - len(list(by_hand(10**9)))
    assert found.tried - found.invalid - found.over_limits == len(valid)
    assert "do not divide" in found.reason

    front = convplan.solve_fit(
        toml(NET), GRID, maximize="macs", minimize="params", limits={"params": limit}
    )
    assert {str(c.vars) for c in front.best} == {
        str(v)
        for v, p, m in valid
        if not any(q <= p and n >= m and (q, n) != (p, m) for _, q, n in valid)
    }


def test_workers_find_the_same(monkeypatch):
    monkeypatch.setattr("convplan.workers._SERIAL_SECONDS", 0)
    alone, together = (
        convplan.solve_fit(toml(NET), GRID, minimize="params", workers=n) for n in (1, 2)
    )
    assert alone == together


def test_fit_writes_the_winner_with_its_comments(convplan, tmp_path):
    text = NET
    (tmp_path / "net.toml").write_text(text)
    args = (
        "solve fit net.toml --vary width=1..9 --vary kernel=1,3 --limit params=45 --maximize params"
    )
    result = convplan(*args.split(), "-o", "best.toml", "--format", "json")
    assert json.loads(result.stdout)[0]["vars"] == {"width": 4, "kernel": 3}
    convplan(*args.replace("45", "40").split(), "-o", "best.toml", "--force")
    assert (tmp_path / "best.toml").read_text() == text.replace(
        "4, kernel = 3", "8, kernel = 1"
    ).replace("14, 4", "16, 8") + '\n[limits]\nparams = "40"\n'


@pytest.mark.parametrize(
    "limits", ["limits = { macs = 9999 }", "limits.macs = 9999", "[limits]\nmacs = 9999"]
)
def test_the_winner_keeps_the_limits_that_it_was_found_under(limits, convplan):
    args = "solve fit - --vary width=4 --limit params=1k --maximize params -o -"
    written = convplan(*args.split(), input=NET + limits).stdout
    assert toml(written).data["limits"] == {"macs": 9999, "params": "1k"}


def test_decimal_steps_are_exact():
    found = convplan.solve_fit("zoo:mobilenet_v2", {"width": "0.1..0.4:0.1"}, minimize="width")
    assert [c.vars["width"] for c in found.best] == [0.1, 0.2, 0.3, 0.4]


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        ("--vary filters=1..9999 --vary levels=1..9999 --maximize macs", 1, "10 million"),
        ("--vary filters=0.5..2 --maximize macs", 2, "needs a step"),
        ("--vary filters=9..1 --maximize macs", 2, "no value"),
        ("--vary filter=1..2 --maximize macs", 2, '"filters"'),
        ("--vary filters=1..2 --maximize mac", 2, "params, macs"),
        ("--vary filters=8-64 --maximize macs", 2, "LO..HI"),
        ("--vary filters=1..2", 2, "maximize"),
        ("--vary filters=1..2 --maximize macs --limit params=1", 1, "0 of 2"),
    ],
)
def test_fit_refusals(args, status, message, convplan):
    result = convplan("solve", "fit", "zoo:tcn", *args.split())
    assert (result.exit_code, message in result.output) == (status, True)


@settings(max_examples=25)
@given(
    st.sampled_from(
        ["39x39x3:HWC", "1x500:CL", "49x10:HW", "2x1x8x20x20:NCDHW", "1x1x1:HWC", "3x2x70:CHW"]
    ),
    st.sampled_from(["plain", "residual", "separable"]),
    st.integers(1, 12),
    st.sampled_from([("params", 20_000), ("params", 100_000), ("macs", 2_000_000)]),
)
def test_drafts_are_clean_and_fill_their_limits(shape, style, classes, limit):
    source = toml(convplan.new(shape, classes, limits=dict([limit]), style=style))
    assert findings(source) == ()
    plan = convplan.plan(source)
    # Widths are whole, and a draft of 5 filters does (5/6)² of the work of the next wider one.
    assert 2 / 3 * limit[1] < plan.totals.figure(limit[0]) <= limit[1]
    assert all(map(int.__ge__, plan.totals.receptive_field, plan.inputs["input"].spatial))
    assert plan.layers[-1].shape[-1] == classes
    assert plan.layers[-1].settings.activation == ("sigmoid" if classes == 1 else "softmax")
    assert convplan.run(source).ok


def test_a_draft_keeps_within_a_limit_on_its_field():
    source = toml(convplan.new("224x224x3:HWC", 10, limits={"receptive_field": 300}))
    assert 224 <= convplan.plan(source).totals.receptive_field[0] <= 300


def test_a_draft_that_cannot_fit_is_refused():
    with pytest.raises(convplan.SpecError, match="narrowest"):
        convplan.new("224x224x3:HWC", 10, limits={"activation_memory": "1KiB"})
