"""`form-stages`: makes one op of each array that is stored.

%a = act.exp %x                         %y = stage.map domain(n) {
%y = act.add %a, %a             =>        %0 = stage.read %x at(i0)
func.return %y                            %1 = act.exp %0  ...
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.dialects import func, scf
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from actc.dialects import act, arr, kernel, stage
from actc.dialects.base import Hoisting, yielded
from actc.dialects.builder import Builder
from actc.dialects.index_map import NEVER
from actc.dialects.kernel import Level
from actc.dialects.symbolic import (
    ZERO,
    Axis,
    Call,
    Expr,
    Operand,
    Shape,
    axis,
    expr,
    linearize,
    symbol,
)
from actc.dialects.types import count_of, shape_of
from actc.lowering.stages.bodies import Arrays, Body, cannot_lower, frame, only_read
from actc.lowering.stages.facts import reads_in, row_major
from actc.lowering.stages.pieces import filling_chain, unstored_pieces
from actc.lowering.stages.products import form_product
from actc.lowering.stages.reductions import form_reduction
from actc.lowering.stages.running import form_running_totals, running_kind
from actc.lowering.stages.storing import Storing, is_constant, needed_in_memory
from actc.passes.rewriter import FunctionPass, body_ops, replace_body
from actc.primitives.term import Term, terms

_RECOMPUTABLE = (act.ElementwiseOp, act.ConstantOp, arr.IotaOp, arr.GatherOp)


def _run_within_last_axis(domain: Shape, body: Region) -> int | None:
    """How many points stay contiguous where the last axis merges two, as it does the heads of attention.

    With those as an axis of their own, a body loads vectors, and need not divide in every lane.
    """
    if not domain or not domain[-1].is_constant:
        return None
    atoms = (atom for read in reads_in(body.block) for atom in read.at.atoms() if isinstance(atom, Call))
    runs = [
        atom.right.offset
        for atom in atoms
        if atom.kind == "floordiv" and atom.left == axis(len(domain) - 1) and atom.right.is_constant
    ]
    run = math.gcd(domain[-1].offset, *runs)
    return run if runs and run >= kernel.SHORT_AXIS else None


class _StageFormer:
    def __init__(self, builder: Builder, sizes: Sequence[str]) -> None:
        self.builder, self.sizes = builder, sizes
        self.arrays, self.storing = Arrays(builder), Storing()
        self.filling: set[Operation] = set()
        self.in_pieces: set[Operation] = set()
        self.assumed: list[Expr] = []

    def block(self, block: Block) -> list[SSAValue]:
        """Form a block's stages, and give the arrays that it yields."""
        needed, outer = needed_in_memory(block), self.builder.location
        for op in body_ops(block):
            self.builder.location = op.location
            if isinstance(op, arr.ScatterOp) and self.stays_in_pieces(op):
                continue
            if isinstance(op, arr.ScanOp) and (kind := running_kind(op)):
                form_running_totals(self.arrays, op, kind)
            elif not isinstance(op, _RECOMPUTABLE):
                self.arrays.stored.update(zip(op.results, self.always_stored(op), strict=True))
            elif op.result in needed or self.storing.is_worth_storing(op):
                self.arrays.stored[op.result] = self.in_memory(op.result)
        results = [self.in_memory(value) for value in yielded(block)]
        self.builder.location = outer
        return results

    def always_stored(self, op: Operation) -> Sequence[SSAValue]:
        match op:
            case arr.ScatterOp():
                return [self.scatter(op)]
            case arr.ReduceOp():
                return [form_reduction(self.arrays, op, self.assumed)]
            case arr.ContractOp():
                return [form_product(self.arrays, op, self.in_memory, self.assumed)]
            case arr.SortOp():
                return [self.sort(op)]
            case arr.ScanOp():
                return self.scan(op)
            case scf.IfOp():
                return self.branch(op)
            case arr.CheckOp():
                return self.builder.add(arr.CheckOp, [self.scalar(op.operands[0])], code=op.code)
            case _:
                raise cannot_lower(op)

    def empty(self, type: Attribute) -> SSAValue:
        return self.builder.add(stage.EmptyOp, (), [type])[0]

    def in_memory(self, value: SSAValue) -> SSAValue:
        """An array with the value's elements: one that is stored already, or else a new stage."""
        if value in self.arrays.stored:
            return self.arrays.stored[value]
        domain, index = frame(shape_of(value.type))
        if 0 in domain:
            return self.empty(value.type)
        body = self.arrays.body(domain, lambda body: [body.element(value, index)])
        read = only_read(body)
        if read and read.at == row_major(domain) and count_of(read.array.type) == count_of(value.type):
            array = read.array
            body.drop_all_references()
            return array
        if run := _run_within_last_axis(domain, body):
            body.drop_all_references()
            last = len(domain) - 1
            index = tuple(
                part.substitute({Axis.at(last): axis(last) * run + axis(last + 1)}) for part in index
            )
            domain = (*domain[:-1], expr(domain[-1].offset // run), expr(run))
            body = self.arrays.body(domain, lambda body: [body.element(value, index)])
        return self.arrays.add_stage(stage.MapOp, value.type, body, domain=domain)

    def scalar(self, value: SSAValue) -> SSAValue:
        """A number that the driver itself needs."""
        return self.builder.add(stage.ReadOp, [self.in_memory(value)], [value.type], at=ZERO)[0]

    def stays_in_pieces(self, op: arr.ScatterOp) -> bool:
        if pieces := unstored_pieces(op, self.arrays.stored, self.assumed):
            self.arrays.pieced[pieces[-1].result] = pieces
            self.in_pieces.update(pieces)
        return op in self.in_pieces

    def scatter(self, op: arr.ScatterOp) -> SSAValue:
        base, updates, *indices = op.operands
        chain = filling_chain(op) if is_constant(base) else []
        self.filling.update(chain)
        destination = self.empty(base.type) if chain else self.in_memory(base)
        shape = shape_of(base.type)
        domain, index = frame(shape_of(updates.type))
        clauses: dict[str, Any] = {}

        def compute(body: Body) -> list[Term]:
            target, conditions = body.follow_map(op, indices, index, ())
            address = body.ranges.simplify(linearize(target, shape))
            chosen = [pair for pair in zip(target, shape, strict=True) if pair[0].positions(Operand)]
            key = chosen[0] if chosen else ()
            data, (at, *rest) = body.bind((address, *conditions, *key))
            clauses.update(at=at, when=tuple(rest[: len(conditions)]), key=tuple(rest[len(conditions) :]))
            return [body.element(updates, index), *terms(self.builder, data)]

        body = self.arrays.body(domain, compute)
        if clauses["when"] == NEVER:
            body.drop_all_references()
            return destination
        fills = op in self.filling
        return self.arrays.add_stage(
            stage.UpdateOp,
            op.result.type,
            body,
            [destination],
            domain=domain,
            kind="set" if fills else op.kind,
            unique=op.map.is_one_to_one(shape_of(updates.type)),
            fills=fills,
            **clauses,
        )

    def sort(self, op: arr.SortOp) -> SSAValue:
        shape = shape_of(op.result.type)
        outer, index = frame(shape[:-1])
        domain, along = (*outer, shape[-1]), len(outer)
        body = self.arrays.body(domain, lambda body: [body.element(op.operands[0], (*index, axis(along)))])
        return self.arrays.add_stage(
            stage.SweepOp, op.result.type, body, domain=domain, kind="sort", along=along, only=op.only
        )

    def step_name(self) -> str:
        """One name for each depth, so that equal loops have equal kernels."""
        name = f"step{self.builder.depth}"
        while name in self.sizes:
            name += "_"
        return name

    def scan(self, op: arr.ScanOp) -> Sequence[SSAValue]:
        step = self.step_name()
        position = op.length - 1 - symbol(step) if op.reverse else symbol(step)
        carried, sliced = op.body.args[: op.carries], op.body.args[op.carries :]
        for argument, whole in zip(sliced, op.operands[op.carries :], strict=True):
            self.arrays.slices[argument] = (whole, position)
            self.storing.slice_of(argument, whole)

        def one_step(arguments: Sequence[SSAValue]) -> list[SSAValue]:
            self.arrays.stored.update(zip(carried, arguments, strict=True))
            return self.block(op.body)

        starts = [self.in_memory(value) for value in op.operands[: op.carries]]
        region = self.builder.region([value.type for value in carried], one_step, hoisting=Hoisting.NONE)
        properties = stage.RepeatOp.encode(length=op.length, step=step, reverse=op.reverse)
        return self.builder.insert(stage.RepeatOp, starts, op.result_types, properties, [region])

    def branch(self, op: scf.IfOp) -> Sequence[SSAValue]:
        def side(region: Region) -> Region:
            def compute(_: Sequence[SSAValue]) -> list[SSAValue]:
                return self.with_types(self.block(region.block), op.result_types) if region.blocks else []

            return self.builder.region((), compute, scf.YieldOp, Hoisting.NONE)

        condition = self.scalar(op.cond)
        return self.builder.insert(scf.IfOp, [condition], op.result_types, regions=[*map(side, op.regions)])

    def with_types(self, arrays: Sequence[SSAValue], types: Sequence[Attribute]) -> list[SSAValue]:
        """The arrays, copied where their shapes are not these, since `scf.if` compares whole types."""

        def copy(array: SSAValue, type: Attribute) -> SSAValue:
            domain = (count_of(type),)
            body = self.arrays.body(domain, lambda body: [body.read(array, row_major(domain))])
            return self.arrays.add_stage(stage.MapOp, type, body, domain=domain)

        return [a if a.type == type else copy(a, type) for a, type in zip(arrays, types, strict=True)]


@dataclass(frozen=True)
class FormStages(FunctionPass):
    """Choose which arrays to store, and make each a stage that recomputes all the rest."""

    name = "form-stages"

    def run(self, function: func.FuncOp) -> None:
        old, sizes = function.body.block, kernel.size_names(function)
        block = Block(arg_types=old.arg_types)
        former = _StageFormer(Builder(block), sizes)
        for argument, new in zip(old.args, block.args, strict=True):
            new.name_hint = argument.name_hint
            former.arrays.stored[argument] = new
        block.add_op(func.ReturnOp(*former.block(old)))
        replace_body(function, block)
        # What varies with an axis or a loop's step is no better known where the sizes are plain.
        kernel.assume(function, (claim for claim in former.assumed if claim.symbols <= set(sizes)))
        kernel.annotate(function, sizes=sizes)
        kernel.set_level(function, Level.STAGES)
