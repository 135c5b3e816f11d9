"""The special functions of `lax`."""

from __future__ import annotations

from typing import Any

from wengert._impl.core.array import Array
from wengert._impl.library.special import (
    bessel,
    gamma,
    incomplete_beta,
    incomplete_gamma,
    zeta as hurwitz,
)
from wengert._impl.ops.families import unary
from wengert._impl.ops.scalars import to_array

lgamma_p = gamma.lgamma.primitive
digamma_p = gamma.digamma.primitive
polygamma_p = gamma.polygamma.primitive
zeta_p = hurwitz.zeta.primitive
igamma_p = incomplete_gamma.igamma.primitive
igammac_p = incomplete_gamma.igammac.primitive
igamma_grad_a_p = incomplete_gamma.igamma_grad_a.primitive
random_gamma_grad_p = incomplete_gamma.random_gamma_grad.primitive
regularized_incomplete_beta_p = incomplete_beta.betainc.primitive
bessel_i0e_p = bessel.bessel_i0e.primitive
bessel_i1e_p = bessel.bessel_i1e.primitive

lgamma = unary(lgamma_p, "The logarithm of the magnitude of the gamma function.")
digamma = unary(digamma_p, "The derivative of `lgamma`.")
bessel_i0e = unary(bessel_i0e_p, "`exp(-|x|)` times the modified Bessel function of order 0.")
bessel_i1e = unary(bessel_i1e_p, "`exp(-|x|)` times the modified Bessel function of order 1.")


def polygamma(m: Any, x: Any) -> Array:
    """The derivative of order `m` of `digamma`. `m` holds integers in the dtype of `x`."""
    return polygamma_p.bind(to_array(m), to_array(x))


def zeta(x: Any, q: Any) -> Array:
    """Hurwitz's zeta function: the sum of `(q + k) ** -x` over `k >= 0`."""
    return zeta_p.bind(to_array(x), to_array(q))


def igamma(a: Any, x: Any) -> Array:
    """The regularised lower incomplete gamma function."""
    return igamma_p.bind(to_array(a), to_array(x))


def igammac(a: Any, x: Any) -> Array:
    """The regularised upper incomplete gamma function, `1 - igamma(a, x)`."""
    return igammac_p.bind(to_array(a), to_array(x))


def igamma_grad_a(a: Any, x: Any) -> Array:
    """The derivative of `igamma` with respect to `a`."""
    return igamma_grad_a_p.bind(to_array(a), to_array(x))


def random_gamma_grad(a: Any, x: Any) -> Array:
    """How a sample `x` of the gamma distribution moves with the shape `a`, at a fixed quantile."""
    return random_gamma_grad_p.bind(to_array(a), to_array(x))


def betainc(a: Any, b: Any, x: Any) -> Array:
    """The regularised incomplete beta function. It is differentiable in all three arguments."""
    return regularized_incomplete_beta_p.bind(to_array(a), to_array(b), to_array(x))
