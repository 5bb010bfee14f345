"""Read PyTorch's own samples of its operators, and run what was read.

    python -m benchmarks.torch_operators [--all] [--only PATTERN] [--dtype int64]

A sample is read where it needs no opaque layer. It is wrong where a shape, a type, a value or the
MACs differ from PyTorch's, or where only one of the two sees an error. It needs `expecttest`.
"""

import argparse
import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import convplan
from benchmarks.sweep import counting
from convplan.network.models import ModelNetwork, recognised
from convplan.network.options import Choices
from convplan.readers.inputs import GivenInputs
from convplan.readers.torch.calls import tensors_in
from convplan.readers.torch.read import read_torch
from convplan.readers.uses import ModelUse
from convplan.spec.arguments import Sized
from tests.frameworks.weights import run_weights

_COMMON_FUNCTIONALS = """
    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d
    adaptive_max_pool2d avg_pool1d avg_pool2d avg_pool3d batch_norm conv1d conv2d conv3d
    conv_transpose1d conv_transpose2d conv_transpose3d cosine_similarity elu embedding gelu glu
    group_norm hardsigmoid hardswish hardtanh instance_norm interpolate layer_norm leaky_relu linear
    local_response_norm logsigmoid max_pool1d max_pool2d max_pool3d mish normalize pad pixel_shuffle
    pixel_unshuffle prelu relu relu6 rms_norm scaled_dot_product_attention selu silu softplus unfold
"""
_COMMON_FUNCTIONS = """
    __getitem__ __rdiv__ __rsub__ abs add addcmul addmm amax amin argmax baddbmm bmm cat chunk clamp
    clone contiguous cos cumsum div einsum eq erf exp expand expand_as flatten flip float gather gt
    index_select lerp log log_softmax masked_fill matmul max maximum mean min mm movedim mul narrow
    neg norm outer permute pow repeat repeat_interleave reshape roll rsqrt select sigmoid sin
    softmax split split_with_sizes sqrt square squeeze stack std sub sum t tanh tile topk transpose
    tril triu unbind unflatten unfold unsqueeze var var_mean view view_as where
"""
COMMON = {*_COMMON_FUNCTIONS.split(), *(f"nn.functional.{n}" for n in _COMMON_FUNCTIONALS.split())}
"""The operators that networks use."""


class Verdict(NamedTuple):
    word: str  # read, opaque, rejected, left out or wrong
    detail: str = ""


class OneCall(nn.Module):
    """A call as a model. Its first tensor is the input, if an input can have its type and shape."""

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        super().__init__()
        self.function = function
        self.leaves, self.tree = tree_flatten((args, kwargs))
        self.input = torch.zeros(1)
        self.sources: dict[int, str] = {}  # for each tensor, the attribute that holds it
        for position, x in enumerate(self.leaves):
            if isinstance(x, torch.Tensor):
                same = next(n for n, other in enumerate(self.leaves) if other is x)
                self.sources[position] = self.sources.get(same) or self._hold(x)

    def _hold(self, x: torch.Tensor) -> str:
        name, is_first = f"tensor{len(self.sources)}", not self.sources
        floats = {y.dtype for y in tensors_in(self.leaves) if y is x or y.is_floating_point()}
        if is_first and floats == {torch.float32} and x.numel() and x.dim() and x.is_contiguous():
            self.input = x
            return "input"
        if is_first or x.is_floating_point():
            self.register_parameter(name, nn.Parameter(x, requires_grad=False))
        else:
            self.register_buffer(name, x)
        return name

    def forward(self, x: torch.Tensor) -> Any:
        leaves = list(self.leaves)
        for position, name in self.sources.items():
            leaves[position] = x if name == "input" else getattr(self, name)
        args, kwargs = tree_unflatten(leaves, self.tree)
        return self.function(*args, **kwargs)


def _run_in_torch(model: nn.Module, x: torch.Tensor) -> tuple[list[torch.Tensor], int]:
    with counting() as counter:
        result = model(x.clone())
    outputs = [y for y in tree_leaves(result) if isinstance(y, torch.Tensor) and y.numel()]
    return outputs, counter.get_total_flops() // 2


def _runs_on_ones(model: nn.Module, x: torch.Tensor) -> bool:
    ones = {name: torch.ones_like(weight) for name, weight in model.named_parameters()}
    try:
        torch.func.functional_call(model, ones, torch.ones_like(x))
    except Exception:
        return False
    return True


