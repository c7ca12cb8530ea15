"""`fuse-stages`: groups stages, so that a row passes through all of them while it is in the cache.

    %a = stage.reduction ...            %b = stage.group {
    %b = stage.map ...          =>        %0 = stage.reduction ...
                                          %1 = stage.map ...
                                          act.yield %1

`rows.py` says which stages may share a group, and this module which gain from it. Groups end at points
of the program's own structure, such as a product, so that equal layers give equal groups.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import dataclass

from xdsl.dialects import func, scf
from xdsl.ir import Block, Operation, Region, SSAValue

from actc.dialects import act, flow, kernel, stage
from actc.dialects.grid import are_few_and_long
from actc.dialects.kernel import Level
from actc.dialects.ranges import SIZES, divide
from actc.dialects.symbolic import Expr, product
from actc.lowering.stages.facts import Stage
from actc.lowering.stages.origins import Origins
from actc.lowering.stages.rows import SharedRows
from actc.lowering.stages.scores import Family, families_in, span_of
from actc.passes.rewriter import FunctionPass, blocks_of, body_ops

_MOST_STAGES = 48
_MOST_COST = 4000
_MOST_OPEN = 8
"""With the two limits above, this keeps both fusion and C compilation linear in the program's size."""
_LOOK_AHEAD = 3
_LONGEST_PRODUCT_CHAIN = 3
_LARGE_WORK = 1 << 17
"""Worth sharing among threads on any machine."""
_LARGE_FACTOR = 1 << 16

Item = SharedRows | Operation
"""A group, or an op that the driver runs itself."""


def _holds_back(small: Stage, large: Stage) -> bool:
    """Whether a small reduction's few chunks would keep threads from a much larger stage."""
    if not small.is_partials:
        return False
    lesser, greater = (product(member.domain) * member.work for member in (small, large))
    return SIZES.nonnegative(greater - 8 * lesser) and not SIZES.nonnegative(_LARGE_WORK - greater)


def _cuts_into_short_tiles(partials: Stage, other: Stage) -> bool:
    """Whether a sum's chunks would have a product pack a large right factor for every few rows."""
    is_large_product = other.is_product and not SIZES.nonnegative(_LARGE_FACTOR - product(other.domain[2:]))
    return partials.is_partials and is_large_product


def _has_domain(group: SharedRows, member: Stage) -> bool:
    return any(other.domain == member.domain for other in group.stages)


def _continues_chain(group: SharedRows, member: Stage) -> bool:
    """Whether a product alone reads an array of the group, which then need never be whole."""
    arrays = (read.array for read in member.reads if member.memory_of(read.array) in group.written)
    return any(array.has_one_use() for array in arrays)


def _readers(array: SSAValue) -> list[stage.StageOp]:
    users = (use.operation for use in array.uses)
    around = (user.parent_op() if isinstance(user, stage.ReadOp) else user for user in users)
    return [op for op in around if isinstance(op, stage.StageOp)]


def _will_meet(group: SharedRows, member: Stage) -> bool:
    """Whether a stage soon to come needs both, and could then find both in its tile."""

    def soon_after(first: list[stage.StageOp]) -> set[stage.StageOp]:
        found, newest = set(first), set(first)
        for _ in range(_LOOK_AHEAD):
            newest = {reader for op in newest for reader in _readers(op.result)} - found
            found |= newest
        return found

    return not soon_after([member.op]).isdisjoint(soon_after([other.op for other in group.stages]))


def _gains_from(group: SharedRows, member: Stage, in_loop: bool) -> bool:
    if len(group.stages) >= _MOST_STAGES or sum(other.cost for other in group.stages) > _MOST_COST:
        return False
    shares_array = any(access.memory in group.accesses for access in member.accesses)
    if not shares_array and (member.is_product or group.stages[-1].domain != member.domain):
        return False
    if not shares_array and not in_loop and not _will_meet(group, member):
        return False  # Alone, it may equal another layer's.
    if member.indices and not _has_domain(group, member) and member.memory not in group.written:
        return False  # An update by data would keep the group on one thread, and share no loop.
    products = sum(other.is_product for other in group.stages)
    if member.is_product and products and not in_loop:  # In a loop, each group is a wait for all threads.
        if products >= _LONGEST_PRODUCT_CHAIN or not _continues_chain(group, member):
            return False
    pairs = (pair for other in group.stages for pair in ((member, other), (other, member)))
    return not any(_holds_back(*pair) or _cuts_into_short_tiles(*pair) for pair in pairs)


def _starves_grid(stages: list[Stage], rows: Expr) -> bool:
    return any(
        are_few_and_long(rows, divide(product(member.domain), rows)[0]) for member in stages if rows != 0
    )


