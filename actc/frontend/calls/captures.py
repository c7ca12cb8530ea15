"""The arrays that a program takes without their being arguments: those that it captures, and its seeds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from actc.frontend.calls.seeds import take_seed
from actc.frontend.tracing import dtypes
from actc.frontend.tracing.layouts import as_memory, is_worth_keeping, steps_of
from actc.frontend.tracing.trace import Trace
from actc.runtime.frozen import is_frozen


@dataclass(frozen=True)
class Captures:
    arrays: list[np.ndarray]
    forms: list[tuple[tuple[int, ...], np.dtype]]
    """The shape and type that each had when it was traced."""
    seeds: dict[int, Any]
    """Which of them are seeds, each with its generator, or that one's place among the arguments."""
    are_row_major: bool
    """Whether the program takes them so, as exported C does, and not as they lie."""

    @staticmethod
    def of(trace: Trace) -> Captures:
        arrays = [array for array, _ in trace.captured.values()]
        seeds = {list(trace.captured).index(id(array)): source for source, array in trace.seeds.values()}
        return Captures(arrays, [(x.shape, x.dtype) for x in arrays], seeds, trace.copies_captures)

    @property
    def names(self) -> list[str]:
        return [f"{'seed' if at in self.seeds else 'captured'}{at}" for at in range(len(self.arrays))]

    @property
    def are_frozen(self) -> list[bool]:
        """For each, whether it may be packed once for all calls."""
        return [not self.are_row_major and is_frozen(x) and is_worth_keeping(x) for x in self.arrays]

    @property
    def have_traced_forms(self) -> bool:
        return [(x.shape, x.dtype) for x in self.arrays] == self.forms

    @property
    def are_read_in_place(self) -> bool:
        pairs = zip(self.passed(), self.arrays, strict=True)
        return all(now is array or now.base is array or self._is_viewed(array) for now, array in pairs)

    def _is_viewed(self, array: np.ndarray) -> bool:
        return not self.are_row_major and bool(steps_of(array))

    def passed(self) -> list[np.ndarray]:
        """As the kernel takes them."""
        return [
            as_memory(x) if self._is_viewed(x) else dtypes.contiguous(dtypes.as_array(x)) for x in self.arrays
        ]

    def with_new_seeds(self, leaves: Sequence[Any]) -> list[np.ndarray]:
        """As one call takes them. This advances each generator."""
        passed = self.passed()
        for at, source in self.seeds.items():
            passed[at] = take_seed(leaves[source].value if type(source) is int else source)
        return passed

    def copied(self, leaves: Sequence[Any]) -> Captures:
        """As they are now, and always drawing as this call would."""
        pairs = zip(self.arrays, self.with_new_seeds(leaves), strict=True)
        copies = [array if is_frozen(array) else np.array(passed) for array, passed in pairs]
        return Captures(copies, [(x.shape, x.dtype) for x in copies], {}, self.are_row_major)
