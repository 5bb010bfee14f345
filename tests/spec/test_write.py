"""Changing values in a spec's text."""

import pytest

from convplan.spec.source import parse
from convplan.spec.write import with_values

TEXT = """\
vars = { width = 1_000, depth = 2 }  # kept

[[layers]]
type   = 'relu'
Expect = [
  8,  # rows
  4,  # channels
]
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_only_what_differs_is_changed(newline):
    values = {
        ("vars", "width"): 1000,
        ("vars", "depth"): 3,
        ("layers", 0, "expect"): (8, 6),
        ("limits", "macs"): "1M",
    }
    written = with_values(parse("net.toml", TEXT.replace("\n", newline)), values)
    expected = TEXT.replace("= 2", "= 3").replace("4,", "6,") + '\n[limits]\nmacs = "1M"\n'
    assert written == expected.replace("\n", newline)
