"""Exporting a spec to Keras, and converting it with TensorFlow."""

import contextlib
import io
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

import convplan


def exported(spec):
    """The model that `convplan export` writes."""
    namespace = {"__name__": "exported"}
    exec(convplan.export(spec, "keras", target="tflite-micro"), namespace)
    return namespace["build"]()


def convert(spec):
    """The bytes of the .tflite file. An int8 network has int8 inputs and outputs too."""
    model, random = exported(spec), np.random.default_rng(0)
    # The converter stores equal arrays once and drops zeros, which training leaves none of.
    for weight in model.weights:
        weight.assign(weight + random.uniform(0.01, 0.05, weight.shape).astype("float32"))
    sample = None
    if spec.get("dtype") == "int8":
        sample = [random.normal(size=x.shape).astype("float32") for x in model.inputs]
    return convert_model(model, sample)


def convert_as_documented(model, sample):
    """The bytes of the .tflite file, from the very lines that the manual shows."""
    page = (Path(__file__).parents[2] / "docs" / "devices.md").read_text(encoding="utf-8")
    lines = page.partition("# convert.py\n")[2].partition("```")[0]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        model.save("model.keras")
        np.save("samples.npy", sample)
        with contextlib.redirect_stdout(io.StringIO()):
            exec(lines, {})
        return Path("model.tflite").read_bytes()


def convert_model(model, sample):
    """The bytes of the .tflite file: in int8 if there is a sample of inputs, or else in float32."""
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if sample is not None:
        converter.representative_dataset = lambda: [sample]
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = tf.int8
    with contextlib.redirect_stdout(io.StringIO()):
        return converter.convert()
