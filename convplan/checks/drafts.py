"""Applying fixes to files until none is left. Nothing here knows the files' language."""

import errno
import os
from collections.abc import Callable, Iterator, Sequence
from difflib import unified_diff
from io import StringIO
from pathlib import Path
from typing import NamedTuple

from convplan.checks.checked import Checked
from convplan.checks.files import replacing, unwritable
from convplan.diagnostics import CallError, Edit, Fix
from convplan.lines import Lines, compatible
from convplan.readers.python_source import encoded, encoding_of
from convplan.spec.source import unreadable

MOST_ROUNDS = 1000
"""A round mends all that can be seen. Only a fault that another one hides needs a further one."""
_LOOK_AHEAD_EVERY = 8
"""Rounds. So many are a sign of a long chain of faults, which is then mended in one go."""
_BOM = "\ufeff"


class Drafts:
    """The texts of files as they are being edited. The files change only on `write`."""

    def __init__(self, behind: "Drafts | None" = None) -> None:
        """The drafts `behind` take the place of the files: these start from them and go to them."""
        self._behind = behind
        self._originals: dict[str, str] = {}
        self.edited: dict[str, str] = {}
        """By path, the texts that have been edited, without a byte order mark."""

    def add(self, path: str, text: str) -> None:
        """Give the text of what is no file, such as standard input."""
        (self._behind or self)._originals[path] = text

    def text(self, path: str) -> str:
        """A file's present text, with its own line ends and without a byte order mark."""
        if path in self.edited:
            return self.edited[path]
        if path not in self._originals:
            self._originals[path] = self._behind.text(path) if self._behind else _read(path)
        return self._originals[path].removeprefix(_BOM)

    def apply(self, fixes: Sequence[Fix]) -> None:
        by_path: dict[str, list[Edit]] = {}
        for edit in (edit for fix in fixes for edit in fix.edits):
            by_path.setdefault(edit.path, []).append(edit)
        for path, edits in by_path.items():
            self.edited[path] = Lines(self.text(path)).edited(edits)

    def changes(self) -> Iterator[tuple[str, str, str]]:
        """Each changed file's path, and its whole contents before and after."""
        for path, text in self.edited.items():
            old = self._originals[path]
            new = _BOM + text if old.startswith(_BOM) else text
            if new != old:
                yield path, old, new

    def diff(self) -> str:
        """The changes as a unified diff."""
        return "".join(_diff(*change) for change in self.changes())

    def patch(self) -> bytes:
        """The same in the files' own encodings, as `patch -p0` needs it."""
        parts = []
        for path, old, new in self.changes():
            raw = (encoded(path, text).decode(errors="surrogateescape") for text in (old, new))
            parts.append(_diff(path, *raw).encode(errors="surrogateescape"))
        return b"".join(parts)

    def write(self) -> None:
        """Raises CallError, and writes nothing, where a file is read-only or has changed."""
        if self._behind:
            self._behind.edited |= self.edited
            return
        changes = list(self.changes())
        for path, old, _ in changes:
            if _read(path) != old:
                raise CallError(f"{path} changed while it was being fixed, so it was left as it is")
            if not os.access(path, os.W_OK):
                raise unwritable(path, OSError(errno.EACCES, os.strerror(errno.EACCES)))
        for path, _, new in changes:
            try:
                with replacing(Path(path)) as stream:
                    stream.write(encoded(path, new))
            except OSError as error:
                raise unwritable(path, error) from None


def _diff(path: str, old: str, new: str) -> str:
    lines = []
    for line in unified_diff(list(StringIO(old)), list(StringIO(new)), path, path):
        lines.append(line)
        if not line.endswith("\n"):
            lines.append("\n\\ No newline at end of file\n")
    return "".join(lines)


def _read(path: str) -> str:
    try:
        data = Path(path).read_bytes()
        return data.decode(encoding_of(path, data), "surrogateescape")
    except OSError as error:
        raise unreadable(path, error) from None


class Fixed(NamedTuple):
    """What fixing did. It is true only where no error is left."""

    applied: tuple[Fix, ...]  # in order; the edits of each refer to the text of its own round
    checked: Checked  # the findings that are left, at their places in the new text
    diff: str

    def __bool__(self) -> bool:
        return self.checked.ok


def fix_files(
    check: Callable[[Drafts], Checked],
    drafts: Drafts,
    *,
    unsafe: bool,
    look_ahead: Callable[[Drafts], list[Fix]] | None = None,
) -> Fixed:
    """Apply fixes and check again, until none is left. `check` reads its files from the drafts.

    `look_ahead` gives unsafe fixes for the errors that show and for those that they hide.
    """
    checked = check(drafts)
    applied: list[Fix] = []
    seen = {_state(drafts)}
    for number in range(1, MOST_ROUNDS + 1):
        fixes = _next_fixes(checked, unsafe)
        if not fixes:
            break
        if look_ahead and unsafe and not checked.ok and number % _LOOK_AHEAD_EVERY == 0:
            fixes = max(fixes, look_ahead(drafts), key=len)
        before = dict(drafts.edited)
        drafts.apply(fixes)
        after = check(drafts)
        if checked.ok and not after.ok and len(fixes) > 1:
            # Each of them was verified, but they do not go together.
            drafts.edited, fixes = dict(before), fixes[:1]
            drafts.apply(fixes)
            after = check(drafts)
        if _state(drafts) in seen or (checked.ok and not after.ok):
            drafts.edited = before  # fixes undo each other, or one breaks what was sound
            break
        seen.add(_state(drafts))
        applied += fixes
        checked = after
    drafts.write()
    return Fixed(applied=tuple(applied), checked=checked, diff=drafts.diff())


def _state(drafts: Drafts) -> int:
    return hash(frozenset((path, new) for path, _, new in drafts.changes()))


def _next_fixes(checked: Checked, unsafe: bool) -> list[Fix]:
    """Errors come first, since a warning may be about shapes that their fixes change."""
    errors: list[Fix] = []
    others: list[Fix] = []
    for found in checked.diagnostics:
        allowed = [fix for fix in found.fixes if unsafe or fix.safe]
        (errors if found.severity == "error" else others).extend(allowed[:1])
    fixes = errors or others
    return [fixes[index] for index in compatible(fixes)]
