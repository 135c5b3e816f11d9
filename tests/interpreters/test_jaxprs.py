"""Jaxprs have JAX's primitives and parameters, and binding those gives our own operations."""

import enum
import functools
import importlib
import re
from types import SimpleNamespace

import jax
import jax.extend.core
import numpy as np
import pytest
from hostile_programs import hostile_program
from numpy.testing import assert_allclose
from random_programs import random_program

import wengert
import wengert.ad_checkpoint
import wengert.extend.core
from wengert import lax, numpy as jnp
from wengert._impl.core.eager import REFERENCE
from wengert._impl.core.trace import use_trace

ARRAYS = {
    "v": np.float32([0.3, -0.7, 0.9, 0.5]),
    "m": np.sin(np.arange(12, dtype=np.float32)).reshape(3, 4),
    "sq": np.float32([[4, 1, 0], [1, 3, 1], [0, 1, 2]]),
    "img": np.cos(np.arange(32, dtype=np.float32)).reshape(1, 2, 4, 4),
    "i": np.int32([2, 0]),
    "raw": np.uint32([1, 2]),
}

# Once JAX's calls of `jit` are inlined, both have the same equations with the same parameters.
SAME = """
v + 1; m * v; v / 2; v ** 2; jnp.square(v); -v; v > 0; abs(v); lax.pow(abs(v), v); lax.round(v)
lax.clamp(0.0, v, 0.6); jnp.sin(v); jnp.cos(v); jnp.tan(v); jnp.exp(v); lax.exp2(v); jnp.expm1(v)
jnp.log(sq + 1); jnp.log1p(v); jnp.tanh(v); lax.logistic(v); lax.sqrt(sq + 1); lax.rsqrt(sq + 1)
lax.cbrt(v); lax.erf(v); lax.atan2(v, v); lax.conj(lax.complex(v, v)); lax.lgamma(sq + 1)
lax.betainc(sq + 1, sq + 2, sq * 0 + 0.5)[0] > 0; v.astype(int)
lax.bitcast_convert_type(v, "int32")
lax.reduce_precision(v, 8, 23); lax.stop_gradient(v); jnp.maximum(v, 0); jnp.zeros(3); jnp.arange(3)
m.T; m.reshape(-1); v.reshape(4, 1); lax.reshape(m[:1], (4,)); m[0]; m[1, 2]; m[:, 1:3]; m[::2]
m[::-1]; m[None]; v[:, None]; jnp.squeeze(m[:1]); lax.squeeze(m[:1, :1], (1,))
jnp.expand_dims(v, 0)
jnp.broadcast_to(v, (2, 4)); jnp.stack([v, v]); jnp.stack([m, m], 1); jnp.concatenate([v, v])
jnp.split(v, 2); jnp.unstack(m); jnp.tile(v, 2); lax.pad(v, 0.0, [(1, 1, 1)])
m.sum(0); m.max(); m.min(1); m.prod(); m.argmax(1); (m > 0).all(); m.mean(); jnp.cumsum(v)
lax.cummax(v); lax.cumlogsumexp(v); lax.reduce(v, 1.0, lambda a, b: lax.mul(b, a + 0.0), (0,)) > 0
jnp.sort(v); lax.sort((v, v)); lax.top_k(v, 2); lax.approx_max_k(v, 2)
m @ v; sq @ m; jnp.dot(v, v); jnp.einsum("ab,bc", sq, m); lax.dot(m, v, precision="highest")
lax.dot(i.astype("int8"), i.astype("int8"), preferred_element_type="int32")
lax.conv(img, img, (1, 1), "SAME"); lax.conv(img, img, (2, 1), "VALID", precision="high")
lax.reduce_window(img, 0.0, lax.add, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
lax.reduce_window(img, -np.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), "SAME")
lax.select(v > 0, v, -v); lax.dynamic_slice(v, [i[0]], [2])
lax.dynamic_update_slice(v, v[:2], [i[0]])
v.at[1].set(v[0]); m.at[1].add(v); m.at[1, 2].max(v[2]); v.at[1:3].set(v[:2]); v.at[i].add(v[:2])
lax.gather(m, i[:, None], lax.GatherDimensionNumbers((0,), (1,), (1,)), (2, 1), mode="clip")
lax.scatter_add(m, i[:, None], m[:2], lax.ScatterDimensionNumbers((1,), (0,), (0,)))
m[i]; m[:, i]; m[i, i]; img[:, i, :, i]; jnp.take(i, i, 0); v.at[i[0]].add(v[1])
jnp.take(m, i + 2, 1, mode="clip"); m.at[i + 1].get(mode="fill", fill_value=7); i @ m[:2]
jnp.matmul(m, v, precision="highest"); lax.switch(i[0], [jnp.sin, jnp.cos, abs], v)
lax.cond(v[0] > 0, jnp.sin, jnp.cos, v); lax.scan(lambda c, x: (c + x * v, c), v, m)
lax.while_loop(lambda c: c.sum() < 9, lambda c: c + m[0, 1], v); jax.checkpoint(jnp.sin)(v)
with_jvp(v); with_vjp(v); jax.nn.relu(v); jax.grad(lambda x: jnp.sin(x).sum())(v)
jax.vjp(lambda x: jnp.sin(x) + x, v)[1](v); lax.fft(v.astype("complex64"), "FFT", (4,))
lax.custom_linear_solve(lambda x: sq[0, 0] * x, v, lambda f, b: b / sq[0, 0], symmetric=True)
jax.random.key_data(jax.random.key(i[0])); jax.random.PRNGKey(i[0]); jax.random.split(raw)
jax.random.fold_in(raw, raw[0]); jax.random.bits(jax.random.wrap_key_data(raw), (3,))
lax.linalg.lu(sq); lax.linalg.qr(sq)[1]; lax.linalg.svd(sq, compute_uv=False)
lax.linalg.eigh(sq, symmetrize_input=False)[1]; lax.linalg.triangular_solve(sq, sq)
"""

