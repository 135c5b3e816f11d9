import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optable import custom, floats, ints, row, table

import wengert
import wengert.numpy as jnp


def rows(names, *args, **kwargs):
    return [row(name, getattr(np, name), *args, **kwargs) for name in names.split()]


def bounded(*shape):
    return floats(*shape, low=-1)


def padded_polydiv(u, v):
    quotient, rest = np.polydiv(u, v)
    return quotient, np.pad(rest, (len(u) - len(rest), 0))


GRID = custom(lambda rng: np.cumsum(rng.uniform(0.3, 0.6, 5)) - 1)
ROWS = [
    *rows("diff", floats(3, 5), 2, axis=1, prepend=0, append=floats(3, 2)),
    *rows("ediff1d", floats(2, 3), floats(2), floats()),
    *rows("gradient", bounded(3, 4), 0.5),
    *rows("gradient", bounded(2, 5), GRID, axis=1),
    row("gradient", np.gradient, bounded(5), GRID, edge_order=2).without("dtypes"),
    *rows("trapezoid", floats(5, 2), GRID, axis=0),
    *rows("trapezoid", ints(2, 5), dx=0.5),
    *rows("unwrap", floats(9, 2, low=-9, high=9), axis=0),
    *rows("unwrap", ints(20), period=4),
    *rows("interp", floats(3, 4), GRID, bounded(5), right=7.0),
    *rows("interp", floats(9, low=-9, high=9), GRID, bounded(5), period=3.0),
    *rows("polyval polyadd polysub polymul", bounded(4), bounded(3)),
    *rows("polyval", bounded(20), bounded(3)),
    row("polydiv", padded_polydiv, bounded(5), floats(3, low=1)).without("edges", "weak"),
    *rows("polyder", bounded(5), 2),
    *rows("polyint", bounded(3), 2, bounded(2)),
    *rows("poly vander", bounded(4)),
    row("polyfit", np.polyfit, GRID, bounded(5, 2), 2, w=floats(5, low=1), cov=True).within(1e-3),
    row("roots", lambda p, strip_zeros: np.roots(p), floats(4, low=1), strip_zeros=False)
    .via(lambda f, p, **options: (f(p, **options) ** 3).sum().real)
    .without("second", "edges")
    .within(1e-4),
    *rows("apply_along_axis", lambda v: v[:2, None] * v[None], 1, floats(2, 3, 4)),
    *rows("apply_over_axes", lambda x, axis: x.sum(axis), floats(2, 3, 4), (0, 2)),
    row("vectorize", np.vectorize, floats(2, 1, 3, 4), floats(5, 4)).via(
        lambda f, a, v: f(lambda a, v: (a @ v, v.sum()), signature="(n,m),(m)->(n),()")(a, v)
    ),
]
test_rows, test_sweep = table(jnp, ROWS)


def test_interp_extrapolates_and_takes_one_point():
    xp, fp = jnp.array([0.0, 1, 2]), jnp.array([0.0, 1, 3])
    assert_allclose(jnp.interp(jnp.array([-1, 3]), xp, fp, "extrapolate", "extrapolate"), [-1, 5])
    assert_array_equal(jnp.interp(jnp.array([-1, 2, 3]), xp[2:], fp[2:], left=9), [9, 3, 3])


def test_leading_zeros_of_polynomials():
    p = jnp.array([0.0, 1, 2])
    assert_allclose(jnp.roots(p), [-2])
    assert_allclose(jnp.roots(p, strip_zeros=False), [-2, np.nan])
    assert_array_equal(jnp.polymul(p, p, trim_leading_zeros=True), [1, 4, 4])
    assert_array_equal(jnp.polydiv(jnp.array([1, 4, 5]), p[1:], trim_leading_zeros=True)[1], [1])


def test_vectorize_passes_excluded_arguments_through():
    def scale(x, how, *, offset):
        assert x.shape == ()
        return {"double": 2 * x}[how] + offset

    vectorized = jnp.vectorize(scale, excluded={1})
    assert_array_equal(vectorized(jnp.ones((1, 2)), "double", offset=1), [[3, 3]])
    assert wengert.grad(lambda x: vectorized(x, "double", offset=1))(1.0) == 2


@pytest.mark.parametrize("transform", [lambda f: f, wengert.jit])
def test_a_mask_of_booleans_removes_what_is_not_finite(transform):
    x, mask = jnp.array([np.inf, np.nan, 2.0]), np.array([False, False, True])
    assert_array_equal(transform(jnp.multiply)(x, mask), [0, 0, 2])
    assert_array_equal(
        transform(lambda x: mask * jnp.stack([x, 1j * x]))(x), [[0, 0, 2], [0, 0, 2j]]
    )
    assert_array_equal(transform(lambda m: -np.inf * m)(jnp.asarray(mask)), [0, 0, -np.inf])
    assert_array_equal(transform(wengert.grad(lambda x: (x * mask).sum()))(x), [0, 0, 1])
    assert_array_equal(transform(jnp.multiply)(x, mask * 1.0), [np.nan, np.nan, 2])
    assert (2.0 * jnp.asarray(mask)).weak_type and (x.astype(np.float16) * mask).dtype == np.float16


def test_text_is_read_as_numbers_only_with_a_dtype():
    assert_array_equal(jnp.float32(["1.5", "2"]), [1.5, 2])
    assert_array_equal(jnp.asarray(np.array(["7"]), int), [7])
    with pytest.raises(TypeError, match="not a valid JAX array type"):
        jnp.array(["1.5"])


def test_a_masked_array_is_read_only_if_nothing_is_masked():
    assert_array_equal(jnp.array(np.ma.array([1.0, 2.0], mask=[0, 0])), [1, 2])
    with pytest.raises(ValueError, match="masked arrays"):
        jnp.array(np.ma.array([1.0, 2.0], mask=[0, 1]))
