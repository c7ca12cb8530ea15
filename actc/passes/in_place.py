"""Where an array function's updates are meant to happen in place, so that no pass reads an array after one."""

from __future__ import annotations

from xdsl.dialects import func, scf
from xdsl.ir import Operation, SSAValue

from actc.dialects import arr, flow, kernel
from actc.dialects.types import shape_of
from actc.passes.rewriter import captures, contains


def updates_in_place(function: func.FuncOp) -> bool:
    """Elsewhere a copy is made only once, and fusing it may be quicker."""
    return bool(kernel.attribute(function, "writes")) or contains(function, flow.LoopOp, arr.ScanOp, scf.IfOp)


def overwritten_by(op: Operation) -> list[SSAValue]:
    """The arrays whose memory the op would take over."""
    if isinstance(op, arr.ScatterOp):
        return [op.operands[0]]
    if isinstance(op, flow.LoopOp):
        return [value for value in op.operands if shape_of(value.type)]
    if isinstance(op, arr.ScanOp):
        return [value for value in op.operands[: op.carries] if shape_of(value.type)]
    if isinstance(op, scf.IfOp):
        inside = {value for side in op.regions for inner in side.ops for value in overwritten_by(inner)}
        return [value for value in captures(op) if value in inside]
    return []
