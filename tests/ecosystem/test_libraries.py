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
