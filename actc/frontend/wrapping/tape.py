"""A kernel's forward pass, which keeps a tape, and the reverse pass that reads it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from actc.dialects import arr
from actc.frontend.calls.arguments import Static
from actc.frontend.calls.program import Program
from actc.frontend.kernel import Kernel
from actc.frontend.tracing import dtypes
from actc.frontend.wrapping.bridge import find_program
from actc.lowering.machine import choose_target
from actc.passes.rewriter import contains, functions
from actc.passes.tape import split

_halves: weakref.WeakKeyDictionary[Program, list[Program]] = weakref.WeakKeyDictionary()


class Taped:
    """Both passes, for flat arguments of one shape. `halves` is empty if there is nothing to tape."""

    def __init__(self, kernel: Kernel, both: Kernel, specs: Sequence[Any]) -> None:
        """`both` is the kernel's `reverse_kernel`, with values."""
        plain, _, results = find_program(kernel, specs)
        self.structure, self.results = plain.structure, len(results)
        self.program, self._sizes, _ = find_program(both, [*specs, *results])
        self.has_scan = contains(functions(self.program.module)[0], arr.ScanOp)
        arguments = kernel._read(specs, {})
        places = [at for at, structure in enumerate(arguments.positional or ()) if structure is None]
        self._passed = [
            at for at, leaf in zip(places, arguments.leaves, strict=True) if type(leaf) is not Static
        ]
        self.is_current = self.program.is_current
        self._bound: dict[int, Callable[..., Any]] = {}

    @property
    def halves(self) -> list[Program]:
        if self.program not in _halves:
            fused, count = self.program.lower(choose_target(), "fuse-gather-scatter"), len(self._passed)
            found = split(fused, slice(count, count + self.results), self.results) or ()
            types = [dtype for dtype, _ in self.program.outputs]
            known = types[: self.results], types[self.results :]
            _halves[self.program] = [self.program.part(*pair) for pair in zip(found, known, strict=False)]
        return _halves[self.program]

    def forward(self, args: Sequence[Any]) -> tuple[np.ndarray, ...]:
        """The results, and then the tape."""
        return self._run(0, [args[at] for at in self._passed])

    def reverse(
        self, args: Sequence[Any], cotangents_and_tape: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, ...]:
        return self._run(1, [*(args[at] for at in self._passed), *cotangents_and_tape])

    def _run(self, half: int, given: Sequence[Any]) -> tuple[np.ndarray, ...]:
        values = [dtypes.contiguous(x) if type(x) is np.ndarray else x for x in given]
        result = self._bound[half](*values) if half in self._bound else NotImplemented
        if result is NotImplemented:
            bound = self.halves[half].bind(choose_target(), values, self._sizes)
            if self.program.captures.are_read_in_place:
                self._bound[half] = bound
            result = bound(*values)
        return result
