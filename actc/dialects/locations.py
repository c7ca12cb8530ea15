"""The user's lines that an op comes from. They are xDSL's own locations, and survive every pass."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from xdsl.dialects.builtin import (
    UNKNOWN_LOC,
    FileLineColLoc,
    FusedLoc,
    IntAttr,
    LocationAttr,
    NoneAttr,
    StringAttr,
)
from xdsl.ir import Operation


class Line(NamedTuple):
    file: str
    number: int

    @property
    def base_name(self) -> str:
        """The file's name in IR text and in C: it shows no folder, and is safe in a string or a comment."""
        return re.sub(r"[^A-Za-z0-9_.<>-]", "_", os.path.basename(self.file))

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


@lru_cache(maxsize=4096)
def location_of(*lines: Line) -> LocationAttr:
    if len(lines) == 1:
        return FileLineColLoc(StringAttr(lines[0].file), IntAttr(lines[0].number), IntAttr(0))
    return FusedLoc(tuple(location_of(line) for line in lines), NoneAttr()) if lines else UNKNOWN_LOC


def lines_of(location: Any) -> list[Line]:
    if location.__class__ is FileLineColLoc:
        return [Line(location.filename.data, location.line.data)]
    if location.__class__ is FusedLoc:
        return [line for part in location.locations for line in lines_of(part)]
    return []


def all_lines(ops: Iterable[Operation]) -> list[Line]:
    """The distinct lines of some ops, in the order of the source."""
    distinct = {id(op.location): op.location for op in ops}
    return sorted({line for location in distinct.values() for line in lines_of(location)})


def format_location(location: LocationAttr) -> str:
    """MLIR's `loc(...)`, or nothing for an op without a line."""
    places = [f'"{line.base_name}":{line.number}:0' for line in lines_of(location)]
    if len(places) > 1:
        return f"loc(fused[{', '.join(places)}])"
    return f"loc({places[0]})" if places else ""
