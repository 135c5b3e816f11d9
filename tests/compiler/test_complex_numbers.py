"""The rules that split complex primitives, run eagerly and held to NumPy."""

import cmath
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import wengert
from wengert import lax
from wengert._impl.compiler.simplify.complex_numbers import Pair, split_rule
from wengert._impl.core.array import as_array
from wengert._impl.core.jaxpr import Var
from wengert._impl.core.staging import stage_closed
from wengert._impl.ops import transcendental
from wengert._impl.ops.index import put_at, take_at


def own_primitive(name):
    return next(getattr(x, name + "_p") for x in (transcendental, lax) if hasattr(x, name + "_p"))


def apply_split(primitive, *operands, **params):
    def split(x):
        return Pair(lax.real(x), lax.imag(x)) if x.dtype.kind == "c" else x

    def join(x):
        if not isinstance(x, Pair):
            return x
        assert x.real.shape == x.imag.shape
        return lax.complex(*x)

    result = split_rule(primitive)(*(split(as_array(x)) for x in operands), **params)
    return list(map(join, result)) if primitive.multiple_results else join(result)


def run_split(function, *args):
    args = list(map(as_array, args))
    jaxpr = stage_closed(lambda *xs: [function(*xs)], [x.aval for x in args])
    values = dict(zip(jaxpr.invars, args))
    for eqn in jaxpr.eqns:
        operands = [values[x] if type(x) is Var else x.array for x in eqn.invars]
        if any(x.aval.kind == "c" for x in (*eqn.invars, *eqn.outvars)):
            result = apply_split(eqn.primitive, *operands, **eqn.params)
        else:
            result = eqn.primitive.bind(*operands, **eqn.params)
        values.update(zip(eqn.outvars, result if eqn.primitive.multiple_results else [result]))
    result = values[jaxpr.outvars[0]]
    assert result.aval.matches(jaxpr.out_avals[0])
    return np.asarray(result)


def plane(dtype, *more):
    """Points on both sides of the axes, near the branch points and at the ends of the range."""
    info = np.finfo(dtype)
    sizes = [0, info.tiny * 4, 1e-20, 1e-5, 0.3, 0.75, 1 - info.eps, 1, 1 + info.eps, 1.7, 9, 30]
    sizes += [np.log(info.max) + 0.2, 1e10, 1e25, info.max * 0.75, *more]
    parts = [sign * float(size) for size in sizes for sign in (1.0, -1.0)]
    return np.array([complex(x, y) for x, y in itertools.product(parts, parts)], dtype)


def by_cmath(name):
    """On Windows, NumPy's are wrong near the end of the range."""

    def function(z):
        try:
            return getattr(cmath, name)(z)
        except OverflowError:
            return complex(np.inf)

    return np.vectorize(function)


FUNCTIONS = {
    **{name: getattr(np, name) for name in "sqrt exp log sin cos tan sinh cosh tanh abs".split()},
    **{"a" + name: getattr(np, "arc" + name) for name in "sin cos tan sinh cosh tanh".split()},
}


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_part_is_accurate_and_has_the_right_sign(name, dtype):
    z = plane(dtype)
    with wengert.enable_x64(True), np.errstate(all="ignore"):
        got = np.asarray(apply_split(own_primitive(name), z))
        exact = by_cmath(name) if name in "sqrt exp sin cos sinh cosh".split() else FUNCTIONS[name]
        want = exact(z.astype(np.complex128)).astype(got.dtype)
    info = np.finfo(dtype)
    checked = np.isfinite(want.real) & np.isfinite(want.imag)
    assert not np.isfinite(got[~checked]).any()
    for part in (np.real, np.imag):
        ours, theirs = part(got)[checked], part(want)[checked]
        assert_allclose(ours, theirs, rtol=16 * info.eps, atol=8 * info.tiny)
        assert_array_equal(np.signbit(ours), np.signbit(theirs))


@pytest.mark.parametrize("name", "sqrt log abs asin acos atan asinh acosh atanh".split())
def test_infinities(name):
    z = plane(np.complex64, np.inf)
    z = z[np.isinf(z)]
    got, want = np.asarray(apply_split(own_primitive(name), z)), FUNCTIONS[name](z)
    assert_allclose(got.real, want.real, rtol=1e-6)
    assert_allclose(got.imag, want.imag, rtol=1e-6)


def test_an_eager_square_root_near_the_end_of_the_range():
    z = plane(np.complex128)
    with wengert.enable_x64(True):
        assert_allclose(lax.sqrt(z), by_cmath("sqrt")(z), rtol=1e-15, atol=1e-160)


def test_small_arguments_of_log1p_and_expm1():
    z = np.array([1e-10 + 2e-10j, -3e-6 - 1e-7j, 1e-4j], np.complex64)
    wide = z.astype(np.complex128)
    for function, want in [(lax.log1p, wide - wide**2 / 2), (lax.expm1, wide + wide**2 / 2)]:
        for got in (run_split(function, z), np.asarray(function(z))):
            assert_allclose([got.real, got.imag], [want.real, want.imag], rtol=1e-6)


def test_division_avoids_overflow_and_divides_by_zero():
    z = np.array([3e38 + 3e38j, 1e-30 + 1e-30j, 1 - 2j, 1 + 1j], np.complex64)
    w = np.array([3e38 + 3e38j, 2e-30j, 0, np.inf], np.complex64)
    assert_array_equal(run_split(lax.div, z, w), [1, 0.5 - 0.5j, complex(np.inf, -np.inf), 0])


