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

from actc.dialects import act, arr, flow, kernel, stage
from actc.dialects.base import Hoisting, OpError, yielded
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
from actc.dialects.types import count_of, is_scalar, is_stack, shape_of
from actc.lowering.stages.bodies import Arrays, Body, cannot_lower, frame, only_read
from actc.lowering.stages.facts import reads_in, row_major
from actc.lowering.stages.numbers import (
    DriverBody,
    by_length,
    is_one_element,
    may_be_short,
    put_element,
    read_number,
)
from actc.lowering.stages.overwriting import Readers
from actc.lowering.stages.pieces import filling_chain, unstored_pieces
from actc.lowering.stages.products import form_product
from actc.lowering.stages.reductions import form_reduction
from actc.lowering.stages.running import form_running_totals, running_kind
from actc.lowering.stages.storing import Storing, is_constant, needed_in_memory
from actc.passes.in_place import overwritten_by, updates_in_place
from actc.passes.rewriter import FunctionPass, body_ops, contains, replace_body
from actc.primitives.term import Term, terms

_FLOW = (flow.LoopOp, flow.SizeOp, flow.StackOp, flow.PushOp, flow.PopOp, flow.ReleaseOp, scf.IfOp)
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
    def __init__(self, builder: Builder, function: func.FuncOp, has_partials: bool) -> None:
        self.builder = builder
        local_sizes = flow.local_sizes(function)
        sizes = {*kernel.size_names(function), *flow.sizes_used(function), *local_sizes}
        self.has_numbers = contains(function, flow.LoopOp, flow.SizeOp, flow.StackOp, scf.IfOp)
        self.keeps_in_place = updates_in_place(function)
        self.arrays, self.storing = Arrays(builder, sizes, local_sizes, has_partials), Storing()
        self.filling: set[Operation] = set()
        self.in_pieces: set[Operation] = set()
        self.assumed: list[Expr] = []
        self.stacks: dict[SSAValue, SSAValue] = {}
        """For each state of a stack, the one stack that the driver changes."""

    def note_stored(self, value: SSAValue, array: SSAValue) -> None:
        self.arrays.stored[value] = array
        if self.has_numbers and is_scalar(value.type):
            self.arrays.numbers[value] = DriverBody(self.arrays).element(value, ()).value

    def note_carried(self, values: Sequence[SSAValue], arrays: Sequence[SSAValue]) -> None:
        """No kernel sees a scalar's cell, so the C compiler can keep it in a register."""
        for value, array in zip(values, arrays, strict=True):
            if self.has_numbers and is_scalar(value.type):
                self.arrays.numbers[value] = read_number(self.arrays, array)
            else:
                self.arrays.stored[value] = array

    def block(self, block: Block) -> None:
        """Form a block's stages."""
        needed, outer = needed_in_memory(block), self.builder.location
        readers = Readers(block, self.is_recomputed)
        for op in body_ops(block):
            self.builder.location = op.location
            if isinstance(op, arr.ScatterOp) and self.stays_in_pieces(op):
                continue
            for array in overwritten_by(op) if self.keeps_in_place else ():
                self.store_readers(op, array, readers)
            if isinstance(op, arr.ScanOp) and (kind := running_kind(op)):
                form_running_totals(self.arrays, op, kind)
            elif isinstance(op, _FLOW):
                self.flow(op)
            elif not isinstance(op, _RECOMPUTABLE):
                for result, array in zip(op.results, self.always_stored(op), strict=True):
                    self.note_stored(result, array)
            elif self.has_numbers and is_scalar(op.result.type):
                self.arrays.numbers[op.result] = DriverBody(self.arrays).element(op.result, ()).value
            elif isinstance(op, act.OPERATIONS["stored"]):
                self.arrays.stored[op.result] = self.in_memory(op.operands[0])
            elif op.result in needed or self.storing.is_worth_storing(op):
                self.arrays.stored[op.result] = self.in_memory(op.result)
        self.builder.location = outer

    def is_recomputed(self, op: Operation) -> bool:
        if not isinstance(op, _RECOMPUTABLE):
            return op in self.in_pieces
        return op.result not in self.arrays.stored and op.result not in self.arrays.numbers

    def store_readers(self, op: Operation, array: SSAValue, readers: Readers) -> None:
        for value in readers.to_store(op, array) if array in self.arrays.stored else ():
            with self.builder.at(value.owner.location):  # pyright: ignore[reportAttributeAccessIssue]
                self.arrays.stored[value] = self.in_memory(value)

    def flow(self, op: Operation) -> None:
        match op:
            case flow.LoopOp():
                self.loop(op)
            case scf.IfOp():
                self.branch(op)
            case flow.SizeOp():
                self.builder.add(flow.SizeOp, [self.scalar(op.operands[0])], defines=op.defines)
            case flow.StackOp():
                (self.stacks[op.result],) = self.builder.add(flow.StackOp, (), op.result_types)
            case flow.ReleaseOp():
                stack = self.stacks[op.operands[0]]
                (self.arrays.numbers[op.result],) = self.builder.add(flow.ReleaseOp, [stack], op.result_types)
            case flow.PushOp():
                stack, item = op.operands
                self.stacks[op.result] = self.stacks[stack]
                pushed = self.scalar(item) if is_scalar(item.type) else self.in_memory(item)
                if not is_scalar(item.type) and is_scalar(pushed.type):
                    pushed = read_number(self.arrays, pushed)
                self.builder.add(stage.PushOp, [self.stacks[stack], pushed])
            case _:
                rest, item = op.results
                self.stacks[rest] = self.stacks[op.operands[0]]
                (popped,) = self.builder.add(stage.PopOp, [self.stacks[rest]], [item.type])
                (self.arrays.numbers if is_scalar(item.type) else self.arrays.stored)[item] = popped

    def always_stored(self, op: Operation) -> Sequence[SSAValue]:
        match op:
            case arr.ScatterOp():
                return [self.scatter(op)]
            case arr.ReduceOp() if may_be_short(self.arrays, op):
                return [by_length(self.arrays, op, lambda: form_reduction(self.arrays, op, self.assumed))]
            case arr.ReduceOp():
                return [form_reduction(self.arrays, op, self.assumed)]
            case arr.ContractOp():
                return [form_product(self.arrays, op, self.in_memory, self.assumed)]
            case arr.SortOp():
                return [self.sweep(op, kind="sort", only=op.only)]
            case arr.ExternOp():
                clauses = {name: getattr(op, name) for name in op.clauses}
                return [self.sweep(op, kind="extern", **clauses)]
            case arr.ScanOp():
                return self.scan(op)
            case arr.CheckOp():
                return self.builder.insert(arr.CheckOp, [self.scalar(op.operands[0])], (), op.properties)
            case _:
                raise cannot_lower(op)

    def empty(self, type: Attribute) -> SSAValue:
        return self.builder.add(stage.EmptyOp, (), [type])[0]

    def in_memory(self, value: SSAValue) -> SSAValue:
        """An array with the value's elements: one that is stored already, or else a new stage."""
        if value in self.arrays.stored:
            return self.arrays.stored[value]
        if value in self.arrays.numbers:
            return self.arrays.put(self.arrays.numbers[value])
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
        if self.has_numbers:
            return DriverBody(self.arrays).element(value, ()).value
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
        if self.has_numbers and is_one_element(op):
            return put_element(self.arrays, op, destination, "set" if op in self.filling else op.kind)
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

    def sweep(self, op: arr.SortOp | arr.ExternOp, **clauses: Any) -> SSAValue:
        shape = shape_of(op.result.type)
        outer, index = frame(shape[:-1])
        domain, along = (*outer, shape[-1]), len(outer)
        body = self.arrays.body(domain, lambda body: [body.element(op.operands[0], (*index, axis(along)))])
        return self.arrays.add_stage(
            stage.SweepOp, op.result.type, body, domain=domain, along=along, **clauses
        )

    def scan(self, op: arr.ScanOp) -> Sequence[SSAValue]:
        step = self.arrays.new_step_name()
        position = op.length - 1 - symbol(step) if op.reverse else symbol(step)
        carried, sliced = op.body.args[: op.carries], op.body.args[op.carries :]
        for argument, whole in zip(sliced, op.operands[op.carries :], strict=True):
            self.arrays.slices[argument] = (whole, position)
            self.storing.slice_of(argument, whole)

        def one_step(arguments: Sequence[SSAValue]) -> list[SSAValue]:
            self.note_carried(carried, arguments)
            self.block(op.body)
            values = yielded(op.body)
            stacked = [self.in_memory(value) for value in values[op.carries :]]
            return [*self.next_carries(values[: op.carries], arguments), *stacked]

        starts = [self.start(value) for value in op.operands[: op.carries]]
        region = self.builder.region([value.type for value in carried], one_step, hoisting=Hoisting.NONE)
        properties = stage.RepeatOp.encode(length=op.length, step=step, reverse=op.reverse)
        return self.builder.insert(stage.RepeatOp, starts, op.result_types, properties, [region])

    def start(self, value: SSAValue) -> SSAValue:
        is_number = self.has_numbers and is_scalar(value.type)
        return self.arrays.put(self.scalar(value)) if is_number else self.in_memory(value)

    def next_carries(self, values: Sequence[SSAValue], cells: Sequence[SSAValue]) -> list[SSAValue]:
        return [
            self.arrays.put(self.scalar(value), cell)
            if self.has_numbers and is_scalar(value.type)
            else self.in_memory(value)
            for value, cell in zip(values, cells, strict=True)
        ]

    def join_stacks(self, op: Operation, *ways: Sequence[SSAValue]) -> None:
        """Each result that is a stack must be the same one, whichever way control has gone."""
        for result, *values in zip(op.results, *ways, strict=True):
            if is_stack(result.type):
                if len({self.stacks[value] for value in values}) > 1:
                    raise OpError(op, "a loop or a branch must yield the stacks that it was given")
                self.stacks[result] = self.stacks[values[0]]

    def loop(self, op: flow.LoopOp) -> None:
        for start, argument in zip(op.operands, op.body.args, strict=True):
            if is_stack(start.type):
                self.stacks[argument] = self.stacks[start]

        def one_step(arguments: Sequence[SSAValue]) -> list[SSAValue]:
            self.note_carried(_without_stacks(op.body.args), arguments)
            self.block(op.body)
            if op.exits:
                self.builder.add(stage.ExitOp, [self.scalar(yielded(op.body)[-1])])
            return self.next_carries(_without_stacks(op.nexts), arguments)

        starts = [self.start(value) for value in _without_stacks(op.operands)]
        types = [value.type for value in _without_stacks(op.results)]
        region = self.builder.region(types, one_step, hoisting=Hoisting.NONE)
        properties = stage.RepeatOp.encode(length=op.length, step=op.step, independent=op.independent)
        results = self.builder.insert(stage.RepeatOp, starts, types, properties, [region])
        self.note_carried(_without_stacks(op.results), results)
        self.join_stacks(op, op.operands, op.nexts)

    def branch(self, op: scf.IfOp) -> None:
        types = [value.type for value in _without_stacks(op.results)]

        def side(region: Region) -> Region:
            def compute(_: Sequence[SSAValue]) -> list[SSAValue]:
                if not region.blocks:
                    return []
                self.block(region.block)
                arrays = [self.start(value) for value in _without_stacks(yielded(region.block))]
                return self.with_types(arrays, types)

            return self.builder.region((), compute, scf.YieldOp, Hoisting.NONE)

        condition = self.scalar(op.cond)
        results = self.builder.insert(scf.IfOp, [condition], types, regions=[*map(side, op.regions)])
        self.note_carried(_without_stacks(op.results), results)
        ways = [yielded(region.block) for region in op.regions if region.blocks]
        for values in zip(*ways, strict=True):
            if is_stack(values[0].type):
                self.share_new_stack(values)
        self.join_stacks(op, *ways)

    def share_new_stack(self, values: Sequence[SSAValue]) -> None:
        """Where each side of the last branch yields a stack of its own making, one from before it serves both."""
        branch, own = self.builder.block.last_op, [self.stacks[value] for value in values]
        makers = [stack.owner for stack in own if isinstance(stack.owner, flow.StackOp)]
        assert branch
        if not all(map(branch.is_ancestor, makers)):
            return
        self.builder.block.insert_op_before(shared := makers[0].clone(), branch)
        for maker in makers:
            maker.result.replace_all_uses_with(shared.result)
            maker.detach()
            maker.erase()
        self.stacks |= dict.fromkeys(values, shared.result)

    def with_types(self, arrays: Sequence[SSAValue], types: Sequence[Attribute]) -> list[SSAValue]:
        """The arrays, copied where their shapes are not these, since `scf.if` compares whole types."""

        def copy(array: SSAValue, type: Attribute) -> SSAValue:
            domain = (count_of(type),)
            body = self.arrays.body(domain, lambda body: [body.read(array, row_major(domain))])
            return self.arrays.add_stage(stage.MapOp, type, body, domain=domain)

        return [a if a.type == type else copy(a, type) for a, type in zip(arrays, types, strict=True)]


def _without_stacks(values: Sequence[SSAValue]) -> list[SSAValue]:
    return [value for value in values if not is_stack(value.type)]


@dataclass(frozen=True)
class FormStages(FunctionPass):
    """Choose which arrays to store, and make each a stage that recomputes all the rest."""

    name = "form-stages"
    partials: bool = True
    """False for a GPU, whose long reductions `spread-over-grid` has cut."""

    def run(self, function: func.FuncOp) -> None:
        old, sizes = function.body.block, kernel.size_names(function)
        block = Block(arg_types=old.arg_types)
        former = _StageFormer(Builder(block), function, self.partials)
        for argument, new in zip(old.args, block.args, strict=True):
            new.name_hint = argument.name_hint
            former.note_stored(argument, new)
        former.block(old)
        block.add_op(func.ReturnOp(*map(former.in_memory, yielded(old))))
        replace_body(function, block)
        kernel.assume(function, former.assumed)
        kernel.annotate(function, sizes=sizes)
        kernel.set_level(function, Level.STAGES)
