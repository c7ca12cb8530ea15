"""The map from an op's domain into an array: what every view, gather and scatter is."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from actc.dialects.ranges import SIZES, Ranges
from actc.dialects.symbolic import (
    Axis,
    Call,
    Expr,
    Operand,
    Shape,
    axes,
    by_axis,
    by_operand,
    expr,
    is_size,
    linearize,
    operand,
    product,
)

NEVER = (expr(-1),)


def in_bounds(index: Expr, size: Expr) -> Shape:
    return index, size - 1 - index


def simplify_conditions(conditions: Iterable[Expr], ranges: Ranges) -> Shape:
    """The conditions that interval analysis cannot prove; `NEVER` if it refutes one."""
    kept = tuple(c for c in dict.fromkeys(conditions) if not ranges.nonnegative(c))
    return NEVER if any(ranges.nonnegative(-1 - c) for c in kept) else kept


@lru_cache(maxsize=4096)
def _divisions(value: Expr) -> int:
    calls = (atom for atom in value.atoms() if isinstance(atom, Call))
    return sum((call.kind == "floordiv") + _divisions(call.left) + _divisions(call.right) for call in calls)


@dataclass(frozen=True)
class Progression:
    """The positions `start + step * k` for `k` below `count`, along one axis of an array."""

    start: Expr
    step: int
    count: Expr
    source: int | None
    """The axis of the domain that counts `k`."""

    @property
    def ends(self) -> tuple[Expr, Expr]:
        last = self.start + (self.count - 1) * self.step
        return (self.start, last) if self.step > 0 else (last, self.start)

    def precedes(self, other: Progression) -> bool:
        return SIZES.nonnegative(other.ends[0] - self.ends[1] - 1)

    def keeps_order(self) -> bool:
        """Whether all that precedes this also precedes all that follows it.

        The ends of an empty progression cross by a whole step, which leaves room for an overlap.
        """
        low, high = self.ends
        return SIZES.nonnegative(high - low + 1)

    def avoids(self, other: Progression) -> bool:
        gap = self.start - other.start
        if abs(self.step) == abs(other.step) and gap.is_constant and gap.offset % self.step:
            return True
        return self.precedes(other) or other.precedes(self)


@dataclass(frozen=True)
class IndexMap:
    """Sends `(i0, i1, ...)` to `results`, wherever every condition is at least zero.

    Where the conditions hold, the results are inside the array: whoever builds a map adds the
    bounds that it cannot vouch for. So composing two maps keeps the middle array's bounds.
    """

    results: Shape
    conditions: Shape = ()

    @staticmethod
    def reshape(domain: Shape, shape: Shape) -> IndexMap:
        """First axes that both have go straight through, since no proof may cancel a division by their sizes."""
        ranges, index, same = Ranges.of(domain), axes(len(domain)), 0
        while same < min(len(domain), len(shape)) - 1 and domain[same] == shape[same] and domain[same] != 0:
            same += 1
        position = ranges.simplify(linearize(index[same:], domain[same:]))
        return IndexMap((*map(ranges.simplify, index[:same]), *ranges.delinearize(position, shape[same:])))

    @property
    def symbols(self) -> frozenset[str]:
        return frozenset[str]().union(*(e.symbols for e in self.results + self.conditions))

    @property
    def operand_count(self) -> int:
        return max((name.position + 1 for name in self.symbols if isinstance(name, Operand)), default=0)

    @property
    def used_axes(self) -> set[int]:
        return {name.position for name in self.symbols if isinstance(name, Axis)}

    @property
    def divisions(self) -> int:
        """How many divisions its text has. Composing two maps may multiply these."""
        return sum(_divisions(value) for value in self.results)

    def simplify(self, domain: Shape, values: Mapping[str, Expr] | None = None) -> IndexMap:
        """The same map over `domain` in its simplest form, after replacing symbols."""
        ranges = Ranges.of(domain)
        conditions = (ranges.simplify(condition, values) for condition in self.conditions)
        results = tuple(ranges.simplify(result, values) for result in self.results)
        return IndexMap(results, simplify_conditions(conditions, ranges))

    def is_reshape(self, domain: Shape, shape: Shape) -> bool:
        """Whether the map keeps every element at its row-major position."""
        from_domain = Ranges.of(domain).simplify(linearize(axes(len(domain)), domain))
        same_size = product(domain) == product(shape)
        return same_size and not self.conditions and linearize(self.results, shape) == from_domain

    def inverse(self, domain: Shape, shape: Shape) -> IndexMap | None:
        """The map back from `shape`, for a reshape or a strided slice of a transpose."""
        if self.is_reshape(domain, shape):
            return IndexMap.reshape(shape, domain)
        sides = self.box(domain)
        if sides is None:
            return None
        ranges = Ranges.of(shape)
        results = [expr(0)] * len(domain)
        conditions: list[Expr] = []
        for position, side in zip(axes(len(shape)), sides, strict=True):
            distance = (position - side.start) * (1 if side.step > 0 else -1)
            steps = ranges.floordiv(distance, abs(side.step))
            conditions += [*in_bounds(steps, side.count), steps * abs(side.step) - distance]
            if side.source is not None:
                results[side.source] = steps
        return IndexMap(tuple(results), simplify_conditions(conditions, ranges))

    def is_one_to_one(self, domain: Shape) -> bool:
        """Whether each axis can be read back from some result, as a digit can from a number."""
        ranges, known = Ranges.of(domain), set[int]()
        for result in self.results:
            strides = {at: result.stride(Axis.at(at)) for at in result.positions(Axis)}
            if result.positions(Operand) or any(
                step is None or step.positions(Axis) for step in strides.values()
            ):
                continue
            steps, reach = {at: step for at, step in strides.items() if step is not None}, expr(0)
            while finer := [
                at
                for at, step in steps.items()
                if all(ranges.nonnegative(other - step) for other in steps.values())
            ]:
                step = steps.pop(finer[0])
                if not ranges.nonnegative(step - reach - 1):
                    break
                reach += step * (domain[finer[0]] - 1)
            else:
                known.update(() if steps else strides)
        return self.box(domain) is not None or all(at in known or size == 1 for at, size in enumerate(domain))

    def box(self, domain: Shape) -> list[Progression] | None:
        """The image, one progression for each axis, if the map is a one-to-one strided slice."""
        if self.conditions:
            return None
        sides: list[Progression] = []
        for result in self.results:
            names = [name for name in result.symbols if not is_size(name)]
            if not names:
                sides.append(Progression(result, 1, expr(1), None))
                continue
            step = result.stride(names[0])
            if len(names) > 1 or not isinstance(names[0], Axis) or step is None or not step.is_constant:
                return None
            source = names[0].position
            sides.append(Progression(result.split(names[0])[1], step.offset, domain[source], source))
        sources = sorted(side.source for side in sides if side.source is not None)
        return sides if sources == [at for at, size in enumerate(domain) if size != 1] else None


def compose(first: IndexMap, domain: Shape, count: int, second: IndexMap) -> IndexMap:
    """`second` after `first`, whose `count` index operands come before the second's."""
    values = by_axis(first.results)
    values |= by_operand(operand(count + at) for at in range(second.operand_count))
    moved = second.simplify(domain, values)
    return IndexMap(moved.results, first.conditions + moved.conditions)


def are_disjoint(boxes: Sequence[Sequence[Progression]]) -> bool:
    """Whether no two boxes share a position. Many boxes must follow one another along an axis."""
    for sides in zip(*boxes, strict=True):
        for order in (sides, sides[::-1]):
            steps = zip(order, order[1:], strict=False)
            if all(a.precedes(b) and b.keeps_order() for a, b in steps):
                return True
    return len(boxes) <= 32 and all(
        any(a.avoids(b) for a, b in zip(first, second, strict=True))
        for at, first in enumerate(boxes)
        for second in boxes[:at]
    )
