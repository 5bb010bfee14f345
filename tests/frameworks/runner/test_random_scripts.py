"""Scripts that are put together from the things that real ones do, held to what Python gives."""

import io
import random
import runpy
import sys
import textwrap
from pathlib import Path

import pytest

import convplan
from tests.frameworks.runner.folders import fill, is_unchanged, state

pytest.importorskip("torch")

START = """\
import json, logging, os, pathlib, shutil, subprocess, sys, torch
from torch import nn
cfg = {"classes": 2, "depth": 1}
def train(net):
    optimiser = torch.optim.SGD(net.parameters(), 0.1)
    for epoch in range(2):
        net(torch.randn(2, 4)).sum().backward()
        optimiser.step()
    torch.save(net.state_dict(), "best.pt")
    return net
"""
EFFECTS = [
    'open("train.log", "w").close()',
    'with open("train.log", "a") as log:\n    log.write("again")',
    'logging.FileHandler("train.log", "w").close()',
    'pathlib.Path("results.json").write_text("[]")',
    'shutil.rmtree("runs", ignore_errors=True)\nos.makedirs("runs")',
    'for old in pathlib.Path().glob("*.pt"):\n    old.unlink()',
    'open("part", "w").close()\nos.replace("part", "results.json")',
    'shutil.copy("cfg.json", "results.json")',
    'if os.path.exists("best.pt"):\n    os.rename("best.pt", "older.pt")',
    'torch.save({}, "best.pt")',
    'os.system("rm -rf runs")',
    'subprocess.run("echo > train.log", shell=True, check=True)',
    'try:\n    input("go on? ")\nexcept EOFError:\n    pass',
]
SETTINGS = [
    'cfg["classes"] += 3',
    'def configure():\n    cfg["depth"] += 1\nconfigure()',
    'other = cfg\nother["classes"] *= 2',
    'cfg.update(json.load(open("cfg.json")))',
    'open("width.txt", "w").write("11")\ncfg["classes"] = int(open("width.txt").read())',
    'words = set()\nfor word in "a b c a".split():\n    words.add(word)\n'
    'cfg["classes"] = len(words)',
    'os.makedirs("runs/7", exist_ok=True)\ncfg["depth"] = len(os.listdir("runs"))',
]
MODEL = (
    'layers = [nn.Linear(4, 4) for _ in range(cfg["depth"])]\n'
    'model = nn.Sequential(*layers, nn.Linear(4, cfg["classes"]))'
)
CHANGES = [
    "model[-1] = nn.Linear(4, 17)",
    "alias = model\nalias.insert(0, nn.Linear(4, 4))",
    "def new_head():\n    model[-1] = nn.Linear(4, 29)\nnew_head()",
    "for part in model.modules():\n    if type(part) is nn.Linear and part.bias is not None:\n"
    "        part.bias = None",
    "model.load_state_dict(model.state_dict())\nmodel.insert(0, nn.LayerNorm(4))",
    "model = nn.Sequential(nn.Linear(4, 4), *model)",
]
TRAINING = [
    "train(model)",
    "model = train(model)",
    'try:\n    train(model)\nfinally:\n    torch.save({}, "best.pt")',
    'try:\n    train(model)\nexcept:\n    open("train.log", "w").close()',
    'with open("train.log", "w") as log:\n    model, history = train(model), []',
]
BEYOND_REACH = [
    'data = open("data.txt").read()',
    'cfg["classes"] = len(open("data.txt").read())',
    'try:\n    size = len(open("data.txt").read())\nfinally:\n    open("train.log", "w").close()',
    'os.system("echo 13 > width.txt")\ncfg["classes"] = int(open("width.txt").read())',
    'cfg["depth"] = int(subprocess.check_output("echo 2", shell=True))',
]
"""These need a program or data.txt, which only the real run has."""


def random_script(rng):
    """The text, and whether everything that makes its model can be run."""
    before = rng.sample(EFFECTS, rng.randint(0, 3)) + rng.sample(SETTINGS, rng.randint(0, 2))
    after = rng.sample(EFFECTS, rng.randint(0, 2)) + rng.sample(CHANGES, rng.randint(0, 2))
    is_hard = rng.random() < 0.4
    training = rng.sample(TRAINING, rng.randint(0, 1))
    if is_hard:
        rng.choice([before, after]).append(rng.choice(BEYOND_REACH))
        after += training
    rng.shuffle(before)
    rng.shuffle(after)
    parts = [*before, MODEL, *after, *([] if is_hard else training), *rng.sample(EFFECTS, 2)]
    body = "\n".join(parts)
    form = rng.choice(["top", "top", "guard", "main"])
    if form == "guard":
        body = f'if __name__ == "__main__":\n{textwrap.indent(body, "    ")}'
    elif form == "main":
        body = f"def main():\n{textwrap.indent(body, '    ')}\n    RESULT.append(model)\n"
        body = f"RESULT = []\n{body}main()"
    starts_programs = "os.system" in body or "subprocess." in body
    return f"{START}{body}\n", not (is_hard or starts_programs or form == "main")


def parameters_in_python(text, folder, monkeypatch):
    fill(folder)
    Path(folder, "data.txt").write_text("some data", encoding="utf-8")
    Path(folder, "train.py").write_text(text, encoding="utf-8")
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "stdin", io.StringIO())
    names = runpy.run_path("train.py", run_name="__main__")
    model = names["model"] if "model" in names else names["RESULT"][0]
    return sum(weights.numel() for weights in model.parameters())


def parameters_in_convplan():
    """None where it says that it could not tell."""
    try:
        checked = convplan.check("train.py", input="2x4", limits={"params": 10**6}, fixes=False)
    except convplan.CallError:
        return None
    return checked.plan.totals.params if checked.ok else None


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("seed", range(120))
def test_no_file_changes_and_no_figure_is_wrong(seed, tmp_path, monkeypatch):
    text, can_be_told = random_script(random.Random(seed))
    truth = parameters_in_python(text, tmp_path / "real", monkeypatch)
    folder = tmp_path / "checked"
    fill(folder)
    (folder / "train.py").write_text(text, encoding="utf-8")
    monkeypatch.chdir(folder)
    before = state(folder)
    found = parameters_in_convplan()
    assert is_unchanged(before, folder), text
    assert found == truth or (found is None and not can_be_told), text
