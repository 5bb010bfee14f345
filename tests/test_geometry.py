"""Windows against a direct count of what they cover."""

from itertools import product

import pytest

from convplan.geometry import Window


@pytest.mark.parametrize(
    ("word", "pads"),
    [("valid", (0, 0)), ("half", (3, 3)), ("causal", (6, 0)), ("full", (6, 6)), ("same", (2, 3))],
)
def test_padding_words(word, pads):
    assert Window(3, 2, 3, word).pads(10) == pads


def test_unread_rows():
    for n, kernel, stride, before, after in product(
        range(4, 12), *[range(1, 5)] * 2, *[range(3)] * 2
    ):
        last_start = range(-before, n + after - kernel + 1, stride)[-1]
        unread = len(range(last_start + kernel, n))
        assert Window(kernel, stride, 1, (before, after)).unread(n) == unread


@pytest.mark.parametrize(
    ("window", "trims"),
    [
        (Window(3, 2, 1, "causal"), (0, 2)),
        (Window(3, 2, 1, (1, 0)), (1, 0)),
        (Window(5, 2, 1, "same"), (1, 2)),
    ],
)
def test_what_a_transposed_window_trims(window, trims):
    assert window.trims() == trims
