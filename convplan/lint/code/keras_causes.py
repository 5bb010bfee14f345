"""Causes of the exceptions that Keras raises as a model is built. It says only the shapes."""

import ast
import math
import re
from collections.abc import Iterator

from convplan.geometry import Dims
from convplan.lint.code.model import Explanation, Suggestion
from convplan.lint.code.sources import Snippet
from convplan.text import dims

_WRAPPER = "TimeDistributed"
_WRONG_RANK = re.compile(r"expected (min_)?ndim=|Kernel shape must have the same length")


def keras_cause(text: str, failing: Snippet) -> Explanation | None:
    return _reshape(text, failing) or _time_distributed(text, failing)


def _shape_after(words: str, text: str) -> Dims:
    """The sizes in the first brackets after some words, without the batch's."""
    match = re.search(rf"(?:{words})[^(]*\(([^)]*)\)", text)
    return tuple(map(int, re.findall(r"\d+", match[1]))) if match else ()


def _calls_before(failing: Snippet, callee: str) -> Iterator[Snippet]:
    """Those in the same function, or at the top of the file, the latest first."""
    nodes = ast.walk(failing.function or failing.file.tree)
    calls = [failing.of(node) for node in nodes if isinstance(node, ast.Call)]
    for call in sorted(calls, key=lambda call: -call.node.lineno):
        if call.callee == callee and call.node.lineno < failing.node.lineno:
            yield call


def _names(node: ast.AST) -> list[str]:
    return [one.id for one in ast.walk(node) if isinstance(one, ast.Name)]


def _reshape(text: str, failing: Snippet) -> Explanation | None:
    given, target = _shape_after("input_shape=", text), _shape_after("target_shape=", text)
    if "total size of the tensor must be unchanged" not in text or not (given and target):
        return None
    values = math.prod(given)
    note = f"{dims(given)} is {values:,} values, and {dims(target)} would be {math.prod(target):,}"
    suggestions = [Suggestion("make the Reshape's sizes multiply to those that arrive")]
    if "-1" not in text and values % math.prod(target[:-1]) == 0:
        sizes = (*target[:-1], values // math.prod(target[:-1]))
        suggestions = [Suggestion(f"reshape to {sizes}")]
    declared = next(_calls_before(failing, "Input"), None)
    shape = declared and declared.argument(0, "shape")
    if declared is None or shape is None:
        return Explanation(suggestions, notes=[note])
    own = _names(shape.node)
    twice = [name for name in own if own.count(name) > 1]
    sizes_call = failing.node.func if isinstance(failing.node, ast.Call) else failing.node
    arguments = sizes_call.args if isinstance(sizes_call, ast.Call) else [failing.node]
    others = [name for one in arguments for name in _names(one) if name not in own]
    if twice and others:
        words = f"the Input names {twice[0]} twice, and never {others[-1]}: correct one of the two"
        suggestions.insert(0, Suggestion(words))
    else:
        suggestions.append(Suggestion("correct the Input, if its sizes are not the ones meant"))
    return Explanation(suggestions, notes=[note], related=[declared.related("the Input is made")])


def _time_distributed(text: str, failing: Snippet) -> Explanation | None:
    if f"`{_WRAPPER}` Layer should be passed" in text:
        words = f"{_WRAPPER} needs steps: give the recurrent layer before it return_sequences=True"
        return Explanation([Suggestion(words), Suggestion("use the layer without the wrapper")])
    if not _WRONG_RANK.search(text):
        return None
    given = _shape_after("and input of shape|Full shape received", text)
    if _WRAPPER in failing.text:
        words = (
            f"{_WRAPPER} takes the first axis for the steps, which leaves its layer {dims(given)}: "
            "give the Input an axis of steps, as in (frames, height, width, channels)"
        )
        return Explanation([Suggestion(words), Suggestion("use the layer without the wrapper")])
    earlier = next(_calls_before(failing, _WRAPPER), None)
    is_recurrent = "expected ndim=3" in text
    if earlier and is_recurrent and len(given) > 2:
        words = f"each step is a map of {dims(given[1:])}: put {_WRAPPER}(Flatten()) before it"
    elif earlier and is_recurrent and _has_bare_flatten(failing, earlier):
        words = f"Flatten has merged the steps: write {_WRAPPER}(Flatten())"
    elif not is_recurrent and (len(given) == 4 or (earlier and len(given) == 3)):
        words = f"it gets {given[0]} steps of {dims(given[1:])}: wrap it in {_WRAPPER}(…)"
    else:
        return None
    return Explanation([Suggestion(words)])


def _has_bare_flatten(failing: Snippet, since: Snippet) -> bool:
    return any(call.node.lineno > since.node.lineno for call in _calls_before(failing, "Flatten"))
