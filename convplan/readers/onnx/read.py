"""Reading an ONNX model into a graph, one operator at a time.

Of its weights only the shapes are needed, and no other file is opened.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    ValueInfoProto,
    defs,
)

from convplan.diagnostics import CallError
from convplan.dtypes import NETWORK_DTYPES
from convplan.geometry import Dims
from convplan.graph.graph import Graph
from convplan.graph.nodes import Lost, Node, Value, failed_value
from convplan.graph.stored import Stored
from convplan.readers.errors import Damaged, NoRule
from convplan.readers.inputs import GivenInputs
from convplan.readers.onnx import (  # noqa: F401 (they fill the table of translations)
    read_math,
    read_moves,
    read_recurrent,
    read_resize,
    read_weighted,
)
from convplan.readers.onnx.constants import (
    ArrayKey,
    Invalid,
    KnownTensor,
    check_dims,
    dtype_of,
    is_float,
    type_name,
)
from convplan.readers.onnx.evaluate import filling_of, folded
from convplan.readers.onnx.functions import without_functions
from convplan.readers.onnx.merged import unmerged
from convplan.readers.onnx.opaque import TensorType, opaque
from convplan.readers.onnx.operation import TRANSLATIONS, OnnxBuilder, Operand, Operation
from convplan.readers.onnx.read_inputs import InputReader, declared_sizes
from convplan.readers.onnx.read_quantised import quantised_dtype
from convplan.readers.onnx.scopes import Module, Scopes
from convplan.readers.onnx.signatures import UNKNOWN_TYPE, attribute_value, signature_of
from convplan.readers.onnx.survey import STANDARD_DOMAINS, Consumer, Survey, in_order, needs
from convplan.readers.onnx.unread import Unread
from convplan.text import listed, quoted

FIRST_OPSET = 7
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What Python and NumPy raise on settings that no valid model has."""
_CUT_THERE = "the layers in front of it are planned; cut the model there to check only those"
_EXPORT_AGAIN = "a runtime rejects this model too; export it again"
_LITERAL_TYPES = {
    "value_float": TensorProto.FLOAT,
    "value_floats": TensorProto.FLOAT,
    "value_int": TensorProto.INT64,
    "value_ints": TensorProto.INT64,
}


def read_onnx(model: ModelProto, given: GivenInputs, name: str) -> Graph:
    """Raises CallError for a model that is damaged as a whole, and for inputs that don't suit."""
    try:
        with np.errstate(all="ignore"):  # a file may hold any number
            return _Reader(without_functions(model), name).read(given)
    except CallError:
        raise
    except Damaged as error:
        raise CallError(f"the model is damaged: {error}") from None
    except NoRule as error:
        raise CallError(f"can't read the model: {error}") from None
    except (*_MALFORMED, RecursionError):
        raise CallError("the model is damaged: it holds what no ONNX model does") from None


