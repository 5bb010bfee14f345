"""`diff --base --python`: the old code runs with the old modules and settings."""

from pathlib import Path

import pytest

import convplan
from tests.repositories import commit, git, write

pytest.importorskip("torch")

MODEL = """\
import json
from torch import nn
from {module} import WIDTH

# convplan: --input 1x9
def build():
    return nn.Linear(9, WIDTH * json.load(open("settings.json")))
"""
FILES = {"model.py": MODEL.format(module="sizes"), "sizes.py": "WIDTH = 10", "settings.json": "1"}


@pytest.fixture(autouse=True)
def repository(convplan):
    git("init")
    commit(FILES)


def test_an_unchanged_model(convplan):
    assert "1 unchanged" in convplan("diff", "--base", "HEAD", "--python").stdout


@pytest.mark.parametrize(
    "change",
    [
        {"model.py": FILES["model.py"].replace("WIDTH *", "2 * WIDTH *")},
        {"sizes.py": "WIDTH = 20"},
        {"settings.json": "2"},
    ],
)
def test_a_model_that_doubles_fails(convplan, change):
    commit(change)
    result = convplan("diff", "--base", "HEAD^", "--python", "--limit", "params=+5%")
    assert result.exit_code == 1
    assert "params grew from 100 to 200" in result.stderr
    assert all(Path(name).read_text() == text for name, text in (FILES | change).items())


def test_the_old_code_imports_a_module_that_is_gone():
    git("rm", "sizes.py")
    write({"model.py": MODEL.format(module="other"), "other.py": "WIDTH = 30"})
    (one,) = convplan.diff_base("HEAD", python=True).networks
    assert (one.title, one.old.totals.params, one.new.totals.params) == ("model.py:build", 100, 300)


def test_a_binary_file_that_has_changed_can_not_be_compared():
    commit({"sizes.py": "WIDTH = len(open('table.dat').read())", "table.dat": "\0"})
    write({"table.dat": "\0" * 50})
    result = convplan.diff_base("HEAD", python=True, limits={"params": "+5%"})
    assert not result.ok
    assert "it reads table.dat" in result.networks[0].note
