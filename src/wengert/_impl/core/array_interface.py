"""The operators and methods of arrays. They are declared here, and defined in higher layers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from wengert._impl.core import hooks

if TYPE_CHECKING:
    from wengert._impl.core.array import Array
    from wengert._impl.numpy.indexing import AtIndexer

    _T = TypeVar("_T", covariant=True)

    class Member(Protocol[_T]):
        def __get__(self, instance: Any, owner: Any = None, /) -> _T: ...

    Operator = Member[Callable[[Any], Array]]
    Method = Member[Callable[..., Array]]
    Elements = Member[Callable[[], Iterator[Array]]]


class _Declared:
    """At its first use, it puts its definition from the hook `table` in its own place."""

    def __init__(self, table: str) -> None:
        self._table = table

    def __set_name__(self, owner: type, name: str) -> None:
        self._owner, self._name = owner, name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        member = getattr(hooks, self._table)[self._name]
        setattr(self._owner, self._name, member)
        return member.__get__(instance, owner)


def numpy_member() -> Any:
    return _Declared("numpy_members")


def reference_member() -> Any:
    return _Declared("reference_members")


def placement_member() -> Any:
    return _Declared("placement_members")


class NumpyInterface:
    """What every array has of NumPy's interface, whether it holds data or is traced."""

    __slots__ = ()

    __add__: Operator = numpy_member()
    __radd__: Operator = numpy_member()
    __sub__: Operator = numpy_member()
    __rsub__: Operator = numpy_member()
    __mul__: Operator = numpy_member()
    __rmul__: Operator = numpy_member()
    __truediv__: Operator = numpy_member()
    __rtruediv__: Operator = numpy_member()
    __floordiv__: Operator = numpy_member()
    __rfloordiv__: Operator = numpy_member()
    __mod__: Operator = numpy_member()
    __rmod__: Operator = numpy_member()
    __divmod__ = numpy_member()
    __rdivmod__ = numpy_member()
    __pow__: Operator = numpy_member()
    __rpow__: Operator = numpy_member()
    __matmul__: Operator = numpy_member()
    __rmatmul__: Operator = numpy_member()
    __and__: Operator = numpy_member()
    __rand__: Operator = numpy_member()
    __or__: Operator = numpy_member()
    __ror__: Operator = numpy_member()
    __xor__: Operator = numpy_member()
    __rxor__: Operator = numpy_member()
    __lshift__: Operator = numpy_member()
    __rlshift__: Operator = numpy_member()
    __rshift__: Operator = numpy_member()
    __rrshift__: Operator = numpy_member()

    __eq__: Operator = numpy_member()  # type: ignore[assignment]
    __ne__: Operator = numpy_member()  # type: ignore[assignment]
    __lt__: Operator = numpy_member()
    __le__: Operator = numpy_member()
    __gt__: Operator = numpy_member()
    __ge__: Operator = numpy_member()
    __neg__: Method = numpy_member()
    __pos__: Method = numpy_member()
    __abs__: Method = numpy_member()
    __invert__: Method = numpy_member()
    __round__: Method = numpy_member()
    __getitem__: Operator = numpy_member()
    __setitem__ = numpy_member()
    __iter__: Elements = numpy_member()
    __reversed__: Elements = numpy_member()
    __array_namespace__ = numpy_member()
    __array_module__ = numpy_member()

    at: Member[AtIndexer] = numpy_member()
    T: Member[Array] = numpy_member()
    mT: Member[Array] = numpy_member()
    real: Member[Array] = numpy_member()
    imag: Member[Array] = numpy_member()
    flat = numpy_member()

    all: Method = numpy_member()
    any: Method = numpy_member()
    argmax: Method = numpy_member()
    argmin: Method = numpy_member()
    argpartition: Method = numpy_member()
    argsort: Method = numpy_member()
    astype: Method = numpy_member()
    byteswap: Method = numpy_member()
    choose: Method = numpy_member()
    clip: Method = numpy_member()
    compress: Method = numpy_member()
    conj: Method = numpy_member()
    conjugate: Method = numpy_member()
    copy: Method = numpy_member()
    cumprod: Method = numpy_member()
    cumsum: Method = numpy_member()
    diagonal: Method = numpy_member()
    dot: Method = numpy_member()
    flatten: Method = numpy_member()
    max: Method = numpy_member()
    mean: Method = numpy_member()
    min: Method = numpy_member()
    nonzero: Member[Callable[..., tuple[Array, ...]]] = numpy_member()
    prod: Method = numpy_member()
    ptp: Method = numpy_member()
    ravel: Method = numpy_member()
    repeat: Method = numpy_member()
    reshape: Method = numpy_member()
    round: Method = numpy_member()
    searchsorted: Method = numpy_member()
    sort: Method = numpy_member()
    squeeze: Method = numpy_member()
    std: Method = numpy_member()
    sum: Method = numpy_member()
    swapaxes: Method = numpy_member()
    take: Method = numpy_member()
    to_device: Method = numpy_member()
    trace: Method = numpy_member()
    transpose: Method = numpy_member()
    var: Method = numpy_member()
    view: Method = numpy_member()

    if TYPE_CHECKING:  # What arrays with data have, and tracers refuse with an explanation

        def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any: ...
        def __bool__(self) -> bool: ...
        def __int__(self) -> int: ...
        def __float__(self) -> float: ...
        def __complex__(self) -> complex: ...
        def __index__(self) -> int: ...
        def tolist(self) -> Any: ...
        def tobytes(self, order: Any = "C") -> bytes: ...
        def block_until_ready(self) -> Array: ...
        def is_ready(self) -> bool: ...
        def delete(self) -> None: ...
        def is_deleted(self) -> bool: ...

        devices: Member[Callable[[], set[Any]]]
