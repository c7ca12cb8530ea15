"""What one thread does with a run of neighbouring points: it computes a nest's values, and stores them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from xdsl.ir import SSAValue

from actc.dialects import grid, stage
from actc.dialects.base import yielded
from actc.dialects.symbolic import Expr, Shape
from actc.dialects.types import element_of
from actc.lowering.loops.emitter import Emitter, Point
from actc.lowering.loops.indices import Datum
from actc.lowering.schedule.plan import Nest
from actc.lowering.stages.facts import Stage
from actc.primitives.arithmetic import select, smaller
from actc.primitives.term import Term, apply, terms, values_of


@dataclass
class Run:
    emitter: Emitter
    nest: Nest
    points: list[Point]
    _loaded: dict[tuple[SSAValue, Shape], list[Term]] = field(
        default_factory=dict[tuple[SSAValue, Shape], list[Term]]
    )

    def emit(self) -> dict[Stage, list[Term]]:
        """Gives the terms of the stages that reduce."""
        values: dict[Stage, list[Term]] = {}
        for member in self.nest.stages:
            self.emitter.builder.location = member.op.location
            values[member] = self._compute(member, values)
        for member, found in values.items():
            if not member.reduced and member.memory in self.emitter.places:
                self.emitter.builder.location = member.op.location
                self._store(member, found)
        return {member: found for member, found in values.items() if member.reduced}

    def _compute(self, member: Stage, earlier: dict[Stage, list[Term]]) -> list[Term]:
        is_fold = isinstance(member.op, stage.FoldOp)
        for read in member.reads:
            writer = self.nest.forwarder(read)
            found = earlier[writer] if writer else None if is_fold else self._load(read)
            for point, value in zip(self.points, found or (), strict=False):
                point.known[read.result] = value
        if isinstance(member.op, stage.FoldOp):
            return [self.emitter.fold(member.op, point) for point in self.points]
        return [self.emitter.value(yielded(member.op.body)[0], point) for point in self.points]

    def _accesses(self, expressions: Shape, data: Sequence[SSAValue]) -> list[Shape]:
        """At each point, an address and then its conditions."""
        return [(*self.emitter.resolve(expressions, data, point), *point.limits) for point in self.points]

    def _together(self, buffer: SSAValue, accesses: list[Shape]) -> list[SSAValue] | None:
        """The operands of one access for the whole run, if its addresses are neighbours and its first ones on."""
        if len(accesses) == 1:
            return None
        addresses, *conditions = zip(*accesses, strict=True)
        alike = [first for first, *others in conditions if all(other == first for other in others)]
        falling = [
            values[0] for values in conditions if _steps_by(values, -1) and not values[0].positions(Datum)
        ]
        if not _steps_by(addresses, 1) or len(alike) + len(falling) < len(conditions):
            return None
        indices, place = self.emitter.indices, self.emitter.places[buffer]
        on = indices.value(len(accesses))
        for slack in falling:
            on = smaller(on, indices.value(slack + 1))
        on = select(self.emitter.mask(tuple(alike)), on, 0)
        return values_of([place.memory, indices.value(addresses[0] + place.offset), on])

    def _load(self, read: stage.ReadOp) -> list[Term] | None:
        """Nothing if each point must load its own."""
        accesses, builder = self._accesses(read.expressions, read.indices), self.emitter.builder
        key = read.array, accesses[0]
        if operands := self._together(read.array, accesses):
            if key not in self._loaded:
                types = [element_of(read.array.type).type] * len(accesses)
                self._loaded[key] = terms(builder, builder.add(grid.LoadOp, operands, types))
            return self._loaded[key]
        return None

    def _store(self, member: Stage, values: list[Term]) -> None:
        emitter, kind = self.emitter, member.kind
        accesses = self._accesses((member.write.at, *member.write.when), member.indices)
        if kind != "set" and not member.may_collide:  # So it need not be atomic.
            olds = (emitter.load(member.memory, at, tuple(when), steady=False) for at, *when in accesses)
            values, kind = [apply(kind, *pair) for pair in zip(values, olds, strict=True)], "set"
        if kind == "set" and (operands := self._together(member.memory, accesses)):
            emitter.builder.add(grid.StoreOp, [*operands, *values_of(values)])
            return
        for value, (at, *when) in zip(values, accesses, strict=True):
            emitter.store(value, member.memory, at, tuple(when), kind)


def _steps_by(values: Sequence[Expr], step: int) -> bool:
    return all(value - values[0] == step * lane for lane, value in enumerate(values))
