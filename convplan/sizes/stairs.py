"""Sizes that stand for many numbers at once, to pass through the kinds' own shape rules.

One pass follows the sizes n = first + period × k. Every comparison answers as it would for k = 0
and cuts the run of k short where its answer would change. So the pass's verdict is proved for the
whole run, which is often endless.
"""

import math
from bisect import bisect_right
from functools import lru_cache
from typing import Any

ENDLESS = 2**62


class NeedsSplit(Exception):
    """The pass can go on only if it takes every `factor`-th size by itself."""

    def __init__(self, factor: int) -> None:
        self.factor = factor


class Unprovable(Exception):
    """The arithmetic is beyond these sizes; only trying each size will do."""


class SizeRun:
    """The values of k for which a pass holds, from 0 up to `length`."""

    def __init__(self) -> None:
        self.length = ENDLESS
        self.ties: list[int] = []  # this axis's part of each product that must have a fixed value

    def end_at(self, k: int) -> None:
        self.length = min(self.length, k)


class Stairs:
    """height × ⌊(k + offset) / width⌋ + base, where 0 ≤ offset < width and height ≠ 0."""

    __slots__ = ("base", "height", "offset", "run", "width")

    def __init__(
        self, run: SizeRun, height: int, base: int, width: int = 1, offset: int = 0
    ) -> None:
        self.run = run
        self.height = height
        self.base = base + height * (offset // width)
        self.width = width
        self.offset = offset % width

    def at(self, k: int) -> int:
        return self.height * ((k + self.offset) // self.width) + self.base

    def __format__(self, spec: str) -> str:
        return format(self.base, spec)

    def __str__(self) -> str:
        return str(self.base)

    def _with(self, height: int, base: int) -> Any:
        """Stairs that rise where these do, or a plain number if they are level."""
        if height == 0:
            return base
        return Stairs(self.run, height, base, width=self.width, offset=self.offset)

    def _in_step(self, other: "Stairs") -> bool:
        return self.width == other.width and self.offset == other.offset

    def __add__(self, other: Any) -> Any:
        if isinstance(other, int):
            return self._with(self.height, self.base + other)
        if not isinstance(other, Stairs):
            return NotImplemented
        if not self._in_step(other):
            raise NeedsSplit(math.lcm(self.width, other.width))
        return self._with(self.height + other.height, self.base + other.base)

    __radd__ = __add__

    def __neg__(self) -> Any:
        return self._with(-self.height, -self.base)

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, int):
            return self._with(self.height * other, self.base * other)
        from convplan.sizes.polynomials import multiplied  # which is built on this class

        return multiplied(self, other)

    __rmul__ = __mul__

    def __floordiv__(self, divisor: Any) -> Any:
        if not isinstance(divisor, int):
            from convplan.sizes.polynomials import exact_quotient

            return exact_quotient(self, divisor)
        if divisor < 1:
            raise Unprovable
        if self.height % divisor == 0:
            return self._with(self.height // divisor, self.base // divisor)
        if self.height < 0 or divisor % self.height:
            raise NeedsSplit(self.width * divisor // math.gcd(self.height, divisor))
        # Nested floors collapse into one.
        offset = self.offset + self.width * (self.base // self.height)
        width = self.width * (divisor // self.height)
        return Stairs(self.run, height=1, base=0, width=width, offset=offset)

    def __mod__(self, divisor: int) -> Any:
        return self - self // divisor * divisor

    def _end_after(self, steps: int) -> None:
        self.run.end_at(steps * self.width - self.offset)

    def _is_negative(self) -> bool:
        if self.base < 0 < self.height:
            self._end_after(-(self.base // self.height))
        elif self.height < 0 <= self.base:
            self._end_after(self.base // -self.height + 1)
        return self.base < 0

    def _is_zero(self) -> bool:
        steps, rest = divmod(-self.base, self.height)
        if steps >= 0 and not rest:
            self._end_after(steps or 1)
        return self.base == 0

    def _never_below(self, other: "Stairs") -> bool:
        """True if it is certain for every k from the stairs' bounds, which spares a split."""
        return (
            self.height > 0
            and other.height > 0
            and self.height * other.width >= other.height * self.width
            and self.base - self.height >= other.base + other.height
        )

    def __lt__(self, other: Any) -> Any:
        if not isinstance(other, int | Stairs):
            return NotImplemented
        if isinstance(other, Stairs) and self._never_below(other):
            return False
        difference = self - other
        if isinstance(difference, Stairs):
            return difference._is_negative()
        return difference < 0

    def __gt__(self, other: Any) -> Any:
        if isinstance(other, int):
            return not self < other + 1
        if isinstance(other, Stairs):
            return other < self
        return NotImplemented

    def __le__(self, other: Any) -> Any:
        return self < other + 1

    def __ge__(self, other: Any) -> Any:
        return self > other - 1

    def smaller(self, other: Any) -> Any:
        if not isinstance(other, int | Stairs):
            return other.smaller(self)
        return other if other < self else self

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, int | Stairs):
            return NotImplemented
        difference = self - other
        if isinstance(difference, Stairs):
            return difference._is_zero()
        return difference == 0

    def divides(self, number: int) -> bool:
        if self.height < 0 or self.base < 1:
            raise Unprovable
        divisors = _divisors(number)
        if number % self.base == 0:
            self._end_after(1)
            return True
        for divisor in divisors[bisect_right(divisors, self.base) :]:
            if (divisor - self.base) % self.height == 0:
                self._end_after((divisor - self.base) // self.height)
                break
        return False


@lru_cache(16)
def _divisors(number: int) -> list[int]:
    small = [d for d in range(1, math.isqrt(number) + 1) if number % d == 0]
    return sorted({*small, *(number // d for d in small)})
