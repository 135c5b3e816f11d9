"""Each elementwise operation, compiled, against NumPy, SciPy, Python's integers or JAX."""

import ctypes
import itertools
import platform

import ml_dtypes
import numpy as np
import pytest
from scipy import special

from wengert._impl.backends.cpu import engine
from wengert._impl.backends.cpu.math import elementwise
from wengert._impl.backends.llvm.host import host_target
from wengert._impl.backends.llvm.module import Module
from wengert._impl.backends.llvm.types import I64, PTR, U32

FLOATS = [np.float32, np.float64]
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
NARROW = [np.float16] + [
    getattr(ml_dtypes, name)
    for name in """bfloat16 float8_e3m4 float8_e4m3 float8_e5m2 float8_e4m3fn float8_e4m3fnuz
    float8_e4m3b11fnuz float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn""".split()
]
ON_X86 = platform.machine() == "x86_64"


@pytest.fixture(autouse=True)
def ignore_floating_point_errors():
    with np.errstate(all="ignore"):
        yield


@pytest.fixture(params=[None, pytest.param("x86-64-v3", marks=pytest.mark.sweep), "x86-64"])
def each_processor(request, monkeypatch):
    if request.param:
        if not ON_X86:
            pytest.skip("these instruction sets are x86's")
        monkeypatch.setenv("WENGERT_CPU", request.param)
    host_target.cache_clear()
    yield
    host_target.cache_clear()


def run(name, *arguments, out=None, lanes=8):
    """Apply an operation to arrays. A NumPy scalar among them becomes a known constant."""
    dtype, module = arguments[-1].dtype, Module(host_target())
    out = np.dtype(out or dtype)
    function = module.function(None, I64, *[PTR] * (len(arguments) + 1))
    count, target, *sources = function.arguments
    with function.loop(0, count, lanes) as index:
        operands = []
        for x, source in zip(arguments, sources):
            stored = elementwise.memory_type(x.dtype).vector(lanes)
            if x.ndim:
                loaded = function.load(stored, function.offset(source, index, stored))
                operands.append(elementwise.from_memory(loaded, x.dtype))
            else:
                operands.append(function.constant(x.item(), stored))
        value = elementwise.emit(name, operands, dtype, out)
        assert value.type is elementwise.register_type(out).vector(lanes)
        value = elementwise.to_memory(value, out)
        assert value.type is elementwise.memory_type(out).vector(lanes)
        function.store(value, function.offset(target, index, value.type))
    module.define(function, "kernel")
    library, size = engine.load(module), max(x.size for x in arguments)
    arrays = [np.empty(size + lanes, out), *[np.resize(x, size + lanes) for x in arguments]]
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(arrays))
    signature(library.address("kernel"))(size, *[x.ctypes.data for x in arrays])
    return arrays[0][:size]


def assert_same(actual, expected):
    """Equal, with the signs of zeros."""
    assert actual.dtype == expected.dtype
    if actual.dtype.kind not in "biu":
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        zero = expected == 0
        np.testing.assert_array_equal(np.signbit(actual[zero]), np.signbit(expected[zero]))
    np.testing.assert_array_equal(actual, expected)


def edge_floats(dtype):
    info = np.finfo(dtype)
    below_half = np.nextafter(dtype(0.5), dtype(0))
    sizes = [0, info.smallest_subnormal, info.tiny, 0.1, below_half, 0.5, 1, 1.5, 2, 2.5, 3, 10]
    sizes += [1 / info.eps + 1, 1e30, info.max, np.inf, np.nan]
    return np.array(sizes + [-x for x in map(float, sizes)], dtype)


def random_floats(dtype, count, seed=0):
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    sizes = np.concatenate(
        [
            2.0 ** rng.uniform(info.minexp - info.nmant, info.maxexp - 1, count),
            2.0 ** rng.uniform(-12, 45, count),
            rng.uniform(0, 2, count),
            rng.uniform(0, 30, count),
            rng.uniform(0, info.maxexp * 1.1, count),
            1 + rng.choice([-1, 1], count) * 2.0 ** rng.uniform(-info.nmant, 0, count),
            np.round(2.0 ** rng.uniform(0, info.nmant - 3, count)) * np.pi / 2,
        ]
    )
    return rng.permutation(sizes * rng.choice([-1, 1], len(sizes))).astype(dtype)


def all_pairs(x):
    return np.repeat(x, len(x)), np.tile(x, len(x))


def float_arguments(dtype, arity, count=3000):
    edges = [edge_floats(dtype)] if arity == 1 else all_pairs(edge_floats(dtype))
    return [np.append(x, random_floats(dtype, count, seed)) for seed, x in enumerate(edges)]


