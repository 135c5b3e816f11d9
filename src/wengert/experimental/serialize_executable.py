"""Saving a compiled function's machine code, so that another process needn't compile it.

Loading runs that code, so load only what you made yourself. It serves for one version of Wengert,
Python and NumPy, and for processors that have all the features of this one. `export` is portable.
"""

from __future__ import annotations

import json
import marshal
from collections.abc import Sequence
from hashlib import sha256
from typing import Any

import numpy as np

import wengert
from wengert._impl.api.unsupported import refuse
from wengert._impl.backends.cpu import engine
from wengert._impl.backends.cpu.backend import CpuBackend
from wengert._impl.backends.cpu.native_call import routines_for
from wengert._impl.backends.llvm.host import host_target
from wengert._impl.backends.protocol import Artefact
from wengert._impl.base import disk_cache, dtypes
from wengert._impl.base.source import api_boundary, at_user_line
from wengert._impl.base.tree import PyTreeDef, tree_flatten
from wengert._impl.compiler.target import Target
from wengert._impl.core.array import ConcreteArray, as_array
from wengert._impl.core.avals import ShapedArray, shaped
from wengert._impl.runtime.native_program import call_of, compile_sealed, prepared
from wengert._impl.runtime.standalone import sealed_alone

__all__ = ["deserialize_and_load", "serialize"]

_MAGIC, _DIGEST_BYTES = b"wengert executable\n", 32


def _versions(target: Target) -> list[str]:
    return [wengert.__version__, disk_cache.source_digest(), engine.environment(target)]


def _packed_type(aval: ShapedArray) -> tuple[Any, ...]:
    name = f"key:{aval.dtype._impl.name}" if aval.kind == "k" else aval.dtype.name
    return aval.shape, "float0" if aval.kind == "0" else name, aval.weak_type


def _unpacked_type(shape: tuple[int, ...], name: str, is_weak: bool) -> ShapedArray:
    if name.startswith("key:"):
        return shaped(shape, wengert.random.key_dtype(name.removeprefix("key:")))
    return shaped(shape, dtypes.float0 if name == "float0" else dtypes.as_dtype(name), is_weak)


def serialize(compiled: Any) -> tuple[bytes, PyTreeDef, PyTreeDef]:
    """The machine code of `jit(f).lower(...).compile()`, and the structures of its calls.

    Arrays that the function closes over are included. Python callbacks are refused.

    >>> from wengert.experimental.serialize_executable import deserialize_and_load, serialize
    >>> saved = serialize(jax.jit(jnp.square).lower(2.0).compile())
    >>> print(deserialize_and_load(*saved)(3.0))
    9.0
    """
    sealed, target = sealed_alone(compiled, "serialised"), host_target()
    artefact = compile_sealed(sealed, CpuBackend(target, caches_text=True), {})
    if not artefact.is_serialisable:
        refuse("saving the code of a function that calls back into Python", "Remove the callback.")
    calling = routines_for(is_brief=False)
    for routine in calling:
        engine.load_routine(routine, target)
    routines = engine.packed_routines(
        [*artefact.details["needs"], *(x.name for x in calling)], target
    )
    types = [list(map(_packed_type, x)) for x in (sealed.jaxpr.in_avals, sealed.jaxpr.out_avals)]
    body = marshal.dumps(
        (artefact.serialise(), routines, [x.tobytes() for x in sealed.data], types)
    )
    content = json.dumps([target, _versions(target)]).encode() + b"\n" + body
    return _MAGIC + sha256(content).digest() + content, compiled.in_tree, compiled.out_tree


class LoadedExecutable:
    """Machine code that was saved. Call it as the compiled function was called."""

    def __init__(self, call: Any, avals: Sequence[ShapedArray], *trees: PyTreeDef) -> None:
        self._call, self._avals, (self.in_tree, self.out_tree) = call, avals, trees

    @api_boundary
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        leaves, tree = tree_flatten((args, kwargs))
        if tree != self.in_tree:
            message = f"The function was compiled for the input pytree {self.in_tree}, not {tree}."
            raise TypeError(at_user_line(message))
        if (results := self._call(*leaves)) is None:
            arrays = list(map(as_array, leaves))
            for i, (x, aval) in enumerate(zip(arrays, self._avals)):
                if not isinstance(x, ConcreteArray) or not x.aval.matches(aval):
                    message = f"Leaf {i} of the arguments must be data of type {aval}, not {x!r}."
                    raise TypeError(at_user_line(message))
            results = self._call(
                *(ConcreteArray(a, x.storage) for a, x in zip(self._avals, arrays))
            )
        return self.out_tree.unflatten(results)


def deserialize_and_load(
    serialized: bytes,
    in_tree: PyTreeDef,
    out_tree: PyTreeDef,
    backend: Any = None,
    execution_devices: Sequence[Any] | None = None,
) -> LoadedExecutable:
    """The function whose code `serialize` gave. `backend` and the devices must be the CPU's."""
    places = [*(execution_devices or ()), backend or "cpu"]
    if any(getattr(x, "platform", x) != "cpu" for x in places):
        refuse("loading machine code for a device other than the CPU", "Use `export`.")
    data = bytes(serialized)
    digest, content = data[len(_MAGIC) :][:_DIGEST_BYTES], data[len(_MAGIC) + _DIGEST_BYTES :]
    if not data.startswith(_MAGIC) or sha256(content).digest() != digest:
        raise ValueError("This is not an executable that Wengert saved, or it is damaged.")
    head, _, body = content.partition(b"\n")
    fields, versions = json.loads(head)
    if len(fields) != len(Target._fields) or versions != _versions(target := Target(*fields)):
        raise ValueError(
            f"This executable was saved by another build of Wengert ({versions[0]}), Python, NumPy "
            "or LLVM. Compile the function again, or keep it with `export`, which is portable."
        )
    if not host_target().can_run(target):
        raise ValueError(
            f"This executable is for {target.cpu}, whose code this processor can't run."
        )
    artefact, routines, constants, types = marshal.loads(body)
    in_avals, out_avals = ([_unpacked_type(*x) for x in part] for part in types)
    if (in_tree.num_leaves, out_tree.num_leaves) != (len(in_avals), len(out_avals)):
        raise ValueError("in_tree and out_tree are not those that came with this executable.")
    engine.offer_routines(routines, target)
    code = CpuBackend(target).load(Artefact.deserialise(artefact))
    code = prepared(code, [np.frombuffer(x, np.uint8).copy() for x in constants])
    return LoadedExecutable(call_of(code, in_avals, out_avals), in_avals, in_tree, out_tree)
