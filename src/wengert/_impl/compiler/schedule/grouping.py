"""What runs together: kernels that share a loop nest, and steps that share tiles of rows."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence

from wengert._impl.compiler import tuning
from wengert._impl.compiler.loop_ir.program import (
    Block,
    Buffer,
    Copy,
    Fence,
    Group,
    Kernel,
    Load,
    Outlined,
    RegisterOp,
    RowStep,
    Step,
)
from wengert._impl.compiler.schedule.tiling import (
    conflicts_of,
    count_parts,
    has_few_parts,
    refined,
    splits_itself,
    tile_size,
    tiles_wanted,
)
from wengert._impl.core.sizes import is_static, typical


def _shares_memory(earlier: Step, later: Step) -> bool:
    bases = {a.buffer.base for a in earlier.accesses if not a.buffer.is_small or a.writes}
    return any(a.buffer.base in bases for a in later.accesses)


def _merged(first: Step, second: Step) -> Kernel | None:
    """One kernel that does the work of both, if each iteration needs only its own results."""
    if (
        not (isinstance(first, Kernel) and isinstance(second, Kernel))
        or first.extents != second.extents
    ):
        return None
    if first.ordered or second.ordered or first.overwrites or second.overwrites:
        return None
    if len(first.statements) + len(second.statements) > tuning.MOST_STATEMENTS:
        return None
    if first.inner and second.inner and first.inner != second.inner:
        return None
    inner = first.inner | second.inner
    if (
        inner & 1
        and first.inner != second.inner
        and first.work + second.work > 4 * tuning.TASK_WORK
    ):
        return None  # the kernel that is not a reduction would lose its threads
    if len(first.expressions) + len(
        second.expressions
    ) > tuning.MOST_EXPRESSIONS or not _shares_memory(first, second):
        return None
    totals = {x.buffer.base for x in (*first.statements, *second.statements) if x.mode != "store"}
    for a, b in conflicts_of(first, second):
        if a.writes and b.writes and a.buffer is b.buffer:
            continue  # different pieces of one concatenation
        if a.index != b.index or a.buffer.base in totals or (a.writes and a.buffer is not b.buffer):
            return None
    produced = {a.buffer for a in first.accesses if a.writes}
    if (
        len(
            {a.buffer for a in (*first.accesses, *second.accesses) if not a.buffer.is_small}
            - produced
        )
        > tuning.MOST_STREAMS
    ):
        return None
    return dataclasses.replace(
        first, statements=[*first.statements, *second.statements], inner=inner
    )


class _Cluster:
    """A place in the order of steps: one step or a group, then register work that can follow it."""

    def __init__(self, step: Step | None) -> None:
        self.members = [] if step is None else [step]
        self.followers: list[Step] = []

    def admit(self, step: RowStep) -> bool:
        members: list[RowStep] = self.members  # type: ignore[assignment]
        if not members or not isinstance(members[0], RowStep):
            return False
        conflicts = [conflicts_of(member, step) for member in members]
        last = max((i for i, pairs in enumerate(conflicts) if pairs), default=0)
        local = [all(a.by_rows and b.by_rows for a, b in pairs) for pairs in conflicts]
        for i in range(last, len(members)):
            if all(local[:i]) and (kernel := _merged(members[i], step)) is not None:
                if len(members) == 1 or kernel.rows == members[i].rows:
                    members[i] = kernel
                    return True
        if len(members) >= tuning.MOST_MEMBERS or not all(local):
            return False
        if not any(_shares_memory(x, step) for x in members):
            return False
        finest = refined([*members, step], tuning.FEWEST_PARTS)
        if typical(count_parts(finest)) < tuning.FEWEST_PARTS:
            return False
        if has_few_parts([*members, step]):
            return False
        if splits_itself(finest[0]) or splits_itself(finest[-1]):
            return False
        members.append(step)
        return True


def _clusters(steps: Sequence[Step], fuses: bool) -> list[_Cluster]:
    """Move each step up to the last one that it depends on, and into its group if it fits."""
    clusters, fence = [_Cluster(None)], 0
    written: dict[Buffer, float] = {}  # half a place more means among the followers
    touched: dict[Buffer, float] = {}
    for step in steps:
        if isinstance(step, Fence):
            fence = len(clusters)
            clusters.append(_Cluster(None))
            continue
        earliest = max(
            [
                fence,
                *((touched if a.writes else written).get(a.buffer.base, 0) for a in step.accesses),
            ]
        )
        place: float | None = None
        if isinstance(step, RegisterOp | Load) or isinstance(step, Copy) and step.target.is_small:
            clusters[int(earliest)].followers.append(step)
            place = int(earliest) + 0.5
        elif isinstance(step, RowStep) and fuses:
            first = math.ceil(earliest)
            places = {int(touched.get(a.buffer.base, 0)) for a in step.accesses} | {first}
            place = next(
                (
                    i
                    for i in sorted(places)
                    if first <= i < len(clusters) and clusters[i].admit(step)
                ),
                None,
            )
        if place is None:
            place = len(clusters)
            clusters.append(_Cluster(step))
        for access in step.accesses:
            base = access.buffer.base
            touched[base] = max(touched.get(base, 0), place)
            if access.writes:
                written[base] = max(written.get(base, 0), place)
    return clusters


def _group(members: list[RowStep], private: set[Buffer]) -> Group:
    """`private` buffers are used by these members alone."""
    for i, member in enumerate(members):
        if isinstance(member, Kernel) and len(member.statements) > 1:
            elsewhere = {
                a.buffer.base for other in members if other is not member for a in other.accesses
            }
            forwarded = {(x.buffer, x.index) for x in member.statements if x.mode == "store"}
            fetched = {
                a.buffer.base
                for a in member.accesses
                if not a.writes and (a.buffer, a.index) not in forwarded
            }
            unstored = (private - elsewhere - fetched).intersection(
                x.buffer.base for x in member.statements
            )
            statements = [
                x._replace(mode="define") if x.buffer.base in unstored else x
                for x in member.statements
            ]
            members[i] = dataclasses.replace(member, statements=statements)
    members = refined(members, tiles_wanted(members))
    parts, tile = count_parts(members), tile_size(members)
    accesses = [a for member in members for a in member.accesses]
    scattered = {a.buffer.base for a in accesses if not a.by_rows and tile != parts}
    local, room = [], tuning.LOCAL_BYTES
    for buffer in dict.fromkeys(a.buffer.base for a in accesses):
        if buffer in private and buffer not in scattered:
            if is_static(size := buffer.nbytes * tile // parts) and size <= room:
                local.append(buffer)
                room -= size
    return Group(members, parts, tile, local)


def _outline(block: Block) -> None:
    """LLVM's time grows faster than a function's length, so a long block becomes several."""
    starts = range(0, len(block.steps), tuning.LONGEST_FUNCTION)
    parts = [Block(block.steps[start : start + tuning.LONGEST_FUNCTION]) for start in starts]
    users: dict[Buffer, set[Block]] = {}
    for part in parts:
        for access in part.outside_accesses():
            users.setdefault(access.buffer, set()).add(part)
    shared = Block([Outlined(part) for part in parts])
    for buffer in block.temporaries:
        found = users.get(buffer, ())
        (next(iter(found)) if len(found) == 1 else shared).temporaries.append(buffer)
    block.steps, block.temporaries = shared.steps, shared.temporaries


def group_steps(block: Block, fuses: bool) -> None:
    """Reorder and group the steps of `block`, and of the blocks inside it.

    Unless it `fuses`, each step that has rows is a group of its own.
    """
    for step in block.steps:
        for inner in step.blocks():
            group_steps(inner, fuses)
    clusters = _clusters(block.steps, fuses)
    units = [unit for x in clusters for unit in (x.members, *([step] for step in x.followers))]
    bases = [{a.buffer.base for step in unit for a in step.accesses} for unit in units]
    users = Counter(buffer for found in bases for buffer in found)
    single = {buffer for buffer in block.temporaries if users[buffer] == 1}
    block.steps = [
        _group(unit, found & single) if isinstance(unit[0], RowStep) else unit[0]  # type: ignore[arg-type]
        for unit, found in zip(units, bases)
        if unit
    ]
    if len(block.steps) > 2 * tuning.LONGEST_FUNCTION:
        _outline(block)
