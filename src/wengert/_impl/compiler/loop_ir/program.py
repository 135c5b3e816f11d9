"""Programs in the loop IR: steps that read and write buffers."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from wengert._impl.base.caching import cached_property
from wengert._impl.base.source import Source
from wengert._impl.compiler import tuning
from wengert._impl.compiler.loop_ir.expressions import Expr, Index, walk
from wengert._impl.compiler.loop_ir.operations import COSTS
from wengert._impl.compiler.target import Target
from wengert._impl.core.jaxpr import Equation
from wengert._impl.core.sizes import at_most, typical


class Buffer:
    """A flat array. `kind` is "input", "constant", "output", "temporary", or "slice".

    A constant's `value` is its data, or else its place among the program's hidden constants.
    A slice is the current row of an array that a loop scans. A small buffer is also kept in
    registers, and if it is a temporary it has memory only when something needs its address.
    """

    __slots__ = ("kind", "size", "dtype", "nbytes", "is_small", "value", "_shared_with")

    def __init__(
        self, kind: str, size: int, dtype: np.dtype, target: Target, value: Any = None
    ) -> None:
        self.kind, self.size, self.dtype, self.value = kind, size, dtype, value
        self.nbytes, self.is_small = size * dtype.itemsize, target.is_small(size)
        self._shared_with: Buffer | None = None

    @property
    def is_known(self) -> bool:
        """Whether the compiler may look at its data."""
        return isinstance(self.value, np.ndarray)

    @property
    def base(self) -> Buffer:
        """The buffer whose memory this one uses."""
        buffer = self
        while buffer._shared_with is not None:
            buffer = buffer._shared_with
        return buffer

    def move_into(self, other: Buffer) -> None:
        self._shared_with = other


class Access(NamedTuple):
    """`index` is where in the buffer, if that is known. A write may leave parts unchanged."""

    buffer: Buffer
    writes: bool
    index: Index | None = None  # type: ignore[assignment]  # it hides a method of tuple
    by_rows: bool = False  # whether each row of the step touches only its own share of the buffer


class Step:
    has_effect = False

    @property
    def accesses(self) -> Sequence[Access]:
        raise NotImplementedError

    def blocks(self) -> Sequence[Block]:
        return ()


def _whole(reads: Sequence[Buffer], writes: Sequence[Buffer]) -> list[Access]:
    return [Access(x, False) for x in reads] + [Access(x, True) for x in writes]


@dataclass(eq=False, repr=False)
class Block:
    """Steps in order, and the temporaries that live no longer than one run of them."""

    steps: list[Step] = field(default_factory=list)
    temporaries: list[Buffer] = field(default_factory=list)
    is_cold: bool = False  # of a function's body: whether little time is spent between its kernels

    def outside_accesses(self) -> list[Access]:
        own = set(self.temporaries)
        found = {
            (a.buffer.base, a.writes): None
            for step in self.steps
            for a in step.accesses
            if a.buffer.base not in own
        }
        return [Access(*pair) for pair in found]

    def all_steps(self) -> Iterator[Step]:
        for step in self.steps:
            yield step
            for block in step.blocks():
                yield from block.all_steps()


@dataclass(eq=False, repr=False)
class Copy(Step):
    target: Buffer
    source: Buffer

    @cached_property
    def accesses(self) -> Sequence[Access]:
        return _whole([self.source], [self.target])


@dataclass(eq=False, repr=False)
class Fence(Step):
    """No later step may move ahead of it."""

    has_effect = True
    accesses = ()


@dataclass(eq=False, repr=False)
class RegisterOp(Step):
    """An equation whose operands and result are all small."""

    eqn: Equation
    operands: Sequence[Buffer]
    result: Buffer

    @cached_property
    def accesses(self) -> Sequence[Access]:
        return _whole(self.operands, [self.result])


@dataclass(eq=False, repr=False)
class Load(Step):
    """The small `result` is the elements of `source` from `offset` on."""

    source: Buffer
    offset: int
    result: Buffer

    @cached_property
    def accesses(self) -> Sequence[Access]:
        return _whole([self.source], [self.result])


@dataclass(eq=False, repr=False)
class Call(Step):
    """Runs a program that other steps share, with these buffers as its inputs and outputs."""

    function: Program
    operands: Sequence[Buffer]
    results: Sequence[Buffer]

    @cached_property
    def accesses(self) -> Sequence[Access]:
        return _whole(self.operands, self.results)


@dataclass(eq=False, repr=False)
class NativeCall(Step):
    """A call of LAPACK or of Python. `overwritten` results hold an operand when it starts."""

    eqn: Equation
    operands: Sequence[Buffer]
    results: Sequence[Buffer]
    overwritten: Sequence[Buffer]

    def __post_init__(self) -> None:
        self.has_effect = bool(self.eqn.effects)

    @cached_property
    def accesses(self) -> Sequence[Access]:
        return _whole([*self.operands, *self.overwritten], self.results)


class RowStep(Step):
    """A step that can run for any range of its `rows`, each independently of the others."""

    source: Source
    rows: int
    work: int  # roughly, in scalar additions
    peeled = 0  # the leading axes that `rows` counts over, before the one that a tile is a range of

    @property
    def row_shape(self) -> tuple[int, ...]:
        return (self.rows,)

    def deeper(self) -> RowStep | None:
        """The same step with one more axis among its rows, if it has another that may be."""
        return None


def is_by_rows(size: int, strides: Sequence[Any], row_shape: Sequence[int]) -> bool:
    """Whether these strides cut a buffer of that size into equal shares, in the rows' order."""
    for stride, extent in zip(strides, row_shape):
        if stride is None or stride * extent != size:
            return False
        size = stride
    return True


