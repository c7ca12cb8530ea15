"""What passes from one step of a loop to the next, which is found by tracing the body until nothing is new.

An array that the body writes to is carried, and stays the same array. A variable that it assigns is carried
as a value, and may share its memory with whatever it has held: a write to one of those makes the others stale.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from actc.dialects.symbolic import ZERO, Expr
from actc.frontend.control.fields import Field, Name
from actc.frontend.control.joining import (
    DEAD,
    Kind,
    are_same,
    check_can_be_copied,
    flatten,
    has_containers,
    is_array,
    is_number,
    join_unset,
    note_joined,
    pair_up,
    split_unset,
    unflatten,
)
from actc.frontend.control.lists import Held, Origin, Tally
from actc.frontend.control.sides import Outcome
from actc.frontend.tracing.trace import Mismatch, NeedsPython, current
from actc.frontend.tracing.traced import Traced
from actc.primitives.term import Term


@dataclass(eq=False)
class Leaf:
    """One number, array or other object in a variable."""

    name: Name
    start: Any
    kind: Kind | None = None
    """None as long as every step leaves it alone."""
    outer: dict[int, Traced] = field(default_factory=dict[int, Traced])
    """The arrays from before the loop whose memory it may have."""
    partners: set[Leaf] = field(default_factory=set["Leaf"])
    """The leaves that may have the same memory at the same time."""
    inside: Any = None
    end: Any = None


@dataclass
class Variable:
    is_set: Leaf
    structure: Any
    leaves: list[Leaf]

    @staticmethod
    def of(name: Name, start: Any) -> Variable:
        is_set, value = split_unset(start)
        leaves, structure = flatten(value)
        return Variable(Leaf(name, is_set), structure, [Leaf(name, leaf) for leaf in leaves])

    def value(self, leaves: Sequence[Any]) -> Any:
        is_set, *rest = leaves
        return (
            DEAD
            if all(x is DEAD for x in rest) and rest
            else join_unset(self.is_set.name, is_set, unflatten(self.structure, rest))
        )


class Carries:
    def __init__(self, starts: dict[Name, Any]) -> None:
        self.starts = starts
        self.variables = {name: Variable.of(name, start) for name, start in starts.items()}
        self.written: dict[int, Traced] = {}
        self.stale: dict[int, Traced] = {}
        self.listed: dict[Origin, list[Leaf]] = {}
        """For each list that grows, the leaves whose arrays it may hold."""
        for leaf in self.leaves:  # It is likely to change, and each guess that is wrong costs a trace.
            is_scalar = is_number(leaf.start) and not is_array(leaf.start) and type(leaf.start) is not bool
            if is_scalar and not has_containers(starts[leaf.name]):  # Those may be changed in place instead.
                self._carry(leaf, Kind.of(leaf.start))

    @property
    def leaves(self) -> list[Leaf]:
        return [leaf for variable in self.variables.values() for leaf in (variable.is_set, *variable.leaves)]

    @property
    def carried(self) -> list[Leaf]:
        return [leaf for leaf in self.leaves if leaf.kind]

    @property
    def kinds(self) -> list[Kind]:
        return [*(leaf.kind for leaf in self.leaves if leaf.kind), *map(Kind.of, self.written.values())]

    def _carry(self, leaf: Leaf, kind: Kind) -> bool:
        """A Python integer may grow at every step."""
        kind = replace(kind, is_unbounded=kind.weak and kind.dtype.kind == "i")
        is_new, leaf.kind = kind != leaf.kind, kind
        return is_new

    def start_terms(self) -> list[Term]:
        values = [*(leaf.start for leaf in self.carried), *self.written.values()]
        return [kind.term(value) for kind, value in zip(self.kinds, values, strict=True)]

    def next_terms(self) -> list[Term]:
        ends = (leaf.inside if leaf.end is DEAD else leaf.end for leaf in self.carried)
        return [
            kind.term(value) for kind, value in zip(self.kinds, [*ends, *self.written.values()], strict=True)
        ]

    def _bind(self, terms: Sequence[Term]) -> dict[Leaf, Any]:
        values = [kind.value(term) for kind, term in zip(self.kinds, terms, strict=True)]
        found = dict(zip(self.carried, values, strict=False))
        for array, value in zip(self.written.values(), values[len(found) :], strict=True):
            array.take(value)
        for array in self.stale.values():
            array.make_stale()
        for leaf, value in found.items():
            if is_array(value):
                value.link([*leaf.outer.values(), *(found[other] for other in leaf.partners)])
                value.read_only = max((x.read_only for x in leaf.outer.values()), default="")
        return found

    def _assemble(self, values: dict[Leaf, Any]) -> dict[Name, Any]:
        found: dict[Name, Any] = {}
        for name, variable in self.variables.items():
            leaves = (variable.is_set, *variable.leaves)
            changes = any(leaf in values for leaf in leaves)
            found[name] = (
                variable.value([values.get(x, x.start) for x in leaves]) if changes else self.starts[name]
            )
        return found

    def enter(self, arguments: Sequence[Term]) -> dict[Name, Any]:
        """Give the arrays their values at the start of a step. The result has the variables'."""
        values = self._bind(arguments)
        values |= {leaf: Tally(ZERO) for leaf in self.leaves if type(leaf.start) is Tally}
        for leaf in self.leaves:
            leaf.inside = values.get(leaf, leaf.start)
        return self._assemble(values)

    def learn(self, outcome: Outcome) -> bool:
        """Take in what a step has left. The result is whether the step must be traced again."""
        is_new = self._learn_fields(outcome)
        is_new |= any([self._learn_variable(name, outcome.value_of(name)) for name in self.variables])
        self._check_copies(outcome)
        for key, (array, state) in outcome.arrays.items():
            is_new |= key not in self.stale and (state.is_stale or key not in self.written)
            if state.is_stale or key in self.stale:
                self.stale[key] = array
                self.written.pop(key, None)
            else:
                self.written[key] = array
        has_new_aliases = self._learn_aliases(outcome.start)
        return is_new or (has_new_aliases and self.writes_to_aliases)

    def _learn_fields(self, outcome: Outcome) -> bool:
        fields = [name for name in outcome.values if type(name) is Field and name not in self.variables]
        for name in fields:
            self.starts[name], self.variables[name] = name.value, Variable.of(name, name.value)
            for leaf in (self.variables[name].is_set, *self.variables[name].leaves):
                leaf.inside = leaf.start
        return bool(fields)

    def _check_copies(self, outcome: Outcome) -> None:
        for name, variable in self.variables.items():
            start, end = self.starts[name], outcome.value_of(name)
            if end is not start or any(leaf.kind for leaf in variable.leaves):
                check_can_be_copied(name, start, self.variables)
                check_can_be_copied(name, end, self.variables)

    def _learn_variable(self, name: Name, end: Any) -> bool:
        variable, (is_set, value), is_new = self.variables[name], split_unset(end), False
        if (
            value is not DEAD
            and len(variable.leaves) == 1
            and variable.leaves[0].start is DEAD
            and flatten(value)[1] != variable.structure
        ):
            leaves, variable.structure = flatten(value)
            variable.leaves, is_new = [Leaf(name, DEAD, inside=DEAD) for _ in leaves], True
            self.starts[name] = self.starts[name] if leaves else value
        if variable.is_set.start is DEAD and is_set is True:
            variable.is_set.start = variable.is_set.inside = True
        inside = unflatten(variable.structure, [leaf.inside for leaf in variable.leaves])
        ends = (
            [DEAD] * len(variable.leaves)
            if value is DEAD
            else [pair[1] for pair in pair_up(name, inside, value)[1]]
        )
        for leaf, end in zip((variable.is_set, *variable.leaves), (is_set, *ends), strict=True):
            leaf.end = end
            if end is DEAD or type(end) is Tally or (leaf.kind is None and are_same(leaf.inside, end)):
                continue
            is_new |= self._carry(leaf, Kind.common(name, leaf.inside, end))
        return is_new

    def _learn_aliases(self, start: int) -> bool:
        leaves = [leaf for leaf in self.carried if leaf.kind and not leaf.kind.is_scalar]
        count = lambda: sum(len(leaf.outer) + len(leaf.partners) for leaf in leaves)  # noqa: E731
        first, before = count(), -1
        while before != (before := count()):
            for leaf in leaves:
                for moment in ("start", "end"):
                    if not is_array(value := getattr(leaf, moment)):
                        continue
                    memories = value.memories()
                    leaf.outer |= {key: x for key, x in memories.items() if x.birth < start}
                    for other in leaves:
                        theirs = getattr(other, moment)
                        if other is not leaf and is_array(theirs) and id(theirs.root) in memories:
                            leaf.partners.add(other)
                        if id(other.inside) in memories:
                            leaf.outer |= other.outer
        return count() != first

    def is_written(self, leaf: Leaf) -> bool:
        return is_array(leaf.inside) and leaf.inside.version > 0

    @property
    def writes_to_aliases(self) -> bool:
        changed = self.written.keys() | self.stale.keys()
        return any(self.is_written(leaf) or not changed.isdisjoint(leaf.outer) for leaf in self.carried)

    def check_appended(self, items: Sequence[Held]) -> None:
        """A list holds an array itself, so none that it holds may be written to, in any step."""
        changed = self.written.keys() | self.stale.keys()
        for leaf in filter(self.is_written, self.carried):
            changed |= {id(leaf.inside), *(leaf.end.memories() if is_array(leaf.end) else ())}
        held = set[int]()
        for origin in {item.origin for item in items}:
            held |= self._find_listed(origin, [item.array for item in items if item.origin is origin])
        if any(item.has_changed for item in items) or not changed.isdisjoint(held):
            raise NeedsPython("writes to an array that it has appended to a list")

    def _find_listed(self, origin: Origin, arrays: Sequence[Traced]) -> set[int]:
        """The memories that a list may hold. An array that it holds after a step, it holds in the next."""
        held = {key for array in arrays for key in array.memories()}
        listed = self.listed.setdefault(origin, [])
        ends = {leaf: leaf.end.memories() for leaf in self.carried if is_array(leaf.end)}
        while more := [leaf for leaf in ends if leaf not in listed and not held.isdisjoint(ends[leaf])]:
            listed += more
            held.update(id(leaf.inside) for leaf in more)
        return held

    def check_callers_arrays(self) -> None:
        """In `x += 1; x = 2 * x`, the caller's array is written to by the first step alone."""
        given = {id(x) for x in (*current().parameters, *current().outside)}
        for leaf in filter(self.is_written, self.carried):
            is_rebound = is_array(leaf.end) and not any(
                id(x.inside) in leaf.end.memories() for x in self.carried
            )
            if is_rebound and is_array(leaf.start) and not given.isdisjoint(leaf.start.memories()):
                raise Mismatch(f"writes to `{leaf.name}`, which is the caller's array only in its first step")

    def swapped(self) -> list[tuple[Leaf, Leaf]]:
        """The pairs of variables that exchange two whole arrays at each step, and are their only names."""
        pairs = [
            (a, b)
            for a in self.carried
            for b in self.carried
            if a is not b and a.end is b.inside and b.end is a.inside
        ]
        is_own = lambda leaf: is_array(leaf.start) and leaf.start.parent is None and len(leaf.outer) == 2  # noqa: E731
        return [
            (a, b)
            for a, b in pairs
            if is_own(a) and is_own(b) and not a.partners and id(a.start) in self.stale
        ]

    def leave(self, results: Sequence[Term], steps: Expr | None, has_run: bool) -> dict[Name, Any]:
        """As `enter`, after the last step. `steps` is their number, unless data decide it."""
        values = self._bind(results)
        for origin, leaves in self.listed.items():
            for leaf in leaves:
                item = values[leaf].snapshot()
                item.may_share([values[leaf]])
                current().appended.append(Held(origin, item))
        for leaf in self.leaves:
            if type(leaf.start) is Tally and type(leaf.end) is Tally:
                before, each = leaf.start.count, leaf.end.count
                is_known = (
                    steps is not None and before is not None and each is not None and current().knows(each)
                )
                values[leaf] = Tally(before + steps * each if is_known else None)  # pyright: ignore
        for variable in self.variables.values():
            if has_run and variable.is_set.end is True and variable.is_set.kind:
                values[variable.is_set] = True
        if steps is not None:
            for leaf, other in self.swapped():
                is_back = Traced.of_size(steps) % 2 == np.int64(0)
                leaf.start.take(np.where(is_back, values[leaf], values[other]))
        found = self._assemble(values)
        note_joined(
            *(
                x
                for name in found
                if found[name] is not self.starts[name]
                for x in (found[name], self.starts[name])
            )
        )
        return found
