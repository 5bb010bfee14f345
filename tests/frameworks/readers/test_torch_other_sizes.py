"""A spec that was imported at one size is right at every other, or refuses it."""

import math

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402

import convplan as api  # noqa: E402
from benchmarks import sweep  # noqa: E402
from tests.frameworks.readers.test_torch_read import Net  # noqa: E402

INPUTS = ["1x4x24", "1x4x25", "1x4x48", "1x4x130", "3x4x24", "2x4x7", "1x4x1"]


def pad_to_eights(m, x):
    return m.conv(F.pad(x, (0, -x.size(2) % 8)))[..., : x.size(2) - 2]


def on_positions(m, x):
    waves = torch.arange(x.size(2))[:, None] * torch.ones(4)
    return m.conv(x + (waves @ m.conv.weight[..., 0]).T + torch.zeros_like(x))


def in_a_loop(m, x):
    return torch.stack([m.conv(x[..., i : i + 3]) for i in range(x.size(2) - 2)])


def by_type(m, x):
    return m.conv(x) if isinstance(x.size(2), int) else x


def with_a_message(m, x):
    torch._assert(x.dim() == 3, f"the input has {x.size(2)} steps and the shape {x.shape}")
    return m.conv(x)


def recurrent(m, x):
    return m.lstm(x.transpose(1, 2), (x.new_zeros(1, x.size(0), 3),) * 2)[0][:, -1]


