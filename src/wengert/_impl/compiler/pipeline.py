"""The compiler's passes, in order: from a jaxpr to a scheduled program in the loop IR."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from wengert._impl.base.errors import JaxprTypeError
from wengert._impl.compiler.blocking.planning import in_blocks
from wengert._impl.compiler.loop_ir.expressions import interning
from wengert._impl.compiler.loop_ir.printing import format_program
from wengert._impl.compiler.loop_ir.program import Program
from wengert._impl.compiler.loop_ir.verifying import InvalidProgram, verify
from wengert._impl.compiler.lowering.equations import lower
from wengert._impl.compiler.options import Options
from wengert._impl.compiler.preparation import set_aside
from wengert._impl.compiler.repeats import share_repeats
from wengert._impl.compiler.schedule.grouping import group_steps
from wengert._impl.compiler.schedule.memory import (
    MemoryPlan,
    borrow_outputs,
    format_plan,
    plan_memory,
    verify_plan,
)
from wengert._impl.compiler.schedule.sequencing import mark_cold
from wengert._impl.compiler.schedule.tasks import share_among_threads
from wengert._impl.compiler.simplify.rewrites import optional_rewrites
from wengert._impl.compiler.simplify.trace import simplify
from wengert._impl.compiler.simplify.transposed_products import swap_transposed_products
from wengert._impl.compiler.simplify.wide_keys import without_wide_keys
from wengert._impl.core.jaxpr import Jaxpr
from wengert._impl.core.sizes import is_static
from wengert._impl.core.typecheck import check_jaxpr


class Scheduled(NamedTuple):
    """What a back end is given."""

    program: Program
    plan: MemoryPlan
    preparation: Scheduled | None = None  # which runs once, and gives some of the constants


class Form(NamedTuple):
    """How a program in one representation is shown, and checked."""

    show: Callable[[Any], str]
    verify: Callable[[Any], None]


JAXPR = Form(str, check_jaxpr)
LOOP_IR = Form(format_program, verify)
SCHEDULED = Form(lambda x: format_plan(*x[:2]), lambda x: verify_plan(*x[:2]))


class Request(NamedTuple):
    jaxpr: Jaxpr
    reused: dict[int, int]  # from an output to the input whose memory it takes
    options: Options
    set_aside: list[Jaxpr]  # the work on constants alone, once that has been found


class Pass(NamedTuple):
    name: str
    run: Callable[[Any, Request], Any]  # of what the pass before it gave
    gives: Form


def _swap_products(jaxpr: Jaxpr, request: Request) -> Jaxpr:
    return swap_transposed_products(jaxpr) if request.options.allows("swap_products") else jaxpr


def _prepare(jaxpr: Jaxpr, request: Request) -> Jaxpr:
    if _has_symbolic_sizes(request) or not request.options.allows("prepare"):
        return jaxpr
    once, rest = set_aside(jaxpr)
    request.set_aside.extend([once] if once else [])
    return rest


def _has_symbolic_sizes(request: Request) -> bool:
    return not all(is_static(*x.shape) for x in request.jaxpr.in_avals)


def _share_repeats(jaxpr: Jaxpr, request: Request) -> Jaxpr:
    if _has_symbolic_sizes(request) or not request.options.allows("share_repeats"):
        return jaxpr
    return share_repeats(jaxpr, request.options.target)


def _group(program: Program, request: Request) -> Program:
    for body in program.bodies():
        group_steps(body, request.options.allows("fuse_steps"))
    return program


def _share_loops(program: Program, request: Request) -> Program:
    for body in program.bodies() if request.options.allows("share_loops") else ():
        share_among_threads(body)
    return program


def _mark_cold(program: Program, request: Request) -> Program:
    if not _has_symbolic_sizes(request) and request.options.allows("mark_cold"):
        mark_cold(program.body)
    return program


def _plan_memory(program: Program, request: Request) -> Scheduled:
    if request.options.allows("borrow_outputs"):
        borrow_outputs(program)
    plan = plan_memory(program, _has_symbolic_sizes(request), request.options.has_threads)
    return Scheduled(program, plan)


PASSES = (
    Pass("split_keys", lambda jaxpr, _: without_wide_keys(jaxpr), JAXPR),
    Pass("simplify", lambda jaxpr, request: simplify(jaxpr, request.options), JAXPR),
    Pass("swap_products", _swap_products, JAXPR),
    Pass("prepare", _prepare, JAXPR),
    Pass("block", lambda jaxpr, request: in_blocks(jaxpr, request.options), JAXPR),
    Pass("share_repeats", _share_repeats, JAXPR),
    Pass("lower", lambda jaxpr, request: lower(jaxpr, request.reused, request.options), LOOP_IR),
    Pass("group", _group, LOOP_IR),
    Pass("share_loops", _share_loops, LOOP_IR),
    Pass("mark_cold", _mark_cold, LOOP_IR),
    Pass("plan_memory", _plan_memory, SCHEDULED),
)
OPTIONAL_REWRITES = (
    *optional_rewrites(),
    *("hoist", "unstacked_carry", "swap_products", "remove_copies", "swap_carries", "fuse_steps"),
    *("continue_sums", "prepare", "block_tables", "block_loops", "skip_masked"),
    *("share_loops", "share_sequences", "share_loads", "pack_once", "borrow_outputs"),
    *("share_repeats", "mark_cold"),
)


def _check_names(flag: str, given: frozenset[str], known: tuple[str, ...]) -> None:
    if unknown := given.difference(known, ["all"]):
        raise ValueError(f"{flag} names {sorted(unknown)}. The choices are {[*known, 'all']}.")


def _run(passes: Sequence[Pass], request: Request) -> Scheduled:
    program: Any = request.jaxpr
    for name, run, form in passes:
        program = run(program, request)
        if request.options.printed & {name, "all"}:
            print(f"--- after {name} ---\n{form.show(program)}", file=sys.stderr)
        if request.options.verifies:
            try:
                form.verify(program)
            except (InvalidProgram, JaxprTypeError) as error:
                raise InvalidProgram(f"After the pass {name}: {error}") from error
    return program


def compile_jaxpr(jaxpr: Jaxpr, reused: dict[int, int], options: Options) -> Scheduled:
    names = tuple(x.name for x in PASSES)
    _check_names("wengert_print_after", options.printed, names)
    _check_names("wengert_disable_rewrites", options.disabled, OPTIONAL_REWRITES)
    with interning():
        scheduled = _run(PASSES, request := Request(jaxpr, reused, options, []))
        for once in request.set_aside:
            later = PASSES[names.index("prepare") + 1 :]
            scheduled = scheduled._replace(preparation=_run(later, Request(once, {}, options, [])))
    return scheduled
