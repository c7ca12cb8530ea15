"""Builds syntax trees from templates of Python, on a user's line."""

from __future__ import annotations

import ast
from typing import Any

MARK = "_actc_thunk"
"""The parameter by which a function that actc has put into a user's is known."""


def fill(template: str, where: Any, **parts: Any) -> Any:
    """The template's statements, on the line of `where`, with a part in place of each name in capitals."""

    class Filler(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> Any:
            return parts.get(node.id, node)

        def visit_Expr(self, node: ast.Expr) -> Any:
            found = parts.get(getattr(node.value, "id", ""))
            return found if isinstance(found, list) else self.generic_visit(node)

        def visit_Starred(self, node: ast.Starred) -> Any:
            return parts[node.value.id]  # pyright: ignore[reportAttributeAccessIssue]

    tree = ast.parse(template)
    for node in ast.walk(tree):
        if "lineno" in node._attributes:
            ast.copy_location(node, where)
            if isinstance(where, ast.stmt):  # Not all the lines of a compound statement.
                node.end_lineno, node.end_col_offset = where.lineno, where.col_offset  # pyright: ignore
    return Filler().visit(tree).body


def expression(template: str, where: Any, **parts: Any) -> Any:
    return fill(template, where, **parts)[0].value
