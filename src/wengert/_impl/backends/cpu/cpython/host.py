"""Calls from compiled code back into Python, on any thread.

The callback takes the interpreter lock, so a thread that waits for it must not be holding that.
"""

from __future__ import annotations

import ctypes
import sys
import threading
import traceback
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wengert._impl.backends.llvm.builder import Function
from wengert._impl.backends.llvm.module import Import
from wengert._impl.backends.llvm.types import I32, PTR
from wengert._impl.backends.llvm.values import Value
from wengert._impl.base import dtypes
from wengert._impl.core.avals import ShapedArray
from wengert._impl.ops.foreign import HiddenFunction, HostFunction

_CALLBACK_TYPE = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p))

# An error on a Python thread is that thread's. One on a pool thread is for whoever waits for it.
_own = threading.local()
_pool_errors: list[BaseException] = []


def leave_pending(error: BaseException) -> int:
    """In a callback from compiled code: keep `error` for the caller, and give the status."""
    if sys._getframe(1).f_back is None:
        _pool_errors.append(error)
    else:
        _own.error = error
    return 1


class CallSite(NamedTuple):
    target: HostFunction
    operand_avals: Sequence[ShapedArray]
    result_avals: Sequence[ShapedArray]


class HostImport(Import):
    """One call site. Its name means something in one module only, which keeps it alive."""

    def __init__(self, name: str, site: CallSite) -> None:
        target, operand_avals, result_avals = site

        def call(pointers: Sequence[int]) -> int:
            try:
                operands = [_view(pointers[i], aval) for i, aval in enumerate(operand_avals)]
                results = target.evaluate(operands, result_avals)
                for i, (aval, result) in enumerate(zip(result_avals, results), len(operands)):
                    _view(pointers[i], aval)[...] = result
            except BaseException as error:
                return leave_pending(error)
            return 0

        callback = _CALLBACK_TYPE(call)
        self.name = name
        self.locate = lambda: ctypes.cast(callback, ctypes.c_void_p).value or 0


class _Promised(Import):
    """A hidden function's symbol, whose address `hidden_imports` gives when the code is loaded."""

    def __init__(self, place: int) -> None:
        self.name = f"wengert_host_hidden_{place}"


def hidden_imports(sites: Sequence[CallSite]) -> dict[str, Import]:
    names = (_Promised(place).name for place in range(len(sites)))
    return {name: HostImport(name, site) for name, site in zip(names, sites)}


def _view(address: int, aval: ShapedArray) -> np.ndarray:
    dtype = dtypes.storage_dtype(aval.dtype)
    if not aval.nbytes:
        return np.empty(aval.shape, dtype)
    memory = (ctypes.c_char * aval.nbytes).from_address(address)
    return np.ndarray(aval.shape, dtype, memoryview(memory))


def emit_host_call(
    function: Function,
    target: HostFunction | HiddenFunction,
    pointers: Sequence[Value],
    operand_avals: Sequence[ShapedArray],
    result_avals: Sequence[ShapedArray],
) -> Value:
    """Call `target` with the operands' and then the results' pointers. Gives 1 if it raises."""
    table = function.allocate(8 * max(len(pointers), 1))
    for i, pointer in enumerate(pointers):
        function.store(pointer, function.offset(table, i, PTR))
    if isinstance(target, HiddenFunction):
        return function.call_external(_Promised(target.place), I32, table)
    name = f"wengert_host_{len(function.module.dependencies)}"
    site = CallSite(target, operand_avals, result_avals)
    return function.call_external(HostImport(name, site), I32, table)


def is_in_host_call() -> bool:
    """Whether compiled code on this thread is waiting for the Python code that asks."""
    frames = traceback.walk_stack(sys._getframe().f_back)
    return any(frame.f_globals is globals() for frame, _ in frames)


def raise_pending_error() -> None:
    """Raise what a host function raised during this thread's latest compiled call, if any did."""
    errors = [vars(_own).pop("error")] if "error" in vars(_own) else []
    errors += _pool_errors
    _pool_errors.clear()
    if errors:
        # Popped, so that the traceback's reference to this frame makes no cycle.
        raise errors.pop(0)
