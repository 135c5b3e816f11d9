"""The builtins that start a PJRT plugin's programs, and free its buffers, without Python code.

A short step on a GPU takes no longer than its launch, and Python would spend microseconds on each
array. `LAUNCH` takes only the plain case, and gives None for any other.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from wengert._impl.backends.cpu.cpython.objects import (
    OBJECT_TYPE,
    TUPLE_ITEMS,
    Record,
    drop_reference,
    item,
    new_instance,
    new_reference,
    own_words,
    raise_through,
    singleton,
)
from wengert._impl.backends.llvm.builder import Function
from wengert._impl.backends.llvm.module import Module, Routine
from wengert._impl.backends.llvm.types import I32, I64, PTR
from wengert._impl.backends.llvm.values import Operand, Value

FREE = "wengert_free_buffer"
_OPTION_FIELDS = 12  # of `PJRT_ExecuteOptions`, which all stay zero


class Plugin(NamedTuple):
    """The words that describe a client. In a forked child, all are zero."""

    execute: int
    destroy: int
    fail: int  # a Python function of the `PJRT_Error` from `destroy`, which raises


class Slots(NamedTuple):
    """Offsets in a `DeviceArray`, and then in a `Buffer`. A `Program` starts with them."""

    aval: int
    value: int
    buffers: int
    sharding: int
    committed: int
    device: int
    handle: int
    is_shared: int
    plugin: int  # of an int, the address of a `Plugin`


class Program(NamedTuple):
    """The words that describe a loaded program. Objects and arrays are given by address."""

    executable: int
    fail: int  # a Python function of the `PJRT_Error` from `execute`, which raises
    array_type: int
    buffer_type: int
    no_buffers: int  # the empty tuple
    the_device: int
    the_sharding: int
    the_plugin: int
    plugin_words: int
    if_uncommitted: int  # True or False for the results of uncommitted arguments, or null to refuse
    input_count: int
    input_avals: int
    donated_count: int
    donated: int
    output_count: int
    output_avals: int


_FIELDS = Slots._fields + Program._fields


def _structure(f: Function, fields: Sequence[Operand]) -> Value:
    """The argument of a PJRT function: its size, no extensions, and then `fields`."""
    words = [8 * len(fields) + 16, 0, *fields]
    start = f.allocate(8 * len(words))
    for i, word in enumerate(words):
        f.store(f.value(word, I64), start + 8 * i)
    return start


def _cell(f: Function, content: Value) -> Value:
    f.store(content, cell := f.allocate(8))
    return cell


def _slot(f: Function, record: Record, target: Value, name: str) -> Value:
    return f.load(PTR, target + record.number(name))


def _fill(f: Function, record: Record, target: Value, **borrowed: Value) -> None:
    for name, value in borrowed.items():
        f.store(new_reference(f, value), target + record.number(name))


def _references(f: Function, target: Value) -> Value:
    """Only its change over our own increments is used, to tell a buffer that is passed twice."""
    return f.load(I32, target)


def _destroy(f: Function, plugin: Record, handle: Value) -> Value:
    return f.call(plugin.pointer("destroy"), I64, _structure(f, [handle]))


def _define_free(module: Module) -> None:
    """`Buffer.__del__`. Its words are the `Slots`."""
    f = module.function(PTR, PTR, PTR, I64)
    slots, buffer = Record(Slots._fields, own_words(f)), f.load(PTR, f.arguments[1])
    handle = _slot(f, slots, buffer, "handle")
    with f.when(handle.ne(0)):
        words = f.call_external("PyLong_AsVoidPtr", PTR, _slot(f, slots, buffer, "plugin"))
        plugin = Record(Plugin._fields, words)
        with f.when(plugin.pointer("destroy").ne(0)):
            error = _destroy(f, plugin, f.call_external("PyLong_AsVoidPtr", PTR, handle))
            with f.when(error.ne(0), unlikely=True):
                f.return_(raise_through(f, plugin.pointer("fail"), error))
    f.return_(new_reference(f, singleton(f, "None")))
    module.define(f, FREE)


def _define_new_array(module: Module) -> str:
    """`new_array(program, aval, committed, handle)` gives null, if it fails, and frees nothing."""
    f = module.function(PTR, PTR, PTR, PTR, PTR)
    program, (_, aval, committed, handle) = Record(_FIELDS, f.arguments[0]), f.arguments
    parts: list[Value] = []

    def made(part: Value) -> Value:
        with f.when(part.eq(0), unlikely=True):
            for earlier in parts:
                drop_reference(f, earlier)
            f.return_(part)
        parts.append(part)
        return part

    number = made(f.call_external("PyLong_FromVoidPtr", PTR, handle))
    buffer = made(new_instance(f, program.pointer("buffer_type")))
    buffers = made(f.call_external("PyTuple_New", PTR, f.constant(1, I64)))
    array = made(new_instance(f, program.pointer("array_type")))
    device, plugin, sharding = (
        program.pointer(f"the_{x}") for x in ("device", "plugin", "sharding")
    )
    _fill(f, program, buffer, device=device, plugin=plugin, is_shared=singleton(f, "False"))
    f.store(number, buffer + program.number("handle"))
    f.store(buffer, buffers + TUPLE_ITEMS)
    f.store(buffers, array + program.number("buffers"))
    _fill(f, program, array, aval=aval, value=singleton(f, "None"), sharding=sharding)
    _fill(f, program, array, committed=committed)
    f.return_(array)
    return module.define(f)


def _commitment(f: Function, program: Record, arguments: Value, count: Value) -> Value:
    """The results' `committed`. The function returns None unless all arguments are in place."""
    true = singleton(f, "True")
    committed = f.variable(program.pointer("if_uncommitted"))

    def refuse_if(condition: Value) -> None:
        with f.when(condition, unlikely=True):
            f.return_(new_reference(f, singleton(f, "None")))

    refuse_if(count.ne(program.number("input_count")))
    with f.loop(0, count) as i:
        array = f.load(PTR, item(f, arguments, i))
        refuse_if(f.load(PTR, array + OBJECT_TYPE).ne(program.pointer("array_type")))
        expected = f.load(PTR, item(f, program.pointer("input_avals"), i))
        refuse_if(_slot(f, program, array, "aval").ne(expected))
        refuse_if(_slot(f, program, array, "sharding").ne(program.pointer("the_sharding")))
        refuse_if(_slot(f, program, array, "buffers").eq(program.pointer("no_buffers")))
        is_committed = _slot(f, program, array, "committed").eq(true)
        committed.value = f.select(is_committed, true, committed.value)
    refuse_if(committed.value.eq(0))
    return committed.value


