"""Names for the blocks and vars of a folded spec."""

import re


def identifier(text: str) -> str:
    """A word that an expression can mention, and that TOML takes as a key without quotes."""
    word = re.sub(r"[^A-Za-z0-9]+", "_", text[-60:]).strip("_")
    if word[:1].isalpha():
        return word
    return f"layer_{word}".rstrip("_")
