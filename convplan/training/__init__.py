"""The GPU memory of one training step, as eager PyTorch takes it on CUDA.

`memory.py` counts bytes, `step.py` follows tensors through both passes, and `walks.py` feeds it a
spec's layers or a model's calls. `scripts.py` does the same for a script's whole step.
"""
