"""`-o` never replaces a file that the command has read."""

import subprocess
from pathlib import Path

import pytest

FILES = {
    "a.toml": 'include = ["blocks.toml"]\ninput = { shape = [8], layout = "C" }\n'
    'vars = { n = 2 }\nlayers = [{ type = "head" }, { type = "dense", units = "${n}" }]\n',
    "blocks.toml": '[blocks.head]\nlayers = [{ type = "dense", units = 4 }]\n',
    "convplan.toml": 'ignore = ["unused-var"]\n',
    "same.onnx": "unchanged, so only git reads it",
}


@pytest.fixture
def project(convplan):
    for name, text in FILES.items():
        Path(name).write_text(text, encoding="utf-8")
    for words in ("init -q", "add .", "-c user.name=a -c user.email=a@example.org commit -qm a"):
        subprocess.run(["git", *words.split()], check=True)
    return convplan


@pytest.mark.parametrize(
    "command",
    [
        "report a.toml --format text -o blocks.toml",
        "report a.toml --format text -o convplan.toml",
        "check a.toml --format text -o blocks.toml",
        "diff --base HEAD . --format text -o a.toml",
        "diff --base HEAD . --format text -o same.onnx",
        "run a.toml --save blocks.toml",
        "solve fit a.toml --vary n=1..3 --maximize params -o blocks.toml",
    ],
)
def test_a_file_that_was_read_stays(project, command):
    result = project(*command.split(), "--force")
    assert (result.exit_code, "is an input" in result.stderr) == (2, True)
    assert {name: Path(name).read_text(encoding="utf-8") for name in FILES} == FILES


def test_an_earlier_result_is_replaced(project):
    Path("out.txt").write_text("old", encoding="utf-8")
    assert project("report", "a.toml", "-o", "out.txt", "--force").exit_code == 0
    assert "Parameters" in Path("out.txt").read_text(encoding="utf-8")
