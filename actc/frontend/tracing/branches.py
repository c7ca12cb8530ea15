"""The truth of a traced scalar, where `control` cannot make a branch of it, as in a function with no source.

The function then runs once for each path, and selects merge them.
"""

from __future__ import annotations

import dis
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import takewhile
from traceback import walk_stack
from types import FrameType
from typing import Any

from actc.dialects.types import BOOL
from actc.errors import ActcError, LimitError
from actc.frontend.tracing import trees
from actc.frontend.tracing.dtypes import BOOLEAN
from actc.frontend.tracing.journal import Journal, Stretch
from actc.frontend.tracing.operands import able_to_meet, common_dtype, converted, lift, show
from actc.frontend.tracing.trace import Failure, NeedsPython, current, is_library_frame, refuse, user_frames
from actc.frontend.tracing.traced import Traced
from actc.primitives import arrays
from actc.primitives.arithmetic import select
from actc.primitives.term import Term, constant

MOST_PATHS = 256


@dataclass
class Path:
    """One run. It takes the given turns, and then always the `True` side."""

    turns: list[bool]
    runs: int
    taken: list[tuple[Term, bool]] = field(default_factory=list[tuple[Term, bool]])
    sites: list[object] = field(default_factory=list[object])


def _is_in_while(frame: FrameType) -> bool:
    instructions = [op for op in dis.get_instructions(frame.f_code) if op.opname != "EXTENDED_ARG"]
    return any(
        "BACKWARD" in op.opname
        and op.argval <= frame.f_lasti <= op.offset
        and next(target for target in instructions if target.offset >= op.argval).opname != "FOR_ITER"
        for op in instructions
    )


def _truth_of(value: Traced) -> Term:
    return arrays.reshape(value.term, ()).cast(BOOL)


def fix_truth(value: Traced, evaluate: Callable[[Any], Any]) -> bool:
    """Specialise on the truth of a condition on the call's numbers."""
    trace = current()
    truth = bool(evaluate(trace.numbers))
    trace.fixed.append((lambda numbers: bool(evaluate(numbers)), truth))
    if trace.copies_captures:  # Exported C has no Python before it to test this.
        condition = _truth_of(value)
        message = f"a condition on a number must be {truth}, as it was when traced"
        trace.check(condition if truth else ~condition, ValueError, message)
    return truth


def as_condition(value: Traced) -> Traced | bool:
    """The value's truth: Python's own, if tracing can tell it."""
    trace = current()
    if value.size_expr is not None and value.can_be_concrete:
        return not trace.same(value.size_expr, 0)
    if value.known is not None:
        return bool(value.known)
    if value.evaluate and trace.manner.fixes_branches:
        return fix_truth(value, value.evaluate)
    if any(size != 1 for size in value.dims):
        raise refuse(
            f"The truth value of an array of shape {show(value.dims)} is ambiguous.",
            "Use np.where, .any() or .all(), or put actc.elementwise on a function of one element.",
        )
    condition = _truth_of(value)
    if condition.constant is not None:
        return condition.constant
    for earlier, turn in (pair for path in trace.paths for pair in path.taken):
        if earlier.value is condition.value:
            return turn
    return Traced(condition, BOOLEAN, weak=True)


def _is_asked_by_a_solver() -> bool:
    """SciPy's would take every turn, and then report a failure that no data have caused."""
    library_frames = takewhile(is_library_frame, (frame for frame, _ in walk_stack(sys._getframe())))
    return any(str(frame.f_globals.get("__name__")).startswith("scipy.optimize") for frame in library_frames)


def decide(value: Traced) -> bool:
    trace, truth = current(), as_condition(value)
    if type(truth) is not Traced:
        return bool(truth)
    if _is_asked_by_a_solver():
        raise refuse("It tests a traced value at each step.", "Write the iteration as a while loop.")
    if trace.journal is trace.control:
        if evaluate := value.evaluate or value.as_number:
            return fix_truth(value, evaluate)
        raise NeedsPython("passes a traced value to code that tests it")
    trace.branched_on_number |= value.evaluate is not None
    condition = truth.term
    path, frame = trace.paths[-1], next(user_frames())
    path.sites.append((frame.f_code, frame.f_lasti))
    if path.sites.count(path.sites[-1]) > 16 and _is_in_while(frame):
        advice = (
            "Define the function in a file, without `global`, `nonlocal` or `yield`, or use actc.while_loop."
        )
        raise refuse("A `while` loop on a traced value needs its function's source.", advice)
    if max(path.runs, len(path.taken)) > MOST_PATHS:
        advice = (
            "Use np.where, or put actc.elementwise on the helpers that branch: paths merge at each kernel."
        )
        advice = f"{trace.reasons[-1]}\n{advice}" if trace.reasons else advice
        raise refuse(f"The function's branches make more than {MOST_PATHS} paths.", advice, LimitError)
    turn = path.turns[len(path.taken)] if len(path.taken) < len(path.turns) else True
    path.taken.append((condition, turn))
    return turn


