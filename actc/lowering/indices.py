"""Index expressions at the level of loops, where each symbol is an SSA value."""

from __future__ import annotations

from actc.dialects import vec
from actc.dialects.builder import Builder
from actc.dialects.symbolic import Call, Expr, Shape, expr, operand, symbol
from actc.dialects.types import I64
from actc.primitives.term import Term, apply, constant, values_of

_CALLS = {"floordiv": "floor_divide", "min": "smaller", "max": "larger"}


class Indices:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.terms: dict[str, Term] = {}
        self._names: dict[object, str] = {}

    def name(self, term: Term, letter: str = "i") -> Expr:
        """A symbol for a value. As everywhere, `i` is for counters and `v` for data."""
        if term.constant is not None and abs(term.constant) < 1 << 62:
            return expr(term.constant)
        name = self._names.setdefault(term.value, f"{letter}{100_000 + len(self._names)}")
        self.terms[name] = term
        return symbol(name)

    def atom(self, atom: str) -> Term:
        if isinstance(atom, Call):
            return apply(_CALLS[atom.kind], self.value(atom.left), self.value(atom.right))
        return self.terms[atom]

    def operands(self, *values: Expr) -> tuple[list[Term], Shape]:
        """The index operands of an op, and its expressions in terms of them."""
        atoms = list(dict.fromkeys(atom for value in values for atom in value.atoms()))
        renamed = tuple(expr(value.fold(lambda atom: operand(atoms.index(atom)))) for value in values)
        return [self.atom(atom) for atom in atoms], renamed

    def wrapping(self, value: Expr) -> Term:
        """The value by `act` ops, which may wrap around, and which take vectors."""
        total = value.fold(self.atom)
        return total if isinstance(total, Term) else constant(self.builder, total, I64)

    def value(self, value: Expr | int) -> Term:
        value = expr(value)
        if (
            value.is_constant
            or value.atom
            or any(name[0] == "v" and name[1:].isdigit() for name in value.symbols)
        ):
            return self.wrapping(value)
        operands, (renamed,) = self.operands(value)
        return Term(
            self.builder, self.builder.add(vec.IndexOp, values_of(operands), [I64.type], value=renamed)[0]
        )
