"""Traces a whole Jacobian, as a `vmap` of one kind of derivative over a basis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

from actc.frontend.functions.derivatives import custom_degrees, trace_jvp, trace_vjp
from actc.frontend.functions.linearity import Degree
from actc.frontend.functions.loops import map_first_axis
from actc.frontend.functions.regions import Results
from actc.frontend.numpy.table import numpy
from actc.frontend.tracing import dtypes
from actc.frontend.tracing.operands import as_size, lift
from actc.frontend.tracing.trace import current, located
from actc.frontend.tracing.traced import Traced


def _cut(flat: Any, likes: Sequence[Traced]) -> list[Any]:
    """An array for each of `likes`, from the first axis."""
    ends = list(accumulate((x.size for x in likes), initial=0))
    return [
        flat[begin : begin + x.size].reshape((*x.shape, *flat.shape[1:]))
        for x, begin in zip(likes, ends, strict=False)
    ]


def _over_basis(space: Results, derivative: Callable[[Any], Any]) -> list[list[Any]]:
    """For each array of the derivative's result, its part for each array of the space, whose axes come first."""

    def along(vector: Any) -> list[Traced]:
        return Results.of(derivative(space.with_arrays(_cut(vector, space.arrays)))).arrays

    count = sum(x.size for x in space.arrays)
    stacks = map_first_axis(along, [numpy.eye(count)], shares_draws=True)
    return [_cut(stack, space.arrays) for stack in stacks]


def _is_forward_better(inputs: Results, outputs: Results, rules: set[Degree]) -> bool:
    takes_complex, gives_complex = (
        any(x.dtype.kind == "c" for x in each.arrays) for each in (inputs, outputs)
    )
    if takes_complex and gives_complex:
        advice = "Take .real and .imag of the result, or use actc.jvp."
        raise TypeError(located("a Jacobian needs real arguments, or else real results", advice))
    if not gives_complex and any(degree > Degree.LINEAR for degree in rules):
        return False
    sizes = [as_size(sum(x.size for x in each.arrays)) for each in (inputs, outputs)]
    return gives_complex or (not takes_complex and sizes[1] != 1 and current().favours(sizes[1] - sizes[0]))


def trace_jacobian(function: Callable[..., Any], primals: Sequence[Any], is_one_argument: bool) -> Any:
    """The result's tree, with the arguments' tree at each leaf."""
    trace, inputs = current(), Results.of(tuple(primals))
    draws, known = dict(trace.draws), len(trace.custom_rules)
    result, pullback = trace_vjp(function, primals)
    outputs = Results.of(result)
    if not all(type(y) is Traced and dtypes.is_inexact(y.dtype) for y in outputs.leaves):
        raise TypeError(located("a Jacobian needs a function that returns floats"))
    if not outputs.arrays or not inputs.arrays:
        blocks = [[] for _ in outputs.arrays]
    elif _is_forward_better(inputs, outputs, custom_degrees(known)):
        trace.draws = draws
        blocks = _over_basis(inputs, lambda tangents: trace_jvp(function, primals, tangents)[1])
        blocks = [
            [
                numpy.moveaxis(block, tuple(range(x.ndim)), tuple(range(-x.ndim, 0)))
                for block, x in zip(row, inputs.arrays, strict=True)
            ]
            for row in blocks
        ]
    elif len(outputs.arrays) == 1 and not outputs.arrays[0].dims:
        blocks = [Results.of(pullback(outputs.with_arrays([lift(1.0)]))).arrays]
    else:
        trace.draws = draws
        blocks = list(
            zip(*_over_basis(outputs, lambda seeds: trace_vjp(function, primals)[1](seeds)), strict=True)
        )
    rows = (inputs.with_arrays(row) for row in blocks)
    return outputs.with_arrays([row[0] if is_one_argument else row for row in rows])
