"""Libraries written for JAX run unchanged. docs/ecosystem.md says how to install them."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

LIBRARIES = "optax chex blackjax numpyro flax orbax equinox lineax optimistix diffrax".split()


@pytest.mark.parametrize("library", LIBRARIES)
def test_job(library):
    if importlib.util.find_spec(library) is None:
        pytest.skip(f"{library} is not installed")
    command = [sys.executable, "-m", "wengert", Path(__file__).with_name("jobs.py"), library]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", ["numpyro_regression", "diffrax_neural_ode", "flax_spirals"])
def test_example(name, tmp_path):
    if not all(map(importlib.util.find_spec, [name.partition("_")[0], "matplotlib"])):
        pytest.skip("its library or Matplotlib is not installed")
    script, plot = Path(__file__).parents[2] / "examples" / f"{name}.py", tmp_path / "plot.png"
    command = [sys.executable, "-m", "wengert", script, plot]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0 and plot.stat().st_size > 10_000, result.stderr


def test_optimal_control(tmp_path):
    pytest.importorskip("matplotlib")
    script, plot = Path(__file__).parents[2] / "examples/optimal_control.py", tmp_path / "plot.png"
    result = subprocess.run([sys.executable, script, plot], capture_output=True, text=True)
    assert result.returncode == 0 and plot.stat().st_size > 10_000, result.stderr
