"""The layers that Keras lacks. An exported file holds those that it uses.

Each is registered as `convplan>KIND` and takes that kind's keys, so the reader knows it again.
"""

from convplan.writers.source import by_name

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


@keras.saving.register_keras_serializable("convplan", "conv_transpose_with")
class TransposedConvWith(layers.Layer):
    """Its weights are inputs. Outside a layer, Keras 3.10 can't run this operation."""

    def __init__(self, strides=1, dilation_rate=1, output_padding=None, **kwargs):
        super().__init__(**kwargs)
        self.strides, self.dilation_rate = strides, dilation_rate
        self.output_padding = output_padding

    def call(self, inputs):
        x, *weights = inputs
        kernel, *bias = sorted(weights, key=ops.ndim, reverse=True)
        x = ops.conv_transpose(
            x,
            ops.swapaxes(kernel, -1, -2),
            self.strides,
            output_padding=self.output_padding,
            dilation_rate=self.dilation_rate,
        )
        return x + bias[0] if bias else x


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

    def __init__(
        self,
        mode,
        size=None,
        scale=None,
        align_corners=False,
        antialias=False,
        **kwargs,
    ):
        super().__init__(**kwargs)
        self.mode, self.size, self.scale = mode, size, scale
        self.align_corners, self.antialias = align_corners, antialias

    def taps(self, axis, n):
        """For each output: the rows that it is mixed from, and the share of each."""
        size = int(n * self.scale[axis]) if self.scale else self.size[axis]
        step = 1 / self.scale[axis] if self.scale else n / size
        points = np.arange(size, dtype="float32")[:, None]
        if self.mode.startswith("nearest"):
            return np.floor((points + 0.5 * (self.mode == "nearest_exact")) * step), 1
        if size == n and (self.mode == "linear" or self.antialias):
            return points, 1
        if self.align_corners:
            step = (n - 1) / (size - 1) if size > 1 else 0
        centres = (points + 0.5) * step - 0.5
        if self.align_corners and not self.antialias:
            centres = points * step
        width = max(step, 1) if self.antialias else 1
        reach = int(np.ceil(width * (2 if self.mode == "cubic" else 1)))
        rows = np.floor(centres) + np.arange(1 - reach, 1 + reach)
        shares = self.filter(np.abs(rows - centres) / width)
        if self.antialias:
            shares *= (rows >= 0) & (rows < n)
        return rows, shares / shares.sum(1, keepdims=True)

    def filter(self, d):
        if self.mode == "linear":
            return np.maximum(1 - d, 0)
        a = -0.5 if self.antialias else -0.75
        far = a * (((d - 5) * d + 8) * d - 4) * (d < 2)
        return np.where(d < 1, ((a + 2) * d - a - 3) * d * d + 1, far)

    def call(self, x):
        for axis, n in enumerate(x.shape[1:-1], 1):
            rows, shares = self.taps(axis - 1, n)
            shape = (*rows.shape, *[1] * (x.ndim - 1 - axis))
            shares = np.broadcast_to(shares, rows.shape).reshape(shape)
            x = ops.take(x, rows.clip(0, n - 1).astype(int), axis=axis)
            x = ops.sum(ops.multiply(x, shares.astype("float32")), axis=axis + 1)
        return x


@keras.saving.register_keras_serializable("convplan", "frames")
class Frames(layers.Layer):
    """Cuts an axis into frames, which run along a new last axis."""

    def __init__(self, axis, size, step, **kwargs):
        super().__init__(**kwargs)
        self.axis, self.size, self.step = axis, size, step

    def call(self, x):
        starts = np.arange(0, x.shape[self.axis] - self.size + 1, self.step)
        x = ops.take(x, starts[:, None] + np.arange(self.size), axis=self.axis)
        return ops.moveaxis(x, self.axis + 1, -1)


@keras.saving.register_keras_serializable("convplan", "top_k")
class TopK(layers.Layer):
    """The k largest or smallest values along an axis, and their positions."""

    def __init__(self, k, axis, largest=True, **kwargs):
        super().__init__(**kwargs)
        self.k, self.axis, self.largest = k, axis, largest

    def call(self, x):
        order = ops.argsort(-x if self.largest else x, axis=self.axis)
        indices = ops.take(order, np.arange(self.k), axis=self.axis)
        return ops.take_along_axis(x, indices, axis=self.axis), indices


@keras.saving.register_keras_serializable("convplan", "gather")
class GatherElements(layers.Layer):
    """As torch.gather, whose indices may be shorter than its input on any axis."""

    def __init__(self, axis, elementwise=True, **kwargs):
        super().__init__(**kwargs)
        self.axis = axis

    def call(self, inputs):
        x, indices = inputs
        part = [slice(size) for size in indices.shape]
        part[self.axis] = slice(None)
        indices = ops.mod(indices, x.shape[self.axis])
        return ops.take_along_axis(x[tuple(part)], indices, axis=self.axis)


