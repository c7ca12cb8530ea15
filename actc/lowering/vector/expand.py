"""Expands each primitive into the few that targets have: arithmetic, fma and bit operations.

A value and its slope expand through one builder, so they share whatever they have in common.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import func

from actc.dialects.builder import Builder
from actc.dialects.kernel import Level
from actc.dialects.types import I32, Element
from actc.lowering.vector.speculation import EXPANDED_LATE
from actc.passes.rewriter import FunctionPass, Rewriter, rebuild
from actc.primitives.arithmetic import scale, select
from actc.primitives.conversion import expand_cast
from actc.primitives.record import PRIMITIVES
from actc.primitives.term import Term, apply


def _expand(name: str, operands: list[Term], element: Element) -> Term | None:
    if name == "cast":
        return expand_cast(operands[0], element)
    last = operands[-1].element
    if last.is_integer and last.bits < 32 and name not in ("bitcast", "select"):
        result = apply(name, *(operand.cast(I32) for operand in operands))
        return result.cast(element)
    if name == "scale" and (choice := operands[0].operands_of("select")):
        # The slope of what a `where` discards is often NaN. With the select last, no test sees it.
        condition, *sides = choice
        if any(side.constant == 0 for side in sides):
            return select(condition, *(scale(side, operands[1]) for side in sides))
    if name in EXPANDED_LATE and last.is_float:
        return None
    expand = PRIMITIVES[name].expand
    return expand(*operands) if expand else None


class _ExpandingBuilder(Builder):
    def expand(self, primitive: str, operands: list[Term], element: Element) -> Term | None:
        return _expand(primitive, operands, element)


class _Expander(Rewriter):
    builder_type = _ExpandingBuilder


@dataclass(frozen=True)
class ExpandMath(FunctionPass):
    """Expand functions and activations into target-neutral arithmetic. Run it on loops."""

    name = "expand-math"
    levels = (Level.ARRAYS, Level.LOOPS)

    def run(self, function: func.FuncOp) -> None:
        rebuild(function, _Expander)
