"""Choosing whether a long elementwise operation is written out or called."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from wengert._impl.backends.cpu.math import elementwise, hashing
from wengert._impl.backends.cpu.math.floats import call_shared
from wengert._impl.backends.llvm.values import Value
from wengert._impl.compiler import tuning
from wengert._impl.compiler.loop_ir.operations import COSTS


class Operations:
    """Emits operations for one function. Only the first few long ones in hot code are inlined."""

    def __init__(self) -> None:
        self._inlined = 0
        self._hashed: tuple[object, Sequence[Value]] = None, ()

    def _may_inline(self, is_hot: bool) -> bool:
        self._inlined += is_hot
        return is_hot and self._inlined <= tuning.MOST_INLINED

    def _hash(self, operands: Sequence[Value], is_hot: bool) -> Sequence[Value]:
        """Both words. They are kept, since the second is usually asked for next."""
        lanes = operands[0].type.lanes
        key = operands[0].function.block, *(x.text for x in operands), lanes

        def side_by_side(*words: Value) -> Value:
            first, second = hashing.threefry(*words)
            if lanes == 1:
                return first.splat(2).with_lane(1, second)
            return first.shuffle(range(2 * lanes), second)

        if self._hashed[0] != key:
            if self._may_inline(is_hot):
                self._hashed = key, hashing.threefry(*operands)
            else:
                wide = operands[0].type.vector(2 * lanes)
                both = call_shared("threefry", side_by_side, operands, wide)
                self._hashed = key, [both.shuffle(range(i, i + lanes)) for i in (0, lanes)]
        return self._hashed[1]

    def emit(
        self,
        name: str,
        operands: Sequence[Value],
        in_dtype: np.dtype,
        dtype: np.dtype,
        is_hot: bool,
    ) -> Value:
        def body(*values: Value) -> Value:
            return elementwise.emit(name, values, in_dtype, dtype)

        if name in ("threefry_first", "threefry_second"):
            return self._hash(operands, is_hot)[name == "threefry_second"]
        has_shortcut = name == "pow" and operands[1].number in (1, 2, -1, 0.5)
        if COSTS[name] < tuning.LONG_OPERATION or has_shortcut or self._may_inline(is_hot):
            return body(*operands)
        return call_shared((name, dtype), body, operands)
