"""A kernel's schedule, read from its attributes. Stages that share their loops form a *nest*."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from xdsl.dialects import func
from xdsl.ir import SSAValue

from actc.dialects import kernel, stage
from actc.dialects.base import OpError
from actc.dialects.directives import Directive, Schedule, find
from actc.dialects.ranges import SIZES, divide
from actc.dialects.symbolic import ONE, ZERO, Axis, Expr, expr, product
from actc.dialects.types import F32, F64, I32, I64, U32, U64
from actc.lowering.stages.factors import COLUMNS, ROWS, TERMS, right_factor
from actc.lowering.stages.facts import Stage, stages_of
from actc.lowering.stages.rows import Axes, stays_in_row

LOOP_WORDS = ("tile", "for", "vector", "unroll")
JOINED = Directive("joined")
PACK_WHOLE = Directive("pack")
PACK_BLOCKS = Directive("pack", (COLUMNS,))
PACK_STRIPS = Directive("pack", (ROWS,))
SHARE_COLUMNS = Directive("threads", (COLUMNS,))
SHARE_TERMS = Directive("threads", (TERMS,))
SHARE_ROWS = Directive("threads")
TURNED_COLUMNS = 16
ROW_UNIT = 4
LINES_TOGETHER = 4
"""A running total waits for the one before it, so several lines take turns."""
SKIPPED_TOGETHER = 64
"""A stage that skips columns takes a multiple of so many, which no panel is wider than."""
_SLIVERS = 8
_SMALL_MATRIX = 32
_FEW_MATRICES = 15
_MOVING = 4
"""What bringing an element through the cache costs, in operations. It makes a copy worth sharing."""


@dataclass(eq=False)
class Nest:
    """Its stages pass values in registers. The first one's schedule is that of all."""

    stages: list[Stage] = field(default_factory=list[Stage])
    writers: dict[SSAValue, Stage] = field(default_factory=dict[SSAValue, Stage])
    read: set[SSAValue] = field(default_factory=set[SSAValue])
    reduced: int = 0
    cost: int = 0

    def add(self, member: Stage) -> None:
        self.stages.append(member)
        self.writers[member.memory] = member
        self.read.update(access.memory for access in member.accesses if not access.writes)
        self.reduced = self.reduced or member.reduced
        self.cost += member.cost

    @property
    def first(self) -> Stage:
        return self.stages[0]

    @property
    def domain(self) -> tuple[Expr, ...]:
        return self.first.domain

    @property
    def schedule(self) -> Schedule:
        return self.first.op.schedule

    @property
    def row_axes(self) -> Axes:
        found = find(self.schedule, "rows")
        return (found.axes or ()) if found else ()

    @property
    def loops(self) -> list[Directive]:
        """Outermost first."""
        return [directive for directive in self.schedule if directive.word in LOOP_WORDS]

    def extent(self, axes: Axes) -> Expr:
        return product(self.domain[at] for at in axes)

    def row_size(self, rows: Axes) -> Expr:
        """The points of the domain in one row."""
        return product(size for at, size in enumerate(self.domain) if at not in rows)

    @property
    def row_time(self) -> Expr:
        """Roughly, the operations for one row, if it must also be brought through the cache."""
        return self.row_size(self.row_axes) * (sum(member.work for member in self.stages) + _MOVING)

    def forwarder(self, read: stage.ReadOp) -> Stage | None:
        """The stage of this nest that has just computed the very element which is read, if any has."""
        writer = self.writers.get(self.first.memory_of(read.array))
        return writer if writer and writer.is_map and read.expressions == (writer.write.at,) else None

    def transposed_reads(self, along: int, lanes: int) -> list[stage.ReadOp]:
        """Those of `crosswise_reads` that a CPU's shuffles can turn."""
        reads = self.crosswise_reads(along, lanes)
        whole_lanes = [element.type for element in (F32, F64, I32, I64, U32, U64)]
        return [read for read in reads if read.result.type in whole_lanes and not read.when]

    def crosswise_reads(self, along: int, lanes: int) -> list[stage.ReadOp]:
        """The reads that are contiguous along one axis, and far apart along the axis of the lanes."""
        return [
            read
            for member in self.stages
            if not isinstance(member.op, stage.FoldOp)
            for read in member.reads
            if not (read.indices or self.forwarder(read))
            and read.at.stride(Axis.at(along)) == 1
            and read.at.stride(Axis.at(lanes)) not in (None, -1, 0, 1, 2)
        ]


