"""Whole outputs of commands, kept so that no change to one goes unnoticed.

They show what convplan prints, and not that it is right. `pytest --snapshot-update` renews them.
"""

import hashlib
import re
import shlex

_LONGEST = 4000
"""Characters. Of a longer output only the start is kept, and a digest of the whole."""
_START = 300
_VARYING = re.compile(r'"seconds": [\d.e-]+')


def transcript(convplan, *commands):
    """Each command with its exit status and all that it prints."""
    parts = []
    for command in commands:
        result = convplan(*shlex.split(command))
        printed = _VARYING.sub('"seconds": …', result.output)
        if len(printed) > _LONGEST:
            digest = hashlib.sha256(printed.encode()).hexdigest()[:16]
            printed = f"{printed[:_START]}\n[{len(printed):,} characters, {digest}]\n"
        parts.append(f"$ convplan {command}\n{printed}[exit {result.exit_code}]\n")
    return "\n".join(parts)
