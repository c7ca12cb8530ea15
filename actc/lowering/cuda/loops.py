"""`apply-grid`: makes each kernel into what one of its threads does.

Every thread of a block reaches every barrier and exchange. So a team past the last row takes that row's place, but
its loops are empty and it stores nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.ir import Block

from actc.dialects import grid, kernel, stage
from actc.dialects.base import OpError
from actc.dialects.directives import find
from actc.dialects.grid import WARP
from actc.dialects.ranges import SIZES, divide
from actc.dialects.symbolic import ONE, ZERO, Call, Expr, Shape, expr, product
from actc.dialects.types import I64, Element, buffer_type, count_of, element_of
from actc.lowering.cuda.patches import Patches
from actc.lowering.cuda.runs import Run
from actc.lowering.loops.applying import ApplySchedule
from actc.lowering.loops.emitter import Emitter, Place, Point, State
from actc.lowering.loops.parameters import start_body
from actc.lowering.loops.points import accumulator_of, by_stage
from actc.lowering.schedule.plan import Nest, Plan
from actc.lowering.stages.facts import Stage
from actc.primitives.arithmetic import select
from actc.primitives.arrays import neutral
from actc.primitives.term import Term, apply


def _pairwise(kind: str, values: list[Term]) -> Term:
    """There are a power of two of them."""
    while (half := len(values) // 2) > 0:
        values = [apply(kind, *pair) for pair in zip(values[:half], values[half:], strict=True)]
    return values[0]


@dataclass
class _Thread:
    emitter: Emitter
    plan: Plan

    def __post_init__(self) -> None:
        self.builder, settled, rows = self.emitter.builder, self.emitter.indices.settled, self.plan.row_count
        self.team, self.tile = ((self.plan.size(word) or ONE).offset for word in ("team", "tile"))
        self.first_team, thread = self.place("block") * self.tile, self.place("thread")
        own_team = ZERO if self.tile == 1 else SIZES.floordiv(thread, self.team)
        self.member, self.team_number = (
            settled(thread - own_team * self.team),
            settled(self.first_team + own_team),
        )
        self.is_real: Shape = () if divide(rows, expr(self.tile))[1] == 0 else (rows - 1 - self.team_number,)
        self.row = settled(Call.of("min", self.team_number, rows - 1)) if self.is_real else self.team_number

    def place(self, of: str) -> Expr:
        (number,) = self.builder.add(grid.PlaceOp, (), [I64.type], of=of)
        return self.emitter.indices.counter(Term(self.builder, number))

    def shared(self, element: Element, count: int) -> Term:
        return Term(self.builder, self.builder.add(grid.SharedOp, (), [buffer_type(element)], count=count)[0])

    def barrier(self) -> None:
        if self.team > 1:
            self.builder.add(grid.BarrierOp, (), of="block" if self.team > WARP else "warp")

    def emit(self) -> None:
        for op in self.plan.function.body.block.ops:
            if isinstance(op, stage.AllocOp) and op.scope == "shared":
                row = divide(count_of(op.result.type), self.plan.row_count)[0].offset
                memory = self.shared(element_of(op.result.type), max(row * self.tile, 1))
                self.emitter.places[op.result] = Place(memory, -self.first_team * row)
        for nest in self.plan.nests:
            self.builder.location = nest.first.op.location
            if nest is not self.plan.nests[0]:
                self.barrier()
            self.emitter.begin_nest()
            if find(self.plan.schedule, "flat"):
                end = Call.of("min", self.team_number + 1, self.run_count(nest))
                self.emitter.loop(
                    self.team_number, end, lambda run, _, nest=nest: self.only_store(nest, (), run)
                )
            else:
                self.one_row(nest)

    def one_row(self, nest: Nest) -> None:
        row = SIZES.delinearize(self.row, nest.domain[: len(nest.row_axes)])
        if not nest.reduced:
            self.each_run(nest, lambda run, _: self.only_store(nest, row, run))
            return
        kept = nest.domain[len(row) : -nest.reduced]

        def one_result(position: Expr, _: State) -> None:
            self.reduce(nest, (*row, *SIZES.delinearize(position, kept)), is_repeated=bool(kept))

        self.emitter.loop(0, product(kept), one_result)

    def together(self, nest: Nest) -> tuple[Shape, int]:
        """The sizes of the axes that a team shares, and the points in a run."""
        vector = find(nest.schedule, "vector")
        assert vector and vector.size is not None
        return tuple(nest.domain[at] for at in vector.axes or ()), vector.size.offset

    def patches(self, nest: Nest) -> Patches | None:
        patch = find(nest.schedule, "patch")
        return patch and Patches.of(nest.domain, patch, self.together(nest)[1])

    def run_count(self, nest: Nest) -> Expr:
        if patches := self.patches(nest):
            return patches.thread_count
        sizes, length = self.together(nest)
        return SIZES.ceildiv(product(sizes), length)

    def each_run(
        self, nest: Nest, action: Callable[[Expr, State], State | None], state: State | None = None
    ) -> State:
        """Neighbouring threads take neighbouring runs, so that a warp's loads are coalesced."""
        count = self.run_count(nest)
        end = Call.of("min", count, (self.is_real[0] + 1) * count) if self.is_real else count
        return self.emitter.loop(self.member, end, action, state, self.team)

    def run(self, nest: Nest, outer: Shape, number: Expr) -> Run:
        if patches := self.patches(nest):
            return Run(self.emitter, nest, patches.points(number))
        (sizes, length), points = self.together(nest), list[Point]()
        is_ragged = divide(product(sizes), expr(length))[1] != 0
        for position in (number * length + lane for lane in range(length)):
            limits = (product(sizes) - 1 - position,) if is_ragged else ()
            index = (*outer, *SIZES.delinearize(position, sizes))
            points.append(Point(ranges=SIZES, limits=limits).at(dict(enumerate(index))))
        return Run(self.emitter, nest, points)

    def only_store(self, nest: Nest, outer: Shape, number: Expr) -> None:
        self.run(nest, outer, number).emit()

    def reduce(self, nest: Nest, outer: Shape, is_repeated: bool) -> None:
        reducing = {member: accumulator_of(member) for member in nest.stages if member.reduced}

        def add_run(number: Expr, state: State) -> State:
            run, totals, updated = self.run(nest, outer, number), by_stage(reducing, state), State()
            for member, values in run.emit().items():
                nothing = neutral(member.kind, member.element)
                pairs = zip(run.points, values, strict=True)
                real = [select(self.emitter.mask(point.limits), value, nothing) for point, value in pairs]
                updated += reducing[member].step(totals[member], _pairwise(member.kind, real))
            return updated

        starts = [cell for each in reducing.values() for cell in each.start(self.builder)]
        for member, cells in by_stage(reducing, self.each_run(nest, add_run, starts)).items():
            self.builder.location = member.op.location
            total = self.combine(member, reducing[member].finish(cells))
            address = member.write.at.substitute(Point().at(dict(enumerate(outer))).axes)
            self.emitter.store(total, member.memory, address, (-self.member, *self.is_real))
        if is_repeated and self.team > WARP:
            self.barrier()  # The next result uses the same shared memory.

    def combine(self, member: Stage, total: Term) -> Term:
        """The team's total: by exchanges within each warp, and then through shared memory."""
        for distance in (distance for distance in (16, 8, 4, 2, 1) if distance < self.team):
            (other,) = self.builder.add(grid.ExchangeOp, [total.value], [total.value.type], distance=distance)
            total = apply(member.kind, total, Term(self.builder, other))
        if (warps := self.team // WARP) <= 1:
            return total
        totals, warp = self.shared(total.element, warps), SIZES.floordiv(self.member, WARP)
        self.emitter.places[totals.value] = Place(totals)
        self.emitter.store(total, totals.value, warp, (warp * WARP - self.member,))
        self.barrier()
        return _pairwise(
            member.kind, [self.emitter.load(totals.value, expr(at), steady=False) for at in range(warps)]
        )


@dataclass(frozen=True)
class ApplyGrid(ApplySchedule):
    """Make each kernel into the scalar code of one of a GPU's threads, and the driver into calls."""

    name = "apply-grid"

    def kernel_body(self, function: func.FuncOp) -> Block:
        if kernel.attribute(function, "grid") is None:
            raise OpError(function, "apply-grid needs choose-grid to run first")
        block, emitter, _ = start_body(function, [])
        _Thread(emitter, Plan.of(function)).emit()
        return block
