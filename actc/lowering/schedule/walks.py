"""The loops that suit a nest other than a product: its lanes, and what it takes several of at once."""

from __future__ import annotations

from dataclasses import dataclass

from actc.dialects import stage
from actc.dialects.directives import Directive
from actc.dialects.ranges import SIZES
from actc.dialects.symbolic import ONE, Axis, Operand, expr, product
from actc.dialects.vec import LONGEST_RECORD
from actc.lowering.schedule.plan import Nest
from actc.lowering.stages.facts import (
    Stage,
    axes_behind,
    is_short,
    row_major,
    run_start,
)
from actc.lowering.stages.rows import Axes

NEST_COST = 1200
"""The C compiler is slow on a longer loop."""
_LEAST_TRANSPOSE = 1024
_TRANSPOSE_COST = 60
_LEAST_RECORDS = 32
FLOATS_IN_LINE = 16
_LIGHT_SUM = 12
"""The cost of a body that does little but move numbers."""
_ROWS_SUMMED_TOGETHER, _SHORT_ROWS_SUMMED_TOGETHER = 6, 12


def goes_lane_by_lane(member: Stage) -> bool:
    """Whether it is a light update, such as a histogram's, where data sends each lane to its own place."""
    return member.cost <= _LIGHT_SUM and len(member.domain) - 1 in axes_behind(member.indices)


@dataclass
class Walk:
    """How a nest would best walk through its domain."""

    nest: Nest
    has_scores: bool
    """Whether it goes through attention's scores, whose rows may be cut short or padded."""

    def __post_init__(self) -> None:
        nest = self.nest
        self.rank = len(nest.domain)
        if nest.first.is_product or any(member.keeps_rows_apart for member in nest.stages) or self.has_scores:
            self.run_start = self.rank - 1
        else:
            expressions = {value for member in nest.stages for value in member.expressions}
            self.run_start = run_start(nest.domain, nest.reduced, expressions)
        self.turned_axis = self._turned_axis()
        self.record = self._record()
        if self.record:
            self.turned_axis, outer = None, nest.domain[: self.record[0]]
            self.run_start = run_start(
                outer, 0, {value for member in nest.stages for value in member.expressions}
            )

    def _record(self) -> Axes:
        """The short last axes that each lane had best take whole, such as a point's coordinates."""
        nest = self.nest
        if not self._is_plain or not is_short(nest.extent(tuple(range(self.run_start, self.rank)))):
            return ()
        start = self.rank
        while start > 1 and is_short(nest.domain[start - 1]) and self._fits_record(start - 1):
            start -= 1
        is_long = start < self.rank and not SIZES.nonnegative(_LEAST_RECORDS - 1 - nest.domain[start - 1])
        return tuple(range(start, self.rank)) if is_long else ()

    @property
    def _only_cycles(self) -> bool:
        """Whether each access goes straight through its array, or depends on the record's axes alone."""
        if not all(isinstance(member.op, stage.MapOp) for member in self.nest.stages):
            return False
        others = {value for member in self.nest.stages for value in member.expressions} - {
            row_major(self.nest.domain)
        }
        return all(
            value.positions(Axis) <= set(self.record) and not value.positions(Operand) for value in others
        )

    def _fits_record(self, start: int) -> bool:
        count = product(self.nest.domain[start:]).offset
        return count <= LONGEST_RECORD and count * self.nest.cost <= NEST_COST

    @property
    def _is_plain(self) -> bool:
        """Whether its points may run in any order."""
        kinds = stage.MapOp | stage.UpdateOp | stage.FoldOp
        if self.has_scores:
            return False
        return all(isinstance(member.op, kinds) and not member.may_collide for member in self.nest.stages)

    @property
    def _sums_columns(self) -> bool:
        """Whether it does little but add rows to recent sums, which several rows can load and store once."""
        are_recent = all(member.sums_recent_rows for member in self.nest.stages)
        return (
            are_recent
            and self.nest.cost <= _LIGHT_SUM
            and not any(read.indices for member in self.nest.stages for read in member.reads)
        )

    def _turned_axis(self) -> int | None:
        """The axis to take four at a time, if the nest is a transpose that is worth it."""
        nest = self.nest
        is_small = SIZES.nonnegative(_LEAST_TRANSPOSE - 1 - product(nest.domain))
        if not self._is_plain or is_small or nest.cost > _TRANSPOSE_COST:
            return None
        long = (at for at in range(self.run_start) if not SIZES.nonnegative(3 - nest.domain[at]))
        return next((at for at in long if nest.transposed_reads(at, self.rank - 1)), None)

    @property
    def most_row_axes(self) -> int:
        """With more, the rows would cut through its vector loop."""
        if self.record:
            return self.run_start or self.record[0]
        return self.run_start if self.turned_axis is None else max(self.turned_axis, 1)

    def _loops_over_records(self, rows: Axes) -> list[Directive]:
        first_lane = max(self.run_start, len(rows)) if self.run_start else 0
        lanes = tuple(range(first_lane, self.record[0])) or rows
        outer = [rows, *((at,) for at in range(len(rows), lanes[0]))] if lanes[0] else []
        if self._only_cycles and not outer:
            return [Directive("vector", tuple(range(self.rank))), Directive("cycle", self.record)]
        unroll = Directive("unroll", self.record, self.nest.extent(self.record))
        return [*(Directive("for", axes) for axes in outer if axes), Directive("vector", lanes), unroll]

    def _loops_down_columns(self, rows: Axes, lanes: Axes) -> list[Directive]:
        are_neighbours = SIZES.nonnegative(4 * FLOATS_IN_LINE - self.nest.extent(lanes))
        together = expr(_SHORT_ROWS_SUMMED_TOGETHER if are_neighbours else _ROWS_SUMMED_TOGETHER)
        return [
            Directive("tile", rows, together),
            Directive("vector", lanes),
            Directive("unroll", rows, together),
        ]

    def loops(self, rows: Axes, has_few_rows: bool) -> list[Directive]:
        everything = tuple(range(self.rank))
        if self.record and len(rows) <= self.record[0]:
            return self._loops_over_records(rows)
        if rows == everything and has_few_rows and not self.nest.reduced:
            return [Directive("vector", everything, ONE)]  # A tile's rows would not fill a vector.
        if self.rank == 1 and goes_lane_by_lane(self.nest.first):
            return [Directive("vector", everything, ONE)]
        if self.run_start == 0 or rows == everything:
            return [Directive("vector", everything)]
        start = max(self.run_start, len(rows))
        outer = [axes for axes in (rows, *((at,) for at in range(len(rows), start))) if axes]
        turned, lanes = (self.turned_axis,), everything[start:]
        if outer == [rows] and self._sums_columns:
            return self._loops_down_columns(rows, lanes)
        if self.turned_axis is None or turned not in outer:
            return [*(Directive("for", axes) for axes in outer), Directive("vector", lanes)]
        # Blocks of a cache line by eight lanes, so that each line is used up once it is fetched.
        return [
            *(Directive("for", axes) for axes in outer if axes != turned),
            Directive("tile", (self.turned_axis,), expr(FLOATS_IN_LINE)),
            Directive("vector", lanes, expr(8)),
            Directive("unroll", (self.turned_axis,), expr(4)),
        ]
