"""Pictures and pages in the programs that show them: Chromium, and Graphviz for DOT."""

import re
import shutil
import subprocess
from collections import Counter
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings

import convplan
from tests.frameworks.networks import graphs
from tests.helpers import SPECS
from tests.pictures import (
    MANY_ENDS,
    MARKUP,
    NAMED_IN_MARKUP,
    TOO_SMALL,
    WARNED_IN_A_BLOCK,
    densely_connected,
)

playwright = pytest.importorskip("playwright.sync_api")

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PHONE, DESKTOP = 390, 1280
AWKWARD = {
    "many ends": MANY_ENDS,
    "markup": NAMED_IN_MARKUP,
    "error": TOO_SMALL,
    "dense": densely_connected(12),
}
# Whatever is cut off, overlaps or is crossed by a route, as the browser has laid it out.
FAULTS = """svg => {
  const faults = [], frame = svg.getBoundingClientRect();
  const things = [...svg.querySelectorAll("text, .box")].map(one => {
    const { left, right, top, bottom } = one.getBoundingClientRect();
    const leading = one.matches("text") ? 1 : 0;
    const name = one.textContent || "a box";
    return { left, right, top: top + leading, bottom: bottom - leading, name };
  });
  const meet = (a, b) =>
    a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  things.forEach((a, n) => {
    const across = a.left >= frame.left && a.right <= frame.right;
    const down = a.top >= frame.top && a.bottom <= frame.bottom;
    if (!across || !down) faults.push(`${a.name} is cut off`);
    for (const b of things.slice(0, n)) if (meet(a, b)) faults.push(`${a.name} overlaps ${b.name}`);
  });
  for (const route of svg.querySelectorAll(".route")) {
    const near = things.filter(thing => meet(thing, route.getBoundingClientRect()));
    for (let at = 2; near.length && at < route.getTotalLength(); at += 3) {
      const { x, y } = route.getPointAtLength(at).matrixTransform(route.getScreenCTM());
      const hit = near.find(thing => meet(thing, { left: x, right: x, top: y, bottom: y }));
      if (hit) faults.push(`a route crosses ${hit.name}`);
    }
  }
  return [...new Set(faults)];
}"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture(scope="module")
def faults(browser):
    page = browser.new_page()

    def of(picture):
        page.set_content(picture)
        return page.eval_on_selector("svg", FAULTS)

    return of


@pytest.fixture
def visit(browser, tmp_path):
    """Open a report from its file. It may not complain, raise a dialog or fetch anything."""
    page, path, events = browser.new_page(), tmp_path / "net.html", []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, events.append)
    page.on("request", lambda request: request.url == path.as_uri() or events.append(request))

    def report(spec, width=DESKTOP, **options):
        path.write_text(convplan.html_report(spec, **options), "utf-8")
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(path.as_uri())
        return page

    yield report
    page.close()
    assert events == []


def test_faults_are_seen(faults):
    picture = convplan.draw("zoo:cat_classifier").replace('font-size="12"', 'font-size="90"')
    found = " ".join(faults(picture))
    assert all(fault in found for fault in ("is cut off", "overlaps", "crosses"))


@pytest.mark.parametrize(
    "spec", [*SPECS, *AWKWARD.values()], ids=[*(s.stem for s in SPECS), *AWKWARD]
)
def test_nothing_overlaps_or_is_cut_off(faults, spec):
    plan = convplan.check(spec).plan
    for picture in {convplan.draw(plan, depth=depth) for depth in (None, 0, 2, 9)}:
        assert faults(picture) == []


@settings(max_examples=40)
@given(spec=graphs())
def test_random_graphs_are_clear_in_short_rows(faults, spec):
    assert faults(convplan.draw(spec, width=300)) == []


def test_the_table_folds(visit):
    page = visit("zoo:resnet18")
    shown = page.locator("tr[data-level]:not([data-type=input]):visible")
    page.get_by_text("Fold all").click()
    assert shown.count() == 8  # the entries of the spec's own list
    layer1 = page.get_by_role("button", name="layer1")
    layer1.click()
    assert shown.count() == 8 + 2
    page.get_by_role("button", name="0").press("Enter")
    assert shown.count() == 8 + 2 + 3
    layer1.click()
    assert shown.count() == 8
    page.get_by_text("Open all").click()
    assert shown.count() - page.locator("[aria-expanded]").count() == len(
        convplan.plan("zoo:resnet18").layers
    )


PAGES = {
    "lenet5": ("zoo:lenet5", {}),
    "unet": ("zoo:unet", {}),
    "googlenet": ("zoo:googlenet", {}),
    "densenet121": ("zoo:densenet121", {}),
    "broken": ("zoo:unet3d", {"input": "1x50x50x50"}),
    "all columns": ("zoo:resnet18", {"columns": ["all"]}),
    "many ends": (MANY_ENDS, {}),
}
# Text that lies beyond the window's sides, is too small to read, or overlaps other text.
UNREADABLE = """smallest => {
  const faults = [], width = document.documentElement.clientWidth, labels = [];
  if (document.documentElement.scrollWidth > width) faults.push("the page scrolls sideways");
  for (const one of document.querySelectorAll("td, th, dd, pre, text")) {
    const box = one.getBoundingClientRect(), name = one.textContent;
    if (!box.width) continue;
    if (box.left < 0 || box.right > width) faults.push(`${name} is cut off`);
    if (!one.matches("text")) continue;
    const size = parseFloat(getComputedStyle(one).fontSize) * one.getScreenCTM().a;
    if (size < smallest) faults.push(`${name} is ${size} px`);
    for (const [other, at] of labels) {
      const across = box.left < at.right && at.left < box.right;
      if (across && box.top + 2 < at.bottom && at.top + 2 < box.bottom) {
        faults.push(`${name} overlaps ${other}`);
      }
    }
    labels.push([name, box]);
  }
  return faults;
}"""


@pytest.mark.parametrize("name", PAGES)
def test_the_page_can_be_read_at_every_width(visit, name):
    spec, options = PAGES[name]
    page = visit(spec, **options)
    # Long names make a single step wider than a phone, and then the drawing shrinks.
    smallest = 7 if name == "many ends" else 9
    for width in (PHONE, 720, 1000, DESKTOP, 1920):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.locator(".drawing:visible").count() == 1
        assert page.evaluate(UNREADABLE, smallest) == [], width


def test_unreadable_text_is_seen(visit):
    page = visit("zoo:lenet5", PHONE)
    page.add_style_tag(content="dd { width: 500px } .chart text { font-size: 60px }")
    found = " ".join(page.evaluate(UNREADABLE, 13))
    assert all(fault in found for fault in ("sideways", "is cut off", " px", "overlaps"))


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="Poppler is not on PATH")
@pytest.mark.parametrize("paper", ["A4", "Letter"])
@pytest.mark.parametrize("name", ["unet", "googlenet", "broken", "all columns"])
def test_all_of_the_page_is_printed(visit, name, paper):
    spec, options = PAGES[name]
    page = visit(spec, **options)
    command = ["pdftotext", "-bbox", "-", "-"]
    done = subprocess.run(command, input=page.pdf(format=paper), capture_output=True, check=True)
    printed = Counter()
    for sheet in ElementTree.fromstring(done.stdout).iterfind(".//{*}page"):
        for word in sheet.iterfind("{*}word"):
            assert float(word.get("xMax")) < float(sheet.get("width")) - 30  # the margin, in points
            assert float(word.get("yMax")) - float(word.get("yMin")) > 6
            printed[word.text] += 1
    figures = page.locator("tr:visible td.right, .paper text").all_text_contents()
    assert Counter(" ".join(figures).split()) - printed == Counter()


def test_the_search_finds_a_layer_in_folded_blocks(visit):
    page = visit("zoo:densenet121")
    shown = page.locator("tr[data-level]:visible")
    before = shown.count()
    page.get_by_role("searchbox").fill("Denseblock3.17.conv1")
    names = shown.evaluate_all("rows => rows.map(row => row.dataset.name)")
    assert names == ["denseblock3", "denseblock3.17", "denseblock3.17.conv1"]
    page.get_by_role("searchbox").fill("no such layer")
    assert (shown.count(), page.inner_text("output")) == (0, "0 found")
    page.get_by_role("searchbox").fill("")
    assert shown.count() == before


def test_the_headings_stay_in_view(visit):
    page = visit("zoo:densenet121", depth=9)
    page.locator("[data-name='denseblock3.17']").scroll_into_view_if_needed()
    for control in (page.get_by_role("searchbox"), page.locator("th", has_text="Params")):
        assert 0 <= control.bounding_box()["y"] < 60


def test_the_diagram_names_the_decoder_and_can_be_enlarged(visit):
    page = visit("zoo:unet")
    captions = page.locator(".drawing:visible text")
    assert {"up4", "up3", "up2", "up1"} <= set(captions.all_text_contents())
    before = captions.first.bounding_box()["width"]
    page.get_by_role("button", name="Enlarge").click()
    assert captions.first.bounding_box()["width"] == pytest.approx(1.5 * before, rel=0.05)
    page.get_by_role("button", name="Fit").click()
    assert captions.first.bounding_box()["width"] == before


@pytest.mark.parametrize("width", [PHONE, DESKTOP])
def test_the_tallest_bar_and_the_peak_are_labelled(visit, width):
    page = visit("zoo:googlenet", width)
    params, _, memory, _ = page.locator(".chart").all()
    label = params.locator(".label:has(text:visible)").first
    assert label.text_content() == "1.02M in fc"  # 1024 × 1000 + 1000
    bar, line = params.locator(".bar").last.bounding_box(), label.locator("line").bounding_box()
    assert line["x"] + line["width"] / 2 == pytest.approx(bar["x"] + bar["width"] / 2, abs=1)
    names = [name.bounding_box() for name in params.locator(".axis:visible").all()]
    assert all(name["x"] + name["width"] < bar["x"] for name in names)
    # The pool holds 64×112×112 and 64×56×56 values of four bytes.
    assert memory.locator(".peak text:visible").text_content() == "peak 3.83 MiB at max_pool1"


def test_the_theme_is_the_readers_but_paper_is_white(visit):
    page = visit("zoo:lenet5")

    def lightness(selector, colour):
        value = page.eval_on_selector(selector, f"one => getComputedStyle(one).{colour}")
        return max(map(int, re.findall(r"\d+", value)))

    for media, scheme, is_dark in [
        ("screen", "light", False),
        ("screen", "dark", True),
        ("print", "dark", False),
    ]:
        page.emulate_media(media=media, color_scheme=scheme)
        assert (lightness("body", "backgroundColor") < 128) == is_dark
        for selector in (".drawing text.ink", ".drawing text.grey", ".label text"):
            assert (lightness(selector, "fill") > 128) == is_dark


def test_an_error_links_its_row_its_box_and_its_finding(visit):
    page = visit("zoo:lenet5", input="1x28x28")
    assert page.locator("tr.error").get_attribute("data-name") == "dense1"
    assert page.inner_text(".finding mark") == "400"
    for link in ("tr.error a", ".drawing:visible a:has(.failed) .box"):
        page.locator(link).click()
        assert "dense1 expects 400 features" in page.inner_text(":target")
        page.get_by_role("link", name="Show dense1 in the table").click()
        assert page.get_attribute(":target", "data-name") == "dense1"


def test_a_finding_opens_the_blocks_around_its_row(visit):
    page = visit(WARNED_IN_A_BLOCK, depth=0)
    assert page.locator("[data-name=head] a").inner_text() == "warning inside"
    assert "warning" in page.locator(".drawing:visible a text").all_text_contents()
    assert not page.locator("tr.warning").is_visible()
    page.locator(".finding.warning a").click()
    assert page.locator("tr.warning").is_visible()


def test_names_stay_text_on_the_page(visit):
    page = visit(NAMED_IN_MARKUP)
    assert page.title() == page.inner_text("h1") == NAMED_IN_MARKUP["name"]
    assert page.locator(".layers button").all_inner_texts() == MARKUP
    assert (page.locator("script").count(), page.locator("img, b:not(.totals b)").count()) == (1, 0)


def test_the_page_of_a_broken_spec_shows_the_finding(visit):
    page = visit(TOO_SMALL)
    assert "conv2 has a 5×5 window" in page.inner_text("pre.error")
    assert page.locator(".failed:visible").count() == 1


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not on PATH")
def test_graphviz_reads_the_names_as_text():
    source = convplan.draw(NAMED_IN_MARKUP, "dot", depth=0).encode()
    done = subprocess.run(["dot", "-Tsvg"], input=source, capture_output=True, check=True)
    labels = {text.text for text in ElementTree.fromstring(done.stdout).iterfind(".//{*}text")}
    assert (done.stderr, set(MARKUP) - labels) == (b"", set())


def test_a_search_shows_its_rows_and_their_sums_wherever_the_page_is(visit):
    page = visit("zoo:googlenet", depth=9)
    page.locator("tr[data-level]").nth(120).scroll_into_view_if_needed()
    page.fill(".finder input", "dense")
    assert page.text_content(".finder output") == "1 found: 1,025,000 parameters, 1,024,000 MACs"
    assert 0 < page.locator("tr.match").bounding_box()["y"] < 800


@pytest.mark.parametrize(("text", "found"), [("relu", 3), ("5×5", 2), ("5x5 /2", 2)])
def test_a_search_matches_the_type_as_it_is_shown(visit, text, found):
    page = visit("zoo:cat_classifier")
    page.fill(".finder input", text)
    assert page.locator("tr.match").count() == found


def test_a_printout_says_that_rows_are_left_out(visit):
    page = visit("zoo:resnet50")
    page.fill(".finder input", "fc")
    page.emulate_media(media="print")
    assert 'match "fc"' in page.inner_text(".state:visible")
    page.emulate_media(media="screen")
    page.click("text=Fold all")
    assert "folded" in page.text_content(".state")
    page.click("text=Open all")
    assert page.text_content(".state") == ""


def test_the_focus_stays_clear_of_the_bars(visit):
    page = visit("zoo:resnet50", depth=9)
    page.locator(".layers button").last.focus()
    for _ in range(25):
        page.keyboard.press("Shift+Tab")
        head = page.locator(".layers th").first.bounding_box()
        assert page.locator(":focus").bounding_box()["y"] >= head["y"] + head["height"]


def test_the_peak_leads_to_its_row(visit):
    page = visit("zoo:resnet50", depth=0)
    page.locator(".chart .peak text:visible").first.click()
    assert page.locator("tr:target:visible").get_attribute("data-name") == "layer1.0.skip.conv1"


def test_a_phone_has_the_names_of_skips_and_along_the_charts(visit):
    page = visit("zoo:unet", PHONE)
    assert page.locator(".drawing.phone text", has_text="from ").count() >= 3
    assert page.locator("td.from").count()
    names = visit("zoo:googlenet", PHONE).locator(".chart").first.locator(".axis:visible")
    assert sum("inception" in name for name in names.all_text_contents()) == 9
