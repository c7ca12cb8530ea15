"""Which arrays share their memory, and when that memory is free to be overwritten."""

from __future__ import annotations

from xdsl.dialects import func
from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue

from actc.dialects import kernel, stage
from actc.dialects.base import yielded
from actc.dialects.builder import block_of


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

    def can_be_placed(self, value: SSAValue, block: Block) -> bool:
        """Whether the block may choose the value's memory."""
        origin = self[value]
        if not isinstance(origin, OpResult) or origin.op.parent is not block:
            return False
        is_last_carry = isinstance(origin.op, stage.RepeatOp) and origin.index < len(origin.op.operands)
        return not is_last_carry


class LastUses:
    """Where in a block each value is last needed. A use inside a region counts for the op around it."""

    def __init__(self, block: Block) -> None:
        self._last: dict[SSAValue, Operation] = {}
        self._counts: dict[SSAValue, int] = {}
        for op in block.ops:
            for inner in op.walk():
                for value in inner.operands:
                    is_new_user = self._last.get(value) is not op
                    self._counts[value] = 1 if is_new_user else self._counts[value] + 1
                    self._last[value] = op

    def may_overwrite(self, op: Operation, value: SSAValue) -> bool:
        is_input = isinstance(value, BlockArgument) and _is_driver(value.block.parent_op())
        is_last_use = self._last.get(value) is op and self._counts[value] == 1
        return block_of(value) is op.parent and is_last_use and not is_input


def _is_driver(op: Operation | None) -> bool:
    return isinstance(op, func.FuncOp) and not kernel.is_outlined(op)
