import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import convplan
from tests.docs import blocks
from tests.helpers import ROOT
from tests.repositories import commit, git, keras_model, net, write


def changes(*paths, **options):
    result = convplan.diff_base("HEAD", paths or ".", **options)
    return {one.title: one.status for one in result.networks}


@pytest.fixture(autouse=True)
def repository(convplan):
    git("init")


def test_added_removed_renamed_and_changed_specs():
    other = 'input = { shape = [2], layout = "L" }\nlayers = [{ type = "relu" }]'
    commit({"a.toml": net(1), "b.toml": net(2), "c.toml": net(3), "d.toml": other})
    Path("c.toml").rename("e.toml")
    Path("d.toml").unlink()
    write({"b.toml": net(4), "f.toml": net(5), "ruff.toml": 'include = ["*.py"]'})
    assert changes() == {
        "a.toml": "unchanged",
        "b.toml": "changed",
        "d.toml": "removed",
        "c.toml → e.toml": "renamed",
        "f.toml": "added",
    }
    assert changes("d.toml", "e.toml") == {"d.toml": "removed", "c.toml → e.toml": "renamed"}


def test_each_variant_is_a_network():
    commit({"a.toml": net(1, "variants = { x.vars.units = 2, y.vars.units = 3 }")})
    write({"a.toml": net(1, "variants = { x.vars.units = 4, z.vars.units = 3 }")})
    assert changes() == {
        "a.toml": "unchanged",
        "a.toml (variant x)": "changed",
        "a.toml (variant y)": "removed",
        "a.toml (variant z)": "added",
    }
    assert changes(variant="x") == {"a.toml (variant x)": "changed"}


def test_includes_are_read_as_they_were(monkeypatch):
    block = '[blocks.head]\nlayers = [{ type = "dense", units = 1 }]'
    spec = 'include = ["../b.toml"]\ninput = { shape = [9], layout = "C" }\n'
    commit({"specs/a.toml": spec + 'layers = [{ type = "head" }]', "b.toml": block})
    write({"b.toml": block.replace("1", "2")})
    monkeypatch.chdir("specs")
    (one,) = convplan.diff_base("HEAD").networks
    assert (one.path, one.old.totals.params, one.new.totals.params) == ("a.toml", 10, 20)


def test_a_model_file():
    commit({"m.json": keras_model(1)})
    assert changes("m.json") == {"m.json": "unchanged"}
    write({"m.json": keras_model(2)})
    (one,) = convplan.diff_base("HEAD", "m.json").networks
    assert (one.old.totals.params, one.new.totals.params) == (10, 20)


def test_what_git_ignores_or_the_project_excludes_is_left_out():
    commit({"a.toml": net(1), ".gitignore": "build", "convplan.toml": 'exclude = ["old"]'})
    write({"build/b.toml": net(1), "old/c.toml": net(1)})
    assert changes() == {"a.toml": "unchanged"}
    assert changes("old") == {"old/c.toml": "added"}


@pytest.mark.parametrize(
    ("limit", "status"),
    [("+5%", 0), ("+4.9%", 1), ("+50", 0), ("+49", 1), ("1050", 0), ("1k", 1), ("5%", 2)],
)
def test_growth_up_to_the_limit_passes_even_through_a_rename(convplan, limit, status):
    commit({"a.toml": net(100)})
    Path("a.toml").unlink()
    write({"b.toml": net(105)})
    assert convplan("diff", "--base", "HEAD", ".", "--limit", f"params={limit}").exit_code == status


