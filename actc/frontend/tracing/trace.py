"""The state of one trace: the IR so far, and all that was assumed in building it."""

from __future__ import annotations

import linecache
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Block, SSAValue

from actc.dialects import arr, flow
from actc.dialects.builder import Builder
from actc.dialects.locations import Line, location_of
from actc.dialects.ranges import SIZES
from actc.dialects.symbolic import Expr, expr, symbol
from actc.dialects.types import array_type, shape_of
from actc.errors import ActcError, LimitError, TraceError
from actc.frontend.tracing import dtypes, layouts
from actc.frontend.tracing.extents import Extent, Extents
from actc.primitives import arrays, control
from actc.primitives.arithmetic import larger, select
from actc.primitives.term import Term
from actc.runtime.shim import Guard

MOST_OPERATIONS = 50_000
MOST_AXES = 32
ESCAPED = "A traced value was used after its function had been traced.", "Return it instead of storing it."
OUTSIDE_OR_REWRITE = "Write it with the functions in docs/functions.md, or call it outside the kernel."
_LOCAL_SIZE = (
    "This needs the value of a loop's index, or of a size that depends on the data, before the kernel runs.",
    "Index an array with it, not a list, and give the arrays that are kept one shape. "
    "In place of x[mask], keep every element with np.where.",
)
_LIBRARIES = tuple(f"{folder}{os.sep}" for folder in (Path(__file__).parents[2], Path(np.__file__).parent))
_COMMAND = str(Path(__file__).parents[2] / "tools" / "cli.py")
"""What calls this is a script of pip's, and no code of the user's."""
_PUBLIC_MODULES = ("builtins", "numpy.exceptions", "numpy.linalg")
_ANY_SIZE = 720_720 * 64
"""What a named size is taken to be where a choice is needed: large, and divisible by much."""


def is_library_frame(frame: FrameType) -> bool:
    name = frame.f_code.co_filename
    is_scipy = str(dict.get(frame.f_globals, "__name__")).startswith("scipy.")
    return is_scipy or name.startswith(_LIBRARIES) or name.endswith(("contextlib.py", "functools.py"))


def user_frames(until: FrameType | None = None) -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame and frame is not until and frame.f_code.co_filename != _COMMAND:
        if not is_library_frame(frame):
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


def relocated(error: Exception) -> Exception:
    """An error of NumPy's, as the public class nearest to its own, with the user's line."""
    kind = next(kind for kind in type(error).__mro__ if kind.__module__ in _PUBLIC_MODULES)
    return kind(located(str(error)))


class NeedsPython(BaseException):
    """A loop or a branch cannot be compiled as one, so Python must run it, if it can. No handler of the
    user's may catch this."""

    def __init__(self, reason: str) -> None:
        advice = (
            "Keep to arrays and numbers in it, in variables or in attributes, or do that outside the kernel."
        )
        super().__init__(located(f"A loop or a branch cannot be compiled, since it {reason}.", advice))


class Mismatch(NeedsPython):
    """A variable has values of two kinds. In a loop, only the first may be the odd one."""


class Mark(NamedTuple):
    """What a trace had assumed and found, before an attempt that may be given up."""

    requires: int
    fixed: int
    appended: int
    compiled: int
    error: ActcError | None
    draws: dict[object, int]


class Failure(NamedTuple):
    """What a kernel raises when one of its checks fails."""

    kind: type[BaseException]
    arguments: tuple[Any, ...]
    needs_callers_line: bool = False
    """The check is in a library's kernel that the user calls directly, from any line."""
    extent: Expr | None = None
    """For a check of indices: the size of their axis."""

    @property
    def text(self) -> str:
        return " ".join(map(str, self.arguments))

    def error(self, index: int | None = None, sizes: dict[str, int] | None = None) -> BaseException:
        if self.extent is None and not self.needs_callers_line:
            return self.kind(*self.arguments)
        text = self.text
        if self.extent is not None and index is not None:
            text = text.replace("an index is", f"index {index} is", 1)
        if self.extent is not None and sizes and self.extent.symbols <= sizes.keys():
            text = text.replace(f"size {self.extent}", f"size {self.extent.evaluate(sizes)}", 1)
        return self.kind(located(*text.split("\n", 1)) if self.needs_callers_line else text)


