"""Which arrays share their memory, and when that memory is free to be overwritten."""

from __future__ import annotations

from collections.abc import Collection

from xdsl.dialects import func, scf
from xdsl.ir import Block, Operation, OpResult, SSAValue

from actc.dialects import kernel, stage
from actc.dialects.base import yielded
from actc.dialects.builder import block_of
from actc.passes.rewriter import blocks_of, captures


class Origins:
    """For each value, the first one that had its memory. Ops are noted in order."""

    def __init__(self) -> None:
        self._origins: dict[SSAValue, SSAValue] = {}

    def __getitem__(self, value: SSAValue) -> SSAValue:
        return self._origins.get(value, value)

    def continues(self, result: SSAValue, operand: SSAValue) -> None:
        self._origins[result] = self[operand]

    def is_carried_in_place(self, loop: stage.RepeatOp, at: int) -> bool:
        """Whether a step only updates a carry. Else it reads one buffer and writes another."""
        return self[yielded(loop.body)[at]] is loop.body.args[at]

    def note_branch(self, branch: scf.IfOp, given: Collection[SSAValue]) -> None:
        """A result stays in the memory of a `given` array, if both sides leave it there."""
        free = {self[value] for value in given}
        for result, *values in zip(branch.results, *map(yielded, blocks_of(branch)), strict=True):
            origin = self[values[0]]
            if origin in free and self[values[1]] is origin:
                free.remove(origin)
                self.continues(result, origin)

    def can_be_placed(self, value: SSAValue, block: Block) -> bool:
        """Whether the block may choose the value's memory."""
        origin = self[value]
        if not isinstance(origin, OpResult) or origin.op.parent is not block:
            return False
        is_last_carry = isinstance(origin.op, stage.RepeatOp) and origin.index < len(origin.op.operands)
        return not is_last_carry


class LastUses:
    """Where in a block each value is last needed. A use inside a region counts for the op around it."""

    def __init__(self, block: Block, given: Collection[SSAValue] = ()) -> None:
        """Besides its own arrays, the block may overwrite the `given` ones."""
        self._block, self._given = block, set(given)
        owner = block.parent_op()
        self._inputs = set[SSAValue]()
        if isinstance(owner, func.FuncOp) and not kernel.is_outlined(owner):
            self._inputs = set[SSAValue](block.args) - set(kernel.written_arguments(owner))
        self._last: dict[SSAValue, Operation] = {}
        self._counts: dict[SSAValue, int] = {}
        for op in block.ops:
            for inner in op.walk():
                for value in inner.operands:
                    is_new_user = self._last.get(value) is not op
                    self._counts[value] = 1 if is_new_user else self._counts[value] + 1
                    self._last[value] = op

    def _ends_at(self, op: Operation, value: SSAValue) -> bool:
        is_own = block_of(value) is self._block and value not in self._inputs
        return (is_own or value in self._given) and self._last.get(value) is op

    def may_overwrite(self, op: Operation, value: SSAValue) -> bool:
        return self._ends_at(op, value) and self._counts[value] == 1

    def given_to(self, op: Operation) -> list[SSAValue]:
        """The outer arrays that an op's regions may overwrite. A loop's next step would still need them."""
        is_branch = isinstance(op, scf.IfOp)
        return [value for value in captures(op) if self._ends_at(op, value)] if is_branch else []
