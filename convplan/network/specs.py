"""A network that a spec describes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from convplan.diagnostics import Diagnostic, SpecError
from convplan.network.options import Choices
from convplan.network.overrides import check_overrides
from convplan.planner.expand import expand
from convplan.planner.expansion import Expansion, Request
from convplan.spec.model import Spec
from convplan.spec.positions import locate
from convplan.spec.recognise import is_block_file
from convplan.spec.source import Source


@dataclass(frozen=True)
class SpecNetwork:
    """Each step from the text to the graph is taken once, when it is first needed."""

    written: Source
    choices: Choices

    @property
    def path(self) -> str:
        return self.written.path

    @cached_property
    def with_includes(self) -> Source:
        if "include" not in self.written.data:
            return self.written
        from convplan.spec.includes import with_includes

        return with_includes(self.written)

    @cached_property
    def source(self) -> Source:
        """With its includes, and as the variant that is chosen."""
        source, variant = self.with_includes, self.choices.variant
        if variant is None or variant == source.variant:
            return source
        from convplan.spec.variants import with_variant

        with located(source):
            return with_variant(source, variant)

    @cached_property
    def request(self) -> Request:
        """What the planner is asked. A SpecError's findings are yet to be `located`."""
        source, choices = self.source, self.choices
        if is_block_file(source.main.data):
            message = "this is a file of blocks, with no input and no layers of its own"
            help = "include it in a spec, or write input and layers above the first [header]"
            raise SpecError([Diagnostic("missing-key", message, (), help)])
        policy = choices.policy(source.path)
        request = Request(
            spec=Spec(source.data),
            sizes=choices.sizes,
            batch=choices.batch,
            vars=choices.vars,
            limits=policy.limits,
            expects=not choices.sizes,
            select=policy.select,
            ignore=policy.ignore,
            dtype=choices.dtype,
            target=choices.target,
            ceilings=policy.ceilings,
            optimizer=choices.optimizer,
            amp=choices.amp,
            freeze=choices.freeze,
        )
        check_overrides(request)
        if source.variant is None:
            return request
        from convplan.network.variant_requests import variant_request

        return variant_request(request, source)

    def expanded(self) -> Expansion:
        with located(self.source):
            return expand(self.request)

    @property
    def own_batch(self) -> int:
        return self.choices.batch or 1

    def at_batch(self, batch: int) -> Expansion:
        """Raises SpecError where it has an error there."""
        with located(self.source):
            graph = expand(self.request._replace(batch=batch))
            if graph.errors:
                raise SpecError(graph.errors)
        return graph

    def declares(self, table: str, name: str | None) -> bool:
        """Whether it has this name among its "vars" or its "variants"."""
        declared = self.with_includes.data.get(table)
        return isinstance(declared, dict) and name in declared

    def choosing(self, **changes: Any) -> "SpecNetwork":
        return SpecNetwork(self.with_includes, self.choices._replace(**changes))

    def as_spec(self) -> "SpecNetwork":
        return self


@contextmanager
def located(source: Source) -> Iterator[None]:
    """Give the findings of a SpecError their file, line and column."""
    try:
        yield
    except SpecError as error:
        raise SpecError(locate(error.diagnostics, source)) from None
