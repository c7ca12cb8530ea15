"""`for` and `while`: as one `flow.loop` where that does what Python would, and else step by step.

If a variable changes its kind in the first step, as `total = 0` does when an array is added, Python takes
that step, and the loop the rest.
"""

from __future__ import annotations

import itertools
from collections.abc import Generator, Iterable, Iterator
from functools import partial
from typing import Any

from xdsl.ir import Operation, Region

from actc.dialects import act, arr, flow
from actc.dialects.kernel import LONG_AXIS
from actc.dialects.symbolic import ZERO, Expr, expr, symbol
from actc.dialects.types import count_of, is_scalar
from actc.errors import LimitError
from actc.frontend.control.branching import Caught
from actc.frontend.control.carries import Carries
from actc.frontend.control.effects import check_use, is_older
from actc.frontend.control.fields import Field, Name
from actc.frontend.control.frames import JUMPED, LEAVES, RESULT, RETURNS, Frame
from actc.frontend.control.joining import DEAD
from actc.frontend.control.lists import Growing, MustGrow
from actc.frontend.control.liveness import Names, Site
from actc.frontend.control.sides import Outcome, Side
from actc.frontend.control.stacking import with_stacks
from actc.frontend.control.steps import Counted, can_be_counted, counted, has_effects, is_endless
from actc.frontend.numpy.constants import is_constant
from actc.frontend.tracing.embedding import SMALL
from actc.frontend.tracing.extents import Extent
from actc.frontend.tracing.operands import lift
from actc.frontend.tracing.trace import Mismatch, NeedsPython, current, state
from actc.passes.rewriter import inputs_of, remove_unused
from actc.primitives.term import terms, values_of

_MOST_PEELED = 2
_MOST_TRACES = 12
_MOST_GUARDED_STEPS = 16
"""Of a `while` that Python runs, although its test is traced."""
_UNROLLED_OPS = 256
"""A short loop of no more ops in all is unrolled, so that its steps fuse."""
_UNROLLED_OPS_IN_LANES = 2048
_CONSTANT_STEPS = 1000
_CONSTANT_OPS = 20_000
"""A loop that reads no argument is left to Python and NumPy, so that its results stay constants."""


class _Shorter(NeedsPython):
    """Nothing is wrong with the loop, but it is better unrolled."""


class _ConstantWithExit(_Shorter):
    """It reads no argument, so Python may be able to tell when it ends."""


class _PlainStep:
    """A step that Python takes. The guards that it opens end with it."""

    def __init__(self, frame: Frame, site: Site, item: Any, cause: BaseException | None = None) -> None:
        """`cause` is what to tell the user, if the step cannot be traced either."""
        self.frame, self.item, self._cause = frame, item, cause
        self._live, self._guards = site.live_after | site.live_in_step, len(frame.guards)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        left = self.frame.close_guards(self._guards, error, self._live)
        if self._cause and isinstance(left, NeedsPython):
            raise self._cause from None
        if left is not None and left is not error:
            raise left
        self.frame.jumps[JUMPED] = self.frame.jumps[LEAVES]
        return left is None


