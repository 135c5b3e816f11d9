"""Running one script on Wengert and on JAX, whose devices are fixed once it has started."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import pytest


def outcomes(script, *arguments):
    """(name, ours, JAX's) for each line `[name, outcome]` of JSON that the script prints."""
    if importlib.util.find_spec("jax") is None:
        pytest.skip("needs JAX")
    command, both = [str(Path(__file__).parent / script), *map(str, arguments)], []
    for launcher in (["-m", "wengert"], []):
        done = subprocess.run([sys.executable, *launcher, *command], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        both.append(dict(map(json.loads, done.stdout.splitlines())))
    assert both[0] and list(both[0]) == list(both[1])
    return [(name, ours, both[1][name]) for name, ours in both[0].items()]
