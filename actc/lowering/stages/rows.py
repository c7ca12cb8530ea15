"""When stages may run together: a tile of rows goes through all of them before the next tile starts.

Each stage sees some axes of its domain as rows, and all must agree on how many there are. Two accesses
to one array, of which one writes, keep their order if each stays in the part that matches its row. That
holds for a read after a write, and for a write after a read.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from xdsl.ir import SSAValue

from actc.dialects import stage
from actc.dialects.ranges import divide
from actc.dialects.symbolic import ONE, ZERO, Axis, Expr, Shape, axis, linearize, product
from actc.dialects.types import count_of
from actc.lowering.stages.factors import TERMS, right_factor
from actc.lowering.stages.facts import Access, Stage

Axes = tuple[int, ...]


def row_choices(member: Stage) -> dict[Expr, Axes]:
    """The ways to see first axes of a stage as rows, by their number, fewest first."""
    if member.is_across:
        return {member.domain[0] * member.domain[TERMS]: (0, TERMS)}
    if isinstance(member.op, stage.PartialsOp):
        counts = range(member.op.rows, member.op.rows + 1)
    elif member.is_product:
        counts = range(2, 3)
    elif isinstance(member.op, stage.SweepOp):
        counts = range(1, member.op.along + 1)
    else:
        counts = range(1, len(member.domain) - member.reduced + 1)
    return _choices(member.domain, counts)


@lru_cache(maxsize=1024)
def _choices(domain: Shape, counts: range) -> dict[Expr, Axes]:
    return {product(domain[:count]): tuple(range(count)) for count in counts} or {ONE: ()}


def stays_in_row(access: Access, rows: Axes) -> bool:
    """Whether each row touches only its own part of the array."""
    if access.writes and (access.stage.is_partials or access.stage.is_across):
        return False
    return _stays_in_row(access.stage.domain, rows, count_of(access.memory.type), access.at, access.when)


@lru_cache(maxsize=4096)
def _stays_in_row(domain: Shape, rows: Axes, size: Expr, address: Expr, conditions: Shape) -> bool:
    sizes = [domain[at] for at in rows]
    if product(sizes) == 0:
        return False
    row_size, rest = divide(size, product(sizes))
    row = linearize([ZERO if domain[at] == 1 else axis(at) for at in rows], sizes)
    within = address - row * row_size
    return rest == 0 and all(value.positions(Axis).isdisjoint(rows) for value in (within, *conditions))


def conflict(earlier: Access, later: Access) -> bool:
    """Whether two accesses to one array must keep their order."""
    if earlier.writes and later.writes:
        return not (earlier.stage.fills and later.stage.fills)
    return earlier.writes or later.writes


def right_factor_arrays(member: Stage) -> list[SSAValue]:
    """What a product needs whole before it starts, so that it can be packed."""
    if not member.is_product:
        return []
    return [member.memory_of(read.array) for read in right_factor(member.op).reads]


def _cuts_runs(member: Stage, total: Stage) -> bool:
    """Whether sharing tiles with a stage would move the blocks in which floats are summed."""
    if not total.rounds_in_lanes or total.reduced < len(total.domain):
        return False
    return total.runs_across_rows or (len(total.domain) == 1 and len(member.domain) > 1)


class SharedRows:
    """Stages that may run together, and the numbers of rows that all can still agree on."""

    def __init__(self) -> None:
        self.stages: list[Stage] = []
        self.counts: list[Expr] = []
        self.accesses: dict[SSAValue, list[Access]] = defaultdict(list)
        self.written: set[SSAValue] = set()

    def counts_with(self, member: Stage) -> list[Expr]:
        """The numbers of rows with which one more stage could follow, fewest first."""
        own = row_choices(member)
        if not self.stages:
            return list(own)
        counts = [count for count in self.counts if count in own]
        if not counts or any(self._cannot_share(member, other) for other in self.stages):
            return []
        if not self.written.isdisjoint(right_factor_arrays(member)):
            return []
        ordered = [
            access
            for later in member.accesses
            for earlier in self.accesses.get(later.memory, ())
            if conflict(earlier, later)
            for access in (earlier, later)
        ]
        return [
            count
            for count in counts
            if all(stays_in_row(access, row_choices(access.stage)[count]) for access in ordered)
        ]

    @staticmethod
    def _cannot_share(member: Stage, other: Stage) -> bool:
        chunks_differ = None not in (member.chunks, other.chunks) and member.chunks != other.chunks
        pair = (member, other)
        if any(one.is_across for one in pair) and any(one.is_partials or one.may_collide for one in pair):
            return True
        return chunks_differ or _cuts_runs(member, other) or _cuts_runs(other, member)

    def add(self, member: Stage, counts: list[Expr]) -> None:
        self.stages.append(member)
        self.counts = counts
        self.written.add(member.memory)
        for access in member.accesses:
            self.accesses[access.memory].append(access)


def common_row_counts(stages: Iterable[Stage]) -> list[Expr]:
    """The numbers of rows that a group can have, fewest first. Only one that was written by hand has none."""
    shared = SharedRows()
    for member in stages:
        shared.add(member, shared.counts_with(member))
    return shared.counts
