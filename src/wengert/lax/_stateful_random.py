"""Random numbers that are drawn without a key."""

from __future__ import annotations

from typing import Any

import numpy as np

from wengert._impl.api.jaxprs.facades import Facade
from wengert._impl.core.array import Array
from wengert._impl.core.avals import canonicalize_shape, shaped
from wengert._impl.core.trace import compose
from wengert._impl.ops import elementwise as ew
from wengert._impl.ops.bitwise import shift_right_logical
from wengert._impl.ops.convert import convert
from wengert._impl.ops.foreign import HostFunction, foreign_call
from wengert._impl.ops.keys import U32, U64
from wengert._impl.ops.philox import RBG
from wengert._impl.ops.scalars import scalar, to_array

_F64 = np.dtype(np.float64)
_FRESH_STATE = HostFunction(
    lambda: [np.random.SeedSequence().generate_state(4)], ordered_effect=True
)


def rng_uniform(a: Any, b: Any, shape: Any) -> Array:
    """Uniform numbers from `a` up to but without `b`, new at each call, compiled or not."""
    a, b = to_array(a), to_array(b)
    if a.dtype != b.dtype or a.ndim or b.ndim or a.aval.kind not in "iuf":
        raise ValueError(
            f"rng_uniform needs real scalar bounds of one dtype, got {a.aval} and {b.aval}."
        )
    shape = canonicalize_shape(shape)
    return compose("rng_uniform", lambda: _draw(a, b, shape), a, b, shape=shape)


rng_uniform_p = Facade("rng_uniform", rng_uniform)


def _draw(a: Any, b: Any, shape: tuple[int, ...]) -> Any:
    (state,) = foreign_call(_FRESH_STATE, [], [shaped((4,), U32)])
    bits = RBG.random_bits(state, 64, shape)
    weak = a.weak_type and b.weak_type
    if a.aval.kind != "f":
        low, high = convert(a, U64), convert(b, U64)
        return convert(ew.add(low, ew.rem(bits, ew.sub(high, low))), a.dtype, weak)
    unit = ew.mul(convert(shift_right_logical(bits, scalar(11, U64)), _F64), scalar(2.0**-53, _F64))
    low, high = convert(a, _F64), convert(b, _F64)
    values = convert(ew.add(low, ew.mul(unit, ew.sub(high, low))), a.dtype, weak)
    return ew.min(values, ew.nextafter(b, a))  # rounding may reach the upper bound
