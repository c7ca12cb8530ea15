"""Which of a function's variables may still be read, at each loop, branch and jump.

Only those need one type and one shape where two ways through the function meet.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

Names = frozenset[str]
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_CONSUMERS = "all any dict frozenset fromiter fsum join list max min prod reduce set sorted sum tuple".split()
"""The functions that use up a generator before they return."""


@dataclass(frozen=True, eq=False)
class Site:
    """One loop, `if` or conditional expression of a user's function."""

    live_after: Names = Names()
    live_in_step: Names = Names()
    """For a loop: what a step may read before it assigns it."""
    assigned: Names = Names()
    has_break: bool = False
    has_handler: bool = False
    """Whether a `try` with an `except` is in it or around it."""
    appends: bool = False


def walk_scope(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes under one, with nested functions and classes but not their insides."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, _SCOPES):
            yield from walk_scope(child)


def own_jumps(statements: Sequence[ast.AST]) -> list[ast.AST]:
    """The `break`s and `continue`s that leave these statements."""
    found: list[ast.AST] = []
    for node in statements:
        if isinstance(node, ast.Break | ast.Continue):
            found.append(node)
        inner = node.orelse if isinstance(node, ast.For | ast.While) else list(ast.iter_child_nodes(node))
        found += own_jumps(inner)
    return found


def has_handler(node: ast.AST) -> bool:
    return any(isinstance(inner, ast.ExceptHandler) for inner in walk_scope(node))


def may_catch(node: ast.AST) -> bool:
    if isinstance(node, ast.With):
        return not all("errstate(" in ast.unparse(item) for item in node.items)
    return isinstance(node, ast.ExceptHandler)


def _reads(*nodes: ast.AST | None) -> Names:
    found = (inner for node in nodes if node for inner in ast.walk(node))
    return Names(x.id for x in found if isinstance(x, ast.Name) and not isinstance(x.ctx, ast.Store))


def _targets(*nodes: ast.AST) -> Names:
    found = (inner for node in nodes for inner in ast.walk(node))
    return Names(x.id for x in found if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store))


def assigned_in(node: ast.AST) -> Names:
    names = set[str]()
    for inner in walk_scope(node):
        match inner:
            case ast.Name(ctx=ast.Store() | ast.Del()):
                names.add(inner.id)
            case ast.alias():
                names.add((inner.asname or inner.name).partition(".")[0])
            case ast.arg():
                names.add(inner.arg)
            case _:  # Definitions, handlers and patterns.
                names.update(x for x in (getattr(inner, "name", None), getattr(inner, "rest", None)) if x)
    return Names(names)


def read_later(function: ast.AST) -> Names:
    """What nested functions and generators read, whenever they run."""
    nodes = list(walk_scope(function))
    used_at_once = {id(x) for node in nodes if isinstance(node, ast.Call) for x in node.args}
    names = Names()
    for node in nodes:
        if isinstance(node, _SCOPES) or (isinstance(node, ast.GeneratorExp) and id(node) not in used_at_once):
            is_plain = not any(isinstance(inner, ast.Nonlocal) for inner in ast.walk(node))
            own = (
                assigned_in(node) if isinstance(node, ast.FunctionDef | ast.Lambda) and is_plain else Names()
            )
            own -= _targets(
                *(inner.target for inner in walk_scope(node) if isinstance(inner, ast.comprehension))
            )
            names |= _reads(node) - own | (Names() if is_plain else _targets(node))
    return names


def _read_by_passed_generators(function: ast.AST) -> Names:
    """A function that is given one may keep it, as `enumerate` does."""
    calls = (node for node in walk_scope(function) if isinstance(node, ast.Call))
    keeping = (call for call in calls if ast.unparse(call.func).rpartition(".")[2] not in _CONSUMERS)
    return _reads(*(x for call in keeping for x in call.args if isinstance(x, ast.GeneratorExp)))


class Liveness:
    """Of a function whose `while`s have no tests, and whose loops have no `else`."""

    def __init__(self, function: ast.FunctionDef) -> None:
        self.sites: dict[ast.AST, Site] = {}
        self._always = read_later(function) | _read_by_passed_generators(function)
        tries = (x for x in walk_scope(function) if isinstance(x, ast.Try) and x.handlers)
        self._handled = {inner for node in tries for part in node.body for inner in ast.walk(part)}
        self._loops: list[tuple[Names, Names]] = []
        """For each loop around a statement: what is live at a `continue`, and at a `break`."""
        self._before(function.body, Names())

    def _before(self, statements: Sequence[ast.stmt], live: Names) -> Names:
        for statement in reversed(statements):
            live = self._before_one(statement, live | self._always)
        return live | self._always

    def _before_one(self, node: ast.stmt, live: Names) -> Names:
        match node:
            case ast.If():
                self.sites[node] = Site(live)
                return _reads(node.test) | self._before(node.body, live) | self._before(node.orelse, live)
            case ast.For() | ast.While():
                return self._before_loop(node, live)
            case ast.Break() | ast.Continue():
                self.sites[node] = Site(self._loops[-1][isinstance(node, ast.Break)])
                return self.sites[node].live_after
            case ast.Return():
                return _reads(node)
            case ast.Assign():
                return live - _targets(*node.targets) | _reads(node)
            case ast.AugAssign():
                return live | _reads(node) | _targets(node.target)
            case ast.FunctionDef():  # Its body is `read_later`.
                return live | _reads(*node.decorator_list, *node.args.defaults, *node.args.kw_defaults)
            case ast.With():  # One that catches an error goes from anywhere to its end.
                outer, self._always = self._always, self._always | (live if may_catch(node) else Names())
                inside, self._always = self._before(node.body, live), outer
                return inside | _reads(*node.items) | live
            case _:
                return self._before_any_order(node, live)

    def _before_any_order(self, node: ast.stmt, live: Names) -> Names:
        """For a `try`, a `match` or a simple statement: all that it reads is live all through it."""
        updated = (x.target for x in walk_scope(node) if isinstance(x, ast.AugAssign))
        live |= Names() if isinstance(node, _SCOPES) else _reads(node) | _targets(*updated)
        parts = (
            []
            if isinstance(node, _SCOPES)
            else [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
        )
        outer, self._always = self._always, self._always | live
        for part in parts:
            for field in ("body", "orelse", "finalbody"):
                live |= self._before(getattr(part, field, ()), live)
        self._always = outer
        return live

    def _before_loop(self, node: ast.For | ast.While, live: Names) -> Names:
        may_end = live if isinstance(node, ast.For) else Names()
        target = [node.target] if isinstance(node, ast.For) else []
        # What a step reads first does not depend on what later steps read, so two rounds reach the fixed point.
        in_step = Names()
        for _ in range(2):
            self._loops.append((in_step | may_end, live))
            in_step = self._before(node.body, in_step | may_end) - _targets(*target) | _reads(*target)
            self._loops.pop()
        self.sites[node] = Site(
            live,
            in_step,
            assigned_in(ast.Module([node], [])),
            has_break=any(isinstance(jump, ast.Break) for jump in own_jumps(node.body)),
            has_handler=node in self._handled or has_handler(node),
            appends=any(getattr(inner, "attr", "") == "append" for inner in walk_scope(node)),
        )
        return in_step | may_end | _reads(getattr(node, "iter", None))
