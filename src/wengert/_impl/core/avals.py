"""Abstract values: what is known of an array while a function is traced."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from wengert._impl.base import dtypes
from wengert._impl.base.errors import ConcretizationTypeError, TracerIntegerConversionError
from wengert._impl.base.source import at_user_line
from wengert._impl.core import hooks
from wengert._impl.core.sizes import as_size, as_sizes

Shape = tuple[int, ...]


class AbstractValue:
    """The base of all abstract values."""

    __slots__ = ()


class ShapedArray(AbstractValue):
    """A shape, a dtype, and whether the dtype is weak. Instances are interned."""

    __slots__ = ("shape", "dtype", "weak_type", "ndim", "size", "kind", "__weakref__")
    shape: Shape
    dtype: Any
    weak_type: bool
    ndim: int
    size: int
    kind: str  # as `dtypes.kind` gives it

    def __new__(
        cls, shape: Iterable[Any], dtype: Any, weak_type: bool = False, *, sharding: Any = None
    ) -> ShapedArray:
        """`sharding` is a hint: where an array lies is no part of its type."""
        if not isinstance(dtype, dtypes.ExtendedDType):
            dtype = np.dtype(dtype)
        return shaped(canonicalize_shape(shape), dtype, bool(weak_type))

    def __reduce__(self) -> tuple[Any, ...]:
        return ShapedArray, (self.shape, self.dtype, self.weak_type)

    def update(
        self, shape: Any = None, dtype: Any = None, weak_type: Any = None, *, sharding: Any = None
    ) -> ShapedArray:
        return ShapedArray(
            self.shape if shape is None else shape,
            self.dtype if dtype is None else dtype,
            self.weak_type if weak_type is None else weak_type,
        )

    def with_shape(self, shape: Iterable[int]) -> ShapedArray:
        return shaped(tuple(shape), self.dtype, self.weak_type)

    def strip_weak_type(self) -> ShapedArray:
        return shaped(self.shape, self.dtype, False) if self.weak_type else self

    def to_tangent_aval(self) -> ShapedArray:
        return self if self.kind in "fc" else shaped(self.shape, dtypes.float0, False)

    at_least_vspace = to_ct_aval = to_tangent_aval

    def matches(self, other: ShapedArray) -> bool:
        """Whether the shapes and dtypes agree. Weakness may differ."""
        return self is other or (self.shape == other.shape and self.dtype == other.dtype)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def sharding(self) -> Any:
        return hooks.sharding_of(self)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def str_short(self, short_dtypes: bool = False) -> str:
        name = dtypes.short_name(self.dtype) if short_dtypes else self.dtype.name
        return f"{'float0' if self.kind == '0' else name}[{','.join(map(str, self.shape))}]"

    def __str__(self) -> str:
        return "~" * self.weak_type + self.str_short()

    def __repr__(self) -> str:
        return f"ShapedArray({self.str_short()}{', weak_type=True' * self.weak_type})"


# The weak table gives each abstract value its identity; the small strong one is there for speed.
_living: WeakValueDictionary[tuple[Any, ...], ShapedArray] = WeakValueDictionary()
_recent: dict[tuple[Any, ...], ShapedArray] = {}
_RECENT_LIMIT = 8192


def shaped(shape: Shape, dtype: Any, weak_type: bool = False) -> ShapedArray:
    """`ShapedArray`, for a tuple of ints and a dtype object that need no checking."""
    key = (shape, dtype, weak_type)
    aval = _recent.get(key)
    if aval is None:
        aval = object.__new__(ShapedArray)
        aval.shape, aval.dtype, aval.weak_type = tuple(map(as_size, shape)), dtype, bool(weak_type)
        aval.ndim, aval.size, aval.kind = len(shape), math.prod(aval.shape), dtypes.kind(dtype)
        if len(_recent) >= _RECENT_LIMIT:
            _recent.clear()
        aval = _recent[key] = _living.setdefault(key, aval)
    return aval


def canonicalize_shape(shape: Any) -> Shape:
    """`shape` as a tuple of ints, or a TypeError that says why it can't be one."""
    try:
        return as_sizes(shape)
    except TypeError as error:
        message = f"Shapes must be 1D sequences of concrete values of integer type, got {shape}."
        if isinstance(error, TracerIntegerConversionError | ConcretizationTypeError):
            message += (
                " A shape can't depend on a traced value: compute it with Python or NumPy, or mark"
                " the argument that it comes from with `static_argnums`."
            )
        raise TypeError(at_user_line(message)) from None


def mapped_aval(size: int, axis: int | None, aval: ShapedArray) -> ShapedArray:
    """The type of one slice of `aval` along `axis`, which has `size` slices."""
    if axis is None:
        return aval
    if aval.shape[axis] != size:
        raise ValueError(f"axis {axis} of {aval} does not have size {size}")
    return aval.with_shape(aval.shape[:axis] + aval.shape[axis + 1 :])


def unmapped_aval(size: int, axis: int | None, aval: ShapedArray) -> ShapedArray:
    """The type of `size` values of type `aval`, stacked along `axis`."""
    if axis is None:
        return aval
    return aval.with_shape((*aval.shape[:axis], size, *aval.shape[axis:]))