def held_against_torch(model: nn.Module, x: torch.Tensor, check_values: bool = True) -> Verdict:
    """Read a model, run its graph on its own arrays, and compare all that with PyTorch."""
    try:
        reading = read_torch(ModelUse(model), GivenInputs({None: Sized(tuple(x.shape))}))
    except convplan.CallError as error:
        return Verdict("left out", str(error))
    arrays = {key: array.detach().clone() for key, array in reading.arrays.items()}
    read = ModelNetwork("", recognised(reading.graph, Choices()), Choices())
    checked = convplan.check(read)
    is_cut_short = any(found.rule == "partly-read" for found in checked.diagnostics)
    try:
        expected, macs = _run_in_torch(model, x)
    except Exception as error:
        if not checked.ok:
            return Verdict("rejected")
        if is_cut_short:
            return Verdict("opaque")
        if _runs_on_ones(model, x):
            return Verdict("left out", "PyTorch refuses its values, which a reading does not have")
        return Verdict("wrong", f"ok, but {error!r}")
    if not checked.ok or checked.plan is None:
        return Verdict("wrong", checked.diagnostics[0].message)
    if is_cut_short:
        return Verdict("opaque")
    totals, outputs = checked.plan.totals, checked.plan.graph.outputs.values()
    ours = [(y.shape and y.shape.dims, f"torch.{y.dtype}") for y in outputs]
    theirs = [(tuple(y.shape), str(y.dtype)) for y in expected]
    if ours != theirs:
        return Verdict("wrong", f"{ours}, not {theirs}")
    if totals.params != sum(p.numel() for p in model.parameters()):
        return Verdict("wrong", f"{totals.params} parameters")
    if totals.macs != macs and "macs" not in totals.at_least:
        return Verdict("wrong", f"{totals.macs} MACs, not {macs}")
    if totals.at_least:
        return Verdict("opaque")
    return _values(read, arrays, x, expected) if check_values else Verdict("read")


def _values(read: ModelNetwork, arrays: Any, x: torch.Tensor, expected: list[Any]) -> Verdict:
    try:
        run = convplan.run(read, data=x.numpy(), weights=run_weights(read.graph, arrays))
    except (convplan.CallError, convplan.SpecError) as error:
        return Verdict("wrong", f"run refuses it: {error}")
    if not run.ok:
        return Verdict("wrong", "it does not run as planned")
    for ours, theirs in zip(run.outputs.values(), expected, strict=True):
        values = theirs.detach().double().numpy()
        tolerance = 2e-2 if theirs.dtype.itemsize < 4 else 1e-3
        scale = np.abs(values[np.isfinite(values)]).max(initial=1)
        if not np.allclose(
            ours, values, rtol=tolerance, atol=tolerance / 10 * scale, equal_nan=True
        ):
            return Verdict("wrong", f"values {ours.ravel()[:4]}, not {values.ravel()[:4]}")
    return Verdict("read")


def operators(common_only: bool) -> list[Any]:
    from torch.testing._internal.common_methods_invocations import op_db

    return [op for op in op_db if op.name in COMMON or not common_only]


def samples(op: Any, dtype: torch.dtype) -> Iterator[OneCall]:
    """The valid samples of an operator, and then those on which it must raise."""
    torch.manual_seed(0)
    given = list(op.sample_inputs("cpu", dtype)) if op.supports_dtype(dtype, "cpu") else []
    if op.error_inputs_func and dtype is torch.float32:
        given += [case.sample_input for case in op.error_inputs("cpu")]
    for sample in given:
        args = (sample.input, *sample.args)
        if _can_be_held(tree_leaves((args, sample.kwargs))):
            yield OneCall(op.op, args, sample.kwargs)


def _can_be_held(arguments: list[Any]) -> bool:
    """A model's arrays are dense, and none is a view of another."""
    tensors = {x for x in arguments if isinstance(x, torch.Tensor)}
    if any(x.layout is not torch.strided for x in tensors):
        return False
    places = [x.untyped_storage().data_ptr() for x in tensors if x.numel()]
    return len(set(places)) == len(places)


def verdict(op: Any, sample: OneCall) -> Verdict:
    is_random = re.search("empty|rand|dropout|normal$|bernoulli|rrelu|multi_head", op.name)
    drops = tree_unflatten(sample.leaves, sample.tree)[1].get("dropout_p")
    with warnings.catch_warnings(action="ignore"):
        return held_against_torch(sample, sample.input, check_values=not (is_random or drops))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--all", action="store_true", help="the rare operators too")
    parser.add_argument("--only", default="", help="a regular expression for the names")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--most", type=int, default=500, help="samples of each operator")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    total = Counter[str]()
    for op in operators(common_only=not options.all):
        if not re.search(options.only, op.name):
            continue
        cases = list(samples(op, getattr(torch, options.dtype)))
        verdicts = [verdict(op, case) for case in cases[:: len(cases) // options.most + 1]]
        tally = Counter(word for word, _ in verdicts)
        total += tally
        if tally["wrong"] or (tally["opaque"] and op.name in COMMON):
            print(op.full_name, dict(tally), flush=True)
            details = [f"{n}: {v.detail:.200}" for n, v in enumerate(verdicts) if v.word == "wrong"]
            print(*(f"    {detail}\n" for detail in details[:3]), sep="", end="")
    share = total["read"] / max(total["read"] + total["opaque"] + total["wrong"], 1)
    print(f"{dict(total)}; {share:.1%} of the valid samples are read")
    return 1 if total["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
