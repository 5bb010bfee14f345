"""The reference pages, made from the rules and the kinds themselves."""

from collections.abc import Iterable, Iterator, Mapping
from inspect import cleandoc
from textwrap import fill

from pydantic.fields import FieldInfo

from convplan.layers import KINDS, Layer
from convplan.layers.activation import ACTIVATION, FLOPS_PER_VALUE
from convplan.layers.base import Weighted
from convplan.lint.rules.registry import Rule
from convplan.spec.aliases import KEYS, TYPES
from convplan.spec.write import toml_value
from convplan.values import Padding, ValueType, keys_of, wording

_RULES_INTRO = """\
# Rules

`convplan rules --format markdown` makes this page. `convplan rules NAME` explains one rule and
shows its finding. [Lint in CI](ci.md) says how to select and ignore rules."""
_SECTIONS = {
    "error": "## Errors\n\nThe network can't run, or breaks a limit. No `ignore` silences these.",
    "warning": "## Warnings\n\nThe network runs, but is probably wrong. These fail `--strict`.",
    "note": "## Notes\n\nRemarks on design. They are off unless selected, and never fail a check.",
}
_LAYERS_INTRO = """\
# Layers

`convplan schema --format markdown` makes this page. Every kind also takes
[the keys of every layer](spec.md#layers). A dash marks a key that may be left out.

The kinds up to [Resizing](#resizing) are all that a convolutional network needs, and they work in
1D, 2D and 3D. [Attention](#attention) and [recurrent layers](#recurrent-layers) follow.
[The general kinds](#general-kinds) are for everything else."""
_GENERAL_INTRO = """\
## General kinds

These kinds work on tensors of any rank, with or without letters. Imported models use them for
what the kinds above can't say."""
_WEIGHT_TYPES_INTRO = """\
## The types of weights

Weights have the network's `dtype`, unless one of these keys gives them another, as in a quantised
model. `bias_dtype` is for the biases, and is by default the same as `weight_dtype`."""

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
    "attention": "Attention",
    "recurrent": "Recurrent layers",
}
"""The heading for each module of `convplan.layers` that has everyday kinds."""
_GENERAL_FAMILIES = {
    "tensors": "Stored tensors and unknown operators",
    "products": "Products",
    "functions": "Elementwise functions",
    "reductions": "Reductions",
    "axes": "Shapes and axes",
    "indexing": "Splitting and indexing",
    "patches": "Patches",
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
            if rule.example:
                parts.append(f"Example: `convplan calc {rule.example}`")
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


def _names(model: type[Layer]) -> str:
    return ", ".join(f"`{name}`" for name, kind in KINDS.items() if kind is model)


def _keys_table(model: type[Layer], fields: Mapping[str, FieldInfo]) -> str:
    rows = ["| Key | Default | Takes |", "|---|---|---|"]
    for key in sorted(fields, key=lambda key: not fields[key].is_required()):
        rows.append(f"| `{key}` | {_default(fields[key])} | {_takes(keys_of(model)[key])} |")
    return "\n".join(rows)


def _kind_section(model: type[Layer], level: str) -> str:
    common = Weighted if issubclass(model, Weighted) else Layer
    fields = {k: field for k, field in model.model_fields.items() if k not in common.model_fields}
    parts = [f"{level} {_names(model)}", cleandoc(model.__doc__ or "")]
    if fields:
        parts.append(_keys_table(model, fields))
    return "\n\n".join(parts)


def _family_section(title: str, models: Iterable[type[Layer]], level: str) -> Iterator[str]:
    yield f"{level} {title}"
    if title == _FAMILIES["activation"]:
        costs = ", ".join(f"`{name}` {flops}" for name, flops in FLOPS_PER_VALUE.items())
        yield _ACTIVATIONS_INTRO + fill(f"{costs}.", 100)
    yield from (_kind_section(model, f"{level}#") for model in models)


def _weight_types_section() -> str:
    fields = {key: field for key, field in Weighted.model_fields.items() if key != "type"}
    kinds = ", ".join(f"`{name}`" for name, kind in KINDS.items() if issubclass(kind, Weighted))
    takers = fill(f"These kinds take them: {kinds}.", 100)
    return "\n\n".join([_WEIGHT_TYPES_INTRO, _keys_table(Weighted, fields), takers])


def _grouped(aliases: dict[str, str]) -> str:
    meanings: dict[str, list[str]] = {}
    for alias, meaning in aliases.items():
        if alias != meaning.replace("_", ""):
            meanings.setdefault(meaning, []).append(f"`{alias}`")
    rows = (f"| `{meaning}` | {', '.join(names)} |" for meaning, names in meanings.items())
    return "\n".join(["| Ours | Also |", "|---|---|", *rows])


def layers_page() -> str:
    parts = [_LAYERS_INTRO]
    families: dict[str, list[type[Layer]]] = {}
    for model in dict.fromkeys(KINDS.values()):
        families.setdefault(model.__module__.rpartition(".")[2], []).append(model)
    for family, title in _FAMILIES.items():
        parts += _family_section(title, families.pop(family), "##")
    parts.append(_GENERAL_INTRO)
    for family, models in families.items():
        parts += _family_section(_GENERAL_FAMILIES.get(family, family.title()), models, "###")
    parts.append(_weight_types_section())
    keys = "A key's other spellings hold wherever a kind has that key."
    return "\n\n".join([*parts, _SPELLINGS_INTRO, _grouped(TYPES), keys, _grouped(KEYS)])
