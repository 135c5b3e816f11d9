"""`x[index]` and `x.at[index]`, against NumPy's indexing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import wengert
import wengert.numpy as jnp
from wengert.errors import NonConcreteBooleanIndexError

UFUNCS = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}


def random_index(rng, shape):
    items, axis, common = [], 0, tuple(rng.integers(1, 4, rng.integers(1, 3)))
    kinds = ["int", "slice", "slice", "scalar", "new", "rest"]
    kinds += [[], ["array"] * 3, ["mask", "true"]][rng.integers(3)]
    while axis < len(shape) and rng.random() < 0.9:
        kind, size = rng.choice(kinds), shape[axis]
        if kind == "int":
            items.append(int(rng.integers(-size, size)))
        elif kind == "slice":
            bounds = [None if rng.random() < 0.6 else int(rng.integers(-6, 7)) for _ in "ab"]
            items.append(slice(*bounds, [None, 1, 2, 3, -1, -2][rng.integers(6)]))
        elif kind in ("scalar", "array"):
            sizes = [rng.choice([1, n, n]) for n in common[rng.integers(len(common)) :]]
            items.append(
                np.asarray(rng.integers(-size, size, sizes if kind == "array" else ()), np.int8)
            )
        elif kind == "mask":
            items.append(rng.random(shape[axis : axis + rng.integers(1, 3)]) < 0.6)
            axis += items[-1].ndim - 1
            kinds.remove("mask")
        elif kind == "rest":
            items.append(...)
            kinds.remove("rest")
            axis += rng.integers(len(shape) - axis) - 1
        else:
            items.append(True if kind == "true" else None)
            axis -= 1
        axis += 1
    if "rest" not in kinds:
        items += [slice(None)] * (len(shape) - axis)
    return tuple(items)


def random_case(seed):
    """An array, and an index as a function of its integer arrays, which are to be traced."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rng.integers(1, 6, rng.integers(1, 5))).astype(np.float32)
    index = random_index(rng, x.shape)
    arrays = {i: a for i, a in enumerate(index) if getattr(a, "dtype", None) == np.int8}
    return rng, x, arrays, lambda arrays: tuple(arrays.get(i, a) for i, a in enumerate(index))


def updated(x, index, values, method):
    x = x.copy()
    if method == "set":
        x[index] = values
    else:
        positions = np.arange(x.size).reshape(x.shape)[index]
        UFUNCS[method].at(x.reshape(-1), np.ravel(positions), np.ravel(values))
    return x


def check_random_index(seed, transform):
    rng, x, arrays, build = random_case(seed)
    index, note = build(arrays), f"{x.shape}[{build(arrays)}]"
    values = rng.normal(size=x[index].shape).astype(np.float32)
    method = str(rng.choice(["set", "set", *UFUNCS]))

    def both(x, arrays, values):
        return x[build(arrays)], getattr(x.at[build(arrays)], method)(values)

    def expected(x, arrays, values):
        return x[build(arrays)], updated(x, build(arrays), values, method)

    args = x, arrays, values
    on_arrays = build(wengert.tree.map(jnp.asarray, arrays))
    assert_array_equal(jnp.asarray(x)[on_arrays], x[index], note, strict=True)
    for got, want in zip(transform(both)(jnp.asarray(x), arrays, values), expected(*args)):
        assert_allclose(got, want, 1e-5, 1e-6, err_msg=note, strict=True)

    others = -x, {i: ~a for i, a in arrays.items()}, values + 1
    mapped = rng.permutation([True, *(rng.random(2) < 0.5)])
    mapped[0] |= not arrays
    stack = lambda *pair: wengert.tree.map(lambda *xs: jnp.stack(xs, -1), *pair)
    batch = [
        stack(a, b) if m else wengert.tree.map(jnp.asarray, a)
        for a, b, m in zip(args, others, mapped)
    ]
    results = transform(wengert.vmap(both, tuple(-1 if m else None for m in mapped)))(*batch)
    second = [b if m else a for a, b, m in zip(args, others, mapped)]
    for got, *want in zip(results, expected(*args), expected(*second)):
        assert_allclose(got, np.stack(want), 1e-5, 1e-6, err_msg=note)

    weights = [rng.normal(size=a.shape) for a in (values, x)]
    loss = lambda f, x, values: sum((y * w).sum() for y, w in zip(f(x, arrays, values), weights))
    gradients = transform(wengert.grad(lambda *args: loss(both, *args), (0, 1)))(x, values)
    step = [1e-7 * rng.normal(size=a.shape) for a in (x, values)]
    rise = loss(expected, x + step[0], values + step[1]) - loss(
        expected, x - step[0], values - step[1]
    )
    slope = sum((np.asarray(g) * s).sum() for g, s in zip(gradients, step))
    assert_allclose(slope, rise / 2, 1e-3, 1e-10, err_msg=note)


def test_random_indices():
    for seed in range(400):
        check_random_index(seed, lambda f: f)


