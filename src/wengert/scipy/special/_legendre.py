"""Associated Legendre functions and spherical harmonics, with the Condon-Shortley phase."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

import wengert.numpy as jnp
from wengert import lax
from wengert._impl.api.differentiation import jvp
from wengert._impl.api.jit import jit
from wengert._impl.base import config
from wengert._impl.core.trace import concrete_or_error
from wengert._impl.numpy.promotion import NDArray, ensure_arrays, promote_dtypes_inexact

_LARGE = 2.0**40
_SINGLE_DEGREE = 32  # near a pole, rounding errors grow as the square of the degree
_SHIFT_BITS = 12
_SHIFT = 2.0**_SHIFT_BITS


def _by_degree(order: Any, z: Any, top: int, normalized: bool) -> Any:
    """`P(l, order)(z) / (1 - z**2) ** (order / 2)` for each `l <= top`: polynomials in `z`.

    They come with the number of times that they were divided by `_LARGE`.
    """
    m = order.astype(z.dtype)

    def step(carry: tuple[Any, ...], degree: Any) -> tuple[Any, Any]:
        before, last, diagonal, diagonal_shifts, shifts = carry
        n = jnp.maximum(degree, m + 1)  # keeps the unused coefficients finite
        if normalized:
            rise = jnp.sqrt((4 * n * n - 1) / ((n - m) * (n + m)))
            fall = jnp.sqrt((n - 1 - m) * (n - 1 + m) / abs(4 * (n - 1) * (n - 1) - 1))
            value, growth = rise * (z * last - fall * before), jnp.sqrt(1 + 0.5 / (degree + 1))
        else:
            value = ((2 * n - 1) * z * last - (n + m - 1) * before) / (n - m)
            growth = 2 * degree + 1
        value = jnp.where(degree == m, diagonal, value)
        large = abs(value) > _LARGE
        last, value = (jnp.where(large, x / _LARGE, x) for x in (last, value))
        shifts = jnp.where(degree == m, diagonal_shifts, shifts) + large.astype(z.dtype)
        large = abs(diagonal) > _LARGE
        diagonal = -growth * jnp.where(large, diagonal / _LARGE, diagonal)
        diagonal_shifts = diagonal_shifts + large.astype(z.dtype)
        return (last, value, diagonal, diagonal_shifts, shifts), (value, shifts)

    zeros = jnp.zeros(jnp.broadcast_shapes(m.shape, z.shape), z.dtype)
    first = jnp.asarray(0.5 / math.sqrt(math.pi) if normalized else 1, z.dtype)
    start = zeros, zeros, first, 0 * first, zeros
    return lax.scan(step, start, jnp.arange(top + 1, dtype=z.dtype))[1]


@functools.partial(jit, static_argnums=(0, 1, 3))
def _table(m: int, n: int, z: Any, normalized: bool) -> Any:
    orders = jnp.arange(m + 1)[:, None]
    polynomials, shifts = (x.swapaxes(0, 1) for x in _by_degree(orders, z[None], n, normalized))
    gap = (1 - z) * (1 + z)
    # Even orders avoid the root, whose slope is infinite at the ends.
    powers = jnp.stack(
        [gap ** (k // 2) * jnp.sqrt(gap) if k % 2 else gap ** (k // 2) for k in range(m + 1)]
    )
    # Where a polynomial would overflow its power underflows, so they meet in the logarithm.
    is_shifted = (shifts > 0) & (gap != 0)[None, None]
    halves = 0.5 * orders[..., None].astype(z.dtype)
    base = jnp.where(is_shifted, gap[None, None], 1)
    size = jnp.exp(
        jnp.where(is_shifted, shifts, 0) * math.log(_LARGE) + halves * jnp.log(abs(base))
    )
    signs = jnp.sign(lax.stop_gradient(base)) ** halves
    return polynomials * jnp.where(is_shifted, signs * size, powers[:, None])


def _checked(name: str, m: Any, n: Any, z: Any) -> tuple[int, int, Any]:
    (z,) = ensure_arrays(name, z)
    if z.dtype not in (np.float32, np.float64):
        raise TypeError(f"{name} needs z of dtype float32 or float64, got {z.dtype}.")
    if z.ndim != 1:
        raise ValueError(f"{name} needs z to be a 1D array, got shape {z.shape}.")
    m, n = (
        concrete_or_error(operator.index, k, f"The orders of {name} are static.") for k in (m, n)
    )
    if not 0 <= m <= n:
        raise NotImplementedError(f"{name} supports only 0 <= m <= n, got m={m} and n={n}.")
    return m, n, z


def lpmn_values(m: int, n: int, z: Any, is_normalized: bool) -> NDArray:
    """The associated Legendre functions up to order `m` and degree `n`: shape (m+1, n+1, len(z)).

    Normalised, they are the spherical harmonics at azimuth zero.
    """
    return _table(*_checked("lpmn_values", m, n, z), bool(is_normalized))


def lpmn(m: int, n: int, z: Any) -> tuple[NDArray, NDArray]:
    """`lpmn_values` without normalisation, and its derivative."""
    m, n, z = _checked("lpmn", m, n, z)
    values, slopes = jvp(lambda z: _table(m, n, z, False), (z,), (jnp.ones_like(z),))
    orders, degrees = np.ogrid[: m + 1, : n + 1]
    # At the ends the product rule gives 0 * inf for these, which vanish there.
    vanishing = (orders > degrees)[..., None] | (
        (orders > 2)[..., None] & (abs(z) == 1)[None, None]
    )
    return values, jnp.where(vanishing, 0, slopes)


@functools.partial(jit, static_argnums=4)
def _harmonic(n: Any, m: Any, polar: Any, azimuth: Any, n_max: int) -> Any:
    n, m, polar, azimuth = jnp.broadcast_arrays(n, m, polar, azimuth)
    order, sine, cosine = abs(m), jnp.sin(polar), jnp.cos(polar)
    # The Legendre function sees only the cosine. Pi, rounded up, keeps the slope from below.
    sine = jnp.where((sine < 0) & (polar != math.pi), -sine, sine)

    def step(carry: tuple[Any, ...], degree: Any) -> tuple[tuple[Any, ...], None]:
        """Climb the diagonal to the order, and then along the degree."""
        before, last, shifts = carry
        k, mu = degree.astype(sine.dtype), jnp.minimum(order, degree - 1).astype(sine.dtype)
        rise = jnp.sqrt((4 * k * k - 1) / ((k - mu) * (k + mu)))
        fall = jnp.sqrt((k - 1 - mu) * (k - 1 + mu) / abs(4 * (k - 1) * (k - 1) - 1))
        along = rise * (cosine * last - fall * before)
        diagonal = -jnp.sqrt(1 + 0.5 / k) * sine * last
        value = jnp.where(degree <= n, jnp.where(degree <= order, diagonal, along), last)
        # The diagonal can underflow long before the degree brings the value back.
        small = (degree <= order) & (abs(value) < 1 / _SHIFT) & (value != 0)
        shift = small.astype(np.int32) - ((abs(value) > 1) & (shifts > 0)).astype(np.int32)
        factor = jnp.where(shift == 0, 1, jnp.where(small, _SHIFT, 1 / _SHIFT)).astype(value.dtype)
        return (last * factor, value * factor, shifts + shift), None

    first = jnp.full(sine.shape, 0.5 / math.sqrt(math.pi), sine.dtype)
    start = 0 * first, first, jnp.zeros(sine.shape, np.int32)
    (_, value, shifts), _ = lax.scan(step, start, jnp.arange(1, n_max + 1, dtype=n.dtype))
    value = jnp.ldexp(value, -_SHIFT_BITS * shifts)
    value = jnp.where((m < 0) & (order % 2 == 1), -value, value)
    value = jnp.where(order > n, 0, jnp.where(n > n_max, math.nan, value))
    angle = m.astype(sine.dtype) * azimuth
    return lax.complex(value * jnp.cos(angle), value * jnp.sin(angle))


def sph_harm_y(
    n: Any, m: Any, theta: Any, phi: Any, diff_n: int | None = None, n_max: int | None = None
) -> NDArray:
    """The spherical harmonic of degree `n` and order `m` at colatitude `theta` and azimuth `phi`.

    Under `jit`, a traced `n` needs the static bound `n_max`. Degrees above it give NaN.
    """
    if diff_n:
        raise NotImplementedError("sph_harm_y does not support `diff_n`: use jacfwd on it.")
    if n_max is None:
        n_max = concrete_or_error(
            lambda n: np.max(np.asarray(n), initial=0), n, "Give sph_harm_y an `n_max`."
        )
    n, m, theta, phi = ensure_arrays("sph_harm_y", n, m, theta, phi)
    bound = concrete_or_error(int, n_max, "`n_max` of sph_harm_y is static.")
    n, m, (theta, phi) = n.astype(np.int32), m.astype(np.int32), promote_dtypes_inexact(theta, phi)
    if bound <= _SINGLE_DEGREE:
        return _harmonic(n, m, theta, phi, bound)
    with config.enable_x64(True):
        result = _harmonic(n, m, theta.astype(np.float64), phi.astype(np.float64), bound)
        return result.astype(np.complex128 if theta.dtype == np.float64 else np.complex64)


def sph_harm(m: Any, n: Any, theta: Any, phi: Any, n_max: int | None = None) -> NDArray:
    """`sph_harm_y` in the older convention: order first, and `theta` is the azimuth."""
    return sph_harm_y(n, m, phi, theta, n_max=n_max)
