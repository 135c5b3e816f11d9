"""All that a compilation depends on, beside the program."""

from __future__ import annotations

from typing import NamedTuple

from wengert._impl.base import config
from wengert._impl.compiler.target import Target


class Options(NamedTuple):
    target: Target
    disabled: frozenset[str] = frozenset()  # names of optional rewrites
    printed: frozenset[str] = frozenset()  # names of the passes after which the program is shown
    verifies: bool = False  # whether the program is checked after each pass
    has_lapack: bool = True
    has_threads: bool = True  # if not, no loop's temporaries are in the memory of a task

    @classmethod
    def from_flags(cls, target: Target) -> Options:
        flags = config.disable_rewrites, config.print_after
        disabled, printed = (frozenset((x.value or "").replace(",", " ").split()) for x in flags)
        return cls(target, disabled, printed, config.enable_checks.value)

    def allows(self, rewrite: str) -> bool:
        return rewrite not in self.disabled and "all" not in self.disabled
