"""Reductions over the segments that an array of ids marks out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from wengert._impl.base.callers import for_caller
from wengert._impl.core import hooks
from wengert._impl.core.array import ArrayLike
from wengert._impl.core.trace import concrete_or_error
from wengert._impl.numpy.axes import static_size
from wengert._impl.numpy.indexing import update
from wengert._impl.numpy.promotion import NDArray, ensure_arrays
from wengert._impl.ops.gather_scatter import Mode
from wengert._impl.ops.index import axis_iota, filled
from wengert._impl.ops.reduce import identity_of
from wengert._impl.ops.scalars import scalar


def _segment_reduction(reduction: str, op: str, noun: str) -> Callable[..., NDArray]:
    name = f"segment_{reduction}"

    @for_caller
    def function(
        data: ArrayLike,
        segment_ids: ArrayLike,
        num_segments: int | None = None,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        bucket_size: int | None = None,
        mode: Mode = None,
        out_sharding: Any = None,
    ) -> NDArray:
        if out_sharding is not None:
            return hooks.out_sharded(
                out_sharding,
                function,
                data,
                segment_ids,
                num_segments,
                indices_are_sorted,
                unique_indices,
                bucket_size,
                mode,
            )
        data, ids = ensure_arrays(name, data, segment_ids)
        if ids.aval.kind not in "iu":
            raise TypeError(f"The segment_ids of {name} must be integers, got {ids.dtype}.")
        if num_segments is None:
            known = concrete_or_error(np.asarray, ids, f"{name} needs `num_segments` under jit.")
            num_segments = max(int(known.max()) + 1, 0) if known.size else 0
        count = static_size(num_segments, f"`num_segments` in {name}")
        if count < 0:
            raise ValueError(f"num_segments must be non-negative, got {count}.")
        start = scalar(identity_of(reduction, data.dtype), data.dtype)
        shape = (count, *data.shape[1:])
        if not count:
            return filled(shape, start)
        if bucket_size is None:
            return update(filled(shape, start), ids, data, op, mode, wrap=False)
        if bucket_size < 1:
            raise ValueError(f"bucket_size must be positive, got {bucket_size}.")
        buckets = (axis_iota(ids.size, 0, 1) // bucket_size).reshape(ids.shape)
        partial = filled((-(-ids.size // bucket_size) or 1, *shape), start)
        partial = update(partial, (buckets, ids), data, op, mode, wrap=False)
        return getattr(partial, reduction)(0).astype(data.dtype)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"""The {noun} of the rows of `data` that share each id.

    Ids outside `range(num_segments)` are dropped, unless `mode` is "clip". Under `jit`,
    `num_segments` must be given. With `bucket_size`, that many rows at a time are reduced first,
    which limits rounding errors. `indices_are_sorted` and `unique_indices` are
    hints that never change the result.
    """
    return function


segment_sum = _segment_reduction("sum", "add", "sum")
segment_prod = _segment_reduction("prod", "mul", "product")
segment_max = _segment_reduction("max", "max", "maximum")
segment_min = _segment_reduction("min", "min", "minimum")
