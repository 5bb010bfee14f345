"""Fixing a spec or a Python file, without harm to the others that are checked with it."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from convplan.checks.checked import Checked
from convplan.checks.drafts import Drafts, Fixed, fix_files
from convplan.checks.sources import check_with_variants
from convplan.diagnostics import CallError, Fix, SpecError
from convplan.network.opening import SpecLike, names_python, open_network
from convplan.network.options import Choices
from convplan.network.specs import SpecNetwork
from convplan.readers.python_source import is_python_file, split_source
from convplan.spec.includes import read_regular_file, with_includes
from convplan.spec.source import MAX_BYTES, parse


def fix_into(
    spec: SpecLike,
    choices: Choices,
    *,
    unsafe: bool,
    unwritten: Drafts | None,
    others: Sequence[str] = (),
) -> Fixed:
    """With `unwritten`, the changes gather there, so that specs which share a file see them.

    `others` are the paths that are checked with this one. A fix must not break a spec among them.
    """
    drafts = Drafts(behind=unwritten)
    if names_python(spec):
        return _fix_python(str(spec), choices, drafts, unsafe=unsafe)
    try:
        network = open_network(spec, choices)
    except SpecError as error:
        return Fixed(applied=(), checked=Checked(error.diagnostics, None), diff="")
    if not isinstance(network, SpecNetwork) or network.written.text is None:
        raise CallError(f"{network.path or 'a dictionary'} has no text that a fix could edit")
    path, text, newline = network.path, network.written.text, network.written.newline
    if not Path(path).is_file():
        if unwritten is None:
            raise CallError(f"{path} is not a file that can be fixed; --diff shows the change")
        drafts.add(path, text.replace("\n", newline))

    def check_draft(drafts: Drafts) -> Checked:
        checked = _check_draft(path, drafts, choices, with_fixes=True)
        findings = []
        for found in checked.diagnostics:
            harmless = [
                one
                for one in found.fixes
                if not _breaks_another(one, path, others, drafts, choices)
            ]
            findings.append(found._replace(fixes=tuple(harmless)))
        return checked._replace(diagnostics=tuple(findings))

    look_ahead = partial(_look_ahead, path, choices)
    return fix_files(check_draft, drafts, unsafe=unsafe, look_ahead=look_ahead)


def _open_draft(path: str, drafts: Drafts, choices: Choices) -> SpecNetwork:
    def read_draft(included: str) -> bytes:
        content = read_regular_file(included)
        if not 0 < len(content) <= MAX_BYTES:
            return content  # it will be refused, and a draft would read all of it
        return drafts.text(included).encode(errors="surrogateescape")

    return SpecNetwork(with_includes(parse(path, drafts.text(path)), read_draft), choices)


def _check_draft(path: str, drafts: Drafts, choices: Choices, *, with_fixes: bool) -> Checked:
    try:
        return check_with_variants(_open_draft(path, drafts, choices), with_fixes)
    except SpecError as error:
        return Checked(error.diagnostics, None)


def _look_ahead(path: str, choices: Choices, drafts: Drafts) -> list[Fix]:
    from convplan.lint.fixes.ahead import fixes_ahead

    try:
        network = _open_draft(path, drafts, choices)
        if network.with_includes.data.get("variants"):
            return []  # each fix must be tried on each of them
        return fixes_ahead(network.request, network.source)
    except Exception:  # as in the search for causes, a fault of ours must not cost the fixes
        return []


def _breaks_another(
    fix: Fix, path: str, others: Sequence[str], drafts: Drafts, choices: Choices
) -> bool:
    """Whether a fix to an included file does harm to another spec."""
    if all(edit.path == path for edit in fix.edits):
        return False
    edited = Drafts(behind=drafts)
    edited.apply([fix])
    for other in others:
        if other == path or not other.endswith(".toml"):
            continue
        with suppress(CallError, OSError):  # that spec's own check reports it
            if b"include" not in read_regular_file(other):
                continue
            after = _check_draft(other, edited, choices, with_fixes=False)
            if not after.ok and after.is_worse_than(
                _check_draft(other, drafts, choices, with_fixes=False)
            ):
                return True
    return False


def _fix_python(source: str, choices: Choices, drafts: Drafts, *, unsafe: bool) -> Fixed:
    from convplan.checks.python import check_python

    def check_draft(drafts: Drafts) -> Checked:
        checked = check_python(source, choices, with_fixes=True, texts=drafts.edited)
        for found in checked.diagnostics:
            for edit in (edit for one in found.fixes for edit in one.edits):
                drafts.text(edit.path)  # from now on, a change to the file is noticed
        return checked

    file = split_source(source)[0]
    if is_python_file(file) and Path(file).is_file():
        drafts.text(file)
    return fix_files(check_draft, drafts, unsafe=unsafe)
