"""What generated builtins must know of CPython: its object layouts, and how to become functions."""

from __future__ import annotations

import ctypes
import struct
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from wengert._impl.backends.cpu.cpython.objects import BYTES_CONTENT, OBJECT_TYPE, TUPLE_ITEMS
from wengert._impl.backends.cpu.system.state import keep_for_ever

_IMPOSSIBLE_BYTES = 1 << 60
_METH_FASTCALL = 0x80


def pack(numbers: Sequence[int]) -> bytes:
    return struct.pack(f"{len(numbers)}q", *[min(number, _IMPOSSIBLE_BYTES) for number in numbers])


def packed_into(alive: list[bytes], numbers: Sequence[int]) -> int:
    """The address of `numbers` as words, which last as long as `alive`."""
    alive.append(pack(numbers))
    return id(alive[-1]) + BYTES_CONTENT


def permanent(content: bytes) -> int:
    keep_for_ever(content)
    return id(content) + BYTES_CONTENT


def word(address: int) -> int:
    return ctypes.c_uint64.from_address(address).value


@cache
def c_function(name: str, result: Any, argument_count: int) -> Any:
    """A function of CPython's, with a prototype that other users of ctypes don't share."""
    return ctypes.PYFUNCTYPE(result, *[ctypes.c_void_p] * argument_count)((name, ctypes.pythonapi))


@cache
def layouts_are_known() -> bool:
    """Whether objects are laid out as the builtins expect."""
    if sys.implementation.name != "cpython" or OBJECT_TYPE not in (8, 24):
        return False
    content = pack([12345])
    pair = (None, content)
    return (
        word(id(pair) + OBJECT_TYPE) == id(tuple)
        and word(id(pair) + TUPLE_ITEMS + 8) == id(content)
        and word(id(content) + BYTES_CONTENT) == 12345
    )


@cache
def slot_offsets(kind: Any, *names: str) -> tuple[int, ...] | None:
    """Where an instance keeps these slots, found by filling them in and looking."""
    probe, markers = object.__new__(kind), [object() for _ in names]
    for name, marker in zip(names, markers):
        setattr(probe, name, marker)
    found = {word(id(probe) + offset): offset for offset in range(0, kind.__basicsize__, 8)}
    for name in names:
        delattr(probe, name)  # lest a destructor take a marker seriously
    if not all(id(marker) in found for marker in markers):
        return None
    return tuple(found[id(marker)] for marker in markers)


def method_definition(address: int) -> int:
    """A lasting `PyMethodDef` for the `METH_FASTCALL` function at `address`."""
    return permanent(struct.pack("PPiP", permanent(b"compiled"), address, _METH_FASTCALL, 0))


def builtin(definition: int, words: Sequence[int], *alive: object) -> Callable[..., Any]:
    """A function whose native code finds `words` with `objects.own_words`."""
    owner = (pack(words), *alive)
    return c_function("PyCFunction_NewEx", ctypes.py_object, 3)(definition, id(owner), None)
