"""`if`, conditional expressions, `and` and `or`, on a condition that only the running kernel knows."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

from actc.errors import LimitError
from actc.frontend.control.effects import is_older
from actc.frontend.control.frames import RESULT, Frame, Jump
from actc.frontend.control.joining import is_array
from actc.frontend.control.lists import MustGrow
from actc.frontend.control.liveness import Site
from actc.frontend.control.sides import Outcome, Side, join
from actc.frontend.control.stacking import with_stacks
from actc.frontend.tracing.branches import as_condition
from actc.frontend.tracing.rows import Rows
from actc.frontend.tracing.trace import NeedsPython, current, refuse, state
from actc.frontend.tracing.traced import Traced


class Plain:
    """The side that Python takes."""

    def __init__(self, index: int) -> None:
        self.index = index

    def __enter__(self) -> None:
        pass

    def __exit__(self, *details: object) -> bool:
        return False


class Caught(Plain):
    """Code that is being traced apart. However it ends, the loop that yielded this goes on."""

    error: BaseException | None = None
    item: Any = None

    def __exit__(self, *details: Any) -> bool:
        self.error = details[1]
        return isinstance(self.error, Exception | NeedsPython | Jump)


def _condition(site: Site, test: Any) -> Traced | bool:
    if type(test) is not Traced or site in current().manner.plain_sites:
        return bool(test)
    return as_condition(test)


def _traced_side(frame: Frame, site: Site, code: Iterator[Plain], outcomes: list[Outcome]) -> Iterator[Plain]:
    side, guards, error = Side(frame), len(frame.guards), None
    frame.open += 1
    try:
        frame.check_variables()
        for part in code:
            caught = part if isinstance(part, Caught) else Caught(part.index)
            yield caught
            if caught is not part and caught.error:
                raise caught.error
    except (Exception, NeedsPython, Jump) as raised:
        error = raised
    frame.open -= 1
    outcomes.append(side.finish_with(frame.close_guards(guards, error, site.live_after), site.live_after))


def _both_sides(
    frame: Frame, sites: Sequence[Site], tests: Sequence[Callable[[], Any]], index: int, condition: Traced
) -> Iterator[Plain]:
    site, outcomes = sites[index], list[Outcome]()
    try:
        yield from _traced_side(frame, site, iter([Plain(index)]), outcomes)
        yield from _traced_side(frame, site, _chain(frame, sites, tests, index + 1), outcomes)
        join(frame, site, condition, *outcomes)
    except (Exception, NeedsPython):
        for outcome in outcomes:
            outcome.block.drop_all_references()
        raise


def _is_for_branch(request: MustGrow) -> bool:
    """A list that no loop has filled stays a plain one, on each of Python's paths."""
    control = current().control
    return type(request.items) is Rows and not (control and is_older(request.items, control.start))


def _chain(
    frame: Frame, sites: Sequence[Site], tests: Sequence[Callable[[], Any]], index: int
) -> Iterator[Plain]:
    if index == len(tests):
        yield Plain(index)
        return
    site, test = sites[index], tests[index]()
    condition = _condition(site, test)
    if type(condition) is Traced:
        mark, attempt = current().mark(), partial(_both_sides, frame, sites, tests, index, condition)
        try:
            yield from with_stacks(frame, attempt, _is_for_branch)
        except LimitError:
            raise
        except (Exception, NeedsPython) as reason:
            condition = _leave_to_python(test, reason, mark)
        else:
            frame.go_on(site)
            return
    yield from [Plain(index)] if condition else _chain(frame, sites, tests, index + 1)


def _leave_to_python(test: Traced, reason: BaseException, mark: Any) -> bool:
    """The function then runs once for each side, which it cannot do from inside a loop or another branch."""
    trace = current()
    if trace.journal is trace.control and not test.can_be_concrete:
        raise reason
    if isinstance(reason, RecursionError) and not test.can_be_concrete:  # Each path would go as deep.
        message = "The function calls itself until a test of the data says to stop, which cannot be compiled."
        raise refuse(message, "Write it as a while loop.", LimitError) from None
    trace.back_to(mark)
    trace.reasons.append(reason)
    return bool(test)


def branch(frame: Frame, sites: Sequence[Site], first: Any, *others: Callable[[], Any]) -> Iterator[Plain]:
    """The sides of an `if` and its `elif`s that are to run, each in a `with`."""
    if not others and (type(first) is not Traced or state.trace is None):
        return iter([Plain(0 if first else 1)])
    return _chain(frame, sites, [lambda: first, *others], 0)


def choose(site: Site, test: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    if type(test) is not Traced:
        return if_true() if test else if_false()
    frame = Frame(lambda: None)
    for side in branch(frame, [site], test):
        with side:
            frame.jumps[RESULT] = if_false() if side.index else if_true()
    return frame.result


def _known_to_be(value: Any, truth: bool) -> Any:
    is_boolean = type(value) is Traced and value.is_scalar and value.dtype == bool
    return truth if is_boolean else value


def both(site: Site, first: Any, rest: Callable[[], Any]) -> Any:
    return choose(site, first, rest, lambda: _known_to_be(first, False))


def either(site: Site, first: Any, rest: Callable[[], Any]) -> Any:
    return choose(site, first, lambda: _known_to_be(first, True), rest)


def is_in(item: Any, items: Any) -> Any:
    is_number = type(item) is Traced and item.is_scalar and item.known is None and current().control
    if (
        not is_number
        or type(items) not in (tuple, list, set)
        or not all(type(x) in (int, float) for x in items)
    ):
        return item in items
    return reduce(operator.or_, (item == x for x in items), False)


def is_same(a: Any, b: Any) -> bool:
    """`a is b`, unless one of them stands for several of Python's objects."""
    trace = state.trace
    if a is not b and trace and (trace.control or trace.compiled):
        for one, other in ((a, b), (b, a)):
            is_flag = type(one) is Traced and one.weak and type(other) in (bool, int, float, Traced)
            if is_flag or (is_array(one) and is_array(other) and id(other) in one.memories() and other.twins):
                raise NeedsPython("decides which object a variable is, and `is` or `match` asks")
    return a is b


def matched(subject: Any) -> Any:
    """The subject of a `match` that has `case True` or `case False`, which test identity."""
    is_same(subject, True)
    return subject


def negate(value: Any) -> Any:
    if type(value) is not Traced:
        return not value
    condition = as_condition(value)
    if type(condition) is not Traced:
        return not condition
    made = Traced(~condition.term, condition.dtype, weak=True)
    if evaluate := value.evaluate:
        made.evaluate = lambda numbers: not evaluate(numbers)
    return made
