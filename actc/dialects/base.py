"""What all of actc's ops share: typed clauses, and one assembly format.

    %result = dialect.op %a, %b clause(value) flag : result_type { regions }

Operands are defined before they are used, so their types need not be repeated.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, Block, Data, Operation, SSAValue
from xdsl.irdl import irdl_attr_definition, traits_def
from xdsl.utils.exceptions import VerifyException

from actc.dialects import syntax
from actc.dialects.directives import parse_directive
from actc.dialects.index_map import IndexMap
from actc.dialects.symbolic import Expr
from actc.dialects.syntax import join, parse_list
from actc.errors import CompileError

if TYPE_CHECKING:
    from xdsl.parser import AttrParser, Parser
    from xdsl.printer import Printer

T = TypeVar("T")


def require(condition: object, message: str) -> None:
    if not condition:
        raise VerifyException(message)


class OpError(CompileError):
    """A pass cannot handle one op, which `actc-opt` points at."""

    def __init__(self, op: Operation, message: str) -> None:
        super().__init__(message)
        self.op = op


class ClauseValue(Data[Any]):
    """A Python value as an attribute. Subclasses say how one item of it is read and written."""

    is_list: ClassVar[bool] = False
    read: ClassVar[Callable[[AttrParser], Any]]
    write: ClassVar[Callable[[Any], str]]

    @classmethod
    def parse_until(cls, parser: AttrParser, closer: str) -> Any:
        if cls.is_list:
            return parse_list(parser, cls.read, closer)
        value = cls.read(parser)
        parser.parse_characters(closer)
        return value

    @property
    def text(self) -> str:
        write = type(self).write
        return join(map(write, self.data)) if self.is_list else write(self.data)

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Any:
        parser.parse_characters("<")
        return cls.parse_until(parser, ">")

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.text}>")


CLAUSE_VALUES: list[type[Attribute]] = []


def _clause_value(
    name: str, read: Callable[[AttrParser], Any], write: Callable[[Any], str] = str, many: bool = False
) -> type[ClauseValue]:
    members = {"name": f"act.{name}", "read": read, "write": write, "is_list": many}
    defined: Any = irdl_attr_definition(type(name.title(), (ClauseValue,), members))
    CLAUSE_VALUES.append(defined)
    return defined


WORD = _clause_value("word", lambda parser: parser.parse_identifier())
WORDS = _clause_value("words", WORD.read, many=True)
INTEGER = _clause_value("integer", lambda parser: parser.parse_integer(allow_boolean=False))
INTEGERS = _clause_value("integers", INTEGER.read, many=True)
NUMBER = _clause_value("number", syntax.parse_number)
NUMBERS = _clause_value("numbers", syntax.parse_number, many=True)
EXPR = _clause_value("expr", syntax.parse_expr)
EXPRS = _clause_value("exprs", syntax.parse_expr, many=True)
MAP = _clause_value("map", syntax.parse_map, syntax.format_map)
SCHEDULE = _clause_value("schedule", parse_directive, many=True)
_UNIT = UnitAttr()


class Clause(Generic[T]):
    """A property of an op, read as a Python value. With `holder=None` it is a flag."""

    def __init__(self, holder: type[ClauseValue] | None, default: T | None = None) -> None:
        self.holder, self.default = holder, default

    def __set_name__(self, owner: type[Op], name: str) -> None:
        self.name = name
        owner.clauses = {**owner.clauses, name: self}

    def __get__(self, op: Operation, owner: object = None) -> T:
        found: Any = op.properties.get(self.name)
        if found is None:
            return self.default  # pyright: ignore[reportReturnType]
        return found.data if self.holder else True  # pyright: ignore[reportReturnType]


def flag() -> Clause[bool]:
    return Clause(None, False)


def word(default: str | None = None) -> Clause[str]:
    return Clause(WORD, default)


def integer(default: int | None = None) -> Clause[int]:
    return Clause(INTEGER, default)


def expression(default: Expr | None = None) -> Clause[Expr]:
    return Clause(EXPR, default)


def index_map() -> Clause[IndexMap]:
    return Clause(MAP)


@lru_cache(maxsize=4096)
def _attribute(holder: type[ClauseValue], value: Any) -> Attribute:
    return holder.new(value)


class Hoisting(Enum):
    """Which pure ops a builder may move out of a region."""

    ALL = "all"
    SCALARS = "scalars"
    """A vector cannot be passed to another thread."""
    NONE = "none"
    """The region may not run, or its ops depend on more than their operands."""
    SEALED = "sealed"
    """Nor may its ops be shared with those outside it."""


class Op(Operation):
    """The base of actc's ops. A subclass declares its clauses and overrides `check`."""

    traits = traits_def()
    clauses: ClassVar[dict[str, Clause[Any]]] = {}
    operand_count: ClassVar[tuple[int, int | None]] = (0, None)
    result_count: ClassVar[int | None] = 1
    region_count: ClassVar[int] = 0
    is_pure: ClassVar[bool] = True
    """Whether the op may be shared, moved out of a loop, or dropped when unused."""
    hoisting: ClassVar[Hoisting] = Hoisting.ALL

    @classmethod
    def encode(cls, **values: Any) -> dict[str, Attribute]:
        """Clause values as properties. Defaults are left out."""
        return {
            name: _attribute(clause.holder, values[name]) if clause.holder else _UNIT
            for name, clause in cls.clauses.items()
            if name in values and values[name] != clause.default
        }

    @property
    def result(self) -> SSAValue:
        return self.results[0]

    @property
    def body(self) -> Block:
        return self.regions[0].block

    def set(self, **values: Any) -> None:
        """Change clauses in place."""
        for name in values:
            self.properties.pop(name, None)
        self.properties.update(self.encode(**values))

    def check(self) -> None:
        """Raise `VerifyException` unless the op is well formed."""

    def verify_(self) -> None:
        least, most = self.operand_count
        count = len(self.operands)
        if count < least or (most is not None and count > most):
            wanted = least if least == most else f"at least {least}"
            raise VerifyException(f"{self.name} takes {wanted} operands, not {count}")
        expected = self.result_count
        require(expected in (None, len(self.results)), f"{self.name} has {expected} results")
        require(
            len(self.regions) == self.region_count and all(len(r.blocks) == 1 for r in self.regions),
            f"{self.name} has {self.region_count} regions of one block",
        )
        for name, value in self.properties.items():
            known = name in self.clauses and isinstance(value, self.clauses[name].holder or UnitAttr)
            require(known, f"{self.name} has no such clause as {name}")
        for name in self.clauses:
            require(getattr(self, name) is not None, f"{self.name} needs {name}(...)")
        self.check()

    def print(self, printer: Printer) -> None:
        if self.operands:
            printer.print_string(" ")
            printer.print_list(self.operands, printer.print_ssa_value)
        for name in self.clauses:
            if (value := self.properties.get(name)) is not None:
                text = f"({value.text})" if isinstance(value, ClauseValue) else ""
                printer.print_string(f" {name}{text}")
        if self.results:
            printer.print_string(" : ")
            printer.print_list(self.result_types, printer.print_attribute)
        for region in self.regions:
            printer.print_string(" ")
            printer.print_region(region)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands: list[SSAValue] = []
        while cls.operand_count[1] != 0 and (not operands or parser.parse_optional_punctuation(",")):
            named = (
                parser.parse_unresolved_operand() if operands else parser.parse_optional_unresolved_operand()
            )
            if named is None:
                break
            defined = parser.ssa_values.get(named.operand_name, ())
            if named.index >= len(defined):
                parser.raise_error(f"%{named.operand_name} is used before its definition", named.span)
            operands.append(defined[named.index])
        values: dict[str, Any] = {}
        while name := parser.parse_optional_keyword_in(cls.clauses):
            values[name] = True
            if holder := cls.clauses[name].holder:
                parser.parse_punctuation("(")
                values[name] = holder.parse_until(parser, ")")
        types: list[Attribute] = []
        if parser.parse_optional_punctuation(":"):
            types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        regions = [parser.parse_region() for _ in range(cls.region_count)]
        return cls.create(
            operands=operands, result_types=types, properties=cls.encode(**values), regions=regions
        )


def yielded(block: Block) -> Sequence[SSAValue]:
    """The operands of a block's terminator."""
    last = block.last_op
    if last is None or not last.name.endswith((".yield", ".return")):
        raise VerifyException("a region must end in a yield")
    return tuple(last.operands)


def require_types(values: Sequence[SSAValue], types: Sequence[Attribute], what: str) -> None:
    found = [value.type for value in values]
    if found != list(types):
        raise VerifyException(f"{what} must have types ({join(types)}), not ({join(found)})")
