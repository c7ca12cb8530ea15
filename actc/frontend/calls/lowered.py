"""What `kernel.lower` returns: one program, at any stage on its way to C."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from actc.dialects import kernel
from actc.dialects.symbolic import Expr
from actc.errors import CompileError
from actc.frontend.calls.arguments import Arguments, Static
from actc.frontend.calls.forms import Forms
from actc.frontend.calls.program import Program
from actc.frontend.calls.timed import TimedCall
from actc.frontend.tracing.tracebacks import with_short_tracebacks
from actc.lowering.targets import CUDA, Target
from actc.runtime.forking import fork_must_wait

if TYPE_CHECKING:
    from actc.frontend.calls.reports import Profile
    from actc.lowering.c.files import WholeProgram
    from actc.lowering.cuda.host import CudaProgram


@dataclass(frozen=True)
class Cost:
    """Estimates for one call on one thread. One that depends on a named size is an expression."""

    operations: Any
    bytes: Any
    """Read and written: arguments and results once, and temporaries twice."""
    temporary_bytes: Any


class Lowered:
    def __init__(
        self,
        trace: Callable[[Arguments], Program],
        arguments: Arguments,
        read: Callable[..., Arguments],
        target: Target,
        function: Callable[..., Any],
    ) -> None:
        self._trace, self._read, self._target, self._function = trace, read, target, function
        self._program, self._signature = trace(arguments), arguments.signature()
        self._arguments = arguments
        self._by_layouts = {tuple(arguments.layouts.items()): self._program}
        self._inputs = [
            (leaf.dtype, self._program.dims[at]) if at in self._program.dims else (np.dtype(type(leaf)), ())
            for at, leaf in enumerate(arguments.leaves)
            if type(leaf) is not Static
        ]

    @with_short_tracebacks
    def mlir(self, after: str | None = None) -> str:
        """The IR as traced, or after the named pass."""
        if after is None:
            return kernel.to_text(self._program.module_for(self._target))
        return kernel.to_text(self._program.lower(self._target, after).parent_op())  # pyright: ignore[reportArgumentType]

    @with_short_tracebacks
    def with_schedule(self, path: str | os.PathLike[str]) -> Lowered:
        """This program with the schedules in a file: `mlir(after="choose-schedule")`, edited."""
        with fork_must_wait():
            from actc.frontend.calls.schedules import rescheduled

        if self._target is CUDA:
            raise CompileError("a schedule for the target cuda cannot be edited")
        text = Path(path).read_text(encoding="utf-8-sig")

        def trace(arguments: Arguments) -> Program:
            return rescheduled(self._trace(arguments), self._target, text, os.fspath(path))

        return Lowered(trace, self._arguments, self._read, self._target, self._function)

    def _whole_program(self) -> WholeProgram | CudaProgram:
        with fork_must_wait():
            from actc.lowering.c.files import WholeProgram
            from actc.lowering.cuda.host import CudaProgram

        return (CudaProgram if self._target is CUDA else WholeProgram)(self._program.lower(self._target))

    @cached_property
    def c_source(self) -> str:
        return self._whole_program().source()

    @cached_property
    def cost(self) -> Cost:
        function = self._program.lower(self._target, "plan-memory")
        values: list[Expr] = [*kernel.attribute(function, "cost"), sum(kernel.attribute(function, "memory"))]  # pyright: ignore
        return Cost(*(value.offset if value.is_constant else value for value in values))

    @with_short_tracebacks
    def compile(self) -> Callable[..., Any]:
        """A function of arguments like those given to `lower`, at any value of the named sizes."""
        self._program.code(self._target)
        forms = Forms()

        @with_short_tracebacks
        def compiled(*args: Any, **kwargs: Any) -> Any:
            if (result := forms.call(args, kwargs)) is not NotImplemented:
                return result
            arguments = self._read(args, kwargs)
            program, sizes = self._program_for(arguments)
            values = arguments.plain_values()
            result, bound = program.run(self._target, arguments, values, sizes)
            if bound and not (program.passes_arrays_on and arguments.has_copies_in(values)):
                forms.add(arguments.structure, arguments.given, values, bound)
            return result

        return compiled

    @with_short_tracebacks
    def profile(self, *args: Any, **kwargs: Any) -> Profile:
        """As a kernel's `profile`, for this target and these schedules."""
        with fork_must_wait():
            from actc.frontend.calls import profiling

        arguments = self._read(args, kwargs)
        program, sizes = self._program_for(arguments)
        call = TimedCall.bound(arguments, program, self._target, sizes)
        return profiling.profile(call, arguments.names(self._function))

    def _program_for(self, arguments: Arguments) -> tuple[Program, dict[str, int]]:
        if arguments.signature() != self._signature:
            inputs = ", ".join(map(_describe, self._inputs))
            raise TypeError(f"the kernel was lowered for arguments of {inputs}")
        layouts = tuple(arguments.layouts.items())
        if layouts not in self._by_layouts or not self._by_layouts[layouts].is_current():
            self._by_layouts[layouts] = self._trace(replace(self._arguments, layouts=arguments.layouts))
        program = self._by_layouts[layouts]
        shapes = {at: array.shape for at, array in arguments.arrays.items()}
        if (sizes := program.match(arguments, shapes)) is not None:
            return program, sizes
        needs = [*map(_describe, self._inputs), *(f"{claim} >= 0" for claim in program.requires)]
        if program.fixed:
            needs.append("the Python numbers that it needed")
        given = ", ".join(map(str, shapes.values()))
        raise ValueError(f"the kernel was lowered for {', '.join(needs)}, not for {given}")

    @with_short_tracebacks
    def export(self, folder: str | os.PathLike[str], name: str) -> None:
        """Write `name.c` and `name.h`, which need only a C compiler and libm. For CUDA it is `name.cu`."""
        with fork_must_wait():
            from actc.frontend.calls import exporting

        exporting.check_name(name, self._target)
        self._program.require_known_shapes("the caller of exported C")
        export = exporting.describe(self._program, self._inputs, self._arguments.leaves, name)
        exporting.write(self._whole_program(), export, Path(folder))


def _describe(pair: tuple[np.dtype, Any]) -> str:
    return f"{pair[0].name}{list(pair[1])}"
