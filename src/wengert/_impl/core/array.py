"""Arrays: the common base, and those that hold data."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from wengert._impl.base import dtypes, naming, real_jax
from wengert._impl.base.source import at_user_line
from wengert._impl.core import dlpack, hooks
from wengert._impl.core.array_interface import NumpyInterface, numpy_member, placement_member
from wengert._impl.core.avals import Shape, ShapedArray, shaped
from wengert._impl.core.numpy_data import traced_copy


class _OfConcreteArrays:
    """A member that libraries look up on `Array` itself, though a tracer may lack it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return getattr(ConcreteArray, self._name)
        raise AttributeError(f"{type(instance).__name__!r} object has no attribute {self._name!r}")


class Array(NumpyInterface):
    """An immutable array, or a tracer that stands for one.

    Make one with `jnp.array`, `jnp.zeros` and the like. It has NumPy's operators and methods, and
    `np.asarray` gives a read-only view of it.

    In place of assignment, `x.at[index]` gives a changed copy, by one of its methods `set`, `add`,
    `subtract`, `multiply`, `divide`, `power`, `min`, `max` and `apply`. Under `jit` the update is
    made in place where it can be. Repeated indices all count. An index out of bounds is clamped
    when it reads, and dropped when it writes; `mode=` chooses otherwise, also for
    `x.at[index].get()`, and `checked` makes it an error.

    Examples:
        >>> x = jnp.zeros(4)
        >>> x.at[1:3].set(5).at[jnp.array([0, 0])].add(1)
        Array([2., 5., 5., 0.], dtype=float32)
        >>> x.at[7].get(mode="fill", fill_value=-1)
        Array(-1., dtype=float32)
    """

    __slots__ = ()
    __array_priority__ = 100
    __jax_array__ = real_jax.Refusal()
    __hash__ = None  # type: ignore[assignment]
    aval: ShapedArray

    addressable_data: Any = _OfConcreteArrays()
    addressable_shards: Any = _OfConcreteArrays()
    committed: Any = _OfConcreteArrays()
    copy_to_host_async: Any = _OfConcreteArrays()
    device: Any = _OfConcreteArrays()
    global_shards: Any = _OfConcreteArrays()
    is_fully_addressable: Any = _OfConcreteArrays()
    is_fully_replicated: Any = _OfConcreteArrays()
    item: Any = _OfConcreteArrays()
    sharding: Any = _OfConcreteArrays()

    @property
    def shape(self) -> Shape:
        return self.aval.shape

    @property
    def dtype(self) -> Any:
        return self.aval.dtype

    @property
    def ndim(self) -> int:
        return self.aval.ndim

    @property
    def size(self) -> int:
        return self.aval.size

    @property
    def weak_type(self) -> bool:
        return self.aval.weak_type

    @property
    def itemsize(self) -> int:
        return self.aval.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.aval.nbytes

    def __len__(self) -> int:
        return len(self.aval)


