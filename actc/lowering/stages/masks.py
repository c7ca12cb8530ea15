"""What scores are where a causal mask hides them, by interval arithmetic on a group's stages."""

from __future__ import annotations

import math
from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue

from actc.dialects import act, stage
from actc.dialects.base import yielded
from actc.dialects.ranges import SIZES
from actc.dialects.symbolic import Axis, Expr, axis, expr
from actc.dialects.syntax import read_number
from actc.dialects.types import BOOL, I64, Element, element_of
from actc.lowering.stages.factors import TERMS
from actc.lowering.stages.facts import axes_behind

MODERATE = 1024.0
"""Factors below this give scores that cannot offset a mask of -1e9."""
_UNDERFLOW = -1000.0


class Interval(NamedTuple):
    """False and true are 0 and 1."""

    low: float
    high: float

    @staticmethod
    def around(*values: float) -> Interval:
        return ANYTHING if any(map(math.isnan, values)) else Interval(min(values), max(values))


ANYTHING = Interval(-math.inf, math.inf)
ZERO, TRUE, MINUS_INFINITY = Interval(0, 0), Interval(1, 1), Interval(-math.inf, -math.inf)


class Diagonal(NamedTuple):
    """A comparison that tells the first `row + offset` columns from the others."""

    offset: Expr
    holds_before: bool


def _position(value: SSAValue) -> Expr | None:
    if isinstance(value.owner, stage.PositionOp) and not value.owner.indices:
        return value.owner.value
    known = act.constant_of(value) if value.type == I64.type else None
    return expr(known) if isinstance(known, int) else None


def diagonal_of(op: Operation) -> Diagonal | None:
    """The last two axes of the stage around the op are the row and the column."""
    around = op.parent_op()
    if not isinstance(op, act.ElementwiseOp) or op.primitive not in ("less", "less_equal"):
        return None
    low, high = map(_position, op.operands)
    if low is None or high is None or not isinstance(around, stage.MapOp | stage.ReductionOp):
        return None
    slack, last = high - low - (op.primitive == "less"), len(around.domain) - 1
    before = axis(last - 1) - axis(last)
    for offset, holds_before in ((slack - before + 1, True), (-slack - before, False)):
        if last > 0 and not offset.positions(Axis):
            return Diagonal(offset, holds_before)
    return None


@dataclass
class Intervals:
    """For the columns from `row + offset` on if `is_hidden`, and else for those before."""

    offset: Expr
    is_hidden: bool
    on_scores: Container[object]
    """The stages whose last two axes are the row and the column."""
    arrays: dict[SSAValue, Interval] = field(default_factory=dict[SSAValue, Interval])

    def of(self, op: stage.StageOp) -> Interval:
        """Of what its body yields first, or of a product's elements."""
        known: dict[SSAValue, Interval] = {}
        for inner in op.body.ops:
            if inner.results:
                known[inner.results[0]] = self._value(inner, [known.get(x, ANYTHING) for x in inner.operands])
        first, *others = (known[value] for value in yielded(op.body))
        if isinstance(op, stage.ProductOp) and op.domain[TERMS].is_constant:
            terms = op.domain[TERMS].offset
            return Interval.around(*(terms * a * b for a in first for b in others[0]))
        return ANYTHING if isinstance(op, stage.ProductOp) else first

    def _value(self, op: Operation, operands: list[Interval]) -> Interval:
        if isinstance(op, act.ConstantOp):
            return Interval.around(float(read_number(op.value)))
        if isinstance(op, stage.ReadOp):
            found = self.arrays.get(op.array, ANYTHING)
            return Interval.around(*found, 0) if op.when else found
        if op.parent_op() in self.on_scores and (diagonal := diagonal_of(op)):
            gap = self.offset - diagonal.offset
            if SIZES.nonnegative(gap if self.is_hidden else -gap):
                return TRUE if diagonal.holds_before != self.is_hidden else ZERO
        return _primitive(op, operands) if isinstance(op, act.ElementwiseOp) else ANYTHING


def _is_one_for_each_row(value: SSAValue) -> bool:
    """If such a number spoils what is hidden, as a sum of 0 does, it spoils the rest of its row too."""
    around = value.owner.parent_op()
    return isinstance(around, stage.StageOp) and len(around.domain) - 1 not in axes_behind([value])


def _primitive(op: act.ElementwiseOp, operands: list[Interval]) -> Interval:
    element = element_of(op.result.type)
    match op.primitive, operands:
        case "select", [condition, a, b]:
            return a if condition == TRUE else b if condition == ZERO else Interval.around(*a, *b)
        case "and" | "or", [a, b] if element is BOOL and ZERO in operands:
            return ZERO if op.primitive == "and" else a if b == ZERO else b
        case "not", [a] if a in (ZERO, TRUE) and element is BOOL:
            return ZERO if a == TRUE else TRUE
        case "cast", [a] if a in (ZERO, TRUE) or (
            element.bits >= 32 and element.is_float and a.low == a.high
        ):
            return a
        case "cast", _ if op.operands[0].type == BOOL.type:
            return Interval(0, 1)
        case _:
            return _rounded(_arithmetic(op, operands), element) if element.is_float else ANYTHING


def _rounded(exact: Interval, element: Element) -> Interval:
    """A large score may absorb a mask."""
    with np.errstate(over="ignore"):
        return Interval(*np.array(exact).astype(element.dtype).tolist())


def _arithmetic(op: act.ElementwiseOp, operands: list[Interval]) -> Interval:
    match op.primitive, operands:
        case "negative", [a]:
            return Interval(-a.high, -a.low)
        case "add", [a, b]:
            return Interval.around(a.low + b.low, a.high + b.high)
        case "subtract", [a, _] if a == MINUS_INFINITY and _is_one_for_each_row(op.operands[1]):
            return a
        case "subtract", [a, b]:
            return Interval.around(a.low - b.high, a.high - b.low)
        case "scale", _ if ZERO in operands:
            return ZERO
        case "multiply" | "divide", [a, _] if a == ZERO and _is_one_for_each_row(op.operands[1]):
            return ZERO
        case "multiply" | "scale", [a, b]:
            return Interval.around(*(x * y for x in a for y in b))
        case "divide", [a, b] if b.low > 0:
            return Interval.around(*(x / y for x in a for y in b))
        case "exp", [a]:
            return ZERO if a.high < _UNDERFLOW else Interval(0, math.inf)
        case "tanh", _:
            return Interval(-1, 1)
        case _:
            return ANYTHING
