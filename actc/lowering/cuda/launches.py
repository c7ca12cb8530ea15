"""A planned driver as a list of launches and checks, for a caller in Python."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.dialects import func
from xdsl.ir import BlockArgument, Operation, SSAValue

from actc.dialects import arr, kernel, stage
from actc.dialects.base import OpError
from actc.dialects.symbolic import ZERO, Expr
from actc.dialects.types import Element, element_of
from actc.lowering.cuda.kernels import symbol_of
from actc.lowering.drivers import callee_of, kernels_of
from actc.passes.rewriter import body_ops

WORKSPACE = -1


class Address(NamedTuple):
    buffer: int
    """One of the driver's arguments, or `WORKSPACE`."""
    offset: Expr


class Launch(NamedTuple):
    symbol: str
    blocks: Expr
    threads: int
    buffers: list[Address]
    sizes: tuple[str, ...]


class Check(NamedTuple):
    """As `arr.check`, of the verdict at an address."""

    address: Address
    element: Element
    code: int


def _address(buffer: SSAValue) -> Address:
    if isinstance(buffer, BlockArgument):
        return Address(buffer.index, ZERO)
    assert isinstance(buffer.owner, stage.AllocOp)
    return Address(WORKSPACE, buffer.owner.offset)


def _is_check_of_a_read(op: Operation) -> bool:
    return isinstance(op, arr.CheckOp) and isinstance(op.operands[0].owner, stage.ReadOp)


def steps_of(driver: func.FuncOp) -> list[Launch | Check]:
    kernels, steps = kernels_of(driver), list[Launch | Check]()
    symbols = {name: symbol_of(at) for at, name in enumerate(kernels)}
    for op in body_ops(driver.body.block):
        if isinstance(op, func.CallOp):
            callee = kernels[callee_of(op)]
            (blocks, threads), sizes = kernel.attribute(callee, "grid"), kernel.attribute(callee, "sizes")
            steps.append(
                Launch(symbols[callee_of(op)], blocks, threads.offset, [*map(_address, op.operands)], sizes)
            )
        elif isinstance(op, stage.ReadOp):  # A later kernel may take the verdict's memory.
            codes = [use.operation.code for use in op.result.uses if isinstance(use.operation, arr.CheckOp)]
            steps += [Check(_address(op.array), element_of(op.result.type), code) for code in sorted(codes)]
        elif not (isinstance(op, stage.AllocOp) or _is_check_of_a_read(op)):
            raise OpError(op, f"{op.name} cannot stand in a driver for the target cuda")
    return steps
