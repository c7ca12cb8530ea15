"""A call of an elementwise program whose arrays broadcast or have strides, or that is given its outputs."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from actc.frontend.calls.arguments import Arguments, Static
from actc.frontend.calls.program import Program
from actc.frontend.tracing.trace import located
from actc.lowering.machine import choose_target
from actc.runtime import shim, strided


@dataclass
class StridedCall:
    program: Program
    sizes: dict[str, int]
    arguments: Arguments
    shape: tuple[int, ...]
    targets: list[np.ndarray] | None

    def run(self, place: int = 0, is_timed: bool = False) -> tuple[Any, Callable[..., Any] | None, list[Any]]:
        """The result; the bound kernel, if that alone did all the work; and what it was passed, which has
        the targets from `place` on."""
        program, wanted = self.program, [dtype for dtype, _ in self.program.outputs]
        plan = program.plan(choose_target(), self.arguments.leaves, self.sizes, self.shape, None, is_timed)
        plan = program.pinned(plan, self.arguments.leaves)
        leaves = [x.value if type(x) is Static else x for x in self.arguments.leaves]
        is_direct = self.targets is None or self._takes_targets(self.targets, wanted)
        targets = self.targets if self.targets and is_direct else []
        inputs = [
            _apart_from(targets, x) if at in self.arguments.arrays else x for at, x in enumerate(leaves)
        ]
        passed = [*inputs[:place], *targets, *inputs[place:]]
        outputs = [shim.Argument(place + at) for at in range(len(targets))] or [
            strided.layout_like(dtype, self.shape, list(self.arguments.arrays.values())) for dtype in wanted
        ]
        plan = strided.walking(plan, self.shape, passed, outputs)
        results = shim.bind(replace(plan, guards=(), finish=tuple))(*passed)
        if not is_direct:
            for target, result in zip(self.targets or (), results, strict=True):
                target[...] = result
        is_all = is_direct and program.binds_for_good and all(map(operator.is_, inputs, leaves))
        return program.finish(self.targets or results), shim.bind(plan) if is_all else None, passed

    def _takes_targets(self, targets: list[np.ndarray], wanted: list[np.dtype]) -> bool:
        """Whether the kernel can write to them itself. One that may raise must leave them as they were."""
        _check_targets(targets, wanted, self.shape)
        others = self.program.captures.passed()
        return not self.program.failures and all(
            type(target) is np.ndarray
            and target.dtype == dtype
            and not any(np.may_share_memory(target, x) for x in (*others, *targets[:at]))
            for at, (target, dtype) in enumerate(zip(targets, wanted, strict=True))
        )


def _apart_from(targets: list[np.ndarray], x: np.ndarray) -> np.ndarray:
    overlaps = any(np.may_share_memory(x, y) and not strided.is_same_view(x, y) for y in targets)
    return x.copy() if overlaps else x


def _check_targets(targets: list[np.ndarray], wanted: list[np.dtype], shape: tuple[int, ...]) -> None:
    if len(targets) != len(wanted):
        raise ValueError(
            located(f"out has {len(targets)} arrays, but the function has {len(wanted)} results")
        )
    for target, dtype in zip(targets, wanted, strict=True):
        if target.shape != shape:
            raise ValueError(
                located(f"out has shape {target.shape}, which does not match the broadcast shape {shape}")
            )
        if not np.can_cast(dtype, target.dtype, "same_kind"):
            raise TypeError(
                located(
                    f"Cannot cast the result from {dtype} to {target.dtype} with casting rule 'same_kind'"
                )
            )
