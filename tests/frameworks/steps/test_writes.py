"""Writes in place before a backward pass, against what PyTorch really refuses."""

import runpy
from pathlib import Path

import pytest

import convplan

torch = pytest.importorskip("torch")

CALLS = """
    x.relu() | x.sigmoid() | x.tanh() | x.exp() | x.sqrt() | x.log() | x.abs() | x.square() | -x
    x * 2 | x + x | x * x | x / (x + 3) | x - w | x * w | x.clone() | x.softmax(1)
    F.gelu(x) | F.silu(x) | F.elu(x) | F.leaky_relu(x) | F.hardswish(x) | F.relu6(x) | F.softplus(x)
    x.clamp(0, 1) | x.sum(1) | x.mean(1) | x.amax(1) | x.max(1)[0] | x.std(1) | x.cumsum(1)
    x @ w | x.flip(1) | torch.cat([x, x]) | torch.where(x > 0, x, 0) | x.masked_fill(x > 0, 1)
    F.pad(x, (1, 1)) | F.normalize(x) | x.repeat(2, 1, 1, 1) | x[:, [0, 1]] | F.dropout(x)
    F.max_pool2d(x, 2) | F.avg_pool2d(x, 2) | F.interpolate(x, scale_factor=2) | x.rsqrt()
    nn.Conv2d(4, 4, 1)(x) | nn.Linear(4, 4)(x) | nn.BatchNorm2d(4)(x) | nn.LayerNorm(4)(x)
    nn.GroupNorm(2, 4)(x) | F.adaptive_avg_pool2d(x, 1) | x.transpose(1, 2).contiguous()
    F.scaled_dot_product_attention(x, x, x) | x.pow(3) | x.sin() | x.reciprocal() | x.float()
    x.log_softmax(1) | x.var(1) | F.glu(x) | torch.lerp(x, w, 0.5) | x.logsumexp(1)
    F.cosine_similarity(x, x + 1) | torch.addcmul(x, x, w) | nn.GRUCell(4, 4)(x[0, 0], x[0, 1])
"""
SCRIPT = """\
import torch, torch.nn.functional as F
from torch import nn
model, w = nn.Conv2d(1, 4, 1), nn.Parameter(torch.ones(4, 4))
x = model(torch.ones(2, 1, 4, 4))
y = {call}
{written} += 1
y.sum().backward()
"""


@pytest.mark.parametrize("written", "xy")
@pytest.mark.parametrize(
    "call", [one.strip() for line in CALLS.strip().split("\n") for one in line.split("|")]
)
def test_a_write_is_refused_just_where_pytorch_refuses_it(call, written, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text(SCRIPT.format(call=call, written=written), encoding="utf-8")
    rules = [found.rule for found in convplan.check("train.py", fixes=False).diagnostics]
    try:
        runpy.run_path("train.py")
    except RuntimeError as error:
        assert "modified by an inplace operation" in str(error)  # noqa: PT017
        assert "backward-fails" in rules
    else:
        assert "backward-fails" not in rules
