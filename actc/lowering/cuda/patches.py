"""How threads share a transpose: each warp takes a *patch*, a few runs from each of several rows.

Memory moves in sectors of 32 bytes. A row's runs fill whole sectors of the result, and the threads that are at one
column of the patch read a whole sector of the operand. So no byte moves in vain, and no shared memory is needed.
"""

from __future__ import annotations

from dataclasses import dataclass

from actc.dialects.directives import Directive
from actc.dialects.grid import WARP
from actc.dialects.ranges import SIZES, divide
from actc.dialects.symbolic import Expr, Shape, expr, product
from actc.lowering.loops.emitter import Point


@dataclass(frozen=True)
class Patches:
    domain: Shape
    turned: int
    """The axis along which the operand is contiguous."""
    rows: int
    run_length: int

    @staticmethod
    def of(domain: Shape, patch: Directive, run_length: int) -> Patches:
        assert patch.axes and patch.size is not None
        return Patches(domain, patch.axes[0], patch.size.offset, run_length)

    @property
    def _extents(self) -> dict[int, int]:
        """A patch's size, on the two axes that it spans."""
        return {self.turned: self.rows, len(self.domain) - 1: WARP // self.rows * self.run_length}

    @property
    def _counts(self) -> Shape:
        return tuple(SIZES.ceildiv(size, self._extents.get(at, 1)) for at, size in enumerate(self.domain))

    @property
    def thread_count(self) -> Expr:
        return product(self._counts) * WARP

    def points(self, thread: Expr) -> list[Point]:
        """A thread's run."""
        in_patch = (expr(self.rows), expr(WARP // self.rows))
        *patch, row, run = SIZES.delinearize(thread, (*self._counts, *in_patch))
        first = [position * self._extents.get(at, 1) for at, position in enumerate(patch)]
        first[self.turned] += row
        first[-1] += run * self.run_length
        ragged = [at for at, extent in self._extents.items() if divide(self.domain[at], expr(extent))[1] != 0]
        points = list[Point]()
        for lane in range(self.run_length):
            index = (*first[:-1], first[-1] + lane)
            limits = tuple(self.domain[at] - 1 - index[at] for at in ragged)
            points.append(Point(ranges=SIZES, limits=limits).at(dict(enumerate(index))))
        return points
