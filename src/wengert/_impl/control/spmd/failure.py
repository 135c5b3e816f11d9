"""Raising an error from compiled code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from wengert._impl.control.cond import cond_p
from wengert._impl.core.staging import stage_closed
from wengert._impl.ops.convert import convert
from wengert._impl.ops.foreign import HostFunction, foreign_call


def raise_if(failed: Any, report: Callable[[], Any]) -> None:
    """Call `report`, which raises, if `failed`. Otherwise no Python runs."""
    target = HostFunction(report, ordered_effect=True)
    branches = (stage_closed(list, []), stage_closed(lambda: foreign_call(target, [], []), []))
    cond_p.bind(convert(failed, np.dtype(np.int32)), branches=branches)
