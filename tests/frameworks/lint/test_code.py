"""Findings about models in Python: their lines, their help and their fixes."""

import linecache
import pickle
import random
import re
import runpy
from pathlib import Path

import pytest

import convplan
from tests.frameworks.bug_reports import REPORTS, TORCH

torch = pytest.importorskip("torch")
nn = torch.nn
BY_NAME = {report.name: report for report in REPORTS}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(code):
    Path("model.py").write_text(code, encoding="utf-8")
    return "model.py"


def in_pytorch(options):
    """What PyTorch itself gives for the last model in the file."""
    names = runpy.run_path("model.py")
    name = next(n for n in ("model", "build", "UNet", "Decoder", "Net", "Block") if n in names)
    model = names[name] if name == "model" else names[name]()
    x = torch.rand(*map(int, options["input"].split("x")))
    is_text = any(isinstance(part, nn.Embedding) for part in model.modules())
    return model.train(options.get("train", False))(x.long() if is_text else x)


@pytest.mark.parametrize("report", REPORTS, ids=lambda report: report.name)
def test_reports(report):
    findings = convplan.check(saved(report.code), **report.options).diagnostics
    if report.rule == "ok":
        assert not findings
        in_pytorch(report.options)
        return
    (found,) = findings
    assert re.fullmatch(report.rule, found.rule)
    assert (found.path, found.line) == ("model.py", report.line)
    assert re.match(report.help, found.help)
    if report.name.startswith("keras") or report.name == "no_return":
        return
    if found.severity == "error":
        with pytest.raises(Exception):  # noqa: B017, PT011
            in_pytorch(report.options)
    else:
        in_pytorch(report.options)
    if found.fixes:
        assert convplan.fix("model.py", unsafe=True, **report.options)
        in_pytorch(report.options)


def sound_model(rng):
    """The lines of a random classifier, with a number in braces where it may be spoilt."""
    lines, channels, side = [], 3, 32
    for _ in range(rng.randint(1, 3)):
        filters, kernel = rng.randint(5, 20), rng.choice([1, 3, 5])
        lines.append(f"nn.Conv2d({{{channels}}}, {{{filters}}}, {kernel}, bias=False)")
        lines += [f"nn.BatchNorm2d({{{filters}}})", "nn.ReLU()"][rng.randint(0, 1) :]
        channels, side = filters, side - kernel + 1
    hidden = rng.randint(5, 50)
    lines += ["nn.Flatten()", f"nn.Linear({{{channels * side * side}}}, {{{hidden}}})"]
    return [*lines, f"nn.Linear({{{hidden}}}, 10)"]


@pytest.mark.parametrize("seed", range(40))
def test_a_spoilt_number_is_found_at_its_line(seed):
    rng = random.Random(seed)
    layers = sound_model(rng)
    made = "".join(f"        self.l{i} = {layer}\n" for i, layer in enumerate(layers))
    called = "".join(f"        x = self.l{i}(x)\n" for i in range(len(layers)))
    code = (
        f"{TORCH}class Net(nn.Module):\n    def __init__(self):\n        super().__init__()\n{made}"
        f"    def forward(self, x):\n{called}        return x\n"
    )
    number = rng.choice(list(re.finditer(r"{(\d+)}", code)))
    spoilt = f"{code[: number.start()]}{int(number[1]) + rng.randint(1, 9)}{code[number.end() :]}"
    assert not convplan.check(saved(re.sub("[{}]", "", code)), input="2x3x32x32").diagnostics
    (found,) = convplan.check(saved(re.sub("[{}]", "", spoilt)), input="2x3x32x32").diagnostics
    # Between two layers alone, nothing tells which one is wrong, so both are named.
    line = code.count("\n", 0, number.start()) + 1
    assert line in [found.line, *(place.line for place in found.related)]
    assert convplan.fix("model.py", unsafe=True, input="2x3x32x32")
    assert in_pytorch({"input": "2x3x32x32"}).shape == (2, 10)


def test_independent_faults_are_reported_in_one_run():
    code = TORCH + (
        "model = nn.Sequential(\n    nn.Conv2d(1, 8, 3),\n    nn.Conv2d(4, 8, 3),\n"
        "    nn.Flatten(),\n    nn.Linear(7, 2),\n)\n"
    )
    findings = convplan.check(saved(code), input="2x3x8x8").diagnostics
    assert [found.line for found in findings] == [5, 6, 8]


