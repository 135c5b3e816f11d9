"""Arguments as people pass them: any layout is read rightly, and none is kept or written."""

import gzip
import json

import numpy as np
import pytest

import wengert
import wengert.numpy as jnp


def unaligned(x, folder):
    result = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    result[...] = x
    return result


def mapped(x, folder):
    x.tofile(folder / "data")
    return np.memmap(folder / "data", x.dtype, "r+", shape=x.shape)


def in_a_tree():
    function = wengert.jit(lambda tree: tree["x"][0].T.T)
    return lambda x: function({"x": [x]})


LAYOUTS = {
    "plain": lambda x, folder: x.copy(),
    "fortran": lambda x, folder: np.asfortranarray(x),
    "strided": lambda x, folder: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x, folder: x[::-1, ::-1].copy()[::-1, ::-1],
    "big-endian": lambda x, folder: x.astype(x.dtype.newbyteorder()),
    "double": lambda x, folder: x.astype(np.float64),
    "unaligned": unaligned,
    "mapped": mapped,
}
WAYS_IN = {
    "asarray": lambda: jnp.asarray,
    "array": lambda: jnp.array,
    "device_put": lambda: wengert.device_put,
    "eager reshape": lambda: lambda x: jnp.reshape(x, (1, *x.shape))[0],
    "eager unary plus": lambda: jnp.positive,
    "eager astype": lambda: lambda x: jnp.astype(x, np.float32),
    "eager product": lambda: lambda x: jnp.multiply(x, 1),
    "jit": lambda: wengert.jit(lambda x: x * 2 - x),
    "jit identity": lambda: wengert.jit(lambda x: x),
    "jit in a tree": in_a_tree,
    "donated": lambda: wengert.jit(lambda x: x.at[0].mul(2).at[0].mul(0.5), donate_argnums=0),
    "donated identity": lambda: wengert.jit(lambda x: x, donate_argnums=0),
    "closed over": lambda: lambda x: wengert.jit(lambda: x)(),
    "loop carry": lambda: lambda x: wengert.lax.fori_loop(0, 2, lambda i, x: x, x),
}


@pytest.mark.parametrize("shape", [(3, 4), (300, 400)])
@pytest.mark.parametrize("way", WAYS_IN)
def test_every_layout_is_read_rightly_and_let_go(way, shape, tmp_path):
    values = np.arange(1, 1 + np.prod(shape), dtype=np.float32).reshape(shape)
    function = WAYS_IN[way]()
    for name, layout in [*LAYOUTS.items(), *LAYOUTS.items()]:  # later calls take a faster path
        given = layout(values, tmp_path)
        view = given.view()
        view.flags.writeable = False
        results = [function(given), function(view)]
        np.testing.assert_array_equal(given, values, name)
        given[...] = 0
        for result in results:
            assert isinstance(result, wengert.Array) and result.dtype == np.float32
            np.testing.assert_array_equal(result, values, name)


def test_a_broadcast_view():
    double, x = wengert.jit(lambda x: x * 2), np.broadcast_to(np.arange(50.0, dtype="f4"), (9, 50))
    for _ in range(3):
        np.testing.assert_array_equal(double(x), x * 2)


def test_scalars_of_changing_types():
    double = wengert.jit(lambda x: x + x)
    cases = [(np.float32(1.5), "f4"), (np.float64(2.5), "f4"), (np.int8(3), "i1"), (4, "i4")]
    cases += [(np.int64(5), "i4"), (np.array(6, ">i4"), "i4"), (np.complex64(1j), "c8")]
    for x, dtype in cases * 3:
        assert (double(x).item(), double(x).dtype) == (x + x, dtype)


def test_a_gradient_function_does_not_follow_later_changes():
    x = np.full(100, 3, np.float32)
    pullbacks = [wengert.vjp(f, x)[1] for f in [jnp.square, *[wengert.jit(lambda x: x * x)] * 3]]
    x[:] = 0
    for pullback in pullbacks:
        np.testing.assert_array_equal(pullback(jnp.ones(100))[0], np.full(100, 6))


def test_pandas_data():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0]}, dtype=np.float32)
    table, column = jnp.asarray(frame), jnp.asarray(frame["b"])
    doubled = wengert.jit(lambda x: x * 2)(frame.to_numpy())
    frame.iloc[:] = 0
    assert (table.tolist(), column.tolist()) == ([[1, 3], [2, 4]], [3, 4])
    assert doubled.tolist() == [[2, 6], [4, 8]]


def test_pytorch_data():
    torch = pytest.importorskip("torch")
    tensor = torch.arange(6.0).reshape(2, 3).T
    arrays = [jnp.asarray(tensor), jnp.from_dlpack(tensor)]
    tensor += 1
    assert [x.tolist() for x in arrays] == [[[0, 3], [1, 4], [2, 5]]] * 2
    assert torch.from_dlpack(arrays[0] + 1).equal(tensor)


def test_names_that_users_choose_stay_text(tmp_path):
    name = "\"'}\n@x = %y ; ) \\00 {0} \u2603"

    def function(tree, **keywords):
        with wengert.named_scope(name):
            return {name: jnp.sin(tree[name]) + keywords[name]}

    function.__name__ = function.__qualname__ = name
    compiled, x = wengert.jit(function), jnp.zeros(100)
    for _ in range(3):  # the later calls run generated Python
        assert compiled({name: x}, **{name: 1.0})[name].sum() == 100
    with wengert.profiler.trace(tmp_path):
        compiled({name: x}, **{name: 1.0})
    (trace,) = tmp_path.rglob("*.json.gz")
    events = json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    assert name in [event["name"] for event in events]
    assert "@x = " not in compiled.lower({name: x}, **{name: 1.0}).as_text("stablehlo")
