"""Sharing a search among processes."""

import os

import pytest

from convplan import workers
from convplan.diagnostics import CallError


@pytest.fixture(autouse=True)
def every_search_is_long(monkeypatch):
    monkeypatch.setattr(workers, "_SERIAL_SECONDS", 0)


def die_on_the_second_chunk(positions):
    if positions.start == 3:
        os._exit(1)


@pytest.mark.parametrize("count", [1, 2])
def test_each_position_comes_once_and_in_order(count):
    shares = []
    chunks = list(workers.in_chunks(list, 8, 3, count, shares.append))
    assert chunks == [[0, 1, 2], [3, 4, 5], [6, 7]]
    assert shares == [3 / 8, 6 / 8, 1]


def test_a_worker_that_dies_ends_the_search():
    with pytest.raises(CallError, match="was killed"):
        list(workers.in_chunks(die_on_the_second_chunk, 8, 3, 2, None))
