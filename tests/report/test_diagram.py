"""Pictures and the HTML page, as far as they can be judged without a browser."""

import itertools
import re
from xml.etree import ElementTree

import pytest
from hypothesis import given

import convplan as api
from convplan.report.diagram.boxes import COLOURS, BoxScale
from convplan.report.diagram.layout import MAX_LANES, MAX_STEPS, place
from convplan.report.diagram.steps import network_steps
from tests.frameworks.networks import graphs
from tests.helpers import ROOT, chain
from tests.pictures import MANY_ENDS, MARKUP, NAMED_IN_MARKUP, TOO_SMALL, densely_connected

SVG = "{http://www.w3.org/2000/svg}"


def texts(picture):
    return [text.text for text in ElementTree.fromstring(picture).iter(SVG + "text")]


def steps(picture, marked="step"):
    groups = ElementTree.fromstring(picture).iter(SVG + "g")
    return [g.findtext(SVG + "title") for g in groups if marked in g.get("class", "").split()]


def edited(name, old, new):
    text = (ROOT / "specs" / f"{name}.toml").read_text()
    assert old in text
    return text.replace(old, new)


@pytest.mark.parametrize("name", ["cat_classifier", "unet"])
def test_the_pictures_in_the_docs_are_current(name):
    path = ROOT / "docs" / "images" / f"{name}.svg"
    remedy = f"run: convplan draw zoo:{name} -o docs/images/{name}.svg --force"
    assert path.read_text("utf-8") == api.draw(f"zoo:{name}"), remedy


def test_each_tensor_and_operation_is_labelled():
    labels = texts(api.draw("zoo:cat_classifier"))
    assert {"39×39×3", "37×37×10", "17×17×20", "7×7×40", "1960", "conv 5×5 /2"} <= set(labels)


def test_boxes_get_narrower_and_deeper():
    shapes = [layer.output for layer in api.plan("zoo:cat_classifier").layers[:3]]
    for a, b in itertools.pairwise(map(BoxScale.of(shapes).box, shapes)):
        assert (a.tall > b.tall, a.slant > b.slant, a.thickness < b.thickness) == (True,) * 3


def test_repeats_are_marked_and_their_block_is_shown_once():
    labels = texts(api.draw("zoo:resnet50"))
    assert [t[-2:] for t in labels if t.startswith("bottleneck")] == ["×3", "×4", "×6", "×3"]
    assert sum(label.startswith("Inside") for label in labels) == 1


def test_depth_folds_as_the_table_does(convplan):
    for depth in range(4):
        table = convplan("report", "zoo:resnet18", "--format", "csv", "--depth", depth).stdout
        rows = [line.split(",")[0] for line in table.splitlines()[1:]]
        assert sorted(steps(api.draw("zoo:resnet18", depth=depth))) == sorted(["input", *rows])


def test_a_long_network_wraps():
    spec = chain("8x8x3:HWC" + " relu" * 100)
    for width in (500, 1100):
        root = ElementTree.fromstring(api.draw(spec, width=width))
        assert 0.8 * width < int(root.get("width")) < 1.3 * width


def test_colours_differ_in_grey():
    def lightness(colour):
        linear = [((part / 255 + 0.055) / 1.055) ** 2.4 for part in bytes.fromhex(colour[1:])]
        return 116 * (0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]) ** (1 / 3) - 16

    levels = sorted(lightness(colour) for name, colour in COLOURS.items() if name != "error")
    assert min(b - a for a, b in itertools.pairwise(levels)) > 5


@given(graphs())
def test_no_box_stands_on_the_route_of_another(spec):
    drawn = network_steps(api.plan(spec), None)
    grid = place(drawn)
    column = {member: n for n, members in enumerate(grid.columns) for member in members}
    boxes = {(column[n], grid.lanes[n]) for n in column}
    assert len(boxes) == len(drawn)
    for n, step in enumerate(drawn):
        for source in step.sources:
            assert column[source] < column[n]
            assert not boxes & {
                (c, grid.lanes[source]) for c in range(column[source] + 1, column[n])
            }


@pytest.mark.parametrize(
    ("name", "old", "new", "failed", "last_good"),
    [
        ("cat_classifier", "[39, 39", "[12, 12", "conv3", "conv2"),
        ("cat_classifier", "= 1960", "= 1690", "dense1", "flatten1"),
        ("cat_classifier", "[7, 7, 40]", "[8, 8, 40]", "conv3", "conv2"),
        ("cat_classifier", '"flatten"', '"flaten"', "flaten1", "conv3"),
        (
            "resnet18",
            "stride != 1 or block_channels != filters",
            "0 > 1",
            "layer2.0.add1",
            "layer1",
        ),
        ("unet", 'name = "up3",', 'name = "up3", expect = [1, 1, 1],', "up3", "level4"),
    ],
)
def test_an_error_is_drawn_and_marked(convplan, name, old, new, failed, last_good):
    result = convplan("draw", "-", input=edited(name, old, new))
    assert (result.exit_code, "error[" in result.stderr) == (1, True)
    assert steps(result.stdout, "failed") == [failed]
    assert last_good in steps(result.stdout)
    assert any(label.startswith("error[") for label in texts(result.stdout))


