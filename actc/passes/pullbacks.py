"""The reverse pass of each op that is not a loop: from a result's cotangent to its operands'."""

from __future__ import annotations

from actc.dialects import arr
from actc.dialects.symbolic import axes, linearize, product
from actc.errors import CompileError
from actc.primitives import arrays, ordering
from actc.primitives.arithmetic import scale, select
from actc.primitives.record import PRIMITIVES
from actc.primitives.term import Term, splat


def primitive_pullback(name: str, at: int, cotangent: Term, operands: list[Term], result: Term) -> Term:
    rule = PRIMITIVES[name].pullbacks[at]
    if rule is None:
        return arrays.zeros_like(operands[at])
    return arrays.sum_to(splat(rule(cotangent, *operands, result), result.shape), operands[at].shape)


def gather_pullback(op: arr.GatherOp, at: int, cotangent: Term, operands: list[Term], result: Term) -> Term:
    return arrays.scatter(arrays.zeros_like(operands[0]), cotangent, op.map, operands[1:])


def _is_result(x: Term, result: Term) -> Term:
    return x.equals(result) | x.differs(x)


def scatter_pullback(op: arr.ScatterOp, at: int, cotangent: Term, operands: list[Term], result: Term) -> Term:
    base, updates, *indices = operands
    domain, builder = updates.shape, base.builder

    def read(array: Term) -> Term:
        return arrays.gather(array, domain, op.map, indices)

    if op.kind == "add":
        return read(cotangent) if at else cotangent
    if op.kind == "set":
        if at == 0:
            return arrays.scatter(cotangent, arrays.zeros_like(updates), op.map, indices, "set")
        if op.map.is_one_to_one(domain):
            return read(cotangent)
        # Of colliding writes, only the last reaches the result.
        order = arrays.iota(builder, domain, linearize(axes(len(domain)), domain))
        last = arrays.scatter(splat(order.like(-1), base.shape), order, op.map, indices, "maximum")
        return select(read(last).equals(order), read(cotangent), 0)
    if op.kind == "multiply":
        raise CompileError("a scatter that multiplies has no derivative")
    kept, won = _is_result(base, result), _is_result(updates, read(result))
    ties = arrays.scatter(kept.cast(base.element), won.cast(base.element), op.map, indices)
    return select(won, read(cotangent / ties), 0) if at else select(kept, cotangent / ties, 0)


def reduce_pullback(op: arr.ReduceOp, at: int, cotangent: Term, operands: list[Term], result: Term) -> Term:
    (x,) = operands

    def spread(term: Term) -> Term:
        return arrays.unreduce(term, x.shape, op.axes)

    if op.kind == "add":
        return spread(cotangent)
    if op.kind == "multiply":
        return scale(spread(cotangent), _product_of_others(x, op.axes))
    won = _is_result(x, spread(result))
    return select(won, spread(cotangent / arrays.reduce(won.cast(x.element), "add", op.axes)), 0)


def _product_of_others(x: Term, reduced: tuple[int, ...]) -> Term:
    """From running products in both directions, since dividing the whole fails at zeros."""
    order = [*reduced, *(at for at in range(len(x.shape)) if at not in reduced)]
    turned = arrays.transpose(x, order)
    count = len(reduced)
    flat = arrays.reshape(turned, (product(turned.shape[:count]), *turned.shape[count:]))
    before, after = (arrays.accumulate(flat, "multiply", 0, True, reverse) for reverse in (False, True))
    return arrays.transpose(
        arrays.reshape(before * after, turned.shape), list(map(order.index, range(len(order))))
    )


def sort_pullback(op: arr.SortOp, at: int, cotangent: Term, operands: list[Term], result: Term) -> Term:
    (x,) = operands
    along = ordering.along_last(x)
    if op.only != ordering.EVERY:  # A partition, once it is sorted, is the sorted array.
        cotangent = arrays.gather(cotangent, x.shape, along, [ordering.argsort(result)])
    return arrays.scatter(arrays.zeros_like(x), cotangent, along, [ordering.argsort(x)])


ARRAY_PULLBACKS = {
    arr.GatherOp: gather_pullback,
    arr.ScatterOp: scatter_pullback,
    arr.ReduceOp: reduce_pullback,
    arr.SortOp: sort_pullback,
}
