"""`check --fix`, `--unsafe-fixes` and `--diff`."""

import sys
from typing import TYPE_CHECKING

from convplan.cli.output import echo, emit, is_terminal
from convplan.diagnostics import CallError
from convplan.text import count, printable

if TYPE_CHECKING:
    from convplan.api.drafts import Drafts
    from convplan.api.loading import Options, SpecLike
    from convplan.api.planning import Checked


class Fixing:
    """Checks each network, fixes it first where that is asked for, and keeps what was done."""

    def __init__(self, options: "Options", *, fix: bool, unsafe: bool, diff: bool, form: str):
        if unsafe and not (fix or diff):
            raise CallError("--unsafe-fixes needs --fix, or --diff to see the change first")
        if diff and form != "text":
            raise CallError(f"--diff prints a diff, not {form}; leave out one of the two")
        self.options = options
        self.is_on = fix or diff
        self.unsafe = unsafe
        self.writes = not diff
        self.shows_edits = form in ("json", "sarif")
        self.paths: list[str] = []  # all that are checked together
        self.changed: set[str] = set()  # paths
        self.unwritten: Drafts | None = None
        if diff:
            from convplan.api import drafts

            self.unwritten = drafts.Drafts()
        self.applied: list[str] = []  # a line for each fix

    def check(self, network: "SpecLike") -> "Checked":
        from convplan.api.loading import names_python
        from convplan.api.planning import check
        from convplan.spec.source import Source

        has_text = isinstance(network, Source) and network.text is not None
        if not (self.is_on and (has_text or names_python(network))):
            return check(network, fixes=self.shows_edits, **self.options)
        from convplan.api.fixing import fix_into

        fixed = fix_into(
            network, self.options, unsafe=self.unsafe, unwritten=self.unwritten, others=self.paths
        )
        if fixed.diff:
            self.changed.update(edit.path for one in fixed.applied for edit in one.edits)
            self.applied += [f"{one.edits[0].path}: {one.title}" for one in fixed.applied]
        return fixed.checked

    def print_applied(self) -> None:
        """Say on standard error what was done, so that the results keep their format."""
        if not self.is_on:
            return
        for line in self.applied:
            echo(printable(line), err=True)
        fixes = count(len(self.applied), "fix", "fixes")
        summary = f"{'Applied' if self.writes else 'Would apply'} {fixes}"
        if self.changed:
            summary += f" to {count(len(self.changed), 'file')}"
        echo(summary, err=True)

    def emit_diff(self, output: str | None, force: bool) -> None:
        """A file or a pipe gets the exact bytes, which `patch` needs."""
        assert self.unwritten, "--diff keeps the changes"
        if output in (None, "-") and is_terminal(sys.stdout):
            for line in self.unwritten.diff().splitlines():
                echo(printable(line.expandtabs()))
        else:
            emit(self.unwritten.patch(), output, force)
