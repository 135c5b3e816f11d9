"""Sorting, and selecting the largest elements."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from wengert._impl.base import dtypes
from wengert._impl.core.array import as_array
from wengert._impl.core.avals import ShapedArray, shaped
from wengert._impl.core.primitive import builtin
from wengert._impl.core.trace import compose
from wengert._impl.ops import compare, elementwise as ew, shape as shapes, slicing
from wengert._impl.ops.bitwise import (
    bitcast_convert_type,
    bitwise_and,
    bitwise_not,
    bitwise_or,
    bitwise_xor,
)
from wengert._impl.ops.broadcasting import broadcasted_iota
from wengert._impl.ops.convert import convert_element_type
from wengert._impl.ops.families import canonicalize_axis, check_positions
from wengert._impl.ops.index import INT32, position_dtype, take_along, where
from wengert._impl.ops.reduce import reduce_max, reduce_min
from wengert._impl.ops.scalars import scalar_like
from wengert._impl.ops.slicing import slice_in_dim
from wengert._impl.transforms.batching import Axis, batch_size, move_axis, place_batch
from wengert._impl.transforms.tangents import Zero


def _sort_shape(*operands: ShapedArray, dimension: int, num_keys: int) -> list[ShapedArray]:
    if len({x.shape for x in operands}) > 1:
        given = " ".join(str(x.shape) for x in operands)
        raise TypeError(f"Arguments to sort must have equal shapes, got: {given}")
    for key in operands[:num_keys]:
        if key.kind not in "biuf":
            raise TypeError(f"Values of dtype {key.dtype} have no order to sort by.")
    return list(operands)


def _sort_numpy(*operands: np.ndarray, dimension: int, num_keys: int) -> list[np.ndarray]:
    # NumPy doesn't order the NaNs of the types that ml_dtypes adds.
    keys = [x if x.dtype.isbuiltin == 1 else x.astype(np.float32) for x in operands[:num_keys]]
    if len(operands) == 1:
        # The stable sort is much slower, and only the signs of zeros can tell the two apart.
        (key,) = keys
        stable = key.dtype.kind == "f" and np.signbit(key[key == 0]).any()
        return [np.sort(key, dimension, stable=bool(stable))]
    order = np.lexsort(keys[::-1], dimension)
    if order.ndim == 1:
        return [x[order] for x in operands]
    return [np.take_along_axis(x, order, dimension) for x in operands]


def _sort_jvp(
    primals: Sequence[Any], tangents: Sequence[Any], *, dimension: int, num_keys: int
) -> Any:
    shape = primals[0].shape
    positions = broadcasted_iota(position_dtype(shape[dimension] - 1), shape, dimension)
    *results, order = sort_p.bind(*primals, positions, dimension=dimension, num_keys=num_keys)
    return results, [t if type(t) is Zero else take_along(t, order, dimension) for t in tangents]


def _sort_batch(args: Sequence[Any], axes: Sequence[Axis], *, dimension: int, num_keys: int) -> Any:
    size = batch_size(args, axes)
    operands = [place_batch(x, axis, size) for x, axis in zip(args, axes)]
    return sort_p.bind(*operands, dimension=dimension + 1, num_keys=num_keys), [0] * len(args)


sort_p = builtin(
    "sort",
    _sort_shape,
    multiple_results=True,
    numpy_rule=_sort_numpy,
    jvp=_sort_jvp,
    batch=_sort_batch,
)


def sort(operand: Any, dimension: int = -1, is_stable: bool = True, num_keys: int = 1) -> Any:
    """Sort an array, or several together by the first `num_keys` of them, along an axis.

    NaNs go last, and the two zeros are equal. The sort is stable whatever `is_stable` says.
    """
    if not isinstance(operand, Sequence):
        return sort((operand,), dimension, is_stable, num_keys)[0]
    if not operand:
        raise TypeError("Sort requires at least one operand")
    if not 1 <= num_keys <= len(operand):
        raise ValueError(f"num_keys={num_keys} must be between 1 and len(operand)={len(operand)}")
    arrays = list(map(as_array, operand))
    dimension = canonicalize_axis(dimension, arrays[0].ndim)
    keys, payload = arrays[:num_keys], arrays[num_keys:]
    parts = [p for x in keys for p in ((ew.real(x), ew.imag(x)) if x.aval.kind == "c" else (x,))]
    results = iter(sort_p.bind(*parts, *payload, dimension=dimension, num_keys=len(parts)))
    keys = [
        ew.complex(next(results), next(results)) if x.aval.kind == "c" else next(results)
        for x in keys
    ]
    return (*keys, *results)


def sort_key_val(keys: Any, values: Any, dimension: int = -1, is_stable: bool = True) -> Any:
    """Sort `keys` along an axis, and permute `values` in the same way."""
    return sort((keys, values), dimension, is_stable)


def _top_positions_numpy(keys: np.ndarray, *, k: int) -> np.ndarray:
    size = keys.shape[-1]
    if keys.itemsize > 4 or not k or not keys.size:
        return np.argsort(~keys, stable=True)[..., :k]
    # With its position in its low bits every key is distinct, so a partition loses no order.
    packed = ((~keys).astype(np.int64) << 31) | np.arange(size)
    return np.sort(np.partition(packed, k - 1)[..., :k]) & (2**31 - 1)


def _top_positions(keys: Any, *, k: int) -> Any:
    last, size = keys.ndim - 1, keys.shape[-1]
    positions = broadcasted_iota(INT32, keys.shape, last)
    if not 0 < k <= (16 if size >= 256 else 4):
        return slice_in_dim(sort((bitwise_not(keys), positions))[1], 0, k, axis=last)
    # For a few results, two vectorised passes each cost less than a sort.
    lowest, found = scalar_like(keys, dtypes.iinfo(keys.dtype).min), []
    remaining = as_array(True)
    for _ in range(k):
        best = shapes.expand_dims(reduce_max(where(remaining, keys, lowest), (last,)), (last,))
        is_best = compare.eq(keys, best)
        candidates = where(bitwise_and(remaining, is_best), positions, scalar_like(positions, size))
        found.append(shapes.expand_dims(reduce_min(candidates, (last,)), (last,)))
        later_tie = bitwise_and(is_best, compare.gt(positions, found[-1]))
        remaining = bitwise_or(compare.lt(keys, best), later_tie)
    return slicing.concatenate(found, last)


def _top_positions_batch(args: Sequence[Any], axes: Sequence[int], *, k: int) -> Any:
    return top_positions_p.bind(move_axis(args[0], axes[0], 0), k=k), 0


top_positions_p = builtin(
    "top_positions",
    lambda keys, *, k: shaped((*keys.shape[:-1], k), INT32),
    numpy_rule=_top_positions_numpy,
    decomposition=_top_positions,
    batch=_top_positions_batch,
)


def integer_keys(x: Any) -> Any:
    """Integers in the order of `x`, which for floats is IEEE's total order."""
    kind = x.aval.kind
    if kind not in "biuf":
        raise ValueError(f"top_k is not compatible with inputs of dtype {x.dtype}.")
    if x.dtype.itemsize < 4:
        x = convert_element_type(x, np.float32 if kind == "f" else INT32)
    if kind != "f":
        return x
    bits = bitcast_convert_type(x, np.dtype(f"i{x.dtype.itemsize}"))
    flipped = bitwise_xor(bits, scalar_like(bits, np.iinfo(bits.dtype).max))
    return where(compare.lt(bits, scalar_like(bits, 0)), flipped, bits)


