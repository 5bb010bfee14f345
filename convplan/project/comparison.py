"""Comparing the networks of each file with their state at a commit."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from convplan.checks.networks import check_network
from convplan.checks.variants import in_variants
from convplan.diagnostics import CallError, Diagnostic, SpecError
from convplan.differences.changes import compare
from convplan.differences.project import NetworkChange, Status
from convplan.lint.growth import Growth, check_growth
from convplan.network.configuration import sound_configuration_for
from convplan.network.models import ModelNetwork
from convplan.network.opening import Network, open_network, open_python
from convplan.network.options import Choices
from convplan.network.python_files import NamedModel, targets
from convplan.network.specs import SpecNetwork
from convplan.planner.plan import Plan
from convplan.project.changed_files import FilePair
from convplan.project.commits import Commit
from convplan.project.earlier_code import EarlierCode
from convplan.readers.files import is_model_file
from convplan.spec.includes import ReadFile, with_includes
from convplan.spec.recognise import could_be_spec, has_words_of_spec, is_spec
from convplan.spec.source import decode, unreadable
from convplan.spec.variants import variant_names
from convplan.text import quoted

_Opened = Network | SpecError | CallError
"""A file's network, or why it could not be read."""
_WHOLE_FILE = " (its marks)"
"""The title under which a Python file stands where its marks can't be read."""


class _Version(NamedTuple):
    """One network, at the commit or today."""

    plan: Plan | None  # only if it is whole
    errors: tuple[Diagnostic, ...] = ()
    left_out: tuple[str, ...] = ()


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
        path, old_path = self._path(pair.name), self._old_path(pair)
        is_same_model = self._is_same_model(pair)
        chosen = self.choices.variant
        has_limits = self.choices.limits or sound_configuration_for(path).ceilings
        if is_same_model and not (has_limits or old_path or chosen):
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

    def python_changes(self, pair: FilePair, name: str = "") -> Iterator[NetworkChange]:
        """One for each mark of a Python file, or for the model of this name. It runs the code."""
        news = self._models(pair.new, name, None)
        olds = news
        if pair.old != pair.new or not self._earlier.is_same:
            olds = self._models(pair.old, name, self._earlier)
        old_path = self._old_path(pair)
        for title in {**news, **olds}:
            if title not in news and _WHOLE_FILE in news:
                continue  # a file whose marks can't be read says nothing about them
            before = olds.get(title) or olds.get(_WHOLE_FILE)
            path = f"{self._path(pair.name)}{title}"
            change = self._change(path, before, news.get(title), is_renamed=bool(old_path))
            errors = [found._replace(path=found.path or path) for found in change.errors]
            yield change._replace(old_path=old_path, errors=tuple(errors))

    @cached_property
    def _earlier(self) -> EarlierCode:
        return EarlierCode(self.commit)

    def _models(
        self, file: str | None, name: str, earlier: EarlierCode | None
    ) -> dict[str, _Version]:
        """By what follows the path in its title, such as `:Net`."""
        if file is None:
            return {}
        path, texts = self._path(file), earlier.texts if earlier else {}
        source = f"{path}:{name}" if name else path
        choices = self.choices._replace(vars={}, train="training_memory" in self.growths)
        try:
            chosen = targets(source, choices, texts)
        except CallError as error:
            return {_WHOLE_FILE: _failed(error)}
        versions: dict[str, _Version] = {}
        uses: Counter[str] = Counter()
        for target in chosen:
            title = target.source.removeprefix(path)
            uses[title] += 1
            if uses[title] > 1:
                title += f" (mark {uses[title]})"
            versions[title] = _run(target, earlier)
        return versions

    def _change(
        self, path: str, old: _Version | None, new: _Version | None, is_renamed: bool
    ) -> NetworkChange:
        if new is None:
            return NetworkChange(path=path, status="removed", old=old.plan if old else None)
        change = NetworkChange(
            path=path, status="added", new=new.plan, errors=new.errors, left_out=new.left_out
        )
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

    def _old_path(self, pair: FilePair) -> str | None:
        """Only where it was renamed."""
        if pair.old and pair.new and pair.old != pair.new:
            return self._path(pair.old)
        return None

    def _is_same_model(self, pair: FilePair) -> bool:
        if not (pair.old and pair.new and is_model_file(pair.new)):
            return False
        commit = self.commit
        if commit.blobs[pair.old].is_link:
            return False  # what it leads to may have changed
        if pair.old == pair.new and pair.old not in commit.changed:
            return True
        return commit.blobs[pair.old].id == commit.id_now(pair.new)

    def _open_new(self, name: str, is_meant: bool) -> _Opened | None:
        path = self._path(name)
        if not is_model_file(path):
            return _attempt(path, lambda: _spec(path, self.commit.read_now, is_meant, self.choices))
        if blob := self.commit.sparse.get(name):
            return _attempt(path, lambda: self._copied_model(name, blob.copy))
        return _attempt(path, lambda: open_network(path, self.choices))

    def _open_old(self, pair: FilePair) -> _Opened | None:
        name = pair.old
        if name is None:
            return None
        path = self._path(name)
        if is_model_file(path):
            return _attempt(path, lambda: self._copied_model(name, partial(self.commit.copy, name)))
        return _attempt(path, lambda: _spec(path, self.commit.read, pair.is_named, self.choices))

    def _copied_model(self, name: str, copy_to: Callable[[Path], None]) -> Network:
        with TemporaryDirectory() as folder:
            copy = Path(folder, Path(name).name)
            copy_to(copy)
            try:
                model = open_network(copy, self.choices)
            except CallError as error:
                raise CallError(str(error).replace(str(copy), self._path(name))) from None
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


def _run(target: NamedModel, earlier: EarlierCode | None) -> _Version:
    """The old code prints nothing and keeps no file."""
    try:
        if earlier:
            model = open_python(target.source, target.choices, earlier.texts, is_trial=True)
        else:
            model = open_python(target.source, target.choices)
        assert model.python, "the model is in Python"
        with closing(model.python):
            if earlier:
                earlier.refuse_lost(model.files)
            return _planned(model)
    except (SpecError, CallError) as error:
        return _failed(error)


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
    return _Version(checked.plan if is_whole else None, errors, checked.covered.left_out)
