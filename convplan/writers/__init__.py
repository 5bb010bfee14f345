"""Writing a plan for a framework. Only ONNX needs its own package for that."""
