"""Who has made the call that a guard has caught."""

import sys
from collections.abc import Iterator
from types import FrameType

from convplan import patches
from convplan.graph.code import is_users_file

_OWN_FOLDER = patches.__file__.removesuffix("patches.py")


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    """A running frame and those that have called it, without convplan's own."""
    while frame is not None:
        if not frame.f_code.co_filename.startswith(_OWN_FOLDER):
            yield frame
        frame = frame.f_back


def is_users(frame: FrameType) -> bool:
    """Code that a library writes is not: that of `exec`, and that of TensorFlow's AutoGraph."""
    file = frame.f_code.co_filename
    return is_users_file(file) and not file.startswith("<") and "__autograph_" not in file


def direct_user() -> FrameType | None:
    """The caller, if that is a line of the user's own and not of a library."""
    caller = next(frames_from(sys._getframe()), None)
    return caller if caller and is_users(caller) else None


def libraries_between() -> Iterator[FrameType]:
    """The frames of libraries that lie between this call and the user's line."""
    for frame in frames_from(sys._getframe()):
        if is_users(frame):
            return
        yield frame


def is_importing_library() -> bool:
    return any(frame.f_code.co_name == "<module>" for frame in libraries_between())
