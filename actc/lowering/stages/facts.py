"""What fusion and the schedule ask about a stage, whichever op it is, on values or on buffers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from actc.dialects import act, stage
from actc.dialects.base import yielded
from actc.dialects.kernel import SHORT_AXIS
from actc.dialects.ranges import Ranges
from actc.dialects.symbolic import ZERO, Axis, Expr, Shape, axes, expr, linearize, product
from actc.dialects.types import Element, element_of
from actc.lowering.stages.origins import Origins
from actc.primitives.record import PRIMITIVES

REDUCING_NEST_COST = 160
"""A reduction's loop is several registers wide, so dearer work than this gets a loop of its own."""
_SORTING, _RUNNING = 100, 16
"""What a sweep costs for each element."""
_FAR = 8
"""What a read that data chooses costs besides, since it misses the cache."""


def is_short(size: Expr) -> bool:
    return size.is_constant and size.offset < SHORT_AXIS


def rounds(kind: str, element: Element) -> bool:
    """Whether the order in which elements are combined shows in the result."""
    return element.is_float and kind in ("add", "multiply")


@lru_cache(maxsize=1024)
def row_major(domain: Shape) -> Expr:
    """The position of a point in its domain."""
    return Ranges.of(domain).simplify(linearize(axes(len(domain)), domain))


def reads_in(body: Block) -> list[stage.ReadOp]:
    return [op for op in body.ops if isinstance(op, stage.ReadOp)]


def expressions_in(body: Block) -> set[Expr]:
    return {value for op in body.ops if isinstance(op, stage.IndexingOp) for value in op.expressions}


def ops_behind(values: Sequence[SSAValue]) -> list[Operation]:
    """The ops of a stage's body that some of its values depend on, in no particular order."""
    found = [value.owner for value in dict.fromkeys(values) if isinstance(value.owner, Operation)]
    seen = set(found)
    for op in found:
        for value in op.indices if isinstance(op, stage.IndexingOp) else op.operands:
            if isinstance(value.owner, Operation) and value.owner not in seen:
                seen.add(value.owner)
                found.append(value.owner)
    return found


def axes_behind(values: Sequence[SSAValue]) -> set[int]:
    """The axes along which some values of a body may change."""
    indexing = (op for op in ops_behind(values) if isinstance(op, stage.IndexingOp))
    return {position for op in indexing for value in op.expressions for position in value.positions(Axis)}


def keeps_rows_apart(domain: Shape, reduced: int, does_round: bool) -> bool:
    """Whether each row of a sum in lanes is a run of its own, so no tile or other stage changes a bit."""
    return does_round and reduced > 0 and len(domain) > 1 and (reduced == 1 or not is_short(domain[-1]))


def row_gap(value: Expr, domain: Shape, at: int) -> Expr | None:
    """How far an expression jumps from the end of one row along an axis to the next, if it has strides."""
    outer, inner = value.stride(Axis.at(at - 1)), value.stride(Axis.at(at))
    return None if outer is None or inner is None else outer - inner * domain[at]


def run_start(domain: Shape, reduced: int, expressions: Iterable[Expr]) -> int:
    """The first of the last axes that every expression walks through as if they were one."""
    start = len(domain) - 1
    least = len(domain) - reduced if reduced else 0
    while start > least and all(row_gap(value, domain, start) == 0 for value in expressions):
        start -= 1
    return max(start, 0)


def _cost(op: Operation) -> int:
    if isinstance(op, act.ElementwiseOp):
        return PRIMITIVES[op.primitive].cost
    return int(isinstance(op, stage.IndexingOp))


class Access(NamedTuple):
    """A read or a write. `memory` is the first of the values that updates make in one place."""

    stage: Stage
    memory: SSAValue
    at: Expr
    when: Shape
    writes: bool


