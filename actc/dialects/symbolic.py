"""Integer expressions over named sizes and index variables, in a canonical form.

An expression is a polynomial whose atoms are symbols or `Call`s. There is no remainder atom:
`a % m` is `a - m * floordiv(a, m)`, so the two halves of a reshape cancel as polynomials do.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, lru_cache
from typing import Any, ClassVar, Self

Monomial = tuple[str, ...]
Shape = tuple["Expr", ...]


class Variable(str):
    """An index variable. Its class is its kind, and it sorts and hashes as its own text.

    Any other symbol is a plain `str`, and names a size.
    """

    letter: ClassVar[str]
    position: int

    @classmethod
    @cache
    def at(cls, position: int) -> Self:
        made = cls(f"{cls.letter}{position}")
        made.position = position
        return made


class Axis(Variable):
    """`i0`, `i1`, ...: the index along one axis of an op's domain."""

    letter = "i"


class Operand(Variable):
    """`v0`, `v1`, ...: the value of one of an op's index operands."""

    letter = "v"


class Call(str):
    """`floordiv`, `min` or `max` of two expressions. It sorts and hashes as its own text."""

    kind: str
    left: Expr
    right: Expr

    @staticmethod
    def of(kind: str, left: Expr, right: Expr) -> Expr:
        if left.is_constant and right.is_constant:
            return expr(EVALUATORS[kind](left.offset, right.offset))
        if kind != "floordiv" and str(right) < str(left):
            left, right = right, left
        atom = Call(f"{kind}({left}, {right})")
        atom.kind, atom.left, atom.right = kind, left, right
        return symbol(atom)


EVALUATORS: dict[str, Callable[[int, int], int]] = {
    "floordiv": lambda a, b: a // b if b > 0 else 0,  # A divisor is a size; 0 means "no elements".
    "min": min,
    "max": max,
}


