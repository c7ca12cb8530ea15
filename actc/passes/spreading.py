"""Runs the steps of a loop over scalars together, one op at a time, where no step needs another's result.

    for j: c[i, j] = c[i - 1, j] + c[i - 1, j - 1]      =>      c[i, 1:] = c[i - 1, 1:] + c[i - 1, :-1]

In a nest of two loops where each element needs its neighbours, as in dynamic programming, the elements
on a slanted line are still independent. That is Lamport's hyperplane method. A few rows go through the
columns together, each some steps behind the one above it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xdsl.ir import Operation, SSAValue

from actc.dialects import act, arr, flow
from actc.dialects.base import yielded
from actc.dialects.builder import Builder
from actc.dialects.ranges import SIZES
from actc.dialects.symbolic import Expr, axis, expr, is_size, symbol
from actc.dialects.types import shape_of
from actc.passes.batch import Batcher, Steps
from actc.passes.carried import Access, accesses_to
from actc.passes.rewriter import body_ops
from actc.primitives import arrays, control
from actc.primitives.record import PRIMITIVES
from actc.primitives.term import Term, terms

_ROWS = 16
_MOST_SKEW = 4
_COST_OF_A_LANE = 8
"""What an access counts as, in operations. On a slanted line it goes lane by lane."""
_FORMULAS = (act.ElementwiseOp, act.ConstantOp, arr.IotaOp, arr.GatherOp, arr.CheckOp)


class _Spreader(Batcher):
    """The carried arrays gain no axis. All the steps write to them at once."""

    mask: Term | None = None

    def enter(self, steps: Steps) -> None:
        self.steps, self.mask = steps, None
        for condition in steps.conditions:
            holds = arrays.iota(self.builder, (self.length,), condition) >= 0
            self.mask = holds if self.mask is None else self.mask & holds

    def rewrite(self, op: Operation, operands: list[Term]) -> Sequence[Term]:
        if isinstance(op, arr.ScatterOp):
            updates, *indices = map(self.batched, op.operands[1:])
            return [arrays.scatter(operands[0], updates, self.shifted(op.map, 0, False), indices, op.kind)]
        if isinstance(op, arr.CheckOp):  # With no steps, none fails, even if it is the same for all.
            verdicts = self.batched(op.operands[0])
            return self.check(op, verdicts if self.mask is None else control.only_where(self.mask, verdicts))
        return super().rewrite(op, operands)


def _is_straight(ops: Sequence[Operation], kinds: tuple[type[Operation], ...]) -> bool:
    return all(isinstance(op, kinds) and not flow.is_barrier(op) for op in ops)


def _pairs(loop: flow.LoopOp) -> list[tuple[Access, Access]] | None:
    """Each write to a carry with each access to it, if a step is a formula that only touches elements."""
    accesses = [accesses_to(loop, at) for at in range(len(loop.operands))]
    ops = body_ops(loop.body)
    if loop.exits or not all(accesses) or not _is_straight(ops, (*_FORMULAS, arr.ScatterOp)):
        return None
    writes = [[op for op in found or () if isinstance(op, arr.ScatterOp)] for found in accesses]
    if sum(map(len, writes)) != sum(isinstance(op, arr.ScatterOp) for op in ops):
        return None
    return [(a, b) for own, found in zip(writes, accesses, strict=True) for a in own for b in found or ()]


def _positions(first: Access, second: Access) -> Iterator[tuple[Expr, Expr]]:
    """On the axes where no data choose them."""
    for pair in zip(first.map.results, second.map.results, strict=True):
        if all(is_size(name) for position in pair for name in position.symbols):
            yield pair


def _never_meet(first: Access, second: Access, step: str) -> bool:
    """Whether two different steps cannot touch one element through them."""
    for a, b in _positions(first, second):
        stride = a.stride(step)
        if a == b and stride is not None and stride.is_constant and stride != 0:
            return True
        if step not in a.symbols | b.symbols and any(SIZES.nonnegative(gap - 1) for gap in (a - b, b - a)):
            return True
    return False


def spread_steps(builder: Builder, loop: flow.LoopOp) -> list[Term] | None:
    """The loop's results, from ops on all its steps at once, if that is right."""
    pairs = _pairs(loop)
    if pairs is None or not all(_never_meet(*pair, loop.step) for pair in pairs):
        return None
    spreader = _Spreader(builder, loop.length)
    spreader.enter(Steps({loop.step: axis(0)}))
    return spreader.inline(loop.body, terms(builder, loop.operands))


