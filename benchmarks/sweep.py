"""Import whole families of real models, and compare with each framework's own figures.

    python -m benchmarks.sweep [torchvision] [timm] [keras]

It needs the `frameworks` extra, downloads nothing, and fails if any figure differs.
"""

import math
import os
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import convplan

TIMM = [
    "convmixer_768_32", "convnext_tiny", "cspdarknet53", "densenet121", "dla34", "dpn68",
    "ecaresnet50d", "efficientnet_b0", "ese_vovnet39b", "ghostnet_100", "hgnet_tiny", "hrnet_w18",
    "inception_v4", "legacy_xception", "mixnet_s", "mobilenetv3_large_100",
    "mobilenetv4_conv_small", "mobileone_s0", "nfnet_l0", "regnety_008", "repvgg_a0",
    "res2net50_26w_4s", "resnest50d", "resnetv2_50", "rexnet_100", "seresnext50_32x4d",
    "skresnet18", "tf_efficientnetv2_s",
]  # fmt: skip
TRANSFORMERS = ("vit_", "swin", "maxvit", "mvit")

Figures = dict[str, Any]
Case = tuple[str, Callable[[], tuple[convplan.Plan, Figures]]]


def torch_figures(model: Any, shape: tuple[int, ...], batch: int = 1) -> Figures:
    """PyTorch's own shapes and MACs, and the parameters of the modules that inference calls."""
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_leaves
    from torch.utils.flop_counter import FlopCounterMode

    model = model.to("meta").eval()
    used = set()

    class Uses(TorchDispatchMode):
        def __torch_dispatch__(self, func: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
            used.update(map(id, tree_leaves(args)))
            return func(*args, **kwargs or {})

    with torch.no_grad(), FlopCounterMode(display=False) as counter, Uses():
        result = model(torch.empty(batch, *shape, device="meta"))
    return {
        "outputs": [tuple(y.shape[1:]) for y in tree_leaves(result)],
        "params": sum(p.numel() for p in model.parameters() if id(p) in used),
        "macs": counter.get_total_flops() // (2 * batch),
        "unused": sum(p.numel() for p in model.parameters() if id(p) not in used),
    }


def torch_case(module: str, name: str, shape: tuple[int, ...], **arguments: Any) -> Any:
    from convplan.interop.torch.load import build

    model = build(module, name, arguments)
    input = f"{'x'.join(map(str, shape))}:{'CHW' if len(shape) == 3 else 'CTHW'}"
    return convplan.plan(convplan.from_torch(model, input)), torch_figures(model, shape)


def torchvision_cases() -> Iterator[Case]:
    from torchvision import models

    for family in (models, models.segmentation, models.video):
        for name in models.list_models(family):
            side = 299 if name == "inception_v3" else 224
            shape = (3, 16, side, side) if family is models.video else (3, side, side)
            if not name.startswith(TRANSFORMERS):
                yield name, partial(torch_case, family.__name__, name, shape)


def timm_cases() -> Iterator[Case]:
    for name in TIMM:
        yield name, partial(torch_case, "timm", "create_model", (3, 224, 224), model_name=name)


def keras_case(maker: Callable[..., Any]) -> tuple[convplan.Plan, Figures]:
    model = maker(weights=None)
    sizes = [n or 224 for n in model.input_shape[1:]]
    plan = convplan.plan(convplan.from_keras(model, [1, *sizes]), batch=1)
    return plan, {
        "outputs": [(1, *model.compute_output_shape((1, *sizes))[1:])],
        "params": sum(math.prod(w.shape) for w in model.trainable_weights),
    }


def keras_cases() -> Iterator[Case]:
    os.environ.setdefault("KERAS_BACKEND", "torch")
    from keras import applications

    for name in dir(applications):
        if name[0].isupper():
            yield name, partial(keras_case, getattr(applications, name))


def verdict(case: Callable[[], tuple[convplan.Plan, Figures]]) -> tuple[str, str]:
    try:
        plan, theirs = case()
    except convplan.SpecError as error:
        refused = all(found.rule == "unsupported-operator" for found in error.diagnostics)
        return "refused" if refused else "wrong", error.diagnostics[0].message
    ours = {"outputs": list(plan.outputs.values()), **plan.totals._asdict()}
    unused = theirs.pop("unused", 0)
    if wrong := [f"{key}: {ours[key]}, not {n}" for key, n in theirs.items() if ours[key] != n]:
        return "wrong", "; ".join(wrong)
    return "exact", f"inference leaves {unused:,} parameters unused" if unused else ""


def main() -> int:
    warnings.simplefilter("ignore")
    suites = {"torchvision": torchvision_cases, "timm": timm_cases, "keras": keras_cases}
    wrong = 0
    for suite in sys.argv[1:] or suites:
        tally = Counter[str]()
        for name, case in suites[suite]():
            word, detail = verdict(case)
            tally[word] += 1
            print(f"{name:32}{word:9}{detail}".rstrip(), flush=True)
        print(f"{suite}: {', '.join(f'{n} {word}' for word, n in tally.items())}\n")
        wrong += tally["wrong"]
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
