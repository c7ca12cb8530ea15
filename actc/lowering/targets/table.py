"""What a target is."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

Template = str | tuple[str, str]
"""A C expression with `{0}`, `{1}`, ... for operands. A pair gives a result of two registers."""


class Dots(NamedTuple):
    """An instruction for dot products of bytes, which only some of a target's CPUs have."""

    signs: str
    feature: str
    """As /proc/cpuinfo spells it."""
    flag: str
    """Without this, the C computes the same by other means."""


@dataclass(frozen=True)
class Target:
    """A register holds `f32`, `f64`, `i32` (narrower types too), `i64`, or a mask for either width.

    Keys of `table` are `op.type`, or `op.from.to`. A missing key is done a lane at a time, by the
    scalar table. `swap_n` exchanges lanes that are n apart. `bits` makes an integer of a mask, and
    `compress` moves the lanes that such an integer names to the front.
    """

    name: str
    lanes: int
    """32-bit lanes in a register."""
    registers: dict[str, str]
    table: dict[str, Template]
    helpers: dict[str, str] = field(default_factory=dict[str, str])
    """C functions by name, printed only where they are used."""
    header: str = ""
    extensions: tuple[str, ...] = ()
    """As `-m` flags and `target` attributes spell them."""
    features: tuple[str, ...] = ()
    """As NumPy's CPU detection spells them."""
    register_count: int = 16
    dots: Dots | None = None

    @property
    def flags(self) -> tuple[str, ...]:
        return tuple(f"-m{extension}" for extension in self.extensions)


def shuffles(register_bytes: int) -> dict[str, str]:
    """Helpers that take any lanes from two registers. The C compiler finds the instructions."""
    text = """\
typedef int{bits}_t actc_lanes{bits} __attribute__((vector_size({size})));
#ifdef __clang__
#define actc_shuffle{bits}(a, b, ...) __builtin_shufflevector((actc_lanes{bits})(a), (actc_lanes{bits})(b), __VA_ARGS__)
#else
#define actc_shuffle{bits}(a, b, ...) __builtin_shuffle((actc_lanes{bits})(a), (actc_lanes{bits})(b), (actc_lanes{bits}){{__VA_ARGS__}})
#endif"""
    return {f"actc_shuffle{bits}": text.format(bits=bits, size=register_bytes) for bits in (32, 64)}


def either_sign(table: dict[str, Template]) -> dict[str, Template]:
    """The table, with each entry for `i32` or `i64` also under `ui32` or `ui64`."""
    return table | {key.replace(".i", ".ui"): value for key, value in table.items() if ".i" in key}
