"""`choose-grid`: the schedule of each kernel on a GPU.

    stage.reduction domain(n, 768)    =>    ... schedule(rows [i0], vector [i1] 4)    in    team 128, tile 1

A *team* of threads takes one row through all the kernel's nests, and a block has a `tile` of teams. Each thread
takes a run of neighbours at a time, as many as `vector` says. Temporaries with up to `shared` bytes in a row lie in
the block's shared memory. A kernel that is one nest with no reduction is `flat`: each thread takes one run. If
it transposes, a warp's runs are a `patch` of several rows.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from xdsl.dialects import func

from actc.dialects import kernel, stage
from actc.dialects.base import yielded
from actc.dialects.directives import Directive
from actc.dialects.grid import WARP
from actc.dialects.kernel import Level
from actc.dialects.ranges import SIZES, at_most
from actc.dialects.symbolic import ONE, Expr, expr, product
from actc.dialects.types import element_of
from actc.lowering.buffers.signatures import row_bytes, stays_in_registers
from actc.lowering.cuda.patches import Patches
from actc.lowering.drivers import DriverPass, kernels_of
from actc.lowering.schedule.choosing import form_nests, move_together
from actc.lowering.schedule.plan import JOINED, Nest, Plan
from actc.lowering.stages.facts import stages_of
from actc.lowering.stages.rows import common_row_counts, row_choices

_ACCESS_BYTES, _LONGEST_RUN = 16, 8
_SECTOR_BYTES, _FEWEST_PATCH_ROWS = 32, 8
_FLAT_BLOCK, _SMALL_TEAMS_BLOCK = 256, 128
_LARGEST_TEAM, _TEAM_FOR_UNKNOWN_ROWS = 512, 128
_SHARED_BYTES = 40 << 10
"""Any GPU gives a block 48 KiB, and reductions need a little."""


def _run_length(nest: Nest, points: Expr) -> int:
    """The elements of the nest's narrowest array that make one access. A fold's own loop is its run."""
    if any(isinstance(member.op, stage.FoldOp) for member in nest.stages):
        return 1
    narrowest = min(
        element_of(access.memory.type).size for member in nest.stages for access in member.accesses
    )
    length = min(_ACCESS_BYTES // narrowest, _LONGEST_RUN)
    while points.is_constant and length > max(points.offset, 1):
        length //= 2
    return length


def _points_together(nest: Nest, row_axes: int) -> Expr:
    """Those that a team shares: a reduction's terms, or else all of a row."""
    return product(nest.domain[-nest.reduced :] if nest.reduced else nest.domain[row_axes:])


def _team_for(runs: Expr) -> int:
    """About two runs for each thread."""
    if not runs.is_constant:
        return _TEAM_FOR_UNKNOWN_ROWS
    return min(1 << max(-(-runs.offset // 2) - 1, 0).bit_length(), _LARGEST_TEAM)


def _patch(nest: Nest) -> Directive | None:
    """For a transpose, enough rows that the threads which go down a column read a whole sector."""
    last = len(nest.domain) - 1
    for at in range(last):
        if (reads := nest.crosswise_reads(at, last)) and not at_most(nest.domain[at], _FEWEST_PATCH_ROWS - 1):
            narrowest = min(element_of(read.result.type).size for read in reads)
            rows = _FEWEST_PATCH_ROWS if narrowest * _FEWEST_PATCH_ROWS >= _SECTOR_BYTES else WARP // 2
            return (
                None
                if at_most(nest.domain[last], _LONGEST_RUN - 1)
                else Directive("patch", (at,), expr(rows))
            )
    return None


def _longest_shared_row(plan: Plan, tile: int) -> int:
    """The shortest rows go to shared memory first, for as long as all of one length fit."""
    returned = {plan.stages[0].memory_of(value) for value in yielded(plan.function.body.block)}
    temporaries = {member.memory for member in plan.stages} - returned - set(plan.function.body.block.args)
    sizes = (row_bytes(memory, plan) for memory in temporaries if not stays_in_registers(memory, plan))
    longest, room = 0, _SHARED_BYTES // tile
    for size, count in sorted(Counter(size.offset for size in sizes if size.is_constant).items()):
        if (room := room - size * count) >= 0:
            longest = size
    return longest


def _choose(function: func.FuncOp) -> None:
    nests = form_nests(stages_of(function.body.block))
    is_flat = len(nests) == 1 and not nests[0].reduced
    counts = [] if is_flat else common_row_counts(member for nest in nests for member in nest.stages)
    count, runs = counts[-1] if counts else ONE, list[Expr]()
    move_together(nests, function)
    for nest in nests:
        rows = () if is_flat else row_choices(nest.first).get(count, ())
        points = _points_together(nest, len(rows))
        length = _run_length(nest, points)
        together = range(len(nest.domain) - nest.reduced if nest.reduced else len(rows), len(nest.domain))
        loops = (Directive("rows", rows), Directive("vector", tuple(together), expr(length)))
        if patch := _patch(nest) if is_flat else None:
            nest.first.op.set(schedule=(*loops, patch))
            runs.append(Patches.of(nest.domain, patch, length).thread_count)
        else:
            nest.first.op.set(schedule=loops)
            runs.append(SIZES.ceildiv(points, length))
        for member in nest.stages[1:]:
            member.op.set(schedule=(JOINED,))
    team = 1 if is_flat else max(map(_team_for, runs))
    tile = _FLAT_BLOCK if is_flat else _SMALL_TEAMS_BLOCK // team if team <= WARP else 1
    schedule = (Directive("team", size=expr(team)), Directive("tile", size=expr(tile)))
    if is_flat:
        schedule += (Directive("flat"),)
    elif longest := _longest_shared_row(Plan(function, nests, schedule), tile):
        schedule += (Directive("shared", size=expr(longest)),)
    blocks = SIZES.ceildiv(runs[0] if is_flat else count, tile)
    kernel.annotate(function, schedule=schedule, grid=(blocks, expr(team * tile)))


@dataclass(frozen=True)
class ChooseGrid(DriverPass):
    """Give each kernel its blocks, teams of threads and shared memory, for the target cuda."""

    name = "choose-grid"
    levels = (Level.KERNELS,)

    def run(self, function: func.FuncOp) -> None:
        for outlined in kernels_of(function).values():
            _choose(outlined)
