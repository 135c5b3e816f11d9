"""Empty modules. Keras and JAX MD import these, and use them only on accelerators."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import NoReturn

_SPLASH = "ops.tpu.splash_attention"
_SUBMODULES = f"""triton ops ops.tpu {_SPLASH} {_SPLASH}.splash_attention_kernel
    {_SPLASH}.splash_attention_mask""".split()


def _refuse(name: str) -> NoReturn:
    raise AttributeError(f"Wengert has Pallas for the CPU alone, so it has no {name!r}.")


def add_empty_modules(package: str) -> None:
    for name in (f"{package}.{x}" for x in _SUBMODULES):
        module = sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
        vars(module)["__getattr__"] = _refuse
        parent, _, own = name.rpartition(".")
        setattr(sys.modules[parent], own, module)
