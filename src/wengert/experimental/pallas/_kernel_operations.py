"""What a kernel calls, beside the functions of `numpy` and `lax`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import wengert
import wengert.numpy as jnp
from wengert import lax
from wengert._impl.base.source import at_user_line
from wengert.experimental.pallas._specs import unwritten

# While a kernel is traced: the indices of its step, and the sizes of its grid.
current_step: ContextVar[tuple[Sequence[Any], Sequence[Any]]] = ContextVar("current_step")


def _of_step(part: int, axis: int) -> Any:
    values = current_step.get(((), ()))[part]
    if not 0 <= axis < len(values):
        message = f"There is no grid axis {axis} here. Ask inside the kernel of a `pallas_call`."
        raise ValueError(at_user_line(message))
    return values[axis]


def program_id(axis: int) -> Any:
    """This step's index along an axis of the grid."""
    return _of_step(0, axis)


def num_programs(axis: int) -> Any:
    """The size of an axis of the grid."""
    return _of_step(1, axis)


def when(condition: Any, /) -> Callable[[Callable[[], None]], None]:
    """A decorator that runs a function without arguments, at once, if `condition` holds."""

    def run(function: Callable[[], None]) -> None:
        if not isinstance(condition, bool):
            lax.cond(condition, function, lambda: None)
        elif condition:
            function()

    return run


def loop(
    lower: Any, upper: Any, *, init_carry: Any = None, step: Any = 1, unroll: Any = None
) -> Callable[[Callable[..., Any]], Any]:
    """A decorator that runs `body(i)`, or `carry = body(i, carry)`, for each `i` of a range."""

    def run(body: Callable[..., Any]) -> Any:
        def turn(i: Any, carry: Any) -> Any:
            return body(lower + i * step, *([] if init_carry is None else [carry]))

        return lax.fori_loop(0, -((lower - upper) // step), turn, init_carry, unroll=unroll)

    return run


def run_scoped(f: Callable[..., Any], *types: Any, **named_types: Any) -> Any:
    """Call `f` with a new reference for each of some shapes and dtypes."""
    new = lambda x: wengert.new_ref(unwritten(x.shape, x.dtype))
    args, kwargs = wengert.tree.map(new, (types, named_types))
    return f(*args, **kwargs)


def _positions(ref: Any, index: Any) -> Any:
    """The flat position of each element of `ref[index]`. Unlike a slice, it may stick out."""
    items = index if isinstance(index, tuple) else (index,)
    numbers, axis = jnp.arange(ref.size).reshape(ref.shape), 0
    rest = []
    for item in items:
        if hasattr(item, "stride"):
            places = item.start + item.stride * jnp.arange(item.size)
            numbers = jnp.take(numbers, places, axis, mode="fill", fill_value=ref.size)
            item = slice(None)
        axis += ref.ndim - len(items) + 1 if item is ... else 1
        rest.append(item)
    return numbers[tuple(rest)]


def load(x_ref: Any, idx: Any, *, mask: Any = None, other: Any = None) -> Any:
    """`x_ref[idx]`, with `other` where `mask` is false. Older versions of JAX had this."""
    if mask is None:
        return x_ref[idx]
    values = jnp.take(x_ref[...], _positions(x_ref, idx))
    return jnp.where(mask, values, unwritten((), x_ref.dtype) if other is None else other)


def store(x_ref: Any, idx: Any, val: Any, *, mask: Any = None) -> None:
    """`x_ref[idx] = val`, where `mask` is true. Older versions of JAX had this."""
    if mask is None:
        x_ref[idx] = val
    else:
        places = jnp.where(mask, _positions(x_ref, idx), x_ref.size)
        x_ref[...] = x_ref[...].ravel().at[places].set(val, mode="drop").reshape(x_ref.shape)


def dot(a: Any, b: Any, trans_a: bool = False, trans_b: bool = False, precision: Any = None) -> Any:
    """The product of two matrices, summed in at least 32 bits. Older versions of JAX had this."""
    wide = jnp.promote_types(
        a.dtype, "float32" if jnp.issubdtype(a.dtype, jnp.inexact) else "int32"
    )
    numbers = ((1 - trans_a,), (int(trans_b),)), ((), ())
    return lax.dot_general(a, b, numbers, precision, preferred_element_type=wide)


def multiple_of(x: Any, values: Any) -> Any:
    """`x`. That it is a multiple of `values` is a hint that changes no result."""
    return x


def reciprocal(x: Any, *, approx: bool = False, full_range: bool = True) -> Any:
    """`1 / x`. The options allow less accuracy, which is never taken."""
    return jnp.reciprocal(x)


def cdiv(a: Any, b: Any) -> Any:
    """`a / b`, rounded up."""
    return (a + b - 1) // b


def next_power_of_2(x: int) -> int:
    """The least power of two that is at least `x`."""
    if x < 0:
        raise ValueError("`next_power_of_2` requires a non-negative integer.")
    return 1 << max(x - 1, 0).bit_length()


def debug_print(fmt: str, *args: Any) -> None:
    """Print from a kernel. Values follow the text unless it has a `{}` for each."""
    wengert.debug.print(fmt if "{}" in fmt else fmt + " {}" * len(args), *args)
