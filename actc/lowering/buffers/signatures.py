"""Gives a kernel buffers in place of its values."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.ir import Attribute, Block, Operation, SSAValue

from actc.dialects import kernel, stage
from actc.dialects.base import yielded
from actc.dialects.kernel import Level
from actc.dialects.ranges import divide
from actc.dialects.symbolic import Expr, expr
from actc.dialects.types import I64, count_of, element_of, storage_type
from actc.lowering.buffers.padding import padded_tile
from actc.lowering.schedule.legality import checked_plan
from actc.lowering.schedule.plan import Plan, ProductPlan
from actc.lowering.stages.facts import Stage
from actc.lowering.stages.rows import stays_in_row
from actc.passes.rewriter import replace_body

ROW_LIST = 1024
"""How many rows an owner looks through at a time."""


@dataclass
class Signature:
    """A kernel's buffers are some arguments that it reads, some that it updates, then the `fresh` ones."""

    read: list[int]
    updated: list[int]
    fresh: list[Attribute]
    results: list[int]
    """For each old result, which of the updated and fresh buffers holds it."""


def storage_for(type: Attribute) -> Attribute:
    return storage_type(element_of(type), count_of(type))


def stays_in_registers(memory: SSAValue, plan: Plan) -> bool:
    is_forwarded = all(
        nest.forwarder(read)
        for nest in plan.nests
        for member in nest.stages
        for read in member.reads
        if member.memory_of(read.array) is memory
    )
    return is_forwarded and all(member.is_map for member in plan.stages if member.memory is memory)


def row_bytes(memory: SSAValue, plan: Plan) -> Expr:
    return divide(count_of(memory.type), plan.row_count)[0] * element_of(memory.type).size


def _scope_of_temporary(memory: SSAValue, plan: Plan) -> str:
    if stays_in_registers(memory, plan):
        return "registers"
    writers = [(nest, member) for nest in plan.nests for member in nest.stages if member.memory is memory]
    if plan.tile is None or not all(stays_in_row(member.write, nest.row_axes) for nest, member in writers):
        return "whole"
    if kernel.attribute(plan.function, "grid") is None:
        return "tile"
    row, longest = row_bytes(memory, plan), plan.size("shared")
    return "shared" if longest is not None and row.is_constant and row.offset <= longest.offset else "whole"


def _scratch_type(member: Stage, plan: Plan) -> Attribute | None:
    """What each thread needs for a stage, besides its tiles."""
    if isinstance(member.op, stage.PartialsOp) and member.op.recent:
        return storage_type(member.element, member.op.width)
    if isinstance(member.op, stage.SweepOp) and member.op.kind == "sort":
        return storage_type(member.element, member.domain[-1])
    if member.is_product and (count := ProductPlan(member.op, plan.tile).scratch_count) is not None:
        return storage_type(member.element, count)
    if plan.has_owners and member in plan.colliding:
        return storage_type(I64, expr(ROW_LIST))
    return None


def _allocate(block: Block, type: Attribute, scope: str) -> SSAValue:
    op = stage.AllocOp.create(result_types=[type], properties=stage.AllocOp.encode(scope=scope))
    block.add_op(op)
    return op.result


def _slot_types(plan: Plan) -> dict[Stage, Attribute]:
    """The partial totals of each sum across rows, which all threads share."""
    sums = plan.across if plan.slots > 1 else ()
    return {
        member: storage_type(member.element, count_of(member.memory.type) * plan.slots) for member in sums
    }


def _move_onto_buffers(
    member: Stage, buffers: dict[SSAValue, SSAValue], scratch: SSAValue | None
) -> Operation:
    op = member.op
    for reading in member.reads:
        reading.operands[0] = buffers[member.memory_of(reading.array)]
    return type(op).create(
        operands=[buffers[member.memory], *([] if scratch is None else [scratch])],
        properties=op.properties,
        regions=[op.detach_region(0)],
        location=op.location,
    )


def _body_on_buffers(
    plan: Plan, passed: list[SSAValue], slots: dict[Stage, Attribute], local: dict[SSAValue, str]
) -> Block:
    """Its arguments hold the `passed` arrays and the `slots`. It allocates each `local` array, in its scope."""
    block = Block(arg_types=[*(storage_for(value.type) for value in passed), *slots.values()])
    buffers: dict[SSAValue, SSAValue] = dict(zip(passed, block.args, strict=False))
    scratch: dict[Stage, SSAValue] = dict(zip(slots, block.args[len(passed) :], strict=True))
    for memory, scope in local.items():
        padded = padded_tile(memory, plan) if scope == "tile" else None
        buffers[memory] = _allocate(block, padded or storage_for(memory.type), scope)
    for member in plan.stages:
        if member not in slots and (needed := _scratch_type(member, plan)):
            scratch[member] = _allocate(block, needed, "thread")
    for member in plan.stages:
        block.add_op(_move_onto_buffers(member, buffers, scratch.get(member)))
    block.add_op(func.ReturnOp())
    return block


def bufferize_kernel(function: func.FuncOp) -> Signature:
    plan = checked_plan(function) if kernel.attribute(function, "grid") is None else Plan.of(function)
    old = function.body.block
    written = list(dict.fromkeys(member.memory for member in plan.stages))
    returned = [plan.stages[0].memory_of(value) for value in yielded(old)]
    read = [argument for argument in old.args if argument not in written]
    updated = [argument for argument in old.args if argument in written]
    scopes = {
        memory: "whole" if memory in returned else _scope_of_temporary(memory, plan)
        for memory in written
        if memory not in old.args
    }
    fresh = [memory for memory, scope in scopes.items() if scope == "whole"]
    local = {memory: scope for memory, scope in scopes.items() if scope != "whole"}

    outputs, slots = [*updated, *fresh], _slot_types(plan)
    signature = Signature(
        read=[argument.index for argument in read],
        updated=[argument.index for argument in updated],
        fresh=[*(storage_for(memory.type) for memory in fresh), *slots.values()],
        results=[outputs.index(memory) for memory in returned],
    )
    replace_body(function, _body_on_buffers(plan, [*read, *outputs], slots, local))
    kernel.annotate(function, outputs=len(outputs) + len(slots))
    kernel.set_level(function, Level.BUFFERS)
    return signature
