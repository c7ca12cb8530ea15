"""Concatenations and paddings: which scatters fill an array, and which arrays need not be stored at all."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

from xdsl.ir import Operation, SSAValue

from actc.dialects import act, arr
from actc.dialects.index_map import IndexMap, are_disjoint
from actc.dialects.kernel import SHORT_AXIS, at_least
from actc.dialects.symbolic import ZERO, Axis, Expr, axes, axis, linearize, product
from actc.dialects.types import BOOL, count_of, element_of, shape_of
from actc.lowering.stages.facts import is_short
from actc.lowering.stages.storing import is_constant
from actc.passes.in_place import overwritten_by

_MOST_SLICES = 9


def _box_of(op: arr.ScatterOp) -> Any:
    """What it writes, if that is a box. Its last axes may lie one after another along the result's last."""
    shape, results = shape_of(op.operands[1].type), op.map.results
    last = len(results) - 1
    if len(shape) <= len(results) or not results or op.map.conditions:
        return op.map.box(shape)
    start = results[last] - linearize(axes(len(shape))[last:], shape[last:])
    if start.positions(Axis) or any(at >= last for index in results[:last] for at in index.positions(Axis)):
        return op.map.box(shape)
    return IndexMap((*results[:last], start + axis(last))).box((*shape[:last], product(shape[last:])))


def filling_chain(first: arr.ScatterOp) -> list[arr.ScatterOp]:
    """The scatters from `first` on, if they write each element once, so that none need read."""
    start = first.operands[0].owner
    fill = act.constant_of(start.operands[0] if isinstance(start, arr.GatherOp) else first.operands[0])
    chain, boxes, total = list[arr.ScatterOp](), [], ZERO
    op: Operation | None = first
    while isinstance(op, arr.ScatterOp):
        shape = shape_of(op.operands[1].type)
        box = _box_of(op)
        is_neutral = op.kind == "add" or (op.kind == "maximum" and element_of(op.result.type) is BOOL)
        if box is None or not (op.kind == "set" or (is_neutral and fill == 0)):
            break
        chain.append(op)
        boxes.append(box)
        total = total + product(shape)
        if total == count_of(op.result.type):
            return chain if are_disjoint(boxes) else []
        use = op.result.get_unique_use()
        op = use.operation if use and use.index == 0 and use.operation.parent is first.parent else None
    return []


def _is_slice(op: object) -> bool:
    return isinstance(op, arr.GatherOp) and op.map.box(shape_of(op.result.type)) is not None


def _has_update_between(first: Operation, last: Operation) -> bool:
    """It might overwrite the first piece's source, and half of an array cannot be stored."""
    op = first.next_op
    while op is not None and op is not last:
        if overwritten_by(op):
            return True
        op = op.next_op
    return False


def _candidates(first: arr.ScatterOp) -> list[arr.ScatterOp]:
    """Two pieces that one formula reads, as a roll's are, or one in a padding that a stencil reads."""
    chain = filling_chain(first)
    users = [use.operation for use in (chain[-1] if chain else first).result.uses]
    if any(user.parent is not first.parent for user in users):
        return []
    if chain:
        is_read_once = len(users) == 1 and isinstance(users[0], act.ElementwiseOp)
        return chain if len(chain) == 2 and is_read_once and not _has_update_between(*chain) else []
    is_padding = first.kind == "set" and first.map.box(shape_of(first.operands[1].type)) is not None
    return [first] if is_padding and len(users) <= _MOST_SLICES and all(map(_is_slice, users)) else []


def unstored_pieces(
    first: arr.ScatterOp, stored: Container[SSAValue], assumed: list[Expr]
) -> list[arr.ScatterOp]:
    """The scatters from `first` on, if their readers had best choose among views of what is stored.

    That takes no test in the middle of a row, if all but a short edge of it comes from one piece."""
    pieces = _candidates(first) if is_constant(first.operands[0]) and shape_of(first.result.type) else []
    for op in pieces:
        source, view = op.operands[1], op.operands[1].owner
        is_view = isinstance(view, arr.GatherOp) and len(view.operands) == 1 and view.operands[0] in stored
        if not (source in stored or is_view) or len(shape_of(source.type)) != len(shape_of(op.result.type)):
            return []
    if not pieces:
        return []
    length = shape_of(first.result.type)[-1]
    edges = [length - shape_of(op.operands[1].type)[-1] for op in pieces]
    assumed += [claim for size in (length, *edges) for claim in at_least(size, SHORT_AXIS)]
    return pieces if not is_short(length) and any(map(is_short, edges)) else []
