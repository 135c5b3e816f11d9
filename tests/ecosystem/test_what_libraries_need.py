"""Behaviour of JAX that its libraries rely on, checked without them."""

import inspect
import subprocess
import sys
import traceback

import numpy as np
import pytest

import wengert
import wengert.numpy as jnp
from wengert._impl.base import source
from wengert._impl.base.dtypes import ExtendedDType, extended
from wengert.compat._src import api_util, dtypes, public_test_util, tree_util, xla_bridge
from wengert.experimental.layout import Format, Layout, with_layout_constraint
from wengert.extend.core import primitives
from wengert.interpreters import xla
from wengert.sharding import Mesh, NamedSharding, PartitionSpec


def test_auxiliary_output_is_rebuilt_in_the_callers_trace():
    class Box:
        def __init__(self, value):
            self.value, self.made_in = value, wengert.core.get_opaque_trace_state()

    wengert.tree_util.register_pytree_node(Box, lambda b: ([b.value], None), lambda _, x: Box(*x))
    f = lambda x: (x, Box(2 * x))
    for box in [wengert.grad(f, has_aux=True)(1.0)[1], wengert.jvp(f, [1.0], [1.0], True)[2]]:
        assert box.value == 2 and box.made_in == wengert.core.get_opaque_trace_state()


def test_compiling_while_constants_are_evaluated():
    matrix = np.diag(np.arange(1.0, 12))
    with wengert.ensure_compile_time_eval():
        np.testing.assert_allclose(jnp.linalg.eigh(matrix)[0], np.arange(1, 12), 1e-6)


def test_reshaped_numpy_data_is_known_under_jit():
    assert wengert.jit(lambda: 1 if jnp.reshape(np.ones(4, bool), (2, 2)).all() else 0)() == 1


def test_a_jitted_function_can_be_recognised_and_inspected():
    f = wengert.jit(lambda x, y=1: x)
    assert str(inspect.signature(f, follow_wrapped=False)) == "(x, y=1)"
    assert "CompiledFunction" in str(f)


def test_placement_by_abstract_mesh_and_by_format():
    mesh, spec = Mesh(wengert.devices()[:1], ("a",)), PartitionSpec("a")
    sharding = NamedSharding(mesh, spec)
    with wengert.set_mesh(mesh):
        x = wengert.lax.with_sharding_constraint(
            jnp.ones(2), NamedSharding(mesh.abstract_mesh, spec)
        )
    assert x.sharding == sharding
    assert wengert.device_put(np.ones(2), Format(Layout([0]), sharding)).format.sharding == sharding
    aval = wengert.typeof(x)
    assert wengert.core.ShapedArray((2,), np.float32, sharding=aval.sharding) == aval


@pytest.mark.parametrize("mode", ["tracebackhide", "remove_frames"])
def test_traceback_modes(mode):
    wengert.config.update("jax_traceback_filtering", mode)
    try:
        wengert.jit(lambda: 1 / 0)()
    except ZeroDivisionError as caught:
        error = caught
    finally:
        wengert.config.update("jax_traceback_filtering", "auto")
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    shown = [frame for frame in frames if "__tracebackhide__" not in frame.f_locals]
    assert [frame.f_code.co_filename for frame in shown][-1] == __file__
    assert (len(frames) > len(shown)) == (mode == "tracebackhide")
    removed = isinstance(error.__cause__, source.UnfilteredStackTrace)
    assert removed == (mode == "remove_frames")


def test_exclusions_are_listed_once():
    for _ in range(2):
        source.register_exclusion("/no/such/library")
    source.excluded_paths.remove("/no/such/library")
    assert "/no/such/library" not in source.excluded_paths


def test_prefix_errors_name_the_place():
    (error,) = tree_util.prefix_errors({"a": 0, "b": [0]}, {"a": [1, 2], "b": 3})
    assert "in_axes['b']" in str(error("in_axes"))


def test_a_started_plugin_counts_as_initialised(monkeypatch):
    monkeypatch.setattr(xla_bridge.devices, "started_platforms", {"cpu"})
    assert jnp.ones(2).sum() == 2 and not xla_bridge.backends_are_initialized()
    xla_bridge.devices.started_platforms.add("cuda")
    assert xla_bridge.backends_are_initialized()


