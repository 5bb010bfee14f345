"""Keras's attention layers."""

import math
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

from convplan.geometry import inverse
from convplan.graph.nodes import Value, rank_of
from convplan.layers.attention import PROJECTIONS
from convplan.readers.errors import NoRule
from convplan.readers.keras.call import LayerCall, default_layout, listed, need_rank, positions_of
from convplan.readers.keras.read_activations import masked_softmax
from convplan.readers.keras.read_layers import project
from convplan.readers.keras.read_operations import transposed_matrices
from convplan.readers.keras.table import layer

_OUTPUT = "attention_output"  # Keras's name for the last projection
WithMask = tuple[Value, Value | None]
"""An input, and the mask that the call names for it."""


class Heads(NamedTuple):
    queries: int
    keys: int  # fewer than the queries where these share them
    key_size: int
    value_size: int

    def divide(self, channels: int) -> bool:
        """True where each head has an equal part of the channels, as in the kind `attention`."""
        are_alike = self.keys == self.queries and self.key_size == self.value_size
        return are_alike and self.queries * self.key_size == channels


@layer("MultiHeadAttention", "GroupedQueryAttention", "GroupQueryAttention")
def _multi_head(
    call: LayerCall,
    query: Value,
    value: Value,
    key: Value | None = None,
    query_mask: Value | None = None,
    value_mask: Value | None = None,
    key_mask: Value | None = None,
    attention_mask: Value | None = None,
    return_attention_scores: bool = False,
    *,
    use_causal_mask: bool = False,
    num_heads: int = 0,
    key_dim: int = 0,
    value_dim: int | None = None,
    num_query_heads: int = 0,
    num_key_value_heads: int = 0,
    head_dim: int = 0,
    dropout: float = 0.0,
    use_bias: bool = True,
    use_gate: bool = False,
    output_shape: int | list[int] | None = None,
    attention_axes: int | list[int] | None = None,
) -> list[Value]:
    """The two classes differ in what they call their heads."""
    if call.training and dropout:
        raise NoRule("it drops scores at random, as it is called with training=True")
    key = key or value
    heads = Heads(
        queries=num_heads or num_query_heads,
        keys=num_heads or num_key_value_heads,
        key_size=key_dim or head_dim,
        value_size=value_dim or key_dim or head_dim,
    )
    need_rank(value, rank_of(query))
    need_rank(key, rank_of(query))
    positions = list(range(1, rank_of(query) - 1))
    axes = positions
    if attention_axes is not None:
        axes = positions_of(query, attention_axes)
    channels = call.needed_size(query, -1)
    units = listed(output_shape or channels)
    is_masked = (
        use_causal_mask
        or any((query_mask, value_mask, key_mask, attention_mask))
        or any(map(call.has_mask, (query, value, key)))
    )
    if not axes or (len(axes) > 1 and is_masked):
        raise NoRule("it attends along no axis, or along several under a mask")
    has_extras = is_masked or return_attention_scores or use_gate or key is not value
    has_usual_sizes = heads.divide(channels) and units == [channels]
    if has_usual_sizes and not has_extras and axes == positions and len(axes) <= 3:
        return [_as_one_layer(call, query, value, heads.queries, use_bias)]

    with call.group() as inside:
        queries, keys, values = _projected(inside, [query, key, value], heads, use_bias, axes)
        masks = _step_masks(inside, (query, query_mask), (key, key_mask), (value, value_mask))
        if attention_mask is not None:
            masks.append(inside.as_bool(inside.tensor(attention_mask)))
        mask = _joined_mask(inside, masks, rank_of(queries))
        if return_attention_scores:
            scale = 1 / math.sqrt(heads.key_size)
            scores = inside.step("rescale", _products(inside, queries, keys), scale=scale)
            mixed, shares = _mix(inside, scores, values, mask, use_causal_mask)
            extras = [_with_positions(inside, shares, axes, query, key)]
        else:
            operands = [queries, keys, values]
            if mask:
                operands.append(mask)
            causal = bool(use_causal_mask)
            mixed = inside.add("dot_product_attention", *operands, role="attend", causal=causal)
            extras = []
        y = _join_heads(inside, mixed, axes, query)
        width = heads.queries * heads.value_size
        if use_gate:
            gate = inside.step("sigmoid", project(inside, query, width, use_bias, "gate"))
            y = inside.combine("multiply", y, gate)
        y = project(inside, y, math.prod(units), use_bias, _OUTPUT, features=width)
        if len(units) > 1:
            y = inside.with_letters(inside.view(y, rank_of(y) - 1, *units))
    return [y, *extras]


