"""Attention and recurrent layers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from convplan.graph.builder import Weight
from convplan.graph.nodes import Lost, Node, Value
from convplan.graph.stored import Arrangement, Stored
from convplan.layers.attention import PROJECTIONS
from convplan.readers.errors import NoRule
from convplan.readers.torch.builder import TorchBuilder
from convplan.readers.torch.operands import Operand, dtype_name
from convplan.readers.torch.operators.table import ResultLayout, need_floats, operator, variant

_UNITS_FIRST = Arrangement(order=(1, 0))
_SWAP_BATCH_AND_TIME = (1, 0, 2)


@operator("scaled_dot_product_attention", result=ResultLayout.PROBED)
def _dot_product_attention(
    build: TorchBuilder, query: Operand, key: Operand, value: Operand,
    attn_mask: Operand | None = None, dropout_p: float = 0.0, is_causal: bool = False, *,
    scale: float | None = None, enable_gqa: bool = False,
) -> Value:  # fmt: skip
    need_floats(query, key, value)
    if dropout_p and not build.training:
        raise NoRule
    inputs = [query.value, key.value, value.value]
    if enable_gqa and min(query.rank, key.rank, value.rank) >= 3:
        inputs[1:] = [_for_each_head(build, x, query.sizes[-3]) for x in (key, value)]
    if attn_mask is not None:
        inputs.append(attn_mask.value)
    return build.layer("dot_product_attention", inputs, scale=scale, causal=bool(is_causal))


def _for_each_head(build: TorchBuilder, x: Operand, heads: int) -> Value:
    """Keys or values that several heads share, with a copy for each of them."""
    *front, own, positions, features = x.sizes
    if own == heads or heads % own != 0:
        return x.value
    grouped = build.reshaped(x.value, (*front, own, 1, positions, features))
    copies = build.expanded(grouped, (*[-1] * (len(front) + 1), heads // own, -1, -1))
    return build.reshaped(copies, (*front, heads, positions, features))


class UnreadResult(NamedTuple):
    """A result that no layer gives. The model is read in another way if it turns out to use it."""

    dims: tuple[int, ...]
    dtype: torch.dtype


@operator("F.multi_head_attention_forward")
def _multi_head_attention(
    build: TorchBuilder, query: Operand, key: Operand, value: Operand, embed_dim_to_check: int,
    num_heads: int, in_proj_weight: Operand | None, in_proj_bias: Operand | None,
    bias_k: Operand | None, bias_v: Operand | None, add_zero_attn: bool, dropout_p: float,
    out_proj_weight: Operand, out_proj_bias: Operand | None, training: bool = True,
    key_padding_mask: Operand | None = None, need_weights: bool = True,
    attn_mask: Operand | None = None, use_separate_proj_weight: bool = False,
    q_proj_weight: Operand | None = None, k_proj_weight: Operand | None = None,
    v_proj_weight: Operand | None = None, static_k: Operand | None = None,
    static_v: Operand | None = None, average_attn_weights: bool = True, is_causal: bool = False,
) -> tuple[Value, UnreadResult | None]:  # fmt: skip
    """An `attention` layer where it is exactly that. Any other is read operator by operator."""
    extras = (bias_k, bias_v, key_padding_mask, attn_mask, static_k, static_v)
    if any(extra is not None for extra in extras) or add_zero_attn or is_causal:
        raise NoRule
    if key.source is not value.source or query.rank != 3 or key.rank != 3:
        raise NoRule
    if (in_proj_bias is None) != (out_proj_bias is None) or (training and not build.training):
        raise NoRule
    if need_weights and build.assumptions.reads_attention_weights:
        raise NoRule
    need_floats(query, key, out_proj_weight)
    kernels: Sequence[Stored | Value]
    if use_separate_proj_weight:
        kernels = [x.weight for x in (q_proj_weight, k_proj_weight, v_proj_weight) if x]
    else:
        kernels = _thirds(build, in_proj_weight)
    weights = {
        f"{name}_kernel": Weight(kernel, _UNITS_FIRST)
        for name, kernel in zip(PROJECTIONS, [*kernels, out_proj_weight.weight], strict=True)
    }
    if out_proj_bias is not None:
        biases = [*_thirds(build, in_proj_bias), out_proj_bias.weight]
        weights |= {f"{n}_bias": Weight(b) for n, b in zip(PROJECTIONS, biases, strict=True)}
    sequences = [query] if key.source is query.source else [query, key]
    y = build.layer(
        "attention",
        [_batch_first(build, x.value) for x in sequences],
        weights=weights,
        heads=num_heads,
        bias=in_proj_bias is not None,
        in_channels=embed_dim_to_check,
    )
    y = build.transposed(y, _SWAP_BATCH_AND_TIME)
    if not need_weights:
        return y, None
    heads = () if average_attn_weights else (num_heads,)
    return y, UnreadResult((query.dims[1], *heads, query.dims[0], key.dims[0]), query.dtype)


def _thirds(build: TorchBuilder, packed: Operand | None) -> list[Stored]:
    parts = build.rows_of(packed, 3) if packed else None
    if parts is None or len(parts) != 3:
        raise NoRule
    return parts


def _batch_first(build: TorchBuilder, x: Value) -> Value:
    return build.as_map(build.transposed(x, _SWAP_BATCH_AND_TIME), channels_first=False)


def _recurrent(
    type: str, nonlinearity: str | None, build: TorchBuilder, *arguments: Any
) -> tuple[Value, ...]:
    if isinstance(arguments[3], bool):
        return _on_padded(type, nonlinearity, build, *arguments)
    data, _, hx, params, *_, bidirectional = arguments
    return _on_packed(type, build, data, hx, params, bidirectional)


def _on_packed(
    type: str, build: TorchBuilder, data: Operand, hx: Operand | Sequence[Operand],
    params: Sequence[Operand], bidirectional: bool,
) -> tuple[Value, ...]:  # fmt: skip
    """No kind takes sequences of several lengths. But each row meets each matrix just once."""
    starts = [hx] if isinstance(hx, Operand) else list(hx)
    need_floats(data, *starts, *params)
    rows, width = data.dims[0], starts[0].dims[-1] * (2 if bidirectional else 1)
    node = build.opaque(
        f"packed {type}",
        [x.value for x in (data, *starts, *params)],
        shapes=[(rows, width), *(start.dims for start in starts)],
        dtypes=[dtype_name(data.dtype)] * (1 + len(starts)),
        macs=rows * sum(x.numel for x in params if x.rank == 2),
    )
    return node.outputs


def _on_padded(
    type: str, nonlinearity: str | None, build: TorchBuilder, input: Operand,
    hx: Operand | Sequence[Operand], params: Sequence[Operand], has_biases: bool, num_layers: int,
    dropout: float, train: bool, bidirectional: bool, batch_first: bool,
) -> tuple[Value, ...]:  # fmt: skip
    names = ["kernel", "recurrent_kernel"]
    if has_biases:
        names += ["bias", "recurrent_bias"]
    if bidirectional:
        names += [f"backward_{name}" for name in names]
    if input.rank != 3 or len(params) != num_layers * len(names):
        raise NoRule  # there are more weights where the state is projected
    starts = [hx] if isinstance(hx, Operand) else list(hx)
    need_floats(input, *starts, *params)
    directions = 2 if bidirectional else 1
    if batch_first:
        x = build.as_map(input.value, channels_first=False)
    else:
        x = _batch_first(build, input.value)
    layers: list[Node] = []
    for depth in range(num_layers):
        arrays = params[depth * len(names) : (depth + 1) * len(names)]
        if depth and dropout:
            x = build.layer("dropout", [x], rate=dropout)
        node = build.add(
            type,
            [x, *_start_states(build, starts, depth, directions)],
            weights=dict(zip(names, map(_kernel_or_bias, arrays), strict=True)),
            units=arrays[1].dims[1],
            in_channels=arrays[0].dims[1],
            bias=has_biases,
            bidirectional=bool(bidirectional),
            nonlinearity=nonlinearity,
        )
        if node.shape is None:
            raise Lost
        layers.append(node)
        x = node.output
    states = [
        _last_states(build, [node.outputs[1 + state] for node in layers], directions)
        for state in range(len(starts))
    ]
    if not batch_first:
        x = build.transposed(x, _SWAP_BATCH_AND_TIME)
    return x, *states


def _kernel_or_bias(array: Operand) -> Weight:
    if array.rank == 2:
        return Weight(array.weight, _UNITS_FIRST)
    return Weight(array.weight)


def _start_states(
    build: TorchBuilder, starts: Sequence[Operand], depth: int, directions: int
) -> list[Value]:
    """One layer's states, with its directions side by side. Zeros need not be given."""
    if all(map(_is_zero, starts)):
        return []
    states = []
    for start in starts:
        own = start.value
        if start.dims[0] != directions:
            first = depth * directions
            own = build.layer("slice", [own], axis=0, start=first, stop=first + directions)
        states.append(build.reshaped(build.transposed(own, _SWAP_BATCH_AND_TIME), (0, -1)))
    return states


def _is_zero(x: Operand) -> bool:
    """Whether it is zero at every input size."""
    if isinstance(x.source, Value):
        return getattr(x.source.producer.layer, "values", None) == 0
    return x.known is not None and not x.known.is_meta and not x.source.name and not x.known.any()


def _last_states(build: TorchBuilder, states: Sequence[Value], directions: int) -> Value:
    """The states of all layers, as PyTorch gives them: layers and directions × batch × units."""
    parts = [build.reshaped(state, (0, directions, -1)) for state in states]
    return build.transposed(build.concat(parts, 1), _SWAP_BATCH_AND_TIME)


variant("lstm", _recurrent, "lstm", None, result=ResultLayout.RECURRENT)
variant("gru", _recurrent, "gru", None, result=ResultLayout.RECURRENT)
variant("rnn_tanh", _recurrent, "rnn", "tanh", result=ResultLayout.RECURRENT)
variant("rnn_relu", _recurrent, "rnn", "relu", result=ResultLayout.RECURRENT)
