"""The words of a schedule, such as `tile [i0] 16`. docs/schedules.md says what each means."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from actc.dialects.symbolic import Axis, Expr
from actc.dialects.syntax import join, parse_expr, parse_shape

if TYPE_CHECKING:
    from xdsl.parser import AttrParser


class Directive(NamedTuple):
    word: str
    axes: tuple[int, ...] | None = None
    size: Expr | None = None

    def __str__(self) -> str:
        axes = "" if self.axes is None else f" [{join(map(Axis.at, self.axes))}]"
        size = "" if self.size is None else f" {self.size}"
        return self.word + axes + size


Schedule = tuple[Directive, ...]


def parse_directive(parser: AttrParser) -> Directive:
    word = parser.parse_identifier(context_msg=" such as `rows`, `tile` or `vector`")
    axes = _parse_axes(parser) if _next_text(parser) == "[" else None
    size = None if _next_text(parser) in (",", ")", ">") else parse_expr(parser)
    return Directive(word, axes, size)


def _next_text(parser: AttrParser) -> str:
    return parser._current_token.text


def _parse_axes(parser: AttrParser) -> tuple[int, ...]:
    positions: list[int] = []
    for item in parse_shape(parser):
        if not isinstance(item.atom, Axis):
            parser.raise_error(f"{item} is not an axis; axes are i0, i1 and so on")
        positions.append(item.atom.position)
    return tuple(positions)


def find(schedule: Schedule, word: str, axes: tuple[int, ...] | None = None) -> Directive | None:
    """The first with this word, and with these axes if any are given."""
    return next((found for found in schedule if found.word == word and axes in (None, found.axes)), None)
