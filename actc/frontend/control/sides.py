"""Traces one side of a branch, or the body of a loop, apart from the rest; and joins two sides."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from xdsl.ir import Attribute, Block

from actc.dialects.base import Hoisting
from actc.dialects.types import BOOL
from actc.frontend.control.effects import is_older
from actc.frontend.control.fields import Field, Name
from actc.frontend.control.joining import (
    DEAD,
    Kind,
    are_same,
    check_can_be_copied,
    is_array,
    join_unset,
    note_joined,
    pair_up,
    split_unset,
    unflatten,
)
from actc.frontend.control.lists import Growing, Tally
from actc.frontend.control.liveness import Names, Site
from actc.frontend.control.rewriting import is_rewritten
from actc.frontend.tracing.branches import is_users_raise
from actc.frontend.tracing.journal import Journal, Stretch
from actc.frontend.tracing.trace import Failure, NeedsPython, current, user_frames
from actc.frontend.tracing.traced import State, Traced
from actc.passes.branches import join_blocks
from actc.primitives.term import Term, constant


class Variables(Protocol):
    needed: Names

    def variables(self) -> dict[str, Any]: ...
    def live_variables(self, live: Names) -> dict[str, Any]: ...
    def set(self, values: Mapping[Any, Any]) -> None: ...


@dataclass
class Outcome:
    """What a side has built and what it leaves, none of which has been kept yet."""

    block: Block
    start: int
    values: dict[Name, Any]
    """Of every variable, and of the fields that it has assigned."""
    arrays: dict[int, tuple[Traced, State]]
    needed: Names
    has_raised: bool = False

    def value_of(self, name: Name) -> Any:
        if type(name) is not Field or (name in self.values and not self.has_raised):
            return self.values[name]
        return DEAD if self.has_raised and type(name.value) is not Growing else name.value

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """Build at its end, with the arrays as it left them."""
        journal = Journal(Stretch.CONTROL)
        for array, state in self.arrays.values():
            array.change_to(state)
        try:
            with current().builder.inside(self.block, Hoisting.NONE):
                yield
        finally:
            journal.undo()


def _may_be_caught() -> bool:
    """Whether a `raise` here might end in a handler of the user's, and not in the kernel's caller."""
    trace = current()
    codes = (frame.f_code for frame in user_frames(until=trace.builder.entry))
    is_unknown = any(code.co_exceptiontable and not is_rewritten(code) for code in codes)
    return is_unknown or any(frame.may_catch for frame in trace.frames)


class Side:
    """From its making until it is finished or abandoned, ops go into a block of its own."""

    condition: Any = None

    def __init__(self, frame: Variables, types: Sequence[Attribute] = ()) -> None:
        self.frame, self.trace, self.block = frame, current(), Block(arg_types=types)
        self._before, self._needed = frame.variables(), frame.needed
        self._texts = self.trace.unprinted, self.trace.has_unspelt_text
        self.journal = Journal(Stretch.CONTROL)
        self.trace.builder.enter(self.block, Hoisting.NONE)

    def finish(self, values: dict[str, Any], has_raised: bool = False) -> Outcome:
        self.trace.builder.leave()
        needed, self.frame.needed = self.frame.needed, self._needed
        self.frame.set(self._before)
        fields, ends = self.journal.undo_fields(), self.journal.undo().items()
        changed = {
            key: (x, end) for key, (x, end) in ends if (end.version, end.is_stale) != (x.version, x.is_stale)
        }
        return Outcome(self.block, self.journal.start, {**values, **fields}, changed, needed, has_raised)

    def finish_with(self, error: BaseException | None, live: Names) -> Outcome:
        """The user's own `raise` happens when the kernel gets there. Any other error is raised now."""
        trace = self.trace
        if error is None and self._texts != (trace.unprinted, trace.has_unspelt_text):
            error = NeedsPython("makes text of a traced value")
        trace.unprinted, trace.has_unspelt_text = self._texts
        if error is None and trace.error is None:
            return self.finish(self.frame.live_variables(live))
        if (
            isinstance(error, Exception)
            and is_users_raise(error)
            and not _may_be_caught()
            and trace.error is None
        ):
            trace.fail_unless(constant(trace.builder, False, BOOL), Failure(type(error), error.args))
            values = {name: x if type(x) is Growing else DEAD for name, x in self._before.items()}
            return self.finish(values, has_raised=True)
        self.finish({}).block.drop_all_references()
        raise error or trace.error  # pyright: ignore[reportGeneralTypeIssues]


@dataclass
class _Slot:
    """Two leaves, one from each side, that will be one."""

    name: Name
    values: tuple[Any, Any]
    joined: Any = None