def test_a_layout_changes_no_result():
    x, columns = np.arange(6).reshape(2, 3), Layout([1, 0])
    place = Format(columns, jnp.ones(1).sharding)
    for use in [
        lambda x: wengert.device_put(x, place),
        wengert.jit(lambda x: x, out_shardings=place),
        wengert.jit(lambda x: with_layout_constraint({"a": x}, columns)["a"]),
    ]:
        assert use(x).tolist() == x.tolist()
    with pytest.raises(ValueError, match="each axis once"):
        Layout([1, 1])
    with pytest.raises(ValueError, match="Layout of 1 axes"):
        with_layout_constraint(x[0], columns)


def test_unsupported_features_say_so():
    class Own(ExtendedDType):
        name, type = "own", extended

    with wengert.debug_key_reuse(False):
        for use in [
            lambda: wengert.lax.convert_element_type(jnp.ones(2), Own()),
            lambda: wengert.debug_key_reuse(True).__enter__(),
        ]:
            with pytest.raises(NotImplementedError, match="support"):
                use()


def test_what_all_branches_pass_on_stays_unmapped():
    def f(flag, shared):
        return wengert.lax.cond(flag, lambda x: (x + 1, x), lambda x: (x, x), shared)

    changed, same = wengert.vmap(f, (0, None), (0, None))(np.array([True, False]), 5)
    assert changed.tolist() == [6, 5] and same == 5


def test_an_eager_custom_function_sees_python_numbers():
    head = wengert.custom_jvp(lambda x, count: (x[:count], type(count)))
    head.defjvp(lambda primals, tangents: None)
    assert head(jnp.arange(4), 2)[1] is int


def test_a_callable_with_odd_annotations():
    class Layer:
        def __init__(self):
            self.__annotations__ = "a leaf"

        def __call__(self, x):
            return x + 1

    assert wengert.vmap(Layer())(jnp.zeros(2)).tolist() == [1, 1]


def test_a_weak_carry_of_the_right_dtype_is_traced_once():
    seen = []
    last, _ = wengert.lax.scan(lambda c, x: (seen.append(c) or c + x, x), 0.0, jnp.ones(3))
    end = wengert.lax.while_loop(lambda c: c < 3, lambda c: seen.append(c) or c + last, 0.0)
    assert len(seen) == 2 and last == end == 3 and not (last.weak_type or end.weak_type)


def test_a_library_can_register_its_own_kind_of_numpy_data(monkeypatch):
    class Deferred:
        def __array__(self, dtype=None, copy=None):
            return np.arange(3, dtype=np.float32)

    for table in [wengert.core.pytype_aval_mappings, xla.canonicalize_dtype_handlers]:
        monkeypatch.setitem(table, Deferred, table[np.ndarray])
    assert wengert.typeof(Deferred()).shape == (3,)
    np.testing.assert_array_equal(wengert.lax.neg(Deferred()), [0, -1, -2])
    np.testing.assert_array_equal(wengert.jit(lambda x: 2 * x)(Deferred()), [0, 2, 4])


def test_names_of_arguments_decide_their_positions_and_back():
    signature = inspect.signature(lambda a, /, b, c, *, d: None)
    assert api_util.infer_argnums_and_argnames(signature, None, ["c", "d"]) == ((2,), ("c", "d"))
    assert api_util.infer_argnums_and_argnames(signature, [0, 1], None) == ((0, 1), ("b",))


@pytest.mark.parametrize("given, wanted", [("f2", "c8"), ("i4", "c8"), ("f8", "c16"), ("c8", "c8")])
def test_complex_counterparts(given, wanted):
    assert dtypes.to_complex_dtype(given) == np.dtype(wanted)


def test_what_exists_only_to_be_imported_says_so():
    from wengert.experimental.pallas.ops.tpu import splash_attention

    from wengert.experimental import sparse

    assert not wengert.export.is_symbolic_dim(3)
    with pytest.raises(AttributeError, match="Pallas"):
        splash_attention.splash_attention_mask.Mask  # noqa: B018
    assert isinstance(sparse.BCOO.fromdense(jnp.eye(2)), sparse.JAXSparse)


