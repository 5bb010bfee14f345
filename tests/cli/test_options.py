"""No option is accepted and then ignored, and no result is lost or lands on an input."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SPEC = """\
input = { shape = [8, 4], layout = "LC" }
vars = { width = 2 }
layers = [{ type = "conv", filters = "${width}", kernel = 3 }]
"""
FIT = "solve fit net.toml --vary width=1..3 --maximize params"
posix = pytest.mark.skipif(os.name != "posix", reason="needs links and a POSIX shell")


@pytest.fixture(autouse=True)
def spec(tmp_path):
    (tmp_path / "net.toml").write_text(SPEC)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("report net.toml --set width=64 --set width=8", "--set width is given twice"),
        ("report net.toml --batch 1 --batch=2", "--batch is given twice"),
        ("check net.toml -o a --output b", "--output is given twice"),
        ("check net.toml --limit macs=1 --limit MACS=2", "given twice"),
        ("solve layer --from 9 --from 8 --to 4", "--from is given twice"),
        (f"{FIT} --vary width=4", "--vary width is given twice"),
        ("check . --depth 1", "only for one spec"),
        ("check net.toml --quiet --columns macs", "only for one spec"),
        ("report net.toml --format json --columns macs", "JSON has every"),
        ("draw net.toml --format dot --width 300", "SVG"),
        ("zoo lenet5 --format json", "report zoo:lenet5"),
        ("solve layer --from 8 --to 4 --type max_pool --filters 3", "no filters"),
        ("check net.toml -o x.html", "not a .html file"),
        ("report net.toml -o x.pdf", "not a .pdf file"),
        ("export net.toml --to onnx -o x.py", "not a .py file"),
        (f"{FIT} -o x.json", "not a .json file"),
        (f"{FIT} -o - --format json", "both need standard output"),
        ("calc 8x4:LC relu --format toml --columns macs", "shapes a table"),
        ("report net.toml -o x/", "name of a file"),
        ("report net.toml -o ./net.toml --force", "is an input"),
        ("check . -o net.toml --format text --force", "is an input"),
        ("diff zoo:lenet5 net.toml -o net.toml --force", "is an input"),
        ("export net.toml --to torch -o net.toml --force", "is an input"),
        ("run net.toml --save net.toml --force", "is an input"),
    ],
)
def test_wrong_calls(args, message, convplan, tmp_path):
    result = convplan(*args.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert [file.read_text() for file in tmp_path.iterdir()] == [SPEC]


def test_an_option_may_be_repeated_with_the_same_value(convplan):
    assert (
        convplan(*["check", "net.toml"], *["-q", "--batch=2", "--set=width=3"] * 2).exit_code == 0
    )


def test_solve_fit_may_rewrite_its_spec(convplan):
    convplan(*FIT.split(), "-o", "net.toml", "--force")
    assert Path("net.toml").read_text() == SPEC.replace("width = 2", "width = 3")


@pytest.mark.parametrize(
    ("args", "file", "form"),
    [
        ("check net.toml", "x.json", "json"),
        ("check net.toml", "x.SARIF", "sarif"),
        ("check net.toml", "x.log", "text"),
        ("calc 8x4:LC relu", "x.json", "json"),
        ("calc 8x4:LC relu", "x.toml", "toml"),
        ("rules", "x.md", "markdown"),
        ("schema", "x.md", "markdown"),
        ("new 8x8x1:HWC --classes 2", "network.json", "json"),
    ],
)
def test_the_extension_chooses_the_format(args, file, form, convplan):
    convplan(*args.split(), "-o", file)
    written = Path(file).read_text(encoding="utf-8")
    assert written == convplan(*args.split(), "--format", form).stdout


def test_ignoring_an_error_is_said_to_have_no_effect(convplan):
    result = convplan("check", "net.toml", "--input=2", "--ignore=empty-output")
    assert result.exit_code == 1
    assert "can't silence" in result.stderr


def test_filters_reach_the_json(convplan):
    result = convplan("solve", "layer", "--from=8", "--to=4", "--filters=5", "--format=json")
    assert {choice["filters"] for choice in json.loads(result.stdout)} == {5}


@posix
@pytest.mark.parametrize(
    "args",
    [
        "check - <&-",
        "report net.toml >&-",
        "report net.toml -o loop",
        "report - -o net.toml --format text --force < net.toml",
        "report net.toml -o " + "x" * 300,
        # Writing to a stream that is open for reading fails as it does on a full disk.
        "report net.toml 1< net.toml",
        "draw net.toml 1< net.toml",
        "--help 1< net.toml",
    ],
)
def test_streams_and_files_that_fail(args, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    command = ["sh", "-c", f'"$0" -m convplan {args}', sys.executable]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2
    assert result.stderr.startswith("error: ")
    assert result.stderr.count("\n") == 1


def test_a_pipe_gets_utf8():
    command = [sys.executable, "-m", "convplan", "report", "zoo:lenet5"]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert "32×32" in output.decode("utf-8")
