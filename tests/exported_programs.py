"""Functions that between them have every operation of the format, and a fuzzer of files."""

import io
import json
import random
import zipfile

import numpy as np
import scipy.special

import wengert
import wengert.numpy as jnp
from wengert import export, lax

X = np.random.default_rng(0).uniform(0.1, 0.9, (6, 6)).astype(np.float32)
UNARY = """abs arccos arcsin arcsinh arctan arctanh cbrt ceil cos cosh exp exp2 expm1 floor log
    log1p negative round sign sin sinh sqrt tan tanh isfinite""".split()
BINARY = """add subtract multiply divide arctan2 copysign nextafter maximum minimum power fmod equal
    not_equal less less_equal greater greater_equal""".split()


def elementwise(np_, x):
    n = (x * 1000).astype("int32")
    results = [getattr(np_, name)(x) for name in UNARY] + [np_.arccosh(x + 1)]
    results += [getattr(np_, name)(x, x.T) for name in BINARY]
    return results + [n & 5, n | 5, n ^ 5, ~n, n << 2, n >> 2, np_.conj(x + 2j * x).imag]


def arrays(np_, x):
    return [
        *(getattr(np_, name)(x, 0) for name in "sum prod max min cumsum cumprod sort".split()),
        np_.argmax(x, 1),
        np_.any(x > 0.8, 0) & np_.all(x > 0.2, 1),
        np_.concatenate([x[::-2, 1:], np_.pad(x[:1, :3], 1)]).reshape(-1),
        np_.where(x > 0.5, x @ x, np_.arange(6.0))[np.array([4, 1])],
        np_.convolve(x[0], x[1]),
        np_.fft.irfft(np_.fft.rfft(x) * 2),
    ]


def matrices(np_, x):
    a, linalg = x @ x.T + np.eye(6, dtype=np.float32), np_.linalg
    return [
        linalg.cholesky(a),
        linalg.solve(a, x),
        linalg.det(a),
        abs(linalg.qr(x)[1]),
        linalg.svd(x)[1],
        linalg.eigh(a)[0],
        abs(linalg.eigvals(x)).max(),
    ]


def control(x):
    grown = lax.while_loop(lambda y: y < 5, lambda y: y * 2, x[0, 0])
    totals = lax.scan(lambda s, row: (s + row, s.sum()), jnp.zeros(6), x)[1]
    chosen = wengert.vmap(lambda y: lax.cond(y > 0.5, lax.erf, lax.logistic, y))(x[0])
    updated = lax.dynamic_update_slice(
        x.at[np.array([1, 1])].add(1), x[:1] * 0, (x.argmax() % 1, 0)
    )
    return [grown, totals, chosen, updated, lax.top_k(x, 2)[0]]


def control_on_numpy(x):
    grown = x[0, 0] * 2 ** np.ceil(np.log2(5 / x[0, 0]))
    chosen = np.where(x[0] > 0.5, scipy.special.erf(x[0]), scipy.special.expit(x[0]))
    updated = np.concatenate([x[:1] * 0, x[1:2] + 2, x[2:]])
    return [grown, x.sum(1).cumsum() - x.sum(1), chosen, updated, np.sort(x)[:, :3:-1]]


def everything(x, key):
    groups = {f.__name__: f(jnp, x) for f in (elementwise, arrays, matrices)}
    return groups | {"control": control(x), "bits": wengert.random.bits(key, (2,))}


def expected_of_everything():
    groups = {f.__name__: f(np, X) for f in (elementwise, arrays, matrices)}
    # JAX gives these bits for the key 0.
    return groups | {"control": control_on_numpy(X), "bits": np.array([4070199207, 4202968722])}


def batched_model(params, x):
    hidden = jnp.tanh(x[1:] @ params["w"] + np.arange(6, dtype=np.float32))
    return lax.fori_loop(0, 3, lambda _, y: jnp.sin(y), hidden).sum(0) / x.shape[0]


def export_batched_model():
    shape = export.symbolic_shape("2*n + 1, 6", constraints=["n >= 2"])
    return export.export(wengert.jit(batched_model))({"w": X}, wengert.ShapeDtypeStruct(shape, "f"))


def export_everything():
    return export.export(wengert.jit(everything))(X, wengert.random.key(0))


def members(blob):
    with zipfile.ZipFile(io.BytesIO(blob)) as archive:
        return json.loads(archive.read("export.json")), archive.read("data.bin")


def packed(document, data, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        archive.writestr("export.json", json.dumps(document))
        archive.writestr("data.bin", data)
    return file.getvalue()


def _places(node):
    items = (
        node.items() if isinstance(node, dict) else enumerate(node) if type(node) is list else ()
    )
    for key, child in items:
        yield node, key
        yield from _places(child)


ODD = [None, True, -1, 0, 1, 7, 65, 2**31, 2**63, -(2**40), 1.5, "", "n", "add", "O", [], {}, [[]]]


def damaged(rng, blob):
    """Half have bytes changed. The others have a changed document, with a checksum to match."""
    if rng.random() < 0.5:
        content, start = bytearray(blob), rng.randrange(len(blob))
        start = rng.choice([start, start % 80, len(blob) - 1 - start % 200])
        length = rng.choice([1, 1, 2, 4, 8, 100, len(blob)])
        content[start : start + length] = rng.randbytes(rng.choice([0, min(length, 100)]))
        return bytes(content)
    document, data = members(blob)
    places = list(_places(document))
    for _ in range(rng.choice([1, 1, 3])):
        (parent, key), (other, other_key) = rng.choices(places, k=2)
        parent[key] = json.loads(json.dumps(rng.choice([rng.choice(ODD), other[other_key]])))
    return packed(document, data[: rng.choice([None, None, None, 8])])


def fuzz(blobs, seeds):
    """How many of the damaged files were refused. Any error but a ValueError is a failure."""
    refused = 0
    for seed in seeds:
        rng = random.Random(seed)
        try:
            export.deserialize(damaged(rng, rng.choices(blobs, [1, 9])[0]))
        except ValueError:
            refused += 1
    return refused
