"""What convplan and the process that runs the user's code tell each other, as pickles."""

import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from convplan.graph.code import CallStack, Raised
from convplan.graph.steps import ScriptStep
from convplan.spec.arguments import Sized


class Order(NamedTuple):
    """The first message: which model to build, and in what surroundings."""

    place: str  # a file or a module, as the user wrote it
    name: str  # or an expression; "" asks for the model that the file builds as a script
    arguments: bytes  # a pickle, which may need the user's modules; empty if there are none
    texts: Mapping[str, bytes]  # to run in place of the files at these real paths
    folder: Path
    environment: Mapping[str, str]
    path: list[str]
    unguarded: bool = False
    is_trial: bool = False  # of a fix: it keeps no file
    why_real: str = ""  # the reason for which weights get their values
    unseen: tuple[Path, ...] = ()  # the new files of an earlier run
    argv: tuple[str, ...] = ()  # the script's own arguments
    input_names: tuple[str | None, ...] = ()
    real_inputs: bytes = b""  # a pickle of the caller's `args` and `kwargs`
    follows: bool = False  # the script's own calls of its models are to be checked


class Doubt(NamedTuple):
    """Code was left out that could have changed the model."""

    doing: str  # what stopped the run; it reads on from "it"
    stack: CallStack  # where that was
    line: int  # of the first statement that could have changed it
    file: str


class Offer(NamedTuple):
    """A model that can be asked about, and what is known of how it is called."""

    name: str
    is_torch: bool
    sizes: Mapping[str | None, Sized] | None = None  # None where the caller must give them
    batch: int | None = None  # for a model that declares its inputs
    training: bool = False
    last_batch: int = 0  # its size, where the call is for a loader's smaller last batch


class Built(NamedTuple):
    offers: Sequence[Offer]  # the main one first; only a script has several
    doubt: Doubt | None = None
    step: ScriptStep | None = None


class Broken(NamedTuple):
    """The user's code raised an exception before there was a model."""

    doing: str
    raised: Raised
    stack: CallStack


class NeedsWeights(NamedTuple):
    """The model can't be built without the values of its weights."""

    why: str
    made: tuple[Path, ...]


class Reply(NamedTuple):
    result: object  # an exception is raised
    files_read: list[str]
    libraries: list[str]  # the modules that are worth importing ahead of the next run


class Ended(NamedTuple):
    """The last message, once the process is gone."""

    status: int  # negative for a signal


def send(stream: IO[bytes], message: object) -> None:
    stream.write(pickle.dumps(message))
    stream.flush()
