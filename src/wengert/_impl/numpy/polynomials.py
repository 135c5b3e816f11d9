"""Polynomials, as vectors of coefficients with the highest power first."""

from __future__ import annotations

import importlib
import math
from typing import Any

import numpy as np

from wengert._impl.base import dtypes
from wengert._impl.control.loops import scan
from wengert._impl.core.array import ArrayLike
from wengert._impl.core.trace import concrete_or_error
from wengert._impl.numpy.axes import static_int
from wengert._impl.numpy.conversion import asarray
from wengert._impl.numpy.convolution import convolve
from wengert._impl.numpy.creation import arange, eye, ones, zeros
from wengert._impl.numpy.joining import concatenate, stack
from wengert._impl.numpy.padding import pad, trim_zeros
from wengert._impl.numpy.promotion import (
    NDArray,
    broadcast_shape,
    check_arraylike,
    ensure_array,
    promote_dtypes,
    promote_dtypes_inexact,
    promote_dtypes_numeric,
)
from wengert._impl.numpy.repeating import roll
from wengert._impl.numpy.selection import pick
from wengert._impl.numpy.shapes import atleast_1d, broadcast_to


def _linalg(module: str = "factorisations") -> Any:
    """It is loaded at its first use, which most programs never reach."""
    return importlib.import_module(f"wengert._impl.numpy.{module}")


def _inexact(name: str, *args: ArrayLike) -> list[NDArray]:
    check_arraylike(name, *args)
    return promote_dtypes_inexact(*args)


def polyval(p: ArrayLike, x: ArrayLike, *, unroll: int = 16) -> NDArray:
    """Evaluate by Horner's rule, in a loop if there are more than `unroll` coefficients."""
    check_arraylike("polyval", p, x)
    p, x = promote_dtypes_numeric(p, x)
    total = zeros(broadcast_shape(p.shape[1:], x.shape), x.dtype)
    if len(p) > unroll:
        return scan(lambda y, c: (y * x + c, None), total + p[0], p[1:], unroll=unroll)[0]
    for position, coefficient in enumerate(p):
        total = (total * x if position else total) + coefficient
    return total


def _padded_alike(name: str, a1: ArrayLike, a2: ArrayLike) -> list[NDArray]:
    check_arraylike(name, a1, a2)
    pair = atleast_1d(*promote_dtypes(a1, a2))
    return [pad(p, {0: (max(map(len, pair)) - len(p), 0)}) for p in pair]


def polyadd(a1: ArrayLike, a2: ArrayLike) -> NDArray:
    """The sum of two polynomials."""
    a1, a2 = _padded_alike("polyadd", a1, a2)
    return a1 + a2


def polysub(a1: ArrayLike, a2: ArrayLike) -> NDArray:
    """The difference of two polynomials."""
    a1, a2 = _padded_alike("polysub", a1, a2)
    return a1 - a2


def polymul(a1: ArrayLike, a2: ArrayLike, *, trim_leading_zeros: bool = False) -> NDArray:
    """The product of two polynomials. Trimming needs values that are known while tracing."""
    factors = atleast_1d(*_inexact("polymul", a1, a2))
    if trim_leading_zeros:
        factors = [trim_zeros(p, "f") for p in factors]
    first, second = (p if p.size else zeros(1, p.dtype) for p in factors)
    return convolve(first, second)


def polydiv(
    u: ArrayLike, v: ArrayLike, *, trim_leading_zeros: bool = False
) -> tuple[NDArray, NDArray]:
    """The quotient and the remainder, which keeps the length of `u` unless it is trimmed."""
    rest, v = atleast_1d(*_inexact("polydiv", u, v))
    count, quotient = len(rest) - len(v) + 1, []
    for position in range(count):
        quotient.append(rest[position] / v[0])
        rest = rest - pad(quotient[-1] * v, (position, count - 1 - position))
    if trim_leading_zeros:
        cure = "polydiv can trim only values that are known."
        significant = concrete_or_error(
            np.asarray, abs(rest) > math.sqrt(dtypes.finfo(rest.dtype).eps), cure
        )
        rest = rest[int(significant.argmax()) if significant.any() else -1 :]
    return stack(quotient) if quotient else zeros(1, rest.dtype), rest


def _order(name: str, m: int) -> int:
    m = static_int(m, f"the order of {name}")
    if m < 0:
        raise ValueError(f"The order of {name} must not be negative, got {m}.")
    return m


def polyder(p: ArrayLike, m: int = 1) -> NDArray:
    """The derivative of order `m`."""
    (p,) = _inexact("polyder", p)
    for _ in range(_order("polyder", m)):
        p = p[:-1] * arange(len(p) - 1, 0, -1, p.dtype)
    return p


