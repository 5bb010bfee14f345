"""Choosing a format by the extension of the file that is written."""

from collections.abc import Sequence
from pathlib import Path

from convplan.diagnostics import CallError
from convplan.text import listed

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
    ".sarif": "sarif",
    ".csv": "csv",
    ".toml": "toml",
    ".py": "python",
    ".onnx": "onnx",
    # No command writes these, and a text file with such a name would only mislead.
    ".keras": "keras",
    ".h5": "hdf5",
    ".tflite": "tflite",
    ".pt": "pytorch",
    ".pdf": "pdf",
    ".png": "png",
    ".xlsx": "xlsx",
}


def format_of(output: str | None, formats: Sequence[str]) -> str | None:
    """The one of `formats` that the file's extension stands for; None if it stands for none.

    Raises CallError where the extension promises a format that is not among them.
    """
    extension = Path(output or "").suffix.lower()
    form = _BY_EXTENSION.get(extension)
    if form is not None and form not in formats:
        raise CallError(
            f"this writes {listed(formats, 'or')}, not a {extension} file; "
            f"give -o another name than {output}"
        )
    return form
