"""Small hand-written programs, for the tests of the runtime."""

import ctypes
import os
import subprocess
import sys
import textwrap

import numpy as np

from wengert._impl.backends.cpu import engine
from wengert._impl.backends.cpu.native_call import make_call
from wengert._impl.backends.cpu.system.interrupt import INTERRUPTED_STATUS, interrupted
from wengert._impl.backends.cpu.system.pool import parallel_for
from wengert._impl.backends.llvm.host import host_target
from wengert._impl.backends.llvm.module import Module
from wengert._impl.backends.llvm.types import I32, I64, PTR

AVAL = object()
TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
ENTRY = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p))


class Box:
    __slots__ = ("__weakref__", "_value", "aval")

    def __init__(self, value, aval=AVAL):
        self.aval, self._value = aval, value


def raise_status(status):
    raise ArithmeticError(status)


def wrap(entry, inputs=0, outputs=(), constants=(), arena=0, release_gil=False, keep=None):
    """`make_call` for an address, or for a Python function of the table."""
    if callable(entry):
        keep = ENTRY(entry)
        entry = ctypes.cast(keep, ctypes.c_void_p).value
    specs = [(AVAL, shape, dtype) for shape, dtype in outputs]
    return make_call(
        entry, [AVAL] * inputs, specs, constants, arena, Box, release_gil, raise_status, keep
    )


def int64s(address, count):
    return np.ctypeslib.as_array((ctypes.c_int64 * count).from_address(address))


def pool_runner():
    """`run(task, context, count)`, and the address of a task that adds 1 to `context[i]`."""
    module = Module(host_target())
    task = module.function(None, PTR, I64)
    place = task.offset(task.arguments[0], task.arguments[1], I64)
    task.atomic_update("add", place, task.constant(1, I64))
    module.define(task, "tally")
    run = module.function(None, PTR, PTR, I64)
    parallel_for(run, *run.arguments)
    module.define(run, "run")
    library = engine.load(module)
    prototype = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
    function = prototype(library.address("run"))
    function.library = library
    return function, library.address("tally")


def waiting_call(tasks):
    """A call of `[started, go, stopped]` whose last task sets `started`, and loops until `go`.

    The others only wait for `started`, so with two threads it is a worker that loops.
    """
    module = Module(host_target())
    task = module.function(None, PTR, I64)
    words, index = task.arguments
    is_last, one = index.eq(tasks - 1), task.constant(1, I64)
    with task.when(is_last):
        task.atomic_store(one, words)
    with task.forever() as loop:
        loop.exit_if(task.atomic_load(I64, words + is_last.to(I64) * 8).ne(0))
        with task.when(interrupted(task)):
            task.atomic_store(task.constant(INTERRUPTED_STATUS, I64), words + 16)
            task.return_()
    name = module.define(task)
    main = module.function(I32, PTR)
    words = main.load(PTR, main.arguments[0])
    parallel_for(main, main.address_of(name), words, tasks)
    main.return_(main.load(I64, words + 16).to(I32))
    module.define(main, "main")
    library = engine.load(module)
    return wrap(library.address("main"), inputs=1, release_gil=True, keep=library)


# Source of a function that acts as Ctrl-C does. On Windows, `os.kill` would end the process.
PRESS_CTRL_C = """
def press_ctrl_c():
    signal.raise_signal(signal.SIGINT) if os.name == "nt" else os.kill(os.getpid(), signal.SIGINT)
"""


def run_python(source, **environment):
    """What `source` prints in a new process, which must succeed and can import this file."""
    path = os.pathsep.join([os.path.dirname(__file__), *sys.path])
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source)],
        env=os.environ | {"PYTHONPATH": path} | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, f"status {result.returncode}: {result.stderr}"
    return result.stdout.strip()
