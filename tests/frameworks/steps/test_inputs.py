"""Models that are given by an expression, with typed inputs, or with real ones."""

import json
from pathlib import Path

import pytest

import convplan as api

torch = pytest.importorskip("torch")
nn = torch.nn

MODELS = """\
import argparse, dataclasses
import torch.nn.functional as F
from torch import nn

@dataclasses.dataclass
class Config:
    width: int = 32

class Net(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.fc = nn.Linear(8, config.width)
    def forward(self, x):
        return self.fc(x)

class Words(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(100, 16), nn.Linear(16, 100)
    def forward(self, tokens, targets):
        return F.cross_entropy(self.head(self.table(tokens)).flatten(0, 1), targets.flatten())

class Auto(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = nn.Linear(8, 3), nn.Linear(3, 8)
    def forward(self, x):
        return self.encoder(x)
    def round_trip(self, x):
        return self.decoder(self(x))

first, second = nn.Linear(8, 2), nn.Linear(2, 1)
def both(x):
    return second(first(x).relu())
"""


@pytest.fixture
def totals(convplan):
    Path("m.py").write_text(MODELS, encoding="utf-8")

    def of(*words):
        result = convplan("report", "--format", "json", *words)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)["totals"]

    return of


@pytest.mark.parametrize(
    ("source", "params", "macs"),
    [
        ("m.py:Net(Config())", 9 * 32, 2 * 8 * 32),
        ("m.py:Net(Config(**{'width': 4}))", 9 * 4, 2 * 8 * 4),
        ("m.py:[Net(Config(n)) for n in (1, 5)][1:][0]", 9 * 5, 2 * 8 * 5),
        ("m.py:Auto().round_trip", 27 + 32, 2 * 48),
        ("m.py:both", 18 + 3, 2 * 18),
        ("torch.nn:Linear(8, 2, bias=False)", 16, 32),
    ],
)
def test_an_expression_a_method_or_a_function(totals, source, params, macs):
    found = totals(source, "--input", "2x8")
    assert (found["params"], found["macs"]) == (params, macs)


@pytest.mark.parametrize("dtype", ["", ":int64"])
def test_targets_are_whole_numbers(totals, dtype):
    found = totals(
        "m.py:Words", "--input", f"tokens=4x16{dtype}", "--input", f"targets=4x16{dtype}"
    )
    assert (found["params"], found["macs"]) == (1600 + 1700, 64 * 1600)


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("m.py:Net(Config( --input 2x8", 2, "no expression"),
        ("m.py:Net(Settings()) --input 2x8", 2, "Settings"),
        ("m.py:Config() --input 2x8", 2, "gives Config, and no model"),
        ("m.py:Net --arg config=Config --input 2x8", 2, "write the call"),
        ("m.py:Auto --input 2x8:long", 2, "int64"),
        ("m.py:Auto --input 2x8:float64", 1, ".float()"),
        ("m.py:Auto --input 2x8 --strict", 0, "ok"),
        ("zoo:lenet5 --input 1x32x32:CHW:uint8", 0, "uint8"),
    ],
)
def test_what_is_said(totals, convplan, words, status, said):
    result = convplan("check", *words.split())
    assert (result.exit_code, said in result.output) == (status, True), result.output


def test_diff_compares_two_variants_of_one_class(totals, convplan):
    result = convplan("diff", "m.py:Net(Config(4))", "m.py:Net(Config(6))", "--input", "2x8")
    assert "+18" in result.stdout


def test_a_script_gets_its_own_arguments(totals):
    Path("train.py").write_text(
        "import sys\nfrom torch import nn\nmodel = nn.Linear(4, int(sys.argv[2]))\n", "utf-8"
    )
    assert totals("train.py", "--input", "2x4", "--", "--input", "7")["params"] == 35
    assert api.plan("train.py", input="2x4", argv=["--width", "3"]).totals.params == 15


@pytest.mark.parametrize(
    ("file", "imports", "start"),
    [
        ("net", "from .sizes import N", "from .net import model"),
        ("pack", "from pack.sizes import N", ""),
    ],
)
def test_a_file_is_imported_as_part_of_its_package(totals, file, imports, start):
    Path("pack").mkdir()
    Path("pack/__init__.py").write_text(start, "utf-8")
    Path("pack/sizes.py").write_text("N = 3", "utf-8")
    model = f"from torch import nn\n{imports}\nmodel = nn.Linear(4, N)\n"
    Path(f"pack/{file}.py").write_text(model, "utf-8")
    assert totals(f"pack/{file}.py", "--input", "2x4")["params"] == 15


def test_a_hugging_face_config_is_answered_with_its_expression(convplan):
    Path("config.json").write_text(
        '{"architectures": ["BertModel"], "model_type": "bert"}', "utf-8"
    )
    wanted = 'transformers:BertModel(AutoConfig.from_pretrained("config.json"))'
    assert wanted in convplan("check", "config.json").stderr


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.LSTM(8, 16)

    def forward(self, x, state, mask=None, twice=False):
        y, state = self.rnn(x[mask] if mask is not None else x, state)
        return self.rnn(x, state)[0] if twice else y


STEP = 4 * 4 * 16 * (8 + 16)  # the MACs of one step, for four samples
X, STATE = torch.zeros(10, 4, 8), (torch.zeros(1, 4, 16), torch.zeros(1, 4, 16))


@pytest.mark.parametrize(
    ("args", "kwargs", "steps"),
    [
        ((X, STATE), None, 10),
        ((X,), {"state": None, "twice": True}, 20),
        ((X, STATE), {"mask": torch.arange(10) < 3}, 3),
    ],
)
def test_real_inputs_keep_their_nesting_and_their_plain_values(args, kwargs, steps):
    plan = api.plan(Recurrent(), args=args, kwargs=kwargs)
    assert (plan.totals.macs, plan.diagnostics) == (steps * STEP, ())


def test_the_batch_of_a_model_with_its_steps_first_is_its_second_axis():
    assert api.plan(Recurrent(), args=(X, STATE), batch=8).totals.macs == 2 * 10 * STEP


def test_real_inputs_go_to_a_model_in_a_file(totals):
    assert api.plan("m.py:Auto", args=(torch.zeros(5, 8),)).totals.macs == 5 * 24


@pytest.mark.parametrize("options", [{"args": X}, {"args": (X,), "input": "1x8"}, {"kwargs": [X]}])
def test_real_inputs_in_another_form_are_refused(options):
    with pytest.raises(api.CallError):
        api.plan(Recurrent(), **options)


def test_packed_sequences_count_only_their_own_steps():
    class Packed(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn = nn.GRU(8, 16, bidirectional=True)

        def forward(self, x, lengths):
            packed = nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)
            return nn.utils.rnn.pad_packed_sequence(self.rnn(packed)[0])[0]

    model, args = Packed(), (X, torch.tensor([2, 7, 1, 5]))
    plan = api.plan(model, args=args)
    assert plan.layers[-1].shape == model(*args).shape
    assert plan.totals.macs == 15 * 2 * 3 * 16 * (8 + 16)


def test_a_sparse_matrix_counts_only_the_values_that_it_has():
    layer = nn.Linear(8, 3)
    plan = api.plan(lambda x, edges: edges @ layer(x), args=(X[0], torch.eye(4).to_sparse()))
    assert (plan.totals.macs, plan.totals.buffers) == (4 * 8 * 3 + 4 * 3, 0)
