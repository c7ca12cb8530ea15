"""Matrix products and their kin. Each is a sum over the product of two broadcast arrays."""

from __future__ import annotations

import itertools
import operator
import re
import string
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from actc.dialects import symbolic
from actc.dialects.index_map import IndexMap
from actc.dialects.symbolic import ZERO, Expr, axis
from actc.dialects.types import I32
from actc.frontend.numpy.dispatch import as_output, write
from actc.frontend.numpy.table import Array, Operand, rule
from actc.frontend.numpy.ufuncs import store
from actc.frontend.numpy.views import ravel
from actc.frontend.tracing import dtypes
from actc.frontend.tracing.operands import as_array, as_axes, common_dtype, converted, same_shape, show
from actc.frontend.tracing.trace import current, located
from actc.frontend.tracing.traced import Order, Traced
from actc.primitives import arrays
from actc.primitives.arithmetic import product
from actc.primitives.complex_numbers import bilinear
from actc.primitives.term import Term

Labels = Sequence[Hashable]
_Labelled = tuple[Term, Labels]
_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_MOST_FOR_ALL_PAIRS = 8
"""Among more operands, only those that share an axis are tried together."""
product_rule = partial(rule, is_approximate=True)


def contract(
    operands: Sequence[Traced], labels: Sequence[Labels], result: Labels, stretch: Labels = ()
) -> Traced:
    """Einstein summation, a pair at a time. Only axes labelled in `stretch` broadcast from 1."""
    sizes: dict[Hashable, Expr] = {}
    for operand, own in zip(operands, labels, strict=True):
        for label, size in zip(own, operand.dims, strict=True):
            if sizes.setdefault(label, size) == 1 and label in stretch:
                sizes[label] = size
            elif not (size == 1 and label in stretch) and not current().agree(size, sizes[label]):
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
    if len(pending) > 1:  # What only one operand has is summed before it meets another.
        users = _users(pending, result)
        needs = [_needed([one], users) for one in pending]
        pending = [
            one if set(kept) == set(one[1]) else _summed([one], kept, sizes)
            for one, kept in zip(pending, needs, strict=True)
        ]
    while len(pending) > 2:
        users = _users(pending, result)
        pair = _cheapest_pair(pending, users, sizes)
        others = [other for other in pending if not any(other is one for one in pair)]
        pending = [_summed(pair, _needed(pair, users), sizes), *others]
    return Traced(_summed(pending, result, sizes)[0].cast(element), dtype)


def _users(operands: Sequence[_Labelled], result: Labels = ()) -> Counter[Hashable]:
    """For each label, in order, how many of the operands and the result have it."""
    return Counter(label for own in (*(own for _, own in operands), result) for label in dict.fromkeys(own))


def _needed(taken: Sequence[_Labelled], users: Counter[Hashable]) -> Labels:
    """Those of some operands' labels that the result has, or another operand."""
    return [label for label, count in _users(taken).items() if users[label] > count]


def _summed(factors: Sequence[_Labelled], kept: Labels, sizes: dict[Hashable, Expr]) -> _Labelled:
    """The product of one or two operands, summed over the labels that are not kept."""
    if len(factors) == 2 and factors[0][0].element.is_complex:
        return _summed_complex(factors, kept, sizes), kept
    order = list(dict.fromkeys([*kept, *(label for _, own in factors for label in own)]))
    shape = tuple(sizes[label] for label in order)
    spread = [arrays.spread(term, shape, map(order.index, own)) for term, own in factors]
    terms = product(*spread) if len(factors) == 2 else spread[0]
    return arrays.reduce(terms, "add", range(len(kept), len(order))), kept


def _summed_complex(factors: Sequence[_Labelled], kept: Labels, sizes: dict[Hashable, Expr]) -> Term:
    (left, left_labels), (right, right_labels) = factors
    return bilinear(lambda a, b: _summed([(a, left_labels), (b, right_labels)], kept, sizes)[0], left, right)


def _cheapest_pair(
    pending: Sequence[_Labelled], users: Counter[Hashable], sizes: dict[Hashable, Expr]
) -> Sequence[_Labelled]:
    """Greedily, by the multiplications and the size of what they leave. The first of equals wins."""

    def cost(pair: Sequence[_Labelled]) -> Expr:
        present, left = _users(pair), _needed(pair, users)
        return sum((symbolic.product(sizes[label] for label in some) for some in (present, left)), ZERO)

    pairs = list(itertools.combinations(pending, 2))
    if len(pending) > _MOST_FOR_ALL_PAIRS:
        pairs = [(a, b) for a, b in pairs if not set(a[1]).isdisjoint(b[1])] or pairs[:1]
    best, *others = pairs
    for pair in others:
        if current().favours(cost(best) - cost(pair) - 1):
            best = pair
    return best


@product_rule("matmul")
def _matmul(a: Array, b: Array, out: Any = None) -> Traced:
    if not a.dims or not b.dims:
        raise ValueError(located("matmul: an operand does not have enough dimensions"))
    batch = list(range(-max(a.ndim, b.ndim) + 2, 0))
    rows, columns = ["m"] * (a.ndim > 1), ["n"] * (b.ndim > 1)
    labels = [[*range(2 - a.ndim, 0), *rows, "k"], [*range(2 - b.ndim, 0), "k", *columns]]
    result = contract([a, b], labels, [*batch, *rows, *columns], batch)
    if out is None:
        return result
    target, core = as_output(out[0]), len(rows + columns)
    same_shape(target.dims[target.ndim - core :], result.dims[result.ndim - core :])
    return store(target, result)


