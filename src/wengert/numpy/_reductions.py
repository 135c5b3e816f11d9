"""Sums, extrema, means and their cumulative forms."""

from __future__ import annotations

import math
from typing import Any

from wengert._impl.base import dtypes
from wengert._impl.base.source import at_user_line
from wengert._impl.core.array import Array, ArrayLike
from wengert._impl.core.eager import fused_when_large
from wengert._impl.core.primitive import Primitive
from wengert._impl.core.trace import state
from wengert._impl.ops import reduce as ops
from wengert._impl.ops.elementwise import div
from wengert._impl.ops.scalars import scalar
from wengert._impl.ops.shape import pad_p
from wengert._impl.ops.transcendental import sqrt_p
from wengert.numpy._arithmetic import FUSION_SIZE, add, maximum, minimum, multiply, square
from wengert.numpy._axes import canonical_axes
from wengert.numpy._conversion import asarray, astype
from wengert.numpy._floating import at_least_single, imag, isclose, isnan, real
from wengert.numpy._logic import as_boolean
from wengert.numpy._promotion import (
    NDArray,
    broadcast_shape,
    check_arraylike,
    convert,
    ensure_array,
    refuse_out,
    reshaped,
)
from wengert.numpy._selection import pick, where_selected
from wengert.numpy._shapes import along_axis, broadcast_to

Axis = Any  # an int, several, or None for all
Axes = tuple[int, ...]


def reduced_axes(axis: Axis, ndim: int) -> Axes:
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    return tuple(range(ndim) if axis is None else sorted(canonical_axes(axis, ndim)))


def _reduce_floats(primitive: Primitive, x: Any, axis: Axis, keepdims: Any) -> NDArray | None:
    """The usual reduction, by a short path. None if `x` needs a conversion or may be refused."""
    if not isinstance(x, Array):
        return None
    aval = x.aval
    if aval.kind != "f" or aval.weak_type or aval.dtype.itemsize < 4 or not aval.size:
        return None
    if not (axes := reduced_axes(axis, aval.ndim)):
        return x
    result = state.trace.process_primitive(primitive, (x,), {"axes": axes})
    return keep_axes(result, x, axes, keepdims) if keepdims else result


def keep_axes(result: Any, source: Any, axes: Axes, keepdims: Any) -> NDArray:
    """Give a reduction of `source` its axes back, with size 1, if `keepdims` asks for that."""
    if not keepdims:
        return result
    return reshaped(result, tuple([1 if i in axes else n for i, n in enumerate(source.shape)]))


def as_mask(name: str, where: ArrayLike) -> NDArray:
    mask = ensure_array(name, where)
    if mask.aval.kind != "b":
        raise ValueError(f"jnp.{name}: where must be None or a boolean array; got {mask.dtype}.")
    return mask


def _masked(name: str, x: Any, where: Any, identity: Any) -> NDArray:
    if where is None:
        return x
    mask = as_mask(name, where)
    if mask.ndim > x.ndim:
        raise ValueError(
            f"jnp.{name}: where has more axes than the array: {mask.shape}, {x.shape}."
        )
    return where_selected(mask, x, convert(identity, x.dtype))


def _initial_value(initial: Any, dtype: Any) -> NDArray:
    check_arraylike("initial", initial)
    initial = convert(initial, dtype)
    if initial.ndim:
        raise ValueError(f"initial value must be a scalar. Got array of shape {initial.shape}")
    return initial


def _cast(x: Any, dtype: Any) -> NDArray:
    return astype(x, dtype) if x.aval.kind == "c" else convert(x, dtype)


def _total_dtype(x: Any, promote_integers: bool) -> Any:
    """Booleans are counted, and narrow integers widened, so that totals don't overflow early."""
    kind = x.aval.kind
    if kind == "b" or (kind in "iu" and promote_integers):
        return dtypes.default_uint() if kind == "u" else dtypes.default_int()
    return x.dtype


