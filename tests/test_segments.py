"""The table of `wengert.ops`."""

import numpy as np
from numpy.testing import assert_array_equal
from optable import assert_complete, floats, ints, row, table

from wengert import ops


def by_segment(reduce, initial):
    def reference(data, ids, count, bucket_size=None):
        return np.stack([reduce(data[ids == i], 0, initial=initial) for i in range(count)])

    return reference


ARGS = floats(9, 2), ints(9, low=-1, high=5), 4
ROWS = [
    row("segment_sum", by_segment(np.sum, 0), *ARGS),
    row("segment_sum", by_segment(np.sum, 0), *ARGS, bucket_size=4),
    row("segment_prod", by_segment(np.prod, 1), *ARGS),
    row("segment_max", by_segment(np.max, -np.inf), floats(30), ints(30, low=-1, high=4), 3),
    row("segment_min", by_segment(np.min, 2**31 - 1), ints(4), ints(4, low=0, high=6), 6),
]
test_rows, test_sweep = table(ops, ROWS)


def test_every_function_has_a_row():
    assert_complete(ops, ROWS)


def test_the_number_of_segments_is_inferred_and_ids_can_be_clipped():
    data, ids = np.arange(4), np.array([2, -1, 2, 0])
    assert_array_equal(ops.segment_sum(data, ids), [3, 0, 2])
    assert_array_equal(ops.segment_sum(data, ids, 2, mode="clip"), [4, 2])
