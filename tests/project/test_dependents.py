"""What the pre-commit hooks check after a change."""

import shlex
from pathlib import Path

import pytest
import yaml

from convplan.project.dependents import Dependents
from tests.helpers import ROOT
from tests.repositories import commit, git, net, write

MARK = "# convplan: --input 1x4\nclass Net: ...\n"
SPECS = {
    "nets/user.toml": 'include = "../lib/outer.toml"\ninput = { shape = [9], layout = "C" }\n'
    'layers = [{ type = "outer", expect = [4] }]\n',
    "lib/outer.toml": 'include = "inner.toml"\n[blocks.outer]\nlayers = [{ type = "inner" }]\n',
    "lib/inner.toml": '[blocks.inner]\nlayers = [{ type = "dense", units = 4 }]\n',
    "old/broken.toml": net(0),
}


@pytest.fixture
def hook(convplan):
    git("init")
    commit(SPECS)
    entry = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())[0]["entry"]
    return lambda *changed: convplan(*shlex.split(entry)[1:], *changed)


def test_a_change_that_breaks_nothing_passes_in_silence(hook):
    for changed in ([], ["lib/inner.toml"], ["nets/user.toml"]):
        result = hook(*changed)
        assert (result.exit_code, result.output) == (0, "")
    assert hook("old/broken.toml").exit_code == 1


def test_a_block_is_checked_in_the_specs_that_include_it(hook):
    write({"lib/inner.toml": SPECS["lib/inner.toml"].replace("4", "5")})
    result = hook("lib/inner.toml")
    assert result.exit_code == 1
    assert "nets/user.toml" in result.output


def test_a_deleted_file_counts_although_no_hook_is_told_of_it(hook):
    git("rm", "lib/inner.toml")
    assert "bad-include" in hook().output


def test_a_configuration_is_checked_on_all_below_it(hook):
    write({"nets/convplan.toml": "limits = { params = 39 }\n"})
    result = hook("nets/convplan.toml")
    assert "params is 40" in result.output
    assert "broken" not in result.output


@pytest.mark.parametrize(
    ("code", "changed"),
    [
        ("from lib import wrapper", "src/lib/core.py"),
        ("import lib.wrapper as w", "src/lib/__init__.py"),
        ("def f():\n    from lib.wrapper import x", "src/lib/wrapper.py"),
        ("importlib.import_module('lib.core')", "src/lib/core.py"),
        ("open('settings/small.yaml')", "settings/small.yaml"),
        ("import deleted", "deleted.py"),
    ],
)
def test_marked_files_depend_on_what_their_code_names(convplan, code, changed):
    write({"model.py": f"{code}\n{MARK}", "other.py": f"import torch\n{MARK}"})
    write({"src/lib/__init__.py": "", "src/lib/wrapper.py": "from .core import x"})
    write({"src/lib/core.py": "x = 1", "settings/small.yaml": ""})
    assert Dependents([Path(changed)], Path()).marked_files() == [Path("model.py")]
