"""`x[mask]` for a traced mask: the whole array and the mask, so that `y[mask] = f(x[mask])` works."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from actc.frontend.tracing.operands import UNSIZED, lift
from actc.frontend.tracing.trace import refuse
from actc.frontend.tracing.traced import Operators, Traced


def _unsized(*_: Any, **__: Any) -> Any:
    raise refuse(*UNSIZED)


class Selection(Operators):
    def __init__(self, whole: Traced, mask: Traced) -> None:
        self.whole, self.mask = whole, mask
        self.dtype, self.ndim = whole.dtype, whole.ndim - mask.ndim + 1

    def spread_mask(self) -> Traced:
        return self.mask[(..., *[None] * (self.ndim - 1))]

    def align(self, value: Any) -> Any:
        """What to compute with on the whole array, for a value that meets this selection."""
        if type(value) is Selection:
            return (
                value.whole
                if value.mask.term.value is self.mask.term.value and value.ndim == self.ndim
                else _unsized()
            )
        return value if lift(value).ndim < self.ndim else _unsized()

    @staticmethod
    def apply(function: Callable[..., Traced], operands: Sequence[Any]) -> Selection:
        first = next(operand for operand in operands if type(operand) is Selection)
        return Selection(function(*map(first.align, operands)), first.mask)

    def astype(self, dtype: Any) -> Selection:
        return Selection(self.whole.astype(dtype), self.mask)

    __len__ = __iter__ = __getitem__ = __setitem__ = __bool__ = __array__ = as_traced = _unsized
    shape = size = property(_unsized)
