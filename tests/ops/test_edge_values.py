"""Values and derivatives where NumPy, or a careless rule, would give something else."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import wengert
from wengert import lax

INF, NAN, LOW, HIGH = np.inf, np.nan, -(2**31), 2**31 - 1
f32, i32 = (lambda *x: np.array(x, np.float32)), (lambda *x: np.array(x, np.int32))


def cast(dtype):
    return lambda x: lax.convert_element_type(x, dtype)


CASES = {
    "div": (lax.div, [i32(-7, 7, 5, LOW), i32(2, -2, 0, -1)], [-3, -3, -1, LOW]),
    "unsigned div": (lax.div, [np.uint8([7, 7]), np.uint8([2, 0])], [3, 255]),
    "rem": (lax.rem, [i32(-7, 5, LOW), i32(2, 0, -1)], [-1, 5, 0]),
    "shift left": (lax.shift_left, [i32(1, 1, 1), i32(31, 32, -1)], [LOW, 0, 0]),
    "logical shift": (lax.shift_right_logical, [i32(-1, -1), i32(31, 32)], [1, 0]),
    "arithmetic shift": (lax.shift_right_arithmetic, [i32(-8, 8), i32(40, -1)], [-1, 0]),
    "to int32": (cast("int32"), [f32(NAN, INF, -1e20, -1.9, 2**31)], [0, HIGH, LOW, -1, HIGH]),
    "to uint8": (cast("uint8"), [f32(-3, 300)], [0, 255]),
    "round": (lax.round, [f32(0.5, -2.5, 0.49999997, 2**23 + 1)], [1, -3, 0, 2**23 + 1]),
    "round to even": (lambda x: lax.round(x, 1), [f32(0.5, -2.5, 1.5)], [0, -2, 2]),
    "sign": (lambda x: lax.reciprocal(lax.sign(x)), [f32(-0.0, 0, NAN)], [-INF, INF, NAN]),
    "max of zeros": (lambda x: lax.reciprocal(lax.max(x, -x)), [f32(0, -0.0)], [INF, INF]),
    "min of zeros": (lambda x: lax.reciprocal(lax.min(x, -x)), [f32(0, -0.0)], [-INF, -INF]),
    "odd power": (lax.pow, [f32(-1, -1), i32(2**24 + 1, 2**24)], [-1, 1]),
    "select_n": (lax.select_n, [np.uint32([0, 2**32 - 1]), f32(1, 1), f32(2, 2)], [1, 2]),
    "argmax": (lambda x: lax.argmax(x, 0, "int32"), [f32(1, INF, NAN, NAN)], 2),
    "empty max": (lambda x: lax.reduce_max(x, (0,)), [f32()], -INF),
    "empty and": (lambda x: lax.reduce_and(x, (0,)), [i32()], -1),
    "cumlogsumexp": (lax.cumlogsumexp, [f32(-INF, -INF, 1, INF, INF)], [-INF, -INF, 1, INF, INF]),
    "narrow sum": (lambda x: lax.reduce_sum(x, (0,)), [np.ones(1000, ml_dtypes.bfloat16)], 1000),
    "reduce_precision": (
        lambda x: lax.reduce_precision(x, 5, 10),
        [f32(65519, 65520, 1e-5, NAN, 2049, 2051)],
        [65504, INF, 0, NAN, 2048, 2052],
    ),
}


@pytest.mark.parametrize("transform", [lambda f: f, wengert.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("name", CASES)
def test_value(name, transform):
    function, args, expected = CASES[name]
    assert_array_equal(np.asarray(transform(function)(*args), np.float64), expected)


def test_long_sums_stay_accurate():
    tenths = np.full((200_000, 2), 0.1, np.float32)
    assert_allclose(lax.reduce_sum(tenths, (0,)), 20_000, rtol=1e-6)
    assert_allclose(np.asarray(lax.cumsum(tenths))[-1], 20_000, rtol=1e-6)


def test_64_bit_integers():
    pairs = [(2**63 - 1, 2**63 - 1), (-(2**63), 3), (-12345678901234, -(2**62) - 77)]
    with wengert.enable_x64(True):
        x, y = np.array(pairs).T
        assert lax.mulhi(x, y).tolist() == [a * b >> 64 for a, b in pairs]
        assert cast("int64")(np.array([1e19, -1e19])).tolist() == [2**63 - 1, -(2**63)]


def test_erf_inv_to_the_last_digits():
    x = np.concatenate([np.logspace(-300, -0.01, 50), np.logspace(-16, -0.1, 50) - 1, [1, -1, 2]])
    with wengert.enable_x64(True):
        assert_allclose(lax.erf_inv(x), special.erfinv(x), rtol=2e-15)


def test_cached_scalars_keep_equal_numbers_apart():
    assert [np.signbit(cast("float32")(zero)) for zero in (0.0, -0.0)] == [False, True]
    assert [int(cast("uint8")(value)) for value in (-1, -1.0)] == [255, 0]
    cast("float32")(3.0).delete()
    assert float(cast("float32")(3.0)) == 3


GRADIENTS = {
    "abs at zero": (lax.abs, [0.0], [1]),
    "complex abs": (lax.abs, [3 + 4j], [0.6 - 0.8j]),
    "complex abs at zero": (lax.abs, [0j], [0]),
    "max tie": (lax.max, [1.0, 1.0], [0.5, 0.5]),
    "zeroth power of zero": (lax.pow, [0.0, 0.0], [0, 0]),
    "first power of zero": (lax.pow, [0.0, 1.0], [1, 0]),
    "mixed derivative of pow": (wengert.grad(lax.pow), [2.0, 0.0], [0, 0.5]),
    "expm1 far left": (lax.expm1, [-30.0], [np.exp(-30)]),
    "reduce_max tie": (lambda x: lax.reduce_max(x, (0,)), [f32(2, 1, 2)], [[0.5, 0, 0.5]]),
    "product with a zero": (lambda x: lax.reduce_prod(x, (0,)), [f32(2, 0, 3)], [[0, 6, 0]]),
    "cumprod with a zero": (lambda x: lax.cumprod(x).sum(), [f32(2, 0, 3)], [[1, 8, 0]]),
    "cumlogsumexp": (
        lambda x: lax.unstack(lax.cumlogsumexp(x))[-1],
        [f32(-INF, -INF, 1)],
        [[0, 0, 1]],
    ),
    "stopped twice": (wengert.grad(lambda x: x * x * lax.stop_gradient(x)), [3.0], [6]),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradient(name):
    function, args, expected = GRADIENTS[name]
    assert_allclose(wengert.grad(function, tuple(range(len(args))))(*args), expected, rtol=1e-6)
