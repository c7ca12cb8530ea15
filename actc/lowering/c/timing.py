"""For `profile`: functions that stand between a driver and its kernels, and count what each call takes."""

from __future__ import annotations

from xdsl.dialects import func

from actc.dialects import kernel
from actc.lowering.c.functions import kernel_parameters, kernel_prototype
from actc.lowering.c.printer import c_expression

_COUNTING = """\
static int64_t actc_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void actc_count(int64_t *tally, int64_t start, int64_t operations, int64_t bytes, int64_t scratch) {
    const int64_t added[] = {1, actc_nanoseconds() - start, operations, bytes};
    for (int at = 0; at < 4; at++) __atomic_fetch_add(tally + at, added[at], __ATOMIC_RELAXED);
    __atomic_store_n(tally + 4, scratch, __ATOMIC_RELAXED);
}"""
TALLY = ("calls", "nanoseconds", "operations", "bytes", "scratch")
"""The columns of `actc_tallies`, which has a row for each kernel."""


def tallies(count: int) -> str:
    return f"int64_t actc_tallies[{max(count, 1)}][{len(TALLY)}];\n\n{_COUNTING}"


def timed_kernel(function: func.FuncOp, row: int, symbol: str, callee: str) -> str:
    parameters = kernel_parameters(function)
    figures = (*kernel.attribute(function, "cost"), kernel.attribute(function, "memory")[-1])
    counted = ", ".join(c_expression(figure, parameters.sizes) for figure in figures)
    return (
        f"static {kernel_prototype(function, symbol)} {{\n"
        "    const int64_t actc_start = actc_nanoseconds();\n"
        f"    {callee}({', '.join([*parameters.names, 'threads'])});\n"
        f"    actc_count(actc_tallies[{row}], actc_start, {counted});\n"
        "}"
    )
