"""This CPU: its best target, and what a schedule and a product of bytes must know of it, which changes no bits."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, fields

import numpy as np

from actc import system
from actc.errors import CompileError
from actc.lowering.targets import TARGETS, Target, find_target


@dataclass(frozen=True)
class Machine:
    """The defaults serve where the system does not describe the caches."""

    l1: int = 32 << 10
    """Bytes of one core's first cache for data."""
    l2: int = 512 << 10
    thread_cost: int = 1 << 17
    """The operations that take as long as handing work to another thread."""
    dots: int = 0
    """1 if bytes are multiplied four at a time, as the target's dot instruction does."""


def _cpu_runs(target: Target) -> bool:
    features = np._core._multiarray_umath.__cpu_features__  # pyright: ignore
    return all(features.get(name) for name in target.features)


def _best_target() -> Target:
    return next(filter(_cpu_runs, TARGETS.values()))


def choose_target(name: str | None = None) -> Target:
    name = name or os.environ.get("ACTC_TARGET")
    return find_target(name) if name else _best_target()


def require_cpu_for(target: Target) -> None:
    if not _cpu_runs(target):
        raise CompileError(
            f"this CPU cannot run the target {target.name}, which needs {', '.join(target.features)}; "
            f"its best is {_best_target().name}"
        )


def _has_dots(target: Target) -> bool:
    return target.dots is not None and system.cpu_has(target.dots.feature)


def compiler_flags(target: Target) -> tuple[str, ...]:
    """For code that runs on this CPU."""
    return (*target.flags, target.dots.flag) if target.dots and _has_dots(target) else target.flags


def read_machine(target: Target) -> Machine:
    """This CPU, but for the fields that `ACTC_MACHINE=l1=32768,l2=524288` sets."""
    names = [field.name for field in fields(Machine)]
    chosen: dict[str, int] = {}
    for setting in filter(None, os.environ.get("ACTC_MACHINE", "").split(",")):
        found = re.fullmatch(r"\s*(\w+)=([0-9]{1,12})\s*", setting)
        if not found or found[1] not in names or (int(found[2]) == 0 and found[1] != "dots"):
            raise CompileError(
                f"ACTC_MACHINE has {setting!r}; write NAME=NUMBER, where NAME is one of {', '.join(names)}"
            )
        chosen[found[1]] = int(found[2])
    return Machine(**(system.cache_sizes() | {"dots": int(_has_dots(target))} | chosen))
