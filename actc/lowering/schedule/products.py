"""The schedule of a matrix product: its microkernel, and how its right factor comes through the caches.

A microkernel keeps some rows of one *panel* of columns in registers. It takes the left factor an
element at a time, and the right factor a vector at a time. So what there is to choose is how those
vectors come to be contiguous, and both to be near.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from xdsl.ir import SSAValue

from actc.dialects.directives import Directive, Schedule
from actc.dialects.ranges import SIZES, at_most, divide
from actc.dialects.stage import PRODUCT_BLOCK, TERM_BYTES
from actc.dialects.symbolic import expr, is_size, product
from actc.dialects.types import element_of
from actc.lowering.machine import Machine
from actc.lowering.schedule.plan import (
    PACK_BLOCKS,
    PACK_STRIPS,
    PACK_WHOLE,
    SHARE_COLUMNS,
    SHARE_TERMS,
    SKIPPED_TOGETHER,
    block_length,
)
from actc.lowering.stages.factors import COLUMNS, ROWS, TERMS, left_factor, right_factor
from actc.lowering.stages.facts import Stage
from actc.lowering.targets import Target

_SUMS_IN_FLIGHT = 8
"""Two ports, each with a latency of four cycles."""
_TILE_UNIT = 24
"""Whole microkernels of four, six or eight rows."""
_CACHED_TILE = 2 * _TILE_UNIT
_ROWS_FOR_A_PACK = 20 * _TILE_UNIT
"""Packing a vector from memory takes as long as its products with some twenty rows."""
_FEW_ROWS = 16
_MOST_DOTS = 21
_STREAMS = 6
"""So many columns of dots, read side by side, draw the most from memory."""
_HALF_PAGE = 2048
"""Cache lines that are so many bytes apart all fall in two sets of L1."""
_PANELS_FOR_A_STRIP = 7
_FEW_TERMS = 16
"""So many lines fit in two sets."""
_SHORT_ROW = 4096
"""Bytes. Memory serves longer runs than this at full speed."""
_SLICE = 8
"""So many rows of the right factor are read side by side, which the prefetchers can follow."""


class _Source(Enum):
    IN_PLACE = auto()
    IN_WINDOWS = auto()
    IN_SLICES = auto()
    PACKED_WHOLE = auto()
    KEPT = auto()
    """Packed whole, but only by the first call."""
    PACKED_BLOCKS = auto()


def _round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


@dataclass
class ProductChoice:
    member: Stage
    machine: Machine
    target: Target
    step: str | None
    """Of the loop that calls the kernel."""
    is_alone: bool
    """Whether the kernel has no other stages."""
    has_chunks: bool
    has_scores: bool
    """Whether the kernel's tiles are attention's, whose rows are so long that they must be few."""
    frozen: set[SSAValue]
    asked_width: int | None

    def __post_init__(self) -> None:
        self.batches, self.rows, self.columns, *self.depth = self.member.domain
        self.size, self.right = self.member.element.size, right_factor(self.member.op)
        self.is_on_scores = self.has_scores or self.member.is_across
        self.right_bytes = self.columns * product(self.depth) * self.size
        self.width = self.asked_width or self.panel_width()
        self.source = self.choose_source()

    def registers_for(self, columns: int) -> int:
        return -(-columns // max(self.target.lanes * 4 // self.size, 1))

    def panel_width(self) -> int:
        """Three quarters of the registers hold six rows of sums. The rest hold the factors."""
        registers = self.target.register_count // 8
        width = max(registers * self.target.lanes * 4 // self.size, self.target.lanes, 4)
        while width > max(self.target.lanes, 4) and at_most(self.columns, width // 2):
            width //= 2
        return width

    @property
    def panel_registers(self) -> int:
        return self.registers_for(self.columns.offset if at_most(self.columns, self.width) else self.width)

    def microkernel_rows(self) -> int:
        most = 8 if 8 * self.panel_registers <= self.target.register_count * 3 // 4 else 6
        return self.rows.offset if at_most(self.rows, most) and self.rows != 0 else most

    @property
    def fits_l2(self) -> bool:
        return at_most(self.right_bytes, self.machine.l2 // 2)

    @property
    def cached_rows(self) -> int:
        """The rows of the left factor and the result that stay in L2 while other stages use them."""
        row = (self.columns + product(self.depth)) * self.size
        return (
            max(self.machine.l2 // 4 // max(row.offset, 1), _CACHED_TILE) if row.is_constant else _CACHED_TILE
        )

    @property
    def can_be_kept(self) -> bool:
        """Whether the right factor is one frozen array, which panels would make no wider."""
        arrays = {read.array for read in self.right.reads}
        is_as_stored = not self.member.element.is_float or self.right.value.owner in self.right.reads
        is_plain = (self.batches * self.right_bytes).is_constant
        has_names = any(
            any(map(is_size, value.symbols)) for read in self.right.reads for value in read.expressions
        )
        return len(arrays) == 1 and arrays <= self.frozen and is_as_stored and is_plain and not has_names

    @property
    def streams_from_memory(self) -> bool:
        """Whether few rows use a large, narrow right factor. Widening it leaves too few loads in flight."""
        is_widened = self.member.element.is_float and self.right.value.owner not in self.right.reads
        is_large = self.step is None and not at_most(self.right_bytes, self.machine.l2)
        return is_widened and self.source is _Source.IN_SLICES and is_large

    @property
    def looks_ahead(self) -> bool:
        """Whether the right factor is likely to come from memory, a block at a time."""
        is_plain = any(map(self.right.is_contiguous_along, (COLUMNS, TERMS)))
        is_read_once = self.source is _Source.KEPT or (self.source is _Source.PACKED_BLOCKS and is_plain)
        return is_read_once and not self.fits_l2

    @property
    def prefetches(self) -> bool:
        return self.streams_from_memory or self.looks_ahead or (self.packs_strips and not self.is_on_scores)

    @property
    def goes_by_blocks(self) -> bool:
        """Whether each block of the right factor stays in L2 while many rows pass it."""
        is_kept_for_many = (
            self.source is _Source.KEPT and not at_most(self.rows, _CACHED_TILE) and not self.fits_l2
        )
        return self.source is _Source.PACKED_BLOCKS or is_kept_for_many

    def choose_source(self) -> _Source:
        if self.member.in_lanes:
            return _Source.IN_PLACE
        if self.is_on_scores:
            return _Source.PACKED_WHOLE
        if len(self.depth) > 1 and self.right.slides_along(COLUMNS):
            return _Source.IN_WINDOWS  # A copy would hold each element once for each window that it is in.
        if self.step is not None and not self.right.uses_size(self.step):
            return _Source.PACKED_WHOLE  # Once, for all steps of the loop.
        if self.right.is_contiguous_along(COLUMNS):
            if at_most(self.right_bytes, self.machine.l1 // 2) and at_most(self.rows, 4 * _FEW_ROWS):
                return _Source.IN_PLACE
            if at_most(self.rows, _FEW_ROWS):  # Too few to pay for a copy.
                is_near = at_most(self.columns, 2 * self.width) or len(self.depth) > 1
                return _Source.IN_PLACE if is_near else _Source.IN_SLICES
        if self.can_be_kept:
            return _Source.KEPT
        if len(self.depth) > 1:
            return _Source.PACKED_WHOLE
        has_short_tiles = self.has_chunks or not (self.is_alone or at_most(self.rows, self.cached_rows))
        if self.has_chunks or (has_short_tiles and self.fits_l2):
            return _Source.PACKED_WHOLE  # Each of many tiles would pack the same again.
        return _Source.PACKED_BLOCKS

    def tile(self) -> int:
        """The rows that it would best take at a time: whole matrices, or even shares of one."""
        if self.is_on_scores:
            return SKIPPED_TOGETHER
        most = _ROWS_FOR_A_PACK if self.goes_by_blocks else _CACHED_TILE
        if self.source is _Source.IN_WINDOWS and not self.is_alone:  # The next stage finds them in L2.
            fitting = self.machine.l2 // 2 // (self.columns.offset * self.size or 1)
            most = min(
                most,
                max(
                    fitting // _TILE_UNIT * _TILE_UNIT, _TILE_UNIT // 2 if self.microkernel_rows() == 6 else 8
                ),
            )
        most *= 2 if self.is_alone else 1
        if not self.rows.is_constant or self.rows == 0:
            return most
        rows = self.rows.offset
        if rows <= most:
            return rows * max(_CACHED_TILE // rows, 1)
        if not self.goes_by_blocks:
            return most
        return _round_up(-(-rows // -(-rows // most)), _TILE_UNIT)

    def tile_columns(self) -> int:
        if self.source is _Source.IN_SLICES:  # Their sums stay in L1.
            most = self.machine.l1 // 2 // (self.rows.offset * self.size or 1)
            most = max(most, 2048 // self.size)
        elif self.source is _Source.IN_WINDOWS:  # The sums stay in L2 from one block of terms to the next.
            most = self.machine.l2 // 4 // (_CACHED_TILE * self.size)
        elif at_most(self.rows, _FEW_ROWS) and self.right.is_contiguous_along(TERMS):
            most = self.width  # The next block continues the same rows of memory.
        else:  # A block stays in L2.
            block = SIZES.minimum(self.depth[0], block_length(self.depth)) * product(self.depth[1:])
            terms = block.offset if block.is_constant else PRODUCT_BLOCK
            most = self.machine.l2 // 2 // (max(terms, 1) * self.size)
            most //= 2 if self.source is _Source.KEPT else 1  # The next one is fetched beside it.
        most = max(most // self.width, 1) * self.width
        if not self.columns.is_constant or self.columns == 0:
            return most
        return _round_up(-(-self.columns.offset // -(-self.columns.offset // most)), self.width)

    @property
    def packs_strips(self) -> bool:
        """Whether the left factor is transposed, and so often used that a copy which stays in L1 pays.

        Read in place, each of its terms takes a cache line. At some strides those evict one another too."""
        left, last = left_factor(self.member.op), len(self.member.domain) - 1
        least_panels = 2 if left.has_stride_multiple(last, _HALF_PAGE) else _PANELS_FOR_A_STRIP
        is_reused = not at_most(self.columns, least_panels * self.width) and not at_most(
            self.rows, _CACHED_TILE
        )
        return (
            left.is_contiguous_along(ROWS)
            and not left.is_contiguous_along(last)
            and is_reused
            and not self.member.is_across
            and not at_most(product(self.depth), _FEW_TERMS)
        )

    @property
    def is_better_shared_by_columns(self) -> bool:
        """Threads that shared these few rows would each bring the whole right factor through the cache."""
        is_quick = SIZES.nonnegative(self.machine.thread_cost - self.right_bytes)
        has_columns = not at_most(self.columns, 4 * self.width - 1)
        has_few_rows = at_most(self.batches * self.rows, _ROWS_FOR_A_PACK // 2) and self.batches == 1
        return (
            has_few_rows
            and has_columns
            and not self.member.is_lower
            and not is_quick
            and self.source is not _Source.PACKED_WHOLE
        )

    @property
    def has_long_runs_in_blocks(self) -> bool:
        """Whether one row meets a large right factor whose own rows are too short to be read quickly in slices."""
        sizes = [element_of(read.result.type).size for read in self.right.reads]
        has_short_rows = at_most(self.columns * max(sizes, default=1), _SHORT_ROW)
        blocks, rest = divide(self.depth[0], expr(PRODUCT_BLOCK))
        is_large = self.step is None and not at_most(self.right_bytes, 2 * self.machine.l2)
        is_one_row = self.source is _Source.IN_SLICES and self.rows == 1 and not self.member.op.skips
        return is_one_row and has_short_rows and is_large and rest == 0 and not at_most(blocks, 2)

    def dot_loops(self) -> list[Directive]:
        """As many sums as leave registers for a vector of each factor."""
        lanes, rows = TERM_BYTES // self.size, max(self.rows.offset, 1)
        each = self.registers_for(lanes)
        sums = max(min(self.target.register_count // each - 1, _MOST_DOTS), 1)
        together = -(-rows // -(-rows // sums))
        return [
            Directive("vector", (TERMS,), expr(lanes)),
            Directive("unroll", (ROWS,), expr(together)),
            Directive("unroll", (COLUMNS,), expr(_STREAMS if rows == 1 else min(sums // together, _STREAMS))),
        ]

    def microkernel_loops(self) -> list[Directive]:
        loops = [
            Directive("vector", (COLUMNS,), expr(self.width)),
            Directive("unroll", (ROWS,), expr(self.microkernel_rows())),
        ]
        if at_most(self.rows, 3) or not self.rows.is_constant:
            loops.append(
                Directive("unroll", (COLUMNS,), expr(max(_SUMS_IN_FLIGHT // self.panel_registers, 1)))
            )
        return loops

    def schedule(self, shares_columns: bool) -> Schedule:
        if self.member.in_lanes:
            return (Directive("rows", (0, ROWS)), *self.dot_loops(), *[SHARE_COLUMNS] * shares_columns)
        loops: list[Directive] = []
        if shares_columns and self.has_long_runs_in_blocks:
            return (Directive("rows", (0, ROWS)), *self.microkernel_loops(), SHARE_TERMS)
        if self.source in (_Source.IN_WINDOWS, _Source.IN_SLICES) or self.goes_by_blocks:
            loops.append(Directive("tile", (COLUMNS,), expr(self.tile_columns())))
        if self.source is _Source.IN_SLICES:
            loops.append(Directive("tile", (TERMS,), expr(_SLICE if at_most(self.rows, 8) else 2 * _SLICE)))
        if self.goes_by_blocks or self.member.is_across or self.member.is_lower:
            loops.append(Directive("for", (ROWS,)))
        loops += self.microkernel_loops()
        packing = {
            _Source.PACKED_WHOLE: [PACK_WHOLE],
            _Source.KEPT: [PACK_WHOLE],
            _Source.PACKED_BLOCKS: [PACK_BLOCKS],
        }
        alternates = self.source is _Source.PACKED_WHOLE and self.step is not None and not self.is_on_scores
        return (
            Directive("rows", (0, TERMS if self.member.is_across else ROWS)),
            *loops,
            *packing.get(self.source, []),
            *[PACK_STRIPS] * self.packs_strips,
            *[SHARE_COLUMNS] * shares_columns,
            *[Directive("alternate")] * alternates,
        )
