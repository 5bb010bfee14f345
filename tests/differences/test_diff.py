"""`diff`, and `report` on several specs."""

import copy
import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import convplan as api
from convplan.spec.write import to_toml
from tests.frameworks.networks import graphs
from tests.helpers import ROOT, SPECS, chain, toml

IMAGE = "32x32x3:HWC "


def changes(old, new):
    """The edits, without what follows from them."""
    old, new = (chain(IMAGE + one) if isinstance(one, str) else one for one in (old, new))
    found = api.diff(old, new).changes
    return [(c.change, c.name, *c.settings) for c in found if c.change != "reshaped"]


def edited(name, old="", new=""):
    text = (ROOT / "specs" / f"{name}.toml").read_text()
    assert old in text
    return toml(text.replace(old, new, 1))


def flattened(plan):
    """The plan as a flat list under other names, with activations as layers of their own."""
    names, layers = {name: name for name in plan.inputs}, []
    for n, layer in enumerate(plan.layers):
        keys = layer.settings.model_dump(exclude_unset=True, warnings=False)
        keys |= {"name": f"op_{n}", "from": [names[name] for name in layer.from_]}
        keys |= {k: names[v] for k in ("like", "weights_from") if (v := getattr(layer, k))}
        layers.append({key: value for key, value in keys.items() if value != []})
        keys = layers[-1]
        names |= {x.name: f"op_{n}.{x.port}" for x in layer.node.outputs if x.port}
        if keys.get("activation") != "prelu" and "activation" in keys:
            layers.append({"type": keys.pop("activation"), "name": f"act_{n}"})
        names[layer.name] = layers[-1]["name"]
    for layer in layers:
        if "weights_from" in layer:
            layer["weights_from"] = layer["weights_from"].replace("act", "op")
    inputs = {name: {"shape": x.dims, "layout": x.layout} for name, x in plan.inputs.items()}
    outputs = [names[plan.tensors[name]] for name in plan.outputs]
    spec = {"inputs": inputs, "layers": layers, "outputs": outputs, "dtype": plan.dtype}
    return json.loads(json.dumps(spec))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("conv:8,k=3", "Conv2d:8,kernel_size=3x3,s=1,p=0,in_channels=3,name=other"),
        ("conv:8,k=5,p=same", "conv:8,k=5,p=2"),
        ("conv:8,k=3,p=half", "pad:padding=1 conv:8,k=3"),
        ("max_pool:2", "max_pool:2,s=2,ceil_mode=true"),
        ("depthwise_conv:k=3,multiplier=2", "conv:6,k=3,g=3"),
        ("conv:8,k=1,activation=relu", "conv:8,k=1 relu identity"),
        ("global_avg_pool dense:2", "adaptive_avg_pool:1 flatten dense:2"),
        ("flatten", "reshape:shape=-1"),
        ("adaptive_max_pool:8", "max_pool:4"),
        ("global_avg_pool", "avg_pool:32 flatten"),
        ("crop:size=28", "slice:start=2,stop=-2,axis=W slice:start=2,stop=30,axis=H"),
        ("unfold:k=2,s=2 fold:size=32,k=2,s=2", "unfold:k=2x2,s=2,p=0 fold:size=32x32,k=2,s=2x2"),
        ("relu6", "clip:min=0,max=6"),
        ("upsample:scale=2", "upsample:size=64"),
        ("conv_transpose:4,k=4,s=2,p=same", "conv_transpose:4,k=4,s=2,p=1"),
        ("slice:start=-2", "slice:start=1,stop=3"),
        ("conv:8,k=3 flatten", "permute:layout=CHW conv:8,k=3 permute:layout=HWC flatten"),
    ],
)
def test_spelling_is_no_change(old, new):
    assert api.diff(chain(IMAGE + old), chain(IMAGE + new)).same


