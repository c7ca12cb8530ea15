"""`join-accesses`: makes one op of the loads, or the stores, that are neighbours in each lane.

    %x = vec.load %p, %true, %i at(2 * v0)
    %y = vec.load %p, %true, %i at(2 * v0 + 1)      =>      %x, %y = vec.load_adjacent %p, %true, %i at(2 * v0)

Each alone would go lane by lane. Together they are whole registers, and some shuffles.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.ir import Block, Operation, SSAValue

from actc.dialects import act, vec
from actc.dialects.kernel import Level
from actc.dialects.symbolic import Operand
from actc.passes.rewriter import FunctionPass, body_ops


def _place(op: vec.AccessOp) -> Sequence[SSAValue]:
    """The buffer, the mask and the indices."""
    return op.operands[1:] if isinstance(op, vec.StoreOp) else op.operands


def _is_strided(op: vec.AccessOp, lane: SSAValue) -> bool:
    _, mask, *indices = _place(op)
    if act.constant_of(mask) is not True or lane not in indices:
        return False
    others_are_steady = all(index is lane or not _depends(index, lane) for index in indices)
    return others_are_steady and op.at.stride(Operand.at(indices.index(lane))) not in (None, -1, 0, 1)


def _depends(value: SSAValue, lane: SSAValue) -> bool:
    assert isinstance(lane.owner, Block)
    pending, seen = [value], {value}
    while pending:
        op = pending.pop().owner
        if isinstance(op, Operation) and lane.owner.is_ancestor(op):
            pending += set(op.operands) - seen
            seen.update(op.operands)
    return lane in seen


def _runs(accesses: list[vec.AccessOp]) -> Iterator[list[vec.AccessOp]]:
    """Those with consecutive addresses."""
    run: list[vec.AccessOp] = []
    for op in sorted(accesses, key=lambda op: op.at.offset):
        if run and (op.at.offset != run[-1].at.offset + 1 or len(run) == vec.LONGEST_RECORD):
            yield run
            run = []
        run.append(op)
    yield run


def _join_loads(run: list[vec.AccessOp], earliest: Operation) -> None:
    types = [op.result.type for op in run]
    joined = vec.LoadAdjacentOp.create(
        operands=run[0].operands, result_types=types, properties=run[0].properties, location=earliest.location
    )
    assert earliest.parent
    earliest.parent.insert_op_before(joined, earliest)
    for op, value in zip(run, joined.results, strict=True):
        op.result.replace_all_uses_with(value)


def _join_stores(run: list[vec.AccessOp], latest: Operation) -> None:
    joined = vec.StoreAdjacentOp.create(
        operands=[*(op.operands[0] for op in run), *_place(run[0])],
        properties=vec.StoreAdjacentOp.encode(at=run[0].at, count=len(run)),
        location=latest.location,
    )
    assert latest.parent
    latest.parent.insert_op_before(joined, latest)


def _join_in(block: Block, lane: SSAValue) -> None:
    ops = body_ops(block)
    order = {op: at for at, op in enumerate(ops)}
    accesses = [op for op in block.walk() if isinstance(op, vec.LoadOp | vec.StoreOp)]
    families: dict[Hashable, list[vec.AccessOp]] = defaultdict(list)
    for op in accesses:
        if op in order and _is_strided(op, lane) and not (isinstance(op, vec.StoreOp) and op.kind != "set"):
            families[type(op), op.at - op.at.offset, *_place(op)].append(op)
    joinable = [run for family in families.values() for run in _runs(family) if len(run) > 1]
    for run in [run for run in joinable if _keeps_order(run, accesses, lane)]:
        if isinstance(run[0], vec.LoadOp):
            _join_loads(run, min(run, key=order.__getitem__))
        else:
            _join_stores(run, max(run, key=order.__getitem__))
        for op in run:
            block.erase_op(op)


def _keeps_order(run: list[vec.AccessOp], accesses: Sequence[vec.AccessOp], lane: SSAValue) -> bool:
    """Whether no write moves past another access of the same buffer."""
    first, last = (pick(map(accesses.index, run)) for pick in (min, max))
    between = [op for op in accesses[first:last] if op not in run and _place(op)[0] is _place(run[0])[0]]
    if isinstance(run[0], vec.LoadOp):
        return not any(isinstance(op, vec.StoreOp) for op in between)
    stride = run[0].at.stride(Operand.at(_place(run[0])[2:].index(lane)))
    return not between and stride == len(run)


@dataclass(frozen=True)
class JoinAccesses(FunctionPass):
    """Make one op of the loads, or the stores, of a `vec.loop` that are neighbours in each lane."""

    name = "join-accesses"
    levels = (Level.ARRAYS, Level.LOOPS)

    def run(self, function: func.FuncOp) -> None:
        for loop in [op for op in function.walk() if isinstance(op, vec.LoopOp)]:
            for block in list(loop.body.walk_blocks()):
                _join_in(block, loop.body.args[0])
