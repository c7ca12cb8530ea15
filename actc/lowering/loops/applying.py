"""`apply-schedule`: makes scheduled stages into scalar loops over plain memory.

   func.func @kernel0(%x: !stage.buffer<f32[n]>, %y: !stage.buffer<f32[n]>) { stage.map %y ... }
=> func.func @kernel0(%x: memref<?xf32>, %y: memref<?xf32>, %n: i64) { vec.parallel ... { vec.loop ... } }

After its buffers, a function takes its sizes. Then a driver takes the workspace, and a kernel that needs
memory for each thread takes the first thread's and the bytes from there to the next. Each function is
lowered by itself, from what `plan-memory` has written on the others.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.ir import Block

from actc.dialects import kernel
from actc.dialects.kernel import Level
from actc.dialects.types import I64, U8, buffer_type
from actc.lowering.loops.driving import DriverLoops
from actc.lowering.loops.kernels import KernelLoops
from actc.lowering.loops.parameters import needs_scratch, start_body
from actc.lowering.schedule.legality import checked_plan
from actc.passes.rewriter import FunctionPass, replace_body


@dataclass(frozen=True)
class ApplySchedule(FunctionPass):
    """Make each kernel into the loops that its schedule describes, and the driver into calls."""

    name = "apply-schedule"
    levels = (Level.PLANNED,)

    def kernel_body(self, function: func.FuncOp) -> Block:
        plan, last_types = checked_plan(function), [buffer_type(U8), I64.type] * needs_scratch(function)
        block, emitter, scratch = start_body(function, last_types)
        KernelLoops(emitter, plan, scratch).emit()
        return block

    def run(self, function: func.FuncOp) -> None:
        if kernel.is_outlined(function):
            block = self.kernel_body(function)
        else:
            loops = DriverLoops(function)
            loops.block(function.body.block)
            block = loops.result
        block.add_op(func.ReturnOp())
        replace_body(function, block)
        kernel.set_level(function, Level.LOOPS)
