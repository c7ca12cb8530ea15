"""`check-coverage`: refuses what a grid of independent threads cannot do, or would do slowly."""

from __future__ import annotations

import linecache
from dataclasses import dataclass

from xdsl.dialects import func, scf
from xdsl.ir import Operation

from actc.dialects import arr, flow
from actc.dialects.base import OpError
from actc.dialects.locations import all_lines
from actc.passes.rewriter import FunctionPass

_UNCOVERED: dict[type[Operation], str] = {
    arr.ContractOp: "a matrix product",
    arr.ScanOp: "a scan or a running total",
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


@dataclass(frozen=True)
class CheckCoverage(FunctionPass):
    """Refuse products, loops, branches and sorts, which the target cuda lacks."""

    name = "check-coverage"

    def run(self, function: func.FuncOp) -> None:
        for op in function.walk():
            if what := uncovered(op):
                places = (f"\n  {line}\n    {linecache.getline(*line).strip()}" for line in all_lines([op]))
                raise NotCovered(
                    op,
                    f"the target cuda cannot compile {what} ({op.name}).{next(places, '')}\n"
                    "It covers elementwise programs, reductions, gathers and scatters. Leave the rest to PyTorch.",
                )
