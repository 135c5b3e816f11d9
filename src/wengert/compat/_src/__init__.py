"""The private paths of JAX that libraries reach for: `jax._src.X` is the module X here."""

import importlib
import importlib.util
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    # Libraries write `jax._src.core.X` after a plain `import jax`.
    if name.isidentifier() and importlib.util.find_spec(f"{__name__}.{name}") is not None:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module 'jax._src' has no attribute {name!r}")
