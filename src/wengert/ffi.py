"""Calling native code of your own: handlers for XLA's FFI, C functions and Numba's `cfunc`s."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from wengert._impl.api.unsupported import refuse
from wengert._impl.base.lists import merge, where_not
from wengert._impl.base.source import api_boundary, at_user_line
from wengert._impl.control.callbacks import VMAP_METHODS, declared_type
from wengert._impl.control.loops import scan
from wengert._impl.core.array import as_array
from wengert._impl.core.avals import unmapped_aval
from wengert._impl.ops import ffi_abi
from wengert._impl.ops.ffi import Target, encode_attributes, ffi_call_p, targets
from wengert._impl.transforms.batching import batch_size, place_batch

__all__ = [
    "ffi_call",
    "ffi_lowering",
    "include_dir",
    "pycapsule",
    "register_ffi_target",
    "register_ffi_target_as_batch_partitionable",
    "register_ffi_type",
    "register_ffi_type_id",
]


def _python_api(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def _address(function: Any) -> int:
    if type(function).__name__ == "PyCapsule":
        name = _python_api("PyCapsule_GetName", ctypes.c_void_p, ctypes.py_object)(function)
        read = _python_api(
            "PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
        )
        return int(read(function, name))
    pointer = getattr(function, "ctypes", function)
    if isinstance(pointer, ctypes._CFuncPtr | ctypes.c_void_p) and pointer:  # type: ignore[attr-defined]
        return int(ctypes.cast(pointer, ctypes.c_void_p).value or 0)
    raise TypeError(
        f"Expected a capsule, a ctypes function or a Numba cfunc, not {type(function).__name__}."
    )


def pycapsule(funcptr: Any) -> Any:
    """A capsule that holds the address of a ctypes function. Keep the function's library alive."""
    new = _python_api("PyCapsule_New", ctypes.py_object, *[ctypes.c_void_p] * 3)
    return new(_address(funcptr), None, None)


def register_ffi_target(
    name: str, fn: Any, platform: str = "cpu", api_version: int = 1, traits: Any = None
) -> None:
    """Give a native function a name, by which `ffi_call` calls it.

    Args:
        name: It can't later be given to another function.
        fn: A capsule, a ctypes function or a Numba `cfunc`. A handler with a state is a dictionary
            of those, by stage: "instantiate", "prepare", "initialize" and "execute".
        platform: Targets for any but "cpu" are never called.
        api_version: 1 for a handler of XLA's FFI. 0 for a plain `void f(void *out, const void
            **in)`, where `out` is the result, or an array of pointers if there are several.
        traits: A hint that changes no result.
    """
    if api_version not in (0, 1):
        raise ValueError(f"api_version must be 0 or 1, but is {api_version!r}.")
    if platform.lower() not in ("cpu", "host"):
        return
    stages = dict(fn) if isinstance(fn, Mapping) else {"execute": fn}
    stages = {stage: x for stage, x in stages.items() if x is not None}
    if "execute" not in stages or stages.keys() - ffi_abi.STAGES[3 * (api_version == 0) :]:
        raise ValueError(f"A handler needs 'execute', and may have {ffi_abi.STAGES[:-1]} too.")
    addresses = {stage: _address(x) for stage, x in stages.items()}
    target = Target(addresses, api_version == 0, fn)
    if targets.setdefault(name, target)[:2] != target[:2]:
        raise ValueError(f"Another function is already registered as the FFI target {name!r}.")


def register_ffi_type(
    name: str, type_registration: Mapping[str, Any], platform: str = "cpu"
) -> None:
    """Register the type of a handler's state, from capsules under "type_id" and "type_info"."""
    if platform.lower() in ("cpu", "host"):
        info = type_registration.get("type_info")
        ffi_abi.register_type(_address(type_registration["type_id"]), _address(info) if info else 0)


def register_ffi_type_id(name: str, obj: Any, platform: str = "cpu") -> None:
    """The older form of `register_ffi_type`, for a state that is never freed."""
    register_ffi_type(name, {"type_id": obj}, platform)


def register_ffi_target_as_batch_partitionable(name: str) -> None:
    """A hint that changes no result: a handler is always given whole arrays."""


def include_dir() -> NoReturn:
    """Not supported: XLA's headers are not shipped."""
    refuse("ffi.include_dir", "Build a handler with the headers in jaxlib, or write plain C.")


def _orders(layouts: Sequence[Any] | None, count: int, step: int = 1) -> list[Any]:
    if layouts is not None and len(layouts) != count:
        raise ValueError(f"There are {len(layouts)} layouts for {count} arrays.")
    orders = [getattr(x, "major_to_minor", x) for x in layouts or [None] * count]
    return [None if x is None else tuple(x)[::step] for x in orders]


def _bind(
    name: str,
    operands: Sequence[Any],
    attributes: Mapping[str, Any],
    results: Sequence[Any],
    layouts: Sequence[Any],
    aliases: Mapping[int, int] | None,
    has_side_effect: bool,
    vmap_method: str | None = None,
) -> list[Any]:
    sources = {output: source for source, output in (aliases or {}).items()}
    if len(sources) != len(aliases or {}) or sources.keys() - range(len(results)):
        raise ValueError(f"The aliases {aliases} must name different outputs, which exist.")
    return ffi_call_p.bind(
        *map(as_array, operands),
        target=name,
        attributes=encode_attributes(attributes),
        result_avals=tuple(map(declared_type, results)),
        has_side_effect=bool(has_side_effect),
        layouts=tuple(layouts),
        aliases=tuple(map(sources.get, range(len(results)))),
        vmap_method=vmap_method,
    )


