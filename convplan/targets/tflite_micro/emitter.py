"""Adding operators one by one, and merging them where TensorFlow's converter does."""

from collections.abc import Sequence

from convplan.geometry import Dims
from convplan.graph.nodes import Node
from convplan.targets.tflite_micro.kernels import WEIGHTED
from convplan.targets.tflite_micro.program import Operator, Tensor

_TAKE_AN_ACTIVATION = (*WEIGHTED, "ADD", "SUB", "MUL", "MAX_POOL_2D", "AVERAGE_POOL_2D")
_ACTIVATIONS_THAT_FUSE = ("RELU", "RELU6")
_MOVE_BEFORE_A_RESHAPE = ("RELU", "RELU6", "LOGISTIC", "TANH", "ABS")


class Draft(Operator):
    """An operator that may still take in its neighbours."""

    is_by_one_number = False  # an ADD or a MUL of a single constant
    has_computed_shape = False  # a RESHAPE whose new shape is no constant
    stays_close = False  # it runs straight after the operator that it reads
    name_bytes = 0  # of the names of all TensorFlow operations that it stands for
    folded: tuple[Node, ...] = ()  # the layers whose constants it has taken in


class Emitter:
    def __init__(self, node: Node) -> None:
        self.node = node
        """The layer that is being converted."""
        self.name_bytes = 0
        """The length of the name of one of that layer's TensorFlow operations."""
        self.producers: dict[Tensor, Draft] = {}
        self.readers: dict[Tensor, int] = {}
        """How many layers read a tensor. One that is not listed has a single reader."""
        self._settings: dict[tuple[Dims, Dims], Tensor] = {}
        self._reshaped: dict[tuple[Tensor, Dims], Tensor] = {}

    def tensor(self, dims: Dims, dtype: str, *, is_constant: bool = False) -> Tensor:
        scales = 1 if dtype == "int8" else 0
        return Tensor(self.node.name, dims, dtype, is_constant=is_constant, scales=scales)

    def scalar(self, dtype: str) -> Tensor:
        return self.tensor((), dtype, is_constant=True)

    def settings(self, values: Sequence[int], dims: Dims | None = None) -> Tensor:
        """A constant list of whole numbers. Operators share equal ones."""
        if dims is None:
            dims = (len(values),)
        key = (tuple(values), dims)
        if key not in self._settings:
            self._settings[key] = self.tensor(dims, "int32", is_constant=True)
        return self._settings[key]

    def weights(self, dims: Dims, dtype: str, channels: int) -> Tensor:
        """A kernel or a bias. In whole numbers it has a scale for each channel."""
        scales = 0 if dtype == "float32" else channels
        return Tensor(self.node.name, dims, dtype, is_constant=True, scales=scales)

    def bias(self, y: Tensor) -> Tensor:
        channels = y.dims[-1]
        dtype = "int32" if y.dtype == "int8" else y.dtype
        return self.weights((channels,), dtype, channels)

    def add(
        self, code: str, inputs: Sequence[Tensor], dims: Dims, dtype: str = "", names: int = 1
    ) -> Tensor:
        """`names` is the number of TensorFlow operations that it stands for."""
        (y,) = self.add_with_outputs(code, inputs, [dims], dtype or inputs[0].dtype)
        self.producers[y].name_bytes *= names
        return y

    def add_with_outputs(
        self, code: str, inputs: Sequence[Tensor], shapes: Sequence[Dims], dtype: str
    ) -> list[Tensor]:
        outputs = [self.tensor(dims, dtype) for dims in shapes]
        operator = Draft(code, inputs, outputs, self.node)
        operator.name_bytes = self.name_bytes
        self.producers.update(dict.fromkeys(outputs, operator))
        return outputs

    def made_by(self, x: Tensor, *codes: str) -> Draft | None:
        operator = self.producers.get(x)
        if operator and operator.code in codes:
            return operator
        return None

    def made_for_one(self, x: Tensor, *codes: str) -> Draft | None:
        """The operator that makes a tensor which has no other reader."""
        if self.readers.get(x, 1) != 1:
            return None
        return self.made_by(x, *codes)

    def reshape(self, x: Tensor, dims: Dims) -> Tensor:
        earlier = self.made_by(x, "RESHAPE")
        if earlier and not earlier.has_computed_shape:
            source = earlier.inputs[0]
            if source.dims == dims and self.readers.get(x, 1) > 1:
                self.readers[source] = self.readers[x]
            x = source
        if x.dims == dims:
            return x
        if (x, dims) not in self._reshaped:
            self._reshaped[x, dims] = self.add("RESHAPE", [x, self.settings(dims)], dims)
        return self._reshaped[x, dims]

    def reshape_back(self, x: Tensor, dims: Dims) -> Tensor:
        """The reshape that ends a layer. Its name is made of those of the layer's operations."""
        y = self.reshape(x, dims)
        if y is not x and (reshape := self.made_by(y, "RESHAPE")) and x in self.producers:
            reshape.stays_close = True
            reshape.name_bytes = self.producers[x].name_bytes
        return y

    def _before_reshape(self, x: Tensor) -> Tensor:
        """The converter moves work on single values ahead of a reshape that keeps the channels."""
        reshape = self.made_for_one(x, "RESHAPE")
        if (
            reshape
            and not reshape.has_computed_shape
            and reshape.inputs[0].dims[-1:] == x.dims[-1:]
        ):
            return reshape.inputs[0]
        return x

    def function(self, code: str, x: Tensor, names: int = 1) -> Tensor:
        """An operator with one input, whose shape it keeps."""
        if code not in _MOVE_BEFORE_A_RESHAPE:
            return self.add(code, [x], x.dims, names=names)
        y = self._before_reshape(x)
        host = self.made_for_one(y, *_TAKE_AN_ACTIVATION)
        if code in _ACTIVATIONS_THAT_FUSE and host and host.activation in (None, code):
            host.activation = code
            host.name_bytes += self.name_bytes
        else:
            y = self.add(code, [y], y.dims)
        return self.reshape_back(y, x.dims)

    def by_constant(self, code: str, x: Tensor, values: int, names: int = 1) -> Tensor:
        """An ADD or a MUL of one number, or of one for each channel."""
        y = self._before_reshape(x)
        host = self.made_for_one(y, *WEIGHTED)
        if host and not host.activation:
            host.name_bytes += names * self.name_bytes
            host.folded += (self.node,)
            host.inputs[1].made_of.append(self.node.shares or self.node)
            if host.code == "FULLY_CONNECTED" and code == "ADD" and len(host.inputs) == 2:
                host.inputs.append(self.bias(y))
        else:
            constant = self.tensor((values,), x.dtype, is_constant=True)
            y = self.add(code, [y, constant], y.dims, names=names)
            self.producers[y].is_by_one_number = values == 1
        return self.reshape_back(y, x.dims)

    def join(self, code: str, a: Tensor, b: Tensor, dims: Dims) -> Tensor:
        left, right = self._before_reshape(a), self._before_reshape(b)
        if left is not a and right is not b and left.dims == right.dims and a is not b:
            return self.reshape_back(self.add(code, [left, right], left.dims), dims)
        return self.add(code, [a, b], dims)

    def without_scaling(self, x: Tensor, is_padded: bool) -> tuple[Tensor, int]:
        """The input of a layer that takes a factor into its weights, and the bytes of its names.

        An offset goes into the bias only where no padding would miss it.
        """
        name_bytes, codes = 0, ["MUL"]
        if not is_padded:
            codes.append("ADD")
        while scaling := self.made_by(x, *codes):
            if not scaling.is_by_one_number or scaling.activation:
                break
            x, name_bytes = scaling.inputs[0], name_bytes + scaling.name_bytes
        return x, name_bytes
