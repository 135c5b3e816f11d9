"""Binary search in a sorted vector."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from wengert._impl.core.avals import shaped
from wengert._impl.core.primitive import builtin
from wengert._impl.ops import compare, elementwise as ew
from wengert._impl.ops.bitwise import bitwise_and, bitwise_not, bitwise_or
from wengert._impl.ops.index import filled, position_dtype, take_at, where
from wengert._impl.ops.scalars import scalar_like
from wengert._impl.transforms.batching import Axis, BatchAxis, batch_flat, batch_size
from wengert._impl.transforms.jvp import defjvp


def _precedes(a: Any, b: Any) -> Any:
    """Whether `a` sorts strictly before `b`."""
    if a.aval.kind == "c":
        tie_break = bitwise_and(
            bitwise_not(_precedes(ew.real(b), ew.real(a))), _precedes(ew.imag(a), ew.imag(b))
        )
        return bitwise_or(_precedes(ew.real(a), ew.real(b)), tie_break)
    if a.aval.kind == "f":
        return bitwise_and(compare.eq(a, a), bitwise_not(compare.ge(a, b)))
    return compare.lt(a, b)


def _bisect(table: Any, queries: Any, *, right: bool) -> Any:
    """Every query takes the same number of steps, so they unroll into one vectorised expression."""

    def advance(low: Any, probe: int, step: int) -> Any:
        entry = take_at(table, [ew.add(low, scalar_like(low, probe))], [0])
        moved = ew.add(low, scalar_like(low, step))
        if right:
            return where(_precedes(queries, entry), low, moved)
        return where(_precedes(entry, queries), moved, low)

    low, size = filled(queries.shape, np.zeros((), position_dtype(table.size))), table.size
    while size > 1:
        low, size = advance(low, size // 2, size // 2), size - size // 2
    return advance(low, 0, 1) if size else low


def _search_numpy(table: np.ndarray, queries: np.ndarray, *, right: bool) -> np.ndarray:
    if table.dtype.isbuiltin != 1:
        table, queries = table.astype(np.float32), queries.astype(np.float32)
    return np.asarray(np.searchsorted(table, queries, "right" if right else "left"))


def _search_batch(args: Sequence[Any], axes: Sequence[Axis], *, right: bool) -> Any:
    if axes[0] is None:
        return search_sorted_p.bind(*args, right=right), axes[1]
    batch = BatchAxis(None, batch_size(args, axes))
    (result,), (axis,) = batch_flat(lambda *pair: [_bisect(*pair, right=right)], batch, args, axes)
    return result, axis


search_sorted_p = builtin(
    "search_sorted",
    lambda table, queries, *, right: shaped(queries.shape, position_dtype(table.size)),
    numpy_rule=_search_numpy,
    decomposition=_bisect,
    batch=_search_batch,
    eager_compile_size=1 << 20,
)
defjvp(search_sorted_p, None, None)
