"""Names that older JAX programs use. They work, but `dir` doesn't list them."""

from __future__ import annotations

import math
from typing import Any

from wengert._impl.core.array import Array, ArrayLike
from wengert.numpy import _cumulative as cumulative
from wengert.numpy import _reductions as reductions
from wengert.numpy._calculus import trapezoid
from wengert.numpy._floating import round, trunc
from wengert.numpy._joining import vstack
from wengert.numpy._promotion import NDArray, refuse_out
from wengert.numpy._sets import isin
from wengert.numpy._sorting import sort


def fix(x: ArrayLike, out: None = None) -> NDArray:
    """Round towards zero, as `trunc` does."""
    refuse_out("fix", out)
    return trunc(x)


def in1d(
    ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, invert: bool = False
) -> NDArray:
    """`isin`, flattened."""
    return isin(ar1, ar2, assume_unique, invert).ravel()


def msort(a: ArrayLike) -> NDArray:
    """Sort along axis 0."""
    return sort(a, axis=0)


SUPERSEDED: dict[str, Any] = {
    "DeviceArray": Array,
    "NINF": -math.inf,
    "NZERO": -0.0,
    "PINF": math.inf,
    "PZERO": 0.0,
    "alltrue": reductions.all,
    "cumproduct": cumulative.cumprod,
    "fix": fix,
    "in1d": in1d,
    "msort": msort,
    "product": reductions.prod,
    "round_": round,
    "row_stack": vstack,
    "sometrue": reductions.any,
    "trapz": trapezoid,
}
