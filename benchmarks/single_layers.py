"""Single layers of the executor beside PyTorch's operations, on tensors of usual sizes.

`python -m benchmarks.single_layers [WORD...]` prints every layer, or those whose names hold a word.
"""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import convplan
from benchmarks.harness import Result, within
from convplan.executor.loop import Executor
from convplan.executor.supply import Supply

if TYPE_CHECKING:
    from torch import Tensor

GOAL = 3
ROUNDS = 15
NAMED = (
    "gelu",
    "elu",
    "channel_shuffle",
    "pixel_shuffle",
    "adaptive_avg_pool",
    "adaptive_max_pool",
)
"""These always get a row. Of the others, the slowest does, and any that misses the goal."""

MAP = {"shape": [1, 64, 112, 112], "layout": "NCHW"}
SEQUENCE = {"shape": [1, 197, 768], "layout": "NLC"}
HEADS = {"shape": [1, 12, 197, 64], "layout": "none"}


class Case(NamedTuple):
    layer: dict[str, Any]
    peer: "Callable[[Tensor], object]"
    input: dict[str, Any] = MAP

    @property
    def name(self) -> str:
        keys = [f"{k} = {v}" for k, v in self.layer.items() if k not in ("type", "from")]
        return f"{self.layer['type']} ({', '.join(keys)})" if keys else str(self.layer["type"])


def _layer(kind: str, inputs: int = 1, **keys: object) -> dict[str, Any]:
    return {"type": kind, "from": ["input"] * inputs, **keys}


def _with_itself(function: Callable[..., object], x: "Tensor") -> object:
    return function(x, x)


def _functions() -> Iterator[Case]:
    import torch
    from torch.nn import functional

    for kind in (
        "relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "silu", "mish", "softplus",
        "softsign", "hardsigmoid", "hardswish",
    ):  # fmt: skip
        yield Case(_layer(kind), getattr(functional, kind))
    for kind in (
        "sigmoid", "tanh", "abs", "exp", "expm1", "log1p", "square", "reciprocal", "sign", "sin",
        "cos", "tan", "asin", "atan", "sinh", "erf", "floor", "round", "isnan",
    ):  # fmt: skip
        yield Case(_layer(kind), getattr(torch, kind))
    for kind in (
        "add",
        "multiply",
        "maximum",
        "divide",
        "less",
        "remainder",
        "floor_divide",
        "atan2",
    ):
        yield Case(_layer(kind, 2), partial(_with_itself, getattr(torch, kind)))
    yield Case(_layer("gelu", approximate=True), torch.nn.GELU("tanh"))
    yield Case(_layer("prelu", slopes="channel"), torch.nn.PReLU(64))
    yield Case(_layer("power", value=2), lambda x: x**2)
    yield Case(_layer("power", value=3), lambda x: x**3)
    yield Case(_layer("cast", to="int32"), lambda x: x.int())
    yield Case(_layer("softmax"), lambda x: x.softmax(1))
    yield Case(_layer("softmax", axis=-1), lambda x: x.softmax(-1), HEADS)
    yield Case(_layer("log_softmax"), lambda x: x.log_softmax(-1), SEQUENCE)


def _maps() -> Iterator[Case]:
    from torch import nn
    from torch.nn import functional

    yield Case(_layer("conv", filters=64, kernel=3), nn.Conv2d(64, 64, 3))
    yield Case(_layer("conv", filters=64, kernel=1), nn.Conv2d(64, 64, 1))
    yield Case(_layer("conv", filters=64, kernel=3, groups=8), nn.Conv2d(64, 64, 3, groups=8))
    yield Case(_layer("depthwise_conv", kernel=3), nn.Conv2d(64, 64, 3, groups=64))
    up = _layer("conv_transpose", filters=32, kernel=4, stride=2)
    yield Case(up, nn.ConvTranspose2d(64, 32, 4, 2))
    yield Case(_layer("max_pool", kernel=3, stride=2), nn.MaxPool2d(3, 2))
    yield Case(_layer("avg_pool", kernel=2), nn.AvgPool2d(2))
    yield Case(_layer("global_avg_pool"), nn.AdaptiveAvgPool2d(1))
    for size in 1, 7, 6:
        yield Case(_layer("adaptive_avg_pool", size=size), nn.AdaptiveAvgPool2d(size))
    yield Case(_layer("adaptive_max_pool", size=6), nn.AdaptiveMaxPool2d(6))
    yield Case(_layer("batch_norm"), nn.BatchNorm2d(64).eval())
    yield Case(_layer("group_norm", groups=8), nn.GroupNorm(8, 64))
    yield Case(_layer("instance_norm"), nn.InstanceNorm2d(64))
    yield Case(_layer("lrn"), nn.LocalResponseNorm(5))
    yield Case(_layer("channel_shuffle", groups=2), nn.ChannelShuffle(2))
    yield Case(_layer("channel_shuffle", groups=8), nn.ChannelShuffle(8))
    yield Case(_layer("pixel_shuffle", scale=2), nn.PixelShuffle(2))
    yield Case(_layer("pixel_unshuffle", scale=2), nn.PixelUnshuffle(2))
    yield Case(_layer("pad", padding=1), nn.ZeroPad2d(1))
    yield Case(_layer("pad", padding=1, mode="reflect"), nn.ReflectionPad2d(1))
    for mode in "nearest", "bilinear", "bicubic":
        yield Case(_layer("upsample", scale=2, mode=mode), nn.Upsample(scale_factor=2, mode=mode))
    yield Case(
        _layer("upsample", size=50, mode="bilinear", antialias=True),
        lambda x: functional.interpolate(x, 50, mode="bilinear", antialias=True),
    )
    yield Case(_layer("unfold", kernel=3, stride=2), nn.Unfold(3, stride=2))


