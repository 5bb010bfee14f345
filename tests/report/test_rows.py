"""The table of a spec with errors, as text and as HTML."""

import re
from xml.etree import ElementTree

import pytest

import convplan as api
from convplan.report.rows import table_rows
from tests.helpers import chain

COLUMNS = ("name", "shape", "params", "live_bytes")


def shapes(plan, depth=None):
    return {row.name: row.cells["shape"] for row in table_rows(plan, COLUMNS, depth)}


@pytest.fixture(scope="module")
def unet():
    return api.check("zoo:unet3d", input="1x50x50x50").plan


def test_a_block_that_fails_part_way_has_no_figures(unet):
    rows = {row.name: row.cells for row in table_rows(unet, COLUMNS, None)}
    assert rows["up2"] == {"shape": "incomplete", "params": "", "live_bytes": ""}
    assert rows["up2.wide"]["params"] == f"{64 * 32 * 2**3 + 32:,}"


def test_the_layers_after_a_failure_are_listed_in_order(unet):
    assert list(shapes(unet).items())[-5:] == [
        ("up2.wide", "32×24×24×24"),
        ("up2.concat1", "error"),
        ("up2.double1", "not reached"),
        ("up1", "not reached"),
        ("scores", "not reached"),
    ]
    whole = [layer.name for layer in api.plan("zoo:unet3d").layers]
    assert [row.name for row in table_rows(unet, COLUMNS, 9) if not row.is_block][1:] == whole


def test_the_text_points_at_the_innermost_row_shown(convplan):
    def pointed(*args):
        text = convplan("check", "zoo:unet3d", "--input", "1x50x50x50", *args).stdout
        return re.findall(r"(\w+) .*← error", text)

    assert (pointed(), pointed("--depth", "0")) == (["concat1"], ["up2"])


def test_the_text_cuts_a_long_run_of_unreached_layers_short():
    plan = api.check(chain("8x8x3:HWC conv:4,k=9" + " relu" * 100)).plan
    *_, fifth, rest = str(plan).splitlines()
    assert fifth.split() == ["relu5", "relu", "not", "reached"]
    assert rest.split() == ["…", "and", "95", "more", "not", "reached"]


def test_text_and_html_have_the_same_rows(unet):
    table = ElementTree.fromstring(unet._repr_html_()).find("table/tbody")
    html = [" ".join(row.itertext()).replace("(error)", "").split() for row in table]
    lines = str(unet).splitlines()[4:-1]
    assert html == [re.sub("[├└│]|← error", "", line).split() for line in lines]


@pytest.mark.parametrize(
    "fault",
    [
        {"type": "rleu"},
        {"type": "relu", "from": "nowhere"},
        {"type": "dense", "units": 0},
        {"type": "add"},
        {"type": "rleu", "repeat": 2},
        {"type": "pair", "width": 3},
        {"type": "pair", "from": ["first", "input"]},
        {"type": "relu", "repeat": "${unknown}"},
    ],
)
def test_every_kind_of_fault_has_its_row_and_its_box(fault):
    layers = [
        {"type": "relu", "name": "first"},
        {"name": "wrong"} | fault,
        {"type": "relu", "name": "last"},
    ]
    spec = {
        "input": {"shape": [8], "layout": "C"},
        "layers": [{"type": "outer", "name": "net"}],
        "blocks": {"outer": {"layers": layers}, "pair": {"layers": [{"type": "relu"}] * 2}},
    }
    plan = api.check(spec).plan
    assert shapes(plan) == {
        "input": "8",
        "net": "incomplete",
        "net.first": "8",
        "net.wrong": "error",
        "net.last": "not reached",
    }
    assert re.findall(r'step failed">\n<title>(.*?)<', api.draw(plan)) == ["net.wrong"]
    assert re.search(r"Show net.wrong\S* in the table", api.html_report(plan))


@pytest.mark.parametrize("entry", [3, {"type": "relu", "name": "first"}, {"name": 5}])
def test_an_entry_without_a_name_of_its_own_is_shown_too(entry):
    layers = [{"type": "relu", "name": "first"}, entry]
    plan = api.check({"input": {"shape": [8], "layout": "C"}, "layers": layers}).plan
    assert [row.cells["shape"] for row in table_rows(plan, COLUMNS, None)] == ["8", "8", "error"]
    assert "step failed" in api.html_report(plan)
