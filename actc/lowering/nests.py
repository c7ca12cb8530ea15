"""The loops of one nest, over a range of its group's rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from actc.dialects.ranges import SIZES
from actc.dialects.symbolic import ZERO, Call, Expr, Shape, expr, is_axis, product
from actc.lowering.accumulators import Accumulator
from actc.lowering.elements import depends_on, walk
from actc.lowering.emitter import Emitter, Point, State
from actc.lowering.memory import Memory
from actc.lowering.prefetch import CACHE_LINE, Stream, is_small
from actc.lowering.schedule import Nest
from actc.lowering.stages import CHUNK, Stage
from actc.primitives.term import Term

_BLOCK = 512
"""Floats are summed this many at a time in their own type, 16 to a lane, as pairwise sums do."""
_ROWS_AHEAD = 4

Pick = Callable[[Expr], Expr]
"""From a loop's counter to its offset, where it visits only some rows."""


def unravel(position: Expr, shape: Shape, first: int) -> dict[str, Expr]:
    """Values for the axes from `first` on, at a row-major position in `shape`."""
    values: dict[str, Expr] = {}
    outer = ZERO
    for at, size in enumerate(shape):
        inner = product(shape[at + 1 :])
        quotient = position if inner == 1 else Call.of("floordiv", position, inner)
        values[f"i{first + at}"], outer = quotient - outer * size, quotient
    return values


@dataclass
class Level:
    """One loop, over the axes `first` to `last` as if they were one."""

    first: int
    last: int
    begin: Expr
    count: Expr
    pick: Pick | None = None


