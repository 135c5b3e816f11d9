"""Names that libraries need in order to be imported, for features that are not supported."""

from __future__ import annotations

from typing import Any, NoReturn

from wengert._impl.base.source import at_user_line
from wengert._impl.core.avals import AbstractValue


def refuse(feature: str, cure: str) -> NoReturn:
    raise NotImplementedError(at_user_line(f"Wengert does not support {feature}. {cure}"))


def new_ref(*args: Any, **kwargs: Any) -> NoReturn:
    """Not supported: mutable references."""
    refuse("mutable references (Ref)", "Pass state in and out of functions, and use `x.at[...]`.")


class Ref:
    """Not supported: no value is an instance."""

    __init__ = new_ref


class AbstractRef(AbstractValue):
    """Not supported: no value is an instance."""

    __init__ = new_ref