# These are written in another way, with JAX's primitives all the same.
OTHERWISE = """
m[i[0]]; m[i + 5]; jnp.take(m, i + 1, 0)
jnp.take_along_axis(m, i[None], 1); img[0, 1:, i, None, ::2]; m[raw]; m[True, i]
img[0, :, i[:, None], i]; img.at[:, i, 7].get(mode="fill", fill_value=2); m[np.int32([2, 1]), ::-1]
m.at[i + 1].get(mode="fill", fill_value=v[0]); (m > 0).at[i + 1].get(mode="fill")
m.at[i].set(v); m.at[:, i].mul(2.0); m.at[i + 1].min(0.0); m.at[i[0] + 5].set(v); m.at[::2].add(1.0)
m.at[i[0], 1:].add(1.0); m.at[i[0] + 5].set(v, mode="clip"); m.at[1, None].set(v); jnp.eye(3) * sq
jnp.where(m > 0, v, 0); jnp.clip(m, v * 0.1, 0.5); jnp.copysign(m, v); jnp.argsort(m)
jnp.roll(m, 1, 0)
jnp.logaddexp(v, m); jax.nn.softmax(m); jax.nn.gelu(v); jnp.log2(sq + 1); jnp.hypot(v, m)
jnp.sinc(v); jnp.linalg.det(sq); jnp.linalg.slogdet(sq); jnp.linalg.inv(sq); jnp.linalg.solve(sq, m)
jax.scipy.special.log_ndtr(v); jax.scipy.special.xlogy(v, sq[0, 0]); jnp.linalg.norm(m)
jnp.searchsorted(sq[:, 2], v); jnp.gcd(i, 6); jax.random.normal(raw, (3,)); jnp.convolve(v, v)
jax.vmap(lambda x, j: x[j])(m[:2], i); jax.vmap(lambda x: lax.top_k(x, 2))(m)
jax.vmap(lambda x: lax.cond(x > 0, jnp.log, jnp.cos, x))(v); jax.vmap(with_jvp)(m)
jax.vmap(lambda x: lax.while_loop(lambda c: c < 2, lambda c: c + 0.75, x))(v)
lax.fori_loop(0, 3, lambda k, c: c.at[k].add(c[k + 1]), v)
lax.cond(v[0] > 0, lambda x: x * np.float32([1, 2, 3, 4]), jnp.sin, v)
jax.jit(lambda x: x + np.float32([1, 2, 3, 4]))(v); jax.jit(lambda: np.float32([1, 2]))()
jax.grad(lambda x: lax.reduce_window(x, -np.inf, lax.max, (2,), (1,), "SAME").sum())(v)
lax.reduce_window(v, 1.0, lax.mul, (2,), (1,), "VALID"); jax.hessian(lambda x: (x[i] ** 3).sum())(v)
"""


