"""`sparsify`: an interpreter of jaxprs in which some values are BCOO arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import wengert.numpy as jnp
from wengert import lax
from wengert._impl.api.inspection import make_jaxpr
from wengert._impl.api.unsupported import refuse
from wengert._impl.base.source import api_boundary, wraps
from wengert._impl.base.tree import tree_flatten
from wengert._impl.core.jaxpr import Equation, Literal
from wengert._impl.core.trace import Tracer
from wengert._impl.ops.families import ORDERED, elementwise
from wengert.experimental.sparse import _products as products, _structure as structure
from wengert.experimental.sparse._base import JAXSparse
from wengert.experimental.sparse._bcoo import BCOO, bcoo_sum_duplicates, type_of

_LINEAR = frozenset("neg real imag conj copy stop_gradient".split())
_ZERO_AT_ZERO = frozenset(
    """abs sign sqrt cbrt square sin tan asin atan sinh tanh asinh atanh expm1 log1p erf erf_inv
    bessel_i1e floor ceil round relu convert_element_type""".split()
)
_todense_p = elementwise("todense", ORDERED, None, lambda t, r, x: t, decomposition=lambda x: x)


def is_sparse(x: Any) -> bool:
    return isinstance(x, JAXSparse)


def todense(arr: Any) -> Any:
    """The dense form of a sparse or dense array, inside `sparsify` too."""
    if is_sparse(arr):
        return arr.todense()
    return _todense_p.bind(arr) if isinstance(arr, Tracer) else jnp.asarray(arr)


def _densified(x: Any) -> Any:
    return x.todense() if is_sparse(x) else x


def _unique(mat: BCOO) -> BCOO:
    return mat if mat.unique_indices else bcoo_sum_duplicates(mat, mat.nse)


def _spread(eqn: Equation, x: Any) -> Any:
    return structure.broadcast(x, eqn.outvars[0].aval.shape) if is_sparse(x) else x


def _add(eqn: Equation, x: Any, y: Any) -> Any:
    if not (is_sparse(x) and is_sparse(y)):
        return eqn.primitive.bind(_densified(x), _densified(y))
    y = y._with_data(-y.data) if eqn.primitive.name == "sub" else y
    return structure.total([_spread(eqn, x), _spread(eqn, y)])


def _multiply(eqn: Equation, x: Any, y: Any) -> Any:
    x, y = (_spread(eqn, z) for z in sorted((x, y), key=is_sparse, reverse=True))
    if is_sparse(y):
        return products.bcoo_multiply_sparse(x, y)
    return x._with_data(products.bcoo_multiply_dense(x, y))


def _mask(eqn: Equation, mask: Any, zero: Any, x: Any) -> Any:
    """A product with booleans, which is traced as a choice between zero and the other factor."""
    if mask.dtype != np.bool_ or type(eqn.invars[1]) is not Literal or eqn.invars[1].val != 0:
        return NotImplemented
    return _multiply(eqn, _unique(mask) if is_sparse(mask) else mask, x)


def _divide(eqn: Equation, x: Any, y: Any) -> Any:
    if is_sparse(y) or eqn.outvars[0].aval.kind not in "fc":
        return NotImplemented
    return products.divide(_spread(eqn, x), y)


def _power(eqn: Equation, x: Any, *rest: Any, y: Any = None) -> Any:
    exponents = [atom.val for atom in eqn.invars[1:] if type(atom) is Literal]
    if not (exponents or [y or 0])[0].real > 0:
        return NotImplemented
    x = _unique(x)
    return x._with_data(eqn.primitive.bind(x.data, *rest, **eqn.params))


def _slice(_: Equation, x: BCOO, *, start_indices: Any, limit_indices: Any, strides: Any) -> BCOO:
    for axis, span in enumerate(map(range, start_indices, limit_indices, strides)):
        x = structure.strided(x, axis, span.start, len(span), span.step)
    return x


def _dynamic_slice(_: Equation, x: Any, *starts: Any, slice_sizes: Sequence[int]) -> Any:
    for axis, (start, size) in enumerate(zip(starts, slice_sizes)):
        start = jnp.clip(_densified(start).astype(int), 0, x.shape[axis] - size)
        x = structure.strided(x, axis, start, size)
    return x


def _broadcast(_: Equation, x: BCOO, *, shape: Any, broadcast_dimensions: Any) -> BCOO:
    sizes = dict(zip(broadcast_dimensions, x.shape))
    x = structure.reshape(x, tuple(sizes.get(i, 1) for i in range(len(shape))))
    return structure.broadcast(x, shape)


def _concatenate(eqn: Equation, *xs: Any, dimension: int) -> Any:
    if all(map(is_sparse, xs)):
        return structure.concatenate(xs, dimension)
    return eqn.primitive.bind(*map(_densified, xs), dimension=dimension)


def _sum(_: Equation, x: BCOO, *, axes: Sequence[int]) -> Any:
    total = structure.bcoo_reduce_sum(x, axes=axes)
    return total if total.ndim else total.todense()


def _scan(_: Equation, *args: Any, jaxpr: Any, num_consts: int, num_carry: int, **how: Any) -> Any:
    end = num_consts + num_carry

    def step(carry: Any, xs: Any) -> Any:
        results = _evaluate(jaxpr, [*args[:num_consts], *carry, *xs])
        return _plain(results[:num_carry]), list(map(_densified, results[num_carry:]))

    carry, ys = lax.scan(
        step, _plain(args[num_consts:end]), list(map(_densified, args[end:])), **how
    )
    return [*carry, *ys]


def _while(_: Equation, *args: Any, cond_jaxpr: Any, body_jaxpr: Any, num_consts: int) -> Any:
    run = lambda jaxpr, carry: _plain(_evaluate(jaxpr, [*args[:num_consts], *carry]))
    goes_on = lambda carry: _densified(*run(cond_jaxpr, carry))
    return lax.while_loop(goes_on, functools.partial(run, body_jaxpr), _plain(args[num_consts:]))


def _cond(_: Equation, index: Any, *args: Any, branches: Any) -> Any:
    run = lambda jaxpr: _plain(_evaluate(jaxpr, args))
    return lax.switch(_densified(index), [functools.partial(run, jaxpr) for jaxpr in branches])


def _plain(values: Sequence[Any]) -> list[Any]:
    """Without the flags, which would make the trees of two paths differ."""
    return [BCOO((x.data, x.indices), shape=x.shape) if is_sparse(x) else x for x in values]


def _of_first(rule: Callable[..., Any]) -> Callable[..., Any]:
    return lambda eqn, x, *rest, **params: (
        rule(eqn, x, *rest, **params) if is_sparse(x) else NotImplemented
    )


_RULES: dict[str, Callable[..., Any]] = {
    "add": _add,
    "sub": _add,
    "mul": _multiply,
    "select_n": lambda eqn, *args: _mask(eqn, *args) if len(args) == 3 else NotImplemented,
    "div": _divide,
    "pow": _of_first(_power),
    "integer_pow": _power,
    "dot_general": lambda _, x, y, **params: products.bcoo_dot_general(x, y, **params),
    "reduce_sum": _sum,
    "transpose": lambda _, x, **params: structure.bcoo_transpose(x, **params),
    "reshape": lambda _, x, new_sizes: structure.reshape(x, new_sizes),
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "slice": _slice,
    "dynamic_slice": _of_first(_dynamic_slice),
    "gather": _of_first(lambda _, x, *i, axes: structure.gather(x, [*map(_densified, i)], axes)),
    "rev": lambda _, x, dimensions: functools.reduce(structure.flipped, dimensions, x),
    "todense": lambda _, x: x.todense(),
    "jit": lambda _, *args, jaxpr, **params: _evaluate(jaxpr, args),
    "checkpoint": lambda _, *args, jaxpr, **params: _evaluate(jaxpr, args),
    "scan": _scan,
    "while": _while,
    "cond": _cond,
}


def _apply(eqn: Equation, args: Sequence[Any]) -> Any:
    primitive, params = eqn.primitive, eqn.params
    name = primitive.name if primitive.is_builtin else ""
    if not any(map(is_sparse, args)):
        return primitive.bind(*args, **params)
    if name in _LINEAR or name in _ZERO_AT_ZERO:
        mat, result = args[0], eqn.outvars[0].aval
        widens = name == "convert_element_type" and np.can_cast(mat.dtype, result.dtype)
        mat = mat if name in _LINEAR or widens and mat.data.aval.kind in "fc" else _unique(mat)
        return mat._with_data(primitive.bind(mat.data, **params))
    if name in _RULES and (result := _RULES[name](eqn, *args, **params)) is not NotImplemented:
        return result
    if not any(x.ndim for x in filter(is_sparse, args)):
        return primitive.bind(*map(_densified, args), **params)
    refuse(f"this use of {primitive} on a sparse array", "Apply `sparse.todense` to it first.")


def _evaluate(closed: Any, args: Sequence[Any]) -> list[Any]:
    jaxpr = closed.jaxpr.unraised()
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *args]))
    read = lambda atom: atom.array if type(atom) is Literal else values[atom]
    for eqn in jaxpr.eqns:
        result = _apply(eqn, list(map(read, eqn.invars)))
        values.update(zip(eqn.outvars, result if eqn.primitive.multiple_results else [result]))
    return list(map(read, jaxpr.outvars))


def sparsify(f: Callable[..., Any], use_tracer: bool = False) -> Callable[..., Any]:
    """A function of dense arrays, made to accept sparse ones. Its sparse results are BCOO arrays.

    An operation that would fill in the zeros, such as `cos`, is refused. `use_tracer` is a hint.
    """

    @wraps(f)
    @api_boundary
    def sparsified(*args: Any, **kwargs: Any) -> Any:
        leaves, tree = tree_flatten((args, kwargs), is_sparse)
        mats = [x.to_bcoo() for x in filter(is_sparse, leaves)]

        def of_sparse(*stand_ins: Any) -> Any:
            given = iter(stand_ins)
            args, kwargs = tree.unflatten([next(given) if is_sparse(x) else x for x in leaves])
            return f(*args, **kwargs)

        closed, shapes = make_jaxpr(of_sparse, return_shape=True)(*map(type_of, mats))
        return tree_flatten(shapes)[1].unflatten(_evaluate(closed, mats))

    return sparsified
