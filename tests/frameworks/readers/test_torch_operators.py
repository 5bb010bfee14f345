"""The PyTorch reader's operators, run on the model's own arrays and held against PyTorch."""

import random

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")

from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from torch.nn.utils import parametrizations, prune  # noqa: E402

from benchmarks import torch_operators  # noqa: E402
from tests.frameworks.readers.test_torch_read import Net  # noqa: E402


def verdict(function, *sizes, **parts):
    torch.manual_seed(0)
    model = Net(function, **parts).eval()
    return torch_operators.held_against_torch(model, torch.randn(sizes or (2, 4, 5, 6)))


def test_a_sample_of_pytorchs_own_cases():
    words = []
    for op in torch_operators.operators(common_only=True):
        cases = list(torch_operators.samples(op, torch.float32))
        for case in random.Random(op.full_name).sample(cases, min(len(cases), 3)):
            word, detail = torch_operators.verdict(op, case)
            assert word != "wrong", f"{op.full_name}: {detail}"
            words.append(word)
    assert words.count("read") >= 0.95 * (words.count("read") + words.count("opaque")) > 200


def through_dropout(m, x):
    return x + F.dropout(x, training=False).relu_()


def through_a_view(m, x):
    x.view(1, -1).relu_()
    return x


def through_contiguous(m, x):
    y = x * 2
    z = y.contiguous()
    z += x
    return y


def not_through_a_copy(m, x):
    y = x.transpose(1, 2)
    y.contiguous().relu_()
    y.reshape(2, -1).neg_()
    x.clone().zero_()
    return x


def through_parts(m, x):
    first, second = x.chunk(2, 1)
    early = x[:, 1:3]
    first.sigmoid_()
    second.permute(0, 2, 3, 1)[..., 0].mul_(3)
    return x, early, second


def by_brackets(m, x):
    x[:, 0] += 1
    x[..., 1::2] = x[..., ::2] * 2
    x[1, -1] = 7
    x[0, :, None, 2] = x[1, :, None, 3].clone()
    x[x > 2] = 0
    return x


def into_a_constant(m, x):
    out = torch.zeros(2, 3, 5, 6)
    early = out[:, 1:]
    out[:, 0] = x[:, 1]
    out[:, 2].add_(x[:, 3])
    return out, early


def into_a_parameter(m, x):
    m.gain.data.clamp_(0, 1)
    return x * m.gain


def axes_in_place(m, x):
    y = x * 1.5
    y.unsqueeze_(1)
    return y.transpose_(0, 2).relu(), y.shape[0] * x


def into_out(m, x):
    y = torch.empty_like(x)
    torch.add(x, x, out=y)
    return y


def around_python(m, x):
    return torch.autograd.Variable(x * 2).relu()


class Twice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2


def with_a_second_try(m, x):
    try:
        return x.mT.view(2, -1)
    except RuntimeError:
        return x.mT.reshape(2, -1)


def on_a_grid(m, x):
    rows, columns = torch.meshgrid(torch.arange(5.0), torch.arange(6.0), indexing="ij")
    return x + rows @ torch.eye(6) + columns * int(rows.max())


FUNCTIONS = [
    through_dropout, through_a_view, through_contiguous, not_through_a_copy, through_parts,
    by_brackets, into_a_constant, into_a_parameter, axes_in_place, into_out, around_python,
    on_a_grid, with_a_second_try,
    lambda m, x: torch.distributions.Normal(x, x.exp()).log_prob(x * 2),
    lambda m, x: torch.dropout(x, p=0.1, train=False),
    lambda m, x: Twice.apply(x),
    lambda m, x: (x * 3).int() + x.to(torch.bool) + x.double(),
    lambda m, x: x.type(torch.LongTensor) / 2,
    lambda m, x: F.interpolate(x, scale_factor=1.7, mode="bilinear", recompute_scale_factor=True),
    lambda m, x: F.softplus(x, beta=2, threshold=1),
    lambda m, x: torch.cat([x[:, :0], x, x.new_empty(0)], 1),
    lambda m, x: x.split([0, 1, 3], 1)[1:],
    lambda m, x: x[:, [2, 0], :, torch.tensor([-1, 3])],
    lambda m, x: torch.tensordot(x, m.gain, 1) + torch.hstack([x, x]).mean(),
    lambda m, x: F.batch_norm(x, None, None, training=True),
    lambda m, x: x.permute(0, 2, 3, 1).relu().permute(0, 3, 1, 2).view(2, -1),
    lambda m, x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
]  # fmt: skip


@pytest.mark.parametrize("function", FUNCTIONS)
def test_values(function):
    assert verdict(function, gain=nn.Parameter(torch.linspace(-1, 2, 6))) == ("read", "")


