"""What each error means. The planner finds these, and no `ignore` silences them."""

from convplan.lint.rules.registry import RULES, Rule

_ERRORS: dict[str, tuple[str, str | None]] = {
    "syntax": ("The file is not TOML in UTF-8.", None),
    "misplaced-key": ("`layers` stands below a `[header]`, so TOML puts it in that table.", None),
    "unknown-key": ("A key is not one that its table, kind or block has.", "8:L conv:4,kernal=3"),
    "missing-key": ("A key that has no default is left out.", "8:L conv:4"),
    "conflicting-keys": ("Two keys can't both hold.", "8:L upsample:scale=2,size=16"),
    "wrong-value": ("A value is not of the sort that its key takes.", "8:L conv:2.5,k=3"),
    "bad-expression": ("A `${…}` expression can't be read or computed.", None),
    "bad-name": ("A var is named like a key of every layer, or is not a plain name.", None),
    "unknown-type": ("A `type` is neither a kind of layer nor a block.", "8:L cnov:4,k=3"),
    "unknown-name": ("No earlier layer or input has this name.", "8:L relu add:from=relu1+skip"),
    "unknown-axis": ("An `axis` or `order` does not fit the layout.", "8:L softmax:H"),
    "unknown-rule": ("`select` or `ignore` names no rule.", "8:L relu:ignore=chequerboard"),
    "duplicate-name": ("Two things have one name.", "8:L relu:name=a tanh:name=a"),
    "bad-include": ("An included file is missing, is not convplan's, or includes itself.", None),
    "recursive-block": ("A block uses itself, directly or through others.", None),
    "input-count": ("A layer or block gets too few or too many inputs.", "8:L relu add"),
    "missing-layout": ("Nothing says which axis is which.", "48:C reshape:3x4x4"),
    "rank-mismatch": ("A key or kind is for another number of axes.", "8:L conv:4,k=3x3"),
    "channels-mismatch": (
        "Other channels arrive than declared.",
        "8x3:LC conv:4,k=3,in_channels=1",
    ),
    "features-mismatch": (
        "Other features arrive at a dense layer than declared.",
        "28x28x1:HWC max_pool:2 flatten dense:10,in_features=256",
    ),
    "missing-flatten": ("A dense layer gets a channels-first map.", "3x8x8:CHW dense:10"),
    "empty-output": ("An axis shrinks to nothing.", "4x4x1:HWC max_pool:2 conv:8,k=3"),
    "not-divisible": ("Channels or filters do not divide into groups.", "8x6:LC conv:8,k=3,g=4"),
    "padding-too-large": ("More padding than the layer can take.", "8:L max_pool:2,p=2"),
    "join-mismatch": (
        "The inputs of a merge differ in shape.",
        "9:L max_pool:2 upsample:2 concat:from=input+upsample1",
    ),
    "reshape-mismatch": ("A reshape holds another number of values.", "8x4:LC reshape:5x6"),
    "resize-mismatch": ("A crop would grow a map, or a pad shrink it.", "8:L crop:10"),
    "product-mismatch": (
        "The two sides of a matrix product, or of attention, do not fit.",
        "8x4:LC matmul:from=input+input",
    ),
    "index-out-of-range": ("An index lies outside its axis.", "8x4:LC gather:index=4"),
    "other-size": ("An imported spec does not describe its model at this input size.", None),
    "weights-mismatch": (
        "Layers that share weights need different ones.",
        "8:L conv:4,k=3 conv:4,k=3,weights_from=conv1",
    ),
    "expect-mismatch": ("Another shape comes out than `expect` says.", "8:L conv:4,k=3,expect=8x4"),
    "over-limit": ("A figure is over its limit, or a limit can't be checked.", None),
    "too-large": (
        "The spec, a run or a search is past one of the limits on input.",
        "8:L relu:repeat=1000000",
    ),
    "model-error": ("A model's `forward` raises, or PyTorch refuses one of its calls.", None),
    "loss-mismatch": ("A loss can't take this output and this target: shape, type or range.", None),
    "backward-fails": (
        "The backward pass would raise: a tensor that it needs is overwritten or freed, "
        "or nothing needs a gradient.",
        None,
    ),
    "checkpoint-mismatch": ("Saved weights do not fit the model that loads them.", None),
    "not-checked": (
        "`diff --base` or the editor can't read a file, or its check was stopped.",
        None,
    ),
    "no-kernel": ("The target's runtime has no kernel for a layer, or none for its type.", None),
    "no-device-figure": ("What a layer takes on the target can't be worked out soundly.", None),
    "not-exportable": ("A layer has no equivalent in the framework that export writes.", None),
    "unsupported-operator": ("A model has an operator that no kind of layer expresses.", None),
}

RULES.update({name: Rule(name, "error", *entry) for name, entry in _ERRORS.items()})
