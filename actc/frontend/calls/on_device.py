"""Runs a program on a GPU, for a caller that owns the memory and the stream."""

from __future__ import annotations

import weakref
from collections.abc import Sequence

from actc.dialects import arr, kernel
from actc.frontend.calls.program import Program
from actc.lowering.cuda.kernels import device_source
from actc.lowering.cuda.launches import Check, Launch, steps_of
from actc.lowering.drivers import kernels_of
from actc.lowering.pipeline import thread_passes
from actc.lowering.targets import CUDA
from actc.runtime import cuda
from actc.runtime.collector import collector_paused

_Place = tuple[int, int]
"""A buffer, and an offset in it."""


class DeviceProgram:
    def __init__(self, program: Program) -> None:
        with collector_paused():
            driver = program.lower(CUDA, "plan-memory")
            self.steps, self.workspace = steps_of(driver), kernel.attribute(driver, "memory")[0]
            kernels = list(kernels_of(driver).values())
            for function in kernels:
                for step in thread_passes():
                    step.run_if_due(function)
            self.source = device_source(kernels)


class SizedProgram:
    """All that follows from the sizes is worked out once, since a launch takes only a few microseconds."""

    def __init__(self, program: DeviceProgram, sizes: dict[str, int]) -> None:
        self.workspace_bytes = program.workspace.evaluate(sizes)
        """It must be aligned as any allocation on a GPU is."""
        self._source, self._steps = (
            program.source,
            list[tuple[Launch | Check, int, list[_Place], list[int]]](),
        )
        for step in program.steps:
            addresses = step.buffers if isinstance(step, Launch) else [step.address]
            places = [(address.buffer, address.offset.evaluate(sizes)) for address in addresses]
            if isinstance(step, Check):
                self._steps.append((step, 0, places, []))
            elif (blocks := step.blocks.evaluate(sizes)) > 0:
                self._steps.append((step, blocks, places, [sizes[name] for name in step.sizes]))

    def run(self, number: int, stream: int, pointers: Sequence[int]) -> int:
        """`pointers` has the inputs, the outputs and the workspace. Gives a status, as actc_abi.h has it."""
        device = cuda.device(number)
        with device.current():
            for step, blocks, places, sizes in self._steps:
                addresses = [pointers[buffer] + offset for buffer, offset in places]
                if isinstance(step, Launch):
                    device.launch(self._source, step.symbol, blocks, step.threads, addresses + sizes, stream)
                    continue
                verdict = device.read(addresses[0], step.element.dtype, stream)
                if verdict is not True and verdict != arr.NO_INDEX:
                    return step.code + ((verdict if abs(verdict) < 1 << 31 else -(1 << 31)) << 32)
        return 0


_made: weakref.WeakKeyDictionary[Program, DeviceProgram] = weakref.WeakKeyDictionary()


def for_device(program: Program) -> DeviceProgram:
    if program not in _made:
        _made[program] = DeviceProgram(program)
    return _made[program]
