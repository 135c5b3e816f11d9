"""Emits a call to the MPI library."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import cache

from wengert._impl.backends.cpu.cpython.host import emit_host_call
from wengert._impl.backends.cpu.system.pool import park_workers
from wengert._impl.backends.llvm.builder import Function
from wengert._impl.backends.llvm.module import Import
from wengert._impl.backends.llvm.types import I32, I64
from wengert._impl.backends.llvm.values import Value
from wengert._impl.ops.messages import Buffer, MpiCall, is_watched

_IS_WATCHED = Import("wengert_is_watched", lambda: ctypes.addressof(is_watched))


@cache
def _routine(name: str, address: int) -> Import:
    return Import(f"wengert_{name}", lambda: address)


def emit_mpi_call(
    function: Function, target: MpiCall, operands: Sequence[Value], results: Sequence[Value]
) -> Value:
    """Gives 1, with an error pending, if the call is not made because a process has failed."""
    # A handle is an int or a pointer, by library. A 64-bit word passes either.
    arguments = [
        (results[0] if x.operand is None else operands[x.operand])
        if isinstance(x, Buffer)
        else function.constant(x, I64)
        for x in target.arguments
    ]
    park_workers(function)  # the process that we wait for may need their cores
    flag = function.address_of(function.module.declare(_IS_WATCHED, None, ()))
    with function.scope():
        status = function.variable(function.constant(0, I32))
        with function.when(function.load(I64, flag).ne(0)):
            status.value = emit_host_call(function, target.check, [], [], [])
        with function.when(status.value.eq(0)):
            function.call_external(_routine(target.name, target.address), I32, *arguments)
    return status.value
