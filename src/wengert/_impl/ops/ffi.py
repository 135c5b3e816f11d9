"""Calls of native functions that users register: XLA's FFI handlers, and plain C functions."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from wengert._impl.base.errors import JaxRuntimeError
from wengert._impl.base.source import at_user_line
from wengert._impl.core.avals import ShapedArray, shaped
from wengert._impl.core.effects import NO_EFFECTS
from wengert._impl.core.primitive import builtin
from wengert._impl.ops import ffi_abi as abi
from wengert._impl.ops.foreign import HOST_EFFECT, foreign_call
from wengert._impl.ops.shape import inverse_permutation, transpose

_Types = tuple[tuple[str, tuple[int, ...]], ...]  # names of dtypes, and shapes
_Orders = tuple[tuple[int, ...] | None, ...]  # of axes, the slowest first


class Target(NamedTuple):
    addresses: dict[str, int]  # by stage
    is_plain: bool  # whether it is `void f(void *out, const void **in)`
    owner: object


targets: dict[str, Target] = {}


def _target(name: str) -> Target:
    if name not in targets:
        message = f"NOT_FOUND: No FFI handler registered for {name} on a platform Host."
        raise JaxRuntimeError(at_user_line(f"{message} Call `ffi.register_ffi_target` first."))
    return targets[name]


def encode_attributes(attributes: Mapping[str, Any]) -> tuple[tuple[Any, ...], ...]:
    """As plain values that can be hashed and stored, in the order that handlers expect."""

    def encoded(name: str, value: Any) -> tuple[Any, ...]:
        if isinstance(value, str | bytes):
            return name, "string", value.encode() if isinstance(value, str) else value
        if isinstance(value, Mapping):
            return name, "dictionary", encode_attributes(value)
        is_data = isinstance(value, bool | int | float | list | tuple | np.generic | np.ndarray)
        array = np.asarray(value if is_data else None)
        if array.dtype.name not in abi.DTYPE_CODES or array.ndim > 1:
            raise TypeError(
                at_user_line(
                    f"The attribute {name} of an FFI call must be a number, a string, a flat NumPy "
                    f"array or a dictionary of those, but is {value!r}. Pass arrays by position."
                )
            )
        data = array.astype(array.dtype.newbyteorder("=")).tobytes()
        return name, "array" if array.ndim else "scalar", array.dtype.name, array.size, data

    return tuple(encoded(name, attributes[name]) for name in sorted(attributes, key=str.encode))


class FfiCall(NamedTuple):
    """The target of a `foreign_call`. It holds no address, so code that has it can be stored."""

    name: str
    attributes: tuple[tuple[Any, ...], ...]
    operands: _Types
    results: _Types
    aliases: tuple[int | None, ...]  # for each result, the operand whose memory it has
    is_plain: bool
    ordered_effect: bool

    def __repr__(self) -> str:
        return self.name

    def run(self, operands: Sequence[np.ndarray], results: Sequence[np.ndarray]) -> None:
        arrays = [np.ascontiguousarray(x) for x in operands] + list(results)
        for result, source in zip(results, self.aliases):
            if source is not None:
                arrays[source] = result
        site_of(self).call("execute", [x.ctypes.data for x in arrays])


class Site:
    """A call that is ready to be made. `template` has the words of its frame."""

    def __init__(self, call: FfiCall) -> None:
        self._call, self._target, self._memory = call, _target(call.name), abi.Memory()
        if self._target.is_plain != call.is_plain:
            raise JaxRuntimeError(f"The FFI target {call.name} has another api_version here.")
        types = ([shaped(tuple(x), np.dtype(name)) for name, x in part] for part in call[2:4])
        self.template = self._memory.frame(*types, call.attributes)  # type: ignore[call-arg]
        self.handler = self._target.addresses["execute"]
        weakref.finalize(self, abi.free_states, id(self._memory)).atexit = False
        for stage in (x for x in abi.STAGES[:-1] if x in self._target.addresses):
            self.call(stage, [0] * (len(call.operands) + len(call.results)))

    def call(self, stage: str, addresses: Sequence[int]) -> None:
        count, first_result = len(addresses), len(self._call.operands)
        if self._call.is_plain:
            table = (ctypes.c_uint64 * (count + 1))(*addresses)
            start = ctypes.addressof(table)
            out = addresses[-1] if count == first_result + 1 else start + 8 * first_result
            ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(self.handler)(out, start)
            return
        frame = (ctypes.c_uint64 * len(self.template))(*self.template)
        start, frame[abi.STAGE] = ctypes.addressof(frame), abi.STAGES.index(stage)
        for place, target in links(first_result, count):
            frame[place] = start + 8 * target
        for place, address in zip(data_places(count), addresses):
            frame[place] = address
        handler = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_void_p)(self._target.addresses[stage])
        self.finish(start, handler(start))

    def finish(self, frame: int, error: int) -> None:
        if (message := abi.failure(frame, error)) is not None:
            raise JaxRuntimeError(f"{message}\nThat is from the FFI target {self._call.name}.")


site_of = lru_cache(maxsize=256)(Site)


def links(operands: int, buffers: int) -> list[tuple[int, int]]:
    """The words of a frame that point into it, and where to."""
    first = abi.FRAME_WORDS
    each = [(first + i, first + buffers + i * abi.BUFFER_WORDS) for i in range(buffers)]
    return [(abi.ARGUMENTS, first), (abi.RESULTS, first + operands), *each]


def data_places(buffers: int) -> list[int]:
    return [target + abi.DATA for _, target in links(0, buffers)[2:]]


def _lower(
    *operands: Any,
    target: str,
    attributes: tuple[tuple[Any, ...], ...],
    result_avals: tuple[ShapedArray, ...],
    has_side_effect: bool,
    layouts: _Orders,  # of the operands, and then of the results
    aliases: tuple[int | None, ...],
    vmap_method: str | None,
) -> list[Any]:
    avals, is_plain = [*(x.aval for x in operands), *result_avals], _target(target).is_plain
    if is_plain and attributes:
        raise TypeError(f"The plain C function {target} takes no attributes: pass them as arrays.")
    if unknown := [x.dtype for x in avals if x.dtype.name not in abi.DTYPE_CODES]:
        raise NotImplementedError(f"An FFI call can't take or give the dtype {unknown[0]}.")
    types = tuple((x.dtype.name, tuple(map(int, x.shape))) for x in avals)
    count = len(operands)
    call = FfiCall(
        target, attributes, types[:count], types[count:], aliases, is_plain, has_side_effect
    )
    site_of(call)  # a handler that refuses its attributes does so now
    orders = [order or tuple(range(x.ndim)) for x, order in zip(avals, layouts)]
    stored = [x.with_shape(x.shape[i] for i in order) for x, order in zip(avals, orders)]
    results = foreign_call(call, list(map(transpose, operands, orders)), stored[count:], aliases)
    return [transpose(x, inverse_permutation(order)) for x, order in zip(results, orders[count:])]


def _refuse_derivative(*args: Any, target: str, **params: Any) -> Any:
    raise ValueError(
        at_user_line(
            f"The FFI call to `{target}` cannot be differentiated. Give it a derivative with "
            "`custom_jvp` or `custom_vjp`."
        )
    )


def _result_types(
    *avals: ShapedArray, result_avals: Any, layouts: _Orders, aliases: Any, **params: Any
) -> list[ShapedArray]:
    every = [*avals, *result_avals]
    if len(layouts) != len(every) or len(aliases) != len(result_avals):
        raise ValueError("An FFI call needs one layout for each operand, and one for each result.")
    for x, order in zip(every, layouts):
        if order is not None and sorted(order) != list(range(x.ndim)):
            raise ValueError(f"The layout {order} is no order of the axes of {x.str_short()}.")
    for i, source in ((i, x) for i, x in enumerate(aliases) if x is not None):
        if not 0 <= source < len(avals) or aliases.count(source) > 1:
            raise ValueError(f"input_output_aliases names the input {source}, which is not valid.")
        orders = (layouts[k] or tuple(range(every[k].ndim)) for k in (source, len(avals) + i))
        if not avals[source].matches(result_avals[i]) or len(set(orders)) > 1:
            raise ValueError(f"The input {source} and the output {i} differ, so can't be aliased.")
    return list(result_avals)


# It counts as a user's, so that it is lowered before its program is looked up in a cache.
ffi_call_p = builtin(
    "ffi_call",
    _result_types,
    multiple_results=True,
    is_builtin=False,
    effects_rule=lambda *avals, has_side_effect, **params: (
        frozenset([HOST_EFFECT]) if has_side_effect else NO_EFFECTS
    ),
    eager_rule=_lower,
    decomposition=_lower,
    jvp=_refuse_derivative,
    transpose=_refuse_derivative,
)
