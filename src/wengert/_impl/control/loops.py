"""`scan`, `while_loop`, `fori_loop` and `map`, as users call them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from wengert._impl.base import config, dtypes
from wengert._impl.base.callers import for_user
from wengert._impl.base.lists import merge, where, where_not
from wengert._impl.base.promotion import promote
from wengert._impl.base.source import api_boundary, at_user_line, function_name
from wengert._impl.base.tree import (
    PyTreeDef,
    tree_flatten,
    tree_map,
    treedef_children,
    treedef_tuple,
)
from wengert._impl.control.bodies import (
    Body,
    carrying,
    cast_like,
    cast_outputs,
    flatten_arrays,
    flatten_results,
    leaf_paths,
    share_state,
    store_carried,
    trace_body,
)
from wengert._impl.control.scan import scan_p
from wengert._impl.control.while_loop import while_p
from wengert._impl.core import hooks
from wengert._impl.core.array import as_array, from_numpy
from wengert._impl.core.avals import ShapedArray, mapped_aval, shaped
from wengert._impl.core.hitypes import flatten_lowered
from wengert._impl.core.references import Ref, as_operand, check_distinct
from wengert._impl.core.sizes import Size
from wengert._impl.core.trace import concrete_or_error, concrete_value
from wengert._impl.ops import elementwise, shape, slicing
from wengert._impl.ops.broadcasting import iota
from wengert._impl.ops.partition_casts import vary
from wengert._impl.transforms.batching import BatchAxis, batch_flat, place_batch


def _settle_carry(
    kind: str,
    trace: Callable[[list[ShapedArray]], Body],
    carry_tree_of: Callable[[PyTreeDef], PyTreeDef],
    carry: list[Any],
    tree: PyTreeDef,
) -> tuple[Body, list[Any]]:
    """Trace a loop's body, and again while a carry takes on another dtype, or starts to vary."""
    while True:
        body = trace([x.aval for x in carry])
        if (returned := carry_tree_of(body.out_tree)) != tree:
            raise TypeError(
                at_user_line(
                    f"{kind} body function carry input and carry output must have the same pytree "
                    f"structure, but it takes {tree} and returns {returned}."
                )
            )
        if any(out.varying - x.aval.varying for x, out in zip(carry, body.jaxpr.out_avals)):
            carry = [vary(x, out.varying) for x, out in zip(carry, body.jaxpr.out_avals)]
            continue
        wanted = [
            shaped(x.shape, *promote((x.dtype, True), (out.dtype, out.weak_type)))
            if x.weak_type and out.kind in "iufc" and out is not x.aval
            else x.aval
            for x, out in zip(carry, body.jaxpr.out_avals)
        ]
        if all(aval.dtype == x.dtype for aval, x in zip(wanted, carry)):
            break
        carry = list(map(cast_like, carry, wanted))
    for i, (x, out) in enumerate(zip(carry, body.jaxpr.out_avals)):
        adapts = out.weak_type and out.shape == x.shape and out.kind == x.aval.kind
        if not (x.aval.matches(out) or adapts):
            raise TypeError(
                at_user_line(
                    f"{kind} body function carry input and carry output must have equal types, but "
                    f"carry{leaf_paths(tree)[i]} enters as {x.aval.str_short()} and leaves as "
                    f"{out.str_short()}. Give the initial value the type that the body returns."
                )
            )
    return body._replace(jaxpr=cast_outputs(body.jaxpr, wanted)), carry


def _as_returned(results: Sequence[Any], body: Body) -> list[Any]:
    """The results of a loop are weakly typed where its body's are."""
    return list(map(cast_like, results, body.jaxpr.out_avals))


def _check_unroll(unroll: Any) -> None:
    if unroll is not None and concrete_or_error(operator.index, unroll, "`unroll` is static.") < 0:
        raise ValueError(
            at_user_line(f"`unroll` must be a bool or a non-negative int, got {unroll}.")
        )


def _as_length(length: Any) -> Any:
    return length if type(length) is Size else int(length)


def _scan_length(xs: Sequence[Any], length: Any) -> int:
    if any(x.ndim == 0 for x in xs):
        raise ValueError(at_user_line("scan got a value with no leading axis to scan over."))
    sizes = [x.shape[0] for x in xs]
    if length is not None:
        length = concrete_or_error(_as_length, length, "The `length` of a scan is static.")
        if length < 0 or any(size != length for size in sizes):
            raise ValueError(
                at_user_line(
                    f"scan got `length` argument of {length}, and leading axis sizes {sizes}."
                )
            )
        return length
    if not sizes:
        raise ValueError(at_user_line("scan got no values to scan over and `length` not provided."))
    if len(set(sizes)) > 1:
        raise ValueError(
            at_user_line(f"scan got values with different leading axis sizes: {sizes}.")
        )
    return sizes[0]


