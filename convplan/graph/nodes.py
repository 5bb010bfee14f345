"""The parts of a graph: a Node for each layer, and a Value for each tensor."""

from collections.abc import Mapping
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

from convplan.diagnostics import Diagnostic, Related, Severity, Use
from convplan.geometry import Shape
from convplan.layers import Layer
from convplan.layers.base import Weights

if TYPE_CHECKING:
    from convplan.graph.formulas import Computed
    from convplan.graph.stored import Claim


class Role(Enum):
    """What a tensor is to the network. Only inputs and activations take activation memory."""

    INPUT = "input"
    ACTIVATION = "activation"
    PARAMETER = "parameter"  # learned
    BUFFER = "buffer"  # kept with the network, but not learned
    CONSTANT = "constant"  # its values are written in the spec


class Group(NamedTuple):
    """A use of a block, a call of a module, or a repeat of `copies` layers or blocks."""

    name: str
    type: str
    copies: int | None = None


class Scope(NamedTuple):
    """What surrounds a layer."""

    groups: tuple[Group, ...] = ()  # outermost first
    uses: tuple[Use, ...] = ()  # where a spec uses those blocks, innermost first
    ignore: frozenset[str] = frozenset()  # the rules that are silenced here

    @property
    def related(self) -> tuple[Related, ...]:
        """The uses of blocks that lead here, as places for a finding."""
        return tuple(use.as_related() for use in self.uses)


class Origin:
    """Where a layer is written. This base is for layers that have no place in any text."""

    __slots__ = ()

    def placed(self, found: Diagnostic, key: str | None) -> Diagnostic:
        """The finding, pointing at one of the layer's keys, or else at the layer."""
        return found


TOP_LEVEL = Scope()
NOWHERE = Origin()


class Value:
    """A tensor. Its shape is None where its layer, or one before that, failed."""

    __slots__ = ("dtype", "port", "producer", "role", "shape")

    def __init__(self, producer: "Node", port: str = "", role: Role = Role.ACTIVATION) -> None:
        self.producer = producer
        self.port = port  # which of its layer's outputs or weights it is; "" for the usual one
        self.role = role
        self.shape: Shape | None = None
        self.dtype = ""

    @property
    def name(self) -> str:
        """What a spec calls it: `conv1`, `split1.2` or `conv1.kernel`."""
        return f"{self.producer.name}.{self.port}" if self.port else self.producer.name

    @property
    def is_stored(self) -> bool:
        """True if it is kept with the network, and is the same in every pass."""
        return self.role is not Role.ACTIVATION and self.role is not Role.INPUT

    def __repr__(self) -> str:
        return f"<Value {self.name}: {self.shape}>"


