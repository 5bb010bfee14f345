"""Compares `flash` and `ram` with TensorFlow's converter and with TFLite Micro."""
