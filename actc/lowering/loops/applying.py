"""`apply-schedule`: makes scheduled stages into scalar loops over plain memory.

   func.func @kernel0(%x: !stage.buffer<f32[n]>, %y: !stage.buffer<f32[n]>) { stage.map %y ... }
=> func.func @kernel0(%x: memref<?xf32>, %y: memref<?xf32>, %n: i64) { vec.parallel ... { vec.loop ... } }

After its buffers, a function takes its sizes. Then a driver takes the workspace, and a kernel that needs
memory for each thread takes the first thread's and the bytes from there to the next. Each function is
lowered by itself, from what `plan-memory` has written on the others.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects import func, scf
from xdsl.ir import Attribute, Block, Region

from actc.dialects import arr, kernel, stage
from actc.dialects.base import Hoisting, OpError
from actc.dialects.builder import Builder
from actc.dialects.kernel import Level
from actc.dialects.symbolic import Expr, symbol
from actc.dialects.types import I64, U8, buffer_type, count_of, element_of
from actc.lowering.buffers.planning import THREAD_GAP
from actc.lowering.drivers import callee_of, kernels_of
from actc.lowering.loops.emitter import Emitter, Place, State
from actc.lowering.loops.kernels import KernelLoops, view
from actc.lowering.schedule.legality import checked_plan
from actc.passes.rewriter import FunctionPass, blocks_of, body_ops, replace_body
from actc.primitives.term import Term, terms, values_of


def needs_scratch(outlined: func.FuncOp) -> bool:
    return len(kernel.attribute(outlined, "memory")) > 1


def _start(function: func.FuncOp, last_types: Sequence[Attribute]) -> tuple[Block, Emitter, list[Term]]:
    """The new body, an emitter that knows its buffers and sizes, and its last arguments."""
    buffers, sizes = function.body.block.args, kernel.attribute(function, "sizes")
    types = [*(buffer_type(element_of(buffer.type)) for buffer in buffers), *[I64.type] * len(sizes)]
    block = Block(arg_types=[*types, *last_types])
    emitter = Emitter(Builder(block))
    arguments = terms(emitter.builder, block.args)
    inputs = len(buffers) - kernel.attribute(function, "outputs")
    for buffer, argument in zip(buffers, arguments, strict=False):
        argument.value.name_hint = buffer.name_hint
        # A load that leaves a loop runs even if the loop does not, so its element must be there for sure.
        never_changes = buffer.index < inputs and count_of(buffer.type).is_constant
        emitter.places[buffer] = Place(argument, never_changes=never_changes)
    emitter.indices.terms.update(zip(sizes, arguments[len(buffers) :], strict=False))
    return block, emitter, arguments[len(types) :]


def _kernel_loops(function: func.FuncOp) -> Block:
    plan = checked_plan(function)
    block, emitter, scratch = _start(function, [buffer_type(U8), I64.type] if needs_scratch(function) else [])
    KernelLoops(emitter, plan, scratch).emit()
    return block


class _DriverLoops:
    def __init__(self, driver: func.FuncOp) -> None:
        self.result, self.emitter, (self.workspace,) = _start(driver, [buffer_type(U8)])
        self.builder, self.indices = self.emitter.builder, self.emitter.indices
        self.kernels = kernels_of(driver)
        self.shared_bytes, self.thread_bytes = kernel.attribute(driver, "memory")
        self.numbers: dict[object, Term] = {}

    def block(self, block: Block) -> None:
        emitter, places = self.emitter, self.emitter.places
        for op in body_ops(block):
            self.builder.location = op.location
            match op:
                case stage.AllocOp():
                    places[op.result] = Place(view(emitter, self.workspace, op.offset, op.result))
                case stage.PartOp():
                    places[op.result] = Place(view(emitter, places[op.operands[0]].memory, op.at, op.result))
                case stage.ReadOp():
                    self.numbers[op.result] = emitter.load(op.array, op.at, op.when, steady=False)
                case arr.CheckOp():
                    self.builder.add(arr.CheckOp, [self.numbers[op.operands[0]].value], code=op.code)
                case func.CallOp():
                    self.call(op)
                case stage.RepeatOp():
                    self.repeat(op)
                case scf.IfOp():
                    sides = [self.side(inner) for inner in blocks_of(op)]
                    self.builder.insert(scf.IfOp, [self.numbers[op.cond].value], regions=sides)
                case _:
                    raise OpError(op, f"{op.name} cannot stand in a driver")

    def call(self, op: func.CallOp) -> None:
        callee = self.kernels[callee_of(op)]
        operands = [self.emitter.places[buffer].memory for buffer in op.operands]
        operands += [self.indices.value(symbol(name)) for name in kernel.attribute(callee, "sizes")]
        if needs_scratch(callee):
            operands.append(view(self.emitter, self.workspace, self.shared_bytes, self.workspace.value))
            operands.append(self.indices.value(self.thread_bytes + THREAD_GAP))
        self.builder.insert(func.CallOp, values_of(operands), (), op.properties)

    def repeat(self, op: stage.RepeatOp) -> None:
        def one_step(step: Expr, _: State) -> None:
            self.indices.terms[op.step] = self.indices.value(step)
            self.block(op.body)
            self.builder.location = op.location

        self.emitter.loop(0, op.length, one_step)

    def side(self, block: Block) -> Region:
        return self.builder.region((), lambda _: self.block(block) or [], scf.YieldOp, Hoisting.NONE)


@dataclass(frozen=True)
class ApplySchedule(FunctionPass):
    """Make each kernel into the loops that its schedule describes, and the driver into calls."""

    name = "apply-schedule"
    levels = (Level.PLANNED,)

    def run(self, function: func.FuncOp) -> None:
        if kernel.is_outlined(function):
            block = _kernel_loops(function)
        else:
            loops = _DriverLoops(function)
            loops.block(function.body.block)
            block = loops.result
        block.add_op(func.ReturnOp())
        replace_body(function, block)
        kernel.set_level(function, Level.LOOPS)