class Semantics(NamedTuple):
    """What Python's and NumPy's operations mean on traced values.

    The rules are written with traced values, so those cannot import them. They ask their trace.
    """

    call: Callable[..., Any]
    ufunc: Callable[..., Any]
    operate: Callable[..., Any]
    get: Callable[..., Any]
    set: Callable[..., None]
    item: Callable[..., Any]
    round: Callable[..., Any]
    flat: Callable[..., Any]
    branch: Callable[..., bool]


@dataclass(frozen=True)
class Manner:
    """Choices that are made one way at first, and the other way after a trace has failed with that."""

    guesses: dict[str, int] = field(default_factory=dict[str, int])
    """For a size named in a `Spec`: what to take it to be, if not large."""
    fixes_branches: bool = False
    """Whether an `if` on a Python number among the arguments specialises."""
    spells_in_branches: bool = False
    """Whether text made inside a branch specialises. At first it is taken to be for an error's message."""
    rounds_to_integers: bool = False
    """Whether `math.floor` and the like give an integer for an element of an array."""
    recent_items: int = 1
    """How many of its last items can be read from a list that a loop appends to."""
    compiles_control: bool = True
    plain_sites: frozenset[object] = frozenset()
    """The loops and branches that are left to Python, although others are compiled."""


class _State(threading.local):
    trace: Trace | None = None


state = _State()


def current() -> Trace:
    if state.trace is None:
        raise refuse(*ESCAPED)
    return state.trace


def refuse(message: str, advice: str = "", kind: type[ActcError] = TraceError) -> ActcError:
    """An error to raise. It is also recorded, since NumPy or an `except` might swallow it."""
    error = kind(located(message, advice))
    if state.trace and not state.trace.error:
        state.trace.error = error
    return error


def _above_least(indices: Term) -> Term:
    known = indices.constant
    return larger(indices, arr.NO_INDEX + 1) if known is None else indices.like(max(known, arr.NO_INDEX + 1))


class _TracingBuilder(Builder):
    """Gives each op the innermost line of the traced function that is running."""

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self.entry: FrameType | None = None
        """The user's frame that called the kernel. It is outside the function."""
        self._is_library: dict[str, bool] = {}

    def locate(self) -> LocationAttr:
        frame: FrameType | None = sys._getframe()
        while frame and frame is not self.entry:
            file = frame.f_code.co_filename
            if file not in self._is_library:
                self._is_library[file] = is_library_frame(frame)
            if not self._is_library[file]:
                return location_of(Line(file, frame.f_lineno))
            frame = frame.f_back
        return self.location


