"""How sizes, index maps and numbers are written in the IR's text."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeVar

from actc.dialects.index_map import IndexMap
from actc.dialects.symbolic import EVALUATORS, Call, Expr, Shape, expr, read_symbol, symbol

if TYPE_CHECKING:
    from xdsl.parser import AttrParser

T = TypeVar("T")
Number = bool | int | float


def join(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def parse_list(parser: AttrParser, parse: Callable[[AttrParser], T], closer: str) -> tuple[T, ...]:
    """Items with commas between, up to and including `closer`."""
    items: list[T] = []
    while parser.parse_optional_characters(closer) is None:
        if items:
            parser.parse_characters(",")
        items.append(parse(parser))
    return tuple(items)


def parse_expr(parser: AttrParser) -> Expr:
    total = _parse_product(parser)
    while True:
        if parser.parse_optional_punctuation("+"):
            total = total + _parse_product(parser)
        elif parser.parse_optional_punctuation("-"):
            total = total - _parse_product(parser)
        else:
            return total


def _parse_product(parser: AttrParser) -> Expr:
    total = _parse_factor(parser)
    while parser.parse_optional_punctuation("*"):
        total = total * _parse_factor(parser)
    return total


def _parse_factor(parser: AttrParser) -> Expr:
    if parser.parse_optional_punctuation("-"):
        return -_parse_factor(parser)
    name = parser.parse_optional_identifier()
    if name is None:
        value = parser.parse_integer(allow_boolean=False, context_msg=" or a size's name")
        if value >= 1 << 63:
            parser.raise_error("a size or an index must fit in 64 bits")
        return expr(value)
    if name not in EVALUATORS:
        return symbol(read_symbol(name))
    parser.parse_punctuation("(")
    arguments = parse_list(parser, parse_expr, ")")
    if len(arguments) != 2:
        parser.raise_error(f"{name} takes two arguments")
    return Call.of(name, *arguments)


def parse_shape(parser: AttrParser) -> Shape:
    parser.parse_punctuation("[")
    return parse_list(parser, parse_expr, "]")


def format_map(index_map: IndexMap) -> str:
    conditions = " and ".join(f"{condition} >= 0" for condition in index_map.conditions)
    return f"[{join(index_map.results)}]" + (f" if {conditions}" if conditions else "")


def parse_map(parser: AttrParser) -> IndexMap:
    results = parse_shape(parser)
    conditions: list[Expr] = []
    while parser.parse_optional_keyword("and" if conditions else "if"):
        left = parse_expr(parser)
        parser.parse_punctuation(">")
        parser.parse_punctuation("=")
        conditions.append(left - parse_expr(parser))
    return IndexMap(results, tuple(conditions))


def format_number(value: Number) -> str:
    """Text that reads back as exactly this number, the sign of zero included."""
    text = repr(value).lower()
    return text.replace("e", ".0e") if isinstance(value, float) and "." not in text else text


def read_number(text: str) -> Number:
    if text in ("true", "false"):
        return text == "true"
    return int(text) if text.lstrip("-").isdigit() else float(text)


def parse_number(parser: AttrParser) -> str:
    if (truth := parser.parse_optional_boolean()) is not None:
        return format_number(truth)
    negative = parser.parse_optional_punctuation("-") is not None
    word = parser.parse_optional_keyword_in(("inf", "nan"))
    value = {"inf": math.inf, "nan": math.nan}[word] if word else parser.parse_number()
    return format_number(-value if negative else value)
