"""Estimates of one call on one thread: operations, and bytes read and written."""

from __future__ import annotations

from collections import defaultdict

from xdsl.dialects import func
from xdsl.ir import Block, SSAValue

from actc.dialects import kernel, stage
from actc.dialects.ranges import SIZES
from actc.dialects.symbolic import ZERO, Expr, product
from actc.dialects.types import count_of, element_of
from actc.lowering.drivers import callee_of
from actc.lowering.schedule.plan import Plan
from actc.passes.rewriter import blocks_of


def bytes_of(buffer: SSAValue) -> Expr:
    return count_of(buffer.type) * element_of(buffer.type).size


def kernel_cost(plan: Plan) -> tuple[Expr, Expr]:
    """Each argument counts once, or less if the kernel has too few points to touch all of it."""
    touched: dict[SSAValue, Expr] = defaultdict(lambda: ZERO)
    for member in plan.stages:
        further = member.op.over if isinstance(member.op, stage.FoldOp) else ()
        points = product((*member.domain, *further))
        for access in member.accesses:
            touched[access.memory] += points * element_of(access.memory.type).size
    moved = (SIZES.minimum(bytes_of(buffer), touched[buffer]) for buffer in plan.function.body.block.args)
    return plan.row_count * plan.row_work, sum(moved, ZERO)


def _operations(block: Block, kernels: dict[str, func.FuncOp]) -> Expr:
    total = ZERO
    for op in block.ops:
        if isinstance(op, func.CallOp):
            total += kernel.attribute(kernels[callee_of(op)], "cost")[0]
        for inner in blocks_of(op):  # Both sides of a branch count.
            total += _operations(inner, kernels) * (op.length if isinstance(op, stage.RepeatOp) else 1)
    return total


def driver_cost(driver: func.FuncOp, kernels: dict[str, func.FuncOp]) -> tuple[Expr, Expr]:
    """Arguments and results count once, and temporaries twice."""
    block = driver.body.block
    temporaries = (2 * bytes_of(op.result) for op in driver.walk() if isinstance(op, stage.AllocOp))
    return _operations(block, kernels), sum(map(bytes_of, block.args), ZERO) + sum(temporaries, ZERO)
