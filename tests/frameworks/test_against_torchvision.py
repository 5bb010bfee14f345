"""The zoo beside torchvision's and timm's own models."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")
torchvision = pytest.importorskip("torchvision")
timm = pytest.importorskip("timm")

from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

import convplan  # noqa: E402

MODELS = [
    "alexnet", "vgg16", "resnet18", "resnet50", "resnext50_32x4d", "squeezenet1_1", "googlenet",
    "densenet121", "mobilenet_v2", "mobilenet_v3_small", "shufflenet_v2_x1_0", "efficientnet_b0",
    "convnext_tiny", "r3d_18",
]  # fmt: skip
IMAGES = [(224, 224), (225, 225), (97, 131), (320, 203), (63, 64), (62, 200), (31, 33), (14, 40)]
CLIPS = [(16, 112, 112), (5, 33, 47), (1, 7, 64)]


def build(name, **options):
    if name == "googlenet":
        options |= {"aux_logits": False, "init_weights": False}
    return torchvision.models.get_model(name, **options).eval()


def real_figures(model, shape):
    """None where the input is too small."""
    try:
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            output = model(torch.empty(shape, device="meta"))
    except (RuntimeError, AssertionError):  # a ViT asserts the size of its input
        return None
    params = sum(tensor.numel() for tensor in model.parameters())
    buffers = sum(tensor.numel() for tensor in model.buffers() if tensor.is_floating_point())
    return tuple(output.shape), params, buffers, counter.get_total_flops() // 2


def our_figures(name, shape, **options):
    checked = convplan.check(f"zoo:{name}", input=shape[1:], batch=shape[0], **options)
    return (checked.plan.layers[-1].shape, *checked.plan.totals[:3]) if checked.ok else None


@pytest.mark.parametrize("name", MODELS)
def test_figures_agree_at_other_input_sizes(name):
    with torch.device("meta"):
        model = build(name)
    for size in CLIPS if name == "r3d_18" else IMAGES:
        assert our_figures(name, (2, 3, *size)) == real_figures(model, (2, 3, *size)), size


@pytest.mark.parametrize("width", [0.35, 0.75, 1.4])
def test_mobilenet_agrees_at_other_widths(width):
    with torch.device("meta"):
        model = build("mobilenet_v2", width_mult=width)
    shape = (1, 3, 161, 128)
    assert our_figures("mobilenet_v2", shape, vars={"width": width}) == real_figures(model, shape)


def weights_of(model, plan, x):
    """The model's arrays under the plan's names, paired up in the order in which they are used."""
    used = []
    for module in model.modules():
        if list(module.parameters(recurse=False)):
            module.register_forward_hook(lambda module, *_: used.append(module))
    model(x)
    names = {
        "kernel": "weight",
        "scale": "weight",
        "mean": "running_mean",
        "variance": "running_var",
    }
    weights = {}
    for layer, module in zip([layer for layer in plan.layers if layer.weights], used, strict=True):
        if layer.type == "scale":
            weights[f"{layer.name}.scale"] = module.layer_scale.numpy().ravel()
            continue
        for key in (*layer.weights, *["mean", "variance"] * bool(layer.buffers)):
            array = getattr(module, names.get(key, key)).numpy()
            is_flat = layer.type == "dense" and not layer.input_shapes[0].spatial_rank
            weights[f"{layer.name}.{key}"] = array.T if is_flat else array
    return weights


# VGG-16 and AlexNet are left out for their half a gigabyte of weights.
@pytest.mark.parametrize("name", MODELS[2:])
@torch.no_grad()
def test_torchvisions_weights_give_torchvisions_outputs(name):
    torch.manual_seed(0)
    model, size = build(name), (4, 33, 40) if name == "r3d_18" else (75, 96)
    for key, tensor in model.named_parameters():
        if tensor.ndim == 1 or key.endswith("layer_scale"):  # fresh ones are all 0 or all 1
            tensor.uniform_(*(-0.2, 0.2) if key.endswith("bias") else (0.5, 1))
    for module in model.modules():
        if hasattr(module, "running_mean"):
            module.momentum = 1.0
    model.train()(torch.randn(4, 3, *size))  # real statistics keep the input's signal alive
    model.eval()
    x, options = torch.randn(2, 3, *size), {"input": (3, *size), "batch": 2}
    weights = weights_of(model, convplan.plan(f"zoo:{name}", **options), x)
    run, expected = (
        convplan.run(f"zoo:{name}", data=x.numpy(), weights=weights, **options),
        model(x),
    )
    tolerance = 1e-3 * expected.std().item()
    assert (expected[0] - expected[1]).abs().max() > 30 * tolerance
    np.testing.assert_allclose(run.output, expected, 0, tolerance)


@pytest.mark.parametrize("resolution", [224, 384, 96])
def test_vit_agrees_with_torchvision_at_its_own_size_and_at_no_other(resolution):
    with torch.device("meta"):
        model = build("vit_b_16", image_size=resolution)
    plan = convplan.plan("zoo:vit_b_16", batch=2, vars={"resolution": resolution})
    ours = plan.layers[-1].shape, *plan.totals[:3]
    assert ours == real_figures(model, (2, 3, resolution, resolution))
    if resolution == 224:
        assert our_figures("vit_b_16", (2, 3, 256, 224)) is None
        assert real_figures(model, (2, 3, 256, 224)) is None


@pytest.mark.parametrize("size", [(256, 256), (320, 192), (64, 128)])
def test_mobilevit_agrees_with_timm(size):
    with torch.device("meta"):
        model = timm.create_model("mobilevit_s").eval()
    assert our_figures("mobilevit_s", (2, 3, *size)) == real_figures(model, (2, 3, *size))


def transformer_weights(plan, arrays):
    """Pairs the plan's layers with a model's arrays, which must come in the order of their use."""
    arrays, weights = (tensor.numpy() for tensor in arrays), {}
    for layer in plan.layers:
        shapes = layer.node.arrays()
        if layer.type == "attention":  # PyTorch keeps the first three projections in one array
            kernels, biases = np.split(next(arrays), 3), np.split(next(arrays), 3)
            pairs = [*zip(kernels, biases, strict=True), (next(arrays), next(arrays))]
            own = [array.T for pair in pairs for array in pair]
        else:
            own = [next(arrays).T if layer.type == "dense" else next(arrays) for _ in shapes]
        for (key, shape), array in zip(shapes.items(), own, strict=True):
            weights[f"{layer.name}.{key}"] = array.reshape(shape)
    assert next(arrays, None) is None
    return weights


@pytest.mark.parametrize("name", ["vit_b_16", "mobilevit_s"])
@torch.no_grad()
def test_a_transformers_own_weights_give_its_outputs(name):
    torch.manual_seed(0)
    if name == "vit_b_16":
        model = torchvision.models.VisionTransformer(64, 16, 2, 4, 48, 4 * 48)
        options = {"vars": {"resolution": 64, "depth": 2, "heads": 4, "width": 48}, "batch": 2}
        x = torch.randn(2, 3, 64, 64)
    else:
        model, options = timm.create_model(name), {"input": (2, 3, 64, 128)}
        x = torch.randn(2, 3, 64, 128)
    for tensor in model.parameters():
        tensor += 0.05 * torch.randn_like(tensor)  # fresh ones are often all 0 or all 1
    for module in model.modules():
        if hasattr(module, "running_mean"):
            module.momentum = 1.0
    model.train()(torch.randn(8, *x.shape[1:]))
    expected = model.eval()(x)
    arrays = [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
    if name == "vit_b_16":
        arrays.insert(2, arrays.pop(0))  # the class token is used after the patches are made
    weights = transformer_weights(convplan.plan(f"zoo:{name}", **options), arrays)
    run = convplan.run(f"zoo:{name}", data=x.numpy(), weights=weights, **options)
    tolerance = 1e-3 * expected.std().item()
    assert (expected[0] - expected[1]).abs().max() > 30 * tolerance
    np.testing.assert_allclose(run.output, expected, 0, tolerance)
