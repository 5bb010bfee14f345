"""The modules that PyTorch lacks. An exported file holds those that it uses."""

from convplan.writers.source import by_name

HELPERS = by_name('''
def without(parameter, norm):
    """A norm that does not learn its "weight" or its "bias"."""
    norm.register_parameter(parameter, None)
    return norm


def with_single_bias(recurrent):
    """A recurrent layer that learns one bias, as in Keras, in place of two."""
    for name, bias in list(recurrent.named_parameters()):
        if name.startswith("bias_hh"):
            delattr(recurrent, name)
            recurrent.register_buffer(name, torch.zeros_like(bias), persistent=False)
    return recurrent


def by_direction(state, directions):
    """From (batch, directions * units) to the (directions, batch, units) of nn.RNN."""
    return state.unflatten(1, (directions, -1)).transpose(0, 1).contiguous()


def side_by_side(state):
    """From the (directions, batch, units) of nn.RNN to (batch, directions * units)."""
    return state.transpose(0, 1).flatten(1)


class ResetBeforeGRU(nn.GRU):
    """A GRU whose reset gate acts before the recurrent product."""

    def forward(self, x, start=None):
        steps, outputs, states = x.unbind(1), [], []
        for direction, suffix in enumerate(["", "_reverse"][: 1 + self.bidirectional]):
            h = x.new_zeros(len(x), self.hidden_size)
            if start is not None:
                h = start[direction]
            seen = []
            for step in reversed(steps) if suffix else steps:
                given = self.gates(step, f"ih_l0{suffix}")
                recalled = self.gates(h, f"hh_l0{suffix}")
                reset = torch.sigmoid(given[0] + recalled[0])
                update = torch.sigmoid(given[1] + recalled[1])
                new = torch.tanh(given[2] + self.gates(reset * h, f"hh_l0{suffix}")[2])
                h = new + update * (h - new)
                seen.append(h)
            outputs.append(torch.stack(seen[::-1] if suffix else seen, dim=1))
            states.append(h)
        return torch.cat(outputs, dim=2), torch.stack(states)

    def gates(self, x, name):
        bias = getattr(self, f"bias_{name}", None)
        return F.linear(x, getattr(self, f"weight_{name}"), bias).chunk(3, dim=1)


class Abs(nn.Module):
    def forward(self, x):
        return x.abs()


class Clamp(nn.Module):
    def __init__(self, low=None, high=None):
        super().__init__()
        self.low, self.high = low, high

    def forward(self, x):
        return x.clamp(self.low, self.high)


class PReLUPerValue(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.weight = nn.Parameter(torch.full(shape, 0.25))

    def forward(self, x):
        return torch.prelu(x.flatten(1), self.weight.flatten()).view(x.shape)


class Scale(nn.Module):
    """A learned factor for each channel, and perhaps an offset."""

    def __init__(self, channels, bias=False):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels)) if bias else None

    def forward(self, x):
        shape = (-1, *[1] * (x.dim() - 2))
        x = x * self.weight.view(shape)
        return x if self.bias is None else x + self.bias.view(shape)


class Rescale(nn.Module):
    def __init__(self, scale=1.0, offset=0.0):
        super().__init__()
        self.scale, self.offset = scale, offset

    def forward(self, x):
        return x * self.scale + self.offset


class RescaleChannels(nn.Module):
    def __init__(self, scale=1.0, offset=0.0):
        super().__init__()
        self.register_buffer("scale", torch.tensor(scale), persistent=False)
        self.register_buffer("offset", torch.tensor(offset), persistent=False)

    def forward(self, x):
        shape = (-1, *[1] * (x.dim() - 2))
        return x * self.scale.view(shape) + self.offset.view(shape)


class Slice(nn.Module):
    def __init__(self, start=0, stop=None, step=1, dim=1):
        super().__init__()
        self.index = (*[slice(None)] * dim, slice(start, stop, step))

    def forward(self, x):
        return x[self.index]


class Crop(nn.Module):
    """Cuts (before, after) rows from each spatial axis."""

    def __init__(self, margins):
        super().__init__()
        self.index = (..., *(slice(a, -b or None) for a, b in margins))

    def forward(self, x):
        return x[self.index]


class PaddedMean(nn.Module):
    """An average pool whose uneven padding does not count in the mean."""

    def __init__(self, pad, pool):
        super().__init__()
        self.pad, self.pool = pad, pool

    def forward(self, x):
        return self.pool(self.pad(x)) / self.pool(self.pad(torch.ones_like(x)))
''')
