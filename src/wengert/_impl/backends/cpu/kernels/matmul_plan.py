"""How a matrix product is cut into tasks, and into blocks that fit the caches."""

from __future__ import annotations

from typing import NamedTuple

from wengert._impl.backends.cpu.kernels.matmul_packing import pack_columns, pack_rows
from wengert._impl.backends.cpu.kernels.matmul_tiles import Tile, has_cheap_masks, vector_of
from wengert._impl.backends.llvm.module import Routine
from wengert._impl.backends.llvm.types import Type
from wengert._impl.compiler import tuning
from wengert._impl.compiler.target import Target

_A_PANEL_VECTORS = 3  # an odd number of cache lines, so that a panel's rows use every cache set
_PARTIAL_SUMS_BYTES = 2 << 20


class Source(NamedTuple):
    """How an operand is laid out. Strides are (row, column), in bytes, between words.

    One that is computed has a `chunk`: the extent of its blocks along the depth, or else across it.
    """

    strides: tuple[int, int]
    chunk: int = 0
    along_depth: bool = False


class Plan(NamedTuple):
    """The part of a product that is known while compiling. Strides are in bytes."""

    n: int
    size: int
    a_row: int
    a_column: int
    b_row: int
    b_column: int
    b_panel: int
    a_width: int
    b_width: int
    block_depth: int
    task_columns: int
    task_depth: int
    column_tasks: int
    depth_tasks: int
    packed_b: int  # these two are offsets in the scratch memory, which starts with a strip of A
    computed_b: int
    scratch: int


