"""The pieces that elementary functions are made of: bit fields, polynomials and slow paths."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import wraps

from wengert._impl.backends.llvm.types import I32, U8, U16, Type
from wengert._impl.backends.llvm.values import Operand, Value

FRACTION_BITS = {32: 23, 64: 52}
BIAS = {32: 127, 64: 1023}


def bits_of(x: Value) -> Value:
    """The bits of each lane, as an unsigned integer."""
    return x.bitcast(x.type.as_kind("u"))


def float_of(bits: Value) -> Value:
    return bits.bitcast(bits.type.as_kind("f"))


def sign_mask(x: Value) -> int:
    return 1 << (x.type.bits - 1)


def has_sign_bit(x: Value) -> Value:
    return x.bitcast(x.type.as_kind("i")) < 0


def fma(x: Value, y: Operand, z: Operand) -> Value:
    """`x * y + z`, rounded once only if the target `has_fma`."""
    return x.function.multiply_add(x, y, z)


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    return condition.function.select(condition, if_true, if_false)


def copysign(magnitude: Operand, sign: Value) -> Value:
    return sign.function.intrinsic("copysign", magnitude, sign)


def sqrt(x: Value) -> Value:
    return x.function.intrinsic("sqrt", x)


def trunc(x: Value) -> Value:
    return x.function.intrinsic("trunc", x)


def at_most(x: Value, limit: float) -> Value:
    """The smaller of the two. NaN stays NaN."""
    return x.function.minimum(limit, x)


def clamp(x: Value, low: float, high: float) -> Value:
    """`x` moved into a range. NaN stays NaN."""
    return x.function.maximum(low, at_most(x, high))


def exact_product(x: Value, y: Value) -> tuple[Value, Value]:
    """The rounded product, and what the rounding lost. The target must fuse operations."""
    product = x * y
    return product, fma(x, y, -product)


def exact_sum(larger: Operand, smaller: Value) -> tuple[Value, Value]:
    """The rounded sum, and what the rounding lost (Dekker). `larger` may also be zero."""
    total = smaller + larger
    return total, (larger - total) + smaller


def polynomial(x: Value, coefficients: Sequence[Operand], square: Value | None = None) -> Value:
    """The polynomial whose constant term comes first. `square` is `x * x`, if that is at hand.

    Terms are paired as in Estrin's scheme, which shortens the chain of dependent operations. The
    order is the same for any lane count, so that a result doesn't depend on how a loop was cut.
    """
    if len(coefficients) > (3 if square is not None else 5):
        pairs = [fma(x, odd, even) for even, odd in zip(coefficients[::2], coefficients[1::2])]
        rest = coefficients[2 * len(pairs) :]
        return polynomial(x * x if square is None else square, [*pairs, *rest])
    result = x.function.value(coefficients[-1], x.type)
    for coefficient in coefficients[-2::-1]:
        result = fma(result, x, coefficient)
    return result


def odd_series(x: Value, square: Value, coefficients: Sequence[float]) -> Value:
    """`x + x^3 P(x^2)`."""
    return fma(x * square, polynomial(square, coefficients), x)


def nearest_integer(x: Value, factor: float = 1.0, offset: int = 0) -> tuple[Value, Value]:
    """The integer `n` nearest `x * factor`, as a float, and a word that ends in `n + offset`.

    Adding a number whose last place is worth 1 does the rounding, so `n` must be far below it.
    """
    shift = 1.5 * 2.0 ** FRACTION_BITS[x.type.bits] + offset
    shifted = x + shift if factor == 1 else fma(x, factor, shift)
    return shifted - shift, bits_of(shifted)


def power_of_two(biased_exponent: Value) -> Value:
    """The float whose exponent field is the end of this word."""
    return float_of(biased_exponent << FRACTION_BITS[biased_exponent.type.bits])


def has_avx512(x: Value) -> bool:
    return x.function.target.vector_bytes == 64


def avx512(name: str, *operands: Value, immediate: int | None = None) -> Value:
    """Apply `llvm.x86.avx512.<name>` to floats of any lane count, a register at a time."""
    function, type = operands[0].function, operands[0].type
    lanes, most = type.lanes, 512 // type.bits
    if lanes > most:
        half = 1 << ((lanes - 1).bit_length() - 1)
        low, high = (
            avx512(name, *[x.shuffle(part) for x in operands], immediate=immediate)
            for part in (range(half), range(half, lanes))
        )
        return low.shuffle(range(lanes), _widen(high, half))
    width = max(most // 4, 1 << (lanes - 1).bit_length())
    register = type.vector(width)
    arguments = [_widen(x, width) for x in operands]
    if immediate is not None:
        arguments.append(function.constant(immediate, I32))
    arguments += [function.constant(0, register), function.constant(-1, U16 if width > 8 else U8)]
    if width == most and name != "rsqrt14":
        arguments.append(function.constant(4, I32))  # the current rounding mode
    suffix = f"{'ps' if type.bits == 32 else 'pd'}.{width * type.bits}"
    result = function.call_external(f"llvm.x86.avx512.{name}.{suffix}", register, *arguments)
    return result if width == lanes else result.shuffle(range(lanes))


def _widen(x: Value, lanes: int) -> Value:
    if x.type.lanes == lanes:
        return x
    if x.type.lanes == 1:
        return x.function.undefined(x.type.vector(lanes)).with_lane(0, x)
    return x.shuffle([*range(x.type.lanes), *[None] * (lanes - x.type.lanes)])


def call_shared(
    key: object, body: Callable[..., Value], operands: Sequence[Value], result: Type | None = None
) -> Value:
    """Call `body`, which is emitted once. Its `result` has the operands' type by default."""
    caller, type = operands[0].function, operands[0].type
    names = caller.module.shared
    if (key, type) not in names:
        function = caller.module.function(result or type, *[x.type for x in operands])
        function.return_(body(*function.arguments))
        names[key, type] = caller.module.define(function)
    return caller.call(names[key, type], result or type, *operands)


def out_of_line(body: Callable[..., Value]) -> Callable[..., Value]:
    """Emit `body` once for each module and type, and call it. Its operands have that one type."""

    @wraps(body)
    def call(*operands: Value) -> Value:
        return call_shared(body, body, operands)

    return call


def c_library(name: str, *operands: Value) -> Value:
    """Apply a function of the C library, named by its double form, to one lane after another."""
    function, type = operands[0].function, operands[0].type
    symbol = name + "f" if type.bits == 32 else name
    if type.lanes == 1:
        return function.call_external(symbol, type, *operands)

    def each_lane(*vectors: Value) -> Value:
        inner = vectors[0].function
        buffers = [inner.allocate(type.lanes * type.element_bytes) for _ in vectors]
        for vector, buffer in zip(vectors, buffers):
            inner.store(vector, buffer)
        with inner.loop(0, type.lanes) as lane:
            places = [inner.offset(buffer, lane, type) for buffer in buffers]
            inner.store(c_library(name, *[inner.load(type.scalar, p) for p in places]), places[0])
        return inner.load(type, buffers[0])

    return call_shared(symbol, each_lane, operands)


def except_where(rare: Value, usual: Value, special: Callable[[], Value]) -> Value:
    """`select(rare, special(), usual)`, where `special` runs only if some lane needs it."""
    function = usual.function
    with function.scope():
        result = function.variable(usual)
        with function.when(rare.any(), unlikely=True):
            result.value = select(rare, special(), usual)
    return result.value


def is_finite(x: Value) -> Value:
    return abs(x) < math.inf
