"""Following a PyTorch script through its first training steps, without computing them.

What a model gives is a tensor without values, and so is all that the script computes from that.
One tracer writes all of it down, from the first call of a model to the last backward pass.
"""
