"""`insert-copies`: copies an array where its memory cannot be taken over, so that `bufferize` need not.

    %y = stage.update %x ...        =>      %0 = stage.map { stage.read %x }
                                            %y = stage.update %0 ...

An update and a loop overwrite their operands, so nothing may read those afterwards. What a block
yields is computed straight into memory that the block's owner chooses, or into the argument that it replaces. The copies are stages, and
fuse like any other.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from xdsl.dialects import func, scf
from xdsl.ir import Block, Operation, Region, SSAValue

from actc.dialects import act, kernel, stage
from actc.dialects.base import yielded
from actc.dialects.builder import block_of
from actc.dialects.kernel import Level
from actc.dialects.symbolic import Shape
from actc.dialects.types import count_of, element_of, shape_of
from actc.lowering.stages.facts import row_major
from actc.lowering.stages.origins import LastUses, Origins
from actc.passes.rewriter import FunctionPass, blocks_of, body_ops


def _domain_for_copy(value: SSAValue) -> Shape:
    """That of the stage which made the value, if it can be, so that the two share a loop."""
    if isinstance(value.owner, stage.MapOp | stage.FoldOp):
        return value.owner.domain
    return tuple(size for size in shape_of(value.type) if size != 1)


def _reading(value: SSAValue, domain: Shape, user: Operation) -> Region:
    read = stage.ReadOp.create(
        operands=[value],
        result_types=[element_of(value.type).type],
        properties=stage.ReadOp.encode(at=row_major(domain)),
        location=value.owner.location if isinstance(value.owner, Operation) else user.location,
    )
    return Region(Block([read, act.YieldOp.create(operands=read.results)]))


def _copy_operand(user: Operation, at: int) -> None:
    user.operands[at] = _copy_of(user.operands[at], user)


def _copy_of(value: SSAValue, user: Operation) -> SSAValue:
    assert user.parent
    if count_of(value.type) == 0 or isinstance(value.owner, stage.EmptyOp):
        copy = stage.EmptyOp.create(result_types=[value.type])
    else:
        domain = _domain_for_copy(value)
        body = _reading(value, domain, user)
        properties = stage.MapOp.encode(domain=domain)
        location = next(iter(body.ops)).location
        copy = stage.MapOp.create(
            result_types=[value.type], properties=properties, regions=[body], location=location
        )
    user.parent.insert_op_before(copy, user)
    return copy.result


def _copy_into(destination: SSAValue, user: Operation, at: int) -> None:
    value = user.operands[at]
    assert user.parent
    domain = _domain_for_copy(value)
    body = _reading(value, domain, user)
    copy = stage.UpdateOp.create(
        operands=[destination],
        result_types=[destination.type],
        properties=stage.UpdateOp.encode(domain=domain, kind="set", at=row_major(domain), unique=True),
        regions=[body],
        location=next(iter(body.ops)).location,
    )
    user.parent.insert_op_before(copy, user)
    user.operands[at] = copy.result


def _latest(block: Block, origins: Origins, value: SSAValue) -> SSAValue:
    """What is last in the value's memory, in a block that may overwrite it."""
    results = (result for op in block.ops for result in op.results)
    return [value, *(result for result in results if origins[result] is origins[value])][-1]


def _meet_in_place(branch: scf.IfOp, origins: Origins, given: Collection[SSAValue]) -> None:
    """Where one side updates an array and the other makes a new one, the other pays for the copy."""
    sides = blocks_of(branch)
    for value in given if len(sides) == 2 else ():
        places = [
            [at for at, x in enumerate(yielded(side)) if origins[x] is origins[value]] for side in sides
        ]
        if sorted(map(len, places)) != [0, 1] or count_of(value.type) == 0:
            continue
        other, (at,) = sides[bool(places[0])], places[0] + places[1]
        if other.last_op and block_of(origins[yielded(other)[at]]) is other:
            _copy_into(destination := _latest(other, origins, value), other.last_op, at)
            origins.continues(yielded(other)[at], destination)


