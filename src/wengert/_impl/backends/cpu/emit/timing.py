"""Counters around the steps of a program that is being profiled."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from wengert._impl.backends.cpu.system.clock import ticks
from wengert._impl.backends.llvm.builder import Function
from wengert._impl.backends.llvm.module import Import
from wengert._impl.backends.llvm.types import I64
from wengert._impl.base.caching import cached_property
from wengert._impl.compiler import tuning
from wengert._impl.compiler.loop_ir import program as ir
from wengert._impl.compiler.loop_ir.describing import Description, describe


class Timers:
    """For each timed step, `table` has its ticks and its runs so far, and when it last started."""

    def __init__(self) -> None:
        self.steps: list[Description] = []
        self.parents: list[int | None] = []
        self._open: list[int] = []
        self._address = Import("wengert_timers", lambda: self.table.ctypes.data)

    @cached_property
    def table(self) -> np.ndarray:
        return np.zeros((len(self.steps), 3), np.int64)

    def _is_timed(self, step: ir.Step) -> bool:
        """Reading the clock would take longer than a small step, which counts for its loop."""
        if isinstance(step, ir.RegisterOp | ir.Load | ir.Outlined):
            return False
        if isinstance(step, ir.NativeCall) or not (self._open or isinstance(step, ir.Copy)):
            return True
        return ir.work_of(step) >= tuning.TIMED_WORK

    @contextmanager
    def around(self, f: Function, step: ir.Step) -> Iterator[None]:
        if not self._is_timed(step):
            yield
            return
        self.parents.append(self._open[-1] if self._open else None)
        self._open.append(len(self.steps))
        self.steps.append(describe(step))
        start = ticks(f)
        yield
        row = f.address_of(f.module.declare(self._address, None, ())) + 24 * self._open.pop()
        f.atomic_update("add", row, ticks(f) - start)
        f.atomic_update("add", row + 8, f.constant(1, I64))
        f.store(start, row + 16)
