"""Small eager operations go straight to NumPy, and must mean what their traced forms mean."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import wengert
import wengert.numpy as jnp

FUNCTIONS = [
    lambda m, v: m.at[1].set(v),
    lambda m, v: m.at[-1, ::2].add(2),
    lambda m, v: m.at[..., None, 0].multiply(v[0]),
    lambda m, v: m.at[1, 2].subtract(v[1]),
    lambda m, v: m.at[7].set(v),
    lambda m, v: m.at[-1].set(v, wrap_negative_indices=False),
    lambda m, v: jnp.where(v > 1, v, 0.5),
    lambda m, v: m.sum(-1, keepdims=True) + v,
    lambda m, v: m.max(()),
    lambda m, v: jnp.stack([v, v], -1),
    lambda m, v: v @ m @ v,
    lambda m, v: jnp.linalg.norm(m),
    lambda m, v: jnp.linalg.solve(m, v),
    lambda m, v: jnp.linalg.inv(m),
    lambda m, v: jnp.linalg.cholesky(m),
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_short_paths_agree_with_tracing(function):
    values = np.array([[9, 1, 2], [3, 8, 1], [0, 2, 7]]), np.array([1, 2, 3])
    operands = [[jnp.asarray(x, dtype) for x in values] for dtype in ("f4", "i4", "c8")]
    operands.append([jnp.full(x.shape, 1.0) * wengert.lax.full_like(1.0, 2) for x in values])
    for i, (m, v) in enumerate(operands):
        got = function(m, v)
        assert got.aval == wengert.make_jaxpr(function)(m, v).out_avals[0]
        if i == 0:
            assert_allclose(got, wengert.jit(function)(m, v), rtol=1e-5)
            assert_array_equal(m, values[0])


def test_short_paths_give_special_values_without_warnings(recwarn):
    huge = jnp.full(2, 3e38, "f4")
    assert_array_equal(huge.at[0].add(huge[1]), [np.inf, huge[1]])
    assert not np.isfinite(jnp.linalg.inv(jnp.ones((2, 2)))).any()
    assert not recwarn.list


def test_short_paths_are_checked_for_nans():
    x = jnp.array([np.inf])
    with wengert.debug_nans(True), pytest.raises(FloatingPointError):
        x.at[0].subtract(x[0])


def test_complex_expm1_at_infinities():
    z = np.array([complex(-np.inf, 1), complex(np.inf, 0), complex(-np.inf, np.nan)], "c8")
    assert_array_equal(jnp.expm1(z), [-1, np.inf, -1])