@product_rule(np.tensordot)
def _tensordot(a: Array, b: Array, axes: Any = 2) -> Traced:
    ours, theirs = axes if type(axes) in (tuple, list, np.ndarray) else (range(-axes, 0), range(axes))
    shared = dict(zip(as_axes(theirs, b.ndim), as_axes(ours, a.ndim), strict=True))
    labels = [list(range(a.ndim)), [shared.get(at, a.ndim + at) for at in range(b.ndim)]]
    kept = [label for own in labels for label in own if label not in shared.values()]
    return contract([a, b], labels, kept).as_array()


def _along(second: int, a: Array, b: Array) -> Any:
    """The sum over a's last axis, and one of b's."""
    result = _tensordot(a, b, (-1, max(second, -b.ndim))) if a.dims and b.dims else a * b
    return result if np.ndim(result) else result[()]


product_rule(np.dot)(partial(_along, -2))
product_rule(np.inner)(partial(_along, -1))


@product_rule(np.vdot)
def _vdot(a: Array, b: Array) -> Any:
    return _along(-1, ravel(a).conj(), ravel(b))


@rule(np.outer)
def _outer(a: Array, b: Array, out: Any = None) -> Any:
    return np.multiply(ravel(a)[:, None], ravel(b), out=out)


def _labels(text: str, rank: int) -> list[Hashable]:
    before, dots, after = text.partition("...")
    hidden = rank - len(before + after)
    if not re.fullmatch("[a-zA-Z]*", before + after) or hidden < 0 or (hidden and not dots):
        raise ValueError(located(f"the einsum subscripts {text!r} do not fit an array of {rank} dimensions"))
    return [*before, *range(-hidden, 0), *after]


def _from_sublists(operands: Sequence[Any]) -> tuple[Any, ...]:
    """`a, [0, 1], b, [1, 2], [0, 2]` as `"AB,BC->AC", a, b`."""

    def letter(label: Any) -> str:
        if label is not Ellipsis and not 0 <= operator.index(label) < len(_LETTERS):
            raise ValueError(located(f"an einsum subscript must be from 0 to {len(_LETTERS) - 1}"))
        return "..." if label is Ellipsis else _LETTERS[label]

    inputs = ",".join("".join(map(letter, sublist)) for sublist in operands[1::2])
    output = "->" + "".join(map(letter, operands[-1])) if len(operands) % 2 else ""
    return inputs + output, *operands[: len(operands) // 2 * 2 : 2]


def _rearranged(a: Traced, labels: Labels, result: Labels) -> Traced:
    """With one operand and no sum, `einsum` gives a view, through which even a diagonal can be written."""
    shape = tuple(a.dims[labels.index(label)] for label in result)
    return a.make_view(shape, IndexMap(tuple(axis(result.index(label)) for label in labels)), Order.UNKNOWN)


def _read_subscripts(subscripts: str, ranks: Sequence[int]) -> tuple[list[list[Any]], list[Any]]:
    """A label for each axis of each operand, and for each of the result."""
    if re.search(r"- +>|\. +\.", subscripts):
        raise ValueError(located(f"the einsum subscripts {subscripts!r} have a space inside '->' or '...'"))
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if inputs.count(",") + 1 != len(ranks):
        raise ValueError(located(f"the einsum subscripts {subscripts!r} do not fit {len(ranks)} operands"))
    labels = [_labels(text, rank) for text, rank in zip(inputs.split(","), ranks, strict=True)]
    every = [label for own in labels for label in own]
    hidden = len({label for label in every if type(label) is int})
    if not arrow:
        output = "..." + "".join(sorted(x for x in every if type(x) is str and every.count(x) == 1))
    result = _labels(output, len(output.replace("...", "")) + hidden)
    if len(set(result)) < len(result) or not set(result) <= set(every):
        raise ValueError(
            located(f"the einsum output {output!r} repeats a subscript, or has one that no input has")
        )
    return labels, result


@product_rule(np.einsum, is_rehearsed=False)
def _einsum(*operands: Operand, out: Any = None, optimize: Any = False) -> Traced:
    """Whatever `optimize` asks for, `contract` chooses the order."""
    subscripts, *given = operands if type(operands[0]) is str else _from_sublists(operands)
    lifted = [as_array(operand) for operand in given]
    labels, result = _read_subscripts(subscripts, [x.ndim for x in lifted])
    every = [label for own in labels for label in own]
    if out is not None:
        dtype = dtypes.promote(as_output(out).dtype, *(x.dtype for x in lifted))
        if dtype != out.dtype:
            raise TypeError(
                located(f"einsum cannot cast {dtype} to {out.dtype} according to the rule 'safe'")
            )
        lifted = [x.astype(dtype) for x in lifted]
    made = contract(lifted, labels, result, [x for x in every if all(own.count(x) < 2 for own in labels)])
    if out is not None:
        return write(out, made, "np.einsum")
    if len(lifted) == 1 and made.dims and set(result) == set(every):
        return _rearranged(lifted[0], labels[0], result)
    made.order = Order.UNKNOWN if made.ndim > 1 else None
    return made
