"""A call of a program whose kernels are timed, which is what a profile is made from."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from actc.frontend.calls.arguments import Arguments
from actc.frontend.calls.program import Program
from actc.lowering.targets import Target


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
        bound = program.bind(target, arguments.leaves, sizes, shape, guarded=False, is_timed=True)
        passed = arguments.plain_values()
        return TimedCall(arguments, program, target, sizes, passed, partial(bound, *passed))