@keras.saving.register_keras_serializable("convplan", "parameter")
class Parameter(layers.Layer):
    """A learned tensor. It ignores its input, which ties it into the model."""

    def __init__(self, shape, start=0.0, deviation=0.0, **kwargs):
        super().__init__(**kwargs)
        first = keras.initializers.RandomNormal(start, deviation)
        self.value = self.add_weight(shape, first)

    def call(self, x):
        return ops.copy(self.value)


@keras.saving.register_keras_serializable("convplan", "constant")
class Constant(layers.Layer):
    """These values, or else a weight that is not learned. It ignores its input."""

    def __init__(self, shape, values=None, start=0.0, **kwargs):
        super().__init__(**kwargs)
        if values is None:
            first = keras.initializers.Constant(start)
            self.value = self.add_weight(shape, first, trainable=False)
        else:
            self.value = np.resize(values, shape).astype(self.dtype)

    def call(self, x):
        return ops.copy(ops.convert_to_tensor(self.value))


@keras.saving.register_keras_serializable("convplan", "for_each_sample")
class ForEachSample(layers.Layer):
    """Stretches its first input, whose batch size is 1, to the batch of its second."""

    def call(self, inputs):
        x, like = inputs
        return ops.broadcast_to(x, (ops.shape(like)[0], *x.shape[1:]))


@keras.saving.register_keras_serializable("convplan", "keep")
class Keep(layers.Layer):
    """Passes its first input on. The others keep their layers in the model."""

    def call(self, inputs):
        return inputs[0]


class Recurrent(layers.Layer):
    """With PyTorch's two biases. It returns its output, and then its last states."""

    def __init__(
        self,
        units,
        bidirectional=False,
        sequences=True,
        bias=True,
        single_bias=False,
        **kwargs,
    ):
        super().__init__(**kwargs)
        self.units, self.sequences = units, sequences
        self.directions = ["forward", "backward"] if bidirectional else ["forward"]
        self.bias, self.single_bias = bias, single_bias

    def build(self, x_shape):
        width, self.arrays = self.gates * self.units, []
        for _ in self.directions:
            kernel = self.add_weight((x_shape[-1], width))
            recurrent = self.add_weight((self.units, width), "orthogonal")
            wanted = self.bias, self.bias and not self.single_bias
            biases = [self.add_weight((width,), "zeros") if w else 0 for w in wanted]
            self.arrays.append([kernel, recurrent, *biases])

    def run(self, x, states, kernel, recurrent, bias, recurrent_bias):
        def recall(hidden):
            return ops.matmul(hidden, recurrent) + recurrent_bias

        outputs = []
        for given in ops.unstack(ops.matmul(x, kernel) + bias, axis=1):
            states = self.step(given, recall, *states)
            outputs.append(states[0])
        return ops.stack(outputs, axis=1), states

    def call(self, x, hidden=None, cell=None):
        runs = []
        for number, direction in enumerate(self.directions):
            own = slice(number * self.units, (number + 1) * self.units)
            states = [state[:, own] for state in (hidden, cell) if state is not None]
            if not states:
                states = [ops.zeros((ops.shape(x)[0], self.units))] * self.states
            steps = ops.flip(x, 1) if direction == "backward" else x
            y, states = self.run(steps, states, *self.arrays[number])
            y = ops.flip(y, 1) if direction == "backward" else y
            runs.append([y if self.sequences else states[0], *states])
        return [ops.concatenate(both, axis=-1) for both in zip(*runs, strict=True)]

    def compute_output_shape(self, x_shape):
        state = (x_shape[0], self.units * len(self.directions))
        y = (*x_shape[:2], state[1]) if self.sequences else state
        return [y, *[state] * self.states]


@keras.saving.register_keras_serializable("convplan", "lstm")
class LSTM(Recurrent):
    gates, states = 4, 2

    def step(self, given, recall, hidden, cell):
        admit, forget, new, show = ops.split(given + recall(hidden), 4, axis=-1)
        cell = ops.sigmoid(forget) * cell + ops.sigmoid(admit) * ops.tanh(new)
        return [ops.sigmoid(show) * ops.tanh(cell), cell]


@keras.saving.register_keras_serializable("convplan", "gru")
class GRU(Recurrent):
    gates, states = 3, 1

    def __init__(self, units, reset_after=True, **kwargs):
        super().__init__(units, **kwargs)
        self.reset_after = reset_after

    def step(self, given, recall, hidden):
        given = ops.split(given, 3, axis=-1)
        recalled = ops.split(recall(hidden), 3, axis=-1)
        reset, update = (ops.sigmoid(given[i] + recalled[i]) for i in (0, 1))
        if self.reset_after:
            new = ops.tanh(given[2] + reset * recalled[2])
        else:
            new = ops.tanh(given[2] + recall(reset * hidden)[:, -self.units :])
        return [new + update * (hidden - new)]


@keras.saving.register_keras_serializable("convplan", "rnn")
class RNN(Recurrent):
    gates, states = 1, 1

    def __init__(self, units, nonlinearity="tanh", **kwargs):
        super().__init__(units, **kwargs)
        self.nonlinearity = keras.activations.get(nonlinearity)

    def step(self, given, recall, hidden):
        return [self.nonlinearity(given + recall(hidden))]
''')
