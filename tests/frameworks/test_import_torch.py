"""PyTorch modules, imported and held against PyTorch's own shapes and counts."""

import sys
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
    plan, sizes = api.plan(spec, input=shape), tuple(map(int, shape.split("x")))
    model(torch.zeros(2, *sizes))  # lazy modules get their sizes
    theirs = sweep.torch_figures(model, sizes, batch=2)
    assert list(plan.outputs.values()) == theirs["outputs"]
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
        (lambda: lenet(lambda x: x.view(-1, 400)), "3x36x36", "features-mismatch", "fc"),
        (lambda: lenet(lambda x: x.view(-1, 400)), "3x52x52", "features-mismatch", "fc"),
        (lambda: lenet(lambda x: x.view(-1, 256)), "3x32x32", "reshape-mismatch", "reshape1"),
        (lambda: lenet(lambda x: x), "3x32x32", "missing-flatten", "fc"),
        (lambda: lenet(nn.Flatten()), "3x12x12", "empty-output", "conv2"),
        (lambda: lenet(nn.Flatten()), "1x32x32", "channels-mismatch", "conv1"),
        (lambda: nn.Sequential(conv(), nn.BatchNorm2d(8)), "3x8x8", "channels-mismatch", "1"),
        (lambda: skipping(lambda x, skip: [x, skip]), "3x19x19", "join-mismatch", "concat1"),
    ],
)
def test_a_broken_model_imports_and_check_explains_it(make, shape, rule, layer):
    with pytest.raises(RuntimeError):  # a view that changes the batch size fails only at the loss
        make()(torch.zeros(1, *map(int, shape.split("x")))).view(1, 10)
    found = api.check(api.from_torch(make(), laid_out(shape))).diagnostics
    assert [(d.rule, d.layer) for d in found if d.severity == "error"] == [(rule, layer)]


def change_a_part(m, x):
    x[:, :1].mul_(2)
    return x


@pytest.mark.parametrize(
    ("make", "messages"),
    [
        (
            lambda: Net(
                lambda m, x: m.fold(m.rnn(x.flatten(2))[0]),
                rnn=nn.GRU(64, 4),
                fold=nn.Softshrink(),
            ),
            ["gru at rnn", "softshrink at fold"],
        ),
        (lambda: Net(lambda m, x: x + m.at, at=ones(3, 8, 8)), ["add"]),
        (lambda: Net(lambda m, x: x * m.gain, gain=ones(1)), ["one factor"]),
        (lambda: Net(lambda m, x: x if x.mean((1, 2, 3)) else -x), ["needs a tensor's values"]),
        (lambda: Net(change_a_part), ["in place"]),
        (lambda: nn.Sequential(nn.utils.parametrizations.weight_norm(conv())), ["learns 116"]),
    ],
)
def test_each_refusal_is_listed(make, messages):
    with pytest.raises(api.SpecError) as caught:
        api.from_torch(make(), "3x8x8:CHW")
    for found, message in zip(caught.value.diagnostics, messages, strict=True):
        assert found.rule == "unsupported-operator"
        assert message in found.message


FAMILIES = [
    "alexnet", "convnext_tiny", "densenet121", "efficientnet_b0", "googlenet", "inception_v3",
    "mnasnet0_5", "mobilenet_v3_small", "regnet_y_400mf", "resnet18", "shufflenet_v2_x0_5",
    "squeezenet1_1", "vgg11_bn", "deeplabv3_mobilenet_v3_large", "lraspp_mobilenet_v3_large",
    "r2plus1d_18", "s3d",
]  # fmt: skip


@pytest.mark.parametrize("name", FAMILIES)
def test_torchvision(name):
    pytest.importorskip("torchvision")
    assert sweep.verdict(dict(sweep.torchvision_cases())[name])[0] == "exact"


@pytest.mark.parametrize(
    ("name", "verdict"),
    [("ecaresnet50d", "exact"), ("tf_efficientnetv2_s", "exact"), ("nfnet_l0", "refused")],
)
def test_timm(name, verdict):
    pytest.importorskip("timm")
    assert sweep.verdict(dict(sweep.timm_cases())[name])[0] == verdict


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
        ("my_net:make --input 3x2x2", "3x2x2:CHW"),
        ("my_net:mak --input 8:C", 'did you mean "make"'),
        ("my_nets:make --input 8:C", "No module named"),
        ("my_net:needs --input 8:C", "--arg"),
        ("my_net:nothing --input 8:C", "not a torch.nn.Module"),
        ("weights.pt", "package.module:name"),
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
