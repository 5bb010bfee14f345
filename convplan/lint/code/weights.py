"""Warnings about weights that no optimiser gets, or that get no gradient."""

import ast
import math
import re
from collections.abc import Iterator

from convplan.diagnostics import Diagnostic, Edit
from convplan.graph.code import Part, UnusedWeights, is_users_file
from convplan.graph.nodes import Node
from convplan.lint.code.model import CodeModel, Explanation, Suggestion, Warned
from convplan.lint.code.sources import Snippet
from convplan.lint.code.written import assignment, has_users_constructor, label_of, made_at
from convplan.text import count, listed

_MAKING = re.compile("^forward$|init|reset|build|make|setup|optimizers")
"""The methods that name a layer without being another use of it."""


def unregistered(model: CodeModel, with_libraries: bool) -> Iterator[Warned]:
    """One warning for each list, and one for each other layer."""
    groups: dict[object, tuple[Node, list[int]]] = {}
    for node in model.trace.graph.nodes:
        stored = [claim.stored for claim in node.claims.values()]
        sizes = [math.prod(one.dims) for one in stored if one.learned and not one.name]
        if sizes:
            part = model.written(node).origin.part
            key: object = node
            if part and part.parent and part.holder:
                key = _holder_path(part)
            groups.setdefault(key, (node, []))[1].extend(sizes)
    for node, sizes in groups.values():
        written = model.written(node)
        if with_libraries or written.is_editable:
            yield _unregistered(model, node, count(sum(sizes), "parameter"))


def _holder_path(part: Part) -> str:
    """The attribute that holds the list, as `encoder.branches`."""
    owner = part.parent.path if part.parent else ""
    attribute = part.path.removeprefix(owner).lstrip(".").partition(".")[0]
    return f"{owner}.{attribute}".lstrip(".")


def _unregistered(model: CodeModel, node: Node, parameters: str) -> Warned:
    written = model.written(node)
    part, lost = written.origin.part, "model.parameters() lacks"
    at = written.made or written.called
    if part and part.holder == "forward":
        message = f"{part.class_name} is made in forward, so {lost} its {parameters}"
        suggestion = Suggestion("make it once, in __init__, and assign it to self")
    elif part and part.parent and part.holder:
        path = _holder_path(part)
        held = assignment(part.parent, path.rpartition(".")[2], model.sources)
        container = "ModuleDict" if part.holder == "dict" else "ModuleList"
        message = f"{path} is a plain {part.holder}, so {lost} its layers' {parameters}"
        edits = _wrapped(held, container, written.made) if held else []
        suggestion = Suggestion(f"hold the layers in nn.{container}", edits)
        at = held or at
    elif part and part.holder:
        message = f"{part.class_name} is no part of the model, so {lost} its {parameters}"
        suggestion = Suggestion("assign it to self in __init__")
    else:
        message = f"{lost} {parameters} that {written.label} uses"
        suggestion = Suggestion("assign the nn.Parameter to self, or hold it in nn.ParameterList")
    return Warned(Diagnostic("", message, layer=node.name), node, Explanation([suggestion], at))


def _wrapped(held: Snippet, container: str, made: Snippet | None) -> list[Edit]:
    """The container comes from where the layers do: `nn.` or `torch.nn.`."""
    package = "nn."
    if made and made.text.startswith("torch.nn."):
        package = "torch.nn."
    if isinstance(held.node, ast.Tuple):
        return []
    if held.text in ("[]", "{}"):
        return [held.replaced(f"{package}{container}()")]
    return [held.before(f"{package}{container}("), held.after(")")]


