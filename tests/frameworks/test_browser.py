"""Pictures and pages in the programs that show them: Chromium, and Graphviz for DOT."""

import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings

import convplan
from tests.frameworks.networks import graphs
from tests.helpers import SPECS
from tests.pictures import MANY_ENDS, MARKUP, NAMED_IN_MARKUP, TOO_SMALL, densely_connected

playwright = pytest.importorskip("playwright.sync_api")

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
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

    def report(spec):
        path.write_text(convplan.html_report(spec), "utf-8")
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
    shown = page.locator("tr[data-level]:visible")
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


@pytest.mark.parametrize("spec", ["zoo:alexnet", "zoo:densenet121", "zoo:unet", MANY_ENDS])
def test_the_page_has_a_clear_diagram_and_three_charts(visit, spec):
    assert [svg.evaluate(FAULTS) for svg in visit(spec).locator("svg").all()] == [[]] * 4


def test_names_stay_text_on_the_page(visit):
    page = visit(NAMED_IN_MARKUP)
    assert page.title() == page.inner_text("h1") == NAMED_IN_MARKUP["name"]
    assert page.locator(".layers button").all_inner_texts() == MARKUP
    assert (page.locator("script").count(), page.locator("img, b").count()) == (1, 0)


def test_the_page_of_a_broken_spec_shows_the_finding(visit):
    page = visit(TOO_SMALL)
    assert "conv2 has a 5×5 window" in page.inner_text("pre.error")
    assert page.locator(".failed").count() == 1


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not on PATH")
def test_graphviz_reads_the_names_as_text():
    source = convplan.draw(NAMED_IN_MARKUP, "dot", depth=0).encode()
    done = subprocess.run(["dot", "-Tsvg"], input=source, capture_output=True, check=True)
    labels = {text.text for text in ElementTree.fromstring(done.stdout).iterfind(".//{*}text")}
    assert (done.stderr, set(MARKUP) - labels) == (b"", set())
