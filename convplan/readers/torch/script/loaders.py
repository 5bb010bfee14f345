"""Giving a script the few batches that stand for all of its data."""

import copy
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import data

from convplan.readers.torch.calls import Call, tensors_in
from convplan.readers.torch.private import without_modes
from convplan.readers.torch.script.progress import Progress
from convplan.readers.watcher import TRAINS

_MOST_REPEATS = 1000
_LARGE_SAMPLE = 2**13
"""Values."""
_MOST_LARGE_SAMPLES = 32
_MOST_SEARCHED = 2**26
"""Values of one array."""


class Loaders:
    """A loader that trains gives a few batches, and then its last. The run ends with that.

    One that only evaluates gives its first batch again and again, since the script may count them.
    """

    def __init__(self, progress: Progress) -> None:
        self.batch_sizes: list[int] = []
        """Of each batch that has been given, where it is known."""
        self.has_left_out_last = False
        self._progress = progress
        self._training: dict[data.DataLoader[Any], int] = {}  # with their numbers of samples

    def batches(self, loader: data.DataLoader[Any], real: Iterator[Any]) -> Iterator[Any]:
        progress, samples = self._progress, _number_of_samples(loader)
        if not (samples and loader.batch_size and progress.is_followed):
            return real
        return _WithLength(self._batches(loader, samples), len(loader))

    def _batches(self, loader: Any, samples: int) -> Iterator[Any]:
        progress, full = self._progress, samples // loader.batch_size
        rest = 0 if loader.drop_last else samples % loader.batch_size
        if loader in self._training and progress.are_enough(progress.steps):
            progress.watcher.stop(TRAINS)  # another epoch would show nothing new
        steps_before, progress.last_batch = progress.steps, 0
        coming = iter(loader.batch_sampler)
        given = trained = 0
        batch = None
        evaluates = False
        while given < full:
            if evaluates and given >= _MOST_REPEATS:
                progress.has_cut_data = True
                break
            if evaluates:
                progress.note_guess()
            else:
                batch = self._fetched(loader, next(coming), with_extremes=trained == 1)
            calls, steps = progress.model_calls, progress.steps
            self.batch_sizes.append(loader.batch_size)
            yield copy.copy(batch)
            given += 1
            evaluates = progress.model_calls > calls and progress.steps == steps_before
            if progress.steps > steps:
                trained += 1
                self._training[loader], progress.awaits_loader = samples, True
                if progress.are_enough(trained):
                    break
        if rest:
            yield from self._last(loader, next(coming, [*islice(loader.sampler, rest)])[:rest])
        if progress.steps > steps_before and trained > 1:
            progress.watcher.stop(TRAINS)
        progress.awaits_loader = False

    def _fetched(self, loader: Any, rows: list[int], with_extremes: bool) -> Any:
        """Pictures are slow to load, so a few fill a batch once the script is about to train."""
        if with_extremes:
            rows = [*_rows_with_extremes(loader), *rows][: len(rows)]
        samples = _samples(loader.dataset, rows[:_MOST_LARGE_SAMPLES])
        if len(rows) <= _MOST_LARGE_SAMPLES:
            return loader.collate_fn(samples)
        if self._progress.watcher.optimised and type(samples) is list and _is_large(samples[0]):
            self._progress.watcher.mute()
            return loader.collate_fn(list(islice(cycle(samples), len(rows))))
        return loader.collate_fn(_samples(loader.dataset, rows))

    def _last(self, loader: Any, rows: list[int]) -> Iterator[Any]:
        progress = self._progress
        if len(set(self._training.values())) > 1 and loader in self._training:
            self.has_left_out_last = True  # of two that run side by side, only one may get there
            return
        batch = self._fetched(loader, rows, with_extremes=loader in self._training)
        self.batch_sizes.append(len(rows))
        progress.last_batch = len(rows) if len(loader) > 1 else 0
        yield batch
        progress.last_batch = 0


class _WithLength(Iterator[Any]):
    def __init__(self, batches: Iterator[Any], length: int) -> None:
        self._batches = batches
        self._length = length

    def __next__(self) -> Any:
        return next(self._batches)

    def __len__(self) -> int:
        return self._length


