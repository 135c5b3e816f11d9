"""`sparse_jacobian` and `sparse_hessian`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import wengert.numpy as jnp
from wengert._impl.api.argnums import choose_arguments, like_argnums
from wengert._impl.api.arguments import as_indices, check_callable
from wengert._impl.api.differentiation import grad, jvp, vjp
from wengert._impl.api.jit import jit
from wengert._impl.api.vmap import vmap
from wengert._impl.base.lists import merge, split_list, where, where_not
from wengert._impl.base.source import api_boundary, at_user_line
from wengert._impl.base.tree import PyTreeDef, tree_flatten
from wengert._impl.control.bodies import trace_body
from wengert._impl.control.loops import map_
from wengert._impl.core.array import Array, as_array, from_numpy
from wengert._impl.core.avals import ShapedArray
from wengert._impl.core.jaxpr import Jaxpr
from wengert._impl.core.staging import stage_closed
from wengert._impl.transforms.jvp import jvp_jaxpr
from wengert.experimental.sparse import BCOO
from wengert.sparsity._colouring import Colouring, colour, colour_symmetric
from wengert.sparsity._dependence import dependences

_MOST_AT_ONCE = 1 << 24  # elements of the inputs and outputs, over the passes that run together


def _starts(avals: Sequence[ShapedArray]) -> np.ndarray:
    return np.cumsum([0, *(aval.size for aval in avals)])


def _coordinates(flat: np.ndarray, shape: tuple[int, ...]) -> list[np.ndarray]:
    return list(np.unravel_index(flat, shape)) if shape else []


def _is_transposable(function: Callable[..., Any], avals: Sequence[ShapedArray]) -> bool:
    try:
        stage_closed(function, avals)
    except (NotImplementedError, ValueError):
        return False
    return True


class _Plan:
    """How to get the Jacobian of a jaxpr, by its `chosen` inputs, block by block."""

    def __init__(self, jaxpr: Jaxpr, chosen: list[bool], may_mirror: bool) -> None:
        self._jaxpr, self._chosen = jaxpr, chosen
        self._inputs, self._outputs = where(jaxpr.in_avals, chosen), jaxpr.out_avals
        forward, _ = jvp_jaxpr(jaxpr, chosen, [True] * len(self._outputs))
        self._has_forward_mode = not any(x.name == "custom_lin" for x in forward.primitives)
        others = [False] * len(chosen)
        if self._has_forward_mode:
            tangents = forward.replace(outvars=forward.outvars[len(self._outputs) :])
            pattern = dependences(tangents, others + [True] * len(self._inputs))
        else:
            backward = stage_closed(self._pulled, jaxpr.in_avals + self._outputs)
            pattern = dependences(backward, others + [True] * len(self._outputs)).T.tocsr()
        self._pattern = pattern
        self._is_symmetric = may_mirror and not (pattern != pattern.T).nnz
        self._pattern.sort_indices()
        self._rows, self._columns = self._pattern.tocoo().coords
        self.blocks = list(self._blocks())

    def _blocks(self) -> Any:
        """The type, the entries and their indices for each output, and each input within it."""
        row_starts, column_starts = _starts(self._outputs), _starts(self._inputs)
        for result, top, bottom in zip(self._outputs, row_starts, row_starts[1:]):
            first, last = self._pattern.indptr[[top, bottom]]
            columns = self._columns[first:last]
            for operand, left, right in zip(self._inputs, column_starts, column_starts[1:]):
                entries = first + np.flatnonzero((columns >= left) & (columns < right))
                axes = _coordinates(self._rows[entries] - top, result.shape)
                axes += _coordinates(self._columns[entries] - left, operand.shape)
                indices = np.array(axes, np.int32).reshape(len(axes), len(entries)).T
                aval = result.with_shape(result.shape + operand.shape)
                yield aval, entries, from_numpy(indices, indices.dtype)

    def _function(self, args: Sequence[Any]) -> Callable[..., list[Any]]:
        return lambda *xs: self._jaxpr(*merge(self._chosen, xs, where_not(args, self._chosen)))

    def _pulled(self, *operands: Any) -> list[Any]:
        args, cotangents = split_list(operands, [len(self._chosen)])
        return list(vjp(self._function(args), *where(args, self._chosen))[1](cotangents))

    @functools.cached_property
    def colouring(self) -> Colouring:
        if self._is_symmetric:
            return colour_symmetric(self._pattern)
        colouring = colour(self._pattern, self._has_forward_mode, True)
        if self._has_forward_mode and colouring.by_row.any():
            if not _is_transposable(self._pulled, self._jaxpr.in_avals + self._outputs):
                return colour(self._pattern, True, False)
        return colouring

    @property
    def passes(self) -> tuple[int, int]:
        """How many there are of forward mode, and of reverse mode."""
        forward, reverse = (int(x.max(initial=-1)) + 1 for x in self.colouring[:2])
        return forward, 0 if self._is_symmetric else reverse

    @functools.cached_property
    def values(self) -> Callable[..., list[Any]]:
        """A compiled function of the jaxpr's inputs, which gives the data of each block."""
        colouring, (forward_passes, reverse_passes) = self.colouring, self.passes
        height, width = self._pattern.shape
        by_column = colouring.of_columns[self._columns].astype(np.int64) * height + self._rows
        by_row = colouring.of_rows[self._rows].astype(np.int64) * width + self._columns
        by_row += 0 if self._is_symmetric else forward_passes * height
        places = np.where(colouring.by_row, by_row, by_column)
        if places.max(initial=0) > np.iinfo(np.int32).max:
            raise ValueError(at_user_line("This derivative is too dense to be found by colouring."))

        def sparse_derivative(*args: Any) -> list[Any]:
            function, xs, parts = self._function(args), where(args, self._chosen), []

            def push(chosen: list[Any]) -> Any:
                return jvp(function, xs, [y.astype(x.dtype) for x, y in zip(xs, chosen)])[1]

            def pull(chosen: list[Any]) -> Any:
                """A selection, so that an infinite slope in another row gives no NaN here."""
                kept = lambda *xs: [jnp.where(c, y, 0) for c, y in zip(chosen, function(*xs))]
                results, pull_back = vjp(kept, *xs)
                return pull_back(list(map(jnp.ones_like, results)))

            if forward_passes:
                parts.append(self._products(push, colouring.of_columns, self._inputs))
            if reverse_passes:
                parts.append(self._products(pull, colouring.of_rows, self._outputs))
            found = jnp.concatenate(parts) if parts else jnp.zeros(1)
            take = lambda entries: found.at[places[entries].astype(np.int32)].get(
                mode="promise_in_bounds", wrap_negative_indices=False
            )
            return [take(entries).astype(aval.dtype) for aval, entries, _ in self.blocks]

        return jit(sparse_derivative)

    def _products(
        self, linear: Callable[[list[Any]], Any], colours: np.ndarray, avals: Sequence[ShapedArray]
    ) -> Any:
        """`linear` of the elements that have each colour, all in one flat array."""
        pieces = np.split(colours, _starts(avals)[1:-1])

        def one_pass(chosen: Any) -> Any:
            seeds = [chosen == x.reshape(a.shape) for x, a in zip(pieces, avals)]
            return jnp.concatenate([x.ravel() for x in linear(seeds)])

        every = jnp.arange(colours.max() + 1, dtype=np.int32)
        at_once = max(1, _MOST_AT_ONCE // sum(self._pattern.shape))
        if len(every) <= at_once:
            return vmap(one_pass)(every).ravel()
        return map_(one_pass, every, batch_size=at_once).ravel()


def _of_hessian(jaxpr: Jaxpr, chosen: list[bool], out_tree: PyTreeDef) -> _Plan:
    def gradient(*args: Any) -> list[Any]:
        value = lambda xs: out_tree.unflatten(jaxpr(*merge(chosen, xs, where_not(args, chosen))))
        return list(grad(value)(where(args, chosen)))

    # A custom rule need not be a true derivative, so the matrix need not be symmetric.
    has_rules = any(x.name.startswith("custom_") for x in jaxpr.primitives)
    return _Plan(stage_closed(gradient, jaxpr.in_avals), chosen, not has_rules)


def _is_traced(leaf: Any) -> bool:
    return isinstance(leaf, (Array, np.ndarray, np.generic, float, complex))


class SparseDerivative:
    """What `sparse_jacobian` and `sparse_hessian` return: call it as the original function."""

    def __init__(self, fun: Callable[..., Any], argnums: int | Sequence[int], order: int) -> None:
        check_callable(fun)
        as_indices(argnums)
        self._fun, self._argnums, self._order = fun, argnums, order
        self.__name__ = "sparse_jacobian" if order == 1 else "sparse_hessian"

    @api_boundary
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        plan, operands, assemble = self._prepare(args, kwargs)
        return assemble(plan.values(*operands))

    @api_boundary
    def pattern(self, *args: Any, **kwargs: Any) -> Any:
        """The same arrays with True for each entry. Only the arguments' shapes and dtypes count."""
        plan, _, assemble = self._prepare(args, kwargs)
        return assemble([jnp.ones(len(entries), bool) for _, entries, _ in plan.blocks])

    def _check(self, role: str, avals: Sequence[ShapedArray]) -> None:
        for aval in avals:
            if aval.kind != "f" or not isinstance(aval.size, int):
                raise TypeError(
                    at_user_line(
                        f"{self.__name__} requires real floating-point {role} of known shapes, but "
                        f"got {aval.str_short()}."
                    )
                )

    def _prepare(self, args: Any, kwargs: Any) -> tuple[_Plan, list[Any], Callable[..., Any]]:
        """Arrays and floats are traced. Other arguments, such as integers, are constants."""
        _, picked = choose_arguments(self._fun, self._argnums, args, kwargs)
        xs, in_tree = tree_flatten(like_argnums(picked, self._argnums))
        numbers = [i % len(args) for i in as_indices(self._argnums)]
        rest, rest_tree = tree_flatten(
            ([x for i, x in enumerate(args) if i not in numbers], kwargs)
        )
        traced = list(map(_is_traced, rest))
        statics = where_not(rest, traced)
        operands = list(map(as_array, xs + where(rest, traced)))
        self._check("inputs", [x.aval for x in operands[: len(xs)]])

        def flat(*leaves: Any) -> Any:
            others, keywords = rest_tree.unflatten(merge(traced, leaves[len(xs) :], statics))
            chosen = in_tree.unflatten(leaves[: len(xs)])
            given = dict(zip(numbers, chosen if isinstance(self._argnums, Sequence) else [chosen]))
            remaining = iter(others)
            ordered = [given[i] if i in given else next(remaining) for i in range(len(args))]
            return self._fun(*ordered, **keywords)

        avals = tuple(x.aval for x in operands)
        variant = (
            self._order,
            in_tree,
            rest_tree,
            tuple(numbers),
            tuple(traced),
            tuple(map(type, statics)),
        )
        jaxpr, consts, out_tree, _ = trace_body(
            flat, tree_flatten(avals)[1], avals, self.__name__, self._fun, variant, tuple(statics)
        )
        self._check("results", jaxpr.out_avals)
        chosen = [0 <= i - len(consts) < len(xs) for i in range(len(jaxpr.invars))]
        if self._order == 1:
            plan = jaxpr.memoize("sparse plan", lambda: _Plan(jaxpr, chosen, False))
        else:
            plan = jaxpr.memoize(
                "sparse plan", functools.partial(_of_hessian, jaxpr, chosen, out_tree)
            )
            out_tree = in_tree
        return plan, [*consts, *operands], functools.partial(_assemble, plan, out_tree, in_tree)


def _assemble(plan: _Plan, out_tree: PyTreeDef, in_tree: PyTreeDef, data: Sequence[Any]) -> Any:
    blocks = (
        BCOO((x, indices), shape=aval.shape, indices_sorted=True, unique_indices=True)
        for x, (aval, _, indices) in zip(data, plan.blocks)
    )
    row = lambda: in_tree.unflatten([next(blocks) for _ in range(in_tree.num_leaves)])
    return out_tree.unflatten([row() for _ in range(out_tree.num_leaves)])


def sparse_jacobian(fun: Callable[..., Any], argnums: int | Sequence[int] = 0) -> SparseDerivative:
    """A function that gives the Jacobian of `fun` as a `BCOO` array.

    The pattern is found from the program, once for each set of shapes, and holds for every input.
    Arrays that `fun` closes over are constants, so their zeros and their indices count exactly.

    Args:
        fun: A function of real arrays, or pytrees of them, that `jit` could compile.
        argnums: The positional argument, or arguments, to differentiate by.

    Returns:
        A function of the same arguments. Its results are shaped and nested as those of `jacfwd`.
        Its `pattern` method gives the positions alone.

    Examples:
        >>> jacobian = jax.sparse_jacobian(lambda x: jnp.diff(x) ** 2)(jnp.arange(4.0))
        >>> jacobian
        BCOO(float32[3, 4], nse=6)
        >>> jacobian.to_scipy().tocsr().data
        array([-2.,  2., -2.,  2., -2.,  2.], dtype=float32)
    """
    return SparseDerivative(fun, argnums, 1)


def sparse_hessian(fun: Callable[..., Any], argnums: int | Sequence[int] = 0) -> SparseDerivative:
    """A function that gives the Hessian of `fun` as a `BCOO` array, with both triangles.

    Args:
        fun: A function whose result is a real scalar. See `sparse_jacobian`.
        argnums: The positional argument, or arguments, to differentiate by.

    Returns:
        A function of the same arguments. Its results are shaped and nested as those of `hessian`.
        Its `pattern` method gives the positions alone.

    Examples:
        >>> jax.sparse_hessian(lambda x: jnp.sum(x**3))(jnp.ones(1000))
        BCOO(float32[1000, 1000], nse=1000)
    """
    return SparseDerivative(fun, argnums, 2)
