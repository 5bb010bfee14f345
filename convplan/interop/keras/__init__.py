"""Keras models, in and out."""

import sys


def is_keras_model(candidate: object) -> bool:
    """It imports nothing: whoever has a Keras model has imported Keras."""
    modules = [sys.modules.get(name) for name in ("keras", "tf_keras")]
    return any(isinstance(candidate, getattr(module, "Model", ())) for module in modules)
