"""Libraries for C, which real C programs link with, and pointers within the process."""

import ctypes
import ctypes.util
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy
import scipy.integrate
from numpy.testing import assert_allclose

import wengert
import wengert.numpy as jnp
from wengert import deploy, lax

RNG = np.random.default_rng(0)
normal = lambda *shape: RNG.standard_normal(shape, np.float32)
WEIGHTS = normal(400, 400)


def needs(*programs):
    missing = [x for x in programs if not shutil.which(x)] + ["Linux"] * (sys.platform != "linux")
    return pytest.mark.skipif(bool(missing), reason=f"needs {missing}")


def rollout(x):
    return lax.fori_loop(0, 50, lambda _, y: y + 0.02 * jnp.sin(y[::-1] * x), x).sum()


def factor(a):
    s = a @ a.T + jnp.eye(len(a))
    return jnp.linalg.cholesky(s), jnp.linalg.eigh(s)[0], abs(jnp.linalg.qr(a)[1])


JOBS = {
    "product": (lambda x: x @ jnp.tanh(WEIGHTS), [normal(200, 400)]),
    "slope": (wengert.grad(rollout), [normal(100)]),
    "solve": (jnp.linalg.solve, [normal(20, 20) + 9 * np.eye(20, dtype="f"), normal(20, 3)]),
    "draw": (
        lambda s: jnp.sort(wengert.random.normal(wengert.random.key(s), (999,))),
        [np.int32(7)],
    ),
    "factor": (factor, [normal(9, 9)]),
    "pass_on": (lambda x: (x, 3, jnp.fft.fft(x)), [normal(32, 64)]),
}
MAIN = Path(__file__).with_name("main.c").read_text()


def check_library(folder, jobs, cc="cc", runner=(), libraries=(), **options):
    lowered = {name: wengert.jit(f).lower(*args) for name, (f, args) in jobs.items()}
    deploy.write_library(folder / "model", lowered, **options)
    calls, expected = "", []
    for name, (f, args) in jobs.items():
        expected += (results := [np.asarray(x) for x in wengert.tree.leaves(wengert.jit(f)(*args))])
        inputs, outputs = (
            "(size_t[]){" + "".join(f"{name}_{side}_{i}_BYTES, " for i in range(len(x))) + "0}"
            for side, x in (("INPUT", args), ("OUTPUT", results))
        )
        calls += f"both((Job){{{name}}}, {inputs}, {outputs});"
    (folder / "main.c").write_text(MAIN.replace("CALLS", calls))
    link = [cc, "-Wall", "-Werror", "main.c", "model.o", *libraries, "-lm", "-lpthread"]
    built = subprocess.run(link, cwd=folder, capture_output=True, text=True)
    assert (built.returncode, built.stderr) == (0, "")
    given = b"".join(x.tobytes() for _, args in jobs.values() for x in args)
    command = [*runner, folder / "a.out"]
    done = subprocess.run(command, input=given, env={}, capture_output=True, timeout=600)
    assert done.returncode == 0, done.stderr.decode()[:4000]
    start = 0
    for x in expected:
        actual = np.frombuffer(done.stdout, x.dtype, x.size, start).reshape(x.shape)
        assert_allclose(actual, x, rtol=1e-3, atol=1e-4 * abs(x).max())
        start += x.nbytes


@needs("cc")
def test_a_c_program_gets_the_same_results(tmp_path):
    doubled = lambda x: lax.while_loop(lambda y: y.sum() < 99, lambda y: y * 2 + x, x).sum()
    check_library(tmp_path, JOBS | {"taped": (wengert.grad(doubled), [abs(normal(3))])})


@needs("cc", "valgrind")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="it is written for x86-64")
def test_valgrind_finds_nothing(tmp_path):
    options = "-q --error-exitcode=9 --leak-check=full --errors-for-leak-kinds=definite".split()
    runner = [shutil.which("valgrind"), *options, "--show-leak-kinds=definite", "--fair-sched=yes"]
    check_library(tmp_path, JOBS, runner=runner, cpu="x86-64-v3")