def extreme_k(operand: Any, k: int, axis: int, largest: bool) -> list[Any]:
    """The `k` largest or smallest elements along an axis, in order, and their positions."""
    x, k = as_array(operand), operator.index(k)
    if not x.ndim:
        raise TypeError("top_k operand must have at least one dimension, got a scalar.")
    axis = canonicalize_axis(axis, x.ndim)
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(
            "k argument to top_k must be nonnegative and no larger than size along axis; "
            f"got k={k} with shape={list(x.shape)} and axis={axis}"
        )
    check_positions(x.shape[axis], INT32)
    keys = move_axis(integer_keys(x), axis, -1)
    positions = top_positions_p.bind(keys if largest else bitwise_not(keys), k=k)
    positions = move_axis(positions, -1, axis)
    return [take_along(x, positions, axis), positions]


def top_k(operand: Any, k: int, *, axis: int = -1, is_stable: bool = True) -> list[Any]:
    """The `k` largest elements along an axis and their positions. Of equals, the first wins.

    `is_stable=False` is a permission to choose otherwise, never used.
    """
    x = as_array(operand)
    params = {"k": operator.index(k), "axis": operator.index(axis) % max(x.ndim, 1)}
    return compose("top_k", lambda: extreme_k(x, k, axis, largest=True), x, **params)


def _approximate(name: str, largest: bool) -> Any:
    def function(
        operand: Any,
        k: int,
        reduction_dimension: int = -1,
        recall_target: float = 0.95,
        reduction_input_size_override: int = -1,
        aggregate_to_topk: bool = True,
    ) -> list[Any]:
        if not 0 < recall_target <= 1:
            raise ValueError(f"recall_target must be in (0, 1], got {recall_target}.")
        x = as_array(operand)
        return compose(
            "approx_top_k",
            lambda: extreme_k(x, k, reduction_dimension, largest),
            x,
            k=k,
            reduction_dimension=reduction_dimension,
            recall_target=recall_target,
            is_max_k=largest,
            reduction_input_size_override=reduction_input_size_override,
            aggregate_to_topk=aggregate_to_topk,
        )

    function.__name__ = function.__qualname__ = name
    which = "largest" if largest else "smallest"
    function.__doc__ = f"""The `k` {which} elements along an axis, and their positions.

    The result is always exact, sorted and of length `k`, so the last three arguments, which permit
    an approximation, are only hints.
    """
    return function


approx_max_k = _approximate("approx_max_k", largest=True)
approx_min_k = _approximate("approx_min_k", largest=False)
