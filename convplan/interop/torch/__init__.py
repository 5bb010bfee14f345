"""PyTorch modules, in and out."""
