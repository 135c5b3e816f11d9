"""Programs as C functions: `int name(const void *const *inputs, void *const *outputs)`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wengert._impl.backends.cpu.emit.program import emit_program
from wengert._impl.backends.cpu.system.scratch import NO_SCRATCH_STATUS
from wengert._impl.backends.llvm.builder import Function
from wengert._impl.backends.llvm.module import Module
from wengert._impl.backends.llvm.types import F64, I32, I64, PTR
from wengert._impl.backends.llvm.values import Value
from wengert._impl.base.collector import rare_collections
from wengert._impl.compiler import pipeline
from wengert._impl.compiler.options import Options
from wengert._impl.compiler.pipeline import Scheduled
from wengert._impl.core.jaxpr import Jaxpr

_ALIGNMENT = 64


class CFunction(NamedTuple):
    """`core` is `i32 (inputs, outputs, workspace)`, and `prepare` must have run once before it."""

    core: str
    prepare: str | None
    workspace_bytes: int


class _Constants:
    def __init__(self, module: Module, data: Sequence[np.ndarray]) -> None:
        self._module, self._data = module, data
        self.prepared: list[str] = []

    def name(self, value: int | np.ndarray) -> str:
        if isinstance(value, int) and value < 0:
            return self.prepared[-1 - value]
        return self._module.data((self._data[value] if isinstance(value, int) else value).tobytes())


def _call_entry(
    f: Function,
    scheduled: Scheduled,
    constants: _Constants,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    workspace: Value,
) -> Value:
    entry = f"wengert_program_{len(f.module.exports)}"
    emitted = emit_program(*scheduled[:2], f.module, entry)
    fixed = [f.address_of(constants.name(x.value)) for x in emitted.constants]
    addresses = [*inputs, *fixed, *outputs, workspace + (-workspace.to(I64) & (_ALIGNMENT - 1))]
    table = f.allocate(8 * len(addresses))
    for i, address in enumerate(addresses):
        f.store(address, table + 8 * i)
    return f.call(entry, I32, table)


@rare_collections()
def define_core(
    module: Module, jaxpr: Jaxpr, data: Sequence[np.ndarray], options: Options
) -> CFunction:
    scheduled, constants = pipeline.compile_jaxpr(jaxpr, {}, options), _Constants(module, data)
    prepare, stem = None, f"wengert_prepared_{len(module.exports)}"
    if (once := scheduled.preparation) is not None:
        sizes = [*(x.nbytes for x in once.program.outputs), once.plan.arena_bytes + _ALIGNMENT]
        constants.prepared = [module.variable(f"{stem}_{i}", n) for i, n in enumerate(sizes)]
        f = module.function(None)
        *outputs, workspace = map(f.address_of, constants.prepared)
        _call_entry(f, once, constants, [], outputs, workspace)
        prepare = module.define(f)
    f = module.function(I32, PTR, PTR, PTR)
    counts = len(jaxpr.invars), len(jaxpr.outvars)
    inputs, outputs = (
        [f.load(PTR, x + 8 * i) for i in range(n)] for x, n in zip(f.arguments, counts)
    )
    f.return_(_call_entry(f, scheduled, constants, inputs, outputs, f.arguments[2]))
    return CFunction(module.define(f), prepare, scheduled.plan.arena_bytes + _ALIGNMENT)


def _spare(f: Function, function: CFunction) -> Value:
    return f.address_of(f.module.variable(f"{function.core}_spare", 8))


def free_spare(f: Function, function: CFunction) -> None:
    f.call_external("free", None, f.load(PTR, _spare(f, function)))


def call_core(f: Function, function: CFunction, on_stack: bool) -> Value:
    """Call it with a workspace. One from the heap is kept, to spare the next call page faults."""
    inputs, outputs = f.arguments
    if on_stack:
        return f.call(function.core, I32, inputs, outputs, f.allocate(function.workspace_bytes))
    spare = _spare(f, function)
    with f.scope():
        block = f.variable(f.atomic_update("xchg", spare, f.constant(0, PTR)))
        status = f.variable(f.constant(NO_SCRATCH_STATUS, I32))
        with f.when(block.value.eq(0)):
            block.value = f.call_external("malloc", PTR, f.constant(function.workspace_bytes, I64))
        with f.when(block.value.ne(0)):
            status.value = f.call(function.core, I32, inputs, outputs, block.value)
            f.call_external("free", None, f.atomic_update("xchg", spare, block.value))
    return status.value


def define_scalar_form(
    module: Module, general: str, name: str, count: int | None, has_user_data: bool
) -> None:
    """`double (double)`, or for a `count` of numbers `double (int, double *)`. Failure is NaN."""
    f = module.function(F64, *([F64] if count is None else [I32, PTR]), *[PTR] * has_user_data)
    cells = f.allocate(32)  # the argument, the result, and their addresses
    if count is None:
        f.store(f.arguments[0], cells)
    else:
        with f.when(f.arguments[0].ne(count)):
            f.return_(f.constant(math.nan, F64))
    f.store(cells if count is None else f.arguments[1], cells + 16)
    f.store(cells + 8, cells + 24)
    status = f.call(general, I32, cells + 16, cells + 24)
    f.return_(f.select(status.eq(0), f.load(F64, cells + 8), math.nan))
    module.define(f, name)
