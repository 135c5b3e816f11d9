"""The structures through which a handler is called, as XLA's `c_api.h` (version 0.3) lays them out.

Every field is one 64-bit word here, since those of 32 bits are each followed by padding.
"""

from __future__ import annotations

import ctypes
import itertools
import struct
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from wengert._impl.core.avals import ShapedArray

DTYPE_CODES = dict(
    zip(
        """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64
        bfloat16 complex128 float8_e5m2 float8_e4m3fn float8_e4m3b11fnuz float8_e5m2fnuz
        float8_e4m3fnuz float8_e4m3 float8_e3m4 float8_e8m0fnu""".split(),
        [*range(1, 13), 15, 16, 18, 19, 20, 23, 24, 25, 28, 29, 33],
        strict=True,
    )
)
_STATUS_NAMES = """OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS
    PERMISSION_DENIED RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED
    INTERNAL UNAVAILABLE DATA_LOSS UNAUTHENTICATED""".split()
_ARRAY, _DICTIONARY, _SCALAR, _STRING = range(1, 5)
STAGES = ("instantiate", "prepare", "initialize", "execute")

# Places among the words of a call frame, which its buffers' addresses and the buffers follow.
_CONTEXT, STAGE, ARGUMENTS, RESULTS, FUTURE, FRAME_WORDS = 3, 4, 9, 14, 21, 22
DATA, BUFFER_WORDS = 3, 6

_numbers = itertools.count(1)
_errors: dict[int, str] = {}
_futures: dict[int, tuple[threading.Event, list[int]]] = {}
_allocations: dict[int, np.ndarray] = {}
states: dict[tuple[int, int], int] = {}  # what handlers have stored, by context and stage
deleters: dict[int, int] = {}  # by the number of a type of state


def words_at(address: int, count: int) -> Any:
    return (ctypes.c_uint64 * count).from_address(address)


