import math

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optable import bools, complexes, floats, ints, row, table

import wengert
import wengert.numpy as jnp


def rows(names, *args, **kwargs):
    return [row(name, getattr(np, name), *args, **kwargs) for name in names.split()]


ROWS = [
    *rows("sin cos tan arctan sinh cosh tanh arcsinh exp exp2 expm1 cbrt sinc", floats(2, 5)),
    *rows("absolute fabs sign square negative positive reciprocal deg2rad rad2deg", floats(2, 5)),
    *rows("floor ceil trunc rint round modf frexp signbit nan_to_num", floats(2, 5)),
    *rows("isnan isinf isfinite isposinf isneginf logical_not", floats(2, 5)),
    *rows("sqrt log log2 log10 log1p", floats(2, 5, low=0.1)),
    *rows("arcsin arccos arctanh", floats(2, 5, low=-0.9, high=0.9)),
    *rows("arccosh", floats(2, 5, low=1.1)),
    *rows("real imag conjugate angle iscomplex isreal absolute sign rint log2 sinc", complexes(5)),
    *rows("add subtract multiply true_divide maximum minimum fmax fmin", floats(2, 5), floats(5)),
    *rows("remainder fmod floor_divide arctan2 hypot copysign heaviside", floats(2, 5), floats(5)),
    *rows("logaddexp logaddexp2 isclose", floats(2, 1), floats(5)),
    *rows("equal not_equal less less_equal greater greater_equal", ints(9, 5), ints(5)),
    *rows("logical_and logical_or logical_xor", ints(2, 5, low=0, high=3), bools(5)),
    *rows("add multiply", bools(9), bools(9)),
    *rows("less", complexes(9), complexes(9)),
    *rows("bitwise_and bitwise_or bitwise_xor gcd lcm", ints(4, 5), ints(5)),
    *rows("left_shift right_shift", ints(4, 5), ints(5, low=0)),
    *rows("invert bitwise_count", ints(9)),
    *rows("divmod fmod", ints(9, 1), ints(5, low=-5, high=0)),
    *rows("power float_power", floats(2, 5, low=0.1), floats(5)),
    *rows("power", floats(5), -3),
    *rows("power", floats(2, 5), ints(5, low=-2, high=4)),
    *rows("power", 2.0, ints(5)),
    *rows("power", ints(9, low=-3, high=4), ints(9, low=0)),
    *rows("ldexp", floats(2, 5), ints(5)),
    *rows("round", floats(9), 2),
    row("round", np.round, ints(30, low=-99, high=99), -1).without("dtypes"),
    *rows("angle", floats(5), deg=True),
    *rows("clip", floats(2, 5), floats(5, high=0), 1),
    *rows("isclose", floats(9), floats(9), rtol=0.5, atol=0.5, equal_nan=True),
    *rows("nan_to_num", floats(9), nan=1.0, posinf=2.0, neginf=3.0),
    *rows("where", bools(2, 1), floats(5), 0),
    *rows("select", [bools(5), bools(2, 5)], [floats(5), ints(2, 1)], 7),
    *rows("piecewise", floats(9), [bools(9), bools(9)], [lambda x: x * x, 3, lambda x: -x]),
    row("i0", np.i0, floats(9, low=-5, high=5)),
    row("logaddexp", lambda x, y: np.log(np.exp(x) + np.exp(y)), complexes(5), complexes(5)),
    row("spacing", lambda x: np.spacing(x.astype(jnp.zeros(0).dtype)), floats(9)).without("grad"),
    row("nextafter", np.nextafter, floats(9, low=-1), floats(9)).without("grad"),
]
# The largest float of one width stands in for infinity, and the reference has another width.
ROWS = [r.without("nonfinite") if r.name == "nan_to_num" and not r.kwargs else r for r in ROWS]
# JAX keeps weak scalars weak in these, but not weak arrays. We keep both.
ALWAYS_WEAK = "sinc deg2rad rad2deg log2 log10 hypot heaviside logaddexp2 gcd lcm round".split()
ROWS = [r.without("weak") if r.name in ALWAYS_WEAK else r for r in ROWS]
test_rows, test_sweep = table(jnp, ROWS)

both_ways = pytest.mark.parametrize("wrap", [lambda f: f, wengert.jit], ids=["eager", "jit"])


@both_ways
def test_logarithms_of_powers_are_exact(wrap):
    exponents = np.arange(-120, 120)
    assert_array_equal(wrap(jnp.log2)(np.float32(2.0**exponents)), exponents)
    assert_array_equal(wrap(jnp.log10)(np.float32(10.0 ** np.arange(11))), np.arange(11))


