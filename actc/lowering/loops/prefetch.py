"""The two kinds of prefetch that a schedule may ask for: `stream` and `prefetch`."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import SSAValue

from actc.dialects import stage
from actc.dialects.symbolic import ZERO, Axis, Expr, Shape
from actc.dialects.types import count_of, element_of
from actc.lowering.loops.emitter import Emitter, Point
from actc.lowering.schedule.plan import Nest, Plan
from actc.lowering.stages.factors import Factor
from actc.lowering.stages.facts import axes_behind, ops_behind, row_major

CACHE_LINE = 64
_MOST_LINES = 8

Stream = tuple[SSAValue, Expr]
"""A buffer, and the address to ask for at each point."""


def _is_large(buffer: SSAValue, least_bytes: Expr) -> bool:
    size = count_of(buffer.type) * element_of(buffer.type).size
    return not size.is_constant or size.offset >= least_bytes.offset


def _walked_through(nest: Nest, least_bytes: Expr) -> list[SSAValue]:
    """The large arguments that the nest walks through from end to end."""
    position = (row_major(nest.domain),)
    found = [read.array for member in nest.stages for read in member.reads if read.expressions == position]
    found += [member.memory for member in nest.stages if member.is_map]
    arguments = (buffer for buffer in found if not isinstance(buffer.owner, stage.AllocOp))
    return [buffer for buffer in arguments if _is_large(buffer, least_bytes)]


def streams(plan: Plan) -> dict[Nest, list[Stream]]:
    """What each nest fetches on the others' behalf.

    The nests take turns on a tile. One that first touches an array waits for memory, while another
    computes and leaves memory idle. So the dear nests ask for the cheap ones' lines as they go.
    """
    least_bytes = plan.size("stream")
    if least_bytes is None or plan.tile is None:
        return {}
    domain = max((nest.domain for nest in plan.nests), key=len)
    nests = [nest for nest in plan.nests if nest.domain == domain]
    first_user: dict[SSAValue, int] = {}
    for at, nest in enumerate(nests):
        for buffer in _walked_through(nest, least_bytes):
            first_user.setdefault(buffer, at)
    next_tile = plan.tile * nests[0].row_size(nests[0].row_axes)
    given: dict[Nest, list[Stream]] = {nest: [] for nest in nests}
    for buffer, user in first_user.items():
        # A core has few requests in flight, so a second stream in one loop costs more than the first.
        idlest = max(range(len(nests)), key=lambda at: nests[at].cost / (1 + len(given[nests[at]])) ** 2)
        given[nests[idlest]].append((buffer, row_major(domain) + (next_tile if idlest >= user else ZERO)))
    return given


def _is_chosen_row(nest: Nest, expressions: Shape, data: Sequence[SSAValue], lanes: int) -> bool:
    """Whether data that is ready chooses where a contiguous row starts."""
    reads = (op for op in ops_behind(data) if isinstance(op, stage.ReadOp))
    if not data or any(read.array in nest.writers for read in reads):
        return False
    used = axes_behind(data).union(*(value.positions(Axis) for value in expressions))
    is_in_fold = any(at >= len(nest.domain) for at in used)
    return not is_in_fold and expressions[0].stride(Axis.at(lanes)) == 1 and lanes not in axes_behind(data)


def prefetch_chosen_rows(
    emitter: Emitter, nest: Nest, start: Point, lanes: int, length: Expr, least_bytes: Expr
) -> None:
    """Ask for the rows that are chosen by data, which the processor cannot foresee."""
    accesses = [(r.array, r.expressions, r.indices) for member in nest.stages for r in member.reads]
    accesses += [(m.memory, (m.write.at, *m.write.when), m.indices) for m in nest.stages]
    asked: set[tuple[SSAValue, Expr]] = set()
    for buffer, expressions, data in accesses:
        if not (_is_chosen_row(nest, expressions, data, lanes) and _is_large(buffer, least_bytes)):
            continue
        address, *conditions = emitter.resolve(expressions, data, start)
        if (buffer, address) not in asked:
            asked.add((buffer, address))
            line = CACHE_LINE // element_of(buffer.type).size
            elements = length.offset if length.is_constant else _MOST_LINES // 2 * line
            for offset in range(0, min(elements, _MOST_LINES * line), line):
                emitter.prefetch(buffer, address + offset, tuple(conditions))


def prefetch_factor(
    emitter: Emitter, factor: Factor, point: Point, least_bytes: Expr, further: Expr = ZERO
) -> None:
    """Ask for a product's factor at a later point, or some elements `further`.

    The processor is slow to follow several short rows."""
    for read in factor.reads:
        if _is_large(read.array, least_bytes) and not (read.indices or read.when):
            emitter.prefetch(read.array, emitter.resolve((read.at,), (), point)[0] + further)
