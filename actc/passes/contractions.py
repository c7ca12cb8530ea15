"""Recognises sums of products as matrix products.

    arr.reduce (act.product (gather %a), (gather %b))   =>   arr.contract (gather %a), (gather %b)

The right factor is the one that gains most from being packed, which is for the schedule to do.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects import func
from xdsl.ir import Block, Operation, SSAValue

from actc.dialects import act, arr, kernel
from actc.dialects.builder import Builder, block_of
from actc.dialects.index_map import IndexMap
from actc.dialects.ranges import Ranges
from actc.dialects.symbolic import ZERO, Axis, Expr, Shape, axes, axis, linearize, product
from actc.dialects.types import shape_of
from actc.errors import CompileError
from actc.passes.fuse import Fuser
from actc.passes.in_place import updates_in_place
from actc.passes.integers import NarrowProduct, contraction, narrow_type
from actc.passes.rewriter import FunctionPass, contains, rebuild
from actc.primitives.term import Term, terms

_MOST_ADDENDS = 16
_LEAST_COLUMNS = 48


def _varies_along(term: Term, depth: int = 8) -> set[int]:
    """The axes along which a term's elements may differ."""
    op = term.value.owner
    operands = terms(term.builder, getattr(op, "operands", ()))
    if isinstance(op, arr.GatherOp) and depth:
        return op.map.used_axes.union(*(_varies_along(index, depth - 1) for index in operands[1:]))
    if isinstance(op, act.ElementwiseOp) and depth:
        return set[int]().union(*(_varies_along(x, depth - 1) for x in operands))
    if isinstance(op, arr.IotaOp):
        return op.value.positions(Axis)
    return {at for at, size in enumerate(term.shape) if size != 1}


def _addends(term: Term) -> list[Term]:
    """The products of matrices that a short chain of additions adds up, or else just the term."""
    addends = [term]
    for _ in range(_MOST_ADDENDS - 1):
        at = next((at for at, addend in enumerate(addends) if addend.operands_of("add")), None)
        if at is not None:
            addends[at : at + 1] = addends[at].operands_of("add") or ()
    return addends if all(addend.operands_of("product") for addend in addends) else [term]


def _is_windowed(term: Term, own: list[int]) -> bool:
    """Whether the term is overlapping windows of an array, which packing would multiply.

    Windows that slide along one long line by single steps are read where they lie."""
    op = term.value.owner
    if not isinstance(op, arr.GatherOp):
        return False
    mixed = [result for result in op.map.results if len(result.positions(Axis)) > 1]
    sliding = [result for result in mixed if not result.positions(Axis).isdisjoint(own)]
    if len(sliding) == 1 and sliding[0].positions(Axis).intersection(own) == {own[-1]}:
        if sliding[0].stride(Axis.at(own[-1])) == 1 and _is_wide(term.shape[own[-1]]):
            return False
    return any(sum(0 < abs(c) < 8 for monomial, c in result.terms if monomial) > 1 for result in mixed)


def _is_wide(size: Expr) -> bool:
    return not size.is_constant or size.offset >= kernel.SHORT_AXIS


def _fills_panels(size: Expr) -> bool:
    return not size.is_constant or size.offset >= _LEAST_COLUMNS


def _innermost_in_use(value: SSAValue) -> int | None:
    """The axis of a value that its one user, a gather, makes the last."""
    use = value.get_unique_use()
    if not use or use.index or not isinstance(gather := use.operation, arr.GatherOp):
        return None
    last = len(shape_of(gather.result.type)) - 1
    return next((at for at, index in enumerate(gather.map.results) if last in index.positions(Axis)), None)


def _is_read_whole_once(value: SSAValue) -> bool:
    """Rows that data choose do not count, as where an embedding is also the last layer's weight."""
    is_lookup = [
        isinstance(use.operation, arr.GatherOp) and len(use.operation.operands) > 1 for use in value.uses
    ]
    return is_lookup.count(False) == 1


class _Roles(NamedTuple):
    """What the factors of a sum of products, and the axes that it keeps, are to a matrix product."""

    left: Term
    right: Term
    batch: list[int]
    rows: list[int]
    columns: list[int]