class Statement(NamedTuple):
    """Where `guard` holds, `value` goes to `buffer[index]`, as `mode` says:

    - store: it is written
    - define: it is only given to this kernel's loads of that element
    - update: it is combined with what is there, by `operation`
    - reduce: it is combined over the inner loops, and the total written once they end
    - accumulate: the same, but each running total is written
    """

    mode: str
    buffer: Buffer
    index: Index  # type: ignore[assignment]  # it hides a method of tuple
    value: Expr
    operation: str | None = None
    guard: Expr | None = None

    def roots(self) -> list[Expr]:
        return [self.value, *self.index.atoms(), *([self.guard] if self.guard else [])]


@dataclass(eq=False, repr=False)
class Kernel(RowStep):
    """A loop nest. A load of what an earlier statement stores at that index gets its value.

    `inner` has a bit for each loop that totals run over, and `ordered` for each that must run one
    iteration after another. A kernel that `overwrites` changes part of a buffer that has contents.
    """

    source: Source
    extents: tuple[int, ...]
    statements: Sequence[Statement]
    inner: int = 0
    ordered: int = 0
    overwrites: bool = False
    peeled: int = 0

    def __post_init__(self) -> None:
        self.rows = math.prod(self.row_shape)

    @property
    def row_shape(self) -> tuple[int, ...]:
        return () if (self.inner | self.ordered) & 1 else self.extents[: self.peeled + 1]

    def deeper(self) -> Kernel | None:
        axis = self.peeled + 1
        if self.rows == 1 or axis == len(self.extents) or (self.inner | self.ordered) >> axis & 1:
            return None
        return dataclasses.replace(self, peeled=axis)

    @cached_property
    def expressions(self) -> list[Expr]:
        return walk(root for statement in self.statements for root in statement.roots())

    @cached_property
    def work(self) -> int:  # type: ignore[override]
        cost = sum(COSTS.get(expr.op, 1) for expr in self.expressions if expr.variables)
        is_scalar = self.rows != 1 and self.ordered >> len(self.extents) - 1
        slowness = tuning.SCALAR_SLOWNESS if is_scalar else 1
        return typical(math.prod(self.extents)) * (cost + len(self.statements)) * slowness

    def _access(self, buffer: Buffer, writes: bool, index: Index) -> Access:
        strides = [index.stride(axis) for axis in range(self.peeled + 1)]
        by_rows = self.rows != 1 and is_by_rows(buffer.size, strides, self.extents)
        if by_rows:
            low, high = Index(index.terms[len(strides) :], index.offset).bounds()
            by_rows = at_most(0, low) and at_most(high + 1, strides[-1])
        return Access(buffer, writes, index, by_rows)

    @cached_property
    def accesses(self) -> Sequence[Access]:
        found = [(x.detail, False, x.index) for x in self.expressions if x.op == "load"]
        found += [(x.buffer, True, x.index) for x in self.statements]
        unstored = {x.buffer for x in self.statements if x.mode == "define"}
        return [self._access(*access) for access in found if access[0] not in unstored]


