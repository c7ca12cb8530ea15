"""The stages of a matrix product: what is stored for it, and whether it is dots or half of a symmetric one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from xdsl.ir import Region, SSAValue

from actc.dialects import act, arr, stage
from actc.dialects.base import yielded
from actc.dialects.builder import block_of
from actc.dialects.kernel import LONG_AXIS, at_least
from actc.dialects.symbolic import Axis, Expr, Shape, axes, linearize
from actc.dialects.types import count_of, element_of, shape_of
from actc.lowering.stages.bodies import Arrays, Body, only_read
from actc.lowering.stages.factors import COLUMNS, ROWS, TERMS, Factor
from actc.lowering.stages.scores import has_shape_of_scores
from actc.primitives.arithmetic import select
from actc.primitives.term import Term

_ROWS_FOR_A_TURN = 12
"""With so many, transposing the right factor pays."""
_NEAR = 16
"""A product reads its left factor in place if its rows are adjacent, or its terms at most so far apart."""
_LEAST_SYMMETRIC = 64
"""With fewer rows or terms, mirroring a triangle costs more than it saves."""


def form_product(
    arrays: Arrays, op: arr.ContractOp, in_memory: Callable[[SSAValue], SSAValue], assumed: list[Expr]
) -> SSAValue:
    product = _Product(arrays, op, in_memory)
    in_lanes = product.is_dots(assumed)
    stored = product.store_left_factor(1 if in_lanes else None)
    lower = not in_lanes and product.is_symmetric() and not _is_attention(op, product.domain)
    clauses = {
        "domain": product.domain,
        "pairs": op.pairs,
        "quads": op.quads,
        "in_lanes": in_lanes,
        "lower": lower,
    }
    result = arrays.add_stage(stage.ProductOp, op.result.type, product.factors(), **clauses)
    if stored is not None and block_of(stored) is not op.parent:
        del arrays.stored[stored]  # It is stored in a region, which ops after that cannot see.
    return product.mirrored(result) if lower else result


def _is_attention(op: arr.ContractOp, domain: Shape) -> bool:
    """Whether it makes scores that go on into another product. Mirroring would store them whole."""
    if not has_shape_of_scores(domain):
        return False
    reached = [op.result]
    for value in reached:
        for user in (use.operation for use in value.uses):
            if isinstance(user, arr.ContractOp):
                return True
            if isinstance(user, act.ElementwiseOp | arr.GatherOp) and user.result not in reached:
                reached.append(user.result)
    return False


@dataclass
class _Product:
    arrays: Arrays
    op: arr.ContractOp
    in_memory: Callable[[SSAValue], SSAValue]

    def __post_init__(self) -> None:
        self.left, self.right = self.op.operands
        self.domain = (*shape_of(self.op.result.type), *shape_of(self.left.type)[2:])

    def factors(self, right_axis: int = COLUMNS) -> Region:
        index = axes(len(self.domain))
        batch, row, _, *depth = index

        def compute(body: Body) -> list[Term]:
            left = body.element(self.left, (batch, row, *depth))
            return [left, body.element(self.right, (batch, *depth, index[right_axis]))]

        return self.arrays.body(self.domain, compute)

    def is_dots(self, assumed: list[Expr]) -> bool:
        """Whether it has too few rows to pay for transposing its right factor. A scan does that only once."""
        rows, _, terms, *more = self.domain[ROWS:]
        is_in_scan = isinstance(self.op.parent_op(), arr.ScanOp)
        if more or is_in_scan or not element_of(self.op.result.type).is_float:
            return False
        body = self.factors()
        right = Factor(yielded(body.block)[1])
        is_turned = right.is_contiguous_along(TERMS) and not right.is_contiguous_along(COLUMNS)
        body.drop_all_references()
        if not is_turned or (terms.is_constant and terms.offset < LONG_AXIS):
            return False
        has_few_rows = rows.is_constant and rows.offset < _ROWS_FOR_A_TURN
        assumed += at_least(terms, LONG_AXIS) if has_few_rows else at_least(rows, _ROWS_FOR_A_TURN)
        return has_few_rows

    def reads_in_place(self, step: int | None) -> bool:
        """Whether the left factor, which is read once for each panel, is a plain walk through memory."""
        body = self.factors()
        read = only_read(body)
        along_rows, along_terms = (
            read and read.at.stride(Axis.at(at)) for at in (ROWS, len(self.domain) - 1)
        )
        body.drop_all_references()
        if along_terms is None or step is not None:
            return along_terms is not None and along_terms == step
        return along_rows == 1 or (along_terms.is_constant and abs(along_terms.offset) <= _NEAR)

    def store_left_factor(self, step: int | None) -> SSAValue | None:
        """Store what lets it be read in place, with its terms a `step` apart if one is given.

        If that will do, it is the array that the factor is a view of, which others may need too."""
        left, stored = self.left, self.arrays.stored
        if left in stored or self.reads_in_place(step):
            return None
        if isinstance(left.owner, arr.GatherOp) and len(left.owner.operands) == 1:
            (source,) = left.owner.operands
            is_computed = isinstance(source.owner, act.ElementwiseOp) and source not in stored
            if is_computed and count_of(source.type) == count_of(left.type):
                stored[source] = self.in_memory(source)
                if self.reads_in_place(step):
                    return source
                del stored[source]
        stored[left] = self.in_memory(left)
        return left

    def is_symmetric(self) -> bool:
        """Whether it is a large one of an array with its own transpose."""
        rows, columns, terms, *more = self.domain[ROWS:]
        if (
            more
            or rows != columns
            or any(size.is_constant and size.offset < _LEAST_SYMMETRIC for size in (rows, terms))
        ):
            return False
        body = self.factors(right_axis=ROWS)
        left, right = yielded(body.block)
        body.drop_all_references()
        return left is right

    def mirrored(self, lower: SSAValue) -> SSAValue:
        domain = self.domain[:TERMS]
        batch, row, column = axes(TERMS)

        def compute(body: Body) -> list[Term]:
            addresses = (linearize(index, domain) for index in ((batch, row, column), (batch, column, row)))
            sides = [body.read(lower, body.ranges.simplify(address)) for address in addresses]
            return [select(body.guard((row - column,)), *sides)]

        return self.arrays.add_stage(
            stage.MapOp, lower.type, self.arrays.body(domain, compute), domain=domain
        )
