"""Memory that generated code and Python share for the life of the process."""

from __future__ import annotations

import ctypes
from collections.abc import Callable

from wengert._impl.backends.llvm.builder import Function
from wengert._impl.backends.llvm.module import Import
from wengert._impl.backends.llvm.values import Value
from wengert._impl.base import blas_gate

_ALIGNMENT = 128


class StateImport(Import):
    """Memory of `size` bytes. Code that runs without Python has a variable in its place."""

    def __init__(self, name: str, locate: Callable[[], int], size: int) -> None:
        super().__init__(name, locate)
        self.size = size


class SharedState:
    """`size` bytes, zero at first. Python indexes its 64-bit words by their offset in bytes."""

    def __init__(self, name: str, size: int) -> None:
        self.name, self.size = name, size
        memory = ctypes.create_string_buffer(size + _ALIGNMENT)
        # Never freed: native threads and late destructors use it while Python shuts down.
        keep_for_ever(memory)
        self.address = -(-ctypes.addressof(memory) // _ALIGNMENT) * _ALIGNMENT
        self._import = StateImport(name, lambda: self.address, size)

    def pointer(self, function: Function) -> Value:
        return function.address_of(function.module.declare(self._import, None, ()))

    def __getitem__(self, offset: int) -> int:
        return ctypes.c_uint64.from_address(self.address + offset).value

    def __setitem__(self, offset: int, word: int) -> None:
        ctypes.c_uint64.from_address(self.address + offset).value = word


def keep_for_ever(value: object) -> None:
    """Give `value` a reference that is never dropped."""
    if hasattr(ctypes, "pythonapi"):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


keep_for_ever(blas_gate.words)
BLAS_GATE = StateImport("wengert_blas_gate", lambda: ctypes.addressof(blas_gate.words), 16)
