"""Emits a call to the MPI library."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from wengert._impl.compiler.llvm.builder import Function, Import
from wengert._impl.compiler.llvm.types import I32, I64
from wengert._impl.compiler.llvm.values import Value
from wengert._impl.compiler.routines.pool import park_workers
from wengert._impl.ops.messages import Buffer, MpiCall


@cache
def _routine(name: str, address: int) -> Import:
    return Import(f"wengert_{name}", lambda: address)


def emit_mpi_call(
    function: Function, target: MpiCall, operands: Sequence[Value], results: Sequence[Value]
) -> None:
    """A handle is an int or a pointer, by library. A 64-bit word passes either."""
    arguments = [
        (results[0] if x.operand is None else operands[x.operand])
        if isinstance(x, Buffer)
        else function.constant(x, I64)
        for x in target.arguments
    ]
    park_workers(function)  # the process that we wait for may need their cores
    function.call_external(_routine(target.name, target.address), I32, *arguments)
