"""Krylov methods, after Barrett et al., "Templates for the solution of linear systems" (1994).

They work on one flat vector, which holds all the leaves of the user's pytree.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import wengert.numpy as jnp
from wengert._impl.base import dtypes
from wengert._impl.base.tree import tree_flatten, tree_leaves, tree_map
from wengert._impl.control.linear_solve import custom_linear_solve
from wengert._impl.control.loops import while_loop
from wengert._impl.core.staging import stage
from wengert._impl.ops.linalg.matrices import cast, conj, is_complex, real, where
from wengert._impl.ops.linalg.triangular import triangular_solve
from wengert._impl.ops.slicing import split
from wengert.numpy._norms import norm
from wengert.numpy._promotion import convert

Operator = Callable[[Any], Any]


def _as_function(operator: Any) -> Operator:
    if callable(operator):
        return operator
    shape = getattr(operator, "shape", None)
    if not hasattr(operator, "__matmul__"):
        raise TypeError(f"A linear operator must be a function or a matrix, got {type(operator)}.")
    if shape is not None and (len(shape) != 2 or shape[0] != shape[1]):
        raise ValueError(f"A linear operator must be a square matrix, but has shape {shape}.")
    return lambda x: operator @ x


def _ratio(x: Any, y: Any) -> Any:
    """`x / y`, but 0 at a breakdown, where `y` is 0."""
    return where(y == 0, 0, x / y)


def _solve(
    method: Callable[..., Any],
    A: Any,
    b: Any,
    x0: Any,
    tol: Any,
    atol: Any,
    maxiter: Any,
    M: Any,
    is_hermitian: bool = False,
) -> Any:
    matvec, precondition = _as_function(A), (lambda x: x) if M is None else _as_function(M)
    leaves, tree = tree_flatten(tree_map(jnp.asarray, b))
    leaves = [convert(x, dtypes.canonicalize_dtype(dtypes.to_inexact(x.dtype))) for x in leaves]
    # A complex or a wider operator makes the solution so too.
    image, _ = stage(lambda *x: tree_leaves(matvec(tree.unflatten(x))), [x.aval for x in leaves])
    if len(image.outvars) == len(leaves):
        leaves = [
            cast(x, jnp.promote_types(x.dtype, y.dtype)) for x, y in zip(leaves, image.out_avals)
        ]
    shapes, dtype = [x.shape for x in leaves], jnp.result_type(*leaves)
    if x0 is not None:
        guesses, guess_tree = tree_flatten(x0)
        if guess_tree != tree:
            raise ValueError(f"x0 and b must have matching tree structure: {guess_tree} vs {tree}")
        if (given := list(map(jnp.shape, guesses))) != shapes:
            raise ValueError(f"arrays in x0 and b must have matching shapes: {given} vs {shapes}")
    limit = 10 * sum(x.size for x in leaves) if maxiter is None else maxiter

    def pack(value: Any) -> Any:
        return jnp.concatenate([cast(jnp.ravel(x), dtype) for x in tree_leaves(value)])

    def unpack(vector: Any) -> Any:
        pieces = zip(split(vector, [x.size for x in leaves]), leaves)
        return tree.unflatten(
            [cast(x if is_complex(y) else real(x), y.dtype).reshape(y.shape) for x, y in pieces]
        )

    def solver(matvec: Operator, b: Any) -> Any:
        b = pack(b)
        size = norm(b)
        # Derivatives are solved for from the same guess, and are often zero.
        guess = jnp.zeros_like(b) if x0 is None else where(size == 0, 0, pack(x0))
        flat = [lambda x, f=f: pack(f(unpack(x))) for f in (matvec, precondition)]
        x = method(*flat, b, guess, jnp.maximum(tol * size, atol), limit)
        return unpack(where(size != size, jnp.nan, x))

    symmetric = is_hermitian and dtypes.kind(dtype) != "c"
    return custom_linear_solve(matvec, tree.unflatten(leaves), solver, solver, symmetric)


def _iterate(
    step: Callable[..., tuple[Any, ...]], start: tuple[Any, ...], goal: Any, limit: Any
) -> Any:
    """Step a state that begins with the solution and its residual, until that is small enough."""

    def goes_on(carry: Any) -> Any:
        count, (_, residual, *_) = carry
        return (norm(residual) > goal) & (count < limit)

    _, (x, residual, *_) = while_loop(
        goes_on, lambda carry: (carry[0] + 1, step(*carry[1])), (0, start)
    )
    return where(jnp.isnan(residual).any(), jnp.nan, x)


def _cg(A: Operator, M: Operator, b: Any, x: Any, goal: Any, limit: Any) -> Any:
    def step(x: Any, r: Any, p: Any, rho: Any) -> tuple[Any, ...]:
        q = A(p)
        alpha = _ratio(rho, jnp.vdot(p, q))
        r = r - alpha * q
        z = M(r)
        new_rho = jnp.vdot(r, z)
        return x + alpha * p, r, z + _ratio(new_rho, rho) * p, new_rho

    r = b - A(x)
    z = M(r)
    return _iterate(step, (x, r, z, jnp.vdot(r, z)), goal, limit)


def _bicgstab(A: Operator, M: Operator, b: Any, x: Any, goal: Any, limit: Any) -> Any:
    def step(x: Any, r: Any, p: Any, shadow: Any) -> tuple[Any, ...]:
        rho, direction = jnp.vdot(shadow, r), M(p)
        v = A(direction)
        alpha = _ratio(rho, jnp.vdot(shadow, v))
        s = r - alpha * v
        correction = M(s)
        t = A(correction)
        omega = where(norm(s) <= goal, 0, _ratio(jnp.vdot(t, s), jnp.vdot(t, t)))
        r = s - omega * t
        new_rho = jnp.vdot(shadow, r)
        p = r + _ratio(new_rho, rho) * _ratio(alpha, omega) * (p - omega * v)
        # After a breakdown, start afresh from the present residual.
        shadow = where((new_rho == 0) | (omega == 0), r, shadow)
        return x + alpha * direction + omega * correction, r, p, shadow

    r = b - A(x)
    return _iterate(step, (x, r, r, r), goal, limit)


def _gmres(
    A: Operator,
    M: Operator,
    b: Any,
    x: Any,
    goal: Any,
    limit: Any,
    *,
    restart: int,
    stops_early: bool,
) -> Any:
    restart, dtype = min(restart, b.size), b.dtype
    index, eps = jnp.arange(restart + 1), float(dtypes.finfo(dtype).eps)

    def extend(state: tuple[Any, ...]) -> tuple[Any, ...]:
        """Add a basis vector. The rotations, as one matrix, keep Arnoldi's matrix triangular."""
        k, basis, triangle, rotations, _ = state
        w = M(A(basis[k]))
        before, column = norm(w), jnp.zeros(restart + 1, dtype)
        for _ in range(2):  # Gram-Schmidt twice is enough
            overlaps = conj(basis) @ w
            w, column = w - overlaps @ basis, column + overlaps
        length = norm(w)
        is_exhausted = length <= eps * before
        column = rotations @ column
        radius = cast(jnp.hypot(abs(column[k]), length), dtype)
        length = cast(length, dtype)
        cosine, sine = _ratio(column[k], radius), _ratio(length, radius)
        upper, lower = rotations[k], rotations[k + 1]
        rotations = rotations.at[k].set(conj(cosine) * upper + sine * lower)
        rotations = rotations.at[k + 1].set(cosine * lower - sine * upper)
        column = where(index == k, where(radius == 0, 1, radius), column)
        basis = basis.at[k + 1].set(_ratio(w, length))
        return k + 1, basis, triangle.at[:, k].set(column), rotations, is_exhausted

    def cycle(x: Any, r: Any) -> tuple[Any, Any]:
        z = M(r)
        size, fraction = cast(norm(z), dtype), goal / norm(r) if stops_early else 0

        def goes_on(state: tuple[Any, ...]) -> Any:
            k, _, _, rotations, is_exhausted = state
            return (k < restart) & ~is_exhausted & (abs(rotations[k, 0]) > fraction)

        basis = jnp.zeros((restart + 1, b.size), dtype).at[0].set(_ratio(z, size))
        eye = jnp.eye(restart + 1, dtype=dtype)
        k, basis, triangle, rotations, _ = while_loop(goes_on, extend, (0, basis, eye, eye, False))
        target = where(index < k, size * rotations[:, 0], 0)
        x = x + triangular_solve(triangle, target, left_side=True) @ basis
        return x, b - A(x)

    return _iterate(cycle, (x, b - A(x)), goal, limit)


