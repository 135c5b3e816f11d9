"""Wraps a program that a plugin has loaded as a builtin function from arrays to arrays."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from wengert._impl.backends.cpu import engine
from wengert._impl.backends.cpu.cpython import layouts as cpython
from wengert._impl.backends.cpu.cpython.objects import IS_FREE_THREADED
from wengert._impl.backends.llvm.host import host_target
from wengert._impl.backends.xla import launch
from wengert._impl.backends.xla.arrays import DeviceArray, sharding_on
from wengert._impl.backends.xla.client import Buffer, LoadedProgram, PluginDevice
from wengert._impl.core.jaxpr import Jaxpr

Launch = Callable[..., "Sequence[Any] | None"]


def refuse(*args: Any) -> None:
    """The `Launch` that leaves every call to Python."""


@cache
def _installed() -> tuple[launch.Slots, int] | None:
    """The offsets and the `PyMethodDef`, if they can be had. From then on, buffers die natively."""
    if IS_FREE_THREADED or not (engine.available() and cpython.layouts_are_known()):
        return None
    array = cpython.slot_offsets(
        DeviceArray, "aval", "_value", "_buffers", "_sharding", "committed"
    )
    buffer = cpython.slot_offsets(Buffer, "device", "handle", "is_shared", "plugin")
    if array is None or buffer is None:
        return None
    slots = launch.Slots(*array, *buffer)
    library = engine.load_routine(launch.LAUNCH, host_target())
    free = cpython.builtin(cpython.method_definition(library.address(launch.FREE)), slots)
    as_method = cpython.c_function("PyInstanceMethod_New", ctypes.py_object, 1)
    Buffer.__del__ = as_method(id(free))  # type: ignore[method-assign]
    return slots, cpython.method_definition(library.address(launch.LAUNCH.name))


def make_launch(
    loaded: LoadedProgram,
    jaxpr: Jaxpr,
    donated: Sequence[int],
    device: PluginDevice,
    if_uncommitted: bool | None,
) -> Launch:
    """A function that starts the program, deletes the `donated` arguments, and gives the results.

    It returns None unless each argument is on the device and has the very aval of its input, and
    nothing else has a donated buffer. The results are committed if an argument is, and otherwise as
    `if_uncommitted` says: None refuses the call.
    """
    if (installed := _installed()) is None:
        return refuse
    slots, definition = installed
    client, sharding, arrays = device.client, sharding_on(device), []  # type: ignore[var-annotated]
    inputs, outputs, fail = jaxpr.in_avals, jaxpr.out_avals, loaded.fail
    program = launch.Program(
        executable=loaded.handle,
        fail=id(fail),
        array_type=id(DeviceArray),
        buffer_type=id(Buffer),
        no_buffers=id(()),
        the_device=id(device),
        the_sharding=id(sharding),
        the_plugin=id(client.words_address),
        plugin_words=client.words_address,
        if_uncommitted=0 if if_uncommitted is None else id(if_uncommitted),
        input_count=len(inputs),
        input_avals=cpython.packed_into(arrays, list(map(id, inputs))),
        donated_count=len(donated),
        donated=cpython.packed_into(arrays, donated),
        output_count=len(outputs),
        output_avals=cpython.packed_into(arrays, list(map(id, outputs))),
    )
    return cpython.builtin(definition, slots + program, arrays, inputs, outputs, fail, sharding)
