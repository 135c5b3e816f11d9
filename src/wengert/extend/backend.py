"""The platforms that computations run on."""

from __future__ import annotations

from wengert._impl.api.jit import clear_caches as clear_backends
from wengert._impl.runtime import devices as _devices
from wengert._impl.runtime.devices import default_device as get_default_device

__all__ = ["backends", "clear_backends", "get_backend", "get_default_device"]


class _Backend:
    """The host's processors."""

    platform = platform_version = "cpu"
    runtime_type = "wengert"
    devices = staticmethod(_devices.devices)
    local_devices = staticmethod(_devices.local_devices)
    device_count = staticmethod(_devices.device_count)
    local_device_count = staticmethod(_devices.local_device_count)
    process_index = staticmethod(_devices.process_index)


_CPU = _Backend()


def get_backend(platform: str | None = None) -> _Backend:
    """The back end of a platform, by default the CPU's."""
    _devices.check_backend(platform)
    return _CPU


def backends() -> dict[str, _Backend]:
    """The back end of each platform that is present."""
    return {"cpu": _CPU}
