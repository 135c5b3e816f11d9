"""Minimisation by quasi-Newton methods."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import wengert.numpy as jnp
from wengert import lax, value_and_grad
from wengert._impl.numpy.promotion import NDArray, promote_dtypes_inexact
from wengert._impl.ops.linalg.scaling import exponent_of, power_of_two
from wengert.scipy._line_search import Trial, choose, inner, line_search

__all__ = ["OptimizeResults", "minimize"]

_RUNNING, _CONVERGED, _OUT_OF_ITERATIONS = -2, 0, 1
_FLATTEST, _STEEPEST = -17, 30  # binary exponents of an ordinary first gradient


class OptimizeResults(NamedTuple):
    """The last point, the objective and its gradient there, and what it took to get there.

    `status` is 0 for convergence, 1 if `maxiter` ran out, and -1 if the objective is not finite.
    For BFGS, 3 and 5 mean that the line search failed within a bracket, or found none. For L-BFGS,
    2, 3 and 4 mean `maxfun`, `maxgrad` and `ftol`, and 5 any failure of the line search.
    """

    x: NDArray
    success: NDArray
    status: NDArray
    fun: NDArray
    jac: NDArray
    hess_inv: NDArray | None
    nfev: NDArray
    njev: NDArray
    nit: NDArray


class _DenseInverse(NamedTuple):
    """The BFGS estimate of the inverse Hessian."""

    matrix: Any

    def times(self, vector: Any) -> Any:
        return self.matrix @ vector

    def scaled(self, factor: Any) -> _DenseInverse:
        return _DenseInverse(self.matrix * factor)

    def updated(self, step: Any, change: Any) -> _DenseInverse:
        scaled, image = step / inner(step, change), self.times(change)
        half = jnp.outer(scaled, 0.5 * (step + inner(change, image) * scaled) - image)
        return _DenseInverse(self.matrix + (half + half.T))


class _LimitedInverse(NamedTuple):
    """The same estimate from the last few steps, oldest first. Unused rows are zero."""

    steps: Any
    changes: Any
    weights: Any
    scale: Any

    def times(self, vector: Any) -> Any:
        def remove(q: Any, row: Any) -> tuple[Any, Any]:
            step, change, weight = row
            share = weight * inner(step, q)
            return q - share * change, share

        def restore(r: Any, row: Any) -> tuple[Any, None]:
            step, change, weight, share = row
            return r + (share - weight * inner(change, r)) * step, None

        q, shares = lax.scan(remove, vector, self[:3], reverse=True)
        return lax.scan(restore, self.scale * q, (*self[:3], shares))[0]

    def scaled(self, factor: Any) -> _LimitedInverse:
        return self._replace(scale=self.scale * factor)

    def updated(self, step: Any, change: Any) -> _LimitedInverse:
        curvature = inner(step, change)
        steps, changes, weights = (
            jnp.concatenate([old[1:], new[None]])
            for old, new in zip(self, (step, change, 1 / curvature))
        )
        length = jnp.linalg.norm(change)
        return _LimitedInverse(steps, changes, weights, curvature / length / length)


def _descend(
    objective: Callable[[Any], Any],
    x0: Any,
    inverse: Any,
    norm: Any,
    gtol: Any,
    maxiter: Any,
    most_expansions: Any,
    zoom_failure: int,
    other_stops: Callable[[Any, Any], list[tuple[Any, int]]],
) -> OptimizeResults:
    """The loop of both methods. `other_stops(decrease, nfev)` gives (test, status) pairs."""
    real = x0.real.dtype

    def evaluate(x: Any) -> tuple[Any, Any]:
        value, gradient = value_and_grad(objective)(x)
        return value.astype(real), jnp.conj(gradient)

    def judged(state: OptimizeResults, stops: list[tuple[Any, int]]) -> OptimizeResults:
        finite = jnp.isfinite(state.fun) & jnp.isfinite(state.jac).all()
        small = jnp.linalg.norm(state.jac, norm) <= gtol
        stops = [
            (~finite, -1),
            (small, _CONVERGED),
            *stops,
            (state.nit >= maxiter, _OUT_OF_ITERATIONS),
        ]
        status = jnp.select([test for test, _ in stops], [code for _, code in stops], _RUNNING)
        return state._replace(status=status, success=status == _CONVERGED)

    def iterate(carry: tuple[OptimizeResults, Any]) -> tuple[OptimizeResults, Any]:
        state, decrease = carry
        direction = -state.hess_inv.times(state.jac)  # type: ignore[union-attr]
        # Rounding can cost the estimate its definiteness.
        direction = jnp.where(inner(state.jac, direction) < 0, direction, -state.jac)
        start = Trial(jnp.zeros((), real), state.fun, inner(state.jac, direction), state.jac)
        guess = -2.02 * decrease / start.slope  # Nocedal and Wright, 3.60
        first_step = jnp.where((guess > 0) & (guess < 1), guess, 1)
        search = line_search(evaluate, state.x, direction, start, first_step, most_expansions)
        best, count = search.best, state.nfev + search.evaluations
        step, change = best.step.astype(x0.dtype) * direction, best.gradient - state.jac
        updated = state.hess_inv.updated(step, change)  # type: ignore[union-attr]
        following = state._replace(
            x=state.x + step,
            fun=best.value,
            jac=best.gradient,
            hess_inv=choose(inner(step, change) > 0, updated, state.hess_inv),
            nfev=count,
            njev=count,
            nit=state.nit + 1,
        )
        failure: Any = ~search.found, jnp.where(jnp.isinf(search.other.step), 5, zoom_failure)
        decrease = state.fun - best.value
        return judged(following, [failure, *other_stops(decrease, count)]), decrease

    value, gradient = evaluate(x0)
    one = jnp.asarray(1)
    # The identity is no start for an objective of extreme scale: steps would vanish or overflow.
    wide = jnp.promote_types(real, "float32")
    exponent = exponent_of(abs(gradient).max(initial=0).astype(wide))
    excess = jnp.where(exponent > _STEEPEST, exponent, jnp.minimum(exponent - _FLATTEST, 0))
    inverse = inverse.scaled(power_of_two(-excess, wide).astype(real))
    open_: Any = None  # until it is judged
    start = OptimizeResults(x0, open_, open_, value, gradient, inverse, one, one, one - 1)
    first = judged(start, [])
    initial = first, 0.5 * jnp.linalg.norm(gradient)
    return lax.while_loop(lambda carry: carry[0].status == _RUNNING, iterate, initial)[0]


def _bfgs(
    objective: Callable[[Any], Any],
    x0: Any,
    maxiter: Any = None,
    norm: Any = math.inf,
    gtol: Any = 1e-5,
    line_search_maxiter: Any = 10,
) -> OptimizeResults:
    if jnp.iscomplexobj(x0):
        raise TypeError("BFGS needs a real x0: minimise over the real and imaginary parts.")
    maxiter = 200 * x0.size if maxiter is None else maxiter
    inverse = _DenseInverse(jnp.eye(x0.size, dtype=x0.dtype))
    result = _descend(
        objective, x0, inverse, norm, gtol, maxiter, line_search_maxiter, 3, lambda *_: []
    )
    return result._replace(hess_inv=result.hess_inv.matrix)  # type: ignore[union-attr]


def _limited_bfgs(
    objective: Callable[[Any], Any],
    x0: Any,
    maxiter: Any = None,
    norm: Any = math.inf,
    maxcor: int = 10,
    ftol: Any = 2.220446049250313e-09,
    gtol: Any = 1e-5,
    maxfun: Any = None,
    maxgrad: Any = None,
    maxls: Any = 20,
) -> OptimizeResults:
    if maxiter is None:
        maxiter = 200 * x0.size if maxfun is None and maxgrad is None else math.inf

    def other_stops(decrease: Any, count: Any) -> list[tuple[Any, int]]:
        limits = [
            (count >= most, code) for most, code in ((maxfun, 2), (maxgrad, 3)) if most is not None
        ]
        return [*limits, (decrease < ftol, 4)]

    rows, real = jnp.zeros((maxcor, x0.size), x0.dtype), x0.real.dtype
    inverse = _LimitedInverse(rows, rows, jnp.zeros(maxcor, real), jnp.ones((), real))
    result = _descend(objective, x0, inverse, norm, gtol, maxiter, maxls, 5, other_stops)
    return result._replace(hess_inv=None)


_METHODS: dict[str, Callable[..., OptimizeResults]] = {
    "bfgs": _bfgs,
    "l-bfgs-experimental-do-not-rely-on-this": _limited_bfgs,
}


def minimize(
    fun: Callable[..., Any],
    x0: Any,
    args: tuple[Any, ...] = (),
    *,
    method: str,
    tol: float | None = None,
    options: Mapping[str, Any] | None = None,
) -> OptimizeResults:
    """Minimise the scalar `fun(x, *args)` over vectors `x`, with automatic gradients.

    The `method` "BFGS" has the options `maxiter`, `gtol`, `norm` and `line_search_maxiter`.
    `tol` is the default of `gtol`, the norm of the gradient at which to stop.
    """
    if not isinstance(args, tuple):
        raise TypeError(f"args argument to scipy.optimize.minimize must be a tuple, got {args}")
    if method.lower() not in _METHODS:
        raise ValueError(f"Method {method} not recognized. The methods are {list(_METHODS)}.")
    (x0,) = promote_dtypes_inexact(jnp.asarray(x0))
    if x0.ndim != 1:
        raise ValueError(f"x0 must be one-dimensional, got shape {x0.shape}.")
    settings = {**({} if tol is None else {"gtol": tol}), **(options or {})}
    return _METHODS[method.lower()](lambda x: fun(x, *args), x0.astype(x0.dtype), **settings)
