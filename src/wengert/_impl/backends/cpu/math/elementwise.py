"""How each elementwise operation of the loop IR is emitted.

Operands are scalars or vectors of any lane count, in the register type of a real dtype.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from wengert._impl.backends.cpu.math import (
    error_function,
    exponential,
    floats,
    hashing,
    integers,
    logarithm,
    power,
    trigonometric,
)
from wengert._impl.backends.cpu.math.conversions import (
    DType,
    bitcast,
    convert,
    from_memory,
    memory_type,
    register_type,
    to_memory,
)
from wengert._impl.backends.cpu.math.floats import (
    bits_of,
    copysign,
    float_of,
    select,
    sign_mask,
    trunc,
)
from wengert._impl.backends.cpu.math.narrow_floats import narrow_format, round_to
from wengert._impl.backends.cpu.math.narrow_integers import emit_narrow, narrow_width
from wengert._impl.backends.llvm.values import Value

__all__ = ["EMITTED", "emit", "from_memory", "memory_type", "register_type", "to_memory"]

Emitter = Callable[..., Value]


class _Operation(NamedTuple):
    """An emitter for each kind of operand that the operation takes."""

    floating: Emitter | None = None
    integer: Emitter | None = None
    boolean: Emitter | None = None
    exact: bool = False  # whether narrow floats with IEEE's special values need no rounding


def _intrinsic(name: str, *flags: bool) -> Emitter:
    return lambda *operands: operands[0].function.intrinsic(name, *operands, flags=flags)


def _identity(x: Value) -> Value:
    return x


def _any_kind(emitter: Emitter) -> _Operation:
    return _Operation(emitter, emitter, emitter, exact=True)


def _inline_in_float32(emitter: Emitter) -> Emitter:
    """For functions whose float64 polynomials are too long to repeat at each use."""
    shared = floats.out_of_line(emitter)
    return lambda x: emitter(x) if x.type.bits == 32 else shared(x)


def _float_extremum(largest: bool) -> Emitter:
    """IEEE's `maximum` or `minimum`: NaN wins, and -0 is less than +0."""

    def extremum(x: Value, y: Value) -> Value:
        function = x.function
        choose = function.maximum if largest else function.minimum
        if x.number is not None:
            x, y = y, x
        if y.number is not None and not math.isnan(y.number):
            if y.number == 0 and (math.copysign(1, y.number) > 0) == largest:
                return select(x <= y if largest else x >= y, y, x)
            return choose(y, x)
        if not function.target.triple.startswith("x86_64"):
            return function.intrinsic("maximum" if largest else "minimum", x, y)
        if x.type.lanes == 1:  # scalar bit operations would take a detour through integer registers
            return extremum(x.splat(128 // x.type.bits), y.splat(128 // x.type.bits))[0]
        # The two orders differ only at NaN, which survives an `or`, and in the sign of zero.
        one, other = bits_of(choose(x, y)), bits_of(choose(y, x))
        either = one | other
        return float_of(either ^ ((one ^ other) & sign_mask(x)) if largest else either)

    return extremum


def _integer_extremum(name: str) -> Emitter:
    return lambda x, y: x.function.intrinsic(("s" if x.type.kind == "i" else "u") + name, x, y)


def _float_remainder(x: Value, y: Value) -> Value:
    """C's `fmod`. While the quotient is small, one fused operation gives it exactly."""
    if not x.function.target.has_fma:
        return floats.c_library("fmod", x, y)
    a, b = abs(x), abs(y)
    quotient = trunc(a / b)
    rest = floats.fma(-quotient, b, a)
    result = copysign(select(rest < 0, rest + b, rest), x)  # the division may have rounded up
    rare = (quotient > 2.0 ** floats.FRACTION_BITS[x.type.bits]) | b.eq(math.inf)
    # Division by zero already gives NaN, and is what the unused lanes of a vector tend to hold.
    return floats.except_where(rare & (b > 0), result, lambda: floats.c_library("fmod", x, y))


def _float_sign(x: Value) -> Value:
    return select(abs(x) > 0, copysign(1, x), x)


def _integer_sign(x: Value) -> Value:
    positive = x.function.minimum(x, 1)
    return x.function.maximum(positive, -1) if x.type.kind == "i" else positive


def _integer_abs(x: Value) -> Value:
    return x.function.intrinsic("abs", x, flags=[False]) if x.type.kind == "i" else x


def _round_away(x: Value) -> Value:
    # Adding a full half would carry the float just below one half up to 1.
    below_half = 0.5 - 2.0 ** -(floats.FRACTION_BITS[x.type.bits] + 2)
    return trunc(x + copysign(below_half, x))


def _next_after(x: Value, y: Value, dtype: DType) -> Value:
    stored = memory_type(dtype)
    word, toward = bits_of(to_memory(x, dtype)), bits_of(to_memory(y, dtype))
    format = narrow_format(dtype)
    sign = 1 << format.sign_position if format else sign_mask(x)
    stepped = select((x < y) ^ (x < 0), word + 1, word - 1)
    if format and not format.has_negative_zero:
        stepped = select(stepped.eq(sign), 0, stepped)
    stepped = select(x.eq(0), (toward & sign) | 1, stepped)
    result = select(x.eq(y), y, from_memory(stepped.bitcast(stored), dtype))
    return select(x.ne(x) | y.ne(y), math.nan, result)


_OPERATIONS = {
    "add": _Operation(operator.add, operator.add, operator.or_),
    "sub": _Operation(operator.sub, operator.sub),
    "mul": _Operation(operator.mul, operator.mul, operator.and_),
    "div": _Operation(operator.truediv, integers.divide),
    "rem": _Operation(_float_remainder, integers.remainder, exact=True),
    "multiply_add": _Operation(floats.fma, lambda x, y, z: x * y + z, lambda x, y, z: x & y | z),
    "fma": _Operation(lambda x, y, z: x.function.intrinsic("fma", x, y, z)),
    "neg": _Operation(operator.neg, operator.neg, exact=True),
    "abs": _Operation(abs, _integer_abs, _identity, exact=True),
    "sign": _Operation(_float_sign, _integer_sign, _identity, exact=True),
    "max": _Operation(_float_extremum(True), _integer_extremum("max"), operator.or_, True),
    "min": _Operation(_float_extremum(False), _integer_extremum("min"), operator.and_, True),
    "floor": _Operation(_intrinsic("floor"), _identity, _identity, exact=True),
    "ceil": _Operation(_intrinsic("ceil"), _identity, _identity, exact=True),
    "round_even": _Operation(_intrinsic("rint"), _identity, _identity, exact=True),
    "round_away": _Operation(_round_away, _identity, _identity, exact=True),
    "copysign": _Operation(copysign, exact=True),
    "is_finite": _Operation(floats.is_finite),
    "sqrt": _Operation(floats.sqrt),
    "rsqrt": _Operation(logarithm.rsqrt),
    "cbrt": _Operation(logarithm.cbrt),
    "pow": _Operation(power.power),
    "exp": _Operation(exponential.exp),
    "exp2": _Operation(exponential.exp2),
    "expm1": _Operation(exponential.expm1),
    "logistic": _Operation(exponential.logistic),
    "tanh": _Operation(exponential.tanh),
    "sinh": _Operation(exponential.sinh),
    "cosh": _Operation(exponential.cosh),
    "log": _Operation(logarithm.log),
    "log1p": _Operation(logarithm.log1p),
    "asinh": _Operation(logarithm.asinh),
    "acosh": _Operation(logarithm.acosh),
    "atanh": _Operation(logarithm.atanh),
    "sin": _Operation(trigonometric.sin),
    "cos": _Operation(trigonometric.cos),
    "tan": _Operation(trigonometric.tan),
    "asin": _Operation(trigonometric.asin),
    "acos": _Operation(trigonometric.acos),
    "atan": _Operation(trigonometric.atan),
    "atan2": _Operation(trigonometric.atan2),
    "erf": _Operation(_inline_in_float32(error_function.erf)),
    "erfc": _Operation(error_function.erfc),
    "erf_inv": _Operation(_inline_in_float32(error_function.erf_inv)),
    "and": _Operation(None, operator.and_, operator.and_),
    "or": _Operation(None, operator.or_, operator.or_),
    "xor": _Operation(None, operator.xor, operator.xor),
    "not": _Operation(None, operator.invert, operator.invert),
    "shift_left": _Operation(None, integers.shift_left),
    "shift_right_logical": _Operation(None, integers.shift_right_logical),
    "shift_right_arithmetic": _Operation(None, integers.shift_right_arithmetic),
    "population_count": _Operation(None, _intrinsic("ctpop")),
    "clz": _Operation(None, _intrinsic("ctlz", False)),
    "mulhi": _Operation(None, integers.multiply_high),
    "threefry_first": _Operation(None, lambda *words: hashing.threefry(*words)[0]),
    "threefry_second": _Operation(None, lambda *words: hashing.threefry(*words)[1]),
    "eq": _any_kind(Value.eq),
    "ne": _any_kind(Value.ne),
    "lt": _any_kind(operator.lt),
    "le": _any_kind(operator.le),
    "gt": _any_kind(operator.gt),
    "ge": _any_kind(operator.ge),
}

EMITTED = frozenset([*_OPERATIONS, "select", "convert", "bitcast", "nextafter"])


def emit(name: str, operands: Sequence[Value], in_dtype: DType, out_dtype: DType) -> Value:
    """Emit one operation on operands with equal lane counts. `in_dtype` is that of the last.

    The operands of `select` are the predicate, the value if false, and the value if true. Some
    operations branch, so the result may be defined in a later block than the operands.
    """
    if name == "select":
        predicate, if_false, if_true = operands
        return select(predicate, if_true, if_false)
    if name == "convert":
        return convert(operands[0], in_dtype, out_dtype)
    if name == "bitcast":
        return bitcast(operands[0], in_dtype, out_dtype)
    kind = operands[-1].type.kind
    if name == "nextafter" and kind == "f":
        return _next_after(operands[0], operands[1], in_dtype)
    row = _OPERATIONS.get(name, _Operation())
    emitter = row.floating if kind == "f" else row.boolean if kind == "b" else row.integer
    if emitter is None:
        raise NotImplementedError(f"there is no elementwise operation {name!r} on {in_dtype}")
    if bits := narrow_width(out_dtype):
        return emit_narrow(name, emitter, operands, bits)
    format = narrow_format(out_dtype)
    if format is None or (row.exact and format.has_infinity):
        return emitter(*operands)
    if name == "multiply_add":
        x, y, z = operands
        return round_to(round_to(x * y, format) + z, format)
    return round_to(emitter(*operands), format)
