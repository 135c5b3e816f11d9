"""The table harness with which every array module is tested.

    ROWS = [
        row("sum", np.sum, floats(3, 4), axis=1),
        row("log", np.log, floats(5, low=0.1)),
        row("stack", np.stack, [ints(2), ints(2)]),
        row("linalg.qr", np.linalg.qr, floats(3, 3)).via(lambda f, a: abs(f(a)[1])).within(1e-4),
        row("unique", np.unique, ints(9)).without("jit", "vmap"),
    ]
    test_rows, test_sweep = table(wengert.numpy, ROWS)

    def test_every_function_has_a_row():
        assert_complete(wengert.numpy, ROWS, exempt="load save")

`row(name, reference, *args, **kwargs)` calls the module's function `name` and the reference with
the same arguments. Generators (`floats`, `complexes`, `ints`, `bools`, `custom`), wherever they are
in lists, tuples and dicts, become arrays and are traced. Everything else is static. The reference
is given 64-bit NumPy arrays. Results are compared leaf by leaf, in shape and value.

A row has three modifiers:

- `.via(call)` tests `call(f, *args, **kwargs)`, where `f` is our function, JAX's or the reference;
- `.within(tolerance)` sets the relative and absolute tolerance in float32 (by default 2e-5);
- `.without(*checks)` leaves out some of these checks:

  jit, vmap   values when compiled and batched; by default one compilation serves both
  dtypes      dtypes and weak types, against `jax.eval_shape` of JAX's function of the same name
  grad        all derivatives, in float64 against finite differences; or only "jvp" (forward mode),
              "vjp" (reverse mode) or "second" (second order)
  edges       all edge inputs; or only "empty" (first axes of size 0), "scalar" (no axes),
              "nonfinite" (NaN, infinities and zeros among `floats` that have no bounds) or "axis"
              (the keyword `axis`, counted from the other end). An edge input on which the
              reference raises is passed over.
  other_dtypes  in the sweep, dtypes for integer, float16, complex and weakly typed arguments; or
              only "weak" or "complex"

`test_sweep`, run by `pytest -m sweep`, compiles and batches separately, batches each argument
alone and on its last axis, compiles the edge inputs and the gradient, and repeats all in 64 bits.
"""

import dataclasses
import functools
import importlib
import inspect
import warnings
import zlib
from collections.abc import Callable

import jax
import numpy as np
import pytest

import wengert
import wengert.numpy as wnp
from wengert import tree_util

_GROUPS = {"grad": "jvp vjp second", "edges": "empty scalar nonfinite axis"}
_CHECKS = set(" ".join(["jit vmap dtypes other_dtypes weak complex", *_GROUPS.values()]).split())
_WIDE = {"float32": np.float64, "float16": np.float64, "complex64": np.complex128}
_STEP, _DERIVATIVE_TOLERANCE = 1e-6, 2e-5


@dataclasses.dataclass(frozen=True)
class Generator:
    draw: Callable  # (random generator, shape) -> values
    shape: tuple | None  # None if the shape is not ours to choose
    dtype: object
    unbounded: bool = False


def floats(*shape, low=None, high=None, dtype=np.float32):
    """Uniform floats: in (-2, 2) by default, and in a range of length 2 from a single bound."""
    bottom = low if low is not None else -2 if high is None else high - 2
    top = high if high is not None else 2 if low is None else low + 2
    draw = lambda rng, shape: rng.uniform(bottom, top, shape)
    return Generator(draw, shape, dtype, unbounded=low is None and high is None)


def complexes(*shape):
    """Complex numbers with both parts in (-2, 2)."""
    draw = lambda rng, shape: rng.uniform(-2, 2, shape) + 1j * rng.uniform(-2, 2, shape)
    return Generator(draw, shape, np.complex64)


def ints(*shape, low=-9, high=10, dtype=np.int32):
    """Integers from `low` up to but without `high`."""
    return Generator(lambda rng, shape: rng.integers(low, high, shape), shape, dtype)


