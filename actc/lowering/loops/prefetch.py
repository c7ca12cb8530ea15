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
_LINES_IN_FLIGHT = 64
"""With twice as many, a step waits for its own prefetches to be taken."""
_LEAST_AHEAD, _MOST_AHEAD = 4, 16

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


class ChosenRows:
    """The rows that a nest reads or writes where data say, which the processor cannot foresee."""

    def __init__(self, nest: Nest, lanes: int, length: Expr, least_bytes: Expr) -> None:
        accesses = [(r.array, r.expressions, r.indices) for member in nest.stages for r in member.reads]
        accesses += [(m.memory, (m.write.at, *m.write.when), m.indices) for m in nest.stages]
        self.accesses = [
            (buffer, expressions, data)
            for buffer, expressions, data in accesses
            if _is_chosen_row(nest, expressions, data, lanes) and _is_large(buffer, least_bytes)
        ]
        self.line_starts = {buffer: _line_starts(buffer, length) for buffer, _, _ in self.accesses}

    def steps_ahead(self, steps: Expr) -> int:
        """Enough to keep memory busy. A loop's first steps go without, so a short one looks less far."""
        lines = max(sum(map(len, self.line_starts.values())), 1)
        most = min(steps.offset // 4, _MOST_AHEAD) if steps.is_constant else _MOST_AHEAD
        return max(min(_LINES_IN_FLIGHT // lines, most), _LEAST_AHEAD)

    def prefetch(self, emitter: Emitter, start: Point) -> None:
        asked: set[tuple[SSAValue, Expr]] = set()
        for buffer, expressions, data in self.accesses:
            address, *conditions = emitter.resolve(expressions, data, start)
            if (buffer, address) not in asked:
                asked.add((buffer, address))
                for offset in self.line_starts[buffer]:
                    emitter.prefetch(buffer, address + offset, tuple(conditions))


def _line_starts(buffer: SSAValue, length: Expr) -> list[int]:
    line = CACHE_LINE // element_of(buffer.type).size
    elements = length.offset if length.is_constant else _MOST_LINES // 2 * line
    starts = list(range(0, min(elements, _MOST_LINES * line), line))
    # NumPy aligns its arrays to 16 bytes, so a row often ends in one more line. That counts in a short one.
    return [*starts, elements - 1] if line // 4 < elements <= 2 * line else starts


def prefetch_factor(
    emitter: Emitter, factor: Factor, point: Point, least_bytes: Expr, further: Expr = ZERO
) -> None:
    """Ask for a product's factor at a later point, or some elements `further`.

    The processor is slow to follow several short rows."""
    for read in factor.reads:
        if _is_large(read.array, least_bytes) and not (read.indices or read.when):
            emitter.prefetch(read.array, emitter.resolve((read.at,), (), point)[0] + further)
