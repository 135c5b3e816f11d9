"""Identity functions that stop differentiation, or the compiler's rewrites."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from wengert._impl.base.lists import merge, where
from wengert._impl.base.tree import tree_flatten, tree_map, tree_unflatten
from wengert._impl.core.array import Array
from wengert._impl.core.eager import EAGER
from wengert._impl.core.primitive import Movement, Primitive, builtin
from wengert._impl.core.trace import Tracer, state
from wengert._impl.ops.families import ANY, elementwise
from wengert._impl.ops.scalars import to_array
from wengert._impl.transforms.jvp import nonzero_flags
from wengert._impl.transforms.tangents import Zero

stop_gradient_p = elementwise(
    "stop_gradient", ANY, lambda x: x, decomposition=lambda x: x, movement=Movement.IDENTITY
)


def _stop(x: Any) -> Any:
    # A constant is staged too: what is linearised around it must not depend on its being known.
    x = to_array(x)
    is_traced = isinstance(x, Tracer) or state.trace is not EAGER
    return stop_gradient_p.bind(x) if is_traced and x.aval.kind in "fc" else x


def stop_gradient(x: Any) -> Any:
    """The pytree `x`, treated as a constant by every enclosing differentiation.

    Examples:
        >>> float(jax.grad(lambda x: x * jax.lax.stop_gradient(x))(3.0))
        3.0
    """
    return _stop(x) if isinstance(x, Array) else tree_map(_stop, x)


def _through_barrier(tangents: Sequence[Any]) -> list[Any]:
    nonzero = nonzero_flags(tangents)
    passed = optimization_barrier_p.bind(*where(tangents, nonzero))
    return merge(nonzero, passed, [t for t in tangents if type(t) is Zero])


optimization_barrier_p: Primitive = builtin(
    "optimization_barrier",
    lambda *avals: list(avals),
    multiple_results=True,
    numpy_rule=lambda *operands: operands,
    jvp=lambda primals, tangents: (
        optimization_barrier_p.bind(*primals),
        _through_barrier(tangents),
    ),
    transpose=lambda cotangents, *operands: _through_barrier(cotangents),
    batch=lambda operands, axes: (optimization_barrier_p.bind(*operands), axes),
    movement=Movement.IDENTITY,
)


def optimization_barrier(operand: Any, /) -> Any:
    """The pytree `operand`, hidden from the compiler, which fuses nothing across it."""
    leaves, treedef = tree_flatten(operand)
    return tree_unflatten(treedef, optimization_barrier_p.bind(*leaves) if leaves else [])