def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
) -> tuple[Any, None]:
    """Solve `A x = b` by conjugate gradients, for a Hermitian positive definite `A`.

    `A` and the preconditioner `M` are matrices or functions, and `b` may be a pytree. It stops when
    the residual's norm is at most `max(tol * norm(b), atol)`. Returns the solution and None.
    Derivatives come from further solves, so they are right only if these converge.
    """
    return _solve(_cg, A, b, x0, tol, atol, maxiter, M, is_hermitian=True), None


def bicgstab(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
) -> tuple[Any, None]:
    """Like `cg`, by stabilised biconjugate gradients, for any square `A`."""
    return _solve(_bicgstab, A, b, x0, tol, atol, maxiter, M), None


def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: float = 1e-5,
    atol: float = 0.0,
    restart: int = 20,
    maxiter: int | None = None,
    M: Any = None,
    solve_method: str = "batched",
) -> tuple[Any, Any]:
    """Like `cg`, by up to `maxiter` cycles of `restart` steps of GMRES, for any square `A`.

    Only the "incremental" method may stop within a cycle. The second result is -1 if the solution
    holds NaN, and otherwise 0.
    """
    if solve_method not in ("incremental", "batched"):
        raise ValueError(
            f"invalid solve_method {solve_method}, must be either 'incremental' or 'batched'"
        )
    if restart < 1:
        raise ValueError(f"restart must be positive, got {restart}.")
    method = functools.partial(_gmres, restart=restart, stops_early=solve_method == "incremental")
    x = _solve(method, A, b, x0, tol, atol, maxiter, M)
    return x, jnp.where(jnp.stack([jnp.isnan(leaf).any() for leaf in tree_leaves(x)]).any(), -1, 0)
