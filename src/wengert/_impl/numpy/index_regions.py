"""The cheapest way to read and write what an index selects: as a box, or element by element."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from wengert._impl.core.array import Array, ConcreteArray, as_array
from wengert._impl.core.avals import Shape
from wengert._impl.core.sizes import Size, same_shape
from wengert._impl.core.trace import compose
from wengert._impl.numpy.index_parsing import Selection, Span
from wengert._impl.ops import elementwise as ew, shape as shapes, slicing
from wengert._impl.ops.bitwise import bitwise_and, bitwise_or
from wengert._impl.ops.dynamic_slice import dynamic_slice_p, dynamic_update_slice_p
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
    with_rank,
    zero_of,
)
from wengert._impl.ops.scalars import scalar_like
from wengert._impl.ops.slicing import slice_p

_COMBINE: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "add": (ew.add, bitwise_or),
    "mul": (ew.mul, bitwise_and),
    "min": (ew.min, bitwise_and),
    "max": (ew.max, bitwise_or),
}


class Box:
    """A selection by slices and scalars: a box at a corner that may be traced, with steps in it."""

    def __init__(self, entries: list[Any], sizes: Shape, shape: Shape, drop: bool) -> None:
        self.entries, self.drop, self.shape, self.flipped = entries, drop, shape, []
        self.corner: list[Any] = []
        counts, steps = [], []
        for axis, entry in enumerate(entries):
            start, count, step = entry if type(entry) is Span else (entry, 1, 1)
            if step < 0:
                start, step = start + (count - 1) * step, -step
                self.flipped.append(axis)
            self.corner.append(start)
            counts.append(count)
            steps.append(step)
        self.counts, self.steps = tuple(counts), tuple(steps)
        self.spans = tuple([(count - 1) * step + 1 for count, step in zip(counts, steps)])
        self.traced = [axis for axis, start in enumerate(self.corner) if isinstance(start, Array)]
        self.sizes = sizes

    def _valid(self) -> Any:
        """Whether the box is within bounds, or None if that needs no test."""
        if not (self.drop and self.traced):
            return None
        limits = [self.sizes[a] - self.spans[a] + 1 for a in self.traced]
        return in_range([self.corner[a] for a in self.traced], limits)

    def _cut(self, x: Any, steps: Shape) -> Any:
        corner = self.corner
        if self.traced:
            x, corner = dynamic_slice_p.bind(x, *corner, slice_sizes=self.spans), [0] * x.ndim
        is_whole = same_shape(x.shape, self.spans)
        if is_whole and (steps != self.steps or same_shape(self.spans, self.counts)):
            return x
        limits = tuple([start + span for start, span in zip(corner, self.spans)])
        return slice_p.bind(x, start_indices=tuple(corner), limit_indices=limits, strides=steps)

    def _flip(self, x: Any) -> Any:
        return shapes.rev(x, self.flipped) if self.flipped else x

    def read(self, x: Any, fill: Any = None) -> Any:
        values = shapes.reshape(self._flip(self._cut(x, self.steps)), self.shape)
        valid = None if fill is None else self._valid()
        return values if valid is None else where(valid, values, fill)

    def write(self, x: Any, values: Any, op: str) -> Any:
        if (
            self.flipped
            or not same_shape(self.spans, self.counts)
            or same_shape(x.shape, self.shape)
        ):
            return self._write(x, values, op)
        return compose(
            "box_update",
            lambda: self._write(x, values, op),
            x,
            values,
            *(self.corner[axis] for axis in self.traced),
            corner=tuple(None if isinstance(start, Array) else start for start in self.corner),
            counts=tuple(entry.length if type(entry) is Span else None for entry in self.entries),
            op=op,
            drop=self.drop,
        )

    def _write(self, x: Any, values: Any, op: str) -> Any:
        values = self._flip(shapes.reshape(values, self.counts))
        if op != "set":
            values = _COMBINE[op][x.aval.kind == "b"](self._cut(x, self.steps), values)
        written = self._valid()
        if not same_shape(self.spans, self.counts):
            gaps = [(0, 0, step - 1) for step in self.steps]
            values = slicing.pad(values, zero_of(values), gaps)
            written = slicing.pad(
                filled(self.counts, np.True_ if written is None else written), np.False_, gaps
            )
        if written is not None:
            values = where(written, values, self._cut(x, (1,) * x.ndim))
        return (
            values
            if same_shape(self.spans, x.shape)
            else dynamic_update_slice_p.bind(x, values, *self.corner)
        )


class Points:
    """A selection with arrays of positions."""

    def __init__(
        self,
        entries: list[Any],
        sizes: Shape,
        selection: Selection,
        drop: bool,
        promised: bool = False,
    ) -> None:
        self.entries, self.sizes, self.selection, self.drop = entries, sizes, selection, drop
        self.promised = promised
        self.axes = [axis for axis, entry in enumerate(entries) if isinstance(entry, Array)]
        # Broadcasting may have added axes of size 1 for scalar booleans, which index nothing.
        rank = len(selection.common)
        self.indices = [
            shapes.reshape(entries[a], (1,) * (rank - entries[a].ndim) + entries[a].shape)
            for a in self.axes
        ]
        # Axes are labelled by their place in the operand, and those of the positions below zero.
        self.common = list(range(-rank, 0))
        self.slices = [axis for axis, entry in enumerate(entries) if type(entry) is Span]
        self.result_axes = [
            *self.slices[: selection.place],
            *self.common,
            *self.slices[selection.place :],
        ]

    def _shape(self, labels: list[int]) -> Shape:
        return tuple(
            [self.selection.common[a] if a < 0 else self.entries[a].length for a in labels]
        )

    def read(self, x: Any, fill: Any = None) -> Any:
        whole = [Span(0, size) for size in self.sizes]
        rest = [span if isinstance(e, Array) else e for e, span in zip(self.entries, whole)]
        if rest != whole:
            shape = tuple(e.length if type(e) is Span else 1 for e in rest)
            x = Box(rest, self.sizes, shape, False).read(x)
        fill = fill if self.drop else None
        if fill is not None and (type(fill) is not ConcreteArray or fill.aval.kind in "k0"):
            return self._gather(x, fill)
        return compose(
            "points_read",
            lambda: self._gather(x, fill),
            x,
            *self.indices,
            axes=self.axes,
            result_axes=self.result_axes,
            new_sizes=self.selection.shape,
            fill=fill,
            promised=self.promised,
        )

    def _gather(self, x: Any, fill: Any) -> Any:
        gathered = self.common + self.slices
        values = shapes.reshape(take_at(x, self.indices, self.axes), self._shape(gathered))
        if fill is not None:
            valid = in_range(self.indices, [self.sizes[axis] for axis in self.axes])
            values = where(with_rank(valid, values.ndim), values, fill)
        return shapes.reshape(permute(values, gathered, self.result_axes), self.selection.shape)

    def write(self, x: Any, values: Any, op: str) -> Any:
        partial = [axis for axis in self.slices if self.entries[axis] != Span(0, self.sizes[axis])]
        rank = len(self.common) + len(partial)
        by_axis = {
            a: as_index(e, self.sizes[a])
            for a, e in enumerate(self.entries)
            if type(e) in (int, Size)
        }
        for axis, index in zip(self.axes, self.indices):
            by_axis[axis] = index if self.drop else clamp_index(index, self.sizes[axis] - 1)
        for position, axis in enumerate(partial, len(self.common)):
            entry = self.entries[axis]
            steps = as_index(axis_iota(entry.length, position, rank), self.sizes[axis])
            by_axis[axis] = ew.add(
                ew.mul(steps, scalar_like(steps, entry.step)), scalar_like(steps, entry.start)
            )
        order = self.common + partial + [axis for axis in self.slices if axis not in partial]
        values = permute(
            shapes.reshape(values, self._shape(self.result_axes)), self.result_axes, order
        )
        axes = sorted(by_axis)
        return put_at(x, values, [with_rank(by_axis[axis], rank) for axis in axes], axes, op)


def _moves(entry: Any) -> bool:
    return type(entry) is Span and isinstance(entry.start, Array)


class PointsInBox:
    """A selection with arrays of positions, and with slices whose starts are arrays."""

    def __init__(self, entries: list[Any], sizes: Shape, selection: Selection, drop: bool) -> None:
        spans = [entry if _moves(entry) else Span(0, size) for entry, size in zip(entries, sizes)]
        shape = tuple(span.length for span in spans)
        inside = [Span(0, entry.length) if _moves(entry) else entry for entry in entries]
        self.box = Box(spans, sizes, shape, drop)
        self.points = Points(inside, shape, selection, drop)

    def read(self, x: Any, fill: Any = None) -> Any:
        return self.points.read(self.box.read(x, fill), fill)

    def write(self, x: Any, values: Any, op: str) -> Any:
        return self.box.write(x, self.points.write(self.box.read(x), values, op), "set")


def region_of(
    selection: Selection, sizes: Shape, drop: bool, promised: bool = False
) -> Box | Points | PointsInBox:
    """Address a selection that isn't empty. Positions out of bounds are dropped or clamped."""
    entries, scattered = list(selection.entries), False
    for axis, entry in enumerate(entries):
        if type(entry) is int and not 0 <= entry < sizes[axis]:
            entries[axis] = as_array(-1) if drop else min(max(entry, 0), sizes[axis] - 1)
        elif isinstance(entry, Array) and entry.ndim:
            scattered = True
    if scattered and any(map(_moves, entries)):
        return PointsInBox(entries, sizes, selection, drop)
    if scattered:
        return Points(entries, sizes, selection, drop, promised)
    return Box(entries, sizes, selection.shape, drop)
