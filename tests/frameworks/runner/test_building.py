"""Which model a script stands for, what is said after a stop, and what building costs."""

import builtins
import os
import sys
import textwrap
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import convplan as api

torch = pytest.importorskip("torch")
nn = torch.nn

START = """\
import argparse, sys, torch
from torch import nn
class Net(nn.Module):
    def __init__(self, classes=2):
        super().__init__()
        self.fc = nn.Linear(4, classes)
    def forward(self, x):
        return self.fc(x)
def step(net):
    optimiser = torch.optim.Adam(net.parameters())
    net.train()
    net(torch.ones(2, 4)).sum().backward()
    optimiser.step()
    return net
"""
DATA = "data = open('missing.csv').read()\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(script, start=START, name="train.py"):
    Path(name).write_text(start + script, encoding="utf-8")
    return name


def in_main(body):
    return f"def main():\n{textwrap.indent(body, '    ')}\nif __name__ == '__main__':\n    main()\n"


def verdict(script, source="train.py"):
    saved(script)
    checked = api.check(source, input="2x4", fixes=False)
    return checked.plan and checked.plan.totals.params, [one.rule for one in checked.diagnostics]


@pytest.mark.parametrize(
    ("script", "classes"),
    [
        ("", 2),
        (in_main("step(Net(7))"), 7),
        (in_main("net = Net()\nnet.fc = nn.Linear(4, 9)\nstep(nn.DataParallel(net).cuda())"), 9),
        (in_main("for fold in range(3):\n    Net(7)"), 7),
        (in_main("teacher = Net(30)\nstep(Net(7))"), 7),
        ("if __name__ == '__main__':\n    model = torch.compile(Net(7).to('cuda'))\n", 7),
        ("model = Net(7)\nsys.exit()\nmodel.fc = None\n", 7),
        ("model = Net(7)\nmodel = step(model)\ntorch.save(model, 'a.pt')\nprint(model)\n", 7),
        ("def fit():\n    return step(Net(7))\nmodel = fit()\n", 7),
        ("model = Net(3)\nmodel.fc = nn.Linear(4, model(torch.ones(4)).numel() + 4)\n", 7),
        (in_main("for _ in range(50):\n    nn.Linear(4, 4)(torch.ones(4))\nstep(Net(3 + 4))"), 7),
        ("for fold in range(5):\n    model = Net(7)\n    step(model)\n", 7),
        (
            "class Trainer:\n    def fit(self, net):\n        self.net, self.steps = net, 0\n"
            "        step(self.net)\n        self.steps += 1\n"
            "model = Net(7)\nTrainer().fit(model)\n",
            7,
        ),
        # The data is missing, and has no bearing on the model.
        (DATA, 2),
        (in_main(f"try:\n    {DATA}except OSError:\n    return\nstep(Net(7))"), 7),
        (in_main("if 'no data':\n    sys.exit()\nstep(Net(7))"), 7),
        (f"import plots\n{DATA}model = Net(7)\nfor x in data:\n    step(model)\nplots.show()\n", 7),
        (f"model = Net()\n{DATA}model.fc = nn.Linear(4, 7)\n", 7),
        ("model = Net(7)\nstep(model)\nmodel.seen = True\nprint(model.fc.bias.view(-1))\n", 7),
        (in_main(f"{DATA}model = Net(classes=7).cuda()\nstep(model)"), 7),
        (
            "args = argparse.Namespace(path='missing', classes=7)\n"
            "data = open(args.path)\nmodel = Net(args.classes)\n",
            7,
        ),
    ],
)
def test_the_model_is_the_one_that_the_script_builds(script, classes):
    assert verdict(script) == (5 * classes, [])


