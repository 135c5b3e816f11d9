"""XLA's general gather and scatter, composed from the primitives that index single elements."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from wengert._impl.base import dtypes
from wengert._impl.base.callers import for_caller
from wengert._impl.core import hooks
from wengert._impl.core.array import Array, as_array, from_numpy
from wengert._impl.core.avals import Shape, canonicalize_shape
from wengert._impl.core.sizes import is_empty
from wengert._impl.core.trace import Tracer, compose
from wengert._impl.ops import elementwise as ew, shape as shapes
from wengert._impl.ops.checks import check_index, wants_checks
from wengert._impl.ops.convert import convert_like
from wengert._impl.ops.index import (
    as_index,
    axis_iota,
    clamp_index,
    filled,
    in_range,
    permute,
    put_at,
    take_at,
    where,
    window_indices,
    with_rank,
    wrap_negative,
    zero_of,
)
from wengert._impl.ops.scalars import scalar_like


class GatherDimensionNumbers(NamedTuple):
    """How the axes of a gather's operand, indices and result correspond."""

    offset_dims: tuple[int, ...]
    collapsed_slice_dims: tuple[int, ...]
    start_index_map: tuple[int, ...]
    operand_batching_dims: tuple[int, ...] = ()
    start_indices_batching_dims: tuple[int, ...] = ()


class ScatterDimensionNumbers(NamedTuple):
    """How the axes of a scatter's operand, indices and updates correspond."""

    update_window_dims: Sequence[int]
    inserted_window_dims: Sequence[int]
    scatter_dims_to_operand_dims: Sequence[int]
    operand_batching_dims: Sequence[int] = ()
    scatter_indices_batching_dims: Sequence[int] = ()


class GatherScatterMode(enum.Enum):
    """What happens to an index that is out of bounds."""

    CLIP = enum.auto()
    FILL_OR_DROP = enum.auto()
    PROMISE_IN_BOUNDS = enum.auto()
    ONE_HOT = enum.auto()

    @staticmethod
    def from_any(s: str | GatherScatterMode | None) -> GatherScatterMode:
        if isinstance(s, GatherScatterMode):
            return s
        if s not in _MODE_NAMES:
            raise ValueError(f'Unknown gather mode "{s}": expected one of {list(_MODE_NAMES)}.')
        return _MODE_NAMES[s]


_MODE_NAMES = {
    "clip": GatherScatterMode.CLIP,
    "fill": GatherScatterMode.FILL_OR_DROP,
    "drop": GatherScatterMode.FILL_OR_DROP,
    "promise_in_bounds": GatherScatterMode.PROMISE_IN_BOUNDS,
    "one_hot": GatherScatterMode.ONE_HOT,
    None: GatherScatterMode.FILL_OR_DROP,
}
Mode = str | GatherScatterMode | None
_UNHANDLED = (None, "promise_in_bounds", GatherScatterMode.PROMISE_IN_BOUNDS)


def is_checked(mode: Mode) -> bool:
    """Whether the checked mode applies to an operation in this mode, which the user has called."""
    return wants_checks(2, has_mode=mode not in _UNHANDLED)


def fill_scalar(fill_value: Any, like: Any) -> Any:
    """What a gather from `like` gives out of bounds: by default, a value that stands out."""
    kind = like.aval.kind
    if fill_value is None:
        if kind in "k0":
            return zero_of(like)
        if kind in "iu":
            limits = dtypes.iinfo(like.dtype)
            return scalar_like(like, limits.min if kind == "i" else limits.max)
        return scalar_like(like, True if kind == "b" else math.nan)
    if np.ndim(fill_value):
        raise ValueError(f"fill_value must be a scalar, got shape {np.shape(fill_value)}.")
    if isinstance(fill_value, int | float | complex | np.generic):
        return from_numpy(np.asarray(fill_value), like.dtype, like.weak_type)
    return convert_like(as_array(fill_value), like)


