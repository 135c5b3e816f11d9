"""Not supported. Flax and Orbax import these names, but need none on a single host."""

from __future__ import annotations

from typing import Any, NoReturn

from wengert._impl.api.unsupported import refuse

__all__ = [
    "GlobalAsyncCheckpointManager",
    "GlobalAsyncCheckpointManagerBase",
    "get_tensorstore_spec",
]


def get_tensorstore_spec(*args: Any, **kwargs: Any) -> NoReturn:
    """Not supported."""
    refuse("experimental.array_serialization", "Save with `flax.serialization` or Orbax.")


class GlobalAsyncCheckpointManagerBase:
    """Not supported."""

    __init__ = get_tensorstore_spec


class GlobalAsyncCheckpointManager(GlobalAsyncCheckpointManagerBase):
    """Not supported."""
