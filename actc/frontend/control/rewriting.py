"""Rewrites a function so that its control flow, its calls and its stores go through `runtime`.

    for i in range(n):          for _actc_step in _actc_frame.loop(site, __actc__.iterable(range)(n)):
        if x[i] < 0:     =>         with _actc_step:
            break                       i = _actc_step.item
                                        for _actc_side in _actc_frame.branch([site], x[i] < 0):
                                            with _actc_side:
                                                if _actc_side.index == 0:
                                                    _actc_frame.breaking(site)

A body stays in the function's own frame, with its own lines. Its variables become cells, which the
runtime reads and sets.
"""

from __future__ import annotations

import ast
import copy
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from actc.frontend.control.liveness import (
    Liveness,
    Names,
    Site,
    assigned_in,
    has_handler,
    may_catch,
    own_jumps,
    walk_scope,
)
from actc.frontend.control.simplifying import (
    Simplifier,
    is_append,
    listing,
    makes_a_list,
    makes_an_array,
    own_lists,
    summing,
)
from actc.frontend.control.sources import Definition, definition_of, future_flags
from actc.frontend.control.templates import MARK, expression, fill

RUNTIME = "__actc__"
SITES = "_actc_sites"
_SEES_ITS_FRAME = {"locals", "vars", "eval", "exec", "dir"}
_ITERABLES = {"range", "enumerate", "zip", "reversed", "ndindex", "product", "count"}
_INNER_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_COMPARISON_HOOKS = {
    ast.In: "__actc__.is_in(LEFT, RIGHT)",
    ast.NotIn: "__actc__.negate(__actc__.is_in(LEFT, RIGHT))",
    ast.Is: "__actc__.is_same(LEFT, RIGHT)",
    ast.IsNot: "not __actc__.is_same(LEFT, RIGHT)",
}
_FOREIGN = (ast.Global, ast.Nonlocal, ast.Yield, ast.YieldFrom, ast.Await, ast.AsyncFunctionDef, ast.TryStar)


class Rewritten(NamedTuple):
    code: types.CodeType
    sites: list[Site]


def is_rewritten(code: types.CodeType) -> bool:
    return RUNTIME in code.co_names


def _can_rewrite(function: ast.AST) -> bool:
    """A jump becomes an exception, so none may cross a `with` or a `try`, and nothing may catch them all."""
    for node in walk_scope(function):
        catches = isinstance(node, ast.ExceptHandler) and "BaseException" in ast.unparse(
            node.type or ast.Name("BaseException")
        )
        is_crossed = isinstance(node, ast.With | ast.Try) and own_jumps([node])
        is_odd_name = isinstance(node, ast.Name) and (
            node.id in _SEES_ITS_FRAME or (node.id.startswith("__") and not node.id.endswith("__"))
        )
        if catches or is_crossed or is_odd_name or isinstance(node, _FOREIGN):
            return False
    return True


def _returns_before_cleanups(function: ast.AST) -> set[ast.AST]:
    """Those after which a `finally` or an `__exit__` has to run."""
    nodes = list(walk_scope(function))
    blocks = [
        x
        for x in nodes
        if (isinstance(x, ast.Try) and x.finalbody) or (isinstance(x, ast.With) and may_catch(x))
    ]
    return {inner for block in blocks for inner in walk_scope(block) if isinstance(inner, ast.Return)}


