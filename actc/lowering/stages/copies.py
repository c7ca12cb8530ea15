"""`insert-copies`: copies an array where its memory cannot be taken over, so that `bufferize` need not.

    %y = stage.update %x ...        =>      %0 = stage.map { stage.read %x }
                                            %y = stage.update %0 ...

An update and a loop overwrite their operands, so nothing may read those afterwards. What a block
yields is computed straight into memory that the block's owner chooses. The copies are stages, and
fuse like any other.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import func, scf
from xdsl.ir import Block, Operation, Region, SSAValue

from actc.dialects import act, stage
from actc.dialects.kernel import Level
from actc.dialects.symbolic import Shape
from actc.dialects.types import count_of, element_of, shape_of
from actc.lowering.stages.facts import row_major
from actc.lowering.stages.origins import LastUses, Origins
from actc.passes.rewriter import FunctionPass, blocks_of


def _domain_for_copy(value: SSAValue) -> Shape:
    """That of the stage which made the value, if it can be, so that the two share a loop."""
    if isinstance(value.owner, stage.MapOp | stage.FoldOp):
        return value.owner.domain
    return tuple(size for size in shape_of(value.type) if size != 1)


def _copy_operand(user: Operation, at: int) -> None:
    value = user.operands[at]
    assert user.parent
    location = value.owner.location if isinstance(value.owner, Operation) else user.location
    if count_of(value.type) == 0 or isinstance(value.owner, stage.EmptyOp):
        copy = stage.EmptyOp.create(result_types=[value.type])
    else:
        domain = _domain_for_copy(value)
        read = stage.ReadOp.create(
            operands=[value],
            result_types=[element_of(value.type).type],
            properties=stage.ReadOp.encode(at=row_major(domain)),
            location=location,
        )
        copy = stage.MapOp.create(
            result_types=[value.type],
            properties=stage.MapOp.encode(domain=domain),
            regions=[Region(Block([read, act.YieldOp.create(operands=read.results)]))],
            location=location,
        )
    user.parent.insert_op_before(copy, user)
    user.operands[at] = copy.result


def _insert_copies(block: Block, origins: Origins) -> None:
    last_uses = LastUses(block)
    *ops, terminator = block.ops
    for op in ops:
        if isinstance(op, stage.RepeatOp | scf.IfOp):
            for inner in blocks_of(op):
                _insert_copies(inner, origins)
        if not isinstance(op, stage.RepeatOp | stage.UpdateOp):
            continue
        for at, value in enumerate(op.operands):
            in_place = isinstance(op, stage.UpdateOp) or origins.is_carried_in_place(op, at)
            if not (last_uses.may_overwrite(op, value) and (in_place or origins.can_be_placed(value, block))):
                _copy_operand(op, at)
            if in_place:
                origins.continues(op.results[at], op.operands[at])

    owner, placed = block.parent_op(), set[SSAValue]()
    for at, value in enumerate(terminator.operands):
        is_carry = isinstance(owner, stage.RepeatOp) and at < len(owner.operands)
        if is_carry and origins[value] is block.args[at]:
            continue
        if origins[value] in placed or not origins.can_be_placed(value, block):
            _copy_operand(terminator, at)
        placed.add(origins[value])


@dataclass(frozen=True)
class InsertCopies(FunctionPass):
    """Copy each array that an update, a loop or a result needs for itself, unless it is free to take."""

    name = "insert-copies"
    levels = (Level.STAGES,)

    def run(self, function: func.FuncOp) -> None:
        _insert_copies(function.body.block, Origins())
