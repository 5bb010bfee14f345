"""The optional frameworks."""

from importlib import import_module
from importlib.util import find_spec

from convplan.diagnostics import CallError


def require(package: str, work: str = "this") -> None:
    """Raise CallError, with the line that installs it, unless the package is installed."""
    if find_spec(package) is None:
        raise CallError(f"{work} needs {package}, which is not installed: pip install {package}")


def require_and_import(package: str) -> None:
    """As `require`, for a package that this process goes on to use."""
    require(package)
    try:
        import_module(package)
    except Exception as error:  # one that was built for another NumPy raises ValueError
        raise fails_to_import(package, f"{type(error).__name__}: {error}") from None


def fails_to_import(package: str, reason: str) -> CallError:
    return CallError(
        f"{package} is installed, but fails to import ({reason}); "
        f"try pip install --upgrade {package}"
    )
