"""The error function, which NumPy lacks."""

import functools
import math

import numpy as np

from convplan.executor.kernels.base import Array

_ARGUMENT = (
    0.797884637, 0.0363343481, -3.39112104e-05, -5.47817437e-05, 3.87305957e-06, -1.25256818e-07,
    1.56726093e-09,
)  # fmt: skip
"""The coefficients of z, z³ and so on in atanh(erf(z / √2)): a minimax fit, good to 1e-7."""
_TAIL_RATE = 0.2316419  # as in Abramowitz and Stegun, 26.2.17


def erf(x: Array, factor: float = 1.0) -> Array:
    """erf(`factor` × x) as a new array, to the precision of its type."""
    if x.dtype != np.float32:
        return _in_double(x * factor)
    scale = factor * math.sqrt(2)
    *lower, highest = (c * scale ** (2 * n + 1) for n, c in enumerate(_ARGUMENT))
    square = np.square(x)
    result: Array = square * highest
    for coefficient in lower[:0:-1]:
        result += coefficient
        result *= square
    result += lower[0]
    result *= x
    np.tanh(result, out=result)
    return result


@functools.cache
def _tail_polynomial() -> Array:
    """Fit erfc(a / √2) = exp(−a²/2) × P(t), with t = 1 / (1 + rate × a) and P(0) = 0."""
    a = np.linspace(0, 3, 400) ** 2
    basis = np.exp(-a * a / 2)[:, None] / (1 + _TAIL_RATE * a[:, None]) ** np.arange(18, 0, -1)
    tails = np.array([math.erfc(value / math.sqrt(2)) for value in a])
    return np.append(np.linalg.lstsq(basis, tails, rcond=1e-15)[0], 0)


def _in_double(x: Array) -> Array:
    a = (np.abs(x) * math.sqrt(2)).clip(0, 10)
    tail = np.exp(-a * a / 2) * np.polyval(_tail_polynomial(), 1 / (1 + _TAIL_RATE * a))
    # Near 0 that would lose the leading digits, and there the series is exact.
    square = x * x
    series = 2 / math.sqrt(math.pi) * x * (1 - square * (1 / 3 - square * (0.1 - square / 42)))
    result: Array = np.where(square < 1e-3, series, np.copysign(1 - tail, x))
    return result
