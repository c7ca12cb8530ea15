"""Emits scalar code: the values of a stage's body, loads and stores, and single loops."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from actc.dialects import act, stage, vec
from actc.dialects.base import OpError, yielded
from actc.dialects.builder import Builder
from actc.dialects.ranges import Ranges
from actc.dialects.symbolic import ZERO, Axis, Expr, Shape, by_operand, expr
from actc.dialects.types import BOOL, I64, element_of
from actc.lowering.loops.indices import Datum, Indices
from actc.lowering.stages.accumulators import Accumulator
from actc.passes.rewriter import reapply
from actc.primitives import term
from actc.primitives.arithmetic import select
from actc.primitives.control import index_test
from actc.primitives.piecewise import clip
from actc.primitives.term import Term, constant, terms, values_of

State = list[Term]


@dataclass
class Point:
    """Values for some axes of a domain, and the values of a body that have been emitted for those."""

    axes: dict[str, Expr] = field(default_factory=dict[str, Expr])
    known: dict[SSAValue, Term] = field(default_factory=dict[SSAValue, Term])
    ranges: Ranges | None = None
    """What is known of the counters, where that cancels divisions."""
    limits: Shape = ()
    """Unless all are at least 0, the point is outside the domain, and reads nothing."""
    decided: dict[Expr, bool] = field(default_factory=dict[Expr, bool])
    """Conditions of the body that are known here."""

    def at(self, values: dict[int, Expr]) -> Point:
        moved = {Axis.at(position): value for position, value in values.items()}
        return Point(self.axes | moved, ranges=self.ranges, limits=self.limits, decided=self.decided)

    def undecided(self, conditions: Shape) -> Shape | None:
        """Those that must be tested, or None if one is known to fail."""
        if not all(self.decided.get(condition, True) for condition in conditions):
            return None
        return tuple(condition for condition in conditions if condition not in self.decided)


class Place(NamedTuple):
    """Where a stage's buffer is. `offset` is added to each address, since a tile starts at its own row."""

    memory: Term
    offset: Expr = ZERO
    never_changes: bool = False


