"""General gathers and scatters, against loops that follow XLA's definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import wengert
import wengert.numpy as jnp
from wengert import lax

COMBINE = {
    "scatter": lambda old, new: new,
    "scatter_add": np.add,
    "scatter_sub": np.subtract,
    "scatter_mul": np.multiply,
    "scatter_min": np.minimum,
    "scatter_max": np.maximum,
}


class Case:
    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.shape = shape = tuple(map(int, rng.integers(1, 5, rng.integers(0, 4))))
        axes = list(map(int, rng.permutation(len(shape))))
        self.batching = tuple(axes[: rng.integers(2)])
        free = axes[len(self.batching) :]
        self.mapped = tuple(free[: rng.integers(len(free) + 1)])
        collapsed = tuple(sorted(a for a in free if rng.random() < 0.4))
        self.window = sorted(set(free) - set(collapsed))
        self.sizes = tuple(
            int(rng.integers(n)) + 1 if a in self.window else 1 for a, n in enumerate(shape)
        )
        self.batch = list(map(int, rng.integers(1, 4, rng.integers(3))))
        self.paired = tuple(int(rng.integers(len(self.batch) + 1)) for _ in self.batching)
        for position, axis in zip(self.paired, self.batching):
            self.batch.insert(position, shape[axis])
        rank = len(self.batch) + len(self.window)
        self.offsets = tuple(sorted(map(int, rng.permutation(rank)[: len(self.window)])))
        self.fields = self.offsets, collapsed, self.mapped, self.batching, self.paired
        self.mode = str(rng.choice(["clip", "fill"]))

    def draw(self):
        indices = self.rng.integers(-1, 4, (*self.batch, len(self.mapped))).astype(np.int32)
        return self.rng.normal(size=self.shape).astype(np.float32), indices

    def boxes(self, indices):
        """Yield each batch position with its box, or with None if that is dropped."""
        for position in np.ndindex(*self.batch):
            start = np.zeros(len(self.shape), int)
            start[list(self.mapped)] = indices[position]
            start[list(self.batching)] = [position[i] for i in self.paired]
            inside = np.clip(start, 0, np.subtract(self.shape, self.sizes)).astype(int)
            box = tuple(slice(s, s + n) for s, n in zip(inside, self.sizes))
            yield position, box if self.mode == "clip" or (inside == start).all() else None

    def gather(self, x, indices):
        window = [self.sizes[axis] for axis in self.window]
        result = np.empty(self.batch + window)
        for position, box in self.boxes(indices):
            result[position] = 9 if box is None else np.reshape(x[box], window)
        return np.moveaxis(result, range(len(self.batch), result.ndim), self.offsets)

    def scatter(self, name, x, indices, updates):
        x = np.array(x, np.float64)
        updates = np.moveaxis(updates, self.offsets, range(len(self.batch), updates.ndim))
        for position, box in self.boxes(indices):
            if box is not None:
                x[box] = COMBINE[name](x[box], np.reshape(updates[position], self.sizes))
        return x


def check_random_case(seed, transform):
    case, name = Case(seed), list(COMBINE)[seed % len(COMBINE)]

    def ours(x, indices, updates):
        numbers = (
            lax.GatherDimensionNumbers(*case.fields),
            lax.ScatterDimensionNumbers(*case.fields),
        )
        return (
            lax.gather(x, indices, numbers[0], case.sizes, mode=case.mode, fill_value=9),
            getattr(lax, name)(x, indices, updates, numbers[1], mode=case.mode),
        )

    def expected(x, indices, updates):
        return case.gather(x, indices), case.scatter(name, x, indices, updates)

    def draw():
        x, indices = case.draw()
        return x, indices, case.rng.normal(size=case.gather(x, indices).shape).astype(np.float32)

    first, second = draw(), draw()
    for got, want in zip(transform(ours)(*first), expected(*first)):
        assert_allclose(got, want, 1e-5, 1e-5)

    axes = case.rng.permutation(np.array([-1, *case.rng.choice([0, -1, None], 2)], object))
    second = [a if axis is None else b for a, b, axis in zip(first, second, axes)]
    batch = [
        a if axis is None else np.stack([a, b], axis) for a, b, axis in zip(first, second, axes)
    ]
    for got, *want in zip(
        transform(wengert.vmap(ours, tuple(axes)))(*batch), expected(*first), expected(*second)
    ):
        assert_allclose(got, np.stack(want), 1e-5, 1e-5)

    x, indices, updates = first
    weights = [case.rng.normal(size=a.shape) for a in (updates, x)]
    loss = lambda f, x, updates: sum((y * w).sum() for y, w in zip(f(x, indices, updates), weights))
    gradients = transform(wengert.grad(lambda *args: loss(ours, *args), (0, 1)))(x, updates)
    dx, du = (np.asarray(1e-7 * case.rng.normal(size=a.shape)) for a in (x, updates))
    rise = loss(expected, x + dx, np.asarray(updates + du)) - loss(
        expected, x - dx, np.asarray(updates - du)
    )
    assert_allclose(
        sum((np.asarray(g) * d).sum() for g, d in zip(gradients, (dx, du))), rise / 2, 1e-3, 1e-10
    )


def test_random_dimension_numbers():
    for seed in range(300):
        check_random_case(seed, lambda f: f)


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(i, marks=pytest.mark.sweep) for i in range(6, 200))]
)
def test_random_dimension_numbers_compiled(seed):
    check_random_case(seed, wengert.jit)


@pytest.mark.parametrize("axes", [(0, None, 0), (None, 0, None), (None, None, 0), (0, 0, 0)])
def test_batched_dynamic_slices_clamp_each_start(axes):
    def window_and_patch(x, row, column):
        return lax.dynamic_slice(x, (row, column), (2, 3)), lax.dynamic_update_slice(
            x, jnp.zeros((2, 3)), (row, column)
        )

    batch = np.arange(60.0).reshape(3, 4, 5), np.array([1, 9, -3]), np.array([-9, 1, 4])
    args = [a if axis == 0 else a[0] for a, axis in zip(batch, axes)]
    for i, (window, patched) in enumerate(zip(*wengert.vmap(window_and_patch, axes)(*args))):
        x, row, column = (
            a[i if axis == 0 else 0] for a, axis in zip((batch[0], [1, 2, 1], [0, 1, 2]), axes)
        )
        x = x.copy()
        assert_array_equal(window, x[row : row + 2, column : column + 3])
        x[row : row + 2, column : column + 3] = 0
        assert_array_equal(patched, x)


def test_inconsistent_dimension_numbers_are_refused():
    x, indices = jnp.ones((3, 4)), jnp.zeros((2, 1), int)
    with pytest.raises(TypeError, match="one entry for each axis"):
        lax.gather(x, indices, lax.GatherDimensionNumbers((), (0,), (0,)), (1, 4))
    with pytest.raises(TypeError, match="out of range"):
        lax.gather(x, indices, lax.GatherDimensionNumbers((1,), (0,), (0,)), (1, 5))
    with pytest.raises(TypeError, match="do not fit"):
        lax.scatter(x, indices, jnp.ones((3, 4)), lax.ScatterDimensionNumbers((1,), (0,), (0,)))