@dataclass(eq=False)
class _Kept:
    """An array from before the run, which a path has returned, and its elements at that path's end."""

    array: Traced
    elements: Traced


def _merge(condition: Term, first: Any, second: Any) -> Any:
    leaves, structure = trees.flatten(first)
    others = trees.leaves_like(structure, second)
    if others is None or any(trees.flatten(other)[1] is not None for other in others):
        shown = f"{trees.describe(structure)} and {trees.describe(trees.flatten(second)[1])}"
        raise refuse(
            f"The branches of an `if` on a traced value give different things: {shown}.",
            "Return the same on every path.",
        )

    def merge(a: Any, b: Any) -> Any:
        if a is b or (type(a) is type(b) is _Kept and a.array is b.array):
            return a
        a, b = (lift(x.elements if type(x) is _Kept else x) for x in (a, b))
        if len(a.dims) != len(b.dims) or not all(map(current().same, a.dims, b.dims)):
            raise refuse(
                f"The branches of an `if` on a traced value give shapes {show(a.dims)} and {show(b.dims)}.",
                "Give both one shape, with np.pad or np.broadcast_to, or choose outside the kernel.",
            )
        a, b = able_to_meet(a, b)
        dtype, weak = common_dtype([a, b])
        return Traced(
            select(condition, converted(a, dtype), arrays.broadcast_to(converted(b, dtype), a.dims)),
            dtype,
            weak=weak,
        )

    return trees.unflatten(structure, map(merge, leaves, others))


def is_users_raise(error: Exception) -> bool:
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    deliberate = last and dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return bool(
        last and deliberate and type(last.tb_frame.f_globals) is not dict and not isinstance(error, ActcError)
    )


@dataclass
class _Run:
    result: Any
    arrays: dict[int, tuple[Traced, Traced | None]]
    """The outer arrays that it has changed, each with its last elements, or None if it is stale."""


def _ending(result: Any, journal: Journal) -> _Run:
    def frozen(value: Any) -> Any:
        if type(value) is not Traced or value.is_scalar:
            return value
        elements = value.like(
            value.term
        )  # A kernel's results are new arrays, but for those that it was given.
        return _Kept(value, elements) if value.birth < journal.start and not value.read_only else elements

    changed = (
        x
        for x, before in journal.before.values()
        if (x.version, x.is_stale) != (before.version, before.is_stale)
    )
    return _Run(
        trees.map_leaves(frozen, result), {id(x): (x, None if x.is_stale else x.snapshot()) for x in changed}
    )


def _merge_runs(condition: Term, first: _Run | None, second: _Run | None) -> _Run | None:
    if first is None or second is None:
        return first or second
    arrays_: dict[int, tuple[Traced, Traced | None]] = {}
    for key, (array, _) in (first.arrays | second.arrays).items():
        ends = [run.arrays.get(key, (array, array))[1] for run in (first, second)]
        arrays_[key] = array, None if any(end is None for end in ends) else _merge(condition, *ends)
    return _Run(_merge(condition, first.result, second.result), arrays_)


def explore(run: Callable[[], Any]) -> Any:
    """What `run` returns and writes, merged over its paths. One that raises does so when the kernel takes it."""
    trace = current()
    runs, draws_before, most_draws = 0, dict(trace.draws), dict(trace.draws)

    def follow(turns: list[bool]) -> _Run | None:
        nonlocal runs
        runs += 1
        trace.draws = dict(draws_before)  # Up to where paths part, they draw the same numbers.
        trace.paths.append(path := Path(turns, runs))
        texts_before, journal = (trace.unprinted, trace.has_unspelt_text), Journal(Stretch.PATH)
        try:
            ending = _ending(run(), journal)
        except Exception as error:
            if not trace.is_on_path or not is_users_raise(error):
                raise
            trace.unprinted, trace.has_unspelt_text = texts_before  # The text was for the message.
            trace.fail_unless(constant(trace.builder, False, BOOL), Failure(type(error), error.args))
            ending = None
        finally:
            most_draws.update(
                (key, count) for key, count in trace.draws.items() if count > most_draws.get(key, 0)
            )
            trace.draws = dict(most_draws)
            trace.paths.pop()
            journal.undo()
        for at in reversed(range(len(turns), len(path.taken))):
            other = follow([*(turn for _, turn in path.taken[:at]), False])
            ending = _merge_runs(path.taken[at][0], ending, other)
        return ending

    ending = follow([])
    if ending is None:
        raise trace.failures[-1].error()
    for array, elements in ending.arrays.values():
        array.make_stale() if elements is None else array.take(elements)
    return trees.map_leaves(lambda leaf: leaf.array if type(leaf) is _Kept else leaf, ending.result)
