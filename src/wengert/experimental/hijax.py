"""Types of values other than arrays. They can be declared, so that Flax imports, but not used."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from wengert._impl.api.unsupported import refuse
from wengert._impl.core.avals import AbstractValue, ShapedArray
from wengert._impl.core.primitive import Primitive
from wengert._impl.transforms.tangents import Zero, instantiate_zeros, is_undefined_primal

__all__ = [
    "AbstractValue",
    "HiPrimitive",
    "HiType",
    "MutableHiType",
    "ShapedArray",
    "Zero",
    "aval_method",
    "aval_property",
    "control_flow_allowed_effects",
    "instantiate_zeros",
    "is_undefined_primal",
    "register_hitype",
]


def _refuse() -> NoReturn:
    refuse("hijax types and primitives", "Use pytrees of arrays (in Flax, `hijax=False`).")


class HiPrimitive(Primitive):
    """A primitive on such values. Applying one is an error."""

    def bind(self, *args: Any, **params: Any) -> NoReturn:
        _refuse()


class HiType(AbstractValue):
    """The base of such types. Making an instance is an error."""

    def __new__(cls, *args: Any, **kwargs: Any) -> HiType:
        _refuse()


class MutableHiType(HiType):
    """The base of such types whose values can change."""


class aval_method(NamedTuple):
    """Declares a method of the tracers of a type."""

    fun: Callable[..., Any]


class aval_property(NamedTuple):
    """Declares a property of the tracers of a type."""

    fget: Callable[..., Any]


class _AllEffects:
    """Control flow allows every effect."""

    def add_type(self, effect_type: type) -> None:
        """The type is in the set already."""

    def contains(self, effect: Any) -> bool:
        return True


control_flow_allowed_effects = _AllEffects()


def register_hitype(value_class: type, typeof: Callable[[Any], HiType]) -> None:
    """Declare a class of such values. Transformations still refuse them, as they are no arrays."""
