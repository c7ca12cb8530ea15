"""Index expressions at the level of loops, where each symbol is an SSA value."""

from __future__ import annotations

from xdsl.ir import SSAValue

from actc.dialects import vec
from actc.dialects.builder import Builder
from actc.dialects.symbolic import Call, Expr, Operand, Shape, Variable, expr, operand, symbol
from actc.dialects.types import I64
from actc.errors import CompileError
from actc.primitives.term import Term, apply, constant, values_of

_CALLS = {"floordiv": "floor_divide", "min": "smaller", "max": "larger"}


class Counter(Variable):
    """The value of a loop's counter, or of something made of counters and sizes. It cannot overflow."""

    letter = "counter "


class Datum(Operand):
    """The value of an index that comes from data, and so may be anything."""

    letter = "datum "


def _is_power_of_two(value: Expr) -> bool:
    return value.is_constant and value.offset > 0 and value.offset.bit_count() == 1


class Indices:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.terms: dict[str, Term] = {}
        """The value of each symbol: the sizes, and those that `counter` and `datum` have made."""
        self._symbols: dict[SSAValue, Variable] = {}

    def _symbol(self, term: Term, kind: type[Variable]) -> Expr:
        if term.constant is not None and abs(term.constant) < 1 << 62:
            return expr(term.constant)
        name = self._symbols.setdefault(term.value, kind.at(len(self._symbols)))
        self.terms[name] = term
        return symbol(name)

    def counter(self, term: Term) -> Expr:
        return self._symbol(term, Counter)

    def datum(self, term: Term) -> Expr:
        return self._symbol(term, Datum)

    def settled(self, value: Expr) -> Expr:
        """One symbol for an expression, so that it is computed once, as far out as it can be."""
        return self.counter(self.value(value))

    def atom(self, atom: str) -> Term:
        if isinstance(atom, Call) and atom.kind == "floordiv" and _is_power_of_two(atom.right):
            return self.value(atom.left) >> (atom.right.offset.bit_length() - 1)
        if isinstance(atom, Call):
            return apply(_CALLS[atom.kind], self.value(atom.left), self.value(atom.right))
        if atom not in self.terms:
            raise CompileError(f"the size {atom} is not a size of any argument")
        return self.terms[atom]

    def operands(self, *values: Expr) -> tuple[list[Term], Shape]:
        """The index operands of an op, and its expressions in terms of them."""
        atoms = list(dict.fromkeys(atom for value in values for atom in value.atoms()))
        renamed = tuple(expr(value.fold(lambda atom: operand(atoms.index(atom)))) for value in values)
        return [self.atom(atom) for atom in atoms], renamed

    def wrapping(self, value: Expr) -> Term:
        """The value by `act` ops, which may wrap around, and which take vectors."""
        taken = Expr({monomial: -factor for monomial, factor in value.terms if monomial and factor < 0})
        total = (value + taken).fold(self.atom)
        if taken != 0:  # Few targets can multiply vectors of i64, if only by -1.
            total = total - taken.fold(self.atom)
        return total if isinstance(total, Term) else constant(self.builder, total, I64)

    def holds(self, condition: Expr) -> Term:
        """A datum is compared with its limit, so that the C compiler sees what a check has shown of it."""
        for name in condition.symbols if len(condition.positions(Datum)) == 1 else ():
            limit = condition + symbol(name)
            if isinstance(name, Datum) and not limit.positions(Datum):
                return self.terms[name] <= self.value(limit)
        return self.value(condition) >= 0

    def value(self, value: Expr | int) -> Term:
        value = expr(value)
        if value.is_constant or value.atom or value.positions(Datum):
            return self.wrapping(value)
        operands, (renamed,) = self.operands(value)
        (index,) = self.builder.add(vec.IndexOp, values_of(operands), [I64.type], value=renamed)
        return Term(self.builder, index)
