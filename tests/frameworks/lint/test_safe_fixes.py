"""A safe fix to Python changes neither the network that is meant, nor its saved weights."""

from pathlib import Path

import pytest

import convplan as api
from tests.frameworks.bug_reports import TORCH

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def net(made, forward):
    lines = ["class Net(nn.Module):", "    def __init__(self):", "        super().__init__()"]
    lines += [f"        {line}" for line in made.split("; ")]
    lines += ["    def forward(self, x):", *(f"        {line}" for line in forward.split("; "))]
    return TORCH + "\n".join(lines) + "\n"


def finding(code, input):
    Path("model.py").write_text(code, encoding="utf-8")
    return api.check("model.py", input=input).diagnostics[0]


@pytest.mark.parametrize(
    ("made", "forward", "other"),
    [
        ("self.encoder = nn.ReLU()", "return self.decoder(x)", "encoder"),
        ("self.conv_q = nn.ReLU()", "return self.conv_k(x)", "conv_q"),
        ("self.conv2 = nn.ReLU()", "return self.conv3(x)", "conv2"),
        ("self.pool = nn.ReLU()", "return self.unpool(x)", "self.pool"),
        ("pass", "return F.swish(x)", "hardswish"),
        ("self.a = nn.Conv1d(3, 3, 1, output_padding=4)", "return x", "padding"),
    ],
)
def test_another_name_is_not_suggested(made, forward, other):
    found = finding(net(made, forward), "2x3x4")
    assert (found.fixes, other in found.help) == ((), False)


@pytest.mark.parametrize(
    ("made", "forward", "is_safe"),
    [
        ("self.a = nn.Conv1d(3, 3, kernal_size=1)", "return self.a(x)", True),
        ("self.layers = nn.ReLU()", "return self.layer(x)", False),
        ("self.a = [nn.Linear(4, 4)]", "return self.a[0](x)", False),
        (
            "self.a = nn.Sequential(nn.Conv1d(3, 8, 1), nn.BatchNorm1d(9))",
            "return self.a(x)",
            False,
        ),
        ("pass", "return x.transpose(1, 2).view(2, -1)", True),
        ("pass", "x = x.transpose(1, 2); x = x.view(2, -1); x += 1; return x", False),
    ],
)
def test_what_is_safe(made, forward, is_safe):
    assert finding(net(made, forward), "2x3x4").fixes[0].safe == is_safe


@pytest.mark.parametrize(
    "write",
    [
        "y.view(2, -1)[:, 0] = 0",
        "y.view(2, -1).zero_()",
        "v = y.view(2, -1); w = v[0]; w += 1",
        "v = y.view(2, -1); torch.add(v, 1, out=v)",
        "v = y.view(2, -1); y.mul_(2); y = v",
    ],
)
def test_a_view_that_is_written_through_stays_a_view(write):
    found = finding(net("pass", f"y = x.clone().permute(0, 2, 1); {write}; return y"), "2x3x4")
    assert (found.fixes, "reshape" in found.help) == ((), False)


UNITS = """
def unit(a, b, norm):
    return nn.Sequential(nn.Linear(a, b), nn.BatchNorm1d(b) if norm else nn.Identity())
model = nn.Sequential(unit(4, 8, {}), unit(8, 8, True))
"""
HOURGLASS = net(
    "self.d = nn.Conv1d(4, 4, 4, 2, 1); self.up = nn.ModuleList(); "
    "for _ in range(2): self.up.append(nn.ConvTranspose1d(4, 4, 4, 2, 1))",
    "a = self.d(x); return self.up[1](self.up[0](self.d(a)) + a) + x",
)


def test_an_edit_to_a_shared_line_must_suit_all_its_layers():
    assert "bias=False" in finding(TORCH + UNITS.format(True), "8x4").fixes[0].title
    found = finding(TORCH + UNITS.format(False), "8x4")
    assert (found.fixes, "False" in found.help) == ((), False)
    found = finding(HOURGLASS, "1x4x18")  # 9 and 18 from 4 and 9: only the first needs a row more
    assert (found.fixes, "output_padding" in found.help) == ((), False)


def test_a_file_keeps_the_encoding_that_it_declares(convplan):
    code = "# coding: latin-1\n" + net("é, self.a = 'é', nn.Linear(5, 2)", "return self.a(x)")
    Path("model.py").write_bytes(code.encode("latin-1"))
    words = ["check", "model.py", "--input", "2x4"]
    assert "é, self.a = 'é', nn.Linear(5, 2)" in convplan(*words).stdout
    assert b"'\xe9', nn.Linear(4, 2)" in convplan(*words, "--diff", "--unsafe-fixes").stdout_bytes
    assert convplan(*words, "--fix", "--unsafe-fixes").exit_code == 0
    assert Path("model.py").read_bytes() == code.replace("(5, 2)", "(4, 2)").encode("latin-1")
