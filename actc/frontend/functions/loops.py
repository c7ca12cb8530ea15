"""Traces the two loops, `arr.vmap` and `arr.scan`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from actc.dialects import arr
from actc.dialects.base import yielded
from actc.dialects.symbolic import Expr
from actc.frontend.functions.regions import Writes, inline, read_only, region, values
from actc.frontend.numpy.table import Array, Operand, numpy, rule
from actc.frontend.tracing import trees
from actc.frontend.tracing.operands import as_array, as_axis, common_dtype, converted, lift, same_shape, show
from actc.frontend.tracing.streams import StepNumber
from actc.frontend.tracing.trace import current, located
from actc.frontend.tracing.traced import Traced
from actc.primitives import arrays
from actc.primitives.term import values_of


def _common_length(
    items: Sequence[Traced], what: str, length: Expr | None = None
) -> tuple[Expr, list[Traced]]:
    if not all(item.dims for item in items) or (length is None and not items):
        raise ValueError(located(f"{what} needs arrays with an axis to loop over"))
    length = items[0].dims[0] if length is None else length
    if not all(current().agree(item.dims[0], length) for item in items):
        raise ValueError(
            located(
                f"{what} got arrays of different lengths: {', '.join(str(item.dims[0]) for item in items)}"
            )
        )
    return length, [item.like(arrays.broadcast_to(item.term, (length, *item.dims[1:]))) for item in items]


def map_first_axis(
    body: Callable[..., Any], items: Sequence[Traced], depth: int = 1, shares_draws: bool = False
) -> Any:
    """`body` of each element along the first `depth` axes of all items, with its results stacked.

    Each draws random numbers of its own, unless it `shares_draws`."""
    if depth == 0:
        return body(*items)
    length, items = _common_length(items, "vmap")
    number = StepNumber()

    def one_step(*inner: Traced) -> Any:
        with nullcontext() if shares_draws else number.counting():
            return map_first_axis(body, inner, depth - 1)

    current().mappings += 1
    try:
        made, results = region(items, one_step, [item.dims[1:] for item in items])
    finally:
        current().mappings -= 1
    types = [arr.stacked(value.type, length) for value in yielded(made.block)]
    operands = [*values(items), *values_of(number.operands(length))]
    return results.with_values(
        current().builder.insert(arr.VmapOp, operands, types, arr.VmapOp.encode(length=length), [made])
    )


def trace_scan(
    step: Callable[..., Any], init: Any, xs: Any, reverse: bool, length: Expr | None
) -> tuple[Any, Any]:
    (starts, carry_structure), (inputs, input_structure) = trees.flatten(init), trees.flatten(xs)
    carries = [lift(start) for start in starts]
    length, inputs = _common_length([lift(x) for x in inputs], "scan", length)
    promoted, number, draws = list(carries), StepNumber(), dict(current().draws)

    def body(*arguments: Traced) -> Any:
        for carry in arguments[: len(carries)]:
            carry.is_unbounded = carry.weak  # A Python integer may grow at every step.
        state = trees.unflatten(carry_structure, arguments[: len(carries)])
        slices = read_only(trees.unflatten(input_structure, arguments[len(carries) :]))
        current().draws = dict(draws)
        with number.counting():
            pair = inline(step, (state, slices), writes=Writes.SHARED)
        if type(pair) not in (tuple, list) or len(pair) != 2:
            raise TypeError(located("scan's step must return a pair, (carry, output)"))
        found = trees.leaves_like(carry_structure, pair[0])
        if found is None:
            shown = (
                f"{trees.describe(carry_structure)} and returns {trees.describe(trees.flatten(pair[0])[1])}"
            )
            raise TypeError(located(f"scan's step takes a carry of {shown}"))
        return [follow(at, lift(new)) for at, new in enumerate(found)], pair[1]

    def follow(at: int, new: Traced) -> Traced:
        old = carries[at]
        dtype, weak = common_dtype([old, new])
        if (
            not same_shape(old.dims, new.dims)
            or (dtype != old.dtype and not old.weak)
            or (dtype != new.dtype and not new.weak)
        ):
            shown = f"{old.dtype}{show(old.dims)} and returns {new.dtype}{show(new.dims)}"
            raise TypeError(located(f"scan's step takes a carry of {shown}"))
        if (dtype, weak) != (old.dtype, old.weak):
            promoted[at] = Traced(None, dtype, old.dims, weak)  # Its check must stand outside the region.
        return Traced(arrays.broadcast_to(converted(new, dtype), old.dims), dtype, weak=weak)

    while True:  # A Python number as the first carry takes the type of the next, so trace again.
        made, results = region(
            [*carries, *inputs], body, [*(c.dims for c in carries), *(x.dims[1:] for x in inputs)]
        )
        if all(a is b for a, b in zip(carries, promoted, strict=True)):
            break
        made.drop_all_references()
        carries[:] = promoted[:] = [
            old if new is old else Traced(converted(old, new.dtype), new.dtype, weak=new.weak)
            for old, new in zip(carries, promoted, strict=True)
        ]
    count = len(carries)
    types = [
        value.type if at < count else arr.stacked(value.type, length)
        for at, value in enumerate(yielded(made.block))
    ]
    properties = arr.ScanOp.encode(length=length, carries=count, reverse=bool(reverse))
    operands = [*values([*carries, *inputs]), *values_of(number.operands(length))]
    last, outputs = results.with_values(
        current().builder.insert(arr.ScanOp, operands, types, properties, [made])
    )
    return trees.unflatten(carry_structure, last), outputs


@rule(np.apply_along_axis, runs_on_constants=True, is_rehearsed=False)
def _apply_along_axis(func1d: Operand, axis: int, arr: Array, *args: Operand) -> Any:
    """A `vmap` over all the other axes. Its rule is here, since the rules for NumPy trace no regions."""
    at = as_axis(axis, arr.ndim)
    if any(size == 0 for place, size in enumerate(arr.shape) if place != at):
        raise ValueError(located("Cannot apply_along_axis when any iteration dimensions are 0"))
    rows = numpy.moveaxis(arr, at, -1)
    found = map_first_axis(lambda row: as_array(inline(func1d, (row, *args))), [rows], arr.ndim - 1)
    own = range(arr.ndim - 1, found.ndim)
    return numpy.moveaxis(found, tuple(own), tuple(range(at, at + len(own))))
