"""The page on a phone and on paper in Firefox, which is driven by WebDriver BiDi."""

import base64
import json
import re
import shutil
import subprocess

import pytest

import convplan

client = pytest.importorskip("websockets.sync.client")


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    program = shutil.which("firefox") or shutil.which("firefox-esr")
    if not program:
        pytest.skip("firefox is not on PATH")
    profile = tmp_path_factory.mktemp("profile")
    command = [program, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(filter(None, (re.search(r"ws://\S+", line) for line in process.stderr)))
            with client.connect(f"{address[0]}/session", max_size=None, proxy=None) as connection:

                def ask(method, **params):
                    connection.send(json.dumps({"id": 1, "method": method, "params": params}))
                    return json.loads(connection.recv(60))["result"]

                ask("session.new", capabilities={})
                yield ask
        finally:
            process.terminate()


@pytest.fixture
def page(firefox, tmp_path, request):
    path = tmp_path / "net.html"
    path.write_text(convplan.html_report(request.param), "utf-8")
    context = firefox("browsingContext.create", type="tab")["context"]
    firefox("browsingContext.setViewport", context=context, viewport={"width": 390, "height": 800})
    firefox("browsingContext.navigate", context=context, url=path.as_uri(), wait="complete")
    return context


@pytest.mark.parametrize("page", ["zoo:unet", "zoo:googlenet"], indirect=True)
def test_nothing_is_wider_than_a_phone(firefox, page):
    width = firefox(
        "script.evaluate",
        expression="document.documentElement.scrollWidth",
        target={"context": page},
        awaitPromise=False,
    )
    assert width["result"]["value"] <= 390


@pytest.mark.parametrize("page", ["zoo:googlenet"], indirect=True)
def test_a_printout_has_the_totals_the_last_row_and_the_terms(firefox, page):
    pdf = base64.b64decode(firefox("browsingContext.print", context=page)["data"])
    text = subprocess.run(["pdftotext", "-", "-"], input=pdf, capture_output=True, check=True)
    for words in ("6.62M", "1,025,000", "are folded", "Terms"):
        assert words in text.stdout.decode()