def bools(*shape):
    return Generator(lambda rng, shape: rng.random(shape) < 0.5, shape, np.bool_)


def custom(draw, dtype=np.float32):
    """The array `draw(rng)`, for arguments with a structure. It has no edge inputs."""
    return Generator(lambda rng, shape: draw(rng), None, dtype)


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    reference: Callable
    args: tuple
    kwargs: dict
    call: Callable = lambda f, *args, **kwargs: f(*args, **kwargs)
    tolerance: float = 2e-5
    skipped: frozenset = frozenset()

    def via(self, call):
        return dataclasses.replace(self, call=call)

    def within(self, tolerance):
        return dataclasses.replace(self, tolerance=tolerance)

    def without(self, *checks):
        names = {name for check in checks for name in _GROUPS.get(check, check).split()}
        assert names <= _CHECKS, f"unknown checks {names - _CHECKS}"
        return dataclasses.replace(self, skipped=self.skipped | names)


def row(name, reference, /, *args, **kwargs):
    return Row(name, reference, args, kwargs)


def _substitute(value, replace):
    if isinstance(value, Generator):
        return replace(value)
    if type(value) in (list, tuple):
        return type(value)(_substitute(item, replace) for item in value)
    if type(value) is dict:
        return {key: _substitute(item, replace) for key, item in value.items()}
    return value


def _leaves(result):
    if isinstance(result, list | tuple):
        return [leaf for item in result for leaf in _leaves(item)]
    return tree_util.tree_leaves(result)


def _widened(x):
    return x.astype(_WIDE.get(x.dtype.name, x.dtype))


