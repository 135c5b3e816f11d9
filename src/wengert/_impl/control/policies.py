"""Checkpoint policies: which values the forward pass may keep for the backward pass.

A policy is called as `policy(primitive, *operand_types, **parameters)`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from wengert._impl.base.tree import tree_map
from wengert._impl.core.primitive import Primitive
from wengert._impl.ops.markers import name_p

Policy = Callable[..., bool]


class Offloadable(NamedTuple):
    """A policy's verdict that a value may be kept elsewhere. A CPU has one memory: it is kept."""

    src: str
    dst: str


Saveable, Recompute = True, False


def checkpoint_name(x: Any, name: str) -> Any:
    """The pytree `x`, under a name by which a checkpoint policy can choose it."""
    return tree_map(lambda leaf: name_p.bind(leaf, name=name), x)


# As users' jaxprs show them.
_CONTRACTIONS = ("dot_general", "conv_general_dilated", "ragged_dot_general", "ragged_product")


def everything_saveable(*args: Any, **params: Any) -> bool:
    """Keep whatever the backward pass needs, as if there were no checkpoint."""
    return True


def nothing_saveable(*args: Any, **params: Any) -> bool:
    """Keep no intermediate value. This is the default."""
    return False


def dots_saveable(primitive: Primitive, *avals: Any, **params: Any) -> bool:
    """Keep the results of matrix products and convolutions."""
    return primitive.is_contraction or primitive.name in _CONTRACTIONS


def dots_with_no_batch_dims_saveable(primitive: Primitive, *avals: Any, **params: Any) -> bool:
    """Keep the results of matrix products that have no batch axes."""
    return primitive.name == "dot_general" and not params["dimension_numbers"][1][0]


def save_anything_except_these_names(*names_not_to_save: str) -> Policy:
    """The policy that keeps any value, unless it is the result of naming it one of these."""
    return lambda primitive, *avals, **params: (
        primitive is not name_p or params["name"] not in names_not_to_save
    )


def save_any_names_but_these(*names_not_to_save: str) -> Policy:
    """The policy that keeps named values alone, except those with these names."""
    return lambda primitive, *avals, **params: (
        primitive is name_p and params["name"] not in names_not_to_save
    )


def save_only_these_names(*names_which_can_be_saved: str) -> Policy:
    """The policy that keeps the values with these names, and no others."""
    return lambda primitive, *avals, **params: (
        primitive is name_p and params["name"] in names_which_can_be_saved
    )


def save_from_both_policies(policy_1: Policy, policy_2: Policy) -> Policy:
    """The policy that keeps what either policy keeps."""
    return lambda *args, **params: policy_1(*args, **params) or policy_2(*args, **params)


def offload_dot_with_no_batch_dims(offload_src: str, offload_dst: str) -> Policy:
    """`dots_with_no_batch_dims_saveable`. The places are hints: a CPU has one memory."""
    return dots_with_no_batch_dims_saveable


def save_and_offload_only_these_names(
    *,
    names_which_can_be_saved: Any,
    names_which_can_be_offloaded: Any,
    offload_src: str,
    offload_dst: str,
) -> Policy:
    """`save_only_these_names` for both lists. The places are hints: a CPU has one memory."""
    if both := set(names_which_can_be_saved) & set(names_which_can_be_offloaded):
        raise ValueError(f"The names {sorted(both)} can't be both saved and offloaded.")
    return save_only_these_names(*names_which_can_be_saved, *names_which_can_be_offloaded)
