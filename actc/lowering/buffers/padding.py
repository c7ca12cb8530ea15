"""`pad`: leaves a gap after each row of a tile, so that the rows start in different sets of the caches."""

from __future__ import annotations

from xdsl.ir import Attribute, SSAValue

from actc.dialects import stage
from actc.dialects.ranges import Ranges
from actc.dialects.symbolic import axis, linearize
from actc.dialects.types import count_of, element_of, storage_type
from actc.lowering.schedule.plan import Plan
from actc.lowering.stages.factors import COLUMNS

_LONG_ROW = 64


def padded_tile(memory: SSAValue, plan: Plan) -> Attribute | None:
    """The type of a tile whose accesses have been moved apart, or None if it is not one that can be."""
    gap, writer = plan.size("pad"), memory.owner
    if gap is None or not isinstance(writer, stage.MapOp | stage.ProductOp) or not writer.domain:
        return None
    row = writer.domain[COLUMNS if isinstance(writer, stage.ProductOp) else -1]
    is_updated = any(member.memory is memory and member.op is not writer for member in plan.stages)
    if (
        is_updated
        or count_of(memory.type) != plan.row_count * row
        or (row.is_constant and row.offset < _LONG_ROW)
    ):
        return None
    writer.set(gap=gap)
    for nest in plan.nests:
        position = linearize(map(axis, nest.row_axes), (nest.domain[at] for at in nest.row_axes))
        for read in (read for member in nest.stages for read in member.reads if read.array is memory):
            read.set(at=Ranges.of(nest.domain).simplify(read.at + position * gap))
    return storage_type(element_of(memory.type), plan.row_count * (row + gap))
