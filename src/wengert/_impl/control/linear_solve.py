"""Matrix-free linear solves, differentiated implicitly rather than through the solver."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from wengert._impl.base.lists import split_list
from wengert._impl.base.tree import PyTreeDef, tree_flatten, treedef_tuple
from wengert._impl.control.bodies import Body, higher_order, share_consts, trace_body
from wengert._impl.core.array import as_array
from wengert._impl.core.avals import ShapedArray
from wengert._impl.core.jaxpr import Jaxpr
from wengert._impl.core.staging import stage_closed
from wengert._impl.ops.elementwise import neg
from wengert._impl.transforms.batching import BatchAxis, batch_jaxpr, place_batch
from wengert._impl.transforms.jvp import jvp_flat, nonzero_flags
from wengert._impl.transforms.partial_eval import partial_eval_flat
from wengert._impl.transforms.tangents import (
    UndefinedPrimal,
    Zero,
    add_tangents,
    instantiate_zeros,
    zero_tangent,
)
from wengert._impl.transforms.transpose import backward_pass


def check_solution(
    name: str, body: Body, tree: PyTreeDef, avals: Sequence[ShapedArray], has_aux: bool = False
) -> None:
    """Check that the function `name` gives a `tree` of `avals`, before any auxiliary data."""
    found = body.out_tree
    if has_aux:
        if len(found.children()) != 2:
            raise ValueError(f"With has_aux=True, {name}() must return a pair, got {found}.")
        found = found.children()[0]
    if found != tree:
        raise TypeError(f"{name}() output pytree structure must match {tree}, got {found}.")
    given = body.jaxpr.out_avals[: len(avals)]
    if any(x.shape != y.shape for x, y in zip(given, avals)):
        raise ValueError(
            f"{name}() output shapes must match {[x.shape for x in avals]}, "
            f"got {[x.shape for x in given]}."
        )
    if any(x.dtype != y.dtype for x, y in zip(given, avals)):
        raise TypeError(
            f"{name}() output dtypes must match {[x.dtype.name for x in avals]}, "
            f"got {[x.dtype.name for x in given]}."
        )


def _apply_transposed(matvec: Jaxpr, consts: Sequence[Any], vector: Sequence[Any]) -> list[Any]:
    # Where devices have matrices or vectors of their own, each transposes its own.
    types = zip(matvec.in_avals[len(consts) :], matvec.out_avals, vector)
    avals = [x.with_varying(x.varying | y.varying | z.aval.varying) for x, y, z in types]
    rest = partial_eval_flat(lambda *x: matvec(*consts, *x), avals, [True] * len(avals))
    pulled = backward_pass(rest.jaxpr, [*rest.residuals, *map(UndefinedPrimal, avals)], vector)
    return list(map(instantiate_zeros, pulled))


def custom_linear_solve(
    matvec: Callable[[Any], Any],
    b: Any,
    solve: Callable[[Callable[[Any], Any], Any], Any],
    transpose_solve: Callable[[Callable[[Any], Any], Any], Any] | None = None,
    symmetric: bool = False,
    has_aux: bool = False,
) -> Any:
    """`solve(matvec, b)`, with the derivative that the equation `matvec(x) == b` implies.

    Args:
        matvec: A linear function, which may close over what is differentiated.
        b: The right-hand side.
        solve: The solver, which is never differentiated.
        transpose_solve: A solver for the transposed function, which reverse mode needs.
        symmetric: Whether `matvec` is its own transpose, so that `solve` serves for both.
        has_aux: Whether both solvers return a pair of the solution and data that is not
            differentiated.

    Examples:
        >>> def inverse(a):
        ...     solve = lambda matvec, b: b / matvec(1.0)
        ...     return jax.lax.custom_linear_solve(lambda x: a * x, 1.0, solve, symmetric=True)
        >>> float(jax.grad(inverse)(2.0))
        -0.25
    """
    leaves, tree = tree_flatten(b)
    leaves = list(map(as_array, leaves))
    avals = [x.aval for x in leaves]

    def traced(name: str, function: Callable[[Any], Any], has_aux: bool) -> Body:
        body = trace_body(function, treedef_tuple([tree]), avals, "custom_linear_solve")
        check_solution(name, body, tree, avals, has_aux)
        return body

    def vecmat(y: Any) -> Any:
        return tree.unflatten(_apply_transposed(product.jaxpr, product.consts, tree_flatten(y)[0]))

    product = traced("matvec", lambda x: matvec(x), False)
    bodies = [product, traced("solve", lambda b: solve(matvec, b), has_aux)]
    if transpose_solve is not None:
        adjoint = matvec if symmetric else vecmat
        bodies.append(traced("transpose_solve", lambda b: transpose_solve(adjoint, b), has_aux))
    jaxprs, consts = share_consts(bodies)
    results = linear_solve_p.bind(
        *consts,
        *leaves,
        matvec=jaxprs[0],
        solve=jaxprs[1],
        transpose_solve=jaxprs[-1] if symmetric or transpose_solve is not None else None,
        symmetric=bool(symmetric),
    )
    return bodies[1].out_tree.unflatten(results)


def _solve(*args: Any, solve: Jaxpr, **params: Any) -> list[Any]:
    return solve(*args)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
    matvec = params["matvec"]
    size = len(matvec.outvars)
    count = len(primals) - size
    results = linear_solve_p.bind(*primals, **params)
    consts, (consts_dot, change) = primals[:count], split_list(tangents, [count])
    if any(nonzero_flags(consts_dot)):
        _, products = jvp_flat(lambda *consts: matvec(*consts, *results[:size]), consts, consts_dot)
        change = [
            x if type(y) is Zero else add_tangents(x, neg(y)) for x, y in zip(change, products)
        ]
    if any(nonzero_flags(change)):
        change = linear_solve_p.bind(*consts, *map(instantiate_zeros, change), **params)[:size]
    return results, [*change, *map(zero_tangent, results[size:])]


def transposed(matvec: Jaxpr) -> Jaxpr:
    """The transpose of a linear map of its last inputs."""
    count = len(matvec.invars) - len(matvec.outvars)
    apply = lambda *x: _apply_transposed(matvec, x[:count], x[count:])
    return matvec.memoize("vecmat", lambda: stage_closed(apply, matvec.in_avals))


def _transpose(
    cotangents: Sequence[Any],
    *args: Any,
    matvec: Jaxpr,
    solve: Jaxpr,
    transpose_solve: Jaxpr | None,
    symmetric: bool,
) -> list[Any]:
    if transpose_solve is None:
        raise TypeError(
            "transpose_solve required for backwards mode automatic differentiation of "
            "custom_linear_solve"
        )
    size = len(matvec.outvars)
    count = len(args) - size
    pulled = linear_solve_p.bind(
        *args[:count],
        *map(instantiate_zeros, cotangents[:size]),
        matvec=matvec if symmetric else transposed(matvec),
        solve=transpose_solve,
        transpose_solve=solve,
        symmetric=symmetric,
    )
    return [None] * count + pulled[:size]


def _batch(axis: BatchAxis, args: Sequence[Any], axes: Sequence[Any], **params: Any) -> Any:
    jaxprs = {key: value for key, value in params.items() if isinstance(value, Jaxpr)}
    if all(x is None for x in axes) and not axis.is_used_by(*jaxprs.values()):
        return linear_solve_p.bind(*args, **params), [None] * len(params["solve"].outvars)
    size = len(params["matvec"].outvars)
    count = len(args) - size
    vector = [
        place_batch(x, position, axis.size) for x, position in zip(args[count:], axes[count:])
    ]
    for key, jaxpr in jaxprs.items():
        everything = [True] * len(jaxpr.outvars)
        params[key], _ = batch_jaxpr(jaxpr, axis, [*axes[:count], *[0] * size], everything)
    results = linear_solve_p.bind(*args[:count], *vector, **params)
    return results, [0] * len(results)


# The operands are what the three jaxprs closed over, which they all take, and then b.
linear_solve_p = higher_order(
    "custom_linear_solve",
    lambda *avals, solve, **params: solve.out_avals,
    decomposition=_solve,
    eager_rule=_solve,
    jvp=_jvp,
    transpose=_transpose,
    axis_batch=_batch,
)
