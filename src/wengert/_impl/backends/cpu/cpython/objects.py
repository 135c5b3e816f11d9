"""Emitting code that reads and makes CPython's objects. `layouts.py` checks the offsets."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from wengert._impl.backends.llvm.builder import Function
from wengert._impl.backends.llvm.types import I64, PTR, Type
from wengert._impl.backends.llvm.values import Value

OBJECT_TYPE = object.__basicsize__ - 8
IS_FREE_THREADED = OBJECT_TYPE == 24  # such a build has an owner and a lock in each object
TUPLE_ITEMS = tuple.__basicsize__
BYTES_CONTENT = bytes.__basicsize__ - 1


class Record:
    """Emits loads of the words of a named tuple that Python has packed."""

    def __init__(self, fields: tuple[str, ...], address: Value) -> None:
        self._fields, self.address = fields, address

    def number(self, name: str) -> Value:
        return self._load(I64, name)

    def pointer(self, name: str) -> Value:
        return self._load(PTR, name)

    def _load(self, type: Type, name: str) -> Value:
        return self.address.function.load(type, self.address + 8 * self._fields.index(name))


def item(f: Function, pointers: Value, index: Value) -> Value:
    return f.offset(pointers, index, PTR)


def own_words(f: Function) -> Value:
    """In a builtin, the content of the bytes object with which its `self` tuple starts."""
    return f.load(PTR, f.arguments[0] + TUPLE_ITEMS) + BYTES_CONTENT


def new_reference(f: Function, target: Value) -> Value:
    f.call_external("Py_IncRef", None, target)
    return target


def drop_reference(f: Function, target: Value) -> None:
    """Null is allowed. Any Python code may run."""
    f.call_external("Py_DecRef", None, target)


@contextmanager
def holding(f: Function, target: Value) -> Iterator[None]:
    """No other thread changes the object's slots within the block, even if there is no GIL."""
    section = f.allocate(32)
    if IS_FREE_THREADED:
        f.call_external("PyCriticalSection_Begin", None, section, target)
    yield
    if IS_FREE_THREADED:
        f.call_external("PyCriticalSection_End", None, section)


def new_instance(f: Function, kind: Value) -> Value:
    """An object whose slots are all empty, or null."""
    return f.call_external("PyType_GenericAlloc", PTR, kind, f.constant(0, I64))


def singleton(f: Function, name: str) -> Value:
    """A borrowed reference to "None", "True" or "False"."""
    return f.address_of(f.module.declare(f"_Py_{name}Struct", None, ()))


def raise_through(f: Function, fail: Value, status: Value) -> Value:
    """Let `fail(status)` set an exception, unless one is set already, and give null."""
    with f.when(f.call_external("PyErr_Occurred", PTR).eq(0)):
        number = f.call_external("PyLong_FromLongLong", PTR, status)
        with f.when(number.ne(0)):
            f.call_external("PyObject_CallOneArg", PTR, fail, number)
            drop_reference(f, number)
    return f.constant(0, PTR)
