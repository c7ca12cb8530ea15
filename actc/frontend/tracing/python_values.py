"""What a traced value gives where Python needs a number, an array or text of its own."""

from __future__ import annotations

import operator
import sys
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from actc.dialects.symbolic import Expr, Shape
from actc.errors import TraceError
from actc.frontend.tracing import dtypes
from actc.frontend.tracing.trace import (
    OUTSIDE_OR_REWRITE,
    Trace,
    is_library_frame,
    located,
    refuse,
    state,
)

Evaluate = Callable[[Sequence[Any]], Any]


class PythonValues:
    """The conversions of `Traced`. Each specialises the program, or is refused."""

    _trace: Trace
    _dtype: np.dtype
    dims: Shape
    is_scalar: bool
    weak = False
    """Like a Python number, it takes the type of the arrays that it meets."""
    size_expr: Expr | None = None
    """For a symbolic size, or arithmetic on sizes."""
    evaluate: Evaluate | None = None
    """For arithmetic on Python numbers among the arguments: its value, from those arguments."""
    as_number: Evaluate | None = None
    """The same for a NumPy scalar among them, which is specialised on only where it must be."""

    @property
    @abstractmethod
    def known(self) -> np.ndarray | None: ...

    @property
    def can_be_concrete(self) -> bool:
        is_size = self.size_expr is not None and not self._trace.extents.are_in(self.size_expr)
        return bool(self.evaluate or self.as_number) or is_size or self.known is not None

    def concrete(self, need: str, advice: str) -> Any:
        """The Python object that this stands for. Only constants, sizes and scalar arguments have one."""
        if (known := self.known) is not None:
            return known.copy() if not self.is_scalar else known.item() if self.weak else known[()]
        if self.size_expr is not None:
            size = self._trace.specialize(self.size_expr)
            return size if self.weak else self._dtype.type(size)
        if (evaluate := self.evaluate or self.as_number) is not None:
            # By its text, which tells 0.0 from -0.0, and finds a NaN equal to itself.
            value = evaluate(self._trace.numbers)
            self._trace.fixed.append((lambda numbers: repr(evaluate(numbers)), repr(value)))
            return value
        raise refuse(f"A traced value is {need}, but it has no value until the kernel runs.", advice)

    def __index__(self) -> int:
        advice = "Pass it as a Python int. To choose from a list by data, index np.array() of the list."
        return operator.index(self.concrete("used as a size, a loop bound or a list index", advice))

    def __int__(self) -> int:
        return int(self.concrete("converted to a Python int", "Use .astype(int)."))

    def __float__(self) -> float:
        return float(self.concrete("passed to a function that needs a Python float", OUTSIDE_OR_REWRITE))

    def __complex__(self) -> complex:
        return complex(self.concrete("passed to a function that needs a Python number", OUTSIDE_OR_REWRITE))

    def __hash__(self) -> int:
        return hash(self.concrete("looked up in a set or a dict", "Compare it with == instead."))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self.concrete("needed as a NumPy array", OUTSIDE_OR_REWRITE), dtype)

    def _text(self, write: Callable[[Any], str]) -> str:
        """Text may choose what a function does, so it is the real value's wherever there is one."""
        placeholder = str(self.size_expr or f"Traced({self._dtype.name}{list(self.dims)})")
        if state.trace is not self._trace or is_library_frame(sys._getframe(2)):
            return placeholder
        is_named_size = self.size_expr is not None and not self.size_expr.symbols <= self._trace.sizes.keys()
        is_in_branch = self._trace.is_on_path or self._trace.control
        if self.can_be_concrete and not is_named_size:
            if self.known is not None or self._trace.manner.spells_in_branches or not is_in_branch:
                return write(self.concrete("made into text", ""))
            self._trace.has_unspelt_text = True
        elif self._may_be_a_key() and not self._trace.unprinted:
            kind = "number" if dtypes.is_inexact(self._dtype) else "integer"
            message = f"A traced {kind} is made into text, but it has no value until the kernel runs."
            advice = "Pass it as a Python number, give its size a value, or index an array with it."
            self._trace.unprinted = TraceError(located(message, advice))
        return placeholder

    def _may_be_a_key(self) -> bool:
        """An integer, or a Python float that Python would know if it ran the loops and branches."""
        is_from_control = self.weak and bool(self._trace.compiled or self._trace.control)
        return not self.dims and (not dtypes.is_inexact(self._dtype) or is_from_control)

    def __format__(self, format_spec: str) -> str:
        return self._text(lambda value: format(value, format_spec))

    def __str__(self) -> str:
        return self._text(str)

    def __repr__(self) -> str:
        return self._text(repr)
