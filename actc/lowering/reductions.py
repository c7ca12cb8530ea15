"""The stages of a reduction: along rows, down columns, or across rows in chunks.

A kernel's bits must not depend on which of its sizes are named. So wherever a size decides between two
ways to sum floats, either both give the same bits, or the choice for a named size is recorded.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import count

from actc.dialects import arr
from actc.dialects.kernel import SHORT_AXIS, at_least
from actc.dialects.ranges import SIZES
from actc.dialects.symbolic import ONE, Expr, Shape, axes, expr, linearize, product, symbol
from actc.dialects.types import F32, shape_of
from actc.lowering.accumulators import Accumulator
from actc.lowering.elements import Buffer, Elements, Node, depends_on, walk
from actc.lowering.stages import CHUNK, RECENT_ROWS, Stage, Step, frame, is_short, rounds

_LEAST_CHUNK = 1 << 17
_LEAST_CHUNK_TERMS = 64


@dataclass
class Reductions:
    elements: Elements
    variables: count[int]
    assumed: list[Expr]

    def reduce(self, op: arr.ReduceOp, buffer: Buffer) -> list[Step]:
        (source,) = op.operands
        shape = shape_of(source.type)
        live = self.loop_order(op)
        reduced, kept = [at for at in live if at in op.axes], [at for at in live if at not in op.axes]
        terms, sizes = product(shape[at] for at in reduced), tuple(shape[at] for at in kept)
        self.elements.stored[op.result] = buffer
        if rounds(op.kind, buffer.element):
            self.assumed += _assumptions(shape, live, reduced)

        # The last axis chooses the order: rows are summed in lanes, and columns one row after another.
        last_reduced = bool(reduced) and live[-1] in reduced
        in_lanes = last_reduced or (bool(kept) and is_short(sizes[-1]))
        # Short columns are summed as the first rows of long ones are.
        down_columns = bool(kept) and live == reduced + kept and op.kind == "add" and buffer.element is F32
        is_few = terms.is_constant and terms.offset < (
            RECENT_ROWS + 1 if down_columns else _LEAST_CHUNK_TERMS
        )
        is_few = is_few and (len(reduced) == 1 or not last_reduced or not rounds(op.kind, buffer.element))
        if not reduced or (
            in_lanes and len(reduced) == 1 and terms.is_constant and terms.offset <= SHORT_AXIS
        ):
            node = self.tree(op, kept, terms.offset)
        elif live[0] in reduced and not is_few and (last_reduced or not in_lanes):
            return self.reduce_across_rows(op, buffer, live)
        elif in_lanes:
            domain, index, ranges = frame(shape, kept + reduced)
            node, address = self.elements.read(source, index, (), ranges), linearize(axes(len(kept)), sizes)
            return [Stage(domain, node, buffer, address, kind=op.kind, reduced=len(reduced))]
        else:
            _, partial, ranges = frame(tuple(size if at in kept else ONE for at, size in enumerate(shape)))
            variables = tuple((f"i{next(self.variables)}", shape[at]) for at in reduced)
            index = list(partial)
            for at, (name, extent) in zip(reduced, variables, strict=True):
                index[at], ranges = symbol(name), ranges.extended(name, extent)
            inner = self.elements.read(source, tuple(index), (), ranges)
            node = self.elements.node(
                "fold", buffer.element, (op.kind, variables, not down_columns), (), inner
            )
        return [Stage(sizes, node, buffer, linearize(axes(len(sizes)), sizes))]

    def loop_order(self, op: arr.ReduceOp) -> list[int]:
        """A reduction's axes, with the one along which memory is most nearly contiguous last."""
        shape = shape_of(op.operands[0].type)
        live = [at for at, size in enumerate(shape) if size != 1]
        _, index, ranges = frame(shape)
        loads = [
            node
            for node in walk([self.elements.read(op.operands[0], index, (), ranges)])
            if node.kind == "load"
        ]

        def scattered(at: int) -> int:
            name = str(index[at])
            return sum(
                load.exprs[0].stride(name) not in (0, 1) or depends_on(load.children, name) for load in loads
            )

        long = [at for at in live if not is_short(shape[at])]
        kept = [at for at in live if at not in op.axes]
        lasts = [*live[-1:], *(at for at in long if at in op.axes or at == kept[-1])]
        best = min(lasts, key=scattered, default=None)
        return sorted(live, key=lambda at: at == best)

    def tree(self, op: arr.ReduceOp, kept: list[int], length: int) -> Node:
        """One short axis, combined in the order that `vec.reduce` would."""
        shape = shape_of(op.operands[0].type)
        _, index, ranges = frame(tuple(size if at in kept else ONE for at, size in enumerate(shape)))
        points = (
            tuple(expr(k) if at not in kept and shape[at] != 1 else i for at, i in enumerate(index))
            for k in range(length)
        )
        nodes = [self.elements.read(op.operands[0], point, (), ranges) for point in points]
        for half in (4, 2, 1):
            nodes = [
                self.elements.apply(op.kind, node.element, node, nodes[at + half])
                if at + half < len(nodes)
                else node
                for at, node in enumerate(nodes[:half])
            ]
        if op.kind == "add" and nodes[0].element.is_float:  # Every sum starts from 0.0, so none is -0.0.
            zero = self.elements.node("constant", nodes[0].element, 0.0)
            return self.elements.apply("add", zero.element, nodes[0], zero)
        return nodes[0]

    def reduce_across_rows(self, op: arr.ReduceOp, buffer: Buffer, live: list[int]) -> list[Step]:
        """Chunks of rows each accumulate a partial result, and a second stage combines those."""
        shape = shape_of(op.operands[0].type)
        domain, index, ranges = frame(shape, live)
        kept = [at for at in live if at not in op.axes]
        sizes = tuple(shape[at] for at in kept)
        terms = product(shape[at] for at in op.axes)
        most = SIZES.minimum(
            SIZES.floordiv(product(shape), _LEAST_CHUNK), SIZES.floordiv(terms, _LEAST_CHUNK_TERMS)
        )
        chunks = SIZES.maximum(SIZES.minimum(most, 16), 1)
        accumulator = Accumulator(op.kind, buffer.element)
        partials = Buffer(accumulator.wide, chunks * accumulator.cells * buffer.size)
        address = symbol(CHUNK) * accumulator.cells * buffer.size + linearize(
            [index[at] for at in kept], sizes
        )
        trailing = len(live) - 1 - live.index(kept[-1]) if kept else len(live)
        node = self.elements.read(op.operands[0], index, (), ranges)
        first = Stage(domain, node, partials, address, kind=op.kind, reduced=trailing, chunks=chunks)
        if accumulator.wide is not buffer.element and kept and live[-len(kept) :] == kept:
            first.recent = Buffer(buffer.element, buffer.size)
            first.row_axes = len(live) - len(kept)
        name, position = f"i{next(self.variables)}", linearize(axes(len(sizes)), sizes)
        partial = self.elements.load(partials, symbol(name) * buffer.size + position)
        total = self.elements.node(
            "fold", partials.element, (op.kind, ((name, chunks * accumulator.cells),), True), (), partial
        )
        if total.element is not buffer.element:
            total = self.elements.apply("cast", buffer.element, total)
        return [first, Stage(sizes, total, buffer, position)]


def _assumptions(shape: Shape, live: list[int], reduced: list[int]) -> list[Expr]:
    """What the order of a sum takes its named sizes to be."""
    if not reduced:
        return []
    last, is_moved = shape[live[-1]], live != sorted(live)
    is_one_row = reduced == live[-1:] and not is_moved
    if is_one_row and last.is_constant and last.offset < 2 * _LEAST_CHUNK:
        return []
    claims = [claim for size in shape for claim in at_least(size, 2)]
    if not is_one_row:
        claims += at_least(last, SHORT_AXIS)
    if len(reduced) > 1 and is_short(last):  # The lanes then run along the last reduced axis.
        claims += at_least(shape[reduced[-1]], SHORT_AXIS)
    return claims