def _check_axes(name: str, axes: Sequence[int], rank: int, increasing: bool = False) -> None:
    if len(set(axes)) != len(axes) or any(not 0 <= axis < rank for axis in axes):
        raise TypeError(f"{name} must be distinct axes in the range [0, {rank}), got {axes}.")
    if increasing and list(axes) != sorted(axes):
        raise TypeError(f"{name} must be sorted, got {axes}.")


class Windows:
    """The boxes of an operand that a gather reads or a scatter writes.

    Both kinds of dimension numbers have the same five fields, under different names. The gathered
    values, or the updates, are called the values here.
    """

    def __init__(self, shape: Shape, indices: Any, numbers: Any) -> None:
        self.shape, self.indices = shape, as_array(indices)
        if self.indices.aval.kind not in "iu":
            raise ValueError(f"indices must have an integer type, got {self.indices.dtype}.")
        fields = [tuple(map(int, field)) for field in numbers]
        self.window_dims, collapsed, self.start_axes, batching, index_batching = fields
        self.numbers, names = numbers._make(fields), numbers._fields
        if self.indices.shape[-1:] != (len(self.start_axes),):
            raise TypeError(
                f"The last axis of the indices must have one entry for each of {names[2]}="
                f"{self.start_axes}, got indices of shape {self.indices.shape}."
            )
        self.batch_shape = self.indices.shape[:-1]
        self.values_rank = len(self.batch_shape) + len(self.window_dims)
        _check_axes(names[0], self.window_dims, self.values_rank, increasing=True)
        _check_axes(names[1], collapsed, len(shape), increasing=True)
        _check_axes(f"{names[1]} and {names[3]}", collapsed + batching, len(shape))
        _check_axes(f"{names[2]} and {names[3]}", self.start_axes + batching, len(shape))
        _check_axes(names[4], index_batching, len(self.batch_shape))
        if [shape[a] for a in batching] != [self.batch_shape[a] for a in index_batching]:
            raise TypeError(
                f"The batching dimensions {batching} of an operand of shape {shape} must match "
                f"dimensions {index_batching} of indices of shape {self.indices.shape}."
            )
        self.batching = dict(zip(batching, index_batching))
        self.window_axes = [a for a in range(len(shape)) if a not in collapsed + batching]
        if len(self.window_axes) != len(self.window_dims):
            raise TypeError(
                f"{names[0]}, {names[1]} and {names[3]} must together have one entry for each "
                f"axis of an operand of shape {shape}, got {numbers}."
            )

    def values_shape(self, sizes: Shape) -> Shape:
        window, batch = (sizes[axis] for axis in self.window_axes), iter(self.batch_shape)
        return tuple(
            next(window if a in self.window_dims else batch) for a in range(self.values_rank)
        )

    def sizes_of_updates(self, shape: Shape) -> Shape:
        """The size of the boxes along each axis of the operand."""
        if len(shape) != self.values_rank:
            raise TypeError(f"Updates must have rank {self.values_rank}, got shape {shape}.")
        window = {axis: shape[dim] for axis, dim in zip(self.window_axes, self.window_dims)}
        sizes = tuple(window.get(axis, 1) for axis in range(len(self.shape)))
        if shape != self.values_shape(sizes) or any(n > self.shape[a] for a, n in window.items()):
            raise TypeError(
                f"Updates of shape {shape} with window dimensions {self.window_dims} do not fit "
                f"an operand of shape {self.shape} and indices of shape {self.indices.shape}."
            )
        return sizes

    def locate(self, sizes: Shape, drop: bool, checked: bool) -> Located:
        """Index the boxes. Those that stick out are moved inside, or else marked to be dropped."""
        longest = max((n for n in self.shape if type(n) is int), default=0)
        rank, columns = len(self.batch_shape), as_index(self.indices, longest)
        given = [shapes.index_in_dim(columns, i, rank, False) for i in range(len(self.start_axes))]
        for axis, start in zip(self.start_axes, given) if checked else ():
            check_index(start, self.shape, axis, False, sizes[axis])
        slack = [self.shape[axis] - sizes[axis] for axis in self.start_axes]
        valid = in_range(given, [room + 1 for room in slack]) if drop and given else None
        starts = {
            axis: start if drop else clamp_index(start, room)
            for axis, start, room in zip(self.start_axes, given, slack)
            if room
        }
        starts |= {a: axis_iota(self.shape[a], dim, rank) for a, dim in self.batching.items()}
        origin = filled(self.batch_shape, scalar_like(columns, 0))
        starts |= {a: origin for a, n in enumerate(self.shape) if a not in starts and sizes[a] != n}
        # A leading unit axis is always indexed: it gives the indices their whole shape, and an
        # index of -1 along it drops a box.
        lead = origin if valid is None else where(valid, origin, scalar_like(columns, -1))
        axes = sorted(starts)
        indices = window_indices([lead, *(starts[a] for a in axes)], [1, *(sizes[a] for a in axes)])
        order = axes + [axis for axis in range(len(sizes)) if axis not in starts]
        return Located(self, sizes, indices, [0, *(axis + 1 for axis in axes)], order, valid)


