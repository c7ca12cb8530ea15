"""`x[mask]` for a traced mask. It stays the whole array and the mask for as long as it can, so that
`y[mask] = f(x[mask])` and `x[mask].sum()` move nothing. Any other use gathers its elements."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from actc.frontend.tracing.operands import lift
from actc.frontend.tracing.operators import Operators
from actc.frontend.tracing.trace import current
from actc.frontend.tracing.traced import Traced


class Selection(Operators):
    def __init__(self, whole: Traced, mask: Traced) -> None:
        """`whole` is its own."""
        self.whole, self.mask = whole.as_array(whole.order), mask
        self.dtype, self.ndim = whole.dtype, whole.ndim - mask.ndim + 1
        self._location = current().builder.locate()
        """It may be gathered only once the function has returned it."""

    def spread_mask(self) -> Traced:
        return self.mask[(..., *[None] * (self.ndim - 1))]

    def aligns(self, value: Any) -> bool:
        """Whether a value that meets this selection can meet the whole array instead."""
        if type(value) is Selection:
            return value.mask.term.value is self.mask.term.value and value.ndim == self.ndim
        return lift(value).ndim < self.ndim

    @staticmethod
    def are_aligned(operands: Sequence[Any]) -> bool:
        first = next(operand for operand in operands if type(operand) is Selection)
        return all(map(first.aligns, operands))

    @staticmethod
    def apply(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        """An elementwise function of operands, of which some are selections."""
        if not Selection.are_aligned(operands):
            return function(*map(gathered, operands))
        mask = next(operand for operand in operands if type(operand) is Selection).mask
        result = function(*map(whole_of, operands))
        return tuple(Selection(x, mask) for x in result) if type(result) is tuple else Selection(result, mask)

    def astype(self, dtype: Any, **options: Any) -> Selection:
        whole = self.whole.astype(dtype, **options)
        return self if whole is self.whole else Selection(whole, self.mask)

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.as_traced().shape

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("real", "imag", "flat"):
            setattr(elements := self.copy(), name, value)
            self.whole[self.mask] = elements
        elif name == "shape":
            self.whole.shape = value
        else:
            super().__setattr__(name, value)

    def __copy__(self, memo: Any = None) -> Traced:
        return self.copy()

    __deepcopy__ = __copy__

    def copy(self, order: Any = "C") -> Traced:
        with current().builder.at(self._location):
            if self.mask.dims:
                return self.whole[self.positions()]
            return self.whole[None][: self.mask.astype(int)].copy()

    def positions(self) -> Any:
        return np.nonzero(self.mask)

    def as_traced(self) -> Traced:
        made = self.copy()
        made.may_share([self.whole])
        made.read_only = "is a view of one that a mask has selected"
        return made

    def __getitem__(self, index: Any) -> Any:
        return self.as_traced()[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        elements = self.copy()
        elements[index] = value
        self.whole[self.mask] = elements

    def sort(self, *args: Any, **kwargs: Any) -> None:
        self[...] = np.sort(self.copy(), *args, **kwargs)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.as_traced())

    def __len__(self) -> int:
        return len(self.as_traced())

    def traced_length(self) -> Any:
        return self.shape[0]

    def __bool__(self) -> bool:
        return bool(self.as_traced())

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        return self.as_traced().__array__(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        """The methods that have a rule for a selection are those of any traced value."""
        is_an_arrays = not name.startswith("_") and name in vars(Traced)
        return getattr(self.as_traced(), name) if is_an_arrays else super().__getattr__(name)


def whole_of(value: Any) -> Any:
    return value.whole if type(value) is Selection else value


def gathered(value: Any) -> Any:
    return value.copy() if type(value) is Selection else value
