"""Builds a stage's body: one element of an array, from reads of the arrays that are stored.

Whatever is not stored is recomputed where it is read. That is all that fusing a producer is.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from xdsl.ir import Attribute, Operation, Region, SSAValue

from actc.dialects import act, arr, stage
from actc.dialects.base import Hoisting, OpError, yielded
from actc.dialects.builder import Builder, block_of
from actc.dialects.index_map import NEVER, simplify_conditions
from actc.dialects.ranges import Ranges
from actc.dialects.symbolic import (
    ZERO,
    Expr,
    Operand,
    Shape,
    axis,
    by_axis,
    by_operand,
    linearize,
    operand,
)
from actc.dialects.types import BOOL, I64, Element, element_of, shape_of
from actc.errors import CompileError
from actc.passes.rewriter import reapply, remove_unused
from actc.primitives.arithmetic import select
from actc.primitives.term import Term, constant, values_of


def frame(shape: Shape, order: Sequence[int] | None = None) -> tuple[Shape, Shape]:
    """A domain without axes of size 1, and the index into `shape` at each of its points."""
    kept = [at for at in (order or range(len(shape))) if shape[at] != 1]
    domain = tuple(shape[at] for at in kept)
    index = tuple(axis(kept.index(at)) if at in kept else ZERO for at in range(len(shape)))
    return domain, index


def only_read(body: Region) -> stage.ReadOp | None:
    """The read that is all of a body, if it has no conditions and no data chooses its address."""
    read = yielded(body.block)[0].owner
    return read if isinstance(read, stage.ReadOp) and not read.when and not read.indices else None


@dataclass
class Arrays:
    """What the values of an array function have become so far."""

    builder: Builder
    sizes: set[str] = field(default_factory=set[str])
    """All that the function has."""
    local_sizes: set[str] = field(default_factory=set[str])
    has_partials: bool = True
    """Whether a reduction across rows may be cut into chunks, each with partial results."""
    stored: dict[SSAValue, SSAValue] = field(default_factory=dict[SSAValue, SSAValue])
    slices: dict[SSAValue, tuple[SSAValue, Expr]] = field(
        default_factory=dict[SSAValue, tuple[SSAValue, Expr]]
    )
    """A scan's sliced arguments: the array, and the position in it."""
    transposed: dict[SSAValue, tuple[SSAValue, list[int]]] = field(
        default_factory=dict[SSAValue, tuple[SSAValue, list[int]]]
    )
    """Values that are stored with their axes in another order: the array, and that order."""
    pieced: dict[SSAValue, list[arr.ScatterOp]] = field(default_factory=dict[SSAValue, list[arr.ScatterOp]])
    """Concatenations and paddings that are not stored, and the scatter of each piece."""
    numbers: dict[SSAValue, SSAValue] = field(default_factory=dict[SSAValue, SSAValue])
    """The scalars that the driver computes."""

    def new_step_name(self) -> str:
        """One name for each depth, so that equal loops have equal kernels."""
        name = f"step{self.builder.depth}"
        while name in self.sizes:
            name += "_"
        return name

    def put(self, number: SSAValue, cell: SSAValue | None = None) -> SSAValue:
        """An array of one element that holds the number, in the memory of `cell` if there is one."""
        cell = cell or self.builder.add(stage.EmptyOp, (), [number.type])[0]
        return self.builder.add(stage.PutOp, [cell, number], [cell.type], at=ZERO)[0]

    def store_number(self, value: SSAValue) -> None:
        """For a kernel to read."""
        with self.builder.back_in(block_of(self.numbers[value])):
            self.stored[value] = self.put(self.numbers[value])

    def body(self, domain: Shape, compute: Callable[[Body], Sequence[Term]]) -> Region:
        """A region that yields what `compute` returns."""
        body = Body(self, Ranges.of(domain))
        region = self.builder.region((), lambda _: values_of(compute(body)), hoisting=Hoisting.SEALED)
        remove_unused(region.block)
        return region

    def add_stage(
        self,
        op_class: type[stage.StageOp],
        type: Attribute,
        body: Region,
        operands: Sequence[SSAValue] = (),
        **clauses: Any,
    ) -> SSAValue:
        return self.builder.insert(op_class, operands, [type], op_class.encode(**clauses), [body])[0]