@pytest.mark.parametrize(
    ("old", "new", "edit"),
    [
        ("conv:8,k=3,p=same", "conv:8,k=5,p=same", ("changed", "conv1", "kernel")),
        ("conv:8,k=3,p=same", "conv:8,k=3,p=causal", ("changed", "conv1", "padding")),
        ("conv:8,k=3", "conv:8,k=3,bias=false", ("changed", "conv1", "bias")),
        ("conv:8,k=1,activation=relu", "conv:8,k=1 gelu", ("changed", "conv1", "activation")),
        ("leaky_relu", "leaky_relu:slope=0.2", ("changed", "leaky_relu1", "slope")),
        ("dropout:0.5", "dropout:0.2", ("changed", "dropout1", "rate")),
        ("max_pool:2,name=p", "avg_pool:2,name=p", ("changed", "p", "type")),
        ("max_pool:3", "max_pool:3,ceil_mode=true", ("changed", "max_pool1", "ceil_mode")),
        ("relu", "relu permute:order=WHC,layout=HWC", ("added", "permute1")),
        ("conv:8,k=1 relu", "conv:8,k=1 batch_norm relu", ("added", "batch_norm1")),
        ("conv:8,k=1 flatten", "conv:8,k=1 relu flatten", ("added", "relu1")),
        ("conv:4,k=1 conv:8,k=1 conv:9,k=1", "conv:4,k=1 conv:9,k=1", ("removed", "conv2")),
        (
            "conv:4,k=1 depthwise_conv:k=3",
            "conv:8,k=1 depthwise_conv:k=3",
            ("changed", "conv1", "filters"),
        ),
    ],
)
def test_one_edit_is_one_change(old, new, edit):
    assert changes(old, new) == [edit]


def test_a_reshape_counts_the_order_of_its_input():
    reshape = " reshape:shape=2x2x8,layout=HWC max_pool:2"
    plain = chain("4x4x2:HWC" + reshape)
    assert not api.diff(plain, chain("4x4x2:HWC permute:layout=CHW" + reshape)).same
    assert not api.diff(plain, chain("2x4x4:CHW" + reshape)).same
    flat = [chain(f"{x} flatten{reshape}") for x in ("4x4x2:HWC", "2x4x4:CHW")]
    assert not api.diff(*flat).same
    assert api.diff(plain, chain("2x4x4:CHW permute:layout=HWC" + reshape)).same


def test_a_numbered_axis_counts_as_the_letter_that_it_is():
    first, last = "1x4x4x4:NCHW softmax:axis=", "1x4x4x4:NHWC softmax:axis="
    assert api.diff(chain(first + "1"), chain(last + "3")).same
    assert not api.diff(chain(first + "1"), chain(last + "1")).same


@pytest.mark.parametrize(
    ("layer", "key", "value"),
    [
        ({"type": "attention", "heads": 2}, "heads", 4),
        ({"type": "lstm", "units": 2}, "single_bias", True),
        ({"type": "reduce_sum", "axis": "L"}, "keep_dims", True),
        ({"type": "roll", "axis": "L", "shift": 1}, "shift", 2),
        ({"type": "power", "value": 2}, "value", 3),
        ({"type": "cast", "to": "int8"}, "to", "uint8"),
        ({"type": "dense", "units": 2}, "weight_dtype", "int8"),
        ({"type": "dense", "units": 2}, "bias_dtype", "int32"),
        ({"type": "transpose", "order": [0, 1], "layout": "LC"}, "order", [1, 0]),
        ({"type": "pad", "axis": "L", "padding": 1}, "axis", "C"),
        ({"type": "split", "sizes": [3, 5]}, "sizes", [3, 1, 4]),
        ({"type": "constant", "shape": [2], "values": [1, 2]}, "values", [1, 3]),
    ],
)
def test_every_key_counts(layer, key, value):
    old, new = (chain("8x8:LC") | {"layers": [one]} for one in (layer, layer | {key: value}))
    assert api.diff(old, old).same
    assert not api.diff(old, new).same


def test_the_type_of_an_input_and_the_part_of_a_split_count():
    old = chain("8x8:LC split:parts=2,name=s relu:from=s.0")
    assert changes(old, chain("8x8:LC split:parts=2,name=s relu:from=s.1"))[0][2] == "from"
    typed = old | {"input": old["input"] | {"dtype": "uint8"}}
    assert changes(old, typed) == [("changed", "input", "dtype")]


