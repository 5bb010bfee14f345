"""Sequences of several lengths that are packed into one tensor, step by step.

The lengths decide the shapes, so these entries need their values.
"""

import torch
from torch import Tensor

from convplan.readers.errors import NoRule
from convplan.readers.torch.operators.composites import composite


@composite("pack_padded_sequence")
def _pack(input: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    own = lengths.tolist()
    samples, steps = input.shape[:2] if batch_first else input.shape[1::-1]
    if (
        len(own) != samples
        or own != sorted(own, reverse=True)
        or not 0 < own[-1] <= own[0] <= steps
    ):
        raise NoRule  # PyTorch says what is wrong with them
    is_held = torch.arange(own[0])[:, None] < torch.tensor(own)
    padded = input.transpose(0, 1) if batch_first else input
    rows = is_held.flatten().nonzero()[:, 0]
    return padded.flatten(0, 1).index_select(0, rows), is_held.sum(1)


@composite("pad_packed_sequence")
def _pad(
    data: Tensor, batch_sizes: Tensor, batch_first: bool, padding_value: float, total_length: int
) -> tuple[Tensor, Tensor]:
    sizes = batch_sizes.tolist()
    sizes += [0] * (total_length - len(sizes))
    is_held = torch.arange(sizes[0]) < torch.tensor(sizes)[:, None]
    rows = is_held.flatten().cumsum(0) - 1
    padded = data.index_select(0, rows).view(*is_held.shape, *data.shape[1:])
    padded = padded.masked_fill(
        ~is_held.view(*is_held.shape, *[1] * (data.dim() - 1)), padding_value
    )
    return (padded.transpose(0, 1) if batch_first else padded), is_held.sum(0)
