"""A planned program as C in parts, which are compiled and cached one by one, and then linked.

A kernel's C name is a digest of its IR. Its loops are made only when its code is asked for, which it is
not if the cache has an object file of that name.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

from xdsl.dialects import func

from actc.dialects import kernel
from actc.lowering.c import timing
from actc.lowering.c.files import file_text
from actc.lowering.c.functions import Driver, kernel_definition, kernel_prototype
from actc.lowering.c.kept import take_out_packing
from actc.lowering.drivers import kernels_of
from actc.lowering.pipeline import loop_passes
from actc.lowering.targets import SCALAR, Target

_HIDDEN = '__attribute__((visibility("hidden")))'
_WEAK = '__attribute__((weak, visibility("hidden")))'
"""Two cached object files may hold the same kernel."""


def _symbol_for(function: func.FuncOp, target: Target) -> str:
    _, _, nameless = kernel.to_text(function, lines=False).partition("(")
    return "actc_" + hashlib.sha256(f"{target.name} {nameless}".encode()).hexdigest()[:32]


class Parts:
    def __init__(self, driver: func.FuncOp, target: Target, is_timed: bool = False) -> None:
        """The driver has been through `plan-memory`. With `is_timed`, its library has `actc_tallies`."""
        self._driver, self._target, self._is_timed = driver, target, is_timed
        self._kernels = kernels_of(driver)
        self._symbols = {name: _symbol_for(function, target) for name, function in self._kernels.items()}
        self._by_symbol = {self._symbols[name]: function for name, function in self._kernels.items()}
        self.names = list(self._by_symbol)

    def _make_loops(self, function: func.FuncOp) -> func.FuncOp:
        for step in loop_passes(self._target):
            step.run_if_due(function)
        return function

    def code(self, name: str) -> str:
        return kernel_definition(self._make_loops(self._by_symbol[name]), name, self._target, _WEAK)

    def file(self, codes: Sequence[str]) -> str:
        return file_text("Kernels", self._target, codes)

    def main(self, codes: Sequence[str]) -> str:
        """The driver's file, which also holds the `codes`."""
        functions = [f"{_HIDDEN} {kernel_prototype(self._by_symbol[name], name)};" for name in self.names]
        callees, includes = self._symbols, list[str]()
        if self._is_timed:
            callees, includes = (
                {name: f"actc_timed{at}" for at, name in enumerate(self._kernels)},
                ["<time.h>"],
            )
            functions.append(timing.tallies(len(self._kernels)))
            for row, (name, function) in enumerate(self._kernels.items()):
                functions.append(timing.timed_kernel(function, row, callees[name], self._symbols[name]))
        if kernel.attribute(self._driver, "frozen"):
            functions.append(take_out_packing(self._driver, self._symbols))
        copied = kernel.attribute(self._driver, "copied")
        functions.append(f"const int64_t actc_copied[] = {{{', '.join(map(str, (len(copied), *copied)))}}};")
        driver = Driver(self._make_loops(self._driver), self._target, callees)
        functions += [*codes, driver.definition(), driver.entry_points()]
        # A driver has no vectors, and the header that declares them is slow to read.
        return file_text(self._driver.sym_name.data, self._target if codes else SCALAR, functions, includes)
