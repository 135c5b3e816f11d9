"""Lambert's W on any branch, by Halley's method (Corless and others, 1996)."""

from __future__ import annotations

import math
from typing import Any

from wengert._impl.control.loops import fori_loop
from wengert._impl.library.special.family import cases, polynomial, special, where
from wengert._impl.ops.broadcasting import full_like
from wengert._impl.ops.elementwise import complex, copysign, imag, real
from wengert._impl.ops.transcendental import exp, log, sqrt

_INVERSE_E_HIGH, _INVERSE_E_LOW = 0.36787944117144233, -1.2428753672788363e-17
_AT_BRANCH_POINT = (-1, 1, -1 / 3, 11 / 72, -43 / 540, 769 / 17280, -221 / 8505, 680863 / 43545600)
_STEPS = 6


def _principal_guess(p: Any) -> Any:
    """Winitzki's approximation (2003), which is within 1% in the whole plane."""
    twice = 2 * log(1 + 0.8842 * p)
    return (twice - log(1 + 0.9294 * log(1 + 0.5106 * p)) - 1.213) / (1 + 1 / (twice + 4.688))


@special(
    lambda r, z, k: 1 / (z + exp(r)), lambda r, z, k: full_like(r, math.nan), kinds="c", loops=True
)
def lambertw(z: Any, k: Any, tolerance: float) -> Any:
    k, x, y = real(k), real(z), imag(z)
    gap = (x + _INVERSE_E_HIGH) + _INVERSE_E_LOW
    root = sqrt(complex(gap, y))
    p = complex(*(math.sqrt(2 * math.e) * part(root) for part in (real, imag)))
    touches = k == -copysign(full_like(y, 1), y)  # the other sheet that meets the branch point
    logarithm = log(z)
    far = logarithm + complex(full_like(k, 0), 2 * math.pi * k)
    series = polynomial(where(k == 0, p, -p), _AT_BRANCH_POINT)
    is_close = lambda radius: ((k == 0) | touches) & (abs(p) < radius)
    guess = cases(
        (is_close(1.2), series),
        ((k == 0) & (abs(z) < 0.1), z),
        (k == 0, _principal_guess(p)),
        default=far - log(far),
    )

    def improve(_: Any, w: Any) -> Any:
        error = w - where(abs(w) > 100, exp(logarithm - w), z * exp(-w))
        return w - error / (w + 1 - (w + 2) * error / (2 * w + 2))

    w = where(is_close(0.02), series, fori_loop(0, _STEPS, improve, guess))
    is_real = (y == 0) & (gap >= 0) & ((k == 0) | (touches & (x < 0)))
    return cases(
        (z == 0, where(k == 0, z, -math.inf)),
        (abs(z) == math.inf, far),
        (is_real, complex(real(w), full_like(y, 0))),
        default=w,
    )