def sample_integers(dtype):
    info, rng = np.iinfo(dtype), np.random.default_rng(0)
    edges = [0, 1, 2, 7, info.bits - 1, info.bits, info.bits + 1, info.max, info.max - 1, info.min]
    edges += [-1, -2, -7] if info.min else []
    random = rng.integers(info.min, info.max, 24, dtype) >> rng.integers(0, info.bits, 24, dtype)
    return np.append(np.array(edges, dtype), random)


def in_float64(function):
    return lambda x: function(x.astype(np.float64))


ELEMENTARY = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logistic": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
    "pow": np.power,
    "erf": in_float64(special.erf),
    "erf_inv": in_float64(lambda x: np.copysign(special.erfinv(x), x)),
    **{name: getattr(np, name) for name in "cbrt exp exp2 expm1 log log1p".split()},
    **{name: getattr(np, name) for name in "sinh cosh tanh sin cos tan".split()},
    **{name: getattr(np, name) for name in "asinh acosh atanh asin acos atan atan2".split()},
}


def assert_within_4_ulp(actual, wide):
    rounded = wide.astype(actual.dtype)
    exact = ~np.isfinite(rounded) | (wide == 0)
    assert_same(actual[exact], rounded[exact])
    spacing = np.spacing(abs(rounded) / 2) * 2
    assert (abs(actual - wide) / spacing)[~exact].max() <= 4


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ELEMENTARY)
def test_elementary_functions_are_within_4_ulp(name, dtype, each_processor):
    arguments = float_arguments(dtype, 2 if name in ("pow", "atan2") else 1)
    wide = [x.astype(np.float64 if dtype is np.float32 else np.longdouble) for x in arguments]
    assert_within_4_ulp(run(name, *arguments), ELEMENTARY[name](*wide))


@pytest.mark.parametrize("dtype", FLOATS)
def test_erfc_is_within_4_ulp(dtype, each_processor):
    mpmath = pytest.importorskip("mpmath")
    x = np.append(np.linspace(-6, 28, 400), edge_floats(dtype)).astype(dtype)
    with mpmath.workdps(30):
        expected = [np.longdouble(str(mpmath.erfc(float(a)))) for a in np.clip(x, -40, 40)]
    assert_within_4_ulp(run("erfc", x), np.array(expected))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["exp", "log", "rsqrt", "sin", "erf_inv"])
def test_results_do_not_depend_on_the_lane_count(name, dtype):
    (x,) = float_arguments(dtype, 1, 50)
    expected = run(name, x)
    for lanes in (1, 3, 10, 37):
        assert_same(run(name, x, lanes=lanes), expected)


@pytest.mark.parametrize("dtype", FLOATS)
def test_representable_results_are_exact(dtype, each_processor):
    n = np.arange(1, 200, dtype=dtype)
    assert_same(run("cbrt", n * n * n), n)
    assert_same(run("pow", n, np.full_like(n, 3)), n * n * n)
    assert_same(run("pow", n * n, np.full_like(n, 0.5)), n)
    base, exponent = np.array([(b, e) for b in range(2, 99) for e in range(34) if b**e < 2**53]).T
    fits = base**exponent < 2 / np.finfo(dtype).eps
    powers = run("pow", base.astype(dtype), exponent.astype(dtype))
    assert_same(powers[fits], (base**exponent).astype(dtype)[fits])
    assert_same(run("exp2", n - 100), np.ldexp(dtype(1), np.arange(-99, 100)))
    zero = np.zeros(1, dtype)
    for name in ("exp", "cos", "cosh", "erfc"):
        assert run(name, zero) == 1
    for name in ("tanh", "erf", "logistic"):
        result = run(name, np.append(np.linspace(3, 45, 50000), np.inf).astype(dtype))
        assert result.max() == result[-1] == 1


def round_away(x):
    whole = np.trunc(x)
    return np.where(abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def maximum(x, y):
    return np.where((x == 0) & (y == 0), x + y, np.maximum(x, y))


EXACT_UNARY = {
    "neg": np.negative, "abs": abs, "floor": np.floor, "ceil": np.ceil, "round_even": np.rint,
    "round_away": round_away, "sqrt": np.sqrt, "is_finite": np.isfinite,
    "sign": lambda x: np.copysign(np.sign(x), x),
}  # fmt: skip
COMPARISONS = {
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater,
    "ge": np.greater_equal,
}  # fmt: skip
EXACT_BINARY = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "rem": np.fmod,
    "max": maximum, "min": lambda x, y: -maximum(-x, -y), "copysign": np.copysign,
    "nextafter": lambda x, y: np.where(x == y, y, np.nextafter(x, y)), **COMPARISONS,
}  # fmt: skip


