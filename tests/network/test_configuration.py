import json
from pathlib import Path

import pytest

import convplan

pytestmark = pytest.mark.usefixtures("convplan")

NET = """\
input = { shape = [1, 8, 8], layout = "CHW" }
vars = { width = 10 }
layers = [{ type = "conv", filters = "${width}", kernel = 3 }, { type = "batch_norm" }]
"""
PARAMS = 10 * 10 + 2 * 10
IGNORE = 'ignore = ["cancelled-bias"]\n'


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def rules(path="a/b/net.toml", **options):
    return [found.rule for found in convplan.check(path, **options).diagnostics]


@pytest.mark.parametrize(
    ("files", "is_ignored"),
    [
        ({}, False),
        ({"pyproject.toml": "[tool.convplan]\n" + IGNORE}, True),
        ({"convplan.toml": IGNORE, "a/pyproject.toml": "[project]\nname = 'convplan'"}, True),
        ({"convplan.toml": IGNORE, "a/pyproject.toml": "not TOML"}, True),
        ({"convplan.toml": IGNORE, "a/pyproject.toml": "[tool.convplan]"}, False),
        ({"convplan.toml": "", "pyproject.toml": "[tool.convplan]\n" + IGNORE}, False),
        ({"convplan.toml": IGNORE, "a/convplan.toml": NET}, True),
        ({"c/convplan.toml": IGNORE}, False),
    ],
)
def test_the_nearest_configuration_holds_alone(files, is_ignored):
    write({"a/b/net.toml": NET, **files})
    assert rules() == ([] if is_ignored else ["cancelled-bias"])


def test_the_caller_can_select_what_the_project_ignores():
    write({"a/b/net.toml": NET, "convplan.toml": 'ignore = ["all"]'})
    assert rules() == []
    assert rules(select=["cancelled-bias"]) == ["cancelled-bias"]


@pytest.mark.parametrize(
    ("project", "own", "given", "is_over"),
    [
        (PARAMS, None, None, False),
        (PARAMS - 1, None, None, True),
        (PARAMS - 1, PARAMS, None, True),
        (PARAMS, PARAMS - 1, None, True),
        (PARAMS - 1, None, PARAMS, False),
    ],
)
def test_limits_are_a_ceiling(project, own, given, is_over):
    spec = NET + (f"limits.params = {own}" if own else "")
    write({"a/b/net.toml": spec, "convplan.toml": f"{IGNORE}limits.params = {project}"})
    assert rules(limits={"params": given} if given else {}) == (["over-limit"] if is_over else [])


def test_a_ceiling_on_the_receptive_field_spares_a_network_without_one():
    dense = """\
input = { shape = [8], layout = "C" }
vars = { width = 1 }
layers = [{ type = "dense", units = "${width}" }]
"""
    write({"net.toml": dense, "convplan.toml": "limits.receptive_field = 5"})
    grid = {"width": [2, 3]}
    assert rules("net.toml") == []
    assert convplan.solve_fit("net.toml", grid, maximize="width").best[0].vars == {"width": 3}
    assert not convplan.solve_fit("net.toml", grid, maximize="width", limits={"receptive_field": 5})


def test_a_ceiling_is_named_and_binds_a_fit_but_not_the_zoo():
    write({"net.toml": NET, "convplan.toml": f"{IGNORE}limits.params = 60"})
    (found,) = convplan.check("net.toml").diagnostics
    assert (found.path, found.all_notes[0]) == ("net.toml", "the limit is set at convplan.toml:2")
    fitted = convplan.solve_fit("net.toml", {"width": range(1, 20)}, maximize="width")
    assert fitted.best[0].vars == {"width": 60 // 12}
    assert convplan.check("zoo:lenet5")


def test_it_holds_for_a_model_file():
    layers = [
        {"class_name": "InputLayer", "config": {"name": "x", "batch_shape": [None, 4]}},
        {"class_name": "Dense", "config": {"name": "y", "units": 2}},
    ]
    model = {"class_name": "Sequential", "config": {"name": "m", "layers": layers}}
    write({"a/model.json": json.dumps(model), "a/convplan.toml": "limits.params = 9"})
    assert rules("a/model.json") == ["over-limit"]


@pytest.mark.parametrize(
    ("line", "rule"),
    [
        ("ignor = []", "unknown-key"),
        ("python = true", "unknown-key"),
        ("limits = { prams = 1 }", "unknown-key"),
        ("limits = { params = 'many' }", "wrong-value"),
        ("exclude = [1]", "wrong-value"),
        ("select = ['nothing']", "unknown-rule"),
        ("select = ", "syntax"),
    ],
)
def test_a_fault_is_an_error_at_its_line_once(convplan, line, rule):
    write({"a/x.toml": NET, "a/y.toml": NET, "pyproject.toml": f"[tool.convplan]\n{line}\n"})
    for path in ("a", ".", "pyproject.toml"):
        result = convplan("check", path, "--format", "json")
        (found,) = json.loads(result.stdout)
        assert (found["rule"], found["path"], found["line"]) == (rule, "pyproject.toml", 2)
        assert result.exit_code == 1


@pytest.mark.parametrize(
    ("pattern", "is_excluded"),
    [
        ("b", True),
        ("net.toml", True),
        ("n*.toml", True),
        ("a/b", True),
        ("./a/b/", True),
        ("b/", True),
        ("a/*.toml", True),
        ("a/b/**", True),
        ("**/a/b/**/net.toml", True),
        ("{b,c}", True),
        ("b/net.toml", False),
        ("./b", False),
        ("net", False),
    ],
)
def test_exclude_holds_in_folders_and_hooks_but_not_for_a_named_file(
    convplan, pattern, is_excluded
):
    write({"a/b/net.toml": NET, "top.toml": NET, "convplan.toml": f"exclude = ['{pattern}']"})
    for words in (["."], ["a/b/net.toml", "--only-specs"]):
        assert ("net.toml" not in convplan("check", *words).output) == is_excluded
    assert "cancelled-bias" in convplan("check", "a/b/net.toml").output


def test_a_ceiling_on_flash_needs_a_target():
    write({"a/b/net.toml": NET, "convplan.toml": f'{IGNORE}limits.flash = "1MiB"'})
    assert rules() == ["over-limit"]
    assert "over-limit" not in rules(target="tflite-micro")
