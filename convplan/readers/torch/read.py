"""Reading a PyTorch model by running its `forward` on tensors that hold no values.

This is the driver: it calls the model, and turns what comes back, or what is raised, into a graph.
"""

import dataclasses
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from convplan.diagnostics import CallError
from convplan.dtypes import NETWORK_DTYPES
from convplan.graph.code import CallStack, CodeOrigin, Trace, UnusedWeights
from convplan.graph.graph import Graph
from convplan.graph.nodes import Value
from convplan.graph.tape import Tape
from convplan.patches import Patches, without_warnings
from convplan.readers.inputs import EmptyResult, GivenInputs
from convplan.readers.making import Workshop
from convplan.readers.torch import functions
from convplan.readers.torch.builder import TorchBuilder
from convplan.readers.torch.modes import set_mode
from convplan.readers.torch.modules import ModuleCalls, left_as_they_are, with_own_lazy_layers
from convplan.readers.torch.operands import Operand, dtype_name, dtype_of
from convplan.readers.torch.parts import ModelParts
from convplan.readers.torch.patching import patch_for_reading
from convplan.readers.torch.private import (
    BUFFERS_ATTRIBUTE,
    PARAMETERS_ATTRIBUTE,
    is_compiled,
    is_compiler_imported,
    original_of,
    plain_path,
)
from convplan.readers.torch.signals import (
    Assumptions,
    CannotGoOn,
    NeedsValues,
    OwnFault,
    ReadAgain,
    Refusal,
    Rejected,
)
from convplan.readers.torch.tensors import Traced
from convplan.readers.torch.tracer import Tracer
from convplan.readers.torch.unused import drop_unused_layers
from convplan.readers.uses import ModelUse
from convplan.signatures import signature
from convplan.text import described, dims, listed


class TracedModel(NamedTuple):
    trace: Trace
    arrays: Mapping[str, Tensor]  # by the keys in the layers' claims

    @property
    def graph(self) -> Graph:
        return self.trace.graph


def read_torch(
    use: ModelUse,
    given: GivenInputs,
    *,
    training: bool = False,
    workshop: Workshop | None = None,
    keep_formulas: bool = False,
    stop_at_error: bool = False,
) -> TracedModel:
    """The model's operators, one by one. The model is left as it was.

    The graph is fixed to its input, unless `keep_formulas` has sizes followed through `forward`.
    """
    if not given.sizes and use.example is None:
        raise CallError("a PyTorch model needs its input, as in --input 1x3x224x224")
    if not isinstance(use.model, nn.Module):
        use = _as_module(use, given)
    while is_compiled(use.model):
        use = use._replace(model=original_of(use.model))
    if use.restore:
        use.restore()

    def read(stops_at_error: bool) -> TracedModel:
        assumptions = Assumptions()
        while True:
            one_pass = _Pass(use, assumptions, training, workshop or Workshop())
            one_pass.build.stops_at_error = stops_at_error
            try:
                return one_pass.read(given, keep_formulas)
            except ReadAgain as again:
                assumptions = again.assumptions

    # The first reading raises as PyTorch would, since the model may catch that and go on.
    reading = read(stops_at_error=True)
    if reading.graph.errors and not stop_at_error:
        return read(stops_at_error=False)
    return reading


def _as_module(use: ModelUse, given: GivenInputs) -> ModelUse:
    """For a function that calls modules."""
    name = use.name or getattr(use.model, "__name__", type(use.model).__name__)

    def held_by(holder: nn.Module) -> ModelUse:
        return use._replace(model=holder, name=name.strip("<>"), method=functions.METHOD)

    return held_by(functions.holder_of(use.model, lambda one: read_torch(held_by(one), given)))


