"""The table of `wengert.scipy.ndimage`."""

import scipy.ndimage
from optable import assert_complete, floats, ints, row, table

from wengert.scipy import ndimage


def reference(x, coordinates, order, mode, cval=0.0):
    mode = f"grid-{mode}" if mode in ("constant", "wrap") else mode
    return scipy.ndimage.map_coordinates(x, coordinates, order=order, mode=mode, cval=cval)


POINTS = [floats(12, low=-4, high=7)] * 2
ROWS = [
    row("map_coordinates", reference, data, POINTS, order, mode, cval=2).without("edges")
    for data, order, mode in [
        (floats(3, 4), 1, "constant"),
        (floats(3, 4), 0, "nearest"),
        (ints(3, 4), 1, "wrap"),
        (floats(1, 4), 1, "mirror"),
        (floats(3, 4), 1, "reflect"),
    ]
]
test_rows, test_sweep = table(ndimage, ROWS)


def test_every_function_has_a_row():
    assert_complete(ndimage, ROWS)
