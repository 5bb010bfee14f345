"""What the PyTorch and ONNX readers share: operators on numbered axes, turned into layers."""
