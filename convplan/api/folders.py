"""Checking many files, so that one bad file does not stop the others."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from convplan.api.loading import Options, load
from convplan.api.planning import Checked, check
from convplan.diagnostics import CallError, SpecError
from convplan.spec.model import misplaced_layers


def _files(paths: Iterable[str], only_specs: bool) -> dict[str, bool]:
    """Each file, and whether it may be passed over for not being a spec."""
    files: dict[str, bool] = {}
    for path in paths:
        if path != "-" and Path(path).is_dir():
            for file in sorted(Path(path).rglob("*.[tT][oO][mM][lL]")):
                if file.is_file() or file.is_symlink():
                    files.setdefault(str(file), True)
        else:
            files[path] = only_specs
    return files


def check_files(
    paths: Iterable[str], options: Options, only_specs: bool = False
) -> Iterator[tuple[str, Checked | CallError | None]]:
    """The result for each file in or below the paths; None for a TOML file that is not a spec."""
    for path, is_optional in _files(paths, only_specs).items():
        try:
            source = load(path, options)
            is_spec = source.data.keys() & {"layers", "input", "inputs"} or misplaced_layers(
                source.data
            )
            yield path, check(source, **options) if is_spec or not is_optional else None
        except SpecError as error:
            yield path, Checked(error.diagnostics, None)
        except CallError as error:
            yield path, error
