import scipy.fft
from optable import assert_complete, complexes, floats, row, table

from wengert.scipy import fft


def same(name, *args, **kwargs):
    return row(name, getattr(scipy.fft, name), *args, **kwargs).without("nonfinite", "scalar")


ROWS = [
    same("dct", floats(2, 5)),
    same("dct", floats(6, 2), n=4, axis=0, norm="ortho"),
    same("dct", floats(1)),
    same("dct", floats(5), type=3, norm="ortho").without("dtypes"),
    same("dct", floats(4), type=3).without("dtypes"),
    same("idct", complexes(2, 6)),
    same("idct", floats(4), n=7, norm="ortho"),
    same("idct", floats(4), type=3, norm="forward").without("dtypes"),
    same("dctn", floats(3, 4), s=(2, 5)),
    same("idctn", floats(2, 3, 4), axes=(0, 2), norm="ortho"),
]
test_rows, test_sweep = table(fft, ROWS)


def test_every_function_has_a_row():
    assert_complete(fft, ROWS)