def _general() -> Iterator[Case]:
    import torch
    from torch import nn
    from torch.nn import functional

    attention = nn.MultiheadAttention(768, 12, batch_first=True).eval()
    yield Case(_layer("attention", heads=12), lambda x: attention(x, x, x, None, False), SEQUENCE)
    yield Case(
        _layer("dot_product_attention", 3),
        lambda x: functional.scaled_dot_product_attention(x, x, x),
        HEADS,
    )
    for kind in "lstm", "gru", "rnn":
        module = getattr(nn, kind.upper())(768, 256, batch_first=True)
        yield Case(_layer(kind, units=256), module, SEQUENCE)
    yield Case(_layer("dense", units=768), nn.Linear(768, 768), SEQUENCE)
    yield Case(_layer("layer_norm"), nn.LayerNorm(768), SEQUENCE)
    yield Case(_layer("rms_norm"), nn.RMSNorm(768), SEQUENCE)
    yield Case(_layer("normalize"), functional.normalize)
    scores = "bhic,bhjc->bhij"
    yield Case(_layer("einsum", 2, equation=scores), lambda x: torch.einsum(scores, x, x), HEADS)
    yield Case(_layer("reduce_mean", axis=["H", "W"]), lambda x: x.mean((2, 3)))
    yield Case(_layer("reduce_sum", axis="C"), lambda x: x.sum(1))
    yield Case(_layer("reduce_mean", axis=-1), lambda x: x.mean(-1), SEQUENCE)
    yield Case(_layer("reduce_max", axis="C"), lambda x: x.amax(1))
    yield Case(_layer("variance", axis=-1), lambda x: x.var(-1), SEQUENCE)
    yield Case(_layer("logsumexp", axis=-1), lambda x: x.logsumexp(-1), SEQUENCE)
    yield Case(_layer("argmax"), lambda x: x.argmax(1))
    yield Case(_layer("cumsum", axis=1), lambda x: x.cumsum(1), SEQUENCE)
    yield Case(_layer("top_k", k=5), lambda x: x.topk(5), SEQUENCE)
    # PyTorch's own would be views, so it is made to copy too.
    yield Case(_layer("concat", 2), lambda x: torch.cat([x, x], 1))
    yield Case(_layer("stack", 2, axis=1), lambda x: torch.stack([x, x], 1), SEQUENCE)
    yield Case(_layer("split", parts=2), lambda x: [part.clone() for part in x.chunk(2, 1)])
    swapped = _layer("transpose", order=[0, 2, 1, 3])
    yield Case(swapped, lambda x: x.transpose(1, 2).contiguous(), HEADS)
    yield Case(_layer("roll", axis=["H", "W"], shift=[3, 3]), lambda x: x.roll((3, 3), (2, 3)))
    yield Case(_layer("flip", axis="W"), lambda x: x.flip(3))
    yield Case(_layer("tile", times=[2, 1]), lambda x: x.tile(2, 1), SEQUENCE)


def _times(case: Case) -> tuple[float, float]:
    """The least seconds that the layer takes here and in PyTorch, which run in turn."""
    import torch

    plan = convplan.plan({"input": case.input, "layers": [case.layer]})
    executor = Executor(plan, Supply(plan.graph, 0, None, None), keep=True)
    executor.check()
    theirs = []
    for _ in range(ROUNDS):
        executor.forward()
        x = torch.rand(case.input["shape"]) * 2 - 1  # each side makes its input just beforehand
        start = time.perf_counter()
        with torch.inference_mode():
            case.peer(x)
        theirs.append(time.perf_counter() - start)
    return executor.seconds[0], min(theirs)


def _cases() -> list[Case]:
    return [*_functions(), *_maps(), *_general()]


def _row(case: Case, ours: float, theirs: float) -> Result:
    return within(f"one layer: {case.name}", ours, "PyTorch", theirs, GOAL)


def measure() -> list[Result]:
    timed = [(case, *_times(case)) for case in _cases()]
    ratios = [ours / theirs for _, ours, theirs in timed]
    rows = [
        _row(case, ours, theirs)
        for (case, ours, theirs), ratio in zip(timed, ratios, strict=True)
        if case.layer["type"] in NAMED or ratio > GOAL or ratio == max(ratios)
    ]
    met = sum(ratio <= GOAL for ratio in ratios)
    work = f"{len(ratios)} single layers"
    return [
        *rows,
        Result(work, "", "PyTorch", f"{met} within the goal", f"≤ {GOAL}×", met == len(ratios)),
    ]


if __name__ == "__main__":
    for one in _cases():
        if any(word in one.name for word in sys.argv[1:] or [""]):
            print(*_row(one, *_times(one))[:4], sep=" | ", flush=True)
