"""What a `for` takes its items from, as a length and the item at any step."""

from __future__ import annotations

import dis
import gc
import itertools
import operator
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from actc.dialects import flow
from actc.dialects.ranges import SIZES
from actc.dialects.symbolic import Expr, product
from actc.frontend.control.effects import callee
from actc.frontend.numpy.numbers import as_count
from actc.frontend.numpy.positions import Flat
from actc.frontend.numpy.python import python_integer
from actc.frontend.tracing.operands import at_least_zero, lift
from actc.frontend.tracing.rows import Rows
from actc.frontend.tracing.selection import Selection
from actc.frontend.tracing.trace import current, state
from actc.frontend.tracing.traced import Traced

_STORES = {"STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "DELETE_ATTR", "DELETE_SUBSCR"}
_CHANGING_METHODS = {
    *"add append clear discard extend insert pop popitem remove reverse setdefault sort update".split()
}


@dataclass
class Counted:
    length: Expr
    item: Callable[[Expr], Any]

    def after(self, count: int) -> Counted:
        length = self.length if self.length == flow.ENDLESS else self.length - count
        return Counted(length, lambda step: self.item(step + count))


@dataclass
class Steps:
    """A call of `range`, `enumerate`, `zip` or `reversed`, which has not been made yet."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.made())

    def made(self) -> Any:
        return self.function(*map(_made, self.args), **self.kwargs)


def _made(value: Any) -> Any:
    return value.made() if type(value) is Steps else value


FOREVER = Steps(itertools.repeat, (None,), {})


def iterable(function: Any) -> Callable[..., Any]:
    """What to call, where a `for` takes its items from a call."""
    if state.trace and any(function is known for known in _COUNTERS):
        return lambda *args, **kwargs: Steps(function, args, kwargs)
    return lambda *args, **kwargs: callee(function)(*map(_made, args), **kwargs)


def _range(*args: Any) -> Counted:
    start, stop, step = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
    start, stop = python_integer(start), python_integer(stop)
    if type(step) is Traced and not step.can_be_concrete:
        step = python_integer(step)
        current().check(lift(step != 0).term, ValueError, "range() arg 3 must not be zero")
    elif (step := operator.index(step)) == 0:
        raise ValueError("range() arg 3 must not be zero")
    first, end = as_count(start), as_count(stop)
    if first is not None and end is not None and type(step) is int:
        length = SIZES.ceildiv(end - first if step > 0 else first - end, abs(step))
        return Counted(at_least_zero(length), lambda at: Traced.of_size(first + at * step))
    count = stop - start if type(step) is int and step == 1 else -((start - stop) // step)
    start = start if first is None else Traced.of_size(first)

    def item(at: Expr) -> Any:
        if first is not None and type(step) is int:
            return Traced.of_size(first + at * step)
        index = lift(start).term + lift(Traced.of_size(at)).term * lift(step).term  # It is between the ends.
        return Traced(index, lift(0).dtype, weak=True)

    return Counted(current().size_from(lift(count).term), item)


def _enumerate(iterable: Any, start: Any = 0) -> Counted:
    inner = counted(iterable)
    return Counted(inner.length, lambda at: (start + Traced.of_size(at), inner.item(at)))


def _zip(first: Any, *others: Any, strict: bool = False) -> Counted:
    parts, trace = [counted(each) for each in (first, *others)], current()
    length = parts[0].length
    for part in parts[1:]:
        if strict and not trace.agree(length, part.length):
            raise ValueError("zip() has arguments of different lengths")
        is_shorter = trace.decide(part.length - length)
        length = (
            length
            if is_shorter
            else SIZES.minimum(length, part.length)
            if is_shorter is None
            else part.length
        )
    return Counted(length, lambda at: tuple(part.item(at) for part in parts))


def _reversed(sequence: Any) -> Counted:
    if type(sequence) is Steps and sequence.function is not range:
        raise TypeError(f"{sequence.function.__name__!r} object is not reversible")
    inner = counted(sequence)
    return Counted(inner.length, lambda at: inner.item(inner.length - 1 - at))


def _product(*factors: Any) -> Counted:
    parts = [counted(each) for each in factors]

    def item(at: Expr) -> tuple[Any, ...]:
        positions = SIZES.delinearize(at, tuple(part.length for part in parts))
        return tuple(part.item(position) for part, position in zip(parts, positions, strict=True))

    return Counted(product(part.length for part in parts), item)


def _ndindex(*shape: Any) -> Counted:
    sizes = shape[0] if type(shape[0]) is tuple else shape
    if any(type(size) is int and size < 0 for size in sizes):
        raise ValueError("negative dimensions are not allowed")
    return _product(*(Steps(range, (size,), {}) for size in sizes))


def _count(start: Any = 0, step: Any = 1) -> Counted:
    first, stride = operator.index(start), operator.index(step)
    return Counted(flow.ENDLESS, lambda at: Traced.of_size(first + at * stride))


_COUNTERS: dict[Any, Callable[..., Counted]] = {
    range: _range,
    enumerate: _enumerate,
    zip: _zip,
    reversed: _reversed,
    np.ndindex: _ndindex,
    itertools.product: _product,
    itertools.count: _count,
}


def is_endless(items: Any) -> bool:
    return items is FOREVER or (type(items) is Steps and items.function is itertools.count)


def has_effects(items: Any) -> bool:
    """Whether taking an item may change a container or an object, in code that is not followed."""
    if type(items) is Steps:
        return any(map(has_effects, items.args))
    if isinstance(getattr(items.__class__, "__next__", None), types.FunctionType):
        return True
    if type(items) is types.GeneratorType and _may_store(items.gi_code):
        return True
    wrapped = gc.get_referents(items) if issubclass(items.__class__, Iterator) else ()
    return any(has_effects(each) for each in wrapped if issubclass(type(each), Iterator))


def _may_store(code: types.CodeType) -> bool:
    stores = any(instruction.opname in _STORES for instruction in dis.get_instructions(code))
    return stores or not _CHANGING_METHODS.isdisjoint(code.co_names)


def can_be_counted(items: Any) -> bool:
    if type(items) is not Steps:
        return type(items) in (range, Rows, Selection, Flat) or (type(items) is Traced and bool(items.dims))
    if is_endless(items) or items.function in (range, np.ndindex):
        return is_endless(items) or bool(items.args)
    sources = items.args if items.function in (zip, itertools.product) else items.args[:1]
    if items.function is itertools.product:  # It takes all its items before the first step.
        sources = [x if type(x) is range or getattr(x, "function", None) is range else None for x in sources]
    return bool(sources) and all(can_be_counted(x) and not is_endless(x) for x in sources)


def counted(items: Any) -> Counted:
    if items is FOREVER:
        return Counted(flow.ENDLESS, lambda _: None)
    if type(items) is Steps:
        return _COUNTERS[items.function](*items.args, **items.kwargs)
    if type(items) is range:
        return _range(items.start, items.stop, items.step)
    if type(items) is Flat:
        return Counted(product(items.array.dims), lambda at: items[Traced.of_size(at)])
    array = items if type(items) is Rows else lift(items)
    return Counted(lift(array).dims[0], lambda at: array[Traced.of_size(at)])