class Memory:
    """Bytes that handlers point to, which last as long as this does."""

    def __init__(self) -> None:
        self._blocks: list[Any] = []

    def put(self, content: bytes) -> int:
        self._blocks.append((ctypes.c_uint64 * (len(content) // 8 + 1))())
        ctypes.memmove(self._blocks[-1], content, len(content))
        return ctypes.addressof(self._blocks[-1])

    def words(self, words: Sequence[int]) -> int:
        return self.put(struct.pack(f"{len(words)}Q", *words))

    def _kinds(self, kinds: Sequence[int]) -> int:
        return self.put(struct.pack(f"{len(kinds)}i", *kinds))

    def _attribute(self, kind: str, *content: Any) -> tuple[int, int]:
        if kind == "string":
            return _STRING, self.words([self.put(content[0]), len(content[0])])
        if kind == "dictionary":
            return _DICTIONARY, self.words(self._attributes(content[0]))
        code, count, data = DTYPE_CODES[content[0]], content[1], self.put(content[2])
        if kind == "scalar":
            return _SCALAR, self.words([code, data])
        return _ARRAY, self.words([code, count, data])

    def _attributes(self, attributes: Sequence[tuple[Any, ...]]) -> list[int]:
        names = [self._attribute("string", name.encode())[1] for name, *_ in attributes]
        values = [self._attribute(*rest) for _, *rest in attributes]
        kinds, addresses = self._kinds([x for x, _ in values]), [x for _, x in values]
        return [48, 0, len(names), kinds, self.words(names), self.words(addresses)]

    def frame(
        self, operands: Sequence[ShapedArray], results: Sequence[ShapedArray], attributes: Any
    ) -> list[int]:
        """The words of a call, but for the addresses of the data and of its own parts."""
        words = [8 * FUTURE, 0, _api(), id(self), STAGES.index("execute")]
        for avals in (operands, results):
            words += [40, 0, len(avals), self._kinds([1] * len(avals)), 0]
        words += [*self._attributes(attributes), 0, *[0] * (len(operands) + len(results))]
        for x in (*operands, *results):
            words += [48, 0, DTYPE_CODES[x.dtype.name], 0, x.ndim, self.words(x.shape)]
        return words


def failure(frame: int, error: int) -> str | None:
    """Wait for the end of a call that returned `error`, and say what went wrong, if anything."""
    if not error and (future := words_at(frame, FRAME_WORDS)[FUTURE]):
        done, errors = _futures[future]
        done.wait()
        del _futures[future]
        error = errors[0] if errors else 0
    return _errors.pop(error, "an error that was not made through the API") if error else None


def _new_error(status: int, message: str) -> int:
    name = _STATUS_NAMES[status] if status < len(_STATUS_NAMES) else "UNKNOWN"
    _errors[number := next(_numbers)] = f"{name}: {message}"
    return number


def _create_error(args: Any) -> int:
    return _new_error(args[3] & 0xFFFFFFFF, ctypes.string_at(args[2]).decode(errors="replace"))


def _get_message(args: Any) -> None:
    args[3] = _api_memory.put(_errors[args[2]].partition(": ")[2].encode())


def _unsupported(what: str) -> Callable[[Any], int]:
    status = _STATUS_NAMES.index("UNIMPLEMENTED")
    return lambda args: _new_error(status, f"Wengert does not give FFI handlers {what}.")


def register_type(number_at: int, info_at: int) -> None:
    number = words_at(number_at, 1)
    number[0] = number[0] or next(_numbers)
    deleters[number[0]] = words_at(info_at, 3)[2] if info_at else 0


def _set_state(args: Any) -> None:
    states[args[2], args[3] & 3], states[args[2], -1 - (args[3] & 3)] = args[5], args[4]


def _get_state(args: Any) -> int | None:
    args[5] = states.get((args[2], args[3] & 3), 0)
    return None if args[5] else _new_error(_STATUS_NAMES.index("NOT_FOUND"), "State is not set")


def free_states(context: int) -> None:
    for stage in range(len(STAGES)):
        if state := states.pop((context, stage), 0):
            if deleter := deleters.get(words_at(states.pop((context, -1 - stage)), 1)[0]):
                ctypes.CFUNCTYPE(None, ctypes.c_void_p)(deleter)(state)


def _allocate(args: Any) -> None:
    block = np.empty(args[3] + args[4] + 1, np.uint8)
    args[5] = block.ctypes.data + -block.ctypes.data % (args[4] or 1)
    _allocations[args[5]] = block


def _create_future(args: Any) -> None:
    args[2] = next(_numbers)
    _futures[args[2]] = threading.Event(), []


def _end_future(future: int, *errors: int) -> None:
    _futures[future][1].extend(errors)
    _futures[future][0].set()


def _callback(function: Callable[[Any], Any]) -> Any:
    def call(address: int) -> int:
        try:
            result = function(words_at(address, 8))
        except Exception as error:
            return _new_error(_STATUS_NAMES.index("INTERNAL"), repr(error))
        return result if type(result) is int else 0

    return ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_void_p)(call)


_api_memory = Memory()
_API_FUNCTIONS = [
    _callback(function)
    for function in (
        _create_error,
        _get_message,
        lambda args: _errors.pop(args[2], None),
        _unsupported("a way to register others: use `register_ffi_target`"),
        _unsupported("a stream on the CPU"),
        lambda args: register_type(args[4], args[5]),
        _unsupported("user data"),
        _set_state,
        _get_state,
        _allocate,
        lambda args: _allocations.pop(args[4], None),
        lambda args: ctypes.CFUNCTYPE(None, ctypes.c_void_p)(args[3])(args[4]),  # a pool of one
        lambda args: words_at(args[3], 1).__setitem__(0, 1),
        _create_future,
        lambda args: _end_future(args[2]),
        lambda args: _end_future(args[2], args[3]),
        _unsupported("the number of a run"),
        lambda args: ctypes.memset(ctypes.addressof(args) + 24, 0, 4) and None,
    )
]


@cache
def _api() -> int:
    functions = [ctypes.cast(x, ctypes.c_void_p).value or 0 for x in _API_FUNCTIONS]
    return _api_memory.words([8 * (6 + len(functions)), 0, 24, 0, 3 << 32, 0, *functions])
