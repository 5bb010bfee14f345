"""What is said of saved weights that do not fit the model."""

from convplan.graph.code import CheckpointMisfit
from convplan.text import count, dims, some_of


def worded(misfit: CheckpointMisfit) -> tuple[str, str] | None:
    """The message and the help."""
    if misfit.other_sizes:
        return _other_sizes(misfit)
    missing, unexpected = misfit.missing, misfit.unexpected
    if misfit.nested:
        message = "this is a whole checkpoint, of which the weights are only a part"
        return message, f'load checkpoint["{misfit.nested}"]'
    if missing and unexpected:
        message = f"the model has {some_of(missing)}, but the saved weights {some_of(unexpected)}"
        return message, _renaming(missing[0], unexpected[0])
    if missing:
        help = "build the model as it was saved, or pass strict=False to leave these as they are"
        return f"the saved weights lack {some_of(missing)}", help
    if unexpected:
        help = "build the model as it was saved, or pass strict=False to pass these over"
        return f"the model lacks the saved {some_of(unexpected)}", help
    return None


def _other_sizes(misfit: CheckpointMisfit) -> tuple[str, str]:
    name, saved, own = misfit.other_sizes[0]
    message = f"{name} is {dims(saved)} in the saved weights, but {dims(own)} in the model"
    if len(misfit.other_sizes) > 1:
        message += f" (and {count(len(misfit.other_sizes) - 1, 'other array')})"
    if misfit.is_keras:
        return message, "build the model as it was saved, or pass skip_mismatch=True"
    layers = {one.rpartition(".")[0] for one, _, _ in misfit.other_sizes}
    if layers == {misfit.last_layer} and saved[1:] == own[1:]:
        return message, (
            f"build the model for {saved[0]} classes, load, and then replace {misfit.last_layer}; "
            f"or drop the keys {misfit.last_layer}.* and pass strict=False"
        )
    return message, (
        "build the model with the sizes that it was saved with, "
        "or drop those keys and pass strict=False"
    )


def _renaming(own: str, saved: str) -> str:
    if saved.endswith(f".{own}"):
        prefix = saved.removesuffix(own)
        return f'load {{key.removeprefix("{prefix}"): value for key, value in state.items()}}'
    if own.endswith(f".{saved}"):
        return f"load them into the model's {own.removesuffix(f'.{saved}')}"
    return "build the model as it was saved, or rename the keys"
