"""An allocator of aligned blocks that recycles them, so that repeated calls take no page faults.

Sizes are rounded up to one of eight classes per doubling, and each class has a list of idle blocks.
The GIL guards it all. The functions have the signatures of NumPy's `PyDataMemAllocator`, whose
first argument is the state.
"""

from __future__ import annotations

import sys

from wengert._impl.compiler.llvm.builder import Function, Module
from wengert._impl.compiler.llvm.types import I32, I64, PTR, U64
from wengert._impl.compiler.llvm.values import Value
from wengert._impl.compiler.routines.state import SharedState

ALIGNMENT = 64
SMALLEST_BYTES = 4096
HUGE_PAGE_THRESHOLD = 4 << 20
_LARGEST_PAGE = 1 << 16
MADV_HUGEPAGE = 14
_SLACK_BYTES = 32 << 20

# Offsets in the state, and in the header that precedes a block.
IDLE_LIMIT, IDLE_BYTES, USED_BYTES, _PEAK_BYTES, _LISTS = range(0, 40, 8)
_CLASSES = 512
_CAPACITY, _LIST, _NEXT = -8, -16, -24

STATE = SharedState("wengert_block_state", _LISTS + 8 * _CLASSES)

ALLOCATE, RELEASE, TRIM = "wengert_block_malloc", "wengert_block_free", "wengert_block_trim"
ALLOCATE_ZEROS, REALLOCATE = "wengert_block_calloc", "wengert_block_realloc"


def capacity(function: Function, block: Value) -> Value:
    return function.load(I64, block + _CAPACITY)


def _add(f: Function, counter: Value, amount: Value) -> Value:
    total = f.load(I64, counter) + amount
    f.store(total, counter)
    return total


def _define_trim(module: Module) -> None:
    """Give every idle block back to the system."""
    f = module.function(None, PTR)
    (state,) = f.arguments
    with f.loop(_LISTS, _LISTS + 8 * _CLASSES, 8) as offset, f.forever() as emptying:
        block = f.load(PTR, state + offset)
        emptying.exit_if(block.eq(0))
        f.store(f.load(PTR, block + _NEXT), state + offset)
        f.call_external("free", None, block + -ALIGNMENT)
    f.store(f.constant(0, I64), state + IDLE_BYTES)
    module.define(f, TRIM)


def _fresh_block(f: Function, state: Value, size: Value) -> Value:
    """A block from the system. If there is none, the function being emitted returns null."""
    used, idle = f.load(I64, state + USED_BYTES) + size, f.load(I64, state + IDLE_BYTES)
    peak = f.maximum(f.load(I64, state + _PEAK_BYTES), used)
    # Idle blocks of sizes that are no longer asked for must not add much to the peak.
    trim = f.variable(used + idle > peak + (peak >> 1) + _SLACK_BYTES)
    result, alignment = f.allocate(8), f.constant(ALIGNMENT, I64)
    with f.forever() as trying:
        with f.when(trim.value):
            f.call(TRIM, None, state)
        error = f.call_external("posix_memalign", I32, result, alignment, size + ALIGNMENT)
        trying.exit_if(error.eq(0))
        with f.when(trim.value):
            f.return_(f.constant(0, PTR))
        trim.value = error.ne(0)
    f.store(peak, state + _PEAK_BYTES)
    block = f.load(PTR, result) + ALIGNMENT
    if sys.platform == "linux":
        with f.when(size >= HUGE_PAGE_THRESHOLD):
            skipped = -block.to(I64) & (_LARGEST_PAGE - 1)
            advice = f.constant(MADV_HUGEPAGE, I32)
            f.call_external("madvise", I32, block + skipped, size - skipped, advice)
    return block


def _define_allocate(module: Module) -> None:
    f = module.function(PTR, PTR, U64)
    state, asked = f.arguments
    last = f.maximum(f.minimum(asked, 1 << 60), SMALLEST_BYTES).to(I64) - 1
    shift = 60 - f.intrinsic("ctlz", last, flags=[True])
    steps = (last >> shift) + 1
    size, head = steps << shift, state + ((shift * 8 + steps) * 8 + _LISTS)
    block = f.variable(f.load(PTR, head))
    for is_recycled in f.switch(block.value.ne(0), 2):
        if is_recycled:
            f.store(f.load(PTR, block.value + _NEXT), head)
            _add(f, state + IDLE_BYTES, -size)
        else:
            block.value = _fresh_block(f, state, size)
            f.store(size, block.value + _CAPACITY)
            f.store(head, block.value + _LIST)
    _add(f, state + USED_BYTES, size)
    f.return_(block.value)
    module.define(f, ALLOCATE)


def _define_release(module: Module) -> None:
    f = module.function(None, PTR, PTR)
    state, block = f.arguments
    with f.when(block.ne(0)):
        size, limit = capacity(f, block), f.load(I64, state + IDLE_LIMIT)
        _add(f, state + USED_BYTES, -size)
        with f.when(size > limit):
            f.call_external("free", None, block + -ALIGNMENT)
            f.return_()
        with f.when(f.load(I64, state + IDLE_BYTES) + size > limit):
            f.call(TRIM, None, state)
        head = f.load(PTR, block + _LIST)
        f.store(f.load(PTR, head), block + _NEXT)
        f.store(block, head)
        _add(f, state + IDLE_BYTES, size)
    module.define(f, RELEASE)


def _define_allocate_zeros(module: Module) -> None:
    f = module.function(PTR, PTR, U64, U64)
    state, count, item_size = f.arguments
    size = count * item_size
    block = f.call(ALLOCATE, PTR, state, size)
    with f.when(block.ne(0)):
        f.call_external("memset", PTR, block, f.constant(0, I32), size)
    f.return_(block)
    module.define(f, ALLOCATE_ZEROS)


def _define_reallocate(module: Module) -> None:
    f = module.function(PTR, PTR, PTR, I64)
    state, old, size = f.arguments
    new = f.call(ALLOCATE, PTR, state, size)
    with f.when(new.ne(0) & old.ne(0)):
        f.copy(new, old, f.minimum(size, capacity(f, old)))
        f.call(RELEASE, None, state, old)
    f.return_(new)
    module.define(f, REALLOCATE)


def define_allocator(module: Module) -> None:
    """Define and export the allocator's functions."""
    _define_trim(module)
    _define_allocate(module)
    _define_release(module)
    _define_allocate_zeros(module)
    _define_reallocate(module)
