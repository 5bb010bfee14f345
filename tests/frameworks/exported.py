"""Running an exported model and `convplan.run` on the same data and weights."""

import numpy as np

import convplan


def built(source):
    namespace = {"__name__": "exported"}
    exec(source, namespace)
    return namespace["build"]()


def in_target(array, layout, first):
    """From a spec's layout to a framework's."""
    if layout[0] != "N":
        array, layout = array[None], "N" + layout
    return np.ascontiguousarray(np.moveaxis(array, layout.index("C"), 1 if first else -1))


class Case:
    """A spec with random data and weights, and the executor's outputs for them."""

    def __init__(self, spec, **options):
        self.spec, self.options = spec, options
        self.plan = convplan.plan(spec, **options)
        self.random = np.random.default_rng(0)
        self.vocabularies = {
            layer.from_[0]: layer.settings.vocabulary
            for layer in self.plan.layers
            if layer.type == "embedding"
        }
        self.data = {name: self._data(name, x.dims) for name, x in self.plan.inputs.items()}
        self.weights = list(self._weights())
        named = {f"{layer.name}.{key}": array for layer, key, array in self.weights}
        self.outputs = convplan.run(spec, data=self.data, weights=named, **options).outputs

    def _data(self, name, shape):
        if name in self.vocabularies:
            return self.random.integers(self.vocabularies[name], size=shape)
        return self.random.standard_normal(shape, np.float32)

    def _weights(self):
        for layer in self.plan.layers:
            arrays = {**layer.weights, **layer.settings.buffers(layer.input_shapes)}
            for key in sorted(arrays, key="slope".__eq__) if not layer.weights_from else ():
                array = self.random.random(arrays[key], np.float32) - 0.5
                if key == "kernel":
                    units = array.shape[0 if layer.input_shapes[0].channels_first else -1]
                    array *= (12 * units / array.size) ** 0.5
                yield layer, key, array + (key in ("scale", "variance"))

    def export(self, target):
        return convplan.export(self.spec, target, **self.options)

    def inputs(self, first):
        arrays = []
        for name, x in self.plan.inputs.items():
            array = in_target(self.data[name], x.layout, first)
            if name in self.vocabularies:
                is_ids = x.spatial_rank and name not in self.outputs
                array = array.squeeze(1 if first else -1) if is_ids else array.astype(np.float32)
            arrays.append(array)
        return arrays

    def compare(self, results, first):
        layouts = {name: x.layout for name, x in self.plan.inputs.items()}
        layouts |= {layer.name: layer.layout for layer in self.plan.layers}
        for (name, output), result in zip(self.outputs.items(), results, strict=True):
            expected = in_target(output, layouts[self.plan.tensors[name]], first)
            assert result.shape == expected.shape
            # A dilated window can hold nothing but padding, and runtimes differ on its maximum.
            if np.isfinite(expected).all():
                tolerance = 2e-3 * np.abs(expected).max() + 1e-4
                np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance)


def channels_first_weight(layer, key, array):
    """An array of a spec as PyTorch stores it."""
    x = layer.input_shapes[0]
    if key == "slope" and getattr(layer.settings, "slopes", None) == "value":
        return in_target(array, x.sample.layout, first=True)[0]
    if key != "kernel":
        return array
    if not x.channels_first:
        array = np.moveaxis(array, (-1, -2), (0, 1))
    if layer.type == "conv_transpose":
        groups = layer.settings.groups
        grouped = array.reshape(groups, -1, *array.shape[1:]).swapaxes(1, 2)
        return grouped.reshape(x.channels, -1, *array.shape[2:])
    return array


def check_torch(case):
    import torch

    model = built(case.export("torch")).eval()
    inputs = list(map(torch.from_numpy, case.inputs(first=True)))
    # Modules run in the spec's order, which pairs their arrays with its layers'.
    tensors = {}

    def note(module, _):
        for name in ("weight", "bias", "running_mean", "running_var"):
            if (tensor := getattr(module, name, None)) is not None:
                tensors[id(tensor)] = tensor

    for module in model.modules():
        module.register_forward_pre_hook(note)
    with torch.no_grad():
        model(*inputs)
        for tensor, weight in zip(tensors.values(), case.weights, strict=True):
            array = channels_first_weight(*weight)
            assert tensor.shape == array.shape
            tensor.copy_(torch.from_numpy(array))
        results = model(*inputs)
    assert sum(p.numel() for p in model.parameters()) == case.plan.totals.params
    case.compare([r.numpy() for r in (results if len(case.outputs) > 1 else [results])], first=True)


def check_onnx(case):
    import onnx
    import onnxruntime

    model = onnx.load_from_string(case.export("onnx"))
    onnx.checker.check_model(model, full_check=True)
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    totals = case.plan.totals
    assert sum(np.prod(t.dims) for t in tensors.values()) == totals.params + totals.buffers
    for tensor, (layer, key, array) in zip(tensors.values(), case.weights, strict=True):
        array = channels_first_weight(layer, key, array)
        array = array.T if (layer.type, key) == ("dense", "kernel") else array
        assert np.squeeze(array).shape == tuple(n for n in tensor.dims if n > 1)
        tensor.raw_data = array.tobytes()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    feed = dict(zip((x.name for x in model.graph.input), case.inputs(first=True), strict=True))
    case.compare(session.run(None, feed), first=True)


def check_keras(case):
    """Returns the model."""
    import keras

    model = built(case.export("keras"))
    totals = case.plan.totals
    assert sum(np.prod(w.shape) for w in model.trainable_weights) == totals.params
    assert model.count_params() == totals.params + totals.buffers
    unset = {layer.name: iter(layer.weights) for layer in model.layers}
    for layer, key, array in case.weights:
        name = layer.name.replace(".", "_") + "_act" * (key == "slope" and layer.type != "prelu")
        variable = next(unset[name])
        if type(model.get_layer(name)).__name__ == "TransposedConv":  # it keeps the spec's order
            layer = layer._replace(type="conv")
        array = channels_first_weight(layer, key, array)
        if key == "kernel":
            array = np.moveaxis(array, (0, 1), (-1, -2))
        elif key == "slope":
            array = np.moveaxis(array, 0, -1)
        variable.assign(array.reshape(variable.shape))
    inputs = case.inputs(first=False)
    results = keras.tree.flatten(model(inputs if inputs[1:] else inputs[0]))
    assert [y.shape[1:] for y in model.outputs] == [tuple(y.shape[1:]) for y in results]
    case.compare(list(map(keras.ops.convert_to_numpy, results)), first=False)
    return model
