"""What a schedule, and a product of bytes, must know of the CPU. It changes no bits."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, fields

from actc import system
from actc.errors import CompileError
from actc.lowering.targets import Target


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
