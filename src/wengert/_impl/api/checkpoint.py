"""`checkpoint`, and ways to see what a backward pass keeps."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar, overload

from wengert._impl.api.arguments import StaticSplit, as_indices, check_callable, resolve_selection
from wengert._impl.api.jaxprs.raising import PresentedPolicy
from wengert._impl.base.source import api_boundary, at_user_line, function_name, wraps
from wengert._impl.control.bodies import flatten_results, trace_closed_over
from wengert._impl.control.checkpoint import remat_p
from wengert._impl.control.policies import Policy, name_p
from wengert._impl.core.array import abstractify
from wengert._impl.core.avals import ShapedArray
from wengert._impl.core.constants import constant_p
from wengert._impl.core.jaxpr import Equation, Literal
from wengert._impl.core.references import as_operand
from wengert._impl.core.staging import stage
from wengert._impl.transforms.transpose import linearize_flat

_P = ParamSpec("_P")
_R = TypeVar("_R")


@overload
def checkpoint(fun: Callable[_P, _R], **options: Any) -> Callable[_P, _R]: ...
@overload
def checkpoint(**options: Any) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]: ...
def checkpoint(  # type: ignore[misc]
    fun: Callable[..., Any] | None = None,
    *,
    prevent_cse: bool | Sequence[bool] = True,
    policy: Policy | None = None,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    concrete: bool = False,
) -> Callable[..., Any]:
    """Make the backward pass compute the intermediate values of `fun` again, to save memory.

    For long loops, `memory_budget` does this with no change to the program.

    Args:
        fun: The function. Without it, this gives a decorator.
        prevent_cse: Whether to stop the compiler from merging the two computations. It can be False
            in the body of a `scan`.
        policy: Which values to keep all the same: one of `checkpoint_policies`.
        static_argnums: Positions of arguments that stay Python values.
        static_argnames: The same, by name.
        concrete: It must be False. Use `static_argnums`.

    Returns:
        A function with the same results and derivatives.

    Examples:
        >>> layer = jax.checkpoint(lambda x: jnp.sin(jnp.sin(x)))
        >>> float(jax.grad(layer)(0.0))
        1.0
    """
    if concrete:
        raise NotImplementedError(
            "The 'concrete' option of checkpoint is not supported: use `static_argnums` for the "
            "arguments whose values the function needs."
        )
    if fun is None:
        return functools.partial(
            checkpoint,
            prevent_cse=prevent_cse,
            policy=policy,
            static_argnums=static_argnums,
            static_argnames=static_argnames,
        )
    check_callable(fun)
    required = as_indices(static_argnums)
    named, names = resolve_selection(fun, None, static_argnames, "static")
    barrier = any(prevent_cse) if isinstance(prevent_cse, Sequence) else bool(prevent_cse)

    shown = policy and PresentedPolicy(policy)

    @wraps(fun)
    @api_boundary
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        if any(not -len(args) <= i < len(args) for i in required):
            raise ValueError(
                at_user_line(
                    f"The `static_argnums` of checkpoint must be in range for {len(args)} "
                    f"positional arguments, but got {static_argnums}."
                )
            )
        split = StaticSplit(fun, required + named, names, args, kwargs)
        arrays = split.converted(as_operand)
        body = split.trace([x.aval for x in arrays], "checkpoint")
        if body.state is not None and body.state.is_held and body.state.names:
            body, arrays = trace_closed_over(split.call, split.tree, arrays, "checkpoint")
        params = {"policy": shown, "prevent_cse": barrier, "differentiated": False}
        return body.apply(functools.partial(remat_p.bind, jaxpr=body.jaxpr, **params), arrays)

    return checkpointed


def _describe(eqn: Equation) -> str:
    if eqn.primitive is constant_p:
        return "from a constant"
    if eqn.primitive is name_p:
        return f"named '{eqn.params['name']}' from {eqn.source_info}"
    if eqn.primitive.is_transparent_call:
        return f"output of jitted function '{eqn.params['name']}' from {eqn.source_info}"
    return f"output of {eqn.primitive} from {eqn.source_info}"


@api_boundary
def saved_residuals(
    f: Callable[..., Any], *args: Any, **kwargs: Any
) -> list[tuple[ShapedArray, str]]:
    """The type and the origin of each value that the backward pass of `f` would keep."""
    split = StaticSplit(f, (), (), args, kwargs)
    description = f"the function {function_name(f)} for saved_residuals"

    def flat(*leaves: Any) -> list[Any]:
        return flatten_results(split.call(*split.tree.unflatten(leaves)), description)[0]

    jaxpr, consts = stage(
        lambda *leaves: linearize_flat(flat, leaves).residuals,
        split.converted(abstractify),
        description,
    )
    origins = ["from a constant"] * len(consts) + [f"from the argument {x}" for x in split.names()]
    kept = set(jaxpr.outvars)
    return [
        *((x.aval, "from a literal") for x in jaxpr.outvars if type(x) is Literal),
        *((var.aval, origin) for var, origin in zip(jaxpr.invars, origins) if var in kept),
        *((var.aval, _describe(eqn)) for eqn in jaxpr.eqns for var in eqn.outvars if var in kept),
    ]


def print_saved_residuals(f: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    """Print `saved_residuals`, one to a line."""
    for aval, origin in saved_residuals(f, *args, **kwargs):
        print(aval.str_short(short_dtypes=True), origin)