class _Case:
    """A row, as functions of the flat list of its generated arrays."""

    def __init__(self, module, row, x64=False):
        self.module, self.row, self.x64 = module, row, x64
        self.rng = np.random.default_rng(zlib.crc32(row.name.encode()))
        self.generators = []
        _substitute((row.args, row.kwargs), self.generators.append)
        self.ours = self._flat(functools.reduce(getattr, row.name.split("."), module))

    def _flat(self, function):
        def call(*arrays):
            remaining = iter(arrays)
            args, kwargs = _substitute((self.row.args, self.row.kwargs), lambda _: next(remaining))
            return self.row.call(function, *args, **kwargs)

        return call

    def wants(self, check):
        return check not in self.row.skipped

    def draw(self, reshape=lambda shape: shape):
        arrays = [np.asarray(g.draw(self.rng, reshape(g.shape)), g.dtype) for g in self.generators]
        return [_widened(x) for x in arrays] if self.x64 else arrays

    def expected(self, arrays):
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            return _leaves(self._flat(self.row.reference)(*map(_widened, arrays)))

    def compare(self, actual, expected, how):
        actual, tolerance = _leaves(actual), self.row.tolerance
        assert len(actual) == len(expected), f"{how}: number of results"
        for got, want in zip(map(np.asarray, actual), map(np.asarray, expected)):
            assert got.shape == want.shape, f"{how}: shape {got.shape}, expected {want.shape}"
            if got.dtype.kind in "biu" and want.dtype.kind in "biu":
                np.testing.assert_array_equal(got, want, err_msg=how)
            else:
                got = got if got.dtype.kind in "fc" else got.astype(np.float64)
                np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=how)

    def check_values(self, arrays, how="eager", transform=lambda f: f):
        self.compare(transform(self.ours)(*map(wnp.asarray, arrays)), self.expected(arrays), how)

    def check_batched(self, compiled, mapped=None, axis=0):
        """Batch the arguments whose positions are in `mapped`, or all, along `axis`."""
        first, second = self.draw(), self.draw()
        axes = [axis if mapped is None or i in mapped else None for i in range(len(first))]
        second = [x if at is None else y for x, y, at in zip(first, second, axes)]
        batch = [x if at is None else np.stack([x, y], at) for x, y, at in zip(first, second, axes)]
        function = wengert.vmap(self.ours, tuple(axes))
        result = (wengert.jit(function) if compiled else function)(*map(wnp.asarray, batch))
        expected = [np.stack(pair) for pair in zip(self.expected(first), self.expected(second))]
        self.compare(result, expected, f"{'compiled and ' * compiled}batched on {axes}")

    def check_dtypes(self, retype=lambda dtype: dtype, weak=False, optional=False):
        """With `optional`, arguments that JAX refuses are passed over."""
        home = importlib.import_module(self.module.__name__.replace("wengert", "jax", 1))
        theirs = self._flat(functools.reduce(getattr, self.row.name.split("."), home))
        arrays = self.draw()
        types = [(x.shape, np.dtype(retype(x.dtype))) for x in arrays]
        types = [(*pair, weak and pair[1].name in ("float32", "int32")) for pair in types]

        def described(library, function):
            specs = [library.ShapeDtypeStruct(s, dtype, weak_type=w) for s, dtype, w in types]
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                if self.wants("jit"):
                    result = library.eval_shape(function, *specs)
                else:
                    result = function(*(x.astype(t[1]) for x, t in zip(arrays, types)))
            leaves = [
                x for x in _leaves(library.tree_util.tree_leaves(result)) if hasattr(x, "dtype")
            ]
            return [
                (str(x.dtype), getattr(x, "weak_type", False) and x.dtype != bool) for x in leaves
            ]

        try:
            with jax.enable_x64(self.x64):
                expected = described(jax, theirs)
        except Exception:
            if optional:
                return
            raise
        actual = described(wengert, self.ours)
        assert actual == expected, f"(dtype, weak) for {types}: {actual}, but JAX gives {expected}"

    def edge_inputs(self):
        """Yield (name, case, arrays) for the edge inputs that the reference accepts."""
        edges = []
        if self.generators and all(g.shape is not None for g in self.generators):
            edges.append(("empty", self, self.draw(lambda shape: shape and (0, *shape[1:]))))
            if self.row.kwargs.get("axis") is None:  # NumPy lets some scalars have an axis
                edges.append(("scalar", self, self.draw(lambda shape: ())))
        if any(g.unbounded for g in self.generators):
            for specials in ([np.nan], [np.inf, -np.inf, 0.0, np.inf]):
                arrays = self.draw()
                for g, x in zip(self.generators, arrays):
                    if g.unbounded:
                        spots = self.rng.permutation(x.size)[: len(specials)]
                        x.flat[spots] = specials[: len(spots)]
                edges.append(("nonfinite", self, arrays))
        axis, arrays = self.row.kwargs.get("axis"), self.draw()
        if type(axis) is int and arrays:
            kwargs = self.row.kwargs | {"axis": axis + arrays[0].ndim * (1 if axis < 0 else -1)}
            other = _Case(self.module, dataclasses.replace(self.row, kwargs=kwargs), self.x64)
            edges.append(("axis", other, arrays))
        for name, case, arrays in edges:
            try:
                case.expected(arrays)
            except Exception:
                continue
            if self.wants(name):
                yield name, case, arrays

    def _like(self, x):
        real = self.rng.normal(size=x.shape)
        return real + 1j * self.rng.normal(size=x.shape) if x.dtype.kind == "c" else real

    def check_derivatives(self, transform=lambda f: f):
        """Differentiate a random real projection of the results along a random direction."""
        arrays = [wnp.asarray(_widened(x)) for x in self.draw()]
        point = {i: x for i, x in enumerate(arrays) if x.dtype.kind in "fc"}
        if not point or not (self.wants("jvp") or self.wants("vjp")):
            return

        def results(point):
            leaves = _leaves(self.ours(*(point.get(i, x) for i, x in enumerate(arrays))))
            return [y for y in leaves if isinstance(y, wengert.Array) and y.dtype.kind in "fc"]

        weights = [self._like(y) for y in results(point)]
        if not weights:
            return
        direction = {i: wnp.asarray(self._like(x)) for i, x in point.items()}

        def value(point):
            return sum((y * w).real.sum() for y, w in zip(results(point), weights))

        def forward(function):
            return lambda point: wengert.jvp(function, (point,), (direction,))[1]

        def reverse(function):
            def slope(point):
                gradient = wengert.grad(function)(point)
                return sum((gradient[i] * direction[i]).real.sum() for i in point)

            return slope

        def compare(function, mode):
            ahead, behind = (
                float(function({i: x + step * direction[i] for i, x in point.items()}))
                for step in (_STEP, -_STEP)
            )
            got, want = transform(mode(function))(point), (ahead - behind) / (2 * _STEP)
            tolerance = max(_DERIVATIVE_TOLERANCE, self.row.tolerance)
            how = f"{mode.__name__} derivative of the {function.__name__}"
            assert np.isfinite(want), f"{how}: the finite difference is {want}"
            np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=how)

        modes = [mode for mode, check in ((forward, "jvp"), (reverse, "vjp")) if self.wants(check)]
        for mode in modes:
            compare(value, mode)
        if self.wants("second"):
            compare(modes[-1](value), modes[0])


