"""PyTorch modules, imported and held against PyTorch's own shapes and counts."""

import json
import sys
from dataclasses import make_dataclass
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402

import convplan as api  # noqa: E402
from benchmarks import sweep  # noqa: E402


class Net(nn.Module):
    """A model from a function of itself and its inputs, and the modules that it uses."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def lenet(flatten, features=400):
    def forward(m, x):
        x = F.max_pool2d(F.relu(m.conv1(x)), (2, 2))
        x = F.max_pool2d(F.relu(m.conv2(x)), 2)
        return F.log_softmax(m.fc(flatten(x)), dim=1)

    convs = {"conv1": nn.Conv2d(3, 6, 5), "conv2": nn.Conv2d(6, 16, 5)}
    return Net(forward, **convs, fc=nn.Linear(features, 10))


def skipping(join):
    def forward(m, x):
        skip = m.enc(x)
        return m.head(torch.cat(join(m.up(F.max_pool2d(skip, 2)), skip), dim=1))

    up = nn.ConvTranspose2d(4, 4, 2, 2)
    return Net(forward, enc=nn.Conv2d(3, 4, 3), up=up, head=nn.Conv2d(8, 2, 1))


def pad_to(x, skip):
    dy, dx = skip.size()[2] - x.size()[2], skip.size(3) - x.size(3)
    return [F.pad(x, [dx // 2, dx - dx // 2, dy // 2, dy - dy // 2]), skip]


def crop_to(x, skip):
    (h, w), (top, left) = x.shape[2:], ((skip.shape[a] - x.shape[a]) // 2 for a in (2, 3))
    return [x, skip[:, :, top : top + h, left : left + w]]


def resize_to(x, skip):
    return [F.interpolate(x, skip.shape[-2:], mode="bilinear", align_corners=True), skip]


def excite(m, x):
    b, c, _, _ = x.size()
    return x * torch.sigmoid(m.fc(F.adaptive_avg_pool2d(x, 1).view(b, c))).view(
        b, c, 1, 1
    ).expand_as(x)


def attend(m, x):
    pooled = [torch.mean(x, dim=1, keepdim=True), torch.max(x, dim=1, keepdim=True)[0]]
    return x * m.conv(torch.cat(pooled, 1)).sigmoid()


def text(m, ids):
    x = m.embed(ids).unsqueeze(1)
    maps = [F.relu(conv(x)).squeeze(3) for conv in m.convs]
    return m.fc(torch.cat([F.max_pool1d(x, x.size(2)).squeeze(2) for x in maps], 1))


def channel_norm(m, x):
    mean = x.mean(1, keepdim=True)
    x = (x - mean) / torch.sqrt((x - mean).pow(2).mean(1, keepdim=True) + 1e-6)
    return m.weight[:, None, None] * x + m.bias[:, None, None]


def shortcut(m, x):
    y = m.conv(x)
    y += F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 1, 2))
    return F.relu_(y)


def conv(inputs=3, filters=4, kernel=3, **keys):
    return nn.Conv2d(inputs, filters, kernel, **keys)


def ones(*sizes):
    return nn.Parameter(torch.ones(sizes))


# Each model, an input, and another input at which its spec must still hold.
MODELS = {
    "view by batch": (lambda: lenet(lambda x: x.view(x.size(0), -1)), "3x32x32", "3x33x33"),
    "view by features": (lambda: lenet(lambda x: x.view(-1, 400)), "3x32x32", "3x33x33"),
    "flatten": (lambda: lenet(lambda x: torch.flatten(x, 1)), "3x32x32", "3x33x33"),
    "pad to the skip": (lambda: skipping(pad_to), "3x18x18", "3x21x35"),
    "crop the skip": (lambda: skipping(crop_to), "3x18x18", "3x21x35"),
    "resize to the skip": (lambda: skipping(resize_to), "3x18x18", "3x21x35"),
    "squeeze and excite": (lambda: Net(excite, fc=nn.Linear(3, 3)), "3x8x8", "3x5x9"),
    "spatial attention": (lambda: Net(attend, conv=conv(2, 1, padding=1)), "3x8x8", "3x5x9"),
    "spelled norm": (lambda: Net(channel_norm, weight=ones(3), bias=ones(3)), "3x8x8", "3x5x9"),
    "padded shortcut": (
        lambda: Net(shortcut, conv=conv(3, 6, stride=2, padding=1)), "3x8x8", "3x5x9",
    ),
    "measured pool": (
        lambda: Net(lambda m, x: F.avg_pool2d(x, x.size()[2:]).squeeze()), "3x8x8", "3x5x9",
    ),
    "mean of rows": (lambda: Net(lambda m, x: x.flatten(2).mean(-1)), "3x8x8", "3x5x9"),
    "two heads": (
        lambda: Net(lambda m, x: {"a": m.a(x), "b": m.b(x).mean((2, 3))}, a=conv(), b=conv()),
        "3x8x8", "3x5x9",
    ),
    "lazy": (
        lambda: nn.Sequential(
            nn.LazyConv1d(4, 3), nn.LazyBatchNorm1d(), nn.PReLU(4), nn.AdaptiveMaxPool1d(2),
            nn.Flatten(), nn.Dropout(0.2), nn.LazyLinear(5),
        ),
        "2x20", "2x31",
    ),
    "volumes": (
        lambda: nn.Sequential(
            nn.Conv3d(2, 4, (1, 3, 3), padding="same", padding_mode="reflect"), nn.GroupNorm(2, 4),
            nn.MaxPool3d((1, 2, 2), ceil_mode=True), nn.Upsample(scale_factor=2, mode="trilinear"),
        ),
        "2x3x7x7", "2x4x9x6",
    ),
    "generator": (
        lambda: nn.Sequential(
            nn.Linear(5, 64), nn.Unflatten(1, (4, 4, 4)), nn.ConvTranspose2d(4, 8, 4, 2, 1),
            nn.PixelShuffle(2), nn.LayerNorm([2, 16, 16]), nn.Tanh(),
        ),
        "5", "5",
    ),
}  # fmt: skip


def laid_out(shape):
    return f"{shape}:{['C', 'CL', 'CHW', 'CDHW'][shape.count('x')]}"


def assert_agrees(spec, model, shape):
    plan = api.plan(spec, input=laid_out(shape))
    sizes = list(map(int, shape.split("x")))
    model.eval()(torch.zeros(1, *sizes))  # lazy modules get their sizes
    theirs = sweep.torch_figures(model, f"1x{shape}", "cpu")
    for ours, expected in zip(plan.outputs.values(), theirs["outputs"], strict=True):
        assert list(ours) in (expected, expected[1:])
    assert (plan.totals.params, plan.totals.macs) == (theirs["params"], theirs["macs"])


@pytest.mark.parametrize("name", MODELS)
def test_models_as_people_write_them(name):
    make, shape, other = MODELS[name]
    spec = api.from_torch(make(), laid_out(shape))
    assert_agrees(spec, make(), shape)
    assert_agrees(spec, make(), other)


def test_text_model():
    convs = nn.ModuleList(nn.Conv2d(1, 4, (k, 8)) for k in (2, 3))
    model = Net(text, embed=nn.Embedding(50, 8), convs=convs, fc=nn.Linear(8, 2))
    plan = api.plan(api.from_torch(model, "20:L"), input=35)
    assert list(plan.outputs.values()) == [model(torch.zeros(1, 35, dtype=int)).shape[1:]]
    assert plan.totals.params == sum(p.numel() for p in model.parameters())


def test_the_spec_is_tidy():
    assert api.from_torch(lenet(lambda x: x.view(-1, 400)), "3x32x32:CHW", "le") == {
        "name": "le",
        "input": {"shape": [3, 32, 32], "layout": "CHW"},
        "layers": [
            {
                "type": "conv",
                "name": "conv1",
                "filters": 6,
                "kernel": 5,
                "in_channels": 3,
                "activation": "relu",
            },
            {"type": "max_pool", "name": "max_pool1", "kernel": 2},
            {"type": "conv", "name": "conv2", "filters": 16, "kernel": 5, "activation": "relu"},
            {"type": "max_pool", "name": "max_pool2", "kernel": 2},
            {"type": "flatten", "name": "flatten1"},
            {
                "type": "dense",
                "name": "fc",
                "units": 10,
                "in_features": 400,
                "activation": "log_softmax",
            },
        ],
    }


@pytest.mark.parametrize(
    ("function", "layer"),
    [
        (lambda x: x * torch.sigmoid(x), {"type": "silu"}),
        (lambda x: x * F.relu6(x + 3) / 6, {"type": "hardswish"}),
        (lambda x: 0.5 * x * (1 + torch.erf(x / 2**0.5)), {"type": "gelu"}),
        (lambda x: x.mul(F.softplus(x).tanh()), {"type": "mish"}),
        (lambda x: (x - 1) / 4, {"type": "rescale", "scale": 0.25, "offset": -0.25}),
        (lambda x: 1 - x, {"type": "rescale", "scale": -1, "offset": 1}),
        (lambda x: x.clamp(min=0), {"type": "relu"}),
        (
            lambda x: x * torch.tensor([1, 2.5], device=x.device).view(1, 2, 1, 1),
            {"type": "rescale", "scale": [1, 2.5]},
        ),
    ],
)
def test_formulas(function, layer):
    (found,) = api.from_torch(Net(lambda m, x: function(x)), "2x4x4:CHW")["layers"]
    assert found == layer | {"name": found["name"]}


def test_a_module_used_twice_shares_its_weights():
    tower = nn.Sequential(conv(), nn.BatchNorm2d(4))
    model = Net(lambda m, a, b: (m.tower(a) - m.tower(b)).abs(), tower=tower)
    plan = api.plan(api.from_torch(model, {"a": "3x8x8:CHW", "b": "3x8x8:CHW"}))
    assert (plan.totals.params, plan.totals.buffers) == (4 * 27 + 4 + 8, 8)
    assert plan.totals.macs == 2 * 4 * 27 * 36


def test_the_module_is_left_as_it_was():
    model = nn.Sequential(nn.LazyConv2d(4, 3), nn.BatchNorm2d(4).eval(), nn.Dropout())
    api.from_torch(model, "3x8x8:CHW")
    api.from_torch(model[1:], "4x8x8:CHW")
    assert [part.training for part in model] == [True, False, True]
    assert model[0].has_uninitialized_params()


@pytest.mark.parametrize(
    ("make", "shape", "rule", "layer"),
    [
        (lambda: lenet(nn.Flatten(), 256), "3x32x32", "features-mismatch", "fc"),
        (lambda: lenet(lambda x: x.view(-1, 400)), "3x36x36", "reshape-mismatch", "reshape1"),
        (lambda: lenet(lambda x: x.view(-1, 256)), "3x32x32", "reshape-mismatch", "reshape1"),
        (lambda: lenet(lambda x: x), "3x32x32", "features-mismatch", "fc"),
        (lambda: lenet(nn.Flatten()), "3x12x12", "empty-output", "conv2"),
        (lambda: lenet(nn.Flatten()), "1x32x32", "channels-mismatch", "conv1"),
        (lambda: nn.Sequential(conv(), nn.BatchNorm2d(8)), "3x8x8", "channels-mismatch", "1"),
        (lambda: skipping(lambda x, skip: [x, skip]), "3x19x19", "join-mismatch", "concat1"),
    ],
)
def test_a_broken_model_imports_and_check_explains_it(make, shape, rule, layer):
    with pytest.raises(RuntimeError):
        make()(torch.zeros(1, *map(int, shape.split("x"))))
    found = api.check(api.from_torch(make(), laid_out(shape))).diagnostics
    assert [(d.rule, d.layer) for d in found if d.severity == "error"] == [(rule, layer)]


FAMILIES = [
    "alexnet", "convnext_tiny", "googlenet", "mobilenet_v3_small", "resnet18", "shufflenet_v2_x0_5",
    "swin_t", "vit_b_32", "lraspp_mobilenet_v3_large", "r2plus1d_18",
]  # fmt: skip


def verdicts(case):
    return {verdict.word for _, verdict in sweep.torch_verdicts(case, other_sizes=True)}


@pytest.mark.parametrize("name", FAMILIES)
def test_torchvision(name):
    pytest.importorskip("torchvision")
    (case,) = (case for case in sweep.torchvision_cases() if case["id"] == name)
    assert verdicts(case) == {"exact"}


@pytest.mark.parametrize("name", ["ecaresnet26t", "nf_regnet_b0", "levit_128s", "mobilevit_xxs"])
def test_timm(name):
    pytest.importorskip("timm")
    assert verdicts({"build": f"timm.create_model({name!r})", "device": "meta"}) == {"exact"}


@pytest.fixture
def my_net(convplan):
    Path("my_net.py").write_text(
        "from torch import nn\n"
        "print('loading')\n"
        "def make(features=8):\n"
        "    return nn.Sequential(nn.Flatten(), nn.Linear(features, 2**36))\n"
        "def needs(classes): ...\n"
        "def nothing(): ...\n"
    )
    yield
    sys.modules.pop("my_net", None)


@pytest.mark.parametrize("source", ["my_net:make", "my_net.py:make"])
def test_the_command_builds_no_weights(convplan, my_net, source):
    result = convplan("import", source, "--input", "3x2x2:CHW", "--arg", "features=12")
    assert result.exit_code == 0
    Path("net.toml").write_text(result.stdout)
    assert api.plan("net.toml").totals.params == 13 * 2**36


def test_the_command_writes_a_broken_model(convplan, my_net):
    result = convplan("import", "my_net:make", "--input", "3x2x2:CHW", "-o", "net.toml")
    assert (result.exit_code, "1 error" in result.stderr) == (0, True)
    assert "expects 8 features, but 12 arrive" in convplan("check", "net.toml").output


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("my_net:make", "needs its input"),
        ("my_net:mak --input 8:C", 'did you mean "make"'),
        ("my_nets:make --input 8:C", "No module named"),
        ("my_net:needs --input 8:C", "--arg"),
        ("my_net:nothing --input 8:C", "not a torch.nn.Module"),
        ("weights.pt", "name the model's class"),
    ],
)
def test_wrong_calls(convplan, my_net, words, message):
    result = convplan("import", *words.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_learned_factor_and_bias_have_no_buffers():
    parts = {name: nn.Parameter(torch.ones(4, 1, 1)) for name in ("gain", "shift")}
    model = Net(lambda m, x: F.relu(m.conv(x)) * m.gain + m.shift, conv=conv(), **parts)
    totals = api.plan(api.from_torch(model, "3x8x8:CHW")).totals
    assert (totals.params, totals.buffers) == (sum(p.numel() for p in model.parameters()), 0)


def test_an_input_without_a_layout_is_the_whole_tensor():
    plan = api.plan(lenet(nn.Flatten()), input="8x3x32x32")
    assert list(plan.outputs.values()) == [(8, 10)]
    assert not api.check(lenet(nn.Flatten()), input="3x32x32")  # as in PyTorch


def test_an_input_without_a_batch_axis_gives_outputs_without_one():
    model = Net(lambda m, x: m.fc(x.transpose(1, 2).flatten(2)), fc=nn.Linear(12, 2))
    spec = api.from_torch(model, "3x10x4:CHW")
    assert list(api.plan(spec, input="3x50x4").outputs.values()) == [(50, 2)]
    assert list(api.plan(spec, batch=8).outputs.values()) == [(8, 10, 2)]


def test_layers_have_their_modules_names_and_classes():
    block = Net(lambda m, x: x + m.body(x), body=nn.Sequential(conv(3, 3, 1), nn.BatchNorm2d(3)))
    plan = api.plan(nn.Sequential(block, nn.MaxPool2d(2)), input="1x3x8x8")
    first, last = plan.layers[0], plan.layers[-1]
    assert (first.name, first.node.class_name) == ("0.body.0", "Conv2d")
    assert [group[:2] for group in first.parents] == [("0", "Net"), ("0.body", "Sequential")]
    assert (last.name, last.node.class_name, last.parents) == ("1", "MaxPool2d", ())


def test_attention_and_recurrent_modules_are_one_layer_each():
    parts = {"rnn": nn.GRU(4, 8), "mix": nn.MultiheadAttention(8, 2)}
    model = Net(lambda m, x: m.mix(*[m.rnn(x)[0]] * 3)[0], **parts)
    layers = api.plan(model, input="5x2x4").layers
    assert [(x.name, x.type) for x in layers if x.macs] == [("rnn", "gru"), ("mix", "attention")]


def test_unused_and_unregistered_parameters_count():
    model = Net(lambda m, x: m.hidden[0](x), hidden=[nn.Linear(4, 2)], spare=nn.Linear(3, 3))
    totals = api.plan(model, input="1x4").totals
    assert (totals.params, totals.unused_params) == (10 + 12, 12)


def test_a_layer_that_forward_makes_counts():
    model = Net(lambda m, x: nn.Linear(x.size(1), 2)(x))
    assert api.plan(model, input="1x4").totals.params == 10


def test_each_tensor_has_the_models_own_type():
    plan = api.plan(nn.Sequential(conv(), nn.Flatten()).half(), input="1x3x8x8")
    assert (plan.dtype, plan.totals.weight_bytes) == ("float16", 2 * (4 * 27 + 4))


def test_an_unknown_operator_is_opaque_and_the_rest_is_read():
    model = Net(lambda m, x: m.fc(x.sort()[0]), fc=nn.Linear(4, 2))
    plan = api.plan(model, input="3x4")
    assert [layer.type for layer in plan.layers if layer.type != "view"] == ["opaque", "dense"]
    assert (plan.totals.macs, plan.totals.at_least) == (24, ("flops",))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: torch.baddbmm(x > 0, x > 0, x > 0),
        lambda x: (x > 0).median(),
    ],
)
def test_an_opaque_operator_must_take_the_type_that_it_gets(call):
    model = Net(lambda m, x: call(x))
    with pytest.raises(RuntimeError, match="not implemented for"):
        model(torch.rand(2, 4, 4))
    (found,) = api.check(model, input="2x4x4").diagnostics
    assert "not implemented for" in found.message
    assert api.check(Net(lambda m, x: x.long().median()), input="2x4x4").ok


@pytest.mark.parametrize(
    "rest", [lambda m, y: m.late(y[y.sum(1) > 0]), lambda m, y: m.late(y) if y.sum() > 0 else y]
)
def test_the_reading_ends_where_values_are_needed(rest):
    model = Net(lambda m, x: rest(m, m.fc(x)), fc=nn.Linear(4, 2), late=nn.Linear(2, 2))
    plan = api.plan(model, input="3x4")
    assert (plan.totals.params, plan.totals.macs) == (10 + 6, 24)
    assert "macs" in plan.totals.at_least
    (found,) = plan.diagnostics
    assert found.rule == "partly-read"
    assert found.message.endswith(f"test_torch_read.py:{rest.__code__.co_firstlineno}")


def test_outputs_in_a_dataclass():
    result = make_dataclass("Result", ["scores", "more"])
    model = Net(lambda m, x: result(x.sum(1), {"a": None, "b": [x]}))
    assert list(api.plan(model, input="3x4").outputs.values()) == [(3,), (3, 4)]


def test_compiled_models_are_read_as_they_are_written():
    model = nn.Sequential(torch.compile(nn.Sequential(conv())), nn.Flatten())
    plan = api.plan(torch.compile(model), input="1x3x8x8")
    assert (plan.layers[0].name, plan.totals.macs) == ("0.0", 4 * 27 * 36)


def test_what_forward_stores_is_undone():
    def forward(m, x):
        m.calls += 1
        m.cache["last"] = m.last = x
        m.fc.weight.data.zero_()
        return m.fc(x) + torch.rand(2)

    model = Net(forward, fc=nn.Linear(4, 2), cache={})
    model.register_buffer("calls", torch.zeros(1))
    state = torch.get_rng_state()
    api.plan(model, input="3x4")
    assert (model.calls.item(), model.cache, hasattr(model, "last")) == (0, {}, False)
    assert model.fc.weight.all()
    assert torch.equal(state, torch.get_rng_state())


def test_files_of_one_name_are_each_their_own(tmp_path):
    for units in (2, 3):
        folder = tmp_path / f"v{units}"
        folder.mkdir()
        (folder / "widths.py").write_text(f"UNITS = {units}\n")
        (folder / "model.py").write_text(
            "import torch, widths\nnet = torch.nn.Linear(4, widths.UNITS)\n"
        )
        assert api.plan(f"{folder}/model.py:net", input="1x4").totals.params == 5 * units


def test_a_script_sees_none_of_our_arguments(convplan, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["convplan", "check", "--input", "1x4"])
    Path("train.py").write_text(
        "import argparse, torch\n"
        "print(argparse.ArgumentParser().parse_args())\n"
        "def make(units): return torch.nn.Linear(4, units)\n"
    )
    words = ["train.py:make", "--input", "1x4", "--arg", "units=3", "--format", "json"]
    assert json.loads(convplan("report", *words).stdout)["totals"]["params"] == 15


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_vector_quantiser_is_read_with_or_without_its_weights(device):
    def quantise(m, x):
        codes = m.book(torch.cdist(x, m.book.weight).argmin(1))
        return codes, F.mse_loss(codes, x)

    with torch.device(device):
        model = Net(quantise, book=nn.Embedding(30, 8))
    plan = api.plan(model, input="5x8")
    assert (list(plan.outputs.values()), plan.totals.params) == ([(5, 8), ()], 240)
    assert [layer.type for layer in plan.layers].count("opaque") == 1


def test_indices_may_hold_the_samples():
    model = Net(lambda m, x: m.table[:, x.argmax(1)], table=ones(3, 8))
    assert list(api.check(model, input="5x8").plan.outputs.values()) == [(3, 5)]


def test_ids_that_are_only_looked_at_for_a_warning_do_not_end_the_reading():
    class Padded(Net):
        def warn_if_padding_and_no_attention_mask(self, ids, mask):
            if 0 in ids:
                print("padded")

    def forward(m, ids):
        m.warn_if_padding_and_no_attention_mask(ids, None)
        return m.embed(ids)

    model = Padded(forward, embed=nn.Embedding(9, 4))
    assert list(api.plan(model, input="2x7").outputs.values()) == [(2, 7, 4)]
    assert "warn_if_padding_and_no_attention_mask" not in vars(model)


def test_the_totals_name_a_numbered_layer_with_its_class():
    plan = api.plan(nn.Sequential(nn.Conv2d(3, 4, 3)), input="1x3x8x8")
    assert str(plan).count("at 0 (Conv2d)") == 2


@pytest.mark.parametrize(("least", "rules"), [(0, ["double-activation"]), (0.1, [])])
def test_clips_with_other_bounds_are_no_double_activation(least, rules):
    spec = api.from_torch(Net(lambda m, x: x.clamp(0, 1).clamp(least, 1)), "1x4")
    assert [found.rule for found in api.check(spec).diagnostics] == rules


@pytest.mark.parametrize(
    ("source", "end"),
    [("net.py", ""), ("net.py:Net", ""), ("net.py:make", ""), ("net.py:net", "net = Net(3)")],
)
def test_annotations_may_name_what_only_a_type_checker_imports(convplan, source, end):
    # Before 3.14, Python runs such a file only with this import.
    start = "from __future__ import annotations\n" if sys.version_info < (3, 14) else ""
    Path("net.py").write_text(
        f"{start}from torch import nn\n"
        "class Net(nn.Module):\n"
        "    def __init__(self, width: Width | None = 3) -> nn.Unknown:\n"
        "        super().__init__()\n"
        "        self.fc = nn.Linear(4, width)\n"
        "    def forward(self, x: Tensor) -> Tensor:\n"
        "        return self.fc(x)\n"
        "def make(width: Width = 3) -> Model:\n"
        f"    return Net(width)\n{end}\n",
        encoding="utf-8",
    )
    result = convplan("report", source, "--input", "1x4", "--format", "json")
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["totals"]["params"] == 4 * 3 + 3
