"""Rules for linear algebra. Of StableHLO's own operations, they use only the triangular solve."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from wengert._impl.backends.xla.stablehlo import text
from wengert._impl.backends.xla.stablehlo.writer import Rule, Writer, refusal
from wengert._impl.core.avals import shaped
from wengert._impl.core.trace import state
from wengert._impl.library.without_lapack import FORMULAS, in_32_bits
from wengert._impl.ops.linalg.matrices import (
    conj,
)


def _composed(formula: Callable[..., Any]) -> Rule:
    """The rule that applies `formula` in at least 32 bits. Empty operands need no LAPACK."""

    def rule(writer: Writer, result: Any, *args: Any, **params: Any) -> Any:
        if not args[0].size:
            return None
        return in_32_bits(formula, result, *args, **params)

    return rule


def _emit(operation: str, *operands: Any, **attributes: Any) -> Any:
    """Write an operation whose result is like its last operand."""
    assert isinstance(state.trace, Writer)
    aval = shaped(operands[-1].shape, operands[-1].dtype)
    return state.trace.emit(operation, operands, aval, **attributes)


def _triangular_solve(
    a: Any, b: Any, *, transpose_a: bool, conjugate_a: bool, **flags: bool
) -> Any:
    form = text.enumerator("transpose", "TRANSPOSE" if transpose_a else "NO_TRANSPOSE")
    return _emit("triangular_solve", conj(a) if conjugate_a else a, b, transpose_a=form, **flags)


def _refuse(name: str, *args: Any, **params: Any) -> NoReturn:
    raise refusal(name, "it needs LAPACK. Run it on the CPU back end.")


_FORMULAS = FORMULAS | {"triangular_solve": _triangular_solve}

RULES: dict[str, Rule] = {
    **{name: _composed(formula) for name, formula in _FORMULAS.items()},
    **{name: partial(_refuse, name) for name in ("eig", "schur")},
}
