"""Jaxprs: first-order programs in single-assignment form."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from wengert._impl.base.caching import cached_property
from wengert._impl.base.config import enable_x64, trace_context
from wengert._impl.base.source import Source
from wengert._impl.core import hooks
from wengert._impl.core.array import ConcreteArray, WeakScalar, as_array, aval_of, from_numpy
from wengert._impl.core.avals import AbstractRef, ShapedArray
from wengert._impl.core.effects import NO_EFFECTS, Effects
from wengert._impl.core.primitive import Primitive
from wengert._impl.core.printing import format_eqn, format_jaxpr
from wengert._impl.core.sizes import Scope
from wengert._impl.core.trace import state

_T = TypeVar("_T")
_WIDE = frozenset(map(np.dtype, ("int64", "uint64", "float64", "complex128")))


class Var:
    __slots__ = ("aval",)

    def __init__(self, aval: ShapedArray, initial_qdd: None = None, final_qdd: None = None) -> None:
        if initial_qdd is not None or final_qdd is not None:
            raise NotImplementedError("A variable's type can't change: pass None for both qdds.")
        self.aval = aval

    def __repr__(self) -> str:
        return f"Var(id={id(self)}):{self.aval.str_short()}"


class Literal:
    """A constant: a scalar, except in the jaxprs that users are shown."""

    __slots__ = ("array", "aval")

    def __init__(self, val: Any, aval: ShapedArray | None = None) -> None:
        if not isinstance(val, ConcreteArray):
            val = as_array(val) if aval is None else from_numpy(val, aval.dtype, aval.weak_type)
        self.array: ConcreteArray = val
        self.aval: ShapedArray = val.aval

    @property
    def val(self) -> Any:
        """NumPy data, if that has the literal's type when it is bound."""
        if self.aval.kind in "k0":
            return self.array
        data = np.asarray(self.array)
        value = data.view(WeakScalar) if self.aval.weak_type and not data.ndim else data[()]
        return value if aval_of(value) is self.aval else self.array

    def __repr__(self) -> str:
        return f"Literal({self.val})"


Atom: TypeAlias = Var | Literal


class Composition(NamedTuple):
    """What `length` consecutive equations are together: one of JAX's primitives."""

    name: str
    invars: Sequence[Atom]
    outvars: Sequence[Var]
    params: dict[str, Any]
    length: int


_FIELDS = ("primitive", "invars", "outvars", "params", "effects", "source_info")


class Equation:
    __slots__ = (*_FIELDS, "part_of")

    # Interpreters enter this to replay an equation under its flags. Ours are not recorded.
    ctx = SimpleNamespace(manager=nullcontext())

    def __init__(
        self,
        primitive: Primitive,
        invars: Sequence[Any],
        outvars: Sequence[Var],
        params: dict[str, Any],
        effects: Effects,
        source_info: Source,
    ) -> None:
        self.primitive, self.invars, self.outvars = primitive, invars, outvars
        self.params, self.effects, self.source_info = params, effects, source_info
        self.part_of: Composition | None = None

    def replace(self, **changes: Any) -> Equation:
        return Equation(**{name: getattr(self, name) for name in _FIELDS} | changes)

    def inner_jaxprs(self) -> Iterator[Jaxpr]:
        return jaxprs_in(self.params)

    def __repr__(self) -> str:
        return format_eqn(self)


class Jaxpr:
    """A program. One that a primitive holds has no constant variables: all are its operands."""

    def __init__(
        self,
        constvars: Sequence[Var],
        invars: Sequence[Var],
        outvars: Sequence[Any],
        eqns: Sequence[Equation],
        effects: Any = None,  # these three are hints: the equations determine the effects
        debug_info: Any = None,
        is_high: bool = False,
    ) -> None:
        self.debug_info = debug_info
        self.constvars, self.invars = list(constvars), list(invars)
        self.outvars, self.eqns = list(outvars), list(eqns)
        self._memo: dict[Hashable, Any] = {}

    # Of an instance: the program with symbolic sizes, and their scope and values.
    general: Jaxpr | None = None
    sizes: tuple[Scope, tuple[int, ...]]

    # With these two, a jaxpr without constants serves wherever a closed one is expected.
    consts: tuple[Any, ...] = ()

    @property
    def jaxpr(self) -> Jaxpr:
        return self

    @cached_property
    def effects(self) -> Effects:
        return NO_EFFECTS.union(*(eqn.effects for eqn in self.eqns if eqn.effects))

    @property
    def in_avals(self) -> list[ShapedArray]:
        return [var.aval for var in self.invars]

    @property
    def out_avals(self) -> list[ShapedArray]:
        return [atom.aval for atom in self.outvars]

    @cached_property
    def primitives(self) -> frozenset[Primitive]:
        """Every primitive in the program, at any depth."""
        outer = [eqn for eqn in self.eqns if eqn.params and eqn.primitive.movement is None]
        inner = (jaxpr.primitives for eqn in outer for jaxpr in eqn.inner_jaxprs())
        return frozenset([eqn.primitive for eqn in self.eqns]).union(*inner)

    @cached_property
    def wide_equations(self) -> frozenset[Equation]:
        """Those of 64-bit types that hold no jaxpr. Their rules need x64, on or off outside."""
        wide = {e for e in self.eqns for x in (*e.invars, *e.outvars) if x.aval.dtype in _WIDE}
        return frozenset(eqn for eqn in wide if not any(True for _ in eqn.inner_jaxprs()))

    @cached_property
    def last_uses(self) -> list[list[Var]]:
        """For each equation, the variables that nothing after it reads."""
        seen = set(self.outvars)
        dying = []
        for eqn in reversed(self.eqns):
            last = []
            for x in eqn.invars:
                if x not in seen and type(x) is Var:
                    seen.add(x)
                    last.append(x)
            dying.append(last)
        return dying[::-1]

    def replace(self, **changes: Any) -> Jaxpr:
        names = ("constvars", "invars", "outvars", "eqns")
        return Jaxpr(**{name: getattr(self, name) for name in names} | changes)

    def memoize(self, key: Hashable, derive: Callable[[], _T]) -> _T:
        """`derive()`, computed once for this program, `key` and the flags and axes in force."""
        key = (key, trace_context(), state.axis_sizes)
        if key not in self._memo:
            self._memo[key] = derive()
        return self._memo[key]

    def unraised(self) -> Jaxpr:
        """The same program in our own primitives, if it is known to be one."""
        return self

    def __call__(self, *args: Any) -> list[Any]:
        return eval_jaxpr(self, (), *args)

    def pretty_print(self, **options: bool) -> str:
        """Its text. The options are `source_info`, `name_stack`, `print_shapes` and `use_color`."""
        return format_jaxpr(self, **options)

    __repr__ = pretty_print


