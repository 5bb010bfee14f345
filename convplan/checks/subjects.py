"""A model in Python, as the linter of code takes it."""

import sys
from collections.abc import Sequence

from convplan.diagnostics import CallError, SpecError
from convplan.geometry import Dims
from convplan.graph.code import NO_CALLS, CallStack, Trace
from convplan.lint.code.model import CodeModel
from convplan.lint.code.sources import Sources
from convplan.network.models import ModelNetwork
from convplan.spec.arguments import Sized


def subject_of(model: ModelNetwork) -> CodeModel:
    python, given = model.python, model.choices.inputs
    assert python and model.trace, "the model is in Python"  # noqa: PT018

    def read_again(inputs: Sequence[Dims], training: bool) -> Trace | None:
        pairs = zip(given.sizes.items(), inputs, strict=True)
        sizes = {name: Sized(dims, dtype=old.dtype) for (name, old), dims in pairs}
        try:
            inputs_given = given._replace(sizes=sizes, batch=None)
            # It has printed all that before.
            return python._replace(training=training).trace(inputs_given, quiet=True)
        except (CallError, SpecError):
            return None

    return CodeModel(
        graph=model.graph,
        trace=model.trace,
        inputs=[given.called_with(size).dims for size in given.sizes.values()],
        is_torch=python.is_torch,
        training=python.training,
        read_again=read_again,
        sources=python.code.sources if python.code else Sources("", {}),
        caller=NO_CALLS if python.code else CallStack.of(sys._getframe()),
        partly_run=python.partly_run,
        step=python.step,
        is_main=python.use == 0,
    )
