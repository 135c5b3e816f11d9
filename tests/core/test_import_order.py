"""Nothing depends on what a program has imported."""

import pytest
from native_programs import run_python

import wengert.numpy as jnp
from wengert._impl.core import hooks
from wengert._impl.core.array_interface import NumpyInterface


def test_arrays_declare_exactly_the_methods_that_are_defined():
    x = jnp.ones((2, 2))
    defined = hooks.numpy_members.keys() - {"__contains__"}
    assert defined == vars(NumpyInterface).keys() - vars(type("Empty", (), {})).keys() - {
        "__slots__",
        "__hash__",
        "__annotations__",
    }
    for name in [*defined - {"flat"}, *hooks.placement_members]:
        assert getattr(x, name) is not None


def test_every_hook_has_a_provider():
    provided = {name for names in hooks._PROVIDERS.values() for name in names.split()}
    assert provided == hooks.__annotations__.keys() - {"_PROVIDERS"}
    assert all(getattr(hooks, name) is not None for name in provided)


@pytest.mark.parametrize(
    "source",
    [
        "print(wengert.grad(lambda x: x * x * x / 6)(2.0))",
        "print(wengert.jit(lambda x: x.sum())(np.ones(2)))",
        "print(wengert.vmap(lambda x: x[0] + 1)(np.ones((1, 2)))[0])",
        "print(wengert.device_put(np.ones(1 << 20)).mean() * 2)",
        "from wengert import lax; print(lax.fori_loop(0, 2, lambda i, x: x + 1, 0.0))",
    ],
)
def test_a_program_that_imports_little(source):
    assert float(run_python(f"import numpy as np, wengert\n{source}")) == 2