def ffi_call(
    target_name: str,
    result_shape_dtypes: Any,
    *,
    has_side_effect: bool = False,
    vmap_method: str | None = None,
    input_layouts: Sequence[Any] | None = None,
    output_layouts: Any = None,
    input_output_aliases: Mapping[int, int] | None = None,
    custom_call_api_version: int = 4,
    legacy_backend_config: str | None = None,
) -> Callable[..., Any]:
    """A function that calls a registered target: arrays by position, and attributes by keyword.

    Args:
        target_name: The name given to `register_ffi_target`.
        result_shape_dtypes: A `ShapeDtypeStruct`, or a sequence of them for several results.
        has_side_effect: Whether it must run, in order, even if its results are unused.
        vmap_method: "sequential" calls it for each element. "broadcast_all" and "expand_dims" give
            it the whole batch, with unmapped arguments repeated, or with an axis of size 1.
        input_layouts: For each operand, its axes from slowest to fastest, or None for rows first.
        output_layouts: The same for the results.
        input_output_aliases: From an operand's number to that of the result that overwrites it.
        custom_call_api_version: 4, or 1. The kind of function is taken from its registration.
        legacy_backend_config: Not supported.

    Under `jit` the call is native, and doesn't hold the GIL. It has no derivative of its own.

    >>> import ctypes
    >>> out, inputs = ctypes.POINTER(ctypes.c_float), ctypes.POINTER(ctypes.POINTER(ctypes.c_float))
    >>> @ctypes.CFUNCTYPE(None, out, inputs)
    ... def halve(result, operands):
    ...     result[0] = operands[0][0] / 2
    >>> jax.ffi.register_ffi_target("halve", halve, api_version=0)
    >>> print(jax.jit(jax.ffi.ffi_call("halve", jax.ShapeDtypeStruct((), "float32")))(3.0))
    1.5
    """
    if vmap_method is not None and vmap_method not in VMAP_METHODS:
        raise ValueError(f"vmap_method must be None or one of {VMAP_METHODS}, got {vmap_method!r}.")
    if custom_call_api_version not in (1, 4) or legacy_backend_config is not None:
        refuse("custom calls with a status or a backend_config", "Use a handler of XLA's FFI.")
    is_several = isinstance(result_shape_dtypes, Sequence)
    results = list(result_shape_dtypes) if is_several else [result_shape_dtypes]
    result_orders = _orders(output_layouts if is_several else [output_layouts], len(results))

    @api_boundary
    def call(*args: Any, **attributes: Any) -> Any:
        layouts = _orders(input_layouts, len(args)) + result_orders
        options = input_output_aliases, has_side_effect, vmap_method
        values = _bind(target_name, args, attributes, results, layouts, *options)
        return values if is_several else values[0]

    return call


def ffi_lowering(
    call_target_name: str,
    *,
    operand_layouts: Sequence[Any] | None = None,
    result_layouts: Sequence[Any] | None = None,
    backend_config: Mapping[str, Any] | None = None,
    operand_output_aliases: Mapping[int, int] | None = None,
    has_side_effect: bool = False,
    api_version: int = 4,
) -> Callable[..., list[Any]]:
    """A rule for `mlir.register_lowering` that calls a target, with parameters as its attributes.

    Here a layout lists the axes from fastest to slowest.
    """
    if api_version not in (1, 4):
        refuse("custom calls with a status or a backend_config", "Use a handler of XLA's FFI.")

    def rule(ctx: Any, /, *operands: Any, **params: Any) -> list[Any]:
        layouts = _orders(operand_layouts, len(operands), -1)
        layouts += _orders(result_layouts, len(ctx.avals_out), -1)
        attributes = {**(backend_config or {}), **params}
        options = operand_output_aliases, has_side_effect
        return _bind(call_target_name, operands, attributes, ctx.avals_out, layouts, *options)

    return rule


def _batch(args: Sequence[Any], axes: Sequence[Any], **params: Any) -> tuple[Any, list[int]]:
    method = params["vmap_method"]
    size = batch_size(args, axes)
    is_mapped = [x is not None for x in axes]
    if method is None:
        message = f"vmap of the FFI call {params['target']} needs a vmap_method of {VMAP_METHODS}."
        raise NotImplementedError(at_user_line(message))
    if method.startswith("sequential"):
        rows = [place_batch(x, axis, size) for x, axis in zip(args, axes) if axis is not None]
        shared = where_not(args, is_mapped)
        step = lambda _, row: (None, ffi_call_p.bind(*merge(is_mapped, row, shared), **params))
        results = scan(step, None, rows)[1]
        return results, [0] * len(results)
    grows = [flag or method != "legacy_vectorized" for flag in is_mapped]
    sizes = [
        size if method == "broadcast_all" or i in params["aliases"] else 1 for i in range(len(args))
    ]
    operands = [place_batch(*x) if flag else x[0] for *x, flag in zip(args, axes, sizes, grows)]
    orders = zip(params["layouts"], grows + [True] * len(params["result_avals"]))
    params["layouts"] = tuple(
        (0, *(i + 1 for i in x)) if x and flag else x or None for x, flag in orders
    )
    params["result_avals"] = tuple(unmapped_aval(size, 0, x) for x in params["result_avals"])
    return ffi_call_p.bind(*operands, **params), [0] * len(params["result_avals"])


ffi_call_p.batch = _batch
