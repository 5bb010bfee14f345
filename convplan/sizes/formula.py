"""An output's size as a formula of the input's size n."""

import math
from collections.abc import Sequence
from fractions import Fraction

from convplan.geometry import length
from convplan.sizes.stairs import Stairs

_LONGEST_CYCLE = 4096


def output_formula(pieces: Sequence[tuple[range, object]]) -> str | None:
    """One formula for all runs of input sizes, each given with its symbolic output size.

    Formula and runs repeat with one cycle, so agreeing for two cycles they agree for ever.
    """
    if not pieces or not all(isinstance(out, int | Stairs) for _, out in pieces):
        return None
    cycle = math.lcm(*(run.step * getattr(out, "width", 1) for run, out in pieces))
    if cycle > _LONGEST_CYCLE:
        return None
    samples = [
        (n, _output_at(out, k))
        for run, out in pieces
        for k, n in enumerate(run[: 2 * cycle // run.step])
    ]
    height = math.gcd(*(out - samples[0][1] for _, out in samples))
    if height == 0:
        return str(samples[0][1])
    run, stairs = max(pieces, key=lambda piece: length(piece[0]))
    if not isinstance(stairs, Stairs) or stairs.height < 0:
        return None
    slope = Fraction(stairs.height, stairs.width * run.step)
    if len(rests := {out - slope * n for n, out in samples}) == 1:
        return _line(slope, rests.pop())
    width = height / slope
    if width.denominator != 1 or cycle % width:
        return None
    return _staircase(samples, height, width.numerator)


def _output_at(out: object, k: int) -> int:
    if isinstance(out, Stairs):
        return out.at(k)
    return int(str(out))


def plus(term: str, number: int) -> str:
    if number > 0:
        return f"{term} + {number}"
    if number < 0:
        return f"{term} − {-number}"
    return term


def _times(factor: int, term: str) -> str:
    return term if factor == 1 else f"{factor}{term}"


def _over(term: str, divisor: int) -> str:
    if " " in term:
        term = f"({term})"
    return f"{term} / {divisor}"


def _line(slope: Fraction, rest: Fraction) -> str:
    divisor = math.lcm(slope.denominator, rest.denominator)
    line = plus(_times(int(slope * divisor), "n"), int(rest * divisor))
    return line if divisor == 1 else _over(line, divisor)


def _staircase(samples: Sequence[tuple[int, int]], height: int, width: int) -> str | None:
    for offset in range(width):
        base = samples[0][1] - height * ((samples[0][0] + offset) // width)
        if all(out == height * ((n + offset) // width) + base for n, out in samples):
            break
    else:
        return None
    if offset == width - 1:
        return plus(_times(height, f"⌈n / {width}⌉"), base)
    stairs = plus(_times(height, f"⌊{_over(plus('n', offset), width)}⌋"), base)
    if height != width:
        return stairs
    sizes = plus(f"{width}k", -offset % width)
    return f"{stairs}, which is {plus('n', offset + base)} where n = {sizes}"