class Located(NamedTuple):
    """Boxes as arguments for `take_at` and `put_at`. `order` lists the boxes' axes as gathered."""

    windows: Windows
    sizes: Shape
    indices: list[Any]
    axes: list[int]
    order: list[int]
    valid: Any

    def _layout(self) -> tuple[list[int], Shape]:
        """Which axis of the values each gathered axis is, leaving out the collapsed ones."""
        windows = self.windows
        dims = [dim for dim in range(windows.values_rank) if dim not in windows.window_dims]
        dim_of = dict(zip(windows.window_axes, windows.window_dims))
        dims += [dim_of[axis] for axis in self.order if axis in dim_of]
        shape = windows.values_shape(self.sizes)
        return dims, tuple(shape[dim] for dim in dims)

    def read(self, x: Any, fill: Any = None) -> Any:
        dims, shape = self._layout()
        values = shapes.reshape(
            take_at(shapes.expand_dims(x, (0,)), self.indices, self.axes), shape
        )
        if fill is not None and self.valid is not None:
            values = where(with_rank(self.valid, values.ndim), values, fill)
        return permute(values, dims, range(len(dims)))

    def write(self, x: Any, values: Any, op: str) -> Any:
        shape = (*self.windows.batch_shape, 1, *(self.sizes[axis] for axis in self.order))
        values = shapes.reshape(shapes.transpose(values, self._layout()[0]), shape)
        result = put_at(shapes.expand_dims(x, (0,)), values, self.indices, self.axes, op)
        return shapes.reshape(result, x.shape)


def gather(
    operand: Any,
    start_indices: Any,
    dimension_numbers: GatherDimensionNumbers,
    slice_sizes: Sequence[int],
    *,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    mode: Mode = None,
    fill_value: Any = None,
    out_sharding: Any = None,
) -> Array:
    """Boxes of `slice_sizes` from the operand, as XLA's Gather defines them.

    Boxes that stick out are moved inside, unless `mode` is "fill". `unique_indices` and
    `indices_are_sorted` are hints that never change the result.
    """
    if out_sharding is not None:
        return hooks.out_sharded(
            out_sharding,
            gather,
            operand,
            start_indices,
            dimension_numbers,
            slice_sizes,
            mode=mode,
            fill_value=fill_value,
        )
    operand, sizes = as_array(operand), canonicalize_shape(slice_sizes)
    windows = Windows(operand.shape, start_indices, dimension_numbers)
    if len(sizes) != operand.ndim:
        raise TypeError(f"gather needs {operand.ndim} slice sizes, got {sizes}.")
    for axis, (size, limit) in enumerate(zip(sizes, operand.shape)):
        if not 0 <= size <= limit and axis not in windows.batching:
            if size == 1 and is_empty(windows.batch_shape):  # no box is taken from the empty axis
                continue
            raise TypeError(f"Slice size {size} is out of range for axis {axis} of size {limit}.")
        if axis not in windows.window_axes and size != 1 and (size or limit):
            raise TypeError(f"gather can only collapse axes of slice size 1, got {sizes}.")
    shape = windows.values_shape(sizes)
    if 0 in shape:
        return filled(shape, zero_of(operand))
    fills = mode is not None and GatherScatterMode.from_any(mode) is GatherScatterMode.FILL_OR_DROP
    fill = fill_scalar(fill_value, operand) if fills else None
    checked = is_checked(mode)
    read = lambda: windows.locate(sizes, fills, checked).read(operand, fill)
    if checked or isinstance(fill_value, Tracer):
        return read()
    return compose(
        "gather",
        read,
        operand,
        windows.indices,
        dimension_numbers=windows.numbers,
        slice_sizes=sizes,
        unique_indices=bool(unique_indices),
        indices_are_sorted=bool(indices_are_sorted),
        mode=GatherScatterMode.from_any(mode or "promise_in_bounds"),
        fill_value=fill.item() if fill is not None and operand.aval.kind not in "k0" else None,
    )