class Node:
    """A layer or an input. `layer` is None for an input, and where the settings are wrong."""

    __slots__ = (
        "borrowed",
        "claims",
        "class_name",
        "computed",
        "inputs",
        "layer",
        "like",
        "name",
        "origin",
        "outputs",
        "scope",
        "type",
        "weights_in_use",
    )

    def __init__(
        self,
        name: str,
        type: str,
        layer: Layer | None = None,
        inputs: tuple[Value, ...] = (),
        *,
        scope: Scope = TOP_LEVEL,
        origin: Origin = NOWHERE,
    ) -> None:
        self.name = name
        self.type = type
        self.layer = layer
        self.inputs = inputs
        self.scope = scope
        self.origin = origin
        self.class_name = ""
        """The framework's own name for the layer, such as Conv2d."""
        self.like: Value | None = None
        """A tensor of which only the shape is read."""
        self.borrowed: Mapping[str, Value] = {}
        """The weights that it does not own, and the tensors that stand for them."""
        self.weights_in_use: dict[str, Value] = {}
        """Those of its own weights that other layers read."""
        self.computed: Computed | None = None
        """Its settings as formulas, where some follow the sizes of other tensors."""
        self.claims: Mapping[str, Claim] = {}
        """For a layer of a model: which of the model's arrays each of its own weights is."""
        self.outputs: tuple[Value, ...]
        if layer is None:
            self.outputs = (Value(self),)
        else:
            role = _ROLES[layer.holds]
            self.outputs = tuple([Value(self, port, role) for port in layer.ports()])

    @property
    def kind(self) -> Layer:
        """Its layer, to be asked about its traits. An input or a failed layer has none of them."""
        return self.layer or _NO_TRAITS

    @property
    def output(self) -> Value:
        """Its first output, which is what its name alone means."""
        return self.outputs[0]

    @property
    def shape(self) -> Shape | None:
        return self.outputs[0].shape

    @property
    def is_noise(self) -> bool:
        """True for a constant that the model draws anew in each pass."""
        return self.type == "constant" and not self.output.is_stored

    @property
    def operands(self) -> tuple[Value, ...]:
        """The tensors whose shapes its kind's rules take."""
        return (*self.inputs, self.like) if self.like else self.inputs

    @property
    def reads(self) -> tuple[Value, ...]:
        """The tensors whose values it needs."""
        if self.borrowed:
            return (*self.inputs, *self.borrowed.values())
        return self.inputs

    @property
    def needs(self) -> list[Value]:
        """Every tensor whose shape its own shapes depend on."""
        tensors = [*self.operands, *self.borrowed.values()]
        if self.computed:
            tensors += self.computed.tensors()
        return tensors

    @property
    def input_shapes(self) -> tuple[Shape, ...]:
        """The shapes of the operands, as far as they have any."""
        return tuple([value.shape for value in self.operands if value.shape is not None])

    @property
    def shares(self) -> "Node | None":
        """The layer whose weights it uses, where it uses all of one layer's and no others."""
        if not self.borrowed:
            return None
        owners = {value.producer for value in self.borrowed.values()}
        names_agree = all(name == value.port for name, value in self.borrowed.items())
        if len(owners) > 1 or not names_agree:
            return None
        owner = owners.pop()
        if self.borrowed.keys() == self.arrays().keys() == owner.arrays().keys():
            return owner
        return None

    def arrays(self) -> Weights:
        """The shapes of its weights and buffers, whoever owns them."""
        if self.layer is None or self.shape is None:
            return {}
        return self.layer.arrays(self.input_shapes)

    def weight(self, name: str) -> Value:
        """One of its `arrays`, as a tensor that another layer can read."""
        if name in self.borrowed:
            return self.borrowed[name]
        if name not in self.weights_in_use:
            assert self.layer, "only a layer has arrays"
            is_learned = name in self.layer.weights(self.input_shapes)
            role = Role.PARAMETER if is_learned else Role.BUFFER
            value = Value(self, name, role)
            value.shape = Shape(self.arrays()[name], "")
            self.weights_in_use[name] = value
        return self.weights_in_use[name]

    def finding(
        self,
        rule: str,
        message: str,
        key: str | None = None,
        help: str | None = None,
        severity: Severity = "error",
        facts: object = None,
    ) -> Diagnostic:
        """A finding at one of this layer's keys. The message reads on from the layer's name."""
        found = Diagnostic(
            rule=rule,
            message=f"{self.name} {message}",
            help=help,
            severity=severity,
            layer=self.name,
            related=self.scope.related,
            says=message,
            facts=facts,
        )
        return self.origin.placed(found, key)

    def __repr__(self) -> str:
        return f"<Node {self.name}: {self.type}>"


_NO_TRAITS = Layer.model_construct(type="")
_ROLES = {role.value: role for role in Role}


class Lost(Exception):
    """An error has left a tensor without a shape."""


def shape_of(tensor: Value) -> Shape:
    if tensor.shape is None:
        raise Lost
    return tensor.shape


def rank_of(tensor: Value) -> int:
    return len(shape_of(tensor).dims)


def failed_value(name: str) -> Value:
    """A stand-in with no shape, which silences whatever reads it."""
    return Node(name, "").output
