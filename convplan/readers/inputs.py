"""The tensors that a model is called with, from what it declares and what the caller gave."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from convplan.diagnostics import CallError
from convplan.geometry import Dims, with_batch
from convplan.planner.inputs import resized
from convplan.spec.arguments import Sized
from convplan.spec.model import Input
from convplan.text import dims, listed, quoted, suggest


class ModelInput(NamedTuple):
    """Exactly the tensor that the framework gets. The layout may lack C, or be ""."""

    dims: Dims
    layout: str
    dtype: str | None = None  # where the caller has given one


class EmptyResult(CallError):
    """At this input the model runs, but gives no values, so there is nothing to plan."""


class GivenInputs(NamedTuple):
    """What --input and --batch say."""

    sizes: Mapping[str | None, Sized]  # by input; None is the sole one
    batch: int | None = None

    @property
    def adds_batch_axis(self) -> bool:
        """True where the caller's layouts have no N. The model then gets a batch of one."""
        layouts = [size.layout for size in self.sizes.values()]
        is_unbatched = all(layout and not layout.startswith("N") for layout in layouts)
        return bool(layouts) and is_unbatched and self.batch is None

    def at_batch(self, batch: int, axis: int = 0) -> "GivenInputs":
        """For a model that declares no inputs. Its first input has the samples along `axis`."""
        tensors = [self.called_with(size) for size in self.sizes.values()]
        shapes = with_batch([x.dims for x in tensors], batch, axis)
        named = zip(self.sizes, shapes, tensors, strict=True)
        return GivenInputs({name: Sized(new, x.layout or None, x.dtype) for name, new, x in named})

    def of(self, name: str, is_first: bool) -> Sized | None:
        """What the caller said about an input. The first may be called `input`, as in a spec."""
        keys = (name, "input", None) if is_first else (name,)
        return next((self.sizes[key] for key in keys if key in self.sizes), None)

    def check_names(self, names: Sequence[str]) -> None:
        """Raise CallError where the caller names an input that the model lacks."""
        for name in self.sizes:
            if name is None and len(names) > 1:
                raise CallError(
                    f"the model has the inputs {listed(names)}; name one: {names[0]}=SHAPE"
                )
            if name not in names and (len(names) > 1 or name not in (None, "input")):
                advice = suggest(str(name), names, "inputs")
                raise CallError(f"the model has no input {quoted(name)}; {advice}")

    def called_with(self, given: Sized) -> ModelInput:
        """An input of a model that declares none. Without a layout, nothing is added to it."""
        if not given.layout:
            if self.batch is not None and given.dims[0] != self.batch:
                raise CallError(
                    f"--input {dims(given.dims)} is the whole tensor, so --batch can't change it; "
                    "give only one of the two"
                )
            return ModelInput(given.dims, "", given.dtype)
        if given.layout.startswith("N"):
            sizes = (self.batch or given.dims[0], *given.dims[1:])
            return ModelInput(sizes, given.layout, given.dtype)
        return ModelInput((self.batch or 1, *given.dims), "N" + given.layout, given.dtype)

    def declared(
        self, name: str, is_first: bool, sizes: Sequence[int | None], layout: str
    ) -> ModelInput:
        """An input that a file declares, as the caller changes it. None is a dynamic size.

        `layout` begins with N, or is "" where the file does not tell. A dynamic batch is 1.
        """
        given = self.of(name, is_first)
        own = tuple(size or 0 for size in sizes)
        if given and given.layout:
            is_whole = given.layout.startswith("N")
            batch = given.dims[0] if is_whole else 1
            sample = given.dims[1:] if is_whole else given.dims
            found, layout = (batch, *sample), "N" + given.layout.removeprefix("N")
        else:
            found = resized(Input.model_construct(shape=own, layout=layout), given).dims[: len(own)]
        if found:
            found = (self.batch or found[0] or 1, *found[1:])
        if 0 in found:
            example = "x".join(str(size or 224) for size in found)
            letters = f", {layout}" if layout else ""
            raise CallError(
                f"the input {quoted(name)} has dynamic sizes "
                f"({dims(size or '?' for size in found)}{letters}); "
                f"give them, as in --input {name}={example}"
            )
        return ModelInput(found, layout, given.dtype if given else None)
