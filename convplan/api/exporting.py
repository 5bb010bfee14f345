"""Exporting a spec to a framework."""

from typing import Literal, Unpack, overload

from convplan.api.loading import Options, SpecLike, load, with_marked_choices
from convplan.api.planning import plan
from convplan.diagnostics import CallError, SpecError
from convplan.interop.extras import require
from convplan.interop.lowering import Refused
from convplan.planner.plan import Plan
from convplan.spec.positions import locate
from convplan.text import quoted, suggest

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
    source = load(spec, options)
    try:
        return _write(plan(source, **with_marked_choices(spec, options)), target)
    except Refused as refusal:
        first = {finding.location: finding for finding in reversed(refusal.findings)}
        raise SpecError(locate(list(reversed(first.values())), source)) from None


def _write(planned: Plan, target: str) -> str | bytes:
    if target == "torch":
        from convplan.interop.torch.write import write_torch

        return write_torch(planned)
    if target == "keras":
        from convplan.interop.keras.write import write_keras

        return write_keras(planned)
    require("onnx")
    from convplan.interop.onnx.write import write_onnx

    return write_onnx(planned)
