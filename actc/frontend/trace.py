"""The state of one trace: the IR so far, and all that was assumed in building it."""

from __future__ import annotations

import linecache
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any

import numpy as np
from xdsl.ir import Block

from actc.dialects import arr
from actc.dialects.builder import Builder
from actc.dialects.ranges import SIZES
from actc.dialects.symbolic import Expr, expr
from actc.dialects.types import array_type
from actc.errors import ActcError, LimitError, TraceError
from actc.frontend import dtypes
from actc.primitives.term import Term
from actc.runtime.shim import Guard

MOST_OPERATIONS = 50_000
MOST_AXES = 32
_LIBRARIES = tuple(os.path.dirname(path) + os.sep for path in (os.path.dirname(__file__), np.__file__))
_ANY_SIZE = 720_720 * 64
"""What a named size is taken to be where a choice is needed: large, and divisible by much."""


def user_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        name = frame.f_code.co_filename
        if not name.startswith(_LIBRARIES) and not name.endswith(("contextlib.py", "functools.py")):
            yield frame
        frame = frame.f_back


def place(file: str, line: int, function: str) -> str:
    source = linecache.getline(file, line).strip()
    return f"\n  {file}:{line} in {function}" + (f"\n    {source}" if source else "")


def located(message: str, advice: str = "") -> str:
    """A message with the user's line, and what to write instead."""
    frame = next(user_frames(), None)
    where = place(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name) if frame else ""
    return message + where + (f"\n{advice}" if advice else "")


class _State(threading.local):
    trace: Trace | None = None


state = _State()


def current() -> Trace:
    if state.trace is None:
        raise refuse(
            "A traced value was used after its function had been traced.", "Return it instead of storing it."
        )
    return state.trace


def refuse(message: str, advice: str = "", kind: type[ActcError] = TraceError) -> ActcError:
    """An error to raise. It is also recorded, since NumPy or an `except` might swallow it."""
    error = kind(located(message, advice))
    if state.trace and not state.trace.error:
        state.trace.error = error
    return error


class Trace:
    def __init__(self, sizes: dict[str, int], numbers: Sequence[Any], fix_branches: bool) -> None:
        self.block = Block()
        self.builder = Builder(self.block)
        self.error: ActcError | None = None
        self.sizes = sizes
        """The value in this call of each symbolic size. One named in a `Spec` has none."""
        self.requires: dict[Expr, None] = {}
        self.numbers = numbers
        """This call's flat arguments, for the Python numbers among them."""
        self.fixed: list[tuple[Callable[[Sequence[Any]], Any], Any]] = []
        """Functions of the Python numbers that were specialised on, with their values."""
        self.fix_branches = fix_branches
        self.branched_on_number = False
        self.guards: dict[object, Guard] = {}
        self.captured: dict[int, tuple[np.ndarray, Term]] = {}
        self.failures: list[tuple[type[BaseException], tuple[Any, ...]]] = []
        """What each status, from 1 on, raises."""
        self.paths: list[Any] = []
        self.differentiations = 0
        self.substitutes: dict[int, tuple[Any, Any]] = {}
        self.at_end: list[Callable[[], None]] = []
        self._checked: set[object] = set()

    @contextmanager
    def active(self) -> Iterator[None]:
        outer, state.trace = state.trace, self
        try:
            yield
            for finish in self.at_end:
                finish()
        except Exception as error:
            if self.error and self.error is not error:
                raise self.error from None
            raise
        finally:
            state.trace = outer
        if self.error:
            raise self.error

    def argument(self, dtype: np.dtype, shape: Sequence[Expr | int]) -> Term:
        type = array_type(dtypes.stored(dtype), tuple(map(expr, shape)))
        value = self.block.insert_arg(type, len(self.block.args))
        return Term(self.builder, value).cast(dtypes.computed(dtype))

    def capture(self, array: np.ndarray) -> Term:
        """An array that is not an argument becomes a hidden one, so it is read on every call."""
        if id(array) not in self.captured:
            self.captured[id(array)] = array, self.argument(dtypes.as_dtype(array.dtype), array.shape)
        return self.captured[id(array)][1]

    def check_size(self, term: Term) -> None:
        if self.builder.count > MOST_OPERATIONS:
            advice = "Write long loops with actc.scan."
            raise refuse(f"The function has more than {MOST_OPERATIONS:,} operations.", advice, LimitError)
        if len(term.shape) > MOST_AXES:
            raise refuse(f"An array has {len(term.shape)} axes; the limit is {MOST_AXES}.", "", LimitError)

    def hint(self, size: Expr) -> int:
        names = sorted(size.symbols)
        return size.evaluate(
            {name: self.sizes.get(name, _ANY_SIZE * (1 + sum(name.encode()))) for name in names}
        )

    def holds(self, claim: Expr) -> bool:
        """Whether `claim >= 0`. The program is then valid only for sizes with the same answer."""
        answer = self.hint(claim) >= 0
        assumed = claim if answer else -1 - claim
        if not SIZES.nonnegative(assumed):
            self.requires[assumed] = None
        return answer

    def same(self, a: Expr, b: Expr | int) -> bool:
        return a == b or (self.holds(a - b) and self.holds(b - a))

    def specialize(self, size: Expr) -> int:
        if not size.symbols <= self.sizes.keys():
            raise refuse(
                f"The size {size} is needed as a Python number.",
                "Give it a value in the Spec, or loop with actc.scan.",
            )
        self.same(size, self.hint(size))
        return self.hint(size)

    def check(self, ok: Term, kind: type[BaseException], *arguments: Any) -> None:
        """Make the call raise unless the scalar `ok` holds, or the current branch is not taken."""
        for path in self.paths:
            for condition, taken in path.taken:
                ok = ok | (~condition if taken else condition)
        if ok.constant is False:
            raise kind(*arguments)
        if ok.constant is None and ok.value not in self._checked:
            self._checked.add(ok.value)
            self.failures.append((kind, arguments))
            self.builder.add(arr.CheckOp, [ok.value], code=len(self.failures))
