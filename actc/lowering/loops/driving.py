"""Makes a planned driver into calls, scalar code, and the loops and branches around them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects import func, scf
from xdsl.ir import Block, Operation, Region, SSAValue

from actc.dialects import act, arr, flow, kernel, stage, vec
from actc.dialects.base import Hoisting, OpError
from actc.dialects.symbolic import ZERO, Expr, expr, symbol
from actc.dialects.types import (
    BOOL,
    I64,
    U8,
    Element,
    StackType,
    buffer_type,
    count_of,
    element_of,
    is_storage,
)
from actc.lowering.buffers.planning import THREAD_GAP, has_planned_scratch, is_shared
from actc.lowering.drivers import callee_of, kernels_of
from actc.lowering.loops.emitter import Place, Point, State
from actc.lowering.loops.kernels import view
from actc.lowering.loops.parameters import needs_scratch, start_body
from actc.passes.rewriter import blocks_of, body_ops
from actc.primitives.arithmetic import larger
from actc.primitives.term import Term, constant, terms, values_of

_CALL = 64
"""What a call counts as, in operations, besides its work."""
_SHORT_LOOP = 1 << 20
_LOWERED: dict[type, Any] = {stage.PushOp: vec.PushOp, stage.PopOp: vec.PopOp}


class DriverLoops:
    def __init__(self, driver: func.FuncOp) -> None:
        self.result, self.emitter, (self.workspace,) = start_body(driver, [buffer_type(U8)])
        self.builder, self.indices = self.emitter.builder, self.emitter.indices
        self.driver, self.kernels = driver, kernels_of(driver)
        self.shared_bytes, self.thread_bytes = kernel.attribute(driver, "memory")
        self.point = Point()
        """It knows the numbers, and the stacks."""
        self.exit: Term | None = None
        self.loops = 0
        self.own_part: Expr | None = None
        """In a loop that threads share, where this thread's part of the workspace begins."""
        self.stack_home = self.result
        self.from_data: set[str] = set()
        """The local sizes that no array's size bounds."""

    def number(self, value: SSAValue) -> Term:
        return self.point.known[value]

    def block(self, block: Block) -> None:
        for op in body_ops(block):
            self.builder.location = op.location
            self.operation(op)

    def operation(self, op: Operation) -> None:
        emitter, places = self.emitter, self.emitter.places
        match op:
            case stage.AllocOp():
                places[op.result] = Place(self.allocate(op))
            case stage.PartOp():
                places[op.result] = Place(view(emitter, places[op.operands[0]].memory, op.at, op.result))
            case stage.ReadOp():
                at, *when = emitter.resolve(op.expressions, op.indices, self.point)
                self.point.known[op.result] = emitter.load(op.array, at, tuple(when), steady=False)
            case stage.PutOp():
                at, *when = emitter.resolve(op.expressions, op.indices, self.point)
                emitter.store(self.number(op.operands[1]), op.operands[0], at, tuple(when), op.kind)
            case act.ElementwiseOp() | act.ConstantOp() | stage.PositionOp() | stage.GuardOp():
                emitter.value(op.result, self.point)
            case flow.SizeOp():
                self.indices.terms[op.defines] = larger(self.number(op.operands[0]), 0)
                formula = op.operands[0].owner
                if (
                    not isinstance(formula, stage.PositionOp)
                    or formula.operands
                    or self.from_data & formula.value.symbols
                ):
                    self.from_data.add(op.defines)
            case arr.CheckOp():
                self.builder.insert(arr.CheckOp, [self.number(op.operands[0]).value], (), op.properties)
                emitter.note_checked(self.number(op.operands[0]).value)
            case stage.ExitOp():
                condition = self.number(op.operands[0])
                self.exit = condition if self.exit is None else self.exit | condition
            case flow.StackOp():
                stack = self.lasting_stack(element_of(op.result.type))
                self.point.known[op.result] = Term(self.builder, stack)
                if self.loops:
                    self.builder.add(vec.ClearOp, [stack])
            case stage.PushOp() | stage.PopOp() | flow.ReleaseOp():
                self.use_stack(op)
            case func.CallOp():
                self.call(op)
            case stage.RepeatOp():
                self.repeat(op)
            case scf.IfOp():
                sides = [self.side(inner) for inner in blocks_of(op)]
                self.builder.insert(scf.IfOp, [self.number(op.cond).value], regions=sides)
            case _:
                raise OpError(op, f"{op.name} cannot stand in a driver")

    def allocate(self, op: stage.AllocOp) -> Term:
        count = count_of(op.result.type)
        if op.scope == "heap":
            return self.reserve(op.result, count)
        if op.scope == "local":
            type = buffer_type(element_of(op.result.type))
            return Term(self.builder, self.builder.add(vec.LocalOp, (), [type], count=count.offset)[0])
        return view(
            self.emitter,
            self.workspace,
            op.offset + (ZERO if self.own_part is None else self.own_part),
            op.result,
        )

    def lasting_stack(self, element: Element) -> SSAValue:
        """Its memory lasts for the whole call, so a loop asks for more only when it needs more."""
        with self.builder.back_in(self.stack_home):
            return self.builder.add(flow.StackOp, (), [StackType(element)])[0]

    def reserve(self, like: SSAValue, count: Expr, each_worker: bool = False) -> Term:
        element = element_of(like.type)
        operands = [self.lasting_stack(element), self.indices.value(count).value]
        (buffer,) = self.builder.add(vec.ReserveOp, operands, [buffer_type(element)], each_worker=each_worker)
        return Term(self.builder, buffer)

    def use_stack(self, op: Operation) -> None:
        operands: list[Term] = []
        for value in op.operands:
            if is_storage(value.type):
                operands += [self.emitter.places[value].memory, self.indices.value(count_of(value.type))]
            else:
                operands.append(self.number(value))
        kind = _LOWERED.get(type(op), type(op))
        for old, new in zip(
            op.results, self.builder.add(kind, values_of(operands), op.result_types), strict=True
        ):
            self.point.known[old] = Term(self.builder, new)

    def call(self, op: func.CallOp) -> None:
        callee = self.kernels[callee_of(op)]
        operands = [self.emitter.places[buffer].memory for buffer in op.operands]
        operands += [self.indices.value(symbol(name)) for name in kernel.attribute(callee, "sizes")]
        if needs_scratch(callee) and has_planned_scratch(callee, self.driver):
            start = self.shared_bytes if self.own_part is None else self.own_part
            operands.append(view(self.emitter, self.workspace, start, self.workspace.value))
            operands.append(self.indices.value(self.thread_bytes + THREAD_GAP))
        elif needs_scratch(callee):
            stride = kernel.attribute(callee, "memory")[-1] + THREAD_GAP
            operands += [
                self.reserve(self.workspace.value, stride, each_worker=True),
                self.indices.value(stride),
            ]
        self.builder.insert(func.CallOp, values_of(operands), (), op.properties)
        if self.loops:
            self.poll(kernel.attribute(callee, "cost")[0] + _CALL)

    def poll(self, operations: Expr) -> None:
        self.builder.add(vec.PollOp, [self.indices.value(operations).value])

    def is_brief(self, op: stage.RepeatOp) -> bool:
        """Whether a loop is scalar code with no more steps than an array has elements, so it need not poll."""
        if any(isinstance(inner, func.CallOp | stage.RepeatOp) for inner in op.body.walk()):
            return False
        return op.length.offset < _SHORT_LOOP and self.from_data.isdisjoint(op.length.symbols)

    def repeat(self, op: stage.RepeatOp) -> None:
        is_brief, operations = self.is_brief(op), expr(sum(1 for _ in op.walk()))
        outer_exit, self.exit = self.exit, None
        if op.length.offset >= _SHORT_LOOP or not self.from_data.isdisjoint(op.length.symbols):
            self.from_data.add(op.step)

        def one_step(step: Expr, _: State | None = None) -> None:
            self.indices.terms[op.step] = self.indices.value(step)
            self.loops += 1
            self.block(op.body)
            self.loops -= 1
            self.builder.location = op.location
            if not is_brief:
                self.poll(operations)

        def one_step_or_exit(arguments: Sequence[SSAValue]) -> list[SSAValue]:
            one_step(self.indices.counter(Term(self.builder, arguments[0])))
            return [(constant(self.builder, False, BOOL) if self.exit is None else self.exit).value]

        if op.exits:
            length = self.indices.value(op.length).value
            region = self.builder.region([I64.type], one_step_or_exit)
            (steps,) = self.builder.insert(vec.RepeatOp, [length], [I64.type], regions=[region])
            self.indices.terms[op.step] = Term(self.builder, steps)
        elif is_shared(op):
            self.share(op, one_step)
        else:
            self.emitter.loop(0, op.length, one_step)
        self.exit = outer_exit
        if is_brief and self.loops:
            self.poll(operations * (symbol(op.step) if op.exits else op.length))

    def share(self, op: stage.RepeatOp, one_step: Callable[[Expr, State], None]) -> None:
        def some_steps(arguments: Sequence[SSAValue]) -> list[SSAValue]:
            begin, end, worker = map(self.indices.counter, terms(self.builder, arguments))
            self.own_part = self.shared_bytes + worker * (self.thread_bytes + THREAD_GAP)
            self.stack_home = self.builder.block
            self.emitter.loop(begin, end, one_step)
            self.own_part, self.stack_home = None, self.result
            return []

        operands = values_of([self.indices.value(op.length), self.indices.value(op.cost)])
        region = self.builder.region([I64.type] * 3, some_steps, hoisting=Hoisting.NONE)
        self.builder.insert(vec.ParallelOp, operands, (), vec.ParallelOp.encode(drives=True), [region])
        if self.loops:
            self.poll(op.length * op.cost)

    def side(self, block: Block) -> Region:
        return self.builder.region((), lambda _: self.block(block) or [], scf.YieldOp, Hoisting.NONE)