class _Reader:
    def __init__(self, model: ModelProto, name: str) -> None:
        self.graph = model.graph
        self.opset = _standard_opset(model)
        self.nodes = in_order(self.graph.node)
        self.survey = Survey(model, self.nodes)
        self.scopes = Scopes(self.survey)
        self.operands: dict[str, Operand] = {}
        self.types: dict[str, int] = {}
        self.declared: dict[str, TensorType] = {}
        self.open_groups: list[tuple[Module, ExitStack]] = []
        self._add_arrays(self.graph)
        self.inputs = [info for info in self.graph.input if not self._is_array(info)]
        if not self.inputs:
            raise CallError("the model has no input")
        self.constants = self._constants()
        quantised = quantised_dtype(self.survey, self.constants)
        dtype = quantised or self._float_dtype()
        self.builder = OnnxBuilder(name, dtype, self.survey, is_quantised=quantised is not None)
        self.unread = Unread(self.builder, self.operands)

    def read(self, given: GivenInputs) -> Graph:
        self._add_inputs(given)
        self._read_nodes(self.nodes)
        self._enter(())
        self.builder.fixed.finish(self.builder.graph)
        unread = [info.name for info in self.graph.output if info.name in self.unread.tensors]
        outputs = [self._output(info) for info in self.graph.output if info.name not in unread]
        if unread:
            outputs += self.unread.finish([self.declared.get(name) for name in unread])
        return self.builder.finish(outputs)

    # Arrays and inputs

    def _add_arrays(self, graph: GraphProto) -> None:
        for tensor in graph.initializer:
            self._add_array(tensor.name, KnownTensor.of_tensor(tensor))
        for sparse in graph.sparse_initializer:
            self._add_array(sparse.values.name, _dense_shape(sparse))

    def _add_array(self, name: str, array: KnownTensor) -> None:
        self.operands[name] = self._as_stored(name, array, self.survey.is_learned(name, array))
        self.types[name] = array.element_type

    def _as_stored(self, name: str, array: KnownTensor, learned: bool) -> KnownTensor:
        try:
            dtype = dtype_of(array.element_type)
        except NoRule:
            return KnownTensor(array.dims, array.element_type)  # whatever reads it is refused
        stored = Stored(
            key=ArrayKey(name), name=name, dims=array.dims, dtype=dtype, learned=learned
        )
        return replace(array, stored=stored)

    def _is_array(self, info: ValueInfoProto) -> bool:
        """True for an input that has a value in the file, or that only stands for a weight."""
        if info.name in self.operands:
            return True
        dims = _fixed_dims(info, {})
        if not dims or not self.survey.is_only_a_weight(info.name):
            return False
        self._add_array(info.name, KnownTensor(dims, info.type.tensor_type.elem_type))
        return True

    def _constants(self) -> dict[str, KnownTensor]:
        """The arrays and the literals, as far as they are known before any operator is read."""
        found = {
            name: each for name, each in self.operands.items() if isinstance(each, KnownTensor)
        }
        for node in self.nodes:
            tensors = [attribute.t for attribute in node.attribute if attribute.HasField("t")]
            if node.op_type == "Constant" and tensors:
                found[node.output[0]] = KnownTensor.of_tensor(tensors[0])
        return found

    def _float_dtype(self) -> str:
        """The type of most of the weights, or else of the first input that holds floats."""
        arrays = [array for array in self.constants.values() if array.is_learned]
        types = [array.element_type for array in sorted(arrays, key=lambda array: -array.size)]
        types += [info.type.tensor_type.elem_type for info in self.inputs]
        dtypes = (
            dtype_of(each) for each in types if is_float(each) and "float4" not in type_name(each)
        )
        return next((dtype for dtype in dtypes if dtype in NETWORK_DTYPES), "float32")

    def _add_inputs(self, given: GivenInputs) -> None:
        given.check_names([info.name for info in self.inputs])
        reader, builder = InputReader(self.survey, self.constants, given), self.builder
        for info in self.inputs:
            element_type = info.type.tensor_type.elem_type
            if not element_type:
                raise NoRule(f"its input {quoted(info.name)} is not a tensor")
            found = reader.read(info, is_first=info is self.inputs[0])
            name = info.name if len(self.inputs) > 1 else "input"
            self.operands[info.name] = builder.model_input(name, found, dtype_of(element_type))
            self.types[info.name] = element_type
            builder.fixed.add_input(builder.graph, declared_sizes(info, {}) or [])
        for info in (*self.graph.value_info, *self.graph.output):
            dims = None
            if reader.are_as_declared:
                dims = _fixed_dims(info, reader.named_sizes)
            if info.type.tensor_type.elem_type:
                self.declared[info.name] = TensorType(info.type.tensor_type.elem_type, dims)

    def _output(self, info: ValueInfoProto) -> Value:
        operand = self._operand(info.name, "its output")
        if isinstance(operand, list):
            raise NoRule(f"its output {quoted(info.name)} is a sequence")
        declared, actual = info.type.tensor_type.elem_type, self.types[info.name]
        if declared and actual and declared != actual:
            raise Damaged(
                f"its output {quoted(info.name)} is of type {type_name(actual)}, "
                f"but is declared as {type_name(declared)}"
            )
        return self.builder.placed(operand)

    def _operand(self, name: str, reader: str) -> Operand:
        if name not in self.operands:
            raise Damaged(f"{reader} reads {quoted(name)}, which nothing makes")
        return self.operands[name]

    # Operators

    def _read_nodes(self, nodes: Iterable[NodeProto]) -> None:
        for node in nodes:
            if self.unread.tensors and not self.unread.tensors.isdisjoint(needs(node)):
                self.unread.add(node)
                continue
            op = self._operation(node)
            # Exporters move shape arithmetic about, so it tells no scope.
            if self.survey.makes_activation(node):
                self._enter(op.place.groups)
            results = self._results(op)
            for name, result, kind in zip(node.output, results, op.output_types, strict=False):
                if name and result is not None:
                    self.operands[name], self.types[name] = result, kind

    def _results(self, op: Operation) -> Sequence[Operand | None]:
        try:
            return self._checked_results(op)
        except Lost:
            return [failed_value(op.name)] * len(op.node.output)
        except NoRule as error:
            if not self.unread.may_begin(op):
                return self._refuse(op, f"that convplan can't follow: {error}", _CUT_THERE)
            self.unread.begin(op, str(error))
            return []
        except Invalid as error:
            return self._refuse(op, f"that is not valid: {error}", _EXPORT_AGAIN)
        except _MALFORMED:
            why = "that is not valid: its inputs or attributes are wrong"
            return self._refuse(op, why, _EXPORT_AGAIN)

    def _operation(self, node: NodeProto) -> Operation:
        who = f"the operator {quoted(node.name or node.op_type)}"
        for name in needs(node):
            self._operand(name, who)
        place = self.scopes.place(node)
        inputs = [self.operands[name] if name else None for name in node.input]
        for position, operand in enumerate(inputs):
            if isinstance(operand, KnownTensor):
                inputs[position] = unmerged(operand, Consumer(node, position), place, self.survey)
        return Operation(
            builder=self.builder,
            node=node,
            operator=node.op_type,
            opset=self.opset,
            place=place,
            inputs=inputs,
            attributes={each.name: attribute_value(each) for each in node.attribute},
            input_types=[self.types[name] if name else UNKNOWN_TYPE for name in node.input],
            output_types=[UNKNOWN_TYPE] * len(node.output),
        )

    def _enter(self, groups: Sequence[Module]) -> None:
        """Leave the groups that an operator is not in, and open those that it is."""
        graph = self.builder.graph
        while [module for module, _ in self.open_groups] != list(groups[: len(self.open_groups)]):
            group = self.builder.scope.groups[-1]
            if graph.nodes and group in graph.nodes[-1].scope.groups:
                graph.names[group.name] = graph.nodes[-1].output
            self.open_groups.pop()[1].close()
        for module in groups[len(self.open_groups) :]:
            stack = ExitStack()
            stack.enter_context(self.builder.group(module.path, module.type))
            self.open_groups.append((module, stack))

    def _checked_results(self, op: Operation) -> Sequence[Operand | None]:
        given, defaults = op.attributes, {}
        if op.is_standard:
            signature = signature_of(op.operator, op.opset)
            signature.check(op.node)
            defaults = signature.defaults
            op.attributes = {**defaults, **given}
            op.output_types = signature.output_types(op.input_types, len(op.node.output))
            op.output_types[:1] = [each or _chosen_type(op) for each in op.output_types[:1]]
        if any(isinstance(each, Value) and each.shape is None for each in op.inputs):
            return self._unreached(op)
        if op.full_name == "Constant":
            return [self._literal(op)]
        if op.full_name == "If":
            return self._branch(op)
        unusual = [name for name, value in given.items() if defaults.get(name) != value]
        try:
            return self._translated(op, unusual)
        except NoRule as error:
            return opaque(op, self.declared, str(error))

    def _translated(self, op: Operation, attributes: Sequence[str]) -> Sequence[Operand | None]:
        if constant := self._stand_in(op) or folded(op):
            return [constant]
        translation = TRANSLATIONS.get(op.full_name)
        if translation is None:
            raise NoRule("no kind of layer expresses it")
        if others := [name for name in attributes if name not in translation.attributes]:
            raise NoRule(f"no layer has its {listed(others)}")
        if any(op.gives(at) for at in range(len(op.node.output)) if at >= translation.outputs):
            raise NoRule("no layer gives all of its outputs")
        results = translation.translate(op)
        if isinstance(results, Value | KnownTensor):
            results = [results]
        return list(map(self._typed, results, op.output_types))

    def _typed(self, result: Operand | None, element_type: int) -> Operand | None:
        """The result in the type that ONNX gives it, where its layers would choose another."""
        if not isinstance(result, Value) or element_type == UNKNOWN_TYPE:
            return result
        if self.builder.is_quantised and is_float(element_type):
            return result  # the type in which a runtime holds it is the one that it has now
        return self.builder.cast(result, dtype_of(element_type))

    def _literal(self, op: Operation) -> KnownTensor:
        if len(op.attributes) != 1:
            raise Invalid("it needs exactly one value")
        ((kind, value),) = op.attributes.items()
        if kind == "value":
            array = KnownTensor.of_tensor(value)
        elif kind == "sparse_value":
            array = _dense_shape(value)
        elif kind in _LITERAL_TYPES:
            array = KnownTensor.of(value, _LITERAL_TYPES[kind])
        else:
            raise NoRule("it holds text")
        name, op.output_types = op.node.output[0], [array.element_type]
        return self._as_stored(name, array, self.survey.is_learned(name, array))

    def _stand_in(self, op: Operation) -> KnownTensor | None:
        """A ConstantOfShape in place of a weight, in a file that was stripped of them."""
        if op.full_name != "ConstantOfShape" or op.node.input[0] not in self.survey.arrays:
            return None
        (number,) = filling_of(op).numbers
        if self.survey.producer == "pytorch" or not 0 < abs(number) < 1:
            return None
        name, array = op.node.output[0], KnownTensor(tuple(op.numbers(0) or ()), op.output_types[0])
        check_dims(name, array.dims)
        return self._as_stored(name, array, learned=not self.survey.is_statistic(name))

    def _branch(self, op: Operation) -> list[Operand]:
        """An If whose condition follows from sizes is the branch that it takes."""
        condition = op.tensor(0)
        if not isinstance(condition, KnownTensor):
            raise NoRule("which branch it takes depends on the values of a tensor")
        branch = op.get("then_branch" if op.number(0) else "else_branch")
        if len(branch.output) != len(op.node.output):
            raise Invalid("its branch does not give as many outputs as it does")
        self._add_arrays(branch)
        self._read_nodes(branch.node)
        if not self.unread.tensors.isdisjoint(info.name for info in branch.output):
            raise NoRule("its branch can't be read to its end")
        results = [self._operand(info.name, "a branch") for info in branch.output]
        op.output_types = [self.types[info.name] for info in branch.output]
        return results

    def _placeholder(self, op: Operation) -> Node:
        sources = tuple(each for each in op.inputs if isinstance(each, Value))
        return self.builder.placeholder(op.full_name, sources, op.name)

    def _unreached(self, op: Operation) -> list[Value]:
        if not self.survey.makes_activation(op.node):
            raise Lost
        return [self._placeholder(op).output] * len(op.node.output)

    def _refuse(self, op: Operation, why: str, help: str) -> list[Value]:
        node = self._placeholder(op)
        found = node.finding(
            "unsupported-operator", f"is an operator {op.full_name} {why}", help=help
        )
        self.builder.graph.errors.append(found)
        return [node.output] * len(op.node.output)


