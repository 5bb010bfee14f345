"""Why a reader can't translate something."""


class NoRule(Exception):
    """The operator is valid, but no entry of the reader covers this use of it.

    It becomes opaque, unless the framework can spell it out. The text, if any, says why.
    """


class Damaged(Exception):
    """The file as a whole is not what its framework writes. The text says how."""
