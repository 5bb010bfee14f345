"""One line of code may make several layers. An edit to it changes them all."""

from collections.abc import Container

from convplan.graph.nodes import Node
from convplan.lint.changes import Remedy, SetKeys
from convplan.lint.code.model import CodeModel
from convplan.lint.trial import Trials


def mends_without_harm(model: CodeModel, remedy: Remedy) -> bool:
    """Whether the remedy for an error works as well once it holds for all layers of its lines."""
    others = _changes_to_others(model, remedy)
    if not others:
        return True
    trials = Trials(model.graph)
    meant, real = trials.run(remedy.changes), trials.run([*remedy.changes, *others])
    if meant is None or real is None:
        return False
    has_errors = {failure.node for failure in (*meant.failures, *model.graph.failures.values())}
    if any(failure.node not in has_errors for failure in real.failures):
        return False
    if len(real.failures) < len(meant.failures):
        return True  # the others need it too
    outputs = [change.node.output for change in others if change.node not in has_errors]
    return all(real.shapes.get(y, y.shape) == meant.shapes.get(y, y.shape) for y in outputs)


def others_without_need(model: CodeModel, remedy: Remedy, in_need: Container[Node]) -> list[Node]:
    """The layers that the remedy for a warning would change, although they have no such warning."""
    others = _changes_to_others(model, remedy)
    return [change.node for change in others if change.node not in in_need]


def _changes_to_others(model: CodeModel, remedy: Remedy) -> list[SetKeys]:
    own = {change.node: change for change in remedy.changes if isinstance(change, SetKeys)}
    others = {}
    for node, change in own.items():
        written = model.written(node)
        if written.edits_for(dict.fromkeys(change.values, "")) is not None:
            for other in written.others_of_its_line():
                others[other] = change._replace(node=other)
    return [change for node, change in others.items() if node not in own]