def _standard_opset(model: ModelProto) -> int:
    versions = [each.version for each in model.opset_import if each.domain in STANDARD_DOMAINS]
    opset: int = max(versions, default=defs.onnx_opset_version())
    if opset < FIRST_OPSET:
        raise CallError(
            f"the model is at opset {opset}, and {FIRST_OPSET} is the first that can be read; "
            "raise it with onnx.version_converter"
        )
    if opset > defs.onnx_opset_version():
        raise CallError(
            f"the model is at opset {opset}, which is newer than the installed onnx knows; "
            "try: pip install --upgrade onnx"
        )
    return opset


def _fixed_dims(info: ValueInfoProto, named: Mapping[str, int]) -> Dims | None:
    """A declared shape, unless any of its sizes is left open."""
    sizes = declared_sizes(info, named)
    if sizes is None or None in sizes:
        return None
    return tuple(size or 0 for size in sizes)


def _dense_shape(sparse: SparseTensorProto) -> KnownTensor:
    """A sparse array counts at its full size, as a runtime holds it."""
    check_dims(sparse.values.name, tuple(sparse.dims))
    return KnownTensor(tuple(sparse.dims), sparse.values.data_type)


def _chosen_type(op: Operation) -> int:
    """The type of a first output that the operator's signature leaves open."""
    if op.operator == "ConstantOfShape":
        return filling_of(op).element_type
    if op.operator == "QuantizeLinear":
        return op.get("output_dtype") or TensorProto.UINT8
    if op.operator == "DequantizeLinear":
        return op.get("output_dtype") or op.input_types[1]
    if op.operator in ("SequenceAt", "SplitToSequence", "Constant", "If"):
        return UNKNOWN_TYPE
    return int(op.get("to", UNKNOWN_TYPE))
