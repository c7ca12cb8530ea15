"""Groups stages so that a row passes through all of them while it is in the cache.

Stages over one domain share a loop *nest*, and pass values in registers. Nests that agree on a
number of rows form a *group*, which runs a tile of rows at a time, and keeps only that tile of any
array that no other group reads.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from actc.dialects.ranges import SIZES, divide
from actc.dialects.symbolic import ONE, ZERO, Expr, Shape, axes, expr, is_axis, is_operand, linearize, product
from actc.dialects.types import F32, I64
from actc.lowering.elements import Buffer, Node, walk, work
from actc.lowering.stages import REDUCING_NEST_COST, Check, Scan, Stage, Step

LEAST_SHARED_WORK = 1 << 17
"""A group known to do fewer operations than this is never offered to other threads."""
_TILE_ELEMENTS = 1024
_PRODUCT_TILE_ROWS = 48
_LEAST_TRANSPOSE = 1024
_TRANSPOSE_COST = 60
_OWNED_ROW = 16
"""A scatter of shorter rows takes no longer than finding out whose they are."""
ROW_LIST = 1024
_NEST_COST = 1200
_GROUP_NESTS = 24
_LOOK_BACK = 8
"""With the two limits above, this keeps both scheduling and C compilation linear in program size."""


def row_counts(stage: Stage) -> dict[Expr, int]:
    """The ways to see a stage's domain as rows: their number, to how many axes make them."""
    rank = len(stage.domain)
    if stage.row_axes is not None:
        return {product(stage.domain[: stage.row_axes]): stage.row_axes}
    most = rank - stage.reduced
    if stage.chunks is not None:
        most = rank - stage.keeps_rows_apart if stage.reduced == rank else min(most, rank - 1)
    return {product(stage.domain[:count]): count for count in range(1, most + 1)} or {ONE: 0}


def _is_aligned(stage: Stage, rows: Expr, buffer: Buffer, exprs: Shape) -> bool:
    """Whether an access, an address and its conditions, stays in the buffer's matching row."""
    if rows == 0:
        return False
    count = row_counts(stage)[rows]
    index = tuple(ZERO if size == 1 else i for i, size in zip(axes(count), stage.domain, strict=False))
    inner, rest = divide(buffer.size, rows)
    within = exprs[0] - linearize(index, stage.domain[:count]) * inner
    names = {str(i) for i in axes(count)}
    return rest == 0 and all(names.isdisjoint(value.symbols) for value in (within, *exprs[1:]))


def _writes_aligned(stage: Stage, rows: Expr) -> bool:
    return stage.chunks is None and _is_aligned(stage, rows, stage.buffer, (stage.address, *stage.conditions))


def _holds_back(small: Stage, large: Stage) -> bool:
    """Whether a small reduction's few chunks would keep threads from a much larger stage."""
    if small.chunks is None:
        return False
    lesser, greater = (product(stage.domain) * work([stage.value]) for stage in (small, large))
    return SIZES.nonnegative(greater - 8 * lesser) and not SIZES.nonnegative(LEAST_SHARED_WORK - greater)


def _cuts_runs(stage: Stage, total: Stage) -> bool:
    """Whether sharing tiles with a stage would move the blocks in which floats are summed."""
    if not total.rounds_in_lanes or total.reduced < len(total.domain):
        return False
    is_tiled_otherwise = len(stage.domain) > 1 or stage.panels is not None
    return total.runs_across_rows or (len(total.domain) == 1 and is_tiled_otherwise)


