"""How a `custom_vjp`'s reverse rule depends on its cotangents.

Forward mode differentiates the reverse pass at a cotangent of zeros. That is the rule's transpose only if the
rule is linear there, which one that iterates to a tolerance is not.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue

from actc.dialects import act, arr, flow
from actc.dialects.base import yielded
from actc.dialects.types import BOOL, element_of
from actc.passes.rewriter import blocks_of, body_ops


class Degree(IntEnum):
    CONSTANT = 0
    LINEAR = 1
    PIECEWISE = 2
    """Linear between comparisons, as when the cotangent is clipped."""
    OTHER = 3


_PRODUCTS = ("multiply", "scale", "product", "fma")
_CHOICES = ("maximum", "minimum", "larger", "smaller", "clip", "clip_abs", "hard_tanh")
_LINEAR = ("add", "subtract", "negative", "identity", "stored", "channels_last", "cast", "select")


def _of_primitive(op: act.ElementwiseOp, operands: list[Degree]) -> Degree:
    most = max(operands)
    if not most or op.primitive in _LINEAR:
        return most
    if element_of(op.result.type) is BOOL:
        return Degree.PIECEWISE
    if op.primitive in _CHOICES:
        return max(most, Degree.PIECEWISE)
    has_one_factor = op.primitive in _PRODUCTS and not all(operands[:2])
    return most if has_one_factor or (op.primitive == "divide" and not operands[1]) else Degree.OTHER


class _Degrees:
    def __init__(self, cotangents: Sequence[SSAValue]) -> None:
        self.of = defaultdict(lambda: Degree.CONSTANT, dict.fromkeys(cotangents, Degree.LINEAR))

    def lift(self, values: Sequence[SSAValue], degrees: Sequence[Degree]) -> bool:
        """The result is whether any has risen."""
        risen = {
            value: degree for value, degree in zip(values, degrees, strict=False) if degree > self.of[value]
        }
        self.of.update(risen)
        return bool(risen)

    def block(self, block: Block) -> list[Degree]:
        for op in body_ops(block):
            self.lift(op.results, self.results_of(op, [self.of[operand] for operand in op.operands]))
        return [self.of[value] for value in yielded(block)]

    def results_of(self, op: Operation, operands: list[Degree]) -> Sequence[Degree]:
        if isinstance(op, act.ElementwiseOp):
            return [_of_primitive(op, operands)]
        if isinstance(op, scf.IfOp):
            return [max(*sides, operands[0]) for sides in zip(*map(self.block, blocks_of(op)), strict=True)]
        if isinstance(op, flow.LoopOp | arr.ScanOp | arr.VmapOp):
            return self.stepping(op, operands)
        inner = (self.of[value] for each in op.walk() for value in each.operands)
        return [max(inner, default=Degree.CONSTANT)] * len(op.results)

    def stepping(self, op: flow.LoopOp | arr.ScanOp | arr.VmapOp, operands: list[Degree]) -> list[Degree]:
        carries = len(operands) if isinstance(op, flow.LoopOp) else getattr(op, "carries", 0)
        self.lift(op.body.args, operands)
        while self.lift(op.body.args[:carries], found := self.block(op.body)):
            pass
        if isinstance(op, flow.LoopOp) and op.exits and found[-1]:
            return [Degree.OTHER] * len(op.results)
        return found


def degree_of(rule: Block, cotangents: Sequence[SSAValue]) -> Degree:
    return max(_Degrees(cotangents).block(rule), default=Degree.CONSTANT)
