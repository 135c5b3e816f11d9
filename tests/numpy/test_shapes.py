import numpy as np
import pytest
from numpy.testing import assert_array_equal
from optable import bools, floats, ints, row, table

import wengert
import wengert.numpy as jnp


def rows(names, *args, **kwargs):
    return [row(name, getattr(np, name), *args, **kwargs) for name in names.split()]


X, MATRIX, VECTOR = floats(2, 4, 6), floats(3, 4), floats(4)
WIDTHS = ((7, 0), (2, 9))
ROWS = [
    *rows("ravel transpose matrix_transpose fliplr flipud tril", X),
    *rows("reshape", X, (3, -1), order="F"),
    *rows("permute_dims", X, (1, 2, 0)),
    *rows("swapaxes rollaxis", X, 2, 1),
    *rows("moveaxis", X, (0, 1), (-1, 0)),
    *rows("squeeze", floats(1, 3, 1), axis=2),
    *rows("expand_dims", MATRIX, (0, -1)),
    *rows("atleast_1d atleast_2d atleast_3d broadcast_arrays", floats(), VECTOR, MATRIX),
    *rows("broadcast_to", floats(3, 1), (2, 3, 4)),
    *rows("flip unstack", X, axis=1),
    *(row("rot90", np.rot90, X, k, (2, 0)) for k in (1, 2, -1)),
    *rows("concatenate concat", [MATRIX, ints(3, 2)], axis=1),
    *rows("concatenate stack", X, axis=1),
    *rows("concatenate", [MATRIX, VECTOR], axis=None),
    *rows("stack", [MATRIX, MATRIX], axis=-1),
    *rows("vstack hstack dstack column_stack", [VECTOR, VECTOR]),
    *rows("append", MATRIX, VECTOR),
    *rows("block", [[MATRIX, floats(3, 1)], [VECTOR, floats()]]),
    *rows("vsplit hsplit dsplit", X, 2),
    *rows("split", X, [1, 1, 4], axis=2),
    *rows("array_split", X, 4, axis=2),
    *rows("tile", MATRIX, (2, 1, 3)),
    *rows("repeat", MATRIX, 2, axis=0),
    *rows("repeat", MATRIX, np.array([2, 0, 1, 3]), axis=1),
    *rows("resize", MATRIX, (5, 5)),
    *rows("roll", MATRIX, 5),
    *rows("roll", X, ints(2), axis=(1, -1)),
    *rows("diagonal trace", X, -1, 2, 1),
    *rows("trace", MATRIX, ints(low=-1, high=3)),
    *rows("diag triu", MATRIX, 1),
    row("diagflat", np.diagflat, MATRIX, 1).without("weak"),
    *rows("diag", VECTOR, -2),
    *rows("pad", MATRIX, 1, constant_values=floats()),
    *rows("pad", MATRIX, WIDTHS, constant_values=((1, 2), (3, 4))),
    *(row("pad", np.pad, MATRIX, WIDTHS, m) for m in ("edge", "wrap", "reflect", "symmetric")),
    *rows("pad", floats(4, low=0), (7, 9), "reflect", reflect_type="odd"),
    *rows("pad", floats(3, 4, low=0), (3, 2), "linear_ramp", end_values=(1, -1)),
    *rows("pad", ints(3, 4), 2, "mean", stat_length=3),
    *rows("pad", MATRIX, 2, "maximum"),
    *rows("packbits", bools(11, 2), axis=0, bitorder="little"),
    *rows("unpackbits", ints(2, 3, low=0, high=256, dtype=np.uint8), axis=1, count=-3),
    row("trim_zeros", np.trim_zeros, ints(4, low=0, high=2)).without("jit", "vmap"),
]
test_rows, test_sweep = table(jnp, ROWS)


@pytest.mark.parametrize(("total", "want"), [(3, [1, 1, 3]), (6, [1, 1, 3, 3, 3, 3])])
def test_repeat_with_traced_counts(total, want):
    repeat = wengert.jit(lambda x, n: jnp.repeat(x, n, total_repeat_length=total))
    assert_array_equal(repeat(jnp.array([1, 2, 3]), jnp.array([2, 0, 2])), want)


def test_pad_with_a_function():
    def ends(vector, widths, axis, options):
        return vector.at[: widths[0]].set(options["value"] + axis)

    assert_array_equal(jnp.pad(jnp.ones((1, 1)), (1, 0), ends, value=5), [[6, 5], [6, 1]])


def test_questions_about_shapes():
    x = jnp.zeros((2, 3))
    assert (jnp.shape(x), jnp.ndim(1.0), jnp.size(x), jnp.size(x, -1)) == ((2, 3), 0, 6, 3)
    assert jnp.broadcast_shapes((2, 1), 3, ()) == (2, 3)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: x.reshape(4, -1), TypeError, "cannot reshape"),
        (lambda x: x.reshape(-1, -1), TypeError, "one unknown"),
        (lambda x: x.reshape(-2, -3), TypeError, "negative"),
        (lambda x: x.transpose(0, 0), TypeError, "permutation"),
        (lambda x: x.squeeze(0), ValueError, "not equal to one"),
        (lambda x: jnp.broadcast_to(x, (3, 3)), ValueError, "Incompatible shapes"),
        (lambda x: jnp.stack([x, x.T]), ValueError, "same shape"),
        (lambda x: jnp.concatenate([x, x.T]), TypeError, "concatenate"),
        (lambda x: jnp.concatenate([]), ValueError, "at least one"),
        (lambda x: jnp.split(x, 2, 1), ValueError, "equal division"),
        (lambda x: jnp.pad(x, -1), ValueError, "negative"),
        (lambda x: jnp.pad(x, 1, "edge", end_values=1), ValueError, "unsupported keyword"),
        (lambda x: wengert.jit(jnp.repeat)(x, 2), TypeError, "total_repeat_length"),
    ],
)
def test_bad_arguments(call, error, text):
    with pytest.raises(error, match=text):
        call(jnp.ones((2, 3)))
