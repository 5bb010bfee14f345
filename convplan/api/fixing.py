"""Fixing a spec."""

from typing import Unpack

from convplan.checks.drafts import Drafts, Fixed
from convplan.checks.fixing import fix_into
from convplan.network.opening import SpecLike
from convplan.network.options import (
    Choices,
    Options,
)


def fix(
    spec: SpecLike, *, unsafe: bool = False, write: bool = True, **options: Unpack[Options]
) -> Fixed:
    """Apply the safe fixes of a spec or a Python file, or with `unsafe` every first fix.

    Without `write` the file stays as it is, and the result's `diff` says what would change.
    """
    return fix_into(spec, Choices.of(options), unsafe=unsafe, unwritten=None if write else Drafts())
