"""`plan-memory`: lays temporaries out in the workspace: a shared part, then a part for each thread.

    %a = stage.alloc : !stage.buffer<f32[100]>      =>      %a = stage.alloc offset(448) : ...

Two buffers share a place if the last use of one comes before the first use of the other. The sizes go
into `act.memory`, and an estimate of each function's work into `act.cost`.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects import func
from xdsl.ir import Block, Operation, SSAValue

from actc.dialects import kernel, stage
from actc.dialects.kernel import Level
from actc.dialects.ranges import SIZES, divide
from actc.dialects.symbolic import ZERO, Expr
from actc.dialects.types import count_of, element_of
from actc.lowering.buffers.costs import driver_cost, kernel_cost, step_cost
from actc.lowering.drivers import DriverPass, callee_of, calls_in, kernels_of
from actc.lowering.schedule.plan import Plan
from actc.passes.rewriter import blocks_of, body_ops

ALIGNMENT = 64
_MOST_LOCAL = 16
_FEW_STEPS = 8
_OUTSIDE_WORKSPACE = ("registers", "shared")
_WORTH_SHARING = 600_000
"""Operations, as in runtime/pool.c."""
_LONG_PROGRAM, _MINOR_SHARE = 1 << 28, 4000
THREAD_GAP = 4096
"""Between two threads' parts, or each core's prefetcher takes lines that the other is writing."""


class _Slot(NamedTuple):
    offset: Expr
    size: Expr


def _aligned_bytes(count: Expr, buffer: SSAValue) -> Expr:
    return SIZES.ceildiv(count * element_of(buffer.type).size, ALIGNMENT) * ALIGNMENT


def _plan_thread_part(plan: Plan) -> Expr:
    """Give offsets to a kernel's buffers, and return the bytes that each thread needs.

    A tile takes the place of one that no later nest needs. Only one of its own type will do, since C
    takes pointers to different types to point to different memory."""
    uses: dict[SSAValue, list[int]] = defaultdict(list)
    for at, nest in enumerate(plan.nests):
        for memory in {*nest.read, *nest.writers}:
            uses[memory].append(at)
    top, places = ZERO, defaultdict[object, list[tuple[int, Expr]]](list)
    for op in plan.function.body.block.ops:
        if not isinstance(op, stage.AllocOp) or op.scope in _OUTSIDE_WORKSPACE:
            continue
        count = count_of(op.result.type)
        if op.scope == "tile" and plan.tile is not None:
            rows = plan.tile if plan.tile == 1 else SIZES.minimum(plan.tile, plan.row_count)
            count = rows * divide(count, plan.row_count)[0]
        first, last = (uses[op.result][at] for at in (0, -1)) if op.scope == "tile" else (0, len(plan.nests))
        alike = places[op.result.type]
        if free := [place for place in alike if place[0] < first]:
            alike.remove(free[-1])
            op.set(offset=free[-1][1])
        else:
            op.set(offset=top)
            top = top + _aligned_bytes(count, op.result)
        alike.append((last, op.offset))
    return top


def _lifetimes(block: Block) -> dict[stage.AllocOp, tuple[int, int]]:
    """For the block's own buffers, the first and the last of its ops that touch them."""
    spans: dict[stage.AllocOp, tuple[int, int]] = {}
    for at, op in enumerate(block.ops):
        for inner in op.walk():
            for value in () if isinstance(inner, stage.PartOp) else inner.operands:
                if (
                    isinstance(alloc := stage.whole_of(value).owner, stage.AllocOp)
                    and alloc.parent is block
                    and alloc.scope == "whole"
                ):
                    spans[alloc] = (spans[alloc][0] if alloc in spans else at, at)
    return spans


class _FreeSlots:
    def __init__(self, top: Expr) -> None:
        self.top = top
        self._by_size: dict[Expr, list[_Slot]] = {}

    def take(self, size: Expr) -> _Slot:
        """Of the smallest places that are large enough, the one freed last, which may still be cached."""
        fitting = (
            [size] if size in self._by_size else [s for s in self._by_size if SIZES.nonnegative(s - size)]
        )
        if not fitting:
            place, self.top = _Slot(self.top, size), self.top + size
            return place
        best = min(fitting, key=lambda found: (not found.is_constant, found.offset))
        place = self._by_size[best].pop()
        if not self._by_size[best]:
            del self._by_size[best]
        return place

    def give_back(self, place: _Slot) -> None:
        self._by_size.setdefault(place.size, []).append(place)


def _plan_shared_part(block: Block, start: Expr) -> Expr:
    """Give offsets from `start` on to a driver's buffers, and return where they end."""
    starting, ending = defaultdict[int, list[stage.AllocOp]](list), defaultdict[int, list[_Slot]](list)
    lifetimes, free, ops = _lifetimes(block), _FreeSlots(start), body_ops(block)
    for alloc, (first, _) in lifetimes.items():
        starting[first].append(alloc)
    for at, op in enumerate(ops):
        if isinstance(op, stage.AllocOp) and op not in lifetimes and op.scope in ("whole", "kept"):
            op.set(offset=start)  # Nothing touches it.
        for alloc in starting[at]:
            place = free.take(_aligned_bytes(count_of(alloc.result.type), alloc.result))
            alloc.set(offset=place.offset)
            ending[lifetimes[alloc][1]].append(place)
        for place in ending[at]:
            free.give_back(place)
    end = free.top
    for op in ops:
        for inner in () if is_shared(op) else blocks_of(op):
            end = SIZES.maximum(end, _plan_shared_part(inner, free.top))
    return end


