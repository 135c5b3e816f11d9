"""Raising an error from compiled code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from wengert._impl.control.cond import cond_p
from wengert._impl.core.staging import stage_closed
from wengert._impl.core.trace import current_source
from wengert._impl.ops.checks import reporter
from wengert._impl.ops.convert import convert
from wengert._impl.ops.foreign import HostFunction, foreign_call
from wengert._impl.ops.reduce import reduce_or_p


def raise_if(failed: Any, report: Callable[..., Any], *operands: Any) -> None:
    """Call `report(*operands)`, which raises, if `failed`. Otherwise no Python runs."""
    target, avals = HostFunction(report, ordered_effect=True), [x.aval for x in operands]
    branches = (
        stage_closed(lambda *values: [], avals),
        stage_closed(lambda *values: foreign_call(target, values, []), avals),
    )
    cond_p.bind(convert(failed, np.dtype(np.int32)), *operands, branches=branches)


def lower_check(failed: Any, values: Any, **params: Any) -> list[Any]:
    """`fail_where`, as a branch that calls back."""
    anywhere = reduce_or_p.bind(failed, axes=tuple(range(failed.ndim))) if failed.ndim else failed
    raise_if(anywhere, reporter(**params, source=current_source()), failed, values)
    return []
