"""`keep-channels-last`: lays out what is made from an image as that image lies.

    %x = arr.gather %nhwc map([i0, i2, i3, i1])
    %m = act.channels_last %x                   =>      %e = act.exp %nhwc
    %y = act.exp %m                                     %y = arr.gather %e map([i0, i2, i3, i1])

Every stored array is row-major. So between two convolutions that work with the channels last, each stored
array would be transposed there and back. The pass follows the channels through views, elementwise ops,
scatters and reductions, and builds each of those with that axis moved to the end.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue

from actc.dialects import act, arr
from actc.dialects.builder import Builder
from actc.dialects.index_map import IndexMap
from actc.dialects.symbolic import Axis, Shape, axes, by_axis
from actc.dialects.types import shape_of
from actc.passes.rewriter import FunctionPass, Rewriter, contains, reapply, rebuild
from actc.primitives import arrays
from actc.primitives.arithmetic import channels_last
from actc.primitives.term import Term

T = TypeVar("T")
_MARK = act.OPERATIONS[channels_last.name]
_KEEP_THEIR_ORDER = ("product", "stored")
"""The factors of a product must stay views, and what is `stored` is row-major."""


class _Moved(NamedTuple):
    array: Term
    channels: int
    """Where its last axis belongs."""


def _moved(items: Sequence[T], at: int) -> tuple[T, ...]:
    return (*items[:at], *items[at + 1 :], *items[at : at + 1])


def _moved_map(index_map: IndexMap, domain: Shape, in_domain: int, in_array: int) -> IndexMap:
    """The same map, once one axis of its domain and one of its array have been moved to the end."""
    *others, last = axes(len(domain))
    renamed = by_axis((*others[:in_domain], last, *others[in_domain:]))
    reordered = IndexMap(_moved(index_map.results, in_array), index_map.conditions)
    return reordered.simplify(_moved(domain, in_domain), renamed)


class _ChannelMover(Rewriter):
    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self.moved: dict[SSAValue, _Moved] = {}
        """For each transposed view that stands for an old value."""

    def channels_of(self, x: Term) -> int | None:
        return self.moved[x.value].channels if x.value in self.moved else None

    def with_last(self, x: Term, at: int) -> Term:
        if self.channels_of(x) == at:
            return self.moved[x.value].array
        return arrays.move_axis(x, at, len(x.shape) - 1) if x.shape else x

    def restored(self, array: Term, at: int) -> Term:
        """The view in the old order. Where that is only a reshape, there is nothing more to follow."""
        view = arrays.move_axis(array, len(array.shape) - 1, at)
        if array.shape[-1] != 1 and any(size != 1 for size in array.shape[at:-1]):
            self.moved[view.value] = _Moved(array, at)
        return view

    def rewrite(self, op: Operation, operands: list[Term]) -> Sequence[Term]:
        if isinstance(op, _MARK):
            (x,) = operands
            return [self.restored(self.with_last(x, 1), 1) if len(x.shape) > 2 else x]
        if any(x.value in self.moved for x in operands) and (result := self.follow(op, operands)) is not None:
            return [result]
        return self.copy(op, operands)

    def follow(self, op: Operation, operands: list[Term]) -> Term | None:
        match op:
            case act.ElementwiseOp() if op.primitive not in _KEEP_THEIR_ORDER:
                at = next(self.moved[x.value].channels for x in operands if x.value in self.moved)
                return self.restored(reapply(op, [self.with_last(x, at) for x in operands]), at)
            case arr.GatherOp():
                return self.gather(op, *operands)
            case arr.ScatterOp():
                return self.scatter(op, *operands)
            case arr.ReduceOp():
                return self.reduce(op, *operands)
            case _:
                return None

    def gather(self, op: arr.GatherOp, x: Term, *indices: Term) -> Term | None:
        domain, in_array = shape_of(op.result.type), self.channels_of(x)
        if in_array is None or not domain:
            return None
        steps = [at for at in range(len(domain)) if op.map.results[in_array].stride(Axis.at(at)) == 1]
        at = steps[0] if len(steps) == 1 else len(domain) - 1
        index_map, moved = _moved_map(op.map, domain, at, in_array), [self.with_last(i, at) for i in indices]
        return self.restored(
            arrays.gather(self.with_last(x, in_array), _moved(domain, at), index_map, moved), at
        )

    def scatter(self, op: arr.ScatterOp, base: Term, updates: Term, *indices: Term) -> Term | None:
        """Only one whose updates cannot collide, since the order of those is part of its meaning."""
        at = self.channels_of(updates)
        if at is None or indices or not op.map.is_one_to_one(updates.shape):
            return None
        reached = [place for place, index in enumerate(op.map.results) if index.stride(Axis.at(at)) == 1]
        if len(reached) != 1:
            return None
        index_map = _moved_map(op.map, updates.shape, at, reached[0])
        moved = self.with_last(base, reached[0]), self.with_last(updates, at)
        return self.restored(arrays.scatter(*moved, index_map, (), op.kind), reached[0])

    def reduce(self, op: arr.ReduceOp, x: Term) -> Term:
        array, at = self.moved[x.value]
        order = _moved(range(len(x.shape)), at)
        total = arrays.reduce(array, op.kind, map(order.index, op.axes))
        return total if at in op.axes else self.restored(total, at - sum(axis < at for axis in op.axes))


@dataclass(frozen=True)
class KeepChannelsLast(FunctionPass):
    """Compute what follows from an `act.channels_last` with that array's second axis last."""

    name = "keep-channels-last"

    def run(self, function: func.FuncOp) -> None:
        if contains(function, _MARK):
            rebuild(function, _ChannelMover)
