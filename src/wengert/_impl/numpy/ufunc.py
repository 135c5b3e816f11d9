"""Universal functions: elementwise functions with `reduce`, `accumulate` and other methods."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from wengert._impl.base import dtypes
from wengert._impl.control.loops import scan
from wengert._impl.core.array import ArrayLike
from wengert._impl.numpy import arithmetic, cumulative, elementary, logic, reductions
from wengert._impl.numpy.axes import canonical_axis
from wengert._impl.numpy.conversion import asarray
from wengert._impl.numpy.creation import arange, full, iota, zeros
from wengert._impl.numpy.joining import concatenate
from wengert._impl.numpy.promotion import NDArray, convert, ensure_array, ensure_arrays, refuse_out
from wengert._impl.numpy.selection import where_selected
from wengert._impl.numpy.shapes import broadcast_to, moveaxis, with_shape
from wengert._impl.numpy.vectorize import vectorize
from wengert._impl.ops import reduce as ops
from wengert._impl.ops.barrier import stop_gradient

Method = Callable[..., Any]


class ufunc:
    """An elementwise function. Its methods are loops, unless it is given faster forms of them.

    `func` takes scalars, and `call`, if given, is the same function for whole arrays.
    """

    __module__ = "wengert.numpy"

    def __init__(
        self,
        func: Method,
        /,
        nin: int,
        nout: int,
        *,
        name: str | None = None,
        nargs: int | None = None,
        identity: Any = None,
        call: Method | None = None,
        reduce: Method | None = None,
        accumulate: Method | None = None,
        at: Method | None = None,
        reduceat: Method | None = None,
    ) -> None:
        self.__name__, self.__doc__ = name or getattr(func, "__name__", "ufunc"), func.__doc__
        self.nin, self.nout, self.nargs, self.identity = nin, nout, nargs or nin, identity
        self._func, self._call = func, call or vectorize(func)
        self._reduce = reduce or self._reduce_in_order
        self._accumulate = accumulate or self._accumulate_in_order
        self._at, self._reduceat = at or self._at_in_order, reduceat or self._reduce_segments

    def _key(self) -> tuple[Any, ...]:
        return self._func, self.__name__, self.nin, self.nout, self.nargs, self.identity

    def __hash__(self) -> int:
        return hash(self._key()[:-1])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ufunc) and self._key() == other._key()

    def __repr__(self) -> str:
        return f"<jnp.ufunc '{self.__name__}'>"

    def __reduce_ex__(self, protocol: Any) -> Any:
        is_builtin = globals().get(self.__name__) is self
        return self.__name__ if is_builtin else super().__reduce_ex__(protocol)

    def __call__(self, *args: ArrayLike, out: None = None, where: None = None) -> NDArray:
        if out is not None or where is not None:
            raise NotImplementedError(f"{self} supports neither `out` nor `where`.")
        return self._call(*args)

    def _operand(self, method: str, a: ArrayLike, out: None = None) -> NDArray:
        if (self.nin, self.nout) != (2, 1):
            raise ValueError(f"{method} is only supported for binary functions with one result.")
        refuse_out(f"{self.__name__}.{method}", out)
        return ensure_array(f"{self.__name__}.{method}", a)

    def _in_loop_dtype(self, x: Any, dtype: Any) -> NDArray:
        if dtype is None:
            dtype = self._call(*[zeros((0,), x.dtype)] * 2).dtype
        return asarray(x, dtype)

    def reduce(
        self,
        a: ArrayLike,
        axis: Any = 0,
        dtype: Any = None,
        out: None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike | None = None,
    ) -> NDArray:
        """Combine the elements along some axes, from first to last."""
        x = self._operand("reduce", a, out)
        if where is not None:
            where = reductions.as_mask(f"{self.__name__}.reduce", where)
            if self.identity is None and initial is None:
                raise ValueError(
                    f"reduction operation {self.__name__!r} does not have an identity, so to use "
                    "a where mask one has to specify 'initial'."
                )
        return self._reduce(
            x, axis=axis, dtype=dtype, keepdims=keepdims, initial=initial, where=where
        )

    def _reduce_in_order(
        self, x: Any, axis: Any, dtype: Any, keepdims: bool, initial: Any, where: Any
    ) -> NDArray:
        x, axes = self._in_loop_dtype(x, dtype), reductions.reduced_axes(axis, x.ndim)
        remaining = tuple(n for i, n in enumerate(x.shape) if i not in axes)
        count = math.prod(x.shape[i] for i in axes)

        def as_steps(array: Any) -> NDArray:
            array = moveaxis(broadcast_to(array, x.shape), axes, range(len(axes)))
            return with_shape(array, (count, *remaining))

        def step(total: Any, inputs: Any) -> tuple[NDArray, None]:
            value, selected = inputs
            combined = convert(self._call(total, value), x.dtype)
            return combined if where is None else where_selected(selected, combined, total), None

        values = as_steps(x)
        if initial is None and (count == 0 or where is not None):
            if self.identity is None:
                raise ValueError(
                    f"zero-size array to reduction operation {self.__name__} which has no identity"
                )
            initial = self.identity
        if initial is None:
            initial, values = values[0], values[1:]
        inputs = values, None if where is None else as_steps(where)
        result, _ = scan(step, full(remaining, initial, x.dtype), inputs)
        return reductions.keep_axes(result, x, axes, keepdims)

    def accumulate(
        self, a: ArrayLike, axis: int = 0, dtype: Any = None, out: None = None
    ) -> NDArray:
        """Every partial result of `reduce` along an axis."""
        x = self._operand("accumulate", a, out)
        if axis is None or isinstance(axis, tuple):
            raise ValueError("accumulate does not allow multiple axes")
        return self._accumulate(x, axis=canonical_axis(axis, x.ndim), dtype=dtype)

    def _accumulate_in_order(self, x: Any, axis: int, dtype: Any) -> NDArray:
        x = self._in_loop_dtype(x, dtype)
        if x.size == 0:
            return x
        rows = moveaxis(x, axis, 0)
        _, later = scan(lambda a, b: (convert(self._call(a, b), x.dtype),) * 2, rows[0], rows[1:])
        return moveaxis(concatenate([rows[:1], later]), 0, axis)

    def at(
        self, a: ArrayLike, indices: Any, b: ArrayLike | None = None, /, *, inplace: bool = True
    ) -> NDArray:
        """A copy of `a` with the function applied at `indices`, once for each time they occur."""
        if inplace:
            raise NotImplementedError(
                "Arrays are immutable, so ufunc.at can't work in place. Pass inplace=False to get "
                "an updated copy."
            )
        operands = ensure_arrays(f"{self.__name__}.at", *([a] if b is None else [a, b]))
        if len(operands) != self.nin:
            raise ValueError(f"{self.__name__}.at needs {self.nin} operands, got {len(operands)}.")
        return self._at(operands[0], indices, *operands[1:])

    def _at_in_order(self, x: Any, indices: Any, *others: Any) -> NDArray:
        # What is out of bounds gets the position past the end, where its update is dropped.
        every = with_shape(arange(x.size), x.shape)
        positions = every.at[indices].get(mode="fill", fill_value=x.size)
        inputs = [broadcast_to(y, positions.shape).ravel() for y in (positions, *others)]

        def step(flat: Any, items: list[Any]) -> tuple[NDArray, None]:
            value = self._call(flat[items[0]], *items[1:])
            return flat.at[items[0]].set(convert(value, x.dtype)), None

        return with_shape(scan(step, x.ravel(), inputs)[0], x.shape) if positions.size else x

    def reduceat(
        self, a: ArrayLike, indices: Any, axis: int = 0, dtype: Any = None, out: None = None
    ) -> NDArray:
        """`reduce` from each index to the next. Where that is no larger, the element itself."""
        x, starts = self._operand("reduceat", a, out), asarray(indices)
        if x.ndim == 0 or starts.ndim != 1:
            raise ValueError(f"reduceat needs an axis and a vector, got {x.shape}, {starts.shape}.")
        if axis is None or isinstance(axis, tuple | list):
            raise ValueError("reduceat requires a single integer axis.")
        return self._reduceat(x, starts, axis=canonical_axis(axis, x.ndim), dtype=dtype)

    def _reduce_segments(self, x: Any, starts: Any, axis: int, dtype: Any) -> NDArray:
        rows = moveaxis(self._in_loop_dtype(x, dtype), axis, 0)
        stops = concatenate([starts, asarray([len(rows)])])[1:]
        if self is add and rows.aval.kind in "fc":  # a reduction, so that errors don't pile up
            places, firsts = iota((1, len(rows)), 1), starts[:, None]
            inside = (firsts < places) & (places < stops[:, None])
            inside = with_shape(inside, inside.shape + (1,) * (rows.ndim - 1))
            rest = reductions.sum(where_selected(inside, rows[None], 0), 1)
            return moveaxis(rows[starts] + rest, 0, axis)

        def step(totals: Any, inputs: Any) -> tuple[NDArray, None]:
            position, row = inputs
            inside = with_shape(
                (starts < position) & (position < stops), (len(starts),) + (1,) * row.ndim
            )
            combined = convert(self._call(totals, row[None]), rows.dtype)
            return where_selected(inside, combined, totals), None

        return moveaxis(scan(step, rows[starts], (iota((len(rows),), 0), rows))[0], 0, axis)

    def outer(self, A: ArrayLike, B: ArrayLike, /) -> NDArray:
        """The function of every pair of an element of `A` and one of `B`."""
        a, b = self._operand("outer", A), self._operand("outer", B)
        a, b = with_shape(a, a.shape + (1,) * b.ndim), with_shape(b, (1,) * a.ndim + b.shape)
        return self._call(a, b)


def frompyfunc(func: Method, /, nin: int, nout: int, *, identity: Any = None) -> ufunc:
    """A ufunc from a traceable function of `nin` scalars with `nout` results."""
    return ufunc(func, nin, nout, identity=identity)


def _builtin(function: Method, identity: Any = None, nin: int = 2, **methods: Any) -> ufunc:
    return ufunc(function, nin, 1, identity=identity, call=function, **methods)


def _scatter(numeric: str, boolean: str) -> Method:
    def at(x: Any, indices: Any, values: Any) -> NDArray:
        method = boolean if x.aval.kind == "b" else numeric
        return getattr(x.at[indices], method)(convert(values, x.dtype))

    return at


def _extremum(function: Method, reduction: Method, running: Any, method: str) -> ufunc:
    def reduce(x: Any, dtype: Any, **options: Any) -> NDArray:
        return reduction(asarray(x, dtype), **options)

    def accumulate(x: Any, axis: int, dtype: Any) -> NDArray:
        return running.bind(
            asarray(x, x.dtype if dtype is None else dtype), axis=axis, reverse=False
        )

    return _builtin(function, reduce=reduce, accumulate=accumulate, at=_scatter(method, method))


def _bit_operation(function: Method, primitive: Any, identity: Any) -> ufunc:
    is_logical = isinstance(identity, bool)

    def reduce(x: Any, axis: Any, dtype: Any, keepdims: bool, initial: Any, where: Any) -> NDArray:
        if is_logical and dtype is not None and dtypes.kind(dtype) != "b":
            raise ValueError(f"Cannot use {function.__name__}.reduce with dtype={dtype}.")
        x = logic.as_boolean(x) if is_logical else asarray(x, x.dtype if dtype is None else dtype)
        if where is not None:
            x = where_selected(where, x, convert(identity, x.dtype))
        axes = reductions.reduced_axes(axis, x.ndim)
        result = primitive.bind(x, axes=axes)
        result = result if initial is None else function(convert(initial, x.dtype), result)
        return reductions.keep_axes(result, x, axes, keepdims)

    return _builtin(function, identity, reduce=reduce)


def _log_sum(function: Method, log_base: float) -> ufunc:
    def reduce(x: Any, axis: Any, dtype: Any, keepdims: bool, initial: Any, where: Any) -> NDArray:
        x = asarray(x, dtypes.to_inexact(x.dtype) if dtype is None else dtype)
        x = x if where is None else where_selected(where, x, -math.inf)
        axes = reductions.reduced_axes(axis, x.ndim)
        shift = stop_gradient(reductions.max(x.real, axes, keepdims=True, initial=-math.inf))
        shift = where_selected(abs(shift) < math.inf, shift, 0)
        total = reductions.sum(elementary.exp((x - shift) * log_base), axes, keepdims=True)
        result = elementary.log(total) / log_base + shift
        result = result if initial is None else function(convert(initial, x.dtype), result)
        return result if keepdims else result.squeeze(axes)

    return _builtin(function, -math.inf, reduce=reduce)


add = _builtin(
    arithmetic.add,
    0,
    reduce=reductions.sum,
    accumulate=cumulative.cumsum,
    at=_scatter("add", "max"),
)
multiply = _builtin(
    arithmetic.multiply,
    1,
    reduce=reductions.prod,
    accumulate=cumulative.cumprod,
    at=_scatter("multiply", "min"),
)
subtract = _builtin(arithmetic.subtract, at=_scatter("subtract", "subtract"))
negative = _builtin(arithmetic.negative, nin=1)
maximum = _extremum(arithmetic.maximum, reductions.max, ops.cummax_p, "max")
minimum = _extremum(arithmetic.minimum, reductions.min, ops.cummin_p, "min")
bitwise_and = _bit_operation(logic.bitwise_and, ops.reduce_and_p, -1)
bitwise_or = _bit_operation(logic.bitwise_or, ops.reduce_or_p, 0)
bitwise_xor = _bit_operation(logic.bitwise_xor, ops.reduce_xor_p, 0)
logical_and = _bit_operation(logic.logical_and, ops.reduce_and_p, True)
logical_or = _bit_operation(logic.logical_or, ops.reduce_or_p, False)
logical_xor = _bit_operation(logic.logical_xor, ops.reduce_xor_p, False)
logaddexp = _log_sum(elementary.logaddexp, 1.0)
logaddexp2 = _log_sum(elementary.logaddexp2, math.log(2))