@dataclass(eq=False, repr=False)
class Transpose(RowStep):
    """`result`, of `shape`, from `operand` at `strides`. The unit stride is not the last one."""

    source: Source
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    operand: Buffer
    result: Buffer
    peeled: int = 0

    def __post_init__(self) -> None:
        self.rows, self.work = math.prod(self.row_shape), 4 * self.result.size

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.shape[: self.peeled + 1]

    def deeper(self) -> Transpose | None:
        is_last = self.strides[self.peeled] == 1
        return None if is_last else dataclasses.replace(self, peeled=self.peeled + 1)

    @cached_property
    def accesses(self) -> Sequence[Access]:
        by_rows = is_by_rows(self.operand.size, self.strides, self.row_shape)
        blocks_overlap = self.strides[self.peeled] == 1
        return [
            Access(self.operand, False, None, by_rows),
            Access(self.result, True, None, not blocks_overlap),
        ]


@dataclass(eq=False, repr=False)
class Sort(RowStep):
    """Sorts each row of integers. With a `key_count`, the result is the order of rows of keys."""

    source: Source
    rows: int
    length: int
    key_count: int | None
    keys: Buffer
    result: Buffer
    scratch: Buffer

    def __post_init__(self) -> None:
        self.work = typical(self.rows * self.length) * 20 * typical(self.length).bit_length()

    @staticmethod
    def needs_scratch(length: Any, key_bytes: int) -> bool:
        """Whether a row of single keys is too long to be sorted on the stack."""
        return not isinstance(length, int) or length * key_bytes > tuning.SORT_STACK_BYTES

    @cached_property
    def accesses(self) -> Sequence[Access]:
        return [
            Access(x, x is not self.keys, None, True)
            for x in (self.keys, self.result, self.scratch)
        ]


@dataclass(eq=False, repr=False)
class Scatter(Step):
    """Runs `kernel`, whose peeled loops are ordered, on threads that each own some of its targets.

    `keys` has an int32 for each iteration of those loops. Iterations with different keys write
    different elements, and those whose key is not in `range(targets)` write nothing.
    """

    kernel: Kernel
    keys: Buffer
    targets: int

    @cached_property
    def accesses(self) -> Sequence[Access]:
        return [Access(self.keys, False), *self.kernel.accesses]


def count_slabs(members: Sequence[RowStep]) -> int:
    """Into how many equal slabs the members' peeled axes cut their rows."""
    return math.lcm(*(math.prod(x.row_shape[:-1]) for x in members))


@dataclass(eq=False, repr=False)
class Group(Step):
    """Steps that run one after another on a tile of rows, tile by tile, on any threads.

    Each member's rows are cut into `parts` equal shares, and a tile is `tile` of those, within
    one slab. The `local` buffers are used by nothing else, so only one tile of each ever exists.
    """

    members: Sequence[RowStep]
    parts: int
    tile: int
    local: Sequence[Buffer]

    @property
    def is_tiled(self) -> bool:
        return self.tile != self.parts

    @cached_property
    def slab(self) -> int:
        """The parts in one slab."""
        return self.parts // count_slabs(self.members)

    @property
    def tasks(self) -> int:
        per_slab = (self.slab + self.tile - 1) // self.tile if self.is_tiled else 1
        return count_slabs(self.members) * per_slab

    @cached_property
    def local_places(self) -> dict[Buffer, tuple[int, int]]:
        """Where the tile of each local buffer starts in a task's scratch memory, and its size."""
        places, start = {}, 0
        for buffer in self.local:
            size = buffer.nbytes * self.tile // self.parts
            places[buffer], start = (start, size), start + size // 64 * 64 + 64
        return places

    @property
    def scratch_bytes(self) -> int:
        return max((start + size + 1 for start, size in self.local_places.values()), default=0)

    @cached_property
    def accesses(self) -> Sequence[Access]:
        return [
            a for step in self.members for a in step.accesses if a.buffer.base not in self.local
        ]


class _Nested(Step):
    def own_accesses(self) -> list[Access]:
        return []

    @cached_property
    def has_effect(self) -> bool:  # type: ignore[override]
        steps = (step for block in self.blocks() for step in block.steps)
        return any(step.has_effect and not isinstance(step, Fence) for step in steps)

    @cached_property
    def accesses(self) -> Sequence[Access]:
        inner = [a for block in self.blocks() for a in block.outside_accesses()]
        hidden = self.hidden()
        return [a for a in self.own_accesses() + inner if a.buffer.base not in hidden]

    def hidden(self) -> set[Buffer]:
        """The buffers that this step makes for its blocks."""
        return set()