def pruned():
    return prune.l1_unstructured(nn.Linear(8, 3), "weight", 0.5)


def causal(m, x):
    mask = nn.Transformer.generate_square_subsequent_mask(x.size(1))
    return m.part(x, x, x, attn_mask=mask)[0] + m.part(x, x, x, need_weights=False)[0]


def whole(m, x):
    return m.part(x)


def attention():
    return nn.MultiheadAttention(8, 2, batch_first=True)


MODULES = {
    "weight norm": (lambda: parametrizations.weight_norm(nn.ConvTranspose1d(5, 4, 3)), whole),
    "spectral norm": (lambda: parametrizations.spectral_norm(nn.Conv1d(5, 4, 3)), whole),
    "old spectral norm": (lambda: nn.utils.spectral_norm(nn.Linear(8, 4)), whole),
    "pruned": (pruned, whole),
    "attention": (attention, lambda m, x: m.part(x, x, x)[0]),
    "its weights": (attention, lambda m, x: m.part(x, x, x)),
    "cross-attention": (attention, lambda m, x: m.part(x[:, :2], x, x)[0]),
    "masked, then not": (attention, causal),
    "not, then masked": (attention, lambda m, x: causal(m, m.part(x, x, x)[0])),
    "encoder": (lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), whole),
    "decoder": (lambda: nn.TransformerDecoderLayer(8, 2, 16), lambda m, x: m.part(x, x * 2)),
    "lstm": (lambda: nn.LSTM(8, 3, 2, batch_first=True, bidirectional=True), whole),
    "projected lstm": (lambda: nn.LSTM(8, 4, proj_size=2), whole),
    "gru from a state": (
        lambda: nn.GRU(8, 8, bidirectional=True), lambda m, x: m.part(x, x[:2]),
    ),
    "unbatched rnn": (lambda: nn.RNN(8, 3, nonlinearity="relu"), lambda m, x: m.part(x[0])),
    "lstm cell": (lambda: nn.LSTMCell(8, 3), lambda m, x: m.part(x[1], m.part(x[0]))),
    "gru cell": (lambda: nn.GRUCell(8, 3), lambda m, x: m.part(x[1], m.part(x[0]))),
    "rnn cell": (lambda: nn.RNNCell(8, 3), lambda m, x: m.part(x[1], m.part(x[0]))),
}  # fmt: skip


@pytest.mark.parametrize("name", MODULES)
def test_modules(name):
    make, function = MODULES[name]
    assert verdict(function, 3, 5, 8, part=make()) == ("read", "")


def grow_in_place(m, x):
    y = x[:, :1].clone()
    y += x
    return y


@pytest.mark.parametrize(
    "function",
    [
        grow_in_place,
        lambda m, x: x.permute(0, 2, 3, 1).view(2, -1),
        lambda m, x: x.permute(0, 2, 3, 1).relu().view(2, -1),
        lambda m, x: m.conv(x.contiguous(memory_format=torch.channels_last)).view(2, -1),
        lambda m, x: m.lstm(x[0])[0].view(4, -1),
        lambda m, x: x * x.mean((2, 3)),
        lambda m, x: m.conv(x.double()),
        lambda m, x: m.conv(x.long()),
        lambda m, x: m.conv(x[0, 0]),
        lambda m, x: x.long().mean(),
        lambda m, x: x.long().add_(x),
        lambda m, x: x.half().masked_fill(x > 0, -1e9),
        lambda m, x: x[:, :1].expand_as(x).add_(1),
        lambda m, x: x @ x.mT.double(),
        lambda m, x: x.softmax(4),
        lambda m, x: F.instance_norm(x[..., :1, :1]),
        lambda m, x: F.conv_transpose2d(x, m.conv.weight, output_padding=1),
        lambda m, x: F.gelu(x.int()),
        lambda m, x: torch.sort(x, 7),
        lambda m, x: m.missing(x),
    ],
)
def test_what_pytorch_rejects_is_an_error(function):
    parts = {"conv": nn.Conv2d(4, 4, 3), "lstm": nn.LSTM(6, 3, batch_first=True)}
    assert verdict(function, **parts) == ("rejected", "")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, "read"), ({"eps": 0.5}, "read"), ({"momentum": None}, "rejected")],
)
def test_a_batch_norm_at_inference_keeps_pytorchs_checks(settings, expected):
    def normalise(m, x):
        norm = m.norm
        arrays = (norm.running_mean, norm.running_var, norm.weight, norm.bias)
        return F.batch_norm(x, *arrays, **settings)

    assert verdict(normalise, norm=nn.BatchNorm2d(4)) == (expected, "")
