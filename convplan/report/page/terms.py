"""What the page's headings and signs mean, for a reader who has never used convplan."""

from collections.abc import Container

from convplan.report.svg import safe

TERMS = {
    "Params": "Parameters: the values that training learns.",
    "Buffers": "Values that are stored but not learned, such as a batch norm's running statistics.",
    "MACs": "Multiply-accumulates in one forward pass: each is a multiplication and an addition.",
    "% MACs": "The share of the network's MACs.",
    "% params": "The share of the network's parameters.",
    "FLOPs": "Floating-point operations: two for each MAC, plus biases, activations and the like.",
    "Field": "The receptive field: how many input positions, along each axis, one output value "
    "depends on. It says “whole” where that is all of the input.",
    "Dtype": "The type of the numbers in the layer's output.",
    "at least": "An opaque layer is an operator that convplan has no rule for. Its work is "
    "unknown, so a sum that includes it is only a lower bound.",
    "Stride": "How far apart on the input two neighbouring outputs are.",
    "Memory": "The size of the layer's output.",
    "Live memory": "The size of all the tensors that must be held while a layer runs.",
    "Peak activations": "The largest live memory of any layer. Weights are not included.",
    "Trainable": "The parameters that are not frozen.",
    "Training memory": "The most GPU memory that one step of training takes in PyTorch.",
    "Kept": "The memory that a layer holds from the forward pass until its backward pass.",
    "Flash": "The size of the model's file on the target, without the runtime's own code.",
    "RAM": "The memory that the target's runtime must be given for tensors and bookkeeping.",
}
"""By the heading that each explains."""

_SIGNS = {
    "conv 3×3 /2": "A 3×3 kernel with stride 2. Likewise, d2 is a dilation of 2, and g32 is "
    "32 groups.",
    "block ×3": "Three copies in a row, each with its own weights unless it is marked as shared.",
    "k, M, G": "Thousand, million and billion. A KiB is 1,024 bytes, and a MiB is 1,024 KiB.",
}


def render_terms(headings: Container[str]) -> str:
    """A glossary of the signs, and of those terms that are among the page's headings."""
    terms = {term: meaning for term, meaning in TERMS.items() if term in headings} | _SIGNS
    entries = (f"<dt>{term}</dt><dd>{safe(meaning)}</dd>" for term, meaning in terms.items())
    return f'<dl class="terms">{"".join(entries)}</dl>'