def test_a_sum_may_be_nested_on_either_side():
    layers = [{"type": name, "name": name, "from": "input"} for name in ("relu", "tanh", "abs")]
    inner = {"type": "add", "name": "inner", "from": ["relu", "tanh"]}
    nested = [*layers, inner, {"type": "add", "from": ["abs", "inner"]}]
    flat = [*layers, {"type": "add", "from": ["relu", "tanh", "abs"]}]
    assert api.diff(chain(IMAGE) | {"layers": nested}, chain(IMAGE) | {"layers": flat}).same


def test_layout_and_a_batch_of_one_are_no_change():
    layers = " conv:8,k=3 softmax flatten dense:2"
    assert api.diff(chain("100x3:LC" + layers), chain("1x3x100:NCT" + layers)).same
    other = api.diff(chain("100x3:LC" + layers), chain("4x3x100:NCT" + layers, dtype="int8"))
    assert (other.same, other.network) == (False, {"batch": (1, 4), "dtype": ("float32", "int8")})


def test_a_new_input_size_changes_shapes_only():
    layers = " conv:8,k=3,s=2,p=same global_avg_pool dense:2"
    found = api.diff(chain("32x32x3:HWC" + layers), chain("33x33x3:HWC" + layers)).changes
    assert [(c.change, c.name) for c in found] == [("changed", "input"), ("reshaped", "conv1")]


def test_doubled_widths_are_changes_and_not_a_shift():
    old, new = (" ".join(f"conv:{w << n},k=1 relu" for n in range(4)) for w in (8, 16))
    assert changes(old, new) == [("changed", f"conv{n}", "filters") for n in (1, 2, 3, 4)]


def test_a_changed_layer_is_paired_with_the_one_most_like_it():
    found = changes("conv:8,k=3,p=1", "conv:4,k=2,s=2 conv:16,k=3,p=1")
    assert found == [("added", "conv1"), ("changed", "conv2", "filters")]


def test_one_more_copy_is_added_at_the_end():
    found = changes(edited("resnet50"), edited("resnet50", "repeat = 6", "repeat = 7"))
    assert len(found) == 7
    assert all(verb == "added" and name.startswith("layer3.6.") for verb, name in found)


def test_an_inserted_block_shifts_no_other():
    line = '{ type = "stage", filters = 128, convs = 2 },'
    new = edited("vgg16", line, line.replace("128", "96") + line)
    names = ["stage2.conv.0", "stage2.conv.1", "stage2.max_pool1"]
    assert changes(edited("vgg16"), new) == [("added", name) for name in names]


def test_wiring_sharing_and_outputs_count():
    old = edited("siamese")
    assert changes(old, edited("siamese", '["a", "b"]', '["b", "a"]'))[0][2] == "from"
    unshared = changes(old, edited("siamese", ', weights_from = "a"'))
    assert [key for _, _, key in unshared] == ["weights_from"] * 5
    more = edited("siamese", "layers =", 'outputs = ["same", "a"]\nlayers =')
    assert list(api.diff(old, more).network) == ["outputs"]


def test_the_order_of_branches_and_of_a_sum_does_not_count():
    def spec(order, kind):
        branches = {
            "a": {"type": "conv", "name": "a", "from": "input", "filters": 4, "kernel": 1},
            "b": {"type": "dense", "name": "b", "from": "input", "units": 4},
        }
        layers = [*(branches[name] for name in order), {"type": kind, "from": list(order)}]
        return chain(IMAGE) | {"layers": layers}

    assert api.diff(spec("ab", "add"), spec("ba", "add")).same
    assert not api.diff(spec("ab", "concat"), spec("ba", "concat")).same


@pytest.mark.parametrize("kind", ["add", "concat"])
def test_a_join_of_joins_is_one_join(kind):
    def spec(*joins):
        layers = [{"type": name, "name": name, "from": "input"} for name in ("relu", "tanh", "abs")]
        return chain(IMAGE) | {"layers": layers + [{"type": kind, **join} for join in joins]}

    flat, outer = spec({"from": ["relu", "tanh", "abs"]}), {"from": ["inner", "abs"]}
    inner = {"name": "inner", "from": ["relu", "tanh"]}
    assert api.diff(flat, spec(inner, outer)).same
    assert not api.diff(flat, spec(inner | {"activation": "relu"}, outer)).same


