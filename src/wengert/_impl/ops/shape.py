"""Rearranging the elements of an array. This module offers all of the structural operations."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from wengert._impl.base import dtypes
from wengert._impl.base.source import at_user_line
from wengert._impl.core import hooks
from wengert._impl.core.array import Array, from_numpy
from wengert._impl.core.avals import Shape, ShapedArray, canonicalize_shape
from wengert._impl.core.primitive import Movement, builtin
from wengert._impl.core.sizes import Size, is_static, same, same_shape
from wengert._impl.core.trace import compose
from wengert._impl.ops.broadcasting import (  # noqa: F401
    broadcast,
    broadcast_in_dim,
    broadcast_in_dim_p,
    broadcast_like,
    broadcast_shapes,
    broadcast_to,
    broadcast_to_rank,
    broadcasted_iota,
    check_sizes,
    empty,
    full,
    full_like,
    int_tuple,
    iota,
    iota_p,
    zeros_like_aval,
)
from wengert._impl.ops.families import canonicalize_axis
from wengert._impl.ops.scalars import scalar, to_array
from wengert._impl.ops.slicing import (  # noqa: F401
    concatenate,
    concatenate_p,
    pad,
    pad_p,
    slice,
    slice_in_dim,
    slice_p,
    split,
)
from wengert._impl.transforms.batching import move_axis
from wengert._impl.transforms.jvp import deflinear


def _reshape_shape(x: ShapedArray, *, new_sizes: Shape) -> ShapedArray:
    check_sizes("reshape", new_sizes)
    if math.prod(new_sizes) != x.size:
        raise TypeError(
            f"reshape total size must be unchanged, got new_sizes {new_sizes} (of total size "
            f"{math.prod(new_sizes)}) for shape {x.shape} (of total size {x.size})."
        )
    return x.with_shape(new_sizes)


def _reshape_batch(operands: Any, axes: Any, *, new_sizes: Shape) -> tuple[Any, int]:
    (x,), (axis,) = operands, axes
    # The batch stays where it is if the axes before it are reshaped among themselves.
    leading = math.prod(x.shape[:axis])
    for target in range(0 if same(x.size, 0) else len(new_sizes) + 1):
        if same(math.prod(new_sizes[:target]), leading):
            return reshape(x, (*new_sizes[:target], x.shape[axis], *new_sizes[target:])), target
    return reshape(move_axis(x, axis, 0), (x.shape[axis], *new_sizes)), 0


reshape_p = builtin(
    "reshape",
    _reshape_shape,
    numpy_rule=lambda x, *, new_sizes: x.reshape(new_sizes),
    batch=_reshape_batch,
    movement=Movement.REARRANGEMENT,
)
deflinear(reshape_p, lambda cotangent, x, *, new_sizes: [reshape(cotangent, x.aval.shape)])


def reshape(
    operand: Any, new_sizes: Any, dimensions: Any = None, *, out_sharding: Any = None
) -> Any:
    """The same elements in row-major order, after transposing by `dimensions` if that is given."""
    if out_sharding is not None:
        return hooks.out_sharded(out_sharding, reshape, operand, new_sizes, dimensions)
    x = to_array(operand) if dimensions is None else transpose(operand, dimensions)
    new_sizes = canonicalize_shape((new_sizes,) if type(new_sizes) in (int, Size) else new_sizes)
    return x if same_shape(new_sizes, x.aval.shape) else reshape_p.bind(x, new_sizes=new_sizes)


def as_reshape(compute: Callable[[], Any], x: Any, sizes: Shape) -> Any:
    """A user's reshape is shown as one. Ours that add or remove unit axes are shown as JAX's."""
    if len(sizes) == x.aval.ndim:
        return compute()
    return compose("reshape", compute, x, new_sizes=sizes, dimensions=None, sharding=None)


def public_reshape(
    operand: Any, new_sizes: Any, dimensions: Any = None, *, out_sharding: Any = None
) -> Array:
    """The same elements in row-major order, after transposing by `dimensions` if that is given."""
    if out_sharding is not None:
        return reshape(operand, new_sizes, dimensions, out_sharding=out_sharding)
    x = to_array(operand) if dimensions is None else transpose(operand, dimensions)
    sizes = canonicalize_shape((new_sizes,) if type(new_sizes) in (int, Size) else new_sizes)
    return as_reshape(lambda: reshape(x, sizes), x, sizes)


public_reshape.__name__ = "reshape"


def _transpose_shape(x: ShapedArray, *, permutation: Shape) -> ShapedArray:
    if sorted(permutation) != list(range(x.ndim)):
        raise TypeError(
            "transpose permutation isn't a permutation of operand dimensions, got permutation "
            f"{permutation} for operand shape {x.shape}."
        )
    return x.with_shape(x.shape[axis] for axis in permutation)


def inverse_permutation(permutation: Sequence[int]) -> list[int]:
    return sorted(range(len(permutation)), key=permutation.__getitem__)


def _transpose_batch(operands: Any, axes: Any, *, permutation: Shape) -> tuple[Any, int]:
    (x,), (axis,) = operands, axes
    return transpose(x, (axis, *(a + (a >= axis) for a in permutation))), 0


transpose_p = builtin(
    "transpose",
    _transpose_shape,
    numpy_rule=lambda x, *, permutation: x.transpose(permutation),
    batch=_transpose_batch,
    movement=Movement.REARRANGEMENT,
)
deflinear(
    transpose_p,
    lambda cotangent, x, *, permutation: [transpose(cotangent, inverse_permutation(permutation))],
)


def transpose(operand: Any, permutation: Iterable[int]) -> Array:
    """Reorder the axes: axis `i` of the result is axis `permutation[i]` of the operand."""
    x, permutation = to_array(operand), int_tuple(permutation)
    if permutation == tuple(range(x.aval.ndim)):
        return x
    return transpose_p.bind(x, permutation=permutation)


def _rev_shape(x: ShapedArray, *, dimensions: Shape) -> ShapedArray:
    if len(set(dimensions)) != len(dimensions) or not all(0 <= a < x.ndim for a in dimensions):
        raise TypeError(f"rev dimensions must be distinct axes of {x.shape}, got {dimensions}.")
    return x


def _rev_numpy(x: Any, *, dimensions: Shape) -> Any:
    for axis in dimensions:
        x = x.swapaxes(0, axis)[::-1].swapaxes(0, axis)
    return x


def _rev_batch(operands: Any, axes: Any, *, dimensions: Shape) -> tuple[Any, int]:
    return rev(operands[0], [a + (a >= axes[0]) for a in dimensions]), axes[0]


rev_p = builtin(
    "rev", _rev_shape, numpy_rule=_rev_numpy, batch=_rev_batch, movement=Movement.REARRANGEMENT
)
deflinear(rev_p, lambda cotangent, x, *, dimensions: [rev(cotangent, dimensions)])


def rev(operand: Any, dimensions: Iterable[int]) -> Array:
    """Reverse the order of the elements along the given axes."""
    x, dimensions = to_array(operand), int_tuple(dimensions)
    return rev_p.bind(x, dimensions=dimensions) if dimensions else x


def _distinct_axes(name: str, dimensions: Sequence[int], rank: int) -> set[int]:
    axes = {canonicalize_axis(axis, rank) for axis in dimensions}
    if len(axes) != len(dimensions):
        raise ValueError(at_user_line(f"repeated axis in {name}: {tuple(dimensions)}"))
    return axes


def squeeze(array: Any, dimensions: Iterable[int]) -> Array:
    """Remove axes of size 1."""
    x, dimensions = to_array(array), tuple(dimensions)
    axes = _distinct_axes("squeeze", dimensions, x.ndim)
    if any(x.shape[axis] != 1 for axis in axes):
        raise ValueError(
            at_user_line(
                "cannot select an axis to squeeze out which has size not equal to one, got "
                f"shape={x.shape} and dimensions={dimensions}"
            )
        )
    shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    return compose("squeeze", lambda: reshape(x, shape), x, dimensions=tuple(sorted(axes)))


def expand_dims(array: Any, dimensions: Iterable[int]) -> Array:
    """Insert axes of size 1, at these positions of the result."""
    x, dimensions = to_array(array), tuple(dimensions)
    shape = list(x.shape)
    for axis in sorted(_distinct_axes("expand_dims", dimensions, x.ndim + len(dimensions))):
        shape.insert(axis, 1)
    return reshape(x, shape)


def collapse(operand: Any, start_dimension: int, stop_dimension: int | None = None) -> Array:
    """Merge the axes from `start_dimension` up to `stop_dimension` into one."""
    x = to_array(operand)
    axes = range(x.ndim)[start_dimension:stop_dimension]
    if axes.stop < axes.start:
        bounds = f"[{start_dimension}:{stop_dimension}]"
        raise ValueError(at_user_line(f"Invalid range {bounds} to collapse of shape {x.shape}."))
    merged = math.prod(x.shape[axes.start : axes.stop])
    return reshape(x, (*x.shape[: axes.start], merged, *x.shape[axes.stop :]))


def index_in_dim(operand: Any, index: int, axis: int = 0, keepdims: bool = True) -> Array:
    """The elements at a fixed index along one axis."""
    x = to_array(operand)
    size = x.shape[canonicalize_axis(axis, x.ndim)]
    if not -size <= index < size:
        message = f"index {index} is out of bounds for axis {axis} with size {size}"
        raise IndexError(at_user_line(message))
    start = index + size if index < 0 else index
    result = slice_in_dim(x, start, start + 1, axis=axis)
    return result if keepdims else squeeze(result, (axis,))


def stack(operands: Sequence[Any], axis: int = 0) -> Array:
    """Join arrays of one shape and dtype along a new axis."""
    arrays = list(map(to_array, operands))
    if len(shapes := {x.shape for x in arrays}) != 1:
        message = f"stack needs one or more arrays of the same shape, got shapes {sorted(shapes)}."
        raise ValueError(at_user_line(message))
    axis = canonicalize_axis(axis, arrays[0].ndim + 1)
    joined = lambda: concatenate([expand_dims(x, (axis,)) for x in arrays], axis)
    return compose("stack", joined, *arrays, axis=axis)


def unstack(x: Any, axis: int = 0) -> tuple[Any, ...]:
    """The slices along an axis, without that axis."""
    x = to_array(x)
    axis = canonicalize_axis(axis, x.ndim)
    slices = lambda: [index_in_dim(x, i, axis, keepdims=False) for i in range(x.shape[axis])]
    return tuple(compose("unstack", slices, x, axis=axis))


def tile(operand: Any, reps: Sequence[int]) -> Array:
    """Repeat the whole array `reps[i]` times along each axis `i`."""
    x, reps = to_array(operand), canonicalize_shape(reps)
    if len(reps) != x.ndim:
        raise TypeError(
            at_user_line(f"tile needs one count for each axis of {x.shape}, got {reps}.")
        )
    paired = [size for pair in zip(reps, x.shape) for size in pair]
    shape = [count * size for count, size in zip(reps, x.shape)]
    tiled = lambda: reshape(broadcast_in_dim(x, paired, range(1, 2 * x.ndim, 2)), shape)
    return compose("tile", tiled, x, reps=reps)


def shape_as_value(shape: Sequence[int]) -> Array:
    """A shape as a vector of integers."""
    sizes = canonicalize_shape(shape)
    if not is_static(*sizes):
        return stack([scalar(size, np.dtype(np.int32)) for size in sizes])
    return from_numpy(sizes, "int32" if max(sizes, default=0) < 2**31 else dtypes.default_int())


hooks.transpose = transpose
