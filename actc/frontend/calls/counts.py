"""A count is an integer argument that a program uses as a size. One bound kernel serves many values of it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence

from actc.dialects.symbolic import Expr, expr, symbol
from actc.frontend.numpy.numbers import LARGEST_COUNT

_LARGEST_FACTOR = 1 << 28
"""So that the shim's sum of products with counts fits in 64 bits."""


def _as_row(claim: Expr, names: Sequence[str]) -> list[int] | None:
    factors = [claim.stride(name) for name in names]
    if not all(x is not None and x.is_constant and abs(x.offset) < _LARGEST_FACTOR for x in factors):
        return None
    return [max(-(1 << 62), min(claim.offset, 1 << 62)), *(x.offset for x in factors if x is not None)]


def _as_now(values: Iterable[Expr], sizes: dict[str, int]) -> Iterator[Expr]:
    """Claims that each size in the values is what it is now."""
    for name in sorted({name for value in values for name in value.symbols if name in sizes}):
        yield from (symbol(name) - sizes[name], sizes[name] - symbol(name))


def limits(
    counts: Collection[str], claims: Iterable[Expr], lengths: Iterable[Expr], sizes: dict[str, int]
) -> list[list[int]]:
    """For each claim on the counts, its constant and its factor for each count, in their order.

    A count must keep its value if it is in the `lengths` of a result, or in a claim that is not linear."""
    names, now = list(counts), {name: sizes[name] for name in counts}
    others = {name: expr(size) for name, size in sizes.items() if name not in counts}
    on_counts = [claim.substitute(others) for claim in claims if not claim.symbols.isdisjoint(counts)]
    on_counts += [claim for name in names for claim in (symbol(name), LARGEST_COUNT - 1 - symbol(name))]
    on_counts += _as_now([*lengths, *(claim for claim in on_counts if not _as_row(claim, names))], now)
    return [row for claim in dict.fromkeys(on_counts) if (row := _as_row(claim, names))]
