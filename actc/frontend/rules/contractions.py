"""Matrix products and their kin. Each is a sum over the product of two broadcast arrays."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from actc.dialects.symbolic import Expr
from actc.dialects.types import I32
from actc.frontend import dtypes
from actc.frontend.operands import as_axes, common_dtype, converted, lift, show
from actc.frontend.rules.dispatch import RULES, rule
from actc.frontend.rules.views import ravel
from actc.frontend.trace import current, located, refuse
from actc.frontend.traced import Traced
from actc.primitives import arrays
from actc.primitives.arithmetic import product

Labels = Sequence[Hashable]


def contract(
    operands: Sequence[Traced], labels: Sequence[Labels], result: Labels, stretch: Labels = ()
) -> Traced:
    """Einstein summation, a pair at a time. Only axes labelled in `stretch` broadcast from 1."""
    sizes: dict[Hashable, Expr] = {}
    for operand, own in zip(operands, labels, strict=True):
        for label, size in zip(own, operand.dims, strict=True):
            if sizes.setdefault(label, size) == 1 and label in stretch:
                sizes[label] = size
            elif not (size == 1 and label in stretch) and not current().same(size, sizes[label]):
                shapes = " and ".join(show(x.dims) for x in operands)
                raise ValueError(
                    located(f"shapes {shapes} not aligned: size {size} is different from {sizes[label]}")
                )
    dtype, _ = common_dtype(operands)
    element = dtypes.computed(dtype)
    pending = [
        (converted(x, dtype).cast(element if element.bits >= 32 else I32), own)
        for x, own in zip(operands, labels, strict=True)
    ]
    while True:
        pair, pending = pending[:2], pending[2:]
        present = list(dict.fromkeys(label for _, own in pair for label in own))
        kept = (
            [x for x in present if x in result or any(x in own for _, own in pending)]
            if pending
            else list(result)
        )
        order = kept + [label for label in present if label not in kept]
        spread = [
            arrays.spread(term, tuple(sizes[x] for x in order), map(order.index, own)) for term, own in pair
        ]
        total = arrays.reduce(
            product(*spread) if len(pair) == 2 else spread[0], "add", range(len(kept), len(order))
        )
        if not pending:
            return Traced(total.cast(element), dtype)
        pending.insert(0, (total, kept))


@rule("matmul")
def _matmul(a: Any, b: Any) -> Traced:
    a, b = lift(a), lift(b)
    if not a.dims or not b.dims:
        raise ValueError(located("matmul: an operand does not have enough dimensions"))
    batch = list(range(-max(a.ndim, b.ndim) + 2, 0))
    rows, columns = ["m"] * (a.ndim > 1), ["n"] * (b.ndim > 1)
    labels = [[*range(2 - a.ndim, 0), *rows, "k"], [*range(2 - b.ndim, 0), "k", *columns]]
    return contract([a, b], labels, [*batch, *rows, *columns], batch)


@rule(np.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Traced:
    a, b = lift(a), lift(b)
    ours, theirs = axes if type(axes) in (tuple, list) else (range(-axes, 0), range(axes))
    shared = dict(zip(as_axes(theirs, b.ndim), as_axes(ours, a.ndim), strict=True))
    labels = [list(range(a.ndim)), [shared.get(at, a.ndim + at) for at in range(b.ndim)]]
    return contract(
        [a, b], labels, [label for own in labels for label in own if label not in shared.values()]
    )


def _along(a: Any, b: Any, second: int) -> Any:
    a, b = lift(a), lift(b)
    return _tensordot(a, b, (-1, max(second, -b.ndim))) if a.dims and b.dims else a * b


RULES[np.dot] = lambda a, b: _along(a, b, -2)
RULES[np.inner] = lambda a, b: _along(a, b, -1)
RULES[np.vdot] = lambda a, b: _along(ravel(a), ravel(b), -1)
RULES[np.outer] = lambda a, b: ravel(a)[:, None] * ravel(b)


def _labels(text: str, rank: int) -> list[Hashable]:
    before, dots, after = text.partition("...")
    hidden = rank - len(before + after)
    if not (before + after + "a").isalpha() or hidden < 0 or (hidden and not dots):
        raise ValueError(located(f"the einsum subscripts {text!r} do not fit an array of {rank} dimensions"))
    return [*before, *range(-hidden, 0), *after]


@rule(np.einsum)
def _einsum(subscripts: Any, *operands: Any, optimize: Any = False) -> Traced:
    if type(subscripts) is not str:
        raise refuse("np.einsum can only be compiled with its subscripts in a string.")
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    lifted = [lift(operand) for operand in operands]
    if inputs.count(",") + 1 != len(lifted):
        raise ValueError(located(f"the einsum subscripts {subscripts!r} do not fit {len(lifted)} operands"))
    labels = [_labels(text, x.ndim) for text, x in zip(inputs.split(","), lifted, strict=True)]
    every = [label for own in labels for label in own]
    hidden = len({label for label in every if type(label) is int})
    if not arrow:
        output = "..." + "".join(sorted(x for x in every if type(x) is str and every.count(x) == 1))
    result = _labels(output, len(output.replace("...", "")) + hidden)
    if len(set(result)) < len(result) or not set(result) <= set(every):
        raise ValueError(
            located(f"the einsum output {output!r} repeats a subscript, or has one that no input has")
        )
    made = contract(lifted, labels, result, [x for x in every if all(own.count(x) < 2 for own in labels)])
    return made.maybe_view_of(lifted[0]) if len(lifted) == 1 and set(result) == set(every) else made
