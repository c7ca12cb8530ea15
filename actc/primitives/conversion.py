"""Casts among floats, integers and booleans."""

from __future__ import annotations

from actc.dialects.types import BF16, BOOL, F32, F64, I32, I64, U16, U32, U64, Element
from actc.primitives.arithmetic import bits, select
from actc.primitives.record import define
from actc.primitives.term import Term, constant

define("cast", 1, "cast", "The value as another type", pullbacks=[lambda ct, x, y: ct.cast(x.element)])


def expand_cast(x: Term, to: Element) -> Term | None:
    """A cast as simpler ones, or None for those that targets have."""
    source = x.element
    if source is BOOL:
        inner = F32 if to.is_narrow_float else I32 if to.bits < 32 else to
        return select(x, constant(x.builder, 1, inner), 0).cast(to)
    if source is BF16:
        return (x.bitcast(U16).cast(U32) << 16).bitcast(F32).cast(to)
    if source.bits < 32 and to is not (step := F32 if source.is_float else I32):
        return x.cast(step).cast(to)
    if to is BOOL:
        return x.differs(0)
    if to.is_narrow_float and source is not F32:
        return _round_to_odd(x.cast(F64)).cast(to)
    if to is BF16:
        pattern = bits(x)
        rounded = select(x.differs(x), pattern | 0x400000, pattern + (pattern >> 16 & 1) + 0x7FFF)
        return (rounded >> 16).cast(U16).bitcast(BF16)
    if to.is_integer and to.bits < 32 and source is not I32:
        return x.cast(I32).cast(to)
    if source.is_integer and to.is_integer and min(source.bits, to.bits) >= 32:
        if source.bits == to.bits:
            return x.bitcast(to)
        if U64 in (source, to) or to is U32:
            return x.cast(I32 if source is I64 else I64).cast(to)
    if source.is_float and to is U32:
        return x.cast(I64).cast(to)
    return None


def _round_to_odd(x: Term) -> Term:
    """A float64 as a float32 that rounds to 16 bits as the float64 would (Boldo and Melquiond)."""
    near = x.cast(F32)
    back = near.cast(F64)
    pattern = select(abs(back) > abs(x), bits(near) - 1, bits(near))
    return select(back.differs(x), pattern | 1, pattern).bitcast(F32)