class _ContractionFormer(Fuser):
    innermost: int | None = None
    """The axis of the current op's result that had best be the columns, since no transpose then follows."""

    def __init__(self, builder: Builder, dots: str, finds_sums: bool, keeps_in_place: bool) -> None:
        super().__init__(builder, keeps_in_place)
        self.dots, self.finds_sums, self.used_once = dots, finds_sums, set[SSAValue]()

    def is_invariant(self, term: Term) -> bool:
        return block_of(term.value) is not self.builder.block

    def inline(self, block: Block, arguments: Sequence[Term]) -> list[Term]:
        if isinstance(block.parent_op(), func.FuncOp):
            self.used_once = {
                new.value for old, new in zip(block.args, arguments, strict=True) if _is_read_whole_once(old)
            }
        return super().inline(block, arguments)

    def is_lone_weight(self, term: Term, depth: int = 6) -> bool:
        """Whether it is an argument that nothing else reads, but for views, a cast and a scale."""
        op = term.value.owner
        if isinstance(op, arr.GatherOp) and len(op.operands) == 1:
            steps = [op.map.results[-1].stride(Axis.at(at)) for at in op.map.used_axes]
            is_contiguous = not op.map.used_axes or 1 in steps
            sources = terms(self.builder, op.operands) if is_contiguous else []
        else:
            sources = term.operands_of("cast") or term.operands_of("multiply")
        if sources and depth:
            return all(self.is_lone_weight(source, depth - 1) for source in sources)
        return not term.shape or term.value in self.used_once

    def is_streamed(self, x: Term, matrix: Term, kept: list[int]) -> bool:
        """Whether it is a vector times a weight, which a product draws from memory fastest.

        Where others read the matrix too, a plain sum can share its pass with them."""
        results = [x.shape[at] for at in kept if x.shape[at] != 1]
        if len(results) != 1 or not x.operands_of("product") or not self.is_lone_weight(matrix):
            return False
        sizes = (results[0], product(size for at, size in enumerate(x.shape) if at not in kept))
        if not all(map(_is_wide, sizes)):
            return False
        self.assumed += [claim for size in sizes for claim in kernel.at_least(size, kernel.SHORT_AXIS)]
        return True

    def visit(self, op: Operation) -> None:
        self.innermost = _innermost_in_use(op.result) if isinstance(op, arr.ReduceOp) else None
        super().visit(op)

    def reduce(self, x: Term, kind: str, reduced: Sequence[int]) -> Term:
        """Several products that read one array add their cotangents before those are summed."""
        if kind != "add" or x.element.bits < 32:
            return super().reduce(x, kind, reduced)
        kept = [at for at in range(len(x.shape)) if at not in reduced]
        found = [self.roles(addend, kept) if addend.shape else None for addend in _addends(x)]
        products = [roles for roles in found if roles]
        if len(products) < len(found):
            return super().reduce(x, kind, reduced)
        if x.element.is_float:  # With an axis of size 1 it might be a plain sum.
            self.assumed += [claim for size in x.shape for claim in kernel.at_least(size, 2)]
        first, *others = (self.matrix_product(roles, x.shape, reduced) for roles in products)
        return sum(others, first)

    def roles(self, x: Term, kept: list[int]) -> _Roles | None:
        factors = x.operands_of("product") or (self.finds_sums and x.operands_of("multiply"))
        if not factors or not all(factor.shape for factor in factors):
            return None
        varying = [_varies_along(factor) for factor in factors]
        own = [[at for at in kept if at not in varying[1 - side] and x.shape[at] != 1] for side in (0, 1)]
        own[0] = [at for at in own[0] if at not in own[1]]

        def merit(side: int) -> tuple[object, ...]:
            return (
                bool(own[side]),
                self.is_invariant(factors[side]),
                _is_wide(product(x.shape[at] for at in own[side])),
                not _is_windowed(factors[side], own[side]),
                any(kept.index(at) == self.innermost for at in own[side]),
                own[side][-1:],
            )

        packed = max((0, 1), key=merit)
        rows, columns = own[1 - packed], own[packed]
        is_reused = rows or self.is_invariant(factors[packed])
        if not columns or not (is_reused or self.is_streamed(x, factors[packed], kept)):
            return None
        if rows and rows[-1] < columns[-1] and _fills_panels(x.shape[columns[-1]]):
            columns = [at for at in columns if at > rows[-1]]  # As a batch, the others need no transpose.
        batch = [at for at in kept if at not in rows + columns and x.shape[at] != 1]
        if not batch and self.is_tiny(x.shape, kept):
            return None
        return _Roles(factors[1 - packed], factors[packed], batch, rows, columns)

    def is_tiny(self, shape: Shape, kept: list[int]) -> bool:
        """Whether it is a table of a few terms by a few, as for turning points in space. That is written out."""
        long = [size for at, size in enumerate(shape) if at not in kept and size != 1]
        if len(long) != 1:
            return False
        sizes = (long[0], next(shape[at] for at in reversed(kept) if shape[at] != 1))
        if not any(size.is_constant and _is_wide(size) for size in sizes):
            self.assumed += [claim for size in sizes for claim in kernel.at_least(size, kernel.SHORT_AXIS)]
        return not any(map(_is_wide, sizes))

    def matrix_product(self, roles: _Roles, shape: Shape, reduced: Sequence[int]) -> Term:
        """The sum, with the axes that it keeps in their first order."""
        kept = [at for at in range(len(shape)) if at not in reduced]
        groups = (roles.batch, roles.rows, roles.columns)
        result = self.contract(roles.left, roles.right, groups, reduced)
        position = dict(zip(kept, axes(len(kept)), strict=True))
        index = (linearize([position[at] for at in group], [shape[at] for at in group]) for group in groups)
        return self.gather(result, tuple(shape[at] for at in kept), IndexMap(tuple(index)))

    def contract(
        self, left: Term, right: Term, groups: Sequence[Sequence[int]], reduced: Sequence[int]
    ) -> Term:
        shape = left.shape
        batches, rows, columns = (product(shape[at] for at in group) for group in groups)
        inner = [at for at in reduced if shape[at] != 1] or list(reduced)
        depth = tuple(shape[at] for at in inner)

        def view(term: Term, domain: Shape, group: int, own_axis: int, first_depth_axis: int) -> Term:
            index, ranges = [ZERO] * len(shape), Ranges.of(domain)
            for which, flat in ((groups[0], axis(0)), (groups[group], axis(own_axis))):
                for at, part in zip(
                    which, ranges.delinearize(flat, [shape[at] for at in which]), strict=True
                ):
                    index[at] = part
            for count, at in enumerate(inner):
                index[at] = axis(first_depth_axis + count)
            return self.gather(term, domain, IndexMap(tuple(index)))

        left_type, right_type = narrow_type(left), narrow_type(right)
        left = view(left, (batches, rows, *depth), group=1, own_axis=1, first_depth_axis=2)
        right = view(right, (batches, *depth, columns), group=2, own_axis=1 + len(depth), first_depth_axis=1)
        if left_type and right_type:
            return NarrowProduct(self, self.dots).of(left, right, left_type, right_type)
        return contraction(left, right)


@dataclass(frozen=True)
class FormContractions(FunctionPass):
    """Turn sums of products into `arr.contract`."""

    name = "form-contractions"
    dots: str = ""
    """The signs that the CPU's dot product of bytes takes, if it has one: `alike` or `mixed`."""
    sums: bool = True
    """Whether a sum of a plain `*` may be one too. On a GPU it stays a reduction."""

    def run(self, function: func.FuncOp) -> None:
        if self.dots not in ("", "alike", "mixed"):
            raise CompileError(f"dots must be alike or mixed, not {self.dots}")
        if contains(function, arr.ReduceOp):
            former = rebuild(function, _ContractionFormer, self.dots, self.sums, updates_in_place(function))
            kernel.assume(function, former.assumed)


@dataclass(frozen=True)
class FormProducts(FormContractions):
    """As form-contractions, and ask the schedule for panels that are `width` columns wide."""

    name = "form-products"
    width: int = 16

    def run(self, function: func.FuncOp) -> None:
        super().run(function)
        if contains(function, arr.ContractOp):
            kernel.annotate(function, panel=self.width)
