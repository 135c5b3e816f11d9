"""Emits the call of a registered native function. Python runs only if it fails or ends later."""

from __future__ import annotations

import ctypes
import marshal
from collections.abc import Sequence

from wengert._impl.backends.cpu.cpython.host import leave_pending
from wengert._impl.backends.llvm.builder import Function
from wengert._impl.backends.llvm.module import Import
from wengert._impl.backends.llvm.types import I32, I64, PTR
from wengert._impl.backends.llvm.values import Value
from wengert._impl.base.caching import cached_property
from wengert._impl.ops import ffi_abi
from wengert._impl.ops.ffi import FfiCall, data_places, links, site_of

PREFIX = "wengert_ffi_"
_FINISH = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_uint64)


class FfiImport(Import):
    """The words of a call site: its handler, its `finish` and its frame. Its name is the call."""

    def __init__(self, name: str) -> None:
        self.name, self.locate = name, lambda: ctypes.addressof(self._words)
        self.call = FfiCall(*marshal.loads(bytes.fromhex(name.removeprefix(PREFIX))))

    @cached_property
    def _words(self) -> ctypes.Array[ctypes.c_uint64]:
        site = site_of(self.call)

        def finish(frame: int, error: int) -> int:
            try:
                site.finish(frame, error)
            except BaseException as raised:
                return leave_pending(raised)
            return 0

        self._finish = _FINISH(finish)
        words = [
            site.handler,
            ctypes.cast(self._finish, ctypes.c_void_p).value or 0,
            *site.template,
        ]
        return (ctypes.c_uint64 * len(words))(*words)


def emit_ffi_call(f: Function, call: FfiCall, pointers: Sequence[Value]) -> Value | None:
    """`pointers` are to the operands, and then the results."""
    symbol = FfiImport(PREFIX + marshal.dumps(tuple(call), 2).hex())  # a version without sharing
    site, count = f.address_of(f.module.declare(symbol, None, ())), len(pointers)
    if call.is_plain:
        table = f.allocate(8 * count + 8)
        for i, pointer in enumerate(pointers):
            f.store(pointer, table + 8 * i)
        out = pointers[-1] if len(call.results) == 1 else table + 8 * len(call.operands)
        f.call(f.load(PTR, site), None, out, table)
        return None
    size = 8 * (ffi_abi.FRAME_WORDS + count * (1 + ffi_abi.BUFFER_WORDS))
    f.copy(frame := f.allocate(size), site + 16, size)
    for place, target in links(len(call.operands), count):
        f.store(frame + 8 * target, frame + 8 * place)
    for place, pointer in zip(data_places(count), pointers):
        f.store(pointer, frame + 8 * place)
    error = f.call(f.load(PTR, site), I64, frame)
    with f.scope():
        status = f.variable(f.constant(0, I32))
        with f.when((error | f.load(I64, frame + 8 * ffi_abi.FUTURE)).ne(0), unlikely=True):
            status.value = f.call(f.load(PTR, site + 8), I32, frame, error)
    return status.value
