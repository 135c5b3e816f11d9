"""Calls that need megabytes of stack, which a thread that the user has started may lack."""

from __future__ import annotations

from wengert._impl.backends.cpu.system import calls
from wengert._impl.backends.cpu.system.interrupt import is_main_thread, is_worker
from wengert._impl.backends.cpu.system.pool import start_thread
from wengert._impl.backends.llvm.builder import Function
from wengert._impl.backends.llvm.module import Module, Routine
from wengert._impl.backends.llvm.types import PTR
from wengert._impl.backends.llvm.values import Value


def call_on_deep_stack(function: Function, callee: str, context: Value) -> None:
    """Run `ptr callee(ptr context)`, which never calls Python, and wait for it."""
    function.call_external(ON_DEEP_STACK, None, function.address_of(callee), context)


def _build(module: Module) -> None:
    module.optimize = False
    f = module.function(None, PTR, PTR)
    callee, context = f.arguments
    is_deep = is_worker(f) | is_main_thread(f) if calls.MAIN_STACK_IS_DEEP else is_worker(f)
    with f.when(~is_deep):
        handle = f.allocate(8)
        with f.when(start_thread(f, callee, context, handle)):
            calls.join_thread(f, handle)
            f.return_()
    f.call(callee, PTR, context)
    module.define(f, ON_DEEP_STACK.name)


ON_DEEP_STACK = Routine("wengert_on_deep_stack", _build)
