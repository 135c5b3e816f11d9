"""The interfaces with which libraries build transformations of their own."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import wengert as jax
import wengert.numpy as jnp
from wengert import api_util, core, monitoring, util
from wengert.extend import linear_util as lu
from wengert.interpreters import batching, partial_eval as pe

BLOCK = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_vmappable_types():
    @dataclass
    class Table:
        data: object

    @dataclass
    class Along:
        axis: int

    batching.register_vmappable(
        Table,
        Along,
        str,
        lambda cont, get_index, x, spec: Table(cont(x.data, spec.axis) + get_index()),
        lambda cont, size, x, spec: Table(cont(size, x.data, spec.axis)),
        lambda letters: jnp.array([ord(letter) for letter in letters]),
    )
    try:
        double = lambda table: Table(2 * table.data)
        for size, indices in [(3, [0, 1, 2]), ("abc", [97, 98, 99])]:
            got = jax.vmap(double, Along(1), Along(0), axis_size=size)(Table(BLOCK))
            assert_array_equal(got.data, 2 * (BLOCK + indices).T)
        with pytest.raises(ValueError, match="maps 4 elements"):
            jax.vmap(double, Along(1), Along(0), axis_size=4)(Table(BLOCK))
    finally:
        batching.unregister_vmappable(Table)
    assert not batching.is_vmappable(Table(BLOCK))


def test_moving_batch_axes():
    assert_array_equal(batching.matchaxis("i", 3, 1, None, jnp.array(BLOCK), True), BLOCK.sum(1))
    assert_array_equal(batching.bdim_at_front(BLOCK, 1, 3), batching.moveaxis(BLOCK, 0, 1))
    assert batching.broadcast(BLOCK, 4, 1).shape == (2, 4, 3)
    with pytest.raises(ValueError, match="mapped output"):
        batching.matchaxis("i", 3, 1, None, BLOCK)


def test_batching_flat_functions_and_jaxprs():
    running = lu.wrap_init(lambda x: [jnp.cumsum(x)])
    assert_array_equal(
        batching.batch(running, "i", 3, [1], [1]).call_wrapped(BLOCK)[0], BLOCK.cumsum(0)
    )
    assert_array_equal(
        batching.vtile(running, [0], [0], 2, "i").call_wrapped(BLOCK.ravel())[0],
        BLOCK.cumsum(1).ravel(),
    )
    closed = jax.make_jaxpr(lambda x, y: (x * BLOCK[0], -y))(1.0, 1.0)
    batched, flags = batching.batch_jaxpr(closed, 2, [True, False], False, "i", batching.BatchTrace)
    products, negated = core.jaxpr_as_fun(batched)(BLOCK[:, 1], 5.0)
    assert flags == [True, False] and negated == -5
    assert_array_equal(products, np.outer(BLOCK[:, 1], BLOCK[0]))
    batched, _ = batching.batch_jaxpr_axes(closed, 2, [0, None], [1, 0])
    assert [aval.shape for aval in batched.out_avals] == [(3, 2), (2,)]


def test_partial_evaluation_computes_what_is_known():
    leaves, tree = jax.tree.flatten((3.0, {"x": 0.0}))
    f = lambda a, d: {"known": a + 1, "unknown": jnp.arange(2.0) * a * d["x"]}
    flat, out_tree = jax.flatten_fun_nokwargs(lu.wrap_init(f), tree)
    pvals = [pe.PartialVal.known(leaves[0]), pe.PartialVal.unknown(jax.typeof(0.0))]
    jaxpr, (known, unknown), consts = pe.trace_to_jaxpr_nounits(flat, pvals)
    assert known == (None, 4) and unknown.get_aval().shape == (2,) and out_tree().num_leaves == 2
    assert_allclose(core.eval_jaxpr(jaxpr, consts, 2.0)[0], [0, 6])


def test_staging_and_pruning():
    f = lu.wrap_init(lambda x, y: [jnp.sin(x), jnp.cos(y)])
    jaxpr, _, _ = pe.trace_to_jaxpr_dynamic(f, [core.ShapedArray((), np.float32)] * 2)
    pruned, used = pe.dce_jaxpr(jaxpr, [False, True])
    core.check_jaxpr(pruned)
    assert used == [False, True] and core.eval_jaxpr(pruned, [], np.float32(0)) == [1]


def test_generator_transformations_and_their_cache():
    @lu.transformation_with_aux
    def shifted(offset, x):
        y = yield (x + offset,), {}
        yield -y, f"was {y}"

    calls = []
    square = lambda x: calls.append(x) or x * x
    run = lu.cache(lambda fun, x: fun.call_wrapped(x))
    for _ in range(2):
        fun, aux = shifted(lu.wrap_init(square), 1)
        with pytest.raises(lu.StoreException):
            aux()
        assert (run(fun, 2), aux(), calls) == (-9, "was 9", [3])


def test_argument_helpers():
    fun, dynamic = api_util.argnums_partial(lu.wrap_init(lambda *xs: xs), (2, 0), "abc")
    assert dynamic == ("c", "a") and fun.call_wrapped("z", "x") == ("x", "b", "z")
    assert api_util.flatten_axes("axes", jax.tree.structure(([0, 0], 0)), (1, None)) == [1, 1, None]
    assert util.unzip2(util.safe_zip("ab", [1, 2])) == (("a", "b"), (1, 2))
    assert jax.curry(divmod)(7)(2) == (3, 1)
    with pytest.raises(ValueError):
        util.safe_map(max, [1], [1, 2])


def test_trace_states_tell_traces_apart():
    outside, inside = core.get_opaque_trace_state(), []
    jax.jit(lambda: inside.extend([core.get_opaque_trace_state(), core.trace_state_clean()]))()
    assert outside == core.get_opaque_trace_state() != inside[0]
    assert core.trace_state_clean() and not inside[1]


def test_monitoring():
    seen = []
    listener = lambda *values, **labels: seen.append((values, labels))
    monitoring.register_event_duration_secs_listener(listener)
    monitoring.record_event("other")
    monitoring.record_event_duration_secs("save", 1.5, step=3)
    monitoring.unregister_event_duration_listener(listener)
    monitoring.record_event_duration_secs("save", 2.5)
    assert seen == [(("save", 1.5), {"step": 3})]


def test_an_interpreter_can_replay_or_inline_a_custom_call():
    doubled = jax.custom_jvp(lambda x: 2 * x)
    doubled.defjvps(lambda tangent, result, x: 7 * tangent)
    (eqn,) = jax.make_jaxpr(doubled)(1.0).eqns
    params = eqn.primitive.get_bind_params(eqn.params)
    assert jax.grad(lambda x: eqn.primitive.bind(x, **params)[0])(1.0) == 7
    assert jax.grad(lambda x: params["subfuns"][0].call_wrapped(x)[0])(1.0) == 2
