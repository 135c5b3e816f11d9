import io
import logging

import numpy as np
import pytest

import wengert as jax
import wengert.numpy as jnp
from wengert import debug, lax

XS = np.float32([1, -2, 3])


def shown(x):
    debug.print("{:.0f}", x)
    return jnp.sin(x)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (jax.vmap(shown), "1 -2 3"),
        (jax.vmap(jax.grad(shown)), "1 -2 3"),
        (jax.grad(lambda xs: lax.map(shown, xs).sum()), "1 -2 3"),
        (lambda xs: jax.grad(jax.checkpoint(shown))(xs[0]), "1 1"),
        (lambda xs: jax.jvp(shown, (xs[1],), (xs[0],)), "-2"),
        (jax.vmap(lambda x: lax.cond(x > 0, shown, jnp.cos, x)), "1 3"),
        (
            jax.vmap(lambda x: lax.while_loop(lambda y: y < 1, lambda y: y + 2 + 0 * shown(y), x)),
            "-2 0",
        ),
        (jax.vmap(lambda x: x + shown(5.0)), "5"),
    ],
)
def test_print_under_transformations(capsys, wrap, f, expected):
    wrap(f)(XS)
    assert capsys.readouterr().out.split() == expected.split()


def test_print_in_a_backward_rule(capsys):
    identity = jax.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x, None), lambda _, g: (debug.print("{g}", g=g) or g,))
    jax.jit(jax.grad(lambda x: 3 * identity(x)))(1.0)
    assert capsys.readouterr().out == "3.0\n"


def test_formats(capsys, caplog):
    jax.jit(
        lambda x: debug.print(ordered=True)("{0[a]} {0[b]!r} {y.shape}", {"a": x, "b": "s"}, y=x)
    )(XS)
    assert capsys.readouterr().out == "[ 1. -2.  3.] 's' (3,)\n"
    with caplog.at_level(logging.INFO):
        debug.log("n={}", 3)
    assert caplog.messages == ["n=3"]
    with pytest.raises(ValueError, match="Unused positional"):
        debug.print("{}", 1, 2)
    with pytest.raises(ValueError, match="Unused keyword"):
        debug.print("text", x=1)
    with pytest.raises(TypeError, match="format string"):
        debug.print(XS)


def test_an_eager_callback_raises_its_own_exception():
    with pytest.raises(ZeroDivisionError):
        debug.callback(lambda x: 1 // int(x), 0)
    with pytest.raises(jax.errors.JaxRuntimeError, match="ZeroDivisionError"):
        jax.jit(lambda x: debug.callback(lambda x: 1 // int(x), x))(0)


def test_breakpoint_shows_the_values_in_each_frame():
    commands = io.StringIO("p float(y['k'])\nlabel\nmissing\nll\nu\np int(x)\nu\nbt\nc\n")
    output = io.StringIO()

    def inner(y, label="text"):
        return debug.breakpoint(stdin=commands, stdout=output, num_frames=2, token=y["k"])

    assert jax.jit(lambda x: inner({"k": x * 2.5}))(3) == 7.5
    replies = output.getvalue().split("(jdb)" + " ")
    assert replies[1:3] == ["7.5\n", "'text'\n"] and "NameError" in replies[3]
    assert "def inner" in replies[4] and "3\n" in replies and "topmost" in replies[-3]
    assert replies[-2].count(__file__) == 2
