"""Roots of functions, differentiated by the implicit function theorem."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from wengert._impl.base.tree import tree_flatten, treedef_tuple
from wengert._impl.control.bodies import share_consts, trace_body
from wengert._impl.control.custom_jvp import custom_jvp
from wengert._impl.control.linear_solve import check_solution
from wengert._impl.core.array import as_array
from wengert._impl.ops.elementwise import neg
from wengert._impl.ops.partition_casts import conform
from wengert._impl.transforms.jvp import jvp_flat, pad_with_zeros
from wengert._impl.transforms.tangents import SymbolicZero, Zero, instantiate_zeros
from wengert._impl.transforms.transpose import linearize_flat


def custom_root(
    f: Callable[[Any], Any],
    initial_guess: Any,
    solve: Callable[[Callable[[Any], Any], Any], Any],
    tangent_solve: Callable[[Callable[[Any], Any], Any], Any],
    has_aux: bool = False,
) -> Any:
    """`solve(f, initial_guess)`, with the derivative that the equation `f(x) == 0` implies.

    Args:
        f: A function of `x`, which may close over what is differentiated.
        initial_guess: Where to start.
        solve: The solver, which is never differentiated.
        tangent_solve: `tangent_solve(g, y)` solves `g(x) == y` for `g`, the linearisation of `f` at
            the root.
        has_aux: Whether `solve` returns a pair of the root and data that is not differentiated.

    Examples:
        >>> def newton(f, x):
        ...     return jax.lax.fori_loop(0, 20, lambda _, x: x - f(x) / jax.grad(f)(x), x)
        >>> def root(a):
        ...     divide = lambda g, y: y / g(1.0)
        ...     return jax.lax.custom_root(lambda x: x * x - a, 1.0, newton, divide)
        >>> float(jax.grad(root)(4.0))
        0.25
    """
    leaves, tree = tree_flatten(initial_guess)
    leaves = list(map(as_array, leaves))
    avals, one = [x.aval for x in leaves], treedef_tuple([tree])
    function = trace_body(lambda x: f(x), one, avals, "custom_root")
    if function.out_tree != tree:
        raise TypeError(f"f() output pytree structure must match {tree}, got {function.out_tree}.")
    solver = trace_body(lambda x: solve(f, x), one, avals, "custom_root")
    check_solution("solve", solver, tree, avals, has_aux)
    types = zip(avals, function.jaxpr.out_avals, solver.jaxpr.out_avals)
    avals = [x.with_varying(x.varying | y.varying | z.varying) for x, y, z in types]

    def solve_linearized(point: Any, change: Any) -> Any:
        linear = linearize_flat(
            lambda *x: function.jaxpr(*function.consts, *x), tree_flatten(point)[0]
        )

        def derivative(x: Any) -> Any:
            nonzero = linear.jaxpr(*linear.residuals, *tree_flatten(x)[0])
            tangents = pad_with_zeros(linear.results, linear.nonzero_out, nonzero)
            return tree.unflatten(list(map(instantiate_zeros, tangents)))

        return tangent_solve(derivative, change)

    two = treedef_tuple([tree, tree])
    tangent_solver = trace_body(
        solve_linearized, two, avals + function.jaxpr.out_avals, "custom_root"
    )
    check_solution("tangent_solve", tangent_solver, tree, avals)
    (residual, find, find_tangent), consts = share_consts([function, solver, tangent_solver])

    @custom_jvp
    def root(consts: Sequence[Any], guess: Sequence[Any]) -> list[Any]:
        results = find(*consts, *guess)
        return [*map(conform, results, avals), *results[len(avals) :]]

    def root_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
        results, consts = root(*primals), primals[0]
        point, aux = results[: len(avals)], results[len(avals) :]
        consts_dot = [Zero(x.aval) if type(x) is SymbolicZero else x for x in tangents[0]]
        _, change = jvp_flat(lambda *consts: residual(*consts, *point), consts, consts_dot)
        steps = find_tangent(*consts, *point, *map(instantiate_zeros, change))
        return results, [*map(neg, steps), *map(SymbolicZero.from_primal_value, aux)]

    root.defjvp(root_jvp, symbolic_zeros=True)
    return solver.out_tree.unflatten(root(consts, leaves))
