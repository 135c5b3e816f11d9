"""`jvp`, `linearize`, `vjp`, `grad` and `linear_transpose`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ParamSpec

from wengert._impl.api.argnums import (
    as_weak_as,
    check_reverse_inputs,
    check_reverse_outputs,
    choose_arguments,
    like_argnums,
)
from wengert._impl.api.arguments import as_indices, check_callable
from wengert._impl.api.gradient_references import VJP, Discharged, push_forward, store_tangents
from wengert._impl.api.jit import jit
from wengert._impl.base.callers import for_user
from wengert._impl.base.lists import merge, where
from wengert._impl.base.source import api_boundary, at_user_line, function_name, wraps
from wengert._impl.base.tree import Partial, PyTreeDef, tree_flatten, tree_map
from wengert._impl.control.bodies import cast_like, flatten_arrays, flatten_results
from wengert._impl.control.held_references import references_in
from wengert._impl.core.array import abstractify, from_numpy, is_array_like
from wengert._impl.core.avals import ShapedArray
from wengert._impl.core.hitypes import flatten_lowered
from wengert._impl.core.references import value_of
from wengert._impl.core.trace import state
from wengert._impl.ops.shared_gradient import sum_where_shared
from wengert._impl.transforms.jvp import jvp_flat
from wengert._impl.transforms.partial_eval import partial_eval_flat
from wengert._impl.transforms.tangents import UndefinedPrimal, Zero, instantiate_zeros
from wengert._impl.transforms.transpose import Linearized, backward_pass, linearize_flat

_P = ParamSpec("_P")


class _Flat:
    """A user's function as one of flat arrays. It sets aside the auxiliary output, if any."""

    out_tree: PyTreeDef
    _aux: tuple[PyTreeDef, list[Any]]

    def __init__(self, fun: Callable[..., Any], in_tree: PyTreeDef, has_aux: bool = False) -> None:
        check_callable(fun)
        self._fun, self._in_tree, self._has_aux = fun, in_tree, has_aux

    @for_user
    def __call__(self, *leaves: Any) -> list[Any]:
        results = self._fun(*self._in_tree.unflatten(leaves))
        if self._has_aux:
            if not isinstance(results, tuple | list) or len(results) != 2:
                raise TypeError(
                    at_user_line(
                        "expected function with aux output to return a two-element tuple, but got "
                        f"type {type(results)} with value {results!r}"
                    )
                )
            trace = state.trace
            strip = lambda x: x.primal if getattr(x, "_trace", None) is trace else x
            aux, tree = flatten_lowered(results[1])
            results, self._aux = results[0], (tree, list(map(strip, aux)))
        flat, self.out_tree = flatten_results(results, f"the function {function_name(self._fun)}")
        return flat

    @property
    def aux(self) -> Any:
        """Rebuilt outside the trace, since a container may record the trace that it was made in."""
        return self._aux[0].unflatten(self._aux[1])


def _matching(kind: str, given: Any, tree: PyTreeDef, avals: Sequence[ShapedArray]) -> list[Any]:
    """The leaves of `given`, checked to be tangents or cotangents of values of types `avals`."""
    leaves, given_tree = flatten_arrays(given)
    if given_tree != tree:
        raise (TypeError if kind == "tangent" else ValueError)(
            at_user_line(
                f"unexpected tree structure of the {kind}: got {given_tree}, expected {tree}"
            )
        )
    checked = []
    for x, aval in zip(leaves, avals):
        wanted = aval.to_tangent_aval()
        fits = x.shape == wanted.shape and x.aval.fits_into(aval)
        if not fits or not (
            x.dtype == wanted.dtype
            or wanted.kind == "0"
            and kind == "cotangent"
            or x.weak_type
            and x.aval.kind == wanted.kind
        ):
            raise ValueError(
                at_user_line(
                    f"unexpected type of a {kind}: got {x.aval.str_short()}, but a value of type "
                    f"{aval.str_short()} needs {wanted.str_short()}."
                )
            )
        checked.append(
            Zero(wanted)
            if wanted.kind == "0"
            else x
            if x.dtype == wanted.dtype
            else cast_like(x, wanted)
        )
    return checked


