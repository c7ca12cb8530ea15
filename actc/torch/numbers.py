"""Python numbers as the operator's `float[]`, with no integer rounded.

The list has each number less its low bits, and then those low bits, which only integers have.
Both parts of a 64-bit integer are exact as floats.
"""

from __future__ import annotations

from collections.abc import Sequence

_LOW_BITS = 2**32


def as_floats(numbers: Sequence[float]) -> list[float]:
    lows = [x % _LOW_BITS if isinstance(x, int) else 0 for x in numbers]
    highs = [x - low if isinstance(x, int) else x for x, low in zip(numbers, lows, strict=True)]
    return [x * 1.0 for x in highs + lows]  # torch.compile keeps a product symbolic, unlike float(x).


def from_floats(floats: Sequence[float], count: int) -> list[float]:
    """The `count` numbers. A list that lacks the low bits stands for itself."""
    numbers = [float(x) for x in floats[:count]]
    for at, low in enumerate(map(float, floats[count:])):
        if low:
            numbers[at] = int(numbers[at]) + int(low)
    return numbers
