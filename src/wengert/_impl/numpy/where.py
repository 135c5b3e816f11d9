"""`where`, whose two forms belong to selection and to indexing."""

from __future__ import annotations

from typing import Any, overload

from wengert._impl.core.array import Array, ArrayLike
from wengert._impl.numpy.index_arrays import nonzero
from wengert._impl.numpy.selection import where_selected


@overload
def where(condition: ArrayLike, x: ArrayLike, y: ArrayLike, /) -> Array: ...
@overload
def where(
    condition: ArrayLike, /, *, size: int | None = None, fill_value: Any = None
) -> tuple[Array, ...]: ...
def where(
    condition: ArrayLike,
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
    /,
    *,
    size: int | None = None,
    fill_value: Any = None,
) -> Any:
    """`x` where the condition holds and `y` elsewhere; or, given only a condition, `nonzero`."""
    if x is None and y is None:
        return nonzero(condition, size=size, fill_value=fill_value)
    if x is None or y is None:
        raise ValueError("Either both or neither of the x and y arguments should be provided.")
    if size is not None or fill_value is not None:
        raise ValueError("size and fill_value apply only to the one-argument form of where.")
    return where_selected(condition, x, y)
