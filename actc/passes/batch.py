"""Turns `arr.vmap` into whole-array ops: each value that differs by step gains a first axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from actc.dialects import act, ad, arr
from actc.dialects.builder import Builder
from actc.dialects.index_map import IndexMap
from actc.dialects.ranges import SIZES
from actc.dialects.symbolic import Expr, Shape, axis, by_axis
from actc.dialects.types import BOOL, shape_of
from actc.errors import CompileError
from actc.passes.divergence import uses_step
from actc.passes.rewriter import Rewriter, inputs_of, reapply
from actc.primitives import arrays, ordering
from actc.primitives.control import checkpoint, only_where
from actc.primitives.matrices import insert_routine
from actc.primitives.term import Term, terms, values_of


class Steps(NamedTuple):
    """The sizes that maps may use for a step's number. They have the `values` where the `conditions` hold."""

    values: dict[str, Expr]
    conditions: Shape = ()


class Batcher(Rewriter):
    """A value is batched exactly when what it became has one more axis than it had."""

    def __init__(self, builder: Builder, length: Expr, steps: Steps | None = None) -> None:
        super().__init__(builder)
        self.length, self.steps = length, steps or Steps({})

    def is_batched(self, value: SSAValue) -> bool:
        return len(self.term(value).shape) > len(shape_of(value.type))

    def batched(self, value: SSAValue, shape: Shape | None = None) -> Term:
        """The value with a batch axis. A scalar is also spread over `shape`."""
        term, full = self.term(value), (self.length, *(shape or shape_of(value.type)))
        if self.is_batched(value):
            return arrays.spread(term, full, range(len(term.shape)))
        return arrays.broadcast_to(term, full)

    def run(self, block: Block, arguments: Sequence[Term]) -> list[Term]:
        self.inline(block, arguments)
        return [self.batched(value) for value in block.last_op.operands]  # pyright: ignore[reportOptionalMemberAccess]

    def rewrite(self, op: Operation, operands: list[Term]) -> Sequence[Term]:
        if not any(map(self.is_batched, inputs_of(op))) and not uses_step(op, self.steps.values):
            if isinstance(op, arr.CheckOp) and not op.guards and not SIZES.nonnegative(self.length - 1):
                has_steps = arrays.iota(self.builder, (), self.length) > 0  # With none, nothing fails.
                operands = [only_where(has_steps, operands[0])]
            return self.copy(op, operands)
        match op:
            case arr.IotaOp():
                domain = shape_of(op.result.type)
                (value,) = self.shifted(IndexMap((op.value,)), len(domain), False).results
                return [arrays.iota(self.builder, (self.length, *domain), value)]
            case act.ElementwiseOp():
                return [reapply(op, [self.batched(v, shape_of(op.result.type)) for v in op.operands])]
            case arr.GatherOp():
                domain = shape_of(op.result.type)
                index_map = self.shifted(op.map, len(domain), self.is_batched(op.operands[0]))
                indices = [self.batched(value, domain) for value in op.operands[1:]]
                return [arrays.gather(operands[0], (self.length, *domain), index_map, indices)]
            case arr.ScatterOp():
                domain = shape_of(op.operands[1].type)
                updates, *indices = (self.batched(value, domain) for value in op.operands[1:])
                index_map = self.shifted(op.map, len(domain), True)
                return [arrays.scatter(self.batched(op.operands[0]), updates, index_map, indices, op.kind)]
            case arr.ReduceOp():
                return [arrays.reduce(operands[0], op.kind, (at + 1 for at in op.axes))]
            case arr.SortOp():
                return [ordering.sort(operands[0], op.only)]
            case arr.RoutineOp():
                pairs = zip(op.operands, op.operand_kinds, strict=True)
                given = [self.term(value) if kind == "t" else self.batched(value) for value, kind in pairs]
                clauses = {"routine": op.routine, "options": op.options, "pairs": op.pairs}
                return terms(self.builder, insert_routine(self.builder, given, **clauses))
            case arr.CheckOp():
                return self.check(op, operands[0])
            case arr.ScanOp():
                return self._scan(op)
            case ad.CustomOp():
                return self._custom(op)
            case ad.CheckpointOp():
                return checkpoint(self.builder, lambda: self.inline(op.body, []))
            case ad.VariableOp():
                return operands
            case _:
                raise CompileError(f"{op.name} cannot stand inside arr.vmap")

    def check(self, op: arr.CheckOp, verdicts: Term) -> Sequence[Term]:
        worst = "minimum" if verdicts.element is BOOL else "maximum"
        return self.copy(op, [arrays.reduce(verdicts, worst, [0])])

    def _scan(self, op: arr.ScanOp) -> list[Term]:
        count = op.carries
        inputs = [
            arrays.move_axis(self.term(value), 0, 1) if self.is_batched(value) else self.term(value)
            for value in op.operands[count:]
        ]
        carries = [self.batched(value) for value in op.operands[:count]]
        results = arrays.scan(
            self.builder, op.length, carries, inputs, lambda c, x: self.run(op.body, c + x), op.reverse
        )
        return results[:count] + [arrays.move_axis(result, 1, 0) for result in results[count:]]

    def _custom(self, op: ad.CustomOp) -> list[Term]:
        regions = [
            self.builder.region(
                [arr.stacked(type, self.length) for type in region.block.arg_types],
                lambda inner, block=region.block: values_of(self.run(block, terms(self.builder, inner))),
            )
            for region in op.regions
        ]
        operands = [self.batched(value).value for value in op.operands]
        types = [arr.stacked(type, self.length) for type in op.result_types]
        return terms(self.builder, self.builder.insert(ad.CustomOp, operands, types, regions=regions))

    def shifted(self, index_map: IndexMap, rank: int, into_batch: bool) -> IndexMap:
        later, inside = by_axis(axis(at + 1) for at in range(rank)), ()
        if not index_map.symbols.isdisjoint(self.steps.values):
            later, inside = later | self.steps.values, self.steps.conditions
        results = tuple(result.substitute(later) for result in index_map.results)
        conditions = tuple(condition.substitute(later) for condition in index_map.conditions)
        return IndexMap((axis(0), *results) if into_batch else results, (*conditions, *inside))
