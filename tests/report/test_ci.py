"""Paths, messages and fingerprints in the formats that CI systems read."""

import json

import pytest

import convplan
from convplan.diagnostics import Diagnostic, Edit, Fix, Related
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


ELSEWHERE = Diagnostic(
    rule="features-mismatch",
    message="fc1 expects 400 features, but 256 arrive",
    path="layers.py",
    line=9,
    column=20,
    end_line=11,
    end_column=2,
    related=(Related("called", path="model.py", line=16, column=13),),
    fixes=(Fix("write 256", safe=False, edits=(Edit("layers.py", 10, 5, 10, 8, "256"),)),),
)


def test_json_has_related_places_and_edits():
    (found,) = json.loads(FORMATS["json"]([ELSEWHERE]))
    assert found["end_line"] == 11
    assert found["related"] == [{"path": "model.py", "line": 16, "column": 13, "message": "called"}]
    edit = {"path": "layers.py", "line": 10, "column": 5, "end_line": 10, "end_column": 8}
    edits = [edit | {"text": "256"}]
    assert found["fixes"] == [{"title": "write 256", "safe": False, "edits": edits}]


def test_sarif_has_related_places_and_edits():
    (result,) = sarif([ELSEWHERE])["runs"][0]["results"]
    (related,) = result["relatedLocations"]
    assert related["physicalLocation"]["artifactLocation"] == {"uri": "model.py"}
    (change,) = result["fixes"][0]["artifactChanges"]
    region = {"startLine": 10, "startColumn": 5, "endLine": 10, "endColumn": 8}
    assert change["replacements"] == [{"deletedRegion": region, "insertedContent": {"text": "256"}}]


def test_annotations_span_lines_and_name_related_places():
    annotation = FORMATS["github"]([ELSEWHERE])
    assert "file=layers.py,line=9,endLine=11,title" in annotation
    assert "called at model.py:16" in annotation
    (issue,) = gitlab([ELSEWHERE])
    assert issue["location"]["lines"] == {"begin": 9, "end": 11}
    assert issue["other_locations"] == [{"path": "model.py", "lines": {"begin": 16}}]
