"""First-order optimisers, each a triple of pure functions `(init, update, get_params)`.

`init(params)` gives a state, `update(step, gradients, state)` the next one, and `get_params(state)`
its parameters, which may be any pytree. A step size is a number or a function of the step.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import wengert.numpy as jnp
from wengert.tree_util import (
    register_pytree_node,
    tree_flatten,
    tree_leaves,
    tree_map,
    tree_structure,
)

__all__ = [
    "JoinPoint",
    "Optimizer",
    "OptimizerState",
    "Schedule",
    "adagrad",
    "adam",
    "adamax",
    "clip_grads",
    "constant",
    "exponential_decay",
    "inverse_time_decay",
    "l2_norm",
    "make_schedule",
    "momentum",
    "nesterov",
    "optimizer",
    "pack_optimizer_state",
    "piecewise_constant",
    "polynomial_decay",
    "rmsprop",
    "rmsprop_momentum",
    "sgd",
    "sm3",
    "unpack_optimizer_state",
]

Schedule: TypeAlias = Callable[[Any], Any]
_Triple: TypeAlias = tuple[Callable[..., Any], Callable[..., Any], Callable[..., Any]]


class OptimizerState(NamedTuple):
    """The flattened state of each parameter, with the structures that put it together again."""

    packed_state: Any
    tree_def: Any
    subtree_defs: Any


register_pytree_node(
    OptimizerState,
    lambda state: (state[:1], state[1:]),
    lambda structures, children: OptimizerState(*children, *structures),
)


class Optimizer(NamedTuple):
    """The three functions of an optimiser."""

    init_fn: Callable[[Any], OptimizerState]
    update_fn: Callable[[Any, Any, OptimizerState], OptimizerState]
    params_fn: Callable[[OptimizerState], Any]


def _pack(states: Sequence[Any], tree: Any) -> OptimizerState:
    flattened = list(map(tree_flatten, states))
    return OptimizerState(tuple(x[0] for x in flattened), tree, tuple(x[1] for x in flattened))


def _unpack(state: OptimizerState) -> list[Any]:
    return [tree.unflatten(leaves) for tree, leaves in zip(state.subtree_defs, state.packed_state)]


def optimizer(opt_maker: Callable[..., _Triple]) -> Callable[..., Optimizer]:
    """Extend a maker of `(init, update, get_params)` from one array to pytrees of them."""

    @functools.wraps(opt_maker)
    def make(*args: Any, **kwargs: Any) -> Optimizer:
        init_leaf, update_leaf, params_of_leaf = opt_maker(*args, **kwargs)

        def init(params: Any) -> OptimizerState:
            return _pack(list(map(init_leaf, tree_leaves(params))), tree_structure(params))

        def update(i: Any, grad_tree: Any, opt_state: OptimizerState) -> OptimizerState:
            gradients, tree = tree_flatten(grad_tree)
            if tree != opt_state.tree_def:
                raise TypeError(
                    f"The gradients have the structure {tree}, but the optimizer was initialized "
                    f"with parameters of the structure {opt_state.tree_def}."
                )
            new = _pack([update_leaf(i, g, x) for g, x in zip(gradients, _unpack(opt_state))], tree)
            for before, after in zip(opt_state.subtree_defs, new.subtree_defs):
                if before != after:
                    raise TypeError(
                        f"An update changed the structure of its state from {before} to {after}."
                    )
            return new

        def get_params(opt_state: OptimizerState) -> Any:
            return opt_state.tree_def.unflatten(list(map(params_of_leaf, _unpack(opt_state))))

        return Optimizer(init, update, get_params)

    return make


def _with_moments(count: int, update: Callable[..., Any]) -> _Triple:
    """A state of the parameter and `count` accumulators, which `update` takes as arguments."""
    return (
        lambda x: (x, *(jnp.zeros_like(x) for _ in range(count))),
        lambda i, g, state: update(i, g, *state),
        lambda state: state[0],
    )


def _inverse_root(x: Any) -> Any:
    return jnp.where(x > 0, 1.0 / jnp.sqrt(x), 0.0)


@optimizer
def sgd(step_size: Any) -> _Triple:
    """Plain gradient descent."""
    rate = make_schedule(step_size)
    return lambda x: x, lambda i, g, x: x - rate(i) * g, lambda x: x


def _heavy_ball(step_size: Any, mass: Any, look_ahead: bool) -> _Triple:
    rate = make_schedule(step_size)

    def update(i: Any, g: Any, x: Any, velocity: Any) -> Any:
        velocity = mass * velocity + g
        return x - rate(i) * (mass * velocity + g if look_ahead else velocity), velocity

    return _with_moments(1, update)


@optimizer
def momentum(step_size: Any, mass: Any) -> _Triple:
    """Gradient descent with momentum, of which each step keeps the fraction `mass`."""
    return _heavy_ball(step_size, mass, look_ahead=False)


@optimizer
def nesterov(step_size: Any, mass: Any) -> _Triple:
    """Gradient descent with Nesterov's momentum."""
    return _heavy_ball(step_size, mass, look_ahead=True)


