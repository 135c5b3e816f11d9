"""Comparisons, and the selection that they feed. Complex numbers order lexicographically."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from wengert._impl.base.source import at_user_line
from wengert._impl.core.array import Array
from wengert._impl.core.avals import ShapedArray, shaped
from wengert._impl.core.primitive import Family, Primitive, Rule, builtin
from wengert._impl.ops.convert import convert
from wengert._impl.ops.families import (
    ANY,
    FLOAT,
    ORDERED,
    batch_elementwise,
    binary,
    check_same_dtype,
    common_shape,
    elementwise,
    stretch,
    unary,
    unbroadcast,
)
from wengert._impl.ops.scalars import scalar_like, to_array
from wengert._impl.transforms.tangents import UndefinedPrimal, Zero

_BOOL, _INT32 = np.dtype(np.bool_), np.dtype(np.int32)


def _predicate(name: str, kinds: str, numpy_rule: Rule) -> Primitive:
    return elementwise(name, kinds, numpy_rule, result_dtype=lambda _: _BOOL)


eq_p = _predicate("eq", ANY, operator.eq)
ne_p = _predicate("ne", ANY, operator.ne)
lt_p = _predicate("lt", ORDERED, np.less)
le_p = _predicate("le", ORDERED, np.less_equal)
gt_p = _predicate("gt", ORDERED, np.greater)
ge_p = _predicate("ge", ORDERED, np.greater_equal)
is_finite_p = _predicate("is_finite", FLOAT, np.isfinite)

eq = binary(eq_p, "Elementwise `x == y`.")
ne = binary(ne_p, "Elementwise `x != y`.")
lt = binary(lt_p, "Elementwise `x < y`.")
le = binary(le_p, "Elementwise `x <= y`.")
gt = binary(gt_p, "Elementwise `x > y`.")
ge = binary(ge_p, "Elementwise `x >= y`.")
is_finite = unary(is_finite_p, "Whether each element is neither infinite nor NaN.")


def _select_shape(which: ShapedArray, *cases: ShapedArray) -> ShapedArray:
    if which.kind not in "biu":
        raise TypeError(f"select's `which` must be of boolean or integer type, got {which.dtype}.")
    if which.kind == "b" and len(cases) > 2:
        raise TypeError(f"select with a boolean `which` takes at most 2 cases, got {len(cases)}.")
    check_same_dtype("select", cases)
    weak = all(case.weak_type for case in cases)
    return shaped(common_shape("select", (which, *cases)), cases[0].dtype, weak)


def _select_numpy(which: np.ndarray, *cases: np.ndarray) -> np.ndarray:
    if which.dtype == _BOOL:
        return np.where(which, cases[-1], cases[0])
    result = np.where(which > 0, cases[min(1, len(cases) - 1)], cases[0])
    for i in range(2, len(cases)):
        result = np.where(which >= i, cases[i], result)
    return result


def _select_jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    result = select_n_p.bind(*primals)
    cases = [scalar_like(t.aval, 0) if type(t) is Zero else t for t in tangents[1:]]
    return result, stretch(select_n_p.bind(primals[0], *cases), result.shape)


def _select_transpose(cotangent: Any, which: Any, *cases: Any) -> list[Any]:
    zero = scalar_like(cotangent, 0)

    def pull(i: int, case: Any) -> Any:
        if type(case) is not UndefinedPrimal:
            return None
        options = [cotangent if j == i else zero for j in range(len(cases))]
        return unbroadcast(case, select_n_p.bind(which, *options))

    return [None, *(pull(i, case) for i, case in enumerate(cases))]


select_n_p = builtin(
    "select_n",
    _select_shape,
    numpy_rule=_select_numpy,
    jvp=_select_jvp,
    transpose=_select_transpose,
    eager_compile_size=1 << 19,
)
select_n_p.batch, select_n_p.family = batch_elementwise(select_n_p), Family.ELEMENTWISE


def select_n(which: Any, *cases: Any) -> Array:
    """Elementwise `cases[which]`. An integer `which` is clamped, and scalars broadcast."""
    if not cases:
        raise ValueError(at_user_line("select_n() must have at least one case."))
    which = to_array(which)
    if which.aval.kind in "iu" and which.dtype != _INT32:
        if which.dtype.itemsize >= 4:  # clamp first, because narrowing would wrap around
            first, last = scalar_like(which, 0), scalar_like(which, len(cases) - 1)
            which = select(gt(which, last), last, select(lt(which, first), first, which))
        which = convert(which, _INT32)
    return select_n_p.bind(which, *map(to_array, cases))


def select(pred: Any, on_true: Any, on_false: Any) -> Array:
    """Elementwise `on_true if pred else on_false`. Scalars and axes of size 1 broadcast."""
    return select_n(pred, on_false, on_true)
