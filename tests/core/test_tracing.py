import numpy as np
import pytest
from numpy.testing import assert_allclose

import wengert as jax
import wengert.numpy as jnp
from wengert import errors, lax
from wengert._impl.base.errors import JaxprTypeError
from wengert._impl.core.jaxpr import Var, eval_jaxpr
from wengert._impl.core.typecheck import check_jaxpr

X = np.arange(3.0, dtype=np.float32)

TRANSFORMS = {
    "jit": lambda f: jax.jit(f)(1.0),
    "grad": lambda f: jax.grad(f)(1.0),
    "jvp": lambda f: jax.jvp(f, (1.0,), (1.0,)),
    "vmap": lambda f: jax.vmap(f)(X),
    "scan": lambda f: lax.map(f, X),
    "checkpoint": lambda f: jax.checkpoint(f)(1.0),
    "eval_shape": lambda f: jax.eval_shape(f, 1.0),
    "all": lambda f: jax.jit(jax.vmap(jax.grad(f)))(X),
}


def test_jaxpr_text():
    jaxpr = jax.make_jaxpr(lambda x: jnp.sin(x) * 2)(X)
    assert " ".join(str(jaxpr).split()) == (
        "{ lambda ; a:f32[3]. let b:f32[3] = sin a; c:f32[3] = mul b 2.0:f32[] in (c,) }"
    )


def test_make_jaxpr_exposes_closed_over_tracers():
    def f(a):
        jaxpr, shape = jax.make_jaxpr(lambda x, n: [a * x * n], 1, return_shape=True)(X, 2)
        assert jaxpr.consts[0] is a and shape == [jax.ShapeDtypeStruct((3,), np.float32)]
        return eval_jaxpr(jaxpr.jaxpr, jaxpr.consts, X)[0].sum()

    assert jax.grad(f)(jnp.float32(1)) == 6


def test_eval_shape_does_no_arithmetic():
    huge = jax.ShapeDtypeStruct((10**6, 10**6), np.float32)
    assert jax.eval_shape(lambda x, y: {"a": x @ y}, huge, y=huge) == {"a": huge}
    named = jax.ShapeDtypeStruct(huge.shape, np.float32, named_shape={"i": 2})
    assert named != huge and "named_shape={'i': 2}" in repr(named)


@pytest.mark.parametrize(
    ("use", "error"),
    [
        (lambda x: 1 if x else 0, errors.TracerBoolConversionError),
        (range, errors.TracerIntegerConversionError),
        (float, errors.ConcretizationTypeError),
        (lambda x: x.item(), errors.ConcretizationTypeError),
        (np.asarray, errors.TracerArrayConversionError),
    ],
)
def test_needing_a_value_names_the_line_and_the_arguments(use, error):
    with pytest.raises(error, match=r"(?s)test_tracing.py:.*arguments a and c\['k'\]\."):
        jax.jit(lambda a, b, c: use(a + c["k"]))(1, 2, {"k": 3})


def test_ensure_compile_time_eval():
    def f(x):
        with jax.ensure_compile_time_eval():
            count = jax.jit(lambda n: lax.fori_loop(0, 3, jnp.add, n))(jnp.int32(1))
            y = x * jnp.sin(0.5)
        return jnp.tile(y, int(count))

    assert_allclose(jax.jit(f)(2.0), [2 * np.sin(0.5)] * 4, 1e-6)
    with pytest.raises(errors.ConcretizationTypeError, match="ensure_compile_time_eval"):
        jax.jit(lambda: int(jnp.sin(0.5)))()


def test_scopes_label_equations_and_their_derivatives():
    def f(x):
        with jax.named_scope("outer"):
            return jax.grad(jax.named_call(jnp.sin, name="inner"))(x)

    scopes = {eqn.primitive.name: eqn.source_info.name_stack for eqn in jax.make_jaxpr(f)(1.0).eqns}
    assert [scopes[name] for name in ("sin", "cos", "mul")] == ["outer/inner"] * 3
    assert f"outer/inner at {__file__}" in jax.jit(f).lower(1.0).as_text(debug_info=True)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_leaked_tracer_is_an_error(transform):
    stash = []
    TRANSFORMS[transform](lambda x: stash.append(x) or x)
    for use in (jnp.sin, jax.jit(jnp.sin), jax.jit(lambda _: stash[0] + 1), jax.grad(jnp.sin)):
        with pytest.raises(errors.UnexpectedTracerError, match="escaped.*return it"):
            use(stash[0])
    with jax.checking_leaks(), pytest.raises(Exception, match="Leaked trace"):
        TRANSFORMS[transform](lambda x: stash.append(x) or x)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_leak_checking_raises_no_false_alarm(transform):
    def f(x):
        scale = lax.stop_gradient(x)
        g = jax.custom_jvp(lambda y: y * scale)
        g.defjvps(lambda t, out, y: t * scale)
        cycle = [x]
        cycle.append(cycle)
        return jax.jit(lambda y: y + x)(g(x))

    with jax.checking_leaks():
        checked = TRANSFORMS[transform](f)
    np.testing.assert_equal(str(checked), str(TRANSFORMS[transform](f)))


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_debug_nans_and_infs_name_the_operation_and_the_line(wrap):
    f = wrap(lambda x: jnp.log(x) + 1)
    for flag, bad in ((jax.debug_nans, -1.0), (jax.debug_infs, 0.0)):
        with flag():
            assert f(1.0) == f(1.0) == 1
            with pytest.raises(FloatingPointError, match="log.*test_tracing.py:"):
                f(bad)


def test_check_jaxpr_finds_each_kind_of_fault():
    good = jax.make_jaxpr(lambda x: jax.jit(jnp.cos)(jnp.sin(x)))(X).jaxpr
    check_jaxpr(good)
    sine, call = good.eqns
    scalar = Var(jax.ShapedArray((), np.float32))
    faults = {
        "not defined": good.replace(eqns=[call, sine]),
        "already bound": good.replace(eqns=[sine, sine, call]),
        "results have": good.replace(eqns=[sine.replace(outvars=[scalar])]),
        "operands have": good.replace(invars=[scalar], eqns=[call.replace(invars=[scalar])]),
    }
    for message, jaxpr in faults.items():
        with pytest.raises(JaxprTypeError, match=message):
            check_jaxpr(jaxpr)


def test_enable_checks_catches_a_rule_with_the_wrong_shape():
    primitive = jax.core.Primitive("identity")
    primitive.def_impl(lambda x: x)
    primitive.jvp = lambda primals, tangents: (primals[0], tangents[0][:1])
    with jax.enable_checks(), pytest.raises(TypeError, match="rule of identity"):
        jax.jvp(primitive.bind, (X,), (X,))


def test_long_programs_need_no_recursion():
    def chain(x):
        for _ in range(3000):
            x = -x
        return x

    assert jax.grad(chain)(1.0) == 1
    assert len(jax.make_jaxpr(jax.vmap(jax.grad(jax.checkpoint(chain))))(X).eqns) > 3000