class Body:
    """In the expressions that pass between these methods, `v0, v1, ...` are the terms in `data`."""

    def __init__(self, arrays: Arrays, ranges: Ranges) -> None:
        self.arrays, self.builder, self.ranges = arrays, arrays.builder, ranges
        self.data: list[SSAValue] = []
        self._elements: dict[Hashable, Term] = {}

    def datum(self, index: Term) -> Expr:
        if index.value not in self.data:
            self.data.append(index.value)
        return operand(self.data.index(index.value))

    def bind(self, expressions: Shape) -> tuple[list[SSAValue], Shape]:
        """The data that some expressions use, and the expressions in terms of only those."""
        used = sorted({position for value in expressions for position in value.positions(Operand)})
        if not used:
            return [], expressions
        renamed: dict[str, Expr] = {Operand.at(old): operand(new) for new, old in enumerate(used)}
        return [self.data[at] for at in used], tuple(value.substitute(renamed) for value in expressions)

    def _add(
        self, kind: type[stage.IndexingOp], operands: Sequence[SSAValue], element: Element, **clauses: Any
    ) -> Term:
        properties = kind.encode(**clauses)
        (value,) = self.builder.insert(kind, operands, [element.type], properties, unchanged=(0, self))
        return Term(self.builder, value)

    def read(self, array: SSAValue, address: Expr, conditions: Shape = ()) -> Term:
        indices, (at, *when) = self.bind((address, *conditions))
        return self._add(stage.ReadOp, [array, *indices], element_of(array.type), at=at, when=tuple(when))

    def position(self, value: Expr) -> Term:
        indices, (bound,) = self.bind((value,))
        return self._add(stage.PositionOp, indices, I64, value=bound)

    def guard(self, conditions: Shape) -> Term:
        indices, when = self.bind(conditions)
        return self._add(stage.GuardOp, indices, BOOL, when=when)

    def follow_map(
        self, op: arr.GatherOp | arr.ScatterOp, indices: Sequence[SSAValue], index: Shape, conditions: Shape
    ) -> tuple[Shape, Shape]:
        """Where an op's map sends `index`, and all the conditions for going there."""
        values = by_axis(index)
        values |= by_operand(self.datum(self.element(value, index, conditions)) for value in indices)
        added = (self.ranges.simplify(condition, values) for condition in op.map.conditions)
        results = tuple(self.ranges.simplify(result, values) for result in op.map.results)
        return results, simplify_conditions((*conditions, *added), self.ranges)

    def element(self, value: SSAValue, index: Shape, conditions: Shape = ()) -> Term:
        """A value's element. Where the conditions fail, it is arbitrary but touches no memory."""
        shape = shape_of(value.type)
        if not shape:
            index, conditions = (), ()
        key = (value, index, conditions)
        if key in self._elements:
            return self._elements[key]
        is_known_anywhere = isinstance(value.owner, act.ConstantOp | arr.IotaOp)
        if value in self.arrays.numbers and value not in self.arrays.stored and not is_known_anywhere:
            self.arrays.store_number(value)
        if value in self.arrays.stored:
            address = self.ranges.simplify(linearize(index, shape))
            found = self.read(self.arrays.stored[value], address, conditions)
        elif value in self.arrays.transposed:
            array, order = self.arrays.transposed[value]
            address = linearize([index[at] for at in order], [shape[at] for at in order])
            found = self.read(array, self.ranges.simplify(address), conditions)
        elif value in self.arrays.pieced:
            found = self._from_pieces(self.arrays.pieced[value], index, conditions)
        elif value in self.arrays.slices:
            whole, position = self.arrays.slices[value]
            found = self.element(whole, (position, *index), conditions)
        else:
            found = self._recomputed(value, index, conditions)
        self._elements[key] = found
        return found

    def _recomputed(self, value: SSAValue, index: Shape, conditions: Shape) -> Term:
        op, builder = value.owner, self.builder
        if not isinstance(op, Operation):
            raise CompileError("a region's argument cannot be made into loops")
        is_view = isinstance(op, arr.GatherOp) and len(op.operands) == 1  # Its work is its reader's.
        with builder.at(builder.location if is_view else op.location):
            match op:
                case act.ConstantOp():
                    return Term(
                        builder, builder.insert(act.ConstantOp, (), op.result_types, op.properties)[0]
                    )
                case act.ElementwiseOp():
                    return reapply(op, [self.element(x, index, conditions) for x in op.operands])
                case arr.IotaOp():
                    return self.position(self.ranges.simplify(op.value, by_axis(index)))
                case arr.GatherOp():
                    return self._gathered(op, index, conditions)
                case _:
                    raise cannot_lower(op)

    def _gathered(self, op: arr.GatherOp, index: Shape, conditions: Shape) -> Term:
        inner, needed = self.follow_map(op, op.operands[1:], index, conditions)
        element = element_of(op.result.type)
        if needed == NEVER:
            return constant(self.builder, 0, element)
        source = self.element(op.operands[0], inner, needed)
        added = tuple(condition for condition in needed if condition not in conditions)
        if not added or self._is_zero_unless(source, added):
            return source
        return select(self.guard(added), source, constant(self.builder, 0, element))

    def _from_pieces(self, pieces: list[arr.ScatterOp], index: Shape, conditions: Shape) -> Term:
        found = self.element(pieces[0].operands[0], index)
        for op in pieces:
            back = op.map.inverse(shape_of(op.operands[1].type), shape_of(op.result.type))
            assert back is not None
            place = tuple(self.ranges.simplify(part, by_axis(index)) for part in back.results)
            inside = simplify_conditions(
                (self.ranges.simplify(c, by_axis(index)) for c in back.conditions), self.ranges
            )
            if inside != NEVER:
                piece = self.element(op.operands[1], place, (*conditions, *inside))
                is_filled = len(pieces) > 1 and op is pieces[0]  # The other piece has all the rest.
                is_zero_outside = str(found.constant) in ("0", "0.0") and self._is_zero_unless(piece, inside)
                found = (
                    piece
                    if is_filled or is_zero_outside or not inside
                    else select(self.guard(inside), piece, found)
                )
        return found

    def _is_zero_unless(self, source: Term, conditions: Shape) -> bool:
        read = source.value.owner
        if not isinstance(read, stage.ReadOp):
            return False
        data = by_operand(self.datum(Term(self.builder, index)) for index in read.indices)
        return set(conditions) <= {condition.substitute(data) for condition in read.when}


def cannot_lower(op: Operation) -> OpError:
    return OpError(op, f"{op.name} cannot be made into loops; run the passes of `compile` in order")
