"""The register tiles of a matrix product. Counts are in elements, and strides in bytes."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from wengert._impl.backends.llvm.module import Module, Routine
from wengert._impl.backends.llvm.types import BF16, BOOL, I64, PTR, U8, Type, make_type
from wengert._impl.backends.llvm.values import Value
from wengert._impl.compiler import tuning
from wengert._impl.compiler.target import Target


class Tile(NamedTuple):
    """The part of the product that is accumulated in registers.

    An element of an operand is a word of `group` numbers: two bfloat16, or four int8. The bytes of
    the operand whose number is `raised` have 128 added, which makes them unsigned. The operand
    that is `streamed` is large and read once, so it is prefetched.
    """

    vector: Type
    rows: int
    vectors: int
    group: int = 1
    raised: int | None = None
    streamed: int | None = None

    @property
    def element(self) -> Type:
        return self.vector.scalar

    @property
    def vector_bytes(self) -> int:
        return self.vector.lanes * self.vector.element_bytes

    @property
    def columns(self) -> int:
        return self.vectors * self.vector.lanes


def has_cheap_masks(target: Target) -> bool:
    """Whether masked loads and stores cost no more than whole ones."""
    return target.has("avx512vl")


def vector_of(element: Type, target: Target) -> Type:
    return element.vector(target.vector_bytes // element.element_bytes)


TILES_PARAMETERS = (PTR, PTR, PTR, *[I64] * 9)


@cache
def multiply_tiles(tile: Tile) -> Routine:
    """`(a, b, c, m, n, k, a_row, a_column, b_row, b_panel, c_row, accumulate)`: a whole block.

    Without cheap masks, the last panel of `b` is read in its full width.
    """
    name = "_".join(map(str, ("wengert_matmul", *tile)))

    def build(module: Module) -> None:
        function = module.function(None, *TILES_PARAMETERS)
        a, b, c, m, n, k, a_row, a_column, b_row, b_panel, c_row, accumulate = function.arguments
        with function.nonempty_loop(0, m, tile.rows) as top:
            # Rows past the end repeat the last one: they store the same sums in the same place.
            rows = [top] + [function.minimum(top + i, m - 1) for i in range(1, tile.rows)]
            a_rows = [a + row * a_row for row in rows]
            panel = function.variable(b)
            with function.nonempty_loop(0, n, tile.columns) as left:
                columns = function.minimum(n - left, tile.columns)
                masks: list[Value | None] = [None] * tile.vectors
                if has_cheap_masks(function.target):
                    lanes = tile.vector.lanes
                    # A comparison of vectors would be moved into the inner loop.
                    bits = (1 << columns) - 1
                    masks = [
                        (bits >> j * lanes).to(make_type("u", lanes, 1)).bitcast(BOOL)
                        for j in range(tile.vectors)
                    ]
                corner = function.offset(c, left, tile.element)
                _prefetch_tile(tile, corner + top * c_row, c_row)
                sums = _sum_products(tile, a_rows, a_row, a_column, panel.value, b_row, k, masks)
                if has_cheap_masks(function.target):
                    targets = [corner + row * c_row for row in rows]
                    _store_tile(tile, sums, targets, masks, accumulate.ne(0))
                else:
                    _store_unmasked(tile, sums, corner, rows, c_row, columns, accumulate.ne(0))
                panel.value = panel.value + b_panel
        module.define(function, name)

    return Routine(name, build)


def _prefetch_tile(tile: Tile, start: Value, c_row: Value) -> None:
    function, row_bytes = start.function, tile.columns * tile.element.element_bytes
    with function.nonempty_loop(0, tile.rows) as row:
        line = start + row * c_row
        for offset in (*range(0, row_bytes, 64), row_bytes - 1):
            function.prefetch(line + offset)


def _multiply_add(tile: Tile, a: Value, b: Value, total: Value) -> Value:
    function, vector, bits = a.function, tile.vector, 8 * tile.vector_bytes
    if tile.group == 1:
        return function.multiply_add(a, b, total) if vector.kind == "f" else a * b + total
    if tile.group == 2:
        pairs = (x.bitcast(BF16) for x in (b, a))
        return function.call_external(f"llvm.x86.avx512bf16.dpbf16ps.{bits}", vector, total, *pairs)
    if tile.raised is None:
        name = "llvm.aarch64.neon.sdot.v4i32.v16i8"
        return function.call_external(name, vector, total, b.bitcast(U8), a.bitcast(U8))
    unsigned, signed = (b, a) if tile.raised else (a, b)
    factors = (unsigned ^ 0x80808080).bitcast(U8), signed.bitcast(U8)
    return function.call_external(f"llvm.x86.avx512.vpdpbusd.{bits}", vector, total, *factors)


def _sum_products(
    tile: Tile,
    a_rows: list[Value],
    a_row: Value,
    a_column: Value,
    b: Value,
    b_row: Value,
    k: Value,
    masks: list[Value | None],
) -> list[Value]:
    """The vectors of one tile, row by row."""
    function, vector = b.function, tile.vector
    with function.scope():
        zero = function.constant(0, vector)
        sums = [function.variable(zero) for _ in range(tile.rows * tile.vectors)]
        a_offset, b_cursor = function.variable(function.constant(0, I64)), function.variable(b)
        if tile.streamed:
            is_long = b_row > tuning.COMPACT_ROW_BYTES
            next_block = function.select(is_long, k * b_row, tuning.PREFETCH_BYTES)
        with function.nonempty_loop(0, k) as step:
            if tile.streamed == 0:  # the next tile's rows, in turn
                ahead = (step & 7) + tile.rows
                function.prefetch(a_rows[0] + (ahead * a_row + a_offset.value), level=2)
            for j in range(0, tile.vectors * tile.vector_bytes, 64) if tile.streamed else ():
                function.prefetch(b_cursor.value + next_block + j, level=2)
            b_vectors = [
                function.load(vector, b_cursor.value + j * tile.vector_bytes, mask)
                for j, mask in enumerate(masks)
            ]
            for i, line in enumerate(a_rows):
                factor = function.load(tile.element, line + a_offset.value).splat(vector.lanes)
                for total, b_vector in zip(sums[i * tile.vectors :], b_vectors):
                    total.value = _multiply_add(tile, factor, b_vector, total.value)
            a_offset.value = a_offset.value + a_column
            b_cursor.value = b_cursor.value + b_row
    return [total.value for total in sums]


def _store_tile(
    tile: Tile, sums: list[Value], rows: list[Value], masks: list[Value | None], accumulate: Value
) -> None:
    function, step = accumulate.function, tile.vector_bytes
    places = [(row + j * step, mask) for row in rows for j, mask in enumerate(masks)]
    with function.scope():
        totals = [function.variable(value) for value in sums]
        # Every load precedes every store, because rows may repeat.
        with function.when(accumulate):
            for total, (place, mask) in zip(totals, places):
                total.value = total.value + function.load(tile.vector, place, mask)
    for total, (place, mask) in zip(totals, places):
        function.store(total.value, place, mask)


def _store_unmasked(
    tile: Tile,
    sums: list[Value],
    corner: Value,
    rows: list[Value],
    c_row: Value,
    columns: Value,
    accumulate: Value,
) -> None:
    """Store a whole tile directly, and one that sticks out on the right by way of a buffer."""
    function, row_bytes = corner.function, tile.columns * tile.element.element_bytes
    buffer, whole = function.allocate(tile.rows * row_bytes), columns.eq(tile.columns)
    start = function.select(whole, corner + rows[0] * c_row, buffer)
    stride = function.select(whole, c_row, row_bytes)
    below = [row - rows[0] for row in rows[1:]]
    targets = [start] + [start + i * stride for i in below]
    _store_tile(tile, sums, targets, [None] * tile.vectors, accumulate & whole)
    with function.when(~whole), function.nonempty_loop(0, below[-1] + 1) as i:
        source, target = buffer + i * row_bytes, corner + (rows[0] + i) * c_row
        with function.nonempty_loop(0, columns) as j:
            place = function.offset(target, j, tile.element)
            value = function.load(tile.element, function.offset(source, j, tile.element))
            previous = function.load(tile.element, place)
            function.store(function.select(accumulate, value + previous, value), place)