@dataclass(eq=False)
class Stage:
    op: stage.StageOp
    origins: Origins
    """Shared by a block's stages, which are made in order: each update adds itself."""

    def __post_init__(self) -> None:
        op = self.op
        self.domain = op.domain
        self.value, *further = yielded(op.body)
        self.element = element_of(self.value.type)
        self.is_product = isinstance(op, stage.ProductOp)
        self.is_across = isinstance(op, stage.ProductOp) and op.across
        self.in_lanes = isinstance(op, stage.ProductOp) and op.in_lanes
        self.is_lower = isinstance(op, stage.ProductOp) and op.lower
        self.is_partials = isinstance(op, stage.PartialsOp)
        self.is_sweep = isinstance(op, stage.SweepOp)
        self.is_map = isinstance(op, stage.MapOp | stage.FoldOp)
        """Whether each point makes the element at its own position."""
        self.fills = isinstance(op, stage.UpdateOp) and op.fills
        self.may_collide = isinstance(op, stage.UpdateOp) and not op.unique
        self.indices = further if isinstance(op, stage.UpdateOp) else []
        """The data that chooses where it writes."""
        self.chunks = op.chunks if isinstance(op, stage.PartialsOp) else None
        self.reduced = op.reduced if isinstance(op, stage.ReductionOp | stage.PartialsOp) else 0
        """How many last axes are combined in lanes."""
        combines = isinstance(op, stage.ReductionOp | stage.PartialsOp | stage.UpdateOp)
        self.kind = op.kind if combines else "set"
        if isinstance(op, stage.UpdateOp) and op.results:
            self.origins.continues(op.result, op.operands[0])
        self.memory = self.memory_of(op.target)
        self.reads = reads_in(op.body)

    def memory_of(self, value: SSAValue) -> SSAValue:
        return self.origins[value]

    @property
    def sums_recent_rows(self) -> bool:
        return isinstance(self.op, stage.PartialsOp) and self.op.recent

    @cached_property
    def write(self) -> Access:
        match self.op:
            case stage.UpdateOp(at=at, when=when):
                return Access(self, self.memory, at, when, True)
            case stage.PartialsOp(at=at):
                return Access(self, self.memory, at, (), True)
        kept = 3 if self.is_product else len(self.domain) - self.reduced
        gap = self.op.gap if isinstance(self.op, stage.MapOp | stage.ProductOp) else ZERO
        return Access(self, self.memory, row_major(stage.with_gap(self.domain[:kept], gap)), (), True)

    @cached_property
    def accesses(self) -> list[Access]:
        reads = (Access(self, self.memory_of(read.array), read.at, read.when, False) for read in self.reads)
        return [*reads, self.write]

    @cached_property
    def expressions(self) -> set[Expr]:
        return {self.write.at, *self.write.when, *expressions_in(self.op.body)}

    @cached_property
    def cost(self) -> int:
        """Roughly, the instructions of its body."""
        return sum(map(_cost, self.op.body.ops))

    @cached_property
    def work(self) -> Expr:
        """Roughly, the operations at one point of its domain."""
        if self.is_product:
            return expr(1)
        once = self.cost + _FAR * sum(bool(read.indices) for read in self.reads) + 1
        if isinstance(self.op, stage.SweepOp):
            return expr(once + (_SORTING if self.op.kind in ("sort", "extern") else _RUNNING))
        return product(self.op.over) * once if isinstance(self.op, stage.FoldOp) else expr(once)

    @property
    def rounds_in_lanes(self) -> bool:
        """Whether its bits depend on where its runs of lanes start and end."""
        return self.reduced > 0 and rounds(self.kind, self.element)

    @property
    def keeps_rows_apart(self) -> bool:
        return keeps_rows_apart(self.domain, self.reduced, self.rounds_in_lanes)

    @property
    def runs_across_rows(self) -> bool:
        """Its rows are too short to be runs, so it shares no loop, where other stages would cut its runs."""
        return self.rounds_in_lanes and len(self.domain) > 1 and not self.keeps_rows_apart


def stages_of(block: Block) -> list[Stage]:
    origins = Origins()
    return [Stage(op, origins) for op in block.ops if isinstance(op, stage.StageOp)]