def _total(
    name: str,
    a: ArrayLike,
    axis: Axis,
    dtype: Any,
    keepdims: bool,
    initial: Any,
    where: Any,
    promote_integers: bool,
) -> NDArray:
    numeric, logical, combine, identity = _TOTALS[name]
    if dtype is None and initial is None and where is None:
        if (result := _reduce_floats(numeric, a, axis, keepdims)) is not None:
            return result
    x = ensure_array(name, a)
    dtype = dtypes.check_user_dtype(dtype, name)
    dtype = _total_dtype(x, promote_integers) if dtype is None else dtype
    x = _masked(name, _cast(x, dtype), where, identity)
    axes = reduced_axes(axis, x.ndim)
    primitive = logical if x.aval.kind == "b" else numeric
    result = convert(primitive.bind(at_least_single(x), axes=axes), dtype) if axes else x
    if initial is not None:
        result = combine(_initial_value(initial, dtype), result)
    return keep_axes(result, x, axes, keepdims)


_TOTALS = {
    "sum": (ops.reduce_sum_p, ops.reduce_or_p, add, 0),
    "prod": (ops.reduce_prod_p, ops.reduce_and_p, multiply, 1),
}


def sum(
    a: ArrayLike,
    axis: Axis = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
    promote_integers: bool = True,
) -> NDArray:
    """The sum over some axes, of the elements that `where` selects."""
    refuse_out("sum", out)
    return _total("sum", a, axis, dtype, keepdims, initial, where, promote_integers)


def prod(
    a: ArrayLike,
    axis: Axis = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
    promote_integers: bool = True,
) -> NDArray:
    """The product over some axes, of the elements that `where` selects."""
    refuse_out("prod", out)
    return _total("prod", a, axis, dtype, keepdims, initial, where, promote_integers)


def _extremum(
    name: str, a: ArrayLike, axis: Axis, out: None, keepdims: bool, initial: Any, where: Any
) -> NDArray:
    refuse_out(name, out)
    primitive, combine = (
        (ops.reduce_max_p, maximum) if name == "max" else (ops.reduce_min_p, minimum)
    )
    if initial is None and where is None and type(getattr(a, "size", None)) is int:
        if (result := _reduce_floats(primitive, a, axis, keepdims)) is not None:
            return result
    x = ensure_array(name, a)
    x = convert(x, x.dtype)
    if where is not None:
        if initial is None:
            raise ValueError(
                f"reduction operation {name} does not have an identity, so to use a where mask "
                "one has to specify 'initial'"
            )
        x = _masked(name, x, where, ops.identity_of(name, x.dtype))
    axes = reduced_axes(axis, x.ndim)
    if True in [x.shape[i] < 1 if initial is None else x.shape[i] == 0 for i in axes]:
        if initial is None:
            raise ValueError(
                at_user_line(f"zero-size array to reduction operation {name} which has no identity")
            )
        remaining = [n for i, n in enumerate(x.shape) if i not in axes]
        result = broadcast_to(_initial_value(initial, x.dtype), remaining)
    else:
        result = primitive.bind(x, axes=axes) if axes else x
        if initial is not None:
            result = combine(_initial_value(initial, x.dtype), result)
    return keep_axes(result, x, axes, keepdims)


