"""Views of a term as a product, a sum or a polynomial, whatever order it was written in.

Constants are multiplied as fractions, so no rounding here can hide one that is a little off.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction

from xdsl.ir import SSAValue

from actc.primitives.term import Term

_DEPTH = 6
TOLERANCE = 1e-5
"""How far off a constant that cannot be typed exactly, such as sqrt(2 / pi), may be."""


def near(value: float, wanted: float) -> bool:
    return abs(value - wanted) <= TOLERANCE * abs(wanted)


def is_moderate(number: float | Fraction) -> bool:
    """Whether a constant is far enough inside float32's range to be regrouped."""
    return 1e-30 < abs(number) < 1e30


def argument(term: Term, primitive: str) -> Term | None:
    """The first operand, if the primitive made the term and may be rewritten."""
    found = operands(term, primitive)
    return found[0] if found else None


def operands(term: Term, primitive: str) -> list[Term]:
    return [] if getattr(term.value.owner, "exact", False) else term.operands_of(primitive)


@dataclass(frozen=True)
class Coefficient:
    """A product of constants that remembers them as they were written."""

    exact: Fraction = Fraction(1)
    written: tuple[float, ...] = ()

    @staticmethod
    def of(constant: float, power: int = 1) -> Coefficient:
        return Coefficient(Fraction(constant) ** power, (abs(constant),))

    def __mul__(self, other: Coefficient) -> Coefficient:
        return Coefficient(self.exact * other.exact, self.written + other.written)

    def __neg__(self) -> Coefficient:
        return Coefficient(-self.exact, self.written)

    @property
    def value(self) -> float:
        """The product, rounded once. It is NaN, which equals nothing, if it is not moderate."""
        return float(self.exact) if is_moderate(self.exact) else math.nan

    def stands_for(self, irrational: float) -> bool:
        """Whether this is the constant to a few digits. A factor such as 1 + 1e-6 is a guard."""
        return near(self.value, irrational) and not any(map(_is_guard, self.written))


def _is_guard(constant: float) -> bool:
    """Whether a positive constant is almost a power of two, which could have been typed exactly."""
    return 0 < abs(constant / 2.0 ** round(math.log2(constant)) - 1) < 10 * TOLERANCE


Power = tuple[Term, int]
"""A factor, with 1 if it multiplies and -1 if it divides."""


@dataclass
class _Node:
    term: Term
    power: int
    """In the whole product."""
    parts: list[_Node] = field(default_factory=list["_Node"])

    @property
    def is_number(self) -> bool:
        return self.term.constant is not None and is_moderate(self.term.constant)

    @property
    def is_negation(self) -> bool:
        return bool(self.parts) and argument(self.term, "negative") is not None


def multiplied(factors: list[Power]) -> Power:
    """In their order, after the first that multiplies. If none does, it is their product that divides."""
    (total, sign), *others = sorted(factors, key=lambda factor: factor[1] < 0)
    for term, power in others:
        total = total * term if power == sign else total / term
    return total, sign


@dataclass
class Product:
    coefficient: Coefficient = Coefficient()
    above: list[Term] = field(default_factory=list[Term])
    below: list[Term] = field(default_factory=list[Term])
    nodes: list[Term] = field(default_factory=list[Term])
    root: _Node = field(init=False)

    @staticmethod
    def of(term: Term) -> Product:
        product = Product()
        product.root = product.include(term, 1, _DEPTH)
        return product

    def include(self, term: Term, power: int, depth: int) -> _Node:
        self.nodes.append(term)
        factors = self._factors(term) if depth and len(self.nodes) < 24 else ()
        node = _Node(term, power, [self.include(factor, power * sign, depth - 1) for factor, sign in factors])
        if node.is_number:
            self.coefficient *= Coefficient.of(term.constant, power)
        elif not node.parts:
            (self.above if power > 0 else self.below).append(term)
        return node

    def without(self, taken: Counter[tuple[SSAValue, int]]) -> tuple[Coefficient, list[Power]]:
        """The constants beside the `taken` factors, and the rest, if there is any.

        That stays grouped as it was written, which keeps its values in range."""
        taken = taken.copy()

        def visit(node: _Node) -> tuple[Coefficient, list[Power]]:
            if node.is_number:
                return Coefficient.of(node.term.constant, node.power), []
            if taken[node.term.value, node.power] and not node.parts:
                taken[node.term.value, node.power] -= 1
                return Coefficient(), []
            before, parts = taken.total(), list(map(visit, node.parts))
            if taken.total() == before:
                return Coefficient(), [(node.term, node.power)]
            constant = math.prod((constant for constant, _ in parts), start=Coefficient())
            rest = [factor for _, factors in parts for factor in factors]
            return -constant if node.is_negation else constant, [multiplied(rest)] if rest else []

        return visit(self.root)

    def _factors(self, term: Term) -> Iterator[tuple[Term, int]]:
        yield from zip(operands(term, "multiply"), (1, 1), strict=False)
        yield from zip(operands(term, "divide"), (1, -1), strict=False)
        if (inner := argument(term, "negative")) is not None:
            self.coefficient = -self.coefficient
            yield inner, 1
        if (found := operands(term, "power")) and found[1].constant in (-2, -1, 2, 3):
            count = int(found[1].constant)
            yield from [(found[0], 1 if count > 0 else -1)] * abs(count)


def scaled(term: Term) -> tuple[Coefficient, Term]:
    """`(c, x)` for a term that is c x."""
    product = Product.of(term)
    if len(product.above) == 1 and not product.below:
        return product.coefficient, product.above[0]
    return Coefficient(), term


def ratio(a: Term, b: Term) -> float:
    """a / b if that is a constant, else NaN."""
    first, second = Product.of(a), Product.of(b)
    same = all(
        sorted(id(x.value) for x in ours) == sorted(id(x.value) for x in theirs)
        for ours, theirs in ((first.above, second.above), (first.below, second.below))
    )
    if same and abs(first.coefficient.exact) == abs(second.coefficient.exact):
        return float(first.coefficient.exact / second.coefficient.exact)
    return first.coefficient.value / second.coefficient.value if same else math.nan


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


Monomial = tuple[int, Coefficient]
"""A power of x, and its coefficient."""


def monomials_in(term: Term, x: Term, depth: int = _DEPTH) -> list[Monomial] | None:
    """The term multiplied out, if it is a short polynomial in x.

    Like powers are not added, since a small one would be lost in a large one's tolerance.
    """
    if term.value is x.value:
        return [(1, Coefficient())]
    if term.constant is not None:
        return [(0, Coefficient.of(term.constant))] if is_moderate(term.constant) else None
    if not depth:
        return None
    total: list[Monomial] = []
    for sign, side in addends(term):
        if (found := monomials_in(side, x, depth - 1)) is None:
            return None
        total += [(power, c if sign > 0 else -c) for power, c in found]
    if total:
        return total
    product = Product.of(term)
    if product.below or len(product.nodes) == 1:
        return None
    total = [(0, product.coefficient)]
    for factor in product.above:
        if (found := monomials_in(factor, x, depth - 1)) is None or len(total) * len(found) > 8:
            return None
        total = [(i + j, a * b) for i, a in total for j, b in found]
    return total
