"""Views of a term as a product, a sum or a polynomial, whatever order it was written in."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from actc.primitives.term import Term

_DEPTH = 6
TOLERANCE = 1e-5


def near(value: float, wanted: float) -> bool:
    return abs(value - wanted) <= TOLERANCE * abs(wanted)


def argument(term: Term, primitive: str) -> Term | None:
    """The first operand, if the primitive made the term and may be rewritten."""
    found = operands(term, primitive)
    return found[0] if found else None


def operands(term: Term, primitive: str) -> list[Term]:
    return [] if getattr(term.value.owner, "exact", False) else term.operands_of(primitive)


@dataclass
class Product:
    coefficient: float = 1.0
    above: list[Term] = field(default_factory=list[Term])
    below: list[Term] = field(default_factory=list[Term])
    nodes: list[Term] = field(default_factory=list[Term])

    @staticmethod
    def of(term: Term) -> Product:
        product = Product()
        product.include(term, 1, _DEPTH)
        return product

    def include(self, term: Term, power: int, depth: int) -> None:
        self.nodes.append(term)
        for factor, sign in self._factors(term) if depth and len(self.nodes) < 24 else ():
            self.include(factor, power * sign, depth - 1)
        if self.nodes[-1] is not term:
            return
        if term.constant and 1e-30 < abs(term.constant) < 1e30:
            self.coefficient *= term.constant**power
        else:
            (self.above if power > 0 else self.below).append(term)

    def _factors(self, term: Term) -> Iterator[tuple[Term, int]]:
        yield from zip(operands(term, "multiply"), (1, 1), strict=False)
        yield from zip(operands(term, "divide"), (1, -1), strict=False)
        if (inner := argument(term, "negative")) is not None:
            self.coefficient = -self.coefficient
            yield inner, 1
        if (found := operands(term, "power")) and found[1].constant in (-2, -1, 2, 3):
            count = int(found[1].constant)
            yield from [(found[0], 1 if count > 0 else -1)] * abs(count)


def scaled(term: Term) -> tuple[float, Term]:
    """`(c, x)` for a term that is c x."""
    product = Product.of(term)
    return (
        (product.coefficient, product.above[0])
        if len(product.above) == 1 and not product.below
        else (1.0, term)
    )


def ratio(a: Term, b: Term) -> float:
    """a / b if that is a constant, else NaN."""
    first, second = Product.of(a), Product.of(b)
    same = all(
        sorted(id(x.value) for x in ours) == sorted(id(x.value) for x in theirs)
        for ours, theirs in ((first.above, second.above), (first.below, second.below))
    )
    return first.coefficient / second.coefficient if same else math.nan


def addends(term: Term) -> list[tuple[float, Term]]:
    """The two sides of a sum or difference, each with its sign."""
    return [
        *zip((1.0, 1.0), operands(term, "add"), strict=False),
        *zip((1.0, -1.0), operands(term, "subtract"), strict=False),
    ]


def offset(term: Term) -> tuple[float, Term] | None:
    """`(c, y)` for a term that is c + y, where y may be negated here."""
    for (sign, constant), (other_sign, other) in both_orders(addends(term)):
        if constant.constant and math.isfinite(constant.constant):
            return sign * constant.constant, other if other_sign > 0 else -other
    return None


def both_orders(pair: list[tuple[float, Term]]) -> list[list[tuple[float, Term]]]:
    return [pair, pair[::-1]] if pair else []


def polynomial_in(term: Term, x: Term, depth: int = _DEPTH) -> dict[int, float] | None:
    """The coefficient of each power of x, if the term is a polynomial in x."""
    if term.value is x.value:
        return {1: 1.0}
    if term.constant is not None:
        return {0: term.constant}
    total: dict[int, float] = {}
    for sign, side in addends(term) if depth else ():
        if (found := polynomial_in(side, x, depth - 1)) is None:
            return None
        total |= {power: total.get(power, 0) + sign * c for power, c in found.items()}
    if total:
        return total
    product = Product.of(term)
    if not depth or product.below or len(product.nodes) == 1:
        return None
    total = {0: product.coefficient}
    for factor in product.above:
        if (found := polynomial_in(factor, x, depth - 1)) is None:
            return None
        powers = {i + j for i in total for j in found}
        total = {k: sum(c * found.get(k - i, 0) for i, c in total.items()) for k in powers}
    return total