class ConcreteArray(Array):
    """An array with data, which is C-contiguous, aligned, and never written once it is shared.

    Native code reads and fills `aval` and `_value`. `_value` is None after deletion or donation.
    """

    __slots__ = ("aval", "_value", "_sharding", "__weakref__")
    _sharding: Any  # unset, unless the array is committed to devices

    __contains__ = numpy_member()
    device = placement_member()
    devices = placement_member()
    format = placement_member()
    committed = placement_member()
    addressable_data = placement_member()
    addressable_shards = placement_member()
    global_shards = placement_member()
    is_fully_addressable = placement_member()
    is_fully_replicated = placement_member()
    on_device_size_in_bytes = placement_member()
    copy_to_host_async = placement_member()

    def __init__(self, aval: ShapedArray, value: Any) -> None:
        self.aval = aval
        self._value = value

    @property
    def storage(self) -> np.ndarray:
        """The data itself, in its storage dtype. Callers must neither write nor hand it out."""
        if self._value is None:
            raise RuntimeError(
                at_user_line(
                    f"Array has been deleted with shape={self.aval.str_short()}. It was deleted "
                    "or donated: use the result of the call that took it, or pass a copy."
                )
            )
        return self._value

    def _numbers(self) -> np.ndarray:
        if self.aval.kind == "k":
            raise TypeError(
                f"An array of dtype {self.dtype} holds no plain numbers. "
                "Use `random.key_data` to get at its bits."
            )
        return self.storage

    def _scalar(self) -> np.ndarray:
        if self.aval.ndim:
            raise TypeError(
                f"Only scalar arrays can be converted to Python scalars; got shape {self.shape}"
            )
        return self._numbers()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        value = self._numbers()
        if copy or (dtype is not None and dtype != value.dtype):
            return np.array(value, dtype, copy=copy)
        view = value.view()
        view.flags.writeable = False
        return view

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: Any = None,
    ) -> Any:
        return dlpack.export(self._numbers(), max_version, copy, stream=stream, dl_device=dl_device)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.storage.__dlpack_device__()

    def __buffer__(self, flags: int) -> memoryview:
        """The data, read-only. Python calls this from version 3.12 on."""
        if self.storage.dtype.isbuiltin != 1 or self.aval.kind in "k0":
            raise BufferError(f"Python's buffers have no format for the dtype {self.dtype}.")
        return self.__array__().data

    def __bytes__(self) -> bytes:
        # An integer scalar is a length, as it is for NumPy.
        return bytes(int(self)) if not self.ndim and self.aval.kind in "iu" else self.tobytes()

    def __bool__(self) -> bool:
        return bool(self._numbers())

    def __int__(self) -> int:
        return int(self._scalar())

    def __float__(self) -> float:
        return float(self._scalar())

    def __complex__(self) -> complex:
        return complex(self._scalar())

    def __index__(self) -> int:
        if self.aval.ndim or self.aval.kind not in "iu":
            raise TypeError("Only integer scalar arrays can be converted to a scalar index.")
        return int(self.storage)

    def item(self, *position: Any) -> Any:
        """One element, as a Python scalar."""
        return self._numbers().item(*position)

    def tolist(self) -> Any:
        """The elements, as nested Python lists."""
        return self._numbers().tolist()

    def tobytes(self, order: Any = "C") -> bytes:
        """The raw bytes of the elements."""
        return self._numbers().tobytes(order)

    def block_until_ready(self) -> ConcreteArray:
        """Return this array. Calls on the CPU finish before they return."""
        _ = self.storage
        return self

    def is_ready(self) -> bool:
        return self.storage is not None

    def delete(self) -> None:
        """Release the data. Any later use is an error."""
        self._value = None

    def is_deleted(self) -> bool:
        return self._value is None

    def unsafe_buffer_pointer(self) -> int:
        return self.storage.ctypes.data

    def take_storage(self) -> np.ndarray:
        """Delete this array and return data that may be overwritten: a copy, if it is shared."""
        held = [self.storage, object()]
        self._value = None
        # Whether an interpreter counts its own stack and locals differs between versions. No frame
        # names the data here, and it is compared with an object that only the list can hold.
        references, when_unshared = map(sys.getrefcount, held)
        value: Any = held[0]
        exclusive = references == when_unshared and value.flags.owndata and value.flags.writeable
        return value if exclusive else value.copy()

    def writable_storage(self) -> np.ndarray:
        """The data, which is first replaced by a copy if it is shared. It is never without any."""
        held = [self.storage, object()]
        held.append(held[1])  # as in `take_storage`, but this array holds the data too
        references, when_unshared, _ = map(sys.getrefcount, held)
        value: Any = held[0]
        if not (references == when_unshared and value.flags.owndata and value.flags.writeable):
            self._value = value.copy()
        return self._value

    @property
    def sharding(self) -> Any:
        return hooks.sharding_of(self)

    def __copy__(self) -> ConcreteArray:
        return ConcreteArray(self.aval, self.storage)

    def __deepcopy__(self, memo: Any) -> ConcreteArray:
        duplicate = self.__copy__()
        if hasattr(self, "_sharding"):
            duplicate._sharding = self._sharding
        return duplicate

    def __reduce__(self) -> tuple[Any, ...]:
        if self.aval.kind == "k":
            return self.dtype.reduce_keys(self.storage)
        if naming.package == "jax":
            rebuild = naming.exported("_src.array", "_reconstruct_array")
            return rebuild, (*self.storage.__reduce__(), {"weak_type": self.weak_type})
        return naming.stable("load_array"), (self.storage, self.weak_type)

    def __format__(self, specification: str) -> str:
        if self.aval.kind == "k":
            return format(str(self), specification)
        return format(self.storage if self.aval.ndim else self.storage[()], specification)

    def __str__(self) -> str:
        return repr(self) if self.aval.kind == "k" else str(self.storage)

    def __repr__(self) -> str:
        aval = self.aval
        if self._value is None:
            return f"Array({aval.str_short()}, deleted)"
        if aval.kind == "k":
            words = self._value.reshape(-1).view(np.uint32).reshape(*aval.shape, self.itemsize // 4)
            return f"Array({aval.shape}, dtype={aval.dtype}) overlaying:\n{words}"
        body = np.array2string(self._value, separator=", ", prefix="Array(", suffix=",")
        shape = f"shape={aval.shape}, " if aval.size == 0 else ""
        return f"Array({body}, {shape}dtype={aval.dtype.name}{', weak_type=True' * aval.weak_type})"


def _unpickle(value: np.ndarray, dtype: Any, weak_type: bool) -> ConcreteArray:
    """Pickles of format 1 name this function, so it keeps its place and its parameters."""
    if isinstance(dtype, dtypes.ExtendedDType):
        return ConcreteArray(shaped(value.shape, dtype), value.copy())
    return from_numpy(value, weak_type=weak_type)


def from_numpy(value: Any, dtype: Any = None, weak_type: bool = False) -> ConcreteArray:
    """A copy of NumPy data or a Python scalar, in `dtype` or else in its canonical one."""
    if dtype is None:
        dtype = aval_of(value).dtype
    with np.errstate(all="ignore"):
        if isinstance(value, np.ndarray) and hooks.is_transforming():
            data = traced_copy(value, dtype)
        else:
            data = np.array(value, dtype, order="C")
    return ConcreteArray(shaped(data.shape, data.dtype, weak_type), data)


class WeakScalar(np.ndarray):
    """A weakly typed number as NumPy data. Unlike a Python number, it tells NumPy its dtype."""

    weak_type = property(lambda self: not self.ndim)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]  # what NumPy computes from it is ordinary data


