"""Asking git about a repository. Nothing here changes one."""

import os
import subprocess
from pathlib import Path
from typing import IO

from convplan.diagnostics import CallError

_SET_FOR_HOOKS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
"""With these, git would take any folder for the top of the hook's repository."""


def git(folder: Path, *words: str, into: IO[bytes] | None = None) -> bytes:
    """Raises CallError with git's own reason."""
    options = ["--literal-pathspecs", "--no-optional-locks", "-c", "core.fsmonitor=false"]
    try:
        done = subprocess.run(
            ["git", *options, *words],
            cwd=folder,
            env={name: value for name, value in os.environ.items() if name not in _SET_FOR_HOOKS},
            stdin=subprocess.DEVNULL,
            stdout=into or subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    except FileNotFoundError:
        raise CallError("--base needs git, which is not installed") from None
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise CallError(f"git: {reason.removeprefix('fatal: ')}")
    return done.stdout


def line(folder: Path, *words: str) -> str:
    return os.fsdecode(git(folder, *words).removesuffix(b"\n"))


def records(folder: Path, command: str, *words: str) -> list[str]:
    return os.fsdecode(git(folder, command, "-z", *words)).split("\0")[:-1]


def is_checked_out(submodule: Path) -> bool:
    return (submodule / ".git").exists()


def files_below(folder: Path) -> list[Path]:
    """Tracked or not, and in submodules too, but for those that git ignores."""
    files = []
    for name in records(folder, "ls-files", "--cached", "--others", "--exclude-standard"):
        path = folder / name
        if path.is_file():
            files.append(path)
        elif name.rstrip("/") != "." and not path.is_symlink() and is_checked_out(path):
            files += files_below(path)
    return files


def changed_since(folder: Path, commit: str, *options: str) -> list[str]:
    """The tracked files that differ from a commit today, by their paths from `folder`."""
    plain = ["--name-only", "--relative", "--no-renames", "--no-ext-diff", "--ignore-submodules"]
    return records(folder, "diff", *plain, *options, commit, "--")