def _copy_what_is_used_up(branch: scf.IfOp, origins: Origins, given: Collection[SSAValue]) -> None:
    """A branch overwrites only the arrays whose memory it passes on, since a result may go there later."""
    inside, passed_on = set(branch.walk()), {origins[result] for result in branch.results}
    for value in (value for value in given if origins[value] not in passed_on):
        uses = [use for use in value.uses if use.operation in inside]
        if any(_overwrites(use.operation, use.index) for use in uses):
            copy = _copy_of(value, branch)
            for use in uses:
                use.operation.operands[use.index] = copy


def _overwrites(op: Operation, at: int) -> bool:
    return isinstance(op, stage.RepeatOp) or (isinstance(op, stage.UpdateOp | stage.PutOp) and at == 0)


def _copy_what_is_overwritten(block: Block, origins: Origins, given: Collection[SSAValue] = ()) -> None:
    last_uses = LastUses(block, given)
    for op in body_ops(block):
        if isinstance(op, stage.RepeatOp | scf.IfOp):
            for inner in blocks_of(op):
                _copy_what_is_overwritten(inner, origins, last_uses.given_to(op))
        if isinstance(op, scf.IfOp):
            _meet_in_place(op, origins, last_uses.given_to(op))
            origins.note_branch(op, last_uses.given_to(op))
            _copy_what_is_used_up(op, origins, last_uses.given_to(op))
            homes = [None if origins[result] is result else origins[result] for result in op.results]
            for inner in blocks_of(op):
                _copy_what_is_yielded(inner, origins, homes)
        elif isinstance(op, stage.RepeatOp):
            stacks = [None] * (len(op.results) - len(op.operands))
            _copy_what_is_yielded(op.body, origins, [*op.body.args, *stacks])
            for at, value in enumerate(op.operands):
                in_place = origins.is_carried_in_place(op, at)
                can_move = in_place or origins.can_be_placed(value, block)
                if not (last_uses.may_overwrite(op, value) and can_move):
                    _copy_operand(op, at)
                if in_place:
                    origins.continues(op.results[at], op.operands[at])
        elif isinstance(op, stage.UpdateOp | stage.PutOp):
            if not last_uses.may_overwrite(op, op.operands[0]):
                _copy_operand(op, 0)
            origins.continues(op.result, op.operands[0])


def _copy_what_is_yielded(block: Block, origins: Origins, homes: Sequence[SSAValue | None]) -> None:
    """A value that is in its home already stays there."""
    terminator, placed = block.last_op, set[SSAValue]()
    assert terminator
    for at, (value, home) in enumerate(zip(yielded(block), homes, strict=True)):
        if origins[value] is not home:
            if origins[value] in placed or not origins.can_be_placed(value, block):
                _copy_operand(terminator, at)
            placed.add(origins[value])


def _copy_results(function: func.FuncOp, origins: Origins) -> None:
    """The last results go into arguments, once all that is in those has been read."""
    block, written = function.body.block, kernel.written_arguments(function)
    terminator, first = block.last_op, len(yielded(block)) - len(written)
    assert terminator
    homes = [origins[value] for value in yielded(block)[first:]]
    homes = [
        None if home in written and home is not own else home
        for home, own in zip(homes, written, strict=True)
    ]
    _copy_what_is_yielded(block, origins, [*[None] * first, *homes])
    for at, argument in enumerate(written, first):
        if origins[terminator.operands[at]] is argument:
            continue
        if count_of(argument.type) == 0:
            terminator.operands[at] = _latest(block, origins, argument)
        else:
            _copy_into(_latest(block, origins, argument), terminator, at)


def _note_whole_copies(function: func.FuncOp) -> None:
    """A strided argument's memory has gaps, which a copy that is stored back would overwrite."""
    made = {op.result.type for op in function.walk() if isinstance(op, stage.MapOp | stage.FoldOp)}
    written = kernel.written_arguments(function)
    if copied := tuple(number for number, argument in enumerate(written) if argument.type in made):
        kernel.annotate(function, copied=copied)


@dataclass(frozen=True)
class InsertCopies(FunctionPass):
    """Copy each array that an update, a loop or a result needs for itself, unless it is free to take."""

    name = "insert-copies"
    levels = (Level.STAGES,)

    def run(self, function: func.FuncOp) -> None:
        origins = Origins()
        _copy_what_is_overwritten(function.body.block, origins)
        _copy_results(function, origins)
        _note_whole_copies(function)
