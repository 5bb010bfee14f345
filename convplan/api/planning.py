"""Planning and checking a network."""

from typing import Unpack

from convplan.checks.checked import Checked, sound_plan
from convplan.checks.sources import check_all, check_one
from convplan.network.opening import SpecLike
from convplan.network.options import Choices, Options
from convplan.planner.plan import Plan
from convplan.spec.source import zoo_paths


def check(spec: SpecLike, *, fixes: bool = True, **options: Unpack[Options]) -> Checked:
    """Lint a spec with its variants, a file of blocks or a model. Errors are returned, not raised.

    Without `fixes` it saves the time of finding and verifying the findings' edits.
    """
    return check_all(spec, Choices.of(options), fixes)


def plan(spec: SpecLike, **options: Unpack[Options]) -> Plan:
    """Plan a spec, or raise SpecError. It takes `input`, `batch`, `vars` and `limits`."""
    return sound_plan(check_one(spec, Choices.of(options), fixes=False))


def zoo() -> dict[str, Plan]:
    """The plan of each bundled spec, by name."""
    return {name: plan(f"zoo:{name}") for name in zoo_paths()}