def _distance(first: Access, second: Access, step: str, other: str) -> int | None:
    """How many steps of one loop lie between two accesses to the same element."""
    for a, b in _positions(first, second):
        stride, gap = a.stride(step), a - b
        if stride in (1, -1) and other not in a.symbols and gap.is_constant:
            return gap.offset if stride == 1 else -gap.offset
    return None


def _skew(pairs: list[tuple[Access, Access]], row: str, column: str) -> int | None:
    """How many steps a row must stay behind the one above it, so that all accesses keep their order."""
    skew = 0
    for pair in pairs:
        rows, columns = _distance(*pair, row, column), _distance(*pair, column, row)
        if rows is None or columns is None:
            return None
        if rows:
            ahead = -columns if rows > 0 else columns
            skew = max(skew, ahead // abs(rows) + 1)
    return skew if skew <= _MOST_SKEW else None


def _pays_in_lanes(loop: flow.LoopOp) -> bool:
    ops = body_ops(loop.body)
    cost = sum(PRIMITIVES[op.primitive].cost for op in ops if isinstance(op, act.ElementwiseOp))
    return cost >= _COST_OF_A_LANE * sum(isinstance(op, Access) for op in ops)


def _only_loop_in(outer: flow.LoopOp) -> flow.LoopOp | None:
    """The last op of a nest's outer loop, if it alone uses the carries, and a formula comes before it."""
    ops = body_ops(outer.body)
    before, inner = ops[:-1], ops[-1] if ops else None
    if outer.exits or not isinstance(inner, flow.LoopOp) or outer.step in inner.length.symbols:
        return None
    carries: list[SSAValue] = list(outer.body.args)
    is_passed_on = list(inner.operands) == carries and list(yielded(outer.body)) == list(inner.results)
    are_arrays = all(x.has_one_use() and shape_of(x.type) for x in carries)
    return inner if is_passed_on and are_arrays and _is_straight(before, _FORMULAS) else None


def spread_wavefronts(builder: Builder, outer: flow.LoopOp) -> list[Term] | None:
    """The results of a nest of two loops, from ops on slanted lines, if that is right and pays."""
    inner = _only_loop_in(outer)
    pairs = inner and _pays_in_lanes(inner) and _pairs(inner)
    if not inner or not pairs or (skew := _skew(pairs, outer.step, inner.step)) is None:
        return None
    row, column = _ROWS * symbol(outer.step) + axis(0), symbol(inner.step) - skew * axis(0)
    in_rows = Steps({outer.step: row}, (outer.length - 1 - row,))
    on_line = Steps(
        {outer.step: row, inner.step: column}, (*in_rows.conditions, column, inner.length - 1 - column)
    )
    spreader = _Spreader(builder, expr(_ROWS))

    def some_rows(carried: list[Term]) -> list[Term]:
        spreader.enter(in_rows)
        for op in body_ops(outer.body)[:-1]:
            spreader.visit(op)
        return control.loop(builder, inner.step, inner.length + skew * (_ROWS - 1), carried, one_line)

    def one_line(carried: list[Term]) -> list[Term]:
        spreader.enter(on_line)
        return spreader.inline(inner.body, carried)

    strips = SIZES.ceildiv(outer.length, _ROWS)
    return control.loop(builder, outer.step, strips, terms(builder, outer.operands), some_rows)