@dataclass(eq=False, repr=False)
class Scan(_Nested):
    """Runs `body` `length` times. `inputs` and `outputs` pair a slice with the array it is of.

    `swapped` pairs a carry with the buffer that its next value is made in. After each step, the two
    exchange their memory.
    """

    source: Source
    body: Block
    length: int
    reverse: bool
    carry: Sequence[Buffer]
    inputs: Sequence[tuple[Buffer, Buffer]]
    outputs: Sequence[tuple[Buffer, Buffer]]
    parallel: bool
    swapped: Sequence[tuple[Buffer, Buffer]] = ()

    def blocks(self) -> Sequence[Block]:
        return [self.body]

    def own_accesses(self) -> list[Access]:
        return _whole(
            [*self.carry, *(whole for _, whole in self.inputs)],
            [*(whole for _, whole in self.outputs), *(x for pair in self.swapped for x in pair)],
        )

    def hidden(self) -> set[Buffer]:
        return {row for row, _ in [*self.inputs, *self.outputs]}


@dataclass(eq=False, repr=False)
class While(_Nested):
    """Runs `test`, and then `body` and all again if that left `proceed` true.

    `swapped` is as for a `Scan`, but the last values end up in the carry.
    """

    source: Source
    test: Block
    proceed: Buffer
    body: Block
    carry: Sequence[Buffer]
    swapped: Sequence[tuple[Buffer, Buffer]] = ()

    def blocks(self) -> Sequence[Block]:
        return [self.test, self.body]

    def own_accesses(self) -> list[Access]:
        return _whole([*self.carry, self.proceed], [x for pair in self.swapped for x in pair])


@dataclass(eq=False, repr=False)
class WhileBackward(_Nested):
    """Runs `forward`, whose body fills the slices in `record` anew at each step, on a growing tape.

    Then runs `backward` on each record, last first, with `state` as its carry.
    """

    source: Source
    forward: While
    record: Sequence[Buffer]
    backward: Block
    state: Sequence[Buffer]

    def blocks(self) -> Sequence[Block]:
        return [*self.forward.blocks(), self.backward]

    def own_accesses(self) -> list[Access]:
        return self.forward.own_accesses() + _whole(self.state, [])

    def hidden(self) -> set[Buffer]:
        return set(self.record)


@dataclass(eq=False, repr=False)
class Switch(_Nested):
    """Runs the branch that `index` names. Each writes all of `results`."""

    source: Source
    index: Buffer
    branches: Sequence[Block]
    results: Sequence[Buffer]

    def blocks(self) -> Sequence[Block]:
        return self.branches

    def own_accesses(self) -> list[Access]:
        return _whole([self.index], [])


@dataclass(eq=False, repr=False)
class Together(_Nested):
    """Blocks that don't depend on each other, each of which is a task."""

    branches: Sequence[Block]

    def blocks(self) -> Sequence[Block]:
        return self.branches


@dataclass(eq=False, repr=False)
class Outlined(_Nested):
    """A stretch of a block that becomes a function of its own."""

    body: Block

    def blocks(self) -> Sequence[Block]:
        return [self.body]


def work_of(step: Step) -> int:
    """A guess at a step's time, as the work that a kernel in vectors would do meanwhile."""
    inner = [sum(map(work_of, block.steps)) for block in step.blocks()]
    match step:
        case Group():
            return sum(member.work for member in step.members)
        case Scatter():
            return step.kernel.work
        case RegisterOp():
            return 16 * COSTS.get(step.eqn.primitive.name, 1)
        case Load():
            return 16
        case Call():
            return sum(map(work_of, step.function.body.steps))
        case Scan():
            return typical(step.length) * inner[0]
        case While() | WhileBackward():
            return tuning.LIKELY_STEPS * sum(inner)
        case Switch():
            return max(inner)
        case Together() | Outlined():
            return sum(inner)
        case Copy():
            return typical(step.target.size)
        case NativeCall():
            return 64 * sum(typical(access.buffer.size) for access in step.accesses)
    raise NotImplementedError(f"The work of a {type(step).__name__} step is not known.")


class Program(NamedTuple):
    inputs: Sequence[Buffer]
    outputs: Sequence[Buffer]
    body: Block

    def functions(self) -> list[Program]:
        """Those that it calls. They call none themselves."""
        calls = (step for step in self.body.all_steps() if isinstance(step, Call))
        return list({call.function.body: call.function for call in calls}.values())

    def bodies(self) -> list[Block]:
        """Those of its functions, and then its own."""
        return [*(function.body for function in self.functions()), self.body]
