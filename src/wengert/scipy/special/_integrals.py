"""Functions that are defined by integrals or by series."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

import wengert.numpy as jnp
from wengert._impl.core.trace import concrete_or_error
from wengert._impl.library.special import bessel, hypergeometric, integrals
from wengert._impl.library.special.family import where
from wengert._impl.numpy.promotion import NDArray, promote_args_inexact
from wengert.scipy._formula import real_formula, strongly_typed


@strongly_typed
@real_formula
def expi(x: Any) -> NDArray:
    """The exponential integral Ei: the principal value of that of `exp(t) / t` up to `x`."""
    return integrals.expi(x)


@strongly_typed
@real_formula
def exp1(x: Any) -> NDArray:
    """The exponential integral E1: that of `exp(-t) / t` from `x` on."""
    return integrals.exp1(x)


@strongly_typed
@real_formula
def expn(n: Any, x: Any) -> NDArray:
    """The integral of `exp(-x t) / t**n` from 1 on. Unlike in SciPy, `n` is not truncated."""
    return where(n < 0, math.nan, integrals.expn(n, x))


@strongly_typed
def sici(x: Any) -> tuple[NDArray, NDArray]:
    """The sine integral and the cosine integral. For negative `x`, the latter's real part."""
    (x,) = promote_args_inexact("sici", x)
    if x.aval.kind == "c":
        raise ValueError("sici does not support complex-valued inputs.")
    return integrals.sine_integral(x), integrals.cosine_integral(x)


@strongly_typed
@real_formula
def spence(x: Any) -> NDArray:
    """The integral of `log(t) / (1 - t)` from 1 to `x`, which is the dilogarithm of `1 - x`."""
    return integrals.spence(x)


@strongly_typed
@real_formula
def hyp1f1(a: Any, b: Any, x: Any) -> NDArray:
    """Kummer's confluent hypergeometric function. It is NaN where cancellation would ruin it."""
    return hypergeometric.hyp1f1(a, b, x)


@strongly_typed
@real_formula
def hyp2f1(a: Any, b: Any, c: Any, x: Any) -> NDArray:
    """Gauss's hypergeometric function, for `x <= 1`. It is NaN where cancellation would ruin it."""
    return hypergeometric.hyp2f1(a, b, c, x)


@real_formula
def i0(x: Any) -> NDArray:
    """The modified Bessel function of the first kind, of order 0."""
    return bessel.bessel_i0(x)


@real_formula
def i1(x: Any) -> NDArray:
    """The modified Bessel function of the first kind, of order 1."""
    return bessel.bessel_i1(x)


@real_formula
def i0e(x: Any) -> NDArray:
    """`i0(x) exp(-|x|)`."""
    return bessel.bessel_i0e(x)


@real_formula
def i1e(x: Any) -> NDArray:
    """`i1(x) exp(-|x|)`."""
    return bessel.bessel_i1e(x)


def bessel_jn(z: Any, *, v: int, n_iter: int = 50) -> NDArray:
    """The Bessel functions of the first kind of orders 0 to `v`, along a new first axis.

    `n_iter` is a hint: the recurrence always takes as many steps as `z` needs.
    """
    (z,) = promote_args_inexact("bessel_jn", z)
    if z.aval.kind == "c":
        raise ValueError("bessel_jn does not support complex-valued inputs.")
    v = concrete_or_error(operator.index, v, "The order `v` of bessel_jn is static.")
    if v < 0 or concrete_or_error(int, n_iter, "`n_iter` of bessel_jn is static.") < 0:
        raise ValueError(f"v and n_iter must not be negative, got {v} and {n_iter}.")
    orders = jnp.asarray(np.arange(v + 1).reshape(-1, *[1] * z.ndim), z.dtype)
    return bessel.bessel_j(orders, z[None])
