"""Running an exported model and `convplan.run` on the same data and weights."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
from hypothesis import assume

import convplan
from convplan.passes.lower.placement import describes_one_sample, takes_any_batch
from convplan.passes.lower.types import token_inputs
from convplan.writers import lowering
from tests.frameworks.weights import run_weights

REFUSALS = {
    "torch": ["normalises single values"],
    "onnx": ["output_padding that is not below", "antialias with align_corners"],
    "keras": ["has no such operation with its settings"],
}


@contextmanager
def unless_inexpressible(target):
    """Discard a random spec that the target is documented to refuse. Other refusals fail."""
    try:
        yield
    except convplan.SpecError as error:
        for found in error.diagnostics:
            if not any(words in found.message for words in REFUSALS[target]):
                raise
        assume(False)


def without_dead_ends(spec):
    """Keras holds only what leads to an output."""
    graph = convplan.plan(spec).graph
    readers = graph.readers()
    nodes = [*(x.producer for x in graph.inputs), *graph.nodes]
    ends = [node.output.name for node in nodes if not any(readers[y] for y in node.outputs)]
    return spec | {"outputs": list(dict.fromkeys([*graph.outputs, *ends]))}


def built(source):
    namespace = {"__name__": "exported"}
    exec(source, namespace)
    return namespace["build"]()


class Case:
    """A spec with data and weights, by default random ones, and the executor's outputs for them.

    Where the export takes any batch size there is a second sample, which is the first reversed.
    """

    def __init__(self, spec, data=None, weights=None, **options):
        self.spec, self.options = spec, options
        self.plan = convplan.plan(spec, **options)
        self.graph = self.plan.graph
        self.random = np.random.default_rng(0)
        self.samples = [data or {x.name: self._data(x) for x in self.graph.inputs}]
        if takes_any_batch(self.graph):
            self.samples.append({name: np.flip(x) for name, x in self.samples[0].items()})
        self.weights = dict(self._weights()) if weights is None else weights
        self.outputs = [
            convplan.run(spec, data=sample, weights=self.weights, **options).outputs
            for sample in self.samples
        ]

    def _data(self, x):
        for node in self.graph.readers()[x]:
            if node.type == "embedding":
                return self.random.integers(node.layer.vocabulary, size=x.shape.dims)
        return self.random.standard_normal(x.shape.dims, np.float32)

    def _weights(self):
        for node in self.graph.nodes:
            for key, shape in node.arrays().items():
                array = self.random.random(shape, np.float32) - 0.5
                if key.endswith("kernel"):
                    is_first = key == "kernel" and node.input_shapes[0].channels_first
                    array *= (12 * shape[0 if is_first else -1] / array.size) ** 0.5
                if key not in node.borrowed:
                    yield f"{node.name}.{key}", np.asarray(array + (key in ("scale", "variance")))

    def export(self, target):
        return convplan.export(self.spec, target, **self.options)

    def in_target(self, arrays, layout, first):
        """From the samples in a spec's layout to one array in a framework's."""
        gains_batch = layout[0] != "N" if layout else describes_one_sample(self.graph)
        array = np.stack(arrays) if gains_batch else arrays[0]
        if layout:
            array = np.moveaxis(array, layout.lstrip("N").index("C") + 1, 1 if first else -1)
        return np.array(array)

    def inputs(self, first, id_dtype="int64"):
        arrays = []
        for x in self.graph.inputs:
            given = [np.reshape(sample[x.name], x.shape.dims) for sample in self.samples]
            array, dtype = self.in_target(given, x.shape.layout, first), "float32"
            if x in token_inputs(self.graph):
                dtype = id_dtype
                array = array.squeeze(1 if first else -1) if x.shape.layout else array
            arrays.append(array.astype(self.graph.input_dtypes.get(x, dtype), order="C"))
        return arrays

    def compare(self, results, first):
        for (name, y), result in zip(self.graph.outputs.items(), results, strict=True):
            expected = self.in_target([one[name] for one in self.outputs], y.shape.layout, first)
            if len(self.samples) > 1 and not follows_inputs(y):
                expected = expected[:1]
            assert result.shape == expected.shape, name
            assert result.dtype.kind == expected.dtype.kind, name
            # A dilated window can hold nothing but padding, and runtimes differ on its maximum.
            is_finite = np.isfinite(expected)
            result, expected = (x[is_finite].astype(float) for x in (result, expected))
            tolerance = 2e-3 * np.abs(expected).max(initial=0) + 1e-4
            np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance, err_msg=name)

    def lowered_weights(self, target):
        """Each layer of the export that owns weights, with the spec's arrays for them."""
        graph = lowering.lower(self.plan, target).graph
        keys = [claim.stored for node in graph.nodes for claim in node.claims.values()]
        arrays = run_weights(graph, {stored.key: self.weights[stored.name] for stored in keys})
        for node in graph.nodes:
            if node.claims:
                yield node, {key: arrays[f"{node.name}.{key}"] for key in node.arrays()}


def follows_inputs(tensor):
    waiting, seen = [tensor], set()
    while waiting:
        node = waiting.pop().producer
        if node.type == "input":
            return True
        if node not in seen:
            seen.add(node)
            waiting += [x for x in node.reads if not x.is_stored]
    return False


def transposed_kernel(node, kernel):
    """From (filters, channels of a group, …) to (channels, filters of a group, …)."""
    grouped = kernel.reshape(node.layer.groups, -1, *kernel.shape[1:]).swapaxes(1, 2)
    return grouped.reshape(node.input_shapes[0].channels, -1, *kernel.shape[2:])


def in_gate_order(array, order):
    gates = np.split(array, len(order), axis=-1)
    return np.concatenate([gates[gate] for gate in order], axis=-1)


