"""User-defined primitives, through the rule tables."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import wengert as jax
import wengert.numpy as jnp
from wengert import lax
from wengert.extend import core
from wengert.interpreters import ad, batching, mlir, xla

XS = np.float32([1, 2, 3])


def primitive(function, name="example"):
    p = core.Primitive(name)
    p.def_impl(functools.partial(xla.apply_primitive, p))

    @p.def_abstract_eval
    def result_type(*avals, **params):
        return jax.make_jaxpr(functools.partial(function, **params))(*avals).out_avals[0]

    mlir.register_lowering(p, mlir.lower_fun(function, multiple_results=False))
    return p


def test_each_missing_rule_is_named():
    p = core.Primitive("bare")
    f = lambda x: p.bind(x)
    for run, message in [
        (f, "Evaluation rule"),
        (jax.jit(f), "Abstract evaluation"),
        (jax.vmap(f), "Batching rule"),
        (jax.jacfwd(f), "Differentiation rule"),
    ]:
        with pytest.raises(NotImplementedError, match=f"{message} for 'bare'"):
            run(XS)
    p.def_impl(np.negative)
    p.def_abstract_eval(lambda x: x)
    assert_array_equal(f(XS), -XS)
    with pytest.raises(NotImplementedError, match="bare"):
        jax.jit(f)(XS)


def test_a_bilinear_primitive_under_every_transformation():
    p = primitive(lambda x, y: x * y)
    ad.defbilinear(p, lambda ct, x, y: p.bind(ct, y), lambda ct, x, y: p.bind(x, ct))
    batching.defbroadcasting(p)
    cube = lambda x: lax.fori_loop(0, 2, lambda _, y: p.bind(x, y), x)
    assert_allclose(jax.jit(jax.vmap(jax.grad(jax.grad(jax.checkpoint(cube)))))(XS), 6 * XS)
    assert_allclose(jax.vmap(p.bind, (0, None))(XS, XS[:2]), np.outer(XS, XS[:2]))


def test_stock_rules():
    exp, double = primitive(jnp.exp), primitive(lambda x: 2 * x)
    total = primitive(lambda x, axes: x.sum(axes))
    ad.defjvp2(exp, lambda tangent, result, x: tangent * result)
    ad.deflinear(double, lambda ct: [double.bind(ct)])
    batching.defvectorized(exp)
    batching.defvectorized(double)
    batching.defreducer(total)
    assert_allclose(
        jax.vmap(jax.grad(lambda x: exp.bind(double.bind(x))))(XS), 2 * np.exp(2 * XS), 1e-6
    )
    block = np.arange(24.0).reshape(2, 3, 4)
    assert_allclose(jax.vmap(lambda x: total.bind(x, axes=(0, 1)), 1)(block), block.sum((0, 2)))


def test_rules_see_symbolic_zeros_and_undefined_primals():
    p, seen = primitive(lambda x, y: x + y), []

    def jvp(primals, tangents):
        seen.append(type(tangents[1]))
        return p.bind(*primals), p.bind(tangents[0], jnp.float32(0))

    def transpose(cotangent, x, y):
        seen.extend(map(ad.is_undefined_primal, (x, y)))
        return ad.Zero

    ad.primitive_jvps[p], ad.primitive_transposes[p] = jvp, transpose
    assert jax.grad(p.bind)(1.0, 2.0) == 0 and seen == [ad.Zero, True, False]
    assert ad.primitive_transposes[p] is transpose and p in list(ad.primitive_jvps)
    del ad.primitive_jvps[p]
    assert p not in ad.primitive_jvps


def test_tables_show_builtin_rules():
    assert_allclose(ad.primitive_jvps[lax.sin_p]([jnp.array(0.0)], [jnp.array(2.0)]), [0, 2])


def test_a_batching_rule_sees_the_whole_batch_inside_a_loop():
    anywhere = primitive(jnp.any)
    batching.primitive_batchers[anywhere] = lambda args, axes: (anywhere.bind(*args), None)
    count = lambda x: lax.while_loop(lambda y: anywhere.bind(y < 4), lambda y: y + 1, x)
    assert_array_equal(jax.jit(jax.vmap(count))(XS), XS + 3)


def test_axis_rules_are_called_without_a_batched_operand():
    p = primitive(lambda x: x)
    batching.axis_primitive_batchers[p] = lambda size, name, _, args, axes: (
        args[0] + size,
        axes[0],
    )
    batching.spmd_axis_primitive_batchers[p] = lambda spmd, *rest: (jnp.array(len(spmd[0])), None)
    assert_array_equal(jax.vmap(lambda x: p.bind(1))(XS), [4, 4, 4])
    assert_array_equal(jax.vmap(lambda x: p.bind(1), spmd_axis_name="ab")(XS), [2, 2, 2])


def test_lowering_to_a_callback_and_by_platform():
    p = primitive(jnp.negative)

    def rule(ctx, x):
        return mlir.emit_python_callback(
            ctx,
            lambda v: [np.cumsum(v)],
            None,
            [x],
            ctx.avals_in,
            ctx.avals_out,
            has_side_effect=False,
        )[0]

    mlir.register_lowering(p, rule, platform="cpu")
    mlir.register_lowering(p, mlir.lower_fun(jnp.exp, False), platform="tpu")
    mlir.register_lowering(p, mlir.lower_fun(jnp.exp, False))
    assert_array_equal(jax.jit(p.bind)(XS), [1, 3, 6])


def test_a_lowering_of_the_wrong_type_is_refused():
    p = primitive(jnp.negative, "shrinks")
    mlir.register_lowering(p, mlir.lower_fun(lambda x: x[:1], multiple_results=False))
    with pytest.raises(TypeError, match="shrinks"):
        jax.jit(p.bind)(XS)
