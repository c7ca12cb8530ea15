"""Products of narrow integers, with two or four terms in each i32. All are exact.

So any terms may go together: one from each half or quarter of the axis, which plain vector loads can read.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass
from functools import reduce

from actc.dialects import arr
from actc.dialects.index_map import IndexMap
from actc.dialects.ranges import SIZES
from actc.dialects.symbolic import axes, axis
from actc.dialects.types import I8, I16, I32, U8, Element, array_type
from actc.passes.fuse import Fuser
from actc.primitives import arrays
from actc.primitives.term import Term


def contraction(left: Term, right: Term, **clauses: object) -> Term:
    type = array_type(left.element, (*left.shape[:2], right.shape[-1]))
    return Term(
        left.builder, left.builder.add(arr.ContractOp, [left.value, right.value], [type], **clauses)[0]
    )


def narrow_type(factor: Term) -> Element | None:
    """The type that an i32 factor was cast from, if two of those fit in it with a sign."""
    op = factor.value.owner
    source = Term(factor.builder, op.operands[0]) if isinstance(op, arr.GatherOp) else factor
    cast = source.operands_of("cast")
    return cast[0].element if factor.element is I32 and cast and cast[0].element in (I8, U8, I16) else None


@dataclass
class NarrowProduct:
    fuser: Fuser
    dots: str
    """As the option of `form-contractions`."""

    def of(self, left: Term, right: Term, left_type: Element, right_type: Element) -> Term:
        """The factors are laid out for `arr.contract`."""
        if not self.dots or I16 in (left_type, right_type):
            return self.product(left, right, 2, pairs=True)
        wanted = left_type if self.dots == "alike" else U8 if left_type is I8 else I8
        signs = "".join("s" if type is I8 else "u" for type in (left_type, wanted))
        if right_type is wanted:
            return self.product(left, right, 4, quads=signs)
        moved = 128 if wanted is U8 else -128  # It takes the other sign, and the rows' sums undo that.
        found = self.product(left, right + moved, 4, quads=signs)
        row_sums = arrays.reduce(left, "add", range(2, len(left.shape)))
        return found - arrays.unreduce(row_sums * moved, found.shape, [2])

    def product(self, left: Term, right: Term, count: int, **clauses: object) -> Term:
        last = len(left.shape) - 1
        return contraction(self.packed(left, last, count), self.packed(right, last - 1, count), **clauses)

    def packed(self, factor: Term, at: int, count: int) -> Term:
        size, bits = factor.shape[at], 32 // count
        length = SIZES.ceildiv(size, count)
        domain = arrays.replaced(factor.shape, at, length)
        parts: list[Term] = []
        for place in range(count):
            term = axis(at) + place * length
            index_map = IndexMap(arrays.replaced(axes(len(domain)), at, term), (size - 1 - term,))
            part = self.fuser.gather(factor, domain, index_map)
            part = part if place == count - 1 else part & (1 << bits) - 1
            parts.append(part << bits * place if place else part)
        return reduce(operator.or_, parts)
