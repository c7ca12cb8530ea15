"""`prune-loops`: drops the carries of a loop, and the results of a branch, that nothing needs.

    %a, %b = flow.loop %x, %y { ... }       =>      %a = flow.loop %x { ... }
    func.return %a

That is what takes off a tape all that no wanted derivative reads.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.dialects import func, scf
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from actc.dialects import arr, flow
from actc.dialects.base import yielded
from actc.dialects.builder import Builder
from actc.dialects.types import shape_of
from actc.passes.rewriter import FunctionPass, Rewriter, blocks_of, body_ops, contains, rebuild
from actc.primitives import control
from actc.primitives.term import Term


class _Liveness:
    def __init__(self, function: func.FuncOp) -> None:
        self.live: set[SSAValue | Operation] = set()
        self._sizes = {(op.parent, op.defines): op for op in function.walk() if isinstance(op, flow.SizeOp)}
        checks = [op for op in function.walk() if isinstance(op, arr.CheckOp | func.CallOp)]
        pending: list[SSAValue | Operation] = [*yielded(function.body.block), *checks]
        while pending:
            if (item := pending.pop()) not in self.live:
                self.live.add(item)
                pending += self._needed_by_op(item) if isinstance(item, Operation) else self._needed_for(item)

    def _definitions(self, names: Iterable[str], op: Operation | None) -> list[Operation]:
        found, names = list[Operation](), set(names)
        while op and names and self._sizes:
            here = [self._sizes[op.parent, name] for name in names if (op.parent, name) in self._sizes]
            found, names, op = found + here, names - {each.defines for each in here}, op.parent_op()
        return found

    def _needed_by_op(self, op: Operation) -> list[SSAValue | Operation]:
        around = [] if isinstance(parent := op.parent_op(), func.FuncOp | None) else [parent]
        if isinstance(op, flow.LoopOp):
            return [*around, *self._definitions(op.length.symbols, op), *yielded(op.body)[len(op.results) :]]
        if isinstance(op, scf.IfOp):
            return [*around, op.cond]
        inner = [value for block in blocks_of(op) for value in yielded(block)]
        return [*around, *op.operands, *inner, *self._definitions(flow.sizes_used(op), op)]

    def _needed_for(self, value: SSAValue) -> list[SSAValue | Operation]:
        op = value.block.parent_op() if isinstance(value, BlockArgument) else value.owner
        at = value.index  # pyright: ignore[reportAttributeAccessIssue]
        if not isinstance(op, Operation) or isinstance(op, func.FuncOp):
            return []
        sizes = self._definitions((name for size in shape_of(value.type) for name in size.symbols), op)
        if isinstance(op, flow.LoopOp):
            return [op, *sizes, op.operands[at], op.nexts[at], op.body.args[at]]
        if isinstance(op, scf.IfOp):
            return [op, *sizes, *(yielded(block)[at] for block in blocks_of(op))]
        return [op]


class _Pruner(Rewriter):
    def __init__(self, builder: Builder, live: set[SSAValue | Operation]) -> None:
        super().__init__(builder)
        self.live = live

    def visit(self, op: Operation) -> None:
        if op in self.live:
            super().visit(op)

    def _some_of(self, block: Block, places: Sequence[int]) -> list[Term]:
        for op in body_ops(block):
            self.visit(op)
        return [self.term(yielded(block)[at]) for at in places]

    def rewrite(self, op: Operation, operands: list[Term]) -> Sequence[Term]:
        if isinstance(op, flow.LoopOp):
            return self._loop(op, operands)
        if not isinstance(op, scf.IfOp) or not op.results:
            return self.copy(op, operands)
        first, second = map(yielded, blocks_of(op))
        kept = [x.index for x in op.results if x in self.live and first[x.index] is not second[x.index]]
        results = control.branch(operands[0], *(partial(self._some_of, side, kept) for side in blocks_of(op)))
        changed = dict(zip(kept, results, strict=True))
        return [changed[at] if at in changed else self.term(value) for at, value in enumerate(first)]

    def _loop(self, op: flow.LoopOp, operands: list[Term]) -> list[Term]:
        kept = [x.index for x in op.body.args if x in self.live and op.nexts[x.index] is not x]
        self.values.update(zip(op.body.args, operands, strict=True))

        def step(carried: list[Term]) -> list[Term]:
            self.values.update(zip((op.body.args[at] for at in kept), carried, strict=True))
            return self._some_of(op.body, [*kept, *[len(operands)] * op.exits])

        starts = [operands[at] for at in kept]
        results = control.loop(self.builder, op.step, op.length, starts, step, op.independent)
        changed = dict(zip(kept, results, strict=True))
        return [changed.get(at, start) for at, start in enumerate(operands)]


@dataclass(frozen=True)
class PruneLoops(FunctionPass):
    """Drop the carries of loops, and the results of branches, that are unused or never change."""

    name = "prune-loops"

    def run(self, function: func.FuncOp) -> None:
        if contains(function, flow.LoopOp, scf.IfOp):
            rebuild(function, _Pruner, _Liveness(function).live)
