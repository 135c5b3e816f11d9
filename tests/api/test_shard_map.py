import numpy as np
import pytest
from collective_references import check_collectives
from numpy.testing import assert_allclose, assert_array_equal

import wengert
import wengert.numpy as jnp
from wengert import P, lax, shard_map
from wengert._impl.base import config
from wengert.experimental.shard_map import shard_map as older_shard_map

X = np.arange(32, dtype=np.float32).reshape(8, 4) / 8


@pytest.fixture
def mesh():
    with config.num_cpu_devices(8):
        yield wengert.make_mesh((4, 2), ("x", "y"))


def test_collectives_over_two_mesh_axes(mesh):
    spec = P(("y", "x"))
    check_collectives(
        lambda f: shard_map(
            wengert.vmap(f), mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False
        ),
        8,
        name=("y", "x"),
    )


@pytest.mark.parametrize("spec", [P("x", "y"), P("y", "x"), P(("y", "x")), P(None, "y"), P()])
def test_each_device_gets_the_block_that_its_sharding_names(mesh, spec):
    blocks = shard_map(lambda x: x[None, None], mesh=mesh, in_specs=spec, out_specs=P("x", "y"))(X)
    places = wengert.NamedSharding(mesh, spec).devices_indices_map(X.shape)
    for position, device in np.ndenumerate(mesh.devices):
        assert_array_equal(blocks[position], X[places[device]])


def test_matrix_product_and_its_gradients(mesh):
    @shard_map(mesh=mesh, in_specs=(P("x", "y"), P("y")), out_specs=P("x"))
    def product(a, b):
        return lax.psum(a @ b, "y")

    b = X[:4, :3]
    assert_allclose(product(X, b), X @ b)
    assert product(X, b).sharding == wengert.NamedSharding(mesh, P("x"))
    da, db = wengert.jit(wengert.grad(lambda a, b: (product(a, b) ** 2).sum() / 2, (0, 1)))(X, b)
    assert_allclose(da, X @ b @ b.T, 1e-5)
    assert_allclose(db, X.T @ X @ b, 1e-5)


@pytest.mark.parametrize(
    "check_vma, prepare, reduce, factor",
    [
        (True, lambda w: w, lambda loss: loss, "total"),
        (True, lambda w: w, lambda loss: lax.psum(loss, "x"), "total"),
        (True, lambda w: lax.pvary(w, "x"), lambda loss: lax.psum(loss, "x"), "own"),
        (False, lambda w: w, lambda loss: loss, "own"),
    ],
)
def test_gradient_inside_is_summed_where_its_argument_is_shared(
    mesh, check_vma, prepare, reduce, factor
):
    def f(w, x):
        gradient = wengert.jit(wengert.grad(lambda w: reduce((w**2 * x).sum())))
        return lax.scan(lambda w, _: (w, gradient(w)), prepare(w), length=1)[1]

    mapped = shard_map(f, mesh=mesh, in_specs=(P(), P("x")), out_specs=P("x"), check_vma=check_vma)
    own = 6 * X.reshape(4, -1).sum(1)
    assert_allclose(mapped(3.0, X), own if factor == "own" else [own.sum()] * 4, 1e-6)


def test_custom_rule_that_differentiates_is_summed_once(mesh):
    plain = lambda w, x: (w**2 * x).sum()
    custom = wengert.custom_vjp(plain)
    custom.defvjp(lambda *args: (plain(*args), args), lambda a, t: wengert.vjp(plain, *a)[1](t))
    total = lambda w, x: lax.psum(custom(w, x), "x")
    over = shard_map(mesh=mesh, in_specs=(P(), P("x")), out_specs=P())
    assert_allclose(over(wengert.grad(total))(3.0, X), 6 * X.sum())
    assert_allclose(wengert.grad(over(total))(3.0, X), 6 * X.sum())


def test_current_mesh_inferred_specs_nesting_and_static_arguments(mesh):
    def outer(x):
        assert x.shape == (2, 4) and wengert.sharding.get_abstract_mesh().manual_axes == ("x",)
        inner = lambda x, how: getattr(lax, how)(x, ("x", "y"))
        return shard_map(inner, in_specs=(P(None, "y"), None), out_specs=P())(x, "psum")

    with wengert.set_mesh(mesh):
        x = wengert.device_put(X, P("x", "y"))
        result = shard_map(outer, axis_names={"x"}, out_specs=P())(x)
    assert_allclose(result, X.reshape(4, 2, 2, 2).sum((0, 2)))
    assert wengert.sharding.get_abstract_mesh().empty


def test_closure_under_grad_and_vmap(mesh):
    scaled = lambda w: older_shard_map(lambda x: jnp.sin(w * x), mesh, P("x"), P("x"))(X).sum()
    w = np.array([0.5, 2.0])
    expected = [(X * np.cos(value * X)).sum() for value in w]
    assert_allclose(wengert.vmap(wengert.grad(scaled))(w), expected, 1e-4)


@pytest.mark.parametrize(
    "in_specs, out_specs, message",
    [
        (P("x"), P(), "requires replication over the axis 'x'"),
        (P(None, ("x", "y")), P(), "not evenly divisible"),
        (P("z"), P(), "must name only axes"),
        (P(), P(None, None, "x"), "too long"),
        ((P(), P()), P(), "tree prefix"),
    ],
)
def test_errors(mesh, in_specs, out_specs, message):
    with pytest.raises(ValueError, match=message):
        shard_map(jnp.sin, mesh=mesh, in_specs=in_specs, out_specs=out_specs)(X)
