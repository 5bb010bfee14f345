import math
import operator

from hypothesis import given
from hypothesis import strategies as st

from convplan.geometry import Shape
from convplan.graph.builder import Builder
from convplan.spec.expressions import evaluate

OPERATIONS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
TREES = st.recursive(
    st.sampled_from(["n", 1, 2, -3, 7]),
    lambda parts: st.tuples(st.sampled_from(OPERATIONS), parts, parts),
    max_leaves=8,
)


def worked_out(tree, n):
    if isinstance(tree, tuple):
        operation, left, right = tree
        return operation(worked_out(left, n), worked_out(right, n))
    return n if tree == "n" else tree


def length_of_an_input(length):
    builder = Builder()
    return builder.size(builder.input("x", Shape((length,), "")), 0), builder.graph.conditions


def at(size, length):
    """The value of a size's text, read as a spec's expression."""
    return evaluate(f"${{{size.text(lambda value: value.name)}}}", {"$shape": lambda _: [length]})


@given(TREES, st.integers(1, 30), st.integers(1, 30))
def test_a_formula_and_its_text_give_the_same_at_another_size(tree, first, second):
    n, conditions = length_of_an_input(first)
    try:
        size, expected = n + worked_out(tree, n), second + worked_out(tree, second)
    except ZeroDivisionError:
        return
    assert size.at(lambda _: Shape((second,), "")) == at(size, second) == expected
    assert conditions.assumed == []


def holds_at(conditions):
    return [n for n in range(1, 200) if all(at(size, n) for size in conditions.assumed)]


def test_a_branch_is_kept_as_the_condition_that_held():
    n, conditions = length_of_an_input(40)
    assert not n > 100
    assert n % 3
    assert holds_at(conditions) == [n for n in range(1, 101) if n % 3]


def test_a_plain_number_pins_what_it_was_computed_from():
    n, conditions = length_of_an_input(41)
    assert len(range(n // 8)) == 5
    assert holds_at(conditions) == list(range(40, 48))


def test_rounding_stays_a_formula():
    n, conditions = length_of_an_input(10)
    assert at(math.floor(0.75 * n), 30) == 22
    assert conditions.assumed == []
