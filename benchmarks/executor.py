"""The executor beside PyTorch, onnxruntime and onnx.reference.

PyTorch runs torchvision's model where there is one, and else the spec's export, eagerly and in
inference mode. The ONNX peers run `torch.onnx.export` of torchvision's ResNet-50.
"""

import os
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import convplan
from benchmarks.harness import (
    CONVPLAN,
    Result,
    calls,
    faster,
    processes,
    python,
    within,
    within_memory,
)
from convplan.executor.kernels.base import held, shown
from convplan.executor.loop import Executor
from convplan.executor.supply import Supply
from convplan.layers.base import total_size

TORCH = """
import sys, torch, torchvision
with torch.inference_mode():
    torchvision.models.get_model(sys.argv[1]).eval()(torch.rand(1, 3, 224, 224))
"""
ONNXRUNTIME = """
import sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
session.run(None, {"x": numpy.random.rand(1, 3, 224, 224).astype("float32")})
"""
EXPORT = """
import sys, torch, torchvision
model, x = torchvision.models.resnet50().eval(), torch.rand(1, 3, 224, 224)
torch.onnx.export(model, (x,), sys.argv[1], input_names=["x"], external_data=False)
"""
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
SECONDS_EACH = 1
WARM_GOALS = {"resnet50": 1, "mobilenet_v2": 1.25, "vit_b_16": 1.5, "yolov8n": 1.5, "crnn": 1.5}


def _goal(name: str) -> float:
    """The most time that a warm pass may take, as a multiple of PyTorch's."""
    ranks = {x.spatial_rank for x in convplan.plan(f"zoo:{name}").inputs.values()}
    return WARM_GOALS.get(name, 1.5 if ranks & {1, 3} else 2)


def _ours(name: str) -> tuple[Callable[[], object], dict[str, Any]]:
    """A whole pass from the caller's arrays to the outputs, with the weights in memory."""
    plan = convplan.plan(f"zoo:{name}")
    random = Supply(plan.graph, 0, None, None)
    data = {x.name: shown(random.input(x), x.shape.layout).copy() for x in plan.graph.inputs}
    executor = Executor(plan, Supply(plan.graph, 0, data, None), keep=True)
    executor.check()
    return executor.forward, data


def _torch(name: str, data: dict[str, Any]) -> Callable[[], object]:
    import torch
    import torchvision

    plan = convplan.plan(f"zoo:{name}")
    if name in torchvision.models.list_models():
        options = {"aux_logits": False, "init_weights": True} if name == "googlenet" else {}
        model = torchvision.models.get_model(name, **options)
    else:
        source: dict[str, Any] = {"__name__": name}
        exec(convplan.export(f"zoo:{name}", "torch"), source)
        model = source["build"]()
    inputs = [torch.from_numpy(held(data[key], x.layout)) for key, x in plan.inputs.items()]
    if plan.layers[0].type == "embedding":
        inputs = [x[..., 0].long() for x in inputs]
    else:
        inputs = [x.movedim(-1, 1).clone(memory_format=torch.contiguous_format) for x in inputs]
    model.eval()
    return torch.inference_mode()(lambda: model(*inputs))


def warm_pass(name: str, onnx_file: str | None = None) -> dict[str, float]:
    ours, data = _ours(name)
    contenders = {"convplan": ours, "PyTorch": _torch(name, data)}
    if onnx_file:
        from onnx.reference import ReferenceEvaluator

        evaluator = ReferenceEvaluator(onnx_file)
        contenders["onnx.reference"] = lambda: evaluator.run(None, {"x": data["input"][None]})
    start = time.perf_counter()
    calls(contenders, 1)
    rounds = SECONDS_EACH / ((time.perf_counter() - start) / 2)
    return calls(contenders, min(max(int(rounds), 3), 500))


def _warm_passes(onnx_file: str) -> Iterator[Result]:
    # Thread counts are read at import, so the passes run in a new process.
    with patch.dict(os.environ, ONE_THREAD), ProcessPoolExecutor(1, get_context("spawn")) as pool:
        for name in convplan.zoo():
            times = pool.submit(warm_pass, name).result()
            work = f"warm pass, one thread: {name}"
            yield within(work, times["convplan"], "PyTorch", times["PyTorch"], _goal(name))
        times = pool.submit(warm_pass, "resnet50", onnx_file).result()
    work = "warm pass, one thread: resnet50"
    yield faster(work, times["convplan"], "onnx.reference", times["onnx.reference"], 8)


def _whole_process(onnx_file: str) -> Iterator[Result]:
    commands = {
        "convplan": [CONVPLAN, "run", "zoo:resnet50"],
        "PyTorch": python(TORCH, "resnet50"),
        "onnxruntime": python(ONNXRUNTIME, onnx_file),
    }
    work, (ours, torch, runtime) = "run resnet50, whole process", processes(commands).values()
    yield faster(work, ours.seconds, "PyTorch", torch.seconds, 8)
    yield faster(work, ours.seconds, "onnxruntime", runtime.seconds, 1.2)
    yield within_memory(work, ours.megabytes, "onnxruntime", runtime.megabytes, 1 / 3)
    commands = {"convplan": [CONVPLAN, "run", "zoo:vit_b_16"], "PyTorch": python(TORCH, "vit_b_16")}
    ours, torch = processes(commands).values()
    yield faster("run vit_b_16, whole process", ours.seconds, "PyTorch", torch.seconds, 3)


def _bounded() -> Iterator[Result]:
    """What a large run adds to the memory of the smallest, beside what the plan predicts."""
    names = "lenet5", "unet", "unet3d"
    costs = processes({name: [CONVPLAN, "run", f"zoo:{name}"] for name in names}, rounds=1)
    for name in names[1:]:
        plan = convplan.plan(f"zoo:{name}")
        largest = 4 * max(total_size(dict(layer.weights)) for layer in plan.layers)
        bound = (plan.totals.peak_activation_bytes + largest) / 1e6
        added = costs[name].megabytes - costs["lenet5"].megabytes
        yield within_memory(
            f"run {name}, beyond start-up", added, "peak + largest weight", bound, 1.25
        )


def measure() -> Iterator[Result]:
    with TemporaryDirectory() as folder:
        onnx_file = str(Path(folder, "resnet50.onnx"))
        subprocess.run(python(EXPORT, onnx_file), check=True, capture_output=True)
        yield from _whole_process(onnx_file)
        yield from _bounded()
        yield from _warm_passes(onnx_file)
