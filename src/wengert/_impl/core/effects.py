"""Effects: what an equation does, or depends on, besides its operands and results."""

from __future__ import annotations

from collections.abc import Hashable


class Effect:
    """An equation that has an effect is never dropped, merged or moved past another such."""


class NamedAxisUse(Effect):
    """Marks a collective, so that the map which binds `name` finds it inside any jaxpr.

    It changes nothing, so unlike a real effect it leaves the equation free to be dropped.
    """

    def __init__(self, name: Hashable) -> None:
        self.name = name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NamedAxisUse) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)


class CheckEffect(Effect):
    """Marks a check of the checked mode. It is never dropped, but may be run again."""


CHECK_EFFECT = CheckEffect()
Effects = frozenset[Effect]
NO_EFFECTS: Effects = frozenset()


def has_side_effect(effects: Effects) -> bool:
    """Whether it shows how often an equation runs."""
    return bool(effects) and not all(isinstance(x, NamedAxisUse | CheckEffect) for x in effects)


def must_run(effects: Effects) -> bool:
    """Whether an equation has to run where it stands, even if nothing uses its results."""
    return bool(effects) and not all(isinstance(x, NamedAxisUse) for x in effects)
