"""Bessel, Airy and elliptic functions. Real orders may be arrays, and have derivatives too."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from wengert._impl.core.trace import concrete_or_error
from wengert._impl.library.special import airy as _airy, bessel, cylinder, elliptic, real_order
from wengert._impl.library.vocabulary import at_least_single
from wengert._impl.numpy.promotion import NDArray, promote_args_inexact
from wengert._impl.ops.convert import convert
from wengert.scipy._formula import real_formula


def _of_order(name: str, function: Any, order: Any, z: Any, of_complex: Any = None) -> NDArray:
    (z,) = promote_args_inexact(name, z)
    order = concrete_or_error(operator.index, order, f"The order of {name} is a static integer.")
    function = of_complex if of_complex and z.aval.kind == "c" else function
    return convert(function(order, at_least_single(z)), z.dtype)


def jn(n: int, z: Any) -> NDArray:
    """The Bessel function of the first kind, of a static integer order."""
    return _of_order("jn", bessel.bessel_j, n, z, cylinder.complex_bessel_j)


def yn(n: int, z: Any) -> NDArray:
    """The Bessel function of the second kind, of a static integer order."""
    return _of_order("yn", cylinder.bessel_y, n, z)


def kn(n: int, z: Any) -> NDArray:
    """The modified Bessel function of the second kind, of a static integer order."""
    return _of_order("kn", cylinder.bessel_k, n, z)


@real_formula
def _real_iv(v: Any, z: Any) -> NDArray:
    return real_order.iv(v, z)


def iv(v: Any, z: Any) -> NDArray:
    """The modified Bessel function of the first kind. A complex `z` needs an `int` as its order."""
    if isinstance(v, int | np.integer):
        return _of_order("iv", cylinder.bessel_i, v, z)
    return _real_iv(v, z)


@real_formula
def j0(x: Any) -> NDArray:
    """The Bessel function of the first kind and order 0."""
    return bessel.bessel_j(0, x)


@real_formula
def y0(x: Any) -> NDArray:
    """The Bessel function of the second kind and order 0."""
    return cylinder.bessel_y(0, x)


@real_formula
def k0(x: Any) -> NDArray:
    """The modified Bessel function of the second kind and order 0."""
    return cylinder.bessel_k(0, x)


@real_formula
def k0e(x: Any) -> NDArray:
    """`k0(x) exp(x)`."""
    return real_order.kve(0, x)


@real_formula
def j1(x: Any) -> NDArray:
    """The Bessel function of the first kind and order 1."""
    return bessel.bessel_j(1, x)


@real_formula
def y1(x: Any) -> NDArray:
    """The Bessel function of the second kind and order 1."""
    return cylinder.bessel_y(1, x)


@real_formula
def k1(x: Any) -> NDArray:
    """The modified Bessel function of the second kind and order 1."""
    return cylinder.bessel_k(1, x)


@real_formula
def k1e(x: Any) -> NDArray:
    """`k1(x) exp(x)`."""
    return real_order.kve(1, x)


@real_formula
def jv(v: Any, z: Any) -> NDArray:
    """The Bessel function of the first kind."""
    return real_order.jv(v, z)


@real_formula
def yv(v: Any, z: Any) -> NDArray:
    """The Bessel function of the second kind."""
    return real_order.yv(v, z)


@real_formula
def kv(v: Any, z: Any) -> NDArray:
    """The modified Bessel function of the second kind."""
    return real_order.kv(v, z)


@real_formula
def jve(v: Any, z: Any) -> NDArray:
    """`jv(v, z)`, whose scale is 1 for a real `z`."""
    return real_order.jv(v, z)


@real_formula
def yve(v: Any, z: Any) -> NDArray:
    """`yv(v, z)`, whose scale is 1 for a real `z`."""
    return real_order.yv(v, z)


@real_formula
def ive(v: Any, z: Any) -> NDArray:
    """`iv(v, z) exp(-abs(z))`."""
    return real_order.ive(v, z)


@real_formula
def kve(v: Any, z: Any) -> NDArray:
    """`kv(v, z) exp(z)`."""
    return real_order.kve(v, z)


@real_formula
def _spherical_jn(n: Any, z: Any) -> NDArray:
    return real_order.spherical_jn(n, z)


@real_formula
def _spherical_slope(n: Any, z: Any) -> NDArray:
    return real_order.spherical_slope(n, z)


def spherical_jn(n: Any, z: Any, derivative: bool = False) -> NDArray:
    """The spherical Bessel function of the first kind, or its derivative, for whole `n >= 0`."""
    return (_spherical_slope if derivative else _spherical_jn)(n, z)


@real_formula
def airy(z: Any) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """Ai, its derivative, Bi and its derivative."""
    return _airy.ai(z), _airy.ai_slope(z), _airy.bi(z), _airy.bi_slope(z)


@real_formula
def ellipk(m: Any) -> NDArray:
    """The complete elliptic integral of the first kind, of the parameter `m = k ** 2`."""
    return elliptic.ellipk(m)


@real_formula
def ellipkm1(p: Any) -> NDArray:
    """`ellipk(1 - p)`, accurate for small `p`."""
    return elliptic.ellipkm1(p)


@real_formula
def ellipe(m: Any) -> NDArray:
    """The complete elliptic integral of the second kind, of the parameter `m = k ** 2`."""
    return elliptic.ellipe(m)
