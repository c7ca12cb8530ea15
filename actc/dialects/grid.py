"""The `grid` dialect: what one thread of a GPU does besides the scalar code of `act` and `vec`.

A kernel is launched as blocks of threads. A `vec.store` that combines is atomic here.
"""

from __future__ import annotations

from xdsl.ir import Dialect

from actc.dialects import base
from actc.dialects.base import Op, require, require_types
from actc.dialects.ranges import SIZES, at_most
from actc.dialects.symbolic import Expr
from actc.dialects.types import I64, element_of, is_buffer

WARP = 32
PIECE_OF_ROW = 8192
_ENOUGH_ROWS = 256
"""Each is a block, so these keep every multiprocessor busy."""
_VERY_LONG_ROW = 1 << 17
"""Such rows are taken to be few, if their number is named."""


def are_few_and_long(rows: Expr, length: Expr) -> bool:
    """Whether a block for each row would leave most of a GPU idle for long."""
    may_be_few = not rows.is_constant and SIZES.nonnegative(length - _VERY_LONG_ROW)
    return (may_be_few or at_most(rows, _ENOUGH_ROWS - 1)) and not at_most(length, 2 * PIECE_OF_ROW)


class PlaceOp(Op):
    """The number `of` this `block` in the grid, or of this `thread` in its block."""

    name = "grid.place"
    operand_count = (0, 0)
    of = base.word()

    def check(self) -> None:
        require(self.of in ("block", "thread"), "of(...) must be block or thread")
        require_types(self.results, [I64.type], "the result")


class SharedOp(Op):
    """A buffer of `count` elements, which the threads of a block share."""

    name = "grid.shared"
    operand_count = (0, 0)
    is_pure = False
    count = base.integer()

    def check(self) -> None:
        require(is_buffer(self.result.type) and self.count > 0, "grid.shared makes a buffer with elements")


class _RunOp(Op):
    """The base of the ops on a run of neighbours. Its first operands are a buffer, an address and how many are on."""

    is_pure = False

    def check(self) -> None:
        buffer, values = self.operands[0], [*self.operands[3:], *self.results]
        require(is_buffer(buffer.type) and bool(values), f"{self.name} needs a buffer and values")
        require_types(self.operands[1:3], [I64.type] * 2, "the address and the count")
        require_types(values, [element_of(buffer.type).type] * len(values), "the values")


class LoadOp(_RunOp):
    """`grid.load %buffer, %at, %on`: neighbours, 16 bytes at a time if they are aligned. From `on` they are zero."""

    name = "grid.load"
    operand_count = (3, 3)
    result_count = None


class StoreOp(_RunOp):
    """`grid.store %buffer, %at, %on, %values...`: stores the first `on` of them, as `grid.load` loads."""

    name = "grid.store"
    operand_count = (4, None)
    result_count = 0


class ExchangeOp(Op):
    """The operand of the thread whose number differs in the bit `distance`. The whole warp must run it."""

    name = "grid.exchange"
    operand_count = (1, 1)
    is_pure = False
    distance = base.integer()

    def check(self) -> None:
        require(self.distance in (1, 2, 4, 8, 16), "distance(...) must be a power of two below 32")
        require_types(self.results, self.operand_types, "the result")


class BarrierOp(Op):
    """Waits for all threads `of` this `warp` or this `block`, whose stores it then sees."""

    name = "grid.barrier"
    operand_count = (0, 0)
    result_count = 0
    is_pure = False
    of = base.word()

    def check(self) -> None:
        require(self.of in ("warp", "block"), "of(...) must be warp or block")


def dialect() -> Dialect:
    return Dialect("grid", [PlaceOp, SharedOp, LoadOp, StoreOp, ExchangeOp, BarrierOp])
