import numpy as np
import pytest
from numpy.testing import assert_allclose

import wengert as jax
import wengert.numpy as jnp
from wengert import checkpoint_policies as policies, lax
from wengert.ad_checkpoint import checkpoint_name, print_saved_residuals, saved_residuals

W = np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3)
X = np.array([0.5, -1.0, 2.0], np.float32)


def layers(w, x):
    hidden = checkpoint_name(jnp.sin(w @ x), "hidden")  # a product of shape (2,)
    rows = jax.vmap(jnp.dot)(w.T, w.T)  # a batched product of shape (3,)
    return jnp.sin(hidden).sum() * x + jnp.sin(checkpoint_name(jnp.sin(rows)[:1], "head"))


def kept_shapes(f):
    kept = saved_residuals(f, W, X)
    return sorted(aval.shape for aval, origin in kept if "the argument" not in origin)


POLICIES = [
    (None, []),
    (policies.nothing_saveable, []),
    (policies.checkpoint_dots, [(2,), (3,)]),
    (policies.checkpoint_dots_with_no_batch_dims, [(2,)]),
    (policies.save_only_these_names("head"), [(1,)]),
    (policies.save_any_names_but_these("head"), [(2,)]),
    (
        policies.save_from_both_policies(
            policies.dots_saveable, policies.save_only_these_names("head")
        ),
        [(1,), (2,), (3,)],
    ),
]


@pytest.mark.parametrize(("policy", "shapes"), POLICIES)
def test_policies_choose_the_residuals(policy, shapes):
    assert kept_shapes(jax.checkpoint(layers, policy=policy)) == shapes
    assert kept_shapes(jax.checkpoint(jax.jit(layers), policy=policy)) == shapes
    expected = jax.jacfwd(layers)(W, X)
    assert_allclose(jax.jacrev(jax.remat(layers, policy=policy))(W, X), expected, 1e-5, 1e-6)


@pytest.mark.parametrize(("policy", "shapes"), POLICIES)
def test_policies_reach_into_control_flow(policy, shapes):
    def loop(w, x):
        return lax.scan(lambda c, _: (layers(w, c), None), x, length=5)[0]

    def branch(w, x):
        return lax.cond(x[0] > 0, layers, lambda w, x: x, w, x)

    assert kept_shapes(jax.checkpoint(branch, policy=policy)) == shapes
    # What depends on the weights alone is kept once, not once for each step.
    stacked = sorted((5, 2) if shape == (2,) else shape for shape in shapes)
    assert kept_shapes(jax.checkpoint(loop, policy=policy)) == stacked


def test_everything_saveable_is_like_no_checkpoint():
    for policy in (policies.everything_saveable, policies.save_anything_except_these_names()):
        assert kept_shapes(jax.checkpoint(layers, policy=policy)) == kept_shapes(layers)


def test_a_checkpointed_scan_body_keeps_only_its_carry():
    body = jax.checkpoint(layers, prevent_cse=False)
    loop = lambda w, x: lax.scan(lambda c, _: (body(w, c), None), x, length=5)[0]
    assert kept_shapes(loop) == [(5, 3)]


def test_an_outer_checkpoint_overrules_an_inner_policy():
    inner = jax.checkpoint(layers, policy=policies.everything_saveable)
    assert kept_shapes(jax.checkpoint(inner)) == []


def test_saved_residuals_say_where_they_came_from(capsys):
    print_saved_residuals(jax.checkpoint(layers, policy=POLICIES[4][0]), W, X)
    w, x, head = capsys.readouterr().out.splitlines()
    assert (w, x) == ("f32[2,3] from the argument w", "f32[3] from the argument x")
    assert head.startswith(f"f32[1] named 'head' from {__file__}:")


def test_debug_callbacks_run_again_with_the_computation():
    seen = []
    jax.grad(jax.checkpoint(lambda x: jax.debug.callback(seen.append, x) or jnp.sin(x)))(1.0)
    assert seen == [1, 1]


def test_static_arguments():
    f = lambda x, negate: -x if negate else x
    assert jax.grad(jax.checkpoint(f, static_argnums=-1))(1.0, [0]) == -1
    assert jax.grad(jax.checkpoint(f, static_argnames="negate"))(1.0, negate=False) == 1
    with pytest.raises(jax.errors.TracerBoolConversionError, match="argument negate"):
        jax.checkpoint(f)(1.0, True)
    with pytest.raises(ValueError, match="in range"):
        jax.checkpoint(f, static_argnums=2)(1.0, True)
    with pytest.raises(NotImplementedError, match="static_argnums"):
        jax.checkpoint(f, concrete=True)
