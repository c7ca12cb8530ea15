"""Composes gathers, scatters and sums, and folds index arithmetic into their maps.

    %a = arr.gather %x map([2 * i0] if 6 - 2 * i0 >= 0)
    %b = arr.gather %a map([i0 + 1])                =>  %b = arr.gather %x map([2 * i0 + 2] if ...)

The middle array's bounds are conditions of the maps, so they survive unless they are proved.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue

from actc.dialects import act, arr, kernel
from actc.dialects.builder import Builder
from actc.dialects.index_map import NEVER, IndexMap, compose
from actc.dialects.ranges import SIZES, Ranges
from actc.dialects.symbolic import (
    ZERO,
    Axis,
    Call,
    Expr,
    Operand,
    Shape,
    axes,
    expr,
    is_size,
    operand,
    product,
    symbol,
)
from actc.dialects.types import BOOL, I64
from actc.passes.in_place import overwritten_by, updates_in_place
from actc.passes.rewriter import FunctionPass, Rewriter, reapply, rebuild
from actc.primitives import arrays
from actc.primitives.arithmetic import select
from actc.primitives.term import Term, apply, constant, splat, terms

T = TypeVar("T", bound=Operation)
_LONGEST_CHAIN = 4
"""A gather looks through at most this many slices of a concatenation; each costs it a select."""
_DEEPEST_PUSH = 16
_FEW_COLLISIONS = 16
_MOST_DIVISIONS = 16
"""Maps whose divisions do not cancel stay apart beyond this, or a chain would grow exponentially."""
_Piece = tuple[arr.ScatterOp, Term, IndexMap]
"""A scatter, its updates, and the map into those from the domain of a gather that reads it."""


def _divided(a: Expr, b: Expr, ranges: Ranges) -> Expr | None:
    return ranges.floordiv(a, b) if ranges.nonnegative(b - 1) else None


_INDEX_ARITHMETIC: dict[str, Callable[..., Expr | None]] = {
    "add": lambda a, b, _: a + b,
    "subtract": lambda a, b, _: a - b,
    "negative": lambda a, _: -a,
    "multiply": lambda a, b, _: a * b,
    "floor_divide": _divided,
    "remainder": lambda a, b, ranges: None if (q := _divided(a, b, ranges)) is None else a - q * b,
    "minimum": lambda a, b, ranges: ranges.minimum(a, b),
    "maximum": lambda a, b, ranges: ranges.maximum(a, b),
    "smaller": lambda a, b, ranges: ranges.minimum(a, b),
    "larger": lambda a, b, ranges: ranges.maximum(a, b),
}


def _is_tame(value: Expr) -> bool:
    """Whether the expression is too small to overflow, which proofs about it assume."""
    limits = (1 << 40, 1 << 24, 1 << 8)
    return len(str(value)) < 400 and all(len(m) < 3 and abs(c) < limits[len(m)] for m, c in value.terms)


def _as_expr(term: Term) -> Expr | None:
    if term.element is not I64:
        return None
    op = term.unbroadcast().value.owner
    if isinstance(op, arr.IotaOp):
        return op.value
    return expr(term.constant) if term.constant is not None and _is_tame(expr(term.constant)) else None


def _unused_axes(index_map: IndexMap, domain: Shape) -> list[int]:
    return [at for at, size in enumerate(domain) if at not in index_map.used_axes and size != 1]


def broadcasts(index_map: IndexMap, domain: Shape) -> bool:
    """Whether a gather reads the same element all along some axis."""
    return not index_map.operand_count and bool(_unused_axes(index_map, domain))


def expands(index_map: IndexMap, domain: Shape, shape: Shape) -> bool:
    """Whether a gather may read an element more than once."""
    if index_map.box(domain) is not None:
        return False  # A slice does not, even where named sizes hide that it is the smaller.
    return broadcasts(index_map, domain) or not SIZES.nonnegative(product(shape) - product(domain))


def _collisions(index_map: IndexMap, domain: Shape) -> list[Expr] | None:
    """Factors of the most updates that a scatter may send to one element, if that is known."""
    # An index that data chooses may be the same for all updates, so only the others keep them apart.
    known = IndexMap(tuple(e for e in index_map.results if not e.positions(Operand)))
    factors = [size for at, size in enumerate(domain) if at not in known.used_axes]
    for result in known.results:
        call = (result - result.offset).atom
        if isinstance(call, Call) and call.kind == "floordiv":
            factors.append(call.right)
            result = call.left
        if any(
            isinstance(atom, Call) and not all(map(is_size, symbol(atom).symbols)) for atom in result.atoms()
        ):
            return None
        _, *window = sorted(IndexMap((result,)).used_axes) or [0]
        factors += [domain[at] for at in window]
    return factors


def _sums_whole_axes(index_map: IndexMap, kept: Sequence[int]) -> bool:
    """Whether summing away a scatter's other axes is a true reduction of its updates, not a serial one."""
    staying = IndexMap(tuple(index_map.results[at] for at in kept), index_map.conditions)
    leaving = IndexMap(tuple(result for at, result in enumerate(index_map.results) if at not in kept))
    return not index_map.operand_count and staying.used_axes.isdisjoint(leaving.used_axes)


