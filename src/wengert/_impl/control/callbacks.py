"""Calls of the user's Python functions from inside transformed and compiled code."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from wengert._impl.base import config, dtypes
from wengert._impl.base.errors import JaxRuntimeError
from wengert._impl.base.lists import merge, where, where_not
from wengert._impl.base.source import api_boundary, at_user_line, function_name
from wengert._impl.base.tree import tree_flatten, tree_leaves
from wengert._impl.core.array import ConcreteArray, as_array, is_array_like
from wengert._impl.core.avals import ShapedArray, shaped, unmapped_aval
from wengert._impl.core.eager import EAGER
from wengert._impl.core.primitive import Primitive, builtin
from wengert._impl.core.trace import state
from wengert._impl.ops.foreign import HOST_EFFECT, HostFunction, foreign_call
from wengert._impl.transforms.batching import Axis, batch_size, place_batch

VMAP_METHODS = (
    "sequential",
    "sequential_unrolled",
    "expand_dims",
    "broadcast_all",
    "legacy_vectorized",
)

Avals = tuple[ShapedArray, ...]


class Callback:
    """A function from flat NumPy arrays to others, as the parameter of an equation."""

    def __init__(self, name: str, function: Callable[..., Sequence[Any]]) -> None:
        self.name, self.function = name, function

    def __repr__(self) -> str:
        return self.name


@contextmanager
def _outside_transformations() -> Iterator[None]:
    previous = state.trace, state.axis_sizes, state.source
    state.trace, state.axis_sizes, state.source = EAGER, (), None
    try:
        yield
    finally:
        state.trace, state.axis_sizes, state.source = previous


def _storage_of(result: Any) -> np.ndarray:
    if isinstance(result, ConcreteArray):
        return result.storage
    value = np.asarray(result)
    return value.astype(dtypes.canonicalize_dtype(value.dtype), copy=False)


def flatten_call(
    function: Callable[..., Any], args: Any, kwargs: Any, has_results: bool = True
) -> tuple[Callback, list[Any]]:
    """`function` on flat arrays, and its operands. Leaves that are no arrays reach it unchanged."""
    if not callable(function):
        raise TypeError(at_user_line(f"A callback must be callable, but got {function!r}."))
    leaves, tree = tree_flatten((args, kwargs))
    traced = list(map(is_array_like, leaves))
    operands, others = list(map(as_array, where(leaves, traced))), where_not(leaves, traced)
    element_types, x64 = [x.dtype for x in operands], config.enable_x64.value

    def flat(*values: np.ndarray) -> list[np.ndarray]:
        arrays = [
            ConcreteArray(shaped(x.shape, dtype), x) for x, dtype in zip(values, element_types)
        ]
        given, keywords = tree.unflatten(merge(traced, arrays, others))
        # The flag is per thread, and this may be one of the pool's.
        with _outside_transformations(), config.enable_x64(x64):
            results = function(*given, **keywords)
            return list(map(_storage_of, tree_leaves(results))) if has_results else []

    return Callback(function_name(function), flat), operands


def _reporting(callback: Callback, has_effect: bool) -> HostFunction:
    """A host function whose failure is that of the program which called it."""

    def call(*values: np.ndarray) -> Sequence[Any]:
        try:
            return callback.function(*values)
        except Exception as error:
            raise JaxRuntimeError(
                f"The callback {callback.name} raised {type(error).__name__}: {error}"
            ) from error

    return HostFunction(call, has_effect)


def _in_turn(
    primitive: Primitive,
    args: Sequence[Any],
    axes: Sequence[Axis],
    *,
    callback: Callback,
    result_avals: Avals,
    **params: Any,
) -> tuple[list[Any], list[Axis]]:
    """A batching rule that leaves compiled code once, and then calls back for each element."""
    size, one = batch_size(args, axes), HostFunction(callback.function)
    stacked = tuple(unmapped_aval(size, 0, aval) for aval in result_avals)

    def looped(*values: np.ndarray) -> list[np.ndarray]:
        stacks = [np.empty(aval.shape, dtypes.storage_dtype(aval.dtype)) for aval in stacked]
        rows = [x if axis is None else np.moveaxis(x, axis, 0) for x, axis in zip(values, axes)]
        for i in range(size):
            elements = [x if axis is None else x[i, ...] for x, axis in zip(rows, axes)]
            for stack, result in zip(stacks, one.evaluate(elements, result_avals)):
                stack[i] = result
        return stacks

    results = primitive.bind(
        *args, callback=Callback(callback.name, looped), result_avals=stacked, **params
    )
    return results, [0] * len(results)


def _callback_primitive(name: str, has_effect: bool, **rules: Any) -> Primitive:
    def evaluate(*args: Any, callback: Callback, result_avals: Avals, **params: Any) -> list[Any]:
        # With no results to give, an eager call is a plain Python call, and raises as one.
        plain = name == "debug_callback" and state.trace is EAGER
        target = HostFunction(callback.function) if plain else _reporting(callback, has_effect)
        results = target.evaluate([x.storage for x in args], result_avals)
        return [ConcreteArray(aval, x.copy()) for aval, x in zip(result_avals, results)]

    def lower(*args: Any, callback: Callback, result_avals: Avals, **params: Any) -> list[Any]:
        return foreign_call(_reporting(callback, has_effect), args, result_avals)

    return builtin(
        name,
        lambda *avals, result_avals, **params: list(result_avals),
        multiple_results=True,
        is_callback=True,
        needs_host=True,
        effects_rule=(lambda *avals, **params: frozenset([HOST_EFFECT])) if has_effect else None,
        eager_rule=evaluate,
        decomposition=lower,
        **rules,
    )


def _refuse_derivative(kind: str) -> Callable[..., NoReturn]:
    def rule(*args: Any, callback: Callback, **params: Any) -> NoReturn:
        raise ValueError(
            at_user_line(
                f"{kind} callbacks do not support JVP or transposition: the derivative of "
                f"{callback.name} is unknown. Give one with `custom_jvp` or `custom_vjp`."
            )
        )

    return rule


def _batch_pure(args: Any, axes: Any, *, vmap_method: str | None, **params: Any) -> Any:
    if vmap_method is None:
        raise NotImplementedError(
            at_user_line(
                "vmap is only supported for the pure_callback primitive when vmap_method is one "
                f"of {VMAP_METHODS}. 'sequential' calls it once for each element."
            )
        )
    if vmap_method.startswith("sequential"):
        return _in_turn(pure_callback_p, args, axes, vmap_method=vmap_method, **params)
    size = batch_size(args, axes)
    operands = [
        x
        if axis is None and vmap_method == "legacy_vectorized"
        else place_batch(x, axis, size if vmap_method == "broadcast_all" else 1)
        for x, axis in zip(args, axes)
    ]
    params["result_avals"] = tuple(unmapped_aval(size, 0, x) for x in params["result_avals"])
    results = pure_callback_p.bind(*operands, vmap_method=vmap_method, **params)
    return results, [0] * len(results)


def _batch_io(args: Any, axes: Any, *, ordered: bool, **params: Any) -> Any:
    if ordered:
        raise ValueError(
            at_user_line(
                "Cannot `vmap` ordered IO callback: the elements of a batch have no order."
            )
        )
    return _in_turn(io_callback_p, args, axes, ordered=ordered, **params)


pure_callback_p = _callback_primitive(
    "pure_callback",
    False,
    jvp=_refuse_derivative("Pure"),
    transpose=_refuse_derivative("Pure"),
    batch=_batch_pure,
    is_builtin=False,  # the callback may be promised the whole batch
)
io_callback_p = _callback_primitive(
    "io_callback",
    True,
    jvp=_refuse_derivative("IO"),
    transpose=_refuse_derivative("IO"),
    batch=_batch_io,
)
debug_callback_p: Primitive = _callback_primitive(
    "debug_callback",
    True,
    is_repeatable=True,
    jvp=lambda primals, tangents, **params: (debug_callback_p.bind(*primals, **params), []),
    batch=lambda args, axes, **params: _in_turn(debug_callback_p, args, axes, **params),
)


def declared_type(struct: Any) -> ShapedArray:
    if not (hasattr(struct, "shape") and hasattr(struct, "dtype")):
        raise TypeError(
            at_user_line(
                "Each leaf of result_shape_dtypes needs a shape and a dtype, as an array or a "
                f"ShapeDtypeStruct has, but got {struct!r}."
            )
        )
    aval = ShapedArray(struct.shape, struct.dtype)
    if dtypes.canonicalize_dtype(aval.dtype) != aval.dtype:
        raise ValueError(
            at_user_line(
                "result_shape_dtypes cannot specify 64-bit types when `jax_enable_x64` is "
                f"disabled, but got {aval}."
            )
        )
    return aval


def _call(
    primitive: Primitive, function: Any, declared: Any, args: Any, kwargs: Any, **params: Any
) -> Any:
    callback, operands = flatten_call(function, args, kwargs)
    structs, tree = tree_flatten(declared)
    avals = tuple(map(declared_type, structs))
    return tree.unflatten(
        primitive.bind(*operands, callback=callback, result_avals=avals, **params)
    )


@api_boundary
def pure_callback(
    callback: Callable[..., Any],
    result_shape_dtypes: Any,
    *args: Any,
    sharding: Any = None,
    vmap_method: str | None = None,
    vectorized: bool | None = None,
    **kwargs: Any,
) -> Any:
    """Call a Python function that has no side effects, also under `jit`.

    The call is dropped if nothing uses its results. It has no derivative, unless `custom_jvp` or
    `custom_vjp` gives it one.

    Args:
        callback: The function.
        result_shape_dtypes: Its results, with anything that has a shape and a dtype for each array.
        *args: Its arguments.
        sharding: A hint: the callback runs on the host.
        vmap_method: What it is given under `vmap`: "sequential", "sequential_unrolled",
            "expand_dims" or "broadcast_all".
        vectorized: The older form of `vmap_method`.
        **kwargs: More arguments.

    Examples:
        >>> jax.jit(lambda x: jax.pure_callback(np.sort, x, x))(jnp.array([2.0, 1.0]))
        Array([1., 2.], dtype=float32)
    """
    if vmap_method is None and vectorized is not None:
        vmap_method = "legacy_vectorized" if vectorized else "sequential"
    if vmap_method is not None and vmap_method not in VMAP_METHODS:
        raise ValueError(
            at_user_line(f"vmap_method must be None or one of {VMAP_METHODS}, got {vmap_method!r}.")
        )
    return _call(
        pure_callback_p, callback, result_shape_dtypes, args, kwargs, vmap_method=vmap_method
    )


@api_boundary
def io_callback(
    callback: Callable[..., Any],
    result_shape_dtypes: Any,
    *args: Any,
    sharding: Any = None,
    ordered: bool = False,
    **kwargs: Any,
) -> Any:
    """Call a Python function for its side effects and its results, also under `jit`.

    Calls always run, in program order. With `ordered`, mapping one with `vmap` is an error.
    `sharding` is a hint: the callback runs on the host.
    """
    return _call(io_callback_p, callback, result_shape_dtypes, args, kwargs, ordered=bool(ordered))


def effects_barrier() -> None:
    """Wait for outstanding callbacks. There are none: a call returns after its effects have run."""
