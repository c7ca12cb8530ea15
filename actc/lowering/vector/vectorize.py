"""Runs the steps of each `vec.loop` as lanes: a main loop, then the same body under a mask.

A value that is the same in every lane stays a scalar, and an index that grows evenly from lane to
lane stays an expression, so that its loads are contiguous or strided rather than gathered.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects import func, scf
from xdsl.ir import Attribute, Operation, SSAValue

from actc.dialects import act, kernel, vec
from actc.dialects.builder import Builder
from actc.dialects.kernel import Level
from actc.dialects.symbolic import ONE, Axis, Expr, by_operand, expr, operand, symbol
from actc.dialects.types import BOOL, I32, I64, Element, element_of, lanes_of, vector_type
from actc.errors import CompileError
from actc.lowering.loops.indices import Datum, Indices
from actc.lowering.loops.prefetch import CACHE_LINE
from actc.lowering.targets import find_target
from actc.lowering.vector.ordering import finish_short_chains_first
from actc.lowering.vector.speculation import EXPANDED_LATE, Speculation
from actc.passes.rewriter import FunctionPass, Rewriter, body_ops, rebuild
from actc.primitives import term
from actc.primitives.arithmetic import fma, select
from actc.primitives.arrays import neutral
from actc.primitives.record import PRIMITIVES
from actc.primitives.term import Term, apply, constant, terms, values_of

REDUCTION_LANES = 32
"""The same on every target, since the order of a sum depends on it."""
_LANE = Axis.at(0)
"""The number of a lane, which is the one axis of a vector."""
_FAR_INDEX = 1 << 30
_SHORT_BODY = 12
_FOURFOLD_CHAIN, _TWOFOLD_CHAIN = 64, 200
"""The most operations for each interleaving. One on 64 bits takes two registers, and counts twice."""
_LONG_BODY = 300
"""A longer body is emitted once, masked, rather than twice."""
_LARGE_FUNCTION = 6000
"""With more ops than this, so is every body but the shortest, to keep the C compiler quick."""


def _is_vector(value: Term) -> bool:
    return lanes_of(value.value.type) > 0


def _splat(value: Term, lanes: int) -> Term:
    if _is_vector(value):
        return value
    return Term(
        value.builder, value.builder.add(vec.SplatOp, [value.value], [vector_type(value.element, lanes)])[0]
    )


def _expanded(name: str, *operands: Term) -> Term:
    expand = PRIMITIVES[name].expand
    result = expand(*operands) if expand else None
    return apply(name, *operands) if result is None else result


class _Expanding(Rewriter):
    def copy(self, op: Operation, operands: list[Term]) -> Sequence[Term]:
        if isinstance(op, act.ElementwiseOp) and op.primitive in EXPANDED_LATE:
            return [_expanded(op.primitive, *operands)]
        return super().copy(op, operands)


class _Lanes(_Expanding):
    """Rewrites one loop body for `lanes` steps at once."""

    def __init__(self, outer: Rewriter, lanes: int, mask: Term, speculation: Speculation | None) -> None:
        super().__init__(outer.builder)
        self.outer, self.lanes, self.mask, self.speculation = outer, lanes, mask, speculation
        self.indices = Indices(self.builder)
        self.linear: dict[SSAValue, Expr] = {}

    def term(self, value: SSAValue) -> Term:
        if value in self.linear:
            return self.index(self.linear[value])
        return self.values[value] if value in self.values else self.outer.term(value)

    def vector(self, element: Element) -> list[Attribute]:
        return [vector_type(element, self.lanes)]

    def expression(self, value: Expr, indices: Sequence[SSAValue]) -> Expr:
        values = (self.linear[at] if at in self.linear else self.name(self.term(at)) for at in indices)
        return value.substitute(by_operand(values))

    def name(self, index: Term) -> Expr:
        return self.indices.datum(index) if _is_vector(index) else self.indices.counter(index)

    def stride(self, value: Expr) -> Expr | None:
        return None if value.positions(Datum) else value.stride(_LANE)

    def index(self, value: Expr) -> Term:
        stride = self.stride(value)
        if stride == 0:
            return self.indices.value(value)
        if stride is None:
            return self.indices.wrapping(value.substitute({_LANE: self.name(self.index(symbol(_LANE)))}))
        operands, (start, step) = self.indices.operands(value.split(_LANE)[1], stride)
        return Term(
            self.builder,
            self.builder.add(vec.IndexOp, values_of(operands), self.vector(I64), value=start, stride=step)[0],
        )

    def test_if_due(self, op: Operation | None) -> None:
        if self.speculation and op is self.speculation.test_before:
            sums: dict[Element, Term] = {}
            for value in map(self.term, self.speculation.watched):
                sums[value.element] = sums[value.element] + value if value.element in sums else value
            for total in sums.values():
                self.builder.add(vec.LeaveOp, [total.value])

    def visit(self, op: Operation) -> None:
        self.builder.location = op.location
        self.test_if_due(op)
        if isinstance(op, vec.IndexOp):
            self.linear[op.result] = self.expression(op.value, op.operands)
        elif isinstance(op, act.ElementwiseOp) and (narrow := self.in_32_bits(op)) is not None:
            self.values[op.result] = narrow
        elif isinstance(op, vec.PrefetchOp):
            self.prefetch(op)
        elif isinstance(op, vec.AccessOp):
            self.access(op)
        else:
            super().visit(op)

    def in_32_bits(self, op: act.ElementwiseOp) -> Term | None:
        """A comparison or a cast of an index that grows evenly, in half as many registers."""
        is_cast = op.primitive == "cast" and element_of(op.result.type) is I32
        if (
            not is_cast
            and op.primitive not in ("less", "less_equal")
            or self.linear.keys().isdisjoint(op.operands)
        ):
            return None
        sides: list[Expr] = []
        for side in op.operands:
            known = act.constant_of(side)
            if side not in self.linear and not (isinstance(known, int) and abs(known) < _FAR_INDEX):
                return None
            sides.append(expr(known) if isinstance(known, int) else self.linear[side])
        value = sides[0] if is_cast else sides[0] - sides[1]
        stride = self.stride(value)
        if stride is None or not stride.is_constant or not 0 < abs(stride.offset) * self.lanes < _FAR_INDEX:
            return None
        first = self.indices.value(value.split(_LANE)[1])
        if not is_cast:
            first = apply("smaller", apply("larger", first, -_FAR_INDEX), _FAR_INDEX)
        narrow = self.index(stride * symbol(_LANE)).cast(I32) + first.cast(I32)
        return narrow if is_cast else apply(op.primitive, narrow, 0)

    def prefetch(self, op: vec.PrefetchOp) -> None:
        """One for each cache line of a contiguous run, or for all lanes. Tails, and other strides, go without."""
        memory, address = self.term(op.operands[0]), self.expression(op.at, op.operands[2:])
        if (stride := self.stride(address)) in (0, 1) and self.mask.constant:
            for lane in range(0, self.lanes if stride == 1 else 1, CACHE_LINE // memory.element.size):
                operands, (at,) = self.indices.operands(address.substitute({_LANE: expr(lane)}))
                self.builder.add(vec.PrefetchOp, values_of([memory, self.mask, *operands]), at=at)

    def access(self, op: vec.AccessOp) -> None:
        stored = [self.term(value) for value in op.stored] if isinstance(op, vec.WriteOp) else []
        buffer, own_mask, *indices = op.operands[len(stored) :]
        memory, mask, address = self.term(buffer), self.term(own_mask), self.expression(op.at, indices)
        stride = self.stride(address)
        uniform = stride == 0 and not stored and not _is_vector(mask)
        if stride is None:
            operands, (at, stride) = [self.index(address)], (operand(0), ONE)
        else:
            operands, (at, stride) = self.indices.operands(
                address.split(_LANE)[1], ONE if uniform else stride
            )
        rest = values_of([memory, mask if uniform else mask & self.mask, *operands])
        if stored:
            properties = op.properties | op.encode(at=at, stride=stride)
            self.builder.insert(type(op), [*values_of(self.widened(stored)), *rest], (), properties)
        else:
            types = op.result_types if uniform else self.vector(memory.element) * len(op.results)
            loaded = self.builder.add(type(op), rest, types, at=at, stride=stride)
            self.values.update(zip(op.results, terms(self.builder, loaded), strict=True))

    def widened(self, values: Sequence[Term]) -> list[Term]:
        return [_splat(value, self.lanes) for value in values]

    def rewrite(self, op: Operation, operands: list[Term]) -> Sequence[Term]:
        if self.speculation and op in self.speculation.unguarded:
            return [fma(*operands, 0.0)]  # The sum turns -0.0 into 0.0, as the guards would.
        if isinstance(op, scf.ForOp):
            if any(map(_is_vector, operands[:3])):
                raise CompileError("a loop inside vec.loop must have the same bounds in every lane")
            bounds = (operands[0], operands[1], operands[2])
            return term.loop(
                bounds,
                self.widened(operands[3:]),
                lambda *inner: self.widened(self.inline(op.body.block, inner)),
            )
        if isinstance(op, act.RareOp) and any(map(_is_vector, operands)):
            condition, *rest = self.widened(operands)
            count = len(op.results)
            return term.rarely(
                condition,
                rest[:count],
                lambda *inner: self.widened(self.inline(op.body, inner)),
                *rest[count:],
            )
        if op.regions and not isinstance(op, act.RareOp):
            raise CompileError(f"{op.name} cannot stand inside vec.loop")
        return self.copy(op, operands)


def _interleaving(op: vec.LoopOp, registers: int | None) -> int:
    """How many of a loop's `registers` to work on at once, to hide the latency of a long chain."""
    ops = body_ops(op.body)
    work = [
        inner.result for inner in ops if isinstance(inner, act.ElementwiseOp) and inner.primitive != "bitcast"
    ]
    length = sum(1 + (element_of(value.type).bits > 32) for value in work)
    would_spill = length > _FOURFOLD_CHAIN or any(isinstance(inner, act.RareOp) for inner in ops)
    wanted = 1 if length > _TWOFOLD_CHAIN else 2 if would_spill else 4
    return wanted if registers is None else min(wanted, 1 << max(registers // 2, 1).bit_length() - 1)


def _multiple_below(count: Term, step: int) -> Term:
    if count.constant is not None:
        return count.like(count.constant // step * step)
    return count & -step if step.bit_count() == 1 else apply("floor_divide", count, step) * step


class _Vectorizer(_Expanding):
    def __init__(self, builder: Builder, register: int, longest: int, is_minor: bool) -> None:
        super().__init__(builder)
        self.register, self.longest, self.is_minor = register, longest, is_minor

    def rewrite(self, op: Operation, operands: list[Term]) -> Sequence[Term]:
        if not isinstance(op, vec.LoopOp):
            return self.copy(op, operands)
        begin, end = operands
        if not op.kinds and (op.lanes or self.register) == 1:
            if begin.constant == 0 and end.constant == 1:
                return self.inline(op.body, [begin])
            return term.loop((begin, end, 1), [], lambda index: self.inline(op.body, [index]))
        count = (end - begin).constant
        main, tail = self.lanes_for(op, count)
        elements = (Term(self.builder, result).element for result in op.results)
        totals = [
            _splat(constant(self.builder, neutral(kind, element), element), main)
            for kind, element in zip(op.kinds, elements, strict=True)
        ]
        long = sum(1 for _ in op.walk()) > self.longest and not op.lanes
        middle = begin if long else begin + _multiple_below(end - begin, main)
        if not long:
            finish_short_chains_first(op.body)
        speculation = None if op.lanes else Speculation.of(op)
        reached, *totals = self.strip(op, begin, middle, main, False, totals, speculation)
        ragged = count is None or count % tail != 0
        if op.kinds and speculation and count and ragged and len(body_ops(op.body)) <= _SHORT_BODY:
            # With a loop of its own for what follows a NaN, the tail's mask is a constant.
            reached, *totals = self.strip(op, reached, middle, main, False, totals, None)
        _, *totals = self.strip(op, reached, end, tail, ragged, totals, None)
        return [
            Term(
                self.builder, self.builder.add(vec.CombineLanesOp, [total.value], [result.type], kind=kind)[0]
            )
            for total, result, kind in zip(totals, op.results, op.kinds, strict=True)
        ]

    def lanes_for(self, op: vec.LoopOp, count: int | None) -> tuple[int, int]:
        """In a step of the main loop, and in one of the tail."""
        register = self.register
        if op.kinds:
            least = max(register, 2)
            # Any order will do for integers, and these take many registers.
            lanes = least if all(type == I64.type for type in op.result_types) else REDUCTION_LANES
            while count is not None and lanes // 2 >= max(count, least):
                lanes //= 2  # The lanes left out would hold only the neutral value.
            return lanes, lanes
        if op.lanes:
            lanes = max(op.lanes, register)
            if count:  # No more registers than it fills.
                lanes = min(lanes, -(-count // register) * register)
            return lanes, lanes
        if self.is_minor:
            return register, register
        return register * _interleaving(op, count and count // register), register

    def strip(
        self,
        op: vec.LoopOp,
        begin: Term,
        end: Term,
        lanes: int,
        masked: bool,
        totals: list[Term],
        speculation: Speculation | None,
    ) -> list[Term]:
        """The first step that is left to do, and then the totals."""

        def step(index: Term, *carried: Term) -> list[Term]:
            mask = constant(self.builder, True, BOOL)
            if masked:
                (first,) = self.builder.add(
                    vec.FirstLanesOp, [(end - index).value], [vector_type(BOOL, lanes)]
                )
                mask = Term(self.builder, first)
            body = _Lanes(self, lanes, mask, speculation)
            body.linear[op.body.args[0]] = body.name(index) + symbol(_LANE) * expr(1)
            values = body.inline(op.body, [index])
            body.test_if_due(op.body.last_op)
            kinds = speculation.kinds if speculation else op.kinds
            return [
                _splat(select(mask, _expanded(kind, value, total), total), lanes)
                for kind, value, total in zip(kinds, values, carried, strict=True)
            ]

        span = (end - begin).constant if end.value is not begin.value else 0
        if span is not None and span <= (0 if speculation else lanes):
            return [end, *(step(begin, *totals) if span > 0 else totals)]
        if speculation:
            return term.loop(
                (begin, end, lanes), [begin, *totals], lambda at, _, *rest: [at + lanes, *step(at, *rest)]
            )
        return [end, *term.loop((begin, end, lanes), totals, step)]


def _default_lanes(function: func.FuncOp) -> int:
    assert function.parent
    names = (kernel.attribute(op, "target") for op in function.parent.ops if isinstance(op, func.FuncOp))
    return max([8, *(find_target(name).lanes for name in names if name)])


@dataclass(frozen=True)
class Vectorize(FunctionPass):
    """Turn each `vec.loop` into loops over vectors, for registers of `lanes` 32-bit lanes."""

    name = "vectorize"
    levels = (Level.ARRAYS, Level.LOOPS)
    lanes: int | None = None
    """By default 8, or more if the module's target has more."""

    def run(self, function: func.FuncOp) -> None:
        lanes = _default_lanes(function) if self.lanes is None else self.lanes
        if lanes not in (1, 4, 8, 16):
            raise CompileError(f"lanes must be 1, 4, 8 or 16, not {lanes}")
        is_minor = bool(kernel.attribute(function, "minor"))
        is_large = sum(1 for _ in function.walk()) > _LARGE_FUNCTION
        rebuild(
            function, _Vectorizer, lanes, 0 if is_minor else _SHORT_BODY if is_large else _LONG_BODY, is_minor
        )
