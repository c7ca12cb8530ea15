"""Finds the syntax tree that a function was compiled from. A source that has changed since is not used."""

from __future__ import annotations
import __future__

import ast
import linecache
import sys
import types
import warnings
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

Function = ast.FunctionDef | ast.Lambda


class Definition(NamedTuple):
    node: Function
    class_name: str | None
    """Of the innermost class around it, which decides how private names are spelt."""


def _codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes_in(constant)


def _definitions(node: ast.AST, class_name: str | None) -> Iterator[Definition]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, Function):
            yield Definition(child, class_name)
        yield from _definitions(child, child.name if isinstance(child, ast.ClassDef) else class_name)


def _first_line(node: Function) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def _contains(node: Function, code: types.CodeType) -> bool:
    """Whether all of the code's instructions are from a lambda's body. Several may share a line."""
    body = node.body
    if isinstance(body, list):
        return True
    places = [(line, column) for line, _, column, end in code.co_positions() if end and line and column]
    return bool(places) and all(
        (body.lineno, body.col_offset) <= at < (body.end_lineno, body.end_col_offset) for at in places
    )


class _Source:
    def __init__(self, text: str, file: str, flags: int) -> None:
        self.tree, self._file, self._flags = ast.parse(text), file, flags

    def _compiled(self, statements: list[ast.stmt]) -> set[types.CodeType]:
        flags = self._flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        return set(
            _codes_in(compile(ast.Module(statements, []), self._file, "exec", flags, dont_inherit=True))
        )

    @cached_property
    def _codes(self) -> set[types.CodeType]:
        return self._compiled(self.tree.body)

    def find(self, code: types.CodeType) -> Definition | None:
        line = code.co_firstlineno
        around = [each for each in self.tree.body if line <= (each.end_lineno or 0)][:1]
        around = [each for each in self.tree.body if each in around or each.lineno == line]
        # A notebook compiles each statement by itself, and that can give other instructions.
        if code not in self._codes and not any(code in self._compiled([each]) for each in around):
            return None
        found = [
            each
            for each in _definitions(ast.Module(around, []), None)
            if getattr(each.node, "name", "<lambda>") == code.co_name
            and _first_line(each.node) == line
            and _contains(each.node, code)
        ]
        return found[-1] if found else None  # Of nested lambdas, the innermost.


_source = lru_cache(maxsize=16)(_Source)


def _text_of(function: types.FunctionType) -> str:
    file, words = function.__code__.co_filename, sys.orig_argv
    if file == "<string>" and sys.argv[:1] == ["-c"]:
        return words[len(words) - len(sys.argv)]
    return "".join(linecache.getlines(file, function.__globals__))


def future_flags(code: types.CodeType) -> int:
    return code.co_flags & __future__.annotations.compiler_flag


def definition_of(function: types.FunctionType) -> Definition | None:
    """Its node is shared, so copy it before changing it."""
    code = function.__code__
    for _ in range(2):
        try:
            with warnings.catch_warnings(action="ignore"):  # The user has had them once.
                found = _source(_text_of(function), code.co_filename, future_flags(code)).find(code)
        except (SyntaxError, ValueError):
            found = None
        if found:
            return found
        linecache.checkcache(code.co_filename)  # The module may have been edited and loaded again.
    return None
