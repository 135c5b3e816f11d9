import scipy.cluster.vq
from optable import assert_complete, floats, row, table

import wengert.scipy
from wengert.scipy.cluster import vq

ROWS = [
    row("vq", scipy.cluster.vq.vq, floats(5, 3), floats(4, 3)).without("empty", "scalar"),
    row("vq", scipy.cluster.vq.vq, floats(5), floats(4)).without("empty", "scalar"),
]
test_rows, test_sweep = table(vq, ROWS)


def test_every_function_has_a_row():
    assert_complete(vq, ROWS)


def test_every_listed_submodule_exists():
    for name in dir(wengert.scipy):
        assert getattr(wengert.scipy, name).__name__ == f"wengert.scipy.{name}"
