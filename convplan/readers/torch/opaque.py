"""An operator of ATen that has no rule: PyTorch gives its shapes, and it becomes `opaque`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from convplan.graph.nodes import Value
from convplan.readers.torch import oracle
from convplan.readers.torch.aliases import share_memory, write
from convplan.readers.torch.calls import Call, identify, tensors_in, with_results
from convplan.readers.torch.operands import Operand, dtype_name
from convplan.readers.torch.private import share_values, written_parameters
from convplan.readers.torch.signals import NeedsValues
from convplan.readers.torch.tensors import Tensors

_VALUE_DEPENDENT = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
_FUSED_PRODUCTS = ("attention", "rnn", "lstm", "gru", "transformer", "conv", "linear", "_mm", "mm_")
"""Operators with such names hold products that PyTorch's counter may not see."""


def opaque(tensors: Tensors, call: Call, given: Sequence[Tensor]) -> Any:
    """Add the layer, and give the model its result. The call's tensors are Operands."""
    build, operator = tensors.build, call.function.run
    operands = [tensors.operand(x) for x in given]
    _need_indices_in_range(call)
    example = _as_on_cpu(call, operands, _example(call, operands))
    if torch.Tag.inplace_view in operator.tags and example.numel():  # as resize_ does
        return _reshaped_in_place(tensors, call, given[0], example)
    changed = _changed(call)
    results = [x for x in tensors_in(example) if x.numel()]
    if changed and (call.function.in_place or not results):
        results = [x.meta for x in changed if x.numel]
    if not results:
        return _given_back(tensors, call, example, given)
    node = build.opaque(
        _name(operator),
        [x.value for x in operands if x.numel],
        shapes=[tuple(x.shape) for x in results],
        dtypes=[dtype_name(x.dtype) for x in results],
        macs=_macs(call, example),
    )
    outputs = iter(node.outputs)
    if changed and (call.function.in_place or not tensors_in(example)):
        for x in changed:
            if x.numel:
                write(x, next(outputs))
        return _given_back(tensors, call, example, given)

    def as_tensor(x: Tensor) -> Tensor:
        if not x.numel():
            return tensors.empty_like(x)
        return _traced(tensors, next(outputs, node.output), x, operands)

    return with_results(example, as_tensor)


def _need_indices_in_range(call: Call) -> None:
    """The meta kernels look at no indices but that of `select`, which so raises in their place."""
    name = _name(call.function.run)
    if name == "index_put":
        x, indices = call.args[:2]
        if any(index and index.dtype is torch.bool and index.rank > 1 for index in indices):
            return  # such a mask takes several axes
        by_axis = dict(enumerate(indices))
    elif name.startswith(("index_", "scatter")) and isinstance(call.args[1], int):
        x, axis, index = call.args[:3]
        by_axis = {axis: index}
    else:
        return
    for axis, index in by_axis.items():
        known = index and index.dtype is torch.int64 and index.known
        if isinstance(known, Tensor) and known.numel() and not known.is_meta and axis < x.rank:
            for extreme in (int(known.max()), int(known.min())):
                oracle.on_meta(Call(identify(Tensor.select), (x, axis, extreme), {}))


def _reshaped_in_place(tensors: Tensors, call: Call, x: Tensor, example: Tensor) -> Tensor:
    old, dims = tensors.operand(x), tuple(example.shape)
    inputs = [old.value] if old.numel else []
    node = tensors.build.opaque(_name(call.function.run), inputs, [dims], [dtype_name(x.dtype)], 0)
    tensors.replace(x, tensors.traced(node.output, dims, x.dtype))
    return x


def _traced(tensors: Tensors, value: Value, example: Tensor, operands: list[Operand]) -> Tensor:
    dims = tuple(example.shape)
    if example.layout is not torch.strided:
        return tensors.traced(value, dims, example.dtype)
    y = tensors.traced(value, dims, example.dtype, example)
    if operands[0].numel and share_values(example, operands[0].meta):
        share_memory(y.operand, operands[0])
    return y


def _given_back(tensors: Tensors, call: Call, example: Any, given: Sequence[Tensor]) -> Any:
    if call.function.in_place and example is not None:
        return given[0]
    return with_results(example, tensors.empty_like)


def _name(operator: Any) -> str:
    name: str = operator.__name__.partition(".")[0].strip("_")
    if operator.namespace == "aten":
        return name
    return f"{operator.namespace}.{name}"


def _example(call: Call, operands: Sequence[Operand]) -> Any:
    operator = call.function.run
    try:
        return oracle.on_meta(call)
    except Exception as error:
        # PyTorch may fail for lack of values, or of a rule for the shape. A real run tells.
        if _VALUE_DEPENDENT.isdisjoint(operator.tags):
            is_small = oracle.is_small(operands)
            if is_small and (refusal := oracle.refusal(call)):
                raise refusal from None
            has_rule = operator.namespace == "aten" and not isinstance(error, NotImplementedError)
            if has_rule and not is_small:
                raise
        raise NeedsValues(_name(operator)) from None


def _as_on_cpu(call: Call, operands: Sequence[Operand], example: Any) -> Any:
    """The meta kernels take much that the real ones refuse, and a few give other shapes."""
    # Made-up indices, or a made-up matrix, could be refused for their values.
    is_fair = all(x.is_float or x.dtype.is_complex or x.known is not None for x in operands)
    operator = call.function.run
    if operator.namespace != "aten" or not oracle.is_small(operands):
        return example
    if not is_fair:
        _need_kernel_for_type(call, operands)
        return example
    try:
        real = oracle.on_cpu(call)
    except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
        return example
    except NotImplementedError as error:
        if "Could not run" in str(error):  # it is written for another device
            return example
        raise
    if operator.is_view:
        return example
    return with_results(real, lambda x: x.to("meta"))


def _need_kernel_for_type(call: Call, operands: Sequence[Operand]) -> None:
    """Many operators take no integers or booleans, whatever their values are."""
    if not any(x.is_float for x in operands):
        refusal = oracle.refusal(call)
        if refusal and "not implemented for" in str(refusal):
            raise refusal


def _changed(call: Call) -> list[Operand]:
    """The operands that the operator writes into."""
    changed: list[object] = []
    for position, name in written_parameters(call.function.run):
        argument = call.kwargs.get(name)
        if position < len(call.args):
            argument = call.args[position]
        changed += argument if isinstance(argument, list | tuple) else [argument]
    return [x for x in changed if isinstance(x, Operand)]


def _macs(call: Call, example: Any) -> int | None:
    """What PyTorch's counter counts, which is what defines MACs. None where it can't be trusted."""
    from torch.utils.flop_counter import flop_registry

    operator = call.function.run
    if operator.overloadpacket in flop_registry:
        plain = call.mapped(lambda x: x.meta if isinstance(x, Operand) else x)
        formula = flop_registry[operator.overloadpacket]
        return int(formula(*plain.args, **plain.kwargs, out_val=example)) // 2
    is_fused = any(word in operator.__name__ for word in _FUSED_PRODUCTS)
    if is_fused or operator.namespace != "aten":
        return None
    return 0
