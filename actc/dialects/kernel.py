"""The attributes of a `func.func` that actc compiles, and how a module is printed."""

from __future__ import annotations

from collections.abc import Iterable
from enum import IntEnum
from io import StringIO
from typing import Any

from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from actc.dialects import base
from actc.dialects.locations import format_location
from actc.dialects.symbolic import Expr, is_size
from actc.dialects.types import shape_of

FORMAT_VERSION = 1
"""Of traced IR, which every later release must read."""
SHORT_AXIS = 8
"""An axis shorter than this is not worth a vector."""
LONG_AXIS = 32
"""No order of a sum depends on the size of an axis that is at least so long."""


class Level(IntEnum):
    """How far a function has been lowered. A pass leaves alone the functions that are past it."""

    ARRAYS = 0
    STAGES = 1
    GROUPS = 2
    KERNELS = 3
    BUFFERS = 4
    PLANNED = 5
    LOOPS = 6


_ATTRIBUTES: dict[str, tuple[type[base.ClauseValue], Any]] = {
    "format": (base.INTEGER, FORMAT_VERSION),
    "arguments": (base.WORDS, ()),  # Names for the C.
    "results": (base.WORDS, ()),  # The same, if the function gave them any.
    "requires": (base.EXPRS, ()),  # Expressions over sizes that the trace took to be at least 0.
    "target": (base.WORD, None),
    "frozen": (base.INTEGERS, ()),  # The arguments that are the same in every call.
    "counts": (base.WORDS, ()),  # Sizes that the caller gives, besides those of the arguments.
    "writes": (base.INTEGERS, ()),  # The arguments that the last results take the places of.
    # The rest are set by lowering.
    "level": (base.WORD, "arrays"),
    "role": (base.WORD, "driver"),  # Or `kernel` from `outline-kernels`, or `packing` from `pack-operands`.
    "step": (base.WORD, None),  # Of the innermost loop that calls a kernel with a product.
    "panel": (base.INTEGER, None),  # The width that `form-products` asked for.
    "schedule": (base.SCHEDULE, None),
    "grid": (base.EXPRS, None),  # From `choose-grid`: the blocks of a launch, and the threads of each.
    "crowded": (base.INTEGER, 0),  # Whether the C compiler should schedule for few registers.
    "dots": (base.INTEGER, 0),  # Whether it keeps the sums of a product of integers in registers.
    "minor": (base.INTEGER, 0),  # Whether it takes so little of a call that short code matters most.
    "copied": (base.INTEGERS, ()),  # Of the written arguments, those that may be stored to whole.
    "assumes": (base.EXPRS, ()),  # Where all are at least 0, plain sizes would give the same bits.
    "sizes": (base.WORDS, ()),
    "outputs": (base.INTEGER, 0),
    "memory": (base.EXPRS, None),  # Bytes of workspace: shared, and for each thread.
    "cost": (base.EXPRS, None),  # Operations, and bytes moved.
}


def attribute(function: func.FuncOp, name: str) -> Any:
    holder, default = _ATTRIBUTES[name]
    found = function.attributes.get(f"act.{name}")
    if found is not None and not isinstance(found, holder):
        raise VerifyException(f"act.{name} must be #{holder.name}<...>")
    return default if found is None else found.data


def annotate(function: func.FuncOp, **values: Any) -> None:
    for name, value in values.items():
        function.attributes[f"act.{name}"] = _ATTRIBUTES[name][0].new(value)


def level_of(function: func.FuncOp) -> Level:
    name = attribute(function, "level").upper()
    base.require(name in Level.__members__, f"there is no level {name.lower()}")
    return Level[name]


def set_level(function: func.FuncOp, level: Level) -> None:
    annotate(function, level=level.name.lower())


def is_outlined(function: func.FuncOp) -> bool:
    return attribute(function, "role") != "driver"


def at_least(size: Expr, least: int) -> list[Expr]:
    """For `assume`: a symbolic size is at least so much, or there are no elements to sum."""
    return [] if size.is_constant else [size * (size - least)]


def assume(function: func.FuncOp, claims: Iterable[Expr]) -> None:
    """Record what a pass took named sizes to be, when it chose an order for a sum of floats."""
    # What varies with an axis or a local size is no better known where the sizes are plain.
    names = set(size_names(function))
    claims = [claim for claim in claims if claim.symbols <= names]
    if found := tuple(dict.fromkeys((*attribute(function, "assumes"), *claims))):
        annotate(function, assumes=found)


def check(function: func.FuncOp) -> None:
    for name in _ATTRIBUTES:
        attribute(function, name)
    level_of(function)
    _check_writes(function)
    version = attribute(function, "format")
    base.require(version >= 1, f"there is no format {version}; act.format starts at 1")
    base.require(version <= FORMAT_VERSION, f"format {version} needs a newer actc")


def _check_writes(function: func.FuncOp) -> None:
    places, types = attribute(function, "writes"), function.function_type
    are_places = len(set(places)) == len(places) and all(0 <= at < len(types.inputs) for at in places)
    base.require(are_places, "act.writes must count the arguments, and none of them twice")
    if places and level_of(function) is Level.ARRAYS:
        written = tuple(types.inputs.data[at] for at in places)
        fits = types.outputs.data[-len(places) :] == written
        base.require(fits, "the last results must have the types of the arguments in act.writes")


def written_arguments(function: func.FuncOp) -> list[SSAValue]:
    return [function.body.block.args[at] for at in attribute(function, "writes")]


def frozen_arguments(function: func.FuncOp) -> set[SSAValue]:
    return {value for value in function.body.block.args if value.index in attribute(function, "frozen")}


def is_public(function: func.FuncOp) -> bool:
    return function.sym_visibility is None or function.sym_visibility.data == "public"


def size_names(function: func.FuncOp) -> tuple[str, ...]:
    """The named sizes of a function's array arguments, in order of first use, and then its counts."""
    sizes = (size for type in function.function_type.inputs for size in shape_of(type))
    names = (name for size in sizes for name in sorted(size.symbols) if is_size(name))
    return tuple(dict.fromkeys((*names, *attribute(function, "counts"))))


class _LinePrinter(Printer):
    def print_op(self, op: Operation) -> None:
        super().print_op(op)
        if text := format_location(op.location):
            self.print_string(f" {text}")


def to_text(op: Operation, generic: bool = False, lines: bool = True) -> str:
    """The op's text. Without the user's `lines`, it stays the same when a function moves in its file."""
    stream = StringIO()
    (_LinePrinter if lines else Printer)(stream, print_generic_format=generic).print_op(op)
    return stream.getvalue() + "\n"
