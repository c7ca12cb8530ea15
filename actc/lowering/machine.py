"""What a schedule must know of the CPU. Only `choose-schedule` reads it, and it changes no bits."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path

from actc.errors import CompileError

_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")


@dataclass(frozen=True)
class Machine:
    """The defaults serve where Linux does not describe the caches."""

    l1: int = 32 << 10
    """Bytes of one core's first cache for data."""
    l2: int = 512 << 10
    thread_cost: int = 1 << 17
    """The operations that take as long as handing work to another thread."""


@cache
def _cache_sizes() -> dict[str, int]:
    sizes: dict[str, int] = {}
    for size_file in _CACHES.glob("index*/size"):
        level, kind = (size_file.with_name(name).read_text().strip() for name in ("level", "type"))
        if level in ("1", "2") and kind != "Instruction":
            sizes[f"l{level}"] = int(size_file.read_text().strip().removesuffix("K")) << 10
    return sizes


def read_machine() -> Machine:
    """This CPU, but for the fields that `ACTC_MACHINE=l1=32768,l2=524288` sets."""
    names = [field.name for field in fields(Machine)]
    chosen: dict[str, int] = {}
    for setting in filter(None, os.environ.get("ACTC_MACHINE", "").split(",")):
        found = re.fullmatch(r"\s*(\w+)=([1-9][0-9]{0,11})\s*", setting)
        if not found or found[1] not in names:
            raise CompileError(
                f"ACTC_MACHINE has {setting!r}; write NAME=NUMBER, where NAME is one of {', '.join(names)}"
            )
        chosen[found[1]] = int(found[2])
    return Machine(**(_cache_sizes() | chosen))