def _check(module, row):
    case = _Case(module, row)
    case.check_values(case.draw())
    if case.wants("vmap") and case.generators:
        case.check_batched(compiled=case.wants("jit"))
    elif case.wants("jit"):
        case.check_values(case.draw(), "compiled", wengert.jit)
    if case.wants("dtypes"):
        case.check_dtypes()
    for name, edge, arrays in case.edge_inputs():
        edge.check_values(arrays, f"{name} input {arrays}")
    with wengert.enable_x64(True):
        case.check_derivatives()


def _sweep(module, row, x64):
    case = _Case(module, row, x64)
    case.check_values(case.draw())
    if case.wants("jit"):
        case.check_values(case.draw(), "compiled", wengert.jit)
        for name, edge, arrays in case.edge_inputs():
            edge.check_values(arrays, f"compiled, {name} input {arrays}", wengert.jit)
        if x64:
            case.check_derivatives(wengert.jit)
    if case.wants("vmap"):
        for position in range(len(case.generators)):
            case.check_batched(compiled=False, mapped=[position], axis=-1)
    if case.wants("dtypes"):
        case.check_dtypes()
        if case.wants("other_dtypes") and not x64:
            if case.wants("weak"):
                case.check_dtypes(weak=True, optional=True)
            for other in [np.int32, np.uint8, np.float16] + [np.complex64] * case.wants("complex"):
                case.check_dtypes(lambda d, o=other: o if d.kind == "f" else d, optional=True)


def table(module, rows):
    """Two parametrised tests of these rows of a public module: the default one and the sweep."""
    cases = pytest.mark.parametrize("row", rows, ids=[row.name for row in rows])

    @cases
    def test_rows(row):
        _check(module, row)

    @pytest.mark.sweep
    @cases
    def test_sweep(row):
        for x64 in (False, True):
            with wengert.enable_x64(x64):
                _sweep(module, row, x64)

    return test_rows, test_sweep


def assert_complete(module, rows, exempt=""):
    """Fail if a public function of `module` has no row and is not among the `exempt` names.

    A second name for a function shares its rows. Classes and submodules are not looked into, and
    an exemption must name something that exists.
    """
    exempt = set(exempt.split() if isinstance(exempt, str) else exempt)
    assert not exempt - set(dir(module)), f"unknown exemptions: {exempt - set(dir(module))}"
    names = {row.name.split(".")[0] for row in rows} | exempt
    covered = {id(getattr(module, name)) for name in names}
    members = {name: getattr(module, name) for name in dir(module) if not name.startswith("_")}
    missing = [
        name
        for name, member in members.items()
        if callable(member) and not inspect.isclass(member) and id(member) not in covered
    ]
    assert not missing, f"public functions of {module.__name__} without a row: {missing}"