def _can_wait(*nodes: ast.expr) -> bool:
    """Whether expressions mean the same inside a lambda."""
    found = (inner for node in nodes for inner in ast.walk(node))
    return not any(isinstance(x, ast.NamedExpr) or getattr(x, "id", "") == "super" for x in found)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, sites: list[Site]) -> None:
        self.sites = sites
        self.liveness: Liveness | None = None
        self.lists = Names()
        self.before_cleanups = set[ast.AST]()
        self.helpers: list[ast.stmt] = []
        """The functions that comprehensions have become."""
        self.inner_scopes = 0
        """How many lambdas and comprehensions are around the node, whose variables a helper would not see."""

    def visit(self, node: Any) -> Any:
        is_scope = isinstance(node, _INNER_SCOPES)
        self.inner_scopes += is_scope
        found = super().visit(node)
        self.inner_scopes -= is_scope
        return found

    def test(self, node: ast.expr) -> ast.expr:
        """Only its truth matters, so the operands of its `and` and `or` need not be of one type."""
        if isinstance(node, ast.BoolOp):
            node.values = [expression("not not VALUE", value, VALUE=value) for value in node.values]
        return node

    def site(self, node: ast.AST) -> ast.expr:
        self.sites.append(self.liveness.sites.get(node) or Site() if self.liveness else Site())
        return expression(f"{SITES}[{len(self.sites) - 1}]", node)

    def thunk(self, node: ast.expr) -> ast.expr:
        return expression(f"lambda {MARK}=None: VALUE", node, VALUE=self.visit(node))

    def visit_all(self, nodes: Sequence[Any]) -> list[Any]:
        visited = (self.visit(node) for node in nodes)
        return [each for found in visited for each in (found if isinstance(found, list) else [found])]

    def visit_ClassDef(self, node: ast.ClassDef) -> Any:
        return node

    def visit_defaults(self, arguments: ast.arguments) -> None:
        """They are computed where the function is defined."""
        arguments.defaults = self.visit_all(arguments.defaults)
        arguments.kw_defaults = [value and self.visit(value) for value in arguments.kw_defaults]

    def visit_Lambda(self, node: ast.Lambda) -> Any:
        self.visit_defaults(node.args)
        if _can_rewrite(node):
            node.body = expression("__actc__.same(VALUE)", node.body, VALUE=self.visit(node.body))
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        self.visit_defaults(node.args)
        node.decorator_list = self.visit_all(node.decorator_list)
        if not _can_rewrite(node):
            return node
        inner = _Rewriter(self.sites)
        catches, handles = any(map(may_catch, walk_scope(node))), has_handler(node)
        documentation = node.body[:1] if ast.get_docstring(node, clean=False) is not None else []
        Simplifier().generic_visit(node)
        node.body += fill("return None", node.body[-1])
        inner.liveness, inner.lists = Liveness(node), own_lists(node)
        inner.before_cleanups = _returns_before_cleanups(node)
        names = sorted(
            assigned_in(node) | {x.id for x in walk_scope(node) if isinstance(x, ast.Name)} - {"super"}
        )
        template = (
            f"with __actc__.Frame(lambda: [*NAMES], {catches}, {handles}) as _actc_frame: BODY\n"
            "return _actc_frame.result"
        )
        body, variables = inner.visit_all(node.body), [expression(name, node.body[0]) for name in names]
        node.body = [
            *documentation,
            *inner.helpers,
            *fill(template, node.body[0], BODY=body, NAMES=variables),
        ]
        return node

    def visit_Return(self, node: ast.Return) -> Any:
        value = self.visit(node.value or expression("None", node))
        return fill(f"return _actc_frame.returning(VALUE, {node in self.before_cleanups})", node, VALUE=value)

    def visit_Break(self, node: ast.Break) -> Any:
        return fill("_actc_frame.jump(SITE, True)", node, SITE=self.site(node))

    def visit_Continue(self, node: ast.Continue) -> Any:
        return fill("_actc_frame.jump(SITE, False)", node, SITE=self.site(node))

    def visit_If(self, node: ast.If) -> Any:
        chain = [node]
        while len(rest := chain[-1].orelse) == 1 and isinstance(rest[0], ast.If) and _can_wait(rest[0].test):
            chain.append(rest[0])
        tests = [self.visit(self.test(node.test)), *(self.thunk(self.test(link.test)) for link in chain[1:])]
        sides = self.visit_all(chain[-1].orelse)
        for at, link in reversed(list(enumerate(chain))):
            (side,) = fill(f"if _actc_side.index == {at}: BODY", link, BODY=self.visit_all(link.body))
            side.orelse, sides = sides, [side]
        template = (
            "for _actc_side in __actc__.branch(_actc_frame, [*SITES], *TESTS):\n with _actc_side: SIDES"
        )
        return fill(template, node, SITES=[*map(self.site, chain)], TESTS=tests, SIDES=sides)

    def iterable(self, node: ast.expr) -> ast.expr:
        if not isinstance(node, ast.Call) or ast.unparse(node.func).rpartition(".")[2] not in _ITERABLES:
            return self.visit(node)
        node.func = expression("__actc__.iterable(FUNCTION)", node.func, FUNCTION=self.visit(node.func))
        node.args, node.keywords = [*map(self.iterable, node.args)], self.visit_all(node.keywords)
        return node

    def visit_For(self, node: ast.For) -> Any:
        template = "for _actc_step in __actc__.loop(_actc_frame, SITE, ITEMS):\n with _actc_step:\n  TARGET = _actc_step.item\n  BODY"
        parts = {"ITEMS": self.iterable(node.iter), "TARGET": self.visit(node.target)}
        return fill(template, node, SITE=self.site(node), BODY=self.visit_all(node.body), **parts)

    def visit_While(self, node: ast.While) -> Any:
        template = (
            "for _actc_step in __actc__.loop(_actc_frame, SITE, __actc__.FOREVER):\n with _actc_step: BODY"
        )
        return fill(template, node, SITE=self.site(node), BODY=self.visit_all(node.body))

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        if not _can_wait(node.body, node.orelse):
            return self.generic_visit(node)
        parts = {
            "TEST": self.visit(self.test(node.test)),
            "FIRST": self.thunk(node.body),
            "SECOND": self.thunk(node.orelse),
        }
        return expression("__actc__.choose(SITE, TEST, FIRST, SECOND)", node, SITE=self.site(node), **parts)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        first, *others = node.values
        if not _can_wait(*others):
            return self.generic_visit(node)
        rest = others[0] if len(others) == 1 else ast.copy_location(ast.BoolOp(node.op, others), node)
        name = "both" if isinstance(node.op, ast.And) else "either"
        parts = {"FIRST": self.visit(first), "REST": self.thunk(rest)}
        return expression(f"__actc__.{name}(SITE, FIRST, REST)", node, SITE=self.site(node), **parts)

    def visit_Compare(self, node: ast.Compare) -> Any:
        if len(node.ops) == 1 and (hook := _COMPARISON_HOOKS.get(type(node.ops[0]))):
            return expression(hook, node, LEFT=self.visit(node.left), RIGHT=self.visit(node.comparators[0]))
        if len(node.ops) == 1 or not _can_wait(*node.comparators):
            return self.generic_visit(node)
        middle = lambda: expression("_actc_middle", node)  # noqa: E731
        first = ast.Compare(expression("_actc_left", node), node.ops[:1], [middle()])
        rest = ast.Compare(middle(), node.ops[1:], node.comparators[1:])
        links = ast.copy_location(
            ast.BoolOp(ast.And(), [ast.copy_location(x, node) for x in (first, rest)]), node
        )
        parts = {
            "LEFT": self.visit(node.left),
            "MIDDLE": self.visit(node.comparators[0]),
            "LINKS": self.visit(links),
        }
        return expression(
            f"(lambda _actc_left, _actc_middle, {MARK}=None: LINKS)(LEFT, MIDDLE)", node, **parts
        )

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if not isinstance(node.op, ast.Not):
            return self.generic_visit(node)
        return expression("__actc__.negate(VALUE)", node, VALUE=self.visit(self.test(node.operand)))

    def visit_Expr(self, node: Any) -> Any:
        if is_append(node, (ast.Attribute, ast.Subscript)):
            parts = {"ITEMS": self.visit(node.value.func.value), "ITEM": self.visit(node.value.args[0])}
            return fill("__actc__.append_to([ITEMS], ITEM)", node, **parts)
        if not is_append(node) or (name := node.value.func.value.id) not in self.lists:
            return self.generic_visit(node)
        item = self.with_helper(listing, node.value.args[0]) or self.visit(node.value.args[0])
        target = ast.copy_location(ast.Name(name, ast.Store()), node)
        return fill(
            "TARGET = __actc__.appended(ITEMS, ITEM)",
            node,
            TARGET=target,
            ITEMS=node.value.func.value,
            ITEM=item,
        )

    def with_helper(self, make: Callable[..., Any], node: ast.expr) -> ast.expr | None:
        name = f"_actc_helper{len(self.helpers)}"
        if (
            self.inner_scopes
            or isinstance(node, ast.Starred)
            or not (found := make(name, copy.deepcopy(node)))
        ):
            return None
        self.helpers.append(self.visit(found[0]))
        return expression(f"{name}(ITEMS)", node, ITEMS=self.iterable(found[1]))

    def visit_Call(self, node: ast.Call) -> Any:
        is_sum = getattr(node.func, "id", "") == "sum" and len(node.args) == 1 and not node.keywords
        total = self.with_helper(summing, node.args[0]) if is_sum else None
        listed = self.with_helper(listing, node.args[0]) if makes_an_array(node) else None
        self.generic_visit(node)
        node.args[:1] = [listed] if listed else node.args[:1]
        node.func = expression("__actc__.callee(FUNCTION)", node.func, FUNCTION=node.func)
        return (
            expression("TOTAL if sum is __actc__.sum else CALL", node, TOTAL=total, CALL=node)
            if total
            else node
        )

    def visit_Subscript(self, node: ast.Subscript | ast.Attribute) -> Any:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            node.value = expression("__actc__.changing(OWNER)", node.value, OWNER=node.value)
        return node

    visit_Attribute = visit_Subscript

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        self.generic_visit(node)
        name = getattr(node.target, "id", None)
        return [*fill(f"__actc__.updating({name})", node), node] if name else node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        node.target, node.value = self.visit(node.target), node.value and self.visit(node.value)
        return node

    def visit_List(self, node: ast.expr) -> Any:
        self.generic_visit(node)
        is_target = not isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        return node if is_target else expression("__actc__.fresh(VALUE)", node, VALUE=node)

    visit_Dict = visit_Set = visit_ListComp = visit_DictComp = visit_SetComp = visit_List

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        return self.visit_List(node) if makes_a_list(node) else self.generic_visit(node)

    def visit_Match(self, node: ast.Match) -> Any:
        constants = [x.value for x in ast.walk(node) if isinstance(x, ast.MatchSingleton)]
        self.generic_visit(node)
        if True in constants or False in constants:
            node.subject = expression("__actc__.matched(VALUE)", node.subject, VALUE=node.subject)
        return node

    def visit_match_case(self, node: ast.match_case) -> Any:
        node.guard = node.guard and self.visit(node.guard)
        node.body = self.visit_all(node.body)
        return node


