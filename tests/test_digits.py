"""The main job, run as the README says."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "examples" / "digits.py"


def test_the_classifier_reaches_95_percent_on_held_out_digits():
    pytest.importorskip("sklearn")
    command = [sys.executable, "-m", "wengert", SCRIPT]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert float(re.search(r"held-out accuracy: ([\d.]+)%", printed)[1]) >= 95