class _Grouping:
    """Puts one block's ops in order, each stage in the first open group that it may join and gains from."""

    def __init__(self, in_loop: bool, on_grid: bool, families: list[Family]) -> None:
        self.in_loop, self.on_grid = in_loop, on_grid
        self.families = {
            op: family
            for family in families
            for op in span_of(family)
            if op in family.uses or family.is_row_by_row(op)
        }
        self.keeps_scores: dict[SharedRows, Family | None] = {}
        """The family of each group. Scores stay in a tile only if all of theirs, and no others, share it."""
        self.closed: list[Item] = []
        self.open: list[Item] = []
        """They follow the closed items, each after those that it `needs`."""
        self.needs: dict[Item, set[Item | None]] = defaultdict(set)
        self.last_growth: dict[Item, int] = {}
        self.clock = itertools.count()
        self.origins = Origins()
        self.last_writer: dict[SSAValue, Item] = {}
        self.readers: dict[SSAValue, set[Item]] = defaultdict(set)

    def add_driver_op(self, op: Operation) -> None:
        if op.regions or flow.is_barrier(op):  # No stage moves to before it.
            self.closed += [*self.open, op]
            self.open = []
            return
        if isinstance(op, stage.ReadOp | stage.PushOp):
            self.readers[self.origins[op.operands[isinstance(op, stage.PushOp)]]].add(op)
        if isinstance(op, stage.PutOp):
            self.origins.continues(op.result, op.operands[0])
        if isinstance(op, stage.PutOp | stage.PopOp):
            self.last_writer[self.origins[op.result]] = op
        self.open.append(op)
        self._note_growth(op, {*self.open})

    def add_stage(self, op: stage.StageOp) -> None:
        member = Stage(op, self.origins)
        writers = {self.last_writer.get(access.memory) for access in member.accesses}
        must_follow = writers | self.readers.pop(member.memory, set())
        group, counts = self._group_for(member, must_follow)
        group.add(member, counts)
        self.last_writer[member.memory] = group
        for access in member.accesses:
            if not access.writes:
                self.readers[access.memory].add(group)
        self._note_growth(group, must_follow)

    def _group_for(self, member: Stage, must_follow: set[Item | None]) -> tuple[SharedRows, list[Expr]]:
        after = max((at for at, item in enumerate(self.open) if item in must_follow), default=-1)
        groups = [item for item in self.open[max(after, 0) :] if isinstance(item, SharedRows)]
        family = self.families.get(member.op)
        for group in sorted(groups, key=lambda group: not _has_domain(group, member)):
            gains = self.keeps_scores[group] is family and (
                family or _gains_from(group, member, self.in_loop)
            )
            counts = group.counts_with(member) if gains else []
            if counts and not (self.on_grid and _starves_grid([*group.stages, member], counts[-1])):
                return group, counts
        # As early as it can be, so that what needs it may still join the later groups.
        self.open.insert(len(self.open) if family else after + 1, group := SharedRows())
        self.keeps_scores[group] = family
        return group, group.counts_with(member)

    def _note_growth(self, item: Item, must_follow: set[Item | None]) -> None:
        """Where too many items are open, close the one that has been idle longest, of those that can be."""
        self.needs[item] |= must_follow - {item}
        self.last_growth[item] = next(self.clock)
        if len(self.open) > _MOST_OPEN:
            ready = (other for other in self.open if self.needs[other].isdisjoint(self.open))
            idle = min(ready, key=self.last_growth.__getitem__)
            self.open.remove(idle)
            self.closed.append(idle)


def enclose(stages: list[stage.StageOp]) -> stage.GroupOp:
    """Move stages, and the empty arrays that they fill, into a new group."""
    ops: list[Operation] = []
    for op in stages:
        ops += [value.owner for value in op.operands if isinstance(value.owner, stage.EmptyOp)]
        ops.append(op)
    body = Block()
    for op in ops:
        op.detach()
        body.add_op(op)

    def is_outside(user: Operation) -> bool:
        around = user.parent_op()
        return user.parent is not body and not (around and around.parent is body)

    needed = [op.result for op in stages if any(is_outside(use.operation) for use in op.result.uses)]
    group = stage.GroupOp.create(result_types=[value.type for value in needed], regions=[Region(body)])
    for value, result in zip(needed, group.results, strict=True):
        value.replace_uses_with_if(result, lambda use: is_outside(use.operation))
    body.add_op(act.YieldOp.create(operands=needed))
    return group


def _fuse(block: Block, in_loop: bool, on_grid: bool) -> None:
    grouping = _Grouping(in_loop, on_grid, families_in(block))
    for op in body_ops(block):
        if isinstance(op, stage.StageOp):
            grouping.add_stage(op)
        elif not isinstance(op, stage.EmptyOp):
            grouping.add_driver_op(op)
        if isinstance(op, stage.RepeatOp | scf.IfOp):
            for inner in blocks_of(op):
                _fuse(inner, in_loop or isinstance(op, stage.RepeatOp), on_grid)
    terminator = block.last_op
    assert terminator
    for item in (*grouping.closed, *grouping.open):
        op = enclose([member.op for member in item.stages]) if isinstance(item, SharedRows) else item
        if op.parent:
            op.detach()
        block.insert_op_before(op, terminator)


@dataclass(frozen=True)
class FuseStages(FunctionPass):
    """Group the stages that can take a tile of rows through all of them at a time."""

    name = "fuse-stages"
    levels = (Level.STAGES,)
    grid: bool = False
    """Whether each row will be a block of a GPU, so that a group must not have only a few long ones."""

    def run(self, function: func.FuncOp) -> None:
        _fuse(function.body.block, in_loop=False, on_grid=self.grid)
        kernel.set_level(function, Level.GROUPS)
