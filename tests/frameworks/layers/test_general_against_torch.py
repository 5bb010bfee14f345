"""Random networks of general tensors in real PyTorch: validity, shapes, types, counts, values."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

torch = pytest.importorskip("torch")

import convplan  # noqa: E402
from convplan.executor.kernels import attention, patches, recurrent  # noqa: E402
from tests.frameworks.general_networks import (  # noqa: E402
    FUNCTIONS,
    GENERAL_KINDS,
    RECURRENT,
    general_attempts,
    general_graphs,
)
from tests.frameworks.torch_general import General  # noqa: E402
from tests.frameworks.torch_reference import REFUSALS  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:var.*degrees of freedom")

TOLERANCES = {"float32": 2e-4, "float64": 1e-9}
DECOMPOSED_ON_META = {*RECURRENT, "attention"}
"""On the CPU these may be one fused operation, which the counter does not see into."""


def assert_same_figures(spec, plan, reference):
    counted = reference
    if any(layer["type"] in DECOMPOSED_ON_META for layer in spec["layers"]):
        counted = General(spec, reference.dtype, "meta").run()
    for layer in plan.layers:
        real = reference.tensors[layer.name]
        figures = real.params, real.buffers, counted.tensors[layer.name].macs
        assert (layer.params, layer.buffers, layer.macs) == figures, layer.name
        for value in layer.node.outputs:
            tensor, layout, *_ = reference.tensors[value.name]
            assert value.shape == (tuple(tensor.shape), layout), value.name
            assert f"torch.{value.dtype}" == str(tensor.dtype), value.name


def assert_same_values(spec, dtype, **options):
    reference = General(spec, getattr(torch, dtype)).run()
    data, weights = (
        {name: tensor.numpy() for name, tensor in arrays.items()}
        for arrays in (reference.data, reference.weights)
    )
    spec = spec | {"dtype": dtype}
    plan, tolerance = convplan.plan(spec), TOLERANCES[dtype]
    assert_same_figures(spec, plan, reference)
    # Keeping every tensor shows each value; the spec's own outputs let layers overwrite.
    for outputs in [y.name for node in plan.graph.nodes for y in node.outputs], spec["outputs"]:
        run = convplan.run(spec | {"outputs": outputs}, data=data, weights=weights, **options)
        assert run.ok, str(run)
        for name, values in run.outputs.items():
            expected = reference.tensors[name].value.detach().numpy()
            assert (values.shape, values.dtype) == (expected.shape, expected.dtype), name
            np.testing.assert_allclose(values, expected, tolerance, tolerance, err_msg=name)


@pytest.mark.parametrize("kind", GENERAL_KINDS)
@settings(max_examples=25)
@given(st.data(), st.sampled_from(list(TOLERANCES)), st.integers(1, 2))
def test_every_kind_gives_torchs_figures_and_values(kind, data, dtype, repeat):
    assert_same_values(data.draw(general_graphs(kind)), dtype, repeat=repeat)


@pytest.mark.parametrize("kind", sorted({*GENERAL_KINDS} - {*FUNCTIONS} | {"divide", "less"}))
@settings(max_examples=60)
@given(st.data())
def test_a_layer_is_valid_exactly_where_torch_runs_it(kind, data):
    spec = data.draw(general_attempts(kind))
    checked = convplan.check(spec)
    try:
        reference = General(spec, torch.float32).run()
    except REFUSALS:
        assert not checked.ok
    else:
        assert checked.ok, checked.diagnostics
        assert_same_figures(spec, checked.plan, reference)


@pytest.mark.parametrize("kind", ["attention", "dot_product_attention", "lstm", "gru", "unfold"])
@settings(max_examples=25)
@given(st.data(), st.sampled_from([4, 32]))
def test_values_do_not_depend_on_how_the_work_is_cut(kind, data, size):
    with pytest.MonkeyPatch.context() as patch:
        for module in attention, patches, recurrent:
            patch.setattr(module, "TILE", size)
        assert_same_values(data.draw(general_graphs(kind)), "float64")


def run_alone(layer, *arrays):
    names = [f"x{number}" for number in range(len(arrays))]
    inputs = {n: {"shape": x.shape, "layout": "none"} for n, x in zip(names, arrays, strict=True)}
    spec = {"inputs": inputs, "dtype": arrays[0].dtype.name, "layers": [layer | {"from": names}]}
    return convplan.run(spec, data=dict(zip(names, arrays, strict=True))).output


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 5e-7), ("float64", 1e-11)])
def test_erf_keeps_its_digits_at_every_size(dtype, tolerance):
    magnitudes = np.concatenate([np.linspace(0, 12, 5000), np.logspace(-30, 30, 500), [np.inf]])
    x = np.concatenate([magnitudes, -magnitudes]).astype(dtype)
    expected = torch.from_numpy(x).double().erf()
    np.testing.assert_allclose(run_alone({"type": "erf"}, x), expected, tolerance)


@pytest.mark.parametrize("kind", ["remainder", "floor_divide"])
@pytest.mark.parametrize("extremes", [[], [0, np.inf, -np.inf, 1e30]])
def test_division_at_its_borders(kind, extremes):
    values = np.array([1, -1, 0.1, -0.1, 0.3, 6, 1e-3, *extremes], "float32")
    expected = getattr(torch, kind)(*map(torch.from_numpy, (values[:, None], values)))
    actual = run_alone({"type": kind}, values[:, None], values)
    known = ~expected.isnan().numpy()  # PyTorch also gives NaN where the quotient overflows
    np.testing.assert_allclose(actual[known], expected[known], 1e-6)


@pytest.mark.parametrize("exponent", [-3, -2, 0, 1, 2, 3, 4, 5])
def test_a_whole_power_of_a_negative_base(exponent):
    x = np.array([-2.5, -1, 0, 0.5, 3], "float32")
    expected = torch.from_numpy(x) ** exponent
    np.testing.assert_allclose(run_alone({"type": "power", "value": exponent}, x), expected, 1e-6)


@pytest.mark.parametrize("spread", [1, 50, 1e4])
def test_softmax_holds_on_large_scores(spread):
    x = spread * np.random.default_rng(0).standard_normal((5, 40), "float32")
    x[0, 1:] = -np.inf if spread == 50 else 0
    expected = torch.from_numpy(x).softmax(-1)
    np.testing.assert_allclose(run_alone({"type": "softmax"}, x), expected, 1e-5, 1e-30)


@pytest.mark.parametrize("largest", [True, False])
def test_of_equal_values_top_k_takes_the_first(largest):
    x = np.random.default_rng(0).integers(0, 4, (6, 9)).astype("float32")
    layer = {"type": "top_k", "name": "top", "k": 4, "largest": largest}
    spec = {"input": {"shape": x.shape, "layout": "none"}, "layers": [layer]}
    expected = torch.from_numpy(x).sort(descending=largest, stable=True).indices[:, :4]
    run = convplan.run(spec | {"outputs": ["top.indices"]}, data=x)
    assert run.output.tolist() == expected.tolist()
