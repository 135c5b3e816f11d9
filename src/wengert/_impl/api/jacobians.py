"""Whole Jacobians and Hessians, as one batched JVP or VJP."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, ParamSpec

import numpy as np

from wengert._impl.api.argnums import (
    as_weak_as,
    check_dtypes,
    check_reverse_inputs,
    check_reverse_outputs,
    choose_arguments,
    like_argnums,
)
from wengert._impl.api.arguments import as_indices, check_callable
from wengert._impl.api.differentiation import jvp, vjp
from wengert._impl.api.vmap import vmap
from wengert._impl.base.source import api_boundary, wraps
from wengert._impl.base.tree import tree_flatten, tree_map
from wengert._impl.control.bodies import flatten_arrays
from wengert._impl.core.array import as_array
from wengert._impl.core.avals import ShapedArray, shaped
from wengert._impl.ops import shape
from wengert._impl.ops.broadcasting import broadcasted_iota
from wengert._impl.ops.convert import convert
from wengert._impl.ops.elementwise import add, eq
from wengert._impl.ops.slicing import slice_in_dim
from wengert._impl.transforms.tangents import Zero, instantiate_zeros

_P = ParamSpec("_P")


def _starts(avals: Sequence[ShapedArray]) -> list[int]:
    """Where each array begins among the elements of all, and then where the last ends."""
    return [0, *accumulate(aval.size for aval in avals)]


def _unit_vectors(avals: Sequence[ShapedArray]) -> list[Any]:
    """The standard basis of all the arrays together, stacked along a new first axis of each."""
    *starts, total = _starts(avals)
    basis = []
    for aval, start in zip(avals, starts):
        rows, columns = (broadcasted_iota(np.int32, (total, aval.size), axis) for axis in (0, 1))
        ones = eq(rows, add(columns, np.int32(start)) if start else columns)
        basis.append(shape.reshape(convert(ones, aval.dtype, aval.weak_type), (total, *aval.shape)))
    return basis


def _blocks(x: Any, axis: int, avals: Sequence[ShapedArray]) -> list[Any]:
    """Cut an axis that runs over the basis into one piece for each array, in that array's shape."""
    starts, pieces = _starts(avals), []
    for aval, start, stop in zip(avals, starts, starts[1:]):
        sizes = (*x.shape[:axis], *aval.shape, *x.shape[axis + 1 :])
        if x.aval.kind == "0":
            pieces.append(instantiate_zeros(Zero(shaped(sizes, x.dtype))))
        else:
            pieces.append(shape.reshape(slice_in_dim(x, start, stop, axis=axis), sizes))
    return pieces


def _in_dtype_of(value: Any, columns: Any) -> Any:
    """The derivatives of or by an integer are zeros of its own dtype, not of float0."""
    if value.aval.kind not in "biu":
        return columns
    return instantiate_zeros(Zero(value.aval.with_shape(columns.shape)))


