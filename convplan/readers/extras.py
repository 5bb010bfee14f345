"""The optional frameworks."""

from importlib.util import find_spec

from convplan.diagnostics import CallError


def require(package: str, work: str = "this") -> None:
    """Raise CallError, with the line that installs it, unless the package is installed."""
    if find_spec(package) is None:
        raise CallError(f"{work} needs {package}, which is not installed: pip install {package}")
