"""Arrays that repeat a value or count along an axis."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from wengert._impl.base import dtypes
from wengert._impl.base.source import at_user_line
from wengert._impl.core import hooks
from wengert._impl.core.array import Array, ConcreteArray, aval_of
from wengert._impl.core.avals import Shape, ShapedArray, canonicalize_shape, shaped
from wengert._impl.core.partition import Partition
from wengert._impl.core.primitive import Movement, builtin
from wengert._impl.core.sizes import Size, same, same_shape
from wengert._impl.ops.convert import convert
from wengert._impl.ops.families import NUMBER, check_kind
from wengert._impl.ops.reshard import sharded_as
from wengert._impl.ops.scalars import scalar_like, to_array
from wengert._impl.transforms.jvp import deflinear


def int_tuple(values: Iterable[Any]) -> tuple[int, ...]:
    return tuple(map(operator.index, values))


def inserted(values: Sequence[Any], position: int, value: Any) -> tuple[Any, ...]:
    return (*values[:position], value, *values[position:])


def check_sizes(name: str, shape: Shape) -> None:
    if any(size < 0 for size in shape):
        raise TypeError(f"{name} shape must have every element be nonnegative, got {shape}.")


def _iota_shape(*, dtype: Any, shape: Shape, dimension: int) -> ShapedArray:
    check_sizes("iota", shape)
    if not 0 <= dimension < len(shape):
        raise ValueError(f"iota dimension {dimension} is not an axis of the shape {shape}.")
    result = shaped(shape, dtype)
    check_kind("iota", result, NUMBER)
    return result


def _iota_numpy(*, dtype: Any, shape: Shape, dimension: int) -> np.ndarray:
    counts = np.arange(shape[dimension]).astype(dtype, copy=False)
    if len(shape) == 1:
        return counts
    return _broadcast_numpy(counts, shape=shape, broadcast_dimensions=(dimension,))


iota_p = builtin("iota", _iota_shape, numpy_rule=_iota_numpy, movement=Movement.SOURCE)


def broadcasted_iota(dtype: Any, shape: Any, dimension: int, *, out_sharding: Any = None) -> Array:
    """An array whose elements are their own index along `dimension`."""
    if out_sharding is not None:
        return hooks.out_sharded(out_sharding, broadcasted_iota, dtype, shape, dimension)
    return iota_p.bind(
        dtype=dtypes.check_user_dtype(dtype, "iota"),
        shape=canonicalize_shape(shape),
        dimension=operator.index(dimension),
    )


def iota(dtype: Any, size: int) -> Array:
    """The numbers from 0 to `size - 1`."""
    return broadcasted_iota(dtype, (size,), 0)


def _broadcast_shape(x: ShapedArray, *, shape: Shape, broadcast_dimensions: Shape) -> ShapedArray:
    check_sizes("broadcast_in_dim", shape)
    axes = broadcast_dimensions
    if len(axes) != x.ndim:
        problem = "broadcast_dimensions must have length equal to operand ndim"
    elif not all(0 <= axis < len(shape) for axis in axes):
        problem = "broadcast_dimensions must be a subset of output dimensions"
    elif any(a >= b for a, b in zip(axes, axes[1:])):
        problem = "broadcast_dimensions must be strictly increasing"
    elif not all(same(size, 1) or size == shape[axis] for size, axis in zip(x.shape, axes)):
        problem = "operand dimension sizes must either be 1 or equal those of the target shape"
    else:
        return x.with_shape(shape)
    raise TypeError(
        f"broadcast_in_dim {problem}; got operand of shape {x.shape}, target shape {shape} and "
        f"broadcast_dimensions {axes}."
    )


def _broadcast_numpy(x: np.ndarray, *, shape: Shape, broadcast_dimensions: Shape) -> np.ndarray:
    sizes = [1] * len(shape)
    for axis, size in zip(broadcast_dimensions, x.shape):
        sizes[axis] = size
    x = x.reshape(sizes)
    if x.shape == shape:
        return x
    result = np.empty(shape, x.dtype)
    result[...] = x
    return result


def _broadcast_transpose(
    cotangent: Any, x: Any, *, shape: Shape, broadcast_dimensions: Shape
) -> Any:
    kept = {a: i for i, a in enumerate(broadcast_dimensions) if same(x.aval.shape[i], shape[a])}
    total = hooks.reduce_sum(cotangent, [a for a in range(len(shape)) if a not in kept])
    return [broadcast_in_dim(total, x.aval.shape, kept.values())]


def _broadcast_batch(operands: Any, axes: Any, *, shape: Shape, broadcast_dimensions: Shape) -> Any:
    (x,), (axis,) = operands, axes
    before, after = broadcast_dimensions[:axis], broadcast_dimensions[axis:]
    target = before[-1] + 1 if before else 0
    dimensions = (*before, target, *(a + 1 for a in after))
    return broadcast_in_dim(x, inserted(shape, target, x.shape[axis]), dimensions), target


broadcast_in_dim_p = builtin(
    "broadcast_in_dim",
    _broadcast_shape,
    numpy_rule=_broadcast_numpy,
    batch=_broadcast_batch,
    movement=Movement.REARRANGEMENT,
)
deflinear(broadcast_in_dim_p, _broadcast_transpose)


def broadcast_in_dim(
    operand: Any, shape: Any, broadcast_dimensions: Iterable[int], *, out_sharding: Any = None
) -> Array:
    """Broadcast to `shape`, where axis `i` of the operand becomes `broadcast_dimensions[i]`."""
    if out_sharding is not None:
        return hooks.out_sharded(
            out_sharding, broadcast_in_dim, operand, shape, broadcast_dimensions
        )
    x, shape, axes = to_array(operand), canonicalize_shape(shape), int_tuple(broadcast_dimensions)
    if same_shape(x.aval.shape, shape) and axes == tuple(range(len(shape))):
        return x
    if len(axes) > 1 and len(set(axes)) == len(axes) == x.ndim and list(axes) != sorted(axes):
        x = hooks.transpose(x, sorted(range(x.ndim), key=axes.__getitem__))
        return broadcast_in_dim(x, shape, sorted(axes))
    return broadcast_in_dim_p.bind(x, shape=shape, broadcast_dimensions=axes)


def broadcast(operand: Any, sizes: Sequence[int], *, out_sharding: Any = None) -> Array:
    """Repeat the operand along new leading axes."""
    if out_sharding is not None:
        return hooks.out_sharded(out_sharding, broadcast, operand, sizes)
    x = to_array(operand)
    return broadcast_in_dim(x, (*sizes, *x.shape), range(len(sizes), len(sizes) + x.ndim))


def broadcast_to(operand: Any, shape: Any) -> Any:
    """Broadcast to `shape` by NumPy's rule, which aligns the last axes."""
    x, shape = to_array(operand), canonicalize_shape(shape)
    if x.aval.shape == shape:
        return x
    extra = len(shape) - x.ndim
    if extra < 0 or any(a not in (1, b) for a, b in zip(x.shape, shape[extra:])):
        message = f"Incompatible shapes for broadcasting: {x.shape} and requested shape {shape}"
        raise ValueError(at_user_line(message))
    return broadcast_in_dim(x, shape, range(extra, len(shape)))