class _Loop:
    def __init__(self, frame: Frame, site: Site) -> None:
        self.frame, self.site, self.trace = frame, site, current()
        self.start, self.guards = self.trace.tick(), len(frame.guards)
        self.live = site.live_after | site.live_in_step
        self.guarded_steps = 0
        self.peeled = 0
        """How many first steps Python has taken, before the rest are compiled."""
        self.is_long = False
        """Python has taken many steps of it already."""
        self.cause_of_paths: BaseException | None = None
        """Why Python took a first step, if a branch in that was then left to it too."""

    def plain_steps(
        self, items: Iterable[Any], most_guarded: float = float("inf"), has_effects: bool = False
    ) -> Generator[Any, None, bool]:
        """The result is whether the loop may go on. With `has_effects`, to take an item changes something."""
        frame, turns = self.frame, self.trace.paths[-1].taken
        for item in items:
            turns_before = len(turns)
            yield _PlainStep(frame, self.site, item, self.cause_of_paths)
            may_have_jumped = len(frame.guards) > self.guards or frame.jumps[JUMPED] is not False
            if may_have_jumped:
                self.close_guards()
                if frame.jumps[JUMPED] is True:
                    return False
            self.guarded_steps += may_have_jumped or len(turns) > turns_before
            if self.guarded_steps > most_guarded:
                raise self.cause_of_paths or self.trace.reasons[-1]
            if may_have_jumped:
                frame.go_on(self.site)
                if len(frame.guards) > self.guards and has_effects:
                    raise NeedsPython("may or may not take another item from an iterator")
        return True

    def close_guards(self, live: Names | None = None) -> None:
        if error := self.frame.close_guards(self.guards, None, self.live if live is None else live):
            raise error

    def run(self, items: Any) -> Iterator[Any]:
        if not can_be_counted(items):
            check_use(items)
            yield from self.plain_steps(items, has_effects=has_effects(items))
        elif self.site in self.trace.manner.plain_sites:
            yield from self.unrolled(items, 0, NeedsPython("was left to Python"))
        else:
            yield from self.compiled_if_possible(items)
        self.close_guards(self.site.live_after)
        self.frame.jumps[JUMPED] = self.frame.jumps[LEAVES] = self.frame.jumps[RETURNS]
        self.frame.needed = Names()
        self.frame.go_on(self.site)

    def compiled_if_possible(self, items: Any) -> Iterator[Any]:
        trace, goes_on, was_on_path = self.trace, True, self.trace.is_on_path
        while goes_on:
            mark, steps = trace.mark(), None
            try:
                steps = counted(items).after(self.peeled)
                attempt = partial(self.compiled, steps, has_run=bool(trace.decide(steps.length - 1)))
                yield from with_stacks(
                    self.frame, attempt, lambda request: not self.is_for_outer_loop(request)
                )
                return
            except (Exception, NeedsPython) as error:
                if isinstance(error, LimitError) or self.is_for_outer_loop(error):
                    raise
                trace.back_to(mark)
                reason = error
            may_peel = isinstance(reason, Mismatch) and self.peeled < _MOST_PEELED
            if may_peel and steps is not None and trace.decide(steps.length - 1):
                goes_on = yield from self.plain_steps([steps.item(ZERO)])
                self.peeled += 1
                if trace.is_on_path and not was_on_path:
                    self.cause_of_paths = reason
            elif isinstance(reason, _ConstantWithExit) and steps is not None:
                self.is_long = True
                goes_on = yield from self.plain_steps(self.constant_steps(steps))
            else:
                yield from self.unrolled(items, self.peeled, reason)
                return

    def constant_steps(self, steps: Counted) -> Iterator[Any]:
        """Those that Python can take. Not every test that reads no argument has a value yet."""
        guarded_before = self.guarded_steps
        count = _CONSTANT_STEPS if steps.length == flow.ENDLESS else self.trace.specialize(steps.length)
        for at in range(count):
            if self.guarded_steps > guarded_before:
                return
            self.peeled += 1
            yield steps.item(expr(at))

    def is_for_outer_loop(self, error: BaseException) -> bool:
        starts = self.trace.loop_starts
        return isinstance(error, MustGrow) and bool(starts) and is_older(error.items, starts[-1])

    def unrolled(self, items: Any, done: int, reason: BaseException) -> Iterator[Any]:
        if not isinstance(reason, _Shorter):
            self.trace.reasons.append(reason)
        most = _MOST_GUARDED_STEPS if is_endless(items) else float("inf")
        yield from self.plain_steps(itertools.islice(self.in_python(items, reason), done, None), most)

    def in_python(self, items: Any, reason: BaseException) -> Iterator[Any]:
        mark = self.trace.mark()
        try:
            return iter(items)
        except (Exception, NeedsPython):  # Only the kernel knows its length.
            self.trace.back_to(mark)
            raise reason from None

    def compiled(self, steps: Counted, has_run: bool) -> Iterator[Any]:
        trace, frame, site = self.trace, self.frame, self.site
        if steps.length == 0 or (steps.length == 1 and not site.appends):
            raise _Shorter("has too few steps")
        if site.has_handler:
            raise NeedsPython("has a `try` in it or around it, which the kernel's errors would pass")
        variables = frame.variables()
        names = [
            name
            for name in variables
            if (name in site.assigned and name in self.live) or type(variables[name]) is Growing
        ]
        starts: dict[Name, Any] = {name: variables[name] for name in names}
        for name in names if has_run else ():
            if name not in site.live_in_step and type(variables[name]) is not Growing:
                starts[name] = DEAD
        carries = Carries(starts | {RETURNS: False, RESULT: frame.result})
        mark = trace.mark()
        for _ in range(_MOST_TRACES):
            trace.back_to(mark)
            name = trace.extents.new_name("step", trace.taken_names)
            outcome = yield from self.trace_step(carries, steps, name)
            try:
                if not carries.learn(outcome):
                    carries.check_callers_arrays()
                    carries.check_appended(trace.appended[mark.appended :])
                    return self.finish(carries, outcome, steps.length, name, has_run)
            except BaseException:
                outcome.block.drop_all_references()
                raise
            outcome.block.drop_all_references()
        raise NeedsPython("changes the types of its variables at every step")

    def trace_step(self, carries: Carries, steps: Counted, name: str) -> Generator[Any, None, Outcome]:
        trace, frame = self.trace, self.frame
        side, guards, caught = (
            Side(frame, [kind.type for kind in carries.kinds]),
            len(frame.guards),
            Caught(0),
        )
        most = None if steps.length == flow.ENDLESS else steps.length - 1
        trace.extents.by_name[name] = Extent(most, side.block)
        frame.open += 1
        trace.loop_starts.append(self.start)
        try:
            frame.check_variables()
            frame.set(carries.enter(terms(trace.builder, side.block.args)))
            frame.jumps[RETURNS] = False  # Or this step would not have begun.
            caught.item = steps.item(symbol(name))
        except (Exception, NeedsPython) as error:
            caught.error = error
        else:
            yield caught
        frame.open -= 1
        error = frame.close_guards(guards, caught.error, self.live)
        trace.loop_starts.pop()
        outcome = side.finish_with(error, self.live)
        if outcome.has_raised:
            outcome.block.drop_all_references()
            raise NeedsPython("raises in its first step")
        return outcome

    def finish(self, carries: Carries, outcome: Outcome, length: Expr, name: str, has_run: bool) -> None:
        trace, leaves = self.trace, outcome.values[LEAVES]
        exits = leaves is not False
        if trace.is_on_path and (exits or length == flow.ENDLESS):
            raise NeedsPython("might not end, where an `if` before it is left to Python")
        with outcome.resumed():
            yielded = [*carries.next_terms(), *([lift(leaves).term] if exits else [])]
        outcome.block.add_op(act.YieldOp.create(operands=values_of(yielded)))
        remove_unused(outcome.block)
        starts, region = carries.start_terms(), Region(outcome.block)
        properties = flow.LoopOp.encode(step=name, length=length, exits=exits)
        types = [start.value.type for start in starts]
        results = trace.builder.insert(flow.LoopOp, values_of(starts), types, properties, [region])
        op = trace.builder.block.last_op
        assert isinstance(op, flow.LoopOp)
        if not self.is_long and (reason := _reason_to_unroll(op)):
            trace.builder.block.detach_op(op).drop_all_references()
            raise reason
        self.frame.set(carries.leave(terms(trace.builder, results), None if exits else length, has_run))
        if length == flow.ENDLESS and exits and not self.site.has_break:
            self.frame.jumps[RETURNS] = True  # It has no other way out.
        integers = (leaf.name for leaf in carries.carried if type(leaf.start) is int)
        trace.compiled[self.site] = any(
            type(name) is Field or name in self.site.live_after for name in integers
        )


