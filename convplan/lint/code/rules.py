"""The warnings that only a model in Python can get. `warnings.py` finds them."""

from convplan.lint.registry import RULES, Rule

_WARNINGS = {
    "partly-run": (
        "Code was left out that could have changed the model.",
        "The run stopped, as it does where data is missing, so the model may not be the one that "
        "the script builds. Its figures then pass no limit, even if this warning is silenced.",
    ),
    "unregistered-layer": (
        "Weights run, but are not in `model.parameters()`.",
        "They sit in a plain list or dictionary, or are made in `forward`. No optimiser trains "
        "them, `state_dict()` leaves them out, and `.to(device)` does not move them.",
    ),
    "unused-parameters": (
        "Weights run neither in evaluation nor in training mode.",
        "They get no gradient. Most often `forward` calls one layer twice, and another never.",
    ),
    "batch-changed": (
        "An output no longer has one entry for each sample.",
        "A wrong `view(-1, N)` does this, and so do `cat` and `mean` along the first axis. The "
        "error then shows only in the loss. If it is meant, give the shape with `--expect`.",
    ),
    "softmax-over-batch": (
        "A softmax runs across the samples.",
        "Each sample's result then depends on the others in its batch, and does not sum to 1.",
    ),
    "scrambled-axes": (
        "A reshape stands where a permute was meant.",
        "A reshape keeps the order of the values. Where it moves a size to another axis, the shape "
        "looks right, but each row holds values of other channels or positions.",
    ),
    "sequence-over-batch": (
        "A recurrent or attention layer runs along the samples.",
        "PyTorch's layers take the steps first unless they are made with `batch_first=True`.",
    ),
}

RULES.update({name: Rule(name, "warning", "\n\n".join(text)) for name, text in _WARNINGS.items()})
