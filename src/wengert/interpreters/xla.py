"""Evaluating a primitive through its lowering, and the types of arguments."""

from __future__ import annotations

from typing import Any

import numpy as np

from wengert._impl.core.array import (
    Array,
    as_array,
    aval_of as abstractify,
    converters_by_type as canonicalize_dtype_handlers,
)
from wengert._impl.core.primitive import Primitive

__all__ = ["abstractify", "apply_primitive", "canonicalize_dtype", "canonicalize_dtype_handlers"]


def apply_primitive(prim: Primitive, /, *args: Any, **params: Any) -> Any:
    """Evaluate `prim` as `jit` would. It serves as `def_impl(partial(apply_primitive, p))`."""
    if prim.is_builtin:
        return prim.impl(*args, **params)
    if prim.decomposition is None:
        raise NotImplementedError(
            f"The primitive '{prim}' has no lowering: give it one with `mlir.register_lowering`."
        )
    return prim.decomposition(*map(as_array, args), **params)


def canonicalize_dtype(x: Any) -> Any:
    """The value `x` in the dtype that it would have as an array. NumPy data stays NumPy data."""
    return x if isinstance(x, Array) else np.asarray(x, abstractify(x).dtype)
