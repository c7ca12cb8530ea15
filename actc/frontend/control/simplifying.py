"""Spells some of Python in simpler Python, so that `rewriting` has fewer statements to follow."""

from __future__ import annotations

import ast
from typing import Any

from actc.frontend.control.liveness import Names, assigned_in, own_jumps, read_later, walk_scope
from actc.frontend.control.templates import MARK, expression, fill

_MAKE_ARRAYS = {"array", "asarray", "stack", "vstack", "concatenate"}


class Simplifier(ast.NodeTransformer):
    """Leaves only endless `while`s, no `else` on a loop, and no `assert`."""

    def __init__(self) -> None:
        self.flags = 0
        self.flag_of: dict[ast.AST, str] = {}

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        return node

    visit_ClassDef = visit_FunctionDef  # pyright: ignore[reportAssignmentType]

    def visit_Assert(self, node: ast.Assert) -> Any:
        message = [node.msg] if node.msg else []
        failure = fill(
            "if not TEST: raise __actc__.AssertionError(*MESSAGE)", node, TEST=node.test, MESSAGE=message
        )
        return failure if __debug__ else fill("pass", node)

    def visit_Break(self, node: ast.Break) -> Any:
        return [*fill(f"{self.flag_of[node]} = False", node), node] if node in self.flag_of else node

    def visit_For(self, node: ast.For | ast.While) -> Any:
        before, after = [], []
        if node.orelse:
            self.flags += 1
            flag = f"_actc_whole{self.flags}"
            self.flag_of |= dict.fromkeys(own_jumps(node.body), flag)
            before, after = fill(f"{flag} = True", node), fill(f"if {flag}: ELSE", node, ELSE=node.orelse)
            after, node.orelse = [self.generic_visit(after[0])], []
        self.generic_visit(node)
        if isinstance(node, ast.While) and getattr(node.test, "value", None) is not True:
            node.body[:0] = fill("if TEST: pass\nelse: break", node, TEST=node.test)
            node.test = expression("True", node)
        return [*before, node, *after]

    visit_While = visit_For


def is_append(node: ast.AST, to: tuple[type, ...] = (ast.Name,)) -> bool:
    match node:
        case ast.Expr(ast.Call(ast.Attribute(items, "append"), [argument], [])):
            return isinstance(items, to) and not isinstance(argument, ast.Starred)
    return False


def makes_a_list(node: ast.AST | None) -> bool:
    """A new one, as `[0.0] * n` does."""
    match node:
        case ast.List() | ast.ListComp() | ast.Call(ast.Name("list")):
            return True
        case ast.BinOp(left, ast.Mult() | ast.Add()):
            return makes_a_list(left)
        case _:
            return False


def _plain_uses(nodes: list[ast.AST], appends: list[Any], receivers: Names) -> set[int]:
    """By `id`, the uses of a variable that cannot give its list a second name unseen.

    An append to one of the `receivers` notes that name."""
    plain = {id(node.value.func.value) for node in appends}
    calls_of_append = {id(node.value) for node in appends if node.value.func.value.id in receivers}
    for node in nodes:
        match node:
            case ast.Call(ast.Name("len"), [name]) | ast.Subscript(name, _, ast.Load()):
                plain.add(id(name))
            case ast.Assign([ast.Name() as name], value) | ast.AnnAssign(ast.Name() as name, _, value):
                plain.update([id(name)] if makes_a_list(value) else [])
            case ast.Assign([ast.Tuple(names)], ast.Tuple(values)) if len(names) == len(values):
                plain.update(
                    id(name) for name, value in zip(names, values, strict=True) if makes_a_list(value)
                )
            case ast.Call(_, [name, *_]) if makes_an_array(node) or id(node) in calls_of_append:
                plain.add(id(name))
    return plain


def own_lists(function: ast.FunctionDef) -> Names:
    """The variables whose lists have no other name while they are appended to, so are as good as values."""
    nodes = list(walk_scope(function))
    appends: list[Any] = [node for node in nodes if is_append(node)]
    own = Names(node.value.func.value.id for node in appends)
    while (fewer := _with_one_name(function, appends, _plain_uses(nodes, appends, own))) != own:
        own = fewer
    return own


def _with_one_name(function: ast.FunctionDef, appends: list[Any], plain: set[int]) -> Names:
    nodes = list(walk_scope(function))
    used_otherwise, shared, grown = set[str](), {x.arg for x in nodes if isinstance(x, ast.arg)}, set[str]()
    for statement in function.body:
        inner = [statement, *walk_scope(statement)]
        used_otherwise.update(x.id for x in inner if isinstance(x, ast.Name) and id(x) not in plain)
        here = {x.value.func.value.id for x in appends if x in inner}
        shared, grown = shared | here & used_otherwise, grown | here
    return Names(grown) & assigned_in(function) - shared - read_later(function)


def makes_an_array(call: ast.Call) -> bool:
    return isinstance(call.func, ast.Attribute) and call.func.attr in _MAKE_ARRAYS and bool(call.args)


def _is_plain(node: ast.ListComp | ast.GeneratorExp) -> bool:
    """Whether it means the same as a function with a loop."""
    is_odd = any(isinstance(x, ast.NamedExpr) or getattr(x, "id", "") == "super" for x in ast.walk(node))
    return not is_odd and not any(clause.is_async for clause in node.generators)


def _with_loops(name: str, node: ast.ListComp | ast.GeneratorExp, first: str, each: str) -> ast.FunctionDef:
    """A function of the comprehension's first iterable, which builds `_actc_result` with these statements."""
    body = fill(each, node, ITEM=node.elt)
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            body = fill("if TEST: BODY", node, TEST=test, BODY=body)
        items = expression("_actc_items", node) if clause is node.generators[0] else clause.iter
        body = fill("for TARGET in ITEMS: BODY", node, TARGET=clause.target, ITEMS=items, BODY=body)
    template = f"def {name}(_actc_items, {MARK}=None):\n {first}\n BODY\n return _actc_result"
    (function,) = fill(template, node, BODY=body)
    return function


def listing(name: str, node: ast.expr) -> tuple[ast.FunctionDef, ast.expr] | None:
    """For a list comprehension: a function with loops that does its work, and the argument of that."""
    if not isinstance(node, ast.ListComp) or not _is_plain(node):
        return None
    return _with_loops(name, node, "_actc_result = []", "_actc_result.append(ITEM)"), node.generators[0].iter


def summing(name: str, node: ast.expr) -> tuple[ast.FunctionDef, ast.expr] | None:
    """As `listing`, for the argument of `sum`."""
    if not isinstance(node, ast.ListComp | ast.GeneratorExp):
        node = expression("(_actc_item for _actc_item in ITEMS)", node, ITEMS=node)
    assert isinstance(node, ast.ListComp | ast.GeneratorExp)
    if not _is_plain(node):
        return None
    function = _with_loops(name, node, "_actc_result = 0", "_actc_result = _actc_result + ITEM")
    return function, node.generators[0].iter
