"""`write_library`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wengert._impl.backends.cpu.c_functions import define_core
from wengert._impl.backends.cpu.object_file import exported_names, object_file
from wengert._impl.backends.llvm.host import host_target, named_target
from wengert._impl.backends.llvm.module import Module
from wengert._impl.compiler.options import Options
from wengert._impl.control.bodies import leaf_paths
from wengert._impl.runtime.standalone import sealed_alone
from wengert.deploy._header import check_name, declarations, header


def write_library(
    path: str | os.PathLike[str],
    functions: Mapping[str, Any],
    cpu: str | None = None,
    *,
    threads: bool = True,
    lapack: bool = False,
) -> None:
    """Write `path.o` and `path.h`, for a C program that has no Python.

    Args:
        path: The two files' name, without their endings.
        functions: From a C name to what `jit(f).lower(...)` gives.
        cpu: None for this processor, or "x86-64", "x86-64-v3", "x86-64-v4", "aarch64" or
            "neoverse-n1".
        threads: If False, the code starts no thread and allocates no memory.
        lapack: Whether factorisations call your LAPACK, which is faster than our loops.

    Each function is `int name(const void *const *inputs, void *const *outputs)`, with the leaves
    of the arguments and results in tree order, and returns 0 on success. `name_in` also takes a
    workspace. `cc main.c path.o -lm -lpthread` is the whole link.

    >>> import pathlib, tempfile
    >>> folder = tempfile.TemporaryDirectory()
    >>> step = jax.jit(lambda x, gain: -gain @ x).lower(jnp.zeros(4), jnp.zeros((2, 4)))
    >>> jax.deploy.write_library(f"{folder.name}/model", {"control": step}, threads=False)
    >>> sorted(path.name for path in pathlib.Path(folder.name).iterdir())
    ['model.h', 'model.o']
    >>> folder.cleanup()
    """
    if not isinstance(functions, Mapping) or not functions:
        raise TypeError("functions must be a dictionary such as {'name': jit(f).lower(x)}.")
    for name in functions:
        check_name(name)
        if f"{name}_in" in functions:
            raise ValueError(f"The name {name}_in is that of the second form of {name}.")
    module = Module(host_target() if cpu is None else named_target(cpu))
    cores, parts = {}, []
    for name, stage in functions.items():
        sealed = sealed_alone(stage, "written for C")
        with sealed.settings():
            options = Options.from_flags(module.target)
            disabled = options.disabled | (set() if threads else {"prepare", "share_loops"})
            options = options._replace(disabled=disabled, has_lapack=lapack, has_threads=threads)
            core = cores[name] = define_core(module, sealed.jaxpr, sealed.data, options)
        inputs = list(zip(stage._program.argument_names(), sealed.jaxpr.in_avals))
        results = (f"result{x}" for x in leaf_paths(stage.out_tree))
        outputs = list(zip(results, sealed.jaxpr.out_avals))
        symbols = exported_names(name, core, threads)
        parts.append(declarations(name, symbols, inputs, outputs, core.workspace_bytes))
    code = object_file(module, cores, threads)
    libraries = ["-llapack", "-lblas"] * lapack + ["-lm"] + ["-lpthread"] * threads
    Path(f"{os.fspath(path)}.o").write_bytes(code)
    Path(f"{os.fspath(path)}.h").write_text(header(parts, libraries), "ascii")
