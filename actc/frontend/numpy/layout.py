"""What NumPy's `order` arguments mean. A kernel's arrays have no layout, but NumPy's answers depend on it."""

from __future__ import annotations

from typing import Any

from actc.frontend.tracing.trace import located, refuse
from actc.frontend.tracing.traced import Order, Traced


def _letter(order: Any, default: str) -> str:
    if order is not None and type(order) is not str:
        raise TypeError(located(f"order must be str, not {type(order).__name__}"))
    letter = default if order is None else order.upper()
    if letter not in ("C", "F", "A", "K"):
        raise ValueError(located(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})"))
    return letter


def is_line(x: Traced) -> bool:
    """Whether it has at most one long axis, or no elements, so that all layouts are alike."""
    return sum(size != 1 for size in x.dims) < 2 or any(size == 0 for size in x.dims)


def new_order(order: Any, like: Traced) -> Order | None:
    """The layout of a new array that is made like another."""
    letter = _letter(order, "K")
    if is_line(like) or letter == "C":
        return Order.C
    return Order.F if letter == "F" else like.order


def reading_order(order: Any, x: Traced) -> Order:
    """The order in which `reshape` and `ravel` go through an array's elements."""
    letter = _letter(order, "C")
    if letter in ("C", "F"):
        return Order(letter)
    found = new_order(letter, x) or Order.C
    if found is Order.UNKNOWN:
        raise refuse(
            f"order={order!r} depends on how NumPy would lay this array out, which actc does not know.",
            'Pass order="C" or order="F".',
        )
    return found


def reversed_order(x: Traced) -> Order:
    """The layout of `x.T`."""
    if is_line(x):
        return x.order or Order.C
    return Order.F if x.is_row_major else Order.C if x.order is Order.F else Order.UNKNOWN