@pytest.mark.parametrize("dtype, lanes", [(np.float32, 16), (np.float64, 3), (np.float16, 1)])
def test_exact_float_operations(dtype, lanes, each_processor):
    for arity, table in enumerate([EXACT_UNARY, EXACT_BINARY], 1):
        arguments = float_arguments(dtype, arity, 300)
        for name, reference in table.items():
            expected = reference(*arguments)
            assert_same(run(name, *arguments, out=expected.dtype, lanes=lanes), expected)


@pytest.mark.parametrize("constant", [0.0, -0.0, 1.0, 2.0, -1.0, 0.5, np.nan])
def test_known_float_constants_give_the_same_results(constant):
    x, y = edge_floats(np.float32), np.float32(constant)
    for name in ("max", "min"):
        assert_same(run(name, y, x), EXACT_BINARY[name](x, y))
    wide = np.power(x.astype(np.float64), np.full(x.shape, constant))
    assert_same(run("pow", x, y), wide.astype(np.float32))


def truncated(x, y):
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


def integer_references(bits):
    mask, top = (1 << bits) - 1, 1 << (bits - 1)
    return {
        "div": lambda x, y: truncated(x, y) if y else -1,
        "rem": lambda x, y: x - truncated(x, y) * y if y else x,
        "max": max,
        "min": min,
        "mulhi": lambda x, y: x * y >> bits,
        "shift_left": lambda x, y: x << min(y & mask, bits),
        "shift_right_logical": lambda x, y: (x & mask) >> min(y & mask, bits),
        "shift_right_arithmetic": lambda x, y: ((x + top & mask) - top) >> min(y & mask, bits),
        "abs": abs,
        "sign": lambda x: (x > 0) - (x < 0),
        "not": lambda x: ~x,
        "population_count": lambda x: (x & mask).bit_count(),
        "clz": lambda x: bits - (x & mask).bit_length(),
    }


@pytest.mark.parametrize("dtype, lanes", [*zip(INTEGERS, itertools.cycle([16, 5])), (np.int32, 1)])
def test_integer_operations(dtype, lanes):
    x, y = all_pairs(sample_integers(dtype))

    def check(name, *arguments):
        rows = zip(*[a.tolist() for a in np.broadcast_arrays(*arguments)])
        expected = np.array([references[name](*row) % 2**64 for row in rows], np.uint64)
        assert_same(run(name, *arguments, lanes=lanes), expected.astype(dtype))

    references = integer_references(np.iinfo(dtype).bits)
    for name in references:
        check(name, *([x] if name in ("abs", "sign", "not", "population_count", "clz") else [x, y]))
    for name in ("div", "rem", "shift_left", "shift_right_logical", "shift_right_arithmetic"):
        for constant in np.array([0, 7, -1]).astype(dtype):
            check(name, x, constant)
    assert_same(run("lt", x, y, out=bool, lanes=lanes), x < y)
    assert_same(run("multiply_add", x, y, x, lanes=lanes), x * y + x)


def test_boolean_operations():
    x, y = all_pairs(np.array([False, True]))
    references = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
    for name, reference in (references | COMPARISONS | {"xor": np.not_equal}).items():
        assert_same(run(name, x, y, lanes=3), reference(x, y))
    assert_same(run("not", x), ~x)


@pytest.mark.parametrize("dtype", ["bool", "int16", "float16", "float64", "V8", "V16"])
def test_select(dtype):
    rng = np.random.default_rng(0)
    predicate = rng.random(32) < 0.5
    x, y = rng.integers(0, 2, (2, 32 * np.dtype(dtype).itemsize), np.uint8).view(dtype)
    assert run("select", predicate, x, y).tobytes() == np.where(predicate, y, x).tobytes()


@pytest.mark.parametrize("source", FLOATS)
@pytest.mark.parametrize("target", INTEGERS)
def test_floats_saturate_as_integers(source, target):
    info = np.iinfo(target)
    limits = np.array([info.min, info.max], source)
    x = np.concatenate([edge_floats(source), limits, limits + 1, np.nextafter(limits, source(0))])
    expected = [0 if a != a else int(min(max(a, info.min), info.max)) for a in x.tolist()]
    assert_same(run("convert", x, out=target, lanes=10), np.array(expected, target))