def rows(text):
    return [row for line in text.strip().splitlines() for row in line.split("; ")]


@functools.cache
def names_in(package):
    @package.custom_jvp
    def with_jvp(x):
        return x * x

    @package.custom_vjp
    def with_vjp(x):
        return x * x

    with_jvp.defjvp(lambda primals, tangents: (with_jvp(*primals), 3 * tangents[0]))
    with_vjp.defvjp(lambda x: (with_vjp(x), x), lambda x, cotangent: (5 * x * cotangent,))
    importlib.import_module(f"{package.__name__}.scipy.special")
    modules = {"jax": package, "jnp": package.numpy, "lax": package.lax, "np": np}
    return {**modules, "with_jvp": with_jvp, "with_vjp": with_vjp}


def program(package, source):
    names = [name for name in ARRAYS if re.search(rf"\b{name}\b", source)]
    text = f"lambda {', '.join(names)}: jax.tree.leaves([{source}])"
    return eval(text, names_in(package)), [package.numpy.asarray(ARRAYS[name]) for name in names]


def described(value):
    if hasattr(value, "eqns"):
        return outline(getattr(value, "jaxpr", value))
    if isinstance(value, tuple | list):
        return [described(x) for x in value]
    if isinstance(value, enum.Enum):
        return value.name
    if hasattr(value, "call_wrapped") or (callable(value) and not isinstance(value, np.dtype)):
        return "a function"
    return value.item() if isinstance(value, np.generic) else value


def outline(jaxpr):
    """The name, parameters and result shapes of each equation, but for changes of weakness."""
    lines = []
    for eqn in jaxpr.eqns:
        name, avals = eqn.primitive.name, [x.aval for x in eqn.outvars]
        if name == "jit":
            lines += outline(eqn.params["jaxpr"].jaxpr)
        elif name != "convert_element_type" or avals[0].dtype != eqn.invars[0].aval.dtype:
            params = {key: described(value) for key, value in eqn.params.items()}
            lines.append((name, params, [(x.shape, str(x.dtype)) for x in avals]))
    return lines


def interpret(closed, *args):
    """The interpreter of JAX's tutorial."""
    jaxpr = closed.jaxpr
    env = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *args], strict=True))
    read = lambda x: x.val if isinstance(x, wengert.extend.core.Literal) else env[x]
    for eqn in jaxpr.eqns:
        params = dict(eqn.params)
        for key in {"jaxpr", "body_jaxpr", "branches"} & {*params}:
            params[key] = wengert.tree.map(rebuilt, params[key])
        result = eqn.primitive.bind(*map(read, eqn.invars), **eqn.primitive.get_bind_params(params))
        env.update(zip(eqn.outvars, result if eqn.primitive.multiple_results else [result]))
    return list(map(read, jaxpr.outvars))


def rebuilt(closed):
    """A copy that doesn't know which of our own jaxprs it came from."""
    core, jaxpr = wengert.extend.core, closed.jaxpr
    copy = core.Jaxpr(jaxpr.constvars, jaxpr.invars, jaxpr.outvars, list(jaxpr.eqns))
    return core.ClosedJaxpr(copy, closed.consts) if isinstance(closed, core.ClosedJaxpr) else copy


def for_jax(value):
    """A parameter as JAX's object of the same name."""
    if hasattr(value, "eqns"):
        types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in value.in_avals]
        closed = jax.make_jaxpr(functools.partial(run_on_jax, value))(*types)
        return closed if isinstance(value, wengert.extend.core.ClosedJaxpr) else closed.jaxpr
    if isinstance(value, enum.Enum):
        return getattr(jax.lax, type(value).__name__)[value.name]
    if type(value).__name__ == "PRNGImpl":
        return jax.make_jaxpr(jax.random.key)(0).eqns[0].params["impl"]
    if type(value).__name__.endswith("DimensionNumbers"):
        return getattr(jax.lax, type(value).__name__)(*value)
    return tuple(map(for_jax, value)) if type(value) is tuple else value


