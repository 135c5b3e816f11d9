import pickle

import jax
import pytest

import wengert.errors as errors


def public_bases(cls):
    return [base.__name__ for base in cls.__mro__ if not base.__name__.startswith("_")]


@pytest.mark.parametrize("name", [name for name in dir(jax.errors) if name[0].isupper()])
def test_error_classes_match_jax(name):
    cls = getattr(errors, name)
    assert public_bases(cls) == public_bases(getattr(jax.errors, name))
    copy = pickle.loads(pickle.dumps(cls("the cause")))
    assert type(copy) is cls and str(copy) == "the cause"
