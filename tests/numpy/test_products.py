import numpy as np
import pytest
from numpy.testing import assert_allclose
from optable import complexes, floats, ints, row, table

import wengert
import wengert.numpy as jnp
from wengert import lax


def rows(names, *args, **kwargs):
    return [row(name, getattr(np, name), *args, **kwargs) for name in names.split()]


def bounded(*shape):
    return floats(*shape, low=-1)


ROWS = [
    *rows("matmul dot", floats(2, 3, 4), floats(4, 5)),
    *rows("matmul dot", floats(4), floats(2, 4, 3)),
    *rows("matmul", floats(2, 1, 3, 2, 4), floats(5, 3, 4, 2)),
    *rows("inner outer kron", floats(2, 3), floats(3)),
    *rows("vdot", complexes(2, 3), complexes(3, 2)),
    *rows("vecdot", complexes(3, 2), complexes(3, 1), axis=0),
    row("matvec", lambda a, v: (a * v[..., None, :]).sum(-1), floats(2, 3, 4), floats(4)).without(
        "edges"
    ),
    row("vecmat", lambda v, a: v.conj() @ a, complexes(2, 3), complexes(3, 4)),
    *rows("tensordot", floats(2, 3, 4), floats(3, 4, 2)),
    *rows("tensordot", ints(2, 3, 4), ints(4, 2), ([0, -1], [1, 0])),
    row("cross", np.cross, floats(3, 2), floats(3, 2), axis=0).without("weak"),
    *rows("einsum", "bqhd,bkhd->bhqk", floats(2, 3, 2, 4), floats(2, 5, 2, 4)),
    *rows("einsum", "...ij,...j", floats(2, 1, 3, 4), floats(5, 4)),
    *rows("einsum", "iij,jk,kl->li", bounded(2, 2, 3), bounded(3, 4), bounded(4, 2)),
    *rows("einsum", floats(2, 3, 2), [7, ..., 3]),
]
test_rows, test_sweep = table(jnp, ROWS)


def test_random_einsums():
    rng, sizes = np.random.default_rng(0), dict(zip("abcdE", (2, 3, 1, 4, 2)))
    for _ in range(150):
        terms = [
            "".join(rng.choice(list(sizes), rng.integers(4))) for _ in range(rng.integers(1, 5))
        ]
        used = rng.permutation(sorted(set("".join(terms))))
        result = "->" + "".join(used[: rng.integers(len(used) + 1)])
        subscripts = ",".join(terms) + result * rng.integers(2).item()
        operands = [rng.integers(-3, 4, [sizes[label] for label in term]) for term in terms]
        got = jnp.einsum(subscripts, *operands, optimize=["auto", False, True][rng.integers(3)])
        assert_allclose(got, np.einsum(subscripts, *operands), err_msg=subscripts)


def test_einsum_chooses_the_cheap_order():
    square, vector = jnp.ones((30, 30)), jnp.ones(30)
    jaxpr = wengert.make_jaxpr(lambda *xs: jnp.einsum("ij,jk,k", *xs))(square, square, vector)
    assert all(v.aval.ndim == 1 for eqn in jaxpr.eqns for v in eqn.outvars)
    path, _ = jnp.einsum_path("ij,jk,k", square, square, vector)
    assert path == [(1, 2), (0, 1)]
    assert_allclose(jnp.einsum("ij,jk,k", square, square, vector, optimize=path), 900)


def test_preferred_element_type_avoids_overflow():
    x = jnp.full((1, 4), 100, jnp.int8)
    assert jnp.matmul(x, x.T, preferred_element_type=jnp.int32) == 40_000
    assert jnp.einsum("ij,ij,kj->", x, x, x, preferred_element_type=jnp.int32) == 4_000_000


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x: x @ x, TypeError),
        (lambda x: x @ 2.0, ValueError),
        (lambda x: jnp.einsum("ij,jk", x, x), ValueError),
        (lambda x: jnp.einsum("ijk", x), ValueError),
        (lambda x: jnp.einsum("ij->k", x), ValueError),
        (lambda x: jnp.einsum("ij,jk", x), ValueError),
        (lambda x: jnp.dot(x, x.T, precision="some"), ValueError),
    ],
)
def test_bad_arguments(call, error):
    with pytest.raises(error):
        call(jnp.ones((2, 3)))


def test_einsum_tells_a_custom_product_the_type_of_the_result():
    def product(a, b, *rest, preferred_element_type):
        assert preferred_element_type == np.float32
        narrow = a.astype(np.int8), b.astype(np.int8)
        return lax.dot_general(*narrow, *rest, preferred_element_type=preferred_element_type)

    assert jnp.einsum("i,i", jnp.full(3, 100.0), jnp.full(3, 2.5), _dot_general=product) == 600
