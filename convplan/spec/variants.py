"""`[variants]`: other vars, inputs and limits for the same layers."""

from collections.abc import Mapping

from convplan.diagnostics import CallError, Diagnostic, Location, SpecError
from convplan.spec.model import Variant, table_at
from convplan.spec.source import Assembly, Home, Source
from convplan.text import quoted, suggest
from convplan.values import validate


def variant_names(source: Source) -> list[str]:
    variants = source.data.get("variants")
    if not isinstance(variants, Mapping):
        return []
    return list(variants)


def read_variant(source: Source, name: str) -> Variant:
    """Raises CallError where there is no such variant, and SpecError where it has a fault."""
    variants = source.main.data.get("variants")
    if not isinstance(variants, Mapping) or name not in variants:
        help = suggest(name, variant_names(source.main), "variants")
        raise CallError(f"the spec has no variant {quoted(name)}; {help}")
    at = ("variants", name)
    return validate(Variant, table_at(variants[name], at), at, f"the variant {quoted(name)}")


def with_variant(source: Source, name: str) -> Source:
    """The spec with a variant's vars and limits in place of its own.

    The variant's input is left to the request, which knows what holds at another size.
    """
    variant = read_variant(source, name)
    variables = table_at(source.data.get("vars", {}), ("vars",))
    unknown = [
        Diagnostic(
            "unknown-key",
            f"the spec has no var {quoted(var)}",
            ("variants", name, "vars", var),
            suggest(var, variables, "vars"),
            on_key=True,
        )
        for var in variant.vars
        if var not in variables
    ]
    if unknown:
        raise SpecError(unknown)
    limits = table_at(source.data.get("limits", {}), ("limits",))
    replaced = {figure.lower() for figure in variant.limits}
    limits = {figure: limit for figure, limit in limits.items() if figure.lower() not in replaced}
    data = {key: value for key, value in source.data.items() if key != "variants"}
    data |= {"vars": variables | variant.vars, "limits": limits | variant.limits}

    homes: dict[Location, Home] = {}
    if source.assembly:
        homes.update(source.assembly.homes)
    for var in variant.vars:
        homes["vars", var] = Home(source.main, ("variants", name, "vars", var))
    for figure in variant.limits:
        home = Home(source.main, ("variants", name, "limits", figure))
        homes["limits", figure] = homes["limits", figure.lower()] = home
    assembly = Assembly(main=source.main, included=source.included, variant=name, homes=homes)
    return source._replace(data=data, assembly=assembly)
