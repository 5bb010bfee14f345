"""Writing PyTorch source."""
