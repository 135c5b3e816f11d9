"""odeint against closed forms and SciPy."""

import numpy as np
import pytest
import scipy.integrate
from numpy.testing import assert_allclose

import wengert
import wengert.numpy as jnp
from wengert.experimental.ode import odeint


def pendulum(y, t, drag, np=jnp):
    return np.array([y[1], -drag * y[1] - 9.8 * np.sin(y[0]) + np.cos(t)])


def test_pendulum():
    times = np.linspace(0, 5, 23)
    expected = scipy.integrate.odeint(pendulum, [3, 0], times, (0.25, np), rtol=1e-11, atol=1e-11)
    assert_allclose(odeint(pendulum, jnp.array([3.0, 0]), times, 0.25), expected, atol=2e-4)
    with wengert.enable_x64(True):
        assert_allclose(odeint(pendulum, jnp.array([3.0, 0]), times, 0.25), expected, atol=5e-6)


def test_gradients_by_everything():
    def solved(y0, times, rate, closed_over):
        field = lambda y, t, rate, count: {"y": -rate * closed_over * count * t * y["y"]}
        return (odeint(field, {"y": y0}, times, rate, 2)["y"] ** 2).sum()

    def exact(y0, times, rate, closed_over):
        return ((y0 * jnp.exp(-rate * closed_over * (times**2 - times[0] ** 2))) ** 2).sum()

    point = 1.5, jnp.array([0.2, 0.5, 1.0]), 0.7, 1.3
    actual, expected = (wengert.grad(f, range(4))(*point) for f in (solved, exact))
    for got, want in zip(actual, expected):
        assert_allclose(got, want, rtol=1e-4)


def decay(y, t, rate):
    return -rate * y


def test_batched_second_derivative():
    final = lambda rate: odeint(decay, 1.0, jnp.array([0.0, 2]), rate, rtol=1e-6, atol=1e-6)[1]
    rates = np.array([0.1, 1], np.float32)
    actual = wengert.vmap(wengert.grad(wengert.grad(final)))(rates)
    assert_allclose(actual, 4 * np.exp(-2 * rates), rtol=1e-3)


def test_complex_and_backwards_in_time():
    times = np.array([1.0, 1.0, 0.5, -1])
    assert_allclose(odeint(decay, 1 + 0j, times, 2j), np.exp(-2j * (times - 1)), atol=1e-5)


def test_hmax_finds_a_narrow_pulse():
    pulse = lambda y, t: jnp.where(abs(t - 50) < 0.5, 1.0, 0.0)
    assert_allclose(odeint(pulse, 0.0, jnp.array([0.0, 60]), hmax=0.5, atol=1e-5)[1], 1, atol=1e-2)


def test_unreached_times_are_nan():
    blowing_up = odeint(lambda y, t: y * y, 1.0, jnp.array([0, 0.5, 2]), rtol=1e-5)
    assert_allclose(blowing_up, [1, 2, np.nan], rtol=1e-4)
    assert np.isnan(odeint(decay, 1.0, jnp.array([0.0, 9]), 1.0, mxstep=2)[1])


def test_bad_arguments():
    with pytest.raises(TypeError, match="array of floats"):
        odeint(decay, 1.0, jnp.arange(3), 1.0)
    with pytest.raises(TypeError, match="must be arrays or scalars"):
        odeint(decay, 1.0, jnp.arange(3.0), "fast")
    with pytest.raises(TypeError, match="derivative like y0"):
        odeint(lambda y, t: y[:1], jnp.ones(2), jnp.arange(3.0))
