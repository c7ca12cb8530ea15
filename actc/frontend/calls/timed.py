"""A call of a program whose kernels are timed, which is what a profile is made from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from actc.frontend.calls.arguments import Arguments
from actc.frontend.calls.program import Program
from actc.frontend.calls.writing import private_copy
from actc.lowering.targets import Target
from actc.runtime import shim


class TimedCall(NamedTuple):
    arguments: Arguments
    program: Program
    target: Target
    sizes: dict[str, int]
    passed: list[Any]
    """What the compiled code is given for each argument, or a copy of that."""
    run: Callable[[], Any]
    """Calls the timed code, and writes to no argument."""

    @staticmethod
    def bound(
        arguments: Arguments,
        program: Program,
        target: Target,
        sizes: dict[str, int],
        shape: tuple[int, ...] | None = None,
    ) -> TimedCall:
        passed = arguments.plain_values()
        own = [*passed, *program.captures.passed()]
        own = [private_copy(x) if at in program.written else x for at, x in enumerate(own)]
        plan = program.plan(target, arguments.leaves, sizes, shape, own[len(passed) :], is_timed=True)
        bound = shim.bind(replace(plan, guards=()))
        return TimedCall(arguments, program, target, sizes, passed, partial(bound, *own[: len(passed)]))
