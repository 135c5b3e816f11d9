"""Sums of numbers that are given by their logarithms."""

from __future__ import annotations

from typing import Any

import numpy as np

from wengert._impl.core.array import Array
from wengert._impl.ops import elementwise as ops
from wengert._impl.ops.families import FLOAT, elementwise
from wengert._impl.ops.prefix import scan_by_doubling
from wengert._impl.ops.reduce import accumulate, cumulative
from wengert._impl.ops.scalars import scalar_like, widen
from wengert._impl.ops.transcendental import exp, log1p, logistic


def _difference(x: Any, y: Any) -> Any:
    """`x - y`, but zero for equal infinities."""
    gap = ops.sub(x, y)
    return ops.select(ops.bitwise_and(ops.eq(x, y), ops.ne(gap, gap)), scalar_like(x, 0), gap)


def _log_add_exp(x: Any, y: Any) -> Any:
    return ops.add(ops.max(x, y), log1p(exp(ops.neg(ops.abs(_difference(x, y))))))


_log_add_exp_p = elementwise(
    "log_add_exp",
    FLOAT,
    lambda x, y: np.logaddexp(widen(x), widen(y)),
    lambda t, r, x, y: ops.mul(t, logistic(_difference(x, y))),
    lambda t, r, x, y: ops.mul(t, logistic(_difference(y, x))),
    decomposition=_log_add_exp,
)


def _cumlogsumexp(x: Any, *, axis: int, reverse: bool) -> Any:
    wide = ops.convert(x, np.dtype(np.float32)) if x.dtype.itemsize < 4 else x
    (result,) = scan_by_doubling(lambda a, b: [_log_add_exp(*a, *b)], [wide], axis, reverse)
    return ops.convert_like(result, x)


cumlogsumexp_p = cumulative("cumlogsumexp", FLOAT, np.logaddexp, _log_add_exp_p.bind)
cumlogsumexp_p.decomposition = _cumlogsumexp


def cumlogsumexp(operand: Any, axis: int = 0, reverse: bool = False) -> Array:
    """`log(cumsum(exp(operand)))` along an axis, without overflow."""
    return accumulate(cumlogsumexp_p, operand, axis, reverse)
