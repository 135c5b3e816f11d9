"""Executables: jaxprs made ready to run on concrete arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from wengert._impl.core import hooks
from wengert._impl.core.array import ConcreteArray
from wengert._impl.core.eager import evaluate_on_numpy
from wengert._impl.core.jaxpr import Jaxpr


class Executable:
    """`call(*arrays)` gives the results, or None unless the arrays have exactly the right types."""

    def __init__(self, jaxpr: Jaxpr, donated: tuple[int, ...]) -> None:
        self.jaxpr, self.donated, self.keeps_inputs = jaxpr, donated, True
        self.call: Callable[..., Any] = self._interpret

    def _interpret(self, *args: Any) -> Any:
        if any(type(x) is not ConcreteArray or x.aval is not v.aval for x, v in zip(args, self.jaxpr.invars)):
            return None
        return self.run(args)

    def run(self, args: Sequence[Any]) -> Sequence[Any]:
        return evaluate_on_numpy(self.jaxpr, args)


def executable_for(jaxpr: Jaxpr, donated: tuple[int, ...] = ()) -> Executable:
    return jaxpr.memoize(("executable", donated), lambda: Executable(jaxpr, donated))


hooks.run_compiled = lambda jaxpr, args: executable_for(jaxpr).run(args)
