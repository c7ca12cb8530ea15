"""A driver and the kernels that it calls, which `outline-kernels` has made."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.ir import Block, SSAValue

from actc.dialects import kernel
from actc.passes.rewriter import FunctionPass


def calls_in(driver: func.FuncOp) -> list[func.CallOp]:
    return [op for op in driver.walk() if isinstance(op, func.CallOp)]


def callee_of(call: func.CallOp) -> str:
    return call.callee.root_reference.data


def kernels_of(driver: func.FuncOp) -> dict[str, func.FuncOp]:
    """The kernels that a driver calls, by name, in the order of their first calls."""
    assert driver.parent
    by_name = {op.sym_name.data: op for op in driver.parent.ops if isinstance(op, func.FuncOp)}
    return {name: by_name[name] for name in map(callee_of, calls_in(driver))}


def structure_of(body: Block, arguments: Sequence[SSAValue]) -> Hashable:
    """Equal for two kernels' bodies exactly if they do the same with their arguments."""
    numbers = {value: at for at, value in enumerate(arguments)}
    parts: list[Hashable] = [value.type for value in arguments]
    for op in body.walk():
        operands = tuple(numbers[value] for value in op.operands)
        parts.append((op.name, operands, *op.result_types, *op.properties.items()))
        for result in op.results:
            numbers[result] = len(numbers)
    return tuple(parts)


@dataclass(frozen=True)
class DriverPass(FunctionPass):
    """A pass that works on a driver together with its kernels."""

    def run_if_due(self, function: func.FuncOp) -> None:
        if not kernel.is_outlined(function):
            super().run_if_due(function)