@functools.cache
def primitives_of(package):
    modules = [importlib.import_module(f"{package.__name__}.{x}") for x in ("lax", "lax.linalg")]
    modules.append(package.extend.core.primitives)
    found = [getattr(module, x) for module in modules for x in dir(module) if x.endswith("_p")]
    wrapping = package.make_jaxpr(package.random.split)(ARRAYS["raw"])
    return {p.name: p for p in [eqn.primitive for eqn in wrapping.eqns] + found}


def run_on_jax(closed, *args):
    """Evaluate our jaxpr with the real JAX's primitives of the same names."""
    jaxpr, consts = closed.jaxpr, map(np.asarray, closed.consts)
    env = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *args], strict=True))
    read = lambda x: np.asarray(x.val, x.aval.dtype) if hasattr(x, "val") else env[x]
    for eqn in jaxpr.eqns:
        name, operands = eqn.primitive.name, list(map(read, eqn.invars))
        if name in ("jit", "custom_jvp_call", "custom_vjp_call"):
            results = run_on_jax(eqn.params.get("jaxpr") or eqn.params["call_jaxpr"], *operands)
        else:
            assert eqn.primitive is primitives_of(wengert)[name]
            params = {key: for_jax(value) for key, value in eqn.params.items()}
            results = primitives_of(jax)[name].bind(*operands, **params)
            results = results if eqn.primitive.multiple_results else [results]
        for var, x in zip(eqn.outvars, results, strict=True):
            assert (x.shape, str(x.dtype)) == (var.aval.shape, str(var.aval.dtype)), eqn
            env[var] = x
    return list(map(read, jaxpr.outvars))


def assert_close(actual, expected):
    assert len(actual) == len(expected)
    for x, y in zip(actual, expected):
        assert_allclose(np.asarray(x), np.asarray(y), rtol=2e-5, atol=2e-6, strict=True)


@pytest.mark.parametrize("source", rows(SAME))
def test_the_equations_are_jaxs(source):
    (ours, args), (theirs, their_args) = program(wengert, source), program(jax, source)
    closed = wengert.make_jaxpr(ours)(*args)
    expected = outline(jax.make_jaxpr(theirs)(*their_args).jaxpr)
    assert without_generators(outline(closed.jaxpr)) == without_generators(expected)
    assert all(eqn.primitive is primitives_of(wengert)[eqn.primitive.name] for eqn in closed.eqns)


def without_generators(lines):
    return [(x, {**params, "impl": str(params.get("impl"))}, types) for x, params, types in lines]


@pytest.mark.parametrize("source", rows(OTHERWISE))
def test_jax_can_run_the_equations(source):
    ours, args = program(wengert, source)
    closed = wengert.make_jaxpr(ours)(*args)
    assert_close(
        jax.jit(functools.partial(run_on_jax, closed))(*map(np.asarray, args)), ours(*args)
    )


@pytest.mark.parametrize("source", rows(SAME) + rows(OTHERWISE))
def test_binding_the_equations_gives_the_function(source):
    function, args = program(wengert, source)
    closed = wengert.make_jaxpr(function)(*args)
    wengert.extend.core.check_jaxpr(closed.jaxpr)
    replay = functools.partial(interpret, closed)
    with wengert.disable_jit():
        assert_close(replay(*args), function(*args))
        if args:
            batches = [jnp.stack([x, x[::-1] if x.ndim == 1 else x]) for x in args]
            assert_close(wengert.vmap(replay)(*batches), wengert.vmap(function)(*batches))
        if args and args[0].dtype == np.float32 and "betainc" not in source:
            assert_close(gradient(replay, args), gradient(function, args))


