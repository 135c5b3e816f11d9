"""The error function and its relatives on NumPy data.

Importing SciPy takes as long as a million calls of `math.erf`, so small arrays do without it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

_SCIPY_SIZE = 2**15
_DEGREE = 20


def _erf_inv(y: float) -> float:
    size = abs(y)
    if not 0 < size < 1:
        return y if size == 0 else math.copysign(math.inf, y) if size == 1 else math.nan
    if size < 0.5:
        x = size * math.sqrt(math.pi) / 2 * (1 + math.pi / 12 * size * size)
    else:  # Winitzki's approximation, which is good to 0.2%
        log = math.log((1 - size) * (1 + size))
        middle = 2 / (math.pi * 0.147) + log / 2
        x = math.sqrt(math.sqrt(middle * middle - log / 0.147) - middle)
    for _ in range(3):  # Halley's method
        error = math.erf(x) - size if size < 0.5 else (1 - size) - math.erfc(x)
        step = error * math.sqrt(math.pi) / 2 * math.exp(x * x)
        x -= step / (1 + x * step)
    return math.copysign(x, y)


def _vectorised(function: Callable[[float], float], scipy_name: str) -> Callable[..., np.ndarray]:
    def evaluate(x: np.ndarray) -> np.ndarray:
        x = x.astype(np.float64, copy=False)
        if x.size < _SCIPY_SIZE:
            values = map(function, x.ravel().tolist())
            return np.fromiter(values, np.float64, x.size).reshape(x.shape)
        import scipy.special

        return getattr(scipy.special, scipy_name)(x)

    return evaluate


erf = _vectorised(math.erf, "erf")
erfc = _vectorised(math.erfc, "erfc")
_wide_erf_inv = _vectorised(_erf_inv, "erfinv")


@functools.cache
def _narrow_series() -> list[float]:
    """`erf_inv(y) / y` as a polynomial in `sqrt(4 - log(1 - y**2)) - 3.25`, highest power first.

    It interpolates at Chebyshev points that span all of float32, and is good to 2e-10.
    """
    nodes = 1.25 * np.cos(np.pi * (np.arange(_DEGREE + 1) + 0.5) / (_DEGREE + 1))
    ys = np.sqrt(-np.expm1(4 - (nodes + 3.25) ** 2))
    return np.linalg.solve(np.vander(nodes), [_erf_inv(y) / y for y in ys.tolist()]).tolist()


def erf_inv(y: np.ndarray) -> np.ndarray:
    if y.dtype == np.float64:
        return _wide_erf_inv(y)
    y = y.astype(np.float64)
    t = np.sqrt(4 - np.log1p(-y * y)) - 3.25
    first, second, *rest = _narrow_series()
    total = first * t + second
    for coefficient in rest:
        total *= t
        total += coefficient
    return np.where(t == np.inf, t, total) * y
