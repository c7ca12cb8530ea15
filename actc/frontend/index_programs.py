"""`build`, `gather`, `scatter` and `scan`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

from actc.dialects.index_map import IndexMap, in_bounds
from actc.dialects.symbolic import Shape, axis, operand
from actc.dialects.types import I64
from actc.frontend.functions.loops import map_first_axis, trace_scan
from actc.frontend.functions.regions import inline
from actc.frontend.kernel import Kernel
from actc.frontend.numpy.creation import indices
from actc.frontend.tracing.operands import as_shape, as_size, lift, same_shape, show
from actc.frontend.tracing.trace import located, state
from actc.frontend.tracing.tracebacks import with_short_tracebacks
from actc.frontend.tracing.traced import Traced
from actc.primitives import arrays
from actc.primitives.term import Term, splat


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Outside a trace, the function runs as a kernel of its own."""
    kernel = Kernel(function)

    @with_short_tracebacks
    @wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        if state.trace is not None:
            return function(*args, **kwargs)
        return kernel(*(tuple(x) if type(x) is list and not at else x for at, x in enumerate(args)), **kwargs)

    return run


def _build(shape: Shape, fn: Callable[..., Any], index: tuple[Traced, ...] = ()) -> Any:
    if len(index) == len(shape):
        return inline(fn, index)
    return map_first_axis(
        lambda i: _build(shape, fn, (*index, i)), [indices((shape[len(index)],), 0, weak=True)]
    )


@_compiled
def build(shape: Any, fn: Callable[..., Any]) -> Any:
    """The array whose element, or sub-array, at each index of `shape` is `fn(*index)`."""
    return _build(as_shape(shape), fn)


def _index_map(
    outer: Shape, fn: Callable[..., Any], target: Shape, domain: Callable[[int], Shape]
) -> tuple[Shape, IndexMap, list[Term]]:
    """The map that `fn` gives from `outer` into the leading axes of `target`; the rest follow."""
    found = _build(outer, fn)
    parts = [lift(part) for part in (found if type(found) in (tuple, list) else [found])]
    if len(parts) > len(target):
        raise IndexError(
            located(f"the index function gives {len(parts)} indices for an array of shape {show(target)}")
        )
    if any(part.dtype.kind not in "iub" or part.ndim != len(outer) for part in parts):
        raise IndexError(located("the index function must give a tuple of integers"))
    shape = domain(len(parts))
    results = (*map(operand, range(len(parts))), *map(axis, range(len(outer), len(shape))))
    conditions = tuple(c for at in range(len(parts)) for c in in_bounds(operand(at), target[at]))
    return (
        shape,
        IndexMap(results, conditions),
        [arrays.spread(part.term.cast(I64), shape, range(len(outer))) for part in parts],
    )


@_compiled
def gather(shape: Any, x: Any, fn: Callable[..., Any]) -> Any:
    """At each index of `shape`, `x[fn(*index)]`. An index out of range, negative too, reads 0."""
    outer, x = as_shape(shape), lift(x)
    return x.like(arrays.gather(x.term, *_index_map(outer, fn, x.dims, lambda used: outer + x.dims[used:])))


@_compiled
def scatter(shape: Any, x: Any, fn: Callable[..., Any]) -> Any:
    """Zeros of `shape`, with each `x[index]` added at `fn(*index)`. Writes out of range are dropped."""
    target, x = as_shape(shape), lift(x)
    parameters = inspect.signature(fn).parameters.values()
    starred = any(p.kind is p.VAR_POSITIONAL for p in parameters)
    count = (
        x.ndim
        if starred
        else sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)
    )

    def domain(used: int) -> Shape:
        if count > x.ndim or not same_shape(x.dims[count:], target[used:]):
            raise ValueError(
                located(
                    f"scatter maps {count} axes of {show(x.dims)} to {used} of {show(target)}, but the rest differ"
                )
            )
        return x.dims[:count] + target[used:]

    sizes, index_map, operands = _index_map(x.dims[:count], fn, target, domain)
    kind = "maximum" if x.dtype == bool else "add"
    return x.like(
        arrays.scatter(
            splat(x.term.like(0), target), arrays.broadcast_to(x.term, sizes), index_map, operands, kind
        )
    )


@_compiled
def scan(
    step: Callable[..., Any], init: Any, xs: Any = None, reverse: bool = False, *, length: Any = None
) -> Any:
    """Loop `carry, y = step(carry, x)` over the first axis of `xs`; give the last carry and the stacked ys."""
    backwards = bool(reverse)
    return trace_scan(step, init, xs, backwards, None if length is None else as_size(length))
