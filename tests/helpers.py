import json
from pathlib import Path

import convplan
from convplan.calculator.chain import Chain
from convplan.lines import Lines
from convplan.spec.source import parse
from convplan.spec.write import to_toml

ROOT = Path(__file__).parents[1]
SPECS = sorted((ROOT / "specs").glob("*.toml"))


def cases(name):
    return json.loads((ROOT / "tests" / "cases" / f"{name}.json").read_text())


def chain(words, **keys):
    """A spec from `calc`'s words."""
    shape, *layers = words.split()
    return Chain(shape, tuple(layers)).source.data | keys


def toml(text):
    return parse("net.toml", text)


def findings(spec, **options):
    return convplan.check(toml(spec) if isinstance(spec, str) else spec, **options).diagnostics


def rules(spec, **options):
    return [found.rule for found in findings(spec, **options)]


def errors(spec, **options):
    return [found for found in findings(spec, **options) if found.severity == "error"]


def error(spec, **options):
    """The one error of a spec."""
    (found,) = errors(spec, **options)
    return found


def shapes(spec, **options):
    plan = convplan.plan(toml(spec) if isinstance(spec, str) else spec, **options)
    return {layer.name: layer.shape for layer in plan.layers}


def applied(text, fix):
    """A text after one fix."""
    return Lines(text).edited(fix.edits)


def mended(spec, **options):
    """A spec, as text or as a dictionary, after the first fix of its first finding."""
    text = spec if isinstance(spec, str) else to_toml(spec)
    first = (errors(text, **options) or findings(text, **options))[0]
    after = applied(text, first.fixes[0])
    return after if isinstance(spec, str) else toml(after).data