def test_powers_of_zero():
    exponents = np.array([0, 2, 0.5 + 1j], np.complex64)
    assert_array_equal(run_split(lax.pow, np.complex64(0), exponents), [1, 0, 0])


ROWS = np.array([2, 0, 2, 7, 2, -1], np.int32)


def scattered(ufunc):
    def reference(z, w):
        result, valid = z.copy(), (ROWS >= 0) & (ROWS < len(z))
        ufunc.at(result, ROWS[valid], w[valid])
        return result

    return reference


def scatter(op):
    return lambda z, w: put_at(z, w, [ROWS], (0,), op)


def first_row(z):
    return lax.slice_in_dim(z, 0, 1)


def corner(z):
    return lax.reshape(lax.slice(z, (0, 0), (1, 1)), ())


PROGRAMS = {
    "add": (lambda z, w: lax.add(z, first_row(w)), lambda z, w: z + w[:1]),
    "mul": (lambda z, w: lax.mul(z, corner(w)), lambda z, w: z * w[0, 0]),
    "div": (lax.div, np.divide),
    "pow": (lax.pow, np.power),
    "max": (lax.max, np.maximum),
    "min": (lax.min, np.minimum),
    "eq": (lax.eq, np.equal),
    "ne": (lax.ne, np.not_equal),
    "lt": (lax.lt, np.less),
    "le": (lax.le, np.less_equal),
    "gt": (lax.gt, np.greater),
    "ge": (lax.ge, np.greater_equal),
    "atan2": (lax.atan2, lambda z, w: -1j * np.log((w + 1j * z) / np.sqrt(z * z + w * w))),
    "sign": (lambda z, w: lax.sign(z), lambda z, w: z / abs(z)),
    "rsqrt": (lambda z, w: lax.rsqrt(z), lambda z, w: z**-0.5),
    "exp2": (lambda z, w: lax.exp2(z), lambda z, w: 2**z),
    "expm1": (lambda z, w: lax.expm1(z), lambda z, w: np.exp(z) - 1),
    "log1p": (lambda z, w: lax.log1p(z), lambda z, w: np.log(1 + z)),
    "logistic": (lambda z, w: lax.logistic(z), lambda z, w: 1 / (1 + np.exp(-z))),
    "parts": (
        lambda z, w: lax.conj(lax.complex(lax.imag(z), lax.real(first_row(w)))),
        lambda z, w: z.imag - 1j * w[:1].real,
    ),
    "select": (
        lambda z, w: lax.select(lax.lt(z, w), z, lax.neg(w)),
        lambda z, w: np.where(z < w, z, -w),
    ),
    "convert": (
        lambda z, w: lax.convert_element_type(
            lax.convert_element_type(lax.sub(z, w), bool), z.dtype
        ),
        lambda z, w: z != w,
    ),
    "iota": (lambda z, w: lax.iota(z.dtype, 3), lambda z, w: np.arange(3)),
    "dot": (lambda z, w: lax.dot(z, lax.transpose(w, (1, 0))), lambda z, w: z @ w.T),
    "pad": (
        lambda z, w: lax.pad(z, corner(w), [(1, 2, 0), (0, 0, 0)]),
        lambda z, w: np.pad(z, [(1, 2), (0, 0)], constant_values=w[0, 0]),
    ),
    "sum": (lambda z, w: lax.reduce_sum(z, (1,)), lambda z, w: z.sum(1)),
    "prod": (lambda z, w: lax.reduce_prod(z, (1,)), lambda z, w: z.prod(1)),
    "reduce_max": (lambda z, w: lax.reduce_max(z, (0,)), lambda z, w: z.max(0)),
    "reduce_min": (lambda z, w: lax.reduce_min(z, (0, 1)), lambda z, w: z.min()),
    "cumprod": (lambda z, w: lax.cumprod(z, 0, True), lambda z, w: z[::-1].cumprod(0)[::-1]),
    "cummax": (lambda z, w: lax.cummax(z, 1), lambda z, w: np.maximum.accumulate(z, 1)),
    "gather": (lambda z, w: take_at(z, [ROWS], (0,)), lambda z, w: z.take(ROWS, 0, mode="clip")),
    "scatter_add": (scatter("add"), scattered(np.add)),
    "scatter_mul": (scatter("mul"), scattered(np.multiply)),
    "scatter_max": (scatter("max"), scattered(np.maximum)),
    "sort": (
        lambda z, w: lax.sort((z, w), 0)[1],
        lambda z, w: np.take_along_axis(w, z.argsort(0, stable=True), 0),
    ),
    "barrier": (lambda z, w: lax.optimization_barrier((z, w))[1], lambda z, w: w),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    # Few distinct real parts, so that the imaginary ones often decide an order.
    rng = np.random.default_rng(0)
    z, w = rng.choice([-1.5, 0.25, 2], (2, 6, 5)) + 1j * rng.choice([-0.7, 0.4, 1.1], (2, 6, 5))
    function, reference = PROGRAMS[name]
    got = run_split(function, z.astype(np.complex64), w.astype(np.complex64))
    assert_allclose(got, reference(z, w), rtol=1e-5, atol=1e-6)
