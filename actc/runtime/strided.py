"""Plans for running an elementwise kernel over arrays of any layout. See strided.c for the other half."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from actc.runtime import shim

_BLOCK = 1024
_WIDEST_ITEM = 16


class _Operand(NamedTuple):
    place: int
    """Among the pointers that the shim passes."""
    item_size: int
    is_output: bool
    strides: Sequence[int] | None
    """None for what the kernel does not step through: a Python number, or an array that it captures."""


def _slowest_first(strides: Sequence[int]) -> list[int]:
    return sorted(range(len(strides)), key=lambda at: -abs(strides[at]))


def layout_like(dtype: np.dtype, shape: tuple[int, ...], inputs: Sequence[np.ndarray]) -> shim.Strided:
    """A result laid out as NumPy's would be: row-major if any whole input is, or else as the first."""
    whole = [x for x in inputs if x.shape == shape and 0 not in x.strides]
    is_row_major = not whole or any(x.flags.c_contiguous for x in whole)
    order = list(range(len(shape))) if is_row_major else _slowest_first(whole[0].strides)
    strides, step = [0] * len(shape), dtype.itemsize
    for at in reversed(order):
        strides[at], step = step, step * max(shape[at], 1)
    return shim.Strided(dtype, shape, tuple(strides))


def is_same_view(a: np.ndarray, b: np.ndarray) -> bool:
    return (a.ctypes.data, a.shape, a.strides, a.itemsize) == (b.ctypes.data, b.shape, b.strides, b.itemsize)


def _route(plan: shim.Plan, shape: tuple[int, ...], operands: Sequence[_Operand]) -> list[int]:
    """Axes that follow each other in every operand become one."""
    given = [operand.strides or [0] * len(shape) for operand in operands]
    leading = next(steps for steps, operand in zip(given, operands, strict=True) if operand.is_output)
    sizes, strides = [1], [[0] for _ in operands]
    for at in (at for at in _slowest_first(leading) if shape[at] > 1):
        pairs = list(zip(strides, given, strict=True))
        joins = sizes == [1] or all(joined[-1] == steps[at] * shape[at] for joined, steps in pairs)
        sizes.append(shape[at] * (sizes.pop() if joins else 1))
        for joined, steps in pairs:
            joined[len(sizes) - 1 :] = [steps[at]]
    total = math.prod(shape)
    block = min(_BLOCK, total // 8 * 8 + 8)
    each = len(operands) * block * _WIDEST_ITEM + (shim.workspace_size(plan.code, [block], 1) + 63) // 64 * 64
    route = [plan.code.address("actc_run"), block, each, total, len(sizes), len(operands), *sizes]
    for operand, steps in zip(operands, strides, strict=True):
        route += [operand.place, operand.item_size, operand.is_output, operand.strides is None, *steps]
    return route


def walking(
    plan: shim.Plan,
    shape: tuple[int, ...],
    values: Sequence[Any],
    outputs: Sequence[shim.Strided | shim.Argument],
) -> shim.Plan:
    """`plan` is for flat arrays. The result is for `values`, which are its arguments and, anywhere among
    them, the `outputs` that are given. Each of those is either apart from an input or the same view."""
    written = [output.at for output in outputs if isinstance(output, shim.Argument)]
    expected, arguments, places = iter(plan.arguments), list[Any](), dict[int, int]()
    operands: list[_Operand] = []
    for at, x in enumerate(values):
        wanted = None if at in written else next(expected)
        is_array = at in written or isinstance(wanted, tuple)
        arguments.append(shim.Strided(x.dtype, x.shape, x.strides) if is_array else wanted)
        if not isinstance(wanted, shim.Same):
            places[at] = len(places)
        if at in places and at not in written:
            strides = np.broadcast_to(x, shape).strides if is_array else None
            operands.append(_Operand(places[at], x.itemsize if is_array else 8, False, strides))
    first_new = len(places) + len(plan.captured) + len(plan.kept)
    operands += [_Operand(place, 8, False, None) for place in range(len(places), first_new)]
    for output in outputs:
        if isinstance(output, shim.Argument):
            place, layout = places[output.at], arguments[output.at]
        else:
            place, layout, first_new = first_new, output, first_new + 1
        operands.append(_Operand(place, layout.dtype.itemsize, True, layout.strides))
    route = _route(plan, shape, operands)
    return replace(plan, arguments=arguments, outputs=outputs, sizes=route, written=written, walks=True)
