"""Building a spec in Keras, and converting it with TensorFlow."""

import contextlib
import io
from functools import partial
from unittest import mock

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import convplan

_KERAS_NAMES = {"hardswish": "hard_silu", "hardsigmoid": "hard_sigmoid"}


def exported(spec):
    """The model that `convplan export` writes."""
    namespace = {"__name__": "exported"}
    exec(convplan.export(spec, "keras"), namespace)
    with mock.patch("keras.Input", partial(keras.Input, batch_size=1)):
        return namespace["build"]()


def by_hand(spec):
    """The model as people write it: padding in numbers is a ZeroPadding layer."""
    plan = convplan.plan(spec)
    inputs = {name: keras.Input(x.dims, batch_size=1) for name, x in plan.inputs.items()}
    tensors = dict(inputs)
    for layer in plan.layers:
        y = _layer(layer, *(tensors[name] for name in layer.from_))
        tensors[layer.name] = _activated(getattr(layer.settings, "activation", "identity"), y)
    return keras.Model(list(inputs.values()), [tensors[plan.tensors[y]] for y in plan.outputs])


def _activated(name, x):
    if name == "identity":
        return x
    if name == "leaky_relu":
        return layers.LeakyReLU(0.01)(x)
    if name == "prelu":
        return layers.PReLU(shared_axes=list(range(1, len(x.shape))))(x)
    return layers.Activation(_KERAS_NAMES.get(name, name))(x)


def _layer(layer, x, *others):
    settings, kind = layer.settings, layer.type
    rank = len(x.shape) - 2
    if hasattr(settings, "kernel"):
        return _sliding(layer, x)
    if others:
        return getattr(layers, {"concat": "Concatenate"}.get(kind, kind.title()))()([x, *others])
    makers = {
        "dense": lambda: layers.Dense(settings.units, use_bias=settings.bias),
        "batch_norm": layers.BatchNormalization,
        "flatten": layers.Flatten,
        "identity": layers.Identity,
        "dropout": lambda: layers.Dropout(0.5),
        "reshape": lambda: layers.Reshape(layer.shape),
        "rescale": lambda: layers.Rescaling(settings.scale, settings.offset),
        "global_avg_pool": lambda: _sized(
            "GlobalAveragePooling", rank, keepdims=settings.keep_dims
        ),
        "global_max_pool": lambda: _sized("GlobalMaxPooling", rank, keepdims=settings.keep_dims),
        "pad": lambda: _sized("ZeroPadding", rank, settings.padding),
        "crop": lambda: _sized("Cropping", rank, settings.margin),
        "upsample": lambda: _upsampling(layer),
    }
    return makers[kind]()(x) if kind in makers else _activated(kind, x)


def _sized(name, rank, *arguments, **keys):
    return getattr(layers, f"{name}{rank}D")(*arguments, **keys)


def _upsampling(layer):
    """UpSampling2D would become TILE for "nearest", which the runtime has no kernel for."""
    mode = "bilinear" if layer.settings.mode == "linear" else "nearest"
    return layers.Resizing(*layer.output.spatial, interpolation=mode)


def _sliding(layer, x):
    settings, shape = layer.settings, layer.input_shapes[0]
    rank, windows = shape.spatial_rank, settings.windows(shape)
    kernel, stride, dilation, _, _ = zip(*windows, strict=True)
    keys = {"strides": stride, "padding": "same" if settings.padding == "same" else "valid"}
    if settings.padding not in ("same", "valid"):
        pads = tuple(window.pads(n) for window, n in zip(windows, shape.spatial, strict=True))
        if any(map(any, pads)):
            x = _sized("ZeroPadding", rank, pads if rank > 1 else pads[0])(x)
    if layer.type.endswith("pool"):
        name = "MaxPooling" if layer.type == "max_pool" else "AveragePooling"
        return _sized(name, rank, kernel, **keys)(x)
    keys |= {"dilation_rate": dilation, "use_bias": settings.bias}
    if layer.type == "depthwise_conv":
        return _sized("DepthwiseConv", rank, kernel, depth_multiplier=settings.multiplier, **keys)(
            x
        )
    if layer.type == "conv_transpose":
        return getattr(layers, f"Conv{rank}DTranspose")(settings.filters, kernel, **keys)(x)
    return _sized("Conv", rank, settings.filters, kernel, groups=settings.groups, **keys)(x)


def convert(spec, build):
    """The bytes of the .tflite file. An int8 network has int8 inputs and outputs too."""
    model, random = build(spec), np.random.default_rng(0)
    # The converter stores equal arrays once and drops zeros, which training leaves none of.
    for weight in model.weights:
        weight.assign(weight + random.uniform(0.01, 0.05, weight.shape).astype("float32"))
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if spec.get("dtype") == "int8":
        sample = [random.normal(size=x.shape).astype("float32") for x in model.inputs]
        converter.representative_dataset = lambda: [sample]
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = tf.int8
    with contextlib.redirect_stdout(io.StringIO()):
        return converter.convert()