@pytest.mark.parametrize("source", [np.int8, np.uint32, np.int64, np.uint64])
def test_integers_convert_as_in_numpy(source):
    x = sample_integers(source)
    for target in (bool, np.uint8, np.int32, np.uint64, np.float16, np.float32, np.float64):
        assert_same(run("convert", x, out=target), x.astype(target))


def every_number(dtype):
    count = 2 ** ml_dtypes.finfo(dtype).bits
    return np.arange(count, dtype=f"u{np.dtype(dtype).itemsize}").view(dtype)


@pytest.mark.parametrize("dtype", NARROW)
def test_narrow_floats_convert(dtype, each_processor):
    numbers = every_number(dtype)
    wide = numbers.astype(np.float32)
    assert_same(run("convert", numbers, out=np.float32), wide)
    ordered = np.unique(wide[np.isfinite(wide)].astype(np.float64))
    ties = (ordered[1:] + ordered[:-1]) / 2
    x = np.concatenate([wide, ties, edge_floats(np.float32), random_floats(np.float32, 300)])
    x = x.astype(np.float32)
    if dtype is ml_dtypes.float8_e8m0fnu:
        x = x[~((x > 0) & (x < 2.0**-126))]  # ml_dtypes rounds subnormal float32s upward
    if dtype is ml_dtypes.float4_e2m1fn:
        x = x[~np.isnan(x)]  # which has no NaN
    assert_same(run("convert", x, out=dtype), x.astype(dtype))
    # One rounding: going through float32 would land on the tie.
    near_ties = np.concatenate([np.nextafter(ties, -np.inf), np.nextafter(ties, np.inf)])
    nearest = np.concatenate([ordered[:-1], ordered[1:]])
    np.testing.assert_array_equal(run("convert", near_ties, out=dtype).astype(np.float64), nearest)


@pytest.mark.parametrize("dtype, power", [(np.int32, 30), (np.int64, 62), (np.uint64, 63)])
def test_integers_round_once_to_bfloat16(dtype, power):
    low, high = 2**power, 2**power + 2 ** (power - 7)
    x = np.array([(low + high) // 2 + step for step in (-1, 0, 1)], dtype)
    assert run("convert", x, out=ml_dtypes.bfloat16).astype(np.float64).tolist() == [low, low, high]


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fnuz])
def test_narrow_arithmetic_is_rounded(dtype):
    x, y = np.random.default_rng(0).choice(every_number(dtype), (2, 5000))
    assert_same(run("mul", x, y), x * y)
    assert_same(run("multiply_add", x, y, x), x * y + x)
    assert_same(run("neg", x), -x)
    assert_same(run("nextafter", x[x != y], y[x != y]), np.nextafter(x, y)[x != y])


def test_bitcast():
    x = edge_floats(np.float32)
    assert_same(run("bitcast", x, out=np.int32), x.view(np.int32))
    codes = np.arange(2**16, dtype=np.uint16)
    assert run("bitcast", codes, out=ml_dtypes.bfloat16).tobytes() == codes.tobytes()
    with pytest.raises(TypeError, match="one width"):
        run("bitcast", x, out=np.int64)


def test_what_is_unsupported_says_so():
    with pytest.raises(NotImplementedError, match="'exp' on int32"):
        run("exp", np.zeros(1, np.int32))
    with pytest.raises(NotImplementedError, match="complex64"):
        elementwise.register_type(np.dtype(np.complex64))


@pytest.mark.skipif(not ON_X86, reason="looks for x86 instructions")
def test_opposite_shifts_become_a_rotation():
    module, dtype = Module(host_target()), np.dtype(np.uint32)
    function = module.function(U32, U32)
    (x,) = function.arguments
    halves = [
        elementwise.emit(name, [x, function.constant(count, U32)], dtype, dtype)
        for name, count in [("shift_left", 13), ("shift_right_logical", 19)]
    ]
    function.return_(elementwise.emit("or", halves, dtype, dtype))
    module.define(function, "rotate")
    assert any(name in engine.assembly(module) for name in ("rorx", "roll", "shld"))


def test_agreement_with_jax():
    lax = pytest.importorskip("jax").lax
    x = np.linspace(-0.95, 0.95, 10001, dtype=np.float32)
    np.testing.assert_array_max_ulp(run("erf_inv", x), np.asarray(lax.erf_inv(x)), 5)
    for dtype in (np.int32, np.uint8):
        x, y = all_pairs(sample_integers(dtype))
        for name in ("div", "rem", "shift_left", "shift_right_logical", "shift_right_arithmetic"):
            assert_same(run(name, x, y), np.asarray(getattr(lax, name)(x, y)))
