"""Where a kernel's random bits come from.

A call takes one seed from each generator. A draw's key is that seed, scrambled with the draw's place in
the trace and the step of each loop, scan and vmap around it. So nothing is carried from step to step.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from xdsl.ir import Block

from actc.dialects.symbolic import Expr, Shape, axes, axis, linearize, symbol
from actc.dialects.types import I64, U64
from actc.frontend.tracing.trace import current
from actc.primitives import arrays
from actc.primitives.arithmetic import stored
from actc.primitives.scrambling import threefry
from actc.primitives.term import Term, splat


@dataclass(eq=False)
class StepNumber:
    """That of a vmap or a scan. Its region gets an argument for it only if something draws there."""

    block: Block | None = None
    term: Term | None = None

    def read(self) -> Term:
        assert self.block is not None
        if self.term is None:
            self.term = Term(current().builder, self.block.insert_arg(I64.type, len(self.block.args)))
        return self.term

    def operands(self, length: Expr) -> list[Term]:
        """What the op must slice for it, after its other operands."""
        return [] if self.term is None else [arrays.iota(current().builder, (length,), axis(0))]

    @contextmanager
    def counting(self) -> Iterator[None]:
        """Around the tracing of the region's body."""
        self.block, self.term = current().builder.block, None
        current().step_numbers.append(self)
        try:
            yield
        finally:
            current().step_numbers.pop()


def _open_steps() -> list[StepNumber | str]:
    trace = current()
    loops = (
        name
        for name, x in trace.extents.by_name.items()
        if x.value is None and trace.builder.is_open(x.block)
    )
    return [*trace.step_numbers, *loops]


class Stream:
    def __init__(self, seed: Callable[[], Term], is_made_here: bool = False) -> None:
        """One that the function makes starts again in each step of the loops around its making."""
        self._seed, self._outer = seed, _open_steps() if is_made_here else []

    def bits(self, shape: Shape) -> Term:
        trace = current()
        trace.draws[self] = trace.draws.get(self, 0) + 1
        key = stored(threefry(self._seed(), trace.draws[self]))  # So that equal layers have equal kernels.
        for step in (step for step in _open_steps() if step not in self._outer):
            number = arrays.iota(trace.builder, (), symbol(step)) if isinstance(step, str) else step.read()
            key = threefry(key, number.cast(U64))
        position = arrays.iota(trace.builder, shape, linearize(axes(len(shape)), shape))
        return splat(threefry(key, position.cast(U64)), shape)
