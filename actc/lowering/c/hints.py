"""GCC's options for the kernels that `advise-compiler` has marked. Each is a macro before the kernel's functions."""

from __future__ import annotations

from typing import NamedTuple


class Hint(NamedTuple):
    attribute: str
    macro: str
    options: str


HINTS = (
    Hint("crowded", "ACTC_CROWDED", "schedule-insns,sched-pressure"),
    # With that pass, GCC keeps two copies of each sum, and so spills them.
    Hint("dots", "ACTC_DOTS", "no-tree-forwprop"),
)
