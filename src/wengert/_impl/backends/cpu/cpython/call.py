"""The one `METH_FASTCALL` builtin through which Python calls every compiled program.

Its `self` is a tuple whose first item is a bytes object of 64-bit words: a `Program`, which points
to what else there is to know. The call works in one block of memory, which holds the arena, then
the table of data pointers, then a reference to each input's ndarray. Those references keep the data
alive if a callback or another thread deletes an input.
"""

from __future__ import annotations

from typing import NamedTuple

from wengert._impl.backends.cpu.cpython.objects import (
    OBJECT_TYPE,
    TUPLE_ITEMS,
    Record,
    drop_reference,
    holding,
    item,
    new_instance,
    new_reference,
    own_words,
    raise_through,
    singleton,
)
from wengert._impl.backends.cpu.system import blocks
from wengert._impl.backends.cpu.system.state import SharedState
from wengert._impl.backends.llvm.builder import Function
from wengert._impl.backends.llvm.module import Module, Routine
from wengert._impl.backends.llvm.types import BOOL, I32, I64, PTR
from wengert._impl.backends.llvm.values import Value

# Offsets in NumPy's arrays, which are checked before the builtin is used.
NDARRAY_DATA, NDARRAY_FLAGS, NDARRAY_HANDLER = (OBJECT_TYPE + x for x in (8, 56, 80))
_OWNS_DATA, _C_ARRAY = 0x4, 0x501

OUT_OF_MEMORY, _DELETED = 1 << 32, 2 << 32  # statuses that no program can return

# Offsets in the state.
NDARRAY_TYPE, NEW_FROM_DESCR, HANDLER, SPARE_BLOCK = range(0, 32, 8)
STATE = SharedState("wengert_call_state", 32)


class Program(NamedTuple):
    """The words that describe a program. Objects and arrays of words are given by address."""

    entry: int
    runner: int  # `runner(entry, table)` is called in place of `entry(table)`, unless it is null
    fail: int  # a Python function of a status, which raises
    array_type: int
    aval_offset: int
    value_offset: int
    input_count: int
    input_avals: int
    constant_count: int
    constants: int
    output_count: int
    outputs: int
    table_offset: int
    block_bytes: int


class Output(NamedTuple):
    """The words that describe one output."""

    aval: int
    dtype: int
    rank: int
    shape: int
    size: int


def _arguments_match(f: Function, program: Record, arguments: Value, count: Value) -> Value:
    matches = f.variable(count.eq(program.number("input_count")))
    index = f.variable(f.constant(0, I64))
    with f.forever() as checking:
        checking.exit_if(~matches.value | (index.value >= count))
        matches.value = f.constant(False, matches.value.type)
        array = f.load(PTR, item(f, arguments, index.value))
        checking.exit_if(f.load(PTR, array + OBJECT_TYPE).ne(program.pointer("array_type")))
        expected = f.load(PTR, item(f, program.pointer("input_avals"), index.value))
        matches.value = f.load(PTR, array + program.number("aval_offset")).eq(expected)
        index.value += 1
    return matches.value


def _hold_data(f: Function, program: Record, array: Value, held: Value, data: Value) -> Value:
    """Store a reference to the array's value, and its data's address, if it is an ndarray."""
    with holding(f, array):
        value = new_reference(f, f.load(PTR, array + program.number("value_offset")))
    f.store(value, held)
    with f.scope():
        is_live = f.variable(value.ne(0))
        with f.when(is_live.value):
            kind = f.load(PTR, value + OBJECT_TYPE)
            ndarray = f.load(PTR, STATE.pointer(f) + NDARRAY_TYPE)
            with f.when(kind.ne(ndarray), unlikely=True):
                is_live.value = f.call_external("PyType_IsSubtype", I32, kind, ndarray).ne(0)
        with f.when(is_live.value):
            f.store(f.load(PTR, value + NDARRAY_DATA), data)
    return is_live.value


def _take_block(f: Function, size: Value) -> Value:
    """The block that the last call left, if it is free and big enough. Null if memory is out."""
    spare, allocator = STATE.pointer(f) + SPARE_BLOCK, blocks.STATE.pointer(f)
    block = f.variable(f.atomic_update("xchg", spare, f.constant(0, PTR)))
    fits = f.variable(block.value.ne(0))
    with f.when(fits.value):
        fits.value = blocks.capacity(f, block.value) >= size
    with f.when(~fits.value, unlikely=True):
        f.call(blocks.RELEASE, None, allocator, block.value)
        block.value = f.call(blocks.ALLOCATE_ARENA, PTR, allocator, size)
    return block.value


def _leave_block(f: Function, block: Value) -> None:
    spare, allocator = STATE.pointer(f) + SPARE_BLOCK, blocks.STATE.pointer(f)
    limit = f.minimum(f.load(I64, allocator + blocks.IDLE_LIMIT), blocks.KEPT_BYTES)
    with f.scope():
        unwanted = f.variable(block)
        with f.when(blocks.capacity(f, block) <= limit):
            unwanted.value = f.atomic_update("xchg", spare, block)
        f.call(blocks.RELEASE, None, allocator, unwanted.value)


