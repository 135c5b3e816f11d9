"""Executables: jaxprs made ready to run on concrete arrays."""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

from wengert._impl.backends.cpu import engine
from wengert._impl.backends.cpu.backend import Code
from wengert._impl.base import events
from wengert._impl.base.caching import cached_property
from wengert._impl.base.config import trace_context
from wengert._impl.control.spmd.erasure import erased
from wengert._impl.core import hooks
from wengert._impl.core.array import ConcreteArray
from wengert._impl.core.eager import evaluate_on_numpy
from wengert._impl.core.float_checks import check_finite, is_checking_floats
from wengert._impl.core.jaxpr import Jaxpr
from wengert._impl.core.trace import Tracer, escaped_tracer_error
from wengert._impl.devices.placement import is_on_host, output_shardings
from wengert._impl.runtime.general_code import GeneralCode
from wengert._impl.runtime.native_program import NativeProgram, TimedCall
from wengert._impl.runtime.placed_executable import with_partitions, with_placement

# While there are any, programs time their kernels, and each listener is told after each call.
kernel_listeners: list[Callable[[TimedCall], None]] = []


@cache
def _has_native_code() -> bool:
    if not engine.available():
        warnings.warn(
            "There is no native back end here (llvmlite is missing, or the platform is not "
            "supported), so jit runs on NumPy: results are the same, but much slower.",
            stacklevel=2,
        )
    return engine.available()


def _reuse_donations(jaxpr: Jaxpr, donated: Sequence[int]) -> dict[int, int]:
    """For each output that can have one, a donated input of its type."""
    free: dict[Any, list[int]] = {}
    for i in reversed(donated):
        free.setdefault(jaxpr.invars[i].aval.strip_weak_type(), []).append(i)
    matches = (free.get(aval.strip_weak_type()) for aval in jaxpr.out_avals)
    return {output: inputs.pop() for output, inputs in enumerate(matches) if inputs}


