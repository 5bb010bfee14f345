"""Whole scripts: what `check` says of each, and what the frameworks do when it really runs."""

import re
import runpy
from pathlib import Path

import pytest

import convplan
from convplan.lint.rules import all_rules
from tests.frameworks.steps.scripts import SCRIPTS

pytest.importorskip("torch")
pytest.importorskip("keras")
pytest.importorskip("lightning")

each_script = pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)


@pytest.fixture
def path(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text(script.text, encoding="utf-8")
    return "train.py"


@each_script
def test_the_finding(script, path):
    checked = convplan.check(path, fixes=False)
    if script.rule == "ok":
        assert not checked.diagnostics
        assert re.search(script.pattern, checked.verdict)
        return
    found = checked.diagnostics[0]
    assert (found.rule, found.line) == (script.rule, script.line), found
    assert re.search(script.pattern, f"{found.message} {found.help}")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "script", [one for one in SCRIPTS if "cuda" not in one.text], ids=lambda script: script.name
)
def test_a_script_really_raises_just_where_it_has_an_error(script, path):
    has_error = script.rule != "ok" and all_rules()[script.rule].severity == "error"
    try:
        runpy.run_path(path, run_name="__main__")
    except Exception:
        if not has_error:
            raise
    else:
        assert not has_error
