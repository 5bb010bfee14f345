"""`check --fix`, `--unsafe-fixes` and `--diff`."""

import sys
from typing import TYPE_CHECKING

from convplan.cli.output import echo, emit, is_terminal
from convplan.diagnostics import CallError
from convplan.text import count, printable

if TYPE_CHECKING:
    from convplan.checks.checked import Checked
    from convplan.checks.drafts import Drafts
    from convplan.network.opening import Network, SpecLike
    from convplan.network.options import Choices


class Fixing:
    """Checks each network, fixes it first where that is asked for, and keeps what was done."""

    def __init__(self, choices: "Choices", *, fix: bool, unsafe: bool, diff: bool, form: str):
        if unsafe and not (fix or diff):
            raise CallError("--unsafe-fixes needs --fix, or --diff to see the change first")
        if diff and form != "text":
            raise CallError(f"--diff prints a diff, not {form}; leave out one of the two")
        self.choices = choices
        self.is_on = fix or diff
        self.unsafe = unsafe
        self.writes = not diff
        self.shows_edits = form in ("json", "sarif")
        self.paths: list[str] = []  # all that are checked together
        self.changed: set[str] = set()  # paths
        self.unwritten: Drafts | None = None
        if diff:
            from convplan.checks import drafts

            self.unwritten = drafts.Drafts()
        self.applied: list[str] = []  # a line for each fix

    def check(self, network: "Network | str") -> "Checked":
        """Python is given by its name."""
        from convplan.checks.sources import check_all, check_with_variants
        from convplan.network.specs import SpecNetwork

        spec: SpecLike
        if isinstance(network, str):
            if not self.is_on:
                return check_all(network, self.choices, self.shows_edits)
            spec = network
        elif self.is_on and isinstance(network, SpecNetwork):
            spec = network.written
        else:
            return check_with_variants(network, self.shows_edits)
        from convplan.checks.fixing import fix_into

        fixed = fix_into(
            spec, self.choices, unsafe=self.unsafe, unwritten=self.unwritten, others=self.paths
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
