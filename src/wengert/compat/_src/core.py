"""The tracing core. `jax.core` still has all the names that moved here."""

from typing import Any

from wengert import core as _public


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(_public, name)
