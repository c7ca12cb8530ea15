"""The steps of a function: stages, each a loop nest that stores one array, checks and scans."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from actc.dialects.kernel import SHORT_AXIS
from actc.dialects.ranges import Ranges
from actc.dialects.symbolic import ZERO, Expr, Shape, axes, axis, linearize
from actc.dialects.types import Element
from actc.lowering.elements import Buffer, Node, walk

REDUCING_NEST_COST = 160
"""A reduction's loop is several registers wide, so dearer work than this gets a loop of its own."""
RECENT_ROWS = 48
"""Columns are summed this many rows at a time in float32: a product's tile, which must stay whole."""
CHUNK = "i999"
"""The variable that counts a long reduction's chunks, each of which has its own partial result."""


def is_short(size: Expr) -> bool:
    return size.is_constant and size.offset < SHORT_AXIS


def rounds(kind: str, element: Element) -> bool:
    """Whether the order in which elements are combined shows in the result."""
    return element.is_float and kind in ("add", "multiply")


@dataclass(eq=False)
class Stage:
    """For each point of `domain`, combine `value` into `buffer` at `address`."""

    domain: Shape
    value: Node
    buffer: Buffer
    address: Expr
    conditions: Shape = ()
    indices: tuple[Node, ...] = ()
    """The data that `address` and `conditions` use."""
    kind: str = "set"
    reduced: int = 0
    """How many last axes are combined in registers before the buffer is touched."""
    chunks: Expr | None = None
    """For a reduction across rows: how many partial results the buffer holds."""
    recent: Buffer | None = None
    """For a float32 sum down columns: a thread's sums of its last few rows, still in float32."""
    row_axes: int | None = None
    """How many first axes must make the rows, where the schedule may not choose."""
    injective: bool = True
    key: tuple[Expr, Expr] | None = None
    """For a scatter by data: an index into the result that the data chooses, and its extent."""
    piece: bool = False
    """Whether this is one of several stages that each set their own part of the buffer."""
    panels: Buffer | None = None
    """For a matrix product: the packed side. `value` is the other, over `(batch, m, k...)`."""
    pairs: bool = False
    width: int = 0

    @cached_property
    def nodes(self) -> list[Node]:
        return sorted(walk([self.value, *self.indices]), key=lambda node: node.number)

    @cached_property
    def loads(self) -> list[Node]:
        return [node for node in self.nodes if node.kind == "load"]

    @cached_property
    def cost(self) -> int:
        return sum(node.cost for node in self.nodes)

    @property
    def reads(self) -> list[Buffer]:
        return [node.data for node in self.loads] + ([self.panels] if self.panels else [])

    @property
    def rounds_in_lanes(self) -> bool:
        """Whether its bits depend on where its runs of lanes start and end."""
        return self.reduced > 0 and rounds(self.kind, self.value.element)

    @property
    def keeps_rows_apart(self) -> bool:
        """Each row is a run of its own, so no tile and no other stage changes a bit."""
        return (
            self.rounds_in_lanes
            and len(self.domain) > 1
            and (self.reduced == 1 or not is_short(self.domain[-1]))
        )

    @property
    def runs_across_rows(self) -> bool:
        """Its rows are too short to be runs, so it shares no loop, where other stages would cut its runs."""
        return self.rounds_in_lanes and len(self.domain) > 1 and not self.keeps_rows_apart

    @property
    def is_map(self) -> bool:
        plain = self.kind == "set" and not (self.piece or self.panels or self.conditions or self.indices)
        return plain and self.address == linearize(axes(len(self.domain)), self.domain)


@dataclass(eq=False)
class Check:
    condition: Node
    code: int


@dataclass(eq=False)
class Scan:
    variable: str
    length: Expr
    steps: list[Step]


Step = Stage | Check | Scan


def frame(shape: Shape, order: list[int] | None = None) -> tuple[Shape, Shape, Ranges]:
    """A domain without axes of size 1, the index into `shape` at each point, and its ranges."""
    kept = [at for at in (order or range(len(shape))) if shape[at] != 1]
    domain = tuple(shape[at] for at in kept)
    index = tuple(axis(kept.index(at)) if at in kept else ZERO for at in range(len(shape)))
    return domain, index, Ranges.of(domain)
