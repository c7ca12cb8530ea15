"""Spells loads and stores in C: whole registers where a target can, else a lane at a time."""

from __future__ import annotations

from dataclasses import dataclass, replace

from actc.dialects.types import BOOL, I32, Element
from actc.lowering.c.registers import Registers, Value, layout_of, literal


def _key(element: Element) -> str:
    return "ui16" if element.is_narrow_float else element.name


@dataclass
class LaneAccess:
    """Where each lane is: at `start + lane * stride`, or at its own offset."""

    registers: Registers
    buffer: str
    mask: Value
    start: str
    stride: str
    offsets: Value | None

    def places(self, lanes: int) -> list[tuple[str, str]]:
        """Each lane's condition, or nothing if it has none, and its element."""
        count = max(lanes, 1)
        steps = [f" + {k}" if self.stride == "1" else f" + {k} * ({self.stride})" for k in range(1, count)]
        at = (
            self.registers.scalars(self.offsets, lanes)
            if self.offsets
            else [self.start + s for s in ["", *steps]]
        )
        if "count" in self.mask.forms:
            tests = [f"{self.mask.forms['count']} > {lane}" for lane in range(count)]
        else:
            tests = [""] * count if self.mask.constant else self.registers.scalars(self.mask, lanes)
        return [(test, f"{self.buffer}[{position}]") for test, position in zip(tests, at, strict=True)]

    def pointers(self, layout: str, lanes: int, stride: int = 1) -> list[str]:
        first = self.buffer if self.start == "0" else f"{self.buffer} + ({self.start})"
        return [
            f"{first} + {at * stride}" if at else first
            for at in range(0, lanes, self.registers.width(layout))
        ]

    def masks(self, layout: str, lanes: int) -> list[str]:
        return self.registers.vector(self.mask, lanes, f"m{layout[1:]}").parts

    def load(self, element: Element, lanes: int) -> Value:
        registers, key = self.registers, "ui8" if element is BOOL else _key(element)
        table, held = registers.target.table, I32 if element is BOOL else element
        layout = layout_of(held)
        whole = "load" if self.stride == "1" else "load_every_other" if self.stride == "2" else ""
        if lanes and self.offsets and f"gather.{key}" in table:
            masks, offsets = self.masks(layout, lanes), self.offsets.parts
            each = len(offsets) // len(masks)
            parts = [
                registers.spell(f"gather.{key}", self.buffer, m, *offsets[at * each :][:each])
                for at, m in enumerate(masks)
            ]
        elif lanes and not self.offsets and not self.mask.lanes and f"{whole}.{key}" in table:
            parts = [
                registers.spell(f"{whole}.{key}", p) for p in self.pointers(layout, lanes, int(self.stride))
            ]
            if not self.mask.constant:
                parts = [
                    f"{self.mask.text} ? {part} : {registers.spell(f'splat.{layout}', '0')}" for part in parts
                ]
        elif lanes and not self.offsets and whole == "load" and f"load_masked.{key}" in table:
            pairs = zip(self.pointers(layout, lanes), self.masks(layout, lanes), strict=True)
            parts = [registers.spell(f"load_masked.{key}", *pair) for pair in pairs]
        else:
            truth = " != 0" if element is BOOL else ""
            scalars = [
                f"{test} ? {place}{truth} : 0" if test else place + truth
                for test, place in self.places(lanes)
            ]
            return registers.from_scalars(scalars, element, lanes)
        value = registers.define(Value(held, parts, lanes, layout))
        return registers.apply("not_equal", [value, literal(0, I32)], BOOL) if element is BOOL else value

    def load_four(self, element: Element, lanes: int) -> list[Value]:
        registers, key = self.registers, element.name
        if not (lanes and self.mask.constant and f"load_quads.{key}" in registers.target.table):
            return [replace(self, start=f"{self.start} + {k}").load(element, lanes) for k in range(4)]

        def defined(op: str, *columns: list[str]) -> Value:
            parts = [registers.spell(f"{op}.{key}", *operands) for operands in zip(*columns, strict=True)]
            return registers.define(Value(element, parts, lanes, key))

        firsts = range(0, lanes, registers.width(key))
        rows = [
            defined(
                "load_quads",
                [f"{self.buffer} + ({self.start} + {first + k} * ({self.stride}))" for first in firsts],
                [f"4 * ({self.stride})" for _ in firsts],
            )
            for k in range(4)
        ]
        for _ in range(2):  # Two perfect shuffles transpose each block of four by four.
            rows = [
                defined(op, rows[k].parts, rows[k + 2].parts)
                for k in (0, 1)
                for op in ("zip_low", "zip_high")
            ]
        return rows

    def store(self, value: Value, kind: str) -> None:
        registers, lanes, element = self.registers, value.lanes, value.element
        key = ("store_masked." if self.mask.lanes else "store.") + (
            "ui8" if element is BOOL else _key(element)
        )
        if value.layout and not self.offsets and self.stride == "1" and key in registers.target.table:
            if kind != "set":
                value = registers.combine(kind, value, self.load(element, lanes))
            if element is BOOL:
                value = registers.apply("select", [value, literal(1, I32), literal(0, I32)], I32)
            masks = [self.masks(value.layout, lanes)] if self.mask.lanes else []
            guard = "" if self.mask.lanes or self.mask.constant else f"if ({self.mask.text}) "
            for operands in zip(self.pointers(value.layout, lanes), *masks, value.parts, strict=True):
                registers.write(f"{guard}{registers.spell(key, *operands)};")
            return
        for (test, place), scalar in zip(self.places(lanes), registers.scalars(value, lanes), strict=True):
            if kind != "set":
                old = registers.define(Value(element, [f"{test} ? {place} : 0" if test else place]))
                scalar = registers.combine(kind, Value(element, [scalar]), old).text
            registers.write(f"{f'if ({test}) ' if test else ''}{place} = {scalar};")
