"""The commands as a user meets them: output, exit status and files."""

import csv
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import tomli
from tabulate import tabulate_formats

from convplan.cli import COMMANDS
from convplan.version import __version__
from tests.helpers import ROOT, SPECS

INPUT = 'input = { shape = [11, 1], layout = "LC" }\n'
GOOD = INPUT + 'layers = [{ type = "relu" }]'
WARNED = INPUT + 'layers = [{ type = "max_pool", kernel = 2 }]'
BROKEN = INPUT + 'layers = [{ type = "max_pool", name = "a:b,%", kernel = 12 }]'


@pytest.fixture
def files(tmp_path):
    texts = {
        "good": GOOD,
        "warned": WARNED,
        "broken": BROKEN,
        "sub/torn": "[",
        "sub/other": "a = 1",
    }
    (tmp_path / "sub").mkdir()
    for name, text in texts.items():
        (tmp_path / f"{name}.toml").write_text(text)


def process(*args, code="from convplan.cli import main; main()", **keywords):
    return subprocess.run([sys.executable, "-c", code, *args], capture_output=True, **keywords)


@pytest.mark.parametrize(
    ("args", "status"),
    [
        ("check good.toml --strict", 0),
        ("check warned.toml", 0),
        ("check warned.toml --strict", 1),
        ("check warned.toml --strict --ignore unread-input", 0),
        ("check broken.toml", 1),
        ("check sub/torn.toml", 1),
        ("check sub/other.toml", 1),
        ("check sub/other.toml --only-specs", 0),
        ("check zoo:lenet5 --limit params=61706", 0),
        ("check zoo:lenet5 --limit params=61705", 1),
        ("report broken.toml", 1),
        ("report broken.toml --format json", 1),
        ("calc 4:L conv:1,k=5", 1),
        ("solve input zoo:unet --same-size", 1),
        ("solve input zoo:unet --range 1..100", 1),
        ("solve input good.toml --range 1..99999999", 1),
        ("run good.toml --max-memory 10", 1),
        ("solve layer --from 5 --to 500", 1),
    ],
)
def test_exit_status(args, status, convplan, files):
    assert convplan(*args.split()).exit_code == status


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("check missing.toml", "can't read missing.toml"),
        ("check zoo:resnet5", '"resnet50"'),
        ("check good.toml --set a=1", 'no var "a"'),
        ("check good.toml --set a", "VAR=VALUE"),
        ("check good.toml --input 3xx", "not a shape"),
        ("check good.toml --limit params=lots", "50k"),
        ("check good.toml --limit params=1B", "50k"),
        ("check good.toml --select nothing", "no rule"),
        ("report sub", "can't read sub"),
        ("report good.toml --format markdwn", '"markdown"'),
        ("report good.toml --columns parms", '"params"'),
        ("report good.toml -o good.toml", "--force"),
        ("report good.toml -o nowhere/out.txt", "can't write"),
        ("calc 39xx3 relu", "is not a shape"),
        ("calc 8:L relu:3", "needs a key"),
        ("rules checkers", '"checkerboard"'),
    ],
)
def test_wrong_calls_get_one_message(args, message, convplan, files, tmp_path):
    result = convplan(*args.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert result.stderr.count("\n") == 1
    assert (tmp_path / "good.toml").read_text() == GOOD


def test_a_folder_without_specs(convplan):
    assert convplan("check", ".").exit_code == 2


def test_a_spec_that_slipped_below_a_header_is_not_passed_over(convplan, tmp_path):
    (tmp_path / "net.toml").write_text("[limits]\nparams = 1\n" + GOOD)
    assert "misplaced-key" in convplan("check", "--only-specs", ".").stdout


def test_one_bad_file_does_not_stop_the_others(convplan, files):
    result = convplan("check", "missing.toml", ".")
    assert result.exit_code == 2
    assert "good.toml: ok (" in result.stdout
    assert "Checked 4 specs: 2 errors, 1 warning; passed over 1 other TOML file" in result.stdout


def test_quiet_prints_findings_only(convplan, files):
    assert convplan("check", "-q", "good.toml").output == ""
    assert convplan("check", "-q", "warned.toml").output.startswith("warning[unread-input]")


def test_a_finding_underlines_its_value(convplan):
    lines = convplan("check", "-", "-q", input=BROKEN.replace("a:b,%", "网络")).output.splitlines()
    assert lines[1] == "  --> <stdin>:2:54"
    # The two wide characters take two more cells.
    assert lines[3].index("^^") == lines[2].index("12") + 2


def test_json_findings(convplan, files):
    (found,) = json.loads(convplan("check", "broken.toml", "--format", "json").stdout)
    expected = {
        "path": "broken.toml",
        "rule": "empty-output",
        "severity": "error",
        "layer": "a:b,%",
    }
    assert (
        expected | {"line": 2, "column": BROKEN.split("\n")[1].index("12") + 1}
    ).items() <= found.items()


def test_github_annotations_are_escaped(convplan, tmp_path):
    (tmp_path / "a,b.toml").write_text(BROKEN.replace("a:b,%", "%\\n::error::"))
    (line,) = convplan("check", tmp_path / "a,b.toml", "--format", "github").stdout.splitlines()
    assert line.startswith("::error file=a%2Cb.toml,line=2,col=")
    assert ",title=empty-output::%25\\n::error:: has" in line
    assert "%0Ahelp: " in line


def test_gitlab_fingerprints_are_unique_and_survive_moves(convplan, files, tmp_path):
    def issues():
        return json.loads(convplan("check", "./", "--format", "gitlab").stdout)

    before = issues()
    (tmp_path / "broken.toml").write_text("\n" + BROKEN)
    assert [i["fingerprint"] for i in issues()] == [i["fingerprint"] for i in before]
    assert len({i["fingerprint"] for i in before}) == 3
    assert before[0]["location"] == {"path": "broken.toml", "lines": {"begin": 2}}
    assert [i["severity"] for i in before] == ["major", "major", "minor"]


def test_sarif_keeps_the_rules_of_its_schema(convplan, files, tmp_path):
    (tmp_path / "a b.toml").write_text(WARNED)
    log = json.loads(convplan("check", ".", "--format", "sarif").stdout)
    (run,) = log["runs"]
    rules = run["tool"]["driver"]["rules"]
    assert (log["version"], len(run["results"])) == ("2.1.0", 4)
    assert len({rule["id"] for rule in rules}) == len(rules)
    assert all(rule["help"]["text"] for rule in rules)
    for result in run["results"]:
        assert rules[result["ruleIndex"]]["id"] == result["ruleId"]
        assert result["level"] in ("error", "warning", "note")
        assert result["message"]["text"]
        place = result["locations"][0]["physicalLocation"]
        assert " " not in place["artifactLocation"]["uri"]
        assert all(isinstance(n, int) and n >= 1 for n in place["region"].values())


def test_calc_works_the_formulas(convplan):
    text = convplan("calc", "39x39x3:HWC", "conv:10,k=3", "conv:20,k=5,s=2").stdout
    assert "⌊(n + 2p − f) / s⌋ + 1 = ⌊(37 + 0 − 5) / 2⌋ + 1 = 17" in text
    assert "(5×5×10 + 1) × 20 = 5,020 parameters" in text


@pytest.mark.parametrize(
    ("layer", "line"),
    [
        ("conv:4,k=3,d=2,p=[[1,0]]", "⌊(32 + 1 + 0 − (2×2 + 1)) / 1⌋ + 1 = 29"),
        ("conv:4,k=3,s=2,p=same", "⌈32 / 2⌉ = 16, for which it pads"),
        ("max_pool:3,s=2,ceil_mode=true", "⌈(32 + 0 − 3) / 2⌉ + 1 = 16\n"),
        ("max_pool:1,s=2,ceil_mode=true", "= 17, but a window may not start beyond the input: 16"),
        ("conv_transpose:4,k=3,s=2,p=1,output_padding=1", "(32 − 1) × 2 − 2 + 3 + 1 = 64"),
        ("conv:4,k=3,g=2,bias=false", "3×1 × 4 = 12 parameters"),
        ("batch_norm", "2 (scale) + 2 (bias) = 4 parameters"),
    ],
)
def test_other_formulas(layer, line, convplan):
    assert line in convplan("calc", "32x2:LC", layer).stdout


def test_calc_writes_a_spec_that_gives_the_same_report(convplan):
    words = ["calc", "1x28x28:CHW", "conv:8,3x5,p=same", "max_pool:2", "dropout:.2", "--batch", "2"]
    text = convplan(*words, "--format", "toml").stdout
    report = convplan("report", "-", "--format", "json", input=text).stdout
    assert report == convplan(*words, "--format", "json").stdout
    assert json.loads(report)["outputs"] == {"dropout1": [2, 8, 14, 14]}


@pytest.mark.parametrize("path", SPECS, ids=lambda path: path.stem)
def test_tables_fit_100_columns(path, convplan):
    assert max(map(len, convplan("check", path).stdout.splitlines())) <= 100


def test_resnet50_fits_a_screen_and_depth_unfolds_it(convplan):
    counts = [
        len(convplan("report", "zoo:resnet50", *d).stdout.splitlines())
        for d in ([], ["--depth", 9])
    ]
    assert counts[0] < 45 < 125 < counts[1]


@pytest.mark.parametrize("depth", [[], ["--depth", "0"], ["--depth", "2"]])
def test_csv_rows_add_up(depth, convplan):
    text = convplan("report", "zoo:resnet18", "--format", "csv", *depth).stdout
    rows = list(csv.DictReader(io.StringIO(text)))
    assert sum(int(row["params"]) for row in rows) == 11_689_512
    assert rows[-1]["shape"] == "1000"


def named(name):
    return (
        INPUT
        + f'layers = [{{ type = "conv", filters = 2, kernel = 1, name = {json.dumps(name)} }}]'
    )


@pytest.mark.parametrize("form", ["text", "markdown", *tabulate_formats])
def test_every_format_keeps_a_name_as_text(form, convplan):
    result = convplan("report", "-", "--format", form, input=named("1e5"))
    assert (result.exit_code, "1e5" in result.stdout) == (0, True)
    text = convplan("report", "-", "--format", form, input=named("\x1b[2J\n"), color=True).stdout
    assert "\x1b[2J" not in text


@pytest.mark.parametrize(
    ("form", "name", "written"),
    [
        ("markdown", "a|b<i>_c_d", r"a\|b\<i\>\_c_d"),
        ("unsafehtml", "<i>&", "&lt;i&gt;&amp;"),
        ("latex", r"\x_%", r"\textbackslash{}x\_\%"),
        ("latex_raw", r"\x_%", r"\textbackslash{}x\_\%"),
        ("mediawiki", "{{a}}", "&#123;&#123;a&#125;&#125;"),
        ("csv", "=1+1", "\n'=1+1,"),
    ],
)
def test_markup_is_escaped(form, name, written, convplan):
    assert written in convplan("report", "-", "--format", form, input=named(name)).stdout


def test_colour_only_on_a_terminal_and_not_under_no_color(convplan, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[" not in convplan("check", "zoo:lenet5").stdout
    assert "\x1b[" in convplan("check", "zoo:lenet5", color=True).stdout


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_real_terminal(no_color):
    leader, follower = os.openpty()
    command = [sys.executable, "-m", "convplan", "check", "zoo:batched_pool"]
    subprocess.run(command, stdout=follower, env=os.environ | {"NO_COLOR": no_color}, check=True)
    assert (b"\x1b[" in os.read(leader, 4096)) == (not no_color)
    os.close(leader), os.close(follower)


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_a_terminal_that_is_not_utf8(encoding):
    leader, follower = os.openpty()
    command = [sys.executable, "-m", "convplan", "calc", "39:L", "conv:1,k=3"]
    environment = os.environ | {"PYTHONIOENCODING": encoding}
    subprocess.run(command, stdout=follower, env=environment, check=True)
    assert "floor((39 + 0 - 3) / 1) + 1 = 37" in os.read(leader, 4096).decode(encoding)
    os.close(leader), os.close(follower)


def test_a_closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "convplan", "report", "zoo:densenet121", "--format", "json"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.parametrize(
    ("args", "absent"),
    [
        ("check zoo:lenet5 --input 28x28", "numpy"),
        ("--help", "pydantic"),
        ("--version", "pydantic"),
        ("server --help", "pygls"),
    ],
)
def test_what_is_not_imported(args, absent):
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))\n"
    modules = process(
        *args.split(), code=code + "from convplan.cli import main; main()"
    ).stderr.split()
    assert b"click" in modules
    assert absent.encode() not in modules


@pytest.mark.parametrize("command", [*COMMANDS, "solve input", "solve layer", "solve fit"])
def test_help_has_an_example(command, convplan):
    assert f"  convplan {command}" in convplan(*command.split(), "--help").stdout


def test_version(convplan):
    assert convplan("--version").stdout == f"convplan {__version__}\n"


def test_the_schema_accepts_the_zoo_and_refuses_mistakes(convplan):
    schema = json.loads(convplan("schema").stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    validator = jsonschema.Draft7Validator(schema)
    for path in SPECS:
        validator.validate(tomli.loads(path.read_text(encoding="utf-8")))
    for mistake in ("kernal = 2", "kernel = 0", "kernel = true", "stride = 2"):
        assert not validator.is_valid(tomli.loads(WARNED.replace("kernel = 2", mistake)))


@pytest.mark.parametrize(("command", "page"), [("rules", "rules.md"), ("schema", "layers.md")])
def test_reference_pages_are_current(command, page, convplan):
    made = convplan(command, "--format", "markdown").stdout
    assert made == (ROOT / "docs" / page).read_text(encoding="utf-8")


def test_the_server_names_its_extra_where_that_is_missing(convplan, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygls", None)
    result = convplan("server")
    assert result.exit_code == 2
    assert "convplan[server]" in result.output


def test_calc_gives_both_readings_of_dense_on_a_picture_before_any_figure(convplan):
    head = convplan("calc", "300x300x3", "dense:100").stdout.split("n: input size")[0]
    assert f"{(3 + 1) * 100} parameters" in head
    assert f"fc:100: {(300 * 300 * 3 + 1) * 100:,} parameters" in head


@pytest.mark.parametrize(
    ("words", "line"),
    [
        ("300x300x3 fc:100", "(270000 + 1) × 100 = 27,000,100 parameters"),
        ("300x300x3 flatten fc:100 fc:2", "(100 + 1) × 2 = 202 parameters"),
        ("7x7 conv:f=3,s=3", "⌊(7 + 0 − 3) / 3⌋ + 1 = 2"),
        ("32x32x1 conv:4,3,s=2 conv:4,5", "r + (f − 1) × j = 3 + (5 − 1) × 2 = 11"),
        ("8x8x1 conv:4,3", "6×6×4 × 4 = 576 bytes"),
        ("8x8x1 conv:4,3 --format markdown", "- (f×f×c + 1) × filters = (3×3×1 + 1) × 4 = 40"),
        ("8x8x1 conv:4,3 --format latex", "= 40 parameters"),
    ],
)
def test_calc_takes_questions_as_they_are_asked(words, line, convplan):
    assert line in convplan("calc", *words.split()).stdout


def test_calc_prints_only_the_totals_that_are_asked_for(convplan):
    totals = convplan("calc", "8x8x1", "conv:4,3", "--columns", "params").stdout.split("\n\n")[-1]
    assert totals.split() == ["Parameters", "40"]


def test_solve_layer_finds_the_padding_for_a_kernel(convplan):
    found = convplan("solve", "layer", "--from", 63, "--to", 63, "--kernel", 7).stdout
    assert found == '{ type = "conv", filters = 32, kernel = 7, padding = 3 },\n'


def test_totals_by_kind_add_up_and_can_be_rounded(convplan):
    text = convplan("report", "zoo:resnet18", "--by-kind", "--format", "csv").stdout
    assert sum(int(row["params"]) for row in csv.DictReader(io.StringIO(text))) == 11_689_512
    for format in ("markdown", "latex"):
        assert "11.7M" in convplan("report", "zoo:resnet18", "--format", format, "--rounded").stdout


@pytest.mark.parametrize(("dilation", "is_one_row"), [("2", True), ('"${2 ** index}"', False)])
def test_only_equal_blocks_in_a_row_become_one(dilation, is_one_row, convplan):
    layer = '{ type = "conv", filters = 4, kernel = 3, padding = "same", dilation = "${d}" }'
    Path("net.toml").write_text(
        f"""input = {{ shape = [4, 64], layout = "CL" }}
        layers = [{{ type = "cell", repeat = 4, d = {dilation} }}]
        [blocks.cell]
        vars = {{ d = 1 }}
        layers = [{layer}, {layer}]""",
        encoding="utf-8",
    )
    rows = [line for line in convplan("report", "net.toml").stdout.split("\n") if "1 to 3" in line]
    assert [row.split()[7] for row in rows] == [str(3 * 2 * (4 * 3 + 1) * 4)] * is_one_row


@pytest.mark.parametrize(
    ("words", "line"),
    [
        ("calc 8x8x1 conv:4,3 --dtype float16", "6×6×4 × 2 = 288 bytes"),
        ("calc 63x63x16 conv:32,7,2", "as in stride=2"),
        ("calc conv:k=3 conv:k=3", '"conv:k=3" is not a shape'),
        ("calc 20x100 lstm:128", "can be read in 2 ways"),
        ("calc 20x100:HW lstm:128", "reshape:shape=[20,-1],layout=CW and"),
        ("solve layer --from 32x32x3 --to 28x28x6", "add :HWC or :CHW"),
        ("solve layer --from 32x32x3:HWC --to 28x28x6:HWC", "filters = 6, kernel = 5 }"),
    ],
)
def test_a_students_first_try_leads_on(words, line, convplan):
    assert line in convplan(*words.split()).output