def unused(model: CodeModel, with_libraries: bool) -> Iterator[Warned]:
    """Auxiliary heads run only in training, so the other mode is read before anything is said."""
    idle = [one for one in model.trace.unused if one.size and (with_libraries or _is_users(one))]
    idle = [one for one in idle if not _is_used_elsewhere(model, one)]
    if not idle:
        return
    other = model.at(model.inputs, not model.training)
    if other and other.graph.errors and model.inputs[0][0] == 1:
        other = model.at(model.with_batch(2), not model.training)  # for the batch norms
    if other is None:
        return
    if other.graph.errors or other.graph.description:
        return  # what runs in that mode is not known
    idle_there = {one.path for one in other.unused}
    by_site: dict[object, tuple[Snippet | None, list[UnusedWeights]]] = {}
    for one in idle:
        if one.path in idle_there:
            snippet = _site(model, one)
            site = snippet.span[:2] if snippet else one.part
            _, group = by_site.setdefault(site, (snippet, []))
            group.append(one)
    for snippet, group in by_site.values():
        yield _unused(model, snippet, group)


def _is_used_elsewhere(model: CodeModel, weights: UnusedWeights) -> bool:
    """True where another method, such as `training_step`, names it or a module that holds it."""
    owner: Part | None = weights.part
    while owner:
        attribute = weights.path.removeprefix(owner.path).lstrip(".").partition(".")[0]
        if any(_names(method, attribute) for method in _other_methods(model, owner)):
            return True
        owner = owner.parent
    step = model.step
    claims = (claim for node in (step.nodes if step else ()) for claim in node.claims.values())
    return any(claim.stored.name.endswith(f".{weights.path}") for claim in claims)


def _other_methods(model: CodeModel, owner: Part) -> Iterator[ast.FunctionDef]:
    if owner.constructor and has_users_constructor(owner):
        for node in ast.walk(model.sources.file(owner.constructor.file).tree):
            if isinstance(node, ast.ClassDef) and node.name == owner.class_name:
                methods = [one for one in node.body if isinstance(one, ast.FunctionDef)]
                yield from (one for one in methods if not _MAKING.search(one.name))


def _names(method: ast.FunctionDef, attribute: str) -> bool:
    return any(
        isinstance(node, ast.Attribute) and ast.unparse(node) == f"self.{attribute}"
        for node in ast.walk(method)
    )


def _is_users(weights: UnusedWeights) -> bool:
    part: Part | None = weights.part
    if weights.part.is_stock and weights.part.made.places:
        return is_users_file(weights.part.made.places[0].file)
    while part and part.is_stock:
        part = part.parent
    return part is None or has_users_constructor(part)


def _site(model: CodeModel, weights: UnusedWeights) -> Snippet | None:
    attribute = weights.path.rpartition(".")[2]
    return assignment(weights.part, attribute, model.sources) or made_at(
        weights.part, model.sources
    )


def _name(weights: UnusedWeights) -> str:
    return label_of(weights.part) if weights.part.is_stock else weights.path


def _unused(model: CodeModel, snippet: Snippet | None, group: list[UnusedWeights]) -> Warned:
    names = list(dict.fromkeys(map(_name, group)))
    shown = listed(names)
    if len(names) > 3:
        shown = f"{names[0]} and {len(names) - 1} more"
    parameters = count(sum(one.size for one in group), "parameter")
    message = f"forward never uses {shown}, so no gradient reaches {parameters}"
    words = "use it in forward, or remove it"
    related = []
    if twice := _called_twice(model, group[0].part):
        written = model.written(twice)
        words = f"{written.label} runs twice: call {names[0]} in one of those places, or remove it"
        if written.called:
            related.append(written.called.related(f"{written.label} runs again"))
    explanation = Explanation([Suggestion(words)], snippet, related=related)
    return Warned(Diagnostic("", message, layer=group[0].part.path or None), None, explanation)


def _called_twice(model: CodeModel, idle: Part) -> Node | None:
    """The second call of a layer of the same class, beside the one that is never called."""
    for node in model.trace.graph.nodes:
        if not node.shares:
            continue
        part = model.written(node).module
        if part and part.class_name == idle.class_name and part.parent is idle.parent:
            return node
    return None