class Expr:
    """An immutable polynomial. Equal polynomials compare equal, and constants equal `int`s."""

    __slots__ = ("_hash", "_symbols", "is_constant", "offset", "terms")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        kept = [term for term in terms.items() if term[1]]
        if len(kept) > 1:
            kept.sort(key=lambda term: (-len(term[0]), term[0]))
        self.terms: tuple[tuple[Monomial, int], ...] = tuple(kept)
        self.offset: int = terms.get((), 0)
        self.is_constant: bool = not kept or not kept[0][0]
        self._hash = hash(self.offset if self.is_constant else self.terms)
        self._symbols: frozenset[str] | None = None

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Expr):
            return self.terms == other.terms
        return self.is_constant and self.offset == other

    def __add__(self, other: Expr | int) -> Expr:
        if other == 0:
            return self
        if not self.terms:
            return expr(other)
        terms = dict(self.terms)
        for monomial, coefficient in expr(other).terms:
            terms[monomial] = terms.get(monomial, 0) + coefficient
        return Expr(terms)

    def __mul__(self, other: Expr | int) -> Expr:
        other = expr(other)
        if self.is_constant and other.is_constant:
            return expr(self.offset * other.offset)
        if self.is_constant or other.is_constant:
            return other._scaled(self.offset) if self.is_constant else self._scaled(other.offset)
        terms: dict[Monomial, int] = {}
        for left, a in self.terms:
            for right, b in other.terms:
                monomial = tuple(sorted(left + right))
                terms[monomial] = terms.get(monomial, 0) + a * b
        return Expr(terms)

    def _scaled(self, factor: int) -> Expr:
        return self if factor == 1 else Expr({monomial: a * factor for monomial, a in self.terms})

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Expr:
        return self * -1

    def __sub__(self, other: Expr | int) -> Expr:
        return self + other * -1

    def __rsub__(self, other: int) -> Expr:
        return -self + other

    @property
    def atom(self) -> str | None:
        """The atom that this expression is, if it is nothing more."""
        if len(self.terms) == 1 and self.terms[0][1] == 1 and len(self.terms[0][0]) == 1:
            return self.terms[0][0][0]
        return None

    def atoms(self) -> Iterator[str]:
        return iter(dict.fromkeys(atom for monomial, _ in self.terms for atom in monomial))

    @property
    def symbols(self) -> frozenset[str]:
        """Every symbol, those inside calls too."""
        if self._symbols is None:
            found: set[str] = set()
            for atom in self.atoms():
                found |= atom.left.symbols | atom.right.symbols if isinstance(atom, Call) else {atom}
            self._symbols = frozenset(found)
        return self._symbols

    def positions(self, kind: type[Variable]) -> set[int]:
        """Which axes, or which operands, this uses."""
        return {name.position for name in self.symbols if isinstance(name, kind)}

    def split(self, atom: str) -> tuple[Expr, Expr]:
        """`(coefficient, rest)` such that this is `coefficient * atom + rest`."""
        coefficient: dict[Monomial, int] = {}
        rest: dict[Monomial, int] = {}
        for monomial, factor in self.terms:
            if atom in monomial:
                at = monomial.index(atom)
                coefficient[monomial[:at] + monomial[at + 1 :]] = factor
            else:
                rest[monomial] = factor
        return Expr(coefficient), Expr(rest)

    def stride(self, name: str) -> Expr | None:
        """How much this grows with each step of a symbol, or None if that is not constant."""
        coefficient, rest = self.split(name)
        return None if name in coefficient.symbols or name in rest.symbols else coefficient

    def fold(self, value_of: Callable[[str], Any]) -> Any:
        """The polynomial with `value_of(atom)` in place of each atom."""
        values = {atom: value_of(atom) for atom in self.atoms()}
        total = 0
        for monomial, coefficient in self.terms:
            term = coefficient
            for atom in monomial:
                term = values[atom] * term
            total = term + total
        return total

    def substitute(
        self, values: Mapping[str, Expr], call: Callable[[str, Expr, Expr], Expr] = Call.of
    ) -> Expr:
        """Replace symbols, all at once. `call` rebuilds each call, and may simplify it."""

        def replace(atom: str) -> Expr:
            if isinstance(atom, Call):
                left, right = atom.left, atom.right
                return call(atom.kind, left.substitute(values, call), right.substitute(values, call))
            return values[atom] if atom in values else symbol(atom)

        return self if self.is_constant else expr(self.fold(replace))

    def evaluate(self, values: Mapping[str, int]) -> int:
        def value_of(atom: str) -> int:
            if isinstance(atom, Call):
                return EVALUATORS[atom.kind](atom.left.evaluate(values), atom.right.evaluate(values))
            return values[atom]

        return self.offset if self.is_constant else self.fold(value_of)

    def format(self, spell: Callable[[str], str] = str) -> str:
        text = ""
        for monomial, coefficient in sorted(self.terms, key=lambda term: term[1] < 0):
            factors = [spell(atom) for atom in monomial]
            if abs(coefficient) != 1 or not factors:
                factors.insert(0, str(abs(coefficient)))
            sign = (" - " if text else "-") if coefficient < 0 else (" + " if text else "")
            text += sign + " * ".join(factors)
        return text or "0"

    def __repr__(self) -> str:
        return self.format()


def expr(value: Expr | int) -> Expr:
    return value if isinstance(value, Expr) else _number(int(value))


@lru_cache(maxsize=4096)
def _number(value: int) -> Expr:
    return Expr({(): value})


def symbol(name: str) -> Expr:
    return Expr({(name,): 1})


ZERO, ONE = expr(0), expr(1)


def read_symbol(text: str) -> str:
    """The symbol that a name stands for in IR text. Nothing else looks at how one is spelt."""
    for kind in (Axis, Operand):
        if re.fullmatch(rf"{kind.letter}\d+", text):
            return kind.at(int(text[1:]))
    return text


@cache
def axis(position: int) -> Expr:
    return symbol(Axis.at(position))


@cache
def operand(position: int) -> Expr:
    return symbol(Operand.at(position))


def is_size(name: str) -> bool:
    return not isinstance(name, Variable)


def by_axis(values: Iterable[Expr]) -> dict[str, Expr]:
    """For `substitute`: a value for each axis, from the first on."""
    return {Axis.at(position): value for position, value in enumerate(values)}


def by_operand(values: Iterable[Expr]) -> dict[str, Expr]:
    return {Operand.at(position): value for position, value in enumerate(values)}


def axes(rank: int) -> Shape:
    return tuple(axis(position) for position in range(rank))


def product(factors: Iterable[Expr | int]) -> Expr:
    total = ONE
    for factor in factors:
        total = total * factor
    return total


def linearize(index: Iterable[Expr], shape: Iterable[Expr]) -> Expr:
    """The row-major position of an index."""
    position = ZERO
    for part, size in zip(index, shape, strict=True):
        position = position * size + part
    return position