def test_a_broken_spec_does_not_stop_the_others(convplan):
    commit({"a.toml": net(0), "b.toml": net(1), "c.toml": net(1)})
    write({"a.toml": net(1), "c.toml": net(2)})
    assert changes() == {"a.toml": "not compared", "b.toml": "unchanged", "c.toml": "changed"}
    assert convplan("diff", "--base", "HEAD").exit_code == 0
    assert convplan("diff", "--base", "HEAD", "--limit", "macs=+500%").exit_code == 1
    write({"b.toml": net(1, "oops")})
    result = convplan("diff", "--base", "HEAD", "--format", "json")
    assert result.exit_code == 1
    statuses = [one["status"] for one in json.loads(result.stdout)["networks"]]
    assert statuses == ["not compared", "not compared", "changed"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--base", "--output=made", "."], 'no commit "--output=made"'),
        (["--base", "HEAD:a.toml", "."], "no commit"),
        (["--base", "HEAD", "--", "--all"], "there is no file --all"),
        (["--base", "HEAD", "*.toml"], "there is no file *.toml"),
        (["--base", "HEAD", "model.py:Net"], "never runs Python"),
        (["--base", "HEAD", ".", ".."], "outside the repository"),
        (["--base", "HEAD", "--variant", "x"], 'no spec has a variant "x"'),
        (["--base", "HEAD", "--set", "x=1"], 'no spec has a var "x"'),
        (["a.toml"], "give two networks"),
    ],
)
def test_wrong_calls(convplan, words, message):
    commit({"a.toml": net(1), "model.py": "open('made', 'w')"})
    result = convplan("diff", *words)
    assert (result.exit_code, Path("made").exists()) == (2, False)
    assert message in result.output


def test_odd_names_stay_text(convplan):
    name = "--x/<b>|@a.toml"
    commit({name: net(1)})
    write({name: net(2)})
    comment = convplan("diff", "--base", "HEAD", "--format", "markdown", "--", "--x").output
    assert "20 (+100" in comment
    assert not re.search(r"(?<!\\)<b>", comment)


def test_a_comment_fits_github():
    layer = '{ type = "dense", units = "${units}" },'
    deep = net(1).replace("layers = [", "layers = [" + layer * 100)
    commit({f"{number}.toml": deep for number in range(12)})
    comment = convplan.diff_base("HEAD").to_markdown()
    assert "12 unchanged" in comment
    write({f"{number}.toml": deep.replace("= 1 }", "= 2 }") for number in range(12)})
    comment = convplan.diff_base("HEAD").to_markdown()
    assert len(comment) < 65_536
    assert "Details left out" in comment


@pytest.mark.parametrize(("comments", "call"), [("", "POST"), ("7", "PATCH")])
def test_the_documented_workflow_comments_and_fails_on_growth(tmp_path_factory, comments, call):
    commit({"specs/a.toml": net(100)})
    commit({"specs/a.toml": net(110)})
    (text,) = [body for _, body in blocks("docs/ci.md") if "gh api" in body]
    steps = [step["run"] for step in yaml.safe_load(text)["jobs"]["diff"]["steps"] if "run" in step]
    temporary = tmp_path_factory.mktemp("runner")
    environment = os.environ | {
        "PYTHONPATH": str(ROOT),
        "RUNNER_TEMP": str(temporary),
        "GITHUB_STEP_SUMMARY": str(temporary / "summary"),
    }
    # In place of gh stands a function that lists our comments, or prints what it is to send.
    tools = f"""
        convplan() {{ "{sys.executable}" -m convplan "$@"; }}
        gh() {{ if [ "$2" = --paginate ]; then echo {comments}; else echo "$@"; cat; fi; }}
    """
    compared, _, commented = (
        subprocess.run(["bash", "-ec", tools + step], env=environment, capture_output=True)
        for step in steps[1:]
    )
    assert compared.returncode == 1
    assert b"params grew from 1,000 to 1,100" in commented.stdout
    assert f"-X {call}".encode() in commented.stdout
    assert (temporary / "summary").read_bytes() in commented.stdout


def test_a_limit_on_the_growth_of_flash_needs_a_target():
    commit({"a.toml": net(1)})
    limits = {"flash": "+5%"}
    assert not convplan.diff_base("HEAD", limits=limits)
    assert convplan.diff_base("HEAD", limits=limits, target="tflite-micro")