def _ceil_divide(x: int, y: int) -> int:
    return -(-x // y)


def _round_up(x: int, unit: int) -> int:
    return _ceil_divide(x, unit) * unit


def choose_tile(element: Type, m: int, n: int, k: int, target: Target) -> Tile:
    vector, row_bytes = vector_of(element, target), n * element.element_bytes
    if row_bytes <= 32 < target.vector_bytes:
        vector = element.vector(vector.lanes // 2)
    vectors = 1 if row_bytes <= target.vector_bytes else 2
    if m <= 4:
        return Tile(vector, 4, vectors)
    if target.vector_registers >= 32 and m >= 128 and n >= 90 * vector.lanes:
        return Tile(vector, 8, 3)
    rows = 8 if vectors == 1 or target.vector_registers >= 32 else 6
    if vectors == 2 and m * n * k >= 8 * tuning.THREADED_PRODUCT:  # worth a routine of its own
        rows = min(range(rows, 4, -1), key=lambda rows: _round_up(m, rows) * (1 + 0.5 / rows))
    return Tile(vector, rows, vectors)


def _word(tile: Tile) -> Type:
    return tile.element.as_kind("f")


def a_packer(tile: Tile, m: int, n: int, k: int, a: Source) -> Routine | None:
    """Only a transposed A with long lines is packed, and only if it is read several times."""
    size = tile.element.element_bytes
    scattered = a.strides[0] == size and a.strides[1] > tuning.COMPACT_ROW_BYTES and not a.chunk
    if scattered and n > 2 * tile.columns and m * k * size > tuning.FIRST_LEVEL_BYTES:
        return pack_rows(_word(tile))
    return None


def b_packer(tile: Tile, m: int, n: int, k: int, b: Source, target: Target) -> Routine | None:
    row_bytes, size = b.strides[0], tile.element.element_bytes
    if b.strides[1] * tile.group != size:
        return pack_columns(_word(tile))
    if tile.group > 1:
        return pack_rows(_word(tile), tile.group)
    readable = has_cheap_masks(target) or n % tile.columns == 0 and not b.chunk
    compact = row_bytes <= tuning.COMPACT_ROW_BYTES or k * row_bytes <= tuning.FIRST_LEVEL_BYTES
    is_near = compact or m <= tile.rows or b.chunk and m <= 4 * tile.rows
    return None if readable and is_near else pack_rows(_word(tile))


def streamed_operand(
    tile: Tile, m: int, n: int, k: int, a: Source, b: Source, pack_b: Routine | None
) -> int | None:
    """The number of an operand that is too large for the cache, if tiles read it just once."""
    size = tile.element.element_bytes
    if m <= tile.rows and not (pack_b or b.chunk) and k * n * size > tuning.CACHE_BYTES:
        return 1
    is_by_rows = a.strides[1] == size and not a.chunk
    return 0 if n <= tile.columns and is_by_rows and m * k * size > tuning.CACHE_BYTES else None


def count_depth_tasks(m: int, n: int, k: int, size: int) -> int:
    """How many ranges of k get a C of their own: several only if C is small and k is long."""
    is_thin = m <= 8 and k * n * size > tuning.CACHE_BYTES  # so that each task reads whole rows
    most = min(
        32, k // (96 if is_thin else 4 * max(m, n, 64)), _PARTIAL_SUMS_BYTES // (m * n * size)
    )
    most = min(most, m * max(n, 16) * k // tuning.MATMUL_TASK_WORK)
    return 1 << max(most.bit_length() - 1, 0)


def _block_depth(tile: Tile, m: int, k: int, a: Source, b: Source, packs_a: bool) -> int:
    """For a task of `k` steps."""
    if fixed := [x.chunk for x in (a, b) if x.along_depth]:
        return fixed[0]
    most, row_bytes = 256 if packs_a else 512 if tile.vectors == 3 else 384, b.strides[0]
    is_by_rows = b.strides[1] * tile.group == tile.element.element_bytes
    if is_by_rows and m <= tile.rows and not b.chunk and row_bytes > tuning.COMPACT_ROW_BYTES:
        if k * row_bytes > tuning.FIRST_LEVEL_BYTES:
            most = 16  # few enough rows of B for the prefetcher to follow each
    if tile.vectors == 1 and a.strides[1] == tile.element.element_bytes:
        most = tuning.LONGEST_CHAIN  # A is read once, so in long runs
    return min(_round_up(_ceil_divide(k, _ceil_divide(k, most)), 16), k)


def make_plan(
    tile: Tile,
    sizes: tuple[int, int, int],
    a: Source,
    b: Source,
    packs: tuple[bool, bool],
    threaded: bool,
    depth_tasks: int,
) -> Plan:
    (m, n, k), (packs_a, packs_b) = sizes, packs
    size, vector_bytes = tile.element.element_bytes, tile.vector_bytes
    task_depth = _ceil_divide(k, depth_tasks)
    depth = _block_depth(tile, m, task_depth, a, b, packs_a)
    if a.along_depth or b.along_depth:
        task_depth = _round_up(task_depth, depth)

    # Processors with narrow vectors tend to have less second-level cache.
    block_bytes = 192 * 1024 * (max(tile.vectors, 2) if vector_bytes == 64 else 1)
    block_bytes //= 1 + (packs_b and b.chunk > 0)
    panels, panel_bytes = _ceil_divide(n, tile.columns), depth * tile.columns * size
    column_tasks = _ceil_divide(panels, max(block_bytes // panel_bytes, 1))
    if threaded and depth_tasks == 1:
        # Tasks that share columns each pack the same B, and those that share rows the same A.
        by_columns = n > m or (n == m and packs_b and not packs_a)
        if column_tasks > 1 or (by_columns and (panels % 2 == 0 or panels > 8)):
            column_tasks += column_tasks % 2
    columns = _ceil_divide(panels, column_tasks) * tile.columns
    if b.chunk and not b.along_depth:
        columns = b.chunk

    a_width, a_bytes = _A_PANEL_VECTORS * tile.vector.lanes, 0
    if a.along_depth:
        a_width = 2 * tile.rows
        a_bytes = a_width * a.strides[0]
    elif a.chunk:
        a_width, a_bytes = a.chunk, depth * a.strides[1]
    elif packs_a:
        a_bytes = depth * a_width * size
    b_bytes = _round_up(columns, tile.columns) * depth * size * packs_b
    computed = columns * b.strides[1] if b.along_depth else depth * b.strides[0] * (b.chunk > 0)
    packed_b = _round_up(a_bytes + 64 * packs_a, 64)
    computed_b = packed_b + _round_up(b_bytes + 64 * packs_b, 64)
    return Plan(
        n=n,
        size=size,
        a_row=a.strides[0],
        a_column=a.strides[1],
        b_row=b.strides[0],
        b_column=b.strides[1],
        b_panel=tile.columns * size,
        a_width=a_width,
        b_width=tile.columns,
        block_depth=depth,
        task_columns=columns,
        task_depth=task_depth,
        column_tasks=_ceil_divide(n, columns),
        depth_tasks=_ceil_divide(k, task_depth),
        packed_b=packed_b,
        computed_b=computed_b,
        scratch=computed_b + computed,
    )


def row_task_limits(m: int, plan: Plan, packs_b: bool) -> tuple[int, int]:
    """Into how many tasks the rows can be cut at most, and into how many at little cost."""
    most = max(m * max(plan.task_columns, 16) * plan.task_depth // tuning.MATMUL_TASK_WORK, 1)
    return most, min(most // 16, m // (1024 if packs_b else 64))
