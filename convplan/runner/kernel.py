"""Having Linux refuse writes to files, whatever language they come from. It uses Landlock."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterable
from pathlib import Path

# From <linux/landlock.h> and <linux/prctl.h>. These calls have one number on every processor.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_FOR_VERSION = 1
_PATH_BENEATH = 1
_SET_NO_NEW_PRIVILEGES = 38
_WRITE_FILE = 1 << 1
_REMOVE_AND_MAKE = sum(1 << bit for bit in range(4, 13))
_MOVE = 1 << 13
_TRUNCATE = 1 << 14
_RIGHTS = _WRITE_FILE | _REMOVE_AND_MAKE | _MOVE | _TRUNCATE
_FIRST_VERSION_WITH_ALL = 3  # Linux 6.2


def forbid_writes(but_in: Iterable[Path]) -> None:
    """For good, in this thread and in all threads and programs that it starts from now on.

    It does nothing on a system that can't.
    """
    if sys.platform != "linux":
        return
    libc = ctypes.CDLL(None)
    if libc.syscall(_CREATE_RULESET, None, 0, _ASK_FOR_VERSION) < _FIRST_VERSION_WITH_ALL:
        return
    handled = struct.pack("=Q", _RIGHTS)
    rules = libc.syscall(_CREATE_RULESET, handled, len(handled), 0)
    for folder in filter(Path.is_dir, but_in):
        descriptor = os.open(folder, os.O_PATH)
        libc.syscall(_ADD_RULE, rules, _PATH_BENEATH, struct.pack("=Qi", _RIGHTS, descriptor), 0)
        os.close(descriptor)
    libc.prctl(_SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    libc.syscall(_RESTRICT_SELF, rules, 0)
    os.close(rules)
