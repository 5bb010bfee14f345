"""Small Keras models, written as the TinyML tutorials write them.

Most leave the batch size free, as Keras does by default. Some use layers that TFLite Micro can't
run, so that refusals are measured too.
"""

import keras
from keras import layers

MODELS = {}


def listed(build):
    MODELS[build.__name__] = build
    return build


def _stack(shape, *steps, batch_size=None):
    return keras.Sequential([keras.Input(shape, batch_size=batch_size), *steps])


def _classes(count):
    return layers.Dense(count, activation="softmax")


def _conv(filters, kernel=3, activation="relu", **keys):
    return layers.Conv2D(filters, kernel, padding="same", activation=activation, **keys)


def _normed(x, layer, activation):
    return layers.Activation(activation)(layers.BatchNormalization()(layer(x)))


# Speech


@listed
def keyword_tiny_conv():
    return _stack(
        (1960,),
        layers.Reshape((49, 40, 1)),
        _conv(8, (10, 8), strides=2),
        layers.Dropout(0.5),
        layers.Flatten(),
        _classes(4),
    )


@listed
def keyword_resized():
    return _stack(
        (62, 65, 1),
        layers.Resizing(32, 32),
        layers.Normalization(mean=0.3, variance=2.0),
        layers.Conv2D(8, 3, activation="relu"),
        layers.Conv2D(16, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Flatten(),
        layers.Dense(16, activation="relu"),
        layers.Dense(8),
    )


@listed
def keyword_depthwise():
    inputs = keras.Input((49, 10, 1), batch_size=1)
    x = _normed(inputs, _conv(32, (5, 3), None, strides=(2, 1)), "relu")
    for _ in range(2):
        x = _normed(x, layers.DepthwiseConv2D(3, padding="same"), "relu")
        x = _normed(x, layers.Conv2D(32, 1), "relu")
    return keras.Model(inputs, _classes(12)(layers.GlobalAveragePooling2D()(x)))


@listed
def keyword_temporal_resnet():
    inputs = keras.Input((98, 20))
    x = layers.Conv1D(16, 3, padding="same", use_bias=False)(inputs)
    for filters in (24, 32):
        y = _normed(x, layers.Conv1D(filters, 9, strides=2, padding="same"), "relu")
        y = layers.BatchNormalization()(layers.Conv1D(filters, 9, padding="same")(y))
        shortcut = _normed(x, layers.Conv1D(filters, 1, strides=2), "relu")
        x = layers.ReLU()(layers.Add()([shortcut, y]))
    return keras.Model(inputs, _classes(12)(layers.GlobalAveragePooling1D()(x)))


@listed
def keyword_dense():
    return _stack(
        (25, 10),
        layers.Flatten(),
        layers.Dense(64, activation="relu"),
        layers.Dropout(0.2),
        layers.Dense(64, activation="relu"),
        _classes(6),
    )


@listed
def keyword_rows_as_steps():
    return _stack(
        (40, 16, 1),
        _conv(8, strides=(1, 2)),
        layers.Reshape((40, -1)),
        layers.Dense(24, activation="relu"),
        layers.GlobalMaxPooling1D(),
        _classes(5),
    )


@listed
def keyword_gru():
    """Unrolled: a loop does not convert at a free batch, and crashes calibration at a fixed one."""
    return _stack((6, 13), layers.GRU(16, unroll=True), _classes(4))


@listed
def wake_separable():
    return _stack(
        (64, 20),
        layers.SeparableConv1D(32, 11, strides=2, padding="same", activation="relu"),
        layers.SeparableConv1D(32, 7, padding="same", use_bias=False),
        layers.BatchNormalization(),
        layers.ReLU(),
        layers.SeparableConv1D(32, 5, dilation_rate=2, activation="relu"),
        layers.GlobalAveragePooling1D(),
        layers.Dense(1, activation="sigmoid"),
    )


@listed
def wake_depthwise():
    inputs = x = keras.Input((30, 40))
    for kernel in (3, 5):
        x = layers.DepthwiseConv1D(kernel, use_bias=False)(x)
        x = _normed(x, layers.Conv1D(32, 1), "relu")
    x = layers.DepthwiseConv1D(3, strides=2, padding="same", depth_multiplier=2)(x)
    return keras.Model(inputs, _classes(3)(layers.Flatten()(layers.ReLU()(x))))


@listed
def wake_raw_audio():
    return _stack(
        (4000,),
        layers.Reshape((-1, 1)),
        layers.Conv1D(8, 40, strides=8, activation="relu"),
        layers.MaxPooling1D(4),
        layers.Conv1D(16, 3, activation="relu"),
        layers.AveragePooling1D(4),
        layers.GlobalMaxPooling1D(keepdims=True),
        layers.Flatten(),
        _classes(2),
    )


@listed
def sound_dilated():
    return _stack(
        (32, 24, 1),
        _conv(8),
        _conv(8, dilation_rate=2),
        layers.Conv2D(12, 3, dilation_rate=3),
        layers.BatchNormalization(),
        layers.ReLU(),
        layers.DepthwiseConv2D(3, dilation_rate=2, padding="same", activation="relu"),
        layers.GlobalMaxPooling2D(),
        _classes(10),
    )


# Motion and other sensors


@listed
def gesture_wand():
    return _stack(
        (128, 3, 1),
        _conv(8, (4, 3)),
        layers.MaxPooling2D((3, 3)),
        layers.Dropout(0.1),
        _conv(16, (4, 1)),
        layers.MaxPooling2D((3, 1), padding="same"),
        layers.Flatten(),
        layers.Dense(16, activation="relu"),
        _classes(4),
    )


@listed
def gesture_dense():
    return _stack(
        (357,),
        layers.Dense(40, activation="relu"),
        layers.Dense(12, activation="tanh"),
        _classes(3),
    )


@listed
def gesture_channels_first():
    return _stack(
        (6, 100),
        layers.Permute((2, 1)),
        layers.Conv1D(12, 5, activation="relu"),
        layers.AveragePooling1D(3, strides=2, padding="same"),
        layers.Conv1D(12, 5, activation="relu"),
        layers.GlobalAveragePooling1D(),
        _classes(5),
    )


@listed
def activity_conv():
    return _stack(
        (128, 9),
        layers.Conv1D(16, 3, activation="relu"),
        layers.Conv1D(16, 3, activation="relu"),
        layers.Dropout(0.5),
        layers.MaxPooling1D(2),
        layers.Flatten(),
        layers.Dense(20, activation="relu"),
        _classes(6),
    )


@listed
def activity_two_sensors():
    inputs = [keras.Input((64, 3)), keras.Input((32, 3))]
    ends = []
    for x in inputs:
        x = layers.Conv1D(12, 5, padding="same", activation="relu")(x)
        ends.append(layers.GlobalMaxPooling1D()(x))
    return keras.Model(inputs, _classes(6)(layers.Concatenate()(ends)))


@listed
def activity_lstm():
    """Unrolled, since a loop crashes the converter's calibration."""
    return _stack((6, 6), layers.LSTM(16, unroll=True), _classes(6), batch_size=1)


@listed
def activity_mixer():
    inputs = keras.Input((32, 6))
    x = layers.Dense(16)(inputs)
    y = layers.Permute((2, 1))(layers.LayerNormalization()(x))
    y = layers.Permute((2, 1))(layers.Dense(32, activation="relu")(y))
    x = layers.Add()([x, y])
    return keras.Model(inputs, _classes(6)(layers.GlobalAveragePooling1D()(x)))


@listed
def weather_regression():
    return _stack(
        (3,),
        layers.Normalization(mean=[12.0, 0.6, 1.1], variance=[40.0, 0.1, 0.4]),
        layers.Dense(12, activation="elu"),
        layers.Dense(1),
    )


@listed
def gas_gelu():
    return _stack((16,), layers.Dense(32, activation="gelu"), _classes(4))


@listed
def battery_layer_norm():
    return _stack(
        (20,), layers.Dense(32), layers.LayerNormalization(), layers.ReLU(), layers.Dense(1)
    )


@listed
def intent_embedding():
    inputs = keras.Input((24,), dtype="int32")
    x = layers.GlobalAveragePooling1D()(layers.Embedding(200, 16)(inputs))
    return keras.Model(inputs, _classes(5)(x))


# Heartbeats and other series


@listed
def ecg_norm_after_relu():
    steps = []
    for filters in (8, 16):
        steps.append(layers.Conv1D(filters, 7, padding="same", activation="relu"))
        steps += [layers.BatchNormalization(), layers.MaxPooling1D(3, strides=2, padding="same")]
    return _stack((187, 1), *steps, layers.Flatten(), _classes(5))


@listed
def ecg_leaky():
    return _stack(
        (256, 2),
        layers.ZeroPadding1D(2),
        layers.Conv1D(8, 5),
        layers.LeakyReLU(0.1),
        layers.Conv1D(16, 5, strides=2),
        layers.PReLU(shared_axes=[1]),
        layers.Cropping1D((3, 3)),
        layers.GlobalAveragePooling1D(),
        _classes(2),
    )


@listed
def ecg_excited():
    inputs = keras.Input((180, 1))
    x = _normed(inputs, layers.Conv1D(16, 7, padding="same"), "swish")
    gate = layers.GlobalAveragePooling1D(keepdims=True)(x)
    gate = layers.Dense(16, activation="sigmoid")(layers.Dense(4, activation="relu")(gate))
    x = layers.Multiply()([x, gate])
    return keras.Model(inputs, _classes(5)(layers.GlobalMaxPooling1D()(x)))


@listed
def series_inception():
    inputs = keras.Input((96, 4))
    narrow = layers.Conv1D(8, 1, use_bias=False)(inputs)
    ends = [layers.Conv1D(8, kernel, padding="same")(narrow) for kernel in (5, 11, 23)]
    ends.append(layers.Conv1D(8, 1)(layers.MaxPooling1D(3, strides=1, padding="same")(inputs)))
    x = _normed(ends, layers.Concatenate(), "relu")
    return keras.Model(inputs, _classes(4)(layers.GlobalAveragePooling1D()(x)))


@listed
def tcn_residual():
    inputs = keras.Input((100, 3))
    x = layers.Conv1D(12, 1)(inputs)
    for rate in (1, 2, 4):
        y = _normed(x, layers.Conv1D(12, 3, padding="causal", dilation_rate=rate), "relu")
        x = layers.Add()([x, layers.SpatialDropout1D(0.1)(y)])
    last_step = layers.Flatten()(layers.Cropping1D((99, 0))(x))
    return keras.Model(inputs, layers.Dense(1)(last_step))


@listed
def tcn_gated():
    inputs = keras.Input((64, 1), batch_size=1)
    x = layers.Conv1D(8, 2, padding="causal")(inputs)
    for rate in (2, 4):
        keys = {"padding": "causal", "dilation_rate": rate}
        signal = layers.Conv1D(8, 2, activation="tanh", **keys)(x)
        gate = layers.Conv1D(8, 2, activation="sigmoid", **keys)(x)
        x = layers.Add()([x, layers.Conv1D(8, 1)(layers.Multiply()([signal, gate]))])
    return keras.Model(inputs, layers.Conv1D(1, 1)(x))


@listed
def tcn_centred():
    return _stack(
        (125, 4),
        layers.Conv1D(16, 3, padding="same", dilation_rate=2, activation="relu"),
        layers.Conv1D(16, 3, dilation_rate=4, activation="relu"),
        layers.Dense(3, activation="softmax"),
    )


# Anomalies


@listed
def anomaly_dense():
    inputs = x = keras.Input((160,))
    for units in (64, 8, 64):
        x = _normed(x, layers.Dense(units), "relu")
    return keras.Model(inputs, layers.Dense(160)(x))


@listed
def anomaly_norm_after_relu():
    return _stack(
        (33,),
        layers.BatchNormalization(),
        layers.Dense(16, activation="relu"),
        layers.BatchNormalization(),
        layers.Dense(8),
        layers.PReLU(),
        layers.Dense(33, activation="sigmoid"),
    )


@listed
def anomaly_transposed_1d():
    return _stack(
        (144, 1),
        layers.Conv1D(16, 7, strides=2, padding="same", activation="relu"),
        layers.Conv1D(8, 7, strides=2, padding="same", activation="relu"),
        layers.Conv1DTranspose(8, 7, strides=2, padding="same", activation="relu"),
        layers.Conv1DTranspose(1, 4, strides=2),
    )


@listed
def anomaly_upsampled_1d():
    return _stack(
        (32, 3),
        layers.Conv1D(8, 3, padding="same", activation="relu"),
        layers.MaxPooling1D(2),
        layers.UpSampling1D(2),
        layers.Conv1D(3, 3, padding="same"),
    )


@listed
def autoencoder_transposed():
    return _stack(
        (28, 28, 1),
        _conv(8, strides=2),
        _conv(8, strides=2),
        layers.Flatten(),
        layers.Dense(8),
        layers.Dense(7 * 7 * 8, activation="relu"),
        layers.Reshape((7, 7, 8)),
        layers.Conv2DTranspose(8, 3, strides=2, padding="same", activation="relu"),
        layers.Conv2DTranspose(1, 3, strides=2, padding="same", activation="sigmoid"),
    )


@listed
def autoencoder_nearest():
    return _stack(
        (24, 24, 1),
        _conv(8),
        layers.MaxPooling2D(),
        _conv(4),
        layers.UpSampling2D(),
        _conv(1, activation="sigmoid"),
        batch_size=1,
    )


# Images


@listed
def digits_lenet():
    return _stack(
        (28, 28),
        layers.Reshape((28, 28, 1)),
        layers.ZeroPadding2D(2),
        layers.Conv2D(6, 5, activation="tanh"),
        layers.AveragePooling2D(2),
        layers.Conv2D(16, 5, activation="tanh"),
        layers.AveragePooling2D(2),
        layers.Reshape((-1,)),
        layers.Dense(32, activation="tanh"),
        _classes(10),
    )


@listed
def digits_all_conv():
    return _stack(
        (20, 20, 1),
        layers.Rescaling(1 / 127.5, offset=-1),
        _conv(12, strides=2),
        layers.BatchNormalization(),
        _conv(16, strides=2),
        layers.GlobalAveragePooling2D(keepdims=True),
        layers.Conv2D(10, 1),
        layers.Flatten(),
        layers.Softmax(),
    )


@listed
def person_separable():
    return _stack(
        (64, 64, 3),
        layers.Rescaling(1 / 255),
        _conv(8, strides=2),
        layers.SeparableConv2D(16, 3, padding="same", activation="relu"),
        layers.SeparableConv2D(24, 3, strides=2, depth_multiplier=2, use_bias=False),
        layers.BatchNormalization(),
        layers.ReLU(6),
        layers.GlobalAveragePooling2D(),
        _classes(2),
    )


@listed
def person_padded():
    """The first three paddings are what "same" would add, and the last two are not."""
    return _stack(
        (48, 48, 1),
        layers.ZeroPadding2D(((0, 1), (0, 1))),
        layers.Conv2D(8, 3, strides=2, activation="relu"),
        layers.ZeroPadding2D(1),
        layers.Conv2D(8, 3, activation="relu"),
        layers.ZeroPadding2D(1),
        layers.DepthwiseConv2D(3, activation="relu6"),
        layers.ZeroPadding2D(1),
        layers.Conv2D(16, 3, strides=2, activation="relu"),
        layers.ZeroPadding2D(1),
        layers.MaxPooling2D(3, strides=2),
        layers.GlobalMaxPooling2D(keepdims=True),
        layers.Flatten(),
        _classes(2),
    )


@listed
def person_inverted_residual():
    inputs = keras.Input((48, 48, 3))
    x = _normed(inputs, _conv(8, 3, None, strides=2), "hard_swish")
    y = _normed(x, layers.Conv2D(24, 1, use_bias=False), "hard_swish")
    y = _normed(y, layers.DepthwiseConv2D(5, padding="same", use_bias=False), "relu6")
    gate = layers.GlobalAveragePooling2D(keepdims=True)(y)
    gate = _conv(24, 1, "hard_sigmoid")(_conv(8, 1)(gate))
    y = layers.BatchNormalization()(layers.Conv2D(8, 1)(layers.Multiply()([y, gate])))
    x = layers.GlobalAveragePooling2D()(layers.Add()([x, y]))
    return keras.Model(inputs, _classes(2)(x))


@listed
def image_excited():
    inputs = keras.Input((32, 32, 3))
    x = _conv(16, activation="swish")(inputs)
    gate = layers.Dense(4, activation="relu")(layers.GlobalAveragePooling2D()(x))
    gate = layers.Reshape((1, 1, 16))(layers.Dense(16, activation="sigmoid")(gate))
    x = _conv(16, strides=2)(layers.Multiply()([x, gate]))
    return keras.Model(inputs, _classes(10)(layers.GlobalAveragePooling2D()(x)))


@listed
def image_inception():
    inputs = keras.Input((32, 32, 3))
    x = _conv(12, strides=2)(inputs)
    pooled = layers.AveragePooling2D(3, strides=1, padding="same")(x)
    ends = [_conv(8, 1)(x), _conv(8)(_conv(4, 1)(x)), _conv(4, 1)(pooled)]
    ends.append(_conv(4, (5, 1))(_conv(4, (1, 5))(x)))
    x = layers.GlobalAveragePooling2D()(layers.Concatenate()(ends))
    return keras.Model(inputs, _classes(10)(x))


@listed
def image_grouped():
    return _stack(
        (32, 32, 3),
        _conv(16, strides=2),
        _conv(16, groups=4),
        layers.GlobalAveragePooling2D(),
        _classes(10),
    )


@listed
def image_preactivated():
    inputs = keras.Input((32, 32, 3), batch_size=1)
    x = _conv(12, 3, None)(inputs)
    for _ in range(2):
        y = layers.ReLU()(layers.BatchNormalization()(x))
        x = layers.Add()([x, _conv(12, 3, None)(y)])
    x = layers.Flatten()(layers.AveragePooling2D(8)(x))
    return keras.Model(inputs, _classes(10)(x))


@listed
def image_pointwise_dense():
    inputs = keras.Input((32, 32, 3))
    x = layers.Conv2D(16, 4, strides=4)(inputs)
    y = layers.DepthwiseConv2D(5, padding="same")(x)
    y = layers.Dense(16)(layers.Dense(48, activation="relu")(y))
    x = layers.GlobalAveragePooling2D()(layers.Average()([x, y]))
    return keras.Model(inputs, _classes(10)(x))


@listed
def face_two_heads():
    inputs = keras.Input((24, 24, 3))
    x = layers.PReLU(shared_axes=[1, 2])(layers.Conv2D(10, 3)(inputs))
    x = layers.LeakyReLU(0.1)(layers.Conv2D(16, 3)(layers.MaxPooling2D()(x)))
    return keras.Model(inputs, [_conv(2, 1, "softmax")(x), layers.Conv2D(4, 1)(x)])


@listed
def unet_transposed():
    inputs = keras.Input((32, 32, 1))
    skip = _conv(8)(inputs)
    x = _conv(16)(layers.MaxPooling2D()(skip))
    x = _normed(x, layers.Conv2DTranspose(8, 2, strides=2), "relu")
    x = _conv(8)(layers.Concatenate()([x, skip]))
    return keras.Model(inputs, _conv(1, 1, "sigmoid")(x))


@listed
def unet_cropped():
    inputs = keras.Input((38, 38, 1))
    skip = layers.Conv2D(8, 3, activation="relu")(inputs)
    x = layers.Conv2D(16, 3, activation="relu")(layers.MaxPooling2D()(skip))
    x = layers.UpSampling2D(interpolation="bilinear")(x)
    x = layers.Concatenate()([layers.Cropping2D(2)(skip), x])
    return keras.Model(inputs, _conv(2, 1, None)(x))


@listed
def unet_nearest():
    inputs = keras.Input((32, 32, 3))
    skip = _conv(8)(inputs)
    x = layers.UpSampling2D()(_conv(8, strides=2)(skip))
    return keras.Model(inputs, _conv(1, 1, "sigmoid")(layers.Add()([x, skip])))


@listed
def unet_resized():
    inputs = keras.Input((32, 32, 3), batch_size=1)
    skip = _conv(8)(inputs)
    x = layers.Resizing(32, 32, interpolation="nearest")(_conv(8, strides=2)(skip))
    return keras.Model(inputs, _conv(3, 1, "softmax")(layers.Concatenate()([x, skip])))


@listed
def mobilenet_v1():
    return keras.applications.MobileNet((64, 64, 3), alpha=0.25, weights=None, classes=2)


@listed
def mobilenet_v2_trunk():
    whole = keras.applications.MobileNetV2((64, 64, 3), alpha=0.35, weights=None, classes=2)
    x = whole.get_layer("block_6_expand_relu").output
    return keras.Model(whole.input, _conv(3, 1, "softmax")(x))


@listed
def mobilenet_v3():
    return keras.applications.MobileNetV3Small((64, 64, 3), alpha=0.35, weights=None, classes=2)
