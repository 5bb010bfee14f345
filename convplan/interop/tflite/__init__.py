"""Reading TensorFlow Lite files."""
