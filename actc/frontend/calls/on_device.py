"""Runs a program on a GPU, for a caller that owns the memory and the stream."""

from __future__ import annotations

import weakref
from collections.abc import Sequence

from actc.dialects import arr, kernel
from actc.frontend.calls.program import Program
from actc.lowering.buffers.planning import ALIGNMENT
from actc.lowering.cuda.kernels import device_source
from actc.lowering.cuda.launches import Address, Launch, steps_of
from actc.lowering.drivers import kernels_of
from actc.lowering.pipeline import thread_passes
from actc.lowering.targets import CUDA
from actc.runtime import cuda
from actc.runtime.collector import collector_paused


class DeviceProgram:
    def __init__(self, program: Program) -> None:
        with collector_paused():
            driver = program.lower(CUDA, "plan-memory")
            self._steps, self._workspace = steps_of(driver), kernel.attribute(driver, "memory")[0]
            kernels = list(kernels_of(driver).values())
            for function in kernels:
                for step in thread_passes():
                    step.run_if_due(function)
            self.source = device_source(kernels)

    def workspace_bytes(self, sizes: dict[str, int]) -> int:
        """It must start at a multiple of `ALIGNMENT`, as any allocation on a GPU does."""
        return -(-self._workspace.evaluate(sizes) // ALIGNMENT) * ALIGNMENT

    def run(self, number: int, stream: int, pointers: Sequence[int], sizes: dict[str, int]) -> int:
        """`pointers` has the inputs, the outputs and the workspace. Gives a status, as actc_abi.h has it."""

        def pointer(address: Address) -> int:
            return pointers[address.buffer] + address.offset.evaluate(sizes)

        device = cuda.device(number)
        with device.current():
            for step in self._steps:
                if not isinstance(step, Launch):
                    verdict = device.read(pointer(step.address), step.element.dtype, stream)
                    if verdict is not True and verdict != arr.NO_INDEX:
                        return step.code + ((verdict if abs(verdict) < 1 << 31 else -(1 << 31)) << 32)
                elif (blocks := step.blocks.evaluate(sizes)) > 0:
                    arguments = [*map(pointer, step.buffers), *(sizes[name] for name in step.sizes)]
                    device.launch(self.source, step.symbol, blocks, step.threads, arguments, stream)
        return 0


_made: weakref.WeakKeyDictionary[Program, DeviceProgram] = weakref.WeakKeyDictionary()


def for_device(program: Program) -> DeviceProgram:
    if program not in _made:
        _made[program] = DeviceProgram(program)
    return _made[program]
