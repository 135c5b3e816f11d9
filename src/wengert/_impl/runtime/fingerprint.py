"""A digest of all that the native code of a jaxpr depends on."""

from __future__ import annotations

import enum
from hashlib import sha256
from typing import Any

import numpy as np

from wengert._impl.base.dtypes import ExtendedDType
from wengert._impl.core.avals import ShapedArray
from wengert._impl.core.constants import Constant
from wengert._impl.core.jaxpr import Jaxpr, Var
from wengert._impl.ops.axis_primitives import Span

_PLAIN = frozenset([int, bool, float, complex, str, bytes, type(None), Span])


class _Opaque(Exception):
    """The program holds a Python object, or a user's primitive, whose meaning can't be told."""


class _Describer:
    def __init__(self) -> None:
        self._digests: dict[Jaxpr, str] = {}
        self._dtypes: dict[np.dtype, str] = {}  # NumPy is slow to name them
        self._avals: dict[ShapedArray, str] = {}

    def aval(self, aval: ShapedArray) -> str:
        if aval not in self._avals:
            self._avals[aval] = f"{aval}{aval.dtype.itemsize}"
        return self._avals[aval]

    def constant(self, array: Any) -> str:
        return f"{self.aval(array.aval)}={array.storage.tobytes().hex()}"

    def parameter(self, value: Any) -> str:
        if type(value) in _PLAIN or isinstance(value, enum.Enum):
            return repr(value)
        if isinstance(value, np.dtype):
            return self._dtypes.get(value) or self._dtypes.setdefault(value, repr(value))
        if type(value) is tuple and _PLAIN.issuperset(map(type, value)):
            return repr(value)
        if isinstance(value, tuple):
            return f"{type(value).__name__}({','.join(map(self.parameter, value))})"
        if type(value) is Jaxpr:
            return self.jaxpr(value)
        if type(value) is Constant:
            return self.constant(value.array)
        if type(value) is ShapedArray:
            return self.aval(value)
        if isinstance(value, ExtendedDType):
            return f"{value.name}{value.itemsize}"
        raise _Opaque

    def jaxpr(self, jaxpr: Jaxpr) -> str:
        if jaxpr in self._digests:
            return self._digests[jaxpr]
        numbers = {var: str(i) for i, var in enumerate(jaxpr.invars)}

        def atoms(items: Any) -> list[str]:
            return [numbers[x] if type(x) is Var else self.constant(x.array) for x in items]

        words = list(map(self.aval, jaxpr.in_avals))
        for eqn in jaxpr.eqns:
            if not eqn.primitive.is_builtin or eqn.primitive.has_foreign_lowering:
                raise _Opaque
            words += [";", eqn.primitive.name, *atoms(eqn.invars)]
            for key, value in eqn.params.items():
                if key not in eqn.primitive.uncompiled_params:
                    words += [key, self.parameter(value)]
            for var in eqn.outvars:
                numbers[var] = str(len(numbers))
        text = " ".join([*words, "->", *atoms(jaxpr.outvars)])
        self._digests[jaxpr] = sha256(text.encode()).hexdigest()
        return self._digests[jaxpr]


def fingerprint(jaxpr: Jaxpr) -> str | None:
    """None if equal digests would not prove that two programs have the same code."""
    try:
        return _Describer().jaxpr(jaxpr)
    except _Opaque:
        return None
