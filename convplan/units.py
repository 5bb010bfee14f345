"""Amounts with human units, in both directions: `50k`, `1.5 MiB`."""

import re
from decimal import Decimal

_AMOUNT = re.compile(
    r"(\d{1,3}(?:,\d{3}){1,8}|\d[\d_]{0,30}(?:\.\d{1,30})?(?:e\d\d?)?|\.\d{1,30})\s*([kmgt]i?)?(b?)"
)


def parse_amount(text: str, *, in_bytes: bool) -> int:
    """Read `300M` or `256KiB`. Raises ValueError, which says what is expected."""
    match = _AMOUNT.fullmatch(text.strip().lower())
    # "1B" parameters could be meant as a billion, so only a size in bytes may end in B.
    if not match or (match[3] and not in_bytes):
        if in_bytes:
            raise ValueError('a size such as 262144, "256KiB" or "1.5MB"')
        raise ValueError('an amount such as 50000, "50k", "1.5M" or "4G"')
    number = Decimal(match[1].replace(",", "").replace("_", ""))
    if prefix := match[2]:
        base = 1024 if prefix.endswith("i") else 1000
        power = "kmgt".index(prefix[0]) + 1
        number *= base**power
    return int(number)


def _scaled(number: int, base: int, units: list[str]) -> str:
    value = float(number)
    while value >= 999.5 and len(units) > 1:
        value, units = value / base, units[1:]
    return f"{value:.3g}{units[0]}"


def rounded(number: int) -> str:
    """25,557,032 as `25.6M`."""
    return _scaled(number, 1000, ["", "k", "M", "G", "T", "P"])


def rounded_bytes(number: int) -> str:
    """102,440,608 as `97.7 MiB`."""
    return _scaled(number, 1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB"])
