"""Evenly spaced samples, coordinate grids, and the objects that build arrays from slices."""

from __future__ import annotations

import math
from typing import Any, overload

from wengert._impl.base import config, dtypes
from wengert._impl.core.array import ArrayLike
from wengert._impl.core.trace import concrete_or_error
from wengert._impl.numpy.axes import static_size
from wengert._impl.numpy.conversion import asarray, astype
from wengert._impl.numpy.creation import arange, iota, zeros
from wengert._impl.numpy.elementary import log10
from wengert._impl.numpy.exact_integers import in_float64, outgrows_float32
from wengert._impl.numpy.floating import floor, isfinite
from wengert._impl.numpy.joining import concatenate, stack
from wengert._impl.numpy.placement import place
from wengert._impl.numpy.promotion import (
    NDArray,
    check_arraylike,
    common_type,
    convert,
    ensure_arrays,
    promote_dtypes,
)
from wengert._impl.numpy.selection import pick
from wengert._impl.numpy.shapes import (
    broadcast_arrays,
    moveaxis,
    resized_axis,
    stretched,
    with_shape,
)


def _limits(
    name: str, start: ArrayLike, stop: ArrayLike, dtype: Any
) -> tuple[NDArray, NDArray, Any]:
    """Both limits, with one shape and an inexact dtype, and the dtype of the result."""
    check_arraylike(name, start, stop)
    natural = dtypes.canonicalize_dtype(dtypes.to_inexact(common_type([start, stop])[0]))
    dtype = natural if dtype is None else dtypes.check_user_dtype(dtype, name)
    with config.numpy_dtype_promotion("standard"):
        working = common_type([start, stop, dtypes.to_inexact(dtype), "float32"])[0]
    start, stop = broadcast_arrays(convert(start, working), convert(stop, working))
    return start, stop, dtype


def _positions(name: str, num: Any, like: Any) -> NDArray:
    """0, 1, ... along a new first axis."""
    count = static_size(num, f"the number of samples of {name}")
    if count < 0:
        raise ValueError(f"Number of samples, {count}, must be non-negative.")
    return iota((count,) + (1,) * like.ndim, 0)


def _pin_ends(samples: Any, positions: Any, start: Any, stop: Any, endpoint: bool) -> NDArray:
    if endpoint:
        samples = pick(positions == positions.shape[0] - 1, stop[None], samples)
    return pick(positions == 0, start[None], samples)


def _from_nearer_end(start: Any, stop: Any, steps: Any, intervals: int) -> NDArray:
    """Samples that are exact if the step is, symmetric for opposite limits, and never overflow."""
    half_step, left = (stop / 2 - start / 2) / intervals, intervals - steps
    is_early = steps < left
    samples = pick(is_early, start, stop) + half_step * (2 * pick(is_early, steps, -left))
    is_plain = (steps != left) & isfinite(half_step)
    return pick(is_plain, samples, start / 2 + stop / 2)


@overload
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: Any = None,
    axis: int = 0,
    device: Any = None,
) -> NDArray: ...
@overload
def linspace(*args: Any, **kwargs: Any) -> Any: ...  # with `retstep`
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    """`num` evenly spaced values along a new axis, and if `retstep`, also their spacing."""
    limits = start, stop
    start, stop, dtype = _limits("linspace", start, stop, dtype)
    if outgrows_float32(dtype) and start.dtype == "float32":
        spaced = lambda a, b: linspace(a, b, num, endpoint, retstep, dtype, axis, device=device)
        found = in_float64(spaced, *limits)
        return (found[0], convert(found[1], start.dtype)) if retstep else found
    positions = _positions("linspace", num, start)
    intervals = positions.shape[0] - bool(endpoint)
    steps = convert(positions, dtypes.real_dtype(start.dtype))
    if dtypes.is_inexact(dtype):
        samples = _from_nearer_end(start[None], stop[None], steps, max(intervals, 1))
    else:
        samples = start[None] + steps * (stop - start)[None] / max(intervals, 1)
    samples = _pin_ends(samples, positions, start, stop, endpoint)
    samples = astype(samples if dtypes.is_inexact(dtype) else floor(samples), dtype)
    samples = place(moveaxis(samples, 0, axis), device)
    if not retstep:
        return samples
    step = (stop - start) / (intervals if intervals > 0 else math.nan)
    return samples, astype(step, dtypes.to_inexact(dtype), device=device)


