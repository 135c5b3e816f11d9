import gc
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import wengert
import wengert.numpy as jnp
from wengert._impl.ops.foreign import HostFunction, foreign_call

MODES = pytest.mark.parametrize("wrap", [lambda f: f, wengert.jit], ids=["eager", "jit"])


def on_host(function, ordered_effect=False):
    return lambda x: foreign_call(HostFunction(function, ordered_effect), [x], [x.aval])[0]


@MODES
def test_a_host_function_owns_its_operands(wrap):
    def double(x):
        x *= 2
        return [x]

    function, x = wrap(lambda x: on_host(double)(x) + x), jnp.arange(3.0)
    function(x)
    gc.collect()
    assert_array_equal(function(x), [0, 3, 6])


def test_equal_programs_call_their_own_functions():
    functions = [wengert.jit(on_host(lambda x, k=k: [x + k])) for k in (1, 2)]
    assert [f(jnp.zeros(1)).item() for f in functions * 2] == [1, 2, 1, 2]


def test_only_calls_with_an_effect_are_kept():
    seen = []

    @wengert.jit
    def program(x):
        for i, effect in enumerate([True, False, True]):
            on_host(lambda x, i=i: [seen.append(i) or x], effect)(x)

    program(jnp.zeros(1))
    assert seen == [0, 2]


@MODES
@pytest.mark.parametrize(
    "function, error, message",
    [
        (lambda x: [x[:1]], RuntimeError, "shape"),
        (lambda x: [x.astype(int)], RuntimeError, "dtype"),
        (lambda x: [x, x], RuntimeError, "number of outputs"),
        (lambda x: {}["missing"], Exception, "missing"),
    ],
)
def test_errors_reach_the_caller(wrap, function, error, message):
    with pytest.raises(error, match=message):
        wrap(on_host(function))(jnp.zeros(2))


def test_lapack_from_several_threads():
    matrices = np.random.default_rng(0).normal(size=(4, 20, 20)).astype(np.float32)
    function, results = wengert.jit(jnp.linalg.svdvals), {}

    def work(i):
        results[i] = [function(matrices[i]) for _ in range(20)]

    threads = [threading.Thread(target=work, args=(i,)) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for i, matrix in enumerate(matrices):
        assert_allclose(results[i], [np.linalg.svdvals(matrix)] * 20, atol=1e-4)


@pytest.mark.parametrize("count", [130, 1001])
def test_a_batch_of_factorisations_that_threads_share(count):
    a = np.random.default_rng(0).standard_normal((count, 12, 12), np.float32)
    a = a + a.swapaxes(1, 2)
    a[77] = np.nan
    compiled = wengert.jit(wengert.numpy.linalg.eigvalsh).lower(a).compile()
    values = np.asarray(compiled(a))
    assert "parallel_for" in compiled.llvm_ir() and np.isnan(values[77]).all()
    expected = np.linalg.eigvalsh(np.delete(a, 77, 0))
    np.testing.assert_allclose(np.delete(values, 77, 0), expected, atol=1e-4)
