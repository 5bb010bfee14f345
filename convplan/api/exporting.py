"""Exporting a spec to a framework."""

from typing import Literal, Unpack, overload

from convplan.checks.checked import sound_plan
from convplan.checks.networks import check_network
from convplan.diagnostics import CallError, SpecError
from convplan.network.opening import (
    SpecLike,
    open_as_spec,
)
from convplan.network.options import (
    Choices,
    Options,
)
from convplan.planner.plan import Plan
from convplan.readers.extras import require_and_import
from convplan.spec.positions import locate
from convplan.text import quoted, suggest
from convplan.writers.lowering import Refused

TARGETS = ("torch", "keras", "onnx")


@overload
def export(spec: SpecLike, to: Literal["torch", "keras"], **options: Unpack[Options]) -> str: ...
@overload
def export(spec: SpecLike, to: Literal["onnx"], **options: Unpack[Options]) -> bytes: ...
@overload
def export(spec: SpecLike, to: str, **options: Unpack[Options]) -> str | bytes: ...
def export(spec: SpecLike, to: str, **options: Unpack[Options]) -> str | bytes:
    """PyTorch or Keras source with a function `build()`, or the bytes of an ONNX model.

    Raises SpecError where the spec has errors, or layers that the target can't express.
    """
    if (target := str(to).lower()) not in TARGETS:
        raise CallError(f"can't export to {quoted(to)}; {suggest(target, TARGETS, 'targets')}")
    network = open_as_spec(spec, Choices.of(options))
    try:
        return _write(sound_plan(check_network(network)), target)
    except Refused as refusal:
        first = {finding.location: finding for finding in reversed(refusal.findings)}
        raise SpecError(locate(list(reversed(first.values())), network.source)) from None


def _write(planned: Plan, target: str) -> str | bytes:
    if target == "torch":
        from convplan.writers.torch.write import write_torch

        return write_torch(planned)
    if target == "keras":
        from convplan.writers.keras.write import write_keras

        return write_keras(planned)
    require_and_import("onnx")
    from convplan.writers.onnx.write import write_onnx

    return write_onnx(planned)
