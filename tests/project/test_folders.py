"""Which files `check` reads, and what it says of the others."""

import os
from pathlib import Path

import pytest

GOOD = 'input = { shape = [4], layout = "C" }\nlayers = [{ type = "relu" }]\n'
BROKEN = GOOD.replace("relu", "rleu")


@pytest.fixture
def specs(tmp_path):
    (tmp_path / "specs").mkdir()
    (tmp_path / "specs" / "good.toml").write_text(GOOD)
    return tmp_path / "specs"


@pytest.mark.skipif(os.name != "posix", reason="needs links")
def test_linked_folders_are_checked_once(convplan, specs, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere" / "broken.toml").write_text(BROKEN)
    (specs / "linked").symlink_to("../elsewhere")
    (specs / "itself").symlink_to(".")
    (specs / "up").symlink_to("..")
    (specs / "gone").symlink_to("nowhere")
    result = convplan("check", "specs")
    assert result.exit_code == 1
    for part in ("linked/broken.toml", "2 specs", "left out specs/up", "left out specs/gone"):
        assert part in result.stdout


def test_an_unreadable_folder_fails_the_check(convplan, specs, monkeypatch):
    def iterdir(folder, original=Path.iterdir):  # no permissions hold for root
        if folder.name == "locked":
            raise PermissionError(13, "Permission denied")
        return original(folder)

    (specs / "locked").mkdir()
    monkeypatch.setattr(Path, "iterdir", iterdir)
    result = convplan("check", "specs")
    assert result.exit_code == 2
    assert "locked: permission denied" in result.stderr
    assert "good.toml: ok" in result.stdout


@pytest.mark.parametrize("form", ["text", "json"])
def test_model_files_are_named(form, convplan, specs):
    (specs / "net.onnx").write_text("never read")
    result = convplan("check", "specs", "--format", form)
    assert result.exit_code == 0
    assert "left out 1 model file" in result.output
    assert "net.onnx" in result.output


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ('[input]\npath = "data.csv"', 0),
        ('[[inputs.cpu]]\ntype = "x"', 0),
        ('[[layers]]\ntype = "roads"', 0),
        ("name = {{ template }}", 0),
        (BROKEN, 1),
        (GOOD.replace("input", "inptu"), 1),
        (GOOD.replace("}]", "}"), 1),
    ],
)
def test_the_hook_reads_only_specs(text, status, convplan, tmp_path):
    (tmp_path / "file.toml").write_text(text)
    result = convplan("check", "--only-specs", "--quiet", "file.toml")
    assert result.exit_code == status
    assert bool(result.output) == bool(status)


@pytest.mark.parametrize("options", [[], ["--only-specs"]])
def test_a_spec_with_capital_keys_is_not_taken_for_another_programs_file(convplan, specs, options):
    (specs / "capital.toml").write_text(GOOD.replace("input", "Input").replace("layers", "Layers"))
    result = convplan("check", specs, *options)
    assert result.exit_code == 1
    assert "capital.toml" in result.stdout


def test_a_configuration_under_the_wrong_header_is_an_error(convplan, specs):
    Path("pyproject.toml").write_text("[convplan]\nlimits = { params = 1 }\n")
    result = convplan("check", specs)
    assert result.exit_code == 1
    assert "write [tool.convplan]" in result.stdout


@pytest.mark.parametrize("place", ["option", "spec", "variant", "configuration"])
def test_a_limit_on_training_memory_holds_where_no_table_is_shown(convplan, specs, place):
    limit = "limits = { training_memory = 1 }\n"
    additions = {"spec": limit, "variant": f"[variants.small]\n{limit}"}
    (specs / "good.toml").write_text(GOOD + additions.get(place, ""))
    if place == "configuration":
        Path("convplan.toml").write_text(limit)
    options = ["--limit", "training_memory=1"] if place == "option" else []
    result = convplan("check", specs, *options)
    assert result.exit_code == 1
    assert "training_memory is" in result.stdout