def _first_of_pair(tree: PyTreeDef) -> PyTreeDef:
    if len(children := treedef_children(tree)) != 2:
        raise TypeError(at_user_line(f"scan body output must be a pair (carry, y), got {tree}."))
    return children[0]


@for_user
def _scan_in_python(f: Any, carry: Any, xs: Sequence[Any], xs_tree: PyTreeDef, steps: range) -> Any:
    def row(x: Any, i: int) -> Any:
        piece = slicing.slice(x, (i, *[0] * (x.ndim - 1)), (i + 1, *x.shape[1:]))
        return shape.reshape(piece, x.shape[1:])

    ys = {}
    for i in steps:
        carry, ys[i] = f(carry, xs_tree.unflatten([row(x, i) for x in xs]))
    return carry, tree_map(_stack, *(ys[i] for i in sorted(ys)))


def _stack(*rows: Any) -> Any:
    arrays = list(map(as_array, rows))
    common = shaped((), *promote(*{(x.dtype, x.weak_type) for x in arrays}))
    return shape.stack([cast_like(x, common) for x in arrays])


def _flatten_carry(kind: str, init: Any) -> tuple[list[Any], PyTreeDef]:
    if hooks.has_references:
        for x in flatten_lowered(init)[0]:
            if isinstance(x, Ref):
                raise ValueError(
                    at_user_line(
                        f"The carry of {kind} has a mutable array reference of type {x.aval}, but "
                        "mutable array references cannot be returned. Close over it instead."
                    )
                )
    return flatten_arrays(init)


def _blank_row(ref: Ref) -> Ref:
    """What the body of a scan that takes no steps is traced with."""
    aval = mapped_aval(0, 0, ref.aval.inner_aval)
    return Ref(ref.aval.update(inner_aval=aval), hooks.zeros(aval))


@for_user
def _scan_references(f: Any, init: Any, xs: Any, length: Any, reverse: bool) -> tuple[Any, Any]:
    """Each step gets a view of one row of each reference among `xs`."""
    leaves, tree = flatten_lowered(xs)
    is_ref = [isinstance(x, Ref) for x in leaves]
    length, refs = _scan_length(list(map(as_operand, leaves)), length), where(leaves, is_ref)
    names = [f"xs{path}" for path in where(leaf_paths(tree), is_ref)]
    check_distinct(dict(enumerate(refs)), dict(enumerate(names)), f"{function_name(f)} for scan")

    def step(carry: Any, row: Any) -> Any:
        views = [ref.at[row[0]] if length else _blank_row(ref) for ref in refs]
        return f(carry, tree.unflatten(merge(is_ref, views, row[1])))

    step.__name__ = function_name(f)
    rows = iota(dtypes.default_int(), length), where_not(leaves, is_ref)
    return _scan(step, init, rows, length, reverse)


def _scan(
    f: Any, init: Any, xs: Any, length: Any, reverse: bool, owner: Any = None, variant: Any = None
) -> tuple[Any, Any]:
    if hooks.has_references and any(isinstance(x, Ref) for x in flatten_lowered(xs)[0]):
        return _scan_references(f, init, xs, length, reverse)
    (carry, carry_tree), (rows, xs_tree) = _flatten_carry("scan", init), flatten_arrays(xs)
    length = _scan_length(rows, length)
    if config.disable_jit.value and length:
        return _scan_in_python(f, init, rows, xs_tree, range(length)[:: -1 if reverse else 1])
    in_tree = treedef_tuple([carry_tree, xs_tree])
    slices = [mapped_aval(length, 0, x.aval) for x in rows]
    body, carry = _settle_carry(
        "scan",
        lambda avals: trace_body(
            f, in_tree, avals + slices, "scan", owner, variant, threads_state=True
        ),
        _first_of_pair,
        carry,
        carry_tree,
    )
    jaxpr, consts, refs = carrying(body)
    results = scan_p.bind(
        *consts,
        *(ref.load() for ref in refs),
        *carry,
        *rows,
        jaxpr=jaxpr,
        length=length,
        reverse=bool(reverse),
        num_consts=len(consts),
        num_carry=len(refs) + len(carry),
    )
    return body.out_tree.unflatten(_as_returned(store_carried(refs, results), body))


