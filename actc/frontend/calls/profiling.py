"""Runs a program whose kernels are timed, and gives the report of `kernel.profile`."""

from __future__ import annotations

import ctypes
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from xdsl.dialects import func

from actc.dialects import kernel, stage
from actc.dialects.locations import all_lines
from actc.dialects.symbolic import product
from actc.frontend.calls.program import Program
from actc.frontend.calls.reports import Profile, Row
from actc.frontend.calls.timed import TimedCall
from actc.frontend.tracing import dtypes
from actc.lowering.buffers.costs import bytes_of, estimate
from actc.lowering.c.timing import TALLY
from actc.lowering.drivers import callee_of, calls_in, kernels_of

_MOST_RUNS = 20
_ENOUGH_SECONDS = 0.2
_WORDS: dict[type, str] = {
    stage.MapOp: "map",
    stage.UpdateOp: "scatter",
    stage.SweepOp: "sweep",
    **dict.fromkeys((stage.FoldOp, stage.ReductionOp, stage.PartialsOp), "reduction"),
}
_one_at_a_time = threading.Lock()
"""Equal programs share a library, and so its tallies."""


def _is_copy(passed: np.ndarray, given: Any) -> bool:
    """Converting `given` once more finds the same memory, unless converting copies."""
    return passed.size > 1 and not np.may_share_memory(passed, dtypes.as_array(given))


def _copied_captures(program: Program) -> list[str]:
    return [
        f"a captured {array.dtype}{list(array.shape)}"
        for passed, array in zip(program.captures.passed(), program.captures.arrays, strict=True)
        if _is_copy(passed, array)
    ]


def _quickest_run(run: Callable[[], Any], tallies: np.ndarray) -> tuple[float, list[list[int]]]:
    """The first run only warms the caches and the workspace."""
    run()
    runs: list[tuple[float, list[list[int]]]] = []
    while len(runs) < _MOST_RUNS and sum(seconds for seconds, _ in runs) < _ENOUGH_SECONDS:
        tallies[...] = 0
        start = time.perf_counter()
        run()
        runs.append((time.perf_counter() - start, tallies.tolist()))
    return min(runs)


def _bytes_of_temporaries(call: func.CallOp, callee: func.FuncOp, sizes: dict[str, int]) -> int:
    """Of what a call writes, all that is no result of the program."""
    outputs = call.operands[len(call.operands) - kernel.attribute(callee, "outputs") :]
    temporaries = (buffer for buffer in outputs if isinstance(stage.whole_of(buffer).owner, stage.AllocOp))
    return sum(estimate(bytes_of(buffer), sizes).evaluate(sizes) for buffer in temporaries)


def _work(outlined: func.FuncOp, sizes: dict[str, int]) -> str:
    if kernel.attribute(outlined, "role") == "packing":
        return "packing"

    def word(op: stage.StageOp) -> str:
        if isinstance(op, stage.SweepOp) and op.kind == "extern":
            return f"library {op.routine}"
        if not isinstance(op, stage.ProductOp):
            return _WORDS[type(op)]
        batch, m, n, *depth = op.domain
        lengths = (batch * m, product(depth), n)
        return "product " + "x".join(
            str(x.evaluate(sizes) if x.symbols <= sizes.keys() else "?") for x in lengths
        )

    counts = Counter(word(op) for op in outlined.body.block.ops if isinstance(op, stage.StageOp))
    return ", ".join(name if count == 1 else f"{name} ({count})" for name, count in counts.items())


def profile(call: TimedCall, names: list[str]) -> Profile:
    """`names` are those of the call's arguments."""
    arguments, program, target, sizes, passed, run = call
    copies = [names[at] for at in arguments.arrays if _is_copy(passed[at], arguments.given[at])]
    driver = program.lower(target, "plan-memory")
    calls = defaultdict[str, list[func.CallOp]](list)
    for op in calls_in(driver):
        calls[callee_of(op)].append(op)
    kernels = kernels_of(driver)

    memory = ctypes.c_int64 * (len(kernels) * len(TALLY))
    address = program.code(target, is_timed=True).address("actc_tallies")
    tallies = np.ctypeslib.as_array(memory.from_address(address)).reshape(len(kernels), len(TALLY))
    with _one_at_a_time:
        seconds, counted = _quickest_run(run, tallies)

    rows: list[Row] = []
    for name, counts in zip(kernels, counted, strict=True):
        tally = dict(zip(TALLY, counts, strict=True))
        if not tally["calls"] and kernel.attribute(kernels[name], "role") == "packing":
            continue  # Its panels are kept.
        stored = max(_bytes_of_temporaries(op, kernels[name], sizes) for op in calls[name])
        rows.append(
            Row(
                name=name,
                work=_work(kernels[name], sizes),
                calls=tally["calls"],
                seconds=tally["nanoseconds"] / 1e9,
                lines=[str(line) for line in all_lines(calls[name])],
                operations=tally["operations"],
                bytes=tally["bytes"],
                temporary_bytes=stored + tally["scratch"],
            )
        )
    return Profile(program.name, target, seconds, rows, [*copies, *_copied_captures(program)])
