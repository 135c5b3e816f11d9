"""Type annotations: those of `jax.typing`, and those that it leaves out."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from wengert._impl.core.array import Array
from wengert.typing import ArrayLike, DTypeLike, _HasDType as SupportsDType

__all__ = [
    "Array",
    "ArrayLike",
    "DType",
    "DTypeLike",
    "DimSize",
    "DuckTypedArray",
    "Shape",
    "StaticScalar",
    "SupportsDType",
]

DType = np.dtype
DimSize = int | Any
Shape = Sequence[DimSize]
StaticScalar = np.bool_ | np.number | bool | int | float | complex


class DuckTypedArray(Protocol):
    """Anything with a shape and a dtype."""

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def shape(self) -> Shape: ...
