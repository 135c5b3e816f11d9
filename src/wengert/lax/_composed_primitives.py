"""JAX's primitives for operations that are compositions here.

Libraries key their rule tables by them, and may bind them. They never appear in a jaxpr.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from wengert._impl.core.primitive import Primitive
from wengert._impl.ops import gather_scatter, markers, shape, sort
from wengert._impl.ops.reduce import reduce


class _Composed(Primitive):
    def __init__(
        self, name: str, function: Callable[..., Any], multiple_results: bool = False
    ) -> None:
        super().__init__(name)
        self._function, self.multiple_results = function, multiple_results

    def bind(self, *args: Any, **params: Any) -> Any:
        result = self._function(*args, **params)
        return list(result) if self.multiple_results else result


def _reduce(*args: Any, computation: Any, dimensions: Sequence[int], jaxpr: Any = None) -> Any:
    count = len(args) // 2
    return reduce(args[:count], args[count:], lambda x, y: computation(*x, *y), dimensions)


def _scatter(op: str) -> Primitive:
    # The name already says what `update_jaxpr` computes.
    def scatter(
        *args: Any, update_jaxpr: Any = None, update_consts: Any = (), **params: Any
    ) -> Any:
        return getattr(gather_scatter, f"scatter_{op}")(*args, **params)

    return _Composed(f"scatter-{op}", scatter)


after_all_p = _Composed("after_all", markers.after_all)
create_token_p = _Composed("create_token", markers.create_token)
reduce_p = _Composed("reduce", _reduce, multiple_results=True)
split_p = _Composed("split", shape.split, multiple_results=True)
squeeze_p = _Composed("squeeze", shape.squeeze)
stack_p = _Composed("stack", lambda *operands, axis: shape.stack(operands, axis))
stage_p = _Composed("stage", markers.stage)
tile_p = _Composed("tile", shape.tile)
top_k_p = _Composed("top_k", sort.top_k, multiple_results=True)
unstack_p = _Composed("unstack", shape.unstack, multiple_results=True)
scatter_add_p = _scatter("add")
scatter_max_p = _scatter("max")
scatter_min_p = _scatter("min")
scatter_mul_p = _scatter("mul")
scatter_sub_p = _scatter("sub")