def torch_arrays(node, arrays):
    if node.type == "conv_transpose":
        arrays["kernel"] = transposed_kernel(node, arrays["kernel"])
    if node.type in ("dense", "lstm", "gru", "rnn"):
        return [array.T for array in arrays.values()]
    if node.type != "attention":
        return list(arrays.values())
    kernels = [array.T for key, array in arrays.items() if key.endswith("kernel")]
    biases = [array for key, array in arrays.items() if key.endswith("bias")]
    packed = [np.concatenate(kernels[:3])] if kernels[0].shape == kernels[1].shape else kernels[:3]
    if not biases:
        return [*packed, kernels[3]]
    return [*packed, np.concatenate(biases[:3]), kernels[3], biases[3]]


def check_torch(case):
    """Returns the model."""
    import torch
    from torch.nn.modules import module

    from convplan.writers.torch.write import FRAMEWORK

    # Tensors are made in the order of the layers, which pairs them with the spec's arrays.
    made = {}

    def note(owner, name, tensor):
        if name != "num_batches_tracked":
            made.setdefault(id(tensor), tensor)

    with (
        module.register_module_parameter_registration_hook(note),
        module.register_module_buffer_registration_hook(note),
    ):
        model = built(case.export("torch")).eval()
    kept = {id(tensor) for tensor in model.state_dict(keep_vars=True).values()}
    tensors = [tensor for key, tensor in made.items() if key in kept]
    arrays = [array for pair in case.lowered_weights(FRAMEWORK) for array in torch_arrays(*pair)]
    with torch.no_grad():
        for tensor, array in zip(tensors, arrays, strict=True):
            assert tensor.shape == array.shape
            tensor.copy_(torch.from_numpy(array.copy()))
        results = model(*map(torch.from_numpy, case.inputs(first=True)))
    assert sum(p.numel() for p in model.parameters()) == case.plan.totals.params
    results = results if len(case.graph.outputs) > 1 else [results]
    case.compare([result.detach().numpy() for result in results], first=True)
    return model


def onnx_arrays(node, arrays):
    if node.type == "conv_transpose":
        arrays["kernel"] = transposed_kernel(node, arrays["kernel"])
    order = {"lstm": (0, 3, 1, 2), "gru": (1, 0, 2), "rnn": (0,)}.get(node.type)
    if order is None:
        return arrays
    arrays = {key: in_gate_order(array, order).T for key, array in arrays.items()}
    directions, biases = node.layer.directions, node.layer.biases
    stacked = {
        k: np.stack([arrays[d + k] for d in directions]) for k in ("kernel", "recurrent_kernel")
    }
    if biases:
        stacked["bias"] = np.stack(
            [np.concatenate([arrays[d + b] for b in biases]) for d in directions]
        )
    return stacked


def check_onnx(case):
    import onnx
    import onnxruntime

    from convplan.text import printable
    from convplan.writers.onnx.write import FRAMEWORK

    model = onnx.load_from_string(case.export("onnx"))
    onnx.checker.check_model(model, full_check=True)
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    totals = case.plan.totals
    assert sum(np.prod(t.dims) for t in tensors.values()) == totals.params + totals.buffers
    for node, arrays in case.lowered_weights(FRAMEWORK):
        for key, array in onnx_arrays(node, arrays).items():
            tensor = tensors.pop(printable(node.claims[key].stored.name))
            assert np.squeeze(array).shape == tuple(n for n in tensor.dims if n > 1)
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
            tensor.raw_data = array.astype(dtype).tobytes()
    assert not tensors
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    feed = dict(zip((x.name for x in model.graph.input), case.inputs(first=True), strict=True))
    case.compare(session.run(None, feed), first=True)


def keras_arrays(node, arrays, layer):
    """`layer` is the Keras layer that makes the first of them."""
    kind = type(layer).__name__
    if kind.endswith("DTranspose"):
        arrays["kernel"] = arrays["kernel"].swapaxes(-1, -2)
    if kind != "GRUCell":
        return list(arrays.values())
    arrays, listed = {key: in_gate_order(array, (1, 0, 2)) for key, array in arrays.items()}, []
    for direction in node.layer.directions:
        listed += [arrays[f"{direction}kernel"], arrays[f"{direction}recurrent_kernel"]]
        if node.layer.biases:
            listed.append(np.stack([arrays[direction + name] for name in node.layer.biases]))
    return listed


def check_keras(case):
    """Returns the model."""
    import keras
    import torch

    from convplan.writers.keras.write import framework

    made, add_weight = [], keras.Layer.add_weight

    def note(layer, *args, **keys):
        made.append((layer, add_weight(layer, *args, **keys)))
        return made[-1][1]

    with mock.patch.object(keras.Layer, "add_weight", note):
        model = built(case.export("keras"))
    totals = case.plan.totals
    assert sum(np.prod(w.shape) for w in model.trainable_weights) == totals.params
    assert model.count_params() == totals.params + totals.buffers
    for node, arrays in case.lowered_weights(framework(case.graph)):
        for array in keras_arrays(node, arrays, made[0][0]):
            _, variable = made.pop(0)
            variable.assign(array.reshape(variable.shape))
    assert not made
    inputs = case.inputs(first=False, id_dtype="int32")
    # oneDNN gets some 3D convolutions of one channel wrong in Keras's order of memory.
    with torch.backends.mkldnn.flags(enabled=False):
        results = keras.tree.flatten(model(inputs if inputs[1:] else inputs[0]))
    assert [y.shape[1:] for y in model.outputs] == [tuple(y.shape[1:]) for y in results]
    case.compare(list(map(keras.ops.convert_to_numpy, results)), first=False)
    return model