@needs("aarch64-linux-gnu-gcc", "qemu-aarch64-static")
def test_a_library_for_another_processor(tmp_path):
    runner = [shutil.which("qemu-aarch64-static")]
    check_library(tmp_path, JOBS, "aarch64-linux-gnu-gcc", runner, ["-static"], cpu="aarch64")


@needs("cc")
@pytest.mark.skipif(not ctypes.util.find_library("lapack"), reason="needs the system's LAPACK")
def test_the_users_lapack(tmp_path):
    jobs = {"radius": (lambda a: abs(jnp.linalg.eigvals(a)).max(), [normal(7, 7)])}
    with pytest.raises(NotImplementedError, match="lapack=True"):
        check_library(tmp_path, jobs)
    libraries = ["-l:" + ctypes.util.find_library(x) for x in ("lapack", "blas")]
    check_library(tmp_path, jobs | {"factor": JOBS["factor"]}, libraries=libraries, lapack=True)


@needs("cc", "nm")
def test_a_controller_is_small_and_needs_no_thread_or_heap(tmp_path):
    def control(x, a, b):
        step = lambda _, p: jnp.eye(8) + a.T @ p @ (a - b @ gain(p))
        gain = lambda p: jnp.linalg.solve(jnp.eye(2) + b.T @ p @ b, b.T @ p @ a)
        return jnp.clip(-gain(lax.fori_loop(0, 20, step, jnp.eye(8))) @ x, -9, 9)

    jobs = {"control": (control, [normal(8), normal(8, 8) / 4, normal(8, 2)])}
    check_library(tmp_path, jobs | {"slope": JOBS["slope"]}, threads=False)
    assert (tmp_path / "model.o").stat().st_size < 100_000
    needed = subprocess.check_output(["nm", "-u", tmp_path / "model.o"], text=True)
    assert "pthread" not in needed and "alloc" not in needed


@needs("cc")
def test_users_names_stay_text(tmp_path):
    hostile = "x */ int y; /* \\\n#error ??/ é"
    lowered = wengert.jit(lambda tree: tree).lower({hostile: 1.0})
    deploy.write_library(tmp_path / "a b", {"same": lowered})
    subprocess.run(
        ["cc", "-fsyntax-only", "-Werror", "-trigraphs", tmp_path / "a b.h", "-w"], check=True
    )
    assert "int y; <U+002F><U+002A>" in (tmp_path / "a b.h").read_text()
    for name in ("int", "a-b", "f(){}", "", "malloc", "memcpy"):
        with pytest.raises(ValueError, match="name"):
            deploy.write_library(tmp_path / "other", {name: lowered})
    assert not list(tmp_path.glob("other*"))


def test_a_callback_is_refused_by_name(tmp_path):
    def my_lookup(x):
        return x

    lowered = wengert.jit(lambda x: wengert.pure_callback(my_lookup, x, x)).lower(1.0)
    for make in (deploy.function_pointer, lambda x: deploy.write_library(tmp_path, {"f": x})):
        with pytest.raises(NotImplementedError, match="pure_callback of my_lookup"):
            make(lowered)


def test_a_pointer_is_called_from_several_threads():
    f, (x,) = JOBS["product"]
    pointer = deploy.function_pointer(wengert.jit(f).lower(x)).ctypes

    def call(scale):
        arrays = x * np.float32(scale), np.empty_like(x)
        assert pointer(*((ctypes.c_void_p * 1)(y.ctypes.data) for y in arrays)) == 0
        assert_allclose(arrays[1], scale * x @ np.tanh(WEIGHTS), atol=1e-3 * scale)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(call, range(1, 17)))


def test_scipy_integrates_through_a_pointer():
    with wengert.enable_x64(True):
        lowered = wengert.jit(lambda x: x[0] * jnp.exp(x[1])).lower(np.zeros(2))
    pointer = deploy.function_pointer(lowered, "double (int, double *, void *)")
    integrand = scipy.LowLevelCallable(pointer.ctypes)
    assert scipy.integrate.nquad(integrand, [[0, 2], [0, 1]])[0] == pytest.approx(2 * np.e - 2)
    assert np.isnan(pointer.ctypes(3, (ctypes.c_double * 3)(), None))
    with pytest.raises(TypeError, match="one float64 scalar"):
        deploy.function_pointer(lowered, "double (double)")
