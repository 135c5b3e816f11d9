"""SciPy's interface, for arrays that can be compiled, batched and differentiated."""

import importlib as _importlib
from typing import Any as _Any

_SUBMODULES = frozenset(
    """
    cluster fft integrate interpolate linalg ndimage optimize signal sparse spatial special stats
    """.split()
)


def __getattr__(name: str) -> _Any:
    if name not in _SUBMODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _importlib.import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return sorted(_SUBMODULES)
