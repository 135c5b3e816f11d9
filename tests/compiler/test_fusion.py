"""What the compiler makes of typical programs, by counting kernels, copies and bytes."""

import re

import numpy as np
import pytest

import wengert
import wengert.numpy as jnp
from wengert import lax


def compiled(function, *shapes):
    """The executable for float32 arguments of these shapes, checked against the evaluator."""
    numbers = np.random.default_rng(0)
    arguments = [jnp.asarray(numbers.standard_normal(shape, np.float32)) for shape in shapes]
    with wengert.enable_checks(True):
        program = wengert.jit(function).lower(*arguments).compile()
    with wengert.disable_jit():
        expected = function(*arguments)
    for x, y in zip(*map(wengert.tree.leaves, (program(*arguments), expected)), strict=True):
        np.testing.assert_allclose(x, y, rtol=2e-4, atol=2e-5 * np.abs(y).max())
    return program.runtime_executable()


def copies_in_loops(executable):
    """The sizes of the large copies that run at each step of a loop."""
    sizes = re.findall(r"^ {4,}\w+:\w+\[(\d+)\] = copy", executable.loop_ir(), re.MULTILINE)
    return [int(size) for size in sizes if int(size) > 64]


@pytest.mark.parametrize(
    "function",
    [
        wengert.nn.gelu,
        lambda x: (jnp.exp(x) + 1, jnp.exp(x) * x),
        lambda x: jnp.pad(x[::-1, 1:], ((0, 0), (1, 0))) + x,
        lambda x: x - jnp.roll(x, 1, 0) - jnp.roll(x, -1, 1),
        lambda x: (jnp.tanh(x).sum(1), (x * x).sum(1)),
        lambda x: x + wengert.random.normal(wengert.random.key(0), x.shape),
    ],
    ids=["chain", "shared", "slices", "rolls", "two sums", "random"],
)
def test_one_kernel_and_no_temporary(function):
    executable = compiled(function, (300, 500))
    assert (executable.kernel_count, executable.temporary_bytes) == (1, 0)


def test_row_wise_chains_keep_their_intermediates_by_tile():
    def loss(x, target):
        return (wengert.nn.softmax(wengert.nn.standardize(x)) * target).sum()

    executable = compiled(wengert.grad(loss), (1024, 512), (1024, 512))
    assert executable.loop_ir().count("group of") == 1
    assert executable.temporary_bytes == 0


def test_per_example_gradients_are_never_stored():
    def mean_clipped(x, cotangent):
        gradients = x[:, :, None] * cotangent[:, None]
        norms = jnp.sqrt((gradients**2).sum((1, 2), keepdims=True))
        return (gradients / jnp.maximum(norms, 1)).mean(0)

    one_gradient = 4 * 100 * 90  # each of 16 tasks has a total of its own
    assert compiled(mean_clipped, (128, 100), (128, 90)).temporary_bytes < 17 * one_gradient


def test_transposed_operands_of_a_product_are_not_copied():
    executable = compiled(lambda a, b: (a.T @ b.T).T, (200, 300), (100, 200))
    assert (executable.kernel_count, executable.temporary_bytes) == (1, 0)


@pytest.mark.parametrize("shape", [(130, 67), (8, 1031), (1031, 9), (3, 50, 70), (1000, 700)])
def test_large_transposes_turn_blocks_over(shape):
    assert "= transpose(" in compiled(lambda x: jnp.swapaxes(x, -1, -2) + 1, shape).loop_ir()


def test_small_loops_run_in_registers():
    def simulate(y, a):
        return lax.fori_loop(0, 20, lambda _, y: jnp.tanh(a @ y) + y[::-1] / 2, y)

    executable = compiled(simulate, (4,), (4, 4))
    assert (executable.kernel_count, executable.temporary_bytes) == (0, 0)


@pytest.mark.parametrize(
    "step",
    [
        lambda i, x: x.at[i].add(x[i - 1]),
        lambda i, x: x.at[jnp.stack([i, i + 2]), 3].set(1.0),
        lambda i, x: lax.cond(i % 2, lambda x: x.at[i].set(0.0), lambda x: x, x),
        lambda i, x: lax.fori_loop(0, i, lambda j, x: x.at[i, j].multiply(2), x),
        lambda i, x: x * 0.5 + x[0].sum(),
        lambda i, x: x - 0.1 * jnp.outer(x[:, i], x[i]),
    ],
    ids=["row", "scatter", "in a branch", "in an inner loop", "elementwise", "elimination"],
)
def test_loops_update_their_carry_in_place(step):
    executable = compiled(lambda x: lax.fori_loop(0, 5, step, x), (40, 100))
    assert copies_in_loops(executable) == []
    assert executable.temporary_bytes < 40 * 100


def test_swapped_carries_keep_their_values():
    compiled(
        lambda x, y: lax.fori_loop(0, 3, lambda i, c: (c[1].at[i].add(1), c[0]), (x, y)),
        (99,),
        (99,),
    )


