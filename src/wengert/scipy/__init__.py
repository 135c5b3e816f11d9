"""SciPy's interface, for arrays that can be compiled, batched and differentiated."""

import importlib as _importlib
from typing import TYPE_CHECKING, Any as _Any

_SUBMODULES = frozenset(
    """
    cluster fft integrate interpolate linalg ndimage optimize signal sparse spatial special stats
    """.split()
)


if TYPE_CHECKING:
    from wengert.scipy import (
        cluster as cluster,
        fft as fft,
        integrate as integrate,
        interpolate as interpolate,
        linalg as linalg,
        ndimage as ndimage,
        optimize as optimize,
        signal as signal,
        sparse as sparse,
        spatial as spatial,
        special as special,
        stats as stats,
    )
else:  # so that a misspelt name is an error for a type checker too

    def __getattr__(name: str) -> _Any:
        if name not in _SUBMODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return _importlib.import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return sorted(_SUBMODULES)


del TYPE_CHECKING
