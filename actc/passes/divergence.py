"""Which values differ between the steps of a `vmap`, and whether those steps can run as lanes.

A loop or a branch *diverges* if its condition differs. Its lanes then take the same instructions under a mask.
"""

from __future__ import annotations

from collections.abc import Iterable

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue

from actc.dialects import arr, flow
from actc.dialects.base import yielded
from actc.dialects.types import is_scalar, is_stack
from actc.passes.rewriter import blocks_of, body_ops, inputs_of


def has_flow(block: Block) -> bool:
    return any(isinstance(op, flow.LoopOp | flow.SizeOp | flow.StackOp | scf.IfOp) for op in block.walk())


def has_loop(block: Block) -> bool:
    return any(isinstance(op, flow.LoopOp) for op in block.walk())


def uses_step(op: Operation, steps: Iterable[str]) -> bool:
    if isinstance(op, arr.IotaOp):
        return not op.value.symbols.isdisjoint(steps)
    return isinstance(op, arr.GatherOp | arr.ScatterOp) and not op.map.symbols.isdisjoint(steps)


def _earlier(stack: SSAValue) -> list[SSAValue]:
    """The states that lead to this one. If any item has lanes, all on that stack must."""
    op, at = stack.owner, getattr(stack, "index", 0)
    op = op.parent_op() if isinstance(op, Block) else op
    if isinstance(op, flow.LoopOp):
        return [op.operands[at], op.nexts[at]]
    if isinstance(op, scf.IfOp):
        return [yielded(side)[at] for side in blocks_of(op)]
    return [op.operands[0]] if isinstance(op, flow.PushOp | flow.PopOp) else []


class Divergence:
    def __init__(self, block: Block, varying: Iterable[SSAValue], step: str | None = None) -> None:
        """`step` is a size that stands for each step's number."""
        self.block, self.varying = block, set(varying)
        steps = [step] if step else []
        self.varying.update(value for op in block.walk() if uses_step(op, steps) for value in op.results)
        count = -1
        while count != (count := len(self.varying)):
            self._spread(block)
            self.varying.update(
                [x for stack in self.varying if is_stack(stack.type) for x in _earlier(stack)]
            )

    def diverges(self, op: Operation) -> bool:
        if isinstance(op, flow.LoopOp):
            return op.exits and yielded(op.body)[-1] in self.varying
        return isinstance(op, scf.IfOp) and op.cond in self.varying

    def _join(self, group: tuple[SSAValue, ...], is_forced: bool) -> bool:
        return is_forced or not self.varying.isdisjoint(group)

    def _spread(self, block: Block) -> None:
        for op in body_ops(block):
            if isinstance(op, flow.LoopOp):
                for start, argument, next_one, result in zip(
                    op.operands, op.body.args, op.nexts, op.results, strict=True
                ):
                    if self._join((start, next_one), self.diverges(op)):
                        self.varying.update((argument, result))
            elif not isinstance(op, scf.IfOp) and not self.varying.isdisjoint(inputs_of(op)):
                self.varying.update((*op.results, *(x for inner in blocks_of(op) for x in inner.args)))
            for inner in blocks_of(op):
                self._spread(inner)
            if isinstance(op, scf.IfOp):
                for result, *values in zip(op.results, *map(yielded, blocks_of(op)), strict=True):
                    if self._join(tuple(values), self.diverges(op)):
                        self.varying.add(result)

    @property
    def fits_lanes(self) -> bool:
        return all(map(self._fits, self.block.walk()))

    def _fits(self, op: Operation) -> bool:
        if flow.is_barrier(op):
            return op.operands[0] not in self.varying  # The lanes would need arrays of different shapes.
        if not self.diverges(op):
            return True
        # A mask would cost all of an array for each element that is written, and cannot hold back a push.
        is_once = (
            isinstance(op, scf.IfOp) and not self._is_in_loop(op) and not any(map(has_loop, blocks_of(op)))
        )
        has_stack = any(isinstance(inner, flow.PushOp | flow.PopOp) for inner in op.walk())
        return not has_stack and (is_once or all(is_scalar(result.type) for result in op.results))

    def _is_in_loop(self, op: Operation) -> bool:
        while op.parent is not self.block and (parent := op.parent_op()):
            if isinstance(op := parent, flow.LoopOp):
                return True
        return False