def test_each_strided_layer_of_a_decoder_gets_its_output_padding():
    up = "nn.ConvTranspose2d(1, 1, 3, 2, 1)"
    path = saved(f"{TORCH}model = nn.Sequential({up}, {up})\n")
    convplan.fix(path, unsafe=True, input="2x1x7x7", expect="2x1x28x28", ignore=["all"])
    assert Path(path).read_text(encoding="utf-8").count("3, 2, 1, output_padding=1") == 2
    assert in_pytorch({"input": "2x1x7x7"}).shape == (2, 1, 28, 28)


def test_a_fault_behind_swapped_axes_does_not_stop_their_fix():
    code = BY_NAME["lenet"].code
    assert convplan.fix(saved(code), unsafe=True, input="8x28x28x1")
    assert in_pytorch({"input": "8x28x28x1"}).shape == (8, 10)


def test_an_example_tensor_stands_for_its_shape():
    model, x = nn.Conv2d(3, 8, 3), torch.rand(4, 3, 9, 8)
    for given in (x, x.numpy(), {"input": x}):
        assert list(convplan.plan(model, input=given).outputs.values()) == [model(x).shape]


def test_a_numbered_norm_is_called_a_layer():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8))
    (found,) = convplan.check(model, input="4x3x8x8").diagnostics
    assert found.message == "layer 0 (Conv2d) has a bias that layer 1 (BatchNorm2d) cancels"


def test_a_fix_keeps_expressions_comments_and_line_ends():
    report = BY_NAME["computed_features"]
    assert not convplan.fix(saved(report.code), unsafe=True, **report.options).applied
    report = BY_NAME["lenet"]
    code = "\ufeff" + report.code.replace("self.fc1 =", "größe = '🙂'; self.fc1 =")
    Path("model.py").write_bytes(code.replace("\n", "\r\n").encode())
    assert not convplan.fix("model.py", **report.options).applied  # the input may be what is wrong
    assert convplan.fix("model.py", unsafe=True, **report.options)
    assert (
        Path("model.py").read_bytes() == code.replace("400", "256").replace("\n", "\r\n").encode()
    )


def test_many_faults_get_their_fixes_in_one_check():
    layers = "".join(f"    nn.Conv2d(99, {width}, 1),\n" for width in range(2, 32))
    saved(f"from torch import nn\nmodel = nn.Sequential(\n{layers})\n")
    found = convplan.check("model.py", input="1x1x4x4").diagnostics
    assert [one.fixes[0].edits[0].text for one in found] == list(map(str, range(1, 31)))
    assert convplan.fix("model.py", unsafe=True, input="1x1x4x4")
    assert in_pytorch({"input": "1x1x4x4"}).shape == (1, 31, 4, 4)


def test_a_harmful_fix_is_told_from_those_that_are_tried_with_it():
    saved(
        "from torch import nn\n"
        "# convplan: --input 1x3x4x4\n"
        "# convplan: --input 1x3x8x8\n"
        "model = nn.Sequential(\n"
        "    nn.Conv2d(9, 2, 1),\n"
        "    nn.Flatten(),\n"
        "    nn.Linear(32, 5),\n"
        "    nn.Linear(7, 1),\n"
        ")\n"
    )
    found = convplan.check("model.py").diagnostics
    has_fixes = {one.line: bool(one.fixes) for one in found if one.severity == "error"}
    assert has_fixes == {5: True, 7: False, 8: True}


def test_a_good_fix_is_found_behind_several_harmful_ones():
    marks = "# convplan: --input 1x3\n# convplan: --input 1x4\n"
    made = "".join(f"        self.fc{number} = nn.Linear(3, 5)\n" for number in range(6))
    total = " + ".join(f"self.fc{number}(x)" for number in range(6))
    saved(
        f"from torch import nn\n{marks}class Net(nn.Module):\n"
        f"    def __init__(self):\n        super().__init__()\n{made}"
        "        self.last = nn.Linear(7, 1)\n"
        f"    def forward(self, x):\n        return self.last({total})\n"
    )
    assert len(convplan.fix("model.py", unsafe=True).applied) == 1
    assert "nn.Linear(5, 1)" in Path("model.py").read_text(encoding="utf-8")