def gradient(function, args):
    def total(x):
        results = map(jnp.asarray, function(x, *args[1:]))
        return sum((jnp.sin(y.real).sum() for y in results if y.dtype.kind in "fc"), 0.0)

    return [wengert.grad(total)(args[0])]


@pytest.mark.parametrize(
    "source",
    [
        "jnp.tanh(m[0] * v)[None] @ m.T, m.sum(0), jnp.stack([v, v]), v.astype(int)",
        "with_jvp(v), with_vjp(v), m[:, i]",
    ],
)
def test_the_text_is_jaxs(source):
    texts = []
    for package in (wengert, jax):
        function, args = program(package, source)
        texts.append(str(package.make_jaxpr(function)(*args)).replace("[\n", "[").split())
    assert "".join(texts[0]) == "".join(texts[1])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
def test_a_literal_keeps_its_type_in_numpy_and_when_it_is_bound(dtype):
    literal = wengert.make_jaxpr(lambda x: x * 3)(jnp.ones(2, dtype)).eqns[0].invars[1]
    assert np.asarray(literal.val).dtype == dtype and literal.val == 3
    for value in (literal.val, jnp.asarray(literal.val), wengert.jit(lambda x: x)(literal.val)):
        assert wengert.typeof(value) == literal.aval
    assert not wengert.typeof(literal.val + np.ones((), dtype)).weak_type


def test_the_constructors_take_jaxs_arguments():
    core, aval = wengert.extend.core, wengert.typeof(1.0)
    assert core.Var(aval, None, None).aval is aval
    assert core.Jaxpr([], [], [], [], frozenset(), None, is_high=False).eqns == []
    with pytest.raises(NotImplementedError, match="can't change"):
        core.Var(aval, aval)
    assert core.AbstractToken() == wengert.typeof(lax.create_token())


@pytest.mark.parametrize("call", ["det(sq)", "slogdet(sq)", "inv(sq)", "solve(sq, m)"])
def test_linear_algebra_is_a_call_by_jaxs_name(call):
    found = []
    for package in (wengert, jax):
        function, args = program(package, f"jnp.linalg.{call}")
        (eqn,) = package.make_jaxpr(function)(*args).eqns
        found.append((eqn.primitive.name, eqn.params["name"], len(eqn.invars), len(eqn.outvars)))
    assert found[0] == found[1]


def test_equations_are_translated_only_when_they_are_read():
    closed = wengert.make_jaxpr(lambda x: jnp.sin(x[0]))(ARRAYS["m"])
    result = wengert.core.eval_jaxpr(closed.jaxpr, closed.consts, ARRAYS["m"])
    assert_close(result, [np.sin(ARRAYS["m"][0])])
    assert "eqns" not in vars(closed.jaxpr)


@pytest.mark.parametrize("wrap", [lambda f: f, wengert.jit])
def test_a_jaxpr_that_is_edited_in_place_runs_as_edited(wrap):
    closed = wengert.make_jaxpr(wrap(lambda x: jnp.sin(x)))(1.0)
    eqns = closed.eqns[0].params.get("jaxpr", closed).eqns
    eqns[0] = eqns[0].replace(primitive=lax.cos_p)
    assert_allclose(wengert.core.eval_jaxpr(closed.jaxpr, [], 1.0), [np.cos(1)], rtol=1e-6)


def test_our_primitives_come_back_from_their_calls():
    closed = wengert.make_jaxpr(wengert.nn.relu)(ARRAYS["v"])
    assert closed.eqns[0].primitive is wengert.extend.core.primitives.custom_jvp_call_p
    lowered = wengert.jit(functools.partial(interpret, closed)).lower(ARRAYS["v"])
    assert " = relu " in lowered.as_text()


def test_every_source_of_jaxprs_raises_them():
    from wengert.extend import linear_util
    from wengert.interpreters import partial_eval as pe

    aval, first = wengert.typeof(ARRAYS["m"]), lambda x: [x[0], jnp.sin(x)]
    dynamic = pe.trace_to_jaxpr_dynamic(linear_util.wrap_init(first), [aval])[0]
    partial = pe.trace_to_jaxpr_nounits(linear_util.wrap_init(first), [pe.PartialVal.unknown(aval)])
    traced = wengert.jit(first).trace(aval).jaxpr
    for jaxpr in (dynamic, partial[0], traced):
        assert [eqn.primitive for eqn in jaxpr.eqns] == [lax.slice_p, lax.squeeze_p, lax.sin_p]
    pruned, _ = pe.dce_jaxpr(pe.convert_constvars_jaxpr(dynamic), [True, False])
    assert [eqn.primitive for eqn in pruned.eqns] == [lax.slice_p, lax.squeeze_p]


