"""The rules of primitives, as dictionaries from primitive to rule."""

from __future__ import annotations

from collections.abc import Callable, Iterator, MutableMapping
from typing import Any
from weakref import WeakKeyDictionary

from wengert._impl.core.primitive import Primitive, Rule


class RuleTable(MutableMapping[Primitive, Rule]):
    """A view of one attribute of every primitive.

    `adapt(primitive, rule)` turns a rule in the table's convention into one in the attribute's.
    Without `shows_own`, the conventions differ so much that only the given rules can be read.
    """

    def __init__(
        self,
        attribute: str,
        adapt: Callable[[Primitive, Rule], Rule] | None = None,
        shows_own: bool = True,
    ) -> None:
        self._attribute, self._adapt, self._shows_own = attribute, adapt, shows_own
        self.given: WeakKeyDictionary[Primitive, Rule] = WeakKeyDictionary()

    def __getitem__(self, primitive: Primitive) -> Rule:
        if primitive not in self:
            raise KeyError(primitive)
        return self.given.get(primitive) or getattr(primitive, self._attribute)

    def __setitem__(self, primitive: Primitive, rule: Rule) -> None:
        if not isinstance(primitive, Primitive) or not callable(rule):
            raise TypeError(
                f"A rule table maps Primitives to functions, got {primitive!r}: {rule!r}."
            )
        if self._adapt is not None:
            self.given[primitive], rule = rule, self._adapt(primitive, rule)
        setattr(primitive, self._attribute, rule)

    def __delitem__(self, primitive: Primitive) -> None:
        if primitive not in self:
            raise KeyError(primitive)
        self.given.pop(primitive, None)
        setattr(primitive, self._attribute, None)

    def __iter__(self) -> Iterator[Primitive]:
        return iter([primitive for primitive in Primitive.instances if primitive in self])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, primitive: Any) -> bool:
        has_rule = getattr(primitive, self._attribute, None) is not None
        return has_rule and (self._shows_own or primitive in self.given)