@dataclass(eq=False)
class Nest:
    domain: Shape
    stages: list[Stage] = field(default_factory=list[Stage])
    reduced: int = 0
    cost: int = 0
    writers: dict[Buffer, Stage] = field(default_factory=dict[Buffer, Stage])

    def add(self, stage: Stage) -> None:
        self.stages.append(stage)
        self.reduced = self.reduced or stage.reduced
        self.cost += stage.cost
        self.writers[stage.buffer] = stage

    def forwards(self, load: Node) -> bool:
        """Whether the load reads the very element that a stage of this nest has just computed."""
        writer = self.writers.get(load.data)
        return writer is not None and writer.is_map and load.exprs == (writer.address,)

    def accepts(self, stage: Stage) -> bool:
        if stage.domain != self.domain or stage.panels or self.stages[0].panels or self.cost > _NEST_COST:
            return False
        if stage.runs_across_rows or self.stages[0].runs_across_rows:
            return False
        if (stage.reduced or self.reduced) and self.cost + stage.cost > REDUCING_NEST_COST:
            return False
        earlier = self.writers.get(stage.buffer)
        return (
            (not stage.reduced or self.reduced in (0, stage.reduced))
            and (earlier is None or (earlier.piece and stage.piece))
            and all(self.forwards(load) for load in stage.loads if load.data in self.writers)
        )

    @cached_property
    def run_start(self) -> int:
        """The first of the last axes that every access walks through as if they were one."""
        exprs = {
            e for s in self.stages for e in (s.address, *s.conditions, *(e for n in s.nodes for e in n.exprs))
        }
        start = len(self.domain) - 1
        if any(stage.keeps_rows_apart for stage in self.stages):
            return start
        while start > (len(self.domain) - self.reduced if self.reduced else 0):
            strides = ((value.stride(f"i{start - 1}"), value.stride(f"i{start}")) for value in exprs)
            if not all(b is not None and a == b * self.domain[start] for a, b in strides):
                break
            start -= 1
        return max(start, 0)

    def transposes(self, axis: int) -> list[Node]:
        """The loads that are contiguous along this axis, and far apart along the last."""
        return [
            load
            for load in dict.fromkeys(load for stage in self.stages for load in stage.loads)
            if load.element is F32
            and len(load.exprs) == 1
            and not load.children
            and load.exprs[0].stride(f"i{axis}") == 1
            and load.exprs[0].stride(f"i{len(self.domain) - 1}") not in (None, -1, 0, 1, 2)
        ]

    @cached_property
    def turned_axis(self) -> int | None:
        """The axis to take four at a time, if this nest is a transpose that is worth it."""
        plain = all(s.injective and not (s.reduced or s.chunks or s.panels) for s in self.stages)
        folds = any(node.kind == "fold" for stage in self.stages for node in stage.nodes)
        small = SIZES.nonnegative(_LEAST_TRANSPOSE - 1 - product(self.domain))
        if not plain or folds or small or self.cost > _TRANSPOSE_COST:
            return None
        long = (at for at in range(self.run_start) if not SIZES.nonnegative(3 - self.domain[at]))
        return next((at for at in long if self.transposes(at)), None)

    @property
    def most_row_axes(self) -> int:
        return self.run_start if self.turned_axis is None else max(self.turned_axis, 1)


