"""What `debug_nans` and `debug_infs` raise, and how they explain a NaN of the backward pass."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from wengert._impl.base import config, flags
from wengert._impl.core.array import ConcreteArray
from wengert._impl.core.trace import current_source

# Scopes that transposition opens while floats are checked: for all of its operations, and for
# those whose cotangent has passed through a `where`.
BACKWARD, SELECTED = "backward", "selected"

_WHERE_TRAP = (
    "A `where` may discard this value, but a matrix product, a loop or a custom rule is between, "
    "so 0 meets a slope that is not finite. Give the operation a safe input with a second `where`: "
    "`jnp.where(ok, f(jnp.where(ok, x, 1.0)), 0.0)`."
)


def is_checking_floats() -> bool:
    values = flags.local.state.values  # every eager operation asks, so this skips the properties
    return values["jax_debug_nans"] or values["jax_debug_infs"]


def check_finite(
    operation: str, results: Sequence[ConcreteArray], operands: Sequence[np.ndarray] = ()
) -> None:
    """Raise for the NaNs and infinities that the debugging flags forbid."""
    for x in results:
        for flag, test, name in (
            (config.debug_nans, np.isnan, "nan"),
            (config.debug_infs, np.isinf, "inf"),
        ):
            if flag.value and x.aval.kind in "fc" and (invalid := test(x.storage)).any():
                source = current_source()
                message = f"invalid value ({name}) encountered in {operation}, "
                if BACKWARD not in source.scope:
                    raise FloatingPointError(f"{message}at {source}")
                message += f"in the backward pass of the operation at {source}"
                if SELECTED in source.scope and operation in ("mul", "div"):
                    if (invalid & (operands[0] == 0)).any():  # the cotangent comes first
                        message += f"\n{_WHERE_TRAP}"
                raise FloatingPointError(message)
