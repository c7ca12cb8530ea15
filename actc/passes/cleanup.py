"""The small passes: inlining calls, sharing equal ops, and dropping unused ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.ir import Operation
from xdsl.traits import SymbolTable

from actc.dialects.kernel import Level
from actc.errors import CompileError
from actc.passes.rewriter import FunctionPass, Rewriter, contains, rebuild, remove_unused
from actc.primitives.term import Term


class _Inliner(Rewriter):
    callers: tuple[Operation, ...] = ()

    def rewrite(self, op: Operation, operands: list[Term]) -> Sequence[Term]:
        if not isinstance(op, func.CallOp):
            return self.copy(op, operands)
        callee = SymbolTable.lookup_symbol(op, op.callee)
        if not isinstance(callee, func.FuncOp) or not callee.body.blocks:
            raise CompileError(f"{op.callee} has no body to inline")
        if callee in self.callers:
            raise CompileError(f"{op.callee} calls itself, so it cannot be inlined")
        inner = _Inliner(self.builder)
        inner.callers = (*self.callers, callee)
        return inner.inline(callee.body.block, operands)


@dataclass(frozen=True)
class Inline(FunctionPass):
    """Replace each `func.call` by the body of its callee."""

    name = "inline"

    def run(self, function: func.FuncOp) -> None:
        if contains(function, func.CallOp):
            rebuild(function, _Inliner)


@dataclass(frozen=True)
class Cse(FunctionPass):
    """Share equal ops, fold constants and move invariant ops out of loops.

    Every other pass does this too, as it rebuilds a function.
    """

    name = "cse"
    levels = tuple(Level)

    def run(self, function: func.FuncOp) -> None:
        rebuild(function, Rewriter)


@dataclass(frozen=True)
class Dce(FunctionPass):
    """Drop the ops whose results are unused. Bounds checks and stores stay."""

    name = "dce"
    levels = tuple(Level)

    def run(self, function: func.FuncOp) -> None:
        remove_unused(function.body.block)
