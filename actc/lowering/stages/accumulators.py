"""Running totals that do not drift: float32 sums run in float64, and float64 sums in two parts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from actc.dialects.builder import Builder
from actc.dialects.types import F32, F64, Element
from actc.primitives.arithmetic import select
from actc.primitives.arrays import neutral
from actc.primitives.floats import two_sum
from actc.primitives.term import Term, apply, constant


@dataclass(frozen=True)
class Accumulator:
    kind: str
    element: Element
    widens: bool = True

    @property
    def wide(self) -> Element:
        return F64 if self.kind == "add" and self.element is F32 and self.widens else self.element

    @property
    def cells(self) -> int:
        return 2 if self.kind == "add" and self.element is F64 and self.widens else 1

    def start(self, builder: Builder) -> list[Term]:
        value = 0 if self.kind == "add" else neutral(self.kind, self.element)
        return [constant(builder, value, self.wide)] * self.cells

    def step(self, state: Sequence[Term], value: Term) -> list[Term]:
        if self.cells == 1:
            return [apply(self.kind, value.cast(self.wide), state[0])]
        total, lost = two_sum(state[0], value)
        return [total, state[1] + select(lost.equals(lost), lost, 0)]

    def finish(self, state: Sequence[Term]) -> Term:
        return state[0].cast(self.element) if self.cells == 1 else state[0] + state[1]
