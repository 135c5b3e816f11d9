"""The processor's own steady counter, which costs a few nanoseconds to read."""

from wengert._impl.backends.llvm.builder import Function
from wengert._impl.backends.llvm.module import Module, Routine
from wengert._impl.backends.llvm.types import I64
from wengert._impl.backends.llvm.values import Value


def ticks(f: Function) -> Value:
    name = "cycle" if f.target.triple.startswith("x86_64") else "steady"
    return f.call_external(f"llvm.read{name}counter", I64)


def _build(module: Module) -> None:
    f = module.function(I64)
    f.return_(ticks(f))
    module.define(f, TICKS.name)


TICKS = Routine("wengert_ticks", _build)