def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> NDArray:
    """`base` to the powers that `linspace` gives."""
    start, stop, dtype = _limits("logspace", start, stop, dtype)
    start, stop, base = broadcast_arrays(start, stop, base)
    samples = base[None] ** linspace(start, stop, num, endpoint)
    return place(astype(moveaxis(samples, 0, axis), dtype), device)


def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> NDArray:
    """`num` values with a constant ratio, along a new axis."""
    start, stop, dtype = _limits("geomspace", start, stop, dtype)
    positions, direction = _positions("geomspace", num, start), start / abs(start)
    exponents = linspace(log10(start / direction), log10(stop / direction), num, endpoint)
    samples = _pin_ends(direction[None] * 10.0**exponents, positions, start, stop, endpoint)
    return place(astype(moveaxis(samples, 0, axis), dtype), device)


def meshgrid(
    *xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> list[NDArray]:
    """Coordinate arrays from vectors. `copy` is a hint: arrays can't tell a view from a copy."""
    vectors = ensure_arrays("meshgrid", *xi)
    if indexing not in ("xy", "ij"):
        raise ValueError(f"Valid values for indexing are 'xy' and 'ij', got {indexing}")
    if any(x.ndim != 1 for x in vectors):
        raise ValueError(f"Arguments to meshgrid must be 1D, got {[x.shape for x in vectors]}.")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    units, sizes = (1,) * len(axes), tuple(vectors[axis].size for axis in axes)
    grids = [with_shape(x, resized_axis(units, axis, x.size)) for x, axis in zip(vectors, axes)]
    return grids if sparse else [stretched(grid, sizes) for grid in grids]


def _range_of(piece: slice) -> NDArray:
    """The values of a slice. An imaginary step is a count of points that includes the stop."""
    start, stop, step = (
        concrete_or_error(None, x, "It is part of a slice that stands for a range.")
        for x in (piece.start, piece.stop, piece.step)
    )
    start = 0 if start is None else start
    if step is not None and dtypes.kind(dtypes.dtype_and_weak(step)[0]) == "c":
        return linspace(start, stop, int(abs(step)))
    return arange(start, stop, step)


class _Grid:
    """Index it with slices to get the coordinates of the grid that they span."""

    def __init__(self, sparse: bool) -> None:
        self._sparse = sparse

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Any:
        if isinstance(key, slice):
            return _range_of(key)
        grids = meshgrid(*promote_dtypes(*map(_range_of, key)), sparse=self._sparse, indexing="ij")
        return grids if self._sparse else stack(grids) if grids else zeros(0, int)


class _Concatenator:
    """Index it with scalars, arrays and slices to join them, as with `np.r_` and `np.c_`.

    A first item such as "0,2,-1" gives the axis, the least rank, and where a shorter item's axes
    go. "r" and "c" make a row and a column.
    """

    def __init__(self, axis: int, rank: int, position: int) -> None:
        self._defaults = [axis, rank, position]

    def _settings(self, directive: str) -> list[int]:
        try:
            given = [int(word) for word in directive.split(",")]
        except ValueError:
            given = []
        if not 1 <= len(given) <= 3:
            raise ValueError(f"could not understand directive {directive!r}")
        return given + self._defaults[len(given) :]

    def __getitem__(self, key: Any) -> NDArray:
        items = list(key) if isinstance(key, tuple) else [key]
        directive = items.pop(0) if items and isinstance(items[0], str) else None
        is_matrix = directive in ("r", "c")
        axis, rank, position = (
            self._defaults if is_matrix or directive is None else self._settings(directive)
        )
        parts = []
        for item in items:
            if isinstance(item, str):
                raise ValueError("string directive must be placed at the beginning")
            x = _range_of(item) if isinstance(item, slice) else asarray(item)
            if isinstance(item, slice):
                x = convert(x, x.dtype, weak_type=True)
            missing = max(0, rank - x.ndim)
            before = position + missing + 1 if position < 0 else position
            before = max(0, min(before, missing))
            parts.append(with_shape(x, (1,) * before + x.shape + (1,) * (missing - before)))
        result = concatenate(parts, axis)
        if is_matrix and result.ndim == 1:
            return result[None] if directive == "r" else result[:, None]
        return result


mgrid, ogrid = _Grid(sparse=False), _Grid(sparse=True)
r_, c_ = _Concatenator(0, 1, -1), _Concatenator(-1, 2, 0)
