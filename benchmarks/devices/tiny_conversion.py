"""Saving and converting Keras models, each at its own batch size and at a fixed one."""

import keras
import numpy as np
from tensorflow.lite.python.convert_phase import ConverterError

from benchmarks.devices.conversion import convert_as_documented, convert_model


def with_batch_of_one(model):
    inputs = [keras.Input(x.shape[1:], batch_size=1, dtype=x.dtype) for x in model.inputs]
    if len(inputs) == 1:
        return keras.models.clone_model(model, input_tensors=inputs[0])
    return keras.models.clone_model(model, input_tensors=inputs)


def converted(model, sample):
    if len(sample) == 1 and sample[0].dtype == "float32":
        return convert_as_documented(model, sample[0])
    return convert_model(model, sample)


def save(model, folder, name):
    """Writes NAME.keras, and NAME.tflite or else the converter's refusal in NAME.error."""
    if (folder / f"{name}.keras").exists():
        return
    random = np.random.default_rng(0)
    # The converter stores equal arrays once and drops zeros, which training leaves none of.
    for weight in model.weights:
        weight.assign(weight + random.normal(0, 0.03, weight.shape).astype("float32"))
    # Positive numbers serve as an embedding's indices too.
    sample = [random.uniform(0, 4, (1, *x.shape[1:])).astype(x.dtype) for x in model.inputs]
    try:
        (folder / f"{name}.tflite").write_bytes(converted(model, sample))
    except (ConverterError, RuntimeError) as error:
        (folder / f"{name}.error").write_text(str(error))
    model.save(folder / f"{name}.keras")


def convert_all(models, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, build in models.items():
        print(name, flush=True)
        keras.backend.clear_session()  # so that a layer's name does not depend on earlier models
        keras.utils.set_random_seed(0)
        model = build()
        save(model, folder, name)
        if model.inputs[0].shape[0] is None:
            save(with_batch_of_one(model), folder, f"{name}.fixed")
