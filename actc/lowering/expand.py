"""Expands each primitive into the few that targets have: arithmetic, fma and bit operations.

A value and its slope expand through one builder, so they share whatever they have in common.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import func

from actc.dialects.builder import Builder
from actc.dialects.types import I32, Element
from actc.passes.rewriter import FunctionPass, Rewriter, rebuild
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
    expand = PRIMITIVES[name].expand
    return expand(*operands) if expand else None


class _Expander(Rewriter):
    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        builder.expand = _expand


@dataclass(frozen=True)
class ExpandMath(FunctionPass):
    """Expand functions and activations into target-neutral arithmetic. Run it on loops."""

    name = "expand-math"

    def run(self, function: func.FuncOp) -> None:
        rebuild(function, _Expander)