def block_length(depth: Sequence[Expr]) -> Expr:
    """How far a block of a product's terms goes along their first axis."""
    return SIZES.maximum(SIZES.floordiv(expr(stage.PRODUCT_BLOCK), product(depth[1:])), 1)


@dataclass
class ProductPlan:
    """What a product's schedule says, and how its scratch memory is laid out."""

    op: stage.StageOp
    tile_rows: Expr | None

    def __post_init__(self) -> None:
        schedule, depth = self.op.schedule, self.op.domain[TERMS:]
        self.width = self._number("vector", COLUMNS) or 1
        self.together = self._number("unroll", ROWS) or 1
        self.panels_for_one_row = self._number("unroll", COLUMNS) or 1
        self.tile_columns, self.slice_terms = self._number("tile", COLUMNS), self._number("tile", TERMS)
        self.tile_panels = self.tile_columns and self.tile_columns // self.width
        self.has_rows_outside = find(schedule, "for") is not None
        self.packs_blocks, self.shares_columns = PACK_BLOCKS in schedule, SHARE_COLUMNS in schedule
        self.shares_terms, self.block_length = SHARE_TERMS in schedule, block_length(depth)
        self.block_count = SIZES.ceildiv(depth[0], self.block_length)
        longest = min(depth[0].offset, stage.PRODUCT_BLOCK) if depth[0].is_constant else stage.PRODUCT_BLOCK
        # One more than a multiple of four, so that the panels start in different sets of the cache.
        self.block_terms = -(-longest // 4) * 4 + 1
        self.packed_count = (self.tile_columns or 0) * self.block_terms
        self.staged_stride = -(-longest // 32) * 32 + 16
        self.sums_stride = (self.op.domain[COLUMNS] if self.shares_terms else self.tile_columns or 0) + 16
        self.packs_strips, self.strip_rows = PACK_STRIPS in schedule, _SLIVERS * self.together
        self.sliver_lanes = 1 << (self.together - 1).bit_length()
        """A sliver is one microkernel's rows of a strip. Each term has so many places in it."""

    def _number(self, word: str, at: int) -> int | None:
        found = find(self.op.schedule, word, (at,))
        return found.size.offset if found and found.size is not None else None

    @cached_property
    def is_turned(self) -> bool:
        """Whether packing must transpose."""
        right = right_factor(self.op)
        return not right.is_contiguous_along(COLUMNS) and right.is_contiguous_along(TERMS)

    @property
    def strip_start(self) -> Expr:
        """A strip of the left factor follows all else that is in the scratch memory."""
        if self.packs_blocks:
            return expr(self.packed_count + self.is_turned * TURNED_COLUMNS * self.staged_stride)
        rows = self.op.domain[ROWS]
        rows = rows if self.tile_rows is None else SIZES.minimum(rows, self.tile_rows)
        return rows * self.sums_stride if self.slice_terms else ZERO

    @property
    def sliver_count(self) -> Expr:
        """With two terms to spare, so that the slivers start in different sets of the cache."""
        first, *others = self.op.domain[TERMS:]
        return (SIZES.minimum(first, self.block_length) * product(others) + 2) * self.sliver_lanes

    @property
    def scratch_count(self) -> Expr | None:
        if isinstance(self.op, stage.ProductOp) and self.op.across:
            return self.op.domain[ROWS] * self.op.domain[COLUMNS]
        if self.shares_terms:
            return self.block_count * self.op.domain[ROWS] * self.sums_stride
        if not (self.packs_blocks or self.packs_strips or self.slice_terms):
            return None
        return self.strip_start + self.sliver_count * _SLIVERS * int(self.packs_strips)


@dataclass(eq=False)
class Plan:
    function: func.FuncOp
    nests: list[Nest]
    schedule: Schedule
    """What holds for the whole kernel."""

    @staticmethod
    def of(function: func.FuncOp) -> Plan:
        """The plan as it is written. `legality.checked_plan` is for one that will be followed."""
        schedule = kernel.attribute(function, "schedule")
        if schedule is None:
            when = (
                "again, after pack-operands" if kernel.attribute(function, "role") == "packing" else "first"
            )
            raise OpError(function, f"the kernel has no act.schedule; run choose-schedule {when}")
        nests: list[Nest] = []
        for member in stages_of(function.body.block):
            if member.op.schedule != (JOINED,):
                nests.append(Nest())
            elif not nests:
                raise OpError(member.op, "the first stage of a kernel has no loops to join")
            nests[-1].add(member)
        if not nests:
            raise OpError(function, "a kernel needs a stage")
        return Plan(function, nests, schedule)

    @property
    def stages(self) -> list[Stage]:
        return [member for nest in self.nests for member in nest.stages]

    def size(self, word: str) -> Expr | None:
        found = find(self.schedule, word)
        return found.size if found else None

    @property
    def tile(self) -> Expr | None:
        """How many rows go through all nests together."""
        return self.size("tile")

    @property
    def has_owners(self) -> bool:
        return find(self.schedule, "owners") is not None

    @cached_property
    def row_count(self) -> Expr:
        return self.nests[0].extent(self.nests[0].row_axes)

    @cached_property
    def chunks(self) -> Expr | None:
        return next((member.chunks for member in self.stages if member.chunks is not None), None)

    @cached_property
    def across(self) -> list[Stage]:
        return [member for member in self.stages if member.is_across]

    @property
    def slots(self) -> int:
        """How many blocks of a matrix's rows may be under way at once, for products `across` them."""
        return (self.size("slots") or ONE).offset

    @cached_property
    def period(self) -> Expr | None:
        """Where stages skip columns, no tile may pass from one run of so many rows into the next."""
        return next((member.op.skips[1] for member in self.stages if member.op.skips), None)

    @cached_property
    def row_work(self) -> Expr:
        """Roughly, the operations for one row."""
        works = (nest.row_size(nest.row_axes) * member.work for nest in self.nests for member in nest.stages)
        return sum(works, ZERO)

    @property
    def row_time(self) -> Expr:
        """As `row_work`, with the time that it takes to bring the row through the cache."""
        nest = self.nests[0]
        moved = product(nest.domain[3:]) if nest.first.is_product else nest.row_size(nest.row_axes)
        return self.row_work + _MOVING * moved

    @cached_property
    def row_unit(self) -> int:
        """No thread, chunk, tile or sum of recent rows cuts so many rows apart. Products then need no code for odd rows."""
        products = [nest for nest in self.nests if nest.first.is_product]
        counts = [nest.domain[nest.row_axes[-1]] for nest in products]
        if self.period is not None:
            counts.append(self.period)
        if self.across:
            counts.append(expr(stage.PRODUCT_BLOCK))
        if self.tile is not None:
            counts.append(self.tile)
        if self.chunks is not None:
            each, rest = divide(self.row_count, self.chunks)
            counts.append(each if rest == 0 else ONE)
        if any(member.sums_recent_rows for member in self.stages):
            counts.append(expr(stage.RECENT_ROWS))
        if not products or not all(count.is_constant and count != 0 for count in counts):
            return 1
        common = math.gcd(*(count.offset for count in counts))
        if common == counts[0].offset and self.row_count != common:
            is_plenty = common <= _SMALL_MATRIX or not SIZES.nonnegative(
                _FEW_MATRICES * common - self.row_count
            )
            if is_plenty:
                return common  # Whole matrices of a batch.
        return ROW_UNIT if common % ROW_UNIT == 0 else 1

    @property
    def tasks(self) -> Expr:
        """How many pieces threads could share."""
        if self.across:
            return self.across[0].domain[0] * self.slots
        return SIZES.floordiv(self.row_count, self.task_rows) if self.chunks is None else self.chunks

    @property
    def is_shared(self) -> bool:
        return self.has_owners or (self.size("threads") is not None and self.tasks != ONE)

    @cached_property
    def _collisions(self) -> dict[Stage, int | None]:
        """For each update that may collide: how many neighbouring rows can, or None if any two can."""
        found: dict[Stage, int | None] = {}
        for nest in self.nests:
            rows = nest.row_axes
            for member in (member for member in nest.stages if member.may_collide):
                counts = range(len(rows), 0 if self.chunks is None and rows else len(rows) - 1, -1)
                inner = (
                    nest.extent(rows[count:]) for count in counts if stays_in_row(member.write, rows[:count])
                )
                together = next(inner, None)
                found[member] = together.offset if together is not None and together.is_constant else None
        return found

    @property
    def colliding(self) -> list[Stage]:
        """The stages in which any two rows may write the same element."""
        return [member for member, together in self._collisions.items() if not together]

    @property
    def colliding_nearby(self) -> list[Stage]:
        """The stages in which only a few neighbouring rows may, so that one thread must take all of those."""
        return [member for member, together in self._collisions.items() if together and together > 1]

    @property
    def task_rows(self) -> int:
        """Threads take multiples of so many rows."""
        return math.lcm(self.row_unit, *filter(None, self._collisions.values()))

    @property
    def is_triangle(self) -> bool:
        """Whether it is one `lower` product, whose later rows take longer."""
        return any(member.is_lower and member.domain[0] == 1 for member in self.stages)
