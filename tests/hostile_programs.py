"""Random programs that go where `random_programs` doesn't, and that can be shrunk.

They add every dtype, keys, transformations, extreme indices, loops that update in place, repeated
arguments, large constants, and sizes at which work is tiled and shared among threads. Most of their
arithmetic is on integers, so that one wrong element shows.
"""

import math

import ml_dtypes
import numpy as np
import random_programs as basic
from random_programs import Chooser, fitted, is_inexact, random_array, traced_index

import wengert
import wengert.numpy as jnp
from wengert import lax, random

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
NARROW = [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
NARROW += [ml_dtypes.int4, ml_dtypes.uint4]
SMALL_SHAPES = [(33,), (65,), (8, 9), (16, 16), (9, 1, 8), (40, 5, 1), (17, 33), (24, 8, 3)]
SMALL_SHAPES += [(5,), (4, 3), (2, 3, 4)]
LARGE_SHAPES = [(1 << 19,), (400_003,), (512, 512), (1000, 333), (96, 64, 65), (100_001, 3)]
LARGE_SHAPES += [(8, 40_000), (17, 129, 127), (4097, 64, 1), (128, 128), (16_385,), (65_536,)]
MOVES = [basic.transpose, basic.reshape, basic.broadcast, basic.strided_slice, basic.concatenate]
MOVES += [basic.dynamic_slice]
STEPS = list(basic.STEPS)


def step(function):
    STEPS.append(function)
    return function


def integers(rng, x, values):
    return x if x.dtype.kind in "iu" else fitted(rng, values, x.shape, np.int32)


def extreme_indices(rng, values, shape, bound):
    dtype = wengert.dtypes.canonicalize_dtype(rng.choice(INTEGERS))
    limits = np.iinfo(dtype)
    ends = [limits.min, limits.min + 1, limits.max, limits.max - 1, limits.max // 2 + 1, 0, 1]
    table = np.array([*ends, *(min(n, limits.max) for n in (bound - 1, bound))], dtype)
    return jnp.asarray(table)[fitted(rng, values, shape, np.int32) % len(table)]


@step
def integer_arithmetic(rng, x, values):
    x = integers(rng, x, values).astype(wengert.dtypes.canonicalize_dtype(rng.choice(INTEGERS)))
    y = fitted(rng, values, x.shape, np.int32).astype(x.dtype)
    shifts = [lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic]
    others = [lambda x, y: lax.clz(x) + lax.population_count(y), lambda x, y: abs(x) * 77 - y]
    others.append(lambda x, y: lax.mulhi(x * 101, ~y))
    result = rng.choice([*shifts, *others, lax.div, lax.rem, lax.min, jnp.floor_divide])(x, y)
    return result.astype(np.int32) if rng.random() < 0.5 else result


@step
def costly(rng, x, values):
    x = integers(rng, x, values)
    for shift in range(1, rng.randint(2, 9)):
        x = (x ^ (x >> shift)) * 37 + 1
    return x


@step
def with_positions(rng, x, values):
    if not x.ndim:
        return x
    a, b = (lax.broadcasted_iota(np.int32, x.shape, rng.randrange(x.ndim)) for _ in range(2))
    positions = rng.choice([a * 3 - b, jnp.maximum(a - 2, 0), jnp.minimum(a, 5), a * (1 << 30) + b])
    if x.size and rng.random() < 0.5:
        return jnp.take_along_axis(x, positions, rng.randrange(x.ndim), mode="clip")
    return jnp.where(positions < b, x, fitted(rng, values, x.shape, x.dtype))


@step
def siblings(rng, x, values):
    """Several readers of one array, whose kernels may merge."""
    x = integers(rng, x, values)
    if not x.ndim or not x.size:
        return x
    axes = tuple(range(x.ndim))
    readers = [
        lambda axis: x.sum(axis, x.dtype, keepdims=True),
        lambda axis: x.max(axis, keepdims=True),
        lambda axis: jnp.expand_dims(lax.reduce_xor(x, (axis,)), axis),
        lambda axis: x.argmin(axis, keepdims=True).astype(x.dtype),
        lambda axis: lax.cumsum(x, axis, rng.random() < 0.5),
        lambda axis: jnp.roll(x, rng.choice([1, -1, 9]), axis),
        lambda axis: jnp.flip(x, axis),
        lambda axis: lax.sort((x % 3, x // 2 % 2, x), axis, num_keys=2)[2],
        lambda axis: lax.dot_general(costly(rng, x, values), x, (((), ()), (axes, axes))),
    ]
    return sum((rng.choice(readers)(rng.choice(axes)) for _ in range(3)), x)


@step
def matrix_product(rng, x, values):
    """On small whole numbers, so that it is exact."""
    if x.ndim < 2 or x.shape[-1] > 1000:
        return x
    x = (integers(rng, x, values) % 4).astype(np.float32)
    y = fitted(rng, values, (x.shape[-1], rng.choice([5, 16, x.shape[-1]])), np.int32) % 3
    return (x @ y.astype(np.float32) + 1).astype(np.int32)


@step
def in_a_narrow_type(rng, x, values):
    x = (integers(rng, x, values) % 7).astype(np.int32).astype(rng.choice(NARROW))
    x = rng.choice([*MOVES, basic.pad])(rng, x, [x])
    if x.ndim and x.size and rng.random() < 0.5:
        x = rng.choice([jnp.max, jnp.min, jnp.sort, lax.cummax])(x, rng.randrange(x.ndim))
    return x.astype(np.int32)


@step
def special_floats(rng, x, values):
    if not x.ndim or not x.size:
        return x
    table = np.array([np.nan, np.inf, -np.inf, 3e9, -3e9, *np.arange(-40, 40) / 2], np.float32)
    positions = costly(rng, x, values).astype(np.uint32) % len(table)
    x, axis = jnp.asarray(table)[positions], rng.randrange(x.ndim)
    along = [jnp.max, jnp.min, jnp.argmax, jnp.argmin, jnp.sort, jnp.argsort, lax.cummin]
    others = [
        lambda x, axis: jnp.round(x) + jnp.sign(x),
        lambda x, axis: lax.clamp(-3.0 + jnp.zeros_like(x), x, jnp.flip(x, axis)),
        lambda x, axis: x.at[positions.ravel()[:9] % 3].max(x[0]),
        lambda x, axis: lax.top_k(x, min(x.shape[-1], 3))[1],
    ]
    x = rng.choice(along + others)(x, axis)
    return jnp.where(x == x, x, 77).astype(rng.choice([np.int32, np.uint32, np.int8]))


UNARY = """abs acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erf_inv erfc exp exp2 expm1
    floor is_finite log log1p logistic neg round rsqrt sign sin sinh sqrt tan tanh""".split()
BINARY = "add atan2 div eq ge gt le lt max min mul ne nextafter pow rem sub".split()


@step
def any_elementwise(rng, x, values):
    """On exact inputs, so that neither rounding nor a discontinuity is magnified."""
    table = jnp.asarray(np.arange(-20, 20, dtype=np.float32) / 8)
    whole = costly(rng, x, values).astype(np.uint32)
    a, b = table[whole % 40], table[whole // 40 % 40]
    results = [getattr(lax, name)(a) for name in rng.sample(UNARY, 2)]
    results.append(getattr(lax, rng.choice(BINARY))(a, b))
    return sum(jnp.tanh(jnp.nan_to_num(y.astype(np.float32))) for y in results)


@step
def any_reduction(rng, x, values):
    if not x.ndim or not x.size:
        return x
    x, axis = costly(rng, x, values), rng.randrange(x.ndim)
    totals = [lax.reduce_prod, lax.reduce_and, lax.reduce_or, lambda x, axes: lax.cumprod(x, *axes)]
    return rng.choice(totals)(rng.choice([x, x | 1, ~x & 9]), (axis,))


@step
def discarded_update(rng, x, values):
    updated = rng.choice([basic.dynamic_slice, basic.gather_or_scatter])(rng, x, values)
    if updated.shape != x.shape:
        return updated
    flags = fitted(rng, values, rng.choice([(), x.shape]), np.int32) > 0
    return jnp.where(flags, *rng.sample([x, updated], 2))


@step
def windowed(rng, x, values):
    if not 1 <= x.ndim <= 3 or not x.size:
        return x
    x = (integers(rng, x, values) % 5).astype(np.float32)
    window, strides, gaps = ([rng.choice([1, 1, 2, 3]) for _ in x.shape] for _ in range(3))
    weights = (fitted(rng, values, (2, 1, *window), np.int32) % 3).astype(np.float32)

    def convolve(x):
        return lax.conv_general_dilated(x[None, None], weights, strides, "SAME", None, gaps)[0]

    def pool(x):
        return lax.reduce_window(x, -np.inf, lax.max, window, strides, "SAME")

    function = rng.choice([convolve, pool])
    result, pull_back = wengert.vjp(function, x)
    return rng.choice([result, pull_back(result)[0]]).astype(np.int32)


@step
def reinterpret(rng, x, values):
    x = costly(rng, x, values)
    return (
        lax.bitcast_convert_type(x.astype(np.int32), rng.choice(INTEGERS[:6])) if x.ndim < 6 else x
    )


@step
def through_keys(rng, x, values):
    if x.size > 5000 or x.ndim > 5:
        return x
    seeds = integers(rng, x, values).astype(np.uint32).ravel()
    keys = wengert.vmap(random.key)(seeds).reshape(x.shape)
    keys = rng.choice(MOVES[:4])(rng, keys, values)
    if rng.random() < 0.5:
        return random.key_data(keys)
    return wengert.vmap(random.bits)(keys.ravel()).reshape(keys.shape)


@step
def extreme_access(rng, x, values):
    if not x.size or not x.ndim:
        return x
    axis = rng.randrange(x.ndim)
    if rng.random() < 0.3:
        start = extreme_indices(rng, values, (), x.shape[axis])
        wraps = {"allow_negative_indices": rng.random() < 0.3 and start.itemsize >= 4}
        part = lax.dynamic_slice_in_dim(x, start, rng.randint(1, x.shape[axis]), axis, **wraps)
        return lax.dynamic_update_slice_in_dim(x, part[::-1], start // 2, axis, **wraps)
    positions = extreme_indices(rng, values, (rng.choice([1, 9, 40]),), x.shape[axis])
    place, mode = x.at[(*[slice(None)] * axis, positions)], rng.choice(["clip", "fill"])
    if x.size // x.shape[axis] * positions.size > rng.most_elements:
        return x
    taken = place.get(mode=mode, fill_value=1)
    return rng.choice([taken, (place.add if is_inexact(x) else place.min)(taken[::-1], mode=mode)])


@step
def loop_in_place(rng, x, values):
    if not x.size or not x.ndim:
        return x
    seed, axis = rng.getrandbits(32), rng.randrange(x.ndim)

    def body(i, carry):
        local, (a, b) = rng.child(seed), carry
        here, there = ((*[slice(None)] * axis, j % x.shape[axis]) for j in (i, i * 7 + 3))
        changes = [
            lambda a, b: (a.at[here].set(a[there]).at[there].set(a[here]), b),
            lambda a, b: (a.at[here].set(b[there]), b.at[there].set(a[here])),
            lambda a, b: (a.at[here].set(b[here]), a),
            lambda a, b: (b, a),
            lambda a, b: (jnp.roll(a, 1, axis), b),
            lambda a, b: (jnp.flip(a, axis), jnp.where(i > 0, a, b)),
            lambda a, b: (basic.binary(local, a, [b]).astype(a.dtype), a),
            lambda a, b: (basic.unary(local, a, []), basic.binary(local, b, [a]).astype(b.dtype)),
        ]
        for _ in range(local.randint(1, 3)):
            if local.random() < 0.3:
                a, b = lax.cond(i % 2 == 0, *local.sample(changes, 2), a, b)
            else:
                a, b = local.choice(changes)(a, b)
        return a, b

    count = rng.choice([3, traced_index(rng, values, (), 2)])
    return rng.choice(lax.fori_loop(0, count, body, (x, fitted(rng, values, x.shape, x.dtype))))


@step
def transformed(rng, x, values):
    if x.size > 5000:
        return x
    seed, kind = rng.getrandbits(32), rng.choice(["vmap", "vmap", "jvp", "vjp", "checkpoint"])
    few = [v for v in values if v.size <= 5000][-2:]

    def function(x):
        local = rng.child(seed)
        local.steps, local.most_elements = basic.STEPS, 5000
        return fitted(local, basic.grow(local, [*few, x], 3, 1)[-3:], x.shape, x.dtype)

    if kind == "vmap" and x.ndim and x.size and len(x) <= 100:
        return wengert.vmap(function, out_axes=rng.randrange(x.ndim))(x)
    if kind == "jvp" and x.dtype.kind == "f":
        return jnp.tanh(wengert.jvp(function, (x,), (x,))[1])
    if kind == "vjp" and x.dtype.kind == "f":
        return jnp.tanh(wengert.vjp(wengert.checkpoint(function), x)[1](x)[0] / max(x.size, 1))
    return wengert.checkpoint(function)(x)


def hostile_program(seed, large=False, omitted=(), data_seed=0):
    """A function and its arguments, some of which may be the same array.

    The steps in `omitted` are left out. `data_seed` changes only the values of a large constant.
    """
    rng = Chooser(seed)
    rng.steps, rng.most_elements = STEPS + STEPS[len(basic.STEPS) :], 1_200_000 if large else 20_000
    shape = rng.choice(LARGE_SHAPES if large else [*SMALL_SHAPES, basic.random_shape(rng, 3000)])
    first, second = (random_array(rng, shape, np.int32) for _ in range(2))
    arguments = [
        first,
        rng.choice([first, second]),
        random_array(rng, shape, rng.choice(basic.DTYPES)),
    ]
    constant = random_array(Chooser(data_seed), shape if math.prod(shape) > 64 else (65,), np.int32)
    seeds = [rng.getrandbits(32) for _ in range(rng.randint(2, 7))]

    def program(*args):
        values = [jnp.asarray(constant), *map(jnp.asarray, args[::-1])]
        for i, step_seed in enumerate(seeds):
            if i not in omitted:
                values = basic.grow(rng.child(step_seed), values, 1, 0, differentiable=False)
        return values[:3:-1][:3]

    return program, arguments


def shrink(fails):
    """As many steps as can be left out while `fails(omitted)` still holds."""
    omitted = set()
    for i in reversed(range(7)):
        if fails(omitted | {i}):
            omitted.add(i)
    return omitted
