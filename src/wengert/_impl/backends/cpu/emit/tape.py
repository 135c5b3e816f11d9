"""A list of records on the heap, which grows while a loop runs."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from itertools import accumulate

from wengert._impl.backends.cpu.system import calls
from wengert._impl.backends.llvm.builder import Function
from wengert._impl.backends.llvm.module import Import
from wengert._impl.backends.llvm.types import I32, I64, PTR
from wengert._impl.backends.llvm.values import Value
from wengert._impl.base import resources

TAPE_FULL_STATUS = 3
_FIRST_BYTES = 4096
_CHECKED_BYTES = 16 << 20  # a longer tape asks whether there is room for each further stretch


@ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
def _has_room(size: int, growth: int) -> bool:
    """The system would promise more than it has, and kill the process for using it."""
    total = resources.total_memory()
    reserve = min(total // 16, 1 << 30)  # other threads' tapes grow at the same time
    return size + reserve <= total and growth + reserve <= resources.free_memory()


HAS_ROOM = Import("wengert_has_room", lambda: ctypes.cast(_has_room, ctypes.c_void_p).value or 0)


class Tape:
    """Its variables live in the scope where it is made. A record has fields of the given sizes."""

    def __init__(self, function: Function, sizes: Sequence[int]) -> None:
        *self.offsets, end = accumulate((-(-size // 4) * 4 for size in sizes), initial=0)
        self._function, self._record_bytes = function, max(end, 1)
        self._data = function.variable(function.constant(0, PTR))
        self._capacity = function.variable(function.constant(0, I64))
        self.length = function.variable(function.constant(0, I64))

    def append(self, fail: Callable[[Value], None]) -> Value:
        """The address of a new record. `fail` is given a status if there is no room for it."""
        function, length = self._function, self.length.value
        with function.when(length.eq(self._capacity.value), unlikely=True):
            first, most = (max(x // self._record_bytes, 1) for x in (_FIRST_BYTES, _CHECKED_BYTES))
            added = function.minimum(length + first, most)
            self._capacity.value = length + added
            needed = self._capacity.value * self._record_bytes
            status = function.constant(TAPE_FULL_STATUS, I32)
            with function.when(needed >= _CHECKED_BYTES):
                growth = added * self._record_bytes
                with function.when(function.call_external(HAS_ROOM, I64, needed, growth).eq(0)):
                    fail(status)
            # Addresses are taken in powers of two, so that the tape seldom moves.
            bits = 64 - function.intrinsic("ctlz", needed - 1, flags=[False])
            size = function.constant(1, I64) << bits
            grown = function.call_external("realloc", PTR, self._data.value, size)
            with function.when(grown.to(I64).eq(0)):
                fail(status)
            self._data.value = grown
            calls.prefer_huge_pages(function, grown, size)
        self.length.value = length + 1
        return self.record(length)

    def record(self, position: Value) -> Value:
        return self._data.value + position * self._record_bytes

    def free(self) -> None:
        self._function.call_external("free", None, self._data.value)
