"""Not supported. Orbax imports this module, and annotates with its one name."""

from wengert.experimental.colocated_python import colocated_python


class DeviceList:
    """Not supported."""

    __init__ = colocated_python
