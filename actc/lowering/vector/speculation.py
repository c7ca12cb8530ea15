"""Finds the guards against NaN that a main loop can do without.

`act.scale` is a product with four more instructions, which matter only where the plain product is
NaN. If that NaN would show in what the step stores or yields, the main loop multiplies plainly and
tests those values once. On a NaN it leaves the rest to the tail loop, which has the guards.
A running maximum or minimum drops its guard in the same way.
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue, Use

from actc.dialects import act, vec
from actc.dialects.base import yielded
from actc.dialects.types import element_of

EXPANDED_LATE = ("scale", "negative")
"""`expand-math` leaves these to `vectorize`, since a NaN cannot be followed through their bits."""
_ALWAYS_PASSES_NAN = ("negative", "add", "subtract", "multiply", "divide", "fma")
_PASSES_NAN = (*_ALWAYS_PASSES_NAN, "scale", "select", "cast")
_UNGUARDED = {"maximum": "larger", "minimum": "smaller"}


def _reached(use: Use) -> list[SSAValue] | None:
    """The values that a NaN makes NaN, if it touches them at all. None if it may do anything else."""
    op = use.operation
    if isinstance(op, act.ElementwiseOp):
        passes = op.primitive in _PASSES_NAN and element_of(op.result.type).bits >= 32
        return [op.result] if passes and element_of(op.result.type).is_float else None
    loop = op.parent_op()
    if isinstance(op, scf.YieldOp) and isinstance(loop, scf.ForOp):
        return [loop.results[use.index], loop.body.block.args[1 + use.index]]
    return None


@dataclass
class Speculation:
    test_before: Operation
    """The body's first store, or its end."""
    unguarded: set[Operation]
    watched: list[SSAValue]
    kinds: list[str]
    """The primitives that combine the loop's results."""

    @staticmethod
    def of(loop: vec.LoopOp) -> Speculation | None:
        ops = list(loop.body.ops)
        stores = (at for at, op in enumerate(ops) if any(isinstance(o, vec.WriteOp) for o in op.walk()))
        first = next(stores, len(ops) - 1)
        early = dict.fromkeys(inner for op in ops[:first] for inner in op.walk())
        scales = (op for op in early if isinstance(op, act.ElementwiseOp) and op.primitive == "scale")
        unguarded = {op: ends for op in scales if (ends := _ends(op.result, early)) is not None}
        watched, kinds = [value for ends in unguarded.values() for value in ends], list(loop.kinds)
        for at, value in enumerate(yielded(loop.body)):
            if kinds[at] in _UNGUARDED and element_of(value.type).is_float and value.owner in early:
                kinds[at] = _UNGUARDED[kinds[at]]
                watched.append(value)
        distinct = dict.fromkeys(watched)
        needed = [value for value in distinct if not _spoils_any(value, distinct)]
        return Speculation(ops[first], set(unguarded), needed, kinds) if needed else None


def _spoils_any(value: SSAValue, others: Container[SSAValue]) -> bool:
    """Whether a NaN in the value is sure to be one in another, which the next op computes from it."""
    users = (use.operation for use in value.uses)
    return any(
        isinstance(op, act.ElementwiseOp) and op.primitive in _ALWAYS_PASSES_NAN and op.result in others
        for op in users
    )


def _ends(start: SSAValue, early: Container[Operation]) -> list[SSAValue] | None:
    """Where a NaN in `start` shows after the early ops, or None if one of them could hide it."""
    values, ends = [start], list[SSAValue]()
    for value in values:
        for use in value.uses:
            if use.operation not in early:
                ends.append(value)
            elif (reached := _reached(use)) is None:
                return None
            else:
                values += [new for new in reached if new not in values]
    return ends