def locate_updates(x: Any, indices: Any, shape: Shape, numbers: Any, mode: Mode) -> Located:
    windows = Windows(x.shape, indices, numbers)
    clips = GatherScatterMode.from_any(mode) is GatherScatterMode.CLIP
    return windows.locate(windows.sizes_of_updates(shape), not clips, is_checked(mode))


def _scatter_function(name: str, op: str, action: str) -> Callable[..., Any]:
    @for_caller
    def function(
        operand: Any,
        scatter_indices: Any,
        updates: Any,
        dimension_numbers: ScatterDimensionNumbers,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: Mode = None,
        out_sharding: Any = None,
    ) -> Any:
        if out_sharding is not None:
            return hooks.out_sharded(
                out_sharding,
                function,
                operand,
                scatter_indices,
                updates,
                dimension_numbers,
                mode=mode,
            )
        operand, updates = as_array(operand), as_array(updates)
        windows = Windows(operand.shape, scatter_indices, dimension_numbers)
        sizes, checked = windows.sizes_of_updates(updates.shape), is_checked(mode)
        mode = GatherScatterMode.from_any(mode)

        def write() -> Any:
            boxes = windows.locate(sizes, mode is not GatherScatterMode.CLIP, checked)
            if op == "sub":
                return boxes.write(operand, ew.neg(updates), "add")
            return boxes.write(operand, updates, op)

        if checked:
            return write()
        return compose(
            name.replace("_", "-"),
            write,
            operand,
            windows.indices,
            updates,
            dimension_numbers=windows.numbers,
            indices_are_sorted=bool(indices_are_sorted),
            unique_indices=bool(unique_indices),
            mode=mode,
        )

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"""{action}, as XLA's Scatter defines it.

    Boxes that stick out are dropped, unless `mode` is "clip". `indices_are_sorted` and
    `unique_indices` are hints that never change the result.
    """
    return function


scatter = _scatter_function("scatter", "set", "Overwrite boxes of the operand in order")
scatter_add = _scatter_function("scatter_add", "add", "Add to boxes of the operand")
scatter_sub = _scatter_function("scatter_sub", "sub", "Subtract from boxes of the operand")
scatter_mul = _scatter_function("scatter_mul", "mul", "Multiply boxes of the operand")
scatter_min = _scatter_function("scatter_min", "min", "Take minima with boxes of the operand")
scatter_max = _scatter_function("scatter_max", "max", "Take maxima with boxes of the operand")


def index_take(src: Any, idxs: Sequence[Any], axes: Sequence[int]) -> Array:
    """The elements at vectors of positions along `axes`, which wrap around."""
    src, by_axis = as_array(src), {}
    for axis, index in zip(axes, map(as_index, idxs), strict=True):
        size = src.shape[axis]
        by_axis[axis % src.ndim] = wrap_negative(ew.rem(index, scalar_like(index, size)), size)
    return take_at(src, [by_axis[axis] for axis in sorted(by_axis)], sorted(by_axis))
