"""What a nest does at one point: it computes its stages' values, and stores or accumulates them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from actc.dialects import stage
from actc.dialects.symbolic import Expr
from actc.lowering.loops.emitter import Emitter, Point, State
from actc.lowering.loops.prefetch import Stream
from actc.lowering.schedule.plan import Nest
from actc.lowering.stages.accumulators import Accumulator
from actc.lowering.stages.facts import Stage
from actc.primitives.term import Term


def accumulator_of(member: Stage) -> Accumulator:
    return Accumulator(member.kind, member.element)


def by_stage(reducing: Iterable[Stage], totals: State) -> dict[Stage, State]:
    """Each stage's own cells, of those that a loop carries for all."""
    cells = iter(totals)
    return {member: [next(cells) for _ in range(accumulator_of(member).cells)] for member in reducing}


def first_partial(member: Stage, chunk: Expr) -> Expr:
    """Where a chunk's partial results start: `width` of them, and that again for each further cell."""
    assert isinstance(member.op, stage.PartialsOp)
    return chunk * member.op.width * accumulator_of(member).cells


@dataclass
class NestBody:
    emitter: Emitter
    nest: Nest
    chunk: Expr
    streams: list[Stream]

    @property
    def reducing(self) -> list[Stage]:
        return [member for member in self.nest.stages if member.reduced]

    def emit(self, *points: Point) -> State:
        """All values first, so that no store stands between their chains. Gives those to reduce."""
        computed = [self._compute(point) for point in points]
        for member in self.nest.stages:
            if isinstance(member.op, stage.PartialsOp) and member.op.recent:
                self._add_to_recent(member.op, points, [values[member] for values in computed])
        for point, values in zip(points, computed, strict=True):
            for member, value in values.items():
                if not member.reduced and member.memory in self.emitter.places:
                    self.emitter.builder.location = member.op.location
                    self._store(member, value, point)
        return [values[member] for values in computed for member in self.reducing]

    def _compute(self, point: Point) -> dict[Stage, Term]:
        emitter, values = self.emitter, dict[Stage, Term]()
        for buffer, address in self.streams:
            emitter.prefetch(buffer, address.substitute(point.axes))
        for member in self.nest.stages:
            emitter.builder.location = member.op.location
            for read in member.reads:
                if writer := self.nest.forwarder(read):
                    point.known[read.result] = values[writer]
            if isinstance(member.op, stage.FoldOp):
                values[member] = emitter.fold(member.op, point)
            else:
                values[member] = emitter.value(member.value, point)
        return values

    def _add_to_recent(self, op: stage.PartialsOp, points: Sequence[Point], values: State) -> None:
        """A sum that several points add to is loaded and stored once."""
        self.emitter.builder.location, sums = op.location, dict[Expr, Term]()
        for point, value in zip(points, values, strict=True):
            address = op.at.substitute(point.axes)
            sums[address] = value + (
                sums[address] if address in sums else self.emitter.load(op.scratch, address, steady=False)
            )
        for address, total in sums.items():
            self.emitter.store(total, op.scratch, address)

    def _store(self, member: Stage, value: Term, point: Point) -> None:
        op, write = member.op, member.write
        if not isinstance(op, stage.PartialsOp):
            address, *conditions = self.emitter.resolve((write.at, *write.when), member.indices, point)
            self.emitter.store(value, member.memory, address, tuple(conditions), member.kind)
        elif not op.recent:
            self._save(member, accumulator_of(member).step(self._restore(member, point), value), point)

    def start_totals(self, point: Point) -> State:
        """The cells of all the reducing stages' accumulators, one after another."""
        return [cell for member in self.reducing for cell in self._restore(member, point)]

    def add_to_totals(self, totals: State, parts: State) -> State:
        pairs = zip(by_stage(self.reducing, totals).items(), parts, strict=True)
        return [cell for (member, cells), part in pairs for cell in accumulator_of(member).step(cells, part)]

    def save_totals(self, totals: State, point: Point) -> None:
        for member, cells in by_stage(self.reducing, totals).items():
            self.emitter.builder.location = member.op.location
            self._save(member, cells, point)

    def _partial_cells(self, member: Stage, point: Point) -> list[Expr]:
        assert isinstance(member.op, stage.PartialsOp)
        first = first_partial(member, self.chunk) + member.write.at.substitute(point.axes)
        return [first + cell * member.op.width for cell in range(accumulator_of(member).cells)]

    def _restore(self, member: Stage, point: Point) -> State:
        if not member.is_partials:
            return accumulator_of(member).start(self.emitter.builder)
        return [
            self.emitter.load(member.memory, at, steady=False) for at in self._partial_cells(member, point)
        ]

    def _save(self, member: Stage, cells: State, point: Point) -> None:
        if not member.is_partials:
            total = accumulator_of(member).finish(cells)
            return self.emitter.store(total, member.memory, member.write.at.substitute(point.axes))
        for cell, address in zip(cells, self._partial_cells(member, point), strict=True):
            self.emitter.store(cell, member.memory, address)
