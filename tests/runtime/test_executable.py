"""Donation, the cache of whole programs, and running without a native back end."""

import os
import subprocess
import sys

import numpy as np
import pytest

import wengert
import wengert.numpy as jnp
from wengert import lax
from wengert._impl.compiler import pipeline


@pytest.fixture
def compilations(monkeypatch):
    calls, compile_jaxpr = [], pipeline.compile_jaxpr
    monkeypatch.setattr(pipeline, "compile_jaxpr", lambda *a: calls.append(a) or compile_jaxpr(*a))
    return calls


def test_programs_that_differ_only_in_large_constants_share_code(compilations):
    for scale in (1.0, 2.0, 3.0):
        table = jnp.arange(1003.0) * scale
        total = lax.fori_loop(0, 1003, lambda i, s, table=table: s + table[i], table[7])
        assert total == scale * (1003 * 501 + 7)
    assert len(compilations) == 1


def test_small_constants_and_shared_constants_tell_programs_apart():
    x, big, other = jnp.zeros(100), jnp.arange(100.0), jnp.ones(100)
    for a, b in [(big, big), (big, other), (2.0, 2.0), (2.0, -2.0), (big[:9].sum(), 0.0)]:
        result = wengert.jit(lambda x, a=a, b=b: (x + a) * 2 - (x + b))(x)
        np.testing.assert_array_equal(result, np.zeros(100) + 2 * np.asarray(a) - np.asarray(b))


def test_an_argument_that_is_donated_and_also_read_stays_right():
    shift = wengert.jit(lambda x, y: x + y[::-1], donate_argnums=0)
    x = jnp.arange(1000.0)
    np.testing.assert_array_equal(shift(x, x), np.full(1000, 999.0))


def test_a_returned_numpy_argument_is_not_shared_with_the_caller():
    identity, data = wengert.jit(lambda x: x), np.zeros(100, np.float32)
    results = [identity(data) for _ in range(4)]
    data += 1
    assert not np.any(results)


def run(code, **environment):
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done


def test_a_warm_start_does_not_import_the_compiler(tmp_path):
    code = (
        "import sys, wengert, wengert.numpy as jnp\n"
        "f = wengert.jit(lambda x: jnp.linalg.cholesky(x @ x.T * 4).trace())\n"
        "print(f(jnp.eye(90)), 'wengert._impl.compiler.pipeline' in sys.modules)"
    )
    printed = [run(code, WENGERT_CACHE_DIR=str(tmp_path)).stdout for _ in range(2)]
    assert printed == ["180.0 True\n", "180.0 False\n"]


def test_without_llvmlite_jit_warns_once_and_runs_on_numpy():
    done = run(
        "import sys; sys.modules['llvmlite'] = None\n"
        "import wengert\n"
        "loop = lambda x: wengert.lax.fori_loop(0, 3, lambda i, y: y * x, 1.0)\n"
        "print(wengert.jit(wengert.grad(loop))(2.0), wengert.jit(loop)(2.0))"
    )
    assert done.stdout == "12.0 8.0\n"
    assert done.stderr.count("no native back end") == 1
