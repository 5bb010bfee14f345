"""Names in exported code. A layer's name is any text; an identifier is not."""

import keyword
import re

_LONGEST = 48


def _words(text: str) -> list[str]:
    return re.findall("[A-Za-z0-9]+", text)


def _legal(name: str, stem: str) -> str:
    # Linters object to l, I and O, which read as digits.
    if not name[:1].isalpha() or keyword.iskeyword(name) or name in ("l", "I", "O"):
        return stem + name
    return name


def identifier(text: str) -> str:
    """`stage1.0.conv` as `stage1_0_conv`. A long path keeps its end, which says the most."""
    return _legal("_".join(_words(text))[-_LONGEST:], "layer_").rstrip("_")


def class_name(text: str) -> str:
    """`squeeze_excite` as `SqueezeExcite`."""
    return _legal("".join(word[0].upper() + word[1:] for word in _words(text))[:_LONGEST], "Net")
