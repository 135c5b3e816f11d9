"""Runs the examples in docstrings, and holds the stub of the top level to the real names."""

import ast
import doctest
import inspect
import textwrap
from pathlib import Path

import numpy as np
import pytest

import wengert

SOURCE = Path(wengert.__file__).parent
EXAMPLES = [
    pytest.param(node.value, id=f"{path.relative_to(SOURCE)}:{node.lineno}")
    for path in sorted(SOURCE.rglob("*.py"))
    if ">>> " in (text := path.read_text(encoding="utf-8"))
    for node in ast.walk(ast.parse(text))
    if isinstance(node, ast.Constant) and isinstance(node.value, str) and ">>> " in node.value
]
EXPLAINED = """jit grad value_and_grad vmap pmap shard_map checkpoint jvp vjp linearize jacfwd
    jacrev hessian linear_transpose custom_jvp custom_vjp sparse_jacobian sparse_hessian"""


@pytest.mark.parametrize("text", EXAMPLES)
def test_examples(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"jax": wengert, "wengert": wengert, "jnp": wengert.numpy, "np": np}
    test = doctest.DocTestParser().get_doctest(textwrap.dedent(text), names, "example", None, 0)
    flags = doctest.ELLIPSIS | doctest.IGNORE_EXCEPTION_DETAIL
    assert not doctest.DocTestRunner(optionflags=flags).run(test).failed


@pytest.mark.parametrize("name", EXPLAINED.split())
def test_transformations_explain_each_parameter(name):
    function = getattr(wengert, name)
    assert ">>> " in function.__doc__
    for parameter in inspect.signature(function).parameters:
        assert f"{parameter}: " in function.__doc__


def test_the_stub_has_every_name():
    declared = set()
    for node in ast.parse((SOURCE / "__init__.pyi").read_text()).body:
        declared.update(alias.asname for alias in getattr(node, "names", ()))
        declared.update(target.id for target in getattr(node, "targets", ()))
    assert declared - {None} == set(dir(wengert))
