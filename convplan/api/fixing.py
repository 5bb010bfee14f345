"""Fixing a spec."""

from pathlib import Path
from typing import Unpack

from convplan.api.drafts import Drafts, Fixed, fix_files
from convplan.api.loading import Options, SpecLike, names_python, open_network
from convplan.api.planning import Checked, check
from convplan.diagnostics import CallError, SpecError
from convplan.spec.includes import read_regular_file, with_includes
from convplan.spec.source import MAX_BYTES, Source, parse


def fix(
    spec: SpecLike, *, unsafe: bool = False, write: bool = True, **options: Unpack[Options]
) -> Fixed:
    """Apply the safe fixes of a spec or a Python file, or with `unsafe` every first fix.

    Without `write` the file stays as it is, and the result's `diff` says what would change.
    """
    return fix_into(spec, options, unsafe=unsafe, unwritten=None if write else Drafts())


def fix_into(spec: SpecLike, options: Options, *, unsafe: bool, unwritten: Drafts | None) -> Fixed:
    """With `unwritten`, the changes gather there, so that specs which share a file see them."""
    drafts = Drafts(behind=unwritten)
    if names_python(spec):
        return _fix_python(str(spec), options, drafts, unsafe=unsafe)
    try:
        source = open_network(spec, options)
    except SpecError as error:
        return Fixed(applied=(), checked=Checked(error.diagnostics, None), diff="")
    if not isinstance(source, Source) or source.text is None:
        raise CallError(f"{source.path or 'a dictionary'} has no text that a fix could edit")
    path = source.path
    if not Path(path).is_file():
        if unwritten is None:
            raise CallError(f"{path} is not a file that can be fixed; --diff shows the change")
        drafts.add(path, source.text.replace("\n", source.newline))

    def read_draft(included: str) -> bytes:
        content = read_regular_file(included)
        if not 0 < len(content) <= MAX_BYTES:
            return content  # it will be refused, and a draft would read all of it
        return drafts.text(included).encode(errors="surrogateescape")

    def check_draft(drafts: Drafts) -> Checked:
        try:
            return check(with_includes(parse(path, drafts.text(path)), read_draft), **options)
        except SpecError as error:
            return Checked(error.diagnostics, None)

    return fix_files(check_draft, drafts, unsafe=unsafe)


def _fix_python(source: str, options: Options, drafts: Drafts, *, unsafe: bool) -> Fixed:
    from convplan.api.python_checks import check_python

    def check_draft(drafts: Drafts) -> Checked:
        checked = check_python(source, options, with_fixes=True, texts=drafts.edited)
        for found in checked.diagnostics:
            for edit in (edit for one in found.fixes for edit in one.edits):
                drafts.text(edit.path)  # from now on, a change to the file is noticed
        return checked

    file = source.rpartition(":")[0] or source
    if file.endswith(".py") and Path(file).is_file():
        drafts.text(file)
    return fix_files(check_draft, drafts, unsafe=unsafe)
