"""The common losses, as the operators that they consist of.

PyTorch's own rules for their shapes would take a second to import.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from convplan.readers.errors import NoRule
from convplan.readers.torch.operators.composites import composite

_LEAST_LOGARITHM = -100


def _need_usual(x: Tensor, reduction: str, *old_settings: Any) -> None:
    is_usual = reduction in ("none", "mean", "sum") and all(one is None for one in old_settings)
    if not (is_usual and x.is_floating_point() and x.dim()):
        raise NoRule


def _reduced(losses: Tensor, reduction: str, weight: Tensor | None = None) -> Tensor:
    if weight is not None:
        losses = losses * weight
    if reduction == "none":
        return losses
    return losses.mean() if reduction == "mean" else losses.sum()


# Distances


@composite("F.mse_loss")
def _mse_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None,
    reduction: str = "mean", weight: Tensor | None = None,
) -> Tensor:  # fmt: skip
    _need_usual(input, reduction, size_average, reduce, weight)
    return _reduced((input - target).square(), reduction)


@composite("F.l1_loss")
def _l1_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None,
    reduction: str = "mean", weight: Tensor | None = None,
) -> Tensor:  # fmt: skip
    _need_usual(input, reduction, size_average, reduce, weight)
    return _reduced((input - target).abs(), reduction)


@composite("F.huber_loss")
def _huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:  # fmt: skip
    _need_usual(input, reduction, weight)
    if delta <= 0:
        raise NoRule
    distance = (input - target).abs()
    near = distance.clamp(max=delta)
    return _reduced(near * (distance - near / 2), reduction)


@composite("F.smooth_l1_loss")
def _smooth_l1_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None,
    reduction: str = "mean", beta: float = 1.0,
) -> Tensor:  # fmt: skip
    _need_usual(input, reduction, size_average, reduce)
    return _huber_loss(input, target, reduction, beta) / beta


# Two classes


@composite("F.binary_cross_entropy")
def _binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: bool | None = None,
    reduce: bool | None = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    _need_usual(input, reduction, size_average, reduce)
    yes, no = (x.log().clamp(min=_LEAST_LOGARITHM) for x in (input, 1 - input))
    return _reduced((target - 1) * no - target * yes, reduction, weight)


@composite("F.binary_cross_entropy_with_logits")
def _binary_cross_entropy_with_logits(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: bool | None = None,
    reduce: bool | None = None, reduction: str = "mean", pos_weight: Tensor | None = None,
) -> Tensor:  # fmt: skip
    _need_usual(input, reduction, size_average, reduce)
    misses = functional.softplus(-input)
    if pos_weight is not None:
        misses = misses * (1 + (pos_weight - 1) * target)
    return _reduced((1 - target) * input + misses, reduction, weight)


# Many classes, which lie along axis 1


@composite("F.nll_loss")
def _nll_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: bool | None = None,
    ignore_index: int = -100, reduce: bool | None = None, reduction: str = "mean",
) -> Tensor:  # fmt: skip
    _need_usual(input, reduction, size_average, reduce)
    if input.dim() < 2 or target.dim() != input.dim() - 1:
        raise NoRule
    return _of_classes(input, target, weight, ignore_index, reduction, 0)


@composite("F.cross_entropy")
def _cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: bool | None = None,
    ignore_index: int = -100, reduce: bool | None = None, reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:  # fmt: skip
    _need_usual(input, reduction, size_average, reduce)
    if input.dim() < 2 or input.dim() - target.dim() not in (0, 1):
        raise NoRule
    logs = input.log_softmax(1)
    if target.dim() < input.dim():
        return _of_classes(logs, target, weight, ignore_index, reduction, label_smoothing)
    if label_smoothing:
        target = target * (1 - label_smoothing) + label_smoothing / input.size(1)
    return _reduced(-(_weighted(logs, weight) * target).sum(1), reduction)


def _weighted(logs: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return logs
    return logs * weight.view(-1, *[1] * (logs.dim() - 2))


def _of_classes(
    logs: Tensor, target: Tensor, weight: Tensor | None, ignored: int, reduction: str,
    smoothing: float,
) -> Tensor:  # fmt: skip
    """The target names one class for each position."""
    counts = target != ignored
    classes = target.long() * counts.long()
    shares = counted = counts.to(logs.dtype)
    if weight is not None:
        shares = counted * weight[classes]
    losses = -torch.gather(logs, 1, classes.unsqueeze(1)).squeeze(1) * shares
    if smoothing:
        losses = (1 - smoothing) * losses - smoothing * _weighted(logs, weight).mean(1) * counted
    if reduction == "mean":
        return losses.sum() / shares.sum()
    return _reduced(losses, reduction)