def _projected(
    call: LayerCall, inputs: list[Value], heads: Heads, use_bias: bool, axes: list[int]
) -> list[Value]:
    """The queries, keys and values, with as many heads each."""
    numbers = (heads.queries, heads.keys, heads.keys)
    sizes = (heads.key_size, heads.key_size, heads.value_size)
    results = []
    for role, x, number, size in zip(PROJECTIONS[:3], inputs, numbers, sizes, strict=True):
        projected = project(call, x, number * size, use_bias, role)
        results.append(_split_heads(call, projected, size, heads.queries // number, axes))
    return results


def _step_masks(call: LayerCall, query: WithMask, *memory: WithMask) -> list[Value]:
    """The masks of the inputs, as columns of queries and as rows of keys."""
    masks = []
    if asked := call.mask(*query):
        masks.append(call.new_axis(call.as_bool(asked), -1))
    for seen in dict.fromkeys(call.mask(x, given) for x, given in memory):
        if seen:
            masks.append(call.new_axis(call.as_bool(seen), -2))
    return masks


def _as_one_layer(
    call: LayerCall, query: Value, memory: Value, heads: int, use_bias: bool
) -> Value:
    channels, remembered = call.needed_size(query, -1), call.needed_size(memory, -1)
    weights = {}
    for name, features in zip(
        PROJECTIONS, (channels, remembered, remembered, channels), strict=True
    ):
        own = _OUTPUT if name == "output" else name
        weights[f"{name}_kernel"] = call.weight(f"{own}.kernel", features, channels)
        if use_bias:
            weights[f"{name}_bias"] = call.weight(f"{own}.bias", channels)
    inputs = [call.as_map(x, channels_first=False) for x in dict.fromkeys([query, memory])]
    return call.add(
        "attention",
        *inputs,
        heads=heads,
        bias=bool(use_bias),
        in_channels=channels,
        weights=weights,
    )


def _heads_first(rank: int, axes: list[int]) -> list[int]:
    """From (…, heads, features) to (other axes, heads, attended axes, features)."""
    others = [axis for axis in range(rank - 2) if axis not in axes]
    return [*others, rank - 2, *axes, rank - 1]


def _split_heads(call: LayerCall, x: Value, size: int, copies: int, axes: list[int]) -> Value:
    """The tensor as (…, heads, positions, features), with each head so many times."""
    rank = rank_of(x) + 1
    x = call.view(x, rank - 2, -1, size)
    if copies > 1:
        x = call.repeat(x, -2, copies)
    x = call.step("transpose", x, order=_heads_first(rank, axes))
    if len(axes) == 1:
        return x
    return call.view(x, rank - 1 - len(axes), -1, size)


def _join_heads(call: LayerCall, x: Value, axes: list[int], query: Value) -> Value:
    rank = rank_of(query) + 1
    if len(axes) > 1:
        x = call.view(x, rank - 1 - len(axes), *[call.sizes(query)[axis] for axis in axes], -1)
    order = _heads_first(rank, axes)
    x = call.step("transpose", x, order=list(inverse(order)))
    return call.step(
        "view",
        x,
        shape=[*[0] * (rank - 2), -1],
        layout=default_layout(rank - 1, channels_first=False),
    )


def _with_positions(
    call: LayerCall, scores: Value, axes: list[int], query: Value, key: Value
) -> Value:
    """The scores with each attended axis of the queries, and then each of the keys."""
    if len(axes) == 1:
        return scores
    sizes = [call.sizes(x)[axis] for x in (query, key) for axis in axes]
    return call.view(scores, rank_of(scores) - 2, *sizes)


def _joined_mask(call: LayerCall, masks: list[Value], rank: int) -> Value | None:
    """Where a query may look. Axes of the scores that it lacks go before its last two."""
    if not masks:
        return None
    mask = reduce(partial(call.combine, "logical_and"), masks)
    while 2 < rank_of(mask) < rank:
        mask = call.new_axis(mask, -3)
    return mask


def _products(call: LayerCall, queries: Value, keys: Value) -> Value:
    return call.add("matmul", queries, transposed_matrices(call, keys), role="scores")


def _mix(
    call: LayerCall, scores: Value, values: Value, mask: Value | None, is_causal: bool
) -> tuple[Value, Value]:
    """The weighted sums of the values, and the share that each value has in them."""
    if is_causal:
        *_, queries, keys = call.sizes(scores)
        rows = call.step("cumsum", call.step("constant", shape=[queries, 1], values=1), axis=0)
        columns = call.step("cumsum", call.step("constant", shape=[keys], values=1), axis=0)
        allowed = call.combine("greater_equal", rows, columns, role="causal")
        if mask is not None:
            allowed = call.combine("logical_and", mask, allowed)
        mask = allowed
    shares = masked_softmax(replace(call, inputs=[scores]), scores, mask, axis=-1)
    return call.add("matmul", shares, values, role="mix"), shares


@layer("Attention", "AdditiveAttention")
def _single_head(
    call: LayerCall,
    inputs: list[Value],
    mask: list[Value | None] | None = None,
    *,
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
    causal: bool = False,  # Keras 2's name for it
    use_scale: bool | None = None,
    score_mode: str = "dot",
    dropout: float = 0.0,
) -> list[Value]:
    if call.training and dropout:
        raise NoRule("it drops scores at random, as it is called with training=True")
    query, value, key = inputs[0], inputs[1], inputs[-1]
    with call.group() as inside:
        given = mask or [None, None]
        query_mask, value_mask = inside.mask(query, given[0]), inside.mask(value, given[1])
        if call.class_name == "AdditiveAttention":
            scores = _additive_scores(inside, query, key, use_scale is not False)
        else:
            scores = _luong_scores(inside, query, key, bool(use_scale), score_mode)
        allowed = None
        if value_mask:
            allowed = inside.new_axis(inside.as_bool(value_mask), -2)
        y, shares = _mix(inside, scores, value, allowed, use_causal_mask or causal)
        if query_mask:
            is_asked = inside.new_axis(inside.as_bool(query_mask), -1)
            y = inside.combine("where", is_asked, y, inside.tensor(0.0))
        y = inside.as_map(y, channels_first=False)
    if return_attention_scores:
        return [y, shares]
    return [y]


def _pair_sums(call: LayerCall, query: Value, key: Value) -> Value:
    """Each query plus each key: (…, queries, keys, features)."""
    return call.combine("add", call.new_axis(query, -2), call.new_axis(key, -3))


def _additive_scores(call: LayerCall, query: Value, key: Value, use_scale: bool) -> Value:
    terms = call.step("tanh", _pair_sums(call, query, key))
    if use_scale:
        terms = call.combine(
            "multiply", terms, call.parameter("scale", [call.needed_size(query, -1)])
        )
    return call.add("reduce_sum", terms, role="scores", axis=-1)


def _luong_scores(call: LayerCall, query: Value, key: Value, use_scale: bool, mode: str) -> Value:
    if mode == "dot":
        scores = _products(call, query, key)
    elif mode == "concat":
        scores = _pair_sums(call, query, key)
    else:
        raise NoRule(f"it scores by the {mode} method")
    if use_scale:
        scores = call.combine("multiply", scores, call.parameter("scale", []))
    if mode == "dot":
        return scores
    total = call.add("reduce_sum", call.step("tanh", scores), role="scores", axis=-1)
    return call.combine("multiply", total, call.parameter("concat_score_weight", []))
