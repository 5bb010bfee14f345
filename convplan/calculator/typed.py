"""A layer together with the place where it was typed."""

from typing import NamedTuple

from convplan.spec.positions import Span
from convplan.spec.source import Document


class TypedLayer(NamedTuple):
    """A spec's layer, and where in its word each key came from."""

    table: Document
    spans: dict[str, Span]  # always has "type"