class Trace:
    def __init__(
        self,
        semantics: Semantics,
        stand_ins: Any,
        manner: Manner,
        sizes: dict[str, int],
        numbers: Sequence[Any],
        is_optional: bool,
    ) -> None:
        self.semantics, self.stand_ins, self.manner = semantics, stand_ins, manner
        self.block = Block()
        self.builder = _TracingBuilder(self.block)
        self.error: ActcError | None = None
        self.sizes = dict(sizes)
        """The value in this call of each symbolic size. One named in a `Spec` has none."""
        self.is_optional = is_optional
        """The sizes are symbolic only to save compiling, and a trace with plain ones is the fallback."""
        self.slice_limits: dict[str, int] = {}
        """For a size named in a `Spec`: the most that it can be without a slice being cut short."""
        self.requires: dict[Expr, None] = {}
        self.numbers = numbers
        """This call's flat arguments, for the Python numbers among them."""
        self.fixed: list[tuple[Callable[[Sequence[Any]], Any], Any]] = []
        """Functions of the Python numbers that were specialised on, with their values."""
        self.has_unspelt_text = self.branched_on_number = self.has_rounded_to_float = False
        """Which choices of the `manner` have mattered."""
        self.deepest_item = 0
        """How far from its end such a list was read, if that was beyond the `recent_items`."""
        self.guards: dict[object, Guard] = {}
        self.captured: dict[int, tuple[np.ndarray, Term]] = {}
        self.copies_captures = False
        """Whether they are all row-major, as exported C has them."""
        self.failures: list[Failure] = []
        """What each status, from 1 on, raises."""
        self.paths: list[Any] = []
        self.differentiations = 0
        self.custom_rules: list[tuple[int, Any]] = []
        """For each `custom_vjp`: how many derivatives are around it, and how linear its reverse rule is."""
        self.substitutes: dict[int, tuple[Any, Any]] = {}
        self.container_classes: dict[type, type] = {}
        self.watched: dict[int, Any] = {}
        self.at_end: list[Callable[[], None]] = []
        self.unprinted: ActcError | None = None
        """Raised at the end, unless the text that was made of a traced number is seen to be for show."""
        self.from_sizes: dict[SSAValue, bool | None] = {}
        """What `numpy.constants` has found: True for what only sizes decide, False for constants."""
        self.outside: list[Any] = []
        """The captured arrays that the function may write to."""
        self.parameters: list[Any] = []
        self.counts: dict[str, int] = {}
        """The integer arguments that are sizes too, as a loop's length is: the place of each."""
        self.allows_counts = False
        self.seeds: dict[int, tuple[Any, np.ndarray]] = {}
        """For each generator that is drawn from: it or its place, and the captured array that stands for its seed."""
        self.draws: dict[object, int] = {}
        """How many each stream of random bits has had."""
        self.step_numbers: list[Any] = []
        self.extents = Extents()
        self.journal: Any = None
        self._clock = 0
        self.births: dict[int, tuple[Any, int]] = {}
        """When each list, dict or object that the function has made was made."""
        self.joined_containers: dict[int, Any] = {}
        self.listed: dict[int, Any] = {}
        """The lists that are items of plain ones. Python may append to them, but a compiled loop may not."""
        self.appended: list[Any] = []
        """The arrays that compiled loops have put into lists."""
        self.frames: list[Any] = []
        self.loop_starts: list[int] = []
        """When each of the loops that are being compiled began."""
        self.trusted = 0
        """How many calls are around what is being traced whose callers vouch that they have no effects."""
        self.mappings = 0
        """How many vmaps are around what is being traced."""
        self.compiled: dict[object, bool] = {}
        """The loops and branches that have been compiled, each with whether it has made a Python integer into data."""
        self.suspects: set[object] = set()
        """Those that were still open when something went wrong."""
        self.reasons: list[BaseException] = []
        """Why loops were unrolled."""
        self._checked: dict[SSAValue, Block] = {}

    def tick(self) -> int:
        self._clock += 1
        return self._clock

    @property
    def control(self) -> Any:
        """The journal of the innermost loop or branch that is being compiled, if there is one."""
        return self.journal and self.journal.control

    @property
    def loops(self) -> int:
        return len(self.loop_starts)

    @property
    def is_on_path(self) -> bool:
        """Whether this is one of several runs, all of which the kernel makes."""
        return any(path.taken for path in self.paths)

    def mark(self) -> Mark:
        return Mark(
            len(self.requires),
            len(self.fixed),
            len(self.appended),
            len(self.compiled),
            self.error,
            dict(self.draws),
        )

    def back_to(self, mark: Mark) -> None:
        for table, count in ((self.requires, mark.requires), (self.compiled, mark.compiled)):
            while len(table) > count:
                table.popitem()
        del self.fixed[mark.fixed :], self.appended[mark.appended :]
        self.error, self.draws = mark.error, dict(mark.draws)

    @contextmanager
    def active(self) -> Iterator[None]:
        outer, state.trace = state.trace, self
        self.builder.entry = next(user_frames(), None)
        try:
            yield
            for finish in self.at_end:
                finish()
            self.error = self.error or self.unprinted
        except (Exception, NeedsPython) as error:
            if self.error and self.error is not error:
                raise self.error from None
            if isinstance(error, NeedsPython):
                raise TraceError(*error.args).with_traceback(error.__traceback__) from None
            raise
        finally:
            state.trace, self.builder.entry = outer, None
        if self.error:
            raise self.error

    def argument(
        self, dtype: np.dtype, shape: Sequence[Expr | int], steps: Sequence[Expr | int] = ()
    ) -> Term:
        """With `steps`, it is passed as the memory that it spans."""
        sizes, strides = tuple(map(expr, shape)), tuple(map(expr, steps))
        element, shape = dtypes.stored(dtype), layouts.memory_shape(sizes, strides)
        type = array_type(element.part, (*shape, expr(2)) if element.is_complex else shape)
        memory = Term(self.builder, self.block.insert_arg(type, len(self.block.args)))
        with self.builder.back_in(self.block):
            memory = arrays.from_interleaved(memory) if element.is_complex else memory
            return layouts.from_memory(memory, sizes, strides).cast(dtypes.computed(dtype))

    def capture(self, array: np.ndarray) -> Term:
        """An array that is not an argument becomes a hidden one, so it is read on every call."""
        if id(array) not in self.captured:
            steps = () if self.copies_captures else layouts.steps_of(array)
            term = self.argument(dtypes.as_dtype(array.dtype), array.shape, steps)
            self.captured[id(array)] = array, term
        return self.captured[id(array)][1]

    def seed_from(self, source: Any) -> Term:
        return self.capture(self.seeds.setdefault(id(source), (source, np.zeros((), np.uint64)))[1])

    def check_size(self, term: Term) -> None:
        if self.builder.count > MOST_OPERATIONS:
            advice = "Python has unrolled its loops, or its recursion."
            advice += f" {self.reasons[-1]}" if self.reasons else " Loop over a range or an array."
            raise refuse(f"The function has more than {MOST_OPERATIONS:,} operations.", advice, LimitError)
        if len(term.shape) > MOST_AXES:
            raise refuse(f"An array has {len(term.shape)} axes; the limit is {MOST_AXES}.", "", LimitError)

    def hint(self, size: Expr) -> int:
        given = self.manner.guesses | self.sizes
        return size.evaluate(
            {name: given.get(name, _ANY_SIZE * (1 + sum(name.encode()))) for name in size.symbols}
        )

    def decide(self, claim: Expr) -> bool | None:
        """Whether `claim >= 0`. The program is then valid only for sizes with the same answer.

        None if the answer depends on a loop's step or on data."""
        if self.extents.are_in(claim):
            for answer, assumed in ((True, claim), (False, -1 - claim)):
                if any(
                    self.hint(least) >= 0 and self.holds(least)
                    for least in self.extents.lower_bounds(assumed)
                ):
                    return answer
            return None
        answer = self.hint(claim) >= 0
        assumed = claim if answer else -1 - claim
        if not SIZES.nonnegative(assumed):
            self.requires[assumed] = None
        return answer

    def holds(self, claim: Expr) -> bool:
        """As `decide`, for a claim that must have one answer."""
        if (answer := self.decide(claim)) is None:
            raise refuse(*_LOCAL_SIZE)
        return answer

    def expects(self, claim: Expr, message: str) -> bool:
        """As `decide`, for a claim that only an error breaks. The kernel checks one that has no one answer."""
        if (answer := self.decide(claim)) is None:
            self._guard(arrays.iota(self.builder, (), claim) >= 0, message)
        return answer is not False

    def favours(self, claim: Expr) -> bool:
        """As `holds`, for a choice between two ways that are both right at any size, but not to the bit.

        Only a trace that stands in for plain sizes must keep to their choice."""
        if self.extents.are_in(claim):
            return SIZES.nonnegative(claim)
        return self.holds(claim) if self.is_optional else self.hint(claim) >= 0

    def same(self, a: Expr, b: Expr | int) -> bool:
        return a == b or (self.holds(a - b) and self.holds(b - a))

    def are_surely_same(self, a: Expr, b: Expr) -> bool:
        return a == b or bool(self.decide(a - b) and self.decide(b - a))

    def agree(self, a: Expr, b: Expr | int) -> bool:
        """As `same`, for sizes that differ only in error. The kernel checks those that it alone knows."""
        if not self.extents.are_in(a - b):
            return self.same(a, b)
        answers = self.decide(a - b), self.decide(b - a)
        if None in answers and False not in answers:
            message = "the shapes of two arrays differ. A size that a loop or the data set is not broadcast"
            self._guard(arrays.iota(self.builder, (), a - b).equals(0), message)
        return False not in answers

    def _guard(self, ok: Term, message: str) -> None:
        self._refuse_on_path()
        self.failures.append(self._failure(ValueError, message))
        self.builder.add(arr.CheckOp, [ok.value], code=len(self.failures), guards=True)

    def _refuse_on_path(self) -> None:
        if self.is_on_path:
            raise refuse("A size that depends on the data is used under an `if` that cannot be compiled.")

    def knows(self, size: Expr) -> bool:
        """Whether all the local sizes in it are defined here."""
        known = self.extents.by_name
        return all(self.builder.is_open(known[name].block) for name in size.symbols if name in known)

    @property
    def taken_names(self) -> set[str]:
        return {
            *self.sizes,
            *(name for x in self.block.args for size in shape_of(x.type) for name in size.symbols),
        }

    def size_from(self, count: Term, most: Expr | None = None) -> Expr:
        """A local size whose value is the count, or 0 if that is negative. It is known to be at most `most`."""
        if count.constant is not None:
            return expr(max(count.constant, 0))
        for name, extent in self.extents.by_name.items():
            if extent.value is count.value and self.builder.is_open(extent.block):
                return symbol(name)
        self._refuse_on_path()
        name = self.extents.new_name("size", self.taken_names)
        self.extents.by_name[name] = Extent(most, self.builder.block, count.value)
        return control.define_size(name, count)

    def loop(
        self, length: Expr, starts: Sequence[Term], step: Callable[[Expr, list[Term]], Sequence[Term]]
    ) -> list[Term]:
        """A loop of a rule's own. `step` takes its number and the carries, as for `control.loop`."""
        name = self.extents.new_name("step", self.taken_names)

        def body(carried: list[Term]) -> Sequence[Term]:
            self.extents.by_name[name] = Extent(
                None if length == flow.ENDLESS else length - 1, self.builder.block
            )
            return step(symbol(name), carried)

        return control.loop(self.builder, name, length, starts, body)

    def count(self, at: int) -> Expr:
        """The size that an integer argument is from now on."""
        name = next((name for name, place in self.counts.items() if place == at), f"count{at}")
        while name not in self.counts and name in self.taken_names:
            name += "_"
        self.counts[name], self.sizes[name] = at, int(self.numbers[at])
        parameter = self.parameters[at]
        parameter.size_expr, parameter.evaluate, parameter.as_number = symbol(name), None, None
        return symbol(name)

    def note_cut_slice(self, slack: Expr) -> None:
        """A slice's end is past its axis, since `slack` is negative at the guessed sizes."""
        name = (slack.offset - slack).atom
        if name in slack.symbols and name not in self.sizes and slack.offset > 0:
            self.slice_limits[name] = min(slack.offset, self.slice_limits.get(name, slack.offset))

    def specialize(self, size: Expr) -> int:
        if self.extents.are_in(size):
            raise refuse(*_LOCAL_SIZE)
        if not size.symbols <= self.sizes.keys():
            raise refuse(
                f"The size {size} is needed as a Python number.",
                "Give it a value in the Spec, or loop with actc.scan.",
            )
        self.same(size, self.hint(size))
        return self.hint(size)

    def check(self, ok: Term, kind: type[BaseException], message: str, advice: str = "") -> None:
        """Make the call raise unless the scalar `ok` holds, or the current branch is not taken."""
        self.fail_unless(ok, self._failure(kind, message, advice))

    def check_indices(self, indices: Term, is_inside: Term, axis: int, extent: Expr) -> None:
        """As `check`, for an array of indices. The error names one that is out of range."""
        outside = select(is_inside, arr.NO_INDEX, _above_least(indices))
        failure = self._failure(IndexError, f"an index is out of bounds for axis {axis} with size {extent}")
        worst = arrays.reduce(outside, "maximum", range(len(outside.shape)))
        self.fail_unless(worst, failure._replace(extent=extent))

    def _failure(self, kind: type[BaseException], message: str, advice: str = "") -> Failure:
        if next(user_frames(until=self.builder.entry), None) is None:
            return Failure(kind, (f"{message}\n{advice}".strip(),), needs_callers_line=True)
        return Failure(kind, (located(message, advice),))

    def fail_unless(self, verdict: Term, failure: Failure) -> None:
        """`verdict` is the operand of an `arr.check`."""
        passed = control.passed(verdict)
        for path in self.paths:
            for condition, taken in path.taken:
                verdict = select(condition, verdict, passed) if taken else select(condition, passed, verdict)
        if verdict.constant == passed.constant:
            return
        if verdict.constant is not None and not self.builder.depth:  # A loop may have no steps.
            raise failure.error(verdict.constant, self.sizes)
        # A check in a region that has closed may never run, or may have been thrown away.
        if verdict.value not in self._checked or not self.builder.is_open(self._checked[verdict.value]):
            self._checked[verdict.value] = self.builder.block
            self.failures.append(failure)
            self.builder.add(arr.CheckOp, [verdict.value], code=len(self.failures))
