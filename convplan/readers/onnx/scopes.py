"""The tree of modules that an exporter leaves in the names and the metadata of its nodes."""

import re
from collections import defaultdict
from typing import NamedTuple

from onnx import NodeProto

from convplan.readers.onnx.survey import WEIGHT_POSITIONS, Survey
from convplan.spec.source import MAX_NESTING

_UNKNOWN_CLASS = "Module"
_CONVERSIONS = ("QuantizeLinear", "DequantizeLinear")


class Module(NamedTuple):
    path: str
    class_name: str  # "" where the file does not tell

    @property
    def type(self) -> str:
        return self.class_name or _UNKNOWN_CLASS


class OperatorPlace(NamedTuple):
    """Where an operator stands, and what its layer is called."""

    groups: tuple[Module, ...]  # outermost first
    name: str  # "" has the layer counted by its type
    class_name: str = ""


class Scopes:
    """A module that is one operator, or one with weights and its helpers, is a layer: no group."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._modules = {_key(node): _modules_of(node) for node in survey.nodes}
        self._parents = {module for chain in self._modules.values() for module in chain[:-1]}
        self._names = {node.name for node in survey.nodes}
        self._work: dict[Module, list[NodeProto]] = defaultdict(list)
        for node in survey.nodes:
            chain = self._modules[_key(node)]
            if chain and survey.makes_activation(node):
                self._work[chain[-1]].append(node)
        self._main = {module: self._main_operator(module) for module in self._work}

    def place(self, node: NodeProto) -> OperatorPlace:
        chain = self._modules[_key(node)]
        if not chain:
            if self._modules_are_named(node):
                return OperatorPlace(groups=(), name="")
            return OperatorPlace(groups=(), name=node.name or _key(node))
        module = chain[-1]
        if module.path in self._names:  # it only helps the operator of that name
            return OperatorPlace(groups=chain[:-1], name="")
        main = self._main.get(module)
        if main is None:
            return OperatorPlace(groups=chain, name="")
        if _key(main) == _key(node):
            return OperatorPlace(groups=chain[:-1], name=module.path, class_name=module.class_name)
        return OperatorPlace(groups=chain[:-1], name="")

    def _modules_are_named(self, node: NodeProto) -> bool:
        """True where the exporter made up the node's own name, so that it says nothing."""
        return self._survey.producer == "pytorch" and node.name.startswith(("/", "node_"))

    def _main_operator(self, module: Module) -> NodeProto | None:
        """The operator that stands for the whole module, if one does."""
        if module in self._parents:
            return None
        work = [node for node in self._work[module] if node.op_type not in _CONVERSIONS]
        if len(work) == 1:
            return work[0]
        weighted = [node for node in work if self._has_weights(node)]
        if len(weighted) == 1:
            return weighted[0]
        return None

    def _has_weights(self, node: NodeProto) -> bool:
        is_stored = not self._survey.activations.issuperset(filter(None, node.input))
        return node.op_type in WEIGHT_POSITIONS and is_stored


def _key(node: NodeProto) -> str:
    return str(next(filter(None, node.output), ""))


def _modules_of(node: NodeProto) -> tuple[Module, ...]:
    """The modules around a node, from the outermost in. The model itself is not among them."""
    metadata = {entry.key: entry.value for entry in node.metadata_props}
    if "pkg.torch.onnx.name_scopes" not in metadata:
        return _modules_in_name(node.name)
    # Each is a list as Python prints it, whose last item is the operator.
    paths = re.findall(r"'([^']*)'", metadata["pkg.torch.onnx.name_scopes"])[:-1]
    classes = re.findall(r"'([^']*)'", metadata.get("pkg.torch.onnx.class_hierarchy", ""))
    pairs = zip(paths[:MAX_NESTING], classes, strict=False)
    return tuple(Module(path, name.rpartition(".")[2]) for path, name in pairs if path)


def _modules_in_name(name: str) -> tuple[Module, ...]:
    """From a name such as /layer1/layer1.0/conv1/Conv, in which a numbered child repeats a name."""
    modules, path, previous = [], "", ""
    for part in filter(None, name.split("/")[:-1][:MAX_NESTING]):
        own = part.removeprefix(f"{previous}.")
        path = f"{path}.{own}" if path else own
        modules.append(Module(path, ""))
        previous = part
    return tuple(modules)