def test_a_scan_stacks_in_place():
    executable = compiled(
        lambda xs: lax.scan(lambda c, x: (c + x, jnp.sin(c)), xs[0], xs)[1], (30, 200)
    )
    assert copies_in_loops(executable) == []


def test_a_value_that_is_stacked_twice_is_stored_once():
    def twice(xs):
        first, second = lax.scan(lambda c, x: (c + x, (c * 2, c * 2)), xs[0], xs)[1]
        return first + second[::-1]

    assert compiled(twice, (1000,)).temporary_bytes < 2 * 4000


def test_temporaries_share_the_arena():
    def chain(x, w):
        for _ in range(12):
            x = jnp.tanh(x @ w / 20)
        return x

    assert compiled(chain, (50, 300), (300, 300)).temporary_bytes <= 2.1 * 4 * 50 * 300


def test_a_batched_while_loop_runs_a_vector_at_a_time():
    def halve(x):
        return lax.while_loop(lambda x: x > 0.01, lambda x: x / 2, x)

    assert "parallel scan" in compiled(wengert.vmap(halve), (1003,)).loop_ir()


def test_long_programs_become_several_functions():
    def chain(x):
        for i in range(1200):
            x = x[::-1] * 0.5 + i % 7
        return x

    with wengert.disable_rewrites("share_repeats"):
        assert compiled(chain, (5,)).llvm_ir().count("define ") > 2


def test_a_value_has_the_same_bits_wherever_it_is_computed():
    x = jnp.linspace(-3e9, 3e9, 30_000).reshape(100, 300)
    assert np.isfinite(wengert.jit(lambda x: wengert.nn.softmax(x * 1.1 + 0.3))(x)).all()


@pytest.mark.parametrize("shape", [(300_007,), (5003, 70), (70, 5003)])
def test_sums_do_not_depend_on_the_thread_count(shape):
    x = jnp.asarray(np.random.default_rng(0).standard_normal(shape, np.float32))
    sums, results = wengert.jit(lambda x: (jnp.exp(x).sum(), jnp.exp(x).sum(0))), []
    try:
        for count in (1, 2, 8):
            wengert.config.update("wengert_num_threads", count)
            results.append([total.tobytes() for total in sums(x)])
    finally:
        wengert.config.update("wengert_num_threads", None)
    assert results[0] == results[1] == results[2]


def test_an_updated_carry_is_not_overwritten_by_an_inner_loop_that_starts_from_it():
    def step(i, carry):
        x = carry[0].at[i].add(1.0)
        return x, lax.fori_loop(0, 2, lambda _, y: y * 2, x).sum()

    compiled(lambda x: lax.fori_loop(0, 3, step, (x, 0.0)), (99,))


@pytest.mark.parametrize("position", [lambda i: i, lambda i: i + jnp.arange(2)])
def test_an_update_that_may_be_discarded_stays_in_place(position):
    def fill(x):
        def step(i, x):
            return jnp.where(x[i] > 0, x.at[position(i)].set(-1.0), x)

        return lax.fori_loop(0, 50, step, x)

    executable = compiled(fill, (5000,))
    assert executable.temporary_bytes < 5000 and not copies_in_loops(executable)


@pytest.mark.parametrize("shape", [(200,), (5000,), (64, 48), (64, 100), (64, 1000)], ids=str)
def test_a_sum_has_the_same_bits_whatever_it_is_fused_with(shape):
    sums = lambda x: ((x * x).sum(-1), x.sum(-1))
    costly = lambda x: jnp.tanh(jnp.exp(x)) * jnp.sin(x)
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    terms, fused = wengert.jit(lambda x: (terms := costly(x), sums(terms)))(x)
    np.testing.assert_array_equal(fused, wengert.jit(sums)(terms))


@pytest.mark.parametrize("length", [2, 3, 6])
def test_a_stencil_swaps_two_buffers(length):
    def smooth(u, weight):
        u = weight * (jnp.roll(u, 1, 0) + jnp.roll(u, -1, 1))
        return u, u[3].sum()

    def run(u, weights):
        return lax.scan(smooth, u, weights, reverse=True)

    assert copies_in_loops(compiled(run, (40, 100), (length,))) == []
    compiled(lambda u, w: lax.scan(run, u, w), (40, 100), (length, 5))


def test_a_function_of_repeated_rows_is_computed_once_for_each():
    def f(x, rows):
        return jnp.exp(-2 * abs(x[rows]))

    x, rows = np.linspace(-1, 1, 800, dtype="f").reshape(100, 8), np.arange(5000) % 110 - 5
    program = wengert.jit(f).lower(x, rows).compile()
    assert "exp" not in program.loop_ir().split("n0 < 5000")[-1]
    np.testing.assert_allclose(program(x, rows), np.exp(-2 * abs(x[rows.clip(max=99)])), rtol=1e-6)
