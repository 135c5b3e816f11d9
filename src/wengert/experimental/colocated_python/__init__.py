"""Not supported: running Python on the hosts of remote devices. Orbax imports these names."""

from typing import Any, NoReturn

from wengert._impl.api.unsupported import refuse

__all__ = ["colocated_cpu_devices", "colocated_python"]


def colocated_python(*args: Any, **kwargs: Any) -> NoReturn:
    """Not supported."""
    refuse("experimental.colocated_python", "Every device is local: call the function itself.")


colocated_cpu_devices = colocated_python