def _define_new_output(module: Module) -> str:
    """`new_output(program, output, place)` puts a new array there, and returns its data or null."""
    f = module.function(PTR, PTR, PTR, PTR)
    program = Record(Program._fields, f.arguments[0])
    output = Record(Output._fields, f.arguments[1])
    state, allocator, null = STATE.pointer(f), blocks.STATE.pointer(f), f.constant(0, PTR)
    array = new_instance(f, program.pointer("array_type"))
    with f.when(array.eq(0), unlikely=True):
        f.return_(null)
    f.store(array, f.arguments[2])
    f.store(new_reference(f, output.pointer("aval")), array + program.number("aval_offset"))
    data = f.variable(null)
    with f.when(output.number("size") >= blocks.SMALLEST_BYTES):
        data.value = f.call(blocks.ALLOCATE, PTR, allocator, output.number("size"))
        with f.when(data.value.eq(0), unlikely=True):
            f.return_(null)
    is_ours = data.value.ne(0)
    value = f.call(
        f.load(PTR, state + NEW_FROM_DESCR),
        PTR,
        f.load(PTR, state + NDARRAY_TYPE),
        new_reference(f, output.pointer("dtype")),
        output.number("rank").to(I32),
        output.pointer("shape"),
        null,
        data.value,
        f.select(is_ours, f.constant(_C_ARRAY, I32), 0),
        null,
    )
    with f.when(value.eq(0), unlikely=True):
        f.call(blocks.RELEASE, None, allocator, data.value)
        f.return_(null)
    f.store(value, array + program.number("value_offset"))
    with f.when(is_ours):
        # NumPy frees the data that an array owns through the array's handler.
        f.store(f.load(I32, value + NDARRAY_FLAGS) | _OWNS_DATA, value + NDARRAY_FLAGS)
        f.store(new_reference(f, f.load(PTR, state + HANDLER)), value + NDARRAY_HANDLER)
    f.return_(f.load(PTR, value + NDARRAY_DATA))
    return module.define(f)


def _run(f: Function, program: Record, table: Value) -> Value:
    entry, runner = program.pointer("entry"), program.pointer("runner")
    is_direct = runner.eq(0)
    # `entry` ignores the second argument.
    status = f.call(
        f.select(is_direct, entry, runner), I32, f.select(is_direct, table, entry), table
    )
    return status.to(I64)


def _build(module: Module) -> None:
    module.optimize = False
    blocks.define_allocator(module)
    new_output = _define_new_output(module)
    f = module.function(PTR, PTR, PTR, I64)
    _, arguments, count = f.arguments
    words = own_words(f)
    program = Record(Program._fields, words)
    with f.when(~_arguments_match(f, program, arguments, count)):
        f.return_(new_reference(f, singleton(f, "None")))

    status, results = f.variable(f.constant(OUT_OF_MEMORY, I64)), f.variable(f.constant(0, PTR))
    block = _take_block(f, program.number("block_bytes"))
    with f.when(block.ne(0)):
        table = block + program.number("table_offset")
        constants, constant_count = item(f, table, count), program.number("constant_count")
        outputs, output_count = item(f, constants, constant_count), program.number("output_count")
        arena = item(f, outputs, output_count)
        held = arena + 8
        are_live = f.variable(f.constant(True, BOOL))
        with f.loop(0, count) as i:
            array = f.load(PTR, item(f, arguments, i))
            are_live.value &= _hold_data(f, program, array, item(f, held, i), item(f, table, i))
        f.copy(constants, program.pointer("constants"), constant_count * 8)
        f.store(block, arena)
        status.value = f.select(are_live.value, status.value, _DELETED)
        with f.when(are_live.value):
            results.value = f.call_external("PyTuple_New", PTR, output_count)
        made, last = f.variable(f.constant(0, I64)), f.variable(results.value)
        with f.forever() as making:
            making.exit_if(last.value.eq(0) | made.value.eq(output_count))
            output = program.pointer("outputs") + made.value * (8 * len(Output._fields))
            place = item(f, results.value + TUPLE_ITEMS, made.value)
            last.value = f.call(new_output, PTR, words, output, place)
            f.store(last.value, item(f, outputs, made.value))
            made.value += 1
        with f.when(last.value.ne(0)):
            status.value = _run(f, program, table)
        with f.loop(0, count) as i:
            drop_reference(f, f.load(PTR, item(f, held, i)))
        _leave_block(f, block)
    with f.when(status.value.ne(0), unlikely=True):
        with f.when(status.value.eq(_DELETED)):
            f.return_(new_reference(f, singleton(f, "None")))
        drop_reference(f, results.value)
        results.value = raise_through(f, program.pointer("fail"), status.value)
    f.return_(results.value)
    module.define(f, CALL.name)


CALL = Routine("wengert_call", _build)