def _named_like(code: types.CodeType, name: str, qualified: str) -> types.CodeType:
    """With the names that the user's code had. A thunk takes that of the function that it stands in."""

    def inner(child: types.CodeType) -> types.CodeType:
        if MARK in child.co_varnames:
            return _named_like(child, name, qualified)
        return _named_like(child, child.co_name, f"{qualified}.<locals>.{child.co_name}")

    constants = tuple(inner(x) if isinstance(x, types.CodeType) else x for x in code.co_consts)
    return code.replace(co_name=name, co_qualname=qualified, co_consts=constants)


def _compile(definition: Definition, original: types.CodeType) -> Rewritten | None:
    node = copy.deepcopy(definition.node)
    body = fill("return VALUE", node, VALUE=node.body) if isinstance(node, ast.Lambda) else node.body
    (function,) = fill("def _actc_function(): BODY", node, BODY=body)
    function.args, sites = node.args, list[Site]()
    function.args.defaults, function.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    if not _can_rewrite(function):
        return None
    _Rewriter(sites).visit(function)
    template = f"def _actc_outer({', '.join([*original.co_freevars, SITES])}): FUNCTION"
    statements = fill(template, node, FUNCTION=[function])
    if definition.class_name:
        statements = fill(f"class {definition.class_name}: OUTER", node, OUTER=statements)
    try:
        code = compile(ast.Module(statements, []), original.co_filename, "exec", future_flags(original), True)
    except SyntaxError:  # Python nests only so many blocks.
        return None
    while code.co_name != "_actc_function":
        code = [x for x in code.co_consts if isinstance(x, types.CodeType)][-1]
    return Rewritten(_named_like(code, original.co_name, original.co_qualname), sites)


_rewritten: weakref.WeakKeyDictionary[types.CodeType, dict[str, Rewritten | None]] = (
    weakref.WeakKeyDictionary()
)


def rewritten(function: types.FunctionType) -> Rewritten | None:
    """None if it has no source, or does what cannot be followed, as a generator does."""
    code = function.__code__
    by_file = _rewritten.setdefault(code, {})  # Equal code objects may be from two files.
    if code.co_filename not in by_file:
        definition = definition_of(function)
        by_file[code.co_filename] = definition and _compile(definition, code)
    return by_file[code.co_filename]
