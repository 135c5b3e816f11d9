"""Sequences of related programs, which tempt a cache to run one program's code for another.

A sequence has one shape of program. Between its runs, a closed-over array becomes equal to another
or stops being so, a flag changes, a variable is rebound, or the caches in memory are emptied, so
that the one on disk serves. Each run is compared with NumPy's evaluation of a new closure.
"""

import random
from contextlib import ExitStack

import numpy as np

import wengert
import wengert.numpy as jnp
from wengert import lax
from wengert._impl.core.eager import REFERENCE
from wengert._impl.core.trace import use_trace
from wengert._impl.runtime import program_cache
from wengert.extend.core import Primitive
from wengert.interpreters import mlir

SIZES = (4, 64, 65, 130)  # either side of the largest constant that the compiler is shown
FLAGS = {
    "threefry_partitionable": (True, False),
    "enable_x64": (False, True),
    "default_matmul_precision": (None, "highest"),
    "numpy_rank_promotion": ("allow", "raise"),
}


def data(number, size, kind):
    """One of a few arrays. The odd ones differ from the even ones in their last element alone."""
    values = np.random.default_rng(number // 2).integers(1, 9, size).astype(np.float32)
    values[-1] += number % 2
    if kind == "complex":
        return (values + 1j * values[::-1]).astype(np.complex64)
    return values.astype(np.int32) if kind == "integer" else values


class World:
    """What the programs close over."""

    def __init__(self, size, kind, holder):
        self.size, self.kind, self.holder = size, kind, holder
        self.a, self.b = self.array(0), self.array(0)
        self.scale, self.inner_flag = 2, True
        self.flags = {name: values[0] for name, values in FLAGS.items()}

    def array(self, number):
        values = data(number, self.size, self.kind)
        return values if self.holder == "numpy" else jnp.asarray(values)


def real(x):
    return (jnp.real(x) + 2 * jnp.imag(x)).astype(jnp.float32)


def mixture(w, x):
    return real(x * w.a - jnp.multiply(3, w.b)) * w.scale


def nested_calls(w, x):
    return wengert.jit(lambda y: real(y * w.a))(x) - wengert.jit(lambda y: real(y + w.b))(x)


def branches(w, x):
    return lax.cond(x[0] > 2, lambda: real(w.a) * x, lambda: real(w.b) + w.scale)


def loop(w, x):
    return lax.fori_loop(0, 3, lambda i, y: y + real(w.a) * i - real(w.b)[::-1], x)


def gradient(w, x):
    return wengert.grad(lambda y: jnp.sum(y * y * real(w.a) + y * real(w.b)))(x)


def lookup(w, x):
    return real(jnp.asarray(w.a)[x.astype(jnp.int32) % 4]) - real(jnp.asarray(w.b)[-1])


def uniform(w, x):
    with wengert.threefry_partitionable(w.inner_flag):
        inner = wengert.random.uniform(wengert.random.key(1), (3,)).astype(jnp.float32)
    return x + inner[1] + wengert.random.uniform(wengert.random.key(2), (3,), jnp.float32)[2]


def gamma(w, x):
    return x + wengert.random.gamma(wengert.random.key(3), 2.0, (2,), jnp.float32)[1]


def scoped_gamma(w, x):
    with wengert.threefry_partitionable(w.inner_flag):
        return gamma(w, x)


def wide_convolution(w, x):
    with wengert.enable_x64(True):
        signal = (x.astype(jnp.float64) + 2.0**30)[None, None]
        taps = jnp.array([[[1.0, -1.0]]], jnp.float64)
        return lax.conv(signal, taps, (1,), "SAME")[0, 0, :-1].astype(jnp.float32).sum() + x


def default_width(w, x):
    return x + ((jnp.array(2.0**30) + 1) - 2.0**30).astype(jnp.float32)


def called_back(w, x):
    number = float(w.scale)
    return x + wengert.pure_callback(lambda y: np.asarray(y + number, y.dtype), x, x)


_shifted_p = Primitive("shifted")
_shifted_p.def_abstract_eval(lambda x, by: x)
_shifted_p.def_impl(lambda x, by: x + by())
mlir.register_lowering(_shifted_p, mlir.lower_fun(lambda x, by: x + by(), multiple_results=False))


def own_primitive(w, x):
    shift = data(0, w.size, "float") * np.float32(w.scale)
    return _shifted_p.bind(x, by=lambda: shift)


def long_and_edited(w, x):
    """It has functions, and parts that are cached by themselves. `scale` changes one of those."""
    for i in range(400):
        x = jnp.abs(x + (w.scale if i == 200 else 1 + i % 3)) - 2
    for i in range(1, 25):
        x = x + jnp.tanh(jnp.resize(x, 70 + i) * (w.scale if i == 12 else 1)).max()
    return x + real(w.a)


CHEAP = (mixture, nested_calls, branches, loop, gradient, lookup)
STAGES = (*CHEAP, *CHEAP, uniform, gamma, scoped_gamma, wide_convolution, default_width)
STAGES += (called_back, own_primitive)


def on_one_device(function, x):
    mesh, whole = wengert.make_mesh((1,), ("i",)), wengert.sharding.PartitionSpec()
    return wengert.shard_map(function, mesh=mesh, in_specs=whole, out_specs=whole)(x)


def as_a_step(function):
    step = lambda carry, _: (function(carry), None)
    return lambda x: lax.scan(step, x, None, 1)[0]


def as_a_while_loop(function):
    going, step = lambda state: state[0] < 1, lambda state: (state[0] + 1, function(state[1]))
    return lambda x: lax.while_loop(going, step, (0, x))[1]


# Each makes a runner from a function. That runner is kept for as long as JAX would let it be.
RUNNERS = {
    "jit": lambda f: lambda x: wengert.jit(lambda y: f(y))(x),
    "eager": lambda f: f,
    "map": lambda f: lambda x: lax.map(f, x[None])[0],
    "shard_map": lambda f: lambda x: on_one_device(f, x),
    "scan": as_a_step,
    "while": as_a_while_loop,
}
KEEPS_ITS_TRACE = ("scan", "while")  # these see NumPy data change, but not a variable rebound


def change(rng, world):
    """Make one change. Returns its name."""
    name = rng.choice("same equal unequal unequal overwrite scale flag flag scope forget".split())
    if name == "same":
        world.b = world.a
    elif name == "equal":
        world.b = np.array(world.a) if world.holder == "numpy" else jnp.array(np.array(world.a))
    elif name == "unequal":
        setattr(world, rng.choice("ab"), world.array(rng.randrange(4)))
    elif name == "overwrite" and world.holder == "numpy":
        world.b[:] = world.array(rng.randrange(4))
    elif name == "scale":
        world.scale = rng.choice([2, 2.0, 3, -0.0, True])
    elif name == "flag":
        flag = rng.choice(list(FLAGS))
        world.flags[flag] = FLAGS[flag][world.flags[flag] == FLAGS[flag][0]]
    elif name == "scope":
        world.inner_flag = not world.inner_flag
    elif name == "forget":
        program_cache.clear()
    return name


def check_sequence(seed, length=5):
    rng = random.Random(seed)
    kind = rng.choice(["float", "float", "integer", "complex"])
    world = World(rng.choice(SIZES), kind, rng.choice(["numpy", "array"]))
    stage, how = rng.choice(STAGES), rng.choice(["jit", "jit", *RUNNERS])
    stage = long_and_edited if seed % 50 == 49 else stage
    make_runner = lambda: RUNNERS[how](lambda x: stage(world, x))
    runner, history = make_runner(), [stage.__name__, how, world.size, kind, world.holder]
    for _ in range(length):
        x = jnp.asarray(data(rng.randrange(8), world.size, "float"))
        with ExitStack() as flags:
            for name, value in world.flags.items():
                flags.enter_context(getattr(wengert, name)(value))
            result = runner(x)
            with use_trace(REFERENCE), wengert.disable_jit():
                expected = stage(world, x)
        np.testing.assert_allclose(result, expected, 1e-5, err_msg=f"seed {seed}: {history}")
        history.append(change(rng, world))
        if how in KEEPS_ITS_TRACE and history[-1] not in ("overwrite", "flag", "forget"):
            runner = make_runner()
