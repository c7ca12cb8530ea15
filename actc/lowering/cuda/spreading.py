"""`spread-over-grid`: rewrites what would keep most of a GPU idle, or would depend on the order of its threads.

A long reduction with few results becomes two: one for each piece of its terms, and one of those.

    arr.reduce %x axes(0) : f32[n]      =>      arr.reduce (arr.reduce (arr.gather %x : f32[n / 8192, 8192]))

A scatter that sets, and whose updates may collide, first finds the last update for each element, as NumPy keeps.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.ir import Operation

from actc.dialects import arr
from actc.dialects.grid import PIECE_OF_ROW, are_few_and_long
from actc.dialects.index_map import IndexMap
from actc.dialects.ranges import SIZES, Ranges, at_most
from actc.dialects.symbolic import Expr, axes, expr, linearize, operand, product
from actc.dialects.types import BOOL, I64
from actc.passes.rewriter import FunctionPass, Rewriter, rebuild
from actc.primitives import arrays
from actc.primitives.arithmetic import select
from actc.primitives.term import Term, constant

_ENOUGH_COLUMNS = 1 << 17
"""Each is a thread."""
_LEAST_PIECE_OF_COLUMN, _MOST_PIECES_OF_COLUMN = 32, 256


def _piece_length(x: Term, reduced: Sequence[int], is_along_rows: bool) -> Expr | None:
    terms = product(x.shape[at] for at in reduced)
    results = product(size for at, size in enumerate(x.shape) if at not in reduced)
    if is_along_rows:
        return expr(PIECE_OF_ROW) if are_few_and_long(results, terms) else None
    if at_most(terms, 2 * _LEAST_PIECE_OF_COLUMN) or SIZES.nonnegative(results - _ENOUGH_COLUMNS):
        return None
    return SIZES.maximum(SIZES.ceildiv(terms, _MOST_PIECES_OF_COLUMN), _LEAST_PIECE_OF_COLUMN)


def _reduce_in_pieces(x: Term, kind: str, reduced: Sequence[int]) -> Term:
    is_along_rows = max((at for at, size in enumerate(x.shape) if size != 1), default=-1) in reduced
    if (length := _piece_length(x, reduced, is_along_rows)) is None:
        return arrays.reduce(x, kind, reduced)
    kept = [at for at in range(len(x.shape)) if at not in reduced]
    kept_sizes, sizes = ([x.shape[at] for at in group] for group in (kept, reduced))
    first = len(kept) if is_along_rows else 0  # Where the axis of pieces goes, and then that of their terms.
    domain = (*kept_sizes[:first], SIZES.ceildiv(product(sizes), length), length, *kept_sizes[first:])
    index = list(axes(len(domain)))
    position = index.pop(first) * length + index.pop(first)
    places = dict(
        zip((*kept, *reduced), (*index, *Ranges.of(domain).delinearize(position, sizes)), strict=True)
    )
    is_real = (product(sizes) - 1 - position,)
    terms = arrays.gather(x, domain, IndexMap(tuple(places[at] for at in range(len(x.shape))), is_real))
    if kind != "add":
        is_inside = arrays.gather(constant(x.builder, True, BOOL), domain, IndexMap((), is_real))
        terms = select(is_inside, terms, x.like(arrays.neutral(kind, x.element)))
    return arrays.reduce(arrays.reduce(terms, kind, [first + 1]), kind, [first])


def _set_by_last(index_map: IndexMap, base: Term, updates: Term, *indices: Term) -> Term:
    domain, builder = updates.shape, base.builder
    position = linearize(axes(len(domain)), domain)
    order = arrays.iota(builder, domain, position)
    last = arrays.scatter(arrays.full(builder, base.shape, -1, I64), order, index_map, indices, "maximum")
    winner = operand(index_map.operand_count)
    found = arrays.gather(last, domain, index_map, indices)
    is_last = (winner - position, position - winner)
    only_last = IndexMap(index_map.results, (*index_map.conditions, *is_last))
    return arrays.scatter(base, updates, only_last, [*indices[: index_map.operand_count], found], "set")


class _Spreader(Rewriter):
    def rewrite(self, op: Operation, operands: list[Term]) -> Sequence[Term]:
        if isinstance(op, arr.ReduceOp):
            return [_reduce_in_pieces(operands[0], op.kind, op.axes)]
        if isinstance(op, arr.ScatterOp) and op.kind == "set":
            updates = operands[1]
            if updates.unbroadcast().shape and not op.map.is_one_to_one(updates.shape):
                return [_set_by_last(op.map, *operands)]
        return self.copy(op, operands)


@dataclass(frozen=True)
class SpreadOverGrid(FunctionPass):
    """Cut long reductions into pieces, and make the last of colliding updates win on any thread."""

    name = "spread-over-grid"

    def run(self, function: func.FuncOp) -> None:
        rebuild(function, _Spreader)
