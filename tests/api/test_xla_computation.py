"""The text of StableHLO modules. What it computes is tested through a plugin."""

import numpy as np
import pytest
from jax.interpreters.mlir import ir, make_ir_context

import wengert
import wengert.numpy as jnp
from wengert import lax

X = np.ones((4, 2), np.float32)


def text_of(function, *args, **options):
    """The text, once MLIR has parsed and verified it."""
    text = wengert.xla_computation(function, **options)(*args).as_hlo_text()
    with make_ir_context():
        assert ir.Module.parse(text).operation.verify()
    return text


def test_lowered_and_xla_computation_give_the_same_text():
    text = wengert.jit(jnp.sin).lower(X).as_text("stablehlo")
    assert text == text_of(jnp.sin, X) and "stablehlo.sine" in text and "tensor<4x2xf32>" in text


def test_static_donated_and_tupled_arguments():
    scale = lambda n, x, y: x * n + y
    text = text_of(scale, 3, X, X, static_argnums=0, donate_argnums=2)
    assert "%arg1: tensor<4x2xf32> {tf.aliasing_output = 0 : i32})" in text
    text = text_of(scale, 3, X, X, static_argnums=0, tuple_args=True)
    assert "@main(%args: tuple<tensor<4x2xf32>, tensor<4x2xf32>>)" in text


def test_axis_env_groups_the_replicas():
    text = text_of(lambda x: lax.psum(x, "i"), X, axis_env=[("i", 2), ("j", 3)])
    assert "dense<[[0, 3], [1, 4], [2, 5]]>" in text and "num_replicas = 6" in text


def test_partitions_become_shardings():
    text = text_of(jnp.add, X, X, in_parts=((2, 1), None), out_parts=(1, 2))
    for sharding in ("{devices=[2,1]<=[2]}", "{replicated}", "{devices=[1,2]<=[2]}"):
        assert f'mhlo.sharding = "{sharding}"' in text
    with pytest.raises(ValueError, match="each axis"):
        text_of(jnp.sin, X, in_parts=((2,),))


def test_return_shape():
    _, shapes = wengert.xla_computation(lambda x: {"a": x.sum(0)}, return_shape=True)(X)
    assert shapes == {"a": wengert.ShapeDtypeStruct((2,), np.float32)}


def test_a_flag_chooses_the_form_of_cumulative_sums():
    assert "reduce_window" in text_of(jnp.cumsum, X)
    with wengert.jax2tf_associative_scan_reductions(True):
        assert "reduce_window" not in text_of(jnp.cumsum, X)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("debug_callback", lambda x: wengert.debug.print("{}", x)),
        ("eig", lambda x: jnp.linalg.eigvals(x[:2])),
        ("rbg", lambda x: wengert.random.split(wengert.random.key(0, impl="rbg"))),
    ],
)
def test_what_cannot_be_lowered_is_named(name, function):
    with pytest.raises(NotImplementedError, match=name):
        text_of(function, X)