@pytest.mark.parametrize("text", ["[", 'input = { shape = [8] }\nlayers = [{ type = "relu" }]'])
def test_nothing_is_written_where_nothing_can_be_drawn(convplan, tmp_path, text):
    for args in (["draw", "-o", "net.svg"], ["report", "-o", "net.html"]):
        result = convplan(*args, "-", input=text)
        assert (result.exit_code, list(tmp_path.iterdir())) == (1, [])


@pytest.mark.parametrize(
    ("args", "start"),
    [
        ("draw -o x.svg", "<svg"),
        ("draw -o x.MMD", "flowchart"),
        ("draw -o x.gv", "digraph"),
        ("draw -o x.svg --format dot", "digraph"),
        ("report -o x.html", "<!doctype html>"),
        ("report -o x.json", "{"),
        ("report -o x.txt", "lenet5"),
        ("diff -o x.md zoo:alexnet", "###"),
    ],
)
def test_the_format_follows_the_extension(convplan, tmp_path, args, start):
    assert convplan(*args.split(), "zoo:lenet5").exit_code == 0
    assert (tmp_path / args.split()[2]).read_text("utf-8").startswith(start)


def test_wrong_calls(convplan):
    assert convplan("draw", "zoo:lenet5", "-o", "net.png").exit_code == 2
    for wrong in ({"format": "png"}, {"depth": -1}, {"width": 0}, {"width": 10**6}):
        with pytest.raises(api.CallError):
            api.draw("zoo:lenet5", **wrong)
    with pytest.raises(api.CallError, match="options"):
        api.draw(api.plan("zoo:lenet5"), batch=2)


def test_too_large_a_picture_is_refused_but_its_page_is_made():
    long = api.plan(chain(f"8:C relu:repeat={MAX_STEPS}"))
    with pytest.raises(api.CallError, match="--depth"):
        api.draw(long, depth=1)
    assert steps(api.draw(long)) == ["input", "relu1"]
    wide = api.plan(densely_connected(MAX_LANES))
    with pytest.raises(api.CallError, match="side by side"):
        api.draw(wide)
    assert "Not drawn" in api.html_report(wide)


def test_names_stay_text():
    assert set(MARKUP) <= set(texts(api.draw(NAMED_IN_MARKUP)))
    assert "a\\x00\\ud800" in steps(api.draw(chain("8:C relu:name=a\x00\ud800")))
    labels = re.findall(r'\["(.*?)<br>', api.draw(NAMED_IN_MARKUP, "mermaid", depth=0))
    assert not set("".join(labels)) & set('<>&"]\\')
    assert [re.sub(r"#(\d+);", lambda m: chr(int(m[1])), one) for one in labels[1:]] == MARKUP


@pytest.mark.parametrize(("form", "arrow"), [("mermaid", "-->"), ("dot", "->")])
def test_graph_formats_have_every_edge(form, arrow):
    plan = api.plan(MANY_ENDS)
    names = [*plan.inputs, *(layer.name for layer in plan.layers)]
    edges = re.findall(rf"n(\d+) {arrow} n(\d+)", api.draw(plan, form))
    wanted = [(source, layer.name) for layer in plan.layers for source in layer.from_]
    assert [(names[int(a)], names[int(b)]) for a, b in edges] == wanted
    assert "error" in api.draw(TOO_SMALL, form)


def test_a_notebook_shows_the_table():
    shown = api.plan("zoo:cat_classifier")._repr_html_()
    rows = [[cell.text for cell in row] for row in ElementTree.fromstring(shown).iter("tr")]
    assert ["conv2", "conv 5×5 /2 relu", "17×17×20", "5,020"] in [row[:4] for row in rows]
    assert ["Parameters", "27,301", "27.3k"] in rows
    assert ["Weight memory", "109,204 bytes", "107 KiB"] in rows
    assert "<script" not in api.plan(NAMED_IN_MARKUP)._repr_html_()


def test_the_charts_add_up_to_the_totals():
    page = api.html_report(chain("10:C dense:20 relu dense:5"))
    params, macs, *_ = (re.findall(r": (\d+)</title>", chart) for chart in page.split("<h3>")[1:])
    assert (params, macs) == (["220", "105"], ["200", "100"])


def test_the_page_explains_its_terms_and_gives_bytes_a_unit():
    page = api.html_report(chain("10:C dense:20"))
    assert "<small>880 bytes</small>" in page  # 220 parameters of four bytes
    assert all(f"<dt>{term}</dt>" in page for term in ("Field", "MACs", "conv 3×3 /2"))