class _Pass:
    """One run of `forward`."""

    def __init__(
        self, use: ModelUse, assumptions: Assumptions, training: bool, workshop: Workshop
    ) -> None:
        self.use, model = use, use.model
        modules = dict(model.named_modules())
        if any(isinstance(part, torch.jit.ScriptModule) for part in modules.values()):
            raise CallError("TorchScript can't be read; give the module that it was made from")
        self.model = with_own_lazy_layers(model, list(modules.values()))
        self.modules = modules
        if self.model is not model:
            self.modules = dict(self.model.named_modules())
        self.parameters = _own(self.modules, PARAMETERS_ATTRIBUTE)
        buffers = _own(self.modules, BUFFERS_ATTRIBUTE)
        names = {key: path for key, (path, _) in (buffers | self.parameters).items()}
        arrays = [x for _, x in (*self.parameters.values(), *buffers.values())]
        self.dtype = usual_dtype(arrays)
        name = use.name or type(model).__name__
        self.build = TorchBuilder(name, dtype_name(self.dtype), assumptions, training)
        self.tracer = Tracer(self.build, names)
        self.tracer.autocast = use.autocast
        self.tracer.tensors.lazy = {id(x) for x in arrays if is_lazy(x)}
        self.parts = ModelParts(
            {plain_path(path): part for path, part in self.modules.items()},
            {plain_path(path): workshop.made(part) for path, part in modules.items()},
            workshop,
        )
        self.calls = ModuleCalls(self.build, self.model, self.parts)
        self.tracer.before_layers = self.calls.note_call

    def read(self, given: GivenInputs, keep_formulas: bool) -> TracedModel:
        build = self.build
        if keep_formulas:
            from convplan.readers.torch.varying import VaryingSizes

            build.varying = VaryingSizes(build.graph)
        else:
            build.graph.conditions.fixed = True
        inputs = self._inputs(given)
        self._taped_inputs = tuple(self.tracer.taping.variable(x.operand) for x in inputs.values())
        outputs: list[Value] = []
        unused: list[UnusedWeights] = []
        try:
            outputs = self._forward(inputs)
            unused = self._parameters_not_held()
            build.graph.unused_params = sum(weights.size for weights in unused)
        except NeedsValues as need:
            self._assume_masks(inputs)
            outputs = [self._rest(need)]
        except Refusal as refusal:
            build.graph.errors.append(refusal.found)
        except OwnFault as fault:
            message = f"convplan failed to read the call at {_place(fault)} ({fault})"
            raise CallError(f"{message}; this is a fault in convplan, not in the model") from fault
        except CannotGoOn:
            pass
        except CallError:
            raise
        except (Exception, SystemExit) as error:
            self._raised(error)
        finally:
            self.calls.close_all()
        # Where an error has ended the pass, the last layer stands for the result.
        graph = build.finish(outputs or [node.output for node in build.graph.nodes[-1:]])
        if build.varying and not graph.errors:
            graph.conditions.assumed[:] = build.varying.needed_conditions()
        drop_unused_layers(graph)
        if graph.errors:
            graph.tape = None
        masks = build.assumptions.masks
        if masks:
            graph.description = f"Read with {listed(masks)} all ones."
        if self.use.method not in ("", "forward"):
            unused = []  # another method need not use all layers
        trace = Trace(graph, unused, masks, build.losses, self.use.has_samples_first)
        return TracedModel(trace, build.arrays)

    def _inputs(self, given: GivenInputs) -> dict[str, Traced]:
        inputs: dict[str, Traced] = {}
        for key, sized in given.sizes.items():
            name, tensor = key or "input", given.called_with(sized)
            dtype = self._dtype_of(name, tensor.dtype)
            slot = self.use.example.slots[name] if self.use.example else None
            meta = slot.meta if slot and slot.dims == tensor.dims else None
            value = self.build.model_input(name, tensor, dtype_name(dtype))
            inputs[name] = x = self.tracer.tensors.traced(value, tensor.dims, dtype, meta)
            if slot:
                x.operand.known = slot.values_at(tensor.dims)
            if name in self.build.assumptions.masks:
                x.operand.known = torch.ones(tensor.dims, dtype=dtype, device="cpu")
        return inputs

    def _dtype_of(self, name: str, given: str | None) -> torch.dtype:
        if given:
            return dtype_of(given)
        if name in self.build.assumptions.integer_inputs:
            return torch.int64
        return self.dtype

    def _assume_masks(self, inputs: Mapping[str, Tensor]) -> None:
        """A mask that is given by its shape alone hides nothing. Its name tells that it is one."""
        masks = tuple(name for name in inputs if "mask" in name.lower())
        if masks != self.build.assumptions.masks and self.use.example is None:
            raise ReadAgain(self.build.assumptions._replace(masks=masks))

    def _forward(self, inputs: dict[str, Traced]) -> list[Value]:
        model, self.parts.outermost = self.model, sys._getframe()
        function = getattr(model, self.use.method) if self.use.method else model
        args, kwargs = self._arguments(inputs)
        modules = list(self.modules.values())
        with (
            Patches() as patches,
            left_as_they_are(modules),
            without_warnings("global hooks on modules"),
            _uncompiled(),
            torch.inference_mode(False),
            torch.no_grad(),
        ):
            patch_for_reading(patches, self.parts.register_parameter)
            if not self.use.restore or model.training != self.build.training:
                set_mode(model, modules, self.build.training)  # a script has set each part's
            self.tracer.taping.watch_grad_mode(patches)
            try:
                with self.calls.followed(), self.tracer:
                    result = function(*args, **kwargs)
                return self._outputs(result)
            finally:
                self.parts.outermost = None
                self.tracer.tensors.undo_writes()

    def _arguments(self, inputs: dict[str, Traced]) -> tuple[list[Any], dict[str, Any]]:
        if self.use.example:
            return self.use.example.filled(inputs)
        parameters = signature(self.use.function).parameters.values()
        if inputs.keys() <= {p.name for p in parameters if p.kind is not p.VAR_POSITIONAL}:
            return [], inputs
        return list(inputs.values()), {}

    def _outputs(self, result: object) -> list[Value]:
        if result is None:
            self.calls.note_definition()
            why = Rejected("returns None", "end forward with a return of its result")
            self.build.fail("forward", [], why)
            raise CannotGoOn
        tensors = list(_tensors(result))
        if not tensors:
            raise CallError(
                f"the model's forward returned {type(result).__name__}, which holds no tensor"
            )
        operands = [self.tracer.up_to_date(x) for x in tensors if x.numel()]
        if not operands:
            sizes = dims(tuple(tensors[0].shape))
            raise EmptyResult(f"the model's result is empty ({sizes}); give a larger input")
        outputs = [x.value for x in operands]
        self._finish_tape(operands)
        return outputs

    def _finish_tape(self, outputs: list[Operand]) -> None:
        """While the results are still alive."""
        taping, graph = self.tracer.taping, self.build.graph
        frozen = {path for path, x in self.parameters.values() if not x.requires_grad}
        graph.tape = Tape(
            inputs=self._taped_inputs,
            events=taping.events.copy(),
            outputs=tuple(map(taping.variable, outputs)),
            dtype=graph.dtype,
            in_training_mode=self.build.training,
            unused_frozen=sum(x.size for x in self._parameters_not_held() if x.path in frozen),
        )

    def _parameters_not_held(self) -> list[UnusedWeights]:
        seen = self.tracer.tensors.parameters
        return [
            UnusedWeights(path, tuple(x.shape), self.parts.at(path.rpartition(".")[0]))
            for key, (path, x) in self.parameters.items()
            if not is_lazy(x) and not (key in seen and self.build.holds(seen[key]))
        ]

    def _rest(self, need: NeedsValues) -> Value:
        """One opaque layer for all that the model does once it needs a tensor's values."""
        graph = self.build.graph
        self.calls.close_all()
        self.build.origin = CodeOrigin(CallStack.of_error(need))
        drop_unused_layers(graph, keep_last=True)
        readers = graph.readers()
        ends = [node.output for node in graph.nodes if not any(map(readers.get, node.outputs))]
        ends = ends or graph.inputs
        last = ends[-1]
        node = self.build.opaque(
            "the rest of forward",
            ends,
            shapes=[last.shape.dims if last.shape else ()],
            dtypes=[last.dtype or graph.dtype],
            macs=None,
            name="rest",
            params=sum(weights.size for weights in self._parameters_not_held()) or None,
            cut_short=f"{need.operator} needs the values of a tensor, at {_place(need)}",
        )
        return node.output

    def _raised(self, error: BaseException) -> None:
        """After an earlier error the model ran on stand-ins, which are the likelier cause."""
        if not self.build.graph.errors or isinstance(error, NameError | AttributeError):
            inputs = self.calls.note_error(error)
            self.build.fail("forward", inputs, Rejected(f"raises {described(error)}"))


