"""Estimates of one call on one thread: operations, and bytes read and written."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from xdsl.dialects import func
from xdsl.ir import Block, SSAValue

from actc.dialects import act, flow, kernel, stage
from actc.dialects.ranges import SIZES
from actc.dialects.symbolic import ONE, ZERO, Expr, expr, product
from actc.dialects.types import count_of, element_of
from actc.lowering.drivers import callee_of
from actc.lowering.schedule.plan import Plan
from actc.passes.rewriter import blocks_of
from actc.primitives.record import PRIMITIVES

_SCALAR_OPERATION, _USUAL_STEPS = 16, 8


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


def _operations(block: Block, kernels: dict[str, func.FuncOp], scalar: int = 1, endless: int = 1) -> Expr:
    """A `scalar` operation counts so many times, and a loop with no bound has `endless` steps."""
    total = ZERO
    for op in block.ops:
        if isinstance(op, func.CallOp):
            total += kernel.attribute(kernels[callee_of(op)], "cost")[0]
        elif isinstance(op, act.ElementwiseOp):
            total += PRIMITIVES[op.primitive].cost * scalar
        elif isinstance(op, stage.ReadOp | stage.PutOp):
            total += scalar
        for inner in blocks_of(op):  # Both sides of a branch count.
            steps = ONE if not isinstance(op, stage.RepeatOp) else op.length
            total += _operations(inner, kernels, scalar, endless) * (
                endless if steps == flow.ENDLESS else steps
            )
    return total


def estimate(count: Expr, sizes: Collection[str], guess: Expr = ONE) -> Expr:
    """A count in terms of the `sizes` alone. Any other size is taken to be `guess`."""
    local = count.symbols.difference(sizes)
    return SIZES.maximum(count.substitute(dict.fromkeys(local, guess)), 0) if local else count


def step_cost(loop: stage.RepeatOp, kernels: dict[str, func.FuncOp], sizes: Collection[str]) -> Expr:
    """The time of one step, in the operations of a kernel, which has lanes."""
    operations = _operations(loop.body, kernels, _SCALAR_OPERATION, _USUAL_STEPS)
    return estimate(operations, sizes, expr(_USUAL_STEPS)) + _SCALAR_OPERATION


def driver_cost(driver: func.FuncOp, kernels: dict[str, func.FuncOp]) -> tuple[Expr, Expr]:
    """Arguments and results count once, and temporaries twice."""
    block, sizes = driver.body.block, kernel.attribute(driver, "sizes")
    temporaries = (2 * bytes_of(op.result) for op in driver.walk() if isinstance(op, stage.AllocOp))
    moved = sum(map(bytes_of, block.args), ZERO) + sum(temporaries, ZERO)
    return estimate(_operations(block, kernels), sizes), estimate(moved, sizes)
