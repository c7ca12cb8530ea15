"""Splits logical vectors into a target's registers, and spells each operation on them in C."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import zip_longest
from typing import Any

import numpy as np

from actc.dialects.types import BOOL, F32, I32, I64, Element
from actc.errors import CompileError
from actc.lowering.targets.scalar import C_TYPES, SCALAR
from actc.lowering.targets.table import Target, Template


@dataclass
class Value:
    """C expressions that are cheap to repeat: one for a scalar, or one for each register."""

    element: Element
    parts: list[str]
    lanes: int = 0
    layout: str = ""
    """The kind of register, or nothing where each lane is a C scalar."""
    constant: Any = None
    forms: dict[object, Any] = field(default_factory=dict[object, Any])

    @property
    def text(self) -> str:
        return self.parts[0]


def literal(value: Any, element: Element) -> Value:
    if element.is_float:
        with np.errstate(over="ignore"):
            number = np.dtype(element.dtype).type(value)
        suffix = "f" if element is F32 else ""
        special = (
            f'__builtin_nan{suffix}("")'
            if math.isnan(number)
            else f"{'-' * int(number < 0)}__builtin_inf{suffix}()"
        )
        shortest = float(np.format_float_scientific(number))  # `str` would obey NumPy's print options.
        text = f"{shortest!r}{suffix}" if math.isfinite(number) else special
    elif element.kind == "u":
        text = (f"{value:#x}" if value > 1024 else str(value)) + ("ull" if element.bits == 64 else "u")
    elif element.kind == "i" and element.bits >= 32 and value == element.limits[0]:
        text = f"INT{element.bits}_MIN"
    else:
        text = str(int(value))
    return Value(element, [text], constant=value)


def layout_of(element: Element) -> str:
    if element is BOOL:
        return "m32"
    return ("f" if element.is_float and element.bits > 16 else "i") + str(max(32, element.bits))


class Registers:
    def __init__(self, target: Target, write: Callable[[str], None]) -> None:
        self.target, self.write = target, write
        self.is_scalar = target.lanes == 1
        self.scalar_table = (target if self.is_scalar else SCALAR).table
        self.count = 0
        self.scope: object = None
        """Stands for the C block being written; other forms of a value are reused only there."""

    def name(self) -> str:
        self.count += 1
        return f"v{self.count}"

    def c_type(self, value: Value) -> str:
        return self.target.registers[value.layout] if value.layout else C_TYPES[value.element.name]

    def define(self, value: Value, qualifier: str = "const ") -> Value:
        """The value, with each part in a variable."""
        base = self.name()
        names = [f"{base}_{at}" for at in range(len(value.parts))] if len(value.parts) > 1 else [base]
        for name, part in zip(names, value.parts, strict=True):
            self.write(f"{qualifier}{self.c_type(value)} {name} = {part};")
        return Value(value.element, names, value.lanes, value.layout)

    def width(self, layout: str) -> int:
        return self.target.lanes // 2 if layout.endswith("64") else self.target.lanes

    def vector(self, value: Value, lanes: int, layout: str = "") -> Value:
        """The value in registers: a scalar in every lane, or a mask at another width."""
        if not lanes or (self.is_scalar and value.lanes):
            return value
        if self.is_scalar:
            return Value(value.element, value.parts * lanes, lanes)
        layout = layout or value.layout or layout_of(value.element)
        if not value.lanes:
            splat = self.spell(f"splat.{layout}", value.text)
            return Value(value.element, [splat] * (lanes // self.width(layout)), lanes, layout)
        if layout == value.layout:
            return value
        if (self.scope, layout) not in value.forms:
            template = self.target.table[f"cast.{value.layout}.{layout}"]
            value.forms[self.scope, layout] = self.convert(template, value, value.element, layout)
        return value.forms[self.scope, layout]

    def spell(self, key: str, *operands: str) -> str:
        return str(self.target.table[key]).format(*operands)

    def convert(self, template: Template, value: Value, element: Element, layout: str) -> Value:
        if isinstance(template, tuple):
            parts = [half.format(part) for part in value.parts for half in template]
        elif self.width(layout) > self.width(value.layout):
            parts = [template.format(*pair) for pair in zip(value.parts[::2], value.parts[1::2], strict=True)]
        else:
            parts = [template.format(part) for part in value.parts]
        return self.define(Value(element, parts, value.lanes, layout))

    def scalars(self, value: Value, lanes: int) -> list[str]:
        """An expression for each lane."""
        if not value.layout:
            return value.parts if value.lanes else value.parts * max(lanes, 1)
        if (self.scope, "scalars") not in value.forms:
            plain = (
                self.apply("select", [value, literal(1, I32), literal(0, I32)], I32)
                if value.element is BOOL
                else value
            )
            name, step = self.name(), self.width(plain.layout)
            held = C_TYPES[plain.element.name if plain.element.bits >= 32 else "i32"]
            self.write(f"{held} {name}[{lanes}];")
            for at, part in enumerate(plain.parts):
                self.write(self.spell(f"store.{plain.layout}", f"{name} + {at * step}", part) + ";")
            cast = f"({C_TYPES[value.element.name]})" if value.element.bits < 32 else ""
            value.forms[self.scope, "scalars"] = [f"{cast}{name}[{lane}]" for lane in range(lanes)]
        return value.forms[self.scope, "scalars"]

    def from_scalars(self, scalars: Sequence[str], element: Element, lanes: int) -> Value:
        if not lanes or self.is_scalar:
            return self.define(Value(element, list(scalars), lanes))
        if element is BOOL:
            return self.apply("not_equal", [self.from_scalars(scalars, I32, lanes), literal(0, I32)], BOOL)
        layout = layout_of(element)
        step = self.width(layout)
        if element.kind == "u":
            scalars = [f"({C_TYPES[layout]})({scalar})" for scalar in scalars]
        groups = (scalars[at : at + step] for at in range(0, lanes, step))
        parts = [self.spell(f"pack.{layout}", ", ".join(group), ", ".join(group[::-1])) for group in groups]
        return self.define(Value(element, parts, lanes, layout))

    def apply(self, name: str, operands: Sequence[Value], element: Element) -> Value:
        lanes, last = max(operand.lanes for operand in operands), operands[-1].element
        if name.startswith("shift") and 0 < (operands[-1].constant or 0) < last.bits:
            name = f"{name}_by"  # The count needs no test, and may be part of the instruction.
        suffix = f"{last.name}.{element.name}" if name in ("cast", "bitcast") else last.name
        if (
            lanes
            and not self.is_scalar
            and (found := self._in_registers(name, suffix, list(operands), element, lanes))
        ):
            return found
        if f"{name}.{suffix}" not in self.scalar_table:
            raise CompileError(f"act.{name} on {last} has no C spelling; run expand-math first")
        columns = zip(*(self.scalars(operand, lanes) for operand in operands), strict=True)
        return self.from_scalars(
            [str(self.scalar_table[f"{name}.{suffix}"]).format(*c) for c in columns], element, lanes
        )

    def _cast_in_registers(self, name: str, suffix: str, x: Value, to: Element, lanes: int) -> Value | None:
        template, layout = self.target.table.get(f"{name}.{suffix}"), layout_of(to)
        keeps_bits = layout == layout_of(x.element) and (name == "bitcast" or to.bits > x.element.bits)
        changes_extension = to.bits == 16 and "i" in (
            to.kind,
            x.element.kind,
        )  # A signed lane is sign-extended.
        if keeps_bits and not changes_extension:
            return Value(to, x.parts, lanes, layout)
        if name == "bitcast" and isinstance(template, str):
            return Value(to, [template.format(part) for part in x.parts], lanes, layout)
        return self.convert(template, x, to, layout) if template else None

    def _simplest_select(self, operands: list[Value], layout: str) -> tuple[str, list[Value]]:
        """Selecting against zero is one logical op."""
        mask, where_true, where_false = operands
        for name, value, other in (("keep", where_true, where_false), ("drop", where_false, where_true)):
            if str(other.constant) in ("0", "0.0") and f"{name}.{layout}" in self.target.table:
                return name, [mask, value]
        return "select", operands

    def _in_registers(
        self, name: str, suffix: str, operands: list[Value], element: Element, lanes: int
    ) -> Value | None:
        table, last = self.target.table, operands[-1]
        layout, result = layout_of(last.element), layout_of(element)
        if name in ("cast", "bitcast"):
            return self._cast_in_registers(name, suffix, last, element, lanes)
        fixed: list[str] = []
        if last.element is BOOL:
            suffix = layout = result = next(operand.layout for operand in operands if operand.lanes)
        elif element is BOOL:
            result = f"m{layout[1:]}"
        elif name in ("shift_left_by", "shift_right_by"):
            fixed = [str(operands.pop().constant)]
        elif name == "select":
            suffix, on = layout, operands[0].forms.get("count", "")
            if on.isdigit() and f"select.{layout}" in table:
                return self._select_first(int(on), operands, lanes)
            name, operands = self._simplest_select(operands, layout)
        if f"{name}.{suffix}" not in table:
            return None
        vectors = [self.vector(x, lanes, f"m{layout[1:]}" if x.element is BOOL else layout) for x in operands]
        parts = [
            self.spell(f"{name}.{suffix}", *c, *fixed) for c in zip(*(v.parts for v in vectors), strict=True)
        ]
        return self.define(Value(element, parts, lanes, result))

    def _select_first(self, count: int, operands: list[Value], lanes: int) -> Value:
        """At most one register is blended. The C compiler drops all that computes those not chosen."""
        element = operands[-1].element
        layout = layout_of(element)
        first, second = (self.vector(x, lanes, layout).parts for x in operands[1:])
        whole, rest = divmod(count, self.width(layout))
        parts = first[:whole] + second[whole:]
        if not rest or whole >= len(parts):
            return Value(element, parts, lanes, layout)
        mask = self.vector(operands[0], lanes, f"m{layout[1:]}").parts[whole]
        parts[whole] = self.spell(f"select.{layout}", mask, first[whole], second[whole])
        return self.define(Value(element, parts, lanes, layout))

    def combine(self, kind: str, a: Value, b: Value) -> Value:
        """One of `arr.COMBINERS`, spelt as the primitive of that name expands."""
        element = a.element
        if element is BOOL:
            return self.apply("or" if kind == "maximum" else "and", [a, b], BOOL)
        if element.bits < 32:
            return self.apply(
                "cast", [self.combine(kind, *(self.apply("cast", [x], I32) for x in (a, b)))], element
            )
        picked = self.apply({"maximum": "larger", "minimum": "smaller"}.get(kind, kind), [a, b], element)
        if kind in ("add", "multiply") or not element.is_float:
            return picked
        return self.apply("select", [self.apply("not_equal", [a, a], BOOL), a, picked], element)

    def folded(self, kind: str, value: Value) -> Value:
        """One register: the upper half of them combined into the lower, again and again."""
        value = self.vector(value, value.lanes, layout_of(value.element))
        while len(value.parts) > 1:
            if len(value.parts) % 2:
                each = value.lanes // len(value.parts)
                singles = (Value(value.element, [part], each, value.layout) for part in value.parts)
                return reduce(partial(self.combine, kind), singles)
            half = len(value.parts) // 2
            low, high = (
                Value(value.element, parts, value.lanes // 2, value.layout)
                for parts in (value.parts[:half], value.parts[half:])
            )
            value = self.combine(kind, low, high)
        return value

    def reduce(self, kind: str, value: Value) -> Value:
        """The upper half of the lanes into the lower, again and again: in a register while it can be."""
        value = self.folded(kind, value)
        left = value.lanes
        while (key := f"swap_{left // 2}.{value.layout}") in self.target.table:
            swapped = replace(value, parts=[self.spell(key, value.text)], forms={})
            value, left = self.combine(kind, value, self.define(swapped)), left // 2
        lanes = [Value(value.element, [scalar]) for scalar in self.scalars(value, value.lanes)[:left]]
        while (half := len(lanes) // 2) > 0:
            lanes = [
                self.combine(kind, low, high) for low, high in zip(lanes[:half], lanes[half:], strict=True)
            ]
        return lanes[0]

    def has_nan(self, value: Value) -> str:
        """One comparison tests two registers, and takes less time than to add them."""
        if f"unordered.{value.layout}" not in self.target.table:
            total = self.folded("add", value)
            return self.any(self.apply("not_equal", [total, total], BOOL))
        pairs = zip_longest(value.parts[::2], value.parts[1::2], fillvalue=value.parts[-1])
        tests = [self.spell(f"unordered.{value.layout}", *pair) for pair in pairs]
        return self.any(Value(BOOL, tests, value.lanes // 2, f"m{value.element.bits}"))

    def any(self, mask: Value) -> str:
        if not mask.layout:
            return " | ".join(mask.parts)
        joined = mask.parts[0]
        for part in mask.parts[1:]:
            joined = self.spell(f"or.{mask.layout}", joined, part)
        return self.spell(f"any.{mask.layout}", joined)

    def progression(self, start: str, stride: str, lanes: int) -> Value:
        steps = self.from_scalars([f"{lane}ll * ({stride})" for lane in range(lanes)], I64, lanes)
        return self.apply("add", [steps, Value(I64, [f"({start})"])], I64)

    def first_lanes(self, count: Value, lanes: int) -> Value:
        numbers = self.from_scalars([str(lane) for lane in range(lanes)], I32, lanes)
        limit = Value(I32, [f"(int32_t)({count.text} < {lanes} ? {count.text} : {lanes})"])
        mask = self.apply("less", [numbers, limit], BOOL)
        mask.forms["count"] = count.text
        return mask