def broadcast_like(arr: Any, like_arr: Any) -> Array:
    """Broadcast `arr` to the shape of `like_arr`."""
    model = aval_of(like_arr)
    return sharded_as(broadcast_to(arr, model.shape), model, range(model.ndim))


def broadcast_to_rank(x: Any, rank: int) -> Array:
    """Add leading axes of size 1 until there are `rank` axes."""
    x = to_array(x)
    return broadcast(x, (1,) * (rank - x.ndim))


def broadcast_shapes(*shapes: Sequence[int]) -> Shape:
    """The shape that NumPy's broadcasting gives arrays of these shapes."""
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(canonicalize_shape(shape), len(result) - len(shape)):
            stretches = type(size) is int and size == 1
            if size < 0 or not (stretches or same(result[axis], 1) or same(result[axis], size)):
                message = f"Incompatible shapes for broadcasting: shapes={list(shapes)}"
                raise ValueError(at_user_line(message))
            if not stretches:
                result[axis] = size
    return tuple(result)


def full(shape: Any, fill_value: Any, dtype: Any = None, *, sharding: Any = None) -> Array:
    """An array of one scalar. Without a dtype, it has the scalar's type, weak or not."""
    if sharding is not None:
        return hooks.out_sharded(sharding, full, shape, fill_value, dtype)
    if dtype is None:
        value = to_array(fill_value)
    else:
        value = convert(fill_value, dtypes.check_user_dtype(dtype, "full"))
    if value.aval.ndim:
        message = f"full must be called with scalar fill_value, got shape {value.shape}."
        raise TypeError(at_user_line(message))
    return broadcast_in_dim(
        value, (shape,) if isinstance(shape, int | np.integer | Size) else shape, ()
    )


def full_like(
    x: Any, fill_value: Any, dtype: Any = None, shape: Any = None, sharding: Any = None
) -> Array:
    """`full`, with the shape and the type of `x` unless others are given."""
    if sharding is not None:
        return hooks.out_sharded(sharding, full_like, x, fill_value, dtype, shape)
    like = x if hasattr(x, "shape") and hasattr(x, "dtype") else aval_of(x)
    if dtype is None:
        fill_value = convert(fill_value, *dtypes.dtype_and_weak(like))
    return partitioned_like(full(like.shape if shape is None else shape, fill_value, dtype), x)


def partitioned_like(new: Any, model: Any) -> Any:
    """A new array, with as much of the partition of an array or a type as fits its shape."""
    aval = getattr(model, "aval", model)
    if not isinstance(aval, ShapedArray) or aval.partition is None:
        return new
    partition = aval.partition if aval.shape == new.shape else Partition(varying=aval.varying)
    result = hooks.conform(new, new.aval.with_partition(partition))
    if type(result) is ConcreteArray and partition.mesh and hasattr(model, "_sharding"):
        result._sharding = model._sharding
    return result


def empty(shape: Any, dtype: Any, *, out_sharding: Any = None) -> Any:
    """An array whose contents are not to be relied on. They are zeros."""
    if out_sharding is not None:
        return hooks.out_sharded(out_sharding, empty, shape, dtype)
    return full(shape, 0, dtype)


def zeros_like_aval(aval: ShapedArray) -> Any:
    """Zeros of an abstract value's type."""
    return broadcast_in_dim(scalar_like(aval, 0), aval.shape, ())


hooks.zeros = zeros_like_aval
hooks.broadcast_in_dim = broadcast_in_dim