@optimizer
def adagrad(step_size: Any, momentum: Any = 0.9) -> _Triple:
    """Adagrad (Duchi et al., 2011), with a moving average of its steps."""
    rate = make_schedule(step_size)

    def update(i: Any, g: Any, x: Any, squares: Any, average: Any) -> Any:
        squares = squares + jnp.square(g)
        average = momentum * average + (1.0 - momentum) * (g * _inverse_root(squares))
        return x - rate(i) * average, squares, average

    return _with_moments(2, update)


@optimizer
def rmsprop(step_size: Any, gamma: Any = 0.9, eps: Any = 1e-8) -> _Triple:
    """RMSProp, whose mean square of the gradient decays by `gamma`."""
    rate = make_schedule(step_size)

    def update(i: Any, g: Any, x: Any, power: Any) -> Any:
        power = gamma * power + (1.0 - gamma) * jnp.square(g)
        return x - rate(i) * g / jnp.sqrt(power + eps), power

    return _with_moments(1, update)


@optimizer
def rmsprop_momentum(
    step_size: Any, gamma: Any = 0.9, eps: Any = 1e-8, momentum: Any = 0.9
) -> _Triple:
    """RMSProp with momentum."""
    rate = make_schedule(step_size)

    def update(i: Any, g: Any, x: Any, power: Any, velocity: Any) -> Any:
        power = gamma * power + (1.0 - gamma) * jnp.square(g)
        velocity = momentum * velocity + rate(i) * g / jnp.sqrt(power + eps)
        return x - velocity, power, velocity

    return _with_moments(2, update)


def _debiased(moment: Any, decay: Any, i: Any) -> Any:
    return moment / (1 - jnp.asarray(decay, moment.dtype) ** (i + 1))


@optimizer
def adam(step_size: Any, b1: Any = 0.9, b2: Any = 0.999, eps: Any = 1e-8) -> _Triple:
    """Adam (Kingma and Ba, 2015)."""
    rate = make_schedule(step_size)

    def update(i: Any, g: Any, x: Any, mean: Any, power: Any) -> Any:
        mean, power = b1 * mean + (1 - b1) * g, b2 * power + (1 - b2) * jnp.square(g)
        scale = jnp.sqrt(_debiased(power, b2, i)) + eps
        return x - rate(i) * _debiased(mean, b1, i) / scale, mean, power

    return _with_moments(2, update)


@optimizer
def adamax(step_size: Any, b1: Any = 0.9, b2: Any = 0.999, eps: Any = 1e-8) -> _Triple:
    """The variant of Adam that scales by a decaying maximum of the gradient."""
    rate = make_schedule(step_size)

    def update(i: Any, g: Any, x: Any, mean: Any, peak: Any) -> Any:
        mean, peak = b1 * mean + (1 - b1) * g, jnp.maximum(b2 * peak, jnp.abs(g))
        return x - rate(i) * _debiased(mean, b1, i) / (peak + eps), mean, peak

    return _with_moments(2, update)


