import re
import shlex

import pytest
import yaml

from convplan.version import __version__
from tests.docs import NEED_FRAMEWORKS, PAGES, blocks, run_page
from tests.helpers import ROOT


@pytest.mark.parametrize("page", [page for page in PAGES if page not in NEED_FRAMEWORKS])
def test_examples(page, convplan):
    run_page(page, convplan)


@pytest.mark.parametrize(
    "page", [*PAGES, "CONTRIBUTING.md", "CHANGELOG.md", "benchmarks/README.md"]
)
def test_links_lead_somewhere(page):
    path = ROOT / page
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text("utf-8")):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    manual = (ROOT / "README.md").read_text("utf-8").split("## Manual")[1]
    assert [page for page in PAGES[1:] if f"]({page})" not in manual] == []


def test_the_changelog_starts_with_this_version():
    versions = re.findall(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.MULTILINE)
    assert next(version for version in versions if version != "Unreleased") == __version__


def test_the_commands_in_ci_examples_pass_on_the_zoo(convplan):
    hook, _ = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    commands = [f"{hook['entry']} specs/ {shlex.quote(str(ROOT / 'pyproject.toml'))}"]
    for language, body in blocks("docs/ci.md"):
        if language == "yaml":
            yaml.safe_load(body)
            commands += re.findall(r"convplan check .*", body)
    assert len(commands) == 3
    for command in commands:
        words = shlex.split(command)[1:]
        args = [ROOT / "specs" if word in ("specs/", ".") else word for word in words]
        assert convplan(*args).exit_code == 0