@both_ways
def test_ldexp_and_frexp_across_the_whole_range(wrap):
    x = np.float32([1e-45, 3e-42, 1.2e-38, -0.0, 1.5, 1.0000001, -3e38, np.inf])
    for got, want in zip(wrap(jnp.frexp)(x), np.frexp(x)):
        assert_array_equal(got, want)
    exponents = np.int32([-(2**31), -300, -277, -150, -149, -127, 0, 128, 276, 2**31 - 1])
    with np.errstate(all="ignore"):
        want = np.ldexp(x[:, None], exponents)
    assert_array_equal(wrap(jnp.ldexp)(x[:, None], exponents), want)


@both_ways
def test_hypot_neither_overflows_nor_underflows(wrap):
    x, y = np.float32([3e30, 3e-30, np.inf, 0]), np.float32([4e30, 4e-30, np.nan, 0])
    assert_allclose(wrap(jnp.hypot)(x, y), [5e30, 5e-30, np.inf, 0], rtol=1e-6)


def test_integer_powers_use_every_bit_of_the_exponent():
    bases, exponents = np.int32([3, -1, 2, 1, -1, 5]), np.int32([1000, 65, 64, -3, -3, -1])
    assert_array_equal(jnp.power(bases, exponents), [np.power(bases[:1], 1000)[0], -1, 0, 1, -1, 0])


def test_integer_division_by_zero_gives_what_jax_does():
    x = jnp.array([1, 0, -1])
    assert_array_equal(x // 0, [-2, -1, -2])
    assert_array_equal(x % 0, [0, 0, 0])


@pytest.mark.parametrize("order", range(5))
def test_sinc_derivatives_near_zero(order):
    points = [0.0, 1e-16, -1e-9, 1e-4, 0.3, 0.45, 0.7, -1.0, 5.5]
    derivative = jnp.sinc
    for _ in range(order):
        derivative = wengert.grad(derivative)
    with mpmath.workdps(60):
        want = [float(mpmath.diff(mpmath.sincpi, x, order)) for x in points]
    with wengert.enable_x64(True):
        assert_allclose(wengert.vmap(derivative)(np.array(points)), want, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize(
    ("name", "point", "gradient"),
    [
        ("logaddexp", (3.0, 3.0), (0.5, 0.5)),
        ("logaddexp", (1e30, 1e30), (0.5, 0.5)),
        ("logaddexp", (-math.inf, -math.inf), (0.5, 0.5)),
        ("logaddexp", (math.inf, 1.0), (1, 0)),
        ("logaddexp", (-math.inf, 1.0), (0, 1)),
        ("logaddexp2", (1.0, 0.0), (2 / 3, 1 / 3)),
        ("hypot", (0.0, 0.0), (0, 0)),
        ("hypot", (0.0, -2.0), (0, -1)),
        ("hypot", (3e30, 4e30), (0.6, 0.8)),
        ("hypot", (-math.inf, 1.0), (-1, 0)),
        ("power", (0.0, 2.0), (0, 0)),
    ],
)
def test_gradients_at_awkward_points(name, point, gradient):
    assert_allclose(wengert.grad(getattr(jnp, name), (0, 1))(*point), gradient, rtol=1e-6)


def test_second_derivatives_at_awkward_points():
    assert wengert.grad(wengert.grad(jnp.logaddexp))(2.0, 2.0) == 0.25
    assert wengert.grad(wengert.grad(jnp.i0))(0.0) == 0.5


def test_piecewise_keeps_nan_from_other_pieces_out_of_the_gradient():
    function = lambda x: jnp.piecewise(x, [x > 0], [jnp.sqrt, jnp.negative])
    assert wengert.grad(function)(-4.0) == -1


def test_clip_takes_its_older_keywords():
    assert_array_equal(jnp.clip(a=jnp.arange(5), a_min=1, a_max=3), [1, 1, 2, 3, 3])
    with pytest.raises(TypeError, match="both"):
        jnp.clip(1, min=0, a_min=0)


@pytest.mark.parametrize("name", ["remainder", "floor_divide", "power", "ldexp", "logaddexp"])
def test_large_eager_composites(name):
    rng = np.random.default_rng(0)
    x, y = rng.integers(-5, 6, (600, 500), np.int32), rng.integers(1, 9, 500, np.int32)
    assert_allclose(getattr(jnp, name)(x, y), getattr(np, name)(x, y), rtol=1e-6)


def test_rounding_to_a_unit_beyond_the_dtype_gives_zero():
    x = np.float32([5, -3e38, np.inf, np.nan])
    assert_array_equal(jnp.round(x, -39), np.round(x.astype(np.float64), -39))
