"""Behaviour that Equinox and the libraries built on it rely on."""

from dataclasses import dataclass

import numpy as np
import pytest

import wengert as jax
import wengert.numpy as jnp
from wengert import lax


def test_python_scalars_among_residuals_stay_python_scalars():
    f = jax.custom_vjp(lambda x: x)
    f.defvjp(
        lambda x: (x, (True, x, 3)),
        lambda kept, g: (g * kept[1] * len(range(kept[2])) if kept[0] is True else None,),
    )
    assert jax.jit(jax.vmap(jax.grad(f)))(jnp.array([2.0])).tolist() == [6]


def test_a_struct_stands_for_an_array_in_eval_shape_and_typeof():
    struct = jax.ShapeDtypeStruct((2, 3), np.int8)
    assert jax.eval_shape(lambda: [struct]) == [struct]
    assert jax.typeof(struct) == jax.ShapedArray((2, 3), np.int8)


def test_wrappers_show_the_fields_of_a_callable_dataclass():
    @dataclass
    class Scale:
        factor: int
        __name__ = None

        def __call__(self, x):
            return self.factor * x

    mapped = jax.vmap(Scale(2))
    assert mapped.factor == 2 and mapped(jnp.ones(1)) == 2


def test_float0_gradients_can_be_compared():
    gradient = jax.jit(jax.grad(lambda n: 1.0, allow_int=True))(jnp.arange(2))
    assert (gradient == np.zeros(2, jax.float0)).tolist() == [True, True]


def test_an_unusable_donation_and_an_impossible_option_are_reported():
    with pytest.warns(UserWarning, match=r"not usable: float32\[3\]"):
        jax.jit(jnp.sum, donate_argnums=0)(jnp.ones(3))
    with pytest.raises(jax.errors.JaxRuntimeError, match="No such compile option"):
        jax.jit(jnp.sin).lower(1.0).compile({"not an option": 1})


def test_a_stopped_constant_linearises_as_a_traced_value_does():
    def residual_count(scale):
        _, linear = jax.linearize(lambda x: lax.stop_gradient(scale) * x, jnp.ones(2))
        return len(jax.make_jaxpr(linear)(jnp.ones(2)).consts)

    assert jax.jit(lambda x: residual_count(x) == residual_count(jnp.array(0.0)))(1.0)
