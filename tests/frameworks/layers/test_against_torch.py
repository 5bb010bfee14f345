"""Random networks in real PyTorch: validity, shapes, counts and values."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

torch = pytest.importorskip("torch")

import convplan  # noqa: E402
from convplan.executor.kernels import base, conv, merge, pool, windows  # noqa: E402
from tests.frameworks.networks import ACTIVATIONS, MAP_KINDS, WINDOWED, chains, graphs  # noqa: E402
from tests.frameworks.torch_reference import REFUSALS, Reference  # noqa: E402

TOLERANCES = {"float32": 2e-4, "float64": 1e-10}


def assert_same_figures(plan, reference):
    for layer in plan.layers:
        real = reference.tensors[layer.name]
        ours = layer.shape, layer.layout, layer.params, layer.buffers, layer.macs
        assert ours == (tuple(real.value.shape), *real[1:]), layer.name


def assert_same_values(spec, dtype, **options):
    reference = Reference(spec, getattr(torch, dtype)).run()
    data, weights = (
        {name: tensor.numpy() for name, tensor in arrays.items()}
        for arrays in (reference.data, reference.weights)
    )
    # Keeping every layer's output shows each value; the spec's own outputs let layers overwrite.
    for outputs in {"outputs": [layer["name"] for layer in spec["layers"]]}, {}:
        run = convplan.run(spec | outputs | {"dtype": dtype}, data=data, weights=weights, **options)
        assert run.ok
        assert_same_figures(run.plan, reference)
        for name, values in run.outputs.items():
            expected, tolerance = reference.tensors[name].value.numpy(), TOLERANCES[dtype]
            np.testing.assert_allclose(
                values, expected, tolerance, tolerance, True, name, strict=True
            )


def assert_same_verdict(spec):
    checked = convplan.check(spec)
    try:
        reference = Reference(spec).run()
    except REFUSALS:
        assert not checked.ok
    else:
        assert checked.ok, checked.diagnostics
        assert_same_figures(checked.plan, reference)


@settings(max_examples=400)
@given(chains())
def test_chains_are_valid_exactly_where_torch_runs_them(spec):
    assert_same_verdict(spec)


@pytest.mark.parametrize("kind", WINDOWED)
@settings(max_examples=150)
@given(st.data())
def test_windows_fit_exactly_where_torch_runs_them(kind, data):
    assert_same_verdict(data.draw(chains(kind)))


@pytest.mark.parametrize("kind", MAP_KINDS)
@settings(max_examples=25)
@given(st.data(), st.sampled_from(list(TOLERANCES)), st.integers(1, 2))
def test_every_kind_gives_torchs_figures_and_values(kind, data, dtype, repeat):
    assert_same_values(data.draw(graphs(kind)), dtype, repeat=repeat)


@pytest.mark.parametrize(
    "kind", [*WINDOWED, "add", "layer_norm", "softmax", "adaptive_avg_pool", "adaptive_max_pool"]
)
@settings(max_examples=50)
@given(st.data(), st.sampled_from([8, 64, 512]))
def test_values_do_not_depend_on_how_the_work_is_cut(kind, data, size):
    with pytest.MonkeyPatch.context() as patch:
        for module in conv, pool, windows:
            patch.setattr(module, "TILE", size)
        for module in base, merge:
            patch.setattr(module, "BLOCK", size)
        patch.setattr(windows, "MOST_KEPT", 8)
        assert_same_values(data.draw(graphs(kind)), "float64", repeat=2)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("kind", sorted({*ACTIVATIONS} - {"identity", "abs", "prelu"}))
def test_activations_hold_far_from_zero(kind, dtype):
    magnitudes = np.concatenate([np.linspace(0, 12, 2000), np.logspace(-20, 20, 200)])
    x = np.concatenate([magnitudes, -magnitudes]).astype(dtype)[:, None]
    spec = {"input": {"shape": x.shape, "layout": "NC"}, "dtype": dtype, "layers": [{"type": kind}]}
    keys = {"dim": 1} if "softmax" in kind else {"threshold": 50} if kind == "softplus" else {}
    expected = getattr(torch.nn.functional, kind)(torch.from_numpy(x).double(), **keys)
    tolerance = 1e-6 if dtype == "float32" else 1e-12
    np.testing.assert_allclose(convplan.run(spec, data=x).output, expected, tolerance, tolerance)


@pytest.mark.parametrize("mode", ["nearest", "nearest_exact", "linear"])
@pytest.mark.parametrize(
    ("shape", "scale", "dtype"),
    [([1, 14, 8, 3], 1.1, "float32"), ([1, 261], 1.3, "float64"), ([1, 100], 0.29, "float32")],
    ids=["an axis keeps its size", "ties", "the size rounds down"],
)
def test_upsampling_by_awkward_factors(mode, shape, scale, dtype):
    layer = {"type": "upsample", "name": "up", "scale": scale, "mode": mode}
    layout = "C" + "DHW"[1 - len(shape) :]
    assert_same_values({"input": {"shape": shape, "layout": layout}, "layers": [layer]}, dtype)