FOLLOWED = [
    pad_to_eights,
    on_positions,
    recurrent,
    by_type,
    with_a_message,
    lambda m, x: x[..., :24].contiguous().view(-1),
    lambda m, x: m.conv(x[..., : (x.size(2) >> 1) + divmod(100, x.size(2))[1]]),
    lambda m, x: x.mT + F.embedding(torch.arange(x.size(2))[None], torch.ones(130, 4)),
    lambda m, x: m.conv(F.interpolate(x, size=math.ceil(x.size(2) / 3) + 2)),
    lambda m, x: m.conv(x).view(x.size(0), 2, 2, -1).transpose(1, 2).flatten(1),
    lambda m, x: x[..., -m.conv(x).size(-1) :] + m.conv(x),
    lambda m, x: F.avg_pool1d(m.conv(x), x.size(2) - 2).squeeze(-1) / x.numel() ** 0.5,
]
RIGHT_OR_REFUSED = [
    in_a_loop,
    lambda m, x: m.conv(x) if isinstance(x.size(2), int) and x.size(2) > 40 else x,
    lambda m, x: m.conv(x) if str(x.size(2)) in ("48", "96") else x,
    lambda m, x: m.conv(x) if f"at_{x.size(2)}" == "at_48" else x,
    lambda m, x: x[..., :24].view(-1),
    lambda m, x: F.avg_pool1d(x, 24).transpose(1, 2).view(-1),
    lambda m, x: x.mT + F.embedding(torch.arange(x.size(2)) + 1, torch.ones(130, 4)),
    lambda m, x: x.mT + F.embedding(torch.arange(x.size(2)) * 2, torch.ones(130, 4)),
    lambda m, x: m.conv(x) if x.size(2) > 100 else x,
    lambda m, x: m.conv(x[..., : int(0.75 * x.size(2))]),
    lambda m, x: m.conv(x).mean(2).squeeze(),
    lambda m, x: m.conv(x).view(len(x), -1),
    lambda m, x: m.conv(torch.cat(x.split(8, 2))),
    lambda m, x: m.conv(x @ torch.eye(x.size(2))),
    lambda m, x: m.conv(x[..., : torch.tensor(x.size(2)).item() - 1]),
    lambda m, x: m.conv(x[..., : x.stride(1) // 2]),
    lambda m, x: m.conv(x[..., : x.shape[1:].numel() // 8]),
    lambda m, x: m.conv(x[..., : int(torch.ones_like(x).sum()) // 8]),
    lambda m, x: m.conv(torch.cat([x, x[..., 24:]], 2)),
    lambda m, x: m.conv(torch.cat([x, x.new_zeros(x.size(0), 4, x.size(2) % 8)], 2)),
    lambda m, x: m.conv(x).expand(x[..., :0].size(0), 4, -1),
    lambda m, x: m.conv(x).transpose(0, 1).view(-1),
    lambda m, x: m.conv(torch.fft.rfft(x).abs()),
    lambda m, x: m.conv(torch.hstack([x[:, :2], x[:, 2:]])),
    lambda m, x: m.conv(x.repeat(1, 1, {24: 2}.get(x.size(2), 1))),
]


def net(function):
    return Net(function, conv=nn.Conv1d(4, 4, 3), lstm=nn.LSTM(4, 3, batch_first=True)).eval()


def words_at_other_sizes(model):
    spec = api.from_torch(model, f"{INPUTS[0]}:NCL")
    for input in INPUTS:
        try:
            expected = sweep.torch_figures(model, input, "cpu")
        except (RuntimeError, ValueError, IndexError):
            expected = {"fails": True}
        yield sweep.at_other_size(spec, expected | {"input": input}).word


@pytest.mark.parametrize("function", FOLLOWED)
def test_computed_sizes_are_followed(function):
    assert set(words_at_other_sizes(net(function))) <= {"followed", "fails too"}


@pytest.mark.parametrize("function", RIGHT_OR_REFUSED)
def test_no_size_is_answered_wrongly(function):
    own, *others = words_at_other_sizes(net(function))
    assert own in ("followed", "exact but opaque")
    assert set(others) <= {"followed", "refused", "fails too"}


def test_channels_stay_plain_numbers():
    model = net(lambda m, x: m.conv(x).reshape(x.size(0), m.conv(x).size(1) // 2, 2, -1).sum(2))
    assert "${" not in str(api.from_torch(model, "1x4x24:NCL"))


def test_a_branch_becomes_a_condition():
    spec = api.from_torch(net(lambda m, x: x if x.size(2) > 100 else m.conv(x)), "1x4x24:NCL")
    assert spec["conditions"] == ["${shape('input')[2] <= 100}"]
    assert api.check(spec, input="1x4x100")
    assert api.check(spec, input="1x4x101").diagnostics[0].rule == "other-size"


def runs(model, size):
    try:
        model(torch.zeros(1, 4, size))
    except (RuntimeError, ValueError, IndexError):
        return False
    return True


@pytest.mark.parametrize(
    ("function", "is_proved"),
    [
        (lambda m, x: x + F.interpolate(F.max_pool1d(x, 4), scale_factor=4), True),
        (lambda m, x: m.conv(x).view(1, -1, 20), True),
        (lambda m, x: F.instance_norm(m.conv(x)), False),
        (lambda m, x: x.view(1, -1, 8) if x.size(2) > 30 else m.conv(x), False),
    ],
)
def test_solve_input_gives_the_sizes_at_which_the_model_runs(function, is_proved):
    model = net(function)
    found = api.solve_input(model, input="1x4x26:NCL", range=(1, 50))
    assert list(found.axes[0].sizes) == [size for size in range(1, 51) if runs(model, size)]
    assert found.proved == is_proved


@pytest.mark.parametrize("train", [False, True])
@pytest.mark.parametrize("function", FOLLOWED + RIGHT_OR_REFUSED)
def test_a_search_that_spares_readings_takes_no_size_that_fails(function, train):
    def with_a_branch(m, x):
        return function(m, x) if x.size(2) % 50 else x.view(7, 7)

    model = net(with_a_branch)
    found = api.solve_input(model, input="1x4x24:NCL", range=(20, 140), train=train)
    assert not found.proved
    assert 24 in found.axes[0].sizes
    assert [size for size in found.axes[0].sizes if not runs(model, size)] == []


def test_solve_input_passes_over_sizes_at_which_nothing_comes_out():
    model = net(lambda m, x: x[..., : int(0.25 * x.size(2))])
    found = api.solve_input(model, input="1x4x26:NCL", range=(1, 9))
    assert list(found.axes[0].sizes) == [4, 5, 6, 7, 8, 9]
