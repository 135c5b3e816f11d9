"""Making arrays from other data, and changing their dtype."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from wengert._impl.base import dtypes, real_jax
from wengert._impl.base.callers import for_caller, is_users_call
from wengert._impl.base.promotion import promote
from wengert._impl.base.source import at_user_line
from wengert._impl.core import dlpack
from wengert._impl.core.array import (
    Array,
    ArrayLike,
    ConcreteArray,
    WeakScalar,
    as_array,
    aval_of,
    from_numpy,
)
from wengert._impl.core.eager import EAGER
from wengert._impl.core.staging import as_staged
from wengert._impl.core.trace import Tracer, state
from wengert._impl.numpy.placement import place
from wengert._impl.numpy.promotion import NDArray, convert, ensure_array
from wengert._impl.ops import elementwise, shape as shape_ops
from wengert._impl.ops.markers import copy_p

_SHARED_BYTES, _ALIGNMENT = 1 << 16, 64
_PYTHON_SCALARS = frozenset((bool, int, float, complex))


def _survey(item: Any, types: dict[tuple[Any, bool], None], opaque: list[Array], dtype: Any) -> Any:
    """Nested sequences again, with only Python scalars, NumPy data and `opaque` arrays in them.

    The types that occur are added to `types`. An array is opaque if NumPy can't read it. Text is
    read as numbers if there is a `dtype`.
    """
    if isinstance(item, list | tuple):
        classes = set(map(type, item))
        if classes <= _PYTHON_SCALARS:
            types.update(dict.fromkeys(map(dtypes.dtype_and_weak, classes)))
            return item
        return [_survey(child, types, opaque, dtype) for child in item]
    if item is None:
        raise ValueError("None is not a valid value for jnp.array.")
    if hasattr(type(item), "__jax_array__") and item.__jax_array__:
        item = item.__jax_array__()
    if not isinstance(item, Array) and type(item) not in _PYTHON_SCALARS:
        item = _read_with_numpy(item, dtype)
    types[dtypes.dtype_and_weak(item)] = None
    if isinstance(item, Array):
        if isinstance(item, ConcreteArray) and item.aval.kind != "k" and not item.aval.partition:
            return item.storage
        opaque.append(item)
    return item


def _read_with_numpy(item: Any, dtype: Any) -> np.ndarray:
    if type(item).__name__ == "MaskedArray" and item.mask.any():  # netCDF gives one for any data
        raise ValueError("NumPy masked arrays are not supported: use `.filled()` first.")
    if type(item).__name__.endswith("Tracer") and real_jax.is_mentioned(str(type(item))):
        raise TypeError(at_user_line(f"A {type(item)} can't become an array of Wengert's."))
    data = np.asarray(item)
    if data.dtype.kind == "O" and isinstance(item, np.ndarray) and data.size:
        data = np.array(data.tolist())
    if data.dtype.kind in "US" and dtype is not None:
        return data.astype(dtype)
    if not dtypes.is_supported(data.dtype):
        raise TypeError(
            f"A value of type {type(item)} and dtype {data.dtype} is not a valid JAX array type. "
            "Arrays hold only numbers and booleans."
        )
    return data


def _stack_nested(item: Any, dtype: Any) -> NDArray:
    if isinstance(item, Array):
        return convert(item, dtype)
    if not isinstance(item, list | tuple) or set(map(type, item)) <= _PYTHON_SCALARS:
        return from_numpy(item, dtype)
    rows = [_stack_nested(child, dtype) for child in item]
    rows = [shape_ops.reshape_p.bind(row, new_sizes=(1, *row.shape)) for row in rows]
    return shape_ops.concatenate(rows, 0)


def _from_object(data: Any, dtype: Any) -> NDArray:
    """A new array from anything but an Array."""
    if (type(data) in _PYTHON_SCALARS or type(data) is WeakScalar) and dtype is None:
        return as_array(data)
    types: dict[tuple[Any, bool], None] = {}
    opaque: list[Array] = []
    data = _survey(data, types, opaque, dtype)
    if dtype is None:
        dtype = promote(*types)[0] if types else dtypes.default_float()
    return _stack_nested(data, dtype) if opaque else from_numpy(data, dtype)


def _duplicate(x: Any) -> NDArray:
    return x if isinstance(x, Tracer) else ConcreteArray(x.aval, x.storage.copy())


def array(
    object: Any,
    dtype: Any = None,
    copy: bool | None = True,
    order: str | None = "K",
    ndmin: int = 0,
    *,
    device: Any = None,
    out_sharding: Any = None,
) -> NDArray:
    """An array from another, a scalar, nested sequences, or anything that NumPy can read."""
    if order not in (None, "K", "C", "A"):
        raise NotImplementedError(f"Arrays are always in C order, so order={order!r} is refused.")
    dtype = dtypes.check_user_dtype(dtype, "array")
    if not isinstance(object, Array) and getattr(object, "__jax_array__", None):
        object = object.__jax_array__()
    if isinstance(object, Array):
        result = object if dtype is None else convert(object, dtype)
        if copy and result is object:
            result = _duplicate(result)
    else:
        result = _from_object(object, dtype)
        if copy and not result.ndim and state.trace is not EAGER:
            # A scalar that stayed concrete would be inlined by whatever closes over it, and
            # libraries count on the same constants whether or not a value is known.
            result = copy_p.bind(result)
        elif state.trace is not EAGER and isinstance(object, list | tuple) and is_users_call(0):
            result = as_staged(result)  # that is how libraries find out that they are under `jit`
    if ndmin > result.ndim:
        result = shape_ops.reshape(result, (1,) * (ndmin - result.ndim) + result.shape)
    return place(result, device, out_sharding)


@for_caller
def asarray(
    a: Any,
    dtype: Any = None,
    order: str | None = None,
    *,
    copy: bool | None = None,
    device: Any = None,
    out_sharding: Any = None,
) -> NDArray:
    """Like `array`, but an Array is returned as it is when nothing about it has to change."""
    if isinstance(a, Array) and dtype is order is copy is device is out_sharding is None:
        return a
    return array(a, dtype, bool(copy), order, device=device, out_sharding=out_sharding)


def copy(a: ArrayLike, order: str | None = None) -> NDArray:
    """A copy of an array, which outlives the deletion or donation of the original."""
    return array(ensure_array("copy", a), order=order)


def astype(x: ArrayLike, dtype: Any, /, *, copy: bool = False, device: Any = None) -> NDArray:
    """Convert to a dtype. Floats saturate when they become integers, and NaN becomes 0."""
    x = ensure_array("astype", x)
    dtype = dtypes.check_user_dtype(float if dtype is None else dtype, "astype")
    source = x
    if x.aval.kind == "c" and dtypes.kind(dtype) != "c":
        if dtypes.kind(dtype) == "b":
            x = elementwise.ne(x, convert(0, x.dtype))
        else:
            warnings.warn(
                "Casting complex values to real discards the imaginary part",
                np.exceptions.ComplexWarning,
                stacklevel=2,
            )
            x = elementwise.real(x)
    x = convert(x, dtype)
    return place(_duplicate(x) if copy and x is source else x, device)


def view(x: Any, dtype: Any = None, type: None = None) -> NDArray:
    """The same bytes as another dtype. The last axis changes length if the item size does."""
    if type is not None:
        raise NotImplementedError("The `type` argument of view is not supported.")
    if dtype is None:
        return x
    dtype = dtypes.check_user_dtype(dtype, "view")
    old_bits, new_bits = dtypes.itemsize_bits(x.dtype), dtypes.itemsize_bits(dtype)
    if x.ndim == 0:
        if old_bits != new_bits:
            raise ValueError("view() of a 0d array is only supported if the itemsize is unchanged.")
        return view(x.reshape(1), dtype).reshape(())
    length, left_over = divmod(x.shape[-1] * old_bits, new_bits)
    if left_over:
        raise ValueError(
            "When changing to a larger dtype, its size must be a divisor of the total size in "
            "bytes of the last axis of the array."
        )
    rows = x.shape[:-1]
    if x.dtype == dtype:
        return convert(x, dtype)
    if x.aval.kind == "b":
        return view(convert(x, np.dtype(np.uint8)), dtype)
    if x.aval.kind == "c":
        parts = shape_ops.concatenate([x.real[..., None], x.imag[..., None]], x.ndim)
        return view(parts.reshape(*rows, 2 * x.shape[-1]), dtype)
    if dtypes.kind(dtype) == "b":
        return convert(view(x, np.uint8), dtype)
    if dtypes.kind(dtype) == "c":
        parts = view(x, dtypes.real_dtype(dtype))
        return elementwise.complex(parts[..., 0::2], parts[..., 1::2])
    if new_bits > old_bits:
        x = x.reshape(*rows, length, new_bits // old_bits)
    return elementwise.bitcast_convert_type(x, dtype).reshape(*rows, length)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> NDArray:
    """An array from an object with `__dlpack__`.

    With `copy=False` it shares the object's memory, which must not be written afterwards. By
    default, so does an array of at least 64 KiB that is aligned to 64 bytes, as PyTorch's are.
    """
    if not hasattr(x, "__dlpack__"):
        raise TypeError(f"from_dlpack needs an object with a __dlpack__ method, got {type(x)}.")
    if isinstance(x, ConcreteArray):
        return asarray(x, copy=copy, device=device)
    data = dlpack.view_of(x)
    aval = aval_of(data)
    can_share = data.flags.c_contiguous and data.flags.aligned and aval.dtype == data.dtype
    if copy is False and not can_share:
        raise ValueError(
            f"from_dlpack was given copy=False, but only contiguous, aligned data of dtype "
            f"{aval.dtype} can be shared. This has dtype {data.dtype} and strides {data.strides}."
        )
    if copy is None:
        copy = not can_share or data.nbytes < _SHARED_BYTES or data.ctypes.data % _ALIGNMENT != 0
    if copy:
        return array(data, device=device)
    return place(ConcreteArray(aval, data), device)


def frombuffer(buffer: Any, dtype: Any = float, count: int = -1, offset: int = 0) -> NDArray:
    """A 1-D array that holds a copy of the bytes in a buffer."""
    return array(np.frombuffer(buffer, dtypes.as_dtype(dtype), count, offset))


def fromstring(string: str, dtype: Any = float, count: int = -1, *, sep: str) -> NDArray:
    """A 1-D array of the numbers in a text."""
    return array(np.fromstring(string, dtypes.as_dtype(dtype), count, sep=sep))


def fromfile(*args: Any, **kwargs: Any) -> NDArray:
    """Not supported, since reading a file is a side effect."""
    raise NotImplementedError(
        "jnp.fromfile is not implemented, because reading a file is a side effect that "
        "transformations would not repeat. Use jnp.asarray(np.fromfile(...))."
    )


def fromiter(*args: Any, **kwargs: Any) -> NDArray:
    """Not supported, since consuming an iterator is a side effect."""
    raise NotImplementedError(
        "jnp.fromiter is not implemented, because consuming an iterator is a side effect that "
        "transformations would not repeat. Use jnp.asarray(np.fromiter(...))."
    )


def load(file: Any, *args: Any, **kwargs: Any) -> Any:
    """Like `np.load`, but a single array of numbers comes back as an Array."""
    data = np.load(file, *args, **kwargs)
    if not isinstance(data, np.ndarray):
        return data
    if data.dtype == "V2":  # The file format has no name for bfloat16.
        data = data.view(dtypes.as_dtype("bfloat16"))
    return array(data) if dtypes.is_supported(data.dtype) else data
