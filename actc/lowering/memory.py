"""Lays temporaries out in the workspace: a shared part, then a part for each thread."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from actc.dialects.ranges import SIZES, divide
from actc.dialects.symbolic import ZERO, Expr
from actc.lowering.elements import Buffer, walk
from actc.lowering.schedule import Group, Item, Loop, groups
from actc.lowering.stages import Check

ALIGNMENT = 64
THREAD_GAP = 4096
"""Between two threads' parts, or each core's prefetcher takes lines that the other is writing."""


def _aligned(elements: Expr, buffer: Buffer) -> Expr:
    return SIZES.ceildiv(elements * buffer.element.size, ALIGNMENT) * ALIGNMENT


def _touched(item: Item) -> list[Buffer]:
    """The buffers that an item needs memory for. A value passed in registers needs none."""
    if isinstance(item, Check):
        return [node.data.root for node in walk([item.condition]) if node.kind == "load"]
    if isinstance(item, Loop):
        return [buffer for inner in item.items for buffer in _touched(inner)]
    found: list[Buffer] = []
    for nest in item.nests:
        for stage in nest.stages:
            found += [load.data.root for load in stage.loads if not nest.forwards(load)]
            found += [stage.panels.root] if stage.panels else []
            found += [] if stage.is_map and stage.buffer.is_temporary else [stage.buffer.root]
    return found


@dataclass
class Memory:
    shared: dict[Buffer, Expr] = field(default_factory=dict[Buffer, Expr])
    local: dict[Buffer, Expr] = field(default_factory=dict[Buffer, Expr])
    """Byte offsets of the buffers that hold only their group's current tile."""
    shared_bytes: Expr = ZERO
    local_bytes: Expr = ZERO

    @staticmethod
    def plan(items: list[Item]) -> Memory:
        memory = Memory()
        memory._place(items, ZERO)
        return memory

    def holds(self, buffer: Buffer) -> bool:
        return not buffer.is_temporary or buffer in self.shared or buffer in self.local

    def _place(self, items: list[Item], top: Expr) -> None:
        uses: dict[Buffer, set[int]] = defaultdict(set)
        for at, item in enumerate(items):
            for buffer in _touched(item):
                if not self.holds(buffer):
                    uses[buffer].add(at)
        for at, item in enumerate(items):
            for group in groups([item]):
                for buffer in filter(uses.__contains__, group.writers):
                    uses[buffer].add(at)
        starting: dict[int, list[Buffer]] = defaultdict(list)
        for buffer, places in uses.items():
            starting[min(places)].append(buffer)
        slots: list[tuple[Expr, Expr, int]] = []  # Each an offset, a size and its last use so far.
        for at, item in enumerate(items):
            tile_top = ZERO
            for buffer in starting[at]:
                alone = uses[buffer] == {at}
                if alone and isinstance(item, Loop) and not _is_sliced(buffer, item):
                    continue
                if (
                    alone
                    and isinstance(item, Group)
                    and item.tile is not None
                    and item.needs_only_tile_of(buffer)
                ):
                    rows = item.tile if item.tile == 1 else SIZES.minimum(item.tile, item.rows)
                    self.local[buffer] = tile_top
                    tile_top = tile_top + _aligned(rows * divide(buffer.size, item.rows)[0], buffer)
                    continue
                size = _aligned(buffer.size, buffer)
                free = next((s for s in slots if s[2] < at and SIZES.nonnegative(s[1] - size)), None)
                if free:
                    slots.remove(free)
                else:
                    free, top = (top, size), top + size
                slots.append((free[0], free[1], max(uses[buffer])))
                self.shared[buffer] = free[0]
            for buffer in item.scratch if isinstance(item, Group) else ():
                self.local[buffer] = tile_top
                tile_top = tile_top + _aligned(buffer.size, buffer)
            self.local_bytes = SIZES.maximum(self.local_bytes, tile_top)
        self.shared_bytes = SIZES.maximum(self.shared_bytes, top)
        for item in items:
            if isinstance(item, Loop):
                self._place(item.items, top)


def _is_sliced(buffer: Buffer, loop: Loop) -> bool:
    """Whether the loop's steps write parts of the buffer, so that it outlives each of them."""
    return any(
        written.parent and written.root is buffer for group in groups(loop.items) for written in group.writers
    )