def _own(modules: Mapping[str, nn.Module], table: str) -> dict[int, tuple[str, Tensor]]:
    """The modules' parameters or buffers with their paths, by id."""
    arrays: dict[int, tuple[str, Tensor]] = {}
    for path, part in modules.items():
        for name, x in getattr(part, table).items():
            if x is not None and id(x) not in arrays:
                arrays[id(x)] = plain_path(f"{path}.{name}".removeprefix(".")), x
    return arrays


def usual_dtype(arrays: list[Tensor]) -> torch.dtype:
    """The type of the model's first weights, which is taken to be that of its inputs."""
    for x in arrays:
        if x.dtype.is_floating_point and dtype_name(x.dtype) in NETWORK_DTYPES:
            return x.dtype
    return torch.float32


def _uncompiled() -> AbstractContextManager[object]:
    """Parts that are under `torch.compile` run as they are written."""
    if not is_compiler_imported():
        return nullcontext()
    return torch.compiler.set_stance("force_eager")  # type: ignore[no-any-return]


def _tensors(result: object) -> Iterator[Tensor]:
    """The tensors in what a model returns."""
    if isinstance(result, Tensor):
        yield result
    elif isinstance(result, Mapping):
        yield from _tensors(list(result.values()))
    elif isinstance(result, list | tuple):
        for item in result:
            yield from _tensors(item)
    elif dataclasses.is_dataclass(result):
        yield from _tensors([getattr(result, f.name, None) for f in dataclasses.fields(result)])
    elif not isinstance(result, nn.Module) and hasattr(result, "__dict__"):
        yield from (x for x in vars(result).values() if isinstance(x, Tensor))


def _place(error: BaseException) -> str:
    """The innermost line outside PyTorch that led to an exception."""
    for place in CallStack.of_error(error).places:
        return f"{Path(place.file).name}:{place.line}"
    return "the model's forward"
