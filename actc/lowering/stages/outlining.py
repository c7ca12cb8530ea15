"""`outline-kernels`: one function for each distinct group, and a driver that calls them.

    %a = stage.group { ... %x ... }             %a = func.call @kernel0(%x)
    %b = stage.group { ... %a ... }     =>      %b = func.call @kernel0(%a)

From here on each distinct kernel is lowered, compiled and cached once. A kernel sees the driver's
sizes by their names, and a call carries the user's lines.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from xdsl.dialects import func, scf
from xdsl.ir import Block, Region, SSAValue

from actc.dialects import act, kernel, stage
from actc.dialects.base import EXPR, EXPRS, yielded
from actc.dialects.kernel import Level
from actc.dialects.locations import all_lines, location_of
from actc.dialects.symbolic import Expr, is_size
from actc.dialects.types import count_of
from actc.lowering.drivers import structure_of
from actc.lowering.stages.fusion import enclose
from actc.passes.rewriter import FunctionPass, blocks_of, body_ops, captures


def _expressions(body: Block) -> Iterator[Expr]:
    for op in body.walk():
        yield from (count_of(value.type) for value in (*op.results, *op.operands))
        for clause in op.properties.values():
            if isinstance(clause, EXPR | EXPRS):
                yield from clause.data if clause.is_list else [clause.data]


def sizes_in(body: Block) -> set[str]:
    return {name for value in _expressions(body) for name in value.symbols if is_size(name)}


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
        body = group.regions[0].detach_block(group.body)
        sizes = sizes_in(body) | ({step} if step else set())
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


def _outline_block(block: Block, outliner: Outliner, step: str | None) -> None:
    for op in body_ops(block):
        if isinstance(op, stage.RepeatOp | scf.IfOp):
            for inner in blocks_of(op):
                _outline_block(inner, outliner, op.step if isinstance(op, stage.RepeatOp) else step)
        elif isinstance(op, stage.GroupOp | stage.StageOp):
            following = op.next_op
            assert following
            group = enclose([op]) if isinstance(op, stage.StageOp) else block.detach_op(op)
            assert isinstance(group, stage.GroupOp)
            # Equal constants are one op, which has the line of the first use.
            lines = all_lines(inner for inner in group.body.walk() if not isinstance(inner, act.ConstantOp))
            outlined, arguments = outliner.kernel_for(group, step)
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
        _outline_block(function.body.block, Outliner(function), None)
        kernel.set_level(function, Level.KERNELS)
