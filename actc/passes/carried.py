"""What the steps of a loop do with an array that it carries."""

from __future__ import annotations

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue

from actc.dialects import act, arr, flow
from actc.dialects.base import yielded
from actc.dialects.symbolic import Expr, Shape, axis, is_size, symbol
from actc.dialects.types import shape_of
from actc.passes.rewriter import blocks_of

Access = arr.GatherOp | arr.ScatterOp


def _joined_with(user: Operation, at: int) -> list[SSAValue]:
    """The values that must be versions of one array, if the user's operand is."""
    holder = user if isinstance(user, flow.LoopOp) else user.parent_op()
    if isinstance(holder, flow.LoopOp):
        return [holder.operands[at], holder.body.args[at], holder.nexts[at], holder.results[at]]
    assert holder
    return [holder.results[at], *(yielded(side)[at] for side in blocks_of(holder))]


def accesses_to(loop: flow.LoopOp, at: int) -> list[Access] | None:
    """All that a step does with a carry, if it only reads and writes its elements."""
    versions, accesses = list[SSAValue]([loop.body.args[at]]), list[Access]()
    made, joined = {versions[0]}, {loop.nexts[at]}
    for version in versions:
        for use in version.uses:
            user, found = use.operation, list[SSAValue]()
            if isinstance(user, Access) and use.index == 0:
                accesses.append(user)
                found = [user.result] if isinstance(user, arr.ScatterOp) else []
            elif user is loop.body.last_op and use.index == at:
                continue
            elif isinstance(user, flow.LoopOp | act.YieldOp | scf.YieldOp) and user is not loop.body.last_op:
                group = _joined_with(user, use.index)
                joined.update(group)
                found = group[1::2] if len(group) == 4 else group[:1]
            else:
                return None
            versions += [value for value in found if value not in made]
            made.update(found)
    return accesses if joined <= made else None


def own_part(loop: flow.LoopOp, accesses: list[Access], step: str) -> dict[int, Expr] | None:
    """The position, on some axes, that all a step's accesses share, if no other step has the same."""
    inner_sizes = flow.local_sizes(loop) - {step}
    fixed = {
        place: position
        for place, position in enumerate(accesses[0].map.results)
        if all(is_size(name) and name not in inner_sizes for name in position.symbols)
        and all(op.map.results[place] == position for op in accesses)
    }
    strides = (position.stride(step) for position in fixed.values())
    return fixed if any(x is not None and x.is_constant and x != 0 for x in strides) else None


def domain_of(access: Access) -> Shape:
    return shape_of((access.operands[1] if isinstance(access, arr.ScatterOp) else access.result).type)


def _has_own_tile(accesses: list[Access], step: str) -> bool:
    """Whether, on some axis, all a step's accesses are to the same run, and the next step's lies after it."""
    for positions in zip(*(op.map.results for op in accesses), strict=True):
        length = positions[0].stride(step)
        if length is None or not length.is_constant or positions[0] != length * symbol(step) + axis(0):
            continue
        if len(set(positions)) == 1 and all(domain_of(op)[0] == length for op in accesses):
            return True
    return False


def has_independent_steps(loop: flow.LoopOp, step: str) -> bool:
    """`step` is a size that differs for each."""
    found = (accesses_to(loop, at) for at in range(len(loop.operands)))
    return not loop.exits and all(
        accesses and (own_part(loop, accesses, step) or _has_own_tile(accesses, step)) for accesses in found
    )


def only_writes(loop: flow.LoopOp) -> bool:
    """Whether a step's work does not depend on what it carries."""
    found = (accesses_to(loop, at) for at in range(len(loop.operands)))
    return all(
        accesses and all(isinstance(op, arr.ScatterOp) and op.parent is loop.body for op in accesses)
        for accesses in found
    )