def _build(module: Module) -> None:
    module.optimize = False
    _define_free(module)
    new_array = _define_new_array(module)
    f = module.function(PTR, PTR, PTR, I64)
    _, arguments, count = f.arguments
    program = Record(_FIELDS, own_words(f))
    plugin = Record(Plugin._fields, program.pointer("plugin_words"))
    committed = _commitment(f, program, arguments, count)
    output_count, donated_count = map(program.number, ("output_count", "donated_count"))
    handles = f.call_external("PyMem_Malloc", PTR, (count * 3 + output_count) * 8)
    with f.when(handles.eq(0), unlikely=True):
        f.return_(f.call_external("PyErr_NoMemory", PTR))
    held = item(f, handles, count)
    counts = item(f, held, count)
    outputs = item(f, counts, count)
    donated = lambda k: f.load(I64, item(f, program.pointer("donated"), k))

    # Another thread may delete an argument once the GIL is free, so each buffer is held meanwhile.
    with f.loop(0, count) as i:
        buffers = _slot(f, program, f.load(PTR, item(f, arguments, i)), "buffers")
        buffer = f.load(PTR, buffers + TUPLE_ITEMS)
        f.store(buffer, item(f, held, i))
        f.store(_references(f, buffer), item(f, counts, i))
    with f.loop(0, count) as i:
        buffer = new_reference(f, f.load(PTR, item(f, held, i)))
        handle = f.call_external("PyLong_AsVoidPtr", PTR, _slot(f, program, buffer, "handle"))
        f.store(handle, item(f, handles, i))
    is_plain = f.variable(plugin.pointer("execute").ne(0))
    with f.loop(0, donated_count) as k:
        buffer = f.load(PTR, item(f, held, donated(k)))
        uses = _references(f, buffer) - f.load(I32, item(f, counts, donated(k)))
        is_own = _slot(f, program, buffer, "is_shared").eq(singleton(f, "False"))
        is_plain.value &= uses.eq(1) & is_own

    error = f.variable(f.constant(0, I64))
    with f.when(is_plain.value):
        options = _structure(f, [0] * _OPTION_FIELDS)
        tables = _cell(f, handles), 1, count, _cell(f, outputs)
        call = _structure(f, [program.pointer("executable"), options, *tables, 0, 0])
        execute = plugin.pointer("execute")
        thread = f.call_external("PyEval_SaveThread", PTR)
        error.value = f.call(execute, I64, call)
        f.call_external("PyEval_RestoreThread", None, thread)

    results = f.variable(f.constant(0, PTR))
    with f.when(is_plain.value & error.value.eq(0)):
        with f.loop(0, donated_count) as k:
            array = f.load(PTR, item(f, arguments, donated(k)))
            buffers = _slot(f, program, array, "buffers")
            _fill(f, program, array, buffers=program.pointer("no_buffers"))
            drop_reference(f, buffers)
        results.value = f.call_external("PyTuple_New", PTR, output_count)
        with f.loop(0, output_count) as i:
            handle = f.load(PTR, item(f, outputs, i))
            with f.when(results.value.ne(0)):
                aval = f.load(PTR, item(f, program.pointer("output_avals"), i))
                array = f.call(new_array, PTR, program.address, aval, committed, handle)
                f.store(array, item(f, results.value + TUPLE_ITEMS, i))
                with f.when(array.eq(0), unlikely=True):
                    drop_reference(f, results.value)
                    results.value = array
            with f.when(results.value.eq(0), unlikely=True):
                _destroy(f, plugin, handle)
    with f.loop(0, count) as i:
        drop_reference(f, f.load(PTR, item(f, held, i)))
    f.call_external("PyMem_Free", None, handles)
    with f.when(~is_plain.value, unlikely=True):
        results.value = new_reference(f, singleton(f, "None"))
    with f.when(error.value.ne(0), unlikely=True):
        results.value = raise_through(f, program.pointer("fail"), error.value)
    f.return_(results.value)
    module.define(f, LAUNCH.name)


LAUNCH = Routine("wengert_launch", _build)
