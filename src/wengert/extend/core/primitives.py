"""The primitives that jaxprs are made of. Those of `lax` and `lax.linalg` are here too."""

import importlib

from wengert._impl.api.jaxpr_tools import call_p, closed_call_p
from wengert._impl.control.call import jit_p
from wengert._impl.control.checkpoint import remat_p
from wengert._impl.control.cond import cond_p
from wengert._impl.control.custom_jvp import custom_jvp_call_p
from wengert._impl.control.custom_vjp import custom_lin_p, custom_vjp_call_p
from wengert._impl.control.scan import scan_p
from wengert._impl.control.while_loop import while_p
from wengert._impl.core.primitive import Primitive
from wengert.interpreters.ad import add_jaxvals_p

__all__ = [
    "add_jaxvals_p",
    "call_p",
    "closed_call_p",
    "cond_p",
    "custom_jvp_call_p",
    "custom_lin_p",
    "custom_vjp_call_p",
    "jit_p",
    "remat_p",
    "scan_p",
    "while_p",
]


def __getattr__(name: str) -> Primitive:
    for home in ("lax", "lax.linalg", "ad_checkpoint", "random") if name.endswith("_p") else ():
        if (found := getattr(importlib.import_module(f"wengert.{home}"), name, None)) is not None:
            return found
    raise AttributeError(f"Wengert has no primitive {name!r}.")
