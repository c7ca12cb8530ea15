"""Checks that the ops of a function read and write only inside their arrays.

The tracer and the passes build maps that do, so this is for IR that comes from text. Each op makes
claims, expressions that must be at least zero. The prover cannot prove every true one, so an op is
rejected only for an example: sizes that the function allows, an index, and data that break a claim.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from operator import add, mul, sub
from typing import TypeGuard

from xdsl.dialects import func
from xdsl.ir import BlockArgument, Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from actc.dialects import act, arr, flow, kernel
from actc.dialects.examples import find_example
from actc.dialects.index_map import in_bounds
from actc.dialects.ranges import Ranges
from actc.dialects.symbolic import (
    Axis,
    Call,
    Expr,
    Shape,
    axes,
    by_axis,
    by_operand,
    expr,
    is_size,
    operand,
    symbol,
)
from actc.dialects.types import element_of, shape_of

_ARITHMETIC: dict[str, Callable[[Expr, Expr], Expr]] = {
    "add": add,
    "subtract": sub,
    "multiply": mul,
    "minimum": partial(Call.of, "min"),
    "maximum": partial(Call.of, "max"),
}
_DEEPEST_INDEX = 5
"""How many ops an index is followed back through, which bounds the size of its expression."""


@dataclass(frozen=True)
class _Claim:
    """At each point of `domain` where the `conditions` hold, `value` is at least zero."""

    value: Expr
    fault: str
    domain: Shape = ()
    conditions: Shape = ()


class _Indices:
    """The elements of integer arrays as expressions. What may be any number is an operand's symbol."""

    def __init__(self, operands: Sequence[SSAValue], point: Shape) -> None:
        self._symbols: dict[tuple[SSAValue, Shape], Expr] = {}
        self._reserved = {(value, point): operand(at) for at, value in enumerate(operands)}
        self._first_free = len(operands)
        self.depends_on_computed_data = False
        """Whether a symbol stands for a result that is not followed, and so may not be any number."""

    def element(self, value: SSAValue, point: Shape, depth: int = _DEEPEST_INDEX) -> Expr:
        op, at_point = value.owner, by_axis(point)
        if isinstance(op, act.ConstantOp):
            return expr(int(op.value))
        if isinstance(op, arr.IotaOp):
            return op.value.substitute(at_point)
        if depth and isinstance(op, arr.GatherOp) and len(op.operands) == 1 and not op.map.conditions:
            source = tuple(result.substitute(at_point) for result in op.map.results)
            return self.element(op.operands[0], source, depth - 1)
        if depth and isinstance(op, act.ElementwiseOp) and op.primitive in _ARITHMETIC:
            return _ARITHMETIC[op.primitive](*(self.element(x, point, depth - 1) for x in op.operands))
        self.depends_on_computed_data |= not _is_callers_data(value)
        fresh = self._reserved.get((value, point), operand(self._first_free + len(self._symbols)))
        number = self._symbols.setdefault((value, point if shape_of(value.type) else ()), fresh)
        if _is_cast(op) and (narrow := element_of(op.operands[0].type)).bits < 64 and not narrow.is_float:
            low, high = map(expr, narrow.limits)
            return Call.of("max", low, Call.of("min", high, number))
        return number


def _is_cast(op: object) -> TypeGuard[act.ElementwiseOp]:
    return isinstance(op, act.ElementwiseOp) and op.primitive == "cast"


def _is_callers_data(value: SSAValue) -> bool:
    """Whether the value is an argument of the function, perhaps cast or sliced by a loop."""
    if not isinstance(value, BlockArgument):
        return _is_cast(op := value.owner) and _is_callers_data(op.operands[0])
    holder = value.block.parent_op()
    if isinstance(holder, arr.SteppingOp):
        return _is_callers_data(holder.operands[value.index])
    return isinstance(holder, func.FuncOp)


def _map_claims(
    op: arr.GatherOp | arr.ScatterOp, domain: Shape, operands: Sequence[SSAValue]
) -> Iterator[_Claim]:
    """A map must bound every index operand that is not a plain expression, however it was computed."""
    point = axes(len(domain))
    indices = _Indices(operands, point)
    values = by_operand(indices.element(value, point) for value in operands)
    conditions = tuple(condition.substitute(values) for condition in op.map.conditions)
    for at, (index, size) in enumerate(zip(op.map.results, shape_of(op.operands[0].type), strict=True)):
        for bound in in_bounds(index, size):
            fault = f"goes out of bounds on axis {at}, of size {size}, unless its map has `if {bound} >= 0`"
            yield _Claim(bound.substitute(values), fault, domain, conditions)


