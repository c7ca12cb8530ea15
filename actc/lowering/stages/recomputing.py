"""`recompute-scores`: arranges that scores are used up where they are made, so that none is ever whole.

    %s = stage.product (q, k)                   %s = stage.product (q, k)
    ... forward pass, on %s                     ... forward pass, on %s
    ... later layers, and back          =>      ... later layers, and back
    ... reverse pass, on %s                     %t = stage.product (q, k)
                                                ... reverse pass, on %t

As in FlashAttention (Dao et al., 2022), only each row's maximum and sum wait for the reverse pass. A
product that sums over the scores' rows is marked `across`. No bit changes.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from xdsl.dialects import func, scf
from xdsl.ir import Block, Operation, Region, SSAValue

from actc.dialects import act, stage
from actc.dialects.kernel import Level
from actc.dialects.ranges import Ranges
from actc.dialects.symbolic import axes, by_axis, linearize
from actc.dialects.types import array_type, element_of
from actc.lowering.stages.facts import reads_in
from actc.lowering.stages.scores import Family, Role, families_in, span_of
from actc.passes.rewriter import FunctionPass, blocks_of, body_ops, inputs_of, remove_unused


def _put_scores_left(op: stage.StageOp) -> None:
    """Compute the transpose of the product instead, and then turn that."""
    assert op.parent
    batches, rows, columns, depth = op.domain
    batch, row, column, term = axes(4)
    swapped, element = by_axis((batch, column, row, term)), element_of(op.result.type)
    body = op.detach_region(0)
    for inner in body.block.ops:
        if isinstance(inner, stage.IndexingOp):
            inner.rewrite_expressions(lambda value: value.substitute(swapped))
    assert body.block.last_op
    body.block.last_op.operands = body.block.last_op.operands[::-1]
    turned = stage.ProductOp.create(
        result_types=[array_type(element, (batches, columns, rows))],
        properties=stage.ProductOp.encode(domain=(batches, columns, rows, depth)),
        regions=[body],
        location=op.location,
    )
    address = Ranges.of(op.domain[:3]).simplify(linearize((batch, column, row), turned.domain[:3]))
    read = stage.ReadOp.create(
        operands=turned.results, result_types=[element.type], properties=stage.ReadOp.encode(at=address)
    )
    back = stage.MapOp.create(
        result_types=op.result_types,
        properties=stage.MapOp.encode(domain=op.domain[:3]),
        regions=[Region(Block([read, act.YieldOp.create(operands=read.results)]))],
        location=op.location,
    )
    op.parent.insert_ops_before([turned, back], op)
    op.result.replace_all_uses_with(back.result)
    op.parent.erase_op(op)


def _passes(family: Family) -> list[list[stage.StageOp]]:
    """The stages that use scores up, in lists of which each can start only when the one before is over."""
    levels: dict[SSAValue, int] = {}
    passes: dict[int, list[stage.StageOp]] = defaultdict(list)
    for op in span_of(family):
        found = [levels[value] for value in inputs_of(op) if value in levels]
        if op not in family.uses and not found:
            continue
        level = max(found, default=0)
        if isinstance(op, stage.StageOp) and op in family.uses and not family.has_scores(op):
            passes[level].append(op)
        stays_in_tile = family.has_scores(op) or family.is_row_by_row(op)
        stays_in_tile |= op in family.uses and isinstance(op, stage.ReductionOp)
        levels |= dict.fromkeys(op.results, level if stays_in_tile else level + 1)
    return [passes[level] for level in sorted(passes)]


def _give_own_scores(users: list[stage.StageOp], family: Family) -> None:
    copies: dict[SSAValue, SSAValue] = {}

    def read_copies(user: stage.StageOp) -> None:
        assert user.parent
        for read in reads_in(user.body):
            maker = read.array.owner
            if isinstance(maker, stage.StageOp) and family.has_scores(maker):
                if read.array not in copies:
                    user.parent.insert_op_before(copy := maker.clone(), user)
                    copies[read.array] = copy.result
                    read_copies(copy)
                read.operands[0] = copies[read.array]

    for user in users:
        read_copies(user)


def _move_together(family: Family) -> None:
    """What stands among its stages goes before them, or if it needs them, after them."""
    span, later, needed = span_of(family), set[SSAValue](), set[SSAValue]()
    for op in span:
        if op in family.uses or not later.isdisjoint(inputs_of(op)):
            later.update(op.results)
    for op in reversed(span):
        if op in family.uses or not needed.isdisjoint(op.results):
            needed.update((*op.results, *inputs_of(op)))

    def place(op: Operation) -> int:
        if later.isdisjoint((*op.results, *inputs_of(op))):
            return 0
        return 2 if needed.isdisjoint(op.results) else 1

    block, following = span[0].parent, span[-1].next_op
    assert block and following
    for op in sorted(span, key=place):
        block.insert_op_before(block.detach_op(op), following)


def _recompute(block: Block) -> None:
    for op in body_ops(block):
        if isinstance(op, stage.RepeatOp | scf.IfOp):
            for inner in blocks_of(op):
                _recompute(inner)
    if not (families := families_in(block)):
        return
    for op in [op for family in families for op, use in family.uses.items() if use.is_right_factor]:
        _put_scores_left(op)
    for family in families_in(block):
        for op, use in family.uses.items():
            if use.role is Role.MULTIPLIES_COLUMNS:
                op.set(across=True)
        for users in _passes(family):
            _give_own_scores(users, family)
    remove_unused(block)
    for family in families_in(block):
        _move_together(family)


@dataclass(frozen=True)
class RecomputeScores(FunctionPass):
    """Compute attention's scores again for the reverse pass, so that they are never stored whole."""

    name = "recompute-scores"
    levels = (Level.STAGES,)

    def run(self, function: func.FuncOp) -> None:
        _recompute(function.body.block)