def aval_of(x: Any) -> ShapedArray:
    """The abstract value of an array, a tracer, NumPy data or a Python scalar."""
    if isinstance(x, Array):
        return x.aval
    if isinstance(x, np.ndarray | np.generic):
        if isinstance(x, np.ndarray) and type(x).__name__ == "MaskedArray":
            raise ValueError("NumPy masked arrays are not supported: use `.filled()` first.")
        dtype = x.dtype if x.dtype.isnative else x.dtype.newbyteorder()
        if dtype.kind not in "OSUTMm" and (dtype.names is None or dtype == dtypes.float0):
            is_weak = type(x) is WeakScalar and x.weak_type
            return shaped(x.shape, dtypes.implied_dtype(dtype), is_weak)
    elif isinstance(x, bool | int | float | complex):
        dtype, weak = dtypes.dtype_and_weak(x)
        return shaped((), dtype, weak)
    elif hasattr(type(x), "__jax_array__") and x.__jax_array__:
        return aval_of(x.__jax_array__())
    elif type(x) in avals_by_type:
        return avals_by_type[type(x)](x)
    raise TypeError(
        at_user_line(
            f"Argument {_abbreviated(x)} of type {type(x)} is not a valid JAX type. Pass an array "
            "or a number, or keep the value out of the traced arguments (see `static_argnums`)."
        )
    )


def abstractify(x: Any) -> ShapedArray:
    """The abstract value of an array, or of anything with a shape and a dtype."""
    if isinstance(x, ShapedArray):
        return x
    try:
        return aval_of(x)
    except TypeError:
        if not (hasattr(x, "shape") and hasattr(x, "dtype")) or hasattr(x, "__array__"):
            raise
    sharding = getattr(x, "sharding", None)
    return ShapedArray(
        x.shape,
        dtypes.canonicalize_dtype(x.dtype),
        getattr(x, "weak_type", False),
        sharding=sharding if hasattr(sharding, "partition_of") else None,
        manual_axis_type=getattr(x, "manual_axis_type", None),
    )


def _abbreviated(x: Any) -> str:
    text = repr(x)
    return text if len(text) <= 80 else text[:77] + "..."


def is_array_like(x: Any) -> bool:
    """Whether `as_array` accepts `x`."""
    try:
        aval_of(x)
    except TypeError:
        return False
    return True


def as_array(x: Any) -> Any:
    """`x` as an Array. Python scalars become weakly typed, and NumPy data is copied."""
    if isinstance(x, Array):
        return x
    if hasattr(type(x), "__jax_array__") and x.__jax_array__:
        return as_array(x.__jax_array__())
    aval = aval_of(x)
    if type(x) is int:
        try:
            return ConcreteArray(aval, np.array(x, aval.dtype))
        except OverflowError:
            raise OverflowError(
                at_user_line(f"Python int {x} is too large to convert to {aval.dtype}.")
            ) from None
    if type(x) is not np.ndarray and type(x) in converters_by_type:
        x = converters_by_type[type(x)](x)
    return from_numpy(x, aval.dtype, aval.weak_type)


# Libraries add their own kinds of NumPy data, most often with the entries of `np.ndarray`.
avals_by_type: dict[type, Any] = {np.ndarray: lambda x: aval_of(np.asarray(x))}
converters_by_type: dict[type, Any] = {np.ndarray: np.asarray}

if TYPE_CHECKING:
    # Callers pass symbolic sizes, tracers and objects with `__jax_array__` too.
    ArrayLike = Any
else:
    ArrayLike = Array | np.ndarray | np.bool_ | np.number | bool | int | float | complex