def _lookup_claims(op: act.LookupOp) -> Iterator[_Claim]:
    """A lookup has no conditions, so a position that is computed from data is taken on trust."""
    domain = shape_of(op.result.type)
    point = axes(len(domain))
    indices = _Indices(op.operands, point)
    position = indices.element(op.operands[0], point)
    if not indices.depends_on_computed_data:
        for bound in in_bounds(position, expr(len(op.table))):
            yield _Claim(bound, f"goes out of bounds of its table of {len(op.table)} entries", domain)


def _claims(op: Operation) -> Iterator[_Claim]:
    for size in (size for type in op.result_types for size in shape_of(type)):
        yield _Claim(size, f"has a negative size, {size}, unless act.requires rules that out")
    if isinstance(op, arr.GatherOp):
        yield from _map_claims(op, shape_of(op.result.type), op.operands[1:])
    elif isinstance(op, arr.ScatterOp):
        yield from _map_claims(op, shape_of(op.operands[1].type), op.operands[2:])
    elif isinstance(op, act.LookupOp) and op.operands[0].type.name != "vector":
        yield from _lookup_claims(op)


def _assumptions(op: Operation) -> Shape:
    """What holds of the sizes whenever the op runs."""
    parent = op.parent_op()
    if isinstance(parent, func.FuncOp):
        return _assumptions_of_function(parent)
    around = _assumptions(parent) if parent else ()
    if isinstance(parent, flow.LoopOp):
        return (*around, parent.length - 1 - symbol(parent.step))
    return (*around, parent.length - 1) if isinstance(parent, arr.SteppingOp) else around


def _assumptions_of_function(function: func.FuncOp) -> Shape:
    """A function that is only called also has the assumptions of the module's kernels."""
    holders = [function]
    if not kernel.is_public(function) and function.parent:
        holders += [op for op in function.parent.ops if isinstance(op, func.FuncOp) and kernel.is_public(op)]
    sizes = (size for holder in holders for type in holder.function_type.inputs for size in shape_of(type))
    required = (claim for holder in holders for claim in kernel.attribute(holder, "requires"))
    return tuple(fact for fact in dict.fromkeys((*sizes, *required)) if not fact.is_constant)


def _connected(facts: Sequence[Expr], others: Sequence[Expr]) -> list[Expr]:
    """The facts, and those of the others that share a symbol with them, directly or not."""
    found, rest = list(facts), list(others)
    for fact in found:
        found += [other for other in rest if other.symbols & fact.symbols]
        rest = [other for other in rest if not other.symbols & fact.symbols]
    return found


@lru_cache(maxsize=1024)
def _counterexample(claim: _Claim, assumptions: Shape) -> dict[str, int] | None:
    ranges, known = Ranges.of(claim.domain), (*claim.conditions, *assumptions)
    if ranges.nonnegative(claim.value) or any(ranges.nonnegative(claim.value - fact) for fact in known):
        return None
    inside = [
        bound
        for index, size in zip(axes(len(claim.domain)), claim.domain, strict=True)
        for bound in (*in_bounds(index, size), size - 1)
    ]
    facts = _connected([-1 - claim.value, *claim.conditions, *inside], assumptions)
    symbols = {name for fact in facts for name in fact.symbols}
    names = sorted(symbols, key=lambda name: (not is_size(name), not isinstance(name, Axis), name))
    return find_example([*facts, *(symbol(name) for name in names if is_size(name))], names)


def _rests_on_data(op: Operation, known: dict[Operation, bool]) -> bool:
    """Whether a size from data, or a check that guards, comes before the op. Such ops are trusted."""
    passed: list[Operation] = []
    earlier: Operation | None = op
    while earlier and earlier not in known and not flow.is_barrier(earlier):
        passed.append(earlier)
        earlier = earlier.prev_op or earlier.parent_op()
        earlier = None if isinstance(earlier, func.FuncOp) else earlier
    answer = earlier is not None and known.get(earlier, True)
    known.update(dict.fromkeys(passed, answer))
    return answer


def check(op: Operation, trusted: dict[Operation, bool]) -> None:
    """Raise `VerifyException`, with an example, if a well-formed op can leave an array.

    `trusted` is empty at first, and the same for all ops of a module."""
    if _rests_on_data(op, trusted):
        return
    for claim in _claims(op):
        if claim.value.is_constant and claim.value.offset >= 0:
            continue
        example = _counterexample(claim, _assumptions(op))
        if example is not None:
            where = ", ".join(f"{name} = {number}" for name, number in example.items())
            raise VerifyException(f"{op.name} {claim.fault}" + (f" (at {where})" if where else ""))
