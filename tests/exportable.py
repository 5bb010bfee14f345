"""Specs that try the source writers: blocks of every awkward sort, and names that are not names."""

import tomli

import convplan

INPUT = 'input = { shape = [6, 7, 4], layout = "HWC" }\n'
UNIT = """
[blocks.unit]
vars = { filters = 4, act = "relu", norm = true, dilation = 1 }
layers = [
  { type = "conv", filters = "${filters}", kernel = 3, padding = "same", dilation = "${dilation}" },
  { type = "batch_norm", activation = "${act}", when = "${norm}" },
]
"""
_STRUCTURES = {
    "optional steps": """layers = [
      { type = "step", repeat = 5, filters = "${[4, 4, 6, 6, 2][index]}", gate = "${index > 2}" },
    ]
    [blocks.step]
    vars = { filters = 4, gate = false }
    layers = [
      { type = "unit", name = "a", filters = "${filters}", act = "${'prelu' if gate else 'abs'}" },
      { type = "unit", name = "b", filters = "${filters}", norm = "${gate}", act = "identity" },
      { type = "multiply", name = "c", from = ["b", "a"], when = "${gate}" },
      { type = "add", from = ["c", "input"], when = "${filters == block_channels}" },
      { type = "dropout", when = "${filters > 2}" },
    ]""",
    "read from outside": """outputs = ["one.conv1", "two", "two.1.conv1", "sum"]
    layers = [
      { type = "unit", name = "one" },
      { type = "unit", name = "two", repeat = 3 },
      { type = "add", name = "sum", from = ["two", "two.0", "input"] },
    ]""",
    "several inputs": """layers = [
      { type = "unit", name = "one" },
      { type = "mix", name = "two", from = ["one", "input"], repeat = 3 },
      { type = "mix", name = "three", from = ["two", "two"] },
      { type = "add", from = ["three", "one"], repeat = 2 },
    ]
    [blocks.mix]
    inputs = ["x", "skip"]
    layers = [{ type = "concat", from = ["skip", "x"] }, { type = "unit" }]""",
    "shared": """layers = [
      { type = "unit", name = "one", repeat = 2, act = "prelu" },
      { type = "unit", name = "two", repeat = 2, act = "prelu", weights_from = "one" },
      { type = "unit", name = "three" },
      { type = "unit", name = "four", repeat = 4, weights_from = "three" },
      { type = "unit", name = "five", act = "tanh", weights_from = "three" },
      { type = "twice", name = "six" },
      { type = "twice", name = "seven", weights_from = "six", first = "tanh" },
      { type = "conv", filters = 4, kernel = 3, padding = 2, weights_from = "three.conv1" },
    ]
    [blocks.twice]
    vars = { first = "relu" }
    layers = [
      { type = "${first}" },
      { type = "unit", name = "a" },
      { type = "unit", name = "b", weights_from = "a" },
    ]""",
    "recursive": """layers = [{ type = "level", depth = 3 }]
    [blocks.level]
    vars = { depth = 1 }
    layers = [
      { type = "unit", name = "down", filters = "${depth + 1}" },
      { type = "${'level' if depth > 1 else 'floor'}", name = "inner", depth = "${depth - 1}" },
      { type = "concat", from = ["down", "inner"] },
    ]
    [blocks.floor]
    vars = { depth = 0 }
    layers = [{ type = "unit" }]""",
    "several outputs": """outputs = ["all", "cell.right"]
    layers = [
      { type = "fork", name = "cell", repeat = 3, width = "${2 + index}" },
      { type = "concat", name = "all", from = ["cell.*.right", "cell"] },
    ]
    [blocks.fork]
    vars = { width = 2 }
    outputs = ["left", "right"]
    layers = [
      { type = "unit", filters = "${2 * width}" },
      { type = "split", name = "half", parts = 2 },
      { type = "parameter", name = "offset", shape = [6, 7, "${width}"], layout = "HWC" },
      { type = "add", name = "left", from = ["half.0", "offset"] },
      { type = "view", from = "half.1", shape = [42, "${width}"] },
      { type = "view", name = "right", shape = [6, 7, -1], layout = "HWC" },
    ]""",
    "passing through": """layers = [
      { type = "unit", repeat = 0 },
      { type = "unit", when = false },
      { type = "unit", repeat = 3, when = "${index == 1}" },
      { type = "conv", filters = "${4 + index}", kernel = 2, repeat = 3, activation = "elu" },
      { type = "flatten" },
    ]""",
}
STRUCTURES = {name: tomli.loads(INPUT + text + UNIT) for name, text in _STRUCTURES.items()}


def _lending(layout, layer, borrower=None):
    """A layer whose every weight is read as a tensor, and a second layer that shares them."""
    sizes = {"C": 4, "L": 5, "H": 5, "W": 6, "N": 2}
    spec = {
        "input": {"shape": [sizes[letter] for letter in layout], "layout": layout},
        "layers": [
            layer | {"name": "a"},
            (borrower or layer) | {"name": "b", "from": "input", "weights_from": "a"},
        ],
    }
    (a, _) = convplan.plan(spec).layers
    read = [{"type": "square", "name": key, "from": f"a.{key}"} for key in a.weights]
    return spec | {"layers": spec["layers"] + read, "outputs": ["a", "b", *a.weights]}


_CONV = {"type": "conv", "filters": 4, "kernel": 3}
LENDING = {
    "conv": _lending("HWC", _CONV | {"activation": "prelu"}),
    "padded conv": _lending("NCHW", _CONV | {"padding": 1, "padding_mode": "reflect"}),
    "transposed": _lending("CL", _CONV, _CONV | {"type": "conv_transpose", "stride": 2}),
    "dense": _lending("CL", {"type": "dense", "units": 3, "axis": "L", "activation": "relu"}),
    "batch_norm": _lending("CHW", {"type": "batch_norm"}),
    "group_norm": _lending("HWC", {"type": "group_norm", "groups": 2}),
    "layer_norm": _lending("CHW", {"type": "layer_norm", "axis": ["C", "W"]}),
    "prelu": _lending("HWC", {"type": "prelu", "slopes": "value"}),
    "attention": _lending("CHW", {"type": "attention", "heads": 2}),
    "lstm": _lending("LC", {"type": "lstm", "units": 3, "bidirectional": True}),
    "gru": _lending("NCL", {"type": "gru", "units": 3, "reset_after": False, "sequences": False}),
}

HOSTILE = [
    "forward", "training", "self", "class", "x", "out", "torch", "nn", "layers", "ops", "keras",
    "np", "build", "float", "range", "l", "O", "1st", "__init__", "a.b", "a_b", "a b", "A/b", "é",
    "名", 'x"); raise SystemExit("', '"""\\', "\n\x1b[2J", "{0}{}", "Abs", "absolute", "inputs",
    "None", "w" * 300, "w" * 301,
]  # fmt: skip


def hostile():
    """Every name as a layer's, whose result is read twice, and as a block's."""
    names = HOSTILE
    dense = {"type": "dense", "units": 2, "activation": "abs"}
    blocks = {f"{name}!": {"layers": [dense | {"name": name}]} for name in names}
    layers = [dense | {"name": name} for name in names] + [{"type": block} for block in blocks]
    return {
        "name": '"""\nraise SystemExit\n\\',
        "description": " ".join(names) + '"',
        "inputs": {"def": {"shape": [2], "layout": "C"}, "1": {"shape": [2], "layout": "C"}},
        "blocks": blocks,
        "layers": [*layers, {"type": "add", "from": [*names, "1", f"{names[-1]}!1"]}],
    }
