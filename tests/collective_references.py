"""Each collective beside a NumPy reference that works on the stacked values of all devices."""

import numpy as np

import wengert
from wengert import lax


def _by_group(reference, groups):
    def apply(x):
        parts = {i: row for group in groups for i, row in zip(group, reference(x[group]))}
        return np.stack([parts[i] for i in range(len(x))])

    return apply


def _everywhere(reference):
    return lambda x: np.stack([reference(x)] * len(x))


def _shifted(x):
    return np.concatenate([np.zeros_like(x[:1]), x[:-1]])


def _tiles_exchanged(x):
    return np.stack([np.concatenate(list(tile), 1) for tile in np.split(x, len(x), 1)])


def cases(n, name="i"):
    """(collective, reference) by name, for `n` devices that each have an array of shape (n, 2)."""
    grouped = {
        "psum": (lax.psum, {}, _everywhere(lambda x: x.sum(0))),
        "pmean": (lax.pmean, {}, _everywhere(lambda x: x.mean(0))),
        "pmax": (lax.pmax, {}, _everywhere(lambda x: x.max(0))),
        "pmin": (lax.pmin, {}, _everywhere(lambda x: x.min(0))),
        "all_gather": (lax.all_gather, {"axis": 1}, _everywhere(lambda x: x.swapaxes(0, 1))),
        "all_gather tiled": (lax.all_gather, {"tiled": True}, _everywhere(np.concatenate)),
        "psum_scatter tiled": (
            lax.psum_scatter,
            {"tiled": True},
            lambda x: np.stack(np.split(x.sum(0), len(x))),
        ),
        "all_to_all tiled": (
            lax.all_to_all,
            {"split_axis": 0, "concat_axis": 1, "tiled": True},
            _tiles_exchanged,
        ),
    }
    table = {}
    groups = [list(range(0, n, 2))[::-1], list(range(1, n, 2))] if n > 1 else [[0]]
    for key, (f, options, reference) in grouped.items():
        table[key] = (lambda x, f=f, o=options: f(x, name, **o), reference)
        table[f"{key} in groups"] = (
            lambda x, f=f, o=options: f(x, name, axis_index_groups=groups, **o),
            _by_group(reference, groups),
        )
    order = [(3 * i + 1) % n for i in range(n)]
    return table | {
        "psum_scatter": (lambda x: lax.psum_scatter(x, name), lambda x: x.sum(0)),
        "all_to_all": (lambda x: lax.all_to_all(x, name, 0, 1), lambda x: x.transpose(1, 2, 0)),
        "pswapaxes": (lambda x: lax.pswapaxes(x, name, 0), lambda x: x.swapaxes(0, 1)),
        "ppermute": (lambda x: lax.ppermute(x, name, [(i - 1, i) for i in range(1, n)]), _shifted),
        "pshuffle": (lambda x: lax.pshuffle(x, name, order), lambda x: x[order]),
        "pbroadcast": (lambda x: lax.pbroadcast(x, name, n - 1), _everywhere(lambda x: x[-1])),
        "axis_index": (
            lambda x: x * lax.axis_index(name),
            lambda x: x * np.arange(n)[:, None, None],
        ),
    }


def _gradient(reference, x, cotangent):
    """By central differences, which are exact here: the references are piecewise linear."""
    steps = 1e-3 * np.eye(x.size).reshape(-1, *x.shape)
    slopes = [((reference(x + h) - reference(x - h)) * cotangent).sum() / 2e-3 for h in steps]
    return np.reshape(slopes, x.shape)


def check_collectives(mapper, n, own=slice(None), name="i"):
    """Compare all values and gradients under `mapper(f)`, which takes and gives the `own` rows."""
    rng, table = np.random.default_rng(n), cases(n, name)
    x = rng.permutation(2 * n * n).reshape(n, n, 2) / 8
    expected = {key: reference(x) for key, (_, reference) in table.items()}
    cotangents = {key: rng.normal(size=value.shape) for key, value in expected.items()}

    def both(x, cotangents):
        pairs = {key: wengert.vjp(f, x) for key, (f, _) in table.items()}
        return {key: (y, *pull(cotangents[key])) for key, (y, pull) in pairs.items()}

    results = mapper(both)(*wengert.tree.map(lambda v: v[own].astype("f"), (x, cotangents)))
    for key, (value, gradient) in results.items():
        slope = _gradient(table[key][1], x, cotangents[key])
        np.testing.assert_allclose(value, expected[key][own], 1e-6, err_msg=key)
        np.testing.assert_allclose(gradient, slope[own], 1e-4, 1e-5, err_msg=f"gradient of {key}")
