"""`bufferize`: gives each array its memory. It copies nothing, since `insert-copies` has.

    func.func @f(%x: !arr.array<f32[n]>) -> ...         func.func @f(%x: !stage.buffer<f32[n]>, %result: ...)
      %a = func.call @kernel0(%x)               =>        %a = stage.alloc
      %b = func.call @kernel1(%a)                         func.call @kernel0(%x, %a)
      func.return %b                                      func.call @kernel1(%a, %result)

An update shares its base's memory. What a block yields is computed where its owner wants it. A loop's
carry stays in place if a step only updates it, and else alternates between two halves of a buffer.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects import func, scf
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from actc.dialects import arr, kernel, stage
from actc.dialects.base import Hoisting, OpError, yielded
from actc.dialects.builder import Builder
from actc.dialects.kernel import Level
from actc.dialects.ranges import SIZES
from actc.dialects.symbolic import ZERO, Expr, symbol
from actc.dialects.types import count_of, element_of, storage_type
from actc.lowering.buffers.signatures import Signature, bufferize_kernel, storage_for
from actc.lowering.drivers import DriverPass, callee_of, kernels_of
from actc.lowering.stages.origins import LastUses, Origins
from actc.passes.rewriter import blocks_of, body_ops, replace_body


def _needs_copy(op: Operation) -> OpError:
    return OpError(op, "an array here needs memory of its own; run insert-copies before fuse-stages")


class _Bufferizer:
    def __init__(self, builder: Builder, signatures: dict[str, Signature]) -> None:
        self.builder, self.signatures = builder, signatures
        self.origins = Origins()
        self.homes: dict[SSAValue, SSAValue] = {}
        """The buffer of each origin, and the new value of each number that the driver reads."""

    def find_origins(self, block: Block) -> None:
        last_uses = LastUses(block)
        for op in body_ops(block):
            for inner in blocks_of(op):
                self.find_origins(inner)
            if isinstance(op, func.CallOp):
                signature = self.signatures[callee_of(op)]
                overwritten = [op.operands[at] for at in signature.updated]
                for result, at in zip(op.results, signature.results, strict=True):
                    if at < len(overwritten):
                        self.origins.continues(result, overwritten[at])
            elif isinstance(op, stage.RepeatOp):
                overwritten = list(op.operands)
                for at, start in enumerate(op.operands):
                    if self.origins.is_carried_in_place(op, at):
                        self.origins.continues(op.results[at], start)
            else:
                continue
            if not all(last_uses.may_overwrite(op, value) for value in overwritten):
                raise _needs_copy(op)

    def allocate(self, type: Attribute) -> SSAValue:
        return self.builder.add(stage.AllocOp, (), [type])[0]

    def part(self, whole: SSAValue, like: Attribute, position: Expr) -> SSAValue:
        """One of the equal parts of a buffer."""
        return self.builder.add(stage.PartOp, [whole], [storage_for(like)], at=position * count_of(like))[0]

    def half(self, both: SSAValue, like: Attribute, step: Expr) -> SSAValue:
        return self.part(both, like, step - 2 * SIZES.floordiv(step, 2))

    def buffer(self, value: SSAValue) -> SSAValue:
        origin = self.origins[value]
        if origin not in self.homes:
            self.homes[origin] = self.allocate(storage_for(value.type))
        return self.homes[origin]

    def place(self, value: SSAValue, home: SSAValue, user: Operation) -> None:
        origin = self.origins[value]
        assert user.parent
        if self.homes.get(origin) is home:
            return
        if origin in self.homes or not self.origins.can_be_placed(value, user.parent):
            raise _needs_copy(user)
        self.homes[origin] = home

    def block(self, block: Block, outputs: Sequence[SSAValue]) -> list[SSAValue]:
        assert block.last_op
        for value, home in zip(yielded(block), outputs, strict=True):
            self.place(value, home, block.last_op)
        ops = body_ops(block)
        doubles = {op: self.double_buffers(op) for op in ops if isinstance(op, stage.RepeatOp)}
        for op in ops:
            self.builder.location = op.location
            match op:
                case func.CallOp():
                    self.call(op)
                case stage.RepeatOp():
                    self.repeat(op, doubles[op])
                case scf.IfOp():
                    self.branch(op)
                case stage.ReadOp():
                    operands = [self.buffer(op.array)]
                    (number,) = self.builder.insert(stage.ReadOp, operands, op.result_types, op.properties)
                    self.homes[op.result] = number
                case arr.CheckOp():
                    self.builder.add(arr.CheckOp, [self.homes[op.operands[0]]], code=op.code)
                case stage.EmptyOp():
                    self.buffer(op.result)
                case _:
                    raise OpError(op, f"{op.name} cannot stand in a driver")
        return []

    def call(self, op: func.CallOp) -> None:
        signature = self.signatures[callee_of(op)]
        operands = [self.buffer(op.operands[at]) for at in (*signature.read, *signature.updated)]
        results = dict(zip(signature.results, op.results, strict=True))
        for at, type in enumerate(signature.fresh, len(signature.updated)):
            operands.append(self.buffer(results[at]) if at in results else self.allocate(type))
        self.builder.insert(func.CallOp, operands, (), op.properties)

    def double_buffers(self, loop: stage.RepeatOp) -> dict[int, SSAValue]:
        """For each carry that does not stay in place, a buffer whose first half gets its start."""
        doubles: dict[int, SSAValue] = {}
        for at, start in enumerate(loop.operands):
            if not self.origins.is_carried_in_place(loop, at):
                doubles[at] = self.allocate(storage_type(element_of(start.type), 2 * count_of(start.type)))
                self.place(start, self.half(doubles[at], start.type, ZERO), loop)
        return doubles

    def repeat(self, loop: stage.RepeatOp, doubles: dict[int, SSAValue]) -> None:
        step, carries = symbol(loop.step), len(loop.operands)
        position = loop.length - 1 - step if loop.reverse else step
        starts = [self.buffer(start) for start in loop.operands]
        stacks = [self.buffer(result) for result in loop.results[carries:]]

        def one_step(_: Sequence[SSAValue]) -> list[SSAValue]:
            outputs: list[SSAValue] = []
            for at, argument in enumerate(loop.body.args):
                if at in doubles:
                    self.homes[argument] = self.half(doubles[at], argument.type, step)
                    outputs.append(self.half(doubles[at], argument.type, step + 1))
                else:
                    self.homes[argument] = starts[at]
                    outputs.append(starts[at])
            for stack, value in zip(stacks, yielded(loop.body)[carries:], strict=True):
                outputs.append(self.part(stack, value.type, position))
            return self.block(loop.body, outputs)

        region = self.builder.region((), one_step, hoisting=Hoisting.NONE)
        self.builder.location = loop.location
        properties = stage.RepeatOp.encode(length=loop.length, step=loop.step)
        self.builder.insert(stage.RepeatOp, (), (), properties, [region])
        for at, both in doubles.items():
            self.homes[loop.results[at]] = self.half(both, loop.results[at].type, loop.length)

    def branch(self, op: scf.IfOp) -> None:
        outputs = [self.buffer(result) for result in op.results]

        def side(block: Block) -> Region:
            return self.builder.region((), lambda _: self.block(block, outputs), scf.YieldOp, Hoisting.NONE)

        self.builder.insert(scf.IfOp, [self.homes[op.cond]], regions=[*map(side, blocks_of(op))])


@dataclass(frozen=True)
class Bufferize(DriverPass):
    """Give each array a buffer. An update shares its base's, and results are computed in place."""

    name = "bufferize"
    levels = (Level.KERNELS,)

    def run(self, function: func.FuncOp) -> None:
        signatures = {name: bufferize_kernel(outlined) for name, outlined in kernels_of(function).items()}
        old = function.body.block
        block = Block(arg_types=[storage_for(value.type) for value in (*old.args, *yielded(old))])
        bufferizer = _Bufferizer(Builder(block), signatures)
        for argument, buffer in zip(old.args, block.args, strict=False):
            buffer.name_hint = argument.name_hint
            bufferizer.homes[argument] = buffer
        bufferizer.find_origins(old)
        bufferizer.block(old, block.args[len(old.args) :])
        block.add_op(func.ReturnOp())
        kernel.annotate(function, outputs=len(yielded(old)))
        replace_body(function, block)
        kernel.set_level(function, Level.BUFFERS)
