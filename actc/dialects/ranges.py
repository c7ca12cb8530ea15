"""Interval analysis: what can be proved about an expression, and the simplest way to write it.

Sizes are never negative, an index variable lies in `[0, extent)`, and operands may be anything.
A simpler form has the same value wherever every divisor is positive. A divisor is a size, so
where one is 0 there are no elements to index.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import gcd

from actc.dialects.symbolic import ONE, ZERO, Call, Expr, Operand, Shape, by_axis, expr, product, symbol

_PROOF_DEPTH = 12


@dataclass(frozen=True)
class Ranges:
    """The extents of the index variables in scope. Facts hold wherever the domain has a point."""

    extents: tuple[tuple[str, Expr], ...] = ()

    @staticmethod
    def of(shape: Sequence[Expr]) -> Ranges:
        return Ranges(tuple(by_axis(shape).items()))

    def extended(self, name: str, extent: Expr) -> Ranges:
        return Ranges((*self.extents, (name, extent)))

    def nonnegative(self, value: Expr) -> bool:
        """Whether `value >= 0` can be proved."""
        return _prove(value, self, _PROOF_DEPTH)

    def simplify(self, value: Expr, values: Mapping[str, Expr] | None = None) -> Expr:
        """`value` in its simplest form, after replacing the symbols in `values`."""
        if values:
            value = value.substitute(values, self.call)
        return _simplify(value, self)

    def call(self, kind: str, left: Expr, right: Expr) -> Expr:
        if kind == "floordiv":
            return _floordiv(left, right, self)
        for low, high in ((left, right), (right, left)):
            if self.nonnegative(high - low):
                return low if kind == "min" else high
        return Call.of(kind, left, right)

    def floordiv(self, value: Expr, divisor: Expr | int) -> Expr:
        return _floordiv(value, expr(divisor), self)

    def ceildiv(self, value: Expr, divisor: Expr | int) -> Expr:
        return self.floordiv(value + divisor - 1, divisor)

    def minimum(self, left: Expr, right: Expr | int) -> Expr:
        return self.call("min", left, expr(right))

    def maximum(self, left: Expr, right: Expr | int) -> Expr:
        return self.call("max", left, expr(right))

    def delinearize(self, position: Expr, shape: Sequence[Expr]) -> Shape:
        """The index at a row-major position, which must lie inside `shape`."""
        if any(size == 0 for size in shape):
            return (ZERO,) * len(shape)
        index: list[Expr] = []
        outer = ZERO
        for at, size in enumerate(shape):
            quotient = outer if size == 1 else self.floordiv(position, product(shape[at + 1 :]))
            index.append(quotient - outer * size)
            outer = quotient
        return tuple(index)


SIZES = Ranges()
"""For expressions over sizes alone."""


@lru_cache(maxsize=1 << 14)
def _simplify(value: Expr, ranges: Ranges) -> Expr:
    fixed = {name: ZERO for name, extent in ranges.extents if extent == 1}
    return value.substitute(fixed, ranges.call)


def at_most(size: Expr, limit: int) -> bool:
    return size.is_constant and size.offset <= limit


def divide(value: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """`(quotient, rest)`, where the quotient takes every term that divides exactly."""
    leading, scale = next(iter(divisor.terms))
    quotient, rest = ZERO, ZERO
    while value.terms:
        monomial, coefficient = value.terms[0]
        others = list(monomial)
        if coefficient % scale == 0 and all(leading.count(a) <= others.count(a) for a in leading):
            for atom in leading:
                others.remove(atom)
            step = Expr({tuple(others): coefficient // scale})
            quotient, value = quotient + step, value - step * divisor
        else:
            term = Expr({monomial: coefficient})
            rest, value = rest + term, value - term
    return quotient, rest


@lru_cache(maxsize=1 << 14)
def _floordiv(value: Expr, divisor: Expr, ranges: Ranges) -> Expr:
    if divisor.is_constant and divisor.offset <= 0:
        return ZERO
    quotient, rest = divide(value, divisor)
    if divisor.is_constant and rest.offset >= divisor.offset:
        carried = rest.offset // divisor.offset
        quotient, rest = quotient + carried, rest - divisor * carried
    if rest == 0 or (ranges.nonnegative(rest) and ranges.nonnegative(divisor - 1 - rest)):
        return quotient
    if isinstance(inner := (rest - rest.offset).atom, Call) and inner.kind == "floordiv":
        numerator = inner.left + inner.right * rest.offset
        return quotient + _floordiv(numerator, inner.right * divisor, ranges)
    for factor in _common_factors(rest, divisor):
        coarse, fine = divide(rest, factor)
        if coarse != 0 and ranges.nonnegative(fine) and ranges.nonnegative(factor - 1 - fine):
            return quotient + _floordiv(coarse, divide(divisor, factor)[0], ranges)
    return quotient + Call.of("floordiv", rest, divisor)


def _common_factors(value: Expr, divisor: Expr) -> list[Expr]:
    if len(divisor.terms) > 1:
        return []
    monomial, scale = next(iter(divisor.terms))
    numbers = {gcd(coefficient, scale) for _, coefficient in value.terms} - {1}
    return [*map(expr, sorted(numbers, reverse=True)), *map(symbol, monomial)]


def _is_sum_of_sizes(value: Expr, extents: Iterable[Expr]) -> bool:
    """Whether no term is negative, once each size starts from the least that leaves no extent empty."""
    if value.positions(Operand):
        return False
    least = {
        name: symbol(name) + max(0, 1 - extent.offset)
        for extent in extents
        if (name := (extent - extent.offset).atom) and not isinstance(name, Call)
    }
    return all(coefficient > 0 for _, coefficient in value.substitute(least).terms)


@lru_cache(maxsize=1 << 16)
def _prove(value: Expr, ranges: Ranges, depth: int) -> bool:
    """Eliminate one atom at a time, each by the bound that makes `value` least."""
    if value.is_constant:
        return value.offset >= 0
    if depth == 0:
        return False
    extents = dict(ranges.extents)

    def holds(claim: Expr) -> bool:
        return _prove(claim, ranges, depth - 1)

    # Calls over variables go first, then variables, whose extents may hold calls over sizes.
    def urgency(atom: str) -> tuple[int, int]:
        if isinstance(atom, Call):
            return (3 if symbol(atom).symbols & extents.keys() else 1), len(atom)
        return (2 if atom in extents else 0), 0

    atom = max(value.atoms(), key=urgency)
    if not isinstance(atom, Call) and atom not in extents:
        return _is_sum_of_sizes(value, extents.values())

    coefficient, rest = value.split(atom)
    if atom in coefficient.atoms():
        return holds(symbol(atom)) and holds(coefficient) and holds(rest)
    rising = holds(coefficient)
    if not isinstance(atom, Call):
        if rising:
            return holds(rest)
        return holds(coefficient * (extents[atom] - 1) + rest) and holds(rest)
    if not rising and not holds(-coefficient):
        return False
    left, right = atom.left, atom.right
    if atom.kind == "floordiv":
        if rising and holds(left) and holds(rest):
            return True
        # right * atom lies in [left - right + 1, left], and an integer above -1 is not negative.
        bound = left - right + 1 if rising else left
        return holds(right - ONE) and holds(coefficient * bound + right * rest + right - 1)
    either = (holds(coefficient * side + rest) for side in (left, right))
    return any(either) if rising == (atom.kind == "max") else all(either)