@pytest.mark.parametrize(
    "script",
    [
        f"n = 2\n{DATA}n = len(data)\nmodel = Net(n)\n",
        "words = []\nfor line in open('missing'):\n    words.append(line)\n"
        "model = Net(len(words) + 1)\n",
        "cfg = {'n': 2}\ndef load(into):\n    into['n'] = len(open('missing').read())\n"
        "other = cfg\nload(other)\nmodel = Net(cfg['n'])\n",
        "N = 2\ndef load():\n    global N\n    N = len(open('missing').read())\n"
        "load()\nmodel = Net(N)\n",
        "n = 2\nexec(open('missing.py').read())\nmodel = Net(n)\n",
        f"model = Net()\n{DATA}head = model\nhead.fc = nn.Linear(4, len(data))\n",
        "model = Net()\nstep(model)\nmodel.fc = nn.Linear(4, 9)\n",
        "model = Net()\nstep(model)\nfor m in model.children():\n    nn.utils.weight_norm(m)\n",
        f"{DATA}model = Net(len(data))\n",
        in_main(f"{DATA}step(Net(len(data)))"),
        in_main(f"try:\n    {DATA}except OSError:\n    return\nstep(Net(len(data)))"),
        "def fit():\n    return step(Net(7))\nmodel = fit()\nmodel.fc = nn.Linear(4, 9)\n",
        in_main("for n in (3, 4):\n    step(Net(n))"),
        in_main(f"net = Net()\n{DATA}net = Net(9)"),
        in_main(f"{DATA}net = Net()\nnet.fc = nn.Linear(4, 9)"),
        "import os\nos.system('make')\nmodel = Net(len(os.listdir()))\n",
    ],
)
def test_a_doubt_is_a_warning_and_passes_no_limit(script):
    assert verdict(script)[1] == ["partly-run"]
    options = {"input": "2x4", "limits": {"params": "1G"}, "ignore": ["partly-run"]}
    assert [found.rule for found in api.check("train.py", **options).diagnostics] == ["over-limit"]
    with pytest.raises(api.SpecError, match="over-limit"):
        api.export("train.py", "torch", **options)


def test_the_stop_is_told_with_its_line_and_its_reason(capsys):
    verdict(f"{DATA}print('later')\nmodel = Net()\n")
    told = "note: the run stops at train.py:15, which raises FileNotFoundError: "
    assert capsys.readouterr().err == f"{told}[Errno 2] No such file or directory: 'missing.csv'\n"


@pytest.mark.parametrize(
    "script",
    [
        "model = Net()\nmodel.fc = nn.Linear(4)\n",
        "model = Net('many')\n",
        in_main("step(Net(2.5))"),
    ],
)
def test_a_fault_in_building_the_model_is_an_error(script):
    assert verdict(script) == (None, ["model-error"])


def test_a_name_runs_the_file_as_an_import():
    assert verdict(in_main("open('ran', 'w')\nstep(Net(7))"), "train.py:Net") == (10, [])
    assert not Path("ran").exists()
    assert verdict("if __name__ == '__main__':\n    net = Net(7)\n", "train.py:net") == (35, [])


def test_different_models_are_not_chosen_among():
    with pytest.raises(api.CallError, match="2 different models"):
        verdict(in_main("for n in (3, 4):\n    Net(n)"))


def test_the_first_of_two_named_models_is_not_taken_for_the_one():
    with pytest.raises(api.CallError, match="teacher and student"):
        verdict("teacher = Net(30)\nstep(teacher)\nstudent = Net(7)\nstep(student)\n")


def test_a_module_that_trains_as_it_is_imported_still_gives_its_class():
    saved("step(Net())\n", name="first.py")
    saved("from first import Net\nmodel = Net(7)\n", start="")
    assert api.check("train.py:model", input="2x4").plan.totals.params == 35
    assert api.check("first:Net", input="2x4").plan.totals.params == 10


def test_arguments_may_be_functions():
    saved("def build(layer): return layer(4)\n")
    arguments = {"layer": lambda size: nn.Linear(size, 3)}
    assert api.plan("train.py:build", input="2x4", arguments=arguments).totals.params == 15


# Weights

HUGE = 2**34