class Emitter:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.indices = Indices(builder)
        self.places: dict[SSAValue, Place] = {}
        self._checked: dict[SSAValue, Block] = {}
        self._nest: tuple[int, object] = (0, None)

    def begin_nest(self) -> None:
        """From here on, and this deep, nothing that `load` takes to be steady is written."""
        self._nest = (self.builder.depth, object())

    def loop(
        self,
        begin: Expr | int,
        end: Expr | int,
        body: Callable[[Expr, State], State | None],
        state: State | None = None,
        step: Expr | int = 1,
    ) -> State:
        """A serial loop, or just its body when that is known to run once."""
        state, span = state or [], expr(end) - begin
        if span.is_constant and expr(step).is_constant and span.offset <= expr(step).offset:
            return (body(expr(begin), state) or []) if span.offset > 0 else state
        bounds = (self.indices.value(begin), self.indices.value(end), self.indices.value(step))
        return term.loop(
            bounds, state, lambda index, *carried: body(self.indices.counter(index), list(carried)) or []
        )

    def vector_loop(
        self, count: Expr, body: Callable[[Expr], State | None], kinds: Sequence[str] = (), lanes: int = 0
    ) -> State:
        results: State = []

        def inside(arguments: Sequence[SSAValue]) -> list[SSAValue]:
            results.extend(body(self.indices.counter(Term(self.builder, arguments[0]))) or [])
            return values_of(results)

        bounds = values_of([self.indices.value(0), self.indices.value(count)])
        region = self.builder.region([I64.type], inside)
        properties = vec.LoopOp.encode(kinds=tuple(kinds), lanes=lanes)
        types = [value.value.type for value in results]
        return terms(self.builder, self.builder.insert(vec.LoopOp, bounds, types, properties, [region]))

    def resolve(self, expressions: Shape, data: Sequence[SSAValue], point: Point) -> Shape:
        """A body's expressions at a point. `data` are their index operands."""
        values = point.axes | by_operand(self.indices.datum(self.value(index, point)) for index in data)
        if point.ranges is not None:
            return tuple(value.substitute(values, point.ranges.call) for value in expressions)
        return tuple(value.substitute(values) for value in expressions)

    def note_checked(self, verdict: SSAValue) -> None:
        """From here on, what an `arr.check` of this verdict tests is true."""
        op = verdict.owner
        self._checked[verdict] = self.builder.block
        if isinstance(op, act.ElementwiseOp) and op.primitive == "and":
            for operand in op.operands:
                self.note_checked(operand)
        elif choice := index_test(verdict):
            self.note_checked(choice[0])

    def _is_checked(self, test: Term) -> bool:
        return test.value in self._checked and self.builder.is_open(self._checked[test.value])

    def mask(self, conditions: Shape) -> Term:
        tests = (test for test in map(self.indices.holds, conditions) if not self._is_checked(test))
        return reduce(operator.and_, tests, constant(self.builder, True, BOOL))

    def _access(self, buffer: SSAValue, address: Expr, conditions: Shape) -> tuple[list[SSAValue], Expr]:
        place, mask = self.places[buffer], self.mask(conditions)
        if address.positions(Datum):  # An index that failed its test may be anything, so it is not used.
            from_data = Expr({m: factor for m, factor in address.terms if Expr({m: 1}).positions(Datum)})
            tested = select(mask, self.indices.value(from_data), 0)
            address = address - from_data + self.indices.counter(tested)
        operands, (at,) = self.indices.operands(address + place.offset)
        return values_of([place.memory, mask, *operands]), at

    def load(self, buffer: SSAValue, address: Expr, conditions: Shape = (), steady: bool = True) -> Term:
        """`steady` says that the current nest does not write the buffer."""
        operands, at = self._access(buffer, address, conditions)
        may_leave_nest = self.places[buffer].never_changes and at.is_constant
        unchanged = ((0, None) if may_leave_nest else self._nest) if steady else None
        types, properties = [element_of(buffer.type).type], vec.LoadOp.encode(at=at)
        return Term(
            self.builder, self.builder.insert(vec.LoadOp, operands, types, properties, (), unchanged)[0]
        )

    def store(
        self, value: Term, buffer: SSAValue, address: Expr, conditions: Shape = (), kind: str = "set"
    ) -> None:
        operands, at = self._access(buffer, address, conditions)
        self.builder.add(vec.StoreOp, [value.value, *operands], at=at, kind=kind)

    def prefetch(self, buffer: SSAValue, address: Expr, conditions: Shape = ()) -> None:
        operands, at = self._access(buffer, address, conditions)
        self.builder.add(vec.PrefetchOp, operands, at=at)

    def value(self, value: SSAValue, point: Point) -> Term:
        """A value of a stage's body."""
        if value not in point.known:
            op = value.owner
            assert isinstance(op, Operation)
            with self.builder.at(op.location):
                point.known[value] = self._compute(op, point)
        return point.known[value]

    def _compute(self, op: Operation, point: Point) -> Term:
        match op:
            case act.ConstantOp():
                return Term(
                    self.builder, self.builder.insert(type(op), (), op.result_types, op.properties)[0]
                )
            case act.LookupOp():
                # Past a loop's end, or where a gather's conditions fail, the position is anything.
                return reapply(op, [clip(self.value(op.operands[0], point), 0, len(op.table) - 1)])
            case act.ElementwiseOp():
                return reapply(op, [self.value(operand, point) for operand in op.operands])
            case stage.ReadOp():
                if (when := point.undecided(op.when)) is None:
                    return constant(self.builder, 0, element_of(op.result.type))
                address, *conditions = self.resolve((op.at, *when), op.indices, point)
                return self.load(op.array, address, (*conditions, *point.limits))
            case stage.GuardOp():
                if (when := point.undecided(op.when)) is None:
                    return constant(self.builder, False, BOOL)
                return self.mask(self.resolve(when, op.indices, point))
            case stage.PositionOp():
                return self.indices.value(self.resolve(op.expressions, op.indices, point)[0])
            case _:
                raise OpError(op, f"{op.name} cannot stand in a stage's body")

    def fold(self, op: stage.FoldOp, point: Point) -> Term:
        value = yielded(op.body)[0]
        accumulator = Accumulator(op.kind, element_of(value.type), op.widens)

        def along(position: int, inner: Point, state: State) -> State:
            if position == op.rank:
                return accumulator.step(state, self.value(value, inner))

            def step(index: Expr, carried: State) -> State:
                moved = Point(inner.axes | {Axis.at(position): index}, dict(inner.known))
                return along(position + 1, moved, carried)

            return self.loop(ZERO, op.over[position - len(op.domain)], step, state)

        total = accumulator.finish(along(len(op.domain), point, accumulator.start(self.builder)))
        return total.cast(element_of(op.target.type))
