"""The layers that Keras lacks. An exported file holds those that it uses.

Each is registered as `convplan>KIND` and takes that kind's keys, so the reader knows it again.
"""

from convplan.interop.source import by_name

HELPERS = by_name('''
@keras.saving.register_keras_serializable("convplan", "scale")
class Scale(layers.Layer):
    """A learned factor for each channel, and perhaps an offset."""

    def __init__(self, bias=False, **kwargs):
        super().__init__(**kwargs)
        self.bias = bias

    def build(self, shape):
        self.gamma = self.add_weight(shape[-1:], "ones", name="gamma")
        if self.bias:
            self.beta = self.add_weight(shape[-1:], "zeros", name="beta")

    def call(self, x):
        return x * self.gamma + self.beta if self.bias else x * self.gamma


@keras.saving.register_keras_serializable("convplan", "conv")
class StridedDilatedConv(layers.Layer):
    """Keras's layer takes a stride or a dilation. This one convolves, then skips."""

    def __init__(self, filters, kernel, stride, dilation, groups, bias, **kwargs):
        super().__init__(**kwargs)
        self.filters, self.kernel, self.stride = filters, kernel, stride
        self.dilation, self.groups, self.bias = dilation, groups, bias

    def build(self, shape):
        self.w = self.add_weight((*self.kernel, shape[-1] // self.groups, self.filters))
        self.b = self.add_weight((self.filters,), "zeros") if self.bias else 0

    def call(self, x):
        x = ops.conv(x, self.w, dilation_rate=self.dilation) + self.b
        return x[(slice(None), *(slice(None, None, step) for step in self.stride))]


@keras.saving.register_keras_serializable("convplan", "conv_transpose")
class TransposedConv(layers.Layer):
    """With any groups and dilation: it spreads its input apart, then convolves."""

    def __init__(
        self, filters, kernel, stride, dilation, groups, bias, output_padding, **kwargs
    ):
        super().__init__(**kwargs)
        self.filters, self.kernel, self.stride = filters, kernel, stride
        self.dilation, self.groups, self.bias = dilation, groups, bias
        self.output_padding = output_padding

    def build(self, shape):
        self.w = self.add_weight((*self.kernel, shape[-1] // self.groups, self.filters))
        self.b = self.add_weight((self.filters,), "zeros") if self.bias else 0

    def call(self, x):
        sizes, w = x.shape[1:-1], self.w
        x = ops.pad(x, [(0, 0), *[(0, 1)] * len(sizes), (0, 0)])  # row n holds zeros
        for axis, n in enumerate(sizes):
            rows = np.full((n - 1) * self.stride[axis] + 1, n)
            rows[:: self.stride[axis]] = range(n)
            reach = self.dilation[axis] * (self.kernel[axis] - 1)
            around = (reach, reach + self.output_padding[axis])
            x = ops.take(x, np.pad(rows, around, constant_values=n), axis=axis + 1)
            w = ops.flip(w, axis)
        return ops.conv(x, w, dilation_rate=self.dilation) + self.b


@keras.saving.register_keras_serializable("convplan", "lrn")
class LocalResponseNorm(layers.Layer):
    def __init__(self, size, alpha, beta, k, **kwargs):
        super().__init__(**kwargs)
        self.size, self.alpha, self.beta, self.k = size, alpha, beta, k

    def call(self, x):
        around = (self.size // 2, (self.size - 1) // 2)
        squares = ops.pad(x * x, [*[(0, 0)] * (x.ndim - 1), around])
        total = sum(squares[..., i : i + x.shape[-1]] for i in range(self.size))
        return x / (self.k + self.alpha / self.size * total) ** self.beta


@keras.saving.register_keras_serializable("convplan", "channel_shuffle")
class ChannelShuffle(layers.Layer):
    def __init__(self, groups, **kwargs):
        super().__init__(**kwargs)
        self.groups = groups

    def call(self, x):
        order = np.arange(x.shape[-1]).reshape(self.groups, -1).T.flatten()
        return ops.take(x, order, axis=-1)


@keras.saving.register_keras_serializable("convplan", "pixel_shuffle")
class PixelShuffle(layers.Layer):
    """Trades channels for positions, in PyTorch's order."""

    def __init__(self, scale, **kwargs):
        super().__init__(**kwargs)
        self.scale = scale

    def call(self, x):
        _, *sizes, channels = x.shape
        rank = len(sizes)
        channels //= self.scale**rank
        x = ops.reshape(x, (-1, *sizes, channels, *[self.scale] * rank))
        pairs = (i for axis in range(1, rank + 1) for i in (axis, axis + rank + 1))
        x = ops.transpose(x, (0, *pairs, rank + 1))
        return ops.reshape(x, (-1, *(n * self.scale for n in sizes), channels))


@keras.saving.register_keras_serializable("convplan", "pad")
class Pad(layers.Layer):
    """Pads with rows of the input: mode "reflect", "edge" or "wrap"."""

    def __init__(self, padding, mode, **kwargs):
        super().__init__(**kwargs)
        self.padding, self.mode = padding, mode

    def call(self, x):
        for axis, pair in enumerate(self.padding, 1):
            rows = np.pad(np.arange(x.shape[axis]), pair, self.mode)
            x = ops.take(x, rows, axis=axis)
        return x


@keras.saving.register_keras_serializable("convplan", "avg_pool")
class PaddedMean(layers.Layer):
    """An average pool whose padding does not count in the mean."""

    def __init__(self, kernel, stride, padding, **kwargs):
        super().__init__(**kwargs)
        self.kernel, self.stride, self.padding = kernel, stride, padding

    def pool(self, x):
        x = ops.pad(x, [(0, 0), *self.padding, (0, 0)])
        return ops.average_pool(x, self.kernel, self.stride)

    def call(self, x):
        return self.pool(x) / self.pool(ops.ones_like(x))


@keras.saving.register_keras_serializable("convplan", "max_pool")
class DilatedMaxPool(layers.Layer):
    def __init__(self, kernel, stride, dilation, **kwargs):
        super().__init__(**kwargs)
        self.kernel, self.stride, self.dilation = kernel, stride, dilation

    def call(self, x):
        for axis, kernel in enumerate(self.kernel):
            taps = np.arange(kernel) * self.dilation[axis]
            starts = np.arange(0, x.shape[axis + 1] - taps[-1], self.stride[axis])
            windows = ops.take(x, starts[:, None] + taps, axis=axis + 1)
            x = ops.max(windows, axis=axis + 2)
        return x


@keras.saving.register_keras_serializable("convplan", "adaptive_avg_pool")
class AdaptiveMean(layers.Layer):
    """Pools to a fixed size, with PyTorch's windows."""

    def __init__(self, size, **kwargs):
        super().__init__(**kwargs)
        self.size = size

    def call(self, x):
        for axis, size in enumerate(self.size, 1):
            n, pooled = x.shape[axis], []
            for i in range(size):
                rows = np.arange(i * n // size, ((i + 1) * n + size - 1) // size)
                pooled.append(ops.mean(ops.take(x, rows, axis=axis), axis=axis))
            x = ops.stack(pooled, axis=axis)
        return x


@keras.saving.register_keras_serializable("convplan", "adaptive_max_pool")
class AdaptiveMax(layers.Layer):
    """Pools to a fixed size, with PyTorch's windows."""

    def __init__(self, size, **kwargs):
        super().__init__(**kwargs)
        self.size = size

    def call(self, x):
        for axis, size in enumerate(self.size, 1):
            n, pooled = x.shape[axis], []
            for i in range(size):
                rows = np.arange(i * n // size, ((i + 1) * n + size - 1) // size)
                pooled.append(ops.max(ops.take(x, rows, axis=axis), axis=axis))
            x = ops.stack(pooled, axis=axis)
        return x


@keras.saving.register_keras_serializable("convplan", "upsample")
class Interpolate(layers.Layer):
    """Resamples to a size or by a scale, as PyTorch's function of this name."""

    def __init__(self, mode, size=None, scale=None, align_corners=False, **kwargs):
        super().__init__(**kwargs)
        self.mode, self.size, self.scale = mode, size, scale
        self.align_corners = align_corners

    def positions(self, axis, n):
        size = int(n * self.scale[axis]) if self.scale else self.size[axis]
        step = 1 / self.scale[axis] if self.scale else n / size
        rows = np.arange(size, dtype="float32")
        if self.align_corners:
            return rows * ((n - 1) / max(size - 1, 1))
        if self.mode == "linear":
            return rows if size == n else (rows + 0.5) * step - 0.5
        return np.floor((rows + 0.5 * (self.mode == "nearest_exact")) * step)

    def call(self, x):
        for axis, n in enumerate(x.shape[1:-1], 1):
            share, rows = np.modf(self.positions(axis - 1, n).clip(0, n - 1))
            low = ops.take(x, rows.astype(int), axis=axis)
            if self.mode != "linear":
                x = low
                continue
            high = ops.take(x, np.minimum(rows + 1, n - 1).astype(int), axis=axis)
            share = share.reshape(-1, *[1] * (x.ndim - 1 - axis))
            x = low + ops.multiply(high - low, share)
        return x
''')
