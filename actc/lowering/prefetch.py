"""Chooses what each nest of a group fetches on the others' behalf.

The nests take turns on a tile. One that first touches an array waits for memory, while another
computes and leaves memory idle. So the dear nests ask for the cheap ones' lines as they go.
"""

from __future__ import annotations

from actc.dialects.symbolic import ZERO, Expr, axes, linearize
from actc.lowering.elements import Buffer
from actc.lowering.memory import Memory
from actc.lowering.schedule import Group, Nest

CACHE_LINE = 64
_CACHED_BYTES = 1 << 17
_WIDEST_ROW = 1 << 14

Stream = tuple[Buffer, Expr]


def is_small(buffer: Buffer) -> bool:
    """Whether the buffer is known to stay in the cache."""
    return buffer.size.is_constant and buffer.size.offset * buffer.element.size < _CACHED_BYTES


def _streamed(nest: Nest, memory: Memory) -> list[Buffer]:
    """The large buffers that the nest walks through from end to end."""
    position = (linearize(axes(len(nest.domain)), nest.domain),)
    found = [load.data for stage in nest.stages for load in stage.loads if load.exprs == position]
    found += [stage.buffer for stage in nest.stages if stage.is_map]
    return [b for b in found if memory.holds(b) and b not in memory.local and not is_small(b)]


def streams(group: Group, memory: Memory) -> dict[Nest, list[Stream]]:
    """For some nests, the buffers to prefetch and the addresses in them."""
    domain = max((nest.domain for nest in group.nests), key=len)
    nests = [nest for nest in group.nests if nest.domain == domain]
    if group.tile is None or group.has_product or len(nests) < 2:
        return {}
    row = group.inner(nests[0])
    if row.is_constant and row.offset > _WIDEST_ROW:
        return {}
    first_use: dict[Buffer, int] = {}
    for at, nest in enumerate(nests):
        for buffer in _streamed(nest, memory):
            first_use.setdefault(buffer, at)
    given: list[list[Stream]] = [[] for _ in nests]
    position, counts = linearize(axes(len(domain)), domain), [0] * len(nests)
    for buffer, user in first_use.items():
        at = max(range(len(nests)), key=lambda at: nests[at].cost / (1 + counts[at]))
        counts[at] += 1
        if at != user:
            given[at].append((buffer, position + (group.tile * row if at > user else ZERO)))
    return dict(zip(nests, given, strict=True))