@dataclass
class NestLoops:
    emitter: Emitter
    memory: Memory
    nest: Nest
    scalar_rows: bool
    """Whether a tile has too few rows to fill a vector with one element from each."""
    streams: list[Stream]

    def emit(self, row_axes: int, begin: Expr, count: Expr, point: Point, pick: Pick | None = None) -> None:
        domain, start = self.nest.domain, self.nest.run_start
        rank, inner = len(domain), product(domain[row_axes:])
        self.scalar_rows &= row_axes == rank
        if start == 0 or row_axes == rank:
            levels = [Level(0, rank, begin * inner, count * inner)]
        else:
            start = max(start, row_axes)
            middle = [Level(at, at + 1, ZERO, domain[at]) for at in range(row_axes, start)]
            levels = [
                Level(0, row_axes, begin, count),
                *middle,
                Level(start, rank, ZERO, product(domain[start:])),
            ]
        levels[0].pick = pick
        turned = [level for level in levels[:-1] if level.last - 1 == level.first == self.nest.turned_axis]
        self.descend(
            [*(level for level in levels[:-1] if level not in turned), *turned, levels[-1]], point, None
        )

    @property
    def reducing(self) -> list[tuple[Stage, Accumulator]]:
        return [(s, Accumulator(s.kind, s.value.element)) for s in self.nest.stages if s.reduced]

    def inside(self, level: Level, offset: Expr, point: Point) -> Point:
        offset = level.pick(offset) if level.pick else offset
        return point.at(
            **unravel(level.begin + offset, self.nest.domain[level.first : level.last], level.first)
        )

    def descend(self, levels: list[Level], point: Point, state: State | None) -> State:
        """`state` holds the accumulators, once the loops have reached the reduced axes."""
        level = levels[0]
        if state is None and self.nest.reduced and level.first >= len(self.nest.domain) - self.nest.reduced:
            start = [cell for stage, total in self.reducing for cell in self.restore(stage, total, point)]
            cells = iter(self.descend(levels, point, start))
            for stage, total in self.reducing:
                self.save(stage, total, [next(cells) for _ in range(total.cells)], point)
            return []
        if len(levels) == 2 and level.last - 1 == level.first == self.nest.turned_axis:
            fours = SIZES.floordiv(level.count, 4) * 4
            self.transpose(replace(level, count=fours), levels[1], point)
            level = replace(level, begin=level.begin + fours, count=level.count - fours)
        if len(levels) > 1:

            def step(index: Expr, inner: State) -> State:
                if len(levels) == 2:
                    ahead = self.inside(level, SIZES.minimum(index + _ROWS_AHEAD, level.count - 1), point)
                    self.prefetch_rows(levels[1].count, self.inside(levels[1], ZERO, ahead))
                return self.descend(levels[1:], self.inside(level, index, point), state and inner)

            return self.emitter.loop(0, level.count, step, state)
        if not any(total.kind == "add" and total.element.is_float for _, total in self.reducing):
            return self.block(level, ZERO, level.count, point, state or [])

        def block(offset: Expr, inner: State) -> State:
            even = level.count.is_constant and level.count.offset % _BLOCK == 0
            count = expr(_BLOCK) if even else SIZES.minimum(level.count - offset, _BLOCK)
            return self.block(level, offset, count, point, inner)

        return self.emitter.loop(0, level.count, block, state, _BLOCK)

    def transpose(self, turned: Level, last: Level, point: Point) -> None:
        """Blocks of a cache line by eight lanes, so that each line is used up once it is fetched."""
        emitter, line = self.emitter, CACHE_LINE // 4

        def four(lane: Expr, first: Expr, _: State) -> None:
            points = [self.inside(last, lane, self.inside(turned, first + k, point)) for k in range(4)]
            for load in self.nest.transposes(turned.first):
                values = emitter.load_four(load.data, load.exprs[0].substitute(points[0].variables), point)
                for inner, value in zip(points, values, strict=True):
                    inner.known[load] = value
            self.body(*points)

        def block(first: Expr, _: State) -> None:
            end = Call.of("min", first + line, turned.count)
            emitter.vector_loop(
                last.count, lambda lane: emitter.loop(first, end, partial(four, lane), step=4), lanes=8
            )

        emitter.loop(0, turned.count, block, step=line)

    def prefetch_rows(self, length: Expr, point: Point) -> None:
        """Ask for the rows that are chosen by data, which the processor cannot foresee."""
        stages, lane = self.nest.stages, f"i{len(self.nest.domain) - 1}"
        accesses = {(load.data, load.exprs, load.children): None for stage in stages for load in stage.loads}
        accesses |= {
            (stage.buffer, (stage.address, *stage.conditions), stage.indices): None for stage in stages
        }
        for buffer, exprs, data in accesses:
            used = {
                name for e in (*exprs, *(e for node in walk(data) for e in node.exprs)) for name in e.symbols
            }
            settled = all(
                node.kind != "fold" and (node.kind != "load" or node.data not in self.nest.writers)
                for node in walk(data)
            )
            in_folds = any(is_axis(name) and name not in point.variables for name in used)
            if (
                data
                and settled
                and not (is_small(buffer) or in_folds)
                and exprs[0].stride(lane) == 1
                and not depends_on(data, lane)
            ):
                address, *conditions = self.emitter.resolve(exprs, data, point)
                line = CACHE_LINE // buffer.element.size
                for offset in range(
                    0, min(length.offset if length.is_constant else 4 * line, 8 * line), line
                ):
                    self.emitter.prefetch(buffer, address + offset, point, tuple(conditions))

    def block(self, level: Level, offset: Expr, count: Expr, point: Point, state: State) -> State:
        kinds = [stage.kind for stage, _ in self.reducing]
        lanes = 1 if (self.scalar_rows and not kinds) or count == 1 else 0
        partials = self.emitter.vector_loop(
            count, lambda i: self.body(self.inside(level, offset + i, point)), kinds, lanes
        )
        cells = iter(state)
        return [
            cell
            for (_, total), part in zip(self.reducing, partials, strict=True)
            for cell in total.step([next(cells) for _ in range(total.cells)], part)
        ]

    def body(self, *points: Point) -> State:
        """All values first, so that no store stands between their chains. Gives those to reduce."""
        computed = [self.compute(point) for point in points]
        for point, values in zip(points, computed, strict=True):
            self.store(point, values)
        return [values[stage] for values in computed for stage, _ in self.reducing]

    def compute(self, point: Point) -> dict[Stage, Term]:
        emitter = self.emitter
        values: dict[Stage, Term] = {}
        for buffer, address in self.streams:
            emitter.prefetch(buffer, address.substitute(point.variables), point, ())
        for stage in self.nest.stages:
            for load in filter(self.nest.forwards, stage.loads):
                point.known[load] = values[self.nest.writers[load.data]]
            values[stage] = emitter.value(stage.value, point)
        return values

    def store(self, point: Point, values: dict[Stage, Term]) -> None:
        emitter = self.emitter
        for stage, value in values.items():
            if stage.reduced or not self.memory.holds(stage.buffer):
                continue
            if stage.recent:
                emitter.store(
                    value,
                    stage.recent,
                    stage.address.substitute(point.variables | {CHUNK: ZERO}),
                    point,
                    kind="add",
                )
            elif stage.chunks is not None:
                total = Accumulator(stage.kind, value.element)
                self.save(stage, total, total.step(self.restore(stage, total, point), value), point)
            else:
                address, *conditions = emitter.resolve(
                    (stage.address, *stage.conditions), stage.indices, point
                )
                emitter.store(value, stage.buffer, address, point, tuple(conditions), stage.kind)

    def cells(self, stage: Stage, total: Accumulator, point: Point) -> list[Expr]:
        span = stage.address.stride(CHUNK) or ZERO
        gap = Expr({monomial: coefficient // total.cells for monomial, coefficient in span.terms})
        return [stage.address.substitute(point.variables) + gap * cell for cell in range(total.cells)]

    def restore(self, stage: Stage, total: Accumulator, point: Point) -> State:
        if stage.chunks is None:
            return total.start(self.emitter.builder)
        return [
            self.emitter.load(stage.buffer, at, point, steady=False) for at in self.cells(stage, total, point)
        ]

    def save(self, stage: Stage, total: Accumulator, state: State, point: Point) -> None:
        values = [total.finish(state)] if stage.chunks is None else state
        for value, address in zip(values, self.cells(stage, total, point), strict=False):
            self.emitter.store(value, stage.buffer, address, point)
