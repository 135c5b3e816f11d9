"""One process compiles for several processors, and runs the code of those that it can."""

import platform

import numpy as np
import pytest

import wengert
import wengert.numpy as jnp
from wengert._impl.backends.cpu import engine
from wengert._impl.backends.cpu.backend import CpuBackend
from wengert._impl.backends.cpu.native_call import make_call
from wengert._impl.backends.llvm.host import LEVELS, host_target
from wengert._impl.backends.llvm.module import Module, Routine
from wengert._impl.backends.protocol import Artefact, CannotLoad
from wengert._impl.compiler.target import Target
from wengert._impl.core.array import ConcreteArray
from wengert._impl.core.eager import evaluate_on_numpy
from wengert._impl.core.staging import stage_closed

AVX2 = LEVELS["x86-64-v3"]
ELF, MACH_O = "7f454c46", "cffaedfe"
X = np.random.default_rng(0).random((200, 301), np.float32) / 4


def model(x):
    rows = wengert.lax.scan(lambda h, row: (jnp.tanh(h + row),) * 2, x[0], x)[1]
    picked = rows[jnp.argsort(x[:, 0])] + x.astype(jnp.float16).astype(jnp.float32)
    picked = jnp.fft.irfft(jnp.fft.rfft(picked), 301)
    return wengert.nn.softmax(picked @ x.T).var() + wengert.lax.top_k(jnp.sin(x), 8)[0].sum()


@pytest.fixture(scope="module")
def jaxpr():
    return stage_closed(lambda x: wengert.value_and_grad(model)(x), [wengert.typeof(X)])


@pytest.mark.parametrize(
    ("target", "magic"),
    [
        (Target.of("x86_64-linux-gnu", "skylake-avx512", f"{AVX2},+avx512f,+avx512vl"), ELF),
        (Target.of("x86_64-apple-darwin", "haswell", AVX2), MACH_O),
        (Target.of("arm64-apple-darwin", "apple-m1"), MACH_O),
        (Target.of("aarch64-linux-gnu", "generic"), ELF),
    ],
)
def test_a_model_and_its_routines_compile(jaxpr, target, magic):
    backend = CpuBackend(target)
    artefact = backend.compile(jaxpr, {})
    assert artefact.code[0][:4].hex() == magic
    pending, done = [artefact.local.emitted.module], set()
    while pending:
        for name, routine in pending.pop().dependencies.items():
            if isinstance(routine, Routine) and name not in done:
                done.add(name)
                routine.build(module := Module(target))
                assert engine.compile_object(module)[:4].hex() == magic
                pending.append(module)
    assert len(done) > 3
    if target.triple != host_target().triple:
        with pytest.raises(CannotLoad, match="can't run code for"):
            backend.load(artefact)


def run(code, jaxpr, *args):
    outputs = [(x, x.shape, x.dtype) for x in jaxpr.out_avals]
    entry = code.library.address(code.entry)
    options = (code.constants, code.arena_bytes, ConcreteArray, False, print, code.library)
    return make_call(entry, jaxpr.in_avals, outputs, *options)(*args)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these instruction sets are x86's")
def test_two_targets_run_side_by_side(jaxpr):
    narrow = Target.of(host_target().triple, "x86-64", LEVELS["x86-64"])
    backends, x = [CpuBackend(narrow), CpuBackend(host_target())], jnp.asarray(X)
    artefacts = [backend.compile(jaxpr, {}) for backend in backends]
    assert "ymm" not in engine.assembly(artefacts[0].local.emitted.module)
    for backend, artefact in zip(backends, artefacts):
        for version in (artefact, Artefact.deserialise(artefact.serialise())):
            for got, expected in zip(
                run(backend.load(version), jaxpr, x), evaluate_on_numpy(jaxpr, [x])
            ):
                np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-6)
    with pytest.raises(CannotLoad, match="This code is for"):
        backends[1].load(artefacts[0])


def test_a_program_with_a_callback_is_not_serialised():
    jaxpr = stage_closed(lambda x: [wengert.pure_callback(np.sin, x, x)], [wengert.typeof(X)])
    with pytest.raises(ValueError, match="objects of its process"):
        CpuBackend(host_target()).compile(jaxpr, {}).serialise()
