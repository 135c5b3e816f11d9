"""`function_pointer`."""

from __future__ import annotations

import ctypes
import weakref
from typing import Any

import numpy as np

from wengert._impl.backends.cpu import engine
from wengert._impl.backends.cpu.c_functions import (
    call_core,
    define_core,
    define_scalar_form,
    free_spare,
)
from wengert._impl.backends.cpu.cpython.host import HostImport
from wengert._impl.backends.cpu.system.scratch import STACK_BYTES
from wengert._impl.backends.llvm.host import host_target
from wengert._impl.backends.llvm.module import Module
from wengert._impl.backends.llvm.types import I32, PTR
from wengert._impl.compiler.options import Options
from wengert._impl.core.jaxpr import Jaxpr
from wengert._impl.runtime.standalone import sealed_alone

_DOUBLE, _VOID = ctypes.c_double, ctypes.c_void_p
_SCALAR_FORMS: dict[str, tuple[Any, ...]] = {
    "double (double)": (_DOUBLE,),
    "double (double, void *)": (_DOUBLE, _VOID),
    "double (int, double *)": (ctypes.c_int, ctypes.POINTER(_DOUBLE)),
    "double (int, double *, void *)": (ctypes.c_int, ctypes.POINTER(_DOUBLE), _VOID),
}


class FunctionPointer:
    """Compiled code at `address`, which stays valid while this object or its `ctypes` lives."""

    def __init__(self, library: engine.Library, name: str, prototype: Any) -> None:
        self.address: int = library.address(name)
        self.ctypes = prototype(self.address)


def _count_of_numbers(jaxpr: Jaxpr, signature: str) -> int | None:
    is_vector, avals = "int" in signature, [*jaxpr.in_avals, *jaxpr.out_avals]
    types = [(x.dtype, x.ndim) for x in avals]
    if len(jaxpr.invars) != 1 or types != [(np.float64, int(is_vector)), (np.float64, 0)]:
        raise TypeError(
            f"The signature {signature!r} needs a function from one float64 "
            f"{'vector' if is_vector else 'scalar'} to one float64 scalar (see jax_enable_x64), "
            f"but this has the types {[x.str_short() for x in avals]}."
        )
    return avals[0].size if is_vector else None


def function_pointer(lowered: Any, signature: str | None = None) -> FunctionPointer:
    """A C pointer to a compiled function, which needs no GIL and may be called from any thread.

    Args:
        lowered: What `jit(f).lower(...)` gives.
        signature: None for `int (const void *const *inputs, void *const *outputs)`, as in
            `write_library`. For SciPy's integrators, "double (double)" or "double (int, double *)",
            perhaps with a last `void *`, which is not read. Those give NaN on failure.

    Its `address` is an int. Its `ctypes` is what ctypes, Numba and `LowLevelCallable` take.

    >>> import scipy, scipy.integrate
    >>> with jax.enable_x64(True):
    ...     pointer = jax.deploy.function_pointer(jax.jit(jnp.exp).lower(0.0), "double (double)")
    >>> round(scipy.integrate.quad(scipy.LowLevelCallable(pointer.ctypes), 0, 1)[0], 6)
    1.718282
    """
    if signature is not None and signature not in _SCALAR_FORMS:
        raise ValueError(f"signature must be None or one of {list(_SCALAR_FORMS)}.")
    sealed, module = sealed_alone(lowered, "given a C pointer"), Module(host_target())
    count = None if signature is None else _count_of_numbers(sealed.jaxpr, signature)
    with sealed.settings():
        core = define_core(module, sealed.jaxpr, sealed.data, Options.from_flags(module.target))
    if any(isinstance(x, HostImport) for x in module.dependencies.values()):
        raise NotImplementedError("A function that calls back into Python can't have a C pointer.")
    f = module.function(I32, PTR, PTR)
    f.return_(call_core(f, core, core.workspace_bytes <= STACK_BYTES))
    name = general = module.define(f, "wengert_general")
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, _VOID, _VOID)
    if signature is not None:
        name = "wengert_scalar"
        define_scalar_form(module, general, name, count, "void" in signature)
        prototype = ctypes.CFUNCTYPE(_DOUBLE, *_SCALAR_FORMS[signature])
    f = module.function(None)
    if core.prepare is not None:
        f.call(core.prepare, None)
    module.define(f, "wengert_start")
    f = module.function(None)
    free_spare(f, core)
    module.define(f, "wengert_stop")
    code = (engine.compile_object(module),)
    library = engine.link(code, module.exports, module.dependencies, module.target)
    ctypes.CFUNCTYPE(None)(library.address("wengert_start"))()
    pointer, stop = FunctionPointer(library, name, prototype), library.address("wengert_stop")
    weakref.finalize(
        pointer.ctypes, lambda library: ctypes.CFUNCTYPE(None)(stop)(), library
    ).atexit = False
    return pointer