@pytest.mark.parametrize("seed", range(12))
def test_random_indices_compiled(seed):
    check_random_index(seed, wengert.jit)


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(12, 400))
def test_more_random_indices_compiled(seed):
    check_random_index(seed, wengert.jit)


@pytest.mark.parametrize("wrap", [int, np.int8, jnp.asarray, lambda i: jnp.asarray([i])])
@pytest.mark.parametrize(("position", "nearest"), [(7, 4), (-9, 0)])
def test_out_of_bounds(wrap, position, nearest):
    reference = np.arange(15.0).reshape(5, 3)
    x = jnp.asarray(reference)
    at = x.at[wrap(position), ::2]
    assert_array_equal(x[wrap(position), ::2].ravel(), reference[nearest, ::2])
    assert_array_equal(at.get(mode="fill").ravel(), [np.nan, np.nan])
    assert_array_equal(at.get(mode="fill", fill_value=-1).ravel(), [-1, -1])
    assert_array_equal(at.set(-1), reference)
    assert_array_equal(at.add(1), reference)
    assert_array_equal(wengert.grad(lambda v: at.set(v).sum())(1.0), 0)
    reference[nearest, ::2] = -1
    assert_array_equal(at.set(-1, mode="clip"), reference)


def test_wide_and_narrow_positions_do_not_wrap_around():
    x = jnp.arange(400)
    assert x[jnp.int8(-1)] == x[jnp.uint32(2**32 - 1)] == x[2**40] == 399
    assert_array_equal(x[np.array([255, 0], np.uint8)], [255, 0])
    assert_array_equal(x.at[2**40].set(0), x)
    assert x.at[-1].get(mode="fill", fill_value=7, wrap_negative_indices=False) == 7


def test_repeated_positions():
    x, twice = jnp.array([2.0, 3.0]), np.array([1, 1])
    assert_array_equal(x.at[twice].divide(2), [2, 0.75])
    assert_allclose(x.at[twice].power(2), [2, 81])
    assert_array_equal(x.at[twice].apply(jnp.square), [2, 81])
    assert_array_equal(x.at[0].apply(jnp.square), [4, 3])
    slope = lambda method, v: wengert.grad(lambda v: getattr(x.at[twice], method)(v).sum())(
        jnp.array(v)
    )
    assert_array_equal(slope("set", [5.0, 6.0]), [0, 1])
    assert_allclose(slope("max", [3.0, 3.0]), [1 / 3, 1 / 3])
    assert_array_equal(slope("multiply", [0.0, 5.0]), [15, 0])
    curvature = wengert.hessian(lambda v: x.at[twice].multiply(v).sum())
    for point in ([0.0, 0.0], [0.0, 5.0]):
        assert_allclose(curvature(jnp.array(point)), [[0, 3], [3, 0]], atol=1e-6)


def test_updates_keep_the_type_of_the_array():
    assert jnp.broadcast_to(1.0, (3,)).at[0].set(jnp.float32(2)).weak_type
    assert jnp.zeros(2, jnp.uint32).at[0].set(2**32 - 1)[0] == np.uint32(2**32 - 1)
    with pytest.warns(FutureWarning, match="cannot safely cast"):
        assert_array_equal(jnp.array([4, 6]).at[0].multiply(0.5), np.int32([2, 6]), strict=True)


def test_slices_and_scalars_need_no_gather_or_scatter():
    program = wengert.make_jaxpr(lambda x, i: x.at[i, ::-2].add(x[1, i]))(jnp.ones((3, 4)), 1)
    assert not {"gather", "scatter"} & {eqn.primitive.name for eqn in program.eqns}


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda x, i: x[1.0], TypeError, "integer or boolean type"),
        (lambda x, i: x[[0, 1]], TypeError, "non-tuple sequence"),
        (lambda x, i: x["a"], TypeError, "string"),
        (lambda x, i: x[{}], IndexError, "valid indices"),
        (lambda x, i: x[0, 0, 0], IndexError, "Too many indices"),
        (lambda x, i: x[..., ...], IndexError, "single ellipsis"),
        (lambda x, i: x[i:], IndexError, "dynamic_slice"),
        (lambda x, i: x[x > i], NonConcreteBooleanIndexError, "must be concrete"),
        (lambda x, i: x[np.ones(4, bool)], IndexError, "did not match"),
        (lambda x, i: x[:0][i], IndexError, "size 0"),
        (lambda x, i: x[np.arange(2), np.arange(3)], ValueError, "Incompatible shapes"),
        (lambda x, i: x.at[0].set(jnp.ones(3)), ValueError, "broadcast"),
        (lambda x, i: x.at[0].get(mode="wrap"), ValueError, "Unknown gather mode"),
    ],
)
def test_bad_indices(use, error, message):
    with pytest.raises(error, match=message):
        wengert.eval_shape(use, jnp.ones((3, 4)), 1)