class _Join:
    def __init__(self, condition: Traced, outcomes: tuple[Outcome, Outcome]) -> None:
        self.condition, self.outcomes = condition, outcomes
        self.slots: list[_Slot] = []
        self.hardens = False
        """Whether a Python integer or boolean becomes data, which later code may not be able to use."""

    @cached_property
    def opposite(self) -> Traced:
        return self.condition.like(~self.condition.term)

    def is_outer(self, value: Any) -> bool:
        return type(value) is not Traced or value.birth < self.outcomes[0].start

    def is_outer_container(self, value: Any) -> bool:
        is_made = type(value) in (list, dict) and id(value) in current().births
        return is_made and is_older(value, self.outcomes[0].start)

    def leaf(self, name: Name, a: Any, b: Any) -> Any:
        """The joined leaf, or a slot that will hold it."""
        living = [x for x in (a, b) if x is not DEAD]
        if not living or (are_same(living[0], living[-1]) and self.is_outer(living[0])):
            return living[0] if living else DEAD
        if a is b:
            return a
        if type(living[0]) is Tally:
            return Tally(None)
        if type(a) is type(b) is bool:
            return self.condition if a else self.opposite
        self.hardens |= any(type(x) is int or getattr(x, "size_expr", None) is not None for x in living)
        self.slots.append(_Slot(name, (a, b)))
        return self.slots[-1]

    def build(self) -> None:
        trace, kinds = current(), [Kind.common(slot.name, *slot.values, promotes=True) for slot in self.slots]
        terms: list[list[Term]] = []
        for at, outcome in enumerate(self.outcomes):
            with outcome.resumed():
                terms.append(
                    [kind.term(slot.values[at]) for kind, slot in zip(kinds, self.slots, strict=True)]
                )
        blocks = [outcome.block for outcome in self.outcomes]
        joined = join_blocks(
            self.condition.term, blocks, terms, in_lanes=trace.mappings > 0, in_loop=trace.loops > 0
        )
        for slot, kind, term in zip(self.slots, kinds, joined, strict=True):
            slot.joined = kind.value(term)

    def link_aliases(self, slots: list[_Slot]) -> None:
        """A joined array may be an outer one, or the same as another that was joined."""
        slots = [slot for slot in slots if is_array(slot.joined)]
        memories = [[x.memories() if is_array(x) else {} for x in slot.values] for slot in slots]
        for at, slot in enumerate(slots):
            outer = [x for side in memories[at] for x in side.values() if self.is_outer(x)]
            roots = [id(x.root) if is_array(x) else None for x in slot.values]
            others = (
                other.joined
                for other, theirs in zip(slots[:at], memories, strict=False)
                if any(root in side for root, side in zip(roots, theirs, strict=True))
            )
            slot.joined.link([*outer, *others])
            slot.joined.read_only = max(getattr(x, "read_only", "") for x in slot.values)


def _changed_arrays(sides: Sequence[Outcome]) -> tuple[list[Traced], list[Traced]]:
    """Those that some side leaves stale, and the others."""
    changed = {key: array for side in sides for key, (array, _) in side.arrays.items()}
    stale, written = list[Traced](), list[Traced]()
    for key, array in changed.items():
        states = (side.arrays[key][1] if key in side.arrays else array.state for side in sides)
        (stale if any(state.is_stale for state in states) else written).append(array)
    return stale, written


def join(frame: Variables, site: Site, condition: Traced, first: Outcome, second: Outcome) -> None:
    """Make the variables and the arrays what `first` leaves where the condition holds, and else `second`."""
    if first.has_raised and second.has_raised:
        raise NeedsPython("raises on every side")
    joining, plans = _Join(condition, (first, second)), dict[Name, Any]()
    names, found = first.values | second.values, dict[Name, Any]()
    for name in names:
        a, b = first.value_of(name), second.value_of(name)
        if a is b or (b is DEAD and joining.is_outer_container(a)):
            found[name] = a
            continue
        if a is DEAD and joining.is_outer_container(b):
            found[name] = b
            continue
        for value in (a, b):
            check_can_be_copied(name, value, names)
        (a_is_set, a), (b_is_set, b) = split_unset(a), split_unset(b)
        is_set = joining.leaf(name, a_is_set, b_is_set)
        structure, pairs = pair_up(name, a, b)
        plans[name] = is_set, structure, [joining.leaf(name, *pair) for pair in pairs], (a, b)
    variables = list(joining.slots)

    stale, written = _changed_arrays([side for side in (first, second) if not side.has_raised])
    joining.slots += [_Slot("an array", (array, array)) for array in written]
    joining.build()

    for array in stale:
        array.make_stale()
    for array, slot in zip(written, joining.slots[len(variables) :], strict=True):
        array.take(slot.joined)
    joining.link_aliases(variables)
    frame.set(found | {name: _assembled(name, *plan) for name, plan in plans.items()})
    frame.needed = first.needed | second.needed
    current().compiled[site] = joining.hardens


def _assembled(name: Name, is_set: Any, structure: Any, leaves: list[Any], sides: tuple[Any, Any]) -> Any:
    def filled(leaf: Any) -> Any:
        return leaf.joined if type(leaf) is _Slot else leaf

    living = [side for side in sides if side is not DEAD]
    if len(living) == 1 and not any(type(leaf) is _Slot for leaf in leaves):
        return join_unset(name, filled(is_set), living[0])
    value = unflatten(structure, [filled(leaf) for leaf in leaves])
    note_joined(value, *living)
    return join_unset(name, filled(is_set), value)