@api_boundary
def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    _split_transpose: bool = False,
) -> tuple[Any, Any]:
    """Loop `carry, y = f(carry, x)` over the leading axis of `xs`, and stack the `y`s.

    `f` is traced once, however long the loop is.

    Args:
        f: The step. The carry that it returns must have the structure, shapes and dtypes of the one
            that it takes.
        init: The first carry, which may be a pytree.
        xs: A pytree of arrays with one leading size, or None.
        length: The number of steps, which is needed only without `xs`.
        reverse: Whether to go from the last slice to the first. The `y`s keep the order of `xs`.
        unroll: A hint that changes no result: the loop is native as it is.
        _split_transpose: Likewise a hint.

    Returns:
        The last carry, and the stacked `y`s.

    Examples:
        >>> jax.lax.scan(lambda total, x: (total + x, total), jnp.int32(0), jnp.arange(4))
        (Array(6, dtype=int32), Array([0, 0, 1, 3], dtype=int32))
    """
    _check_unroll(unroll)
    return _scan(f, init, xs, length, reverse)


@for_user
def _while(cond_fun: Any, body_fun: Any, init: Any, owner: Any = None, variant: Any = None) -> Any:
    if config.disable_jit.value:
        init = tree_map(as_array, init)
        while (going := concrete_value(cond_fun(init))) is not None:
            if not going:
                return init
            init = tree_map(as_array, body_fun(init))
    carry, tree = _flatten_carry("while_loop", init)
    in_tree = treedef_tuple([tree])
    body, carry = _settle_carry(
        "while_loop",
        lambda avals: trace_body(
            body_fun, in_tree, avals, "while_loop", owner, variant, threads_state=True
        ),
        lambda returned: returned,
        carry,
        tree,
    )
    cond = trace_body(cond_fun, in_tree, [x.aval for x in carry], "while_loop", threads_state=True)
    avals = cond.result_types()
    if cond.out_tree != tree_flatten(0)[1] or avals[0].ndim or avals[0].kind != "b":
        returned = cond.out_tree.unflatten([aval.str_short() for aval in avals])
        raise TypeError(at_user_line(f"cond_fun must return a boolean scalar, but got {returned}."))
    if cond.state is not None and cond.state.written:  # only a body can write, so it tests too
        tested = lambda value: (cond_fun(value), value)
        step = lambda pair: tested(body_fun(pair[1]))
        return _while(lambda pair: pair[0], step, tested(tree.unflatten(carry)))[1]
    (cond_jaxpr, *_), (body_jaxpr, consts, refs) = map(carrying, share_state([cond, body]))
    if refs:
        cond_jaxpr = cond_jaxpr.replace(outvars=cond_jaxpr.outvars[len(refs) :])
    results = while_p.bind(
        *consts,
        *(ref.load() for ref in refs),
        *carry,
        cond_jaxpr=cond_jaxpr,
        body_jaxpr=body_jaxpr,
        num_consts=len(consts),
    )
    return tree.unflatten(_as_returned(store_carried(refs, results), body))


@api_boundary
def while_loop(
    cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any
) -> Any:
    """Apply `body_fun` to the value for as long as `cond_fun` of it holds.

    Unlike JAX's, it has reverse-mode derivatives, of any order.

    Args:
        cond_fun: A function from the value to a boolean scalar.
        body_fun: A function from the value to the next, of the same structure, shapes and dtypes.
        init_val: The first value, which may be a pytree.

    Returns:
        The first value for which `cond_fun` is false.

    Examples:
        >>> doubled = lambda x: jax.lax.while_loop(lambda y: y < 10, lambda y: 2 * y, x)
        >>> float(doubled(3.0)), float(jax.grad(doubled)(3.0))
        (12.0, 4.0)
    """
    if not (callable(cond_fun) and callable(body_fun)):
        raise TypeError(at_user_line("lax.while_loop: body_fun and cond_fun must be callable."))
    return _while(cond_fun, body_fun, init_val)


def _next(counter: Any) -> Any:
    return elementwise.add(counter, from_numpy(1, counter.dtype, weak_type=True))


def _below_limit(carry: tuple[Any, Any, Any]) -> Any:
    return elementwise.lt(carry[0], carry[1])


