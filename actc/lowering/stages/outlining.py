"""`outline-kernels`: one function for each distinct group, and a driver that calls them.

    %a = stage.group { ... %x ... }             %a = func.call @kernel0(%x)
    %b = stage.group { ... %a ... }     =>      %b = func.call @kernel0(%a)

From here on each distinct kernel is lowered, compiled and cached once. A kernel sees the driver's
sizes by their names, and a call carries the user's lines.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.dialects import func, scf
from xdsl.ir import Block, Region, SSAValue

from actc.dialects import act, flow, kernel, stage
from actc.dialects.base import yielded
from actc.dialects.builder import block_of
from actc.dialects.kernel import Level
from actc.dialects.locations import all_lines, location_of
from actc.lowering.drivers import structure_of
from actc.lowering.stages.factors import Factor
from actc.lowering.stages.fusion import enclose
from actc.passes.rewriter import FunctionPass, blocks_of, body_ops, captures


class Outliner:
    """Makes groups into calls, of kernels that stand before the driver."""

    def __init__(self, driver: func.FuncOp) -> None:
        assert driver.parent
        self.driver, self.module = driver, driver.parent
        self.taken = {op.sym_name.data for op in self.module.ops if isinstance(op, func.FuncOp)}
        self.frozen = kernel.frozen_arguments(driver)
        self.kernels: dict[Hashable, func.FuncOp] = {}

    def kernel_for(self, group: stage.GroupOp, step: str | None) -> tuple[func.FuncOp, list[SSAValue]]:
        """A kernel and its arguments, in place of a group. `step` is that of the loop around it."""
        arguments = captures(group)
        frozen = tuple(at for at, value in enumerate(arguments) if value in self.frozen)
        if not any(isinstance(op, stage.ProductOp) for op in group.body.ops):
            step, frozen = None, ()
        key = (structure_of(group.body, arguments), step, frozen)
        if key in self.kernels:
            group.body.drop_all_references()
        else:
            self.kernels[key] = self._new_kernel(group, arguments, step)
            if frozen:
                kernel.annotate(self.kernels[key], frozen=frozen)
        return self.kernels[key], arguments

    def _new_name(self) -> str:
        number = len(self.kernels)
        while (name := f"kernel{number}") in self.taken:
            number += 1
        self.taken.add(name)
        return name

    def _new_kernel(self, group: stage.GroupOp, arguments: list[SSAValue], step: str | None) -> func.FuncOp:
        sizes = flow.sizes_used(group) | ({step} if step else set())
        body = group.regions[0].detach_block(group.body)
        inner = {value: body.insert_arg(value.type, at) for at, value in enumerate(arguments)}
        for op in body.walk():
            if any(value in inner for value in op.operands):
                op.operands = [inner.get(value, value) for value in op.operands]
        results = yielded(body)
        assert body.last_op
        body.erase_op(body.last_op)
        body.add_op(func.ReturnOp(*results))

        types = body.arg_types, [value.type for value in results]
        function = func.FuncOp(self._new_name(), types, Region(body), visibility="private")
        kernel.annotate(function, role="kernel", sizes=tuple(sorted(sizes)))
        kernel.set_level(function, Level.KERNELS)
        if step:
            kernel.annotate(function, step=step)
        self.module.insert_op_before(function, self.driver)
        return function


def _step_around(group: stage.GroupOp, block: Block) -> str | None:
    """That of the loop whose body the block is, unless it computes a right factor anew in each step."""
    loop, products = block.parent_op(), (op for op in group.body.ops if isinstance(op, stage.ProductOp))
    reads = (read for op in products for read in Factor(yielded(op.body)[1]).reads)
    if not isinstance(loop, stage.RepeatOp) or any(block_of(read.array) is block for read in reads):
        return None
    return loop.step


def _outline_block(block: Block, outliner: Outliner) -> None:
    for op in body_ops(block):
        if isinstance(op, stage.RepeatOp | scf.IfOp):
            for inner in blocks_of(op):
                _outline_block(inner, outliner)
        elif isinstance(op, stage.GroupOp | stage.StageOp):
            following = op.next_op
            assert following
            group = enclose([op]) if isinstance(op, stage.StageOp) else block.detach_op(op)
            assert isinstance(group, stage.GroupOp)
            # Equal constants are one op, which has the line of the first use.
            lines = all_lines(inner for inner in group.body.walk() if not isinstance(inner, act.ConstantOp))
            outlined, arguments = outliner.kernel_for(group, _step_around(group, block))
            call = func.CallOp(outlined.sym_name.data, arguments, group.result_types)
            call.location = location_of(*lines)
            block.insert_op_before(call, following)
            for old, new in zip(group.results, call.results, strict=True):
                old.replace_all_uses_with(new)


@dataclass(frozen=True)
class OutlineKernels(FunctionPass):
    """Make each distinct group, or stage outside any, into a function, and call that."""

    name = "outline-kernels"
    levels = (Level.STAGES, Level.GROUPS)

    def run(self, function: func.FuncOp) -> None:
        _outline_block(function.body.block, Outliner(function))
        kernel.set_level(function, Level.KERNELS)