@pytest.mark.parametrize(
    "script",
    [
        f"model = Net({HUGE}).to('cuda').half()\ntorch.save(model.state_dict(), 'a.pt')\n",
        f"model = Net({HUGE})\nnn.init.normal_(model.fc.weight)\nmodel.fc.bias.data.zero_()\n",
        f"model = Net({HUGE})\nif model.fc.weight.device.type != 'cpu':\n    model = Net()\n",
        f"with torch.device('meta'):\n    n = {HUGE} * (torch.ones(1).device.type == 'meta')\n"
        "model = Net(n)\n",
        f"model = Net({HUGE})\nprint(model(torch.ones(2, 4)).sum().item())\n",
        f"model = Net({HUGE})\nmodel.again = nn.Module()\nmodel.again.weight = model.fc.weight\n",
    ],
)
def test_weights_take_no_memory(script):
    assert verdict(script) == (5 * HUGE, [])


def test_keras_weights_take_no_memory():
    saved(
        "import keras\nlayers = keras.layers\n"
        f"model = keras.Sequential([keras.Input((4,)), layers.Dense({HUGE}), layers.Dense(1)])\n",
        start="",
    )
    assert api.plan("train.py").totals.params == 6 * HUGE + 1


def test_a_model_that_needs_its_values_gets_them_unless_they_are_too_many():
    script = "first = nn.Linear(4, {})\nmodel = Net(3 + bool(first.weight.abs().sum() > 0))\n"
    saved(script.format(2**20))
    assert api.plan("train.py:model", input="2x4").totals.params == 20
    saved(script.format(HUGE))
    with pytest.raises(api.CallError, match=r"over 8 GiB for weights, as train\.py:16 reads"):
        api.plan("train.py:model", input="2x4")


# The caller's process


def shared_state():
    hooks = nn.modules.module
    return [
        dict(vars(nn.Module)),
        dict(vars(torch.distributions.Distribution)),
        [len(table) for name, table in vars(hooks).items() if name.startswith("_global_f")],
        (builtins.open, builtins.print, os.remove, torch.save, sys.stdout, sys.stderr),
        (Path.cwd(), sys.path[:], sys.argv[:], sys.meta_path[:], dict(os.environ)),
        (warnings.filters[:], torch.get_rng_state().tolist(), torch.get_default_dtype()),
    ]


class Noisy(nn.Linear):
    prior = torch.distributions.Normal(0, 1)

    def forward(self, x):
        torch.manual_seed(1)
        y = super().forward(x) + torch.distributions.Normal(torch.rand(2), 1).sample()
        return self.prior.log_prob(y)


def test_threads_leave_no_trace():
    saved("import os\nos.chdir('..')\nos.environ['A'] = 'b'\nnn.Linear.to = torch.save = None\n")
    sources = ["train.py:Net", Noisy(4, 2)] * 8
    api.plan(sources[1], input="2x4")  # it imports what it needs
    before = shared_state()
    with ThreadPoolExecutor(4) as threads:
        plans = list(threads.map(lambda source: api.plan(source, input="2x4"), sources))
    assert {(plan.totals.params, plan.totals.at_least) for plan in plans} == {(10, ())}
    assert shared_state() == before
    assert "train" not in sys.modules


def test_another_thread_notices_nothing_meanwhile(capsys):
    Path("log").write_text("old", encoding="utf-8")
    seen = []

    def other():
        Path("log").write_text("new", encoding="utf-8")
        print("hello")
        with pytest.raises(ValueError, match="scale"):
            torch.distributions.Normal(0.0, -1.0, validate_args=True)
        seen.extend([nn.Linear(4, 2)(torch.ones(4)).device.type, torch.rand(1).item()])

    def run_other(module, x):
        thread = threading.Thread(target=other)
        thread.start()
        thread.join()

    model = nn.Linear(4, 2)
    model.register_forward_pre_hook(run_other)
    state = torch.get_rng_state()
    api.plan(model, input="2x4")
    assert (seen[0], Path("log").read_text(encoding="utf-8")) == ("cpu", "new")
    assert capsys.readouterr().out == "hello\n"
    assert not torch.equal(state, torch.get_rng_state()), "its draws would come again"
