"""A read model's own arrays, under the names and in the shapes that `run` takes."""

import numpy as np


def run_weights(graph, arrays):
    """`arrays` has the model's array for each `Stored.key`. The result is `run`'s `weights`."""
    weights = {}
    for node in graph.nodes:
        shapes = node.arrays()
        for name, (stored, (split, order)) in node.claims.items():
            array = np.asarray(arrays[stored.key]).reshape(split or stored.dims)
            if order is not None:
                array = array.transpose(order)
            weights[f"{node.name}.{name}"] = array.reshape(shapes[name])
    return weights
