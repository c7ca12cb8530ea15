"""Emits scalar code: elements, their loads and stores, and single loops."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce

from xdsl.ir import SSAValue

from actc.dialects import vec
from actc.dialects.builder import Builder
from actc.dialects.symbolic import ZERO, Expr, Shape, expr, is_operand
from actc.dialects.types import BOOL, I64
from actc.lowering.accumulators import Accumulator
from actc.lowering.elements import Buffer, Node
from actc.lowering.indices import Indices
from actc.primitives import term
from actc.primitives.arithmetic import select
from actc.primitives.piecewise import clip
from actc.primitives.term import Term, apply, constant, terms, values_of

State = list[Term]


@dataclass
class Point:
    """Values for the index variables, and the nodes that have been emitted for those values."""

    variables: dict[str, Expr]
    known: dict[Node, Term] = field(default_factory=dict[Node, Term])

    def at(self, **variables: Expr) -> Point:
        return Point(self.variables | variables)


class Emitter:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.indices = Indices(builder)
        self.places: dict[Buffer, tuple[Term, Expr]] = {}
        self.steady: tuple[int, object] = (0, None)
        """The depth at which the current nest starts, and a token for it."""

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
            bounds, state, lambda index, *carried: body(self.indices.name(index), list(carried)) or []
        )

    def vector_loop(
        self, count: Expr, body: Callable[[Expr], State | None], kinds: Sequence[str] = (), lanes: int = 0
    ) -> State:
        yielded: State = []

        def inside(arguments: Sequence[SSAValue]) -> list[SSAValue]:
            yielded.extend(body(self.indices.name(Term(self.builder, arguments[0]))) or [])
            return values_of(yielded)

        bounds = values_of([self.indices.value(0), self.indices.value(count)])
        region = self.builder.region([I64.type], inside)
        properties = vec.LoopOp.encode(kinds=tuple(kinds), lanes=lanes)
        types = [value.value.type for value in yielded]
        return terms(self.builder, self.builder.insert(vec.LoopOp, bounds, types, properties, [region]))

    def resolve(self, exprs: Shape, data: Sequence[Node], point: Point) -> Shape:
        values = {f"v{node.number}": self.indices.name(self.value(node, point), "v") for node in data}
        return tuple(value.substitute(point.variables | values) for value in exprs)

    def mask(self, conditions: Shape) -> Term:
        tests = (self.indices.value(condition) >= 0 for condition in conditions)
        return reduce(operator.and_, tests, constant(self.builder, True, BOOL))

    def _access(
        self, buffer: Buffer, address: Expr, conditions: Shape, point: Point
    ) -> tuple[list[Term], Expr]:
        while buffer not in self.places:
            assert buffer.parent
            buffer, address = buffer.parent, address + buffer.offset.substitute(point.variables)
        memory, offset = self.places[buffer]
        mask = self.mask(conditions)
        from_data = Expr({m: c for m, c in address.terms if any(map(is_operand, Expr({m: 1}).symbols))})
        if from_data != 0:  # An index that failed its test may be anything, so it is not used.
            address = address - from_data + self.indices.name(select(mask, self.indices.value(from_data), 0))
        operands, (at,) = self.indices.operands(address + offset)
        return [memory, mask, *operands], at

    def load(
        self, buffer: Buffer, address: Expr, point: Point, conditions: Shape = (), steady: bool = True
    ) -> Term:
        """`steady` says that the current nest does not write the buffer."""
        operands, at = self._access(buffer, address, conditions, point)
        unchanged = (
            (0, None) if buffer.is_input and not buffer.size.symbols and at.is_constant else self.steady
        )
        (value,) = self.builder.insert(
            vec.LoadOp,
            values_of(operands),
            [buffer.element.type],
            vec.LoadOp.encode(at=at),
            (),
            unchanged if steady else None,
        )
        return Term(self.builder, value)

    def load_four(self, buffer: Buffer, address: Expr, point: Point) -> list[Term]:
        operands, at = self._access(buffer, address, (), point)
        return terms(
            self.builder,
            self.builder.add(vec.LoadFourOp, values_of(operands), [buffer.element.type] * 4, at=at),
        )

    def store(
        self,
        value: Term,
        buffer: Buffer,
        address: Expr,
        point: Point,
        conditions: Shape = (),
        kind: str = "set",
    ) -> None:
        operands, at = self._access(buffer, address, conditions, point)
        self.builder.add(vec.StoreOp, values_of([value, *operands]), at=at, kind=kind)

    def prefetch(self, buffer: Buffer, address: Expr, point: Point, conditions: Shape) -> None:
        operands, at = self._access(buffer, address, conditions, point)
        self.builder.add(vec.PrefetchOp, values_of(operands), at=at)

    def value(self, node: Node, point: Point) -> Term:
        if node not in point.known:
            point.known[node] = self._compute(node, point)
        return point.known[node]

    def _compute(self, node: Node, point: Point) -> Term:
        if node.kind == "constant":
            return constant(self.builder, node.data, node.element)
        if node.kind == "apply":
            name, table = node.data
            operands = [self.value(child, point) for child in node.children]
            if table:  # Past a loop's end, or where a gather's conditions fail, the position is anything.
                return apply(name, clip(operands[0], 0, len(table) - 1), to=node.element, table=table)
            return apply(name, *operands, to=node.element)
        if node.kind == "fold":
            accumulator = Accumulator(node.data[0], node.element, node.data[2])
            return accumulator.finish(self._fold(node, node.data[1], point, accumulator.start(self.builder)))
        exprs = self.resolve(node.exprs, node.children, point)
        if node.kind == "load":
            return self.load(node.data, exprs[0], point, exprs[1:])
        return self.mask(exprs) if node.kind == "guard" else self.indices.value(exprs[0])

    def _fold(self, node: Node, variables: Sequence[tuple[str, Expr]], point: Point, state: State) -> State:
        if not variables:
            return Accumulator(node.data[0], node.element, node.data[2]).step(
                state, self.value(node.children[0], point)
            )
        (name, extent), *rest = variables

        def step(index: Expr, inner: State) -> State:
            return self._fold(node, rest, Point(point.variables | {name: index}, dict(point.known)), inner)

        return self.loop(ZERO, extent, step, state)