@api_boundary
def jvp(
    fun: Callable[..., Any], primals: Any, tangents: Any, has_aux: bool = False
) -> tuple[Any, ...]:
    """The value of `fun` at `primals`, and its derivative there in the direction of `tangents`.

    This is forward mode: one pass, which keeps nothing.

    Args:
        fun: The function.
        primals: A tuple or list of its positional arguments.
        tangents: The direction, with the structure, shapes and dtypes of `primals`.
        has_aux: Whether `fun` returns a pair, whose second item is passed on and not
            differentiated.

    Returns:
        `(value, tangent)`, and then `aux` if there is one.

    Examples:
        >>> jax.jvp(lambda x: x**2, (jnp.arange(3.0),), (jnp.ones(3),))[1]
        Array([0., 2., 4.], dtype=float32)
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError(
            at_user_line(
                "primal and tangent arguments to jax.jvp must be tuples or lists; found "
                f"{type(primals).__name__} and {type(tangents).__name__}."
            )
        )
    if references_in(primals):
        pure = Discharged(fun, primals, has_aux, "jvp")
        pair, changes, *aux = jvp(pure, pure.values, tree_map(value_of, tuple(tangents)), has_aux)
        return pure.finish(pair), store_tangents(tangents, changes), *aux
    (points, tree), (directions, tangent_tree) = flatten_arrays(primals), flatten_arrays(tangents)
    if tree != tangent_tree:
        raise TypeError(
            at_user_line(
                "primal and tangent arguments to jax.jvp must have the same tree structure; "
                f"primals have tree structure {tree} whereas tangents have tree structure "
                f"{tangent_tree}."
            )
        )
    for x, t in zip(points, directions):
        if (wanted := x.aval.to_tangent_aval().dtype) != t.dtype:
            raise TypeError(
                at_user_line(
                    "primal and tangent arguments to jax.jvp do not match; a primal of dtype "
                    f"{x.dtype} needs a tangent of dtype {wanted}, but got {t.dtype}."
                )
            )
        if x.shape != t.shape:
            raise ValueError(
                at_user_line(
                    f"jvp called with different primal and tangent shapes: {x.shape} and {t.shape}."
                )
            )
    flat = _Flat(fun, tree, has_aux)
    directions = [cast_like(t, x.aval.to_tangent_aval()) for x, t in zip(points, directions)]
    results, derivatives = jvp_flat(flat, points, directions)
    pair = (
        flat.out_tree.unflatten(results),
        flat.out_tree.unflatten(map(instantiate_zeros, derivatives)),
    )
    return (*pair, flat.aux) if has_aux else pair


class _Derivative:
    """A linear map and its transpose. The residuals are passed in, so that they can be leaves."""

    def __init__(
        self,
        linearized: Linearized,
        in_tree: PyTreeDef,
        out_tree: PyTreeDef,
        primals: Sequence[Any],
    ) -> None:
        self._jaxpr, self._nonzero = linearized.jaxpr, linearized.nonzero_out
        self._in_tree, self._in_avals = in_tree, [x.aval for x in primals]
        self._out_tree, self._out_avals = out_tree, [x.aval for x in linearized.results]

    @api_boundary
    def push_forward(self, residuals: Sequence[Any], *tangents: Any) -> Any:
        given = _matching("tangent", tangents, self._in_tree, self._in_avals)
        computed = self._jaxpr(*residuals, *map(instantiate_zeros, given))
        zeros = [
            Zero(x.to_tangent_aval()) for x, flag in zip(self._out_avals, self._nonzero) if not flag
        ]
        return self._out_tree.unflatten(
            map(instantiate_zeros, merge(self._nonzero, computed, zeros))
        )

    @api_boundary
    def pull_back(self, residuals: Sequence[Any], *cotangent: Any) -> Any:
        if len(cotangent) != 1:
            raise TypeError(
                at_user_line(
                    f"The function returned by `jax.vjp` was called with {len(cotangent)} "
                    "arguments, but takes one: a cotangent with the structure of the whole result."
                )
            )
        given = _matching("cotangent", cotangent[0], self._out_tree, self._out_avals)
        unknown = [UndefinedPrimal(aval.to_tangent_aval()) for aval in self._in_avals]
        pulled = backward_pass(self._jaxpr, [*residuals, *unknown], where(given, self._nonzero))
        return self._in_tree.unflatten(map(instantiate_zeros, pulled))


def _linearize(
    fun: Callable[..., Any], primals: Any, has_aux: bool, direction: str
) -> tuple[Any, ...]:
    is_forward = direction == "push_forward"
    if references_in(primals):
        pure = Discharged(fun, primals, has_aux, "linearize" if is_forward else "vjp")
        pair, inner, *aux = _linearize(pure, pure.values, has_aux, direction)
        outer = Partial(push_forward, inner) if is_forward else pure.pull_back(inner, pair[1])
        return pure.finish(pair), outer, *aux
    leaves, tree = flatten_arrays(primals)
    flat = _Flat(fun, tree, has_aux)
    linearized = linearize_flat(flat, leaves)
    derivative = _Derivative(linearized, tree, flat.out_tree, leaves)
    pair = (
        flat.out_tree.unflatten(linearized.results),
        (Partial if is_forward else VJP)(getattr(derivative, direction), linearized.residuals),
    )
    return (*pair, flat.aux) if has_aux else pair


@api_boundary
def linearize(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """The value of `fun` at `primals`, and a function from their tangents to its tangent.

    It is `jvp` for many directions at one point: `fun` is evaluated once, and its intermediate
    values are kept.

    Args:
        fun: The function.
        *primals: Its positional arguments.
        has_aux: Whether `fun` returns a pair, whose second item is passed on and not
            differentiated.

    Returns:
        `(value, push_forward)`, and then `aux` if there is one.

    Examples:
        >>> value, push_forward = jax.linearize(lambda x: x**2, jnp.arange(3.0))
        >>> push_forward(jnp.ones(3))
        Array([0., 2., 4.], dtype=float32)
    """
    return _linearize(fun, primals, has_aux, "push_forward")


@api_boundary
def vjp(
    fun: Callable[..., Any],
    *primals: Any,
    has_aux: bool = False,
    reduce_axes: Sequence[Hashable] = (),
) -> tuple[Any, ...]:
    """The value of `fun` at `primals`, and a function from its cotangent to theirs.

    This is reverse mode. The function holds the intermediate values, and may be called many times.

    Args:
        fun: The function.
        *primals: Its positional arguments.
        has_aux: Whether `fun` returns a pair, whose second item is passed on and not
            differentiated.
        reduce_axes: Named axes of `vmap` or `pmap`. The derivative by an argument that does not
            vary along one is summed over it.

    Returns:
        `(value, pull_back)`, and then `aux` if there is one. `pull_back` takes a cotangent like the
        value, and gives a tuple with one for each argument.

    Examples:
        >>> value, pull_back = jax.vjp(lambda x: x**2, jnp.arange(3.0))
        >>> pull_back(jnp.ones(3))
        (Array([0., 2., 4.], dtype=float32),)
    """
    value, pull_back, *aux = _linearize(fun, primals, has_aux, "pull_back")
    return value, _reducing(pull_back, primals, reduce_axes), *aux


def _reducing(pull_back: Partial, primals: Any, reduce_axes: Any) -> Partial:
    names = tuple(reduce_axes) if isinstance(reduce_axes, tuple | list) else (reduce_axes,)
    if not names:
        return pull_back

    @api_boundary
    def reduced(inner: Partial, arguments: Any, *cotangent: Any) -> Any:
        return tree_map(lambda x, y: sum_where_shared(x, y, names), inner(*cotangent), arguments)

    # An example that is only a shape and a dtype is not mapped.
    return Partial(reduced, pull_back, tree_map(lambda x: x if is_array_like(x) else 0, primals))


def value_and_grad(
    fun: Callable[_P, Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
    reduce_axes: Sequence[Hashable] = (),
) -> Callable[_P, tuple[Any, Any]]:
    """A function that gives the value of the scalar-valued `fun`, and its gradient.

    It evaluates `fun` only once.

    Args:
        fun: A function whose result is a floating-point scalar.
        argnums: The positional argument to differentiate by, or a sequence of them, which gives a
            tuple. Each may be a pytree.
        has_aux: Whether `fun` returns a pair, whose second item is passed on and not
            differentiated.
        holomorphic: A promise that `fun` is holomorphic. Its inputs and outputs must then be
            complex.
        allow_int: Whether integer inputs are allowed. Their derivatives have the dtype `float0`.
        reduce_axes: Named axes of `vmap` or `pmap`. The derivative by an argument that does not
            vary along one is summed over it.

    Returns:
        A function of the same arguments that gives `(value, gradient)`, or with `has_aux`,
        `((value, aux), gradient)`.

    Examples:
        >>> value, slope = jax.value_and_grad(lambda x: x**2)(3.0)
        >>> float(value), float(slope)
        (9.0, 6.0)
    """
    check_callable(fun)
    as_indices(argnums)

    @wraps(fun)
    @api_boundary
    def evaluate(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        restricted, chosen = choose_arguments(fun, argnums, args, kwargs)
        check_reverse_inputs("grad", chosen, holomorphic, allow_int)
        value, pull_back, *aux = vjp(restricted, *chosen, has_aux=has_aux, reduce_axes=reduce_axes)
        if getattr(value, "shape", None) != ():
            got = f"had shape: {value.shape}" if hasattr(value, "shape") else f"was {value}"
            raise TypeError(
                at_user_line(
                    f"Gradient only defined for scalar-output functions. Output {got}. Reduce it "
                    "to a scalar, with `.sum()` say, or use `jacrev`, `vjp` or has_aux=True."
                )
            )
        check_reverse_outputs("grad", value, holomorphic)
        gradients = as_weak_as(chosen, pull_back(from_numpy(1, value.dtype, value.weak_type)))
        return (value, aux[0]) if has_aux else value, like_argnums(gradients, argnums)

    return evaluate


def grad(
    fun: Callable[_P, Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
    reduce_axes: Sequence[Hashable] = (),
) -> Callable[_P, Any]:
    """A function that gives the gradient of the scalar-valued `fun` for the arguments `argnums`.

    It uses reverse mode, so it costs a few evaluations of `fun` however many inputs there are.
    Outside `jit`, `fun` may use any Python control flow.

    Args:
        fun: A function whose result is a floating-point scalar.
        argnums: The positional argument to differentiate by, or a sequence of them, which gives a
            tuple. Each may be a pytree.
        has_aux: Whether `fun` returns a pair, whose second item is passed on and not
            differentiated.
        holomorphic: A promise that `fun` is holomorphic. Its inputs and outputs must then be
            complex.
        allow_int: Whether integer inputs are allowed. Their derivatives have the dtype `float0`.
        reduce_axes: Named axes of `vmap` or `pmap`. The derivative by an argument that does not
            vary along one is summed over it.

    Returns:
        A function of the same arguments. The gradient has the structure, shapes and dtypes of the
        argument. With `has_aux`, it gives `(gradient, aux)`.

    Examples:
        >>> def loss(line, x):
        ...     return jnp.sum((line["slope"] * x - 1) ** 2)
        >>> float(jax.grad(loss)({"slope": 1.0}, jnp.array([1.0, 2.0]))["slope"])
        4.0
        >>> float(jax.grad(jax.grad(lambda x: x**3))(2.0))
        12.0
    """
    both = value_and_grad(fun, argnums, has_aux, holomorphic, allow_int, reduce_axes)

    @wraps(fun)
    @api_boundary
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient


def fwd_and_bwd(
    fun: Callable[..., Any],
    argnums: int | Sequence[int],
    has_aux: bool = False,
    jitted: bool = True,
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """`vjp` in halves: `fwd(*args) -> (value, residuals)` and `bwd(residuals, cotangent)`."""

    def fwd(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
        restricted, chosen = choose_arguments(fun, argnums, args, kwargs)
        return vjp(restricted, *chosen, has_aux=has_aux)

    def bwd(residuals: Any, cotangent: Any) -> Any:
        return like_argnums(residuals(cotangent), argnums)

    return (jit(fwd), jit(bwd)) if jitted else (fwd, bwd)


@api_boundary
def linear_transpose(
    fun: Callable[..., Any], *primals: Any, reduce_axes: Sequence[Hashable] = ()
) -> Callable[..., Any]:
    """The transpose of the linear `fun`. Only the shapes and dtypes of `primals` are used.

    Args:
        fun: A function that is linear in all its arguments together.
        *primals: Examples of those arguments.
        reduce_axes: Named axes of `vmap` or `pmap`. The derivative by an argument that does not
            vary along one is summed over it.

    Returns:
        A function from a cotangent of the result to a tuple of the arguments' cotangents.

    Examples:
        >>> jax.linear_transpose(jnp.cumsum, jnp.zeros(3))(jnp.ones(3))
        (Array([3., 2., 1.], dtype=float32),)
    """
    leaves, in_tree = tree_flatten(primals)
    avals, flat = list(map(abstractify, leaves)), _Flat(fun, in_tree)
    rest = partial_eval_flat(flat, avals, itertools.repeat(True))
    kinds = {aval.kind for aval in avals + rest.jaxpr.out_avals}
    if not (kinds <= {"f", "c", "0"} or kinds <= {"i", "u"}):
        raise TypeError(
            at_user_line(
                "linear_transpose only supports [float or complex] -> [float or complex], and "
                f"integer -> integer functions, but got {avals} -> {rest.jaxpr.out_avals}."
            )
        )

    @api_boundary
    def transposed(residuals: Sequence[Any], cotangent: Any) -> Any:
        given, tree = flatten_arrays(cotangent)
        if tree != flat.out_tree:
            raise TypeError(
                at_user_line(
                    f"cotangent tree does not match function output, expected {flat.out_tree} but "
                    f"got {tree}"
                )
            )
        pairs = zip(given, rest.jaxpr.out_avals)
        if not all(x.aval.matches(aval) and x.aval.fits_into(aval) for x, aval in pairs):
            raise TypeError(
                at_user_line(
                    f"cotangent type does not match function output, expected "
                    f"{rest.jaxpr.out_avals} but got {[x.aval for x in given]}"
                )
            )
        pulled = backward_pass(rest.jaxpr, [*residuals, *map(UndefinedPrimal, avals)], given)
        return in_tree.unflatten(map(instantiate_zeros, pulled))

    return _reducing(Partial(transposed, rest.residuals), primals, reduce_axes)
