"""Reading and writing at positions that are data: `gather` and `scatter`.

Both take one integer array for each indexed axis. The arrays broadcast to a common shape, and the
gathered values, like the updates, have that shape followed by the axes that are not indexed.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from wengert._impl.base import dtypes
from wengert._impl.core.array import ConcreteArray, as_array
from wengert._impl.core.avals import Shape, ShapedArray
from wengert._impl.core.primitive import Movement, builtin
from wengert._impl.core.sizes import divides, is_static, same, typical
from wengert._impl.ops import compare, elementwise as ew, shape as shapes
from wengert._impl.ops.bitwise import bitwise_and
from wengert._impl.ops.broadcasting import (
    broadcast_in_dim,
    broadcast_shapes,
    iota_p,
)
from wengert._impl.ops.convert import convert, convert_element_type
from wengert._impl.ops.families import check_positions
from wengert._impl.ops.scalars import cast, scalar_like
from wengert._impl.transforms.batching import Axis, batch_size, move_axis, place_batch
from wengert._impl.transforms.jvp import defjvp
from wengert._impl.transforms.tangents import (
    UndefinedPrimal,
    Zero,
    add_tangents,
    instantiate_zeros,
)

INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)
_UFUNCS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
# Numbers of updates: what one float32 or one narrower float can take in turn, on average for each
# element, and in all.
_LONGEST_CHAIN, _LONGEST_NARROW_CHAIN = 4096, 8
_MANY_EACH, _MANY_IN_ALL = 128, 1 << 19


def zero_of(like: Any) -> Any:
    """The scalar whose bits are all zero, which exists for keys and float0 too."""
    return scalar_like(like, 0)


def filled(shape: Sequence[int], value: Any) -> Any:
    return broadcast_in_dim(value, tuple(shape), ())


def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    """`select`, with the broadcasting of the elementwise primitives."""
    return compare.select_n_p.bind(condition, if_false, if_true)


def with_rank(x: Any, rank: int) -> Any:
    """`x` with unit axes appended."""
    return shapes.reshape(x, x.shape + (1,) * (rank - x.ndim))


def position_dtype(last: Any) -> np.dtype:
    """int32, unless positions up to `last` need more."""
    if not is_static(last) or last < 2**31:
        return INT32
    check_positions(last, dtypes.default_int())
    return dtypes.default_int()


def axis_iota(size: int, axis: int, rank: int, dtype: Any = None) -> Any:
    """0, 1, ... along one axis of an array whose other axes have size 1."""
    dtype = position_dtype(size - 1) if dtype is None else dtype
    shape = (1,) * axis + (size,) + (1,) * (rank - axis - 1)
    return iota_p.bind(dtype=np.dtype(dtype), shape=shape, dimension=axis)


def flat_iota(shape: Shape) -> Any:
    """The row-major position of each element."""
    return shapes.reshape(axis_iota(math.prod(shape), 0, 1), shape)


def is_long(size: Any) -> bool:
    """Whether positions along an axis of `size` need 64 bits."""
    return type(size) is int and size >= 2**31


def as_index(index: Any, size: int = 0) -> Any:
    """An integer array as int32 or int64, so that arithmetic on positions can't wrap around.

    It has 64 bits, with or without x64, if an axis of `size` needs them.
    """
    if is_long(size) and type(index) is int:
        index = np.int64(min(max(index, -(2**62)), 2**62))
    if is_long(size) and isinstance(index, np.ndarray | np.integer) and index.dtype.kind in "iu":
        index = convert(index, np.dtype(f"{index.dtype.kind}8"))
    index = as_array(index)
    kind, itemsize = index.aval.kind, index.dtype.itemsize
    if kind not in "iu":
        raise TypeError(f"Indices must have an integer type, got {index.dtype}.")
    if is_long(size) and index.dtype != np.uint64:
        return convert(index, INT64)
    if itemsize < 4:
        return convert_element_type(index, INT32)
    if kind == "i":
        return index
    signed = INT64 if is_long(size) else dtypes.default_int()
    if itemsize >= signed.itemsize:
        index = ew.min(index, scalar_like(index, np.iinfo(signed).max))
    return convert(index, signed)


def wrap_negative(index: Any, size: int) -> Any:
    """`as_index(index)`, with negative positions counted from the end of an axis."""
    if is_long(size):
        index = as_index(index, size)
    if type(index) is int:
        limits = np.iinfo(dtypes.default_int())
        return as_array(min(max(index + size * (index < 0), limits.min), limits.max))
    index = as_array(index)
    unsigned, index = index.aval.kind == "u", as_index(index)
    if unsigned or (type(index) is ConcreteArray and index.storage.min(initial=0) >= 0):
        return index
    return where(
        compare.lt(index, scalar_like(index, 0)), ew.add(index, scalar_like(index, size)), index
    )


def clamp_index(index: Any, last: int) -> Any:
    index = as_index(index, last + 1) if is_long(last + 1) else index
    return ew.min(ew.max(index, scalar_like(index, 0)), scalar_like(index, last))


def in_range(indices: Sequence[Any], limits: Sequence[int]) -> Any:
    """Where every index is at least zero and below its limit."""
    indices = [as_index(x, n) if is_long(n) else x for x, n in zip(indices, limits)]
    tests = [
        bitwise_and(
            compare.ge(index, scalar_like(index, 0)), compare.lt(index, scalar_like(index, limit))
        )
        for index, limit in zip(indices, limits)
    ]
    return functools.reduce(bitwise_and, tests)


def _common_shape(indices: Sequence[Any]) -> Shape:
    if len(indices) == 1:
        return indices[0].shape
    return broadcast_shapes(*(index.shape for index in indices))


def _other_axes(rank: int, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(rank) if axis not in axes]


def _selected_shape(x: Any, indices: Sequence[Any], axes: Sequence[int]) -> Shape:
    if not axes or len(axes) != len(indices) or list(axes) != sorted({*axes} & {*range(x.ndim)}):
        raise TypeError(f"Expected one index for each of some increasing axes, got axes {axes}.")
    if len({index.ndim for index in indices}) > 1 or any(i.kind not in "iu" for i in indices):
        raise TypeError(f"Indices must be integers of one rank, got {list(map(str, indices))}.")
    return _common_shape(indices) + tuple(x.shape[axis] for axis in _other_axes(x.ndim, axes))


def _gather_shape(x: ShapedArray, *indices: ShapedArray, axes: Shape) -> ShapedArray:
    result = x.with_shape(_selected_shape(x, indices, axes))
    sizes = (x.shape[axis] for axis in axes)
    if not same(result.size, 0) and any(
        same(size, 0) or not divides(size, result.size) and size < 1 for size in sizes
    ):
        raise IndexError(f"Cannot take elements from an empty axis of an array of shape {x.shape}.")
    return result


def _gather_numpy(x: np.ndarray, *indices: np.ndarray, axes: Shape) -> np.ndarray:
    if axes == (0,) and x.size:
        return np.asarray(x.take(indices[0], 0, mode="clip"), x.dtype)
    x = x.transpose(*axes, *_other_axes(x.ndim, axes))
    if not x.size:
        return np.empty(_common_shape(indices) + x.shape[len(axes) :], x.dtype)
    clamped = [np.minimum(np.maximum(i, 0), size - 1) for i, size in zip(indices, x.shape)]
    return x[(*clamped, ...)]


def _gather_transpose(cotangent: Any, x: Any, *indices: Any, axes: Shape) -> list[Any]:
    shape = x.aval.shape
    clamped = [clamp_index(index, shape[axis] - 1) for index, axis in zip(indices, axes)]
    zeros = filled(shape, zero_of(cotangent))
    return [put_at(zeros, cotangent, clamped, axes, "add"), *[None] * len(indices)]


def _batch_first(indices: Sequence[Any], batch_axes: Sequence[Axis]) -> list[Any]:
    return [
        shapes.reshape(index, (1, *index.shape)) if axis is None else move_axis(index, axis, 0)
        for index, axis in zip(indices, batch_axes)
    ]


def _index_batch_too(
    indices: Sequence[Any], axes: Shape, batch_axis: int, size: int
) -> tuple[list[Any], list[int]]:
    """Indices for an operand with a batch axis, which their own first axis runs along."""
    by_axis = {axis + (axis >= batch_axis): index for axis, index in zip(axes, indices)}
    by_axis[batch_axis] = axis_iota(size, 0, indices[0].ndim)
    return [by_axis[axis] for axis in sorted(by_axis)], sorted(by_axis)


def _gather_batch(args: Sequence[Any], batch_axes: Sequence[Axis], *, axes: Shape) -> Any:
    (x, *indices), (x_axis, *index_axes) = args, batch_axes
    if x_axis is None:
        return take_at(x, _batch_first(indices, index_axes), axes), 0
    before = sum(axis < x_axis for axis in axes)
    if before and all(axis is None for axis in index_axes):
        shifted = [axis + (axis >= x_axis) for axis in axes]
        return take_at(x, indices, shifted), indices[0].ndim + x_axis - before
    indices = _batch_first(indices, index_axes)
    return take_at(x, *_index_batch_too(indices, axes, x_axis, x.shape[x_axis])), 0


gather_p = builtin(
    "gather",
    _gather_shape,
    numpy_rule=_gather_numpy,
    transpose=_gather_transpose,
    batch=_gather_batch,
    eager_compile_size=1 << 19,
    movement=Movement.LOOKUP,
)
defjvp(gather_p, lambda tangent, x, *indices, axes: gather_p.bind(tangent, *indices, axes=axes))


def take_at(x: Any, indices: Sequence[Any], axes: Sequence[int]) -> Any:
    """The elements of `x` at the given positions along `axes`, which are clamped into range."""
    return gather_p.bind(x, *map(as_index, indices), axes=tuple(axes))


def take_along(x: Any, index: Any, axis: int) -> Any:
    """For each element of `index`, the element of `x` in the same row along `axis`."""
    indices = [index if a == axis else axis_iota(n, a, x.ndim) for a, n in enumerate(x.shape)]
    return take_at(x, indices, range(x.ndim))


def _scatter_shape(
    x: ShapedArray, updates: ShapedArray, *indices: ShapedArray, axes: Shape, op: str
) -> ShapedArray:
    expected = _selected_shape(x, indices, axes)
    if updates.shape != expected:
        raise TypeError(f"scatter needs updates of shape {expected}, got {updates.shape}.")
    if updates.dtype != x.dtype:
        raise TypeError(
            f"scatter requires arguments to have the same dtypes, got {x.dtype}, {updates.dtype}."
        )
    if op != "set" and (op not in _UFUNCS or x.kind in "k0"):
        raise TypeError(f"scatter cannot {op} values of dtype {x.dtype}.")
    return x


def scatter_sum_dtype(x: Any, updates: Any, axes: Shape) -> np.dtype:
    """The dtype in which a scatter adds: wider than that of `x` where rounding may pile up.

    Shapes alone decide. Single precision is left as it is for a few updates to each element,
    unless there are so many in all that one popular element could lose half a percent.
    """
    kind = dtypes.kind(x.dtype)
    if kind not in "fc" or dtypes.real_dtype(x.dtype).itemsize == 8:
        return x.dtype
    rank = updates.ndim - (x.ndim - len(axes))
    count, targets = math.prod(updates.shape[:rank]), math.prod(x.shape[axis] for axis in axes)
    is_unbounded = is_static(targets) and targets <= _LONGEST_CHAIN and not is_static(count)
    count, targets = typical(count), typical(targets)
    is_crowded = is_unbounded or count > max(_LONGEST_CHAIN, _MANY_EACH * targets)
    if is_crowded or count >= max(_MANY_IN_ALL, targets // 4):
        return np.dtype(np.complex128 if kind == "c" else np.float64)
    return (
        np.dtype(np.float32) if x.dtype.itemsize < 4 and count > _LONGEST_NARROW_CHAIN else x.dtype
    )


def _scatter_numpy(
    x: np.ndarray, updates: np.ndarray, *indices: np.ndarray, axes: Shape, op: str
) -> np.ndarray:
    if not x.nbytes or not updates.size:
        return x
    order = [*axes, *_other_axes(x.ndim, axes)]
    if op == "add" and (dtype := scatter_sum_dtype(x, updates, axes)) != x.dtype:
        x, updates = cast(x, dtype), cast(updates, dtype)
    result = x.transpose(order).copy()
    rows: Any = None
    valid: Any = True
    for index, size in zip(indices, result.shape):
        if index.min() < 0 or index.max() >= size:
            valid = valid & (index >= 0) & (index < size)
        rows = index.astype(np.intp) if rows is None else rows * size + index
    width = math.prod(result.shape[len(axes) :])
    updates = updates.reshape(-1, width)
    if valid is not True:
        valid = np.broadcast_to(valid, rows.shape).reshape(-1)
        rows, updates = rows.reshape(-1)[valid], updates[valid]
    if op == "set":
        result.reshape(-1, width)[rows.reshape(-1)] = updates
    else:
        # `ufunc.at` has a fast loop for one-dimensional operands only.
        positions = rows if width == 1 else rows.reshape(-1, 1) * width + np.arange(width)
        _UFUNCS[op].at(result.reshape(-1), positions.reshape(-1), updates.reshape(-1))
    return result.transpose([order.index(axis) for axis in range(x.ndim)])


def _product_of_others(x: Any, updates: Any, indices: Sequence[Any], axes: Shape) -> Any:
    """For each update, the product of the other updates of the same element."""
    zero, one = scalar_like(updates, 0), scalar_like(updates, 1)

    def over_element(values: Any, op: str) -> Any:
        start = filled(x.shape, scalar_like(values, op == "mul"))
        return take_at(put_at(start, values, indices, axes, op), indices, axes)

    is_zero = compare.eq(updates, zero)
    nonzero, zeros = where(is_zero, one, updates), where(is_zero, updates, zero)
    counted = convert_element_type(is_zero, INT32)
    other_zeros = ew.sub(over_element(counted, "add"), counted)
    # The sum of the other zeros is zero, but it carries the derivative of a lone one.
    lone_zero = ew.sub(over_element(zeros, "add"), zeros)
    factor = where(compare.eq(other_zeros, scalar_like(counted, 1)), lone_zero, zero)
    factor = where(compare.eq(other_zeros, scalar_like(counted, 0)), one, factor)
    product = ew.mul(ew.div(over_element(nonzero, "mul"), nonzero), factor)
    sharing = over_element(filled(updates.shape, scalar_like(counted, 1)), "add")
    return where(compare.le(sharing, scalar_like(counted, 1)), one, product)


def _scatter_jvp(primals: Sequence[Any], tangents: Sequence[Any], *, axes: Shape, op: str) -> Any:
    (x, updates, *indices), (x_dot, updates_dot) = primals, tangents[:2]
    result = put_at(x, updates, indices, axes, op)
    if not x.size or (op == "add" and type(updates_dot) is Zero):
        return result, x_dot
    if op == "mul":
        tangent = x_dot if type(x_dot) is Zero else put_at(x_dot, updates, indices, axes, op)
        if type(updates_dot) is not Zero:
            terms = ew.mul(updates_dot, _product_of_others(x, updates, indices, axes))
            total = put_at(filled(x.shape, zero_of(x)), terms, indices, axes, "add")
            tangent = add_tangents(tangent, ew.mul(x, total))
        return result, tangent
    x_dot, updates_dot = instantiate_zeros(x_dot), instantiate_zeros(updates_dot)
    if op in ("set", "add"):
        return result, put_at(x_dot, updates_dot, indices, axes, op)
    # Values that tie for the extremum share its derivative equally.
    kept, taken = compare.eq(x, result), compare.eq(updates, take_at(result, indices, axes))

    def sum_of_winners(old: Any, new: Any) -> Any:
        zero = zero_of(x)
        return put_at(where(kept, old, zero), where(taken, new, zero), indices, axes, "add")

    one = scalar_like(x, 1)
    return result, ew.div(sum_of_winners(x_dot, updates_dot), ew.max(sum_of_winners(one, one), one))


def _applied(shape: Shape, indices: Sequence[Any], axes: Shape, op: str) -> Any:
    """Which updates leave a mark: those in range that no later one overwrites."""
    sizes, common = [shape[axis] for axis in axes], _common_shape(indices)
    if op != "set" or math.prod(common) == 1:
        return in_range(indices, sizes)
    order, every = flat_iota(common), range(len(axes))
    last_writer = put_at(filled(sizes, scalar_like(order, -1)), order, indices, every, "set")
    return compare.eq(take_at(last_writer, indices, every), order)


def _scatter_transpose(
    cotangent: Any, x: Any, updates: Any, *indices: Any, axes: Shape, op: str
) -> list[Any]:
    if op in ("min", "max"):
        raise NotImplementedError(f"A scatter that takes the {op} is not linear.")
    pulled: list[Any] = [None] * (2 + len(indices))
    zero = zero_of(cotangent)
    if type(x) is UndefinedPrimal:
        operand = updates if op == "mul" else filled(updates.aval.shape, zero)
        pulled[0] = cotangent if op == "add" else put_at(cotangent, operand, indices, axes, op)
    if type(updates) is UndefinedPrimal and cotangent.size:
        values = take_at(ew.mul(cotangent, x) if op == "mul" else cotangent, indices, axes)
        applied = _applied(cotangent.shape, indices, axes, op)
        pulled[1] = where(with_rank(applied, values.ndim), values, zero)
    return pulled


def _scatter_batch(args: Sequence[Any], batch_axes: Sequence[Axis], *, axes: Shape, op: str) -> Any:
    size, position = batch_size(args, batch_axes), batch_axes[0] or 0
    x = place_batch(args[0], batch_axes[0], size, position)
    updates = place_batch(args[1], batch_axes[1], size)
    indices = _batch_first(args[2:], batch_axes[2:])
    return put_at(x, updates, *_index_batch_too(indices, axes, position, size), op), position


scatter_p = builtin(
    "scatter",
    _scatter_shape,
    numpy_rule=_scatter_numpy,
    jvp=_scatter_jvp,
    transpose=_scatter_transpose,
    batch=_scatter_batch,
    eager_compile_size=1 << 18,
    movement=Movement.UPDATE,
)


def put_at(x: Any, updates: Any, indices: Sequence[Any], axes: Sequence[int], op: str) -> Any:
    """`x` with `updates` combined into it in order. Those that are out of range are dropped."""
    x = as_array(x)
    if x.aval.kind == "b":
        op = {"add": "max", "mul": "min"}.get(op, op)
    return scatter_p.bind(x, updates, *map(as_index, indices), axes=tuple(axes), op=op)


def window_indices(starts: Sequence[Any], sizes: Sequence[int]) -> list[Any]:
    """The indices of boxes with the given corners: each size adds an axis after the corners'."""
    rank = starts[0].ndim
    indices = [with_rank(start, rank + len(sizes)) for start in starts]
    return [
        i if size == 1 else ew.add(i, axis_iota(size, rank + position, i.ndim, i.dtype))
        for position, (i, size) in enumerate(zip(indices, sizes))
    ]


def permute(x: Any, have: Sequence[Any], want: Sequence[Any]) -> Any:
    """Transpose `x`, whose axes have the labels `have`, so that they have the labels `want`."""
    return shapes.transpose(x, tuple(have.index(label) for label in want))
