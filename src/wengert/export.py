"""What Keras needs of JAX's export in order to run. Nothing can be serialised."""

from __future__ import annotations

from typing import Any, NoReturn

from wengert._impl.api.unsupported import refuse
from wengert._impl.core.sizes import Size

__all__ = ["deserialize", "export", "is_symbolic_dim", "symbolic_shape"]


def is_symbolic_dim(p: Any) -> bool:
    """Whether a dimension is a size that `jit(abstracted_axes=)` has left open."""
    return isinstance(p, Size)


def export(*args: Any, **kwargs: Any) -> NoReturn:
    """Not supported."""
    refuse("jax.export", "`jit(f).lower(...).as_text('stablehlo')` gives a function's StableHLO.")


deserialize = export


def symbolic_shape(*args: Any, **kwargs: Any) -> NoReturn:
    """Not supported."""
    refuse("the symbolic shapes of jax.export", "`jit(abstracted_axes=)` serves many sizes.")
