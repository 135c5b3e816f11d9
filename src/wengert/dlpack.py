"""Taking arrays from other libraries. Ours have `__dlpack__`, for the other direction."""

from typing import Any

import numpy as np

from wengert import numpy as jnp

__all__ = ["from_dlpack", "is_supported_dtype"]


def from_dlpack(external_array: Any, device: Any = None, copy: bool | None = None) -> Any:
    """An array from an object with `__dlpack__`. Foreign data is copied, since it can change."""
    return jnp.from_dlpack(external_array, device=device, copy=copy)


def is_supported_dtype(dtype: Any) -> bool:
    """Whether arrays of `dtype` can be exchanged: NumPy's own numbers can, but not bfloat16."""
    return issubclass(np.dtype(dtype).type, np.number | np.bool_)
