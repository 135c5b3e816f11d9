"""A vectorised merge sort of integers, and on top of it a stable sort by several keys.

Runs of doubling length are merged between two buffers, so the worst case is O(n log n).
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from wengert._impl.backends.cpu.system.pool import parallel_for, thread_count
from wengert._impl.backends.llvm.builder import Function
from wengert._impl.backends.llvm.module import Module, Routine
from wengert._impl.backends.llvm.types import I32, I64, PTR, U64, Type
from wengert._impl.backends.llvm.values import Value
from wengert._impl.compiler import tuning
from wengert._impl.compiler.loop_ir.program import Sort
from wengert._impl.compiler.target import Target


def sort_row(
    function: Function,
    key: Type,
    source: Value,
    target: Value,
    length: int | Value,
    scratch: Value | None = None,
    threaded: bool = False,
) -> None:
    """Emit a sort of `length` signed integers, ascending. `source` and `target` may be equal.

    `scratch` has room for `length` keys, and may be left out unless `Sort.needs_scratch` holds.
    """
    if key not in (I32, I64):
        raise TypeError(f"sort_row sorts i32 or i64, not {key}")
    count = function.value(length, I64)
    if isinstance(length, int) and length <= _chunk_keys(key, function.target):
        lanes = max(1 << (length - 1).bit_length(), 4)
        function.call_external(_sort_short(key, lanes), None, source, target, count)
        return
    if scratch is None:
        if Sort.needs_scratch(length, key.element_bytes):
            raise ValueError("sort_row needs `scratch` for a long row, or one of run-time length")
        scratch = function.allocate(count.number * key.element_bytes)
    routine = _sort_shared(key) if threaded else _sort_long(key)
    function.call_external(routine, None, source, target, count, scratch)


def sort_positions(
    function: Function,
    keys: Value,
    key_count: int,
    length: int | Value,
    positions: Value,
    scratch: Value,
    threaded: bool = False,
) -> None:
    """Emit a stable sort of the rows of `keys`, an i64 array `[length, key_count]`.

    Rows compare lexicographically and stay in place. `positions` receives the permutation that
    sorts them, as i32. `scratch` has room for `2 * length` i64.
    """
    if key_count < 1:
        raise ValueError(f"sort_positions needs at least one key, not {key_count}")
    sizes = function.constant(key_count, I64), function.value(length, I64)
    function.call_external(_sort_positions(threaded), None, keys, *sizes, positions, scratch)


# Batcher's bitonic networks, in registers


def _chunk_keys(key: Type, target: Target) -> int:
    """How many keys are sorted, and then merged, at a time."""
    return max(2 * target.vector_bytes // key.element_bytes, 8)


def _order(x: Value, y: Value) -> tuple[Value, Value]:
    return x.function.intrinsic("smin", x, y), x.function.intrinsic("smax", x, y)


def _sort_vector(keys: Value) -> Value:
    """Sort the lanes. Each step lines up all its pairs in two half-length vectors."""
    count = keys.type.lanes
    half = count // 2
    low, high = keys.shuffle(range(half)), keys.shuffle(range(half, count))
    # The wire of the network that each lane of `low` and then of `high` carries.
    wires = [*range(0, count, 2), *range(1, count, 2)]
    low, high = _order(low, high)
    for level in range(2, count.bit_length()):
        for flipped in [(1 << level) - 1] + [1 << bit for bit in reversed(range(level - 1))]:
            lower = [wire for wire in range(count) if wire < wire ^ flipped]
            upper = [wire ^ flipped for wire in lower]
            x, y = (low.shuffle([wires.index(w) for w in side], high) for side in (lower, upper))
            (low, high), wires = _order(x, y), lower + upper
    return low.shuffle([wires.index(wire) for wire in range(count)], high)


def _merge_vectors(x: Value, y: Value) -> tuple[Value, Value]:
    """The lower and upper halves of two sorted vectors, by Stone's perfect shuffle."""
    lanes = x.type.lanes
    interleaved = [i // 2 + i % 2 * lanes for i in range(2 * lanes)]
    y = y.shuffle(range(lanes)[::-1])
    for _ in range(lanes.bit_length()):
        x, y = _order(x, y)
        x, y = x.shuffle(interleaved[:lanes], y), x.shuffle(interleaved[lanes:], y)
    return x, y


def _largest(function: Function, vector: Type) -> Value:
    return function.constant((1 << (vector.bits - 1)) - 1, vector)


@cache
def _sort_short(key: Type, lanes: int) -> Routine:
    """`(source, target, length)`, for at most `lanes` keys."""
    name, vector = f"wengert_sort_{key}x{lanes}", key.vector(lanes)

    def build(module: Module) -> None:
        function = module.function(None, PTR, PTR, I64)
        source, target, length = function.arguments
        inside = function.constants(range(lanes), key) < length.to(key)
        keys = function.load(vector, source, inside)
        keys = function.select(inside, keys, _largest(function, vector))
        function.store(_sort_vector(keys), target, inside)
        module.define(function, name)

    return Routine(name, build)


# Merging


def _has_odd_passes(count: Value) -> Value:
    """Whether it takes an odd number of passes to merge `count` runs into one."""
    zeros = count.function.intrinsic("ctlz", count - 1, flags=[False])
    return (zeros & 1).ne(0)


class _Runs(NamedTuple):
    """Two sorted runs, `[start, middle)` and `[middle, end)`, and where they go."""

    source: Value
    target: Value
    start: Value
    middle: Value
    end: Value


@contextmanager
def _each_merge(first: Value, second: Value, total: Value, shortest: int) -> Iterator[_Runs]:
    """Run the block for every pair of runs, pass by pass. The first pass reads `first`."""
    function = total.function
    with function.scope():
        source, target = function.variable(first), function.variable(second)
        run = function.variable(function.constant(shortest, I64))
        with function.forever() as passes:
            passes.exit_if(run.value >= total)
            doubled = run.value * 2
            with function.nonempty_loop(0, total, doubled) as start:
                middle = function.minimum(start + run.value, total)
                end = function.minimum(start + doubled, total)
                yield _Runs(source.value, target.value, start, middle, end)
            source.value, target.value, run.value = target.value, source.value, doubled


@cache
def _sort_long(key: Type) -> Routine:
    """`(source, target, length, scratch)`. Offsets are in bytes."""
    name = f"wengert_sort_{key}"

    def build(module: Module) -> None:
        vector = key.vector(_chunk_keys(key, module.target))
        chunk = vector.lanes * key.element_bytes
        function = module.function(None, PTR, PTR, I64, PTR)
        source, target, length, scratch = function.arguments
        with function.when(length < 1):
            function.return_()
        size = length * key.element_bytes
        whole, chunks = size & -chunk, (size + (chunk - 1)) / chunk
        # A partial last chunk lives here, padded with keys that sort last. Every buffer shares
        # it, since a merge reads all its chunks before it writes its last.
        tail = function.allocate(chunk)
        function.store(_largest(function, vector), tail)
        with function.when(whole < size):
            function.copy(tail, source + whole, size - whole)

        def at(buffer: Value, offset: Value) -> Value:
            return function.select(offset < whole, buffer + offset, tail)

        odd, total = _has_odd_passes(chunks), chunks * chunk
        first, second = function.select(odd, scratch, target), function.select(odd, target, scratch)
        with function.nonempty_loop(0, total, chunk) as offset:
            keys = function.load(vector, at(source, offset))
            function.store(_sort_vector(keys), at(first, offset))

        with _each_merge(first, second, total, chunk) as runs:
            # `held` is the largest chunk of what has been read. The run whose next key is less
            # gives the next chunk, and the lower half of the two is then final.
            held = function.variable(function.load(vector, at(runs.source, runs.start)))
            left, right = function.variable(runs.start + chunk), function.variable(runs.middle)
            last = runs.end - chunk
            with function.loop(runs.start, last, chunk) as offset:
                i, j = left.value, right.value
                x, y = (function.load(key, at(runs.source, place)) for place in (i, j))
                # A mask of bits, since a `select` may become a branch that can't be predicted.
                from_left = -((j >= runs.end) | ((i < runs.middle) & (x <= y))).to(I64)
                step = from_left & chunk
                left.value, right.value = i + step, j + (step ^ chunk)
                taken = function.load(vector, at(runs.source, j + ((i - j) & from_left)))
                lower, held.value = _merge_vectors(held.value, taken)
                function.store(lower, runs.target + offset)
            function.store(held.value, at(runs.target, last))

        with function.when(whole < size):
            function.copy(target + whole, tail, size - whole)
        module.define(function, name)

    return Routine(name, build)


# One row on several threads. Sorted keys are the same however they were cut.


class _Pass(NamedTuple):
    """Task `i` writes `piece` keys of `target`, from `i * piece`. `source` has runs of `run`."""

    source: Value
    target: Value
    spare: Value
    length: Value
    piece: Value
    run: Value

    @classmethod
    def load(cls, record: Value) -> _Pass:
        types = (PTR, PTR, PTR, I64, I64, I64)
        return cls(*(record.function.load(type, record + 8 * i) for i, type in enumerate(types)))

    def share(self, task: str, record: Value) -> None:
        function = record.function
        for i, value in enumerate(self):
            function.store(value, record + 8 * i)
        count = (self.length + self.piece - 1) / self.piece
        parallel_for(function, function.address_of(task), record, count)


def _define_piece_sort(module: Module, key: Type) -> str:
    f = module.function(None, PTR, I64)
    job = _Pass.load(f.arguments[0])
    start = f.arguments[1] * job.piece
    source, target, spare = (f.offset(x, start, key) for x in job[:3])
    count = f.minimum(job.piece, job.length - start)
    f.call_external(_sort_long(key), None, source, target, count, spare)
    return module.define(f)


def _define_piece_merge(module: Module, key: Type) -> str:
    f = module.function(None, PTR, I64)
    job, vector = _Pass.load(f.arguments[0]), key.vector(_chunk_keys(key, module.target))
    first = f.arguments[1] * job.piece
    last = f.minimum(first + job.piece, job.length)
    start = first - first % (job.run * 2)
    middle, end = (f.minimum(start + job.run * n, job.length) for n in (1, 2))
    key_at = lambda position: f.load(key, f.offset(job.source, position, key))

    # Of the keys that go before this piece, find how many are from the left run.
    before = first - start
    low = f.variable(f.maximum(before - (end - middle), 0))
    high = f.variable(f.minimum(before, middle - start))
    with f.forever() as searching:
        searching.exit_if(low.value >= high.value)
        guess = (low.value + high.value) >> 1
        is_more = key_at(start + guess) < key_at(middle + before - guess - 1)
        low.value = f.select(is_more, guess + 1, low.value)
        high.value = f.select(is_more, high.value, guess)

    def lanes_before(position: Value, limit: Value) -> Value:
        count = f.minimum(f.maximum(limit - position, 0), vector.lanes)
        return f.constants(range(vector.lanes), key) < count.to(key)

    def chunk_at(position: Value, limit: Value) -> Value:
        inside = lanes_before(position, limit)
        keys = f.load(vector, f.offset(job.source, f.minimum(position, limit), key), inside)
        return f.select(inside, keys, _largest(f, vector))

    held = f.variable(chunk_at(start + low.value, middle))
    left = f.variable(start + low.value + vector.lanes)
    right = f.variable(middle + before - low.value)
    with f.nonempty_loop(first, last, vector.lanes) as position:
        i, j = left.value, right.value
        x, y = (key_at(f.minimum(place, end - 1)) for place in (i, j))
        from_left = -((j >= end) | ((i < middle) & (x <= y))).to(I64)
        step = from_left & vector.lanes
        left.value, right.value = i + step, j + (step ^ vector.lanes)
        taken = chunk_at(j + ((i - j) & from_left), end + ((middle - end) & from_left))
        lower, held.value = _merge_vectors(held.value, taken)
        f.store(lower, f.offset(job.target, position, key), lanes_before(position, last))
    return module.define(f)


@cache
def _sort_shared(key: Type) -> Routine:
    """`_sort_long` on threads: pieces are sorted, and then each piece of a merge is a task."""
    name = f"wengert_sort_shared_{key}"

    def build(module: Module) -> None:
        sort, merge = _define_piece_sort(module, key), _define_piece_merge(module, key)
        f = module.function(None, PTR, PTR, I64, PTR)
        (source, target, length, scratch), threads = f.arguments, thread_count(f)
        most = f.minimum(length / tuning.SORT_TASK_KEYS, threads * 4)
        with f.when((threads < 2) | (most < 2)):
            f.call_external(_sort_long(key), None, *f.arguments)
            f.return_()
        count = f.constant(1, I64) << (63 - f.intrinsic("ctlz", most, flags=[False]))
        piece, record = (length + count - 1) / count, f.allocate(8 * len(_Pass._fields))
        odd = _has_odd_passes(count)
        runs = f.variable(f.select(odd, scratch, target))
        other, run = f.variable(f.select(odd, target, scratch)), f.variable(piece)
        _Pass(source, runs.value, other.value, length, piece, piece).share(sort, record)
        with f.forever() as passes:
            passes.exit_if(run.value >= length)
            _Pass(runs.value, other.value, scratch, length, piece, run.value).share(merge, record)
            runs.value, other.value, run.value = other.value, runs.value, run.value * 2
        module.define(f, name)

    return Routine(name, build)


# Sorting positions


@cache
def _sort_positions(threaded: bool) -> Routine:
    name = "wengert_sort_positions" + "_shared" * threaded
    sorter = _sort_shared(I64) if threaded else _sort_long(I64)
    return Routine(name, lambda module: _define_sort_positions(module, name, sorter))


def _define_sort_positions(module: Module, name: str, sorter: Routine) -> None:
    function = module.function(None, PTR, I64, I64, PTR, PTR)
    keys, key_count, length, positions, scratch = function.arguments
    group = f"{name}_group"
    with function.when(length > 0):
        with function.nonempty_loop(0, length) as i:
            function.store(i.to(I32), function.offset(positions, i, I32))
        position_bits = 64 - function.intrinsic("ctlz", length, flags=[False])
        function.call(
            group,
            None,
            keys,
            key_count,
            key_count,
            position_bits,
            positions,
            length,
            scratch,
            function.offset(scratch, length, I64),
        )
    module.define(function, name)
    _define_sort_group(module, group, sorter)


def _define_sort_group(module: Module, group: str, sorter: Routine) -> None:
    """Sort `positions`, which ascend and whose rows agree in every column before `column`.

    The leading bits in which the keys differ go above the position in one integer, and those
    integers are sorted. Each run that ties is then sorted likewise. A round settles 32 bits or
    more, so no position takes part in more than two sorts for each column.
    """
    function = module.function(None, PTR, I64, I64, I64, PTR, I64, PTR, PTR)
    column, key_count, columns_left, position_bits = function.arguments[:4]
    positions, length, scratch, spare = function.arguments[4:]

    def read(i: Value) -> tuple[Value, Value]:
        position = function.load(I32, function.offset(positions, i, I32)).to(I64)
        return position, function.load(I64, function.offset(column, position * key_count, I64))

    def packed(i: Value) -> Value:
        return function.offset(scratch, i, I64)

    with function.scope():
        first = read(function.constant(0, I64))[1]
        least, greatest = function.variable(first), function.variable(first)
        with function.nonempty_loop(0, length) as i:
            key = read(i)[1]
            least.value = function.minimum(least.value, key)
            greatest.value = function.maximum(greatest.value, key)
    spare_bits = function.intrinsic("ctlz", greatest.value - least.value, flags=[False])
    dropped_bits = function.maximum(position_bits - spare_bits, 0)
    with function.nonempty_loop(0, length) as i:
        position, key = read(i)
        leading = (key - least.value).to(U64) >> dropped_bits.to(U64)
        function.store((leading.to(I64) << position_bits | position) ^ -(1 << 63), packed(i))
    function.call_external(sorter, None, scratch, scratch, length, spare)
    with function.nonempty_loop(0, length) as i:
        position = function.load(I64, packed(i)) & ((1 << position_bits) - 1)
        function.store(position.to(I32), function.offset(positions, i, I32))

    settled = dropped_bits.eq(0).to(I64)
    with function.when(columns_left > settled):
        start = function.variable(function.constant(0, I64))
        with function.nonempty_loop(1, length + 1) as end:
            # The last `end` reads a key past the group, within the scratch, and ignores it.
            x, y = (function.load(I64, packed(i)) for i in (end - 1, end))
            with function.when(end.eq(length) | ((x ^ y) >> position_bits).ne(0)):
                with function.when(end - start.value > 1):
                    function.call(
                        group,
                        None,
                        function.offset(column, settled, I64),
                        key_count,
                        columns_left - settled,
                        position_bits,
                        function.offset(positions, start.value, I32),
                        end - start.value,
                        packed(start.value),
                        spare,
                    )
                start.value = end
    module.define(function, group)
