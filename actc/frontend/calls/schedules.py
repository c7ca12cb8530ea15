"""Gives a program the schedules of a text that a person has edited.

Nothing else of the text may differ from the program, and no legal schedule changes a bit of a result. So
whatever is accepted gives the function's own answer, and stays inside its arrays.
"""

from __future__ import annotations

from itertools import zip_longest

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from actc.dialects.base import OpError
from actc.errors import CompileError
from actc.frontend.calls.program import Program
from actc.lowering.schedule.choosing import ChooseSchedule
from actc.lowering.targets import Target
from actc.passes.rewriter import main_function
from actc.reader import Diagnostic, parse

_FREE_TO_DIFFER = ("schedule", "act.schedule", "act.target")


def _description(op: Operation | None, numbers: dict[SSAValue, int]) -> object:
    """All of an op but its schedule, its location and its regions' ops."""
    if op is None:
        return None
    arguments = [argument for region in op.regions for block in region.blocks for argument in block.args]
    defined = [*op.results, *arguments]
    numbers.update({value: len(numbers) + at for at, value in enumerate(defined)})
    settings = {name: x for name, x in (op.properties | op.attributes).items() if name not in _FREE_TO_DIFFER}
    sizes = [len(block.ops) for region in op.regions for block in region.blocks]
    return (
        op.name,
        [numbers[value] for value in op.operands],
        [value.type for value in defined],
        settings,
        sizes,
    )


def _require_same_program(edited: ModuleOp, own: Operation) -> None:
    edited_numbers, own_numbers = dict[SSAValue, int](), dict[SSAValue, int]()
    for op, own_op in zip_longest(edited.walk(), own.walk()):
        if _description(op, edited_numbers) != _description(own_op, own_numbers):
            raise OpError(
                op or edited,
                'this is not as in the kernel\'s mlir(after="choose-schedule"), where only schedules may be edited',
            )


def _located(message: str, text: str, position: int, file: str) -> CompileError:
    before = text[:position].split("\n")
    return CompileError(f"{file}:{len(before)}:{len(before[-1]) + 1}: {message}")


def rescheduled(program: Program, target: Target, text: str, file: str) -> Program:
    own = program.lower(target, ChooseSchedule.name).parent_op()
    assert own
    try:
        edited, positions = parse(text)
    except Diagnostic as error:
        raise _located(error.message, text, error.position, file) from None
    try:
        _require_same_program(edited, own)
        ChooseSchedule(target.name).run(main_function(edited))
    except OpError as error:
        raise _located(str(error), text, positions.get(error.op, 0), file) from None
    return program.with_module(edited)
