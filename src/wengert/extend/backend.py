"""The platforms that computations run on."""

from wengert._impl.api.jit import clear_caches as clear_backends
from wengert._impl.devices.devices import (
    backends,
    default_device as get_default_device,
    get_backend,
)

__all__ = ["backends", "clear_backends", "get_backend", "get_default_device"]
