"""Choosing a format by the extension of the file that is written."""

from collections.abc import Container
from pathlib import Path

_BY_EXTENSION = {
    ".svg": "svg",
    ".mmd": "mermaid",
    ".mermaid": "mermaid",
    ".dot": "dot",
    ".gv": "dot",
    ".html": "html",
    ".htm": "html",
    ".md": "markdown",
    ".tex": "latex",
    ".json": "json",
    ".csv": "csv",
}


def format_of(output: str | None, formats: Container[str]) -> str | None:
    """The one of `formats` that the file's extension stands for, if any."""
    form = _BY_EXTENSION.get(Path(output or "").suffix.lower(), "")
    return form if form in formats else None