def polyint(p: ArrayLike, m: int = 1, k: ArrayLike | None = None) -> NDArray:
    """The antiderivative of order `m`, with one constant `k` for all integrations or one each."""
    m = _order("polyint", m)
    p, k = _inexact("polyint", p, 0 if k is None else k)
    if k.shape not in ((), (1,), (m,)):
        raise ValueError("k must be a scalar or a rank-1 array of length 1 or m.")
    for constant in broadcast_to(k, (m,)):
        p = concatenate([p / arange(len(p), 0, -1, p.dtype), constant[None]])
    return p


def poly(seq_of_zeros: ArrayLike) -> NDArray:
    """The monic polynomial with these roots, or the characteristic one of a square matrix."""
    values = atleast_1d(*_inexact("poly", seq_of_zeros))
    if values.ndim == 2 and values.shape[0] == values.shape[1] != 0:
        values = _linalg().eigvals(values)
    if values.ndim != 1:
        raise ValueError("input must be 1d or non-empty square 2d array.")
    result = ones(1 if values.size else (), values.dtype)
    for value in values:
        result = pad(result, (0, 1)) - value * pad(result, (1, 0))
    return result


def roots(p: ArrayLike, *, strip_zeros: bool = True) -> NDArray:
    """The complex roots, as the eigenvalues of the companion matrix.

    Under `jit`, pass `strip_zeros=False`: each leading zero then gives a root of NaN.
    """
    p = atleast_1d(*_inexact("roots", p))
    if p.ndim != 1:
        raise ValueError("Input must be a rank-1 array.")
    if strip_zeros:
        concrete_or_error(None, p != 0, "Pass strip_zeros=False to use jnp.roots while tracing.")
        p = trim_zeros(p, "f")
    degree = len(p) - 1
    if degree < 1:
        return zeros(0, dtypes.to_complex(p.dtype))
    # Moving the leading zeros to the end turns them into roots at zero, which are put last.
    missing = pick((p != 0).any(), (p != 0).argmax(), degree)
    p = roll(p, -missing)
    first_row = -p[None, 1:] / pick(p[0] == 0, 1, p[0])
    found = _linalg().eigvals(concatenate([first_row, eye(degree - 1, degree, dtype=p.dtype)]))
    if strip_zeros:
        return found
    return pick(
        arange(degree) < degree - missing,
        found[(found == 0).argsort()],
        complex(math.nan, math.nan),
    )


def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> NDArray:
    """The matrix whose columns are the powers of `x` from `N - 1` down to 0, or upwards."""
    (x,) = promote_dtypes_numeric(ensure_array("vander", x))
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array")
    count = len(x) if N is None else static_int(N, "the number of columns of vander")
    if count < 0:
        raise ValueError("N must be nonnegative")
    powers = pick(arange(count)[None] == 0, 1, x[:, None]).cumprod(1)
    return powers if increasing else powers[:, ::-1]


def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike | None = None,
    cov: bool | str = False,
) -> Any:
    """The polynomial of degree `deg` that fits by least squares, with weights `w` on the residuals.

    With `full`, also the residual, rank, singular values and `rcond`; with `cov`, the covariance.
    """
    x, y, *weights = _inexact("polyfit", x, y, *([] if w is None else [w]))
    terms = _order("polyfit", deg) + 1
    if x.ndim != 1 or x.size == 0 or y.ndim not in (1, 2) or len(x) != len(y):
        raise TypeError(f"polyfit needs a vector and as many values, got {x.shape} and {y.shape}.")
    design, targets = vander(x, terms), y.reshape(len(y), -1)
    rcond = _linalg().rank_tolerance(design) if rcond is None else rcond
    for weight in weights:
        if weight.shape != x.shape:
            raise TypeError(f"polyfit needs a weight for each point, got shape {weight.shape}.")
        design, targets = design * weight[:, None], targets * weight[:, None]
    scale = _linalg("norms").norm(design, axis=0)
    design = design / scale[None]
    solution, residuals, rank, singular = _linalg().lstsq(design, targets, rcond)
    coefficients = (solution / scale[:, None]).reshape(terms, *y.shape[1:])
    if full:
        return coefficients, residuals, rank, singular, asarray(rcond)
    if not cov:
        return coefficients
    base = _linalg().inv(design.T @ design) / (scale[:, None] * scale[None])
    if cov == "unscaled":
        return coefficients, base if y.ndim == 1 else base[:, :, None]
    if len(x) <= terms:
        raise ValueError("the number of data points must exceed order to scale the covariance")
    variance = residuals / (len(x) - terms)
    return coefficients, (base[:, :, None] * variance[None, None]).reshape(
        terms, terms, *y.shape[1:]
    )
