"""Run-time checks, with the classes of their failures."""

from wengert.experimental.checkify import *  # noqa: F403
from wengert.experimental.checkify._errors import (  # noqa: F401
    BatchedError,
    DivisionByZeroError,
    FailedCheckError,
    JaxException,
    NaNError,
    OOBError,
)
