"""What each type of value accepts, and how it words a refusal."""

import numpy as np
import pytest

from convplan import values
from convplan.diagnostics import SpecError
from convplan.layers import KINDS
from convplan.values import WrongValue, parse, validate

ROUND = "round it with round(), ceil() or divisible()"


@pytest.mark.parametrize(
    ("name", "given", "read"),
    [
        ("Count", 0.07 * 100, 7),
        ("Count", np.int64(3), 3),
        ("Number", 2, 2.0),
        ("Sizes", [3, 5.0], (3, 5)),
        ("Padding", " Same", "same"),
        ("Padding", [[0, 1], 2], ((0, 1), 2)),
        ("Pattern", [-1.0, 4], (-1, 4)),
        ("Names", "a", ("a",)),
        ("Integers", [-1] * 9, (-1,) * 9),
        ("AnyAxis", "c", "C"),
        ("Axes", ["h", -1], ("H", -1)),
    ],
)
def test_a_value_is_normalised(name, given, read):
    assert repr(parse(getattr(values, name), given)) == repr(read)


@pytest.mark.parametrize(
    ("name", "given", "expected", "help"),
    [
        ("Count", True, "a whole number of at least 1", None),
        ("Count", "3", "a whole number of at least 1", None),
        ("Count", 2.5, "a whole number of at least 1", ROUND),
        ("MaybeCount", None, "a whole number of at least 1", None),
        ("Sizes", [1, 2**41], "at most 2^40", None),
        ("Sizes", {1, 2}, "a whole number of at least 1, or one per axis", None),
        ("Number", float("nan"), "a finite number of at most 2^40", None),
        ("Number", 10**400, "a finite number of at most 2^40", None),
        ("Flag", 1, "true or false", None),
        ("Padding", "sme", "a whole number from 0, one per axis", 'did you mean "same"?'),
    ],
)
def test_a_refusal_says_what_is_expected(name, given, expected, help):
    with pytest.raises(WrongValue) as refusal:
        parse(getattr(values, name), given)
    assert refusal.value.expected.startswith(expected)
    assert refusal.value.help == help


def test_nothing_is_not_taken_for_a_key_that_is_left_out():
    with pytest.raises(SpecError, match=r"stride must be .*, not nothing"):
        validate(KINDS["max_pool"], {"type": "max_pool", "kernel": 2, "stride": None}, (), "pool")
