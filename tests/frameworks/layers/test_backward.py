"""What each kind keeps for the backward pass, against the tensors that PyTorch really saves.

The CPU differs from CUDA in dropout, attention and recurrent layers. Those are held to figures
that were measured on an H100, in tests/training/test_peak.py.
"""

import pytest

import convplan

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint

SHAPE = (8, 16, 16, 32)
UNIT = 4 * 8 * 16 * 16 * 32  # the bytes of one tensor of that shape


class Net(nn.Module):
    """A layer between two others that keep nothing, behind a weight that makes gradients needed."""

    def __init__(self, layer, *more):
        super().__init__()
        self.offset = nn.Parameter(torch.ones(1))
        self.layer, self.more = layer, nn.ModuleList(more)

    def forward(self, x):
        return self.layer(x + self.offset, *self.more) * 2


def really_saved(model, x):
    """The bytes that the forward pass leaves for the backward pass, but for weights and input."""
    others = {t.untyped_storage().data_ptr() for t in (x, *model.state_dict().values())}
    saved = {}

    def note(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model(x)
    return sum(t.untyped_storage().nbytes() for at, t in saved.items() if at not in others)


def kept(model, **options):
    plan = convplan.plan(model, input=SHAPE, train=True, **options)
    return sum(layer.kept_bytes for layer in plan.layers)


def frozen(module):
    return module.requires_grad_(False)


def without_gradient(x, conv):
    with torch.no_grad():
        y = conv(x).relu()
    return x + y


def written_through_a_view(x):
    out = torch.zeros(SHAPE)
    out[:, :8].copy_(x[:, :8])
    return out.sigmoid()


MODULES = """
    ReLU() ReLU(True) ReLU6() ReLU6(True) LeakyReLU() LeakyReLU(0.1,True) PReLU() ELU()
    ELU(1.,True) SELU() GELU() SiLU() SiLU(True) Mish() Hardswish() Hardswish(True) Hardsigmoid()
    Hardtanh() Sigmoid() Tanh() Softplus() Softsign() Softmax(1) LogSoftmax(1) Conv2d(16,8,3)
    Conv2d(16,16,3,groups=16) Conv2d(16,8,3,padding=1,padding_mode='reflect')
    ConvTranspose2d(16,8,2,2) Linear(32,64) BatchNorm2d(16) GroupNorm(4,16) InstanceNorm2d(16)
    LayerNorm(32) LocalResponseNorm(5) MaxPool2d(2) AvgPool2d(2) AdaptiveAvgPool2d(1)
    AdaptiveAvgPool2d(3) AdaptiveMaxPool2d(1) Dropout(0.) Dropout2d(0.1) Upsample(scale_factor=2)
    PixelShuffle(2) PixelUnshuffle(2) ZeroPad2d(1) ReflectionPad2d(1) Flatten() Unfold(2)
"""
FUNCTIONS = """
    x+x.flip(0) x-x.roll(1,2) x*x.flip(0) x/x.flip(0) x*2 x/2 x**2 x**3 -x x.exp() x.log() x.sqrt()
    x.rsqrt() x.sin() x.erf() x.abs() x.floor() x.maximum(x.flip(0)) x.mean((2,3)) x.sum(1)
    x.amax(1) x.max(1)[0] x.var(1) x.logsumexp(1) x.cumsum(1) x.topk(4,1)[0] F.normalize(x)
    torch.cat([x,x]) torch.stack([x,x]) x[:,:8] x[:,:8].sin() x.repeat(2,1,1,1)
    x.clone().sin()+x.sin()
    x.permute(0,2,3,1).reshape(8,-1).sin() x.permute(0,2,3,1).sin()
    x.mT.contiguous().mT.sin()+x.sin()
    x@x.mT x.transpose(1,2)@x.transpose(1,2).mT torch.where(x>0,x,0.) x.detach().sin()+x
    x*x.mean((2,3),keepdim=True).sigmoid() x.sin().mul_(x) x.masked_fill(x>0,0)
"""


@pytest.mark.parametrize("code", [*(f"nn.{one}" for one in MODULES.split()), *FUNCTIONS.split()])
def test_a_layer_keeps_what_pytorch_saves(code):
    model = Net(eval(code if code.startswith("nn.") else f"lambda x: {code}"))
    assert kept(model) == pytest.approx(really_saved(model, torch.ones(SHAPE)), abs=0.07 * UNIT)


@pytest.mark.parametrize(
    "model",
    [
        Net(frozen(nn.Linear(32, 32))),
        Net(frozen(nn.Conv2d(16, 16, 1))),
        frozen(Net(nn.Sequential(nn.Conv2d(16, 16, 1), nn.GELU()))),
        Net(lambda x, linear: linear(x.mT), nn.Linear(16, 16)),
        Net(without_gradient, nn.Conv2d(16, 16, 1)),
        Net(written_through_a_view),
    ],
)
def test_only_what_needs_a_gradient_keeps_anything(model):
    assert kept(model) == pytest.approx(really_saved(model, torch.ones(SHAPE)), abs=0.07 * UNIT)


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint_keeps_only_its_input(is_reentrant):
    def block(x):
        return x.sin().sin().sin().sin()

    def checkpointed(x):
        for _ in range(5):
            x = checkpoint(block, x, use_reentrant=is_reentrant)
        return x

    model = Net(checkpointed)
    assert kept(model) == pytest.approx(really_saved(model, torch.ones(SHAPE)), abs=0.07 * UNIT)
    # At the peak, the last block has computed its three inner tensors again.
    training = convplan.plan(model, input=SHAPE, train=True).training
    assert training.kept_activations == (1 + 5 + 3) * UNIT


@pytest.mark.parametrize("name", ["lenet5", "cat_classifier", "resnet18", "mobilenet_v2", "tcn"])
@pytest.mark.parametrize("amp", [False, True])
def test_a_spec_counts_as_its_export_does(name, amp):
    namespace = {}
    exec(convplan.export(f"zoo:{name}", "torch"), namespace)
    spec = convplan.plan(f"zoo:{name}", batch=64, amp=amp)
    x = spec.inputs["input"]
    shape = (64, x.channels, *x.spatial)
    model = convplan.plan(namespace["build"](), input=shape, amp=amp, train=True)
    assert spec.totals.training_bytes == pytest.approx(model.totals.training_bytes, rel=0.03)


def test_a_models_own_frozen_weights_count_and_are_imported():
    model = nn.Sequential(frozen(nn.Linear(4, 8)), nn.Linear(8, 2))
    trainable = sum(one.numel() for one in model.parameters() if one.requires_grad)
    assert convplan.plan(model, input="1x4").totals.trainable_params == trainable
    assert convplan.plan(convplan.from_torch(model, "1x4")).totals.trainable_params == trainable
    assert convplan.plan(model, input="1x4", freeze=["1"]).totals.trainable_params == 0


def test_a_keras_layer_that_is_not_trainable():
    keras = pytest.importorskip("keras")
    layers = [keras.Input((4,)), keras.layers.Dense(8, trainable=False), keras.layers.Dense(2)]
    assert convplan.plan(keras.Sequential(layers)).totals.trainable_params == 8 * 2 + 2


def test_a_limit_and_the_largest_batch_read_a_model_in_training_mode():
    class Moody(nn.Linear):
        def forward(self, x):
            x = super().forward(x)
            return x.repeat(1, 1000).sin() if self.training else x

    model, per_sample = Moody(4, 4), 4 * 4 * 1000
    checked = convplan.check(model, input="100x4", limits={"training_memory": 50 * per_sample})
    assert "use a batch of" in checked.diagnostics[0].help
    assert 2**30 / 20 < convplan.solve_batch(model, "1GiB", input="2x4").batch * per_sample < 2**29
