"""Operations that annotate a program without changing what it computes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from wengert._impl.base import dtypes
from wengert._impl.base.tree import tree_leaves, tree_map
from wengert._impl.core.array import Array, from_numpy
from wengert._impl.core.avals import AbstractValue
from wengert._impl.core.effects import Effect
from wengert._impl.core.primitive import Movement, Primitive, builtin
from wengert._impl.ops.barrier import optimization_barrier_p
from wengert._impl.ops.families import ANY, elementwise
from wengert._impl.ops.scalars import to_array

copy_p = elementwise(
    "copy",
    ANY,
    np.copy,
    lambda t, r, x: t,
    movement=Movement.IDENTITY,
    decomposition=lambda x: x,
    transpose=lambda t, x: [t],
)

name_p = elementwise("name", ANY, lambda x, *, name: x, lambda tangent, *_, name: tangent)
name_p.shape_rule = name_p.decomposition = lambda x, *, name: x
name_p.movement = Movement.IDENTITY
name_p.transpose = lambda cotangent, x, *, name: [cotangent]

OVER_GAPS = "over_eigenvalue_gaps"  # names a tangent that is infinite where values repeat


def stage(x: Any, /) -> Any:
    """`x` as a value of the current trace: a tracer under `jit`, and an array otherwise."""
    return tree_map(lambda leaf: copy_p.bind(to_array(leaf)), x)


def create_token(_: Any = None) -> Array:
    """A token, which is an empty array. Effects run in program order with or without tokens."""
    return from_numpy(np.zeros(0, np.bool_))


class AbstractToken(AbstractValue):
    """Calling it gives the type of a token. That is an array's, so the class has no instances."""

    def __new__(cls) -> Any:
        return create_token().aval


def after_all(*operands: Any) -> Any:
    """A token that follows all the given ones."""
    return optimization_barrier_p.bind(create_token(), *operands)[0]


_KEEP = frozenset([Effect()])

dce_sink_p: Primitive = builtin(
    "dce_sink",
    lambda x: [],
    multiple_results=True,
    effects_rule=lambda x: _KEEP,
    numpy_rule=lambda x: [],
    decomposition=lambda x: [],
    jvp=lambda primals, tangents: (dce_sink_p.bind(*primals), []),
    batch=lambda operands, axes: (dce_sink_p.bind(*operands), []),
)


def dce_sink(val: Any, *, prevent_mlir_dce: bool = False) -> None:
    """Keep the equations that compute `val` in the jaxpr, though nothing uses them.

    `prevent_mlir_dce` is a hint: the compiler drops unused values either way.
    """
    for leaf in tree_leaves(val):
        dce_sink_p.bind(leaf)


def composite(decomposition: Callable[..., Any], name: str, version: int = 0) -> Callable[..., Any]:
    """`decomposition`, which is always inlined: its name and version are hints."""

    @functools.wraps(decomposition)
    def call(*args: Any, **attributes: Any) -> Any:
        return decomposition(*tree_map(to_array, args), **attributes)

    return call


def dtype(x: Any) -> Any:
    """The canonical dtype of a value."""
    return dtypes.dtype_and_weak(x)[0]
