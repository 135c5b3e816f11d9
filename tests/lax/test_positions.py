"""The table of the `lax` functions that slice at traced positions, sort, pool and convolve."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from optable import floats, ints, row, table
from window_references import convolve, taps_of

import wengert
from wengert import lax

START, IMAGE, KERNEL = ints(low=0, high=3), floats(2, 3, 5), floats(4, 3, 2)
ROWS_AT = ints(3, 1, low=0, high=4)
ROW_NUMBERS = (1,), (0,), (0,)


def replaced(x, update, start, axis):
    x = x.copy()
    np.moveaxis(x, axis, 0)[start : start + update.shape[axis]] = np.moveaxis(update, axis, 0)
    return x


def library_of(f):
    return jax.lax if f.__module__.startswith("jax") else lax


def scattered(ufunc):
    def reference(x, indices, updates, numbers):
        x = x.copy()
        for (index,), update in zip(indices, updates):
            x[index] = ufunc(x[index], update)
        return x

    return reference


def scatter_row(name, ufunc):
    call = lambda f, *args: f(*args, library_of(f).ScatterDimensionNumbers(*ROW_NUMBERS))
    return row(name, scattered(ufunc), floats(4, 2), ROWS_AT, floats(3, 2)).via(call)


def largest(x, k, axis=-1, sign=1):
    order = np.argsort(-sign * x.astype(float), axis, stable=True).take(range(k), axis)
    return np.take_along_axis(x, order, axis), order


def sorted_together(arrays, num_keys=1):
    return [x[np.lexsort(arrays[:num_keys][::-1])] for x in arrays]


def patches(x, window, strides, padding):
    taps = [tap for _, tap in taps_of(x, 0, window, strides, padding, (1,), (1,))]
    return np.stack(taps, 2).reshape(len(x), -1, taps[0].shape[-1])


def transposed(x, w, strides, padding, transpose_kernel):
    """The transpose of a "VALID" convolution spreads each input over a window."""
    result = np.zeros((len(x), (x.shape[1] - 1) * strides[0] + len(w), w.shape[1]))
    for i in range(x.shape[1]):
        result[:, i * strides[0] :][:, : len(w)] += np.einsum("no,kio->nki", x[:, i], w)
    return result


ROWS = [
    row(
        "dynamic_slice",
        lambda x, s, n: x[s[0] :, s[1] :][:2, :3],
        floats(4, 5),
        (START, START),
        (2, 3),
    ).without("empty"),
    row(
        "dynamic_slice_in_dim",
        lambda x, s, n, axis: x[:, s : s + n],
        floats(2, 5),
        START,
        3,
        axis=1,
    ),
    row(
        "dynamic_index_in_dim",
        lambda x, s, axis, keepdims: x[:, s],
        floats(2, 3),
        ints(low=-3, high=3),
        axis=1,
        keepdims=False,
    ),
    row(
        "dynamic_update_slice",
        lambda x, u, s: replaced(x, u, s[0], 0),
        floats(5),
        floats(2),
        (START,),
    ),
    row("dynamic_update_slice_in_dim", replaced, floats(2, 5), floats(2, 2), START, axis=1),
    row(
        "dynamic_update_index_in_dim",
        lambda x, u, s, axis: replaced(x, u[:, None], s, 1),
        floats(2, 3),
        floats(2),
        START,
        axis=1,
    ),
    row(
        "index_take",
        lambda x, i, axes: x[i[0] % 3, :, i[1] % 4],
        floats(3, 2, 4),
        (ints(5), ints(5)),
        (0, 2),
    ).without("empty"),
    row("gather", lambda x, i, numbers, sizes: x[i[:, 0]], floats(4, 2), ROWS_AT)
    .via(lambda f, *args: f(*args, library_of(f).GatherDimensionNumbers(*ROW_NUMBERS), (1, 2)))
    .without("empty"),
    scatter_row("scatter", lambda old, new: new),
    scatter_row("scatter_add", np.add),
    scatter_row("scatter_sub", np.subtract),
    scatter_row("scatter_mul", np.multiply),
    scatter_row("scatter_min", np.minimum),
    scatter_row("scatter_max", np.maximum),
    row(
        "scatter_apply",
        lambda x, i, f, numbers, update_shape: scattered(lambda v, _: f(v))(x, i, i, numbers),
        floats(4, 2),
        ROWS_AT,
    )
    .via(
        lambda f, x, i: f(
            x,
            i,
            lambda v: v * v,
            library_of(f).ScatterDimensionNumbers(*ROW_NUMBERS),
            update_shape=(len(i), 2),
        )
    )
    .without("vjp"),
    row("sort", sorted_together, (ints(9, low=0, high=3), floats(9), floats(9)), num_keys=2),
    row("sort_key_val", lambda *pair: sorted_together(pair), ints(9, low=0, high=3), floats(9)),
    # JAX makes the positions weakly typed if the values are.
    row("top_k", largest, floats(7, 2), 3, axis=0).without("other_dtypes", "nonfinite"),
    row("top_k", largest, ints(2, 20, low=0, high=4), 4).without("other_dtypes"),
    row("top_k", largest, ints(20, low=0, high=4, dtype=np.uint32), 9).without("other_dtypes"),
    row("approx_max_k", largest, floats(2, 7), 2).without("other_dtypes", "nonfinite"),
    row("approx_min_k", lambda x, k: largest(x, k, sign=-1), floats(2, 7), 2).without(
        "other_dtypes", "nonfinite"
    ),
    row("reduce_window", lambda x, *_: np.maximum(x, np.append(x[1:], -np.inf)), floats(6)).via(
        lambda f, x: f(x, -np.inf, library_of(f).max, (2,), (1,), "SAME")
    ),
    *(
        conv.without("nonfinite")
        for conv in [
            row(
                "conv", lambda x, w, s, _: convolve(x, w, s, [(0, 1)]), IMAGE, KERNEL, (2,), "SAME"
            ),
            row("conv_with_general_padding", convolve, IMAGE, KERNEL, (1,), [(1, 2)], (2,), (3,)),
            row(
                "conv_general_dilated",
                convolve,
                IMAGE,
                floats(6, 1, 2),
                (1,),
                [(1, 0)],
                None,
                None,
                None,
                3,
            ),
            row(
                "conv_transpose",
                transposed,
                IMAGE,
                floats(3, 2, 5),
                (2,),
                "VALID",
                transpose_kernel=True,
            ).without("empty"),
            row("conv_general_dilated_patches", patches, IMAGE, (2,), (2,), [(1, 0)]),
            row(
                "conv_general_dilated_local",
                lambda x, w, s, p, k: np.einsum("ncx,fcx->nfx", patches(x, k, s, p), w),
                *(IMAGE, floats(4, 6, 3), (2,), [(1, 0)], (2,)),
            ),
        ]
    ),
]
test_rows, test_sweep = table(lax, ROWS)

SHAPES = (2, 7, 6, 3), (3, 2, 3, 5), (2, 4)
LAYOUTS = "NHWC", "HWIO", "NCWH"
SHAPE_CALLS = [
    ("conv_dimension_numbers", (*SHAPES[:2], LAYOUTS)),
    ("conv_general_permutations", (("CWNH", "OHIW", "NHWC"),)),
    ("conv_general_shape_tuple", (*SHAPES, "SAME", LAYOUTS)),
    ("conv_shape_tuple", (*SHAPES, [(1, 2), (0, 3)], 2)),
    ("conv_transpose_shape_tuple", (*SHAPES, "VALID", LAYOUTS)),
    ("padtype_to_pads", ((4, 7), (2, 4), (1, 3), "SAME_LOWER")),
    ("reduce_window_shape_tuple", ((4, 7), (2, 3), (1, 2), [(1, 0), (0, 2)], (2, 1), (1, 2))),
]


@pytest.mark.parametrize(("name", "args"), SHAPE_CALLS)
def test_shape_functions_agree_with_jax(name, args):
    assert_array_equal(getattr(lax, name)(*args), getattr(jax.lax, name)(*args))


def test_transposed_convolutions_are_padded_as_in_jax():
    def padding(library, width, stride, *args, **options):
        function = lambda x, w: library.lax.conv_transpose(x, w, (stride,), *args, (2,), **options)
        (eqn,) = library.make_jaxpr(function)(np.ones((1, 5, 1)), np.ones((width, 1, 1))).eqns
        return eqn.params["padding"]

    for width, stride, consistent in np.ndindex(3, 4, 2):
        for mode in ("SAME", "VALID", [(1, 0)]):
            ours, theirs = (
                padding(library, width + 1, stride + 1, mode, use_consistent_padding=consistent)
                for library in (wengert, jax)
            )
            assert ours == theirs


@pytest.mark.parametrize("transform", [lambda f: f, wengert.jit])
def test_the_order_of_zeros_and_nans(transform):
    x = np.array([0.0, -0.0, np.nan, -np.nan, -1.0], np.float32)
    assert_array_equal(transform(lax.sort_key_val)(x, np.arange(5))[1], [4, 0, 1, 2, 3])
    assert_array_equal(transform(lax.sort)(x), [-1, 0, 0, np.nan, np.nan])
    assert np.signbit(transform(lax.sort)(x))[1:3].sum() == 1
    assert_array_equal(transform(lambda x: lax.top_k(x, 4))(x)[1], [2, 0, 1, 4])
