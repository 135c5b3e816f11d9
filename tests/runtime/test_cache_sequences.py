"""No cache runs one program's code for another."""

import os
from contextlib import nullcontext

import pytest
from program_sequences import check_sequence

import wengert
from wengert import lax
from wengert._impl.base import config
from wengert._impl.compiler import repeats
from wengert._impl.core.jaxpr import Jaxpr, map_jaxprs
from wengert._impl.core.numpy_data import Snapshot
from wengert._impl.runtime import fingerprint, native_program, sealing
from wengert.random import random_gamma_p

FIRST_SEED = int(os.environ.get("WENGERT_FIRST_SEED", 1000))
SWEEPS = int(os.environ.get("WENGERT_SWEEPS", 1))


@pytest.mark.parametrize("first", range(0, 120, 30))
def test_sequences(first):
    for seed in range(first, first + 30):
        check_sequence(seed)


@pytest.mark.sweep
@pytest.mark.parametrize("first", range(FIRST_SEED, FIRST_SEED + 2000 * SWEEPS, 100))
def test_many_sequences(first):
    for seed in range(first, first + 100):
        check_sequence(seed)


def merge_equal_constants(patch):
    compile = native_program.compile_sealed

    def merging(sealed, *options):
        contents = [x.tobytes() for x in sealed.data]

        def merged(jaxpr):
            eqns = [eqn.replace(params=map_jaxprs(merged, eqn.params)) for eqn in jaxpr.eqns]
            for params in (eqn.params for eqn in eqns if "place" in eqn.params):
                params["place"] = contents.index(contents[params["place"]])
            return jaxpr.replace(eqns=eqns)

        return compile(sealed._replace(jaxpr=merged(sealed.jaxpr)), *options)

    patch.setattr(native_program, "compile_sealed", merging)


def show_more_data_than_the_key_holds(patch):
    def constant(self, array):
        return f"{array.aval}{array.storage.tobytes() if array.size < 64 else ''}"

    patch.setattr(fingerprint._Describer, "constant", constant)


def read_a_flag_while_compiling(patch):
    decompose = random_gamma_p.decomposition
    now = lambda: {"partitionable": config.threefry_partitionable.value}
    patch.setattr(random_gamma_p, "decomposition", lambda *xs, **k: decompose(*xs, **k | now()))
    patch.setattr(sealing, "_SHOWN_FLAGS", ())
    patch.setattr(sealing.Sealed, "settings", lambda self: nullcontext())
    patch.setattr(random_gamma_p, "uncompiled_params", ("partitionable",))


def forget_that_x64_was_on(patch):
    patch.setattr(Jaxpr, "wide_equations", frozenset())


def keep_the_trace_of_a_map(patch):
    steps = {}
    step = lambda f: steps.setdefault(f, lambda _, x: (None, f(x)))
    patch.setattr(lax, "map", lambda f, xs: lax.scan(step(f), None, xs)[1])


def overlook_changed_numpy_data(patch):
    patch.setattr(Snapshot, "is_current", lambda self: True)


def share_stretches_that_differ(patch):
    patch.setattr(repeats, "_literal_key", lambda x: x.aval)


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")
@pytest.mark.parametrize(
    ("plant", "first"),
    [
        (merge_equal_constants, 0),
        (show_more_data_than_the_key_holds, 20),
        (read_a_flag_while_compiling, 20),
        (forget_that_x64_was_on, 0),
        (keep_the_trace_of_a_map, 70),
        (overlook_changed_numpy_data, 30),
        (share_stretches_that_differ, 49),
    ],
)
def test_a_planted_fault_is_caught(plant, first, monkeypatch, tmp_path):
    monkeypatch.setenv("WENGERT_CACHE_DIR", str(tmp_path))
    wengert.clear_caches()
    plant(monkeypatch)
    try:
        with pytest.raises(AssertionError, match="seed"):
            for seed in range(first, first + 600):
                check_sequence(seed)
    finally:
        wengert.clear_caches()
