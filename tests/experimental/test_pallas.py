import functools

import numpy as np
import pallas_kernels as kernels
import pytest
from numpy.testing import assert_allclose

import wengert
import wengert.numpy as jnp
from wengert.experimental import pallas as pl

normal = lambda *shape: np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)
CASES = {
    "product": (functools.partial(kernels.product, size=16), [normal(40, 32), normal(32, 50)]),
    "softmax": (kernels.softmax, [normal(70, 33)]),
    "attention": (functools.partial(kernels.attention, size=8), list(normal(3, 2, 32, 16))),
    "running_total": (kernels.running_total, [normal(9, 100)]),
    "some_rows_in_place": (kernels.some_rows_in_place, [normal(9, 5)]),
    "windows": (kernels.windows_and_column_sums, [normal(9, 5)]),
}


@pytest.mark.parametrize("is_mapped", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_a_kernel_agrees_with_the_interpreter_of_jax(name, is_mapped):
    jax, theirs = pytest.importorskip("jax"), pytest.importorskip("jax.experimental.pallas")
    (kernel, args), results = CASES[name], []
    for package, pallas in ((wengert, pl), (jax, theirs)):
        f = functools.partial(kernel, package, pallas)
        given = [np.stack([x, x / 2]) for x in args] if is_mapped else args
        results.append(package.tree.leaves((package.vmap(f) if is_mapped else f)(*given)))
    for actual, expected in zip(*results, strict=True):
        assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("kernel", "shapes", "tasks"),
    [
        (kernels.product, [(512, 512)] * 2, 16),
        (kernels.attention, [(2, 512, 64)] * 3, 8),
        (kernels.running_total, [(64, 50_000)], None),
    ],
)
def test_only_independent_steps_are_tasks(kernel, shapes, tasks):
    f = wengert.jit(functools.partial(kernel, wengert, pl))
    text = f.lower(*map(jnp.zeros, shapes)).compile().loop_ir()
    assert f"parallel scan {tasks}" in text if tasks else "parallel" not in text


def test_a_kernel_has_a_gradient():
    x, y = CASES["product"][1]
    slope = wengert.grad(lambda x: kernels.product(wengert, pl, x, y[:, :48], 8).sum())(x)
    assert_allclose(slope, np.tile(y[:, :48].sum(1), (40, 1)), atol=1e-4)


def test_masks_loops_and_a_grid_that_is_traced():
    def kernel(x_ref, out_ref):
        part, inside = pl.ds(4 * pl.program_id(0), 4), 4 * pl.program_id(0) + jnp.arange(4) < 6
        x = pl.load(x_ref, part, mask=inside, other=0)
        pl.store(
            out_ref, part, pl.loop(1, 6, init_carry=x, step=2)(lambda i, y: y * i), mask=inside
        )

    x = jnp.arange(6.0)
    f = wengert.jit(lambda n: pl.pallas_call(kernel, x, grid=n)(x))
    assert_allclose(f(2), 15 * np.arange(6))
    assert np.isnan(f(1)).tolist() == [False] * 4 + [True] * 2


def test_mistakes_are_named():
    x, copy = jnp.zeros((4, 4)), lambda x_ref, out_ref: out_ref.set(x_ref[...])
    for kernel, options, message in [
        (copy, {"in_specs": [pl.BlockSpec((2,))]}, "Block shape for input 0"),
        (copy, {"in_specs": [pl.BlockSpec()] * 2}, "in_specs"),
        (copy, {"grid": 2, "in_specs": [pl.BlockSpec((4, 4), lambda i: i)]}, "must return 2"),
        (copy, {"input_output_aliases": {1: 0}}, "1 inputs"),
        (lambda x_ref, out_ref: x_ref[...], {}, "return None"),
        (lambda *refs: pl.program_id(0), {}, "no grid axis 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            pl.pallas_call(kernel, x, **options)(x)
