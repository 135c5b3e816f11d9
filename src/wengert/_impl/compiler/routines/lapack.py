"""Emits a LAPACK or BLAS call for each matrix of a batch, with NaN for those that fail."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, partial

from wengert._impl.base import dtypes
from wengert._impl.compiler.llvm.builder import Function, Import
from wengert._impl.compiler.llvm.types import I32, PTR, Type, make_type
from wengert._impl.compiler.llvm.values import Value
from wengert._impl.compiler.routines.pool import park_workers
from wengert._impl.core.avals import ShapedArray
from wengert._impl.ops.linalg.lapack import Buffer, LapackCall, address

# From about here the library uses threads of its own, which our spinning workers would hinder.
_THREADED_BYTES = 32 * 1024


@cache
def _routine(name: str) -> Import:
    return Import(f"wengert_lapack_{name}", partial(address, name))


def emit_lapack_call(
    function: Function,
    target: LapackCall,
    operand_pointers: Sequence[Value],
    result_pointers: Sequence[Value],
    result_avals: Sequence[ShapedArray],
) -> None:
    """Emit `target`. Its only state is on the stack, so any number of threads may run it."""
    buffers = [x for x in target.arguments if isinstance(x, Buffer)]
    if max(x.stride for x in buffers) >= _THREADED_BYTES:
        park_workers(function)
    info = function.allocate(4)
    # Constants go on the stack too, as Fortran is free to write to what it is given.
    scalars = function.allocate(16 * len(target.arguments))

    def parts(x: Buffer) -> tuple[Type, int]:
        size = dtypes.real_dtype(result_avals[x.position].dtype).itemsize
        return make_type("f", 8 * size, 1), x.stride

    arguments: list[Value | Buffer] = []
    for i, x in enumerate(target.arguments):
        if isinstance(x, bytes):
            value = function.constant(int.from_bytes(x, "little"), make_type("u", 8 * len(x), 1))
            arguments.append(scalars + 16 * i)
            function.store(value, scalars + 16 * i)
        else:
            arguments.append(info if x is None else x)
    with function.nonempty_loop(0, target.batch_size) as index:
        at = {
            x: (result_pointers if x.is_result else operand_pointers)[x.position] + index * x.stride
            for x in buffers
        }
        function.store(function.constant(0, I32), info)
        for x in target.must_be_finite:
            _fail_unless_finite(function, at[x], *parts(x), info)
        with function.when(function.load(I32, info).eq(0)):
            pointers = [at[x] if isinstance(x, Buffer) else x for x in arguments]
            assert all(pointer.type is PTR for pointer in pointers)
            function.call_external(_routine(target.name), None, *pointers)
        if target.nan_on_failure:
            with function.when(function.load(I32, info).ne(0), unlikely=True):
                for x in target.nan_on_failure:
                    element, size = parts(x)
                    with function.loop(0, size, element.element_bytes) as offset:
                        function.store(function.constant(math.nan, element), at[x] + offset)


def _fail_unless_finite(
    function: Function, pointer: Value, element: Type, size: int, info: Value
) -> None:
    with function.loop(0, size, element.element_bytes) as offset:
        is_finite = abs(function.load(element, pointer + offset)) < math.inf
        with function.when(~is_finite, unlikely=True):
            function.store(function.constant(1, I32), info)