def max(
    a: ArrayLike,
    axis: Axis = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> NDArray:
    """The largest element over some axes, or NaN if there is one."""
    return _extremum("max", a, axis, out, keepdims, initial, where)


def min(
    a: ArrayLike,
    axis: Axis = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> NDArray:
    """The smallest element over some axes, or NaN if there is one."""
    return _extremum("min", a, axis, out, keepdims, initial, where)


def ptp(a: ArrayLike, axis: Axis = None, out: None = None, keepdims: bool = False) -> NDArray:
    """The largest element minus the smallest, over some axes."""
    return max(a, axis, out, keepdims) - min(a, axis, out, keepdims)


def all(
    a: ArrayLike,
    axis: Axis = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> NDArray:
    """Whether every element is true, over some axes."""
    refuse_out("all", out)
    return _total(
        "prod", as_boolean(ensure_array("all", a)), axis, bool, keepdims, None, where, False
    )


def any(
    a: ArrayLike,
    axis: Axis = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> NDArray:
    """Whether some element is true, over some axes."""
    refuse_out("any", out)
    return _total(
        "sum", as_boolean(ensure_array("any", a)), axis, bool, keepdims, None, where, False
    )


def count_nonzero(a: ArrayLike, axis: Axis = None, keepdims: bool = False) -> NDArray:
    """The number of elements other than zero, over some axes."""
    return sum(as_boolean(ensure_array("count_nonzero", a)), axis, keepdims=keepdims)


def allclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-05,
    atol: ArrayLike = 1e-08,
    equal_nan: bool = False,
) -> NDArray:
    """Whether `isclose` holds everywhere."""
    return all(isclose(a, b, rtol, atol, equal_nan))


def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> NDArray:
    """Whether two arrays have the same shape and the same elements."""
    a1, a2 = asarray(a1), asarray(a2)
    if a1.shape != a2.shape:
        return asarray(False)
    return all((a1 == a2) | (isnan(a1) & isnan(a2)) if equal_nan else a1 == a2)


def array_equiv(a1: ArrayLike, a2: ArrayLike) -> NDArray:
    """Whether two arrays broadcast together, and are then equal."""
    a1, a2 = asarray(a1), asarray(a2)
    try:
        sizes = broadcast_shape(a1.shape, a2.shape)
    except ValueError:
        return asarray(False)
    return all(broadcast_to(a1, sizes) == broadcast_to(a2, sizes))


def _position(
    name: str, primitive: Primitive, a: ArrayLike, axis: Any, out: None, keepdims: Any
) -> NDArray:
    refuse_out(name, out)
    a = ensure_array(name, a)
    x, along = along_axis(name, a, axis)
    if x.shape[along] < 1:
        raise ValueError(at_user_line(f"attempt to get {name} of an empty sequence"))
    result = primitive.bind(x, axes=(along,), index_dtype=dtypes.default_int())
    return keep_axes(result, a, reduced_axes(axis, a.ndim), keepdims)


def argmax(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None
) -> NDArray:
    """The position of the first largest element, or of the first NaN."""
    return _position("argmax", ops.argmax_p, a, axis, out, keepdims)


def argmin(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None
) -> NDArray:
    """The position of the first smallest element, or of the first NaN."""
    return _position("argmin", ops.argmin_p, a, axis, out, keepdims)


def _count(x: Any, axes: Axes, keepdims: bool, where: Any, dtype: Any) -> Any:
    """How many elements a reduction takes in: a Python int, unless there is a mask."""
    if where is None:
        return math.prod([x.shape[i] for i in axes])
    return convert(sum(broadcast_to(where, x.shape), axes, keepdims=keepdims), dtype)


def _inexact_dtype(x: Any) -> Any:
    return dtypes.canonicalize_dtype(dtypes.to_inexact(x.dtype))


def mean(
    a: ArrayLike,
    axis: Axis = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> NDArray:
    """The arithmetic mean over some axes. Narrow floats are summed as float32."""
    refuse_out("mean", out)
    x = ensure_array("mean", a)
    aval = x.aval
    if dtype is None and where is None and aval.kind == "f" and aval.dtype.itemsize >= 4:
        if not (keepdims or aval.weak_type) and aval.size:
            total = ops.reduce_sum_p.bind(x, axes=tuple(sorted(reduced_axes(axis, aval.ndim))))
            return div(total, scalar(aval.size // total.aval.size, aval.dtype))
    dtype = _inexact_dtype(x) if dtype is None else dtypes.check_user_dtype(dtype, "mean")
    x, axes = at_least_single(_cast(x, dtype)), reduced_axes(axis, x.ndim)
    total = _total("sum", x, axes, None, keepdims, None, where, False)
    return convert(total / _count(x, axes, keepdims, where, total.dtype), dtype)


@fused_when_large(FUSION_SIZE)
def _variance(x: Any, axes: Axes, keepdims: bool, ddof: Any, where: Any, center: Any) -> NDArray:
    deviation = x - (mean(x, axes, keepdims=True, where=where) if center is None else center)
    # Masking comes before squaring, so that a NaN that is left out spoils no derivative.
    deviation = _masked("var", deviation, where, 0)
    squares = square(real(deviation))
    if x.aval.kind == "c":
        squares = squares + square(imag(deviation))
    total = sum(squares, axes, keepdims=keepdims)
    freedom = _count(x, axes, keepdims, where, total.dtype) - ddof
    if isinstance(freedom, int | float):
        return total / (freedom if freedom > 0 else math.nan)
    freedom = ensure_array("var", freedom)
    return pick(freedom > 0, total / pick(freedom > 0, freedom, 1), math.nan)


def var(
    a: ArrayLike,
    axis: Axis = None,
    dtype: Any = None,
    out: None = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    correction: Any = None,
) -> NDArray:
    """The variance over some axes, with `ddof` (or `correction`) taken from the divisor."""
    refuse_out("var", out)
    x = ensure_array("var", a)
    if correction is not None:
        if not isinstance(ddof, int) or ddof != 0:
            raise ValueError("ddof and correction can't be provided simultaneously.")
        ddof = correction
    dtype = dtypes.check_user_dtype(dtype, "var")
    if dtype is None:
        dtype = dtypes.real_dtype(_inexact_dtype(x))
        working = _inexact_dtype(x)
    elif x.aval.kind == "c" and dtypes.kind(dtype) != "c":
        raise ValueError(
            "jnp.var does not support a real dtype for complex input. Leave the dtype out, and "
            "cast the result."
        )
    else:
        working = dtypes.to_inexact(dtype)
    x = at_least_single(convert(x, working))
    center = None if mean is None else convert(ensure_array("var", mean), x.dtype)
    where = None if where is None else as_mask("var", where)
    ddof = ddof if isinstance(ddof, int | float) else ensure_array("var", ddof)
    result = _variance(x, reduced_axes(axis, x.ndim), bool(keepdims), ddof, where, center)
    return convert(result, dtype)


def std(
    a: ArrayLike,
    axis: Axis = None,
    dtype: Any = None,
    out: None = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    correction: Any = None,
) -> NDArray:
    """The standard deviation over some axes: the square root of `var`."""
    if dtype is not None and not dtypes.is_inexact(dtype):
        raise ValueError(f"dtype argument to jnp.std must be inexact; got {dtype}")
    options = {"where": where, "mean": mean, "correction": correction}
    return sqrt_p.bind(var(ensure_array("std", a), axis, dtype, out, ddof, keepdims, **options))


def _cumulative(
    name: str, primitive: Primitive, a: ArrayLike, axis: Any, dtype: Any, out: None
) -> NDArray:
    refuse_out(name, out)
    x, axis = along_axis(name, a, axis)
    dtype = _total_dtype(x, False) if dtype is None else dtypes.check_user_dtype(dtype, name)
    x = _cast(x, dtype)
    if x.aval.kind == "b":
        return convert(_cumulative(name, primitive, x, axis, None, None), dtype)
    return primitive.bind(x, axis=axis, reverse=False)


def cumsum(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: None = None) -> NDArray:
    """Running sums along an axis, or along the flattened array."""
    return _cumulative("cumsum", ops.cumsum_p, a, axis, dtype, out)


def cumprod(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: None = None) -> NDArray:
    """Running products along an axis, or along the flattened array."""
    return _cumulative("cumprod", ops.cumprod_p, a, axis, dtype, out)


def _running(
    name: str, primitive: Primitive, x: ArrayLike, axis: Any, dtype: Any, first: int | None
) -> NDArray:
    x = ensure_array(name, x)
    if x.ndim == 0 or (axis is None and x.ndim > 1):
        raise ValueError(f"{name} needs a vector, or else an axis; got shape {x.shape}.")
    x, axis = along_axis(name, x, axis)
    if dtype is None:
        dtype = _total_dtype(x, primitive is ops.cumsum_p)
    result = _cumulative(name, primitive, x, axis, dtype, None)
    if first is None:
        return result
    padding = tuple((int(i == axis), 0, 0) for i in range(x.ndim))
    return pad_p.bind(result, convert(first, result.dtype), padding_config=padding)


def cumulative_sum(
    x: ArrayLike, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> NDArray:
    """Running sums along an axis, optionally starting with 0."""
    return _running("cumulative_sum", ops.cumsum_p, x, axis, dtype, 0 if include_initial else None)


def cumulative_prod(
    x: ArrayLike, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> NDArray:
    """Running products along an axis, optionally starting with 1."""
    return _running(
        "cumulative_prod", ops.cumprod_p, x, axis, dtype, 1 if include_initial else None
    )
