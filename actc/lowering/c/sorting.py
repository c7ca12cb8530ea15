"""The C of `vec.sort`: the quicksort in sort.c, with its vector steps spelt for a target.

Short parts go through Batcher's bitonic network in registers, as in Bramas's AVX-512 quicksort (2017).
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from string import Template

from actc.dialects.types import BOOL, I32, I64, Element
from actc.lowering.c.access import LaneAccess
from actc.lowering.c.registers import Registers, Value, layout_of, literal
from actc.lowering.c.shuffles import Shuffles
from actc.lowering.targets.scalar import C_TYPES
from actc.lowering.targets.table import Target

_QUICKSORT = Path(__file__).with_name("sort.c")
_NETWORK_REGISTERS, _SHORTEST_NETWORK = 8, 4
_SHARED_PARTS, _LEAST_SHARED = 32, 1 << 16
_ALWAYS_SORTED = 128
"""No target's network is longer, so a partition leaves the same order on all of them."""


def _partners(length: int) -> Iterator[int]:
    """Each step of the network pairs position i with i ^ partner, and puts the smaller first."""
    for level in range(length.bit_length() - 1):
        yield (2 << level) - 1
        yield from (1 << bit for bit in reversed(range(level)))


class SortPrinter:
    def __init__(self, target: Target, element: Element, name: str) -> None:
        self.target, self.element, self.name = target, element, name
        self.type, self.lines = C_TYPES[element.name], list[str]()
        self.registers = Registers(target, lambda line: self.lines.append(f"        {line}"))
        self.layout = layout_of(element) if target.lanes > 1 else ""
        self.width = self.registers.width(self.layout)

    def definition(self) -> str:
        """`name(x, spare, count, only, threads)`, and the functions that it calls."""
        self.network()
        self.has_ties()
        quicksort = Template(_QUICKSORT.read_text(encoding="utf-8")).substitute(
            name=self.name,
            type=self.type,
            longest_network=_NETWORK_REGISTERS * self.width,
            shared_parts=_SHARED_PARTS,
            least_shared=_LEAST_SHARED,
            always_sorted=_ALWAYS_SORTED,
            split_vectors=self.split_vectors(),
        )
        return "\n".join([*self.lines, quicksort.rstrip()])

    def access(self, start: str, count: str | None, lanes: int) -> LaneAccess:
        mask = literal(True, BOOL)
        if count is not None:
            mask = self.registers.first_lanes(self.registers.define(Value(I64, [count])), lanes)
        return LaneAccess(self.registers, "x", mask, start, "1", None)

    def has_ties(self) -> None:
        """Whether there is a NaN or a -0.0, which comparing cannot put in its place."""
        registers, lanes = self.registers, self.target.lanes
        self.lines.append(f"static int {self.name}_has_ties(const {self.type} *x, int64_t count) {{")
        self.lines.append("    int64_t at = 0;\n    (void)x, (void)count, (void)at;")
        loops = {f"for (; at + {lanes} <= count; at += {lanes})": None, "if (at < count)": "count - at"}
        for opening, count in loops.items() if self.element.is_float else ():
            self.lines.append(f"    {opening} {{")
            values, integer = self.access("at", count, lanes).load(self.element, lanes), self.integer
            bits = registers.apply("bitcast", [values], integer)
            is_negative_zero = registers.apply("equal", [bits, literal(integer.limits[0], integer)], BOOL)
            is_nan = registers.apply("not_equal", [values, values], BOOL)
            found = registers.any(registers.apply("or", [is_negative_zero, is_nan], BOOL))
            self.lines += [f"        if ({found}) return 1;", "    }"]
        self.lines.append("    return 0;\n}\n")

    @property
    def integer(self) -> Element:
        return I32 if self.element.bits == 32 else I64

    def network(self) -> None:
        self.lines.append(f"static void {self.name}_network({self.type} *x, int64_t count) {{")
        one_vector = max(self.target.lanes, 2)
        length = min(one_vector, _SHORTEST_NETWORK)
        while length <= _NETWORK_REGISTERS * self.width:
            self.lines.append(f"    if (count <= {length}) {{")
            self.network_of(length, length // 2 if length > one_vector else 0)
            self.lines += ["        return;", "    }"]
            length *= 2
        self.lines.append("}\n")

    def network_of(self, length: int, certain: int) -> None:
        """The first elements are `certain` to be there. The largest number stands in for missing ones."""
        registers, element = self.registers, self.element
        pieces = [(self.access("0", None, certain), certain)] if certain else []
        rest = max(length - certain, self.target.lanes)
        pieces.append((self.access(str(certain), f"count - {certain}", rest), rest))
        parts: list[str] = []
        for access, lanes in pieces:
            values = access.load(element, lanes)
            if access.mask.lanes:
                values = registers.apply(
                    "select", [access.mask, values, literal(element.limits[1], element)], element
                )
            parts += values.parts
        for partner in _partners(length):
            parts = self.step(parts, partner)
        for access, lanes in pieces:
            count = lanes // self.width
            access.store(Value(element, parts[:count], lanes, self.layout), "set")
            parts = parts[count:]

    def step(self, parts: list[str], partner: int) -> list[str]:
        shuffles, stepped = Shuffles(self.registers, self.element, self.layout), list(parts)
        across, within = divmod(partner, self.width)
        for at in (at for at in range(len(parts)) if at <= at ^ across):
            other = parts[at ^ across]
            if within:  # Between registers this reverses the larger ones, which are no less bitonic for it.
                other = shuffles.pick([(other, lane ^ within) for lane in range(self.width)])
            low, high = (self.extreme(kind, parts[at], other) for kind in ("smaller", "larger"))
            if across:
                stepped[at], stepped[at ^ across] = low, high
            else:
                lanes = range(self.width)
                stepped[at] = shuffles.pick([(low if lane < lane ^ within else high, lane) for lane in lanes])
        return stepped

    def extreme(self, kind: str, a: str, b: str) -> str:
        text = self.registers.spell(f"{kind}.{self.element.name}", a, b)
        return self.registers.define(Value(self.element, [text], self.width, self.layout)).text

    def split_vectors(self) -> str:
        """The main loop of a split, on a target that can move chosen lanes together."""
        spell, key, width = self.registers.spell, self.element.name, self.width
        if f"compress.{key}" not in self.target.table:
            return ""
        mask = f"m{self.element.bits}"
        is_low = (spell(f"{test}.{key}", "values", "pivots") for test in ("less_equal", "less"))
        lines = [
            f"const {self.target.registers[key]} pivots = {spell(f'splat.{key}', 'pivot')};",
            f"for (; at + {width} <= count; at += {width}) {{",
            f"    const {self.target.registers[key]} values = {spell(f'load.{key}', 'x + at')};",
            f"    const unsigned lows = {spell(f'bits.{mask}', f'or_equal ? {next(is_low)} : {next(is_low)}')};",
            f"    {spell(f'store.{key}', 'x + low', spell(f'compress.{key}', 'lows', 'values'))};",
            f"    {spell(f'store.{key}', 'spare + high', spell(f'compress.{key}', f'lows ^ {(1 << width) - 1}', 'values'))};",
            f"    low += __builtin_popcount(lows), high = at + {width} - low;",
            "}",
        ]
        return "\n".join(f"    {line}" for line in lines)
