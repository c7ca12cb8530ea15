"""Parses and verifies IR, so that every error has a place in the text."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import Builtin, ModuleOp
from xdsl.ir import Block, Dialect, Operation, SSAValue
from xdsl.parser import Parser
from xdsl.traits import IsolatedFromAbove
from xdsl.utils.exceptions import ParseError, VerifyException

import actc.primitives  # noqa: F401  (It defines the ops of `act`.)
from actc.dialects import act, ad, arr, bounds, flow, grid, kernel, stage, vec
from actc.dialects.base import yielded


@dataclass
class Diagnostic(Exception):
    message: str
    position: int = 0


def first_line(error: BaseException) -> str:
    lines = [line for line in str(error).splitlines() if line.strip()]
    return lines[0] if lines else type(error).__name__


def new_context() -> Context:
    context = Context()
    for dialect in (
        Builtin,
        func.Func,
        act.dialect(),
        arr.dialect(),
        ad.dialect(),
        flow.dialect(),
        stage.dialect(),
        vec.dialect(),
        grid.dialect(),
    ):
        context.load_dialect(dialect)

    def upstream(name: str) -> Callable[[], Dialect]:
        return lambda: getattr(import_module(f"xdsl.dialects.{name}"), name.title())

    for name in ("scf", "arith", "math"):
        context.register_dialect(name, upstream(name))
    return context


class _Parser(Parser):
    positions: dict[Operation, int]

    def parse_operation(self) -> Operation:
        position = self.pos
        op = super().parse_operation()
        self.positions[op] = position
        return op


def parse(text: str) -> tuple[ModuleOp, dict[Operation, int]]:
    """The verified module, and where in the text each op starts."""
    if "\0" in text:
        raise Diagnostic(
            "the file has a NUL byte, as a binary or UTF-16 file does; save it as UTF-8 text",
            text.index("\0"),
        )
    parser = None
    try:
        parser = _Parser(new_context(), text if re.sub("//.*", "", text).strip() else "builtin.module {}")
        parser.positions = {}
        module = parser.parse_module()
    except ParseError as error:
        raise Diagnostic(
            re.sub(r"^ ", "unexpected text ", error.msg.splitlines()[0]), error.span.start
        ) from None
    except Exception as error:  # xDSL's parser lets its attributes' own errors through.
        raise Diagnostic(first_line(error), parser.pos if parser else 0) from None
    verify(module, parser.positions)
    _check_bounds(module, parser.positions)
    return module, parser.positions


def _check_bounds(module: ModuleOp, positions: dict[Operation, int]) -> None:
    trusted: dict[Operation, bool] = {}
    for op in module.walk():
        try:
            bounds.check(op, trusted)
        except VerifyException as error:
            raise Diagnostic(first_line(error), positions.get(op, 0)) from None


def verify(op: Operation, positions: dict[Operation, int], visible: set[SSAValue] | None = None) -> None:
    """xDSL's verifiers, and dominance, which they do not check."""
    visible = set() if visible is None else visible
    if not visible.issuperset(op.operands):
        raise Diagnostic(
            f"an operand of {op.name} is used before its definition, or outside its region",
            positions.get(op, 0),
        )
    blocks: list[Block] = [block for region in op.regions for block in region.blocks]
    for block in blocks:
        inside: set[SSAValue] = {*block.args, *(() if op.has_trait(IsolatedFromAbove) else visible)}
        for inner in block.ops:
            verify(inner, positions, inside)
            inside.update(inner.results)
    try:
        op.verify_()
        if len(blocks) > len(op.regions):
            raise VerifyException("a region must have one block")
        if isinstance(op, func.FuncOp) and blocks:
            kernel.check(op)
            yielded(blocks[0])
        op.verify(verify_nested_ops=False)
    except Exception as error:
        raise Diagnostic(first_line(error), positions.get(op, 0)) from None