def jacfwd(
    fun: Callable[_P, Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Callable[_P, Any]:
    """A function that gives the Jacobian of `fun`, one column for each input element.

    The result has the tree structure of the output, with that of the input at each leaf.

    It suits functions with no more inputs than outputs. See also `sparse_jacobian`.

    Args:
        fun: The function.
        argnums: The positional argument to differentiate by, or a sequence of them, which gives a
            tuple. Each may be a pytree.
        has_aux: Whether `fun` returns a pair, whose second item is passed on and not
            differentiated.
        holomorphic: A promise that `fun` is holomorphic. Its inputs and outputs must then be
            complex.

    Returns:
        A function of the same arguments. A block has the axes of its output, and then those of its
        input.

    Examples:
        >>> jax.jacfwd(lambda x: x * x[0])(jnp.array([1.0, 2.0])).tolist()
        [[2.0, 0.0], [2.0, 1.0]]
    """
    check_callable(fun)
    as_indices(argnums)

    @wraps(fun)
    @api_boundary
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        restricted, chosen = choose_arguments(fun, argnums, args, kwargs)
        cure = "For a holomorphic function pass holomorphic=True; otherwise use `jvp`."
        check_dtypes("jacfwd", "inputs", chosen, "f", holomorphic, cure)
        leaves, in_tree = flatten_arrays(chosen)
        avals = [x.aval for x in leaves]

        def column(*tangents: Any) -> tuple[Any, ...]:
            return jvp(restricted, chosen, in_tree.unflatten(tangents), has_aux)

        out_axes = (None, -1, None) if has_aux else (None, -1)
        value, columns, *aux = vmap(column, 0, out_axes, axis_size=_starts(avals)[-1])(
            *_unit_vectors(avals)
        )
        check_dtypes("jacfwd", "outputs", value, "biufck0", holomorphic, "")
        outputs, out_tree = tree_flatten(tree_map(_in_dtype_of, value, columns))
        result = out_tree.unflatten(
            [
                like_argnums(in_tree.unflatten(_blocks(x, x.ndim - 1, avals)), argnums)
                for x in outputs
            ]
        )
        return (result, aux[0]) if has_aux else result

    return jacobian


def jacrev(
    fun: Callable[_P, Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[_P, Any]:
    """A function that gives the Jacobian of `fun`, one row for each output element.

    The result has the tree structure of the output, with that of the input at each leaf.

    It suits functions with fewer outputs than inputs. See also `sparse_jacobian`.

    Args:
        fun: The function.
        argnums: The positional argument to differentiate by, or a sequence of them, which gives a
            tuple. Each may be a pytree.
        has_aux: Whether `fun` returns a pair, whose second item is passed on and not
            differentiated.
        holomorphic: A promise that `fun` is holomorphic. Its inputs and outputs must then be
            complex.
        allow_int: Whether integer inputs are allowed. Their derivatives have the dtype `float0`.

    Returns:
        A function of the same arguments. A block has the axes of its output, and then those of its
        input.

    Examples:
        >>> jax.jacrev(lambda x: x * x[0])(jnp.array([1.0, 2.0])).tolist()
        [[2.0, 0.0], [2.0, 1.0]]
    """
    check_callable(fun)
    as_indices(argnums)

    @wraps(fun)
    @api_boundary
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        restricted, chosen = choose_arguments(fun, argnums, args, kwargs)
        check_reverse_inputs("jacrev", chosen, holomorphic, allow_int)
        value, pull_back, *aux = vjp(restricted, *chosen, has_aux=has_aux)
        check_reverse_outputs("jacrev", value, holomorphic)
        leaves, out_tree = tree_flatten(value)
        avals = [x.aval for x in leaves]

        def row(*cotangents: Any) -> Any:
            return like_argnums(
                as_weak_as(chosen, pull_back(out_tree.unflatten(cotangents))), argnums
            )

        rows, in_tree = tree_flatten(vmap(row, axis_size=_starts(avals)[-1])(*_unit_vectors(avals)))
        pairs = zip(tree_flatten(chosen)[0], rows)
        rows = [_in_dtype_of(as_array(x), y) if y.aval.kind == "0" else y for x, y in pairs]
        blocks = [_blocks(x, 0, avals) for x in rows]
        result = out_tree.unflatten(
            [in_tree.unflatten([pieces[i] for pieces in blocks]) for i in range(len(avals))]
        )
        return (result, aux[0]) if has_aux else result

    return jacobian


def hessian(
    fun: Callable[_P, Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Callable[_P, Any]:
    """A function that gives the second derivatives of `fun`, by forward mode over reverse mode.

    Args:
        fun: The function.
        argnums: The positional argument to differentiate by, or a sequence of them, which gives a
            tuple. Each may be a pytree.
        has_aux: Whether `fun` returns a pair, whose second item is passed on and not
            differentiated.
        holomorphic: A promise that `fun` is holomorphic. Its inputs and outputs must then be
            complex.

    Returns:
        A function of the same arguments. A block has the axes of its output, and then those of two
        inputs.

    Examples:
        >>> jax.hessian(lambda x: x[0] ** 2 * x[1])(jnp.array([1.0, 2.0])).tolist()
        [[4.0, 2.0], [2.0, 0.0]]
    """
    return jacfwd(jacrev(fun, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)
