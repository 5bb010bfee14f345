"""Paths, messages and fingerprints in the formats that CI systems read."""

import json

import pytest

import convplan
from convplan.report.ci import FORMATS, gitlab, sarif
from tests.helpers import chain, findings


@pytest.mark.parametrize("form", ["github", "gitlab", "sarif"])
@pytest.mark.parametrize("path", ["net.toml", "../nets/./net.toml"])
def test_paths_start_at_the_repositorys_root(form, path, tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    (tmp_path / "nets").mkdir()
    (tmp_path / "nets" / "net.toml").write_text("[")
    monkeypatch.chdir(tmp_path / "nets")
    text = FORMATS[form](convplan.check(path).diagnostics)
    assert "file=nets/net.toml," in text or '"nets/net.toml"' in text


def test_sarif_doubles_braces():
    (result,) = sarif(findings(chain("4:C relu,{0}")))["runs"][0]["results"]
    assert "{{0}}" in json.dumps(result["message"])


def test_a_fingerprint_outlasts_its_figures_and_its_neighbours():
    def fingerprints(units, limits):
        found = findings(chain(f"4:C dense:{units}"), limits=limits)
        return {issue["description"].split()[0]: issue["fingerprint"] for issue in gitlab(found)}

    before = fingerprints(8, {"params": 1, "macs": 1})
    assert before["params"] != before["macs"]
    assert fingerprints(9000, {"macs": 2}) == {"macs": before["macs"]}
