"""Comparing the networks of each file with their state at a commit."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from convplan.checks.networks import check_network
from convplan.checks.variants import in_variants
from convplan.diagnostics import CallError, Diagnostic, SpecError
from convplan.diff.changes import compare
from convplan.diff.project import NetworkChange, Status
from convplan.lint.growth import Growth, check_growth
from convplan.network.models import ModelNetwork
from convplan.network.opening import Network, open_network
from convplan.network.options import Choices
from convplan.network.specs import SpecNetwork
from convplan.planner.plan import Plan
from convplan.project.changed_files import FilePair
from convplan.project.commits import Commit
from convplan.readers.files import is_model_file
from convplan.spec.includes import ReadFile, read_regular_file, with_includes
from convplan.spec.recognise import could_be_spec, has_words_of_spec, is_spec
from convplan.spec.source import decode, unreadable
from convplan.spec.variants import variant_names
from convplan.text import quoted

_Opened = Network | SpecError | CallError
"""A file's network, or why it could not be read."""


class _Version(NamedTuple):
    """One network, at the commit or today."""

    plan: Plan | None  # only if it is whole
    errors: tuple[Diagnostic, ...] = ()


class Comparison:
    def __init__(self, commit: Commit, choices: Choices, growths: Mapping[str, Growth]) -> None:
        self.commit = commit
        self.choices = choices
        self.growths = growths
        self.unused_vars = set(choices.vars)
        self.unused_variant = choices.variant

    def refuse_unused_options(self) -> None:
        if self.unused_variant is not None:
            raise CallError(f"no spec has a variant {quoted(self.unused_variant)}")
        if self.unused_vars:
            raise CallError(f"no spec has a var {quoted(min(self.unused_vars))}")

    def changes(self, pair: FilePair) -> Iterator[NetworkChange]:
        """One for the file's network, and one for each of its variants."""
        path = self._path(pair.new or pair.old or "")
        old_path = self._path(pair.old) if pair.old and pair.new and pair.old != pair.new else None
        is_same_model = self._is_same_model(pair)
        chosen = self.choices.variant
        if is_same_model and not (self.choices.limits or old_path or chosen):
            yield NetworkChange(path=path, status="unchanged")
            return
        old = None if is_same_model else self._open_old(pair)
        is_meant = pair.is_named or isinstance(old, SpecNetwork)
        new = self._open_new(pair.new, is_meant) if pair.new else None
        if pair.new and new is None and not isinstance(old, SpecNetwork):
            return  # it only looked like a spec while it did not parse
        news = self._versions(new)
        olds = news if is_same_model else self._versions(old)
        own_errors = news[None].errors if None in news else ()
        for variant in {**news, **olds}:
            if variant not in news and isinstance(new, SpecError | CallError):
                continue  # a file that can't be read says nothing about its variants
            before = olds.get(variant)
            if before is None and isinstance(old, SpecError | CallError):
                before = _failed(old)
            change = self._change(path, before, news.get(variant), is_renamed=bool(old_path))
            errors = [
                in_variants(found._replace(path=found.path or path), [variant])
                for found in change.errors
                if variant is None or found not in own_errors
            ]
            yield change._replace(variant=variant, old_path=old_path, errors=tuple(errors))

    def _change(
        self, path: str, old: _Version | None, new: _Version | None, is_renamed: bool
    ) -> NetworkChange:
        if new is None:
            return NetworkChange(path=path, status="removed", old=old.plan if old else None)
        change = NetworkChange(path=path, status="added", new=new.plan, errors=new.errors)
        if old is None:
            return change
        if new.plan is None:
            return change._replace(status="not compared", old=old.plan, note="it has errors")
        errors = (*new.errors, *check_growth(old.plan, new.plan, self.growths))
        if old.plan is None:
            note = f"at the base it had an error: {old.errors[0].message}"
            return change._replace(status="not compared", note=note, errors=errors)
        difference = compare(old.plan, new.plan, exported=(False, False))
        status: Status = "renamed" if is_renamed else "unchanged"
        if not difference.same:
            status = "changed"
        return change._replace(status=status, old=old.plan, diff=difference, errors=errors)

    def _path(self, name: str) -> str:
        return os.path.relpath(self.commit.root / name)

    def _is_same_model(self, pair: FilePair) -> bool:
        if not (pair.old and pair.new and is_model_file(pair.new)):
            return False
        return self.commit.blobs[pair.old].id == self.commit.id_now(pair.new)

    def _open_new(self, name: str, is_meant: bool) -> _Opened | None:
        path = self._path(name)
        if is_model_file(path):
            return _attempt(path, lambda: open_network(path, self.choices))
        return _attempt(path, lambda: _spec(path, read_regular_file, is_meant, self.choices))

    def _open_old(self, pair: FilePair) -> _Opened | None:
        name = pair.old
        if name is None:
            return None
        path = self._path(name)
        if is_model_file(path):
            return _attempt(path, lambda: self._old_model(name))
        return _attempt(path, lambda: _spec(path, self.commit.read, pair.is_named, self.choices))

    def _old_model(self, name: str) -> Network:
        with TemporaryDirectory() as folder:
            copy = Path(folder, Path(name).name)
            self.commit.copy(name, copy)
            model = open_network(copy, self.choices)
        assert isinstance(model, ModelNetwork), "it is a model file"
        return replace(model, path=self._path(name))

    def _versions(self, opened: _Opened | None) -> dict[str | None, _Version]:
        """By variant; None is the spec itself."""
        if opened is None:
            return {}
        if isinstance(opened, SpecError | CallError):
            return {None: _failed(opened)}
        names: list[str | None] = [None]
        if isinstance(opened, SpecNetwork):
            names += variant_names(opened.written)
        if (chosen := self.choices.variant) is not None:
            if chosen not in names:
                return {}
            names, self.unused_variant = [chosen], None
        given = self.choices.vars
        variables = {var: value for var, value in given.items() if opened.declares("vars", var)}
        self.unused_vars -= variables.keys()
        return {name: _planned(opened.choosing(vars=variables, variant=name)) for name in names}


def _attempt(path: str, read: Callable[[], Network | None]) -> _Opened | None:
    try:
        return read()
    except (SpecError, CallError) as error:
        return error
    except OSError as error:
        return unreadable(path, error)


def _spec(path: str, read: ReadFile, is_meant: bool, choices: Choices) -> Network | None:
    """None for another program's file, and for one of blocks, whose changes show in its users.

    A file that `is_meant` as a spec counts as one even where it is too broken to look like one.
    """
    content = read(path)
    try:
        source = decode(path, content)
    except SpecError:
        if is_meant or has_words_of_spec(content.decode(errors="replace")):
            raise
        return None
    if not (is_spec(source.data) or (is_meant and could_be_spec(source.data))):
        return None
    return SpecNetwork(with_includes(source, read), choices)


def _failed(error: SpecError | CallError) -> _Version:
    if isinstance(error, SpecError):
        return _Version(plan=None, errors=error.diagnostics)
    return _Version(plan=None, errors=(Diagnostic("not-checked", str(error)),))


def _planned(network: Network) -> _Version:
    try:
        checked = check_network(network)
    except CallError as error:
        return _failed(error)
    is_whole = checked.plan is not None and checked.plan.complete
    errors = tuple(found for found in checked.diagnostics if found.severity == "error")
    return _Version(plan=checked.plan if is_whole else None, errors=errors)
