import numpy as np
import pytest

import wengert
import wengert.numpy as jnp
from wengert.core import InconclusiveDimensionOperation
from wengert.export import SymbolicScope, is_symbolic_dim, symbolic_args_specs, symbolic_shape


def test_texts_mean_their_arithmetic():
    scope = SymbolicScope(["c == 2*b"])
    a, b = symbolic_shape("(a, b)", scope=scope)
    got = symbolic_shape("2*a + 1, a^2 - b, floordiv(a, 2), mod(a, 3), c, 7", scope=scope)
    assert got == (2 * a + 1, a * a - b, a // 2, a % 3, 2 * b, 7)
    (late,) = symbolic_shape("late + floordiv(a, 2)", scope=scope)
    assert scope.evaluator([3, 5, 10])(late) == 12 and scope.names == ("b", "a", "late")
    assert symbolic_shape("a, _, ...", scope=scope, like=(3, 4, 5, 6)) == (a, 4, 5, 6)
    assert symbolic_shape(None, like=(3, 4)) == (3, 4) and symbolic_shape("") == ()
    assert is_symbolic_dim(a) and not is_symbolic_dim(got[-1])


def test_comparisons_are_proved_or_refused():
    a, b = symbolic_shape("a, b", constraints=["a >= b + 2", "b <= 10"])
    assert a >= 3 and a > b and b < 11 and b and a != b and 2 * a != -1 and a + a == 2 * a
    for undecided in [lambda: a >= 4, lambda: a < 5, lambda: int(a)]:
        with pytest.raises(InconclusiveDimensionOperation, match="constraint"):
            undecided()
    with pytest.raises(ValueError, match="different scopes"):
        a + symbolic_shape("a")[0]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.concatenate([x, x]).reshape(-1, 2),
        lambda x: x[1:] @ x.T,
        lambda x: x[:3],
        lambda x: x[-3::2],
        lambda x: x[:2:-1],
        lambda x: wengert.jit(jnp.tile, static_argnums=1)(x, 2) / x.shape[0],
    ],
)
def test_inferred_shapes_hold_for_small_sizes_too(function):
    spec = symbolic_args_specs(np.ones((2, 4), np.float32), "n, ...")
    shape = wengert.eval_shape(function, spec).shape
    for n in range(1, 7):
        value = spec.shape[0].scope.evaluator([n])
        assert tuple(map(value, shape)) == function(np.ones((n, 4), np.float32)).shape


def test_specs_follow_a_prefix_of_the_arguments():
    x, (y, z) = symbolic_args_specs((np.ones((3, 4)), [np.ones(3), np.ones(3, bool)]), (None, "n"))
    assert x.shape == (3, 4) and y.shape == z.shape and is_symbolic_dim(*z.shape)
    assert z.dtype == bool


@pytest.mark.parametrize(
    "text, options",
    [
        ("a b", {}),
        ("a / 2", {}),
        ("a, _", {}),
        ("..., a", {"like": (1, 2)}),
        ("a, 5", {"like": (3, 4)}),
        ("a", {"constraints": ["a > 2"]}),
        ("a", {"constraints": ["a <= 0"]}),
        ("a", {"constraints": "a >= 2"}),
        ("a", {"constraints": ["a >= 2"], "scope": SymbolicScope()}),
    ],
)
def test_bad_texts(text, options):
    with pytest.raises(ValueError, match="syntax error|satisfied|not both"):
        symbolic_shape(text, **options)