def test_a_fault_in_an_imported_file_is_fixed_there():
    Path("blocks.py").write_text(BY_NAME["lenet"].code, encoding="utf-8")
    saved("from blocks import Net\ndef build():\n    return Net()\n")
    assert convplan.fix("model.py:build", unsafe=True, input="8x1x28x28")
    assert "nn.Linear(256, 120)" in Path("blocks.py").read_text(encoding="utf-8")


def test_a_fix_for_one_mark_must_not_break_another():
    marks = "# convplan: --input 2x1x28x28\n# convplan: --input 2x1x32x32\nclass Net"
    (found,) = convplan.check(saved(BY_NAME["lenet"].code.replace("class Net", marks))).diagnostics
    assert not found.fixes
    assert found.related[-1].line == 4


def test_a_comment_silences_a_warning_but_no_error():
    for name, rule, left in (("softmax_module", "softmax-over-batch", 0), ("lenet", "all", 1)):
        report = BY_NAME[name]
        saved(report.code.replace("# <-", f"# convplan: ignore {rule}"))
        assert len(convplan.check("model.py", **report.options).diagnostics) == left


def test_warnings_about_a_library_are_off_unless_selected():
    source, options = "torchvision.models:vgg11_bn", {"input": "1x3x32x32"}
    assert not convplan.check(source, **options).diagnostics
    assert convplan.check(source, select=["cancelled-bias"], **options).diagnostics


class Tiny(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Flatten(), nn.Linear(12, 4))

    def forward(self, x):
        return self.body(x)


def test_a_model_in_memory_is_placed_by_its_source():
    checked = convplan.check(Tiny(), input="2x3x5")
    (found,) = checked.diagnostics
    assert found.source_line[found.column - 1 :].startswith("12, 4")
    assert [place.line for place in found.related] == [found.line + 3]
    assert not found.fixes
    assert "write nn.Linear(15, 4)" in repr(checked)


def test_a_plan_keeps_the_calls_of_its_layers_in_another_process():
    plan = pickle.loads(pickle.dumps(convplan.plan(Tiny(), input="2x3x4")))
    line = Tiny.forward.__code__.co_firstlineno + 1
    assert [layer.called_at[0].line for layer in plan.layers] == [line, line]


@pytest.mark.parametrize(
    ("expect", "help"),
    [("2x7", "nn.Linear(12, 7)"), ("2x4x1", "only axes of size 1")],
)
def test_expect(expect, help):
    assert convplan.check(Tiny(), input="2x12", expect="2x4")
    (found,) = convplan.check(Tiny(), input="2x12", expect=expect).diagnostics
    assert found.rule == "expect-mismatch"
    assert help in found.help


def test_a_keras_model_is_called_in_training_mode():
    saved(
        "import keras\nclass Net(keras.Model):\n    def __init__(self):\n"
        "        super().__init__()\n        self.fc = keras.layers.Dense(3)\n"
        "    def call(self, x, training=False):\n"
        "        return [self.fc(x), x * 2] if training else self.fc(x)\n"
    )
    assert len(convplan.plan("model.py", input="2x4").outputs) == 1
    assert len(convplan.plan("model.py", input="2x4", train=True).outputs) == 2


def test_a_notebook_cell_has_lines_too(monkeypatch):
    code, names = BY_NAME["lenet"].code, {}
    monkeypatch.setitem(linecache.cache, "<cell-1>", (0, None, code.splitlines(True), "<cell-1>"))
    exec(compile(code, "<cell-1>", "exec"), names)
    (found,) = convplan.check(names["Net"](), input="8x1x28x28").diagnostics
    assert (found.path, found.line) == ("<cell-1>", BY_NAME["lenet"].line)


@pytest.mark.parametrize(
    ("layers", "options", "words"),
    [
        (lambda: [nn.Linear(4, 1), nn.Softmax(1)], {}, "help: use nn.Sigmoid"),
        (lambda: [nn.Dropout(), nn.Softmax(1), nn.Softmax(1)], {}, "but layer 1 (Softmax) already"),
        (lambda: [nn.Linear(4, 9)], {"limits": {"params": 1}}, "largest: layer 0 (Linear) (100%)"),
        (lambda: [nn.Linear(4, 9)], {"limits": {"activation_memory": 1}}, "at layer 0 (Linear);"),
    ],
)
def test_findings_use_pytorchs_words(layers, options, words):
    assert words in repr(convplan.check(nn.Sequential(*layers()), input="2x4", **options))