@optimizer
def sm3(step_size: Any, momentum: Any = 0.9) -> _Triple:
    """SM3 (Anil et al., 2019): Adagrad with one vector of accumulators for each axis."""
    rate = make_schedule(step_size)

    def init(x: Any) -> Any:
        x = jnp.asarray(x)
        return x, jnp.zeros_like(x), [jnp.zeros(size, x.dtype) for size in x.shape or (1,)]

    def update(i: Any, g: Any, state: Any) -> Any:
        x, average, covers = state
        axes = set(range(len(covers)))
        bound = functools.reduce(jnp.minimum, jnp.meshgrid(*covers, indexing="ij", sparse=True))
        squares = bound + jnp.square(g)
        step = g * _inverse_root(squares).reshape(x.shape)
        average = momentum * average + (1.0 - momentum) * step
        covers = [squares.max(tuple(axes - {axis})) for axis in sorted(axes)]
        return x - rate(i) * average, average, covers

    return init, update, lambda state: state[0]


def constant(step_size: Any) -> Schedule:
    """The same step size throughout."""
    return lambda i: step_size


def exponential_decay(step_size: Any, decay_steps: Any, decay_rate: Any) -> Schedule:
    """A step size that is multiplied by `decay_rate` over every `decay_steps` steps."""
    return lambda i: step_size * decay_rate ** (i / decay_steps)


def inverse_time_decay(
    step_size: Any, decay_steps: Any, decay_rate: Any, staircase: bool = False
) -> Schedule:
    """`step_size / (1 + decay_rate * i / decay_steps)`; `staircase` rounds the ratio down."""
    periods = (lambda i: jnp.floor(i / decay_steps)) if staircase else (lambda i: i / decay_steps)
    return lambda i: step_size / (1 + decay_rate * periods(i))


def polynomial_decay(
    step_size: Any, decay_steps: Any, final_step_size: Any, power: Any = 1.0
) -> Schedule:
    """A step size that reaches `final_step_size` after `decay_steps` steps, and stays there."""
    span = step_size - final_step_size
    return lambda i: final_step_size + span * jnp.maximum(1 - i / decay_steps, 0) ** power


def piecewise_constant(boundaries: Any, values: Any) -> Schedule:
    """`values[k]` for the steps that are past exactly `k` of the `boundaries`."""
    edges, levels = jnp.array(boundaries), jnp.array(values)
    if edges.ndim != 1 or levels.shape != (edges.size + 1,):
        raise ValueError(
            "piecewise_constant needs two sequences, with one more value than boundaries, but got "
            f"the shapes {edges.shape} and {levels.shape}."
        )
    return lambda i: levels[(edges < i).sum()]


def make_schedule(scalar_or_schedule: Any) -> Schedule:
    """A function of the step, from a number or such a function."""
    if callable(scalar_or_schedule):
        return scalar_or_schedule
    if jnp.ndim(scalar_or_schedule):
        raise TypeError(f"A step size is a scalar or a function, got {scalar_or_schedule!r}.")
    return constant(scalar_or_schedule)


def l2_norm(tree: Any) -> Any:
    """The Euclidean norm of all the leaves together."""
    return jnp.sqrt(sum(jnp.vdot(leaf, leaf) for leaf in tree_leaves(tree)))


def clip_grads(grad_tree: Any, max_norm: Any) -> Any:
    """The gradients, scaled down if their norm exceeds `max_norm`."""
    norm = l2_norm(grad_tree)
    return tree_map(lambda g: jnp.where(norm < max_norm, g, g * (max_norm / norm)), grad_tree)


class JoinPoint:
    """A leaf that holds the state of one parameter."""

    def __init__(self, subtree: Any) -> None:
        self.subtree = subtree

    def __iter__(self) -> Any:
        return iter([self.subtree])


def unpack_optimizer_state(opt_state: OptimizerState) -> Any:
    """The state as a pytree like the parameters, with `JoinPoint` leaves, for serialising."""
    return opt_state.tree_def.unflatten(list(map(JoinPoint, _unpack(opt_state))))


def pack_optimizer_state(marked_pytree: Any) -> OptimizerState:
    """The inverse of `unpack_optimizer_state`."""
    points, tree = tree_flatten(marked_pytree)
    return _pack([point.subtree for point in points], tree)
