"""The error function and its relatives on NumPy data.

Importing SciPy takes as long as a million calls of `math.erf`, so small arrays do without it.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

_SCIPY_SIZE = 2**15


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
erf_inv = _vectorised(_erf_inv, "erfinv")