def _number_of_samples(loader: Any) -> int:
    """0 where the loader does not cut a known number of them into batches."""
    is_plain = type(loader.batch_sampler) is data.BatchSampler
    if is_plain and not isinstance(loader.dataset, data.IterableDataset):
        with suppress(TypeError):
            return len(loader.sampler)
    return 0


def _samples(dataset: Any, rows: Sequence[int]) -> Any:
    if fetch := getattr(dataset, "__getitems__", None):
        return fetch(rows)
    return [dataset[row] for row in rows]


def _is_large(sample: object) -> bool:
    parts = list(sample.values()) if isinstance(sample, dict) else sample
    return sum(x.numel() for x in tensors_in(parts) if x.is_floating_point()) > _LARGE_SAMPLE


def _rows_with_extremes(loader: Any) -> list[int]:
    """Those with the largest and the least labels and ids, of a data set that is in memory.

    They go through the script's own code, so what it makes of its labels need not be known.
    """
    dataset, sampler = loader.dataset, loader.sampler
    if type(sampler) is data.SubsetRandomSampler:
        rows = np.asarray(sampler.indices)
    elif type(sampler) in (data.RandomSampler, data.SequentialSampler):
        rows = np.arange(len(sampler.data_source))
    else:
        return []
    inner = rows
    with without_modes():
        while isinstance(dataset, data.Subset):
            inner = np.asarray(dataset.indices)[inner]
            dataset = dataset.dataset
        columns = list(_columns(dataset))
    most = [rows[largest[inner].argmax()] for _, largest in columns]
    least = [rows[smallest[inner].argmin()] for smallest, _ in columns]
    return list(dict.fromkeys(map(int, [*reversed(most), *reversed(least)])))


def _columns(dataset: Any) -> Iterator[tuple[Any, Any]]:
    """For each array that may hold labels or ids: the least and the largest value of each row."""
    things = [*getattr(dataset, "__dict__", {}).values(), *getattr(dataset, "tensors", ())]
    for pairs in [dataset, *things]:
        if isinstance(pairs, list) and pairs and isinstance(pairs[0], tuple):
            things.append([pair[-1] for pair in pairs])
    for thing in things:
        is_list = isinstance(thing, list) and thing and isinstance(thing[0], int | float)
        if not (is_list or hasattr(thing, "__array__")) or isinstance(thing, np.memmap):
            continue
        with suppress(TypeError, ValueError, RuntimeError):  # it is no array of numbers
            if np.prod(np.shape(thing)) > _MOST_SEARCHED or len(thing) != len(dataset):
                continue
            table = np.asarray(thing).reshape(len(dataset), -1)
            if table.dtype.kind in "iu":
                yield table.min(1), table.max(1)
            elif table.dtype.kind == "f":  # labels stand in a table's first or last column
                yield from ((column, column) for column in (table[:, 0], table[:, -1]))


class Slices:
    """The same for a script that cuts its batches from a tensor, as in `labels[i : i + 32]`."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._seen: dict[tuple[object, ...], tuple[int, Tensor]] = {}

    def with_extremes(self, call: Call, part: Any) -> Any:
        """A part that a line has cut in an earlier step too, with other values, is a batch."""
        whole, rows = call.args
        is_labels = type(whole) is Tensor and whole.dtype in (torch.int64, torch.int32)
        is_by_rows = isinstance(rows, slice) or getattr(rows, "dtype", None) is torch.int64
        if not (is_labels and is_by_rows and part.dim() == whole.dim() and part.numel() > 1):
            return part
        caller = sys._getframe(2)
        key = caller.f_code, caller.f_lasti, whole.shape
        steps, earlier = self._seen.setdefault(key, (self._progress.steps, part))
        if steps == self._progress.steps or whole.numel() > _MOST_SEARCHED or whole.is_meta:
            return part
        if part.data_ptr() == earlier.data_ptr() or _is_ordered(part):
            return part
        if isinstance(rows, Tensor) and part.equal(earlier):
            return part
        table, part = whole.reshape(len(whole), -1), part.clone()
        part[-1], part[0] = whole[table.amin(1).argmin()], whole[table.amax(1).argmax()]
        return part


def _is_ordered(values: Tensor) -> bool:
    """Lengths and offsets may have to stay in their order."""
    if values.dim() > 1:
        return False
    rises = values.diff()
    return bool((rises > 0).all() or ((rises <= 0).all() and rises.any()))
