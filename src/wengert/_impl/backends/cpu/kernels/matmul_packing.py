"""Packing the operands of a matrix product. Counts are in elements, and strides in bytes.

A packed block is a row of panels. Each panel holds `width` columns of every row of the block, and
the last one is padded.
"""

from __future__ import annotations

import operator
from functools import cache, reduce

from wengert._impl.backends.cpu.kernels.matmul_tiles import has_cheap_masks, vector_of
from wengert._impl.backends.llvm.module import Module, Routine
from wengert._impl.backends.llvm.types import I32, I64, PTR, U32, Type, make_type
from wengert._impl.backends.llvm.values import Value
from wengert._impl.compiler import tuning

PACK_PARAMETERS = (PTR, PTR, *[I64] * 5)


@cache
def pack_rows(element: Type, group: int = 1) -> Routine:
    """`(source, target, rows, columns, row_stride, column_stride, width)`, for contiguous rows.

    It may write one vector past the block. Each row of words comes from a `group` of rows.
    """
    name = f"wengert_pack_rows_{element}_{group}"
    part = element if group == 1 else make_type("u", 32 // group, 1)

    def build(module: Module) -> None:
        vector = part.vector(vector_of(element, module.target).lanes)
        function = module.function(None, *PACK_PARAMETERS)
        source, target, rows, columns, row_stride, _, width = function.arguments
        ahead = row_stride * (tuning.PREFETCH_ROWS // group)
        with function.nonempty_loop(0, rows) as row:
            lines = [source + (row * row_stride + row_stride / group * i) for i in range(group)]
            with function.nonempty_loop(0, columns, width) as left:
                panel_row = function.offset(target, left * rows + row * width, element)
                with function.nonempty_loop(0, width, vector.lanes) as j:
                    column, parts = left + j, []
                    for i, line in enumerate(lines):
                        function.prefetch((place := function.offset(line, column, part)) + ahead, 2)
                        own = _load_leading(vector, place, columns - column)
                        parts.append(own if group == 1 else own.to(U32) << i * part.bits)
                    value = reduce(operator.or_, parts)
                    function.store(value, function.offset(panel_row, j, element))
        module.define(function, name)

    return Routine(name, build)


def _first_lanes(count: Value, lanes: int) -> Value:
    return count.function.constants(range(lanes), I32) < count.to(I32)


def _load_leading(vector: Type, pointer: Value, count: Value) -> Value:
    """A vector whose lanes from `count` on are zero and are not read."""
    function = pointer.function
    if has_cheap_masks(function.target):
        return function.load(vector, pointer, _first_lanes(count, vector.lanes))
    with function.scope():
        result = function.variable(function.undefined(vector))
        for partial in function.switch(count < vector.lanes, 2):
            mask = _first_lanes(count, vector.lanes) if partial else None
            result.value = function.load(vector, pointer, mask)
    return result.value


@cache
def pack_columns(element: Type) -> Routine:
    """`pack_rows` for any strides. It transposes in registers if columns are contiguous."""
    name, size = f"wengert_pack_columns_{element}", element.element_bytes

    def build(module: Module) -> None:
        side = min(module.target.vector_bytes, 32) // size
        function = module.function(None, *PACK_PARAMETERS)
        source, target, rows, columns, row_stride, column_stride, width = function.arguments
        square_rows = function.select(row_stride.eq(size), rows & -side, 0)
        pitch, last = width * size, columns - 1
        with (
            function.nonempty_loop(0, columns, width) as left,
            function.nonempty_loop(0, width, side) as j,
        ):
            # The padding repeats the last column.
            lines = [
                source + function.minimum(left + j + i, last) * column_stride for i in range(side)
            ]
            cursor = function.variable(function.offset(target, left * rows + j, element))
            with function.loop(0, square_rows * size, side * size) as offset:
                square = [function.load(element.vector(side), line + offset) for line in lines]
                for vector in turn_over(square):
                    function.store(vector, cursor.value)
                    cursor.value = cursor.value + pitch
            with function.loop(square_rows, rows) as row:
                offset = row * row_stride
                for i, line in enumerate(lines):
                    function.store(function.load(element, line + offset), cursor.value + i * size)
                cursor.value = cursor.value + pitch
        module.define(function, name)

    return Routine(name, build)


def turn_over(square: list[Value]) -> list[Value]:
    """Transpose by exchanging the off-diagonal blocks, of side 1, then 2, and so on."""
    square, side, block = list(square), len(square), 1
    while block < side:
        upper = [side + lane - block if lane & block else lane for lane in range(side)]
        lower = [lane + block for lane in upper]
        for i in range(side):
            if not i & block:
                x, y = square[i], square[i + block]
                square[i], square[i + block] = x.shuffle(upper, y), x.shuffle(lower, y)
        block *= 2
    return square
