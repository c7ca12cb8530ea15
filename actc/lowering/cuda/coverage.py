"""`check-coverage`: refuses what a grid of independent threads cannot do, or would do slowly."""

from __future__ import annotations

import linecache
from dataclasses import dataclass

from xdsl.dialects import func, scf
from xdsl.ir import Operation

from actc.dialects import arr, flow
from actc.dialects.base import OpError
from actc.dialects.locations import Line, all_lines
from actc.passes.rewriter import FunctionPass

_UNCOVERED: dict[type[Operation], str] = {
    arr.ContractOp: "a matrix product",
    arr.ScanOp: "a scan or a running total, such as the gradient of `prod`",
    arr.SortOp: "a sort",
    **dict.fromkeys((arr.RoutineOp, arr.ExternOp), "a factorisation or a transform"),
    flow.LoopOp: "a sequential loop",
    **dict.fromkeys((flow.SizeOp, flow.StackOp), "an array whose size the data decide"),
    scf.IfOp: "a branch",
}


class NotCovered(OpError):
    """The program has an op that the target `cuda` lacks."""


def uncovered(op: Operation) -> str | None:
    """What the op is, in a user's words, if the target lacks it."""
    return _UNCOVERED.get(type(op))


def _lines_near(op: Operation) -> list[Line]:
    """An op that a pass or a transformation made may have no line, but what it holds or reads has."""
    sources = [value.owner for value in op.operands if isinstance(value.owner, Operation)]
    return all_lines([op]) or all_lines(op.walk()) or all_lines(sources)


@dataclass(frozen=True)
class CheckCoverage(FunctionPass):
    """Refuse products, loops, branches and sorts, which the target cuda lacks."""

    name = "check-coverage"

    def run(self, function: func.FuncOp) -> None:
        for op in function.walk():
            if what := uncovered(op):
                places = (f"\n  {line}\n    {linecache.getline(*line).strip()}" for line in _lines_near(op))
                raise NotCovered(
                    op,
                    f"the target cuda cannot compile {what} ({op.name}).{next(places, '')}\n"
                    "It covers elementwise programs, reductions, gathers and scatters. Leave the rest to PyTorch.",
                )
