"""Keeping Python's cycle collector from rescanning a large program while it is being built."""

from __future__ import annotations

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_ALLOCATIONS = 200_000  # between collections; Python's default is 700 to 2,000
_owner = threading.Lock()


@contextmanager
def rare_collections() -> Iterator[None]:
    """A context, or decorator, for work that makes many objects which all stay alive.

    Collections free nothing there, yet they took half the time of tracing 20,000 operations.
    """
    if not _owner.acquire(blocking=False):
        yield
        return
    usual = gc.get_threshold()
    raised = (usual[0] and max(usual[0], _ALLOCATIONS), *usual[1:])
    try:
        gc.set_threshold(*raised)
        yield
    finally:
        if gc.get_threshold() == raised:  # unless the traced code has set its own
            gc.set_threshold(*usual)
        _owner.release()
