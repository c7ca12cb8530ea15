"""A count is an integer argument that a program uses as a size. One bound kernel serves many values of it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import takewhile

from actc.dialects.symbolic import Expr, expr, symbol
from actc.frontend.numpy.numbers import LARGEST_COUNT

_NEIGHBOURS = 32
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


def _near_now(claim: Expr, sizes: dict[str, int]) -> Iterator[Expr]:
    """Linear claims that imply one that is not. With one count, they allow the neighbours for which it holds."""
    if len(claim.symbols) != 1 or not claim.symbols <= sizes.keys():
        yield from _as_now([claim], sizes)
        return
    (name,) = claim.symbols
    for way in (1, -1):
        tried = (sizes[name] + way * distance for distance in range(1, _NEIGHBOURS + 1))
        reach = sum(1 for _ in takewhile(lambda value: claim.evaluate({name: value}) >= 0, tried))
        yield reach - way * (symbol(name) - sizes[name])


def limits(
    counts: Collection[str], claims: Iterable[Expr], lengths: Iterable[Expr], sizes: dict[str, int]
) -> list[list[int]]:
    """For each claim on the counts, its constant and its factor for each count, in their order.

    A count must keep its value if it is in the `lengths` of a result."""
    names, now = list(counts), {name: sizes[name] for name in counts}
    others = {name: expr(size) for name, size in sizes.items() if name not in counts}
    on_counts = [claim.substitute(others) for claim in claims if not claim.symbols.isdisjoint(counts)]
    on_counts += [claim for name in names for claim in (symbol(name), LARGEST_COUNT - 1 - symbol(name))]
    curved = [claim for claim in dict.fromkeys(on_counts) if not _as_row(claim, names)]
    on_counts += [*_as_now(lengths, now), *(bound for claim in curved for bound in _near_now(claim, now))]
    return [row for claim in dict.fromkeys(on_counts) if (row := _as_row(claim, names))]
