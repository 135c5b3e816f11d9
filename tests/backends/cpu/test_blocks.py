"""Freed memory serves a loop, and otherwise goes back to the system."""

import sys

import pytest
from native_programs import run_python

PRELUDE = """
import os, time, wengert
from native_programs import wrap
from wengert._impl.backends.cpu.system import blocks
MB = 1 << 20
idle = lambda: blocks.STATE[blocks.IDLE_BYTES] // MB
def call(count, size, arena=0):
    outputs = [((size * MB,), "u1")] * count
    return wrap(lambda table: 0, outputs=outputs, arena=arena * (MB - 16))
def wait_for_the_reaper():
    end = time.monotonic() + 60
    while idle() > blocks.KEPT_BYTES // MB:
        assert time.monotonic() < end
        time.sleep(0.05)
call(0, 0)()
blocks.STATE[blocks.IDLE_LIMIT] = 1024 * MB
"""


def test_a_loop_earns_room_and_loses_it_when_it_ends():
    source = """
step = call(4, 64, arena=64)
step()
assert idle() <= blocks.ROOM_BYTES // MB
assert any(step() is None or idle() == 320 for _ in range(50))
if (child := os.fork() if hasattr(os, "fork") else None) == 0:  # it has no reaper yet
    step(), wait_for_the_reaper(), os._exit(0)
wait_for_the_reaper()
assert child is None or os.waitpid(child, 0)[1] == 0
for _ in range(3):
    step()
wengert.clear_caches()
assert idle() == blocks.STATE[blocks.USED_BYTES] == 0
step()
print(idle() * MB <= blocks.ROOM_BYTES)
"""
    assert run_python(PRELUDE + source) == "True"


def test_large_arenas_are_shared():
    source = "for size in (96, 40, 64): call(0, 0, size)()\nprint(idle())"
    assert run_python(PRELUDE + source) == "96"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_pages_in_the_middle_of_the_heap_go_back():
    source = """
resident = lambda: int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
bytearray(30 * MB)  # glibc now takes anything smaller from its heap
before, arrays = resident(), call(100, 2)()
for array in arrays:
    array._value[:] = 1
last = arrays[-1]
del arrays, array
wengert.clear_caches()
print((resident() - before) // MB)
"""
    assert int(run_python(PRELUDE + source)) < 40
