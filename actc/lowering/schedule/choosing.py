"""`choose-schedule`: says how each kernel runs, in attributes that a person may edit.

    stage.map domain(n, 768)    =>    stage.map domain(n, 768) schedule(rows [i0], for [i0], vector [i1])

All here is profit; `legality.py` says what is allowed. A kernel that has a schedule keeps it.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import func

from actc.dialects import kernel
from actc.dialects.base import OpError
from actc.dialects.directives import Directive
from actc.dialects.kernel import Level
from actc.dialects.ranges import SIZES
from actc.dialects.stage import PRODUCT_BLOCK, SUM_BLOCK
from actc.dialects.symbolic import ONE, Expr, expr, product
from actc.lowering.drivers import DriverPass, kernels_of
from actc.lowering.machine import Machine, read_machine
from actc.lowering.schedule.legality import (
    LANES,
    checked_plan,
    why_not_join,
    why_not_owners,
    why_not_share_rows,
)
from actc.lowering.schedule.plan import JOINED, LINES_TOGETHER, SHARE_ROWS, Nest, Plan
from actc.lowering.schedule.products import ProductChoice
from actc.lowering.schedule.walks import FLOATS_IN_LINE, NEST_COST, Walk, goes_lane_by_lane
from actc.lowering.stages.factors import TERMS
from actc.lowering.stages.facts import (
    REDUCING_NEST_COST,
    Stage,
    stages_of,
)
from actc.lowering.stages.rows import Axes, common_row_counts, row_choices
from actc.lowering.stages.scores import families_in
from actc.lowering.targets import Target, find_target

_PLENTY_OF_TASKS = 16
_SMALL_SLOT = 1 << 18
_OWNED_ROW = 16
"""An update of shorter rows takes no longer than finding out whose they are."""


def _gains_from_joining(nest: Nest, member: Stage) -> bool:
    if nest.cost > NEST_COST or goes_lane_by_lane(member) != goes_lane_by_lane(nest.first):
        return False
    return not (member.reduced or nest.reduced) or nest.cost + member.cost <= REDUCING_NEST_COST


def form_nests(stages: list[Stage]) -> list[Nest]:
    """Each stage joins the first nest that it can, among those that it need not wait for."""
    nests: list[Nest] = []
    for member in stages:
        touched = {access.memory for access in member.accesses}
        needed = (
            at
            for at, nest in enumerate(nests)
            if not touched.isdisjoint(nest.writers) or member.memory in nest.read
        )
        for nest in nests[max(needed, default=0) :]:
            if why_not_join(nest, member) is None and _gains_from_joining(nest, member):
                break
        else:
            nests.append(nest := Nest())
        nest.add(member)
    return nests


def move_together(nests: list[Nest], function: func.FuncOp) -> None:
    body = function.body.block
    terminator = body.last_op
    assert terminator
    for nest in nests:
        for member in nest.stages:
            body.insert_op_before(body.detach_op(member.op), terminator)


@dataclass
class _Chooser:
    function: func.FuncOp
    machine: Machine
    target: Target
    asked_width: int | None

    def __post_init__(self) -> None:
        self.on_scores = {op for family in families_in(self.function.body.block) for op in family.uses}
        self.nests = form_nests(stages_of(self.function.body.block))
        self.walks = [
            Walk(nest, any(member.op in self.on_scores for member in nest.stages)) for nest in self.nests
        ]
        self.stages = [member for nest in self.nests for member in nest.stages]
        self.products = {member: self.product_choice(member) for member in self.stages if member.is_product}
        self.row_count = self.choose_row_count()

    def product_choice(self, member: Stage) -> ProductChoice:
        return ProductChoice(
            member,
            self.machine,
            self.target,
            step=kernel.attribute(self.function, "step"),
            is_alone=len(self.stages) == 1,
            has_chunks=any(other.is_partials for other in self.stages),
            has_scores=bool(self.on_scores),
            frozen=kernel.frozen_arguments(self.function),
            asked_width=self.asked_width,
        )

    def rows_of(self, nest: Nest) -> Axes:
        return row_choices(nest.first).get(self.row_count, ())

    def choose_row_count(self) -> Expr:
        """As many rows as possible, without cutting through the largest nests' vector loops."""
        if not (counts := common_row_counts(self.stages)):
            return ONE
        rank = max(walk.rank for walk in self.walks)
        largest = [walk for walk in self.walks if walk.rank == rank and (walk.run_start or walk.record)]
        leave_lanes_whole = [
            count
            for count in counts
            if all(len(row_choices(walk.nest.first)[count]) <= walk.most_row_axes for walk in largest)
        ]
        return leave_lanes_whole[-1] if leave_lanes_whole else counts[0]

    def choose_tile(self) -> Expr | None:
        if self.products:
            return expr(max(choice.tile() for choice in self.products.values()))
        if len(self.nests) == 1 and not self.stages[0].is_sweep:
            return None
        # A tile of eight arrays of floats fills L1. A sum's blocks stay whole.
        elements = max(self.machine.l1 // 32 // SUM_BLOCK, 1) * SUM_BLOCK
        if any(member.indices for member in self.stages):
            elements *= 8  # Rows chosen by data are prefetched within a tile, so it needs more of them.
        elif any(member.is_sweep for member in self.stages):
            elements *= 8
        widest = ONE
        for size in dict.fromkeys(nest.row_size(self.rows_of(nest)) for nest in self.nests):
            widest = SIZES.maximum(widest, size)
        unit = LINES_TOGETHER if any(member.is_sweep for member in self.stages) else 1
        return SIZES.maximum(SIZES.floordiv(expr(elements), widest * unit), 1) * unit

    def choose_grain(self, tile: Expr | None) -> int:
        """The number of rows that a thread's share is best a multiple of."""
        if tile is not None and tile.is_constant:
            return tile.offset
        if any(walk.turned_axis == 0 for walk in self.walks):
            return FLOATS_IN_LINE
        return 64 if all(nest.row_size(self.rows_of(nest)) == 1 for nest in self.nests) else 1

    def choose_threads(self, plan: Plan) -> list[Directive]:
        is_quick = SIZES.nonnegative(self.machine.thread_cost - plan.row_count * plan.row_time)
        if plan.tasks == 1 or is_quick:
            return []
        if not plan.colliding:
            grain = 1 if plan.chunks is not None or plan.across else self.choose_grain(plan.tile)
            return [Directive("threads", size=expr(grain))]
        nest = self.nests[0]
        has_long_rows = not SIZES.nonnegative(_OWNED_ROW - 1 - nest.row_size(nest.row_axes))
        return [Directive("owners")] if has_long_rows and why_not_owners(plan) is None else []

    def choose_slots(self) -> list[Directive]:
        """A few matrices would leave threads idle, so those share each one's blocks of rows."""
        across = [member for member in self.stages if member.is_across]
        if not across or not across[0].domain[0].is_constant:
            return []
        matrices = across[0].domain[0].offset
        if matrices >= _PLENTY_OF_TASKS or (matrices > 2 and matrices % 2 == 0):
            return []
        blocks, slot = (
            SIZES.ceildiv(across[0].domain[TERMS], PRODUCT_BLOCK),
            product(across[0].domain[:TERMS]),
        )
        most = 4 if SIZES.nonnegative(_SMALL_SLOT - slot) else 2
        slots = min(blocks.offset, most) if blocks.is_constant else most
        return [Directive("slots", size=expr(slots))] * (slots > 1)

    def choose_padding(self) -> list[Directive]:
        """Products go down the columns of scores, whose rows are often a power of two long."""
        return [Directive("pad", size=expr(FLOATS_IN_LINE))] * bool(self.on_scores)

    def choose_prefetching(self) -> list[Directive]:
        """Smaller arrays than a quarter of L2 are taken to stay in it."""
        large, chosen = expr(max(self.machine.l2 // 4, 1)), list[Directive]()
        has_chosen_rows = any(x.indices or any(read.indices for read in x.reads) for x in self.stages)
        if has_chosen_rows or any(choice.prefetches for choice in self.products.values()):
            chosen.append(Directive("prefetch", size=large))
        widest = max(self.nests, key=lambda nest: len(nest.domain))
        row = widest.row_size(self.rows_of(widest))
        next_tile_fits = not row.is_constant or row.offset <= self.machine.l2 // 32
        take_turns = sum(nest.domain == widest.domain for nest in self.nests) > 1
        if take_turns and next_tile_fits and not self.products:
            chosen.append(Directive("stream", size=large))
        return chosen

    def share_other_nests(self, plan: Plan) -> None:
        """Where threads share the products' columns, the nests between those would be left to one of them."""
        for nest in self.nests:
            is_quick = SIZES.nonnegative(self.machine.thread_cost - plan.row_count * nest.row_time)
            if not (
                nest.first.is_product or is_quick or plan.row_count == 1 or why_not_share_rows(nest, plan)
            ):
                nest.first.op.set(schedule=(*nest.schedule, SHARE_ROWS))

    def choose(self) -> None:
        move_together(self.nests, self.function)
        tile = self.choose_tile()
        has_few_rows = tile is not None and not (tile.is_constant and tile.offset >= kernel.SHORT_AXIS)
        by_columns = [
            member for member, choice in self.products.items() if choice.is_better_shared_by_columns
        ]
        if len(by_columns) < len(self.products):
            by_columns = []
        for nest, walk in zip(self.nests, self.walks, strict=True):
            if nest.first.is_product:
                nest.first.op.set(schedule=self.products[nest.first].schedule(nest.first in by_columns))
            else:
                rows = self.rows_of(nest)
                nest.first.op.set(schedule=(Directive("rows", rows), *walk.loops(rows, has_few_rows)))
            for member in nest.stages[1:]:
                member.op.set(schedule=(JOINED,))
        tiling = () if tile is None else (Directive("tile", size=tile),)
        tiling += (*self.choose_slots(), *self.choose_padding())
        threads = [] if by_columns else self.choose_threads(Plan(self.function, self.nests, tiling))
        if by_columns:
            self.share_other_nests(Plan(self.function, self.nests, tiling))
        kernel.annotate(self.function, schedule=(*tiling, *threads, *self.choose_prefetching()))


@dataclass(frozen=True)
class ChooseSchedule(DriverPass):
    """Give each kernel its loops, tiles, threads and packing, or check those that it has."""

    name = "choose-schedule"
    levels = (Level.KERNELS,)
    target: str = ""

    def run(self, function: func.FuncOp) -> None:
        target = find_target(self.target or kernel.attribute(function, "target") or "avx2")
        asked = kernel.attribute(function, "panel")
        width = asked and next((count for count in LANES if count >= asked), LANES[-1])
        machine = read_machine(target)
        for outlined in kernels_of(function).values():
            if kernel.attribute(outlined, "schedule") is not None:
                checked_plan(outlined)
            elif any(member.op.schedule for member in stages_of(outlined.body.block)):
                raise OpError(
                    outlined, "its stages have schedules, so it needs one too, if only #act.schedule<>"
                )
            else:
                _Chooser(outlined, machine, target, width).choose()
