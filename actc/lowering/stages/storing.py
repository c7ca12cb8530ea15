"""Which values of an array function are worth storing. All others are recomputed where they are read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeGuard

from xdsl.ir import Block, Operation, SSAValue

from actc.dialects import act, arr
from actc.dialects.base import yielded
from actc.dialects.types import shape_of
from actc.lowering.stages.facts import REDUCING_NEST_COST
from actc.passes.fuse import broadcasts, expands
from actc.passes.rewriter import body_ops
from actc.primitives.record import PRIMITIVES

_DEAR = 8
"""A value that costs more than this is stored rather than computed twice."""
_DEAR_IF_REPEATED = 2
_DEAR_IF_SPREAD = 120
"""Such a value is larger than all that it is made from, and may not fit in any memory."""
_DEEPEST = 40
_MOST_DIVISIONS = 40


@dataclass(frozen=True)
class _Recomputation:
    """What it takes to compute one element of a value that is not stored."""

    cost: int = 0
    depth: int = 0
    divisions: int = 1
    """By how much the maps on the way may multiply the divisions in an index."""
    is_spread: bool = False
    """Whether all the arrays that it reads are broadcast, as they are for pairs of points."""


def is_constant(value: SSAValue) -> bool:
    op = value.owner
    if isinstance(op, arr.GatherOp) and not op.map.conditions:
        op = op.operands[0].owner
    return isinstance(op, act.ConstantOp)


def _expands(op: arr.GatherOp) -> bool:
    return expands(op.map, shape_of(op.result.type), shape_of(op.operands[0].type))


def _is_broadcast(op: object) -> bool:
    return isinstance(op, arr.GatherOp) and broadcasts(op.map, shape_of(op.result.type))


def _is_reshape(op: arr.GatherOp) -> bool:
    return op.map.is_reshape(shape_of(op.result.type), shape_of(op.operands[0].type))


def needed_in_memory(block: Block) -> set[SSAValue]:
    """The values that a block yields or scatters into, and those that are only reshaped to be so."""
    needed: set[SSAValue] = set()

    def need(value: SSAValue) -> None:
        if isinstance(value.owner, Operation) and value.owner.parent is block and not is_constant(value):
            needed.add(value)

    for value in yielded(block):
        need(value)
    for op in reversed(body_ops(block)):
        is_needed_reshape = isinstance(op, arr.GatherOp) and op.result in needed and _is_reshape(op)
        if (is_needed_reshape or isinstance(op, arr.ScatterOp)) and op.operands[0].has_one_use():
            need(op.operands[0])
    return needed


def _is_sum(op: object) -> TypeGuard[act.ElementwiseOp]:
    return isinstance(op, act.ElementwiseOp) and op.primitive == "add"


def _has_shared_sum(value: SSAValue) -> bool:
    """Whether the value is a sum that is used twice, or adds further terms to one."""
    pending = [value]
    while pending:
        addend = pending.pop()
        if _is_sum(addend.owner):
            if not addend.has_one_use():
                return True
            pending += addend.owner.operands
    return False


def _is_residual_sum(op: Operation) -> bool:
    """Whether the op adds to a running sum, as each layer of a deep network does, and its reverse pass.

    Recomputed, that sum would have one more term in each layer, and no two layers would be alike.
    The answer compares no sizes: what is stored sets the order of later sums, which naming a size must keep.
    """
    if not _is_sum(op) or not all(shape_of(value.type) for value in op.operands):
        return False
    if any(map(_has_shared_sum, op.operands)):
        return True
    makers = [value.owner for value in op.operands]
    if any(map(_is_broadcast, makers)):
        return False
    sources = [maker.operands[0].owner if isinstance(maker, arr.GatherOp) else maker for maker in makers]
    return any(isinstance(source, arr.ContractOp) for source in sources)


class Storing:
    def __init__(self) -> None:
        self._recomputed: dict[SSAValue, _Recomputation] = {}

    def slice_of(self, argument: SSAValue, whole: SSAValue) -> None:
        if whole in self._recomputed:
            self._recomputed[argument] = self._recomputed[whole]

    def is_worth_storing(self, op: Operation) -> bool:
        """Asked once for each op, in order. A value for which the answer is no counts as recomputed."""
        value = op.results[0]
        inputs = [self._recomputed.get(operand, _Recomputation()) for operand in op.operands]
        own_cost = PRIMITIVES[op.primitive].cost if isinstance(op, act.ElementwiseOp) else 0
        cost = own_cost + sum(known.cost for known in inputs)
        depth = 1 + max((known.depth for known in inputs), default=0)
        divisions = max((known.divisions for known in inputs), default=1)
        if isinstance(op, arr.GatherOp):
            divisions *= 1 + op.map.divisions
        users = {use.operation for use in value.uses}
        arrays = [known for known, operand in zip(inputs, op.operands, strict=True) if shape_of(operand.type)]
        is_spread = _is_broadcast(op) or (bool(arrays) and all(known.is_spread for known in arrays))

        if cost > REDUCING_NEST_COST and any(isinstance(user, arr.ReduceOp) for user in users):
            return True
        if isinstance(op, arr.GatherOp) and _expands(op):
            cost = min(cost, 1)  # Its source is cheap, or stored, and it is larger than that.
        elif depth > _DEEPEST or _would_nest_too_many_divisions(divisions, users):
            return True
        elif shape_of(value.type) and _is_dear_to_share(op, cost, users, is_spread):
            return True
        if not shape_of(value.type):
            cost = 0  # A scalar is computed outside all loops.
        self._recomputed[value] = _Recomputation(cost, depth, divisions, is_spread)
        return False


def _would_nest_too_many_divisions(divisions: int, users: set[Operation]) -> bool:
    gathers = (user for user in users if isinstance(user, arr.GatherOp))
    return divisions > 1 and any(divisions * (1 + user.map.divisions) > _MOST_DIVISIONS for user in gathers)


def _is_dear_to_share(op: Operation, cost: int, users: set[Operation], is_spread: bool) -> bool:
    def repeats(user: Operation) -> bool:
        is_expanded = isinstance(user, arr.GatherOp) and user.operands[0] is op.results[0] and _expands(user)
        return is_expanded or user.parent is not op.parent

    if cost > _DEAR_IF_REPEATED and any(map(repeats, users)):
        return True
    return len(users) > 1 and (cost > (_DEAR_IF_SPREAD if is_spread else _DEAR) or _is_residual_sum(op))
