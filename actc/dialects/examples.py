"""Looks for integers that make some expressions all at least zero.

Where `Ranges` proves a claim, this refutes one. It too is incomplete, but what it finds is certain.

It gives the symbols values one at a time, each among those near a place where some expression
changes sign, since that is where an index leaves its array. At a dead end it starts again.
"""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from functools import cache

from actc.dialects.symbolic import Call, Expr

_ATTEMPTS = 200
_SMALL = range(4)
_FAR = 1 << 20


def _constants(value: Expr) -> Iterator[int]:
    yield from (abs(coefficient) for _, coefficient in value.terms)
    for atom in value.atoms():
        if isinstance(atom, Call):
            yield from _constants(atom.left)
            yield from _constants(atom.right)


def _turning_points(value: Expr, name: str, chosen: dict[str, int]) -> Iterator[int]:
    """Where `value` may change sign or jump as `name` grows. Symbols still to be chosen count as 0."""
    yield from _constants(value)
    others = dict.fromkeys(value.symbols, 0) | chosen
    start, far = (value.evaluate(others | {name: at}) for at in (0, _FAR))
    if far != start:
        yield -start * _FAR // (far - start)


def _candidates(facts: Sequence[Expr], name: str, chosen: dict[str, int]) -> list[int]:
    """In ascending order, values for `name` that keep every fact which they would decide."""
    relevant = [fact for fact in facts if name in fact.symbols]
    points = {point for fact in relevant for point in _turning_points(fact, name, chosen)}
    nearby = {point + step for point in points for step in (-1, 0, 1)}
    decided = [fact for fact in relevant if fact.symbols <= {name, *chosen}]
    return [
        number
        for number in sorted({*_SMALL, *nearby})
        if all(fact.evaluate(chosen | {name: number}) >= 0 for fact in decided)
    ]


def find_example(facts: Sequence[Expr], names: Sequence[str]) -> dict[str, int] | None:
    """Values of the facts' symbols, `names`, for which every fact is at least zero.

    A name should come after those that its range depends on.
    """
    if any(fact.is_constant and fact.offset < 0 for fact in facts):
        return None

    @cache
    def candidates_after(numbers: tuple[int, ...]) -> list[int]:
        return _candidates(facts, names[len(numbers)], dict(zip(names, numbers, strict=False)))

    chooser = random.Random(0)
    for attempt in range(_ATTEMPTS):
        numbers: tuple[int, ...] = ()
        while len(numbers) < len(names) and (found := candidates_after(numbers)):
            # The first attempt gives the plainest example. The others favour the ends of a range.
            plainest, anywhere = min(found, key=abs), chooser.choice(found)
            numbers += (chooser.choice([found[0], found[-1], anywhere]) if attempt else plainest,)
        if len(numbers) == len(names):
            return dict(zip(names, numbers, strict=True))
    return None
