"""`write-through`: makes the writes to a strided or a narrow argument go straight to its memory.

    %wide = act.cast %cache                         %narrow = act.cast %row
    %new = arr.scatter %wide, %row          =>      %new = arr.scatter %cache, %narrow
    %stored = act.cast %new

As traced, such an argument is converted whole, updated, and converted back, which costs all of it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects import func, scf
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from actc.dialects import act, arr, flow, kernel
from actc.dialects.base import yielded
from actc.dialects.builder import Builder
from actc.dialects.index_map import IndexMap
from actc.dialects.symbolic import Axis, Shape, axes
from actc.dialects.types import Element, element_of, shape_of
from actc.passes.fuse import compose
from actc.passes.rewriter import FunctionPass, Rewriter, blocks_of, body_ops, rebuild
from actc.primitives import arrays, control
from actc.primitives.term import Term


@dataclass(frozen=True)
class _View:
    """How an array lies in an argument's memory."""

    shape: Shape
    element: Element
    into_memory: IndexMap

    def map(self, index_map: IndexMap, domain: Shape, indices: Sequence[Term]) -> IndexMap:
        return compose(index_map, domain, len(indices), self.into_memory)

    def whole(self, memory: Term) -> Term:
        return arrays.gather(memory, self.shape, self.into_memory).cast(self.element)


def _without_cast(value: SSAValue) -> SSAValue:
    op = value.owner
    is_cast = isinstance(op, act.ElementwiseOp) and op.primitive == "cast"
    return op.operands[0] if isinstance(op, Operation) and is_cast else value


def _earlier_versions(version: SSAValue) -> list[SSAValue] | None:
    op = version.block.parent_op() if isinstance(version, BlockArgument) else version.owner
    if isinstance(op, arr.ScatterOp):
        return [op.operands[0]]
    at: int = getattr(version, "index", 0)
    if isinstance(op, flow.LoopOp):
        return [op.operands[at], op.body.args[at], op.nexts[at], op.results[at]]
    return [yielded(side)[at] for side in blocks_of(op)] if isinstance(op, scf.IfOp) else None


def _pays(writes: list[arr.ScatterOp], view: _View, is_narrow: bool) -> bool:
    """A loop that writes whole rows is quicker on a copy, if their elements lie apart."""
    rows_are_dense = any(x.stride(Axis.at(len(view.shape) - 1)) == 1 for x in view.into_memory.results)
    has_rows_in_loop = any(flow.is_in_loop(op) and shape_of(op.operands[1].type) for op in writes)
    only_sets = all(op.kind == "set" for op in writes)
    return (rows_are_dense or not has_rows_in_loop) and (only_sets or not is_narrow)


class _Versions(NamedTuple):
    view: _View
    first: SSAValue
    last: SSAValue
    all: list[SSAValue]


def _versions(argument: SSAValue, stored: SSAValue) -> _Versions | None:
    """Of the array that lies in an argument, if it is only ever updated, and ends as `stored`."""
    op, into_memory, is_strided = stored.owner, IndexMap(axes(len(shape_of(stored.type)))), False
    if isinstance(op, arr.ScatterOp) and op.operands[0] is argument and op.kind == "set":
        stored, into_memory, is_strided = op.operands[1], op.map, True
    is_narrow = element_of(stored.type).is_narrow_float
    last = _without_cast(stored) if is_narrow else stored
    view = _View(shape_of(last.type), element_of(last.type), into_memory)
    is_plain = not (into_memory.operand_count or into_memory.conditions)
    if not view.shape or not (is_strided or is_narrow) or not is_plain:
        return None

    def is_first(version: SSAValue) -> bool:
        source = _without_cast(version) if is_narrow else version
        if not is_strided:
            return source is argument
        read = source.owner
        return isinstance(read, arr.GatherOp) and read.operands[0] is argument and read.map == into_memory

    versions, firsts = [last], list[SSAValue]()
    for version in versions:
        if is_first(version):
            firsts.append(version)
        elif (earlier := _earlier_versions(version)) is None:
            return None
        else:
            versions += [value for value in dict.fromkeys(earlier) if value not in versions]
    writes = [x.owner for x in versions if isinstance(x.owner, arr.ScatterOp)]
    if len(firsts) != 1 or not writes or not _pays(writes, view, is_narrow):
        return None
    return _Versions(view, firsts[0], last, versions)


class _Writer(Rewriter):
    """Each version of such an array becomes a version of its memory."""

    def __init__(self, builder: Builder, function: func.FuncOp) -> None:
        super().__init__(builder)
        self.views: dict[SSAValue, _View] = {}
        self.same_as: dict[SSAValue, SSAValue] = {}
        block, written = function.body.block, kernel.attribute(function, "writes")
        for at, stored in zip(written, yielded(block)[-len(written) :], strict=True):
            if found := _versions(block.args[at], stored):
                self.views |= dict.fromkeys(found.all, found.view)
                self.same_as |= {found.first: block.args[at], stored: found.last}

    def term(self, value: SSAValue) -> Term:
        return self.views[value].whole(self.values[value]) if value in self.views else super().term(value)

    def passed_on(self, values: Sequence[SSAValue], to: Sequence[SSAValue]) -> list[Term]:
        """Where one goes on as a version, it stays memory."""
        places = [*to, *[None] * (len(values) - len(to))]
        return [
            self.values[x] if y in self.views else self.term(x) for x, y in zip(values, places, strict=True)
        ]

    def side(self, block: Block, arguments: Sequence[Term], results: Sequence[SSAValue]) -> list[Term]:
        self.values.update(zip(block.args, arguments, strict=True))
        for op in body_ops(block):
            self.visit(op)
        return self.passed_on(yielded(block), results)

    def rewrite(self, op: Operation, operands: list[Term]) -> Sequence[Term]:
        if op.results and op.results[0] in self.same_as:
            return [self.values[self.same_as[op.results[0]]]]
        if isinstance(op, arr.GatherOp) and (view := self.views.get(op.operands[0])):
            domain, indices = shape_of(op.result.type), operands[1:]
            index_map = view.map(op.map, domain, indices)
            return [arrays.gather(self.values[op.operands[0]], domain, index_map, indices).cast(view.element)]
        if self.views.keys().isdisjoint(op.results):
            return self.copy(op, operands)
        if isinstance(op, arr.ScatterOp):
            memory, updates, indices = self.values[op.operands[0]], operands[1], operands[2:]
            index_map = self.views[op.result].map(op.map, updates.shape, indices)
            return [arrays.scatter(memory, updates.cast(memory.element), index_map, indices, op.kind)]
        if isinstance(op, flow.LoopOp):
            starts, step = (
                self.passed_on(op.operands, op.results),
                lambda x: self.side(op.body, x, op.results),
            )
            return control.loop(self.builder, op.step, op.length, starts, step, op.independent)
        first, second = (lambda block=block: self.side(block, [], op.results) for block in blocks_of(op))
        return control.branch(operands[0], first, second)


@dataclass(frozen=True)
class WriteThrough(FunctionPass):
    """Make the writes to a strided or narrow argument go to its memory, and not to a copy of it all."""

    name = "write-through"

    def run(self, function: func.FuncOp) -> None:
        if kernel.attribute(function, "writes"):
            rebuild(function, _Writer, function)
