"""`bufferize`: gives each array its memory. It copies nothing, since `insert-copies` has.

    func.func @f(%x: !arr.array<f32[n]>) -> ...         func.func @f(%x: !stage.buffer<f32[n]>, %result: ...)
      %a = func.call @kernel0(%x)               =>        %a = stage.alloc
      %b = func.call @kernel1(%a)                         func.call @kernel0(%x, %a)
      func.return %b                                      func.call @kernel1(%a, %result)

An update shares its base's memory. What a block yields is computed where its owner wants it. A loop's
carry stays in place if a step only updates it, and else alternates between two halves of a buffer.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from xdsl.dialects import func, scf
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from actc.dialects import act, arr, flow, kernel, stage
from actc.dialects.base import Hoisting, OpError, yielded
from actc.dialects.builder import Builder
from actc.dialects.kernel import Level
from actc.dialects.ranges import SIZES
from actc.dialects.symbolic import ZERO, Expr, symbol
from actc.dialects.types import count_of, element_of, is_scalar, storage_type
from actc.lowering.buffers.signatures import Signature, bufferize_kernel, storage_for
from actc.lowering.drivers import DriverPass, callee_of, kernels_of
from actc.lowering.stages.origins import LastUses, Origins
from actc.passes.rewriter import blocks_of, body_ops, replace_body

_ON_NUMBERS = (
    *(act.ElementwiseOp, act.ConstantOp, stage.PositionOp, stage.GuardOp, stage.ExitOp),
    *(arr.CheckOp, flow.SizeOp, flow.StackOp, flow.ReleaseOp),
)


def _needs_copy(op: Operation) -> OpError:
    return OpError(op, "an array here needs memory of its own; run insert-copies before fuse-stages")


def _sink_to_sizes(block: Block) -> None:
    """Move each buffer that was made early to after the sizes that it uses."""
    ops = list(block.ops)
    places = {op.defines: at for at, op in enumerate(ops) if isinstance(op, flow.SizeOp)}
    for at, op in reversed(list(enumerate(ops))) if places else ():
        if isinstance(op, stage.AllocOp | stage.PartOp):
            last = max((places.get(name, -1) for name in flow.sizes_used(op)), default=-1)
            if last > at:
                block.insert_op_after(block.detach_op(op), ops[last])


class _Bufferizer:
    def __init__(self, builder: Builder, signatures: dict[str, Signature]) -> None:
        self.builder, self.signatures = builder, signatures
        self.origins = Origins()
        self.homes: dict[SSAValue, SSAValue] = {}
        """The buffer of each origin."""
        self.numbers: dict[SSAValue, SSAValue] = {}
        """The new value of each number, and of each stack."""

    def find_origins(self, block: Block, given: Collection[SSAValue] = ()) -> None:
        last_uses = LastUses(block, given)
        for op in body_ops(block):
            for inner in blocks_of(op):
                self.find_origins(inner, last_uses.given_to(op))
            if isinstance(op, scf.IfOp):
                self.origins.note_branch(op, last_uses.given_to(op))
                continue
            if isinstance(op, stage.PutOp):
                overwritten = [op.operands[0]]
                self.origins.continues(op.result, op.operands[0])
            elif isinstance(op, func.CallOp):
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
                case stage.PutOp():
                    operands = [self.buffer(op.operands[0]), *(self.numbers[x] for x in op.operands[1:])]
                    self.builder.insert(stage.PutOp, operands, (), op.properties)
                case stage.ReadOp():
                    self.copy(op, [self.buffer(op.array), *(self.numbers[x] for x in op.indices)])
                case stage.PushOp() if not is_scalar(op.operands[1].type):
                    self.copy(op, [self.numbers[op.operands[0]], self.buffer(op.operands[1])])
                case stage.PopOp() if not is_scalar(op.result.type):
                    self.builder.add(stage.PopOp, [self.numbers[op.operands[0]], self.buffer(op.result)])
                case stage.EmptyOp():
                    self.buffer(op.result)
                case _ if isinstance(op, (*_ON_NUMBERS, stage.PushOp, stage.PopOp)):
                    if not all(value in self.numbers for value in op.operands):
                        raise OpError(op, f"in a driver, {op.name} takes numbers; use stage.read")
                    self.copy(op, [self.numbers[value] for value in op.operands])
                case _:
                    raise OpError(op, f"{op.name} cannot stand in a driver")
        _sink_to_sizes(self.builder.block)
        return []

    def copy(self, op: Operation, operands: Sequence[SSAValue]) -> None:
        results = self.builder.insert(type(op), operands, op.result_types, op.properties)
        self.numbers.update(zip(op.results, results, strict=True))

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
        independent = loop.independent and not doubles
        properties = stage.RepeatOp.encode(length=loop.length, step=loop.step, independent=independent)
        self.builder.insert(stage.RepeatOp, (), (), properties, [region])
        for at, both in doubles.items():
            steps = step if loop.exits else loop.length
            self.homes[loop.results[at]] = self.half(both, loop.results[at].type, steps)

    def branch(self, op: scf.IfOp) -> None:
        outputs = [self.buffer(result) for result in op.results]

        def side(block: Block) -> Region:
            return self.builder.region((), lambda _: self.block(block, outputs), scf.YieldOp, Hoisting.NONE)

        self.builder.insert(scf.IfOp, [self.numbers[op.cond]], regions=[*map(side, blocks_of(op))])


@dataclass(frozen=True)
class Bufferize(DriverPass):
    """Give each array a buffer. An update shares its base's, and results are computed in place."""

    name = "bufferize"
    levels = (Level.KERNELS,)

    def run(self, function: func.FuncOp) -> None:
        signatures = {name: bufferize_kernel(outlined) for name, outlined in kernels_of(function).items()}
        old, written = function.body.block, kernel.attribute(function, "writes")
        results = yielded(old)[: len(yielded(old)) - len(written)]
        block = Block(arg_types=[storage_for(value.type) for value in (*old.args, *results)])
        bufferizer = _Bufferizer(Builder(block), signatures)
        for argument, buffer in zip(old.args, block.args, strict=False):
            buffer.name_hint = argument.name_hint
            bufferizer.homes[argument] = buffer
        bufferizer.find_origins(old)
        bufferizer.block(old, [*block.args[len(old.args) :], *(block.args[at] for at in written)])
        block.add_op(func.ReturnOp())
        kernel.annotate(function, outputs=len(results))
        replace_body(function, block)
        kernel.set_level(function, Level.BUFFERS)