def is_shared(op: Operation) -> bool:
    """Whether it is a loop whose steps threads share. Its buffers lie in each thread's part."""
    return isinstance(op, stage.RepeatOp) and op.cost != ZERO


def _choose_shared_loops(block: Block, driver: func.FuncOp, kernels: dict[str, func.FuncOp]) -> None:
    """The outermost independent ones, unless they are known to be too little work, or to have too few
    steps, in which case their kernels still have threads."""
    for op in block.ops:
        if isinstance(op, stage.RepeatOp) and op.independent:
            cost = step_cost(op, kernels, kernel.attribute(driver, "sizes"))
            limits = (op.length - _FEW_STEPS, op.length * cost - _WORTH_SHARING)
            if not any(slack.is_constant and slack.offset < 0 for slack in limits):
                op.set(cost=cost)
                continue
        for inner in blocks_of(op):
            _choose_shared_loops(inner, driver, kernels)


def _leave_workspace(driver: func.FuncOp) -> None:
    """Choose the buffers that the C compiler may keep in registers, and those whose size is not known yet."""
    sizes = set(kernel.attribute(driver, "sizes"))
    for op in driver.walk():
        if isinstance(op, stage.AllocOp) and op.scope == "whole":
            count, users = count_of(op.result.type), (use.operation for use in op.result.uses)
            is_small = count.is_constant and 0 < count.offset <= _MOST_LOCAL
            if is_small and all(isinstance(user, stage.ReadOp | stage.PutOp) for user in users):
                op.set(scope="local")
            elif not count.symbols <= sizes:
                op.set(scope="heap")


def has_planned_scratch(outlined: func.FuncOp, driver: func.FuncOp) -> bool:
    """Whether a kernel's memory for each thread is in the workspace. A local size puts it on the heap."""
    return kernel.attribute(outlined, "memory")[-1].symbols <= set(kernel.attribute(driver, "sizes"))


def _keep_frozen_panels(driver: func.FuncOp, kernels: dict[str, func.FuncOp]) -> None:
    frozen = kernel.frozen_arguments(driver)
    for call in (op for op in driver.body.block.ops if isinstance(op, func.CallOp)):
        callee, (*sources, panels) = kernels[callee_of(call)], call.operands
        is_plain_packing = kernel.attribute(callee, "role") == "packing" and not kernel.attribute(
            callee, "sizes"
        )
        if (
            is_plain_packing
            and len(sources) == 1
            and sources[0] in frozen
            and isinstance(panels.owner, stage.AllocOp)
        ):
            panels.owner.set(scope="kept")


def _mark_minor_kernels(driver: func.FuncOp, kernels: dict[str, func.FuncOp]) -> None:
    """A network has many kernels on a few numbers for each channel, which would take a quarter of its compile."""
    whole, shares = kernel.attribute(driver, "cost")[0], dict.fromkeys(kernels, ZERO)
    if not SIZES.nonnegative(whole - _LONG_PROGRAM):
        return
    for call in calls_in(driver):
        name, is_repeated = callee_of(call), call.parent is not driver.body.block
        shares[name] += whole if is_repeated else kernel.attribute(kernels[name], "cost")[0]
    for name, share in shares.items():
        if SIZES.nonnegative(whole - share * _MINOR_SHARE):
            kernel.annotate(kernels[name], minor=1)


@dataclass(frozen=True)
class PlanMemory(DriverPass):
    """Give each temporary buffer an offset in the workspace, and reuse those that are free."""

    name = "plan-memory"
    levels = (Level.BUFFERS,)

    def run(self, function: func.FuncOp) -> None:
        kernels, largest_part = kernels_of(function), ZERO
        for outlined in kernels.values():
            plan = Plan.of(outlined)
            part = _plan_thread_part(plan)
            allocs = (op for op in outlined.body.block.ops if isinstance(op, stage.AllocOp))
            has_part = any(op.scope not in _OUTSIDE_WORKSPACE for op in allocs)
            kernel.annotate(outlined, memory=(ZERO, part) if has_part else (ZERO,), cost=kernel_cost(plan))
            kernel.set_level(outlined, Level.PLANNED)
            if has_planned_scratch(outlined, function):
                largest_part = SIZES.maximum(largest_part, part)
        _keep_frozen_panels(function, kernels)
        _leave_workspace(function)
        _choose_shared_loops(function.body.block, function, kernels)
        shared, each = _plan_shared_part(function.body.block, ZERO), largest_part
        for loop in filter(is_shared, function.walk()):
            each = SIZES.maximum(each, _plan_shared_part(loop.regions[0].block, largest_part))
        kernel.annotate(function, memory=(shared, each), cost=driver_cost(function, kernels))
        _mark_minor_kernels(function, kernels)
        kernel.set_level(function, Level.PLANNED)