@api_boundary
@for_user
def fori_loop(
    lower: Any,
    upper: Any,
    body_fun: Callable[[Any, Any], Any],
    init_val: Any,
    *,
    unroll: Any = None,
) -> Any:
    """Loop `value = body_fun(i, value)` for `i` in `range(lower, upper)`.

    With bounds that are known while tracing it is a `scan`, and otherwise a `while_loop`.

    Args:
        lower: The first `i`.
        upper: The end, which is left out.
        body_fun: The step, which keeps the value's structure, shapes and dtypes.
        init_val: The first value, which may be a pytree.
        unroll: A hint that changes no result.

    Returns:
        The last value.

    Examples:
        >>> int(jax.lax.fori_loop(1, 6, lambda i, product: i * product, 1))
        120
    """
    if not callable(body_fun):
        raise TypeError(at_user_line("lax.fori_loop: body_fun must be callable."))
    _check_unroll(unroll)
    known = [concrete_value(lower), concrete_value(upper)]
    lower, upper = as_array(lower), as_array(upper)
    if lower.ndim or upper.ndim:
        raise TypeError(
            at_user_line(f"fori_loop needs scalar bounds, got {lower.aval}, {upper.aval}.")
        )
    if lower.dtype != upper.dtype and not (
        (lower.weak_type or upper.weak_type) and {lower.aval.kind, upper.aval.kind} <= {"i", "u"}
    ):
        raise TypeError(
            at_user_line(
                "lower and upper arguments to fori_loop must have equal types, got "
                f"{lower.dtype} and {upper.dtype}"
            )
        )
    counter = shaped((), upper.dtype if lower.weak_type else lower.dtype, lower.weak_type)
    lower, upper = cast_like(lower, counter), cast_like(upper, counter)
    if known[0] is not None and known[1] is not None:
        step = lambda carry, _: ((_next(carry[0]), body_fun(*carry)), None)
        length = max(_as_length(known[1]) - _as_length(known[0]), 0)
        if config.disable_jit.value and length == 0:
            return init_val
        return _scan(step, (lower, init_val), None, length, False, body_fun, "counted")[0][1]
    if unroll not in (None, False, 1) or unroll is True:
        raise ValueError(at_user_line("fori_loop can only `unroll` if its bounds are static."))
    advance = lambda carry: (_next(carry[0]), carry[1], body_fun(carry[0], carry[2]))
    return _while(_below_limit, advance, (lower, upper, init_val), body_fun, "bounded")[2]


@for_user
def _map_in_batches(f: Callable[[Any], Any], xs: Any, batch_size: int) -> Any:
    rows, tree = flatten_arrays(xs)
    length, out_trees = _scan_length(rows, None), []
    count = length // batch_size if batch_size else 0

    def one(*leaves: Any) -> list[Any]:
        results, out_tree = flatten_results(f(tree.unflatten(leaves)), "the function of lax.map")
        out_trees.append(out_tree)
        return results

    def batch(leaves: Sequence[Any]) -> list[Any]:
        size = leaves[0].shape[0]
        results, axes = batch_flat(one, BatchAxis(None, size), leaves, [0] * len(leaves))
        return [place_batch(x, axis, size) for x, axis in zip(results, axes)]

    def between(start: int, stop: int) -> list[Any]:
        return [slicing.slice(x, (start, *[0] * (x.ndim - 1)), (stop, *x.shape[1:])) for x in rows]

    parts, whole = [], count * batch_size
    if count:
        blocks = [shape.reshape(x, (count, batch_size, *x.shape[1:])) for x in between(0, whole)]
        parts.append([shape.reshape(y, (whole, *y.shape[2:])) for y in _map(batch, blocks)])
    if whole < length or not count:
        parts.append(batch(between(whole, length)))
    return out_trees[0].unflatten([slicing.concatenate(pieces, 0) for pieces in zip(*parts)])


@for_user
def _map(f: Callable[[Any], Any], xs: Any) -> Any:
    """As in JAX, `f` is traced at every call, so it sees variables that have been bound anew."""

    def step(_: Any, x: Any) -> Any:
        return (), f(x)

    step.__name__ = function_name(f)
    return _scan(step, (), xs, None, False)[1]


@api_boundary
def map_(f: Callable[[Any], Any], xs: Any, *, batch_size: int | None = None) -> Any:
    """Apply `f` to each slice of `xs` in turn, or to `batch_size` of them at a time, and stack.

    It needs less memory than `vmap`.

    Args:
        f: A function of one slice.
        xs: A pytree of arrays with one leading size.
        batch_size: How many slices to `vmap` over in each step.

    Examples:
        >>> jax.lax.map(jnp.sum, jnp.ones((3, 2)))
        Array([2., 2., 2.], dtype=float32)
    """
    if batch_size is None:
        return _map(f, xs)
    if batch_size < 0:
        raise ValueError(
            at_user_line(f"lax.map needs a non-negative batch_size, got {batch_size}.")
        )
    return _map_in_batches(f, xs, batch_size)
