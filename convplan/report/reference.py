"""The reference pages, made from the rules and the kinds themselves."""

from collections.abc import Iterable
from inspect import cleandoc
from textwrap import fill

from pydantic.fields import FieldInfo

from convplan.layers import KINDS, Layer
from convplan.layers.activation import ACTIVATION, FLOPS_PER_VALUE
from convplan.lint.registry import Rule
from convplan.spec.aliases import KEYS, TYPES
from convplan.spec.write import toml_value
from convplan.values import Padding, ValueType, keys_of, wording

_RULES_INTRO = """\
# Rules

`convplan rules --format markdown` makes this page. `convplan rules NAME` explains one rule and
shows its finding. [Linting in CI](ci.md) says how to select and ignore rules."""
_SECTIONS = {
    "error": "## Errors\n\nThe network can't run, or breaks a limit. No `ignore` silences these.",
    "warning": "## Warnings\n\nThe network runs, but is probably wrong. These fail `--strict`.",
    "note": "## Notes\n\nRemarks on design. They are off unless selected, and never fail a check.",
}
_LAYERS_INTRO = """\
# Layers

`convplan schema --format markdown` makes this page. Every kind works in 1D, 2D and 3D, and also
takes [the keys of every layer](spec.md#layers). A dash marks a key that may be left out."""

_ACTIVATIONS_INTRO = """\
An activation is also a value of the `activation` key, which uses its defaults and adds no row.
The FLOPs that each takes per value:
"""
_SPELLINGS_INTRO = """\
## The frameworks' spellings

In a `type`, letter case and underscores don't matter, and `1d`, `2d` or `3d` is checked against
the input. So `Conv2d` and `MaxPooling2D` work.

A spelling that only Keras has means what it means in Keras:

| Type | Meaning |
|---|---|
| `Conv2DTranspose` | `"valid"` gives (n − 1)s + max(f, s), and `"same"` takes `output_padding` |
| `BatchNormalization`, `LayerNormalization` | `epsilon` is 0.001 |
| `GroupNormalization` | `epsilon` is 0.001, and `groups` is 32 |
| `MaxPooling2D` | `pool_size` is 2 |
| `UpSampling2D` | `size` is the factor, and is 2 |
| `ZeroPadding2D` | `padding` is 1 |
| `ZeroPadding1D`, `Cropping1D` | Two numbers are the amounts before and after |

Both frameworks have `PReLU` and `LeakyReLU`. They are Keras's, with a slope for each value and a
slope of 0.3, in a spec that has types in Keras's own letter case (`Conv2D`, `Dense`) and none in
PyTorch's (`Conv2d`, `Linear`). `prelu` and `leaky_relu` always have the defaults above."""
_FAMILIES = {
    "conv": "Convolutions",
    "pool": "Pools",
    "dense": "Dense layers",
    "norm": "Norms",
    "activation": "Activations",
    "merge": "Merges",
    "reshape": "Rearranging",
    "resize": "Resizing",
}


def rules_page(rules: Iterable[Rule]) -> str:
    parts, rules = [_RULES_INTRO], list(rules)
    for severity, heading in _SECTIONS.items():
        parts.append(heading)
        chosen = [rule for rule in rules if rule.severity == severity]
        if severity == "error":
            rows = (f"| `{rule.name}` | {rule.text} |" for rule in chosen)
            parts.append("\n".join(["| Rule | Meaning |", "|---|---|", *rows]))
            continue
        for rule in chosen:
            parts += [f"### {rule.name}", rule.text]
            parts += [f"Example: `convplan calc {rule.example}`"] * bool(rule.example)
    return "\n\n".join(parts)


def _takes(value_type: ValueType) -> str:
    expected = wording(value_type)
    if expected == ACTIVATION.expected:
        return "an [activation](#activations)"
    if expected == wording(Padding):
        return "any form of [padding](spec.md#padding)"
    return expected


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "**required**"
    return "–" if field.default is None else f"`{toml_value(field.default)}`"


def _kind_section(model: type[Layer]) -> str:
    names = ", ".join(f"`{name}`" for name, kind in KINDS.items() if kind is model)
    fields = {key: field for key, field in model.model_fields.items() if key != "type"}
    parts = [f"### {names}", cleandoc(model.__doc__ or "")]
    if fields:
        rows = ["| Key | Default | Takes |", "|---|---|---|"]
        for key in sorted(fields, key=lambda key: not fields[key].is_required()):
            rows.append(f"| `{key}` | {_default(fields[key])} | {_takes(keys_of(model)[key])} |")
        parts.append("\n".join(rows))
    return "\n\n".join(parts)


def _grouped(aliases: dict[str, str]) -> str:
    meanings: dict[str, list[str]] = {}
    for alias, meaning in aliases.items():
        if alias != meaning.replace("_", ""):
            meanings.setdefault(meaning, []).append(f"`{alias}`")
    rows = (f"| `{meaning}` | {', '.join(names)} |" for meaning, names in meanings.items())
    return "\n".join(["| Ours | Also |", "|---|---|", *rows])


def layers_page() -> str:
    parts = [_LAYERS_INTRO]
    families: dict[str, list[type[Layer]]] = {module: [] for module in _FAMILIES}
    for model in dict.fromkeys(KINDS.values()):
        families.setdefault(model.__module__.rpartition(".")[2], []).append(model)
    for family, models in families.items():
        parts.append(f"## {_FAMILIES.get(family, family.title())}")
        if family == "activation":
            costs = ", ".join(f"`{name}` {flops}" for name, flops in FLOPS_PER_VALUE.items())
            parts.append(_ACTIVATIONS_INTRO + fill(f"{costs}.", 100))
        parts += map(_kind_section, models)
    keys = "A key's other spellings hold wherever a kind has that key."
    return "\n\n".join([*parts, _SPELLINGS_INTRO, _grouped(TYPES), keys, _grouped(KEYS)])
