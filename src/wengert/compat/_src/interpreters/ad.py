"""`interpreters.ad`, with the errors that it leaves out."""

from typing import Any

from wengert._impl.control.custom_call import CustomDerivativeError
from wengert.interpreters import ad as _public

CustomJVPException = CustomVJPException = CustomDerivativeError


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(_public, name)
