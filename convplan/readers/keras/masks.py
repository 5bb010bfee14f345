"""How Keras carries a mask from layer to layer, beside the tensor that it belongs to."""

import re
from functools import partial, reduce

from convplan.graph.nodes import Value, rank_of, shape_of
from convplan.readers.keras.call import LayerCall, Mask
from convplan.readers.keras.config import is_built_in
from convplan.readers.keras.read_layers import MERGES

_KEEP_MASK = re.compile(
    "Dense|TernaryDense|Identity|Activation|ReLU|LeakyReLU|PReLU|ELU|ThresholdedReLU|Softmax"
    "|(Batch|Layer|Group|Unit|)Normalization|Rescaling|ActivityRegularization|GaussianNoise"
    "|(Alpha|Gaussian|Spatial|)Dropout(.D)?|.*Attention"
)
_RECURRENT = re.compile("LSTM|GRU|(Simple)?RNN|Bidirectional|ConvLSTM.D")


def pass_on_mask(call: LayerCall, y: Value) -> None:
    """Give a layer's first result the mask that Keras gives it. Most layers drop the mask."""
    masks, name = call.state.masks, call.class_name
    given = [masks[x] for x in call.inputs if x in masks]
    if not given or y in masks or y.shape is None:
        return
    if not is_built_in(call.entry):
        call.set_mask(y, partial(_unknown, call, y))
    elif name in (*MERGES, "Concatenate"):
        _merge_masks(call, y, given)
    elif call.inputs[0] in masks and _keeps_mask(call, y):
        masks[y] = given[0]


def _keeps_mask(call: LayerCall, y: Value) -> bool:
    if call.class_name == "TimeDistributed":
        return call.state.is_keras_2
    if _RECURRENT.fullmatch(call.class_name):
        return rank_of(y) == rank_of(call.inputs[0])  # only while there are steps
    return bool(_KEEP_MASK.fullmatch(call.class_name))


def _merge_masks(call: LayerCall, y: Value, masks: list[Mask]) -> None:
    """In Keras 3 a step counts if it does in any input, and in Keras 2 if it does in all."""
    if call.entry["config"].get("axis", -1) not in (-1, rank_of(y) - 1):
        call.set_mask(y, partial(_unknown, call, y))
    elif call.state.is_keras_2 or len(masks) == len(call.inputs):
        distinct = list(dict.fromkeys(masks))
        kind = "logical_and" if call.state.is_keras_2 else "logical_or"
        join = partial(call.step, kind)
        if len(distinct) == 1:
            call.state.masks[y] = distinct[0]
        else:
            call.set_mask(y, lambda: reduce(join, [mask() for mask in distinct]))


def _unknown(call: LayerCall, y: Value) -> Value:
    return call.add(
        "opaque", y, role="mask", operator=f"the mask of {call.class_name}",
        shapes=[shape_of(y).dims[:-1]], dtypes=["bool"], known_macs=0,
    )  # fmt: skip
