"""Fixing a spec."""

from pathlib import Path
from typing import Unpack

from convplan.api.drafts import Drafts, Fixed, fix_files
from convplan.api.loading import Options, SpecLike, names_python, open_network
from convplan.api.planning import Checked, check
from convplan.diagnostics import CallError, SpecError
from convplan.spec.includes import read_regular_file, with_includes
from convplan.spec.source import Source, parse


def fix(
    spec: SpecLike, *, unsafe: bool = False, write: bool = True, **options: Unpack[Options]
) -> Fixed:
    """Apply the safe fixes of a spec or a Python file, or with `unsafe` every first fix.

    Without `write` the file stays as it is, and the result's `diff` says what would change.
    """
    if names_python(spec):
        return _fix_python(str(spec), options, unsafe=unsafe, write=write)
    try:
        source = open_network(spec, options)
    except SpecError as error:
        return Fixed(applied=(), checked=Checked(error.diagnostics, None), diff="")
    if not isinstance(source, Source) or source.text is None:
        raise CallError(f"{source.path or 'a dictionary'} has no text that a fix could edit")
    path, drafts = source.path, Drafts()
    if not Path(path).is_file():
        if write:
            raise CallError(f"{path} is not a file that can be fixed; --diff shows the change")
        drafts.add(path, source.text.replace("\n", source.newline))

    def read_draft(included: str) -> bytes:
        if included not in drafts:
            drafts.add(included, read_regular_file(included).decode(errors="surrogateescape"))
        return drafts.text(included).encode(errors="surrogateescape")

    def check_draft(drafts: Drafts) -> Checked:
        try:
            return check(with_includes(parse(path, drafts.text(path)), read_draft), **options)
        except SpecError as error:
            return Checked(error.diagnostics, None)

    return fix_files(check_draft, drafts, unsafe=unsafe, write=write)


def _fix_python(source: str, options: Options, *, unsafe: bool, write: bool) -> Fixed:
    from convplan.api.python_checks import check_python

    def check_draft(drafts: Drafts) -> Checked:
        checked = check_python(source, options, with_fixes=True, texts=drafts.edited)
        for found in checked.diagnostics:
            for edit in (edit for one in found.fixes for edit in one.edits):
                drafts.text(edit.path)  # from now on, a change to the file is noticed
        return checked

    drafts, file = Drafts(), source.rpartition(":")[0] or source
    if file.endswith(".py") and Path(file).is_file():
        drafts.text(file)
    return fix_files(check_draft, drafts, unsafe=unsafe, write=write)
