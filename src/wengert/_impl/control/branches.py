"""`cond` and `switch`, as users call them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wengert._impl.base import config
from wengert._impl.base.callers import for_user
from wengert._impl.base.source import api_boundary, at_user_line
from wengert._impl.control.bodies import (
    Body,
    leaf_paths,
    share_state,
    trace_body,
    trace_closed_over,
)
from wengert._impl.control.cond import cond_p
from wengert._impl.core.array import as_array, from_numpy, is_array_like
from wengert._impl.core.hitypes import flatten_lowered
from wengert._impl.core.jaxpr import Jaxpr
from wengert._impl.core.references import as_operand
from wengert._impl.core.trace import concrete_value
from wengert._impl.ops import elementwise

_ABSENT: Any = object()


def _operands(operands: tuple[Any, ...], operand: Any) -> tuple[Any, ...]:
    if operand is _ABSENT:
        return operands
    if operands:
        raise TypeError("with the `operand` keyword, no positional operands can be passed")
    return (operand,)


def _check_agreement(kind: str, names: Sequence[str], bodies: Sequence[Body]) -> None:
    first = bodies[0]
    for name, body in zip(names[1:], bodies[1:]):
        if body.out_tree != first.out_tree:
            raise TypeError(
                at_user_line(
                    f"{kind} branch outputs must have the same pytree structure, but {names[0]} "
                    f"returns {first.out_tree} and {name} returns {body.out_tree}."
                )
            )
        for i, (x, y) in enumerate(zip(first.result_types(), body.result_types())):
            if not x.matches(y):
                raise TypeError(
                    at_user_line(
                        f"{kind} branches must have equal output types, but at "
                        f"output{leaf_paths(first.out_tree)[i]}, {names[0]} gives {x.str_short()} "
                        f"and {name} gives {y.str_short()}. Cast or broadcast one of them."
                    )
                )


@for_user
def choose_branch(
    kind: str,
    index: Any,
    branches: Sequence[Callable[..., Any]],
    names: Sequence[str],
    operands: Any,
) -> Any:
    """Apply `branches[index]`, for an int32 index that is in range. `names` are for messages."""
    if not all(map(callable, branches)):
        raise TypeError(at_user_line(f"lax.{kind}: {' and '.join(names)} must be callable."))
    if config.disable_jit.value and (known := concrete_value(index)) is not None:
        return branches[int(known)](*operands)
    leaves, tree = flatten_lowered(operands)
    leaves = list(map(as_operand, leaves))
    avals = [x.aval for x in leaves]
    bodies = [trace_body(branch, tree, avals, kind, threads_state=True) for branch in branches]
    if any(x.state is not None and x.state.is_held and x.state.names for x in bodies):
        traced = [trace_closed_over(branch, tree, leaves, kind) for branch in branches]
        bodies, leaves = [body for body, _ in traced], traced[0][1]
    _check_agreement(kind, names, bodies)
    bodies = share_state(bodies)
    jaxprs = tuple(body.jaxpr for body in bodies)
    return bodies[0].apply(lambda *args: _bind(index, jaxprs, args), leaves)


def _bind(index: Any, jaxprs: tuple[Jaxpr, ...], args: Sequence[Any]) -> list[Any]:
    results = list(cond_p.bind(index, *args, branches=jaxprs))
    # An operand that every branch passes on doesn't depend on the index, so vmap needn't map it.
    for i, (first, *others) in enumerate(zip(*map(_passed_on, jaxprs))):
        if first is not None and all(other == first for other in others):
            results[i] = args[first]
    return results


def _passed_on(jaxpr: Jaxpr) -> list[int | None]:
    """For each output, the position of the input that it is, if any."""
    positions = {var: i for i, var in enumerate(jaxpr.invars)}
    return [positions.get(atom) for atom in jaxpr.outvars]


@api_boundary
@for_user
def switch(
    index: Any, branches: Sequence[Callable[..., Any]], *operands: Any, operand: Any = _ABSENT
) -> Any:
    """Apply `branches[index]` to the operands. The index may be traced, and is clamped.

    Args:
        index: An integer scalar.
        branches: Functions whose results all have one structure, and the same shapes and dtypes.
        *operands: Their arguments.
        operand: The only one, by its older name.

    Examples:
        >>> float(jax.lax.switch(1, [jnp.sin, jnp.cos], 0.0))
        1.0
    """
    operands, branches, index = _operands(operands, operand), tuple(branches), as_array(index)
    if index.ndim:
        raise TypeError(at_user_line(f"Branch index must be scalar, got shape {index.shape}."))
    if index.aval.kind not in "iu":
        raise TypeError(at_user_line(f"Index type must be an integer, got {index.dtype}."))
    if not branches:
        raise ValueError(at_user_line("Empty branch sequence"))
    if len(branches) == 1:
        return branches[0](*operands)
    last = min(len(branches) - 1, np.iinfo(index.dtype).max)
    index = elementwise.clamp(from_numpy(0, index.dtype), index, from_numpy(last, index.dtype))
    names = [f"branch {i}" for i in range(len(branches))]
    return choose_branch(
        "switch", elementwise.convert_element_type(index, np.int32), branches, names, operands
    )


@api_boundary
def cond(pred: Any, true_fun: Any, false_fun: Any, *operands: Any, operand: Any = _ABSENT) -> Any:
    """Apply `true_fun` or `false_fun` to the operands, by a scalar that may be traced.

    Both are traced, and only one runs. The old form `cond(pred, true_operand, true_fun,
    false_operand, false_fun)` works too.

    Args:
        pred: A boolean scalar, or a number that is compared with zero.
        true_fun: A function of the operands.
        false_fun: Another, whose results have the same structure, shapes and dtypes.
        *operands: Their arguments.
        operand: The only one, by its older name.

    Examples:
        >>> float(jax.jit(lambda x: jax.lax.cond(x > 0, jnp.sqrt, jnp.negative, x))(9.0))
        3.0
    """
    if (
        len(operands) == 2
        and callable(false_fun)
        and callable(operands[1])
        and not callable(true_fun)
    ):
        on_true, on_false = false_fun, operands[1]
        return cond(pred, lambda x, _: on_true(x), lambda _, y: on_false(y), true_fun, operands[0])
    if not is_array_like(pred) or (pred := as_array(pred)).aval.kind not in "biuf":
        raise TypeError(at_user_line(f"Pred must be a boolean or a real number, got {pred!r}."))
    if pred.ndim:
        raise TypeError(at_user_line(f"Pred must be a scalar, got shape {pred.shape}."))
    index = elementwise.convert_element_type(
        elementwise.convert_element_type(pred, np.bool_), np.int32
    )
    return choose_branch(
        "cond",
        index,
        (false_fun, true_fun),
        ("false_fun", "true_fun"),
        _operands(operands, operand),
    )
