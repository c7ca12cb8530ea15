"""Turns registers of interleaved elements, such as `xyzxyz...`, into one for each component, and back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from actc.dialects.types import Element
from actc.lowering.c.registers import Registers, Value

_Place = tuple[str, int]
"""A register, and one of its lanes."""


@dataclass
class Shuffles:
    registers: Registers
    element: Element
    layout: str

    def __post_init__(self) -> None:
        self.width = self.registers.width(self.layout)

    def _shuffle(self, first: str, second: str, lanes: Sequence[int]) -> str:
        type = self.registers.target.registers[self.layout]
        text = f"({type})actc_shuffle{self.layout[1:]}({first}, {second}, {', '.join(map(str, lanes))})"
        return self.registers.define(Value(self.element, [text], self.width, self.layout)).text

    def pick(self, places: Sequence[_Place]) -> str:
        """A register of the lanes at these places. Each shuffle takes in one more source."""
        first, *others = dict.fromkeys(source for source, _ in places)
        result = first
        lanes = [lane if source == first else at for at, (source, lane) in enumerate(places)]
        for other in others or [first]:
            taken = [self.width + lane if source == other else -1 for source, lane in places]
            result = self._shuffle(result, other, [max(pair) for pair in zip(taken, lanes, strict=True)])
            lanes = list(range(self.width))
        return result

    def _every(self, step: int, start: int, sources: Sequence[str]) -> list[str]:
        places = [(source, lane) for source in sources for lane in range(self.width)][start::step]
        return [self.pick(places[at : at + self.width]) for at in range(0, len(places), self.width)]

    def separate(self, sources: Sequence[str], count: int) -> list[str]:
        """The first `count` components of records that have as many as there are sources."""
        if len(sources) == 1 or not count:
            return list(sources[:count])
        if len(sources) % 2:
            return [self._every(len(sources), start, sources)[0] for start in range(count)]
        # Halving shares its shuffles among the components.
        evens = self.separate(self._every(2, 0, sources), (count + 1) // 2)
        odds = self.separate(self._every(2, 1, sources), count // 2) if count > 1 else []
        return [(odds if at % 2 else evens)[at // 2] for at in range(count)]

    def interleave(self, components: Sequence[str]) -> list[str]:
        if len(components) == 1:
            return list(components)
        if len(components) % 2:
            streams = [[component] for component in components]
        else:
            streams = [self.interleave(components[0::2]), self.interleave(components[1::2])]
        places = [
            (source, lane)
            for row in zip(*streams, strict=True)
            for lane in range(self.width)
            for source in row
        ]
        return [self.pick(places[at : at + self.width]) for at in range(0, len(places), self.width)]
