"""Every report of graphs with general tensors, borrowed weights and incomplete totals."""

import csv
import io
import re
from unicodedata import east_asian_width
from xml.etree import ElementTree

import pytest

import convplan as api
from convplan.checks.networks import check_network
from convplan.geometry import Shape
from convplan.graph.builder import Builder
from convplan.network.models import ModelNetwork
from convplan.network.options import Choices
from convplan.report.compare import render_comparison
from convplan.report.diagram.layout import place
from convplan.report.diagram.steps import network_steps
from convplan.report.explain import render_explanation
from convplan.report.rows import table_rows
from convplan.report.table import heading, render_csv, render_table, render_text

GENERAL = {
    "input": {"shape": [2, 6, 4], "layout": "none"},
    "unused_params": 1000,
    "outputs": ["total", "spectrum", "tied"],
    "layers": [
        {"type": "dense", "name": "first", "units": 4, "bias": False, "weight_dtype": "int8"},
        {"type": "halves", "name": "cut"},
        {"type": "parameter", "name": "w", "shape": [16]},
        {"type": "view", "name": "square", "shape": [4, 4]},
        {"type": "dense", "name": "lent", "from": "cut", "units": 4, "bias": False}
        | {"weights_from": {"kernel": "square"}},
        {"type": "matmul", "name": "tied", "from": ["lent", "first.kernel"]},
        {"type": "cast", "name": "half", "from": "cut.parts.1", "to": "float16"},
        {"type": "reduce_sum", "name": "total", "axis": [0, 1, 2]},
        {"type": "opaque", "name": "spectrum", "from": "lent", "operator": "fft", "shapes": [[3]]},
    ],
    "blocks": {"halves": {"layers": [{"type": "split", "name": "parts", "axis": 1, "parts": 2}]}},
}
KNOWN_MACS = (12 + 6 + 6) * 4 * 4


@pytest.fixture(scope="module")
def plan():
    return api.plan(GENERAL)


def cells(plan, column):
    return {row.name: row.cells[column] for row in table_rows(plan, [column], 9)}


def test_every_output_and_its_dtype_is_shown(plan):
    shapes = cells(plan, "shape")
    assert (shapes["cut"], shapes["cut.parts"]) == ("2 of 2×3×4", "2 of 2×3×4")
    assert (shapes["total"], cells(plan, "dtype")["total"]) == ("scalar", "float16")
    assert "Dtype" in render_text(plan)
    assert heading(plan).endswith(
        "without letters; values are float32 and float16; weights are int8 and float32"
    )


def test_borrowed_weights_name_their_source(plan):
    assert cells(plan, "weights")["lent"] == "as square"
    assert "its kernel is square" in render_explanation(plan)


def test_unused_parameters_have_a_row_and_the_rows_add_up(plan):
    rows = list(csv.DictReader(io.StringIO(render_csv(plan, None, None))))
    assert (rows[-1]["name"], rows[-1]["params"]) == ("(unused)", "1000")
    assert sum(int(row["params"]) for row in rows) == 1000 + 16 + 16
    for text in (str(plan), plan._repr_html_(), api.html_report(plan)):
        assert "never runs" in text


def test_an_incomplete_total_is_marked_in_every_format(plan):
    texts = [
        str(plan),
        plan._repr_html_(),
        api.html_report(plan),
        api.draw(plan),
        render_table(plan, "markdown", None, None),
        render_comparison([plan, plan], ["a", "b"], "text"),
        render_comparison([plan, plan], ["a", "b"], "csv"),
    ]
    for text in texts:
        assert f"at least {KNOWN_MACS}" in text


def test_an_unknown_figure_is_neither_zero_nor_blank(plan):
    for column in ("macs", "flops", "share"):
        assert cells(plan, column)["spectrum"] == "unknown"
    assert cells(plan, "share")["first"] == "at most 50.0%"
    assert "spectrum,unknown" in render_csv(plan, ["name", "macs"], None)


def test_a_diagram_has_an_edge_for_each_tensor_that_is_read(plan):
    steps = network_steps(plan, 9)
    sources = {step.name: [steps[n].name for n in step.sources] for step in steps}
    assert sources["lent"] == ["cut.parts", "square"]
    assert (sources["half"], sources["w"], sources["tied"]) == (["cut.parts"], [], ["lent"])


def test_what_is_made_from_stored_tensors_stands_beside_its_reader(plan):
    steps = network_steps(plan, 9)
    column = {steps[n].name: at for at, members in enumerate(place(steps).columns) for n in members}
    assert (column["w"], column["square"]) == (column["lent"] - 2, column["lent"] - 1)


@pytest.mark.parametrize("name", ["vit_b_16", "yolov8n", "mobilevit_s", "crnn", "conv_tasnet"])
def test_the_general_networks_of_the_zoo_are_drawn_whole(name):
    plan = api.plan(f"zoo:{name}")
    titles = ElementTree.fromstring(api.draw(plan, depth=99)).iterfind(".//{*}g/{*}title")
    assert {title.text for title in titles} == {"input", *(layer.name for layer in plan.layers)}
    assert render_explanation(plan).count("): ") >= len(plan.layers)


def test_a_layer_of_a_sequential_is_called_by_its_path_and_class():
    builder = Builder("net")
    x = builder.input("input", Shape((3, 8, 8), "CHW"))
    with builder.group("features", "Sequential"):
        x = builder.layer("conv", [x], "features.3", filters=4, kernel=3, class_name="Conv2d")
        x = builder.layer("relu", [x], "act", class_name="ReLU6")
    plan = check_network(ModelNetwork("net", builder.finish([x]), Choices())).plan
    assert re.search(r"features +Sequential.*\n├ features.3 \(Conv2d\).*\n└ act \(R", str(plan))
    for text in (api.draw(plan), api.draw(plan, "dot"), render_table(plan, "markdown", None, None)):
        assert "features.3 (Conv2d)" in text


def test_columns_align_under_wide_letters():
    layers = [{"type": "relu", "name": name} for name in ("畳み込み層", "plain")]
    plan = api.plan({"input": {"shape": [8], "layout": "C"}, "layers": layers})
    lines = [line for line in render_text(plan, ["name", "shape"]).split("\n") if line[-2:] == " 8"]
    widths = [sum(2 if east_asian_width(c) == "W" else 1 for c in line) for line in lines[:3]]
    assert widths == [widths[0]] * 3