class ClosedJaxpr:
    """A program with the values of its constant variables."""

    def __init__(self, jaxpr: Jaxpr, consts: Sequence[Any]) -> None:
        if len(consts) != len(jaxpr.constvars):
            raise ValueError(f"expected {len(jaxpr.constvars)} constants, got {len(consts)}")
        self.jaxpr, self.consts = jaxpr, list(consts)
        self.in_avals, self.out_avals = jaxpr.in_avals, jaxpr.out_avals
        self.literals = self.consts
        self.constvars, self.invars, self.outvars = jaxpr.constvars, jaxpr.invars, jaxpr.outvars

    @property
    def eqns(self) -> list[Equation]:
        return self.jaxpr.eqns

    @property
    def effects(self) -> Effects:
        return self.jaxpr.effects

    def map_jaxpr(self, f: Callable[[Jaxpr], Jaxpr]) -> ClosedJaxpr:
        return ClosedJaxpr(f(self.jaxpr), self.consts)

    def replace(self, jaxpr: Jaxpr | None = None, consts: Any = None) -> ClosedJaxpr:
        return ClosedJaxpr(jaxpr or self.jaxpr, self.consts if consts is None else consts)

    def pretty_print(self, **options: bool) -> str:
        return format_jaxpr(self.jaxpr, **options)

    __repr__ = pretty_print


_PROGRAMS = (Jaxpr, ClosedJaxpr)


def jaxprs_in(params: dict[str, Any]) -> Iterator[Jaxpr]:
    for value in params.values():
        for item in value if isinstance(value, tuple) else (value,):
            if isinstance(item, _PROGRAMS):
                yield item.jaxpr


def map_jaxprs(change: Callable[[Jaxpr], Jaxpr], params: dict[str, Any]) -> dict[str, Any]:
    """The parameters of an equation, with `change` applied to each jaxpr among them."""

    def visit(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(visit, value))
        return change(value) if isinstance(value, Jaxpr) else value

    return {key: visit(value) for key, value in params.items()}


def count_uses(jaxpr: Jaxpr) -> Counter[Any]:
    """How many equations read each variable, counting the outputs as one more."""
    uses = Counter([x for eqn in jaxpr.eqns for x in set(eqn.invars)])
    uses.update(set(jaxpr.outvars))
    return uses


def close_over(jaxpr: Jaxpr, consts: Sequence[Any]) -> ClosedJaxpr:
    """`jaxpr`, with its leading inputs turned into constants."""
    count = len(consts)
    inner = Jaxpr(jaxpr.invars[:count], jaxpr.invars[count:], jaxpr.outvars, jaxpr.eqns)
    return ClosedJaxpr(inner, consts)


def eval_jaxpr(jaxpr: Jaxpr, consts: Sequence[Any], *args: Any) -> list[Any]:
    """Apply the equations of `jaxpr` under the current trace, and return its outputs."""
    if len(args) != len(jaxpr.invars) or len(consts) != len(jaxpr.constvars):
        raise TypeError(
            f"the jaxpr takes {len(jaxpr.constvars)} constants and {len(jaxpr.invars)} arguments, "
            f"but got {len(consts)} and {len(args)}"
        )
    if not state.trace.is_foreign:
        jaxpr = jaxpr.unraised()
    inputs = zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *args])
    # Only the jaxprs that users are shown take references.
    env = {var: x if type(var.aval) is AbstractRef else as_array(x) for var, x in inputs}
    process = hooks.process_fitted if hooks.has_partitions else state.trace.process_primitive
    previous = state.source
    wide = () if enable_x64.value else jaxpr.wide_equations
    try:
        for eqn, dying in zip(jaxpr.eqns, jaxpr.last_uses):
            state.source = eqn.source_info
            operands = [env[x] if type(x) is Var else x.array for x in eqn.invars]
            if eqn.primitive.is_facade:
                with enable_x64(enable_x64.value or eqn in wide):
                    params = eqn.primitive.get_bind_params(eqn.params)
                    result = eqn.primitive.bind(*operands, **params)
            elif eqn in wide:
                with enable_x64(True):
                    result = process(eqn.primitive, operands, eqn.params)
            else:
                result = process(eqn.primitive, operands, eqn.params)
            if eqn.primitive.multiple_results:
                env.update(zip(eqn.outvars, result))
            else:
                env[eqn.outvars[0]] = result
            for var in dying:
                del env[var]
    finally:
        state.source = previous
    return [env[x] if type(x) is Var else x.array for x in jaxpr.outvars]
