"""Words for a target that does not suit its loss or its table, in any framework."""

from convplan.text import count

LOSS_MISMATCH = "loss-mismatch"
Words = tuple[str, str]
"""A message, and its help."""


def classes_out_of_range(least: int, most: int, classes: int) -> Words | None:
    """A message that reads on from the loss's name, and its help. None where all is well."""
    if least >= 0 and most < classes:
        return None
    message = (
        f"gets the label {most if least >= 0 else least}, "
        f"but the output has {count(classes, 'class', 'classes')}, numbered 0 to {classes - 1}"
    )
    if classes == 1:
        return message, "give the last layer a unit for each class, or use a loss for two classes"
    if least < 0:
        return message, "number the classes from 0, or tell the loss to ignore that label"
    if most == 255:
        return message, "divide a mask of 0 and 255 by 255, or tell the loss to ignore that label"
    wider = f"give the last layer {most + 1} units"
    if least >= 1 and most == classes:
        return message, f"if the labels count from 1, subtract 1 from them; or else {wider}"
    return message, f"{wider}, or number the classes from 0 without gaps"


def no_probabilities(least: float, most: float) -> Words | None:
    """As `classes_out_of_range`, for a loss of two classes."""
    if least >= 0 and most <= 1:
        return None
    message = f"needs targets from 0 to 1, but gets {most if least >= 0 else least:g}"
    if most > 200:
        return message, "divide the targets by 255"
    return message, "scale the targets to lie from 0 to 1, or use a loss for several classes"


def ids_out_of_range(least: int, most: int, rows: int) -> Words | None:
    """As `classes_out_of_range`, for an embedding."""
    if least >= 0 and most < rows:
        return None
    message = (
        f"gets the id {most if least >= 0 else least}, "
        f"but its table has {count(rows, 'row')}, numbered 0 to {rows - 1}"
    )
    if least < 0:
        return message, "number the ids from 0, and those for padding too"
    return message, f"give the table at least {most + 1} rows: one for each id, padding included"