def test_a_call_can_be_bound_with_a_jaxpr_of_make_jaxpr():
    table = np.arange(3, dtype=np.float32)
    closed = wengert.make_jaxpr(lambda x: x * table)(table)
    call = lambda x: primitives.jit_p.bind(x, jaxpr=closed, name="scaled")[0]
    branch = lambda x: primitives.cond_p.bind(0, x, branches=(closed, closed))[0]
    for function in [call, wengert.jit(call), branch]:
        np.testing.assert_array_equal(function(table), [0, 1, 4])
        np.testing.assert_array_equal(wengert.jacrev(function)(table), np.diag(table))


def test_axes_are_matched_to_nodes_that_take_numbers_for_metadata():
    class Node:
        def __init__(self, value):
            self.value = value

    flatten = lambda node: ([], node.value) if type(node.value) is int else ([node.value], None)
    wengert.tree_util.register_pytree_node(Node, flatten, lambda n, xs: Node(xs[0] if xs else n))
    got = wengert.vmap(lambda node, y: node.value + y, (0, None))(Node(np.arange(2.0)), 1)
    np.testing.assert_array_equal(got, [1, 2])


def test_trees_are_compared_tightly_by_default():
    public_test_util.check_close({"a": 1.0}, {"a": 1.0001}, rtol=1e-3)
    with pytest.raises(AssertionError):
        public_test_util.check_close({"a": 1.0}, {"a": 1.0001})


def test_live_arrays_are_those_that_hold_data():
    kept, deleted = wengert.jit(jnp.sin)(jnp.ones(3)), jnp.ones(3)
    deleted.delete()
    live = set(map(id, wengert.live_arrays()))
    assert id(kept) in live and id(deleted) not in live


def test_importing_makes_no_array():
    """NumPyro's tests begin by checking this."""
    modules = "numpy, lax, nn, random, scipy.stats, scipy.special, scipy.linalg, experimental.ode"
    imports = "; ".join(f"import wengert.{name}" for name in modules.split(", "))
    program = f"{imports}; assert not wengert.live_arrays()"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_precision_is_switched_by_its_older_names():
    with wengert.experimental.enable_x64():
        assert jnp.ones(1).dtype == np.float64
        with wengert.experimental.disable_x64():
            assert jnp.ones(1).dtype == np.float32


def test_finding_out_which_transformation_is_running():
    def probe(x):
        constant = jnp.asarray([0])
        seen.append((wengert.core.is_concrete(x), isinstance(constant, wengert.core.Tracer)))
        with wengert.ensure_compile_time_eval():
            assert jnp.asarray([1]).item() == 1
        return (x + constant)[([True],)].sum()

    seen = []
    for f in (probe, wengert.grad(probe), wengert.jit(probe), wengert.jit(wengert.grad(probe))):
        assert f(1.0) == 1
    assert seen == [(True, False)] * 2 + [(False, True)] * 2
    assert not wengert.make_jaxpr(lambda: jnp.array([1, 2]))().eqns


def test_vectorize_only_asks_a_result_for_its_shape():
    class Ket:
        def __init__(self, data):
            self.data = data

        shape = property(lambda self: self.data.shape)

    wengert.tree_util.register_pytree_node(Ket, lambda k: ([k.data], None), lambda _, x: Ket(*x))
    result = jnp.vectorize(lambda x: Ket(2 * x), signature="(n)->(n)")(jnp.ones((3, 2)))
    assert result.data.tolist() == [[2, 2]] * 3


def test_the_class_of_arrays_has_the_members_of_jaxs():
    """Penzai wraps the methods that it finds there."""
    theirs = pytest.importorskip("jax").Array
    assert [n for n in dir(theirs) if n[0] != "_" and not hasattr(wengert.Array, n)] == []
    assert wengert.Array.item(jnp.ones(1)) == 1
    assert not wengert.jit(lambda x: hasattr(x, "sharding") or hasattr(x, "device"))(1.0)


def test_reshaping_to_no_sizes_gives_a_scalar():
    assert jnp.ones((1, 1)).reshape().shape == ()
    with pytest.raises(TypeError, match="cannot reshape"):
        jnp.ones(2).reshape()
