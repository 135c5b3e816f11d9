"""Emitting a matrix product for some of its rows, and the functions that compute its operands."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack

from wengert._impl.backends.cpu.emit.kernel import KernelEmitter, Pointers, Tile
from wengert._impl.backends.cpu.kernels.matmul import COMPUTE_PARAMETERS, Matrix, matmul
from wengert._impl.backends.cpu.math.elementwise import register_type
from wengert._impl.backends.llvm.builder import Function
from wengert._impl.backends.llvm.module import Module
from wengert._impl.backends.llvm.types import I64, PTR
from wengert._impl.backends.llvm.values import Value
from wengert._impl.compiler import tuning
from wengert._impl.compiler.loop_ir.products import Computed, Matmul, Matrices
from wengert._impl.compiler.loop_ir.program import Buffer
from wengert._impl.core.sizes import at_most


def _sources(x: Computed) -> list[Buffer]:
    return list(dict.fromkeys(a.buffer for a in x.kernel.accesses if not a.writes))


def _define_block(module: Module, x: Computed, group: int) -> str:
    """Its table holds the number of the matrix, the first row, and the addresses of its sources."""
    f = module.function(None, *COMPUTE_PARAMETERS)
    table, block, first, count, front, depth = f.arguments
    first = first + f.load(I64, table + 8)
    pointers = {
        buffer: f.within(f.load(PTR, table + 8 * i), buffer.nbytes)
        for i, buffer in enumerate(_sources(x), 2)
    }
    if x.along_depth:
        chunk = front * group / x.chunk
    else:
        chunk, first, count = first / x.chunk, front * group, depth * group
    pointers[x.block] = block + first * -(x.pitch * x.dtype.itemsize)
    tile = Tile([f.load(I64, table), chunk], (first, first + count), 16, 1)
    KernelEmitter(f, x.kernel, pointers.__getitem__, tile, in_loop=True).emit()
    return module.define(f)


def _operand(
    f: Function, step: Matmul, side: int, pointers: Pointers, batch: Sequence[Value], top: Value
) -> Matrix:
    """One matrix of the left or the right operand, from its row `top`."""
    x = (step.left, step.right)[side]
    if isinstance(x, Matrices):
        start = top * x.strides[0] + x.offset
        for i, stride in zip(batch, x.batch_strides):
            start += i * stride
        return Matrix(pointers(x.buffer) + start * x.dtype.itemsize, x.strides, panel=x.panel)
    fields = [_number(f, step, batch), top, *map(pointers, _sources(x))]
    table = f.allocate(8 * len(fields))
    for place, field in enumerate(fields):
        f.store(field, table + 8 * place)
    strides = (1, x.pitch) if x.along_depth == side else (x.pitch, 1)
    return Matrix(table, strides, _define_block(f.module, x, step.group), x.chunk, x.along_depth)


def _number(function: Function, step: Matmul, batch: Sequence[Value]) -> Value:
    number = function.constant(0, I64)
    for i, size in zip(batch, step.batch):
        number = number * size + i
    return number


def emit_matmul(f: Function, step: Matmul, pointers: Pointers, tile: Tile, threaded: bool) -> None:
    element, top = register_type(step.result.dtype), f.constant(0, I64)
    element = element.as_kind("i") if element.kind == "u" else element
    m: int | Value = step.m
    with ExitStack() as loops:
        ranges = tile.ranges(step.batch)[: len(step.batch)]
        batch = [loops.enter_context(f.nonempty_loop(*ends)) for ends in ranges]
        if tile.range is not None and not batch:
            top, m = tile.range[0], tile.range[1] - tile.range[0]
        first = (_number(f, step, batch) * step.m + top) * step.n
        is_small = at_most(16 * step.m * step.n * step.k, tuning.THREADED_PRODUCT - 1)
        matmul(
            f,
            element,
            m,
            step.n,
            step.k,
            _operand(f, step, 0, pointers, batch, top),
            _operand(f, step, 1, pointers, batch, f.constant(0, I64)),
            f.offset(pointers(step.result), first, element),
            step.n,
            threaded=threaded and not is_small,
            typical_m=tile.rows if isinstance(m, Value) else None,
            group=step.group,
            raised=step.raised,
        )