class Executable:
    """A compiled jaxpr. Its `donated` arguments are deleted, and their memory may be reused."""

    def __init__(self, jaxpr: Jaxpr, donated: tuple[int, ...]) -> None:
        self.jaxpr, self.donated, self._avals = jaxpr, donated, jaxpr.in_avals
        # An output that is simply an input shares its storage, and the native code never sees it.
        positions = {var: i for i, var in enumerate(jaxpr.invars)}
        self._forwarded = [positions.get(atom) for atom in jaxpr.outvars]
        self._computing = self._computed_part(jaxpr)
        self._reused = _reuse_donations(
            self._computed_part(jaxpr.general or jaxpr),
            [i for i in donated if i not in self._forwarded],
        )
        self._is_native, self._name = _has_native_code(), events.compiled_name()
        if self._is_native:
            self._program()
        self.keeps_inputs = bool(donated) or self._computing is not jaxpr or not self._is_native

    @cached_property
    def _native(self) -> NativeProgram:
        return NativeProgram(self._computing, self._reused, code=self._shared_code())

    def _program(self) -> NativeProgram:
        return self._timed if kernel_listeners else self._native

    def prepare(self) -> None:
        """Compile now. Code for the host always has been."""

    def _computed_part(self, jaxpr: Jaxpr) -> Jaxpr:
        computed = [x for x, source in zip(jaxpr.outvars, self._forwarded) if source is None]
        return jaxpr if len(computed) == len(jaxpr.outvars) else jaxpr.replace(outvars=computed)

    def _shared_code(self) -> Code | None:
        """The code for all sizes, if this is one instance of such a program."""
        if (general := self.jaxpr.general) is None:
            return None
        scope, values = self.jaxpr.sizes
        compile = lambda: GeneralCode(self._computed_part(general), self._reused, scope)
        return general.memoize(("code", self.donated), compile).at(values)

    @property
    def call(self) -> Callable[..., Any]:
        """A function from arrays to the results, or to None unless their types match exactly."""
        if not self._is_native or self.donated or kernel_listeners:
            return self._run_if_matching
        return self._call_and_forward if self.keeps_inputs else self._native.call

    def _call_and_forward(self, *args: Any) -> Sequence[Any] | None:
        results = self._native.call(*args)
        return None if results is None else self._with_forwarded(iter(results), args)

    def _with_forwarded(self, computed: Iterator[Any], args: Sequence[Any]) -> list[Any]:
        return [next(computed) if i is None else args[i].__copy__() for i in self._forwarded]

    def _run_if_matching(self, *args: Any) -> Sequence[Any] | None:
        for x, aval in zip(args, self._avals):
            if type(x) is not ConcreteArray or x.aval is not aval:
                return None
        return self.run(args)

    def run(self, args: Sequence[Any]) -> Sequence[Any]:
        """The results for concrete arrays of the right shapes and dtypes."""
        if not self._is_native:
            results: Sequence[Any] = evaluate_on_numpy(self.jaxpr, args)
        elif is_checking_floats():
            results = self._run_checked(args)
        else:
            return self._run_natively(args, consume=True)
        results = [x.__copy__() for x in results]
        for i in self.donated:
            args[i].delete()
        return results

    def _run_checked(self, args: Sequence[Any]) -> Sequence[Any]:
        results = self._run_natively(args, consume=False)
        try:
            check_finite("a compiled function", results)
        except FloatingPointError:
            evaluate_on_numpy(self.jaxpr, args)  # this names the operation, if it fails as well
            raise
        return results

    def _run_natively(self, args: Sequence[Any], consume: bool) -> Sequence[Any]:
        native = self._program()
        if (
            not (self.keeps_inputs or kernel_listeners)
            and (results := native.call(*args)) is not None
        ):
            return results
        for x in args:
            if isinstance(x, Tracer):
                raise escaped_tracer_error(x)
        overwritten = set(self._reused.values())
        # Sharing the others' storage first makes an argument that is also donated be copied.
        given: list[Any] = [
            None if i in overwritten else ConcreteArray(a, x.storage)
            for i, (a, x) in enumerate(zip(self._avals, args))
        ]
        may_take = consume and len({id(args[i]) for i in overwritten}) == len(overwritten)
        for i in overwritten:
            given[i] = ConcreteArray(
                self._avals[i], args[i].take_storage() if may_take else args[i].storage.copy()
            )
        for i in self.donated if consume else ():
            args[i].delete()
        fresh = iter(native.call_and_report(given, self._name, kernel_listeners))
        computed = (
            ConcreteArray(atom.aval, given[self._reused[i]].storage)
            if i in self._reused
            else next(fresh)
            for i, atom in enumerate(self._computing.outvars)
        )
        return self._with_forwarded(computed, given)

    @cached_property
    def _timed(self) -> NativeProgram:
        return NativeProgram(self._computing, self._reused, timed=True)

    def _inspected(self) -> NativeProgram:
        if not self._is_native:
            raise RuntimeError("There is no native code to show: this function runs on NumPy.")
        return self._native

    def loop_ir(self) -> str:
        return self._inspected().compile().loop_ir()

    def llvm_ir(self) -> str:
        return str(self._inspected().compile().emitted.module)

    def assembly(self) -> str:
        return engine.assembly(self._inspected().compile().emitted.module)

    @property
    def temporary_bytes(self) -> int:
        return self._inspected().temporary_bytes

    @property
    def kernel_count(self) -> int:
        return self._inspected().compile().kernel_count()


# A name of its own, so that compilations can be intercepted.
build: Callable[[Jaxpr, tuple[int, ...]], Executable] = Executable


def is_off_host(args: Sequence[Any]) -> bool:
    """Whether the default device is a plugin's, or one of the arrays is on such a device."""
    return not trace_context().is_on_host or any(
        [type(x) is not ConcreteArray and isinstance(x, ConcreteArray) for x in args]
    )


def executable_for(
    jaxpr: Jaxpr, donated: tuple[int, ...] = (), off_host: bool = False
) -> Executable:
    """Code for the host, unless the call is `off_host` or the program puts a result elsewhere."""
    if (plain := erased(jaxpr)) is not jaxpr:
        typed = lambda: with_partitions(executable_for(plain, donated, off_host), jaxpr)
        return jaxpr.memoize(("partitioned", donated, off_host and trace_context()), typed)

    def for_host() -> Any:
        key = ("executable", donated)
        return jaxpr.memoize(key, lambda: with_placement(build(jaxpr, donated), jaxpr))

    def router() -> Any:
        routing = importlib.import_module("wengert._impl.runtime.routing")
        return routing.Router(jaxpr, donated, for_host)

    stays = lambda: all(map(is_on_host, output_shardings(jaxpr).values()))
    if not off_host and jaxpr.memoize("stays on the host", stays):
        return for_host()
    return jaxpr.memoize(("router", donated, trace_context()), router)


hooks.run_compiled = lambda jaxpr, args: executable_for(jaxpr, (), is_off_host(args)).run(args)
hooks.executable_of = lambda jaxpr, args: executable_for(jaxpr, (), is_off_host(args))
hooks.compile_for_host = lambda jaxpr: jaxpr.memoize("host code", lambda: build(jaxpr, ())).call