def _gains_from_gathered_operands(op: act.ElementwiseOp, operands: Sequence[Term]) -> bool:
    """Whether a view of its result had better be taken of each operand."""
    moves = (arr.GatherOp, arr.ScatterOp, arr.IotaOp)
    only_move = all(isinstance(term.value.owner, moves) or not term.shape for term in operands)
    return op.primitive == "product" or (only_move and op.primitive != "stored")


class Fuser(Rewriter):
    def __init__(self, builder: Builder, keeps_in_place: bool = False) -> None:
        super().__init__(builder)
        self.keeps_in_place = keeps_in_place
        self.overwritten: set[SSAValue] = set()
        """Arrays that have been updated in place. To read one again, it would have to be copied first."""
        self.assumed: list[Expr] = []
        self.shared: set[SSAValue] = set()
        self.depth = 0

    def made_by(self, term: Term, kind: type[T], sole: bool = True) -> tuple[T, list[Term]] | None:
        """The op that made a term and its operands. With `sole`, only if it has no other use."""
        op = term.value.owner
        if not isinstance(op, kind) or (
            sole and (term.value in self.shared or op.parent is not self.builder.block)
        ):
            return None
        return op, terms(self.builder, op.operands)

    def visit(self, op: Operation) -> None:
        if self.keeps_in_place:
            taken = (self.term(value) for value in overwritten_by(op))
            self.overwritten.update(term.value for term in taken if term.constant is None)
        super().visit(op)
        self.shared.update(self.values[v].value for v in op.results if not v.has_one_use())

    def rewrite(self, op: Operation, operands: list[Term]) -> Sequence[Term]:
        match op:
            case arr.GatherOp():
                return [self.gather(operands[0], Term(self.builder, op.result).shape, op.map, operands[1:])]
            case arr.ScatterOp():
                return [self.scatter(operands[0], operands[1], op.map, operands[2:], op.kind)]
            case arr.ReduceOp():
                return [self.reduce(operands[0], op.kind, op.axes)]
            case arr.CheckOp() if operands[0].constant is True or operands[0].constant == arr.NO_INDEX:
                return []
            case act.ElementwiseOp():
                return [self.elementwise(op, operands)]
            case _:
                return self.copy(op, operands)

    def elementwise(self, op: act.ElementwiseOp, operands: list[Term]) -> Term:
        shape = max((term.shape for term in operands), key=len)
        if op.primitive in ("stop_gradient", "identity"):
            return operands[0]
        known = [_as_expr(term) for term in operands]
        if op.primitive in _INDEX_ARITHMETIC and None not in known:
            value = _INDEX_ARITHMETIC[op.primitive](*known, Ranges.of(shape))
            if value is not None and _is_tame(value):
                return arrays.iota(self.builder, shape, value)
        if op.primitive in ("less", "less_equal") and known[0] is not None and known[1] is not None:
            slack = known[1] - known[0] - (op.primitive == "less")
            for truth, claim in ((True, slack), (False, -1 - slack)):
                if Ranges.of(shape).nonnegative(claim):
                    return arrays.full(self.builder, shape, truth, BOOL)
        if op.primitive == "add":
            for base, added in (operands, operands[::-1]):
                found = self.made_by(added, arr.ScatterOp)
                if not found or found[0].kind != "add" or found[0].result.type != op.result.type:
                    continue
                scatter, (start, updates, *indices) = found
                if start.constant != 0:
                    continue
                if self.adds_few(scatter.map, updates, added) or self.chain_onto_zero(base) is not None:
                    return arrays.scatter(splat(base, shape), updates, scatter.map, indices)
        return reapply(op, operands)

    def tidy(
        self, index_map: IndexMap, domain: Shape, indices: Sequence[Term]
    ) -> tuple[IndexMap, list[Term]]:
        """Fold the index operands that are expressions into the map, and drop unused ones."""
        kept: dict[SSAValue, Expr] = {}
        values: dict[str, Expr] = {}
        for at, index in enumerate(indices):
            if Operand.at(at) in index_map.symbols:
                known = _as_expr(index)
                values[Operand.at(at)] = (
                    kept.setdefault(index.value, operand(len(kept))) if known is None else known
                )
        return index_map.simplify(domain, values), terms(self.builder, list(kept))

    def gather(self, x: Term, domain: Shape, index_map: IndexMap, indices: Sequence[Term] = ()) -> Term:
        index_map, indices = self.tidy(index_map, domain, indices)

        def read(term: Term) -> Term:
            return self.gather(term, domain, index_map, indices) if term.shape else term

        if isinstance(x.value.owner, Operation) and not self.overwritten.isdisjoint(x.value.owner.operands):
            return arrays.gather(x, domain, index_map, indices)
        if found := self.made_by(x, arr.GatherOp, sole=False):
            inner, (source, *inner_indices) = found
            composed = compose(index_map, domain, len(indices), inner.map)
            if composed.divisions > max(_MOST_DIVISIONS, index_map.divisions + inner.map.divisions):
                return arrays.gather(x, domain, index_map, indices)
            with self.builder.at(inner.location if inner_indices else self.builder.location):
                return self.gather(source, domain, composed, [*indices, *map(read, inner_indices)])
        if x.constant == 0 and str(x.constant) != "-0.0":
            return splat(x.unbroadcast(), domain)
        plain = not index_map.conditions
        if (known := _as_expr(x)) is not None and plain and not indices:
            return arrays.iota(
                self.builder, domain, compose(index_map, domain, 0, IndexMap((known,))).results[0]
            )
        if index_map.conditions != NEVER and self.made_by(x, arr.ScatterOp, sole=False):
            x, pieces, rest = self.pieces(x, domain, index_map, len(indices))
            if not self.made_by(x, arr.ScatterOp, sole=False):
                return self.gather(x, domain, index_map, indices)
            fused = (
                self.select_pieces(x, pieces, rest, domain, index_map, indices)
                if pieces
                else self.scatter_into_view(x, domain, index_map)
            )
            if fused is not None:
                return fused
        found = self.made_by(x, act.ElementwiseOp)
        may_push = x.shape and plain and self.depth < _DEEPEST_PUSH
        if (
            found
            and may_push
            and _gains_from_gathered_operands(*found)
            and not expands(index_map, domain, x.shape)
        ):
            op, operands = found
            self.depth += 1
            operands = [read(term) for term in operands]
            self.depth -= 1
            with self.builder.at(op.location):
                return splat(self.elementwise(op, operands), domain)
        return arrays.gather(x, domain, index_map, indices)

    def pieces(
        self, x: Term, domain: Shape, index_map: IndexMap, count: int
    ) -> tuple[Term, list[_Piece], Term]:
        """What a gather reads of a chain of scatters.

        That is x without the last scatters that it misses, the pieces, and what lies under them.
        """
        chain: list[_Piece] = []
        rest = x
        while found := self.made_by(rest, arr.ScatterOp, sole=False):
            op, (base, updates, *_) = found
            back = op.map.inverse(updates.shape, x.shape)
            if back is None or len(chain) > _LONGEST_CHAIN:
                break
            back = compose(index_map, domain, count, back).simplify(domain)
            if back.conditions != NEVER:
                chain.append((op, updates, back))
            elif not chain:
                x = base
            rest = base
            if chain and op.kind == "set" and back.conditions == index_map.conditions:
                rest = arrays.zeros_like(x)
        return x, chain, rest

    def select_pieces(
        self,
        x: Term,
        pieces: list[_Piece],
        rest: Term,
        domain: Shape,
        index_map: IndexMap,
        indices: list[Term],
    ) -> Term | None:
        """A gather from a concatenation, as a choice among gathers from its pieces."""
        whole = all(back.conditions == index_map.conditions for *_, back in pieces)
        cheap = whole or (x.value not in self.shared and not expands(index_map, domain, x.shape))
        if len(pieces) > _LONGEST_CHAIN or not cheap or rest.constant is None:
            return None
        total, true = arrays.gather(rest, domain, index_map, indices), constant(self.builder, True, BOOL)
        for op, updates, back in reversed(pieces):
            inside = self.gather(true, domain, IndexMap((), back.conditions), indices)
            piece = self.gather(updates, domain, back, indices)
            total = select(inside, piece if op.kind == "set" else apply(op.kind, total, piece), total)
        return total

    def scatter_into_view(self, x: Term, domain: Shape, index_map: IndexMap) -> Term | None:
        """A slice, transpose or reshape of a scatter onto a constant, as one scatter.

        An argument would be copied first, so a slice of that is taken too, and only the slice is copied."""
        found, back = self.made_by(x, arr.ScatterOp), index_map.inverse(domain, x.shape)
        if not found or back is None:
            return None
        op, (base, updates, *inner) = found
        if base.constant is not None:
            start = splat(base.unbroadcast(), domain)
        elif self.is_argument(base) and index_map.box(domain) is not None:
            start = arrays.gather(base, domain, index_map)
        else:
            return None
        return self.scatter(start, updates, compose(op.map, updates.shape, len(inner), back), inner, op.kind)

    def is_argument(self, x: Term) -> bool:
        return not self.builder.depth and x.value.owner is self.builder.block

    def scatter(
        self, base: Term, updates: Term, index_map: IndexMap, indices: Sequence[Term], kind: str
    ) -> Term:
        domain = updates.shape
        index_map, indices = self.tidy(index_map, domain, indices)
        unused = _unused_axes(index_map, domain)
        if unused and kind != "set" and not indices:
            kept = [at for at in range(len(domain)) if at not in unused]
            renamed: dict[str, Expr] = {
                Axis.at(at): new for at, new in zip(kept, axes(len(kept)), strict=True)
            }
            summed = self.reduce(updates, kind, unused)
            return self.scatter(base, summed, index_map.simplify(summed.shape, renamed), (), kind)
        chain = self.chain_onto_zero(updates) if kind == "add" else None
        if chain and (
            self.adds_few(index_map, updates, base)
            or all(self.adds_few(op.map, inner, updates) for op, inner in chain)
        ):
            return self.scatter_chain(base, updates, index_map, indices)
        back = index_map.inverse(domain, base.shape)
        if back is not None and not back.conditions:
            moved = self.gather(updates, base.shape, back)
            return (
                moved if kind == "set" or (kind == "add" and base.constant == 0) else apply(kind, base, moved)
            )
        return arrays.scatter(base, updates, index_map, indices, kind)

    def adds_few(self, index_map: IndexMap, updates: Term, target: Term) -> bool:
        """Whether a scatter adds so few floats to any one element that they may join a longer serial sum.

        A scatter adds one at a time, so its error grows with its collisions, and fusing multiplies those.
        """
        if not updates.element.is_float or IndexMap(index_map.results).inverse(updates.shape, target.shape):
            return True
        factors = _collisions(index_map, updates.shape)
        many = 2 if index_map.operand_count else kernel.SHORT_AXIS
        if factors is None or any(size.is_constant and size.offset >= many for size in factors):
            return False
        self.assumed += [claim for size in factors for claim in kernel.at_least(size, many)]
        return all(size.is_constant for size in factors) and product(factors).offset <= _FEW_COLLISIONS

    def scatter_chain(self, base: Term, sums: Term, index_map: IndexMap, indices: Sequence[Term]) -> Term:
        """Add what each scatter of a chain adds straight into the base."""
        found = self.made_by(sums, arr.ScatterOp)
        if not found:
            return base
        op, (earlier, updates, *inner) = found
        base = self.scatter_chain(base, earlier, index_map, indices)
        moved = [self.gather(i, updates.shape, op.map, inner) if i.shape else i for i in indices]
        composed = compose(op.map, updates.shape, len(inner), index_map)
        return self.scatter(base, updates, composed, [*inner, *moved], "add")

    def chain_onto_zero(self, term: Term) -> list[tuple[arr.ScatterOp, Term]] | None:
        """Each scatter and its updates, if the term is a few scatters that add onto zeros."""
        chain: list[tuple[arr.ScatterOp, Term]] = []
        while (
            (found := self.made_by(term, arr.ScatterOp))
            and found[0].kind == "add"
            and len(chain) < _LONGEST_CHAIN
        ):
            chain.append((found[0], found[1][1]))
            term = found[1][0]
        return chain if term.constant == 0 else None

    def reduce(self, x: Term, kind: str, reduced: Sequence[int]) -> Term:
        kept = [at for at in range(len(x.shape)) if at not in reduced]
        shape = tuple(x.shape[at] for at in kept)
        if not x.element.is_float and x.constant == arrays.neutral(kind, x.element):
            return splat(x.unbroadcast(), shape)
        if (found := self.made_by(x, arr.ReduceOp)) and found[0].kind == kind:
            op, (source,) = found
            survivors = [at for at in range(len(source.shape)) if at not in op.axes]
            return self.reduce(source, kind, sorted([*op.axes, *(survivors[at] for at in reduced)]))
        if kind == "add" and x.element.is_float and (negated := x.operands_of("negative")):
            return 0 - self.reduce(negated[0], kind, reduced)  # A sum of zeros is 0.0 either way.
        chain = self.chain_onto_zero(x) if kind == "add" else None
        if chain and (not x.element.is_float or all(_sums_whole_axes(op.map, kept) for op, _ in chain)):
            dropped = IndexMap(tuple(axes(len(x.shape))[at] for at in kept))
            return self.scatter_chain(splat(x.like(0), shape), x, dropped, ())
        if all(x.shape[at] == 1 for at in reduced):
            index = [ZERO] * len(x.shape)
            for at, position in zip(kept, axes(len(kept)), strict=True):
                index[at] = position
            return self.gather(x, shape, IndexMap(tuple(index)))
        return arrays.reduce(x, kind, reduced)


@dataclass(frozen=True)
class FuseGatherScatter(FunctionPass):
    """Compose gathers, scatters and sums, and simplify their index maps with intervals."""

    name = "fuse-gather-scatter"

    def run(self, function: func.FuncOp) -> None:
        kernel.assume(function, rebuild(function, Fuser, updates_in_place(function)).assumed)
