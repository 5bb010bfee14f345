"""What the exporters write for PyTorch and ONNX imports again as the same network."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("torch")
onnx = pytest.importorskip("onnx")

import convplan  # noqa: E402
from convplan.passes.lower.types import token_inputs  # noqa: E402
from convplan.spec.source import zoo_paths  # noqa: E402
from tests.frameworks.exported import Case, unless_inexpressible  # noqa: E402
from tests.frameworks.networks import MAP_KINDS, graphs  # noqa: E402
from tests.frameworks.onnx_models import read  # noqa: E402


def through_torch(spec):
    graph, inputs = convplan.plan(spec).graph, {}
    for x in graph.inputs:
        channels = {} if x in token_inputs(graph) else {"C": x.shape.channels}
        sizes = {
            "N": x.shape.batch,
            **channels,
            **dict(zip(x.shape.axes, x.shape.spatial, strict=True)),
        }
        inputs[x.name] = f"{'x'.join(map(str, sizes.values()))}:{''.join(sizes)}"
    source = convplan.export(spec, "torch")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "exported.py").write_text(source, encoding="utf-8")
        return convplan.import_model(f"{folder}/exported.py:build", inputs)


def through_onnx(spec):
    return read(onnx.load_from_string(convplan.export(spec, "onnx")))


SPELLED_OUT = {
    ("vit_b_16", through_onnx),  # attention becomes matrix products
    ("mobilevit_s", through_onnx),
    ("yolov8n", through_onnx),  # an average becomes a sum and a division
    ("yolov8n", through_torch),
    ("conv_tasnet", through_onnx),  # the last block's sum is read by nothing, and is dropped
    ("conv_tasnet", through_torch),
}
"""These come back as other layers, with other FLOPs beside their multiply-adds."""


def figures(spec, *totals):
    plan = convplan.plan(spec)
    outputs = [sorted(n for n in shape if n > 1) for shape in plan.outputs.values()]
    return outputs, [getattr(plan.totals, total) for total in totals]


@pytest.mark.parametrize("through", [through_torch, through_onnx])
@pytest.mark.parametrize("name", zoo_paths())
def test_zoo(name, through):
    totals = ["params", "buffers", "macs"]
    if (name, through) == ("yolov8n", through_onnx):
        totals.remove("buffers")  # a small one comes back with its values, so it is no buffer
    if (name, through) not in SPELLED_OUT:
        totals += ["flops", "receptive_field"]
    assert figures(through(f"zoo:{name}"), *totals) == figures(f"zoo:{name}", *totals)


@pytest.mark.parametrize("through", [through_torch, through_onnx])
@pytest.mark.parametrize("kind", MAP_KINDS)
@settings(max_examples=12)
@given(data=st.data())
def test_random_graphs(kind, through, data):
    """FLOPs may differ, where the exporter spelled a layer out as several."""
    spec = data.draw(graphs(kind))
    with unless_inexpressible(through.__name__.removeprefix("through_")):
        again = through(spec)
    assert figures(again, "params", "macs") == figures(spec, "params", "macs")
    added = convplan.plan(again).totals.buffers - convplan.plan(spec).totals.buffers
    assert added in (0, values_of_long_rescales(spec))
    if added == 0 and not convplan.plan(spec).totals.weight_bytes:
        assert_same_values(Case(spec), again)


def values_of_long_rescales(spec):
    """An export holds them in arrays, and an array of over 64 values is read as a buffer."""
    rescales = [layer for layer in spec["layers"] if layer["type"] == "rescale"]
    tables = [layer.get(key) for layer in rescales for key in ("scale", "offset")]
    return sum(len(table) for table in tables if isinstance(table, list) and len(table) > 64)


def assert_same_values(case, again):
    case.samples, case.outputs = case.samples[:1], case.outputs[:1]
    inputs = convplan.plan(again).inputs
    arrays = zip(inputs.items(), case.inputs(first=True), strict=True)
    data = {name: array.reshape(x.dims) for (name, x), array in arrays}
    results = convplan.run(again, data=data).outputs.values()
    case.compare(list(results), first=True)
