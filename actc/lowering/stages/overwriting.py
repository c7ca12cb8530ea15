"""What must be stored before an array is updated in place, since it could not be recomputed afterwards.

In `u[1:] += u[:-1]` that is the sum. Storing it costs what is written, where a copy would cost all of `u`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

from xdsl.ir import Block, Operation, SSAValue

from actc.dialects.ranges import SIZES
from actc.dialects.types import count_of


class Readers:
    """Of the arrays that one block's ops overwrite."""

    def __init__(self, block: Block, is_recomputed: Callable[[Operation], bool]) -> None:
        self._block, self._is_recomputed = block, is_recomputed

    @cached_property
    def _places(self) -> dict[Operation, int]:
        return {inner: at for at, op in enumerate(self._block.ops) for inner in op.walk()}

    def to_store(self, op: Operation, array: SSAValue) -> list[SSAValue]:
        """The values that would read the array in or after the op. None, if it is best copied."""
        places, now = self._places, self._places[op]
        if any(places.get(use.operation, -1) > now for use in array.uses):
            return []
        pending, found = [array], dict[SSAValue, bool]()
        for value in pending:
            for user in (use.operation for use in value.uses if use.operation in places):
                if places[user] >= now:
                    found[value] = True
                elif (
                    user.parent is self._block and self._is_recomputed(user) and user.results[0] not in found
                ):
                    found[user.results[0]] = False
                    pending.append(user.results[0])
        late = [value for value, is_late in found.items() if is_late and value is not array]
        is_larger = (SIZES.nonnegative(count_of(value.type) - count_of(array.type) - 1) for value in late)
        return [] if any(is_larger) else sorted(late, key=lambda value: places[value.owner])  # pyright: ignore
