"""The writes that a loop makes to an array that it carries, for a reverse pass that undoes them.

A step of a factorisation reads whole rows and writes one element. Its tape is far shorter if it has what each
write overwrote, and the reverse pass puts that back and reads the rows again, as Tapenade's does.
"""

from __future__ import annotations

from collections.abc import Collection

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, OpResult, SSAValue

from actc.dialects import arr, flow
from actc.dialects.base import yielded
from actc.dialects.types import shape_of
from actc.passes.carried import Access, domain_of
from actc.passes.rewriter import blocks_of


class History:
    def __init__(self, result: OpResult) -> None:
        self.result = result
        self.earlier: dict[SSAValue, SSAValue] = {}
        """For each version of the array that a write, a loop or a branch makes: the one before."""
        self.last: dict[Block, SSAValue] = {}
        """The version at the end of each block of those loops and branches."""
        self.is_whole = self._follow(result)
        """Whether every version is an update of the one before."""

    def _first_in(self, block: Block, at: int) -> SSAValue | None:
        version = self.last[block] = yielded(block)[at]
        while isinstance(version, OpResult) and version.op.parent is block:
            if not self._follow(version):
                return None
            version = self.earlier[version]
        return version

    def _follow(self, version: OpResult) -> bool:
        op, at, before = version.op, version.index, None
        if isinstance(op, arr.ScatterOp):
            before = op.operands[0]
        elif isinstance(op, flow.LoopOp) and self._first_in(op.body, at) is op.body.args[at]:
            before = op.operands[at]
        elif isinstance(op, scf.IfOp):
            first, second = (self._first_in(side, at) for side in blocks_of(op))
            before = first if first is second else None
        if before is not None:
            self.earlier[version] = before
        return before is not None

    def version_from(self, op: Operation) -> SSAValue | None:
        return next((result for result in op.results if result in self.earlier), None)

    def pays(self, saved: Collection[object]) -> bool:
        """Whether the reads that would be saved are larger, by a power of the sizes, than the writes."""
        versions = {*self.earlier, *self.earlier.values(), *self.last.values()}
        users = (use.operation for version in versions for use in version.uses)
        reads = [op for op in users if isinstance(op, arr.GatherOp) and op.result in saved]
        writes = [x.owner for x in self.earlier if isinstance(x.owner, arr.ScatterOp)]
        return max(map(_power, reads), default=0) > max(map(_power, writes), default=0)


def _power(access: Access) -> int:
    """How many loops are around it, and how many axes it has."""
    count, op = sum(size != 1 for size in domain_of(access)), access.parent_op()
    while op:
        count, op = count + isinstance(op, flow.LoopOp), op.parent_op()
    return count


def worth_restoring(op: Operation, saved: Collection[object]) -> list[History]:
    """No write is in two of them, since it is undone for one array."""
    chosen: list[History] = []
    for history in (History(result) for result in op.results if shape_of(result.type)):
        is_apart = all(other.earlier.keys().isdisjoint(history.earlier) for other in chosen)
        if history.is_whole and is_apart and history.pays(saved):
            chosen.append(history)
    return chosen
