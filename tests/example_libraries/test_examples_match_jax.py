import numpy as np
import pytest
from numpy.testing import assert_allclose

import wengert
from wengert.example_libraries import optimizers, stax

jax = pytest.importorskip("jax")
their_optimizers = pytest.importorskip("jax.example_libraries.optimizers")
their_stax = pytest.importorskip("jax.example_libraries.stax")

SCHEDULES = {
    "sgd": lambda o: [o.piecewise_constant([1], [0.3, 0.1])],
    "momentum": lambda o: [o.exponential_decay(0.1, 2, 0.5), 0.8],
    "nesterov": lambda o: [o.inverse_time_decay(0.1, 2, 0.5, staircase=True), 0.8],
    "adagrad": lambda o: [o.polynomial_decay(0.1, 2, 0.01, 2.0)],
} | dict.fromkeys(["rmsprop", "rmsprop_momentum", "adam", "adamax", "sm3"], lambda o: [0.1])


@pytest.mark.parametrize("name", SCHEDULES)
def test_optimizers(name):
    def run(module, library):
        init, update, get_params = getattr(module, name)(*SCHEDULES[name](module))
        state = init({"w": np.arange(6, dtype=np.float32).reshape(2, 3)})
        for step in range(4):
            state = update(step, module.clip_grads(get_params(state), 3.0), state)
            state = module.pack_optimizer_state(module.unpack_optimizer_state(state))
        return get_params(library.tree.map(np.asarray, state))["w"]

    assert_allclose(run(optimizers, wengert), run(their_optimizers, jax), rtol=1e-5)


def test_layers():
    x = np.random.default_rng(0).standard_normal((2, 7, 7, 2)).astype(np.float32)

    def run(s, library):
        init, apply = s.serial(
            s.Conv(3, (2, 2), (2, 1), "SAME"),
            s.BatchNorm(),
            s.FanOut(2),
            s.parallel(s.AvgPool((2, 2), padding="SAME"), s.serial(s.Elu, s.Dropout(0.8))),
            s.FanInConcat(),
            s.MaxPool((2, 2), (2, 2)),
            s.ConvTranspose(2, (2, 2)),
            s.Flatten,
            s.Dense(3),
            s.LogSoftmax,
        )
        key = library.random.key(0)
        shape, params = init(key, x.shape)
        assert shape == (2, 3)
        return library.jit(apply)(params, x, rng=key)

    assert_allclose(run(stax, wengert), run(their_stax, jax), rtol=1e-4)


def test_unknown_batch_size():
    init, _ = stax.serial(stax.Conv(3, (2, 2)), stax.SumPool((2, 2)), stax.Flatten)
    assert init(wengert.random.key(0), (-1, 5, 5, 1))[0] == (-1, 27)
