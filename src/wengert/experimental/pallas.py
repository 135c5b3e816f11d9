"""Not supported. Keras and JAX MD import these modules, and use them only on accelerators."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import NoReturn

_SPLASH = "ops.tpu.splash_attention"
_SUBMODULES = f"""triton tpu ops ops.tpu {_SPLASH} {_SPLASH}.splash_attention_kernel
    {_SPLASH}.splash_attention_mask""".split()
__path__: list[str] = []


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(f"Wengert does not support Pallas, so it has no {name!r}.")


def _add_submodule(name: str) -> None:
    module = sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
    vars(module)["__getattr__"] = __getattr__
    parent, _, own = name.rpartition(".")
    setattr(sys.modules[parent], own, module)


for _name in _SUBMODULES:
    _add_submodule(f"{__name__}.{_name}")
