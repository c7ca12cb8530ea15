"""Python's `if` on a traced scalar: the function runs once for each path, and selects merge them."""

from __future__ import annotations

import dis
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from actc.dialects.types import BOOL
from actc.errors import ActcError, LimitError
from actc.frontend.tracing import trees
from actc.frontend.tracing.operands import able_to_meet, common_dtype, converted, lift, same_shape, show
from actc.frontend.tracing.trace import Failure, current, refuse, user_frames
from actc.frontend.tracing.traced import Traced
from actc.primitives import arrays
from actc.primitives.arithmetic import select
from actc.primitives.term import Term, constant

MOST_PATHS = 256
_RAISED = object()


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


def decide(value: Traced) -> bool:
    trace = current()
    if value.size_expr is not None:
        return not trace.same(value.size_expr, 0)
    if value.known is not None:
        return bool(value.known)
    if (evaluate := value.evaluate) is not None:
        trace.branched_on_number = True
        if trace.fix_branches:
            trace.fixed.append((lambda numbers: bool(evaluate(numbers)), bool(evaluate(trace.numbers))))
            return trace.fixed[-1][1]
    if any(size != 1 for size in value.dims):
        raise refuse(
            f"The truth value of an array of shape {show(value.dims)} is ambiguous.",
            "Use np.where, .any() or .all(), or put actc.elementwise on a function of one element.",
        )
    condition = arrays.reshape(value.term, ()).cast(BOOL)
    if condition.constant is not None:
        return condition.constant
    for earlier, turn in (pair for path in trace.paths for pair in path.taken):
        if earlier.value is condition.value:
            return turn
    path, frame = trace.paths[-1], next(user_frames())
    path.sites.append((frame.f_code, frame.f_lasti))
    if path.sites.count(path.sites[-1]) > 16 and _is_in_while(frame):
        advice = "Loop a fixed number of times, with `for` or actc.scan, and keep the result with np.where."
        raise refuse("A `while` loop on a traced value cannot be compiled.", advice)
    if max(path.runs, len(path.taken)) > MOST_PATHS:
        advice = (
            "Use np.where, or put actc.elementwise on the helpers that branch: paths merge at each kernel."
        )
        raise refuse(f"The function's branches make more than {MOST_PATHS} paths.", advice, LimitError)
    turn = path.turns[len(path.taken)] if len(path.taken) < len(path.turns) else True
    path.taken.append((condition, turn))
    return turn


def _merge(condition: Term, first: Any, second: Any) -> Any:
    if first is _RAISED or second is _RAISED:
        return second if first is _RAISED else first
    leaves, structure = trees.flatten(first)
    others = trees.leaves_like(structure, second)
    if others is None or any(trees.flatten(other)[1] is not None for other in others):
        shown = f"{trees.describe(structure)} and {trees.describe(trees.flatten(second)[1])}"
        raise refuse(
            f"The branches of an `if` on a traced value give different things: {shown}.",
            "Return the same on every path.",
        )

    def merge(a: Any, b: Any) -> Any:
        if a is b:
            return a
        a, b = lift(a), lift(b)
        if not same_shape(a.dims, b.dims):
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


def _was_raised_by_user(error: Exception) -> bool:
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    deliberate = last and dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return bool(
        last and deliberate and type(last.tb_frame.f_globals) is not dict and not isinstance(error, ActcError)
    )


def explore(run: Callable[[], Any]) -> Any:
    """What `run` returns, merged over its paths. One that raises does so when the kernel takes it."""
    trace = current()
    runs = 0

    def follow(turns: list[bool]) -> Any:
        nonlocal runs
        runs += 1
        trace.paths.append(path := Path(turns, runs))
        texts_before = trace.unprinted, trace.has_unspelt_text
        try:
            result = run()
        except Exception as error:
            if not any(each.taken for each in trace.paths) or not _was_raised_by_user(error):
                raise
            trace.unprinted, trace.has_unspelt_text = texts_before  # The text was for the message.
            trace.fail_unless(constant(trace.builder, False, BOOL), Failure(type(error), error.args))
            result = _RAISED
        finally:
            trace.paths.pop()
        for at in reversed(range(len(turns), len(path.taken))):
            other = follow([*(turn for _, turn in path.taken[:at]), False])
            result = _merge(path.taken[at][0], result, other)
        return result

    result = follow([])
    if result is _RAISED:
        raise trace.failures[-1].error()
    return result
