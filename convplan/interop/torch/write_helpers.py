"""The modules that PyTorch lacks. An exported file holds those that it uses."""

from convplan.interop.source import by_name

HELPERS = by_name('''
def without(parameter, norm):
    """A norm that does not learn its "weight" or its "bias"."""
    norm.register_parameter(parameter, None)
    return norm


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


class LinearAlong(nn.Linear):
    """A linear layer on an axis other than the last."""

    def __init__(self, in_features, out_features, bias=True, dim=1):
        super().__init__(in_features, out_features, bias)
        self.dim = dim

    def forward(self, x):
        return super().forward(x.movedim(self.dim, -1)).movedim(-1, self.dim)


class ChannelNorm(nn.LayerNorm):
    """A layer norm over the channels at each position."""

    def forward(self, x):
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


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


class Permute(nn.Module):
    def __init__(self, dims):
        super().__init__()
        self.dims = dims

    def forward(self, x):
        return x.permute(self.dims)


class Reshape(nn.Module):
    """Reshapes each sample of the batch."""

    def __init__(self, shape):
        super().__init__()
        self.shape = shape

    def forward(self, x):
        return x.reshape(x.shape[0], *self.shape)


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


class PixelShuffle(nn.Module):
    """nn.PixelShuffle for any number of spatial axes."""

    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def forward(self, x):
        batch, _, *sizes = x.shape
        rank = len(sizes)
        x = x.reshape(batch, -1, *[self.scale] * rank, *sizes)
        x = x.permute(0, 1, *(i for a in range(2, 2 + rank) for i in (a + rank, a)))
        return x.reshape(batch, -1, *(n * self.scale for n in sizes))


class PaddedMean(nn.Module):
    """An average pool whose uneven padding does not count in the mean."""

    def __init__(self, pad, pool):
        super().__init__()
        self.pad, self.pool = pad, pool

    def forward(self, x):
        return self.pool(self.pad(x)) / self.pool(self.pad(torch.ones_like(x)))
''')
