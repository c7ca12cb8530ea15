"""Recognises sums of products as matrix products, and packs one side of each into panels.

    arr.reduce (act.product (gather %a), (gather %b))   =>   arr.matmul (gather %a), (panels of %b)

Packing is an ordinary gather, so inside a scan the builder moves it out of the loop.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects import func

from actc.dialects import act, arr, kernel
from actc.dialects.builder import Builder, block_of
from actc.dialects.index_map import IndexMap
from actc.dialects.ranges import SIZES, Ranges
from actc.dialects.symbolic import ZERO, Expr, Shape, axes, axis, expr, is_axis, linearize, product
from actc.dialects.types import I32, array_type
from actc.passes.fuse import Fuser
from actc.passes.rewriter import FunctionPass, contains, rebuild
from actc.primitives import arrays
from actc.primitives.term import Term, terms


def _varies_along(term: Term, depth: int = 8) -> set[int]:
    """The axes along which a term's elements may differ."""
    op = term.value.owner
    operands = terms(term.builder, getattr(op, "operands", ()))
    if isinstance(op, arr.GatherOp) and depth:
        return op.map.used_axes.union(*(_varies_along(index, depth - 1) for index in operands[1:]))
    if isinstance(op, act.ElementwiseOp) and depth:
        return set[int]().union(*(_varies_along(x, depth - 1) for x in operands))
    if isinstance(op, arr.IotaOp):
        return {int(name[1:]) for name in op.value.symbols if is_axis(name)}
    return {at for at, size in enumerate(term.shape) if size != 1}


def _source(term: Term) -> Term:
    op = term.value.owner
    return Term(term.builder, op.operands[0]) if isinstance(op, arr.GatherOp) else term


def _is_windowed(term: Term) -> bool:
    """Whether the term is overlapping windows of an array, which packing would multiply."""
    op = term.value.owner
    return isinstance(op, arr.GatherOp) and any(
        sum(map(is_axis, result.symbols)) > 1 and max(abs(c) for _, c in result.terms) < 8
        for result in op.map.results
        if not result.is_constant
    )


def _fits_16_bits(term: Term) -> bool:
    narrow = _source(term).operands_of("cast")
    return bool(narrow) and narrow[0].element.is_integer and narrow[0].element.limits[1] < 1 << 15


class _ProductFormer(Fuser):
    def __init__(self, builder: Builder, width: int) -> None:
        super().__init__(builder)
        self.width = width

    def is_invariant(self, term: Term) -> bool:
        return block_of(term.value) is not self.builder.block

    def reduce(self, x: Term, kind: str, reduced: Sequence[int]) -> Term:
        factors = x.operands_of("product") or x.operands_of("multiply")
        if kind != "add" or not factors or x.element.bits < 32:
            return super().reduce(x, kind, reduced)
        kept = [at for at in range(len(x.shape)) if at not in reduced]
        varying = [_varies_along(factor) for factor in factors]
        own = [[at for at in kept if at not in varying[1 - side] and x.shape[at] != 1] for side in (0, 1)]
        own[0] = [at for at in own[0] if at not in own[1]]

        def merit(side: int) -> tuple[object, ...]:
            columns = product(x.shape[at] for at in own[side])
            wide = not columns.is_constant or columns.offset >= kernel.SHORT_AXIS
            return (
                bool(own[side]),
                self.is_invariant(factors[side]),
                wide,
                not _is_windowed(factors[side]),
                own[side][-1:],
            )

        packed = max((0, 1), key=merit)
        reused = own[1 - packed] or self.is_invariant(factors[packed])
        if not (own[packed] and reused and all(factor.shape for factor in factors)):
            return super().reduce(x, kind, reduced)
        if x.element.is_float:  # With an axis of size 1 it might be a plain sum.
            self.assumed += [claim for size in x.shape for claim in kernel.at_least(size, 2)]
        batch = [at for at in kept if at not in own[0] + own[1] and x.shape[at] != 1]
        groups = (batch, own[1 - packed], own[packed])
        result = self.matmul(factors[1 - packed], factors[packed], groups, reduced)
        position = dict(zip(kept, axes(len(kept)), strict=True))
        index = (linearize([position[at] for at in group], [x.shape[at] for at in group]) for group in groups)
        return self.gather(result, tuple(x.shape[at] for at in kept), IndexMap(tuple(index)))

    def matmul(
        self, left: Term, right: Term, groups: Sequence[Sequence[int]], reduced: Sequence[int]
    ) -> Term:
        shape = left.shape
        batches, rows, columns = (product(shape[at] for at in group) for group in groups)
        inner = [at for at in reduced if shape[at] != 1] or list(reduced)
        depth = tuple(shape[at] for at in inner)

        def view(term: Term, domain: Shape, group: int, position: Expr, conditions: Shape = ()) -> Term:
            index, ranges = [ZERO] * len(shape), Ranges.of(domain)
            for which, flat in ((groups[0], axis(0)), (groups[group], position)):
                for at, part in zip(
                    which, ranges.delinearize(flat, [shape[at] for at in which]), strict=True
                ):
                    index[at] = part
            for count, at in enumerate(inner):
                index[at] = axis(2 + count)
            return self.gather(term, domain, IndexMap(tuple(index), conditions))

        column = axis(1) * self.width + axis(2 + len(depth))
        panels = (batches, SIZES.ceildiv(columns, self.width), *depth, expr(self.width))
        operands = [
            view(left, (batches, rows, *depth), 1, axis(1)),
            view(right, panels, 2, column, (columns - 1 - column,)),
        ]
        pairs = left.element is I32 and _fits_16_bits(left) and _fits_16_bits(right)
        if pairs:
            operands = [self.paired(term, 1 + len(depth)) for term in operands]
        type = array_type(left.element, (batches, rows, columns))
        (value,) = self.builder.add(arr.MatmulOp, [term.value for term in operands], [type], pairs=pairs)
        return Term(self.builder, value)

    def paired(self, term: Term, at: int) -> Term:
        """Two neighbours along an axis in each i32."""
        size = term.shape[at]
        domain = arrays.replaced(term.shape, at, SIZES.ceildiv(size, 2))
        low, high = (
            self.gather(term, domain, IndexMap(arrays.replaced(axes(len(domain)), at, k), (size - 1 - k,)))
            for k in (2 * axis(at), 2 * axis(at) + 1)
        )
        return low & 0xFFFF | high << 16


@dataclass(frozen=True)
class FormProducts(FunctionPass):
    """Turn sums of products into `arr.matmul`, on panels that are `width` columns wide."""

    name = "form-products"
    width: int = 16

    def run(self, function: func.FuncOp) -> None:
        if contains(function, arr.ReduceOp):
            kernel.assume(function, rebuild(function, _ProductFormer, max(1, self.width)).assumed)