def test_checkpoint_policies_are_asked_about_jaxs_primitives():
    asked = {}

    def policy(primitive, *avals, **params):
        asked[primitive] = params
        return primitive is lax.dot_general_p

    loss = wengert.checkpoint(lambda m, v: jnp.sin(m @ v)[ARRAYS["i"]].sum(), policy=policy)
    saved = wengert.ad_checkpoint.saved_residuals(loss, ARRAYS["m"], ARRAYS["v"])
    assert asked[lax.dot_general_p]["precision"] is None and lax.gather_p in asked
    assert (3,) in [aval.shape for aval, _ in saved]


def test_the_rules_of_jaxs_primitives_take_jaxs_parameters():
    from wengert.interpreters import ad, batching

    v, m = jnp.asarray(ARRAYS["v"]), jnp.asarray(ARRAYS["m"])
    assert_close(ad.primitive_jvps[lax.sin_p]([v], [v], accuracy=None), [np.sin(v), np.cos(v) * v])
    result, axis = batching.primitive_batchers[lax.squeeze_p]([m[None]], [2], dimensions=(0,))
    assert_close([np.moveaxis(np.asarray(result), axis, 1)], [m])
    undefined = ad.UndefinedPrimal(wengert.typeof(v[:2]))
    assert_close(ad.primitive_transposes[lax.tile_p](v, undefined, reps=(2,)), [v[:2] + v[2:]])
    with pytest.raises(NotImplementedError, match="composition"):
        ad.primitive_jvps[lax.tile_p] = lambda primals, tangents, reps: None


class Logged(wengert.core.Trace):
    def __init__(self, parent):
        super().__init__()
        self.outer, self.seen = parent, []

    def process_primitive(self, primitive, args, params):
        self.seen.append(SimpleNamespace(primitive=primitive, params=params))
        return primitive.bind_with_trace(self.outer, args, params)

    def process_custom_jvp_call(self, primitive, fun, jvp, args, *, symbolic_zeros):
        from wengert.extend import linear_util

        wrapped = [linear_util.wrap_init(f.call_wrapped) for f in (fun, jvp)]
        params = {"subfuns": wrapped, "symbolic_zeros": symbolic_zeros}
        return self.process_primitive(primitive, args, params)


def test_a_users_trace_sees_jaxs_primitives():
    source = "jnp.stack([with_jvp(m[0]), jax.nn.relu(v)]).sum()"
    function, args = program(wengert, source)
    seen = []

    def logged(*args):
        with wengert.core.take_current_trace() as parent:
            with wengert.core.set_current_trace(trace := Logged(parent)):
                results = function(*args)
        seen[:] = [step.primitive.name for step in trace.seen]
        return results

    assert_close(gradient(logged, args), gradient(function, args))
    theirs, their_args = program(jax, source)
    assert seen == [eqn.primitive.name for eqn in jax.make_jaxpr(theirs)(*their_args).eqns]


def check_generated(generate, seed):
    function, args = generate(seed)
    closed = wengert.make_jaxpr(function)(*args)
    with use_trace(REFERENCE):
        args = list(map(jnp.asarray, args))
        for x, y in zip(interpret(closed, *args), function(*args), strict=True):
            assert wengert.typeof(x).matches(wengert.typeof(y))
            x, y = (np.asarray(z, np.complex128) for z in (x, y))
            assert_allclose(x, y, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("generate", [random_program, hostile_program])
@pytest.mark.parametrize(
    "seeds", [range(20), pytest.param(range(20, 500), marks=pytest.mark.sweep)], ids=["few", "many"]
)
def test_generated_programs_survive_the_round_trip(generate, seeds):
    for seed in seeds:
        check_generated(generate, seed)