def _has_known_length(op: flow.LoopOp) -> bool:
    """Whether Python could count its steps, without fixing a size that must stay free."""
    trace = current()
    if trace.extents.are_in(op.length) or not op.length.symbols.isdisjoint(trace.counts):
        return False
    return op.length.symbols <= trace.sizes.keys() and (trace.is_optional or op.length.is_constant)


def _gives_constants(op: flow.LoopOp, inner: list[Operation]) -> bool:
    trace = current()
    uses_local_size = trace.extents.by_name.keys() & flow.sizes_used(op) - {op.step}
    if uses_local_size or not all(map(is_constant, inputs_of(op))):
        return False
    needs_kernel = any(isinstance(each, flow.LoopOp) or _is_too_large_for_numpy(each) for each in inner)
    return not trace.control and not needs_kernel


def _is_too_large_for_numpy(op: Operation) -> bool:
    """Arithmetic on large constants is the kernel's, so unrolling it would gain nothing."""
    if not isinstance(op, act.ElementwiseOp | arr.ReduceOp):
        return False
    counts = (count_of(operand.type) for operand in op.operands)
    return any(count.is_constant and count.offset > SMALL for count in counts)


def _reason_to_unroll(op: flow.LoopOp) -> _Shorter | None:
    inner = list(op.body.walk())
    if not _has_known_length(op):
        return None
    if not _gives_constants(op, inner):
        return _Shorter("is short") if _is_short(op, inner) else None
    is_affordable = (
        op.exits if op.length == flow.ENDLESS else current().holds(_CONSTANT_OPS // len(inner) - op.length)
    )
    if not is_affordable:
        return None
    return (_ConstantWithExit if op.exits else _Shorter)("reads only constants")


def _is_short(op: flow.LoopOp, inner: list[Operation]) -> bool:
    trace = current()
    is_in_lanes = trace.mappings > 0 and all(is_scalar(x.type) for each in inner for x in each.results)
    if (op.exits and not is_in_lanes) or any(isinstance(each, flow.LoopOp | flow.SizeOp) for each in inner):
        return False
    if any(isinstance(each, flow.PushOp) and (op.exits or each.parent is not op.body) for each in inner):
        return False  # The data decide the list's length.
    if is_in_lanes:
        return trace.holds(min(_UNROLLED_OPS_IN_LANES // len(inner), 2 * LONG_AXIS) - op.length)
    return trace.holds(min(_UNROLLED_OPS // len(inner), LONG_AXIS - 1) - op.length)


def loop(frame: Frame, site: Site, items: Any) -> Iterator[Any]:
    """The steps of a loop that are to run, each in a `with`."""
    if state.trace is not None:
        yield from _Loop(frame, site).run(items)
        return
    for item in items:  # The function has outlived its trace.
        yield _PlainStep(frame, site, item)
        if frame.jumps[JUMPED]:
            break
    frame.jumps[JUMPED] = frame.jumps[LEAVES] = False
