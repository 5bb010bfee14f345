"""`check --fix`, and the loop that applies fixes to files."""

import json
import os

import pytest
from click.testing import CliRunner

import convplan
from convplan.checks.drafts import MOST_ROUNDS, Drafts, fix_files
from convplan.cli.check import command
from convplan.diagnostics import Diagnostic, Edit, Fix
from convplan.lint.fixes import verify
from convplan.spec.write import to_toml
from tests.helpers import cases, chain

FAILING = [case for case in cases("field-reports") if "fails_at" in case["expected"]]
TWO_FAULTS = to_toml(chain("4x8x8:CHW conv:4,k=1 batch_norm dense:2"))


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "net.toml"
    path.write_text(TWO_FAULTS)
    return path


def run(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)))


@pytest.mark.parametrize("case", FAILING, ids=lambda case: case["id"])
def test_every_field_report_ends_up_passing(case, file):
    file.write_text(to_toml(case["spec"]))
    assert convplan.fix(file, unsafe=True)
    assert convplan.check(file)


def test_fix_takes_only_the_safe_fixes(file):
    file.write_text(TWO_FAULTS.replace("kernel", "kernal"))
    result = run(file, "--fix", "--format", "json")
    rules = [found["rule"] for found in json.loads(result.stdout)]
    assert rules == ["cancelled-bias", "missing-flatten"]
    assert (result.exit_code, file.read_text()) == (1, TWO_FAULTS)
    assert run(file.parent, "--fix", "--unsafe-fixes", "--strict").exit_code == 0


def test_a_fix_to_a_size_is_not_safe(file):
    file.write_text(to_toml(chain("4x8x8:CHW flatten dense:2,in_features=255")))
    assert not convplan.fix(file).applied
    assert convplan.fix(file, unsafe=True)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ('type = "dense", units = 2, activation = "sigmod"', "sigmoid"),
        ('type = "dense", units = 2, activation = "rleu"', "relu"),
        ('type = "dense", unitz = 2', None),
        ('type = "dense", unit = 2', "units"),
        ('type = "dnese", units = 2', "dense"),
        ('type = "flaten"', "flatten"),
        ('type = "qdense", units = 2', None),
        *(
            (f'type = "dense", units = 2, activation = "{word}"', None)
            for word in ("geglu", "reglu", "crelu", "lrelu", "relu2", "softmin", "leaky_gelu")
        ),
    ],
)
def test_only_a_slip_is_safe_to_respell(typed, meant, file):
    file.write_text(f'input = {{ shape = [8], layout = "C" }}\nlayers = [{{ {typed} }}]\n')
    titles = [fix.title for fix in convplan.fix(file).applied]
    assert titles == ([f'write "{meant}"'] if meant else [])


def test_a_fixed_file_keeps_its_links_its_owner_and_its_rights(file):
    linked = file.with_name("twin.toml")
    for has_link in (False, True):
        file.write_text(TWO_FAULTS.replace("kernel", "kernell"))
        file.chmod(0o640)
        if os.geteuid() == 0:
            os.chown(file, 1234, 1234)
        if has_link:
            linked.hardlink_to(file)
        before = file.stat()
        convplan.fix(file)
        after = file.stat()
        assert file.read_text() == TWO_FAULTS
        assert (after.st_uid, after.st_gid, after.st_mode) == (
            before.st_uid,
            before.st_gid,
            before.st_mode,
        )
    assert linked.read_text() == TWO_FAULTS


def test_diff_writes_nothing(file):
    result = run(file, "--diff", "--unsafe-fixes")
    assert result.stdout.startswith(f"--- {file}\n")
    assert '\n+  { type = "flatten" },\n' in result.stdout
    assert (result.exit_code, file.read_text()) == (1, TWO_FAULTS)


@pytest.mark.parametrize(
    "arguments", [["--unsafe-fixes"], ["--diff", "--format", "json"], ["--diff", "--depth", "1"]]
)
def test_an_option_without_effect_is_refused(arguments, file):
    assert isinstance(run(file, *arguments).exception, convplan.CallError)


def test_only_a_file_is_written():
    with pytest.raises(convplan.CallError, match="--diff"):
        convplan.fix("zoo:lenet5", input=28, unsafe=True)
    assert "256" in convplan.fix("zoo:lenet5", input=28, unsafe=True, write=False).diff


def test_a_byte_order_mark_line_ends_and_a_link_stay(file):
    def saved(text):
        return ("\ufeff" + text.replace("\n", "\r\n")).encode()

    file.write_bytes(saved(TWO_FAULTS))
    link = file.with_name("link.toml")
    link.symlink_to(file)
    convplan.fix(link, unsafe=True)
    wanted = chain("4x8x8:CHW conv:4,k=1,bias=false batch_norm flatten dense:2")
    assert (link.is_symlink(), file.read_bytes()) == (True, saved(to_toml(wanted)))


def test_many_findings_take_as_many_plans_as_few(file, monkeypatch):
    plans = []
    expand = verify.expand
    monkeypatch.setattr(verify, "expand", lambda request: plans.append(1) or expand(request))

    def plans_for(copies):
        plans.clear()
        file.write_text(to_toml(chain("4x8:CL" + " conv:4,k=1,in_channels=3 batch_norm" * copies)))
        fixed = convplan.fix(file, unsafe=True)
        assert (len(fixed.applied), fixed.checked.diagnostics) == (2 * copies, ())
        return len(plans)

    assert plans_for(300) <= 2 * plans_for(3)


def _always_fixable(path, new_text):
    """A check of any text at all, which always has one fix for the first character."""

    def check(drafts):
        edit = Edit(path, 1, 1, 1, 2, new_text(drafts.text(path)))
        found = Diagnostic("syntax", "wrong", fixes=(Fix("again", True, (edit,)),))
        return convplan.Checked((found,), None)

    return check


@pytest.mark.parametrize(
    ("new_text", "rounds"),
    [(lambda text: "b" if text == "a" else "a", 1), (lambda _: "aa", MOST_ROUNDS)],
)
def test_fixes_that_never_end_are_stopped(new_text, rounds, file):
    file.write_text("a")
    fixed = fix_files(_always_fixable(str(file), new_text), Drafts(Drafts()), unsafe=False)
    assert len(fixed.applied) == rounds


def test_a_file_that_changed_meanwhile_is_left(file):
    def meddle(_):
        file.write_text("saved in an editor")
        return "b"

    with pytest.raises(convplan.CallError, match="changed while"):
        fix_files(_always_fixable(str(file), meddle), Drafts(), unsafe=False)
    assert file.read_text() == "saved in an editor"