@pytest.mark.parametrize("path", SPECS, ids=lambda path: path.stem)
def test_blocks_are_the_same_as_their_flat_list(path):
    assert api.diff(path, flattened(api.plan(path))).same


@given(graphs())
def test_a_graph_is_the_same_as_its_rewrite(spec):
    assert api.diff(spec, flattened(api.plan(spec))).same


@given(graphs(), graphs())
def test_any_two_networks_can_be_compared(old, new):
    result = api.diff(old, new)
    if result.same:
        assert result.old.totals.macs == result.new.totals.macs
    json.dumps(result.to_json())
    assert result.summary in str(result)


@given(st.lists(st.sampled_from(["conv:3,k=1", "conv:5,k=1", "relu", "batch_norm"])), st.data())
def test_an_insertion_anywhere_is_one_insertion(layers, data):
    layers, at = ["tanh", *layers], data.draw(st.integers(0, len(layers) + 1))
    longer = " ".join([*layers[:at], "conv:5,k=1", *layers[at:]])
    assert [verb for verb, _ in changes(" ".join(layers), longer)] == ["added"]
    assert [verb for verb, _ in changes(longer, " ".join(layers))] == ["removed"]


def test_edits_far_apart_in_a_long_network():
    old = chain("8:C" + " dense:8 relu" * 1500)
    new = copy.deepcopy(old)
    new["layers"][2900:2900] = [{"type": "dropout"}]
    new["layers"][10]["units"] = 9
    assert changes(old, new) == [("changed", "dense6", "units"), ("added", "dropout1")]
    with pytest.raises(api.CallError, match="too far apart"):
        api.diff(chain("8:C dense:8,repeat=8000"), chain("8:C dense:9,repeat=4000"))


@pytest.fixture
def pair(tmp_path):
    specs = {"old": "10:C dense:20 dense:5", "new": "10:C dense:20 dense:4,name=a|b dense:5"}
    for name, words in specs.items():
        (tmp_path / f"{name}.toml").write_text(to_toml(chain(words)))
    return "old.toml", "new.toml"


def test_the_formats(convplan, pair):
    data = json.loads(convplan("diff", *pair, "--format", "json").stdout)
    assert ([one["name"] for one in data["added"]], data["same"]) == (["a|b"], False)
    assert data["totals"]["params"] == {"old": 220 + 105, "new": 220 + 84 + 25, "change": 4}
    assert "\n+ a|b" in convplan("diff", *pair).stdout
    assert "| a\\|b" in convplan("diff", *pair, "--format", "markdown").stdout


def test_the_exit_status(convplan, pair):
    def status(*args):
        return convplan("diff", *args, input="[").exit_code

    assert status(*pair) == status(pair[0], pair[0], "--exit-code") == 0
    assert status(*pair, "--exit-code") == status(pair[0], "-") == 1
    assert status(*pair, "--limit", "params=325") == 1
    assert status(pair[0], "none.toml") == status("-", "-") == status(*pair, "--set", "x=1") == 2


def test_a_var_is_set_where_it_exists():
    shipped = flattened(api.plan("zoo:resnet18", vars={"classes": 10}))
    assert not api.diff("zoo:resnet18", shipped).same
    assert api.diff("zoo:resnet18", shipped, vars={"classes": 10}).same


def test_several_specs_side_by_side(convplan, pair):
    lines = [line.split() for line in convplan("report", *pair).stdout.splitlines()]
    assert (lines[0], ["Parameters", "325", "329"] in lines) == (["Total", "old", "new"], True)
    rows = csv.DictReader(convplan("report", *pair, "--format", "csv").stdout.splitlines())
    assert [(row["name"], row["macs"]) for row in rows] == [("old", "300"), ("new", "300")]
    data = json.loads(convplan("report", *pair, "--format", "json").stdout)
    assert [one["totals"]["params"] for one in data] == [325, 329]
    assert convplan("report", *pair, "--depth", "1").exit_code == 2
    assert convplan("report", *pair, "--limit", "params=325").exit_code == 1