@dataclass(eq=False)
class Group:
    counts: list[Expr]
    """The numbers of rows that all stages can still agree on, smallest first."""
    nests: list[Nest] = field(default_factory=list[Nest])
    chunks: Expr | None = None
    writers: dict[Buffer, list[Stage]] = field(default_factory=dict[Buffer, list[Stage]])
    read: set[Buffer] = field(default_factory=set[Buffer])

    @property
    def stages(self) -> list[Stage]:
        return [stage for nest in self.nests for stage in nest.stages]

    @property
    def has_product(self) -> bool:
        return any(stage.panels for stage in self.stages)

    def has_domain(self, domain: Shape) -> bool:
        return any(nest.domain == domain for nest in self.nests)

    def agreed(self, stage: Stage) -> list[Expr]:
        """The numbers of rows with which the stage could join."""
        related = any(b in self.writers or b in self.read for b in (*stage.reads, stage.buffer))
        clash = stage.chunks is not None and self.chunks not in (None, stage.chunks)
        if stage.indices and not self.has_domain(stage.domain) and stage.buffer not in self.writers:
            return []  # A scatter by data would keep the group on one thread, and share no loop.
        clash = clash or any(_holds_back(stage, other) or _holds_back(other, stage) for other in self.stages)
        clash = clash or any(_cuts_runs(stage, other) or _cuts_runs(other, stage) for other in self.stages)
        full = len(self.nests) >= _GROUP_NESTS
        if (
            full
            or clash
            or stage.panels in self.writers
            or not (related or self.nests[-1].domain == stage.domain)
        ):
            return []
        accesses = [(load.data, load.exprs) for load in stage.loads if load.data in self.writers]
        if stage.buffer in self.writers and not stage.piece:
            accesses.append((stage.buffer, (stage.address, *stage.conditions)))
        own = row_counts(stage)
        return [
            rows
            for rows in self.counts
            if rows in own
            and all(
                _is_aligned(stage, rows, buffer, exprs)
                and all(_writes_aligned(w, rows) for w in self.writers[buffer])
                for buffer, exprs in accesses
            )
        ]

    def add(self, stage: Stage, counts: list[Expr]) -> None:
        self.counts, self.chunks = counts, stage.chunks or self.chunks
        needed = {*stage.reads, *([] if stage.piece else [stage.buffer])}
        first = max(
            (at for at, nest in enumerate(self.nests) if not needed.isdisjoint(nest.writers)), default=0
        )
        nest = next((nest for nest in self.nests[first:] if nest.accepts(stage)), None)
        if nest is None:
            self.nests.append(nest := Nest(stage.domain))
        nest.add(stage)
        self.writers.setdefault(stage.buffer, []).append(stage)
        self.read.update(stage.reads)

    @cached_property
    def rows(self) -> Expr:
        """As many rows as possible, without cutting through the largest nests' vector loops."""
        rank = max(len(nest.domain) for nest in self.nests)
        largest = [nest for nest in self.nests if len(nest.domain) == rank and nest.run_start]
        whole = (
            r for r in self.counts if all(row_counts(n.stages[0])[r] <= n.most_row_axes for n in largest)
        )
        return [self.counts[0], *whole][-1]

    @cached_property
    def tile(self) -> Expr | None:
        """How many rows go through all nests together, or None if there is one plain nest."""
        if self.has_product:
            return expr(_PRODUCT_TILE_ROWS)
        if len(self.nests) == 1:
            return None
        # Rows chosen by data are prefetched within a tile, so it needs more of them.
        elements = _TILE_ELEMENTS * (8 if any(stage.indices for stage in self.stages) else 1)
        widest = ONE
        for inner in dict.fromkeys(self.inner(nest) for nest in self.nests):
            widest = SIZES.maximum(widest, inner)
        return SIZES.maximum(SIZES.floordiv(expr(elements), widest), 1)

    @property
    def grain(self) -> int:
        """The number of rows that a thread's share is best a multiple of."""
        if self.tile is not None and self.tile.is_constant:
            return self.tile.offset
        if any(nest.turned_axis == 0 for nest in self.nests):
            return 16
        return 64 if all(self.inner(nest) == 1 for nest in self.nests) else 1

    def inner(self, nest: Nest) -> Expr:
        return product(nest.domain[row_counts(nest.stages[0])[self.rows] :])

    @cached_property
    def row_work(self) -> Expr:
        total = ZERO
        for nest in self.nests:
            first = nest.stages[0]
            each = work(stage.value for stage in nest.stages) + len(nest.stages)
            total = total + self.inner(nest) * (
                divide(first.buffer.size, self.rows)[0] if first.panels else each
            )
        return total

    @cached_property
    def colliding(self) -> list[Stage]:
        """The stages in which two rows may write the same element."""
        return [stage for stage in self.stages if not (stage.injective or _writes_aligned(stage, self.rows))]

    @cached_property
    def row_list(self) -> Buffer | None:
        """Room to list a thread's rows, if each row belongs to the thread that owns its target."""
        if len(self.nests) > 1 or len(self.colliding) != 1 or self.chunks or not self.colliding[0].key:
            return None
        (nest,), (stage,), (key, _) = self.nests, self.colliding, self.colliding[0].key
        data = list(walk(node for node in stage.indices if f"v{node.number}" in key.symbols))
        used = {name for value in (key, *(e for node in data for e in node.exprs)) for name in value.symbols}
        in_row = all(int(name[1:]) < row_counts(stage)[self.rows] for name in filter(is_axis, used))
        settled = not any(node.kind == "load" and node.data in nest.writers for node in data)
        known = {f"v{node.number}" for node in stage.indices}.issuperset(filter(is_operand, key.symbols))
        long = not SIZES.nonnegative(_OWNED_ROW - 1 - self.inner(nest))
        return (
            Buffer(I64, expr(ROW_LIST)) if in_row and settled and known and long and nest.run_start else None
        )

    @property
    def scratch(self) -> list[Buffer]:
        """What each thread needs besides its tiles."""
        return [buffer for buffer in (self.row_list, *(stage.recent for stage in self.stages)) if buffer]

    def needs_only_tile_of(self, buffer: Buffer) -> bool:
        stages = self.writers.get(buffer, [])
        return bool(stages) and all(_writes_aligned(s, self.rows) for s in stages)


@dataclass(eq=False)
class Loop:
    """A scan, with its body scheduled."""

    scan: Scan
    items: list[Item]


Item = Group | Check | Loop


def schedule(steps: list[Step]) -> list[Item]:
    items: list[Item] = []
    last_writer: dict[Buffer, Item] = {}
    floor = 0  # Nothing moves to before a scan, whose buffers overlap in ways not tracked here.
    for step in steps:
        if not isinstance(step, Stage):
            items.append(step if isinstance(step, Check) else Loop(step, schedule(step.steps)))
            floor = len(items) if isinstance(step, Scan) else floor
            continue
        producers = {last_writer[b] for b in (*step.reads, step.buffer) if b in last_writer}
        earliest = max(floor, len(items) - _LOOK_BACK)
        after = max(
            (at for at in range(earliest, len(items)) if items[at] in producers), default=earliest - 1
        )
        later = [item for item in items[max(after, earliest) :] if isinstance(item, Group)]
        for group in [*(group for group in later if group.has_domain(step.domain)), *later]:
            if counts := group.agreed(step):
                break
        else:
            # As early as it can be, so that what needs it may still join the later groups.
            counts = list(row_counts(step))
            items.insert(after + 1, group := Group(counts))
        group.add(step, counts)
        last_writer[step.buffer] = group
    return items


def groups(items: list[Item]) -> Iterator[Group]:
    for item in items:
        if isinstance(item, Loop):
            yield from groups(item.items)
        elif isinstance(item, Group):
            yield item
