"""A layer's settings in two parts: the form that uses of one block share, and the values in it."""

import re
from dataclasses import dataclass, field
from typing import Any

from convplan.geometry import MAX_SIZE
from convplan.graph.formulas import Size
from convplan.graph.nodes import Node, Value
from convplan.spec.tidy import default_settings, keys_in_order, tidy_settings

Setting = bool | int | float | str | list[Any]
"""A value as a spec holds it."""

_LONGEST_LIST = 16
_SIZE_OR_NUMBER = re.compile(r"shape\('(\d+)'\)(\[-?\d+\])|\d+(?:\.\d+)?(?:e[-+]?\d+)?")


@dataclass(frozen=True)
class Blank:
    """A place for a value: a whole setting, or one number in a computed setting."""

    key: str
    number: int = 0


@dataclass(frozen=True)
class FixedSetting:
    """A value that no var could hold."""

    spelling: str
    value: Setting = field(compare=False)


@dataclass(frozen=True)
class Formula:
    """An expression for `str.format`, with a `{}` for each blank and `{tensors[0]}` for a name."""

    text: str
    blanks: tuple[Blank, ...]


Form = Blank | FixedSetting | Formula | tuple["Form", ...]


class LayerForm:
    """All the settings of a layer that a spec can state, those at their defaults too."""

    def __init__(self, node: Node) -> None:
        assert node.layer, "only a graph without errors is folded"
        self.values: dict[Blank, Setting] = {}
        self.measured: list[Value] = []
        """The tensors whose sizes its formulas ask for."""
        self.defaults = default_settings(node.layer)
        first_input = node.inputs[0].shape if node.inputs else None
        stated = tidy_settings(node.layer, first_input)
        computed = node.computed.settings if node.computed else {}
        forms: list[tuple[str, Form]] = []
        for key in keys_in_order(node.layer):
            value = stated.get(key, self.defaults.get(key))
            if key in computed:
                forms.append((key, self._computed(key, computed[key])))
            elif value is not None and key != "like":
                forms.append((key, self._plain(Blank(key), value)))
        self.forms = tuple(forms)

    def _plain(self, blank: Blank, value: Setting) -> Form:
        if not _fits_a_var(value):
            return FixedSetting(repr(value), value)
        self.values[blank] = value
        return blank

    def _next_blank(self, key: str) -> Blank:
        return Blank(key, len(self.values) + 1)

    def _computed(self, key: str, setting: Any) -> Form:
        if isinstance(setting, list | tuple):
            return tuple(self._computed(key, item) for item in setting)
        if not isinstance(setting, Size):
            return self._plain(self._next_blank(key), setting)
        blanks = []

        def cut_out(match: re.Match[str]) -> str:
            tensor, axis = match.groups()
            if tensor:
                return f"shape({{tensors[{tensor}]!r}}){axis}"
            blanks.append(self._next_blank(key))
            self.values[blanks[-1]] = _number(match[0])
            return "{}"

        text = _SIZE_OR_NUMBER.sub(cut_out, setting.text(self._number_of))
        return Formula(text, tuple(blanks))

    def _number_of(self, tensor: Value) -> str:
        if tensor not in self.measured:
            self.measured.append(tensor)
        return str(self.measured.index(tensor))


def _number(text: str) -> int | float:
    return int(text) if text.isdigit() else float(text)


def _fits_a_var(value: Setting) -> bool:
    if isinstance(value, list):
        return len(value) <= _LONGEST_LIST and all(map(_fits_a_var, value))
    return isinstance(value, str) or abs(value) <= MAX_SIZE
