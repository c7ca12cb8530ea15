"""Spells loads and stores in C: whole registers where a target can, else a lane at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from actc.dialects.types import BOOL, F32, I32, I64, Element
from actc.dialects.vec import LONGEST_RECORD
from actc.lowering.c.registers import Registers, Value, layout_of, literal
from actc.lowering.c.shuffles import Shuffles

_SPARSEST = 4
"""Shuffles beat loading lane by lane, if at least one in so many elements is wanted."""


def _key(element: Element) -> str:
    return "ui8" if element is BOOL else "ui16" if element.is_narrow_float else element.name


@dataclass
class LaneAccess:
    """Where each lane is: at `start + lane * stride`, or at its own offset."""

    registers: Registers
    buffer: str
    mask: Value
    start: str
    stride: str
    offsets: Value | None

    def __post_init__(self) -> None:
        self.table = self.registers.target.table
        self.count: str | None = self.mask.forms.get("count")
        """How many first lanes are on, if the mask is of that kind."""

    def is_on(self, first: int, lanes: int = 1) -> bool | None:
        """Whether all of some lanes are on, or none, if that is known."""
        if self.mask.constant is not None:
            return bool(self.mask.constant)
        if self.count is None or not self.count.isdigit():
            return None
        return True if first + lanes <= int(self.count) else False if first >= int(self.count) else None

    def places(self, lanes: int) -> list[tuple[str, str]]:
        """Each lane's condition, or nothing if it has none, and its element."""
        count = max(lanes, 1)
        steps = [f" + {k}" if self.stride == "1" else f" + {k}ll * ({self.stride})" for k in range(1, count)]
        at = (
            self.registers.scalars(self.offsets, lanes)
            if self.offsets
            else [self.start + s for s in ["", *steps]]
        )
        if self.count is not None:
            tests = ["" if self.is_on(lane) else f"{self.count} > {lane}" for lane in range(count)]
        else:
            tests = [""] * count if self.mask.constant else self.registers.scalars(self.mask, lanes)
        return [(test, f"{self.buffer}[{position}]") for test, position in zip(tests, at, strict=True)]

    def pointers(self, layout: str, lanes: int) -> dict[int, str]:
        """For the first lane of each register."""
        first = self.buffer if self.start == "0" else f"{self.buffer} + ({self.start})"
        return {
            at: f"{first} + {at}" if at else first for at in range(0, lanes, self.registers.width(layout))
        }

    def masks(self, layout: str, lanes: int) -> list[str]:
        return self.registers.vector(self.mask, lanes, f"m{layout[1:]}").parts

    def is_contiguous(self, verb: str, element: Element, lanes: int) -> bool:
        """Whether the target can move its lanes a register at a time."""
        key = f"{verb}{'_masked' * bool(self.mask.lanes)}.{_key(element)}"
        return bool(lanes) and not self.offsets and self.stride == "1" and key in self.table

    def load(self, element: Element, lanes: int) -> Value:
        registers, key, held = self.registers, _key(element), I32 if element is BOOL else element
        layout = layout_of(held)
        if self.is_contiguous("load", element, lanes):
            parts = [
                self._register(key, layout, lanes, *pair) for pair in self.pointers(layout, lanes).items()
            ]
        elif self._is_backwards(element, lanes):
            return self._load_backwards(element, lanes)
        elif self._has_records("load", element, lanes, 1):
            return self._load_records(element, lanes, 1)[0]
        elif lanes and self.offsets and f"gather.{key}" in self.table:
            masks, offsets = self.masks(layout, lanes), self.offsets.parts
            each = len(offsets) // len(masks)
            parts = [
                registers.spell(f"gather.{key}", self.buffer, m, *offsets[at * each :][:each])
                for at, m in enumerate(masks)
            ]
        else:
            truth = " != 0" if element is BOOL else ""
            scalars = [
                f"{test} ? {place}{truth} : 0" if test else place + truth
                for test, place in self.places(lanes)
            ]
            return registers.from_scalars(scalars, element, lanes)
        value = registers.define(Value(held, parts, lanes, layout))
        return registers.apply("not_equal", [value, literal(0, I32)], BOOL) if element is BOOL else value

    def widens_halves(self, lanes: int) -> bool:
        """Whether one instruction loads float16 as float32."""
        is_whole = bool(self.mask.constant) and self.stride == "1" and not self.offsets
        return bool(lanes) and is_whole and "load_halves.f32" in self.table

    def load_halves(self, lanes: int) -> Value:
        parts = [self.registers.spell("load_halves.f32", at) for at in self.pointers("f32", lanes).values()]
        return self.registers.define(Value(F32, parts, lanes, "f32"))

    def _register(self, key: str, layout: str, lanes: int, first: int, pointer: str) -> str:
        spell, width = self.registers.spell, self.registers.width(layout)
        match self.is_on(first, width):
            case True:
                return spell(f"load.{key}", pointer)
            case False:
                return spell(f"splat.{layout}", "0")
            case None if self.mask.lanes:
                return spell(f"load_masked.{key}", pointer, self.masks(layout, lanes)[first // width])
            case None:
                return f"{self.mask.text} ? {spell(f'load.{key}', pointer)} : {spell(f'splat.{layout}', '0')}"

    def _is_backwards(self, element: Element, lanes: int) -> bool:
        is_whole = self.stride == "-1" and bool(self.mask.constant) and element is not BOOL
        return is_whole and replace(self, stride="1").is_contiguous("load", element, lanes)

    def _load_backwards(self, element: Element, lanes: int) -> Value:
        """The same elements in their own order, with the registers and their lanes then reversed."""
        forwards = replace(self, stride="1", start=f"{self.start} - {lanes - 1}").load(element, lanes)
        shuffles = Shuffles(self.registers, element, forwards.layout)
        parts = [
            shuffles.pick([(part, lane) for lane in reversed(range(shuffles.width))])
            for part in forwards.parts
        ]
        return Value(element, parts[::-1], lanes, forwards.layout)

    def _has_records(self, verb: str, element: Element, lanes: int, count: int) -> bool:
        """Whether the lanes are short records, of which `count` elements each are worth shuffling."""
        if not self.stride.isdigit() or element is BOOL or (self.mask.lanes and self.count is None):
            return False
        stride = int(self.stride)
        is_dense = max(count, 2) <= stride <= min(_SPARSEST * count, LONGEST_RECORD)
        return is_dense and replace(self, stride="1").is_contiguous(verb, element, lanes)

    def _dense(self, lanes: int, gap: int) -> LaneAccess:
        """All the elements of the records that are on, but for a gap after the last."""
        if self.count is None:
            return replace(self, stride="1")
        stride, on = int(self.stride), f"actc_min({self.count}, {lanes})"
        total = str(int(self.count) * stride - gap) if self.count.isdigit() else f"({on} * {stride} - {gap})"
        return replace(self, stride="1", mask=self.registers.first_lanes(Value(I64, [total]), lanes * stride))

    def _load_records(self, element: Element, lanes: int, count: int) -> list[Value]:
        stride, layout = int(self.stride), layout_of(element)
        shuffles, gap = Shuffles(self.registers, element, layout), stride - count
        dense, width = self._dense(lanes, gap), shuffles.width
        if self.count is not None or not gap:
            parts = dense.load(element, lanes * stride).parts
        else:  # The gap may lie outside the array, so the last registers end with the last element.
            end, parts = lanes * stride - gap, list[str]()
            for first in range(0, lanes * stride, width):
                start = min(first, end - width)
                (part,) = replace(dense, start=f"{self.start} + {start}").load(element, width).parts
                moved = [(part, min(lane + first - start, width - 1)) for lane in range(width)]
                parts.append(part if start == first else shuffles.pick(moved))
        rows = [shuffles.separate(parts[at : at + stride], count) for at in range(0, len(parts), stride)]
        return [Value(element, list(column), lanes, layout) for column in zip(*rows, strict=True)]

    def next_to(self, distance: int) -> LaneAccess:
        return replace(self, start=f"{self.start} + {distance}")

    def load_adjacent(self, element: Element, lanes: int, count: int) -> list[Value]:
        if self._has_records("load", element, lanes, count):
            return self._load_records(element, lanes, count)
        side, values = 128 // element.bits, list[Value]()
        can_transpose = element.bits >= 32 and f"load_quads.{layout_of(element)}" in self.table
        if lanes and self.mask.constant and can_transpose:
            for first in range(0, count - side + 1, side):
                values += self.next_to(first)._load_transposed(element, lanes, side)
        return values + [self.next_to(at).load(element, lanes) for at in range(len(values), count)]

    def _load_transposed(self, element: Element, lanes: int, side: int) -> list[Value]:
        """As many neighbours in each lane as fill 128 bits."""
        registers, key = self.registers, layout_of(element)

        def defined(op: str, *columns: list[str]) -> Value:
            parts = [registers.spell(f"{op}.{key}", *operands) for operands in zip(*columns, strict=True)]
            return registers.define(Value(element, parts, lanes, key))

        firsts = range(0, lanes, registers.width(key))
        rows = [
            defined(
                "load_quads",
                [f"{self.buffer} + ({self.start} + {first + k}ll * ({self.stride}))" for first in firsts],
                [f"{side}ll * ({self.stride})" for _ in firsts],
            )
            for k in range(side)
        ]
        for _ in range(side // 2):  # So many perfect shuffles transpose each square block.
            rows = [
                defined(op, rows[k].parts, rows[k + side // 2].parts)
                for k in range(side // 2)
                for op in ("zip_low", "zip_high")
            ]
        return rows

    def store_adjacent(self, values: Sequence[Value]) -> None:
        element, lanes, layout = values[0].element, values[0].lanes, values[0].layout
        if self.stride != str(len(values)) or not self._has_records("store", element, lanes, len(values)):
            for at, value in enumerate(values):
                self.next_to(at).store(value, "set")
            return
        shuffles, rows = (
            Shuffles(self.registers, element, layout),
            zip(*(v.parts for v in values), strict=True),
        )
        parts = [part for row in rows for part in shuffles.interleave(row)]
        self._dense(lanes, 0).store(Value(element, parts, lanes * len(values), layout), "set")

    def store(self, value: Value, kind: str) -> None:
        registers, lanes, element = self.registers, value.lanes, value.element
        if value.layout and self.is_contiguous("store", element, lanes):
            if kind != "set":
                value = registers.combine(kind, value, self.load(element, lanes))
            if element is BOOL:
                value = registers.apply("select", [value, literal(1, I32), literal(0, I32)], I32)
            return self._store_registers(value, _key(element))
        pairs = zip(self.places(lanes), registers.scalars(value, lanes), strict=True)
        for lane, ((test, place), scalar) in enumerate(pairs):
            if self.is_on(lane) is False:
                break
            if kind != "set":
                old = registers.define(Value(element, [f"{test} ? {place} : 0" if test else place]))
                scalar = registers.combine(kind, Value(element, [scalar]), old).text
            registers.write(f"{f'if ({test}) ' if test else ''}{place} = {scalar};")

    def _store_registers(self, value: Value, key: str) -> None:
        """A register that is known to be off is not stored, so the C compiler drops all that computes it."""
        write, spell, width = self.registers.write, self.registers.spell, self.registers.width(value.layout)
        pointers = self.pointers(value.layout, value.lanes)
        for (first, pointer), part in zip(pointers.items(), value.parts, strict=True):
            match self.is_on(first, width):
                case True:
                    write(f"{spell(f'store.{key}', pointer, part)};")
                case False:
                    write(f"(void){part};")
                case None if self.count and self.count.isdigit() and f"store_first.{key}" in self.table:
                    write(f"{spell(f'store_first.{key}', pointer, str(int(self.count) - first), part)};")
                case None if self.mask.lanes:
                    mask = self.masks(value.layout, value.lanes)[first // width]
                    write(f"{spell(f'store_masked.{key}', pointer, mask, part)};")
                case None:
                    write(f"if ({self.mask.text}) {spell(f'store.{key}', pointer, part)};")
