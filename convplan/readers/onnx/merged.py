"""Telling apart the arrays that PyTorch's exporters store once because they are equal.

In an untrained model, all norms of one width have equal weights. They are not shared for that.
"""

from collections.abc import Hashable
from dataclasses import replace

from convplan.readers.onnx.constants import ArrayKey, KnownTensor
from convplan.readers.onnx.scopes import OperatorPlace
from convplan.readers.onnx.survey import Consumer, Survey

_LARGEST_MERGED = 1024
"""The newer exporter merges no array with more values."""


def unmerged(
    array: KnownTensor, use: Consumer, place: OperatorPlace, survey: Survey
) -> KnownTensor:
    """The array, with a key of its own for this use if it may have been merged with another."""
    stored = array.stored
    if survey.producer != "pytorch" or stored is None or not isinstance(stored.key, ArrayKey):
        return array
    is_counted = stored.learned or survey.is_statistic(stored.name)
    if not is_counted or not _may_be_merged(array, survey):
        return array
    owner: Hashable
    if survey.marks_parameters:
        owner = (place.name or tuple(use.node.output), use.position)
    else:
        owner = use.node.input[use.position]  # the older one gives each its name by an Identity
    return replace(array, stored=stored._replace(key=stored.key._replace(use=owner)))


def _may_be_merged(array: KnownTensor, survey: Survey) -> bool:
    """True for one number throughout, and for a list whose values lie in another file."""
    if array.load is not None:
        return array.size > 0 and array.is_all(array.array.flat[0])
    is_list = array.size == max(array.dims, default=1)
    return survey.marks_parameters and is_list and array.size <= _LARGEST_MERGED
