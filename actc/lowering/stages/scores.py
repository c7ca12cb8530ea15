"""Finds *scores*: the arrays, such as attention's, that have an element for each pair of two sets of rows.

A shallow product makes them, maps change them, and reductions and narrow products use them up. They
are far larger than what they come from, so they had best exist only a tile of rows at a time.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from actc.dialects import flow, stage
from actc.dialects.ranges import Ranges
from actc.dialects.symbolic import Expr, Shape, axis, linearize, product
from actc.dialects.types import element_of
from actc.lowering.stages.factors import COLUMNS, ROWS, TERMS, left_factor, right_factor
from actc.lowering.stages.facts import reads_in, row_major
from actc.passes.rewriter import inputs_of

_WIDEST = 256
"""Of the rows that are paired."""
_FEWEST_ROWS = 192


class Size(NamedTuple):
    matrices: Expr
    rows: Expr
    columns: Expr


class Role(Enum):
    MAKES = auto()
    MAPS = auto()
    REDUCES_ROWS = auto()
    MULTIPLIES_ROWS = auto()
    MULTIPLIES_COLUMNS = auto()


class Use(NamedTuple):
    role: Role
    is_right_factor: bool = False


@dataclass(eq=False)
class Family:
    """The stages that scores connect."""

    size: Size
    uses: dict[stage.StageOp, Use] = field(default_factory=dict[stage.StageOp, Use])
    is_closed: bool = True
    """Whether nothing else needs its scores."""

    def has_scores(self, op: object) -> bool:
        return op in self.uses and self.uses[op].role in (Role.MAKES, Role.MAPS)  # pyright: ignore[reportArgumentType]

    def is_row_by_row(self, op: Operation) -> bool:
        """Whether an op makes one number for each row, as the reciprocal of a row's sum is."""
        return isinstance(op, stage.MapOp) and product(op.domain) == self.size.matrices * self.size.rows


def _is_narrow(size: Expr) -> bool:
    return size.is_constant and 0 < size.offset <= _WIDEST


def _is_plain_product(op: Operation) -> bool:
    if isinstance(op, stage.ProductOp) and (op.in_lanes or op.lower):
        return False
    return (
        isinstance(op, stage.ProductOp)
        and len(op.domain) == TERMS + 1
        and element_of(op.result.type).is_float
    )


def has_shape_of_scores(domain: Shape) -> bool:
    """For the domain of a product."""
    if not _is_narrow(domain[TERMS]):
        return False
    least = max(_FEWEST_ROWS, 2 * domain[TERMS].offset)
    return all(not size.is_constant or size.offset >= least for size in domain[ROWS:TERMS])


def _makes_scores(op: stage.StageOp) -> bool:
    return _is_plain_product(op) and has_shape_of_scores(op.domain)


def _use_by_product(op: stage.StageOp, reads: list[stage.ReadOp], size: Size) -> Use | None:
    for factor, own, other in ((left_factor(op), ROWS, COLUMNS), (right_factor(op), COLUMNS, ROWS)):
        for role, order in (
            (Role.MULTIPLIES_ROWS, (0, own, TERMS)),
            (Role.MULTIPLIES_COLUMNS, (0, TERMS, own)),
        ):
            address = Ranges.of(op.domain).simplify(linearize(map(axis, order), size))
            fits = tuple(op.domain[at] for at in order) == size and _is_narrow(op.domain[other])
            if fits and all(read in factor.reads and read.expressions == (address,) for read in reads):
                return Use(role, own == COLUMNS)
    return None


def _use_by(op: stage.StageOp, reads: list[stage.ReadOp], size: Size) -> Use | None:
    if _is_plain_product(op):
        return _use_by_product(op, reads, size)
    has_same_rows = (
        len(op.domain) > 1 and op.domain[-1] == size.columns and product(op.domain) == product(size)
    )
    if not has_same_rows or any(read.expressions != (row_major(op.domain),) for read in reads):
        return None
    if isinstance(op, stage.ReductionOp) and op.reduced == 1:
        return Use(Role.REDUCES_ROWS)
    return Use(Role.MAPS) if isinstance(op, stage.MapOp) else None


def families_in(block: Block) -> list[Family]:
    """Those that are closed, and that a softmax or its reverse pass is part of."""
    owners: dict[SSAValue, Family] = {}
    for op in block.ops:
        touched = list(dict.fromkeys(owners[value] for value in inputs_of(op) if value in owners))
        if not touched:
            if isinstance(op, stage.StageOp) and _makes_scores(op):
                owners[op.result] = Family(Size(*op.domain[:TERMS]), {op: Use(Role.MAKES)})
            continue
        family, use = touched[0], None
        if isinstance(op, stage.StageOp) and all(other.size == family.size for other in touched):
            use = _use_by(op, [read for read in reads_in(op.body) if read.array in owners], family.size)
        for other in touched:
            family.uses |= other.uses
            family.is_closed &= other.is_closed and use is not None
            owners |= {member.result: family for member in other.uses if other.has_scores(member)}
        if isinstance(op, stage.StageOp) and use:
            family.uses[op] = use
            if use.role is Role.MAPS:
                owners[op.result] = family
    return [family for family in dict.fromkeys(owners.values()) if _is_usable(family)]


def _is_usable(family: Family) -> bool:
    if not family.is_closed or not _has_softmax(family):
        return False
    # Its stages will move together, past whatever they do not read.
    between = (inner for op in span_of(family) for inner in op.walk())
    return not any(flow.is_barrier(op) or isinstance(op, stage.PushOp | stage.PopOp) for op in between)


def _has_softmax(family: Family) -> bool:
    return any(use.role is Role.REDUCES_ROWS or is_across(op) for op, use in family.uses.items())


def is_across(op: Operation) -> bool:
    return isinstance(op, stage.ProductOp) and op.across


def span_of(family: Family) -> list[Operation]:
    """The ops from the family's first stage to its last."""
    block = next(iter(family.uses)).parent
    assert block
    ops = list(block.ops)
    places = [at for at, op in enumerate(ops) if op in family.uses]
    return ops[places[0] : places[-1] + 1]
