"""Making explicit the values that a function closes over, for custom derivative rules."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from wengert._impl.base.lists import merge, where, where_not
from wengert._impl.base.source import api_boundary, at_user_line, function_name
from wengert._impl.base.tree import Partial, tree_flatten, tree_map
from wengert._impl.control.bodies import flatten_arrays, flatten_results, trace_body
from wengert._impl.control.custom_vjp import custom_vjp
from wengert._impl.core.array import abstractify, aval_of
from wengert._impl.core.staging import stage


@api_boundary
def closure_convert(
    fun: Callable[..., Any], *example_args: Any
) -> tuple[Callable[..., Any], list[Any]]:
    """A function `converted(*args, *hoisted)` that computes `fun(*args)`, and `hoisted`.

    Those are the values in the closure of `fun` that might be differentiated. The arguments must
    keep the structure and the types of the examples.
    """
    leaves, in_tree = tree_flatten(example_args)
    jaxpr, consts, out_tree, _ = trace_body(
        fun, in_tree, list(map(abstractify, leaves)), "closure_convert"
    )
    is_hoisted = [x.aval.kind in "fc" for x in consts]
    kept, count = where_not(consts, is_hoisted), len(example_args)

    def converted(*args: Any) -> Any:
        arrays, tree = flatten_arrays(args[:count])
        if tree != in_tree or len(args) != count + sum(is_hoisted):
            raise TypeError(
                at_user_line(
                    "The inputs to the function from closure_convert must have the pytree "
                    f"structure of the examples, {in_tree}, followed by the {sum(is_hoisted)} "
                    f"hoisted values, but got {tree_flatten(args)[1]}."
                )
            )
        return out_tree.unflatten(jaxpr(*merge(is_hoisted, args[count:], kept), *arrays))

    return converted, where(consts, is_hoisted)


def _as_pytree(pull_back: Callable[[Any], Any], result: Any) -> Partial:
    """A function of the cotangent of `result`, as a pytree whose leaves are its closure."""
    avals, in_tree = tree_flatten(tree_map(lambda x: aval_of(x).to_tangent_aval(), result))
    description, trees = f"the gradient function {function_name(pull_back)}", []

    def flat(*leaves: Any) -> list[Any]:
        pulled = pull_back(in_tree.unflatten(leaves))
        per_argument = pulled if isinstance(pulled, tuple | list) else (pulled,)
        results, tree = flatten_results(per_argument, description)
        trees.append(tree)
        return results

    jaxpr, consts = stage(flat, avals, description)
    (out_tree,) = trees
    return Partial(lambda kept, ct: out_tree.unflatten(jaxpr(*kept, *tree_flatten(ct)[0])), consts)


def custom_gradient(fun: Callable[..., Any]) -> custom_vjp[Any]:
    """A `custom_vjp` from one function that returns (result, function from its cotangent).

    That second function returns one cotangent for each argument, and may close over anything.

    Args:
        fun: The function of both.

    Examples:
        >>> straight_through = jax.custom_gradient(lambda x: (jnp.round(x), lambda t: t))
        >>> float(jax.grad(straight_through)(0.3))
        1.0
    """

    @functools.wraps(fun)
    def primal(*args: Any, **kwargs: Any) -> Any:
        return fun(*args, **kwargs)[0]

    def forward(*args: Any) -> tuple[Any, Partial]:
        result, pull_back = fun(*args)
        return result, _as_pytree(pull_back, result)

    wrapped: custom_vjp[Any] = custom_vjp(primal)
    wrapped.defvjp(forward, lambda pull_back, cotangent: pull_back(cotangent))
    return wrapped
