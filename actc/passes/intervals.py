"""`fold-comparisons`: finds an interval for each integer in a function with loops, and folds what those decide.

    %middle = (%low + %high) >> 1       in [0, 1999], since the loop carries both from there
    %is_negative = act.less %middle, 0      =>      false

So a search or a counter needs no check for overflow, and often none for its indices.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from xdsl.dialects import func, scf
from xdsl.ir import Block, Operation, OpResult, SSAValue

from actc.dialects import act, arr, flow
from actc.dialects.base import yielded
from actc.dialects.builder import Builder
from actc.dialects.symbolic import Call, Expr, is_size
from actc.dialects.types import BOOL, I64, shape_of
from actc.passes.rewriter import FunctionPass, Rewriter, blocks_of, body_ops, contains, rebuild
from actc.primitives import arrays, control
from actc.primitives.term import Term

_SMALL_STEP, _FARTHEST_COUNT = 8, 1 << 61
"""A counter of such steps would take years to go that far."""


@dataclass(frozen=True)
class Interval:
    low: int
    high: int

    @staticmethod
    def around(numbers: Iterable[int]) -> Interval:
        """Any integer, if one of them would wrap around."""
        found = sorted(numbers)
        return Interval(found[0], found[-1]) if ANY.low <= found[0] and found[-1] <= ANY.high else ANY

    def __or__(self, other: Interval) -> Interval:
        return Interval(min(self.low, other.low), max(self.high, other.high))

    def corners(self, other: Interval, function: Callable[[int, int], int]) -> Interval:
        return Interval.around(function(a, b) for a in (self.low, self.high) for b in (other.low, other.high))


ANY, _ZERO, _LOCAL_SIZE = Interval(-(1 << 63), (1 << 63) - 1), Interval(0, 0), Interval(0, (1 << 63) - 1)
_SIZE = Interval(0, 1 << 60)
_MONOTONE: dict[str, Callable[[int, int], int]] = {
    "add": int.__add__,
    "subtract": int.__sub__,
    "multiply": int.__mul__,
    "larger": max,
    "smaller": min,
}
_OF_CALL = {"floordiv": "floor_divide", "min": "smaller", "max": "larger"}


def _of_pair(primitive: str, a: Interval, b: Interval) -> Interval:
    if primitive in _MONOTONE:
        return a.corners(b, _MONOTONE[primitive])
    if primitive == "floor_divide" and b.low > 0:
        return a.corners(b, int.__floordiv__)
    if primitive == "remainder" and b.low > 0:
        return Interval(0, b.high - 1)
    if primitive == "shift_right" and b.low >= 0 and b.high < 64:
        return a.corners(b, int.__rshift__)
    if primitive in ("and", "or", "xor") and a.low >= 0 and b.low >= 0:
        return Interval(0, (1 << max(a.high, b.high).bit_length()) - 1)
    return ANY


def _is_integer(value: SSAValue) -> bool:
    return value.type == I64.type


def _steps_from(start: SSAValue, end: SSAValue) -> set[int] | None:
    """The constants that may have been added to `start`, if `end` is only that."""
    added, waiting, seen = set[int](), [(start, end)], set[tuple[SSAValue, SSAValue]]()
    while waiting:
        first, value = pair = waiting.pop()
        if value is first or pair in seen:
            continue
        seen.add(pair)
        if not isinstance(value, OpResult):
            return None
        op = value.op
        if isinstance(op, act.ElementwiseOp) and op.primitive in ("add", "subtract"):
            step = act.constant_of(op.operands[1])
            if step is None or abs(step) > _SMALL_STEP:
                return None
            added.add(int(step if op.primitive == "add" else -step))
            waiting.append((first, op.operands[0]))
        elif isinstance(op, act.ElementwiseOp) and op.primitive == "select":
            waiting += [(first, side) for side in op.operands[1:]]
        elif isinstance(op, scf.IfOp):
            waiting += [(first, yielded(side)[value.index]) for side in blocks_of(op)]
        elif isinstance(op, flow.LoopOp):
            waiting += [(first, op.operands[value.index]), (op.body.args[value.index], op.nexts[value.index])]
        else:
            return None
    return added


class Intervals:
    """Of the scalars of type i64."""

    def __init__(self, function: func.FuncOp) -> None:
        self.known: dict[SSAValue, Interval] = {}
        self.sizes = dict.fromkeys(flow.local_sizes(function), _LOCAL_SIZE)
        self.block(function.body.block)

    def __getitem__(self, value: SSAValue) -> Interval:
        return self.known.get(value, ANY)

    def of_size(self, size: Expr) -> Interval:
        total = _ZERO
        for monomial, factor in size.terms:
            term = Interval(factor, factor)
            for atom in monomial:
                term = _of_pair("multiply", term, self._of_atom(atom))
            total = _of_pair("add", total, term)
        return total

    def _of_atom(self, atom: str) -> Interval:
        if isinstance(atom, Call):
            return _of_pair(_OF_CALL[atom.kind], self.of_size(atom.left), self.of_size(atom.right))
        return self.sizes.get(atom, _SIZE) if is_size(atom) else ANY

    def block(self, block: Block) -> None:
        for op in body_ops(block):
            if isinstance(op, flow.LoopOp):
                self.loop(op)
                continue
            for inner in blocks_of(op):
                self.block(inner)
            if isinstance(op, flow.SizeOp):
                self.sizes[op.defines] = _of_pair("larger", self[op.operands[0]], _ZERO)
            self.known.update(
                (result, self.of_result(result)) for result in op.results if _is_integer(result)
            )

    def of_result(self, result: OpResult) -> Interval:
        match op := result.op:
            case act.ConstantOp():
                return Interval.around([int(act.constant_of(result) or 0)])
            case arr.IotaOp():
                return self.of_size(op.value)
            case scf.IfOp():
                first, second = (self[yielded(side)[result.index]] for side in blocks_of(op))
                return first | second
            case act.ElementwiseOp(primitive="select"):
                return self[op.operands[1]] | self[op.operands[2]]
            case act.ElementwiseOp() if len(op.operands) == 2:
                return _of_pair(op.primitive, self[op.operands[0]], self[op.operands[1]])
            case _:
                return ANY

    def loop(self, op: flow.LoopOp) -> None:
        """A carry that is no counter may stay among the loop's starts. Else it may be anything."""
        self.sizes[op.step] = Interval(0, min(max(self.of_size(op.length).high - 1, 0), _FARTHEST_COUNT))
        carries = [at for at, start in enumerate(op.operands) if _is_integer(start)]
        starts = [self[op.operands[at]] for at in carries]
        among_starts = Interval.around([0, *(end for x in starts if x != ANY for end in (x.low, x.high))])
        guessed: list[int] = []
        for at, start in zip(carries, starts, strict=True):
            if (steps := _steps_from(op.body.args[at], op.nexts[at])) is None:
                self.known[op.body.args[at]] = start | among_starts
                guessed.append(at)
            else:
                reach = Interval(
                    -_FARTHEST_COUNT * (min(steps, default=0) < 0),
                    _FARTHEST_COUNT * (max(steps, default=0) > 0),
                )
                self.known[op.body.args[at]] = _of_pair("add", start, reach)
        while True:
            self.block(op.body)
            wrong = [
                at for at in guessed if self[op.nexts[at]] | self[op.body.args[at]] != self[op.body.args[at]]
            ]
            if not wrong:
                break
            self.known.update((op.body.args[at], ANY) for at in wrong)
        self.known.update((op.results[at], self[op.body.args[at]]) for at in carries)
        self.sizes[op.step] = _LOCAL_SIZE


class _Folder(Rewriter):
    def __init__(self, builder: Builder, intervals: Intervals) -> None:
        super().__init__(builder)
        self.intervals = intervals

    def rewrite(self, op: Operation, operands: list[Term]) -> Sequence[Term]:
        if (
            isinstance(op, act.ElementwiseOp)
            and op.primitive in ("less", "less_equal")
            and _is_integer(op.operands[0])
        ):
            (a, b), is_strict = (self.intervals[x] for x in op.operands), op.primitive == "less"
            if (always := a.high <= b.low - is_strict) or a.low > b.high - is_strict:
                return [arrays.full(self.builder, shape_of(op.result.type), always, BOOL)]
        if isinstance(op, arr.CheckOp) and operands[0].constant == control.passed(operands[0]).constant:
            return []
        return self.copy(op, operands)


@dataclass(frozen=True)
class FoldComparisons(FunctionPass):
    """In a function with loops, fold the comparisons of integers that their intervals decide."""

    name = "fold-comparisons"

    def run(self, function: func.FuncOp) -> None:
        if contains(function, flow.LoopOp):
            rebuild(function, _Folder, Intervals(function))
