"""Rules for the arguments that a block is given."""

from collections.abc import Iterator

from convplan.diagnostics import Diagnostic, Location
from convplan.lint.context import Context
from convplan.lint.rules.registry import Hit, rule
from convplan.planner.expansion import Expansion
from convplan.text import quoted

_WORDS_FOR_FALSE = {"false", "no", "n", "off", "0"}


@rule("text-as-flag", "warning")
def text_as_flag(context: Context) -> Iterator[Hit]:
    """A block's argument that is true or false is given text such as "no" or "false".

    In a condition all text counts as true, unless it is empty.
    """
    if not isinstance(context.graph, Expansion):
        return
    spec = context.graph.request.spec
    if not spec.blocks:
        return
    owners: dict[Location, list[dict[str, object]]] = {(): spec.network.layers}
    owners |= {("blocks", name): block.layers for name, block in spec.blocks.items()}
    for owner, layers in owners.items():
        for index, use in enumerate(layers):
            if not isinstance(use, dict):
                continue
            name = spec.block_named(str(use.get("type")))
            if name is None:
                continue
            for key, value in use.items():
                is_flag = isinstance(spec.blocks[name].vars.get(key), bool)
                if is_flag and isinstance(value, str) and value.lower() in _WORDS_FOR_FALSE:
                    message = f"{key} is the text {quoted(value)}, which counts as true"
                    at = (*owner, "layers", index, key)
                    yield None, Diagnostic("", message, at, "write false, without quotes")
